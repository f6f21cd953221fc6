-- The relations that this transaction has read, and that have been rewritten, reshaped or replaced since its snapshot.
-- The catalog's tables show them as of the snapshot, and its functions as they are now.
WITH locked AS (
  SELECT relation AS oid, bool_or(mode = 'AccessExclusiveLock') AS is_own_work
  FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation' GROUP BY relation
), released AS (
  -- A savepoint that is rolled back, as by a function's EXCEPTION block, gives up its locks but not its counts of reads.
  SELECT heir.oid
  FROM pg_class c, LATERAL (VALUES (c.oid), (
    CASE WHEN has_schema_privilege(relnamespace, 'USAGE')
      THEN to_regclass(relnamespace::regnamespace::text || '.' || quote_ident(relname))::oid END)) heir (oid)
  WHERE (c.xmax <> '0' OR c.oid IN (SELECT inhparent FROM pg_inherits WHERE xmax <> '0'))
    AND relkind = 'r' AND relpersistence <> 't'
    AND (pg_stat_get_xact_numscans(heir.oid) + pg_stat_get_xact_blocks_fetched(heir.oid) > 0
         OR NOT current_setting('track_counts')::bool)
  -- A view has no such counts, so it is taken as read if any table was read that way.
  UNION ALL SELECT ev_class FROM pg_rewrite WHERE xmax <> '0' AND EXISTS (
    SELECT FROM pg_class WHERE oid >= 16384 AND relkind = 'r' AND oid NOT IN (SELECT oid FROM locked)
      AND relnamespace <> (SELECT coalesce(to_regnamespace('pgsweep'), 0))
      AND (pg_stat_get_xact_numscans(oid) + pg_stat_get_xact_blocks_fetched(oid) > 0 OR NOT current_setting('track_counts')::bool))
), read AS (
  SELECT oid FROM locked UNION SELECT oid FROM released EXCEPT SELECT oid FROM locked WHERE is_own_work
)
SELECT now.identity AS name,
  ARRAY(SELECT (pg_identify_object('pg_class'::regclass, candidate, 0)).identity
        FROM unnest(ARRAY[pg_partition_root(read.oid)::oid, read.oid]) candidate
        WHERE now.type <> 'materialized view' AND has_table_privilege(candidate, 'SELECT')) AS lockable
FROM read
  CROSS JOIN pg_identify_object('pg_class'::regclass, read.oid, 0) now
  LEFT JOIN pg_class c ON c.oid = read.oid
WHERE now.type IN ('table', 'view', 'materialized view') AND NOT starts_with(now.schema, 'pg_')
  AND (c.oid IS NULL
    OR now.name <> quote_ident(relname)
    OR now.schema <> (SELECT quote_ident(nspname) FROM pg_namespace WHERE oid = relnamespace)
    OR relispartition <> coalesce(pg_partition_root(c.oid) <> c.oid, false)
    -- A refresh gives a materialized view frozen rows, which every snapshot sees.
    OR relkind = 'r' AND relfilenode <> pg_relation_filenode(c.oid)
    -- This is NULL for a column that does not exist.
    OR has_column_privilege(c.oid, relnatts + 1::int2, 'SELECT') IS NOT NULL
    OR EXISTS (
      SELECT FROM (
        SELECT xmax FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
        UNION ALL SELECT xmax FROM pg_inherits WHERE inhparent = c.oid
        UNION ALL SELECT xmax FROM pg_rewrite WHERE ev_class = c.oid) definition
      WHERE {superseded}))
