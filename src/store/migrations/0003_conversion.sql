-- Moves what version 2 stored into the columns of version 3. A subscriber gets the moved rows from its publisher, and
-- runs this only after a cutover. So whatever is moved is also cleared, and is not moved twice.

UPDATE pgsweep.rules SET definition = CASE kind WHEN 'link' THEN 'act on the rows that refer to deleted parents'
  ELSE 'change rows of ' || target_name END || ', as it was installed with no description' WHERE definition IS NULL;
ALTER TABLE pgsweep.rules ALTER definition SET NOT NULL;

-- `follow: all` keeps the keys that it reaches now. A definition lists them too, so `install` sees no change.
WITH RECURSIVE step (above, below) AS (
  SELECT confrelid, conrelid FROM pg_constraint WHERE contype = 'f' AND confdeltype IN ('a', 'r', 'c')
  UNION ALL SELECT inhparent, inhrelid FROM pg_inherits
), reached (rule, relation) AS (
  SELECT name, target::oid FROM pgsweep.rules
  WHERE all_keys IS NULL AND target IS NOT NULL AND definition ~ '; following ([^;]*, )?all(,|;|$)'
  UNION SELECT rule, below FROM reached JOIN step ON above = relation
), followed AS (
  SELECT DISTINCT rule, conrelid, conname, conkey, confdeltype, columns,
    concat_ws('.', nspname, relname, array_to_string(columns, ',')) COLLATE "C" AS label
  FROM reached JOIN pg_constraint ON confrelid IN (SELECT relation UNION SELECT relid::oid FROM pg_partition_ancestors(relation))
  JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (
    SELECT array_agg(attname::text ORDER BY array_position(conkey, attnum)) AS columns FROM pg_attribute
    WHERE attrelid = conrelid AND attnum = ANY (conkey)) named
  WHERE contype = 'f' AND confdeltype IN ('a', 'r') AND conparentid = 0
)
UPDATE pgsweep.rules SET (all_tables, all_keys, definition) = (
  SELECT coalesce(array_agg(conrelid::regclass ORDER BY label, conname), '{}'),
    coalesce(jsonb_agg(jsonb_build_object('name', conname, 'columns', followed.columns, 'numbers', conkey,
      'table', conrelid::int8, 'on_delete', CASE confdeltype WHEN 'r' THEN 'r' ELSE 'NoAction' END) ORDER BY label, conname), '[]'),
    concat(definition, string_agg(DISTINCT '; all includes ' || label, '' ORDER BY '; all includes ' || label))
  FROM followed WHERE rule = name)
WHERE name IN (SELECT rule FROM reached);

-- The trigger of version 2 failed the application's delete from a table with a virtual column.
IF to_regproc('pgsweep.keep_deleted') IS NOT NULL THEN
  EXECUTE replace(pg_get_functiondef(to_regproc('pgsweep.keep_deleted')), $old$ELSE 'old_rows'$old$,
    $new$ELSE '(SELECT *, NULL AS pgsweep_filler FROM old_rows OFFSET 0)'$new$);
END IF;

-- A job's progress was one document, with its enums spelled as booleans.
UPDATE pgsweep.jobs j SET progress = '{}', strikes = 0, failures = j.strikes,
  state = CASE WHEN j.state <> 'deleting' AND old.pass IS NOT NULL THEN 'crawling' WHEN j.state = 'crawling' THEN 'ready' ELSE j.state END,
  pass = CASE WHEN j.state <> 'settling' OR old.pass IS NOT NULL THEN jsonb_strip_nulls(jsonb_build_object(
    'on_miss', CASE WHEN manner @> '{"chase": true}' THEN 'chase' END,
    'coverage', CASE WHEN old.pass @> '{"partial": true}' THEN 'partial' END,
    'settled', old.pass -> 'settled', 'table_pages', old.pass -> 'table_pages', 'clearance', old.pass -> 'clearance',
    'tally', (old.pass -> 'tally') - 'emptied' || jsonb_build_object('descendants_deleted', old.pass #> '{tally,emptied}'),
    'scan', CASE
      WHEN manner @> '{"by_pages": true}' THEN jsonb_build_object('by_pages', jsonb_build_array(CASE
        WHEN old.pass @> '{"leads": true}' THEN 'pooled' WHEN old.pass @> '{"too_slow": true}' THEN 'timed_out' ELSE 'cheapest' END,
        old.pass -> 'cursor'))
      WHEN old.pass -> 'key_cursor' <> 'null' THEN jsonb_build_object('by_keys', old.pass -> 'key_cursor')
      WHEN old.pass -> 'group_cursor' <> 'null' THEN jsonb_build_object('by_groups', old.pass -> 'group_cursor')
      WHEN manner @> '{"partitions": true}' THEN '"partitions"'
      WHEN manner -> 'written_since' <> 'null' THEN jsonb_build_object('moved_since', manner -> 'written_since') END)) END,
  tables = coalesce(old.tables, '{}'), notes = coalesce(old.notes, '{}'), passes = coalesce(old.passes, 0),
  awaiting = coalesce(old.awaiting, '{}'), blocked_keysets = coalesce(old.blocked_keysets, 0), writers = old.writers,
  facts = ARRAY(SELECT fact FROM (VALUES ('revived', 'parents_returned'), ('stale_keys', 'stale_keys'), ('pooled', 'pooled'),
    ('emptied', 'descendants_deleted'), ('was_too_slow', 'timed_out'), ('partitions_done', 'no_partition_left'),
    ('pages_to_prune', 'pages_to_prune')) names (flag, fact) WHERE j.progress -> flag = 'true')
FROM pgsweep.jobs same,
  jsonb_to_record(same.progress) AS old (pass jsonb, next jsonb, tables jsonb, notes text[], passes bigint, awaiting jsonb,
    blocked_keysets bigint, writers text[]),
  coalesce(old.pass -> 'manner', old.next) manner
WHERE same.id = j.id AND j.progress <> '{}';
UPDATE pgsweep.jobs SET state = 'ready' WHERE state = 'crawling' AND pass_started_at IS NULL;
ALTER TABLE pgsweep.jobs DROP progress, DROP strikes;

UPDATE pgsweep.batches SET tally = tally - 'emptied' || jsonb_build_object('descendants_deleted', tally -> 'emptied')
WHERE tally ? 'emptied';
UPDATE pgsweep.batches SET path = path - 'top' - 'turns' || jsonb_build_object('root', path -> 'top', 'steps', path -> 'turns')
WHERE path ? 'top';

-- The one word for a job in reports.
CREATE FUNCTION pgsweep.job_state(job pgsweep.jobs) RETURNS text LANGUAGE sql IMMUTABLE AS $state$
  SELECT CASE WHEN job.hold = 'guard' THEN 'awaiting_approval' WHEN job.hold <> 'protected' THEN 'blocked'
    WHEN job.state = 'blocked' THEN 'protected' WHEN job.state = 'ready' THEN 'crawling' ELSE job.state END
$state$;

-- Version 1 did not note how to create a partition that it was detaching, nor count a tree's rows by table.
UPDATE pgsweep.rules SET detaching_definition = jsonb_build_object('bound', NULL, 'statements', '[]'::jsonb, 'name',
  (SELECT jsonb_build_object('schema', nspname, 'name', relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = detaching))
WHERE coalesce(detaching_definition, 'null') = 'null' AND detaching IN (SELECT oid FROM pg_class);
UPDATE pgsweep.jobs j SET tables = jsonb_build_object(label, jsonb_build_array(uncounted, 0))
FROM pgsweep.rules r JOIN pg_class c ON c.oid = target JOIN pg_namespace n ON n.oid = relnamespace,
  concat_ws('.', nullif(nspname, 'public'), relname) label, LATERAL (
    SELECT (SELECT sum(rows_done) FROM pgsweep.jobs WHERE rule = r.name) + coalesce(sum((tally ->> 'changed')::int8), 0) AS uncounted
    FROM pgsweep.batches b JOIN pgsweep.jobs own ON own.id = b.job WHERE own.rule = r.name AND coalesce(tally -> 'tables', '{}') = '{}') rows
WHERE r.name = j.rule AND kind = 'tree' AND j.tables = '{}' AND uncounted > 0;

-- A purge's last runs were kept with its rule, beside the history that version 1 lacked.
DECLARE
  past record;
BEGIN
  FOR past IN SELECT name, kind, definition, run.* FROM pgsweep.rules, unnest(history) document, jsonb_to_record(document)
      AS run (started_at timestamptz, finished_at timestamptz, outcome text, rows bigint, notes text[], tables jsonb) LOOP
    UPDATE pgsweep.history SET rows = rows + past.rows, notes = notes || past.notes
    WHERE rule = past.name AND kind = past.kind AND started_at <= past.started_at AND finished_at > past.finished_at - interval '1 s'
      AND (kind <> 'purge' OR started_at = past.started_at);
    IF NOT FOUND THEN
      INSERT INTO pgsweep.history (id, rule, kind, definition, started_at, finished_at, outcome, rows, notes, tables)
      VALUES (left(encode(sha256(convert_to(past.name || ' ' || extract(epoch FROM past.started_at), 'UTF8')), 'hex'), 12), past.name,
        past.kind, past.definition, past.started_at, past.finished_at, past.outcome, past.rows, past.notes, past.tables)
      ON CONFLICT DO NOTHING;
    END IF;
  END LOOP;
END;

-- A restore that was cut off has noted its rows in the undo store, where the same command finds them. Which rows it
-- has yet to put back is not stored, so none expires until it is repeated or cancelled.
INSERT INTO pgsweep.history AS h (id, rule, kind, definition, asked_by, started_at, outcome, tables)
SELECT pgsweep.run_id(j), rule, kind, definition, asked_by, newest, 'interrupted',
  pgsweep.add_counts(ARRAY(SELECT tally -> 'tables' FROM pgsweep.batches WHERE job = j.id) || j.tables)
FROM pgsweep.jobs j JOIN pgsweep.rules r ON r.name = j.rule
WHERE kind = 'restore' AND NOT EXISTS (SELECT FROM pgsweep.requests WHERE name = r.name)
ON CONFLICT (id, rule) DO UPDATE SET outcome = excluded.outcome, tables = pgsweep.add_counts(ARRAY[h.tables, excluded.tables]);
INSERT INTO pgsweep.requests (id, name, tag, databases, asked_by, created_at, paused, stuck, chunks)
SELECT id, rule, id, ARRAY['main'], asked_by, newest, true, 'interrupted', ARRAY(SELECT kept.id FROM pgsweep.kept)
FROM (SELECT pgsweep.run_id(j) AS id, rule, asked_by, newest FROM pgsweep.jobs j) job JOIN pgsweep.rules r ON r.name = rule
WHERE kind = 'restore' AND NOT EXISTS (SELECT FROM pgsweep.requests WHERE name = r.name)
ON CONFLICT (id) DO UPDATE SET (name, tag, databases, asked_by, created_at, paused, stuck, chunks) = (
  SELECT name, tag, databases, asked_by, created_at, paused, stuck, chunks FROM (SELECT excluded.*) new);
-- One that was interrupted has left only its entry in the history.
WITH stopped AS (
  SELECT * FROM (SELECT DISTINCT ON (rule) * FROM pgsweep.history WHERE kind = 'restore' ORDER BY rule, finished_at DESC) last
  WHERE outcome = 'interrupted' AND NOT EXISTS (SELECT FROM pgsweep.requests WHERE name = rule)
    AND EXISTS (SELECT FROM pgsweep.kept WHERE at < started_at AND NOT closed @> restored AND coalesce(ends_at > now(), true))
), registered AS (
  INSERT INTO pgsweep.rules (name, kind, fingerprint, adhoc, definition)
  SELECT rule, kind, kind, true, coalesce(definition, kind) FROM stopped ON CONFLICT DO NOTHING
)
INSERT INTO pgsweep.requests (id, name, tag, databases, asked_by, created_at, paused, stuck, chunks)
SELECT id, rule, id, ARRAY['main'], asked_by, started_at, true, 'interrupted', ARRAY(SELECT id FROM pgsweep.kept WHERE at < started_at)
FROM stopped
ON CONFLICT (id) DO UPDATE SET (name, tag, databases, asked_by, created_at, paused, stuck, chunks) = (
  SELECT name, tag, databases, asked_by, created_at, paused, stuck, chunks FROM (SELECT excluded.*) new);
DELETE FROM pgsweep.jobs j USING pgsweep.rules r, pgsweep.requests q
WHERE r.name = j.rule AND q.name = j.rule AND kind = 'restore' AND asked IS NULL;
-- Its command may still be running. When that fails, it removes the rule that has its fingerprint.
UPDATE pgsweep.rules r SET fingerprint = kind FROM pgsweep.requests q WHERE q.name = r.name AND kind = 'restore' AND asked IS NULL;

-- Any other unfinished command becomes a request that waits to be told what it asked for. So does its hold on the
-- links' jobs, which was a row `TAG/LINK` in the databases of those.
INSERT INTO pgsweep.rules (name, kind, fingerprint, adhoc, definition, request)
SELECT tables ->> 'owner', 'tree', 'tree', true, 'a tree delete in another database', min(split_part(id, '/', 1))
FROM pgsweep.requests WHERE tables ? 'owner' GROUP BY 1 ON CONFLICT DO NOTHING;
DELETE FROM pgsweep.requests WHERE name IS NULL AND id NOT LIKE '%/%';
INSERT INTO pgsweep.requests (id, name, tag, databases, changed_links, asked_by, reason, created_at, findings)
SELECT split_part(tag, ':', 1), r.name, tag, ARRAY['main'], ARRAY(
    SELECT substr(id, strpos(id, '/') + 1) FROM pgsweep.requests WHERE tables ->> 'owner' = r.name),
  asked_by, request_reason,
  coalesce(least(newest, (SELECT min(started_at) FROM pgsweep.history WHERE id = split_part(tag, ':', 1))), installed_at),
  (SELECT jsonb_build_object('found', tables) FROM pgsweep.requests WHERE id = split_part(tag, ':', 1) || '/notes')
FROM pgsweep.rules r LEFT JOIN pgsweep.jobs j ON j.rule = r.name, coalesce(r.request, CASE WHEN j.id IS NOT NULL THEN pgsweep.run_id(j) END) tag
WHERE adhoc AND kind <> 'restore' AND tag IS NOT NULL AND NOT EXISTS (SELECT FROM pgsweep.requests WHERE name = r.name);
UPDATE pgsweep.requests q SET oldest_xid = k.xmin::text::bigint, next_xid = k.xmin::text::bigint FROM pgsweep.keysets k WHERE owner = q.name AND q.asked IS NULL;
UPDATE pgsweep.jobs j SET request = tag FROM pgsweep.requests q WHERE q.name = j.rule AND q.asked IS NULL;
DELETE FROM pgsweep.requests WHERE name IS NULL;
DELETE FROM pgsweep.rules WHERE adhoc AND name NOT IN (SELECT name FROM pgsweep.requests);
UPDATE pgsweep.rules SET history = '{}', request = NULL WHERE history <> '{}' OR request IS NOT NULL;
ALTER TABLE pgsweep.rules DROP history, DROP request, DROP request_reason;
ALTER TABLE pgsweep.requests DROP tables, DROP changed_at, ALTER name SET NOT NULL, ALTER tag SET NOT NULL, ADD UNIQUE (name),
  ADD FOREIGN KEY (name) REFERENCES pgsweep.rules ON UPDATE CASCADE ON DELETE CASCADE;
