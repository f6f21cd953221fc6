-- The partitions that a purge has begun to detach, and has neither dropped nor put back. Version 1 noted no bound.
SELECT r.name AS rule, c.oid::int8, detaching::text AS name, coalesce(inhparent::regclass::text, detaching_definition ->> 'table', target::text) AS table,
  coalesce(pg_get_expr(relpartbound, c.oid), detaching_definition ->> 'bound') AS bound, inhrelid IS NOT NULL AS pending,
  'delete' <> ALL (paused) AND EXISTS (SELECT FROM pgsweep.jobs WHERE rule = r.name)
    AND NOT EXISTS (SELECT FROM pgsweep.requests q WHERE q.name = r.name AND q.paused) AS is_awaited
FROM pgsweep.rules r JOIN pg_class c ON c.oid = detaching LEFT JOIN pg_inherits ON inhrelid = c.oid
WHERE coalesce(inhdetachpending, detaching_definition ->> 'bound' IS NOT NULL)
