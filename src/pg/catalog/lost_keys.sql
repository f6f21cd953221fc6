-- Those of the foreign keys $1 that are gone from the table which has their child's name, or else its oid.
SELECT old.name::text, format('%s.%s', c.oid::regclass, array_to_string(columns, ','))
FROM jsonb_to_recordset($1) old (name name, child oid, child_name jsonb, columns name[], validated bool)
JOIN pg_class c ON relkind IN ('r', 'p') AND c.oid = coalesce((
  SELECT named.oid FROM pg_class named JOIN pg_namespace n ON n.oid = relnamespace
  WHERE nspname = (child_name ->> 'schema')::name AND relname = (child_name ->> 'name')::name AND relkind IN ('r', 'p')), child)
WHERE NOT EXISTS (
  SELECT FROM pg_constraint k
  WHERE conrelid = c.oid AND contype = 'f' AND (convalidated OR NOT validated)
    AND coalesce(to_jsonb(k) -> 'conenforced', 'true') = 'true'
    AND (conname = old.name OR columns <@ ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (conkey))))
ORDER BY 1, 2
