-- Removes the request $1. If there is an outcome $2, that and the notes $3 go into its entry in the history.
WITH ended AS (
  DELETE FROM pgsweep.requests WHERE id = $1 RETURNING *
), noted AS (
  INSERT INTO pgsweep.history AS h (id, rule, kind, definition, asked_by, reason, started_at, outcome, notes)
  SELECT id, name, kind, definition, asked_by, reason, created_at, $2, $3 FROM ended JOIN pgsweep.rules USING (name)
  WHERE $2 IS NOT NULL AND target IS NOT NULL
  ON CONFLICT (id, rule) DO UPDATE SET finished_at = excluded.finished_at, notes = h.notes || excluded.notes,
    outcome = CASE WHEN h.outcome IN ('cancelled', 'superseded', 'incomplete') THEN h.outcome ELSE excluded.outcome END
)
DELETE FROM pgsweep.rules WHERE adhoc AND name IN (SELECT name FROM ended)
