-- The jobs that the crawl stage can move on. $1, $2 and $3 are the names, fingerprints and delays
-- of the caller's rules; $4 is `settle`; $5 is how many batches a job may have staged; $6 is how many
-- jobs of a rule may have any. $7 are the revisions of the requests that the caller has planned.
WITH mine AS MATERIALIZED (
  SELECT m.name, m.fingerprint, now() - m.delay * interval '1 s' AS ripe, 'crawl' = ANY (r.paused) AS paused,
    CASE WHEN 'delete' = ANY (r.paused) THEN 1 ELSE $6 END AS most_staging
  FROM unnest($1, $2, $3) m (name, fingerprint, delay)
  JOIN pgsweep.rules r ON r.name = m.name AND r.fingerprint = m.fingerprint
), withheld AS MATERIALIZED (
  -- Their request is paused, or has choices that the caller does not know.
  SELECT j.id FROM pgsweep.jobs j {request} WHERE q.paused OR {revision} IS NOT NULL AND {revision} <> ALL ($7)
), staged AS MATERIALIZED (
  SELECT b.job, j.rule, count(*) AS batches FROM pgsweep.batches b JOIN pgsweep.jobs j ON j.id = b.job
  -- Batches that wait for a count hold up no crawl: only the crawl can let them go.
  WHERE b.state <> 'done' AND j.pass ->> 'clearance' IS DISTINCT FROM 'pending'
    AND j.id NOT IN (TABLE withheld) GROUP BY 1, 2
), due AS (
  SELECT j.id, j.rule, {revision} AS revision, j.keyset, j.state, j.served_at, mine.paused,
    j.pass ->> 'clearance' IS NOT DISTINCT FROM 'pending' AS uncounted,
    j.request IS NOT NULL AND (j.settle_from IS NOT NULL OR NOT starts_with(j.run, 'orphans-')) AS is_of_request,
    row_number() OVER (PARTITION BY j.rule ORDER BY j.served_at NULLS FIRST, j.id) AS turn
  FROM pgsweep.jobs j {request} JOIN mine ON mine.name = j.rule AND (j.newest <= mine.ripe OR q.skips_delay)
    AND j.id NOT IN (TABLE withheld)
  WHERE j.fingerprint <> mine.fingerprint OR CASE
    WHEN j.state IN ('ready', 'crawling') THEN
      j.leader IS NULL AND j.id NOT IN (SELECT job FROM staged WHERE batches >= $5)
      AND j.rule NOT IN (SELECT rule FROM staged GROUP BY rule HAVING sum(batches) >= 4 * $5)
      AND (j.pass_started_at IS NOT NULL OR (SELECT count(*) FROM staged WHERE rule = j.rule) < mine.most_staging)
      AND (j.table_height = 0 OR NOT EXISTS (
        SELECT FROM pgsweep.jobs below JOIN mine ON mine.name = below.rule AND (below.newest <= mine.ripe OR q.skips_delay)
        WHERE below.run = j.run AND below.table_height < j.table_height AND below.state IN ('ready', 'crawling', 'deleting')))
    WHEN j.state = 'deleting' THEN j.id NOT IN (SELECT job FROM staged)
    WHEN j.state = 'settling' THEN j.due_at <= now() AND j.settle_from + $4 * interval '1 s' <= now()
      -- A pool's leader has the count of its rows, and prunes their pages for all.
      AND ('pooled' <> ALL (j.facts) OR NOT EXISTS (
        SELECT FROM pgsweep.jobs earlier WHERE earlier.rule = j.rule AND earlier.id < j.id AND earlier.rows_done > j.rows_done
          AND earlier.fingerprint = j.fingerprint AND CASE
            WHEN earlier.state IN ('ready', 'crawling') THEN 'pooled' = ANY (earlier.facts)
            WHEN earlier.state = 'settling' THEN earlier.due_at <= now() AND earlier.settle_from + $4 * interval '1 s' <= now() END))
    WHEN j.state = 'blocked' THEN {blocked_is_due}
  END
)
SELECT id, rule, revision, CASE WHEN state <> 'deleting' OR uncounted THEN keyset END AS keyset, paused, uncounted,
  is_of_request, served_at
FROM due WHERE turn <= 4 ORDER BY turn, served_at NULLS FIRST, id
