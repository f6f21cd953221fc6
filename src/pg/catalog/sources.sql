-- The SQL in $1, and each table, view and function that it may reach by name. $2 is its search path, if not the session's.
-- Backslashes stand in dollar quotes, which read the same whatever `standard_conforming_strings` is.
WITH RECURSIVE functions AS (
  SELECT p.oid, proname, pronamespace, pronargs, lanname, provolatile FROM pg_proc p JOIN pg_language l ON l.oid = prolang
  WHERE p.oid >= 16384 AND pronamespace::regnamespace::text <> 'pgsweep' AND NOT (lanname = 'internal' AND prokind = 'f')
    -- These read no table.
    AND NOT (lanname IN ('c', 'internal') AND EXISTS (
      SELECT FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
      WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e'
        AND (provolatile = 'i' OR extname IN ('hstore', 'ltree', 'pg_trgm', 'pgcrypto', 'postgis', 'unaccent', 'uuid-ossp'))))
), names (name, namespace, pattern, function, relation) AS MATERIALIZED (
  -- A function can be spelled like a column of its argument.
  SELECT lower(proname COLLATE "default"), pronamespace, $_$\W%1$s"?\s*(\(|/\*|--)$_$ || CASE WHEN pronargs > 0 THEN $_$|\.\s*"?%1$s\W$_$ ELSE '' END,
    oid, NULL::oid FROM functions
  UNION ALL SELECT oprname, oprnamespace, '%s', oprcode, NULL FROM pg_operator WHERE oprcode IN (SELECT oid FROM functions)
  UNION ALL SELECT lower(typname COLLATE "default"), typnamespace, $$\W%s\W$$, castfunc, NULL FROM pg_cast JOIN pg_type t ON t.oid = casttarget
    WHERE castfunc IN (SELECT oid FROM functions)
  -- Before a dot, a table's name only qualifies a column.
  UNION ALL SELECT lower(relname COLLATE "default"), relnamespace, $$\W%s"?[^\w."]$$, NULL, oid FROM pg_class
    WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f')
), reached (text, function, relation, is_query, is_in_sight, is_materialized, folded_by) AS (
  SELECT $1 COLLATE "default", NULL::oid, NULL::oid, $1 ~* $$\m(select|table)\M$$, true, false, NULL::name
  UNION
  SELECT concat_ws(' ', prosrc, array_to_string(proconfig, ' '), parsed.words) COLLATE "default", names.function, names.relation, true,
    is_in_sight AND (nspname = ANY (coalesce(nullif($2, '{}'), current_schemas(false)::text[])) OR strpos(lowered, lower(nspname COLLATE "default")) > 0),
    is_materialized OR relkind IS NOT DISTINCT FROM 'm',
    -- pgsweep's own statements are planned each time.
    coalesce(folded_by, CASE WHEN p.provolatile = 'i' AND text <> $1 THEN p.proname END)
  FROM reached CROSS JOIN lower(' ' || replace(text, '""', '"') || ' ') lowered
    -- OFFSET keeps the planner from joining every name to the catalog first.
    CROSS JOIN LATERAL (SELECT * FROM names WHERE CASE WHEN (is_query OR relation IS NULL) AND strpos(lowered, name) > 0
      -- A name that PostgreSQL has cut short is longer in the text.
      THEN lowered ~ format(pattern, regexp_replace(name, $$\W$$, $$\\\&$$, 'g') || CASE WHEN octet_length(name) >= 60 THEN '[^"(]*' ELSE '' END) END OFFSET 0) names
    JOIN pg_namespace n ON n.oid = namespace
    LEFT JOIN pg_proc p ON p.oid = names.function
    LEFT JOIN pg_class c ON c.oid = names.relation
    LEFT JOIN pg_rewrite r ON ev_class = names.relation AND ev_type = '1'
    -- From the parse tree, since to print a view would wait for its tables' locks.
    CROSS JOIN concat(ev_action, prosqlbody, proargdefaults) tree, LATERAL (SELECT array_to_string(ARRAY(
      SELECT (pg_identify_object(CASE field[1] WHEN 'relid' THEN 'pg_class' ELSE 'pg_proc' END::regclass, field[2]::oid, 0)).identity
      FROM regexp_matches(tree, $$:(relid|funcid|opfuncid|aggfnoid) (\d+)$$, 'g') field
      UNION SELECT 'current_timestamp' WHERE tree ~ 'SQLVALUEFUNCTION :op [0-8] '
      UNION SELECT 'current_user' WHERE tree ~ 'SQLVALUEFUNCTION :op (9|10|11|12) '
      -- The argument of either `current_setting`, as bytes after a header of four.
      UNION SELECT format('current_setting(%L)', (SELECT string_agg(chr(byte[1]::int), '') FROM regexp_matches(bytes[1], $$\d+$$, 'g') byte))
      FROM regexp_matches(tree, $$:funcid (?:2077|3294) [^{]*\{CONST [^[}]*\[(?: -?\d+){4}([^]]+)$$, 'g') bytes
      ORDER BY 1), ' ') AS words) parsed
), tables (top, oid) AS (
  SELECT relation, relation FROM reached WHERE relation IS NOT NULL
  UNION SELECT top, inhrelid FROM tables JOIN pg_inherits ON inhparent = oid
)
SELECT is_query, is_in_sight, is_materialized, folded_by::text, ARRAY(SELECT oid::int8 FROM tables WHERE top = relation) AS tables,
  coalesce((pg_identify_object_as_address('pg_class'::regclass, relation, 0)).object_names, '{}') AS relation,
  text ~* $$\m(execute|\w+_to_xml\w*|ts_stat|ts_rewrite)\M|\mu&"$$ OR EXISTS (
    SELECT FROM functions
    WHERE oid = function AND lanname NOT IN ('sql', 'plpgsql') AND (lanname IN ('c', 'internal') OR provolatile <> 'i')
  ) AS is_opaque,
  EXISTS (SELECT FROM tables JOIN pg_foreign_table ON ftrelid = tables.oid JOIN pg_foreign_server s ON s.oid = ftserver
    JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw WHERE top = relation AND fdwname = 'postgres_fdw') AS is_remote,
  EXISTS (SELECT FROM tables JOIN pg_class USING (oid) WHERE top = relation AND relpersistence = 'u' AND relkind = 'r') AS is_unlogged,
  text ~* $$\m(lo_get|lo_open|\w+_description)"?\s*\(|\mpg_\w+\M(?!"?\s*[(.])$$ AS reads_catalog,
  function IS NOT NULL AND text ~* $$\mrow_security\M(?!=off)$$ AS allows_hidden_rows,
  text ~* 'pg_trigger_depth|pg_context' AS tests_depth,
  text ~* $$\m(current_(date|time|timestamp)|localtime(stamp)?|(clock|statement|transaction)_timestamp|timeofday)\M|\m(now|age)"?\s*\($$
    OR text ~* $$'(now|today|tomorrow|yesterday)'$$ AS reads_clock,
  text ~* $$\m(last_value\M(?!"?\s*\()|pg_sequence\w*|currval|lastval|nextval)$$ AS reads_sequence,
  text ~* $$\m(random|random_normal|gen_random_\w+|uuid_generate_v[14]\w*|uuidv[47]|nextval)"?\s*\($$
    OR text ~* $$\mtablesample\M$$ AND text !~* $$\mrepeatable\M$$ AS is_random,
  text ~* $$\m(insert\s+into|update\s[^;]*\sset|delete\s+from|truncate|merge\s+into|execute)\M$$
    OR (SELECT lanname <> 'sql' AND lanname <> 'plpgsql' OR prosqlbody::text ~ ':commandType [2-5]'
        FROM functions JOIN pg_proc USING (oid) WHERE oid = function) IS TRUE AS has_writes,
  text ~* $$\mexception\s.*\m(others|lock_not_available|insufficient_privilege|serialization_failure|transaction_rollback)\s+(then|or)\M$$
    OR text ~* $$\m(when|or)\s+sqlstate\s+'(55P03|55000|42501|4000[01])'$$ AS catches_errors,
  EXISTS (SELECT FROM functions WHERE oid = function AND provolatile = 'v') AS is_volatile,
  coalesce((SELECT relname FROM pg_class WHERE oid = relation), (SELECT proname FROM pg_proc WHERE oid = function))::text AS name,
  coalesce(bare_names, '{}') AS bare_names, coalesce(session_words, '{}') AS session_words,
  ARRAY(SELECT lower(setting[1]) FROM regexp_matches(text, $$current_setting\s*\(\s*'+([^']+)'$$, 'gi') setting) AS settings
FROM reached, LATERAL (
  SELECT array_agg(DISTINCT name) FILTER (WHERE is_bare) AS bare_names,
    array_agg(DISTINCT name) FILTER (
      WHERE name IN ('current_setting', 'current_user', 'current_role', 'session_user', 'system_user', 'pg_has_role')
        -- These show each role other rows.
        OR name IN ('information_schema', 'pg_stats', 'pg_stat_activity')
        OR name = 'user' AND is_bare AND token[2] IS NULL
        OR name LIKE $$has\_%\_privilege$$ AND EXISTS (SELECT FROM pg_proc WHERE proname = name::name AND oid < 16384)
    ) AS session_words
  -- Strings and comments have no names, unless a string may be run or looked up.
  FROM regexp_matches(CASE WHEN text ~* $$\m(execute|to_regclass)\M$$ THEN translate(text, '''', ' ') ELSE text END,
      $$'[^']*'|--[^\n]*|/\*[^*]*\*/|(\.)?(?:"((?:[^"]|"")+)"|(\w+))(?:(?=\.)()|(?!\.))$$, 'g') token,
    LATERAL (SELECT coalesce(replace(token[2], '""', '"'), lower(token[3])), token[1] IS NULL AND token[4] IS NULL) word (name, is_bare)
  WHERE name IS NOT NULL
) words
