-- The partitions of the table named $1 that end at or before the cutoff, with the one that rule $2 has detached
-- and not yet dropped. An objection is a reason to delete its rows instead. With $3, `undo` is going to keep it.
WITH RECURSIVE bounded AS (
  SELECT c.oid, true AS attached, inhdetachpending AS pending, pg_get_expr(c.relpartbound, c.oid) AS bound
  FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid WHERE inhparent = $1::regclass
  UNION ALL
  SELECT c.oid, false, false, detaching_definition ->> 'bound' FROM pgsweep.rules r JOIN pg_class c ON c.oid = r.detaching
  WHERE r.name = $2 AND NOT c.relispartition AND coalesce(to_regclass(detaching_definition ->> 'table') = $1::regclass, true)
), candidate AS (
  SELECT * FROM (
    SELECT *, nullif(substring(bound FROM ' TO [(]''?([^'')]*)''?[)]$'), 'MAXVALUE')::{kind} AS upper,
      nullif(substring(bound FROM ' FROM [(]''?([^'')]*)''?[)] TO '), 'MINVALUE')::{kind} AS lower FROM bounded) ranges
  -- Version 1 noted no bound.
  WHERE upper <= {cutoff} OR bound IS NULL
), below AS (
  SELECT oid AS top, oid FROM candidate
  UNION SELECT top, inhrelid FROM below JOIN pg_inherits ON inhparent = below.oid
), related AS (
  SELECT top, oid FROM below
  UNION SELECT top, relid FROM below, pg_partition_ancestors($1::regclass)
)
SELECT c.oid::int8, nspname::text AS schema, relname::text AS name, {is_shadowed} AS is_shadowed, attached, pending,
  (SELECT partdefid = 0 FROM pg_partitioned_table WHERE partrelid = $1::regclass) AS concurrently,
  attached AND coalesce(lower <= {last_undated}, true) AS may_have_undated,
  coalesce(
    (SELECT 'holds keys of a tracked parent' FROM pgsweep.sources JOIN related r ON r.oid = parent WHERE top = c.oid LIMIT 1),
    (SELECT format('is referenced by constraint %s of %s', conname, conrelid::regclass)
     FROM pg_constraint k JOIN related r ON r.oid = confrelid WHERE top = c.oid ORDER BY conparentid LIMIT 1),
    (SELECT format('has trigger %s, which must see its deletes', tgname)
     FROM pg_trigger JOIN related r ON r.oid = tgrelid WHERE top = c.oid AND tgtype & 8 <> 0 AND tgconstrrelid = 0
       AND tgfoid IS DISTINCT FROM to_regproc('pgsweep.keep_deleted') LIMIT 1),
    (SELECT format('has rule %s, which must see its deletes', rulename)
     FROM pg_rewrite JOIN related r ON r.oid = ev_class WHERE top = c.oid AND ev_type = '4' AND ev_enabled IN ('O', 'A') LIMIT 1),
    (SELECT format('would fire event trigger %s, which a legal hold cannot bind', evtname)
     FROM pg_event_trigger JOIN pg_proc p ON p.oid = evtfoid WHERE evtenabled IN ('O', 'A') AND EXISTS (SELECT FROM pgsweep.holds)
       AND prosrc ~* $$\m(update|delete|truncate|merge|execute|perform|call)\M$$ LIMIT 1),
    (SELECT 'is needed by ' || pg_describe_object(classid, objid, 0)
     FROM pg_depend JOIN below b ON refclassid = 'pg_class'::regclass AND refobjid = b.oid
     WHERE top = c.oid AND deptype = 'n' AND classid IN ('pg_rewrite'::regclass, 'pg_proc'::regclass) LIMIT 1),
    (SELECT 'is not a plain table, so `undo` cannot keep it whole' WHERE $3 AND c.relkind <> 'r'),
    (SELECT format('is published by %s, so `undo` cannot keep it whole', pubname) FROM pg_publication p
     WHERE $3 AND (puballtables OR p.oid IN (SELECT prpubid FROM pg_publication_rel WHERE prrelid = c.oid)) LIMIT 1),
    (SELECT 'belongs to another role' FROM pg_class o WHERE o.oid IN (c.oid, $1::regclass) AND NOT pg_has_role(o.relowner, 'USAGE') LIMIT 1)
  ) AS objection
FROM candidate JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
ORDER BY attached, pending DESC, upper
