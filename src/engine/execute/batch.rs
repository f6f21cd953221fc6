//! Changes the next rows of a batch, stepping around those that resist.
//!
//! Rows are tried a few at a time, each such part under a savepoint. One that fails is halved until the bad row is alone.
//! But a trigger may refuse only because a part splits rows that belong together, so first they are tried all at once.

use std::collections::HashSet;
use std::time::Instant;

use super::attempt::{Doomed, Outcome};
use super::change::{Below, Change};
use super::staged::{Staged, leave_only};
use super::{Executor, Locking};
use crate::engine::scan::step_size::Setback;
use crate::error::{Error, Fault, Result};
use crate::job::tally::{Hold, Obstacle, Tally};
use crate::pg::{Address, Keys};
use crate::plan::Selection;
use crate::sql::change::lock_untested;
use crate::sql::keep;
use crate::store::batches::{self, Batch, BatchState};

/// Past 64 subtransactions in one transaction, every snapshot on the server gets slower.
const MOST_PARTS: usize = 24;

/// How far one transaction has come through its share of a batch.
struct Progress<'a> {
    rest: &'a [Staged<'a>],
    part_size: usize,
    locking: Locking,
    parts_done: usize,
    empty_statement_succeeded: bool,
    gives_up_at: GivesUpAt,
}

/// The failures of a part that end the work, rather than the search for the bad row.
#[derive(Clone, Copy)]
enum GivesUpAt {
    Nothing,
    /// What a trigger may have raised.
    Refusal,
    Anything,
}

impl GivesUpAt {
    fn covers(self, error: &Error) -> bool {
        match self {
            Self::Nothing => false,
            Self::Refusal => error.is(Fault::Rejected) || error.is(Fault::Data),
            Self::Anything => true,
        }
    }
}

#[derive(PartialEq, Eq)]
enum Then {
    /// The part is dealt with.
    Advance,
    /// The same, and its cascade has used up an unknown share of the transaction's rows.
    AdvanceAndStop,
    TryAgain,
    /// The rest is for another transaction.
    Stop,
    /// The part has failed, and is left as it was.
    GiveUp,
}

impl Executor<'_> {
    pub(super) async fn work_on_rows(&self, batch: &mut Batch, has_resisted: bool) -> Result<BatchState> {
        let keys = Keys(std::mem::take(&mut batch.keys));
        // Rows that go apart may make each other stop meeting the condition, and so end unlike one DELETE.
        let goes_together = self.rule.live_condition().is_some() && !matches!(self.rule.selection(), Selection::Live);
        if goes_together && batch.taken == 0 && batch.part_size.is_none() && self.try_all(batch, &keys).await? {
            self.account_for_chosen(batch, &keys, 0).await?;
            return Ok(next_state(batch));
        }
        let share =
            |batch: &Batch| if self.rule.has_fixed_cost { self.admitted_rows as usize } else { self.share(batch) };
        let is_first_failure = !has_resisted && batch.part_size.is_none();
        let may_be_split = self.rule.sets_off_code() && is_first_failure && batch.size - batch.taken > 1;
        let gives_up_at = if may_be_split { GivesUpAt::Refusal } else { GivesUpAt::Nothing };
        let first = batch.taken as usize;
        if !self.work_on_next(batch, &keys, share(batch), gives_up_at).await? && !self.try_all(batch, &keys).await? {
            self.work_on_next(batch, &keys, share(batch), GivesUpAt::Nothing).await?;
        }
        self.account_for_chosen(batch, &keys, first).await?;
        Ok(next_state(batch))
    }

    /// Tries as many rows at once as a transaction may ever change.
    async fn try_all(&self, batch: &mut Batch, keys: &Keys) -> Result<bool> {
        let most = self.rule.batch_size;
        let all = Self { admitted_rows: most, row_limit: most, ..*self };
        all.work_on_next(batch, keys, self.within_a_chunk(most) as usize, GivesUpAt::Anything).await
    }

    /// Takes up to `wanted` of the batch's rows. Returns `false` if it gave up.
    async fn work_on_next(
        &self,
        batch: &mut Batch,
        keys: &Keys,
        wanted: usize,
        gives_up_at: GivesUpAt,
    ) -> Result<bool> {
        let keys = keys.rows();
        let rest = batch.addresses.get(batch.taken as usize..).unwrap_or_default();
        let fitting = self.rows_that_fit(&rest[..wanted.min(rest.len())]).await?;
        let addresses = batch.addresses.iter().enumerate().skip(batch.taken as usize).take(fitting);
        let mut rows: Vec<Staged<'_>> = addresses.map(|(index, &address)| (address, keys.get(index))).collect();
        if !self.tx.has_one_snapshot() {
            self.hold_in_place(&mut rows).await?;
        }
        let distinct = self.keys_of(&rows);
        let returned = self.returned_parents(&distinct).await?;
        let returned = returned.rows();
        let returned: HashSet<&[&str]> = returned.iter().collect();

        let unranked = self.rule.ranking.is_some().then(|| self.rule.without_ranking());
        let bare = self.rule.has_fixed_cost.then(|| self.rule.without_condition());
        let mut executor = *self;
        if let Some(unranked) = &unranked {
            executor = executor.rank_once(&mut rows, batch, unranked).await?.unwrap_or(executor);
        }
        if let Some(bare) = &bare {
            executor = executor.test_once(&mut rows, bare).await?.unwrap_or(executor);
        }
        if !executor.work_in_parts(batch, &rows, &distinct, &returned, gives_up_at).await? {
            return Ok(false);
        }
        // Sparing a row costs nothing, so a parent that is back does not drain at the batch's pace.
        while batch.part_size.is_none() && returned.contains(keys.get(batch.taken as usize)) {
            batch.taken += 1;
            batch.tally.0.spared += 1;
        }
        Ok(true)
    }

    /// So that what is found out about the rows from here on is not applied to others that have taken their addresses.
    async fn hold_in_place(&self, rows: &mut [Staged<'_>]) -> Result<()> {
        let addresses: Vec<Address> = rows.iter().map(|row| row.0).collect();
        let (locked, _) = self.tx.savepoint(self.lock(lock_untested(self.rule, self.leaf), &[&addresses])).await?;
        leave_only(rows, locked);
        Ok(())
    }

    /// Under a fixed cost, a transaction takes more rows than are known to fit its time, and lets its parts grow.
    fn largest_part(&self) -> usize {
        if !self.full_rule.has_fixed_cost {
            return usize::MAX;
        }
        let row_limit = self.admitted_rows.min(self.engine.sizes.get(self.rule));
        Self { row_limit, ..*self }.own_row_limit() as usize
    }

    /// `distinct` are the keys of `rows`. Returns `false` if it gave up.
    async fn work_in_parts(
        &self,
        batch: &mut Batch,
        rows: &[Staged<'_>],
        distinct: &Keys,
        returned: &HashSet<&[&str]>,
        gives_up_at: GivesUpAt,
    ) -> Result<bool> {
        let started = Instant::now();
        let part_size = batch.part_size.map_or(rows.len(), |size| size as usize);
        let mut progress = Progress {
            rest: rows,
            part_size,
            locking: self.locking,
            parts_done: 0,
            empty_statement_succeeded: false,
            gives_up_at,
        };
        while !progress.rest.is_empty() && progress.parts_done < MOST_PARTS {
            let size = progress.part_size.min(self.largest_part()).clamp(1, progress.rest.len());
            let (part, after) = progress.rest.split_at(size);
            progress.part_size = part.len();
            let doomed: Vec<_> =
                part.iter().copied().filter(|row| returned.is_empty() || !returned.contains(row.1)).collect();
            let own_keys = (doomed.len() < rows.len()).then(|| self.keys_of(&doomed));
            let addresses: Vec<Address> = doomed.iter().map(|row| row.0).collect();
            let doomed = Doomed {
                addresses: &addresses,
                keys: own_keys.as_ref().unwrap_or(distinct),
                is_single_row: part.len() == 1,
            };
            let locking = progress.locking;
            let then = self.try_part(batch, doomed, &mut progress).await?;
            match then {
                Then::Advance | Then::AdvanceAndStop => {
                    batch.tally.0.spared += (part.len() - addresses.len()) as i64;
                    batch.taken += part.len() as i64;
                    progress.rest = after;
                }
                // The next transaction would not remember to take more care.
                Then::TryAgain if progress.locking > locking => continue,
                Then::TryAgain => {}
                Then::Stop => break,
                Then::GiveUp => return Ok(false),
            }
            if then == Then::AdvanceAndStop || started.elapsed() > self.batch_time {
                break;
            }
        }
        batch.part_size = (!progress.rest.is_empty()).then_some(progress.part_size as i64);
        Ok(true)
    }

    async fn try_part(&self, batch: &mut Batch, doomed: Doomed<'_>, progress: &mut Progress<'_>) -> Result<Then> {
        let cascade_limit = self.engine.sizes.max_cascade_rows(self.rule);
        let executor = self.for_attempt(progress.locking, progress.part_size);
        match self.tx.savepoint(executor.change_rows(doomed)).await {
            Ok(Outcome::Done(tally)) => {
                batch.tally.0.missed += doomed.addresses.len() as i64 - tally.changed - tally.resisted;
                batch.tally.0.add(tally);
                progress.part_size *= 2;
                progress.parts_done += 1;
                Ok(if self.rule.cascade.is_some() { Then::AdvanceAndStop } else { Then::Advance })
            }
            Ok(Outcome::TooMany) => {
                progress.part_size = Setback::TooMany.smaller(progress.part_size);
                Ok(Then::TryAgain)
            }
            Ok(Outcome::Checking) => Ok(Then::Stop),
            Ok(Outcome::DescendantsDeleted(tally, address)) => {
                batch.tally.0.add(tally);
                if doomed.addresses == [address] {
                    self.stage_branches(batch, doomed.keys, address).await?;
                } else {
                    // Its descendants' triggers update it, so workers that shared them would only collide.
                    self.tx.savepoint(batches::move_next_row(self.tx, batch, address)).await?;
                }
                Ok(Then::Stop)
            }
            Err(error) if error.ends_transaction() => Err(error),
            Err(error) if let Some(locking) = executor.locking.after(&error) => {
                progress.locking = locking;
                Ok(Then::TryAgain)
            }
            // The row has just turned out too large to go with its cascade, so next time its descendants go first.
            Err(error)
                if error.is(Fault::TooSlow)
                    && doomed.is_single_row
                    && self.engine.sizes.max_cascade_rows(self.rule) < cascade_limit =>
            {
                Ok(Then::Stop)
            }
            Err(error) if progress.gives_up_at.covers(&error) => Ok(Then::GiveUp),
            Err(error) => self.isolate(&mut batch.tally.0, doomed, &error, progress).await,
        }
    }

    /// After a part has failed: tries fewer rows, or sets the one row aside.
    async fn isolate(
        &self,
        tally: &mut Tally,
        doomed: Doomed<'_>,
        error: &Error,
        progress: &mut Progress<'_>,
    ) -> Result<Then> {
        if !progress.empty_statement_succeeded {
            // A statement that fails with no rows at all would be halved in vain. Its triggers must leave no trace.
            let nothing = Change::Own { addresses: &[], keys: doomed.keys, below: Below::default() };
            self.tx.rehearse(self.for_attempt(Locking::NoWait, 0).apply(nothing)).await?;
            progress.empty_statement_succeeded = true;
        }
        progress.part_size = Setback::of(error).smaller(progress.part_size);
        if !doomed.is_single_row {
            return Ok(Then::TryAgain);
        }
        if error.is(Fault::Conflict) {
            tally.missed += 1;
        } else {
            tally.resist(1, self.obstacle(error));
        }
        Ok(Then::Advance)
    }

    /// What it means for the job that a row failed with `error`.
    pub(super) fn obstacle(&self, error: &Error) -> Obstacle {
        let fix = if self.rule.tree().is_some() { "run the command again" } else { "run `pgsweep install`" };
        let mut edges = self.rule.cascade.iter().flat_map(|cascade| &cascade.edges);
        let is_period_key = edges.any(|edge| edge.overlaps && error.to_string().contains(&edge.name));
        match error.is(Fault::Referenced) {
            true if self.rule.options.skip_referenced => Obstacle { hold: Hold::Skipped, cause: error.to_string() },
            true if self.rule.follows_all() && !is_period_key => {
                let cause = format!("{error}; `all` means the keys that were shown, so to follow a newer one, {fix}");
                Obstacle { hold: Hold::Key, cause }
            }
            _ => error.into(),
        }
    }

    /// How many of the rule's rows, with their cascades, are likely to fill the transaction.
    pub(super) fn own_row_limit(&self) -> i64 {
        let limit = match self.rule.cascade {
            Some(_) => self.engine.sizes.roots_per_batch(self.rule, 0, self.row_limit),
            None => self.row_limit,
        };
        self.within_a_chunk(limit)
    }

    fn within_a_chunk(&self, rows: i64) -> i64 {
        if self.job.undo.is_some() { rows.min(keep::MOST_ROWS as i64) } else { rows }
    }

    /// Equal shares, so that no sliver is left over for a transaction of its own.
    pub(super) fn share(&self, batch: &Batch) -> usize {
        let left = (batch.size - batch.taken).max(0) as usize;
        left.div_ceil(left.div_ceil(self.own_row_limit() as usize).max(1))
    }

    pub(super) fn keys_of(&self, rows: &[Staged<'_>]) -> Keys {
        Keys::distinct(self.rule.key.len(), rows.iter().map(|row| row.1))
    }

    /// Those of `keys` whose parents exist again.
    async fn returned_parents(&self, keys: &Keys) -> Result<Keys> {
        if self.rule.parents().is_empty() {
            return Ok(Keys::default());
        }
        let positions = self.tx.savepoint(self.engine.present(self.tx, self.rule, keys)).await?;
        if positions.is_empty() {
            return Ok(Keys::default());
        }
        let rows = keys.rows();
        Ok(Keys::from_rows(keys.width(), positions.iter().map(|&position| rows.get(position))))
    }
}

fn next_state(batch: &Batch) -> BatchState {
    match batch.taken < batch.size {
        true => BatchState::Staged,
        false if batch.may_chase && batch.tally.0.missed > 0 => BatchState::Chasing,
        false => BatchState::Done,
    }
}
