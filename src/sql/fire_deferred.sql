-- A trigger may have deferred the constraints, and one that fires now may do so again.
-- Nothing that writes is left once a read-only try succeeds. That try is always rolled back.
DO $$ BEGIN
  FOR round IN 1..100 LOOP
    SET CONSTRAINTS ALL IMMEDIATE;
    BEGIN
      SET LOCAL transaction_read_only = on;
      SET CONSTRAINTS ALL IMMEDIATE;
      RAISE SQLSTATE 'SWEEP';
    EXCEPTION
      WHEN SQLSTATE 'SWEEP' THEN RETURN;
      WHEN read_only_sql_transaction THEN NULL;
    END;
  END LOOP;
  RAISE 'its triggers keep deferring each other with SET CONSTRAINTS';
END $$
