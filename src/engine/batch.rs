//! Changes the rows of one claimed batch, stepping around those that resist.
//!
//! Results come in two layers. The inner error is trouble with the whole table or rule, and leaves
//! the transaction able to record it. The outer error does not.

mod emptying;
mod felling;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use felling::Felled;

use super::Engine;
use crate::error::Result;
use crate::pg::catalog::{self, Leaf};
use crate::pg::{Address, Bounds, Fault, Keys, Param, Sql, Tx, sql, with_keys};
use crate::plan::Rule;
use crate::sql::change;
use crate::store::batches::{Batch, Next};
use crate::store::progress::{Hold, Obstacle, Path, Tally};

/// A row that is alone cannot be halved, so it gets longer.
pub const SINGLE_ROW_BOUND: Duration = Duration::from_secs(15);
/// The first try takes no locks beforehand, which would double its cost, and gives way at once.
const YIELD_AFTER: Duration = Duration::from_millis(2);
/// Past 64 subtransactions in one transaction, every snapshot on the server gets slower.
const MOST_SUBTRANSACTIONS: usize = 24;
const SUPPRESSED: &str = "a trigger or rule on the table suppresses the change";

pub struct Worker<'a> {
    engine: &'a Engine,
    tx: &'a Tx,
    rule: &'a Rule,
    leaf: Leaf,
    statement_bound: Duration,
    /// The most rows that this transaction may change.
    most: i64,
    chasing: bool,
}

/// Rows whose parents are absent, each with its key.
type Doomed<'a> = [(Address, &'a [&'a str])];

impl<'a> Worker<'a> {
    /// `None` if the leaf no longer belongs to the rule's table.
    pub async fn open(
        engine: &'a Engine,
        tx: &'a Tx,
        rule: &'a Rule,
        leaf: i64,
        statement_bound: Duration,
        most: i64,
        chasing: bool,
    ) -> Result<Result<Option<Self>>> {
        let leaf = tx.attempt(catalog::lock_leaf(tx, &rule.table, leaf)).await?;
        Ok(leaf.map(|leaf| Some(Self { engine, tx, rule, leaf: leaf?, statement_bound, most, chasing })))
    }

    /// Takes the batch's next rows.
    pub async fn work(&self, batch: &mut Batch) -> Result<Result<Next>> {
        let cascade = self.rule.cascade.as_deref();
        let most = cascade.map_or(self.most, |_| self.engine.sizes.tops(self.rule, 0, self.most));
        let (keys, first) = (Keys(std::mem::take(&mut batch.keys)), batch.taken as usize);
        let (keys, left) = (keys.rows(), batch.addresses.len().saturating_sub(first));
        // Equal shares, so that no sliver is left over for a transaction of its own.
        let share = left.div_ceil(left.div_ceil(most as usize).max(1));
        let rows: Vec<_> = batch
            .addresses
            .iter()
            .enumerate()
            .skip(first)
            .take(share)
            .map(|(index, &at)| (at, keys.get(index)))
            .collect();
        let distinct = Keys::distinct(self.rule.key.len(), rows.iter().map(|row| row.1));
        let present = match self.present(&distinct).await? {
            Ok(present) => present,
            Err(error) => return Ok(Err(error)),
        };
        let present = present.rows();
        let present: HashSet<&[&str]> = present.iter().collect();

        let (started, target, tally) = (Instant::now(), self.engine.config.batch_time, &mut Tally::default());
        let (mut rest, mut step) = (rows.as_slice(), batch.step.map_or(share, |step| step as usize));
        let (mut lock_first, mut table_is_sound, mut subtransactions) = (false, false, 0);
        while !rest.is_empty() && subtransactions < MOST_SUBTRANSACTIONS {
            let (part, after) = rest.split_at(step.clamp(1, rest.len()));
            let doomed: Vec<_> =
                part.iter().copied().filter(|row| present.is_empty() || !present.contains(row.1)).collect();
            let known_keys = (doomed.len() == rows.len()).then_some(&distinct);
            let (tried, room_for_one) =
                (Instant::now(), if cascade.is_some() { self.engine.sizes.most_for_one(self.rule) } else { 0 });
            let result = self.tx.attempt(self.change(&doomed, known_keys, lock_first)).await?;
            if result.as_ref().err().is_none_or(|error| error.is(Fault::TooSlow))
                && !doomed.is_empty()
                && cascade.is_none()
            {
                self.engine.sizes.observe(self.rule, doomed.len() as i64, tried.elapsed(), target);
            }
            match result {
                Ok(Felled::All(outcome)) => {
                    tally.missed += doomed.len() as i64 - outcome.changed;
                    tally.add(outcome);
                    // A cascade has used up an unknown share of the transaction's rows.
                    (step, subtransactions) =
                        (part.len() * 2, if cascade.is_some() { MOST_SUBTRANSACTIONS } else { subtransactions + 1 });
                }
                Ok(Felled::TooMany) => {
                    step = part.len().div_ceil(4);
                    continue;
                }
                Ok(Felled::Below(outcome)) => {
                    tally.add(outcome);
                    if let (Some(cascade), &[(top, key)]) = (cascade, doomed.as_slice()) {
                        let (keys, path) = (Keys::from_rows(key.len(), [key]), Path { top, turns: Vec::new() });
                        let _only_a_shortcut = self.tx.attempt(self.branch_out(cascade, batch, &keys, &path)).await?;
                    }
                    step = 1;
                    break;
                }
                Err(error)
                    if error.is(Fault::TooSlow)
                        && part.len() == 1
                        && self.engine.sizes.most_for_one(self.rule) < room_for_one =>
                {
                    break;
                }
                Err(error) if !lock_first && (error.is(Fault::Locked) || error.is(Fault::Conflict)) => {
                    lock_first = true;
                    continue;
                }
                Err(error) => {
                    // A statement that fails with no rows at all would be halved in vain.
                    if !table_is_sound && let Err(error) = self.tx.attempt(self.apply(&[], &distinct)).await? {
                        return Ok(Err(error));
                    }
                    table_is_sound = true;
                    step = part.len() / if error.is(Fault::TooSlow) { 8 } else { 2 };
                    match part.len() {
                        1 if error.is(Fault::Conflict) => tally.missed += 1,
                        1 => tally.resist(1, Obstacle::from(&error)),
                        _ if started.elapsed() > target => break,
                        _ => continue,
                    }
                }
            }
            tally.spared += (part.len() - doomed.len()) as i64;
            batch.taken += part.len() as i64;
            rest = after;
            if started.elapsed() > target {
                break;
            }
        }
        // Sparing a row costs nothing, so a parent that is back does not drain at the batch's pace.
        while !present.is_empty() && rest.is_empty() && present.contains(keys.get(batch.taken as usize)) {
            (batch.taken, tally.spared) = (batch.taken + 1, tally.spared + 1);
        }
        batch.tally.0.add(std::mem::take(tally));
        batch.step = (!rest.is_empty()).then_some(step as i64);
        Ok(Ok(if (batch.taken as usize) < batch.addresses.len() {
            Next::Staged
        } else if batch.may_chase && batch.tally.0.missed > 0 {
            Next::Chasing
        } else {
            Next::Done
        }))
    }

    /// Finds and locks rows that were not at their addresses, then changes them where they are now.
    pub async fn chase(&self, batch: &mut Batch) -> Result<Result<Next>> {
        let keys = Keys(std::mem::take(&mut batch.keys));
        let keys = Keys::distinct(keys.width(), keys.rows().iter()).literals();
        let (addresses, tally) = (batch.addresses.as_slice(), &mut batch.tally.0);
        let limit = tally
            .missed
            .min(self.rule.cascade.as_ref().map_or(self.most, |_| self.engine.sizes.tops(self.rule, 0, self.most)));
        let find_and_change = async {
            self.bound(self.statement_bound, Bounds::USUAL.lock).await?;
            let params = with_keys(&[&addresses], &keys);
            let mut found = self.lock(change::lock_moved(self.rule, &self.leaf, limit, false), &params).await?;
            if found.0.is_empty() {
                // A row that is updated all the time is almost never free, so queue for one.
                found = self.lock(change::lock_moved(self.rule, &self.leaf, 1, true), &params).await?;
            }
            self.change_locked(&found.0, &found.1).await
        };
        match self.tx.attempt(find_and_change).await? {
            Ok(outcome) => {
                tally.missed -= outcome.changed + outcome.spared + outcome.resisted;
                tally.add(outcome);
            }
            Err(error) => tally.resist(0, Obstacle::from(&error)),
        }
        Ok(Ok(Next::Done))
    }

    async fn change_locked(&self, addresses: &[Address], keys: &Keys) -> Result<Tally> {
        if addresses.is_empty() {
            return Ok(Tally::default());
        }
        // A lock that was waited for tested subqueries as they were before. A row that no longer
        // meets the rule must not be taken for one that resists.
        let statement = change::lock_addresses(self.rule, &self.leaf);
        let (addresses, keys) = &self.lock(statement, &with_keys(&[&addresses], &keys.literals())).await?;
        if addresses.is_empty() {
            return Ok(Tally::default());
        }
        let (present, rows) = (self.engine.present(self.tx, self.rule, keys).await?, keys.rows());
        let doomed = addresses.iter().enumerate().filter(|(index, _)| !present.contains(index));
        let mut doomed: Vec<_> = doomed.map(|(index, &address)| (address, rows.get(index))).collect();
        let mut tally = loop {
            match self.change(&doomed, None, true).await? {
                Felled::TooMany => doomed.truncate(doomed.len().div_ceil(4)),
                Felled::Below(tally) => return Ok(tally),
                Felled::All(tally) => break Tally { spared: present.len() as i64, ..tally },
            }
        };
        if tally.changed < doomed.len() as i64 {
            tally.resist(doomed.len() as i64 - tally.changed, Obstacle { hold: Hold::Error, cause: SUPPRESSED.into() });
        }
        Ok(tally)
    }

    /// Those of `keys` whose parents exist again.
    async fn present(&self, keys: &Keys) -> Result<Result<Keys>> {
        if self.rule.parents().is_empty() {
            return Ok(Ok(Keys::default()));
        }
        let positions = self.tx.attempt(self.engine.present(self.tx, self.rule, keys)).await?;
        Ok(positions.map(|positions| {
            let rows = if positions.is_empty() { None } else { Some(keys.rows()) };
            Keys::from_rows(
                keys.width(),
                rows.iter().flat_map(|rows| positions.iter().map(|&position| rows.get(position))),
            )
        }))
    }

    /// `keys` are those of `rows`, if the caller has them at hand.
    async fn change(&self, rows: &Doomed<'_>, keys: Option<&Keys>, lock_first: bool) -> Result<Felled> {
        let gathered = keys.is_none().then(|| Keys::distinct(self.rule.key.len(), rows.iter().map(|row| row.1)));
        let Some(keys) = keys.or(gathered.as_ref()).filter(|_| !rows.is_empty()) else {
            return Ok(Felled::All(Tally::default()));
        };
        let mut addresses: Vec<Address> = rows.iter().map(|row| row.0).collect();
        let time = if rows.len() == 1 { self.statement_bound.max(SINGLE_ROW_BOUND) } else { self.statement_bound };
        self.bound(time, if lock_first { Bounds::USUAL.lock / 4 } else { YIELD_AFTER }).await?;
        if lock_first {
            let statement = change::lock_addresses(self.rule, &self.leaf);
            addresses = self.lock(statement, &with_keys(&[&addresses], &keys.literals())).await?.0;
        }
        let changed = match &self.rule.cascade {
            Some(cascade) => self.fell_own(cascade, &addresses, keys, rows.len() == 1).await?,
            None => Felled::All(Tally { changed: self.apply(&addresses, keys).await?, ..Tally::default() }),
        };
        self.bound(Bounds::USUAL.statement, Bounds::USUAL.lock).await.map(|()| changed)
    }

    async fn apply(&self, addresses: &[Address], keys: &Keys) -> Result<i64> {
        self.tx.execute(change::at_addresses(self.rule, &self.leaf), &with_keys(&[&addresses], &keys.literals())).await
    }

    async fn lock(&self, statement: Sql, params: &[&dyn Param]) -> Result<(Vec<Address>, Keys)> {
        let (addresses, keys) = self.tx.one(statement, params).await?;
        Ok((addresses, Keys(keys)))
    }

    async fn bound(&self, statement: Duration, lock: Duration) -> Result<()> {
        let (statement, lock) = (statement.as_millis(), lock.as_millis());
        self.tx
            .run(sql!("SET LOCAL statement_timeout = {statement}; SET LOCAL lock_timeout = {lock}", statement, lock))
            .await
    }
}
