-- The application's tables, each with the columns that it does not inherit, and which of those a real key is on in
-- all of its partitions. It takes no lock on any of them.
WITH RECURSIVE family AS (
  SELECT c.oid AS top, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind IN ('r', 'p', 'f', 'm') AND NOT relispartition AND relpersistence <> 't'
    AND nspname !~ '^(pg_|pgsweep$|information_schema$)'
  UNION SELECT top, inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid
), type AS (
  SELECT oid, typname, typcategory FROM pg_type WHERE typbasetype = 0
  UNION ALL SELECT domain.oid, type.typname, type.typcategory FROM type JOIN pg_type domain ON domain.typbasetype = type.oid
), keyed AS (
  -- A composite key lets go of a row that has a NULL in another of its columns.
  SELECT DISTINCT conrelid AS leaf, own.attname FROM pg_constraint k
  JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = ANY (conkey)
  WHERE contype = 'f' AND (convalidated OR to_jsonb(k) -> 'conenforced' IS DISTINCT FROM 'false') AND NOT EXISTS (
    SELECT FROM pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey) AND attnum <> own.attnum
      AND (NOT attnotnull OR attnum IN (
        SELECT conkey[1] FROM pg_constraint WHERE conrelid = k.conrelid AND contype = 'n' AND NOT convalidated)))
), unenforced AS (
  SELECT top, own.attname, jsonb_agg(DISTINCT jsonb_build_object(
      'parent', confrelid::int8, 'position', array_position(conkey, own.attnum) - 1,
      'references', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey)
                          ORDER BY array_position(confkey, attnum)))) AS keys
  FROM family JOIN pg_constraint k ON conrelid = family.oid
  JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = ANY (conkey)
  WHERE contype = 'f' AND NOT convalidated AND to_jsonb(k) -> 'conenforced' = 'false'
  GROUP BY top, own.attname
), whole AS (
  SELECT top, sum(greatest(relpages, 0)) AS pages, count(*) FILTER (WHERE relkind <> 'p') AS leaves
  FROM family JOIN pg_class USING (oid) GROUP BY top
), keyed_everywhere AS (
  SELECT top, attname, true AS is_keyed FROM family JOIN pg_class USING (oid) JOIN keyed ON leaf = oid JOIN whole USING (top)
  WHERE relkind <> 'p' GROUP BY top, attname, leaves HAVING count(*) = leaves
), own_columns AS (
  SELECT top, jsonb_agg(jsonb_build_object('name', attname, 'type_name', typname, 'category', typcategory,
                                           'unenforced', coalesce(keys, '[]')) ORDER BY attnum) AS columns,
    jsonb_agg(attname) FILTER (WHERE is_keyed AND keys IS NULL) AS keyed
  FROM whole JOIN pg_attribute ON attrelid = top JOIN type ON type.oid = atttypid
  LEFT JOIN keyed_everywhere USING (top, attname) LEFT JOIN unenforced USING (top, attname)
  WHERE attnum > 0 AND NOT attisdropped AND attinhcount = 0
  GROUP BY top
)
SELECT jsonb_build_object('oid', c.oid::int8, 'name', jsonb_build_object('schema', nspname, 'name', relname),
  'owns_name', {owns_name}, 'pages', pages, 'columns', coalesce(columns, '[]'), 'keyed', coalesce(keyed, '[]'))
FROM whole LEFT JOIN own_columns USING (top) JOIN pg_class c ON c.oid = top JOIN pg_namespace n ON n.oid = relnamespace
ORDER BY nspname, relname
