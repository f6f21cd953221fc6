//! Finds a rule's rows: by index where that reads fewer pages, and page by page where it does not.
//!
//! A job's crawl stages what it finds, with [`Staging`]. Previews, counts and orphan searches only read,
//! with [`Rows`] and [`Walk`]. All move through a table with the cursor in `pages`.

pub mod access;
mod choice;
mod estimate;
pub mod groups;
pub mod holds;
mod listing;
pub mod moves;
pub mod pages;
pub mod partitions;
pub mod ranges;
mod rows;
mod staging;
pub mod step_size;
mod walk;
mod wide;
mod witnesses;

use std::time::Duration;

pub use estimate::{rule_rows, table_rows};
pub use listing::{Listing, Row};
pub use rows::Rows;
pub(super) use staging::Staging;
pub use walk::{Slice, Walk};

use crate::error::Result;
use crate::pg::{Database, Tx};
use crate::plan::Rule;

/// For a statement that has to see the whole table in one snapshot, and so cannot be cut into slices.
pub const LONGEST_STATEMENT: Duration = Duration::from_secs(15);
/// A table of no more pages than this is read in one statement.
pub const FIRST_STRIDE: i64 = 2048;
/// With many keys and a LIMIT, the planner would gamble on a sequential scan.
pub const PREFER_INDEX: &str = "SET LOCAL enable_seqscan = off";
/// Each statement pays a fixed cost anew, so a rule that has one reads this many times more pages.
const FIXED_COST_FACTOR: u32 = 8;
/// A condition may call a function that writes, and a rollback does not undo everything.
const READ_ONLY: &str = "SET TRANSACTION READ ONLY";
const MOST_BY_INDEX: i64 = 100_000;

/// Cutting one array into very many batches costs more than crawling again.
pub fn most_by_index(rule: &Rule) -> i64 {
    (rule.batch_size * 5000).min(MOST_BY_INDEX)
}

/// Runs `work` with plain index scans only. A skewed table tempts the planner into reading all of it for
/// each key, and a bitmap scan reads all its index entries before a LIMIT can stop it.
pub async fn by_index<T>(tx: &Tx, work: impl Future<Output = Result<T>>) -> Result<T> {
    // Left on, these would slow PostgreSQL's own key checks.
    let after = "SET LOCAL enable_seqscan TO DEFAULT; SET LOCAL enable_bitmapscan TO DEFAULT";
    tx.between("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off", work, after).await
}

/// Runs `work`, which tests the rule on many rows by address. The planner takes them for a few, and could
/// compare each with every row of a costly subquery.
pub async fn testing_many<T>(tx: &Tx, rule: &Rule, work: impl Future<Output = Result<T>>) -> Result<T> {
    if !rule.has_fixed_cost {
        return work.await;
    }
    tx.between("SET LOCAL enable_nestloop = off", work, "SET LOCAL enable_nestloop TO DEFAULT").await
}

async fn begin_read_only(database: &Database) -> Result<Tx> {
    let tx = database.begin().await?;
    tx.queue(READ_ONLY);
    Ok(tx)
}
