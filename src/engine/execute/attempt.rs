//! One try at changing some of the rule's rows.

use std::time::Instant;

use super::change::{Below, Change};
use super::{Executor, Locking};
use crate::error::{Fault, Result};
use crate::job::tally::{Obstacle, Tally, all_rows};
use crate::pg::{Address, Keys, Param, Sql, with_keys};
use crate::sql::change as statements;

/// What came of trying some rows.
pub enum Outcome {
    /// They are dealt with.
    Done(Tally),
    /// Their cascade does not fit in the batch, and nothing was changed.
    TooMany,
    /// The one row is still being checked, and nothing was changed.
    Checking,
    /// Some of the one row's descendants are gone. It is at this address now.
    DescendantsDeleted(Tally, Address),
}

impl Outcome {
    /// Adds the rows that were left out. After any other outcome than `Done`, they are tried again with the rest.
    fn and(mut self, left_out: Tally) -> Self {
        if let Self::Done(tally) = &mut self {
            tally.add(left_out);
        }
        self
    }
}

/// Some of the rule's rows, whose parents are absent.
#[derive(Clone, Copy)]
pub struct Doomed<'a> {
    pub addresses: &'a [Address],
    pub keys: &'a Keys,
    /// There is no smaller part to try.
    pub is_single_row: bool,
}

impl Executor<'_> {
    /// Locks the rows if need be, leaves out those that others of the table hold, and changes the rest.
    pub(super) async fn change_rows(&self, doomed: Doomed<'_>) -> Result<Outcome> {
        if doomed.addresses.is_empty() {
            return Ok(Outcome::Done(Tally::default()));
        }
        self.tx.queue(self.usual_timeouts());
        let started = Instant::now();
        let outcome = self.change_free_rows(doomed).await;
        // A statement that tests a costly condition says little of the time that a row takes.
        if self.rule.cascade.is_none() && !self.rule.has_fixed_cost {
            self.observe(doomed.addresses.len(), started, &outcome);
        }
        outcome
    }

    async fn change_free_rows(&self, doomed: Doomed<'_>) -> Result<Outcome> {
        let mut addresses = doomed.addresses.to_vec();
        if self.locking != Locking::Optimistic {
            addresses = self.lock_at(&addresses, doomed.keys).await?.0;
        }
        let mut left_out = Tally::default();
        loop {
            let rest = Doomed { addresses: &addresses, ..doomed };
            let refusal = match self.try_change(rest).await {
                Err(error) if !doomed.is_single_row => error,
                outcome => return Ok(outcome?.and(left_out)),
            };
            let refused = match refusal.is(Fault::Protected) && refusal.rows().is_empty() {
                true => self.rows_behind_refusal(rest).await?,
                false => refusal.rows().iter().copied().map(Address::from_number).collect(),
            };
            let before = addresses.len();
            addresses.retain(|address| !refused.contains(address));
            if addresses.len() == before {
                return Err(refusal);
            }
            left_out.resist((before - addresses.len()) as i64, Obstacle::from(&refusal));
        }
    }

    /// What triggers make of a change shows only once it is made, so it has to be undone before the next try.
    async fn try_change(&self, doomed: Doomed<'_>) -> Result<Outcome> {
        let change = self.change_unheld_rows(doomed);
        if self.rule.sets_off_code() { self.tx.savepoint(change).await } else { change.await }
    }

    async fn change_unheld_rows(&self, doomed: Doomed<'_>) -> Result<Outcome> {
        let mut addresses = doomed.addresses.to_vec();
        let held = self.leave_out_held(&mut addresses, doomed.keys).await?;
        let free = Doomed { addresses: &addresses, ..doomed };
        let outcome = match &self.rule.cascade {
            _ if addresses.is_empty() => Outcome::Done(Tally::default()),
            Some(cascade) => self.delete_with_cascade(cascade, free).await?,
            None => {
                self.with_condition().stage_freed(&addresses).await?;
                let tables =
                    self.apply(Change::Own { addresses: &addresses, keys: free.keys, below: Below::default() }).await?;
                Outcome::Done(Tally { changed: all_rows(&tables), tables, ..Tally::default() })
            }
        };
        Ok(outcome.and(held))
    }

    /// Tells the sizer how long some rows took, unless they failed for a reason that says nothing of that.
    pub(super) fn observe<T>(&self, rows: usize, started: Instant, result: &Result<T>) {
        if result.as_ref().err().is_none_or(|error| error.is(Fault::TooSlow)) {
            self.engine.sizes.observe(self.rule, rows as i64, started.elapsed(), self.batch_time);
        }
    }

    /// Locks those of the rows that meet the rule and that no one else has locked.
    pub(super) async fn lock_at(&self, addresses: &[Address], keys: &Keys) -> Result<(Vec<Address>, Keys)> {
        self.lock(statements::lock_addresses(self.rule, self.leaf), &with_keys(&[&addresses], &keys.literals())).await
    }

    pub(super) async fn lock(&self, statement: Sql, params: &[&dyn Param]) -> Result<(Vec<Address>, Keys)> {
        self.note_locks();
        let (addresses, keys) = self.tx.one(statement, params).await?;
        Ok((addresses, Keys(keys)))
    }
}
