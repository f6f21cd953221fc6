//! Chores beside the jobs. None of them changes a user's row.

pub mod audit;
pub mod expiry;
pub mod partitions;
pub(super) mod resurvey;
pub(super) mod vacuum;
