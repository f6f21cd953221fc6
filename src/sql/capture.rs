//! The triggers on a parent table, and their function. This code runs inside the application's
//! `DELETE`, so it reads none of pgsweep's rows, opens no subtransaction and never raises.

use crate::pg::catalog::{Column, Kind, Member, Table};
use crate::pg::{Sql, sql};
use crate::plan::prints_plainly;

const KEYS_PER_RECORD: usize = 1000;
const LONGEST_NAME: usize = 63;

/// One set of key columns, and the name that its keys are queued under.
pub struct Source<'a> {
    pub name: &'a str,
    pub columns: Vec<&'a Column>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    DeleteStatement,
    DeleteRow,
    Truncate,
}

/// The triggers that `member` of a tracked `table` needs of its own.
pub fn events(table: &Table, member: &Member) -> Vec<Event> {
    let mut events = vec![Event::Truncate];
    if member.oid == table.oid || table.kind != Kind::Partitioned {
        events.insert(0, delete_event(table));
    }
    events
}

/// A statement trigger is far cheaper, but fires only for the table that the statement names.
pub fn delete_event(table: &Table) -> Event {
    let alone = table.kind == Kind::Plain && !table.has_ancestor && table.members.len() == 1;
    if alone { Event::DeleteStatement } else { Event::DeleteRow }
}

pub fn trigger_name(table: &Table, event: Event) -> String {
    let suffix = if event == Event::Truncate { "_loose_fk_truncate" } else { "_loose_fk_trigger" };
    let kept = table.name.floor_char_boundary(LONGEST_NAME - suffix.len());
    format!("{}{suffix}", &table.name[..kept])
}

/// Creates the trigger unless it is there, under whatever name.
pub fn create_trigger(table: &Table, member: &Member, event: Event, function: &str) -> Sql {
    let (bits, clause) = match event {
        Event::DeleteStatement => {
            (8, sql!("DELETE ON {on} REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT", on = member.sql()))
        }
        Event::DeleteRow => (9, sql!("DELETE ON {on} FOR EACH ROW", on = member.sql())),
        Event::Truncate => (32_usize, sql!("TRUNCATE ON {on} FOR EACH STATEMENT", on = member.sql())),
    };
    let function = sql!("pgsweep.{function}()", function = Sql::ident(function));
    sql!(
        "IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {on}::regclass AND tgtype = {bits} \
         AND tgfoid = {function_name}::regprocedure) THEN\n  \
         CREATE TRIGGER {name} AFTER {clause} EXECUTE FUNCTION {function};\nEND IF;",
        on = Sql::literal(member.sql().as_str()),
        bits,
        function_name = Sql::literal(function.as_str()),
        name = Sql::ident(&trigger_name(table, event)),
        clause,
        function
    )
}

pub fn function(name: &str, sources: &[Source<'_>]) -> Sql {
    let gap = |source: &Source<'_>| {
        sql!(
            "INSERT INTO pgsweep.gaps (source, reason) VALUES ({source}, format('TRUNCATE emptied %s', TG_RELID::regclass));",
            source = Sql::literal(source.name)
        )
    };
    let body = sql!(
        "#variable_conflict use_variable\nBEGIN\nIF TG_OP = 'TRUNCATE' THEN\n  {gaps}\n  RETURN NULL;\nEND IF;\n{captures}\nRETURN NULL;\nEND",
        gaps = Sql::join(sources.iter().map(gap), "\n  "),
        captures = Sql::join(sources.iter().map(capture), "\n")
    );
    // Each setting costs every delete a little, so only keys whose text depends on them get them.
    let plain = sources.iter().flat_map(|source| &source.columns).all(|column| prints_plainly(column));
    let settings = " SET DateStyle = 'ISO, YMD' SET TimeZone = 'UTC' SET IntervalStyle = iso_8601 \
                    SET extra_float_digits = 3 SET bytea_output = hex";
    sql!(
        "CREATE OR REPLACE FUNCTION pgsweep.{name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER\n\
         SET search_path = pg_catalog, pg_temp{settings} AS {body};\n\
         REVOKE ALL ON FUNCTION pgsweep.{name}() FROM PUBLIC;",
        name = Sql::ident(name),
        settings = Sql::from(if plain { "" } else { settings }),
        body = body.dollar_quoted()
    )
}

/// Cached plans while the columns stand where they stood; otherwise a statement built on the spot.
fn capture(source: &Source<'_>) -> Sql {
    let columns = || source.columns.iter();
    // Unlike a query on pg_attribute, this sees a rename that is newer than the snapshot.
    let unchanged = columns().map(|column| {
        sql!(
            "(pg_identify_object_as_address('pg_class'::regclass, TG_RELID, {number})).object_names[3] = {name}",
            number = column.number,
            name = Sql::literal(&column.name)
        )
    });
    // `format`, because a cast to text could run a user's function as the definer.
    let arrays = columns().map(|column| sql!("format('%s', array_agg(gone.{name}))", name = column.sql()));
    let insert = sql!(
        "INSERT INTO pgsweep.deleted (source, size, keys)\n  SELECT {source}, count(*), ARRAY[{arrays}]",
        source = Sql::literal(source.name),
        arrays = Sql::list(arrays)
    );
    let key = Sql::list(columns().map(|column| sql!("gone.{name}", name = column.sql())));
    let rows = sql!("FROM old_rows gone WHERE ({key}) IS NOT NULL", key);
    sql!(
        "IF TG_LEVEL = 'STATEMENT' AND {unchanged} THEN\n  \
           {insert}\n  FROM (SELECT {key} {rows} LIMIT {most} + 1) gone HAVING count(*) BETWEEN 1 AND {most};\n  \
           IF NOT FOUND THEN\n  \
           {insert}\n  FROM (SELECT {key}, (row_number() OVER () - 1) / {most} AS pgsweep_part {rows}) gone \
           GROUP BY gone.pgsweep_part;\n  END IF;\n\
         ELSE\n  \
           EXECUTE pgsweep.capture_statement(TG_RELID, TG_LEVEL, {source}, {names}, ARRAY[{numbers}]::int2[]) USING OLD;\n\
         END IF;",
        unchanged = Sql::all(unchanged),
        insert,
        key,
        rows,
        most = KEYS_PER_RECORD,
        source = Sql::literal(source.name),
        names = Sql::text_array(columns().map(|column| &column.name)),
        numbers = Sql::list(columns().map(|column| sql!("{number}", number = column.number)))
    )
}
