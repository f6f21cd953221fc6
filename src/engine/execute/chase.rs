//! Finds and locks rows that were not at their addresses, then changes them where they are now.

use super::attempt::{Doomed, Outcome};
use super::staged::Staged;
use super::survivors::suppressed;
use super::{Executor, Locking, locking};
use crate::engine::scan;
use crate::engine::scan::step_size::Setback;
use crate::error::Result;
use crate::job::tally::{Obstacle, Tally};
use crate::pg::{Address, Bounds, Keys, with_keys};
use crate::sql::change::lock_moved;
use crate::store::batches::{Batch, BatchState};

impl Executor<'_> {
    pub(super) async fn chase(&self, batch: &mut Batch) -> Result<BatchState> {
        let keys = Keys(std::mem::take(&mut batch.keys));
        let keys = Keys::distinct(keys.width(), keys.rows().iter());
        let tally = &mut batch.tally.0;
        let limit = tally.missed.min(self.own_row_limit());
        let find_and_change = async {
            let find = self.find_and_lock(&batch.addresses, &keys, limit);
            let (addresses, keys) = scan::testing_many(self.tx, self.rule, find).await?;
            self.change_locked(&addresses, &keys).await
        };
        match self.tx.savepoint(find_and_change).await {
            Ok(Outcome::Done(done)) => {
                tally.missed -= done.changed + done.spared + done.resisted;
                tally.add(done);
            }
            Ok(Outcome::DescendantsDeleted(done, _)) => {
                tally.add(done);
                return Ok(BatchState::Chasing);
            }
            Ok(Outcome::Checking | Outcome::TooMany) => return Ok(BatchState::Chasing),
            Err(error) if error.ends_transaction() => return Err(error),
            Err(error) => tally.resist(0, self.obstacle(&error)),
        }
        Ok(BatchState::Done)
    }

    async fn find_and_lock(&self, staged: &[Address], keys: &Keys, limit: i64) -> Result<(Vec<Address>, Keys)> {
        let wait = Bounds::USUAL.lock.min(self.tx.deadlock_timeout() / 4);
        self.tx.queue(locking::set_timeouts(self.statement_bound, wait));
        let literals = keys.literals();
        let params = with_keys(&[&staged], &literals);
        let mut found = self.lock(lock_moved(self.rule, self.leaf, limit, false), &params).await?;
        if found.0.is_empty() {
            // A row that is updated all the time is almost never free, so queue for one. Nothing is held meanwhile.
            found = self.lock(lock_moved(self.rule, self.leaf, 1, true), &params).await?;
        }
        if found.0.is_empty() {
            return Ok(found);
        }
        // A lock that was waited for tested subqueries as they were before. A row that no longer
        // meets the rule must not be taken for one that resists.
        self.lock_at(&found.0, &found.1).await
    }

    /// At READ COMMITTED only a lock keeps a row where it was found, so descendants are locked too.
    async fn change_locked(&self, addresses: &[Address], keys: &Keys) -> Result<Outcome> {
        if addresses.is_empty() {
            return Ok(Outcome::Done(Tally::default()));
        }
        let returned = self.engine.present(self.tx, self.rule, keys).await?;
        let keys = keys.rows();
        let rows = addresses.iter().enumerate().filter(|(index, _)| !returned.contains(index));
        let mut rows: Vec<Staged<'_>> = rows.map(|(index, &address)| (address, keys.get(index))).collect();
        let doomed: Vec<Address> = rows.iter().map(|row| row.0).collect();
        rows.truncate(self.rows_that_fit(&doomed).await?);
        let mut tally = loop {
            let addresses: Vec<Address> = rows.iter().map(|row| row.0).collect();
            let doomed = Doomed { addresses: &addresses, keys: &self.keys_of(&rows), is_single_row: rows.len() == 1 };
            match self.for_attempt(Locking::NoWait, rows.len()).change_rows(doomed).await? {
                Outcome::TooMany => rows.truncate(Setback::TooMany.smaller(rows.len())),
                Outcome::Done(tally) => break tally,
                unfinished => return Ok(unfinished),
            }
        };
        tally.spared = returned.len() as i64;
        let unchanged = rows.len() as i64 - tally.changed - tally.resisted;
        if unchanged > 0 {
            tally.resist(unchanged, Obstacle::from(&suppressed(&self.rule.table)));
        }
        Ok(Outcome::Done(tally))
    }
}
