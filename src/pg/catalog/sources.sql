-- What the SQL in $1 may read, going by the names in it and in the views and functions that it names.
WITH RECURSIVE code AS (
  SELECT p.oid, proname FROM pg_proc p JOIN pg_language l ON l.oid = prolang
  WHERE p.oid >= 16384 AND lanname NOT IN ('c', 'internal') AND pronamespace::regnamespace::text <> 'pgsweep'
), names (name, boundary, function, relation) AS (
  SELECT lower(proname), '\W', oid, NULL::oid FROM code
  UNION ALL SELECT oprname, '.', oprcode, NULL FROM pg_operator WHERE oprcode IN (SELECT oid FROM code)
  UNION ALL SELECT lower(typname), '\W', castfunc, NULL FROM pg_cast JOIN pg_type t ON t.oid = casttarget
    WHERE castfunc IN (SELECT oid FROM code)
  -- Before a dot, a table's name only qualifies a column.
  UNION ALL SELECT lower(relname), '[^\w."]', NULL, oid FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm')
), reached (text, function, relation) AS (
  SELECT lower($1) COLLATE "C", NULL::oid, NULL::oid
  UNION
  SELECT lower(coalesce(
      pg_get_function_sqlbody(names.function),
      (SELECT prosrc FROM pg_proc WHERE oid = names.function),
      -- From its dependencies, since to print a view would wait for its tables' locks.
      (SELECT string_agg(coalesce(relname, proname), ' ') FROM pg_rewrite r
         JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
         LEFT JOIN pg_class c ON refclassid = 'pg_class'::regclass AND c.oid = refobjid
         LEFT JOIN pg_proc p ON refclassid = 'pg_proc'::regclass AND p.oid = refobjid
       WHERE ev_class = names.relation AND ev_type = '1'))) COLLATE "C",
    names.function, names.relation
  FROM reached JOIN names ON CASE WHEN strpos(text, name COLLATE "C") > 0
    THEN ' ' || text || ' ' ~ (CASE boundary WHEN '.' THEN '' ELSE '\W' END
      || regexp_replace(name COLLATE "C", '\W', '\\\&', 'g') || '"?' || boundary) END
), tables AS (
  SELECT relation FROM reached WHERE relation IS NOT NULL
  UNION SELECT inhrelid FROM tables JOIN pg_inherits ON inhparent = relation
)
SELECT lower($1) ~ '\m(select|table)\M' OR bool_or(function IS NOT NULL) AS has_queries,
  bool_or(text ~ '\m(execute|\w+_to_xml\w*|ts_stat|crosstab|dblink)\M|\mu&"') AS is_dynamic,
  ARRAY(SELECT relation::int8 FROM tables) AS tables
FROM reached
