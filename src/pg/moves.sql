-- $1 and $2 are a table's leaves and their filenodes when a reading began; $3 the oldest running transaction and
-- $4 the count of writes at that time; $5 and $6 when the reading began and ended.
-- A session reports its counts as it becomes idle, at most once a second. So the counts hold the writes of one
-- that has been idle since before the reading, or that became idle well after it. Any other may hide some.
SELECT coalesce(bool_or(pg_relation_filenode(leaf::oid)::int8 <> filenode), false) AS rewritten,
  pg_snapshot_xmax(pg_current_snapshot())::text::int8 > $3 AS any_commit,
  coalesce(sum(pg_stat_get_tuples_inserted(leaf::oid) + pg_stat_get_tuples_updated(leaf::oid)), 0) <> $4
    OR NOT current_setting('track_counts')::bool
    OR EXISTS (
      SELECT FROM pg_stat_activity
      WHERE datname = current_database() AND usesysid IS NOT NULL AND NOT {is_own}
        AND (state LIKE 'idle%' AND state_change < $5 OR state = 'idle' AND state_change > $6 + interval '1.1 s') IS NOT TRUE) AS may_be_written
FROM unnest($1, $2) files (leaf, filenode)
