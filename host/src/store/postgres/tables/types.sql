-- The types of the columns of the table named $1, and the types that those are made of. Each row is
-- one use of a type, as a JSON object. Its `owner` is the type that it is part of, or 0 for a column.
WITH RECURSIVE part (owner, ordinal, name, type, modifier) AS (
    SELECT 0::oid, attnum::int, attname::text, atttypid, atttypmod
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
    UNION
    SELECT t.oid, inside.* FROM part JOIN pg_type t ON t.oid = part.type, LATERAL (
        SELECT attnum::int, attname::text, atttypid, atttypmod
        FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT 0, '', t.typbasetype, t.typtypmod WHERE t.typtype = 'd'
        UNION ALL SELECT 0, '', t.typelem, -1 WHERE t.typinput = 'pg_catalog.array_in'::regproc
        -- PostgreSQL 13 has no column for multiranges.
        UNION ALL SELECT 0, '', rngsubtype, -1 FROM pg_range r
        WHERE t.typtype IN ('r', 'm') AND t.oid IN (rngtypid, (to_jsonb(r) ->> 'rngmultitypid')::oid)
    ) inside
)
SELECT json_build_object(
    'owner', part.owner::int8,
    'column', part.name,
    'modifier', part.modifier,
    'modified', CASE WHEN part.modifier <> -1 THEN format_type(t.oid, part.modifier) END,
    'id', t.oid::int8,
    'name', t.typname,
    'is_built_in', t.typnamespace = 'pg_catalog'::regnamespace,
    'form', CASE WHEN t.typinput = 'pg_catalog.array_in'::regproc THEN 'a' ELSE t.typtype END,
    'delimiter', t.typdelim,
    'is_immutable', (SELECT provolatile = 'i' FROM pg_proc WHERE oid = t.typinput),
    'money_scale', scale(0::money::numeric),
    -- Those of its default B-tree class, which may be that of a built-in type with the same bytes.
    'operators', ARRAY(
        SELECT o.oprname FROM pg_opclass c
        JOIN pg_am m ON m.oid = c.opcmethod AND m.amname = 'btree'
        JOIN pg_amop a ON a.amopfamily = c.opcfamily
            AND a.amoplefttype = c.opcintype AND a.amoprighttype = c.opcintype
        JOIN pg_operator o ON o.oid = a.amopopr
        WHERE c.opcdefault AND (
            c.opcintype = t.oid AND o.oprnamespace IN (t.typnamespace, 'pg_catalog'::regnamespace)
            OR o.oprnamespace = 'pg_catalog'::regnamespace AND EXISTS (
                SELECT FROM pg_cast
                WHERE (castsource, casttarget, castmethod, castcontext) = (t.oid, c.opcintype, 'b', 'i')
            )
        )
    )
)::text
FROM part JOIN pg_type t ON t.oid = part.type ORDER BY part.owner, part.ordinal
