-- Those of the columns, tables and enum labels $1 whose name has passed to another. A label is read as text too, so any new name counts.
-- The function sees the columns of this moment, as a statement does, whatever its snapshot.
SELECT format('the new column %s of %s', name, c.oid::regclass)
FROM jsonb_to_recordset($1) old (relation oid, number int, name text) JOIN pg_class c ON c.oid = relation AND number > 0
WHERE CASE WHEN (pg_identify_object_as_address(c.tableoid, c.oid, number)).object_names[3] = name THEN false ELSE EXISTS (
  SELECT FROM generate_series(1, relnatts + 50) other, pg_identify_object_as_address(c.tableoid, c.oid, other)
  WHERE object_names[3] = name) END
UNION ALL SELECT format('the new table %s', name)
FROM jsonb_to_recordset($1) old (relation oid, number int, name text) JOIN pg_class c ON c.oid = relation AND number < 0
WHERE CASE WHEN array_to_string((pg_identify_object_as_address(c.tableoid, c.oid, 0)).object_names, '.') = name THEN false ELSE EXISTS (
  SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND nspname || '.' || relname = name) END
UNION ALL SELECT format('something other than the label %s of %s', enumlabel, enumtypid::regtype)
FROM jsonb_to_recordset($1) old (relation oid, number int, name text) JOIN pg_enum own ON own.oid = relation AND number = 0
WHERE enumlabel <> name
