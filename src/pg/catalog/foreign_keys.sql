-- The real foreign keys with the oids $1, as they were declared.
SELECT jsonb_build_object(
  'name', k.conname, 'on_delete', k.confdeltype, 'on_update', k.confupdtype, 'validated', k.convalidated,
  'numbers', k.conkey, 'deferrable', k.condeferrable, 'deferred', k.condeferred, 'match_full', k.confmatchtype = 'f',
  'child', k.conrelid::int8, 'child_name', jsonb_build_object('schema', cn.nspname, 'name', c.relname),
  'parent', k.confrelid::int8, 'parent_name', jsonb_build_object('schema', pn.nspname, 'name', p.relname),
  'parent_leaves', ARRAY(WITH RECURSIVE family AS (
    SELECT p.oid UNION SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = family.oid))
    FROM family WHERE p.relkind = 'p') SELECT oid::int8 FROM family),
  'child_leaves', ARRAY(WITH RECURSIVE family AS (
    SELECT c.oid UNION SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = family.oid))
    FROM family WHERE c.relkind = 'p') SELECT oid::int8 FROM family),
  'child_root', (
    SELECT jsonb_build_object('schema', nspname, 'name', root.relname)
    FROM pg_class root JOIN pg_namespace n ON n.oid = root.relnamespace WHERE c.relispartition AND root.oid = pg_partition_root(c.oid)),
  'bare_names', ARRAY(
    SELECT relname FROM pg_class c WHERE c.oid = ANY (ARRAY[k.conrelid, pg_partition_root(k.conrelid)::oid]) AND {owns_name}),
  'has_unique_name', NOT EXISTS (
    SELECT FROM pg_constraint WHERE conname = k.conname AND oid <> k.oid AND contype = 'f' AND conparentid = 0),
  'columns', ARRAY(
    SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (k.conkey)
    ORDER BY array_position(k.conkey, attnum)),
  'references', ARRAY(
    SELECT attname FROM pg_attribute WHERE attrelid = p.oid AND attnum = ANY (k.confkey)
    ORDER BY array_position(k.confkey, attnum)),
  'nullable', (
    SELECT CASE k.confmatchtype WHEN 'f' THEN NOT bool_or(attnotnull) ELSE NOT bool_and(attnotnull) END
    FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (k.conkey)),
  'period', coalesce(newer -> 'conperiod', 'false'),
  'set_columns', ARRAY(
    SELECT attname FROM pg_attribute WHERE attrelid = c.oid
      AND coalesce(nullif(newer -> 'confdelsetcols', 'null'), to_jsonb(k.conkey)) @> to_jsonb(attnum)
    ORDER BY array_position(k.conkey, attnum)))
-- Through JSON, for the columns that PostgreSQL 14 lacks.
FROM unnest($1) wanted JOIN pg_constraint k ON k.oid = wanted::oid CROSS JOIN to_jsonb(k) newer
JOIN pg_class c ON c.oid = k.conrelid JOIN pg_namespace cn ON cn.oid = c.relnamespace
JOIN pg_class p ON p.oid = k.confrelid JOIN pg_namespace pn ON pn.oid = p.relnamespace
WHERE cn.nspname <> 'pgsweep' AND c.relpersistence <> 't'
  AND coalesce(newer -> 'conenforced', 'true') = 'true'
ORDER BY cn.nspname, c.relname, k.conname
