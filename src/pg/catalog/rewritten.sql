-- The relations that this transaction has read, and that have been rewritten or replaced since its snapshot.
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
  WHERE c.xmax <> '0' AND relkind = 'r' AND relpersistence <> 't'
    AND (pg_stat_get_xact_numscans(heir.oid) + pg_stat_get_xact_blocks_fetched(heir.oid) > 0
         OR NOT current_setting('track_counts')::bool)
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
    OR relkind = 'v' AND EXISTS (
      SELECT FROM pg_rewrite r, pg_snapshot_xmin(pg_current_snapshot()) oldest
      WHERE ev_class = c.oid AND CASE WHEN age(r.xmax) <= age(oldest::xid)
        THEN pg_xact_status((oldest::text::int8 + age(oldest::xid) - age(r.xmax))::text::xid8) = 'committed' END))
