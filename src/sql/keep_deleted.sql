-- Keeps the rows that the application deletes. Its arguments are the window and the table's lineage.
-- It runs inside that DELETE, so it must never raise: it asks for the columns each time, and cuts chunks by size.
CREATE OR REPLACE FUNCTION pgsweep.keep_deleted() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET DateStyle = 'ISO, YMD' SET TimeZone = 'UTC' SET IntervalStyle = iso_8601
SET extra_float_digits = 3 SET bytea_output = hex SET lc_monetary FROM CURRENT SET jit = off SET array_nulls = on AS $keep$
DECLARE
  started timestamptz := clock_timestamp();
  kept_already text[] := nullif(current_setting('pgsweep.kept_tables', true), '');
  root oid;
  numbers int2[];
  shape jsonb;
  statement text;
  has_large bool;
BEGIN
  IF kept_already && ARRAY['', TG_ARGV[1]] THEN
    RETURN NULL;
  ELSIF TG_LEVEL = 'STATEMENT' THEN
    IF NOT EXISTS (SELECT FROM old_rows) THEN
      RETURN NULL;
    END IF;
  END IF;
  root := coalesce(pg_partition_root(TG_RELID), TG_RELID);

  -- An expression on a virtual column of `old_rows` raises, while a subquery with a column more hands it up as NULL.
  -- A query sees the caller's snapshot, and the function beside it sees the columns of this moment.
  SELECT array_agg(number ORDER BY number),
    jsonb_build_object('columns', jsonb_agg(jsonb_build_object('name', name, 'number', number, 'type', coalesce((
      SELECT typname FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = root AND attnum = number), '')) ORDER BY number)),
    format(
      'WITH sized AS NOT MATERIALIZED (SELECT %s, 64 + %s AS bytes FROM %s gone), added AS ('
      '  INSERT INTO pgsweep.kept (shape, target, keep_for, at, size, columns) SELECT $2, $3, $4, $5, count(*), ARRAY[%s] FROM ('
      '    SELECT *, div(sum(bytes) OVER (ROWS UNBOUNDED PRECEDING), 500000) AS part FROM sized WHERE (bytes > 100000) = $6) parts'
      '  GROUP BY part ON CONFLICT DO NOTHING RETURNING size) '
      'SELECT coalesce(sum(size), 0) < (SELECT count(*) FROM %3$s gone) FROM added',
      string_agg(format('gone.%I AS v%s', name, number), ', '),
      string_agg(format('coalesce(pg_column_size(gone.%I), 0)::int8', name), ' + '),
      CASE TG_LEVEL WHEN 'ROW' THEN '(SELECT ($1).*)' ELSE '(SELECT *, NULL AS pgsweep_filler FROM old_rows OFFSET 0)' END,
      string_agg(format('array_agg(CASE num_nulls(v%1$s) WHEN 0 THEN concat(v%1$s) END)::text', number), ', ' ORDER BY number))
  INTO numbers, shape, statement
  FROM generate_series(1, coalesce((SELECT least(relnatts + 50, 1600) FROM pg_class WHERE oid = root), 1600)) number,
    LATERAL (SELECT (pg_identify_object_as_address('pg_class'::regclass, root, number)).object_names[3] AS name OFFSET 0) present
  WHERE name NOT LIKE '........pg.dropped.%';
  IF numbers IS NULL THEN
    RETURN NULL;
  END IF;

  SELECT shape || jsonb_build_object('oid', root::int8, 'lineage', TG_ARGV[1],
    'table', jsonb_build_object('schema', names[1], 'name', names[2]), 'causes', ARRAY(
      SELECT jsonb_build_object('oid', confrelid::int8, 'table', jsonb_build_object('schema', nspname, 'name', relname),
        'references', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey)
                            ORDER BY array_position(confkey, attnum)),
        'arrays', ARRAY(SELECT array_position(numbers, number) - 1 FROM unnest(conkey) number))
      FROM pg_constraint JOIN pg_class p ON p.oid = confrelid JOIN pg_namespace n ON n.oid = p.relnamespace
      WHERE conrelid = root AND contype = 'f' AND conparentid = 0 AND conkey <@ numbers ORDER BY conname))
  INTO shape FROM (SELECT (pg_identify_object_as_address('pg_class'::regclass, root, 0)).object_names AS names) own;

  EXECUTE statement INTO has_large USING OLD, shape, root, TG_ARGV[0]::interval, started, false;
  IF has_large THEN
    -- Only a large row can have a text that is too long to keep, so only that costs a subtransaction.
    BEGIN
      EXECUTE statement USING OLD, shape, root, TG_ARGV[0]::interval, started, true;
    EXCEPTION WHEN OTHERS THEN
      INSERT INTO pgsweep.history (id, rule, kind, definition, asked_by, outcome) VALUES (right(gen_random_uuid()::text, 12), '',
        'keep', format('large rows that were deleted from %s could not be kept: %s', root::regclass, SQLERRM), 'role ' || session_user, 'failed');
    END;
  END IF;
  RETURN NULL;
END
$keep$;
REVOKE ALL ON FUNCTION pgsweep.keep_deleted() FROM PUBLIC;
