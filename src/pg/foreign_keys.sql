-- Real foreign keys as they were declared, without their clones on partitions.
-- $1 limits them to the keys that touch those tables or their ancestors.
WITH near AS (
  SELECT t::oid AS oid FROM unnest($1::int8[]) t
  UNION
  SELECT a.relid FROM unnest($1::int8[]) t JOIN pg_class c ON c.oid = t::oid AND c.relispartition,
    pg_partition_ancestors(c.oid) a
)
SELECT jsonb_build_object(
  'name', k.conname, 'on_delete', k.confdeltype, 'on_update', k.confupdtype, 'validated', k.convalidated,
  'deferrable', k.condeferrable, 'deferred', k.condeferred, 'match_full', k.confmatchtype = 'f',
  'child', k.conrelid::int8, 'child_name', jsonb_build_object('schema', cn.nspname, 'name', c.relname),
  'parent', k.confrelid::int8, 'parent_name', jsonb_build_object('schema', pn.nspname, 'name', p.relname),
  'parent_leaves', CASE p.relkind WHEN 'p' THEN ARRAY(
    WITH RECURSIVE below AS (
      SELECT p.oid UNION SELECT i.inhrelid FROM below JOIN pg_inherits i ON i.inhparent = below.oid)
    SELECT oid::int8 FROM below) ELSE ARRAY[p.oid::int8] END,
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
  AND ($2 OR k.conrelid IN (SELECT oid FROM near) OR k.confrelid IN (SELECT oid FROM near))
ORDER BY cn.nspname, c.relname, k.conname
