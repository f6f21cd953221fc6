//! Statements that turn real keys into links and back.

use crate::pg::catalog::{ForeignKey, Table};
use crate::pg::{Sql, TableName, sql};

/// A block that does nothing if the key is there.
pub fn add_key(table: &TableName, parent: &Table, name: &str, definition: &Sql, comment: Option<&str>) -> Sql {
    let (table, ident) = (table.sql(), Sql::ident(name));
    let comment = comment.map(|text| {
        sql!("\n  COMMENT ON CONSTRAINT {ident} ON {table} IS {text};", ident, table, text = Sql::literal(text))
    });
    sql!(
        "IF NOT EXISTS (SELECT FROM pg_constraint WHERE conname = {name}\n    \
         AND conrelid = {child}::regclass AND confrelid = {parent}::regclass) THEN\n  \
         ALTER TABLE {table} ADD CONSTRAINT {ident}\n    {definition};{comment}\nEND IF;",
        name = Sql::literal(name),
        child = Sql::literal(table.as_str()),
        parent = Sql::literal(parent.sql().as_str()),
        table,
        ident,
        definition,
        comment = comment.unwrap_or_default()
    )
}

pub fn validate_key(table: &TableName, name: &str) -> Sql {
    sql!("ALTER TABLE {table} VALIDATE CONSTRAINT {name};", table = table.sql(), name = Sql::ident(name))
}

pub fn drop_key(key: &ForeignKey) -> Sql {
    let (table, name) = (key.child_name.sql(), Sql::ident(&key.name));
    sql!("ALTER TABLE {table} DROP CONSTRAINT IF EXISTS {name};", table, name)
}
