//! What other sessions are doing on the server, and what they may have written.

use std::ops::Range;

use jiff::Timestamp;

use super::stats::is_own_session;
use super::{Tx, record, sql};
use crate::error::Result;

record! {
    pub struct Sample {
        pub pgsweep_works: bool,
        pub running: i64,
        pub open: Vec<String>,
        pub next_xid: i64,
        pub commits: Option<i64>,
    }
}

record! {
    pub struct Evidence {
        pub rewritten: bool,
        /// Some transaction that could write has ended since the reading began, in any database.
        pub any_commit: bool,
        /// Counts that the server already has, or that some session may still be holding, show a write.
        pub may_be_written: bool,
    }
}

pub async fn sample(session: &Tx, counts_commits: bool) -> Result<Sample> {
    session.one(sql!(include_str!("load.sql"), is_own = is_own_session()), &[&counts_commits]).await
}

/// The time, the oldest running transaction, and the count of the leaves' writes.
pub async fn start_of_reading(tx: &Tx, leaves: &[i64]) -> Result<(Timestamp, i64, i64)> {
    let statement = "SELECT clock_timestamp(), pg_snapshot_xmin(pg_current_snapshot())::text::int8, \
           coalesce(sum(pg_stat_get_tuples_inserted(leaf::oid) + pg_stat_get_tuples_updated(leaf::oid)), 0)::int8 \
         FROM unnest($1) leaf";
    tx.one(statement, &[&leaves]).await
}

/// `files` are the leaves with their filenodes at the [`start_of_reading`].
pub async fn evidence(
    tx: &Tx,
    files: &[(i64, i64)],
    oldest_xid: i64,
    writes: i64,
    reading: Range<Timestamp>,
) -> Result<Evidence> {
    let (leaves, filenodes): (Vec<i64>, Vec<i64>) = files.iter().copied().unzip();
    let statement = sql!(include_str!("moves.sql"), is_own = is_own_session());
    tx.one(statement, &[&leaves, &filenodes, &oldest_xid, &writes, &reading.start, &reading.end]).await
}

/// Every transaction that has ended has a lower id.
pub async fn next_xid(tx: &Tx) -> Result<i64> {
    tx.value("SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8", &[]).await
}
