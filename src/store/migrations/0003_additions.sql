-- What version 3 adds to the tables. A logical subscriber runs this alone and ahead of its publisher, so each
-- statement can be repeated, and each new column takes the rows of version 2.

-- The time zone and the search path under which the condition was installed.
ALTER TABLE pgsweep.holds ADD IF NOT EXISTS context jsonb;

-- Sums arrays of counts by table and position. Past the rows deleted and updated, an array may have more.
CREATE OR REPLACE FUNCTION pgsweep.add_counts(counts jsonb[]) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $add$
  SELECT coalesce(jsonb_object_agg(key, sums), '{}') FROM (
    SELECT key, jsonb_agg(total ORDER BY position) AS sums FROM (
      SELECT key, position, sum(count::int8) AS total
      FROM unnest(counts) one, jsonb_each(one), jsonb_array_elements_text(value) WITH ORDINALITY element (count, position)
      GROUP BY key, position) totals
    GROUP BY key) tables
$add$;

-- The foreign keys that `follow: all` stood for when the rule was installed.
ALTER TABLE pgsweep.rules ADD IF NOT EXISTS all_keys text[];

-- `follow: all` keeps the keys that it reaches now. A definition lists them too, so `install` sees no change.
WITH RECURSIVE step (above, below) AS (
  SELECT confrelid, conrelid FROM pg_constraint WHERE contype = 'f' AND confdeltype IN ('a', 'r', 'c')
  UNION ALL SELECT inhparent, inhrelid FROM pg_inherits
), reached (rule, relation) AS (
  SELECT name, target::oid FROM pgsweep.rules
  WHERE all_keys IS NULL AND target IS NOT NULL AND definition ~ '; following ([^;]*, )?all(,|;|$)'
  UNION SELECT rule, below FROM reached JOIN step ON above = relation
), followed AS (
  SELECT DISTINCT rule, nspname || '.' || relname || '.' || (
    SELECT string_agg(attname, ',' ORDER BY array_position(conkey, attnum)) FROM pg_attribute
    WHERE attrelid = conrelid AND attnum = ANY (conkey)) COLLATE "C" AS id
  FROM reached LEFT JOIN (pg_constraint JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace)
    ON confrelid IN (SELECT relation UNION SELECT relid::oid FROM pg_partition_ancestors(relation))
      AND contype = 'f' AND confdeltype IN ('a', 'r') AND conparentid = 0
)
UPDATE pgsweep.rules SET (all_keys, definition) = (
  SELECT array_remove(array_agg(id ORDER BY id), NULL), concat(definition, string_agg('; all includes ' || id, '' ORDER BY id))
  FROM followed WHERE rule = name)
WHERE name IN (SELECT rule FROM followed);
