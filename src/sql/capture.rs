//! The triggers on a parent table, and their function. This code runs inside the application's
//! `DELETE`, so it reads none of pgsweep's rows, opens no subtransaction and never raises.

use crate::pg::catalog::{Column, Kind, Member, Table};
use crate::pg::{Sql, sql, stem_before};
use crate::plan::prints_plainly;

const KEYS_PER_RECORD: usize = 1000;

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
    format!("{}{suffix}", stem_before(&table.name, suffix))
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
    let function = sql!("pgsweep.{function}", function = Sql::ident(function));
    // The function tells the common case by its having no argument, which is the cheapest test there is.
    let argument = Sql::from(if event == Event::DeleteStatement { "" } else { "'other'" });
    sql!(
        "IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {on}::regclass AND tgtype = {bits} \
         AND tgfoid = {function_name}::regprocedure) THEN\n  \
         CREATE TRIGGER {name} AFTER {clause} EXECUTE FUNCTION {function}({argument});\nEND IF;",
        on = Sql::literal(member.sql().as_str()),
        bits,
        function_name = Sql::literal(&format!("{function}()")),
        argument,
        name = Sql::ident(&trigger_name(table, event)),
        clause,
        function
    )
}

pub fn enable_trigger(member: &Member, name: &str) -> Sql {
    sql!("ALTER TABLE {table} ENABLE TRIGGER {name};", table = member.sql(), name = Sql::ident(name))
}

pub fn function(name: &str, sources: &[Source<'_>]) -> Sql {
    let captures = Sql::join(sources.iter().map(capture), "\n");
    let body = sql!(
        "#variable_conflict use_column\nDECLARE pgsweep_queued int8;\nBEGIN\n{captures}\nRETURN NULL;\nEND",
        captures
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

/// Cached plans while the columns keep their names; otherwise a statement built on the spot.
fn capture(source: &Source<'_>) -> Sql {
    let names = || source.columns.iter().map(|column| column.sql());
    let key: Vec<Sql> = names().map(|name| sql!("gone.{name}", name)).collect();
    // A name that `old_rows` has lost falls through to a NULL of the outer query. That queues nothing, where
    // naming the column outright would fail, and it costs a delete less than any look at the catalog.
    let rows = sql!(
        "FROM (SELECT {nulls}) lost, LATERAL (SELECT {names} FROM old_rows) gone WHERE ({key}) IS NOT NULL",
        nulls = Sql::list(names().map(|name| sql!("NULL::int AS {name}", name))),
        names = Sql::list(names()),
        key = Sql::list(key.clone())
    );
    // `concat`, because a cast to text could run a user's function as the definer.
    let literals = |each: fn(&Sql) -> Sql| Sql::list(key.iter().map(each));
    let (column, value) = match key.as_slice() {
        [only] => (sql!("key"), sql!("concat({only})", only)),
        _ => (sql!("keys"), sql!("ARRAY[{all}]", all = literals(|key| sql!("concat(ARRAY[{key}])", key)))),
    };
    // Most statements delete one row, and an aggregate would double their cost.
    sql!(
        "IF TG_NARGS = 0 THEN\n  \
           INSERT INTO pgsweep.deleted (source, {column}) SELECT {source}, {value} {rows} LIMIT 2;\n  \
           GET DIAGNOSTICS pgsweep_queued = ROW_COUNT;\n\
         END IF;\n\
         IF pgsweep_queued = 1 THEN\n\
         ELSIF pgsweep_queued = 2 THEN\n  \
           INSERT INTO pgsweep.deleted (source, size, keys) SELECT {source}, count(*), ARRAY[{arrays}]\n  \
           FROM (SELECT {key}, row_number() OVER () / {most} AS pgsweep_part {rows} OFFSET 2) gone \
           GROUP BY gone.pgsweep_part;\n\
         ELSIF TG_NARGS > 0 OR ({unchanged}) IS NOT TRUE THEN\n  \
           EXECUTE pgsweep.capture_statement(TG_RELID, TG_OP, TG_LEVEL, {source}, {names}, ARRAY[{numbers}]::int2[]) USING OLD;\n\
         END IF;",
        unchanged = Sql::all(source.columns.iter().map(|column| has_its_name(&sql!("TG_RELID"), column))),
        column,
        value,
        rows,
        arrays = literals(|key| sql!("concat(array_agg({key}))", key)),
        key = Sql::list(key.clone()),
        most = KEYS_PER_RECORD,
        source = Sql::literal(source.name),
        names = Sql::text_array(source.columns.iter().map(|column| &column.name)),
        numbers = Sql::list(source.columns.iter().map(|column| sql!("{number}", number = column.number)))
    )
}

/// Unlike a query on `pg_attribute`, this sees a rename that is newer than the snapshot.
pub(super) fn has_its_name(relation: &Sql, column: &Column) -> Sql {
    sql!(
        "(pg_identify_object_as_address('pg_class'::regclass, {relation}, {number})).object_names[3] = {name}",
        relation,
        number = column.number,
        name = Sql::literal(&column.name)
    )
}
