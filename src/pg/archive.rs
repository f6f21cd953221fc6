//! A user's table that takes copies of deleted rows.

use super::catalog::Stamp;
use super::{Sql, Tx, sql};
use crate::error::Result;

#[derive(Clone, Debug)]
pub struct Archive {
    pub table: Sql,
    pub label: String,
    /// Whether an insert fires a trigger or rule, or calls a function that writes.
    pub runs_code: bool,
    pub names: Vec<String>,
    pub columns: Sql,
    /// Of the columns that it alone has.
    pub defaults: Sql,
    /// Only the rows that meet these are kept.
    pub filters: Vec<Sql>,
    pub stamp: Option<Stamp>,
}

impl Archive {
    /// The table and all below it now, since its trigger may have just made one.
    pub async fn members(&self, tx: &Tx) -> Result<Vec<i64>> {
        let statement = "WITH RECURSIVE tree (oid) AS (SELECT $1::text::regclass::oid \
                         UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = oid) SELECT oid::int8 FROM tree";
        tx.column(statement, &[&self.table.as_str()]).await
    }

    pub fn insert_from(&self, source: &Sql) -> Sql {
        let (table, columns) = (&self.table, &self.columns);
        sql!(
            "INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {source}",
            table,
            columns,
            source
        )
    }
}
