-- For each table under each schema in the object $1, those of its columns that are among $2. A natural join names all.
-- A statement sees the columns of this moment, whatever its snapshot. So does this function, unlike `pg_attribute`.
SELECT nspname::text AS schema, relname::text AS name, ARRAY(
  SELECT object_names[3] FROM generate_series(1, relnatts + 50) number, pg_identify_object_as_address(c.tableoid, c.oid, number)
  WHERE object_names[3] = ANY ($2) OR 'natural' = ANY ($2) AND object_names[3] NOT LIKE '%.pg.dropped.%') AS columns
FROM jsonb_each($1) schemas CROSS JOIN jsonb_object_keys(value) wanted
JOIN pg_namespace n ON nspname = key::name JOIN pg_class c ON relnamespace = n.oid AND relname = wanted::name
