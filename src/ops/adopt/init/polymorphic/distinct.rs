//! The few different values of a column, without reading a large table whole.

use crate::error::Result;
use crate::pg::Database;
use crate::pg::catalog::{self, Column, Member, Table};
use crate::sql::sample;

/// More than an application has models behind one key.
const MOST_VALUES: i64 = 500;
const SAMPLED_PAGES: f64 = 1000.0;

pub struct Distinct {
    /// As text, sorted, without NULL.
    pub values: Vec<String>,
    pub is_complete: bool,
}

pub async fn read(database: &Database, table: &Table, column: &Column) -> Result<Distinct> {
    // The usual bounds of a transaction include a timeout.
    let tx = database.begin().await?;
    let (rows, is_whole) = if table.leaves().all(|leaf| has_leading_index(leaf, column)) {
        (sample::loose_index_scan(table, column, MOST_VALUES), true)
    } else {
        let pages: i64 = catalog::leaves(&tx, table).await?.iter().map(|leaf| leaf.pages).sum();
        let percent = (100.0 * SAMPLED_PAGES / pages.max(1) as f64).min(100.0);
        (sample::values(table, column, percent), percent >= 100.0)
    };
    let values: Vec<String> = tx.column(sample::distinct(&rows, MOST_VALUES), &[]).await?;
    tx.rollback();
    Ok(Distinct { is_complete: is_whole && (values.len() as i64) < MOST_VALUES, values })
}

fn has_leading_index(leaf: &Member, column: &Column) -> bool {
    leaf.indexes.iter().any(|index| index.predicate_columns.is_none() && index.columns.first() == Some(&column.name))
}
