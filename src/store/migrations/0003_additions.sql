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
