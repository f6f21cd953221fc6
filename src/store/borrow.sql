-- $1 run, $2 queue, $3 partition, $4 parent, $5 delay, $6 limit, $7 and $8 position, $9 ids per row.
-- Arrays keep the order of the index, so a slice's ends bound all of it.
WITH chunk AS MATERIALIZED (
  SELECT id, consume_after, created_at, primary_key_value FROM {queue}
  WHERE status = 1 AND partition = $3 AND fully_qualified_table_name = $4
    AND consume_after <= now() - $5 * interval '1 s' {past}
  ORDER BY consume_after, id LIMIT $6
), first AS (SELECT consume_after, id FROM chunk LIMIT 1
), last AS MATERIALIZED (SELECT consume_after, id FROM chunk ORDER BY consume_after DESC, id DESC LIMIT 1
), fresh AS MATERIALIZED (
  SELECT count(*) AS size, array_agg(id) AS ids, array_agg(consume_after) AS ats,
    array_agg(primary_key_value)::text AS keys, min(created_at) AS oldest, max(created_at) AS newest
  FROM chunk WHERE id NOT IN (
    SELECT unnest(b.ids::{id_type}[]) FROM pgsweep.borrowed b, first, last
    WHERE b.queue = $2 AND b.partition = $3 AND b.parent = $4
      AND (b.first_at, b.first_id::{id_type}) <= (last.consume_after, last.id)
      AND (b.last_at, b.last_id::{id_type}) >= (first.consume_after, first.id))
), noted AS (
  INSERT INTO pgsweep.borrowed (run, queue, partition, parent, first_at, first_id, last_at, last_id, size, ids)
  SELECT $1, $2, $3, $4, ats[low], ids[low]::text, ats[high], ids[high]::text, high - low + 1, ids[low:high]::text
  FROM fresh, generate_series(1, size::int, $9::int) low, least(low + $9::int - 1, size::int) high
)
SELECT (SELECT count(*) FROM chunk) AS read, last.consume_after::timestamptz AS last_at, last.id::text AS last_id,
  size, keys, oldest::timestamptz, newest::timestamptz
FROM fresh LEFT JOIN last ON true
