-- What version 3 adds to the tables. A logical subscriber runs this alone and ahead of its publisher, so each
-- statement can be repeated, and each new column takes the rows of version 2.

-- The time zone and the search path under which the condition was installed.
ALTER TABLE pgsweep.holds ADD IF NOT EXISTS context jsonb;

-- The tables that were seen to have its table's name later. It follows them through renames too.
ALTER TABLE pgsweep.holds ADD IF NOT EXISTS successors regclass[] NOT NULL DEFAULT '{}';

-- The tables and views that its condition was seen to read. It guards them under any name.
ALTER TABLE pgsweep.holds ADD IF NOT EXISTS sources regclass[] NOT NULL DEFAULT '{}';

-- The partitions and inheritance children that it was seen to cover. It follows them once they are detached.
ALTER TABLE pgsweep.holds ADD IF NOT EXISTS members regclass[] NOT NULL DEFAULT '{}';

-- The columns that its condition was seen to name, by table and number.
ALTER TABLE pgsweep.holds ADD IF NOT EXISTS named_columns jsonb NOT NULL DEFAULT '[]';

-- Sums arrays of counts by table and position. Past the rows deleted and updated, an array may have more.
CREATE OR REPLACE FUNCTION pgsweep.add_counts(counts jsonb[]) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $add$
  SELECT coalesce(jsonb_object_agg(key, sums), '{}') FROM (
    SELECT key, jsonb_agg(total ORDER BY position) AS sums FROM (
      SELECT key, position, sum(count::int8) AS total
      FROM unnest(counts) one, jsonb_each(one), jsonb_array_elements_text(value) WITH ORDINALITY element (count, position)
      GROUP BY key, position) totals
    GROUP BY key) tables
$add$;

-- The foreign keys that `follow: all` stood for when they were shown: their tables, and in the same order their
-- names and columns.
ALTER TABLE pgsweep.rules ADD IF NOT EXISTS all_tables regclass[], ADD IF NOT EXISTS all_keys jsonb;

-- What a rule's SQL is read under, and the keys that each name in `follow` and `nullify` stands for.
ALTER TABLE pgsweep.rules ADD IF NOT EXISTS context jsonb, ADD IF NOT EXISTS named_keys jsonb;

-- What the columns that its config names were: their numbers, and the kinds of their types.
ALTER TABLE pgsweep.rules ADD IF NOT EXISTS bindings jsonb;

-- A job's state is one of ready, crawling, deleting, settling and blocked. `pass` is the one under way, or how the
-- next is to begin. The others are what it remembers between passes.
ALTER TABLE pgsweep.jobs
  ALTER state SET DEFAULT 'ready',
  ADD IF NOT EXISTS pass jsonb DEFAULT '{}',
  ADD IF NOT EXISTS tables jsonb NOT NULL DEFAULT '{}',
  ADD IF NOT EXISTS notes text[] NOT NULL DEFAULT '{}',
  ADD IF NOT EXISTS passes bigint NOT NULL DEFAULT 0,
  ADD IF NOT EXISTS failures bigint NOT NULL DEFAULT 0,
  ADD IF NOT EXISTS awaiting jsonb NOT NULL DEFAULT '{}',
  ADD IF NOT EXISTS blocked_keysets bigint NOT NULL DEFAULT 0,
  ADD IF NOT EXISTS facts text[] NOT NULL DEFAULT '{}',
  ADD IF NOT EXISTS writers text[];
ALTER TABLE pgsweep.jobs ADD IF NOT EXISTS refused jsonb NOT NULL DEFAULT '[]';

ALTER TABLE pgsweep.history
  -- The rule's own. For a tree, all.
  ADD IF NOT EXISTS rows bigint NOT NULL DEFAULT 0,
  ADD IF NOT EXISTS notes text[] NOT NULL DEFAULT '{}';

-- The one-off commands that have not ended. `store/requests.rs` says what each column is.
ALTER TABLE pgsweep.requests
  ADD IF NOT EXISTS name text,
  ADD IF NOT EXISTS tag text,
  ADD IF NOT EXISTS revision text NOT NULL DEFAULT '',
  ADD IF NOT EXISTS asked jsonb,
  ADD IF NOT EXISTS plans_own_rule boolean NOT NULL DEFAULT true,
  ADD IF NOT EXISTS databases text[] NOT NULL DEFAULT '{}',
  ADD IF NOT EXISTS links text[] NOT NULL DEFAULT '{}',
  ADD IF NOT EXISTS changed_links text[] NOT NULL DEFAULT '{}',
  ADD IF NOT EXISTS skips_delay boolean NOT NULL DEFAULT false,
  ADD IF NOT EXISTS estimated_rows bigint NOT NULL DEFAULT 0,
  ADD IF NOT EXISTS asked_by text,
  ADD IF NOT EXISTS reason text,
  ADD IF NOT EXISTS paused boolean NOT NULL DEFAULT false,
  ADD IF NOT EXISTS stuck text,
  ADD IF NOT EXISTS started boolean NOT NULL DEFAULT true,
  ADD IF NOT EXISTS next_xid bigint NOT NULL DEFAULT pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
  ADD IF NOT EXISTS oldest_xid bigint NOT NULL DEFAULT pg_snapshot_xmin(pg_current_snapshot())::text::bigint,
  ADD IF NOT EXISTS stored_in text,
  ADD IF NOT EXISTS created_at timestamptz NOT NULL DEFAULT now(),
  ADD IF NOT EXISTS submitted_at timestamptz NOT NULL DEFAULT now(),
  ADD IF NOT EXISTS attended_at timestamptz,
  ADD IF NOT EXISTS attended_by text,
  ADD IF NOT EXISTS findings jsonb,
  ADD IF NOT EXISTS saves bigint NOT NULL DEFAULT 0,
  ADD IF NOT EXISTS chunks bigint[] NOT NULL DEFAULT '{}',
  ALTER tables SET DEFAULT '{}';

-- What a guard has let through outlives a request's rule.
ALTER TABLE pgsweep.allowances DROP CONSTRAINT IF EXISTS allowances_rule_fkey;
