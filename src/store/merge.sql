-- Locks some of the jobs $2, up to $3 keys or $4 bytes, and stores their keys as one set. It has no row for fewer than two.
WITH locked AS MATERIALIZED (
  SELECT j.id, k.size, k.keys {waiting} AND j.id = ANY ($2) ORDER BY j.id FOR UPDATE OF j SKIP LOCKED
), chosen AS MATERIALIZED (
  SELECT * FROM (
    SELECT *, sum(size) OVER running AS keys_so_far, sum(pg_column_size(keys)) OVER running AS bytes_so_far
    FROM locked WINDOW running AS (ORDER BY id)) counted
  WHERE keys_so_far <= $3 AND bytes_so_far <= $4
)
INSERT INTO pgsweep.keysets (run, size, keys)
SELECT gen_random_uuid(), sum(size), ARRAY(
  SELECT concat('{{', string_agg(nullif(substr(literal, 2, length(literal) - 2), ''), ',' ORDER BY id), '}}')
  FROM chosen, unnest(keys) WITH ORDINALITY k (literal, position) GROUP BY position ORDER BY position)
FROM chosen HAVING count(*) > 1
RETURNING run, ARRAY(SELECT id FROM chosen)
