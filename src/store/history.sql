-- The entries of the runs $1. Present jobs count too, and so does a request that has none just now.
WITH present AS MATERIALIZED (
  SELECT pgsweep.run_id(j) AS id, rule, CASE WHEN starts_with(run, 'orphans-') THEN 'fix' ELSE kind END AS kind, definition,
    j.asked_by, q.reason, CASE kind WHEN 'link' THEN oldest ELSE newest END AS started_at,
    CASE state WHEN 'settling' THEN coalesce(collected_at, settle_from) END AS finished_at,
    CASE WHEN word = 'settling' THEN 'done' WHEN word NOT IN ('crawling', 'deleting') THEN word
      WHEN q.paused OR q.id IS NOT NULL AND q.asked IS NULL THEN 'interrupted' ELSE 'running' END AS outcome,
    (j.rows_done + coalesce((SELECT sum((tally ->> 'changed')::int8) FROM pgsweep.batches WHERE job = j.id), 0))::int8 AS rows,
    pgsweep.add_counts(ARRAY(SELECT tally -> 'tables' FROM pgsweep.batches WHERE job = j.id) || j.tables) AS tables, notes
  FROM pgsweep.jobs j JOIN pgsweep.rules r ON r.name = j.rule {request}, pgsweep.job_state(j) word WHERE pgsweep.run_id(j) = ANY ($1)
), shown AS MATERIALIZED (
  SELECT * FROM present WHERE kind <> 'link' OR tables <> '{{}}' OR outcome NOT IN ('running', 'done')
)
SELECT id, rule, kind, definition, asked_by, reason, started_at, finished_at, outcome, rows, tables, notes
FROM pgsweep.history WHERE id = ANY ($1)
UNION ALL TABLE shown
UNION ALL SELECT id, name, kind, definition, asked_by, reason, created_at, NULL,
  coalesce(stuck, CASE WHEN q.paused OR asked IS NULL THEN 'interrupted' ELSE 'running' END), 0, '{{}}', '{{}}'
FROM pgsweep.requests q JOIN pgsweep.rules USING (name)
WHERE id = ANY ($1) AND adhoc AND target IS NOT NULL AND id NOT IN (SELECT id FROM shown WHERE finished_at IS NULL)
