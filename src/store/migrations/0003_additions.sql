-- What version 3 adds to the tables. A logical subscriber runs this alone and ahead of its publisher, so each
-- statement can be repeated, and each new column takes the rows of version 2.

-- The time zone and the search path under which the condition was installed.
ALTER TABLE pgsweep.holds ADD IF NOT EXISTS context jsonb;
