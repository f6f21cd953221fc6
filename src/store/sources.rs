//! The captured keys of parent tables, and the triggers that pgsweep made.

use serde::Deserialize;

use crate::error::Result;
use crate::pg::catalog::Table;
use crate::pg::{Sql, TableName, Tx, sql};

#[derive(Clone, Debug, Deserialize)]
pub struct Source {
    pub name: String,
    pub parent: i64,
    pub columns: Vec<String>,
    pub numbers: Vec<i64>,
    /// Empty if GitLab captures it.
    pub function: String,
    /// What the last audit saw.
    pub audited: Option<serde_json::Value>,
}

/// A trigger whose function is pgsweep's, and which is not a partition's clone.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct OwnTrigger {
    pub name: String,
    pub table: TableName,
    pub oid: i64,
    pub function: String,
    pub per_row: bool,
    pub on_truncate: bool,
    pub fires: bool,
    pub arguments: Vec<String>,
    /// The table is another role's.
    pub foreign: bool,
}

pub async fn all(tx: &Tx) -> Result<Vec<Source>> {
    let statement =
        "SELECT to_jsonb(s) || jsonb_build_object('parent', parent::oid::int8) FROM pgsweep.sources s ORDER BY name";
    tx.documents(statement, &[]).await
}

/// What a trigger does with the application's deletes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    CaptureKeys,
    KeepRows,
}

pub async fn triggers(tx: &Tx, purpose: Purpose) -> Result<Vec<OwnTrigger>> {
    let statement = r"SELECT jsonb_build_object('name', tgname, 'oid', c.oid::int8, 'function', proname,
          'table', jsonb_build_object('schema', nspname, 'name', relname), 'fires', tgenabled IN ('O', 'A'),
          'per_row', tgtype & 1 <> 0, 'on_truncate', tgtype & 32 <> 0, 'foreign', NOT pg_has_role(relowner, 'USAGE'),
          'arguments', ARRAY(SELECT convert_from(decode(argument, 'escape'), getdatabaseencoding())
                             FROM string_to_table(encode(tgargs, 'escape'), E'\\000') argument WHERE argument <> ''))
        FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid JOIN pg_class c ON c.oid = tgrelid JOIN pg_namespace n ON n.oid = relnamespace
        WHERE pronamespace = to_regnamespace('pgsweep') AND (proname = 'keep_deleted') = $1 AND tgparentid = 0
        ORDER BY nspname, relname, tgname";
    tx.documents(statement, &[&(purpose == Purpose::KeepRows)]).await
}

impl Source {
    pub fn is_gitlab(&self) -> bool {
        self.function.is_empty()
    }

    /// Whether it is this key of this table, perhaps from before its columns were renamed.
    pub fn captures(&self, table: &Table, columns: &[String], gitlab: bool) -> bool {
        let same = |(old, new): (&String, &String)| old == new || table.column(old).is_none();
        let numbers = columns.iter().map(|name| table.column(name).map_or(0, |column| column.number));
        self.parent == table.oid
            && self.is_gitlab() == gitlab
            && (self.columns == columns
                || (numbers.eq(self.numbers.iter().copied()) && self.columns.iter().zip(columns).all(same)))
    }
}

impl OwnTrigger {
    /// For when all of the function's triggers go. Only a table's owner may drop a trigger, but the
    /// function's owner takes it along.
    pub fn final_drop_statement(&self) -> Sql {
        if self.foreign { drop_function(&self.function, true) } else { self.drop_statement() }
    }

    /// A PL/pgSQL fragment that spares a trigger of the same name that is not pgsweep's.
    pub fn drop_statement(&self) -> Sql {
        sql!(
            "IF EXISTS (SELECT FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = to_regclass({table_name}) \
             AND tgname = {name_text} AND pronamespace = to_regnamespace('pgsweep')) THEN\n  \
             DROP TRIGGER {name} ON {table};\nEND IF;",
            table_name = Sql::literal(self.table.sql().as_str()),
            name_text = Sql::literal(&self.name),
            name = Sql::ident(&self.name),
            table = self.table.sql()
        )
    }
}

pub fn drop_function(name: &str, with_triggers: bool) -> Sql {
    let cascade = Sql::from(if with_triggers { " CASCADE" } else { "" });
    sql!("DROP FUNCTION IF EXISTS pgsweep.{name}(){cascade};", name = Sql::ident(name), cascade)
}

pub fn register(name: &str, parent: &Table, columns: &[String], function: &str, keep_pending: bool) -> Sql {
    let numbers = columns.iter().filter_map(|name| parent.column(name)).map(|column| sql!("{n}", n = column.number));
    sql!(
        "INSERT INTO pgsweep.sources (name, parent, columns, numbers, function, keep_pending)\n  \
         VALUES ({name}, {parent}, {columns}, ARRAY[{numbers}], {function}, {keep_pending})\n  \
         ON CONFLICT (name) DO UPDATE SET (parent, columns, numbers, function, keep_pending) =\n    \
         (excluded.parent, excluded.columns, excluded.numbers, excluded.function, excluded.keep_pending);",
        name = Sql::literal(name),
        parent = Sql::literal(parent.sql().as_str()),
        columns = Sql::text_array(columns),
        numbers = Sql::list(numbers),
        function = Sql::literal(function),
        keep_pending = Sql::from(if keep_pending { "true" } else { "false" })
    )
}

/// Lets GitLab's records that were left pending be swept again, by the links as they are now.
pub const RECONSIDER_BORROWED: &str =
    "DELETE FROM pgsweep.borrowed b WHERE NOT EXISTS (SELECT FROM pgsweep.sweeps WHERE run = b.run);";

/// Discards the source with its queue.
pub fn retire(name: &str) -> Sql {
    let name = Sql::literal(name);
    let clear = |table| sql!("DELETE FROM pgsweep.{table} WHERE source = {name};", table = Sql::from(table), name);
    let queue = Sql::join(["deleted", "sweeps", "gaps"].map(clear), "\n");
    sql!("{queue}\nDELETE FROM pgsweep.sources WHERE name = {name};", queue, name)
}

/// Stores what an audit saw, unless another audit came first.
pub async fn save_audit(tx: &Tx, source: &Source, seen: &serde_json::Value) -> Result<bool> {
    let statement = "UPDATE pgsweep.sources SET audited = $2 WHERE name = $1 AND coalesce(audited, 'null') = $3";
    Ok(tx.execute(statement, &[&source.name, seen, &source.audited.clone().unwrap_or_default()]).await? > 0)
}
