-- Any role may see another's `backend_xid` and `backend_xmin`, but its state and wait only with `pg_monitor`.
-- A session with no user or no database is a vacuum, a replica's sender or the like.
WITH sessions AS (
  SELECT {is_own} AS is_ours, state = 'active' AS is_running,
    concat(pid, ' ', backend_xid, ' ', backend_xmin) AS transaction
  FROM pg_stat_get_activity(NULL)
  WHERE pid <> pg_backend_pid() AND usesysid IS NOT NULL AND datid IS NOT NULL
    AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL OR state = 'active' AND wait_event_type IS DISTINCT FROM 'Client')
    AND coalesce(wait_event_type, '') NOT IN ('Lock', 'Timeout', 'Activity')
)
SELECT count(*) FILTER (WHERE is_ours) > 0 AS pgsweep_works,
  count(*) FILTER (WHERE NOT is_ours AND is_running) AS running,
  coalesce(array_agg(transaction) FILTER (WHERE NOT is_ours AND is_running IS NOT TRUE), ARRAY[]::text[]) AS open,
  pg_snapshot_xmax(pg_current_snapshot())::text::int8 AS next_xid,
  CASE WHEN $1 THEN (SELECT sum(pg_stat_get_db_xact_commit(oid))::int8 FROM pg_database) END AS commits
FROM sessions
