//! Puts a batch of kept rows back. The first row that cannot return stops the job, since others may depend on it.

use std::time::Instant;

use super::change::Change;
use super::{Executor, Locking};
use crate::error::{Fault, Result};
use crate::job::tally::{ByTable, add_tables, all_rows};
use crate::pg::{Address, catalog};
use crate::sql::kept::{Positions, Returning};
use crate::store::batches::{Batch, BatchState};
use crate::store::kept;

/// A lock that has not been freed after so many tries stops the job.
const MOST_LOCKED_TRIES: i64 = 200;

impl Executor<'_> {
    pub(super) async fn restore(&self, batch: &mut Batch, state: BatchState) -> Result<BatchState> {
        let rest = batch.addresses.get(batch.taken as usize..).unwrap_or_default();
        let size = batch.part_size.map_or(self.share(batch), |size| size as usize);
        let rows = if state == BatchState::RestoringTogether { rest } else { &rest[..size.min(rest.len())] };
        let is_least = state == BatchState::RestoringTogether || rows.len() == 1;
        let executor = self.for_attempt(self.locking.max(Locking::SkipLocked), usize::from(is_least));
        let started = Instant::now();
        let mut restored = self.tx.savepoint(executor.restore_rows(rows)).await;
        if let Some(locking) = restored.as_ref().err().and_then(|error| executor.locking.after(error)) {
            restored = self.tx.savepoint(executor.for_attempt(locking, 0).restore_rows(rows)).await;
        }
        self.observe(rows.len(), started, &restored);
        let tally = &mut batch.tally.0;
        match restored {
            Ok(tables) => {
                tally.changed += all_rows(&tables);
                tally.missed = 0;
                add_tables(&mut tally.tables, &tables);
                batch.taken += rows.len() as i64;
                batch.part_size = batch.part_size.map(|size| size * 2);
            }
            Err(error) if error.ends_transaction() => return Err(error),
            Err(error) if error.is(Fault::Locked) || error.is(Fault::Conflict) => {
                tally.missed += 1;
                if tally.missed > MOST_LOCKED_TRIES {
                    return Err(error);
                }
            }
            Err(error) if is_least => {
                tally.refused.extend(rows);
                return Err(error);
            }
            Err(_) => batch.part_size = Some(rows.len().div_ceil(4) as i64),
        }
        Ok(if batch.taken < batch.size { state } else { BatchState::Done })
    }

    async fn restore_rows(&self, addresses: &[Address]) -> Result<ByTable> {
        self.tx.queue(self.usual_timeouts());
        let mut rows = Vec::new();
        for (shape, positions) in kept::take(self.tx, &Positions::of(addresses)).await? {
            let mapping = self.rule.restore().and_then(|restore| restore.mappings.get(&shape));
            rows.push(Returning { mapping: mapping.ok_or_else(|| catalog::outdated("the undo store"))?, positions });
        }
        if rows.is_empty() {
            return Ok(ByTable::new());
        }
        let tables = self.apply(Change::Restored { rows: &rows }).await?;
        let stamps: Vec<_> = rows.iter().filter_map(|rows| Some(rows.mapping.table.members.first()?.stamp())).collect();
        catalog::verify(self.tx, &stamps).await.map(|()| tables)
    }
}
