//! What the tables should hold. The application notes each row that it writes in a ledger, in the same statement,
//! and pgsweep never touches a ledger. A row is `optional` if its parent was gone for a while and came back.

use super::{cascades, mail};
use crate::support::Session;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Errors {
    pub wrong_rows: i64,
    pub orphans: i64,
    /// Purged rows that are not in the archive exactly once, and archived rows that were not purged.
    pub misarchived: i64,
    /// Rows that a trigger wrote wrongly, twice or not at all.
    pub wrong_receipts: i64,
    pub miscounts: Vec<String>,
    pub failed_statements: Vec<String>,
}

fn table(name: &str, rest: &str) -> String {
    format!(
        "CREATE TABLE {name} (id bigint NOT NULL, parent_id bigint, touched int NOT NULL DEFAULT 0) {rest};
         CREATE INDEX ON {name} (parent_id);
         CREATE TABLE {name}_ledger (id bigint PRIMARY KEY, parent_id bigint, optional bool NOT NULL DEFAULT false);
         CREATE INDEX ON {name}_ledger (parent_id);"
    )
}

pub fn keyed(name: &str) -> String {
    format!("{} ALTER TABLE {name} ADD PRIMARY KEY (id);", table(name, ""))
}

pub fn main_schema() -> String {
    format!("CREATE TABLE projects (id bigint PRIMARY KEY); {}", keyed("issues"))
}

pub fn ci_schema() -> String {
    format!(
        "{} {} CREATE INDEX ON builds (id);
         CREATE TABLE builds_0 PARTITION OF builds FOR VALUES IN (0);
         CREATE TABLE builds_1 PARTITION OF builds FOR VALUES IN (1);
         CREATE TABLE old_logs (id bigint, parent_id bigint); {}",
        ["pipelines", "runners", "logs"].map(keyed).concat(),
        table("builds", "PARTITION BY LIST ((touched % 2))"),
        cascades::SCHEMA
    )
}

/// Inserts the rows of a query that the ledger lacks, so it is safe to repeat.
pub fn insert(table: &str, rows: &str) -> String {
    format!(
        "WITH new AS (INSERT INTO {table}_ledger (id, parent_id) {rows} ON CONFLICT DO NOTHING RETURNING id, parent_id)
         INSERT INTO {table} TABLE new"
    )
}

pub fn reparent(table: &str, condition: &str, parent: i64) -> String {
    format!(
        "WITH moved AS (UPDATE {table} SET parent_id = {parent} WHERE {condition} RETURNING id)
         UPDATE {table}_ledger SET parent_id = {parent}, optional = false WHERE id IN (TABLE moved)"
    )
}

/// Counts the rows that must be there, under parents that meet `alive`, and are not.
pub fn lost(table: &str, alive: &str) -> String {
    format!(
        "SELECT count(*) FROM {table}_ledger l WHERE parent_id {alive} AND NOT optional
         AND NOT EXISTS (SELECT FROM {table} t WHERE t.id = l.id AND t.parent_id = l.parent_id)"
    )
}

pub fn check(main: &Session, ci: &Session) -> Errors {
    let projects = format!("= ANY ('{}'::bigint[])", main.text("SELECT ARRAY(TABLE projects)"));
    let mut errors = Errors::default();
    for (db, table, alive) in [
        (main, "issues", projects.as_str()),
        (ci, "pipelines", &projects),
        (ci, "runners", &projects),
        (ci, "builds", "IN (SELECT id FROM pipelines)"),
        (ci, "artifacts", "IN (SELECT id FROM pipelines)"),
        (ci, "logs", ">= 0"),
        (ci, "mail", "> 0"),
    ] {
        errors.wrong_rows += db.number(&lost(table, alive));
        errors.orphans += db.count(&format!("{table} WHERE NOT (parent_id {alive}) AND parent_id IS NOT NULL"));
    }
    errors.wrong_rows += ci.count("runners_ledger") - ci.count("runners");
    errors.wrong_rows += cascades::mistreated(ci);
    errors.wrong_receipts = mail::wrong_receipts(ci);
    let (purged, archived) = ("SELECT id FROM logs_ledger WHERE parent_id < 0", "SELECT id FROM old_logs");
    errors.misarchived =
        ci.count(&format!("(({purged} EXCEPT ALL {archived}) UNION ALL ({archived} EXCEPT ALL {purged})) d"));
    errors
}
