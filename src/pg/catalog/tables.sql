-- One document per wanted table. It takes no lock on any of them.
-- The privilege functions look past the snapshot, and return NULL for what has since been dropped. That is no refusal.
WITH wanted AS MATERIALIZED (
  SELECT name, (
    SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relname = w.name::name AND c.relname::text = w.name
      AND CASE w.schema WHEN '' THEN n.nspname = ANY (current_schemas(false)) ELSE n.nspname = w.schema END
    ORDER BY array_position(current_schemas(false), n.nspname) LIMIT 1) AS oid, position
  FROM unnest($1::text[], $2::text[]) WITH ORDINALITY w(schema, name, position)
), keeper AS MATERIALIZED (
  SELECT oid FROM pg_proc WHERE proname = 'keep_deleted' AND pronamespace = to_regnamespace('pgsweep')
), published AS MATERIALIZED (
  -- Each table or schema that a publication names, or 0 for all. What one for all names are its exceptions.
  SELECT pubname, pubdelete, pubupdate,
    -- From PostgreSQL 18 on, a replica identity must have no generated column of a kind that is not sent.
    CASE to_jsonb(p) ->> 'pubgencols' WHEN 'n' THEN ARRAY['s', 'v'] WHEN 's' THEN ARRAY['v'] END AS unsent,
    CASE WHEN puballtables THEN 0 ELSE named.refobjid END AS what,
    array_agg(named.refobjid) FILTER (WHERE puballtables) OVER (PARTITION BY p.oid) AS exceptions FROM pg_publication p
  LEFT JOIN (pg_depend entry JOIN pg_depend named USING (classid, objid))
    ON entry.refclassid = 'pg_publication'::regclass AND entry.refobjid = p.oid
  WHERE puballtables OR named.refobjid IS NOT NULL
)
SELECT w.position, jsonb_build_object(
  'oid', c.oid::int8, 'schema', n.nspname, 'name', c.relname, 'kind', c.relkind, 'is_shadowed', {is_shadowed},
  'has_ancestor', EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid),
  'lineage', (SELECT relname FROM pg_class WHERE oid = coalesce(pg_partition_root(c.oid), c.oid)),
  -- From PostgreSQL 19 on, the same settings give half the room.
  'lock_table_size', current_setting('max_locks_per_transaction')::int8 * current_setting('max_connections')::int8
    / CASE WHEN current_setting('server_version_num')::int >= 190000 THEN 2 ELSE 1 END,
  'columns', ARRAY(
    SELECT jsonb_build_object(
      'name', a.attname, 'number', a.attnum, 'generated', a.attgenerated <> '', 'is_virtual', a.attgenerated = 'v',
      'refuses_null', base.not_null OR refused,
      'not_null', base.not_null OR refused
        -- One partition or child may allow what the others refuse.
        AND (a.attnotnull AND c.relkind = 'p' OR NOT EXISTS (
          SELECT FROM pg_attribute m WHERE m.attrelid = ANY (f.members) AND m.attname = a.attname AND NOT m.attnotnull
            AND (SELECT relkind FROM pg_class WHERE oid = m.attrelid) <> 'p'))
        -- Old rows may have NULLs under NOT NULL ... NOT VALID.
        AND NOT EXISTS (
          SELECT FROM pg_constraint JOIN pg_attribute m ON (m.attrelid, m.attnum) = (conrelid, conkey[1])
          WHERE conrelid = ANY (f.members) AND contype = 'n' AND NOT convalidated AND m.attname = a.attname),
      'has_default', a.atthasdef OR a.attidentity <> '',
      'default', (SELECT pg_get_expr(adbin, 0) FROM pg_attrdef WHERE adrelid = c.oid AND adnum = a.attnum AND a.attgenerated = ''),
      'loose_collation', (SELECT oid::regcollation::text FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic),
      'may_update', has_column_privilege(c.oid, a.attnum, 'UPDATE') IS NOT FALSE,
      'full_type', format_type(a.atttypid, a.atttypmod),
      'base_type', format_type(base.oid, -1), 'stored_type', format_type(base.oid, base.modifier),
      'type_name', base.typname, 'category', base.typcategory,
      'equality_schema', (
        SELECT o.oprnamespace::regnamespace::text FROM pg_operator o
        WHERE o.oprname = '=' AND o.oprleft = base.oid AND o.oprright = base.oid
          AND o.oprnamespace = base.typnamespace AND (o.oprcanhash OR o.oprcanmerge)))
    FROM pg_attribute a, LATERAL (
      WITH RECURSIVE chain AS (
        SELECT oid, typbasetype, typnotnull AS not_null, greatest(typtypmod, a.atttypmod) AS modifier FROM pg_type WHERE oid = a.atttypid
        UNION ALL
        SELECT t.oid, t.typbasetype, chain.not_null OR t.typnotnull, greatest(modifier, t.typtypmod)
        FROM chain JOIN pg_type t ON t.oid = chain.typbasetype)
      SELECT t.oid, t.typname, t.typcategory, t.typnamespace, chain.not_null, modifier
      FROM chain JOIN pg_type t USING (oid) WHERE chain.typbasetype = 0) base, LATERAL (
      SELECT EXISTS (SELECT FROM pg_attribute m WHERE m.attrelid = ANY (f.members) AND m.attname = a.attname AND m.attnotnull)
      OFFSET 0) nulls (refused)
    WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum),
  'members', ARRAY(
    SELECT jsonb_build_object(
      'oid', m.oid::int8, 'schema', mn.nspname, 'name', m.relname, 'kind', m.relkind,
      'is_shadowed', (SELECT {is_shadowed} FROM (SELECT m.oid, m.relname) c),
      'rows', greatest(m.reltuples, 0)::int8, 'row_security', row_security_active(m.oid),
      'privileges', ARRAY(
        SELECT p FROM unnest('{{SELECT,INSERT,UPDATE,DELETE,TRIGGER}}'::text[]) p
        WHERE (has_schema_privilege(mn.oid, 'USAGE') AND CASE p
          WHEN 'UPDATE' THEN has_any_column_privilege(m.oid, p) ELSE has_table_privilege(m.oid, p) END) IS NOT FALSE),
      'partition_columns', ARRAY(
        SELECT a.attname FROM pg_partitioned_table p
        JOIN pg_attribute a ON a.attrelid = m.oid AND (a.attnum = ANY (p.partattrs::int2[])
          OR p.partexprs::text LIKE '%:varattno ' || a.attnum || ' %')
        WHERE p.partrelid = m.oid),
      'indexes', ARRAY(
        SELECT jsonb_build_object(
          'unique', i.indisunique, 'primary', i.indisprimary,
          'columns', ARRAY(
            SELECT coalesce(a.attname, '') FROM unnest(i.indkey::int2[]) WITH ORDINALITY k(number, position)
            LEFT JOIN pg_attribute a ON a.attrelid = m.oid AND a.attnum = k.number
            WHERE k.position <= i.indnkeyatts ORDER BY k.position),
          'null_columns', ARRAY(
            SELECT a.attname FROM pg_attribute a WHERE i.indpred IS NOT NULL AND a.attrelid = m.oid AND NOT a.attnotnull
              AND i.indpred::text ~ (':varattno ' || a.attnum || ' [^}}]*}} :nulltesttype 0') AND i.indpred::text !~ ':boolop or'),
          'predicate_columns', CASE WHEN i.indpred IS NOT NULL THEN ARRAY(
            SELECT a.attname FROM pg_attribute a
            WHERE a.attrelid = m.oid AND i.indpred::text LIKE '%:varattno ' || a.attnum || ' %') END)
        FROM pg_index i JOIN pg_class ic ON ic.oid = i.indexrelid JOIN pg_am am ON am.oid = ic.relam
        WHERE i.indrelid = m.oid AND i.indisvalid AND am.amname IN ('btree', 'hash')),
      'triggers', ARRAY(
        SELECT jsonb_build_object(
          'name', t.tgname, 'bits', t.tgtype, 'enabled', t.tgenabled,
          'oid', t.oid::int8, 'version', t.xmin::text,
          'function', CASE WHEN p.pronamespace = to_regnamespace('pgsweep') THEN p.proname END)
        FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid
        WHERE t.tgrelid = m.oid AND (t.tgconstrrelid = 0 OR NOT t.tgisinternal) AND p.oid NOT IN (TABLE keeper) ORDER BY t.tgname),
      'keeps_deletes', EXISTS (SELECT FROM pg_trigger WHERE tgrelid = m.oid AND tgfoid IN (TABLE keeper) AND tgenabled IN ('O', 'A')),
      'own_columns', ARRAY(
        SELECT jsonb_build_object('name', attname, 'number', attnum, 'type', typname)
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE m.oid <> c.oid AND NOT m.relispartition AND attrelid = m.oid AND attnum > 0
          AND (attgenerated <> 'v' OR attinhcount > 0) ORDER BY attnum),
      'locks', 1 + (SELECT count(*) FROM pg_index WHERE indrelid = m.oid), 'owned', pg_has_role(m.relowner, 'USAGE'),
      'may_vacuum', (pg_has_role('pg_database_owner', 'USAGE') OR CASE WHEN current_setting('server_version_num')::int >= 170000
        THEN has_table_privilege(m.oid, 'MAINTAIN') ELSE pg_has_role(m.relowner, 'USAGE') END) IS NOT FALSE,
      'by_range', EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = m.oid AND partstrat = 'r' AND partexprs IS NULL),
      'unaddressable', (SELECT 'is stored by the access method ' || amname FROM pg_am WHERE oid = m.relam AND amname <> 'heap' AND m.relkind = 'r'),
      'rules', ARRAY(
        SELECT jsonb_build_object('name', rulename, 'event', CASE ev_type WHEN '2' THEN 'update' WHEN '3' THEN 'insert' ELSE 'delete' END)
        FROM pg_rewrite WHERE ev_class = m.oid AND ev_type IN ('2', '3', '4') AND ev_enabled IN ('O', 'A') ORDER BY rulename),
      'cascading_columns', ARRAY(
        SELECT DISTINCT a.attname FROM pg_trigger t JOIN pg_constraint k ON k.oid = t.tgconstraint
        JOIN pg_attribute a ON a.attrelid = m.oid AND (a.attnum = ANY (k.confkey) OR EXISTS (
          SELECT FROM pg_attrdef WHERE adrelid = m.oid AND adnum = ANY (k.confkey) AND adbin::text LIKE '%:varattno ' || a.attnum || ' %'))
        WHERE t.tgrelid = m.oid AND k.confrelid = m.oid AND k.confupdtype IN ('c', 'n', 'd')),
      'key_of_partition', (
        SELECT min(conname::text) FROM pg_trigger t JOIN pg_constraint k ON k.oid = t.tgconstraint
        WHERE m.oid <> c.oid AND t.tgrelid = m.oid AND k.confrelid = m.oid AND k.confdeltype IN ('c', 'n', 'd')
          AND (conparentid = 0 OR current_setting('server_version_num')::int < 150000)),
      'has_writing_check', EXISTS (
        SELECT FROM pg_constraint k JOIN pg_depend ON classid = k.tableoid AND objid = k.oid
        JOIN pg_proc p ON refclassid = p.tableoid AND p.oid = refobjid
        WHERE conrelid = m.oid AND contype = 'c' AND provolatile = 'v'),
      'disabled_keys', ARRAY(
        SELECT conname FROM pg_trigger JOIN pg_constraint k ON k.oid = tgconstraint
        WHERE tgrelid = m.oid AND contype = 'f' AND tgtype & 8 <> 0 AND tgenabled IN ('D', 'R') ORDER BY conname),
      'needs_identity', ARRAY(
        SELECT jsonb_build_object('name', pubname, 'deletes', pubdelete, 'updates', pubupdate) FROM published
        WHERE m.relkind = 'r' AND m.relpersistence = 'p'
          AND (m.relreplident <> 'f' OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = m.oid AND attgenerated::text = ANY (unsent)))
          AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = m.oid AND indimmediate AND indisvalid
                          AND CASE m.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)
          AND (coalesce(pg_partition_root(m.oid), m.oid) = ANY (exceptions)) IS NOT TRUE
          AND what IN (SELECT 0::oid UNION ALL SELECT unnest(ARRAY[oid, relnamespace]) FROM pg_class
                       WHERE oid = ANY (m.oid || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(m.oid))))),
      'is_published_in_part', EXISTS (
        SELECT FROM pg_publication_rel r WHERE coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL
          AND prrelid = ANY (m.oid || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(m.oid)))),
      'filenode', m.relfilenode::int8, 'has_rules', m.relhasrules, 'digest', {digest},
      'subscribed', EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = m.oid))
    FROM pg_class m JOIN pg_namespace mn ON mn.oid = m.relnamespace
    WHERE m.oid = ANY (f.members) AND m.relpersistence <> 't' ORDER BY m.oid <> c.oid, m.oid))
FROM wanted w JOIN pg_class c ON c.oid = w.oid JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
  WITH RECURSIVE family AS (
    SELECT c.oid UNION SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = family.oid)) FROM family)
  SELECT array_agg(oid) AS members FROM family) f
WHERE c.relkind IN ('r', 'p', 'f', 'v', 'm')
