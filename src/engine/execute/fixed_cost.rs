//! A condition such as a window function over a whole table takes as long for one row as for many.
//!
//! So a transaction tests it once, for all the rows that it may get to, and then changes them by address
//! alone. That is as safe as testing it in each statement, because they share one snapshot or are locked.

use std::time::Instant;

use super::Executor;
use super::staged::{Staged, leave_only};
use crate::engine::cascade::Listing;
use crate::engine::scan;
use crate::error::Result;
use crate::pg::Address;
use crate::plan::Rule;
use crate::sql::cascade::rows_at_addresses;

impl<'a> Executor<'a> {
    /// Takes their addresses from the rows that no longer meet the rule, and returns an executor for `bare`,
    /// which is the rule without its condition. `None` if the test fails, as when one row raises an error.
    pub(super) async fn test_once(&self, rows: &mut [Staged<'_>], bare: &'a Rule) -> Result<Option<Self>> {
        let started = Instant::now();
        let addresses: Vec<Address> = rows.iter().map(|row| row.0).collect();
        self.tx.queue(self.usual_timeouts());
        let list = async { Listing::read(self.tx, rows_at_addresses(self.rule, self.leaf, &[]), &[&addresses]).await };
        let Ok(listing) = self.tx.attempt(scan::testing_many(self.tx, self.rule, list)).await? else { return Ok(None) };
        leave_only(rows, listing.rows.iter().map(|row| row.address));
        // The changes may take as long as the test did, while that keeps their locks brief.
        let batch_time = self.batch_time.max(started.elapsed().min(self.tx.deadlock_timeout() / 4));
        Ok(Some(Self { rule: bare, batch_time, ..*self }))
    }

    /// For rows that [`Self::test_once`] has not seen, or whose descendants have gone since.
    pub(super) fn with_condition(&self) -> Self {
        Self { rule: self.full_rule, ..*self }
    }
}
