-- The application's code that a delete or an update of the relations $1 runs, as text in which to look for names.
WITH RECURSIVE events (event, trigger_bit, rule_type) AS (
  VALUES ('insert', 4, '3'), ('delete', 8, '4'), ('update', 16, '2')
), code (relation, event, name, body, arguments, tree, sees_all_rows, hides_old) AS (
  SELECT tgrelid, event, 'trigger ' || tgname, prosrc, replace(encode(tgargs, 'escape'), $$\000$$, ' '), tgqual::text,
    coalesce(tgoldtable, tgnewtable) IS NOT NULL,
    tgqual IS NOT NULL OR tgoldtable IS NOT NULL OR prolang NOT IN (SELECT oid FROM pg_language WHERE lanname = 'plpgsql')
  FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid JOIN events ON tgtype & trigger_bit <> 0
  WHERE (tgconstrrelid = 0 OR NOT tgisinternal) AND tgenabled IN ('O', 'A') AND pronamespace::regnamespace::text <> 'pgsweep'
  UNION ALL SELECT ev_class, event, 'rule ' || rulename, '', '', concat(ev_qual, ev_action), false, true
  FROM pg_rewrite JOIN events ON ev_type::text = rule_type WHERE ev_enabled IN ('O', 'A')
), tops AS (
  -- A table's partitions have the same code.
  SELECT row_number() OVER () AS top, array_agg(relation::int8) AS relations, event, name, body, arguments, tree,
    bool_or(sees_all_rows) AS sees_all_rows, bool_or(hides_old) AS hides_old
  FROM code WHERE relation::int8 = ANY ($1) AND event <> 'insert' GROUP BY event, name, body, arguments, tree
), fired (top, body, arguments, tree, follows_update) AS (
  SELECT top, body, arguments, tree, false FROM tops
  UNION SELECT top, next.body, next.arguments, next.tree, follows_update OR next.is_update FROM fired, LATERAL (
    -- What it writes fires more code, and computes defaults and checks.
    SELECT caused.*, written.event = 'update' FROM (
      WITH RECURSIVE written (oid, event) AS (
        SELECT c.oid, event
        FROM regexp_matches(fired.body, $$\m(insert|update|delete|merge)\s+(?:into\s+|from\s+)?(?:only\s+)?(?:[\w"]+\.)?(?:"([^"]+)"|(\w+))$$, 'gi') write
          JOIN pg_class c ON relname = coalesce(write[2], lower(write[3]))::name
          JOIN events ON lower(write[1]) IN (event, 'merge') OR event = 'update' AND fired.body ~* $$\mdo\s+update\M$$
        -- A name that it builds may be any that it spells, or is given.
        UNION SELECT c.oid, event
        FROM events, regexp_split_to_table(fired.body || ' ' || fired.arguments, $$\W+$$) word
          JOIN pg_class c ON relname = ANY (ARRAY[word, lower(word)]::name[]) AND c.oid >= 16384
        WHERE fired.body ~* (event || $$\s+(into\s+|from\s+)?(only\s+)?[\w."]*[%']$$) AND fired.body ~* $$\mexecute\M$$
        -- A rule may write to any table of its statements.
        UNION SELECT named[2]::oid, event
        FROM regexp_matches(fired.tree, $$:eref \{ALIAS :aliasname (\S+) [^}]*\} :rtekind 0 :relid (\d+)$$, 'g') named
          JOIN events ON strpos(fired.tree, ':commandType ' || rule_type) > 0 AND named[1] NOT IN ('old', 'new')
        UNION SELECT inhrelid, event FROM written JOIN pg_inherits ON inhparent = oid
      ) TABLE written
    ) written, LATERAL (
      SELECT body, arguments, tree FROM code WHERE relation = written.oid AND event = written.event
      UNION ALL SELECT '', '', adbin::text FROM pg_attrdef WHERE adrelid = written.oid AND written.event = 'insert'
      UNION ALL SELECT '', '', typdefaultbin::text FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
      WHERE attrelid = written.oid AND written.event = 'insert' AND typdefaultbin IS NOT NULL
      UNION ALL SELECT '', '', conbin::text FROM pg_constraint
      WHERE conrelid = written.oid AND contype = 'c' AND written.event <> 'delete' AND conbin::text ~ $$:funcid \d{5,}$$
      -- A key's action and a view pass it on, as these statements would.
      UNION ALL SELECT format(CASE WHEN written.event = 'delete' AND confdeltype = 'c' THEN 'delete from %s;' ELSE 'update %s set %s = NULL;' END,
          conrelid::regclass, (SELECT string_agg(quote_ident(attname), ' = NULL, ') FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey))),
        '', NULL
      FROM pg_constraint WHERE contype = 'f' AND confrelid = written.oid AND conparentid = 0 AND CASE written.event
        WHEN 'delete' THEN confdeltype NOT IN ('a', 'r')
        WHEN 'update' THEN confupdtype NOT IN ('a', 'r') AND EXISTS (
          SELECT FROM pg_attribute, regexp_matches(lower(fired.body), $$(?:\mset\s|,)\s*"?(\w+)"?\s*=$$, 'g') assigned
          WHERE attrelid = confrelid AND attnum = ANY (confkey) AND lower(attname COLLATE "default") = assigned[1]) END
      UNION ALL SELECT format(CASE written.event WHEN 'insert' THEN 'insert into %s;' WHEN 'delete' THEN 'delete from %s;' ELSE 'update %s;' END,
          base[1]::oid::regclass), '', NULL
      FROM pg_rewrite, regexp_matches(ev_action::text, $$:relid (\d+)$$, 'g') base
      WHERE ev_class = written.oid AND ev_type = '1' AND base[1]::oid <> ev_class
    ) caused
    -- So does what its functions write.
    UNION ALL SELECT prosrc, '', NULL, false FROM regexp_matches(fired.body, $$(\w+)"?\s*\($$, 'g') called
      JOIN pg_proc p ON proname = ANY (ARRAY[called[1], lower(called[1])]::name[])
    WHERE p.oid >= 16384 AND provolatile = 'v' AND prosrc ~* $$\m(insert|update|delete|perform|call|select)\s$$
  ) next (body, arguments, tree, is_update)
), whole AS (
  -- Its own dynamic SQL is judged by the names that it spells.
  SELECT top, regexp_replace(string_agg(body, ' '), $$\mexecute\M$$, '', 'gi') AS body, bool_or(body ~* $$\mexecute\M$$) AS is_dynamic,
    string_agg(arguments, ' ') AS arguments,
    -- From the parse tree, since to print a rule would wait for its tables' locks.
    string_agg(array_to_string(ARRAY(
      SELECT (pg_identify_object(CASE field[1] WHEN 'relid' THEN 'pg_class' ELSE 'pg_proc' END::regclass, field[2]::oid, 0)).identity
      FROM regexp_matches(tree, $$:(relid|funcid) (\d+)$$, 'g') field), ' '), ' ') AS parsed,
    -- It never learns whether an update found a row, and nothing else is written if one does.
    NOT bool_or(body ~* $$\m(found|row_count|returning)\M$$ OR follows_update AND (body = '' OR body ~* $$\m(insert|update|delete)\s$$)) AS is_blind
  FROM fired GROUP BY top
)
SELECT relations, event = 'delete' AS deletes, name, text, text_without_counters,
  regexp_replace(text_without_counters, $$\minsert\s+into\s+[\w."]+$$, '', 'gi') AS text_without_inserts,
  -- An insert that may meet a conflict learns what is there.
  CASE WHEN whole.body ~* $$\m(on\s+conflict|unique_violation|others)\M$$ THEN text
    ELSE regexp_replace(text, $$\minsert\s+into\s+[\w."]+$$, '', 'gi') END AS text_without_appends,
  CASE WHEN is_dynamic THEN text ELSE concat_ws(' ', 'SELECT', array_to_string(targets, ' '), parsed) END AS text_of_writes,
  updates_view,
  -- A sum that it adds to an earlier one comes out the same in any batches.
  sees_all_rows AND tops.body ~* $$\m(distinct(?!\s+from)|group\s+by)\M|\m(count|sum|avg|min|max|\w+_agg)\s*\($$
    AND tops.body ~* $$\minsert\s$$ AND tops.body !~* $$\mdo\s+update\M$$ AS summarises,
  whole.body ~* $$\m(set_config|set\s+(local\s+|session\s+)?\w+\.\w+)\M$$ AS changes_settings,
  whole.body ~* $$\mcurrent_setting\M$$ OR parsed ~ 'current_setting' AS reads_settings,
  is_dynamic AND whole.body ~* $$(?<!distinct )\m(from|join)\s+(only\s+)?[\w."]*[%']$$ AS computes_names,
  CASE WHEN NOT is_dynamic AND NOT updates_view THEN regexp_split_to_array(lower(text), $$\W+$$) END AS words,
  ARRAY(SELECT assigned[1] FROM regexp_matches(lower(whole.body), $$(?:\mset\s|,)\s*"?(\w+)"?\s*=$$, 'g') assigned
    UNION SELECT regexp_split_to_table(listed[1], $$\W+$$) FROM regexp_matches(lower(whole.body), $$\mset\s*\(([^)]*)$$, 'g') listed) AS set_columns,
  updated_tables,
  -- A function for any table, such as moddatetime, is told the column.
  ARRAY(SELECT coalesce(field[1], field[2]) FROM regexp_matches(lower(tops.body),
    $$(?<!\m(?:if|elsif|and|or|not|when|where)\s+|\(\s*)\mnew\."?(\w+)"?\s*:?=|\minto\s+new\."?(\w+)$$, 'g') field)
    || regexp_split_to_array(lower(tops.arguments), $$\W+$$) AS new_fields,
  CASE WHEN NOT hides_old AND regexp_replace(tops.body, $$\mreturn\s+(old|coalesce\s*\([\w\s,]*\))\s*;$$, '', 'gi') !~* $$\mold\M(?!"?\s*\.\s*"?\w)$$
    THEN ARRAY(SELECT field[1] FROM regexp_matches(lower(tops.body), $$\mold"?\s*\.\s*"?(\w+)$$, 'g') field) END AS old_fields
FROM tops JOIN whole USING (top) CROSS JOIN concat_ws(' ', 'SELECT', whole.body, parsed, whole.arguments) text, LATERAL (
  SELECT ARRAY(SELECT named[1] FROM regexp_matches(lower(whole.body), $$\mupdate\s+(?:only\s+)?(?:[\w"]+\.)?"?(\w+)$$, 'g') named),
    ARRAY(SELECT named[1] FROM regexp_matches(whole.body,
      $$\m(?:(?:insert|merge)\s+into|update|delete\s+from|truncate(?:\s+table)?)\s+(?:only\s+)?((?:"[^"]*"|[\w.])+)$$, 'gi') named)
) written (updated_tables, targets), LATERAL (
  -- A view has its own names for the columns, and may read any row to find those that it changes.
  SELECT EXISTS (SELECT FROM pg_class WHERE relkind = 'v' AND oid >= 16384 AND lower(relname COLLATE "default") = ANY (updated_tables))
) viewed (updates_view), LATERAL (
  SELECT CASE WHEN is_blind AND NOT updates_view THEN
    concat_ws(' ', 'SELECT', regexp_replace(whole.body, $$\mupdate\s+(only\s+)?[\w."]+$$, '', 'gi'), parsed,
      CASE WHEN whole.body !~* $$\mupdate\s+[\w."]*[%']$$ THEN whole.arguments END)
  ELSE text END) reading (text_without_counters)
ORDER BY name
