-- A publisher goes on sending these until it is upgraded itself.
ALTER TABLE pgsweep.batches ADD IF NOT EXISTS step bigint;
ALTER TABLE pgsweep.jobs ADD IF NOT EXISTS rank bigint;

-- From PostgreSQL 18 on, a publisher may send generated columns, and only a plain column can take those.
ALTER TABLE pgsweep.kept ALTER shape_id DROP EXPRESSION IF EXISTS;
CREATE OR REPLACE FUNCTION pgsweep.set_shape_id() RETURNS trigger LANGUAGE plpgsql AS $shape$ BEGIN
  NEW.shape_id := pg_catalog.hashtextextended(NEW.shape::text, 0);
  RETURN NEW;
END $shape$;
CREATE OR REPLACE TRIGGER set_shape_id BEFORE INSERT OR UPDATE OF shape ON pgsweep.kept
  FOR EACH ROW EXECUTE FUNCTION pgsweep.set_shape_id();
ALTER TABLE pgsweep.kept ENABLE ALWAYS TRIGGER set_shape_id;
