-- The names and keywords in the SQL in $1, and in the functions that it names. Strings and comments have none.
WITH RECURSIVE code (text) AS (
  SELECT $1 COLLATE "default"
  UNION
  SELECT coalesce(pg_get_function_sqlbody(p.oid), prosrc) COLLATE "default"
  FROM code, regexp_matches(lower(text), $$(\w+)"?\s*\($$, 'g') called, pg_proc p
  WHERE p.oid >= 16384 AND lower(proname COLLATE "default") = called[1]
)
SELECT DISTINCT coalesce(replace(token[2], '""', '"'), lower(token[3])) AS name, token[2] IS NOT NULL AS is_quoted,
  token[1] IS NULL AND token[4] IS NULL AS is_bare
FROM code, regexp_matches(text, $$'[^']*'|--[^\n]*|/\*[^*]*\*/|(\.)?(?:"((?:[^"]|"")+)"|(\w+))(?:(?=\.)()|(?!\.))$$, 'g') token
WHERE coalesce(token[2], token[3]) IS NOT NULL
