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

    /// The relations that this transaction may have changed, by any trigger or key, and those that it may have truncated.
    pub async fn written(tx: &Tx) -> Result<(Vec<i64>, Vec<i64>)> {
        let statement = "SELECT coalesce(array_agg(relation::int8), '{}'), \
                           coalesce(array_agg(relation::int8) FILTER (WHERE mode = 'AccessExclusiveLock'), '{}') \
                         FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation' \
                           AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')";
        tx.one(statement, &[]).await
    }
}

/// The relations, and all that they are partitions or inheritance children of.
pub async fn with_ancestors(tx: &Tx, relations: &[i64]) -> Result<Vec<i64>> {
    let statement = "WITH RECURSIVE family (oid) AS ( \
                       SELECT unnest($1)::oid UNION SELECT inhparent FROM family JOIN pg_inherits ON inhrelid = oid) \
                     SELECT oid::int8 FROM family";
    tx.column(statement, &[&relations]).await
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
