-- Moves what version 2 stored into the columns of version 3. A subscriber gets the moved rows from its publisher, and
-- runs this only after a cutover. So whatever is moved is also cleared, and is not moved twice.

UPDATE pgsweep.rules SET definition = CASE kind WHEN 'link' THEN 'act on the rows that refer to deleted parents'
  ELSE 'change rows of ' || target_name END || ', as it was installed with no description' WHERE definition IS NULL;
ALTER TABLE pgsweep.rules ALTER definition SET NOT NULL;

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
