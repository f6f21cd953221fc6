-- Ends the jobs $1 with the outcome $2. $3 is a purge's cutoff, and $4 how many runs to keep.
WITH ended AS (
  DELETE FROM pgsweep.jobs j WHERE id = ANY ($1)
  RETURNING rule, run, request, oldest, newest, asked_by, pgsweep.run_id(j) AS run_id, notes,
    rows_done + coalesce((SELECT sum((tally ->> 'changed')::int8) FROM pgsweep.batches WHERE job = j.id), 0) AS rows,
    pgsweep.add_counts(ARRAY(SELECT tally -> 'tables' FROM pgsweep.batches WHERE job = j.id) || j.tables) AS tables
), thawed AS (
  DELETE FROM pgsweep.keysets WHERE owner IN (SELECT rule FROM ended)
), requested AS (
  INSERT INTO pgsweep.requests AS q (id, tables)
  SELECT request, pgsweep.add_counts(array_agg(tables)) FROM ended WHERE request IS NOT NULL GROUP BY request
  ON CONFLICT (id) DO UPDATE SET tables = pgsweep.add_counts(ARRAY[q.tables, excluded.tables]), changed_at = now()
), noted AS (
  INSERT INTO pgsweep.history AS h (id, rule, kind, definition, reason, asked_by, started_at, outcome, tables)
  SELECT run_id, rule, CASE WHEN bool_or(starts_with(run, 'orphans-')) THEN 'fix' ELSE kind END, definition, request_reason, min(asked_by),
    CASE kind WHEN 'link' THEN min(oldest) ELSE min(newest) END, $2, pgsweep.add_counts(array_agg(ended.tables))
  FROM ended JOIN pgsweep.rules r ON r.name = ended.rule
  WHERE kind <> 'link' OR ended.tables <> '{}' GROUP BY run_id, rule, kind, definition, request_reason
  ON CONFLICT (id, rule) DO UPDATE SET finished_at = excluded.finished_at, outcome = excluded.outcome,
    started_at = least(h.started_at, excluded.started_at), tables = pgsweep.add_counts(ARRAY[h.tables, excluded.tables])
), totals AS (
  SELECT rule, sum(rows) AS rows, count(*) AS jobs, array_agg(tables) AS tables FROM ended GROUP BY rule
)
UPDATE pgsweep.rules r SET served_at = now(), rows_done = rows_done + totals.rows,
  tables = pgsweep.add_counts(totals.tables || r.tables),
  jobs_done = jobs_done + CASE $2 WHEN 'done' THEN totals.jobs ELSE 0 END,
  request = CASE WHEN $2 <> 'cancelled' THEN r.request END,
  applied_until = coalesce($3, applied_until),
  history = (ARRAY(
    SELECT jsonb_build_object('started_at', newest, 'finished_at', clock_timestamp(), 'outcome', $2,
      'rows', ended.rows, 'notes', notes, 'tables', ended.tables)
    FROM ended WHERE rule = r.name AND run = 'purge') || history)[:$4]
FROM totals WHERE totals.rule = r.name
