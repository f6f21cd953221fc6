-- A subscriber stops applying everything at the first change to a table or column that it lacks.
DECLARE
  publications text;
  is_read bool;
BEGIN
  SELECT string_agg(quote_ident(pubname), ', ' ORDER BY pubname) INTO publications FROM pg_publication p
  -- From PostgreSQL 19 on, a logical slot raises the level by itself.
  WHERE coalesce(current_setting('effective_wal_level', true), current_setting('wal_level')) = 'logical' AND (puballtables OR to_jsonb(p) -> 'puballsequences' = 'true' OR EXISTS (
    SELECT FROM pg_depend entry JOIN pg_depend published USING (classid, objid)
    WHERE entry.refclassid = 'pg_publication'::regclass AND entry.refobjid = p.oid AND published.refobjid IN (
      SELECT to_regnamespace('pgsweep')::oid UNION SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace('pgsweep'))));
  IF publications IS NOT NULL THEN
    BEGIN
      -- From PostgreSQL 16 on, the slot may be on a standby.
      is_read := EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database());
      IF NOT is_read AND current_setting('server_version_num')::int >= 160000 THEN
        is_read := EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL);
      END IF;
    EXCEPTION WHEN insufficient_privilege THEN
      is_read := true;
    END;
    IF is_read THEN
      RAISE 'publication % would take in pgsweep''s new tables and columns, and stop any subscriber that lacks them. '
        'Run the script of `pgsweep subscriber-sql` on each subscriber, then repeat this with --subscribers-ready', publications;
    END IF;
  END IF;
END;
