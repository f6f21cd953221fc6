-- What waits at each stage, by rule. $1 and $2 are rules' names and their delays; $3 is `settle`.
WITH staged AS (
  SELECT job, count(*) FILTER (WHERE state <> 'done') AS batches,
    sum(size - taken) FILTER (WHERE state <> 'done') AS rows, sum((tally ->> 'changed')::int8) AS changed,
    jsonb_agg(tally -> 'tables') FILTER (WHERE tally ? 'tables') AS batch_tables,
    min(served_at) FILTER (WHERE state <> 'done') AS staged_at,
    max(served_at) FILTER (WHERE state = 'done' OR taken > 0) AS worked_at
  FROM pgsweep.batches GROUP BY job
), job AS (
  SELECT j.*, k.size AS keys, staged.*,
    CASE WHEN j.newest + d.delay * interval '1 s' > now() AND j.hold IS NULL AND j.state <> 'settling' THEN 'delayed'
      ELSE pgsweep.job_state(j) END AS shown,
    greatest(j.due_at, j.newest + d.delay * interval '1 s',
      CASE j.state WHEN 'settling' THEN j.settle_from + $3 * interval '1 s' END) AS crawl_due_at,
    EXISTS (SELECT FROM pgsweep.requests WHERE tag = j.request AND (paused OR asked IS NULL)) AS is_interrupted
  FROM pgsweep.jobs j LEFT JOIN staged ON staged.job = j.id LEFT JOIN pgsweep.keysets k ON k.run = j.keyset
  LEFT JOIN unnest($1, $2) d (rule, delay) USING (rule)
)
SELECT r.name, r.jobs_done,
  (r.rows_done + coalesce(sum(job.rows_done + coalesce(changed, 0)), 0))::int8 AS rows_done,
  jsonb_build_array(r.tables)
    || coalesce(jsonb_agg(job.tables) FILTER (WHERE job.tables <> '{}'), '[]')
    || jsonb_path_query_array(jsonb_agg(batch_tables), 'strict $[*] ? (@.type() == "array")[*]') AS tables,
  coalesce(sum(keys) FILTER (WHERE shown NOT IN ('settling', 'protected')), 0)::int8 AS keys,
  extract(epoch FROM clock_timestamp() - min(oldest) FILTER (WHERE shown NOT IN ('settling', 'protected')))::float8 AS oldest_seconds,
  count(*) FILTER (WHERE shown = 'delayed') AS delayed,
  count(*) FILTER (WHERE shown = 'crawling') AS crawling,
  count(*) FILTER (WHERE shown = 'deleting') AS deleting,
  count(*) FILTER (WHERE shown IN ('crawling', 'deleting') AND request IN (SELECT tag FROM pgsweep.requests WHERE paused)) AS interrupted,
  count(*) FILTER (WHERE shown = 'settling') AS settling,
  count(*) FILTER (WHERE shown = 'blocked') AS blocked,
  count(*) FILTER (WHERE shown = 'awaiting_approval') AS awaiting,
  count(*) FILTER (WHERE shown = 'protected') AS protected,
  coalesce(sum(batches), 0)::int8 AS staged_batches,
  coalesce(sum(rows), 0)::int8 AS staged_rows,
  extract(epoch FROM now() - min(crawl_due_at) FILTER (WHERE shown NOT IN ('awaiting_approval', 'protected') AND NOT is_interrupted))::float8 AS crawl_due,
  extract(epoch FROM now() - greatest(r.served_at, max(job.served_at)))::float8 AS crawl_served,
  CASE WHEN sum(batches) FILTER (WHERE NOT is_interrupted) > 0 THEN extract(epoch FROM now() - greatest(
    min(staged_at), max(worked_at), max(collected_at), r.changed_at, r.served_at, r.next_batch_at))::float8 END AS delete_idle,
  coalesce((array_agg(DISTINCT cause) FILTER (WHERE shown = 'blocked'))[:5], '{}') AS causes,
  coalesce((array_agg(DISTINCT cause) FILTER (WHERE shown = 'protected'))[:5], '{}') AS protections
FROM pgsweep.rules r LEFT JOIN job ON job.rule = r.name
WHERE r.target IS NOT NULL
GROUP BY r.name ORDER BY r.name
