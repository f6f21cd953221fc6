//! Notes what became of rows that were chosen before any went, so that their run can tell whether some have stayed.

use super::Executor;
use super::transaction::for_rows_as_staged;
use crate::engine::cascade::Listing;
use crate::engine::scan;
use crate::error::Result;
use crate::pg::{Keys, with_keys};
use crate::plan::Selection;
use crate::sql::cascade::{rows_at_addresses, rows_by_index};
use crate::sql::condition::unmatched;
use crate::store::batches::Batch;
use crate::store::roots;

impl Executor<'_> {
    /// For a batch that this transaction has taken from the row `first` on.
    pub(super) async fn account_for_chosen(&self, batch: &mut Batch, keys: &Keys, first: usize) -> Result<()> {
        match self.rule.selection() {
            Selection::Frozen(_) => self.note_gone_roots(batch, keys, first).await,
            Selection::StagedFirst if batch.tally.0.left_rows() => self.count_unmatched(batch, first).await,
            _ => Ok(()),
        }
    }

    async fn note_gone_roots(&self, batch: &Batch, keys: &Keys, first: usize) -> Result<()> {
        let deleted = batch.tally.0.changed;
        let Some(keyset) = self.job.keyset.as_ref().filter(|_| deleted > 0) else {
            return Ok(());
        };
        let mut gone = Keys::from_rows(keys.width(), keys.rows().iter().take(batch.taken as usize).skip(first));
        if deleted < gone.count() as i64 {
            let outputs: Vec<_> = self.rule.key.iter().map(|column| column.sql()).collect();
            let statement = rows_by_index(&self.rule.by_key_alone(), i64::MAX, &outputs);
            let left = Listing::read(self.tx, statement, &with_keys(&[], &gone.literals())).await?.rows;
            gone = gone.without(&Keys::from_rows(keys.width(), left.iter().map(|row| &*row.cells)));
        }
        roots::note_gone(self.tx, self.rule, keyset, &gone).await
    }

    async fn count_unmatched(&self, batch: &mut Batch, first: usize) -> Result<()> {
        let rule = for_rows_as_staged(self.tx, &unmatched(self.rule), batch).await?;
        let addresses = batch.addresses.get(first..batch.taken as usize).unwrap_or_default();
        self.tx.queue(self.usual_timeouts());
        let list = async { Listing::read(self.tx, rows_at_addresses(&rule, self.leaf, &[]), &[&addresses]).await };
        let listing = self.tx.attempt(scan::testing_many(self.tx, self.rule, list)).await?;
        let tally = &mut batch.tally.0;
        // If the condition fails or times out, any row that is unaccounted for may have stayed.
        let at_most = (addresses.len() as i64 - tally.changed - tally.resisted).max(0);
        tally.unmatched += listing.map_or(at_most, |listing| listing.rows.len() as i64);
        Ok(())
    }
}
