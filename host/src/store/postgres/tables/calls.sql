-- Lists, as one JSON object, what a write to the table named $1 can call apart from its triggers,
-- rules and policies. It reads the stored form of each expression, as pg_get_expr would wait for a
-- lock on the table, and pg_depend leaves out built-in functions.
WITH RECURSIVE family AS (
    SELECT to_regclass($1)::oid AS oid
    UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
), own_expression (caller, tree, is_default, class, object) AS (
    SELECT format('the column `%s`', attname), adbin::text, attgenerated = '', d.tableoid, d.oid
    FROM pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
    WHERE adrelid IN (TABLE family) AND (adrelid = to_regclass($1) OR attgenerated <> '')
    UNION ALL
    SELECT format('the check `%s`', conname), conbin::text, false, tableoid, oid
    FROM pg_constraint c WHERE conrelid IN (TABLE family) AND contype = 'c'
    AND to_jsonb(c) ->> 'conenforced' IS DISTINCT FROM 'false'
    UNION ALL
    SELECT 'an index', concat(indexprs, indpred), false, 'pg_class'::regclass, indexrelid
    FROM pg_index WHERE indrelid IN (TABLE family) AND num_nonnulls(indexprs, indpred) > 0
    UNION ALL
    SELECT 'the partition key', partexprs::text, false, 'pg_class'::regclass, partrelid
    FROM pg_partitioned_table WHERE partrelid IN (TABLE family)
), used_type (oid) AS (
    -- The types of the columns and of the expressions, then those that these are made of.
    SELECT atttypid FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0
    UNION
    SELECT refobjid FROM own_expression JOIN pg_depend ON classid = class AND objid = object
    WHERE refclassid = 'pg_type'::regclass
    UNION
    SELECT part.oid FROM used_type, LATERAL (
        SELECT refobjid FROM pg_depend
        WHERE classid = 'pg_type'::regclass AND objid = used_type.oid AND refclassid = classid
        UNION ALL
        SELECT atttypid FROM pg_type t JOIN pg_attribute ON attrelid = t.typrelid
        WHERE t.oid = used_type.oid AND attnum > 0
        UNION ALL
        SELECT refobjid FROM pg_constraint c JOIN pg_depend ON classid = c.tableoid AND objid = c.oid
        WHERE contypid = used_type.oid AND refclassid = 'pg_type'::regclass
    ) part (oid)
), domain AS (
    SELECT tableoid AS class, oid, format('the domain `%s`', typname) AS caller, typdefaultbin
    FROM pg_type WHERE oid IN (TABLE used_type) AND typtype = 'd'
), expression AS (
    TABLE own_expression
    UNION ALL
    SELECT caller, typdefaultbin::text, true, class, oid FROM domain
    UNION ALL
    SELECT caller, conbin::text, false, c.tableoid, c.oid FROM domain JOIN pg_constraint c ON contypid = domain.oid
), call (function, caller, is_default) AS (
    SELECT found[1]::oid, caller, is_default
    FROM expression, regexp_matches(tree, ':(?:op)?funcid (\d+)', 'g') found
    UNION
    -- Values arrive as text, and a user may have defined that cast. Lower numbers are built in.
    SELECT castfunc, format('the cast to `%s`', casttarget::regtype), false FROM pg_cast
    WHERE castsource = 'text'::regtype AND casttarget IN (TABLE used_type) AND castfunc >= 16384
)
SELECT json_build_object(
    'calls', ARRAY(
        SELECT json_build_object(
            'function', proname,
            'caller', caller,
            'is_default', is_default,
            'is_shipped', p.oid < 16384 OR EXISTS (
                SELECT FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e'
            ),
            'volatility', provolatile,
            'is_operator_or_cast', p.oid < 16384 AND (
                p.oid IN (SELECT oprcode::oid FROM pg_operator) OR p.oid IN (SELECT castfunc FROM pg_cast)
            )
        )
        FROM call JOIN pg_proc p ON p.oid = function ORDER BY caller, proname
    ),
    'sequences', ARRAY(
        SELECT seqrelid::int8 FROM expression JOIN pg_depend ON classid = class AND objid = object
        JOIN pg_sequence ON refclassid = 'pg_class'::regclass AND refobjid = seqrelid WHERE is_default
    ),
    'identities', ARRAY(
        SELECT seqrelid::int8 FROM pg_depend JOIN pg_sequence ON classid = 'pg_class'::regclass AND objid = seqrelid
        WHERE refclassid = classid AND refobjid = to_regclass($1) AND deptype = 'i'
    ),
    'partitions', ARRAY(SELECT oid::int8 FROM family WHERE oid <> to_regclass($1)),
    'domains', ARRAY(SELECT oid::int8 FROM domain)
)::text
