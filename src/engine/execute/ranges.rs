//! Deletes all of the rule's rows on a range of pages, which no crawl has read.
//!
//! A range is only a shortcut. At any trouble it is rolled back and its rows are staged by address, where
//! they can be told apart.

use std::ops::Range;
use std::time::Instant;

use super::change::Change;
use super::{Executor, Locking};
use crate::engine::scan::ranges::pages_at_once;
use crate::error::{Error, Result};
use crate::job::tally::{Tally, all_rows};
use crate::sql::crawl;
use crate::store::batches::{self, Batch, BatchState};

impl Executor<'_> {
    pub(super) async fn work_on_range(&self, batch: &mut Batch) -> Result<BatchState> {
        let pages = batch.pages();
        let (page_count, rows_left) = (pages.end - pages.start, batch.size - batch.taken);
        let count = match self.can_use_range().await? {
            true => pages_at_once(page_count, rows_left, self.own_row_limit()),
            false => None,
        };
        let Some(count) = count else { return self.stage_addresses(batch, &pages).await };
        let (part, rest) = (pages.start..pages.start + count, pages.start + count..pages.end);
        let expected = rows_left * count / page_count;
        let Ok(tally) = self.tx.attempt(self.delete_range(&part, expected)).await? else {
            return self.stage_addresses(batch, &pages).await;
        };
        batch.tally.0.add(tally);
        batch.taken += expected;
        if rest.is_empty() {
            return Ok(BatchState::Done);
        }
        batches::shorten_range(self.tx, batch, &rest).await.map(|()| BatchState::Range)
    }

    /// The rule may have been planned again since the range was staged.
    async fn can_use_range(&self) -> Result<bool> {
        Ok(self.rule.can_go_by_range()
            && self.locking == Locking::Optimistic
            && !self.toasted_leaves().await?.contains(&self.leaf.oid))
    }

    async fn delete_range(&self, pages: &Range<i64>, expected: i64) -> Result<Tally> {
        let started = Instant::now();
        let tables = self.apply(Change::OnPages { pages }).await;
        // Pages take time to read even if their rows turn out to stay.
        self.observe(
            tables.as_ref().map_or(expected, |tables| all_rows(tables).max(expected)) as usize,
            started,
            &tables,
        );
        let tables = tables?;
        let changed = all_rows(&tables);
        if changed > self.own_row_limit() {
            return Err(Error::rejected("the pages hold more rows than a batch may change"));
        }
        Ok(Tally { changed, tables, ..Tally::default() })
    }

    async fn stage_addresses(&self, batch: &mut Batch, pages: &Range<i64>) -> Result<BatchState> {
        self.tx.queue(self.usual_timeouts());
        let statement = crawl::slice(self.rule, self.leaf, pages);
        if self.tx.attempt(self.tx.value::<i64>(statement, &[&self.job.id])).await?.is_err() {
            // The next pass uses no ranges, and its scan gets around a slow page or a row that raises an error.
            batch.tally.0.missed += (batch.size - batch.taken).max(1);
        }
        Ok(BatchState::Done)
    }
}
