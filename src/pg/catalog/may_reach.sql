-- False if `sources.sql` would surely find nothing in the SQL in $1. That takes ten times as long to plan.
SELECT $1 ~* $$\m(select|table|execute|\w*random\w*|uuid\w+|nextval|user|\w+_(user|role|setting|privilege)|\w+_to_xml\w*|(ts|lo)_\w+|\w+_description)\M|u&$$ OR EXISTS (
  SELECT FROM pg_proc WHERE oid >= 16384 AND (strpos(lower(replace($1, '""', '"')), lower(proname COLLATE "default")) > 0 OR oid IN (
    SELECT oprcode FROM pg_operator WHERE oid >= 16384 UNION ALL SELECT castfunc FROM pg_cast WHERE oid >= 16384)))
