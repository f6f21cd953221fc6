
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
