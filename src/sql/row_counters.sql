-- A partition goes by the name of its whole table. Objects below oid 16384 are PostgreSQL's own.
WITH counters AS MATERIALIZED (
  SELECT oid, pg_stat_get_xact_tuples_inserted(oid) AS inserted, pg_stat_get_xact_tuples_updated(oid) AS updated,
    pg_stat_get_xact_tuples_deleted(oid) AS deleted
  FROM pg_class
  WHERE oid >= 16384 AND relkind = 'r' AND relpersistence <> 't'
    AND relnamespace IS DISTINCT FROM (SELECT to_regnamespace('pgsweep'))
)
SELECT current_setting('track_counts')::bool, to_jsonb(ARRAY(
  SELECT jsonb_build_object(
    'leaf', oid::int8, 'inserted', inserted, 'updated', updated, 'deleted', deleted,
    'table', (SELECT jsonb_build_object('schema', nspname, 'name', relname)
              FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
              WHERE c.oid = (SELECT coalesce(pg_partition_root(counters.oid), counters.oid))))
  FROM counters WHERE inserted + updated + deleted > 0))
