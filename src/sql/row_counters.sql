-- A partition goes by the name of its whole table. Objects below oid 16384 are PostgreSQL's own.
WITH locks AS MATERIALIZED (
  SELECT relation, mode FROM pg_locks WHERE pid = pg_backend_pid() AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
), counters AS MATERIALIZED (
  SELECT oid, relkind, pg_stat_get_xact_tuples_inserted(oid) AS inserted, pg_stat_get_xact_tuples_updated(oid) AS updated,
    pg_stat_get_xact_tuples_deleted(oid) AS deleted,
    -- No counter shows a TRUNCATE, a REFRESH, or a write to a foreign table. The locks are read only where there may be one.
    CASE WHEN relkind = 'f' OR relfilenode <> oid AND age(xmin) <= 0 THEN
      EXISTS (SELECT FROM locks WHERE relation = oid AND (relkind = 'f' OR mode = 'AccessExclusiveLock'))
    ELSE false END AS uncounted
  FROM pg_class
  WHERE oid >= 16384 AND relkind IN ('r', 'f', 'm') AND relpersistence <> 't'
    AND relnamespace IS DISTINCT FROM (SELECT to_regnamespace('pgsweep'))
)
SELECT current_setting('track_counts')::bool, to_jsonb(ARRAY(
  SELECT jsonb_build_object(
    'leaf', oid::int8, 'is_view', relkind = 'm', 'inserted', inserted, 'updated', updated, 'deleted', deleted, 'uncounted', uncounted,
    'table', (SELECT jsonb_build_array(jsonb_build_object('schema', nspname, 'name', relname), {is_shadowed})
              FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
              WHERE c.oid = (SELECT coalesce(pg_partition_root(counters.oid), counters.oid))))
  FROM counters WHERE inserted + updated + deleted > 0 OR uncounted))
