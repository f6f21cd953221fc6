-- What the SQL in $1, and the views and functions that it names, ask about the session: its roles, and some settings.
WITH RECURSIVE code (text) AS (
  SELECT $1 COLLATE "default"
  UNION
  SELECT body COLLATE "default"
  FROM code, LATERAL (SELECT DISTINCT word[1] FROM regexp_matches(text, '(\w+)', 'g') word) words (word), LATERAL (
    SELECT coalesce(pg_get_function_sqlbody(oid), prosrc) FROM pg_proc WHERE oid >= 16384 AND proname IN (word::name, lower(word)::name)
    UNION ALL
    SELECT pg_get_viewdef(oid) FROM pg_class WHERE oid >= 16384 AND relkind = 'v' AND relname IN (word::name, lower(word)::name)
  ) named (body)
), asked (name, value) AS (
  SELECT 'role', current_user || ' ' || session_user FROM code
  WHERE regexp_replace(text, $$'[^']*'|"[^"]*"$$, '', 'g') ~* '\m(current_user|current_role|session_user|pg_has_role|has_\w+_privilege)\M|(?<![.\w])user\M(?!\.)'
  UNION
  SELECT lower(setting[1]), coalesce(current_setting(setting[1], true), '')
  FROM code, regexp_matches(text, $$current_setting\s*\(\s*'+([^']+)'$$, 'gi') setting
  -- The context that is stored beside it makes these the same.
  WHERE lower(setting[1]) NOT IN ('timezone', 'search_path', 'datestyle')
)
-- A setting may be a secret.
SELECT name, encode(sha256(convert_to(name || ' ' || value, 'UTF8')), 'hex') FROM asked
