-- Those of the foreign keys $1 that are gone from the table which has their child's name, or from one that had its rows:
-- the child under another name, or a partition that has left it.
SELECT DISTINCT old.name::text, format('%s.%s', c.oid::regclass, array_to_string(columns, ','))
FROM jsonb_to_recordset($1) old (name name, members oid[], child_name jsonb, columns name[], validated bool)
LEFT JOIN (pg_class named JOIN pg_namespace n ON n.oid = relnamespace)
  ON nspname = (child_name ->> 'schema')::name AND named.relname = (child_name ->> 'name')::name AND named.relkind IN ('r', 'p')
JOIN pg_class c ON c.oid = ANY (members || named.oid) AND c.relkind IN ('r', 'p')
WHERE (c.oid = named.oid OR (
    -- After a dump, an oid may be any table's.
    columns <@ ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid)
    AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid AND inhparent = ANY (members || named.oid))))
  AND NOT EXISTS (
    SELECT FROM pg_constraint k
    WHERE conrelid = c.oid AND contype = 'f' AND (convalidated OR NOT validated)
      AND coalesce(to_jsonb(k) -> 'conenforced', 'true') = 'true'
      AND (conname = old.name OR columns <@ ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (conkey))))
ORDER BY 1, 2
