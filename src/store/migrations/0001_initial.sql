-- Every table has a primary key: a FOR ALL TABLES publication forbids deletes from one without.

-- Who this database was when it was last paired, and with whom.
CREATE TABLE pgsweep.pairing (
  singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
  identity text NOT NULL,
  peers jsonb NOT NULL
);

-- Shared by all processes: the stages in which new rules start out paused, and the rate brakes.
CREATE TABLE pgsweep.controls (
  singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
  paused text[] NOT NULL DEFAULT '{}',
  rows_due_at timestamptz NOT NULL DEFAULT now(),
  wal_due_at timestamptz NOT NULL DEFAULT now(),
  wal_position pg_lsn,
  wal_written numeric NOT NULL DEFAULT 0
);

-- One captured key of one parent table. Its name outlives a rename of either.
CREATE TABLE pgsweep.sources (
  name text PRIMARY KEY,
  parent regclass NOT NULL,
  columns text[] NOT NULL,
  numbers smallint[] NOT NULL,
  function text NOT NULL,
  keep_pending boolean NOT NULL DEFAULT false,
  audited jsonb
);

-- Registered in the child's database and in the parent's.
CREATE TABLE pgsweep.rules (
  name text PRIMARY KEY,
  kind text NOT NULL,
  fingerprint text NOT NULL,
  source text,
  shards text[] NOT NULL DEFAULT '{}',
  target regclass,
  target_name text,
  columns text[] NOT NULL DEFAULT '{}',
  rows_done bigint NOT NULL DEFAULT 0,
  jobs_done bigint NOT NULL DEFAULT 0,
  changed_at timestamptz,
  served_at timestamptz,
  verified_at timestamptz,
  installed_at timestamptz NOT NULL DEFAULT now(),
  paused text[] NOT NULL DEFAULT '{}',
  -- The foreign keys that `loosen` dropped, for `tighten` to put back.
  real_keys jsonb NOT NULL DEFAULT '[]',
  -- The rest is for purges.
  adhoc boolean NOT NULL DEFAULT false,
  slot timestamptz,
  followed bigint[] NOT NULL DEFAULT '{}',
  next_batch_at timestamptz,
  detaching regclass,
  applied_until timestamptz,
  history jsonb[] NOT NULL DEFAULT '{}'
);

-- Times when deletes may have gone unseen. One is open for a rule until the rule is verified.
CREATE TABLE pgsweep.gaps (
  id bigint GENERATED ALWAYS AS IDENTITY,
  at timestamptz NOT NULL DEFAULT clock_timestamp(),
  source text,
  rule text REFERENCES pgsweep.rules ON UPDATE CASCADE ON DELETE CASCADE,
  reason text NOT NULL,
  PRIMARY KEY (at, id)
);

-- The triggers' inbox. Here and below, `keys` holds one array literal per key column.
CREATE TABLE pgsweep.deleted (
  source text COLLATE "C" NOT NULL,
  at timestamptz NOT NULL DEFAULT clock_timestamp(),
  id bigint GENERATED ALWAYS AS IDENTITY,
  size integer NOT NULL DEFAULT 1,
  keys text[],
  -- In place of `keys`, for one key of one column.
  key text,
  PRIMARY KEY (source, at, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

-- Keys on their way to the children's databases. `handed` lists "rule@database".
CREATE TABLE pgsweep.sweeps (
  run text PRIMARY KEY DEFAULT gen_random_uuid(),
  source text NOT NULL,
  oldest timestamptz NOT NULL,
  newest timestamptz NOT NULL,
  size bigint NOT NULL,
  keys text[] NOT NULL,
  handed text[] NOT NULL DEFAULT '{}',
  -- From GitLab's queue: it stays until its jobs are done, and its records are marked unless kept pending.
  borrowed boolean NOT NULL DEFAULT false,
  keep_pending boolean NOT NULL DEFAULT false
);

-- Records of GitLab's queue that are in a sweep, or were swept and are left pending.
CREATE TABLE pgsweep.borrowed (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  run text NOT NULL,
  queue text NOT NULL,
  partition bigint NOT NULL,
  parent text NOT NULL,
  first_at timestamptz NOT NULL,
  first_id text NOT NULL,
  last_at timestamptz NOT NULL,
  last_id text NOT NULL,
  size bigint NOT NULL,
  ids text NOT NULL
);
CREATE INDEX ON pgsweep.borrowed (run, id);
CREATE INDEX ON pgsweep.borrowed (parent, partition, last_at);

-- A sweep's keys in a child's database, shared by its jobs there.
CREATE TABLE pgsweep.keysets (
  run text PRIMARY KEY,
  size bigint NOT NULL,
  keys text[] NOT NULL,
  -- A tree's frozen roots are a chain of keysets, which its one job takes in turn.
  owner text REFERENCES pgsweep.rules ON UPDATE CASCADE ON DELETE CASCADE,
  next text REFERENCES pgsweep.keysets
);

-- A link's delay runs from `newest`, and a purge's cutoff is fixed by it.
CREATE TABLE pgsweep.jobs (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  rule text NOT NULL REFERENCES pgsweep.rules ON UPDATE CASCADE ON DELETE CASCADE,
  run text NOT NULL,
  keyset text REFERENCES pgsweep.keysets,
  fingerprint text NOT NULL,
  rank bigint NOT NULL DEFAULT 0,
  -- The job whose crawl takes this one's keys too.
  leader bigint REFERENCES pgsweep.jobs ON DELETE SET NULL,
  state text NOT NULL DEFAULT 'crawling',
  oldest timestamptz NOT NULL DEFAULT now(),
  newest timestamptz NOT NULL DEFAULT now(),
  due_at timestamptz NOT NULL DEFAULT now(),
  served_at timestamptz,
  collected_at timestamptz,
  pass_started_at timestamptz,
  settle_from timestamptz,
  strikes bigint NOT NULL DEFAULT 0,
  hold text,
  cause text,
  rows_done bigint NOT NULL DEFAULT 0,
  estimated_rows bigint,
  progress jsonb NOT NULL DEFAULT '{}',
  UNIQUE (run, rule)
) WITH (fillfactor = 70);
CREATE INDEX ON pgsweep.jobs (keyset);
CREATE INDEX ON pgsweep.jobs (leader) WHERE leader IS NOT NULL;

-- `addresses` and `keys` line up. A finished batch keeps only its tally, until its job collects it.
CREATE TABLE pgsweep.batches (
  job bigint NOT NULL REFERENCES pgsweep.jobs ON DELETE CASCADE,
  id bigint GENERATED ALWAYS AS IDENTITY,
  state text NOT NULL DEFAULT 'staged',
  leaf bigint NOT NULL,
  size bigint NOT NULL,
  taken bigint NOT NULL DEFAULT 0,
  step bigint,
  served_at timestamptz NOT NULL DEFAULT now(),
  tally jsonb NOT NULL DEFAULT '{}',
  -- For a branch: the batch that waits for it, and the way down from that batch's row.
  above bigint,
  path jsonb,
  addresses tid[],
  keys text[],
  PRIMARY KEY (job, id)
) WITH (fillfactor = 70);

-- These arrays hardly compress, and trying costs more than writing them.
ALTER TABLE pgsweep.deleted ALTER keys SET STORAGE EXTERNAL;
ALTER TABLE pgsweep.sweeps ALTER keys SET STORAGE EXTERNAL;
ALTER TABLE pgsweep.borrowed ALTER ids SET STORAGE EXTERNAL;
ALTER TABLE pgsweep.keysets ALTER keys SET STORAGE EXTERNAL;
ALTER TABLE pgsweep.batches ALTER keys SET STORAGE EXTERNAL, ALTER addresses SET STORAGE EXTERNAL;

-- The keys of a job and its followers, with the type of `kind`. IMMUTABLE makes them a constant of the
-- calling statement, and only a constant array is searched by hash. No such statement is ever prepared.
CREATE FUNCTION pgsweep.pooled_keys(job bigint, kind anyarray) RETURNS anyarray LANGUAGE plpgsql IMMUTABLE AS $pool$
BEGIN
  RETURN (SELECT '{' || string_agg(substr(keys[1], 2, length(keys[1]) - 2), ',') || '}'
          FROM pgsweep.jobs j JOIN pgsweep.keysets k ON k.run = j.keyset WHERE j.id = job OR j.leader = job);
END
$pool$;

-- The statement that queues the deleted keys of `parent`, whatever has become of its columns.
-- It runs under the calling trigger function's settings.
CREATE FUNCTION pgsweep.capture_statement(
  parent oid, operation text, level text, source text, names text[], numbers int2[])
RETURNS text LANGUAGE plpgsql AS $capture$
DECLARE
  present text[];
  key text := '';
  arrays text := '';
  column_name text;
BEGIN
  IF operation = 'TRUNCATE' THEN
    RETURN format('INSERT INTO pgsweep.gaps (source, reason) VALUES (%L, %L)',
      source, format('TRUNCATE emptied %s', parent::regclass));
  END IF;
  -- The query sees the caller's snapshot, and the function beside it sees the names of this moment.
  present := ARRAY(
    SELECT (pg_identify_object_as_address('pg_class'::regclass, parent, a.attnum)).object_names[3]
    FROM unnest(names) WITH ORDINALITY n (wanted, position)
    JOIN pg_attribute a ON a.attrelid = parent AND a.attname = n.wanted::name ORDER BY n.position);
  IF cardinality(present) < cardinality(names) THEN
    -- Renamed, if the columns at the old positions are still a unique key. Partitions differ in
    -- positions, so ask their root.
    present := ARRAY(
      SELECT (pg_identify_object_as_address('pg_class'::regclass, root, n.number)).object_names[3]
      FROM coalesce(pg_partition_root(parent)::oid, parent) root, unnest(numbers) WITH ORDINALITY n (number, position)
      WHERE EXISTS (SELECT FROM pg_index i WHERE i.indrelid = root AND i.indisunique
                    AND (i.indkey::int2[])[0:i.indnkeyatts - 1] <@ numbers)
      ORDER BY n.position);
  END IF;
  IF cardinality(array_remove(present, NULL)) < cardinality(names) THEN
    RETURN format(
      'INSERT INTO pgsweep.gaps (source, reason) SELECT %1$L, %2$L WHERE NOT EXISTS ('
      'SELECT FROM pgsweep.gaps WHERE at > clock_timestamp() - interval ''1 s'' AND source = %1$L)',
      source, format('rows were deleted from %s while its key column was gone', parent::regclass));
  END IF;
  FOREACH column_name IN ARRAY present LOOP
    key := key || format(', gone.%I', column_name);
    arrays := arrays || format(', format(''%%s'', %s)', format(
      CASE level WHEN 'ROW' THEN 'ARRAY[gone.%I]' ELSE 'array_agg(gone.%I)' END, column_name));
  END LOOP;
  RETURN format('INSERT INTO pgsweep.deleted (source, size, keys) ' || CASE level
    WHEN 'ROW' THEN 'SELECT %1$L, 1, ARRAY[%2$s] FROM (SELECT ($1).*) gone WHERE (%3$s) IS NOT NULL'
    ELSE 'SELECT %1$L, count(*), ARRAY[%2$s] FROM (SELECT %3$s, (row_number() OVER () - 1) / 1000 AS pgsweep_part '
         'FROM old_rows gone WHERE (%3$s) IS NOT NULL) gone GROUP BY gone.pgsweep_part' END,
    source, substr(arrays, 3), substr(key, 3));
END
$capture$;
