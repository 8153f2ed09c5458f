-- Describes the table named $1 as one JSON object. Gives no row if there is none.
-- It must not call pg_get_expr or read pg_publication_tables, as both wait for tables' locks.
WITH RECURSIVE target AS (
    SELECT c.oid, c.relname, c.relkind, c.relchecks, c.relnamespace, n.nspname
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid = to_regclass($1)
), family AS (
    -- The table and its partitions, each of which may have triggers and indexes of its own.
    SELECT oid FROM target
    UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
), attribute AS (
    SELECT * FROM pg_attribute WHERE attrelid IN (SELECT oid FROM family) AND attnum > 0 AND NOT attisdropped
), layer AS (
    -- Each column's type, then what lies under its domains and its array.
    SELECT attnum, 0 AS depth, atttypid AS type, atttypmod AS modifier, false AS in_array
    FROM attribute JOIN target ON attrelid = target.oid
    UNION ALL
    SELECT attnum, depth + 1,
           CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
           CASE modifier WHEN -1 THEN t.typtypmod ELSE modifier END,
           in_array OR t.typtype <> 'd'
    FROM layer JOIN pg_type t ON t.oid = layer.type
    WHERE t.typtype = 'd' OR (t.typcategory = 'A' AND t.typlen = -1 AND NOT in_array)
), typed AS (
    SELECT layer.*, t.typname, t.typtype, n.nspname, t.typnamespace
    FROM layer JOIN pg_type t ON t.oid = layer.type JOIN pg_namespace n ON n.oid = t.typnamespace
), exclusive_index AS (
    SELECT i.*, ARRAY(
        SELECT attname FROM generate_series(0, indnkeyatts - 1) AS slot
        JOIN attribute ON attrelid = indrelid AND attnum = indkey[slot] ORDER BY slot
    ) AS key_columns, ARRAY(
        SELECT attname FROM pg_depend JOIN attribute ON attrelid = refobjid AND attnum = refobjsubid
        WHERE classid = 'pg_class'::regclass AND objid = indexrelid AND refclassid = 'pg_class'::regclass
    ) AS expression_columns
    FROM pg_index i WHERE indrelid IN (SELECT oid FROM family) AND (indisunique OR indisexclusion)
)
SELECT json_build_object(
    'schema', target.nspname,
    'sql', format('%I.%I', target.nspname, target.relname),
    'is_table', target.relkind IN ('r', 'p'),
    'may_lock', has_table_privilege(target.oid, 'INSERT, UPDATE'),
    'has_triggers', EXISTS (
        -- Its rows have a second name, in its parent.
        SELECT FROM pg_inherits WHERE inhrelid = target.oid
    ) OR EXISTS (
        SELECT FROM pg_class WHERE oid IN (SELECT oid FROM family)
        AND (relhasrules OR relrowsecurity OR relkind = 'f')
    ) OR EXISTS (
        -- 4 is INSERT and 16 is UPDATE.
        SELECT FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM family)
        AND NOT tgisinternal AND tgenabled <> 'D' AND tgtype & 20 <> 0
    ),
    -- 8 is DELETE. A foreign key that refers to the table has an internal trigger on it.
    'has_delete_triggers', EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM family)
        AND NOT tgisinternal AND tgenabled <> 'D' AND tgtype & 8 <> 0
    ),
    'deletes_alone', NOT EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM family) AND tgtype & 8 <> 0
        UNION ALL
        SELECT FROM exclusive_index GROUP BY indrelid HAVING count(*) > 1
    ),
    'defers_checks', EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid IN (SELECT oid FROM family) AND tgdeferrable
    ),
    'is_published', EXISTS (
        SELECT FROM pg_publication WHERE puballtables
        UNION ALL
        SELECT FROM pg_publication_rel WHERE prrelid = target.oid
        UNION ALL
        -- The publication of a whole schema, whose own catalogue came with PostgreSQL 15.
        SELECT FROM pg_depend WHERE classid = to_regclass('pg_catalog.pg_publication_namespace')
        AND refclassid = 'pg_namespace'::regclass AND refobjid = target.relnamespace
        UNION ALL
        -- Other plugins decode every table.
        SELECT FROM pg_replication_slots WHERE database = current_database() AND plugin <> 'pgoutput'
    ),
    'has_checks', target.relchecks > 0,
    'columns', ARRAY(
        SELECT json_build_object(
            'name', a.attname,
            'scalar', scalar.typname,
            'modifier', scalar.modifier,
            'is_array', scalar.in_array,
            'is_enum', scalar.typtype = 'e',
            'sql_type', format('%I.%I', base.nspname, base.typname),
            'operator_schema', (
                SELECT quote_ident(base.nspname) FROM pg_operator
                WHERE oprname = '=' AND oprleft = base.type AND oprright = base.type
                AND oprnamespace = base.typnamespace AND base.nspname <> 'pg_catalog'
            ),
            'loose_collation', (
                SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation
                WHERE oid = a.attcollation AND NOT collisdeterministic
            ),
            'computed', a.attgenerated <> '',
            'always_numbered', a.attidentity = 'a',
            'has_default', a.atthasdef OR a.attidentity <> '' OR base.depth > 0,
            'exclusive', EXISTS (
                SELECT FROM exclusive_index WHERE a.attname = ANY (key_columns || expression_columns)
            ),
            'not_null', a.attnotnull,
            'needs_a_write', EXISTS (
                -- A number below 1 is the whole row, or a system column.
                SELECT FROM pg_constraint WHERE conrelid = a.attrelid
                AND (contype = 'f' AND a.attnum = ANY (conkey) OR contype = 'c' AND 1 > ANY (conkey))
            ) OR EXISTS (
                -- An entry can be too long, and an expression can fail.
                SELECT FROM pg_index WHERE indrelid = a.attrelid AND (
                    a.attlen < 0 AND a.attnum = ANY (indkey)
                    OR num_nonnulls(indexprs, indpred) > 0 AND EXISTS (
                        SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = indexrelid
                        AND refobjid = indrelid AND refobjsubid IN (0, a.attnum)
                    )
                )
            ),
            'declaration', format_type(a.atttypid, a.atttypmod) || coalesce((
                SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation
                WHERE oid = a.attcollation
            ), '')
        )
        FROM attribute a,
        LATERAL (SELECT * FROM typed WHERE attnum = a.attnum ORDER BY depth DESC LIMIT 1) scalar,
        LATERAL (SELECT * FROM typed WHERE attnum = a.attnum AND typtype <> 'd' ORDER BY depth LIMIT 1) base
        WHERE a.attrelid = target.oid ORDER BY a.attnum
    ),
    'keys', ARRAY(
        SELECT json_build_object('primary', indisprimary, 'columns', key_columns) FROM exclusive_index
        WHERE indrelid = target.oid AND indisunique AND indimmediate AND indisvalid AND NOT indisexclusion
        AND indexprs IS NULL AND indpred IS NULL
    ),
    'references', ARRAY(
        SELECT json_build_object(
            'parent', (
                SELECT format('%I.%I', nspname, relname)
                FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                WHERE c.oid = coalesce(pg_partition_root(confrelid), confrelid)
            ),
            'pairs', ARRAY(
                SELECT ARRAY[child.attname, parent.attname] FROM unnest(conkey, confkey) AS pair (own, other)
                JOIN pg_attribute child ON child.attrelid = conrelid AND child.attnum = own
                JOIN pg_attribute parent ON parent.attrelid = confrelid AND parent.attnum = other
            )
        )
        FROM pg_constraint WHERE conrelid IN (SELECT oid FROM family) AND contype = 'f' AND conparentid = 0
    )
)::text
FROM target
