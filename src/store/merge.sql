-- Merges the jobs $2, up to $3 keys or $4 bytes.
WITH locked AS MATERIALIZED (
  SELECT j.*, k.size, k.keys {waiting} AND j.id = ANY ($2) ORDER BY j.id FOR UPDATE OF j SKIP LOCKED
), chosen AS MATERIALIZED (
  SELECT * FROM (
    SELECT *, sum(size) OVER running AS keys_so_far, sum(pg_column_size(keys)) OVER running AS bytes_so_far
    FROM locked WINDOW running AS (ORDER BY id)) counted
  WHERE keys_so_far <= $3 AND bytes_so_far <= $4
), merged AS MATERIALIZED (
  SELECT min(id) AS id, min(oldest) AS oldest, max(newest) AS newest, min(due_at) AS due_at,
    sum(rows_done) AS rows_done, sum(size) AS size, gen_random_uuid()::text AS keyset,
    jsonb_build_object(
      'tables', pgsweep.add_counts(array_agg(progress -> 'tables')),
      'emptied', coalesce(bool_or((progress -> 'emptied')::bool), false),
      'awaiting', jsonb_build_object(
        'rows', coalesce(sum((progress #>> '{{awaiting,rows}}')::int8), 0),
        'is_exact', coalesce(bool_and(coalesce((progress #>> '{{awaiting,is_exact}}')::bool, false)), false),
        'sample', coalesce((array_agg(progress #> '{{awaiting,sample}}'))[1], '[]'))) AS progress
  FROM chosen HAVING count(*) > 1
), keyset AS (
  INSERT INTO pgsweep.keysets (run, size, keys)
  SELECT keyset, size, ARRAY(
    SELECT concat('{{', string_agg(nullif(substr(literal, 2, length(literal) - 2), ''), ',' ORDER BY id), '}}')
    FROM chosen, unnest(keys) WITH ORDINALITY k (literal, position) GROUP BY position ORDER BY position)
  FROM merged
), gone AS (
  DELETE FROM pgsweep.jobs j USING merged WHERE j.id IN (SELECT id FROM chosen) AND j.id <> merged.id
  RETURNING j.run || j.merged_runs AS runs
)
UPDATE pgsweep.jobs j
SET (keyset, oldest, newest, due_at, rows_done, progress) = (m.keyset, m.oldest, m.newest, m.due_at, m.rows_done, m.progress),
  merged_runs = j.merged_runs || ARRAY(SELECT unnest(runs) FROM gone), settle_from = NULL,
  -- A step that was listed with the old keys must not be able to claim it.
  served_at = coalesce(j.served_at, j.oldest) + interval '1 us'
FROM merged m WHERE j.id = m.id
