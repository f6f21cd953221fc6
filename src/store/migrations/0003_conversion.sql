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
