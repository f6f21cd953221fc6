-- There is no `SET CONSTRAINTS ALL DEFAULT`. A name is deferred only if all its bearers in the schema are deferrable,
-- which is why this names those that are immediate.
DO $$ DECLARE
  names text := (SELECT string_agg(DISTINCT format('%s.%I', connamespace::regnamespace, conname), ', ') FROM pg_constraint
    WHERE condeferrable AND NOT condeferred AND has_schema_privilege(connamespace, 'USAGE') AND NOT pg_is_other_temp_schema(connamespace));
BEGIN
  SET CONSTRAINTS ALL DEFERRED;
  IF names IS NOT NULL THEN
    EXECUTE format('SET CONSTRAINTS %s IMMEDIATE', names);
  END IF;
END $$
