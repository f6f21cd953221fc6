-- What each of the words $2 stands for: as a column of the tables $1, and as a function or type of the user's in the schemas $3
-- or in one that is among the words. Types that compare alike, such as the widths of integers, are of one kind.
WITH RECURSIVE functions AS (
  SELECT p.oid, proname, identity, prorettype, proallargtypes, proargmodes, proargnames
  FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace, pg_identify_object(p.tableoid, p.oid, 0)
  WHERE p.oid >= 16384 AND proname = ANY ($2::name[]) AND nspname = ANY (($3 || $2)::name[])
), results AS (
  SELECT proname, identity, name, type, place
  FROM functions, unnest(proargnames, proallargtypes, proargmodes) WITH ORDINALITY arguments (name, type, mode, place)
  WHERE mode IN ('o', 'b', 't')
), of_tables (word, label, type, collation_id) AS (
  SELECT attname, concat_ws('.', nspname, relname, attname), atttypid, attcollation
  FROM jsonb_to_recordset($1) wanted (schema name, name name) JOIN pg_namespace n ON nspname = schema
    JOIN pg_class c ON relnamespace = n.oid AND relname = name
    JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND attname = ANY ($2::name[])
), columns AS (
  TABLE of_tables
  UNION ALL SELECT proname, 'of ' || identity, prorettype, 0 FROM functions
  UNION ALL SELECT name::name, name || ' of ' || identity, type, 0 FROM results WHERE name = ANY ($2)
  UNION ALL SELECT relname, concat_ws('.', 'of the type ' || nspname, relname), reltype, 0
  FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind = 'c' AND relname = ANY ($2::name[]) AND nspname = ANY (($3 || $2)::name[])
  UNION ALL SELECT inside.* FROM columns JOIN pg_type t ON t.oid = type, LATERAL (
    SELECT word, label, typbasetype, collation_id WHERE typbasetype <> 0 UNION ALL
    SELECT word, label || '[]', typelem, collation_id WHERE typcategory = 'A' AND typelem >= 16384 UNION ALL
    SELECT attname, label || '.' || attname, atttypid, attcollation FROM pg_attribute
    WHERE attrelid = typrelid AND attnum > 0 AND attname = ANY ($2::name[])) inside
)
SELECT word::text, 'the column ' || label AS what, concat_ws(' ',
  CASE WHEN typname IN ('int2', 'int4', 'int8') THEN 'an integer' WHEN typname IN ('text', 'varchar') THEN 'text'
    ELSE (pg_identify_object(t.tableoid, t.oid, 0)).identity END,
  (SELECT 'under ' || collname FROM pg_collation WHERE oid = collation_id AND collname <> 'default')) AS kind
FROM columns JOIN pg_type t ON t.oid = type WHERE typbasetype = 0
UNION ALL
-- In a subquery, a name that a function's result or a row has lost passes to the outer query, and one that it gains hides that.
SELECT proname, 'the result of ' || identity, '(' || string_agg(name, ', ' ORDER BY place) || ')' FROM results GROUP BY proname, identity
UNION ALL
SELECT word, 'the row ' || label, 'one with (' || array_to_string(ARRAY(
  SELECT attname FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND attname = ANY ($2::name[]) ORDER BY attnum), ', ') || ')'
FROM columns JOIN pg_type t ON t.oid = type WHERE typrelid <> 0
UNION ALL
-- An enum may gain and lose labels, but those that stay must keep their order.
SELECT own.enumlabel, format('the label %s of %s, beside %s,', own.enumlabel, label, other.enumlabel),
  CASE WHEN own.enumsortorder < other.enumsortorder THEN 'the earlier' ELSE 'the later' END
FROM columns JOIN pg_enum own ON enumtypid = type JOIN pg_enum other USING (enumtypid)
WHERE own.enumlabel = ANY ($2::name[]) AND other.oid <> own.oid
UNION ALL
-- After a dot, a column hides a function of the row.
SELECT proname, 'the name ' || proname, concat_ws(' or ', string_agg(identity, ' or ' ORDER BY identity COLLATE "C"),
  (SELECT 'the column ' || min(label COLLATE "C") FROM of_tables WHERE word = proname))
FROM functions GROUP BY proname
UNION ALL
SELECT typname, 'the type ' || typname, string_agg(concat_ws(' ', nspname,
  (SELECT 'over ' || identity FROM pg_identify_object(t.tableoid, nullif(typbasetype, 0), 0) WHERE typbasetype <> 0),
  nullif(typtypmod, -1)), ' or ' ORDER BY nspname)
FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
WHERE t.oid >= 16384 AND typrelid = 0 AND typname = ANY ($2::name[]) AND nspname = ANY (($3 || $2)::name[]) GROUP BY typname
UNION ALL
-- Only the words that stand for something are looked up again, and the names above need their schemas.
SELECT nspname, 'the schema ' || nspname, 'a schema' FROM pg_namespace WHERE nspname = ANY ($2::name[])
UNION ALL
-- A function may have a search path of its own. PostgreSQL passes in silence over a schema that its role may not use.
(SELECT DISTINCT ON (p.oid, name) name, format('%s in the function %s', name, proname),
  nspname || '.' || name || CASE WHEN has_schema_privilege(role, n.oid, 'USAGE') THEN '' ELSE ', which is out of reach' END
FROM pg_proc p, unnest(proconfig) setting, unnest(string_to_array(substring(setting FROM '^search_path=(.*)'), ', ')) WITH ORDINALITY path (schema, place)
  CROSS JOIN LATERAL (SELECT CASE WHEN prosecdef THEN pg_get_userbyid(proowner) ELSE current_user END) runner (role)
  JOIN pg_namespace n ON nspname = CASE btrim(schema, '"') WHEN '$user' THEN role ELSE btrim(schema, '"') END
  JOIN (SELECT relname, relnamespace FROM pg_class UNION ALL SELECT proname, pronamespace FROM pg_proc) named (name, namespace)
    ON namespace = n.oid AND name = ANY ($2::name[])
WHERE p.oid >= 16384 AND proname = ANY ($2::name[]) ORDER BY p.oid, name, place)
