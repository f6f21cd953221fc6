-- The jobs that the crawl stage can move on. $1, $2 and $3 are the names, fingerprints and delays
-- of the caller's rules; $4 is `settle`; $5 is how many batches a job may have staged.
WITH mine AS MATERIALIZED (
  SELECT m.name, m.fingerprint, now() - m.delay * interval '1 s' AS ripe
  FROM unnest($1, $2, $3) m (name, fingerprint, delay)
  JOIN pgsweep.rules r ON r.name = m.name AND r.fingerprint = m.fingerprint AND 'crawl' <> ALL (r.paused)
), staged AS MATERIALIZED (
  SELECT b.job, j.rule, count(*) AS batches FROM pgsweep.batches b JOIN pgsweep.jobs j ON j.id = b.job
  WHERE b.state <> 'done' GROUP BY 1, 2
), due AS (
  SELECT j.*, row_number() OVER (PARTITION BY j.rule ORDER BY j.served_at NULLS FIRST, j.id) AS turn
  FROM pgsweep.jobs j JOIN mine ON mine.name = j.rule AND j.newest <= mine.ripe
  WHERE j.fingerprint <> mine.fingerprint OR CASE j.state
    WHEN 'crawling' THEN
      j.leader IS NULL AND j.id NOT IN (SELECT job FROM staged WHERE batches >= $5)
      AND j.rule NOT IN (SELECT rule FROM staged GROUP BY rule HAVING sum(batches) >= 4 * $5)
      AND (j.rank = 0 OR NOT EXISTS (
        SELECT FROM pgsweep.jobs below JOIN mine ON mine.name = below.rule AND below.newest <= mine.ripe
        WHERE below.run = j.run AND below.rank < j.rank AND below.state IN ('crawling', 'deleting')))
    WHEN 'deleting' THEN j.id NOT IN (SELECT job FROM staged)
    WHEN 'settling' THEN j.due_at <= now() AND j.settle_from + $4 * interval '1 s' <= now()
    -- The rows that held its own by a real key may just have gone with another rule.
    WHEN 'blocked' THEN j.due_at <= now() OR (j.hold = 'key' AND j.strikes <= 3 AND EXISTS (
      SELECT FROM pgsweep.rules WHERE changed_at > j.pass_started_at))
  END
)
SELECT id, rule, keyset, state, served_at FROM due WHERE turn <= 4 ORDER BY turn, served_at NULLS FIRST, id
