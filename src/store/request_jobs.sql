-- The jobs of the request $1, and those that carry the tag $2 to the links $3. Locked rows get $4 tries.
SELECT j.rule, j.state = 'blocked' AND NOT ({is_due}) AND (hold <> 'lock' OR failures >= $4) AS is_stuck,
  hold IS NOT DISTINCT FROM 'protected' AS is_protected, cause, r.paused <> '{{}}' AS paused, refused,
  extract(epoch FROM now() - min(newest))::float8 AS age,
  coalesce(sum((SELECT sum(size - taken) FROM pgsweep.batches b WHERE job = j.id AND b.state <> 'done')), 0)::int8 AS staged_rows
FROM pgsweep.jobs j JOIN pgsweep.rules r ON r.name = j.rule
LEFT JOIN pgsweep.requests q ON q.name = j.rule AND q.name = $1
-- A purge of the config may have a run that the request has joined, and later ones that are not its own.
WHERE (q.plans_own_rule OR j.request = q.tag OR j.newest <= q.submitted_at OR j.request = $2 AND j.rule = ANY ($3)) AND j.state <> 'settling'
GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY 1, 4
