//! One step of a job's crawl: finds some rows, and stages their addresses as batches.

use std::borrow::Cow;
use std::ops::Range;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::groups::{self, FEWEST_RANKED};
use super::ranges::{self, SAMPLED_PAGES};
use super::step_size::{Setback, Strides, shorten};
use super::{FIRST_STRIDE, FIXED_COST_FACTOR, LONGEST_STATEMENT, MOST_BY_INDEX, PREFER_INDEX, most_by_index, moves};
use crate::engine::{Engine, keys};
use crate::error::{Error, Fault, Result};
use crate::job::progress::{KeyCursor, Origin, PageCursor};
use crate::job::{Coverage, Fact, History, OnMiss, PagesBecause, Pass, Scan};
use crate::pg::catalog::{self, Leaf};
use crate::pg::{Keys, Literal, Tx, activity, sql, with_keys};
use crate::plan::Rule;
use crate::sql::{crawl, written_since};
use crate::store::{batches, gaps};

/// The fewest keys in a statement. Neighbouring keys go together, because their children may share pages.
pub const KEYS_PER_RUN: usize = 50;
const USUAL_STATEMENT: Duration = Duration::from_secs(3);
const LONGEST_STRIDE: i64 = 16_384;
/// Each statement hashes all the keys anew, so a pool's statements read this many times more pages.
const POOL_FACTOR: u32 = 6;
/// A slice this small on which the condition raises is staged untested, for the executor to find the row.
const MOST_UNTESTED_PAGES: i64 = 8;
/// A condition that has raised for so many rows, and worked for none, is at fault itself.
const MOST_RAISING_ROWS: i64 = 10_000;
/// One statement has no hope of reading more within its time.
const MOST_PAGES_AT_ONCE: i64 = 1_000_000;

pub struct Staging<'a> {
    pub engine: &'a Engine,
    pub tx: &'a Tx,
    pub rule: &'a Rule,
    pub job: i64,
    /// The moment that fixes a purge's cutoff.
    pub as_of: Timestamp,
    pub keys: &'a Keys,
    pub history: &'a mut History,
}

#[derive(Default)]
pub struct Staged {
    pub rows: i64,
    /// The pass needs another step.
    pub has_more: bool,
}

const TRY_AGAIN: Staged = Staged { rows: 0, has_more: true };

impl Staging<'_> {
    /// A failure that cannot be got around halts the pass, which keeps the cause.
    pub async fn step(mut self, pass: &mut Pass) -> Result<Staged> {
        if pass.tally.halted {
            return Ok(Staged::default());
        }
        let tx = self.tx;
        match tx.savepoint(self.stage_verified(pass)).await {
            Err(error) if !error.ends_transaction() => self.recover(pass, &error).await,
            staged => staged,
        }
    }

    /// A function that took a reloaded table for empty would make the pass miss rows.
    async fn stage_verified(&mut self, pass: &mut Pass) -> Result<Staged> {
        let (tx, rule) = (self.tx, self.rule);
        if !rule.has_queries() {
            return self.stage(pass).await;
        }
        let before = pass.clone();
        let staged = rule.rewrites.around(tx, self.stage(pass)).await;
        if rule.may_write
            && staged.is_ok()
            && let Some(table) = catalog::first_written(tx).await?
        {
            return Err(Error::failed(format!(
                "its SQL writes to {table}, and is run more than once for a row; make that function only read"
            )));
        }
        if staged.as_ref().is_err_and(|error| error.is(Fault::Conflict)) {
            *pass = before;
        }
        staged
    }

    async fn stage(&mut self, pass: &mut Pass) -> Result<Staged> {
        if pass.scan == Scan::Undecided && self.stage_partitions().await? {
            pass.scan = Scan::Partitions;
            return Ok(Staged::default());
        }
        let keys = match self.history.knows(Fact::StaleKeys) {
            true => Cow::Owned(keys::refitting(self.tx, &self.rule.key, self.keys).await?),
            false => keys::fitting(self.tx, &self.rule.key, self.keys).await?.keys,
        };
        let leaves = catalog::leaves(self.tx, &self.rule.table).await?;
        pass.table_pages = leaves.iter().map(|leaf| leaf.pages).sum();
        self.bound_statements(pass);
        if pass.scan == Scan::Undecided {
            pass.scan = self.choose(pass, &keys).await?;
            if matches!(pass.scan, Scan::ByPages(PagesBecause::Pooled, _)) {
                // The pool is committed before any page is read, so that a slow slice cannot undo it.
                return Ok(TRY_AGAIN);
            }
        }
        let staged = self.scan(pass, &keys, &leaves).await?;
        if self.rule.stages_first() {
            let files = || leaves.iter().map(|leaf| (leaf.oid, leaf.filenode)).collect();
            let origin = pass.origin.get_or_insert_with(|| Origin { files: files(), next_xid: 0 });
            origin.next_xid = activity::next_xid(self.tx).await?;
        }
        Ok(staged)
    }

    fn bound_statements(&self, pass: &Pass) {
        let needs_one_snapshot = match pass.scan {
            Scan::Undecided => self.may_be_last(pass),
            Scan::MovedSince(_) => true,
            _ => false,
        };
        let is_costly = self.rule.has_fixed_cost || self.rule.ranking.is_some();
        let bound = if needs_one_snapshot || is_costly { LONGEST_STATEMENT } else { USUAL_STATEMENT };
        self.tx.queue(sql!("SET LOCAL statement_timeout = {bound}", bound = bound.as_millis()));
    }

    async fn scan(&mut self, pass: &mut Pass, keys: &Keys, leaves: &[Leaf]) -> Result<Staged> {
        let last = |rows| Staged { rows, has_more: false };
        let on_miss = pass.on_miss;
        match &mut pass.scan {
            Scan::Undecided | Scan::OneStatement => {
                self.in_one_statement(self.rule, keys, &mut pass.coverage).await.map(last)
            }
            Scan::ByKeys(cursor) => self.by_keys(cursor, keys, &mut pass.coverage).await,
            Scan::ByGroups(cursor) => {
                let (rows, is_whole) = groups::stage_share(self.tx, self.rule, self.job, cursor).await?;
                if !is_whole {
                    pass.coverage = Coverage::Partial;
                }
                Ok(Staged { rows, has_more: cursor.after.is_some() })
            }
            Scan::ByPages(because, cursor) => self.by_pages(*because, on_miss, cursor, keys, leaves).await,
            Scan::MovedSince(_) if !self.rule.indexed && pass.table_pages > MOST_PAGES_AT_ONCE => {
                Ok(self.leave_moved_rows())
            }
            Scan::MovedSince(xid) => {
                let rule = self.rule.narrowed(written_since(*xid));
                self.in_one_statement(&rule, keys, &mut pass.coverage).await.map(last)
            }
            Scan::Partitions => Ok(Staged::default()),
        }
    }

    async fn in_one_statement(&self, rule: &Rule, keys: &Keys, coverage: &mut Coverage) -> Result<i64> {
        let keys = self.without_returned(keys).await?;
        let limit = most_by_index(rule);
        let rows = match rule.table.is_wide() {
            true => self.in_one_snapshot(rule, &keys, limit).await?,
            false => self.whole(rule, &keys, limit).await?,
        };
        if rows >= limit {
            *coverage = Coverage::Partial;
        }
        Ok(rows)
    }

    async fn whole(&self, rule: &Rule, keys: &[Literal], limit: i64) -> Result<i64> {
        if rule.indexed {
            self.tx.queue(PREFER_INDEX);
        }
        let has_many_dead = self.history.rows_done > MOST_BY_INDEX || self.history.knows(Fact::Pooled);
        if has_many_dead && self.history.failures == 0 && !rule.key.is_empty() {
            // The index still points at every dead row. A bitmap visits each of their pages once.
            self.tx.queue("SET LOCAL enable_indexscan = off");
        }
        let rows = self.tx.value(crawl::whole(rule, limit), &with_keys(&[&self.job], keys)).await?;
        self.tx.queue("SET LOCAL enable_seqscan TO DEFAULT; SET LOCAL enable_indexscan TO DEFAULT");
        Ok(rows)
    }

    async fn by_keys(&self, cursor: &mut KeyCursor, keys: &Keys, coverage: &mut Coverage) -> Result<Staged> {
        let share = Keys::from_rows(keys.width(), keys.rows().iter().skip(cursor.done).take(cursor.stride));
        let started = Instant::now();
        let rows = self.in_one_statement(self.rule, &share, coverage).await?;
        cursor.done += cursor.stride;
        let longest = (cursor.stride as f64 * 0.7 * most_by_index(self.rule) as f64 / rows as f64) as i64;
        let target = self.short_turn().unwrap_or(self.step_time());
        let strides = Strides { first: KEYS_PER_RUN as i64, longest, target, growth: 4.0 };
        cursor.stride = strides.after(cursor.stride as i64, started.elapsed()) as usize;
        Ok(Staged { rows, has_more: cursor.done < keys.count() })
    }

    /// Reads from the cursor on, across small leaves, until a stride's worth of pages is spent.
    async fn by_pages(
        &self,
        because: PagesBecause,
        on_miss: OnMiss,
        saved: &mut Option<PageCursor>,
        keys: &Keys,
        leaves: &[Leaf],
    ) -> Result<Staged> {
        let is_pooled = because == PagesBecause::Pooled;
        let strides = self.strides(because);
        // After a pass that missed rows, each has to be known by its address.
        let may_use_ranges = self.rule.can_go_by_range() && on_miss == OnMiss::Leave;
        let keys = if is_pooled { None } else { Some(self.without_returned(keys).await?) };
        if saved.is_none() {
            let first = if may_use_ranges { SAMPLED_PAGES } else { strides.first };
            let cursor = saved.insert(PageCursor::at_start(leaves, Strides { first, ..strides }));
            cursor.moves_own_rows = moves::may_update_own_table(self.rule);
            moves::begin_span(self.tx, cursor).await?;
        }
        // The saved one moves only on success, since a failure undoes all that this step staged.
        let mut cursor = saved.clone().unwrap_or_default();
        let started = Instant::now();
        let mut pages_left = cursor.stride;
        let mut leaves_left = self.rule.table.leaves_at_once();
        let mut rows = 0;
        let mut dense_slice = None;
        let keys = keys.as_deref();
        let stage = |leaf, pages: Range<i64>| async move {
            self.stage_slice(leaf, &pages, keys).await.map(|found| (leaf, pages.end - pages.start, found))
        };
        while let Some((leaf, length, found)) = cursor.read(leaves, pages_left, stage).await? {
            rows += found;
            pages_left -= length;
            leaves_left -= 1;
            if may_use_ranges && length >= SAMPLED_PAGES && ranges::suit(found, length, self.rule.batch_size) {
                dense_slice = Some((leaf, length, found));
                break;
            }
            if pages_left == 0 || leaves_left == 0 || started.elapsed() >= strides.target {
                break;
            }
        }
        match dense_slice {
            Some((leaf, SAMPLED_PAGES, found)) => self.stage_ranges(&mut cursor, leaf, found).await?,
            // The average of a longer slice says little of the pages that follow it.
            Some(_) => cursor.stride = SAMPLED_PAGES,
            None if may_use_ranges && cursor.stride == SAMPLED_PAGES => cursor.stride = strides.first,
            None => cursor.stride = strides.after(cursor.stride, started.elapsed()),
        }
        let has_more = cursor.has_more(leaves);
        if !has_more {
            moves::end_span(self.tx, &mut cursor).await?;
        }
        *saved = Some(cursor);
        Ok(Staged { rows, has_more })
    }

    /// The cursor has just passed a sample with so many rows. The step after this one samples again.
    async fn stage_ranges(&self, cursor: &mut PageCursor, leaf: &Leaf, sampled_rows: i64) -> Result<()> {
        let ranges = ranges::cut(cursor.page..leaf.pages, sampled_rows, self.rule.batch_size);
        cursor.stride = SAMPLED_PAGES;
        let Some((last, _)) = ranges.last() else { return Ok(()) };
        cursor.move_past(leaf, last);
        cursor.has_ranges = true;
        batches::stage_ranges(self.tx, self.job, leaf.oid, &ranges).await
    }

    /// With no `keys`, the server reads those of the job's pool.
    async fn stage_slice(&self, leaf: &Leaf, pages: &Range<i64>, keys: Option<&[Literal]>) -> Result<i64> {
        let (tx, rule) = (self.tx, self.rule);
        let Some(keys) = keys else { return tx.value(crawl::pooled_slice(rule, leaf, pages), &[&self.job]).await };
        let params = with_keys(&[&self.job], keys);
        if !rule.may_raise() || pages.end - pages.start > MOST_UNTESTED_PAGES {
            return tx.value(crawl::slice(rule, leaf, pages), &params).await;
        }
        match tx.savepoint(tx.value(crawl::slice(rule, leaf, pages), &params)).await {
            Err(error) if error.is_rejection() => {
                // If it fails for no rows at all, no row is to blame.
                tx.value::<i64>(crawl::slice(rule, leaf, &(0..0)), &params).await?;
                tx.value(crawl::slice(&rule.by_key_alone(), leaf, pages), &params).await
            }
            rows => rows,
        }
    }

    /// Makes the next step one that may succeed, or halts the pass.
    async fn recover(mut self, pass: &mut Pass, error: &Error) -> Result<Staged> {
        let is_pooled = matches!(pass.scan, Scan::ByPages(PagesBecause::Pooled, _));
        let can_go_on = match error.fault() {
            Some(Fault::TooSlow) if matches!(pass.scan, Scan::MovedSince(_)) => return Ok(self.leave_moved_rows()),
            Some(Fault::TooSlow) => narrow(&mut pass.scan, PagesBecause::TimedOut),
            Some(Fault::Conflict) => true,
            Some(Fault::Data) if self.rule.link().is_some() && !is_pooled => self.note_stale_keys().await?,
            _ if error.is_rejection() && self.rule.may_raise() => {
                let always_raises =
                    pass.tally.resisted >= MOST_RAISING_ROWS && pass.tally.changed + pass.tally.missed == 0;
                if always_raises {
                    batches::abandon(self.tx, self.job).await?;
                }
                !always_raises && narrow(&mut pass.scan, PagesBecause::Cheapest)
            }
            _ => false,
        };
        if !can_go_on {
            pass.tally.halt(0, error);
        }
        Ok(Staged { rows: 0, has_more: can_go_on })
    }

    /// Returns whether that is news.
    async fn note_stale_keys(&mut self) -> Result<bool> {
        if !self.history.facts.insert(Fact::StaleKeys) {
            return Ok(false);
        }
        if keys::refitting(self.tx, &self.rule.key, self.keys).await?.count() < self.keys.count() {
            gaps::record_for_rule(self.tx, &self.rule.name, gaps::STALE_KEYS).await?;
        }
        Ok(true)
    }

    fn leave_moved_rows(&mut self) -> Staged {
        self.history.facts.insert(Fact::MovesUnchecked);
        self.history.notes.push(moves::UNCHECKED.into());
        Staged::default()
    }

    /// Once some parents have come back, their children are not staged again.
    async fn without_returned(&self, keys: &Keys) -> Result<Vec<Literal>> {
        match self.history.knows(Fact::ParentsReturned) {
            true => Ok(self.engine.absent(self.tx, self.rule, keys).await?.literals()),
            false => Ok(keys.literals()),
        }
    }

    fn strides(&self, because: PagesBecause) -> Strides {
        let usual = Strides { first: FIRST_STRIDE, longest: LONGEST_STRIDE, target: self.step_time(), growth: 2.0 };
        match because {
            PagesBecause::Pooled => usual.within(self.short_turn()).times(POOL_FACTOR),
            _ if self.rule.has_fixed_cost => usual.times(FIXED_COST_FACTOR),
            _ => usual.within(self.short_turn()),
        }
    }

    pub(super) fn short_turn(&self) -> Option<Duration> {
        self.engine.pacer(self.tx.database()).short_turn()
    }

    fn step_time(&self) -> Duration {
        self.engine.config.batch_time * 2
    }
}

/// Makes the scan's next statement smaller, and returns whether it could.
fn narrow(scan: &mut Scan, because: PagesBecause) -> bool {
    match scan {
        Scan::ByKeys(cursor) if cursor.stride > 1 => cursor.stride = Setback::TooSlow.smaller(cursor.stride),
        Scan::ByGroups(cursor) if cursor.stride > FEWEST_RANKED => return shorten(&mut cursor.stride, FEWEST_RANKED),
        Scan::ByPages(_, cursor) => return cursor.as_mut().is_some_and(|cursor| shorten(&mut cursor.stride, 1)),
        _ => *scan = Scan::ByPages(because, None),
    }
    true
}
