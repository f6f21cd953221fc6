-- The entries of the runs $1. Present jobs count too.
WITH present AS MATERIALIZED (
  SELECT pgsweep.run_id(j) AS id, rule, CASE WHEN starts_with(run, 'orphans-') THEN 'fix' ELSE kind END AS kind, definition,
    asked_by, request_reason, CASE kind WHEN 'link' THEN oldest ELSE newest END AS started_at,
    CASE state WHEN 'settling' THEN coalesce(collected_at, settle_from) END AS finished_at,
    CASE pgsweep.job_state(j) WHEN 'settling' THEN 'done' WHEN 'crawling' THEN 'running' WHEN 'deleting' THEN 'running'
      ELSE pgsweep.job_state(j) END AS outcome,
    pgsweep.add_counts(ARRAY(SELECT tally -> 'tables' FROM pgsweep.batches WHERE job = j.id) || j.tables) AS tables
  FROM pgsweep.jobs j JOIN pgsweep.rules r ON r.name = j.rule WHERE pgsweep.run_id(j) = ANY ($1)
)
SELECT id, rule, kind, definition, asked_by, reason, started_at, finished_at, outcome, tables FROM pgsweep.history WHERE id = ANY ($1)
UNION ALL SELECT * FROM present WHERE kind <> 'link' OR tables <> '{}' OR outcome = 'awaiting_approval'
