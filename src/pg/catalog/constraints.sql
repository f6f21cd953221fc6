-- The CHECK, unique and exclusion constraints that a row inserted into the table $1 has to meet, and the bound of
-- each partition that holds rows. Each lists the columns that it reads.
WITH relation AS MATERIALIZED (
  SELECT oid, relkind, CASE WHEN oid <> $1::oid THEN pg_get_partition_constraintdef(oid) END AS bound,
    CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END || oid::regclass::text AS relation
  FROM pg_class WHERE oid IN (SELECT $1::oid UNION SELECT relid FROM pg_partition_tree($1::oid))
), checks AS (
  SELECT conname AS name, relation, bound, pg_get_expr(conbin, conrelid) AS check, ARRAY(
    SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)) AS columns
  FROM pg_constraint k JOIN relation r ON r.oid = conrelid
  WHERE contype = 'c' AND (conrelid = $1::oid OR coninhcount = 0) AND to_jsonb(k) -> 'conenforced' IS DISTINCT FROM 'false'
), keys AS (
  SELECT relname AS name, relation, bound, pg_get_expr(indpred, indrelid) AS predicate, NOT indisexclusion AS is_unique,
    coalesce((to_jsonb(i) -> 'indnullsnotdistinct')::bool, false) AS nulls_collide,
    ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND (attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
          OR concat(indexprs, indpred) LIKE '%:varattno ' || attnum || ' %')) AS columns,
    ARRAY(
      SELECT jsonb_build_object('expression', pg_get_indexdef(indexrelid, n, false),
        'collation', nullif(indcollation[n - 1], 0)::regcollation::text,
        'operator', (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = coalesce(
          (SELECT conexclop[n] FROM pg_constraint WHERE conindid = indexrelid AND conrelid = indrelid AND contype <> 'f'),
          (SELECT amopopr FROM pg_opclass o JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype, amopstrategy)
             = (opcfamily, opcintype, opcintype, 3) WHERE o.oid = indclass[n - 1]))))
      FROM generate_series(1, indnkeyatts) n) AS parts
  FROM pg_index i JOIN relation r ON r.oid = indrelid JOIN pg_class c ON c.oid = indexrelid
  WHERE (indisunique OR indisexclusion) AND indisready AND (indrelid = $1::oid OR NOT c.relispartition)
)
SELECT jsonb_build_object(
  'all', ARRAY(SELECT to_jsonb(keys) FROM keys ORDER BY name) || ARRAY(SELECT to_jsonb(checks) FROM checks ORDER BY name),
  'bounds', ARRAY(SELECT coalesce(bound, 'true') FROM relation WHERE relkind <> 'p'))
