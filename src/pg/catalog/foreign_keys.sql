-- Real foreign keys as they were declared, without their clones on partitions.
WITH RECURSIVE family AS (
  SELECT oid AS root, oid AS member FROM pg_class WHERE relkind = 'p'
  UNION SELECT root, inhrelid FROM family JOIN pg_inherits ON inhparent = member
), families AS MATERIALIZED (SELECT root, array_agg(member::int8) AS members FROM family GROUP BY root)
SELECT jsonb_build_object(
  'name', k.conname, 'on_delete', k.confdeltype, 'on_update', k.confupdtype, 'validated', k.convalidated,
  'deferrable', k.condeferrable, 'deferred', k.condeferred, 'match_full', k.confmatchtype = 'f',
  'child', k.conrelid::int8, 'child_name', jsonb_build_object('schema', cn.nspname, 'name', c.relname),
  'parent', k.confrelid::int8, 'parent_name', jsonb_build_object('schema', pn.nspname, 'name', p.relname),
  'parent_leaves', CASE p.relkind WHEN 'p' THEN (SELECT members FROM families WHERE root = p.oid) ELSE ARRAY[p.oid::int8] END,
  'child_leaves', CASE c.relkind WHEN 'p' THEN (SELECT members FROM families WHERE root = c.oid) ELSE ARRAY[c.oid::int8] END,
  'child_root', (SELECT relname FROM pg_class WHERE c.relispartition AND oid = pg_partition_root(c.oid)),
  'columns', ARRAY(
    SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (k.conkey)
    ORDER BY array_position(k.conkey, attnum)),
  'references', ARRAY(
    SELECT attname FROM pg_attribute WHERE attrelid = p.oid AND attnum = ANY (k.confkey)
    ORDER BY array_position(k.confkey, attnum)),
  -- Through JSON, because PostgreSQL 14 has no such column.
  'set_columns', ARRAY(
    SELECT attname FROM pg_attribute WHERE attrelid = c.oid
      AND coalesce(nullif(to_jsonb(k) -> 'confdelsetcols', 'null'), to_jsonb(k.conkey)) @> to_jsonb(attnum)
    ORDER BY array_position(k.conkey, attnum)))
FROM pg_constraint k
JOIN pg_class c ON c.oid = k.conrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace
JOIN pg_class p ON p.oid = k.confrelid JOIN pg_namespace pn ON pn.oid = p.relnamespace
WHERE k.contype = 'f' AND k.conparentid = 0 AND cn.nspname <> 'pgsweep' AND c.relpersistence <> 't'
  AND coalesce(to_jsonb(k) -> 'conenforced', 'true') = 'true'
ORDER BY cn.nspname, c.relname, k.conname
