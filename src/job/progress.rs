//! How far a pass has come: where its crawl is, and where it stands with its guard.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Where a pass stands with its rule's guard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clearance {
    /// There is no guard, or the job is approved.
    #[default]
    Free,
    /// No batch is taken until all rows are staged, and under a guard counted.
    Pending,
    /// The job has an allowance for them.
    Granted,
}

/// What a pass would change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Count {
    /// Cascaded ones included.
    pub rows: i64,
    pub own_rows: i64,
    /// Otherwise there are at least so many.
    pub is_exact: bool,
    /// Keys of a link's parents, or of a purge's rows.
    pub sample: Vec<String>,
}

/// A place in a table. Leaves are read in oid order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PageCursor {
    pub leaf: i64,
    pub page: i64,
    /// Pages per statement.
    pub stride: i64,
    /// Each leaf's oid and filenode when the reading began.
    pub files: Vec<(i64, i64)>,
    pub span: Option<ReadingSpan>,
    /// Some pages were staged unread, so the reading lasts until the last batch.
    pub has_ranges: bool,
    /// The rule's own triggers or cascades may update the table meanwhile.
    pub moves_own_rows: bool,
}

/// When a table was read, for telling afterwards whether it was written meanwhile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadingSpan {
    pub began_at: Timestamp,
    pub ended_at: Timestamp,
    /// The oldest transaction that was running at the start.
    pub oldest_xid: i64,
    /// The server's count of rows ever inserted into the table or updated in it, at the start.
    pub writes: i64,
}

/// A place among a job's keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyCursor {
    pub done: usize,
    /// Keys per statement.
    pub stride: usize,
}

/// A place among the groups of `keep_newest`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupCursor {
    /// The last value of the first `per` column that has been read.
    pub after: Option<String>,
    /// Rows per statement.
    pub stride: i64,
}

/// What the addresses of a pass are good for, where nothing else tells its rows from others that meet the condition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// Each leaf's oid and filenode when the crawl began.
    pub files: Vec<(i64, i64)>,
    /// A row that this transaction or a later one wrote is not one that was staged.
    pub next_xid: i64,
}
