-- Ends some jobs with an outcome. A purge that is done has a cutoff, which counts only if no moved row can have escaped it.
WITH ended AS (
  DELETE FROM pgsweep.jobs j WHERE id = ANY ({jobs})
  RETURNING rule, run, oldest, newest, asked_by, notes, facts, pgsweep.run_id(j) AS run_id,
    request IS NOT NULL AND state = 'settling' AS had_finished,
    rows_done + coalesce((SELECT sum((tally ->> 'changed')::int8) FROM pgsweep.batches WHERE job = j.id), 0) AS rows,
    pgsweep.add_counts(ARRAY(SELECT tally -> 'tables' FROM pgsweep.batches WHERE job = j.id) || j.tables) AS tables
), thawed AS (
  DELETE FROM pgsweep.keysets WHERE owner IN (SELECT rule FROM ended)
), noted AS (
  INSERT INTO pgsweep.history AS h (id, rule, kind, definition, reason, asked_by, started_at, outcome, rows, tables, notes)
  SELECT run_id, rule, CASE WHEN bool_or(starts_with(run, 'orphans-')) THEN 'fix' ELSE kind END, definition,
    (SELECT reason FROM pgsweep.requests WHERE name = rule), min(asked_by),
    CASE kind WHEN 'link' THEN min(oldest) ELSE min(newest) END,
    CASE WHEN bool_and(had_finished) THEN 'done' WHEN {outcome} = 'done' AND bool_or('incomplete' = ANY (facts)) THEN 'incomplete'
      ELSE {outcome} END,
    sum(rows), pgsweep.add_counts(array_agg(ended.tables)), max(notes)
  FROM ended JOIN pgsweep.rules r ON r.name = ended.rule
  WHERE kind <> 'link' OR ended.tables <> '{{}}' GROUP BY run_id, rule, kind, definition
  ON CONFLICT (id, rule) DO UPDATE SET finished_at = excluded.finished_at, outcome = excluded.outcome, rows = h.rows + excluded.rows,
    started_at = least(h.started_at, excluded.started_at), tables = pgsweep.add_counts(ARRAY[h.tables, excluded.tables]),
    notes = h.notes || excluded.notes
), totals AS (
  SELECT rule, sum(rows) AS rows, count(*) AS jobs, array_agg(tables) AS tables,
    bool_or('moves_unchecked' = ANY (facts)) AS is_unproven
  FROM ended GROUP BY rule
)
UPDATE pgsweep.rules r SET served_at = now(), rows_done = rows_done + totals.rows,
  tables = pgsweep.add_counts(totals.tables || r.tables),
  jobs_done = jobs_done + CASE {outcome} WHEN 'done' THEN totals.jobs ELSE 0 END,
  applied_until = CASE WHEN is_unproven THEN applied_until ELSE coalesce({cutoff}, applied_until) END
FROM totals WHERE totals.rule = r.name
