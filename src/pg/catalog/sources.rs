//! Which tables a user's expression may read. It errs towards too many.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::pg::Tx;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sources {
    /// It has no subquery, and calls no function of the user's.
    OwnRow,
    /// With their partitions.
    Tables(BTreeSet<i64>),
    /// It builds statements as it runs.
    Unknown,
}

impl Sources {
    pub fn include(&self, relation: i64) -> bool {
        match self {
            Self::OwnRow => false,
            Self::Tables(tables) => tables.contains(&relation),
            Self::Unknown => true,
        }
    }

    /// The relations that this transaction may have changed, by any trigger or key.
    pub async fn written(tx: &Tx) -> Result<Vec<i64>> {
        let statement = "SELECT relation::int8 FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation' \
                         AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')";
        tx.column(statement, &[]).await
    }
}

pub async fn sources(tx: &Tx, expression: &str) -> Result<Sources> {
    let (has_queries, is_dynamic, tables): (bool, bool, Vec<i64>) =
        tx.one(include_str!("sources.sql"), &[&expression]).await?;
    Ok(match (has_queries, is_dynamic) {
        (_, true) => Sources::Unknown,
        (true, false) => Sources::Tables(tables.into_iter().collect()),
        (false, false) => Sources::OwnRow,
    })
}
