-- Those of the columns $1 whose name has passed to another column of their table.
-- The function sees the columns of this moment, as a statement does, whatever its snapshot.
SELECT format('%s of %s', name, c.oid::regclass)
FROM jsonb_to_recordset($1) old (relation oid, number int, name text) JOIN pg_class c ON c.oid = relation
WHERE CASE WHEN (pg_identify_object_as_address(c.tableoid, c.oid, number)).object_names[3] = name THEN false ELSE EXISTS (
  SELECT FROM generate_series(1, relnatts + 50) other, pg_identify_object_as_address(c.tableoid, c.oid, other)
  WHERE object_names[3] = name) END
