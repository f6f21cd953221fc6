-- For each of the names $1, the first of the schemas $2 that has a table or a function of that name.
SELECT DISTINCT ON (name) name::text, nspname::text AS schema FROM (
  SELECT relname, relnamespace FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f')
  UNION ALL SELECT proname, pronamespace FROM pg_proc) named (name, namespace)
JOIN pg_namespace n ON n.oid = namespace
WHERE name = ANY ($1::name[]) AND nspname = ANY ($2::name[])
ORDER BY name, array_position($2::name[], nspname)
