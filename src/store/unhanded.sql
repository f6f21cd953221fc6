-- Defines `unhanded`: each sweep with each link that has not been handed it. `settling_since` is set if that link
-- had no rows for it. The `||` unpacks a column once for all the links.
WITH sweep AS MATERIALIZED (
  SELECT run, source, size, oldest, handed || '{}'::text[] AS handed, settling || '{}'::jsonb AS settling FROM pgsweep.sweeps
), unhanded AS MATERIALIZED (
  SELECT run, size, oldest, r.name AS rule, shard,
    CASE WHEN settling #> ARRAY[shard, 'links'] ? r.name
      THEN (settling #>> ARRAY[shard, 'since'])::timestamptz END AS settling_since
  FROM sweep JOIN pgsweep.rules r USING (source), unnest(shards) shard WHERE r.name || '@' || shard <> ALL (handed)
)
