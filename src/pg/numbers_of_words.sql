-- The columns of the tables $1 that are among the words $2, and the fields and enum labels of their types that are.
WITH RECURSIVE columns AS (
  SELECT attrelid, attnum, attname, atttypid
  FROM jsonb_to_recordset($1) wanted (schema name, name name) JOIN pg_namespace n ON nspname = schema
    JOIN pg_class c ON relnamespace = n.oid AND relname = name
    JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND attname = ANY ($2::name[])
  UNION SELECT field.attrelid, field.attnum, field.attname, field.atttypid
  FROM columns JOIN pg_type t ON t.oid = columns.atttypid JOIN pg_type base ON base.oid IN (t.oid, t.typbasetype, t.typelem)
    JOIN pg_attribute field ON field.attrelid = base.typrelid AND field.attnum > 0 AND field.attname = ANY ($2::name[])
)
SELECT jsonb_build_object('relation', attrelid::int8, 'number', attnum, 'name', attname) FROM columns
UNION SELECT jsonb_build_object('relation', e.oid::int8, 'number', 0, 'name', enumlabel)
FROM columns JOIN pg_type t ON t.oid = atttypid JOIN pg_enum e ON enumtypid IN (t.oid, typbasetype, typelem)
WHERE enumlabel = ANY ($2::name[])
