//! Lists a tree's roots in bounded pieces, and freezes their keys.

use crate::engine::Pacer;
use crate::engine::cascade::{Listing, Row};
use crate::engine::scan::Rows;
use crate::error::Result;
use crate::pg::{Database, Keys, Sql, with_keys};
use crate::plan::{Rule, Tree};
use crate::sql::cascade as statements;
use crate::store::roots;
use crate::store::sweeps::{self, KeyBuffer};

pub enum RootRows {
    /// The keysets of a run that is being resumed.
    Frozen(Vec<String>),
    Matching(Rows),
}

impl RootRows {
    /// `rule` is the tree's own.
    pub async fn next(&mut self, database: &Database, rule: &Rule, outputs: &[Sql]) -> Result<Option<Vec<Row>>> {
        let run = match self {
            Self::Matching(rows) => return rows.next(outputs).await,
            Self::Frozen(runs) => runs.pop(),
        };
        let Some(run) = run else { return Ok(None) };
        let tx = database.begin().await?;
        let Some(keys) = sweeps::keyset(&tx, &run).await? else { return Ok(Some(Vec::new())) };
        let statement = statements::rows_by_index(rule, i64::MAX, outputs);
        Ok(Some(Listing::read(&tx, statement, &with_keys(&[], &keys.literals())).await?.rows))
    }
}

/// Returns the first of the keysets.
pub async fn freeze(pacer: &Pacer, rule: &Rule, tree: &Tree) -> Result<String> {
    let database = pacer.database();
    let outputs: Vec<Sql> = rule.key.iter().map(|column| column.sql()).collect();
    let mut buffer = KeyBuffer::new(outputs.len());
    let mut head = None::<String>;
    // First the whole table, and then the rows that moved while it was read.
    let mut reading = Some(Rows::find(pacer, &tree.roots, &outputs).await?);
    while let Some(mut rows) = reading {
        while let Some(found) = rows.next(&outputs).await? {
            if let Some(keys) = buffer.push(Keys::from_rows(outputs.len(), found.iter().map(|row| &*row.cells))) {
                let tx = database.begin().await?;
                head = Some(roots::freeze(&tx, rule, &keys, head.as_deref()).await?);
                tx.commit().await?;
            }
        }
        reading = rows.moved().await?;
    }
    let tx = database.begin().await?;
    rule.verify_names(&tx).await?;
    let first = roots::freeze(&tx, rule, &buffer.take(), head.as_deref()).await?;
    tx.commit().await.map(|()| first)
}
