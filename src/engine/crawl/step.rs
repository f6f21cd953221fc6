//! One step of one job, in one transaction: finds out what has happened, and tells the state machine.

use std::time::{Duration, Instant};

use super::count::{self, Counted};
use super::newer;
use crate::engine::scan::{self, Staging};
use crate::engine::upkeep::vacuum;
use crate::engine::{Engine, Stage};
use crate::error::Result;
use crate::job::progress::Clearance;
use crate::job::tally::{ByTable, Hold};
use crate::job::verdict::{self, Goal, Moved, Verdict};
use crate::job::{Event, Fact, Job, PagesBecause, Pass, Scan, State};
use crate::pg::{Bounds, Database, Keys, Tx, catalog, stats, with_keys, writers};
use crate::plan::Rule;
use crate::sql::crawl;
use crate::store::due::{self, Due};
use crate::store::jobs::{self, JobRow};
use crate::store::{allowances, batches, pools, roots, rules, runs, sweeps};

/// How often a settling job looks whether the writers it waits for have ended.
const WRITER_POLL: Duration = Duration::from_millis(500);

/// In the year 9999. `Timestamp::MAX` would be rounded up on its way through PostgreSQL, and could not be read back.
const NEVER: jiff::Timestamp = jiff::Timestamp::constant(253_400_000_000, 0);

#[derive(PartialEq, Eq)]
pub enum Stepped {
    Progressed,
    StillSettling,
    TakenByAnother,
}

pub async fn take(engine: &Engine, database: &Database, rule: &Rule, due: &Due) -> Result<Stepped> {
    let counted = if due.uncounted { count::of_job(engine, database, rule, due).await? } else { None };
    // A step that is lost in a crash is simply taken again.
    let mut tx = database.begin_with(Bounds { durable: false, ..Bounds::USUAL }).await?;
    tx.allow(scan::LONGEST_STATEMENT);
    // Before the claim: a process that froze while reading this much must hold no lock.
    let keys = match &due.keyset {
        Some(run) => sweeps::keyset(&tx, run).await?.unwrap_or_default(),
        None => Keys::default(),
    };
    let keys = if due.is_of_request { newer::left_to(engine, &tx, rule, due.id, keys).await? } else { keys };
    let Some(row) = due::claim(&tx, due, rule).await? else {
        return Ok(Stepped::TakenByAnother);
    };
    if row.safeguards != rule.installed_safeguards {
        return Err(catalog::outdated(&rule.name));
    }
    let rule = &*rule.as_of(row.newest);
    let mut step = Step { engine, tx: &tx, rule, job: row.job.clone(), row };
    let stepped = step.advance(&keys, counted).await?;
    let is_done = step.job.state == State::Done;
    let wants_vacuum = is_done && vacuum::review(&tx, rule, &mut step.job.history, step.row.newest).await?;
    step.save(&stepped).await?;
    tx.commit().await?;
    if wants_vacuum {
        engine.start_vacuum(rule);
    }
    Ok(stepped)
}

pub(super) struct Step<'a> {
    pub engine: &'a Engine,
    pub tx: &'a Tx,
    pub rule: &'a Rule,
    pub row: JobRow,
    pub job: Job,
}

impl Step<'_> {
    /// Goes through as many states as it can without waiting for the delete stage.
    async fn advance(&mut self, keys: &Keys, counted: Option<Counted>) -> Result<Stepped> {
        if self.row.fingerprint != self.rule.fingerprint {
            return self.start_over().await.map(|()| Stepped::Progressed);
        }
        let mut has_batches = self.collect().await?;
        if self.clearance() == Some(Clearance::Pending) && has_batches && self.decide_clearance(counted, keys).await? {
            return Ok(Stepped::Progressed);
        }
        if matches!(self.job.state, State::Ready(_) | State::Settling | State::Blocked(_)) {
            if let Some(age) = self.rule.age() {
                age.verify_sample(self.tx, &self.rule.table).await?;
            }
            let settled = self.has_settled().await?;
            self.tell(Event::PassBegan { at: self.row.now, settled, clearance: self.needed_clearance() });
        }
        if self.job.state == State::Settling {
            return Ok(Stepped::StillSettling);
        }
        has_batches |= self.crawl(keys).await?;
        if let (State::Deleting(pass), false) = (&self.job.state, has_batches) {
            let verdict = self.judge(&pass.clone()).await?;
            self.tell(Event::Cleared(Clearance::Free));
            self.tell(Event::PassEnded { at: self.row.now, verdict });
        }
        Ok(Stepped::Progressed)
    }

    /// Adds up the finished batches, and returns whether others remain.
    async fn collect(&mut self) -> Result<bool> {
        let (tallies, has_batches) = batches::collect(self.tx, self.row.id).await?;
        tallies.into_iter().for_each(|tally| self.job.collect(tally));
        Ok(has_batches)
    }

    fn clearance(&self) -> Option<Clearance> {
        if let State::Crawling(pass) | State::Deleting(pass) = &self.job.state { Some(pass.clearance) } else { None }
    }

    pub(super) fn tell(&mut self, event: Event) {
        self.job.tell(event);
    }

    /// Work staged under one definition of a rule never runs under another.
    async fn start_over(&mut self) -> Result<()> {
        batches::abandon_all(self.tx, self.row.id).await?;
        self.collect().await?;
        allowances::settle(self.tx, self.row.id, None).await?;
        pools::dissolve(self.tx, self.row.id, false).await?;
        self.row.fingerprint.clone_from(&self.rule.fingerprint);
        match &self.job.state {
            State::Deleting(pass) if self.rule.takes_one_pass() && pass.tally.changed + pass.tally.cascaded > 0 => {
                self.tell(Event::PassEnded { at: self.row.now, verdict: verdict::lost_track() })
            }
            _ => self.tell(Event::Redefined),
        }
        Ok(())
    }

    /// Whether a pass that begins now would see every child that was being written as its parent went.
    async fn has_settled(&mut self) -> Result<bool> {
        if self.rule.link().is_none() {
            return Ok(true);
        }
        let history = &mut self.job.history;
        let writers = match &history.writers {
            None => writers::current(self.tx, &self.rule.table).await?,
            Some(known) => writers::remaining(self.tx, known).await?,
        };
        let waited = self.row.now.duration_since(history.settle_from.unwrap_or(self.row.now)).unsigned_abs();
        Ok(history.writers.insert(writers).is_empty() && waited >= self.engine.config.settle)
    }

    /// Stages some rows if the job is crawling, and returns whether it found any.
    async fn crawl(&mut self, keys: &Keys) -> Result<bool> {
        let Job { state: State::Crawling(pass), history } = &mut self.job else { return Ok(false) };
        let (engine, rule) = (self.engine, self.rule);
        // Its request stages its rows, and does so again if these batches have left some.
        if rule.restore().is_some() {
            self.tell(Event::CrawlEnded);
            return Ok(false);
        }
        let started = Instant::now();
        let staging = Staging { engine, tx: self.tx, rule, job: self.row.id, as_of: self.row.newest, keys, history };
        let staged = staging.step(pass).await?;
        rule.verify_names(self.tx).await?;
        if let Some(context) = &rule.context {
            context.verify_zone(self.tx).await?;
        }
        if let Some(age) = rule.age() {
            age.verify_zones(self.tx).await?;
        }
        engine.observe(rule, Stage::Crawl, staged.rows, &ByTable::new(), started);
        let staged_anything = staged.rows > 0 || pass.scan == Scan::Partitions;
        if !staged.has_more {
            self.tell(Event::CrawlEnded);
        }
        Ok(staged_anything)
    }

    /// Decides what follows a pass, and does what that takes in pgsweep's other tables.
    async fn judge(&mut self, pass: &Pass) -> Result<Verdict> {
        let (tx, rule) = (self.tx, self.rule);
        let keysets = if rule.is_frozen() { roots::remaining(tx, rule).await? } else { Vec::new() };
        if let Some(keyset) = keysets.first() {
            roots::drop_gone(tx, keyset).await?;
        }
        let goal = match rule.link() {
            Some(_) => Goal::SettledAndEmpty,
            None if rule.is_frozen() => Goal::Empty { keysets: keysets.len() as i64 },
            None if rule.takes_one_pass() => Goal::FirstChoice,
            None => Goal::CleanPass,
        };
        let moved = match &pass.scan {
            Scan::ByPages(_, Some(cursor)) => scan::moves::during_crawl(tx, cursor).await?,
            _ => Moved::None,
        };
        if goal == Goal::FirstChoice && moved != Moved::None {
            self.job.history.notes.push(scan::moves::UNCHECKED_WITH_NO_KEY.into());
        }
        if matches!(pass.scan, Scan::ByPages(PagesBecause::Pooled, _)) {
            let left_nothing = !pass.tally.halted && !pass.tally.left_rows() && moved != Moved::Any;
            pools::dissolve(tx, self.row.id, left_nothing).await?;
        }
        if pass.clearance == Clearance::Granted {
            // The rows of dropped partitions are in no tally.
            let done = (pass.scan != Scan::Partitions)
                .then_some((pass.tally.changed + pass.tally.cascaded, pass.tally.changed));
            allowances::settle(tx, self.row.id, done).await?;
        }
        if pass.tally.changed > 0 {
            rules::note_change(tx, rule).await?;
            tracing::info!(rule = rule.name, database = rule.database, rows = pass.tally.changed, "swept");
        }
        self.job.history.note_unmatched_rows(pass.tally.unmatched);
        let verdict = verdict::decide(pass, &self.job.history, goal, moved);
        if let (Verdict::Done | Verdict::NextKeyset, Some(keyset)) = (&verdict, keysets.first()) {
            self.note_spared_roots(keyset).await?;
        }
        match (&verdict, keysets.as_slice()) {
            (Verdict::Done, _) => catalog::require_addressable(tx, &rule.table).await?,
            (Verdict::NextKeyset, [_, next, ..]) => self.row.keyset = Some(next.clone()),
            (Verdict::SkipKeyset(_), [first, .., last]) => {
                roots::requeue(tx, first, last).await?;
                self.row.keyset = keysets.get(1).cloned();
            }
            _ => {}
        }
        Ok(verdict)
    }

    /// For a set of frozen rows that has no doomed row left.
    async fn note_spared_roots(&mut self, keyset: &str) -> Result<()> {
        let keys = sweeps::keyset(self.tx, keyset).await?.unwrap_or_default();
        if keys.count() == 0 {
            return Ok(());
        }
        let count = crawl::count(&self.rule.by_key_alone(), &catalog::Portion::Whole, i64::MAX);
        let spared: i64 = self.tx.value(count, &with_keys(&[], &keys.literals())).await?;
        match self.rule.tree() {
            Some(_) => self.job.history.note_spared_roots(spared),
            None => self.job.history.note_unmatched_rows(spared),
        }
        Ok(())
    }

    async fn save(mut self, stepped: &Stepped) -> Result<()> {
        let (tx, rule) = (self.tx, self.rule);
        if let (State::Blocked(_), Some(obstacle)) = (&self.job.state, &self.job.history.obstacle) {
            let before = self.row.job.history.obstacle.as_ref();
            if obstacle.hold == Hold::Protected && before.is_none_or(|before| before.hold != Hold::Protected) {
                tracing::info!(rule = rule.name, database = rule.database, cause = obstacle.cause, "protected");
                runs::release_followers(tx, rule).await?;
            } else if before.is_none_or(|before| before.cause != obstacle.cause) {
                let what = if obstacle.hold == Hold::Guard { "held at its guard" } else { "blocked" };
                tracing::warn!(rule = rule.name, database = rule.database, cause = obstacle.cause, "{what}");
                self.engine.resurvey.soon();
            }
            // The back-off runs from the end of the step, which may have been long.
            self.row.now = stats::clock(tx).await?;
        }
        let pause = if *stepped == Stepped::StillSettling { WRITER_POLL } else { self.job.backoff() };
        // What was asked for once must not take, weeks later, whatever has come to meet its condition.
        let due_at = self.row.now.checked_add(pause).ok().filter(|_| !(rule.is_adhoc() && self.job.is_stuck()));
        self.row.due_at = due_at.unwrap_or(NEVER);
        self.row.job = self.job.clone();
        jobs::save(tx, std::slice::from_ref(&self.row)).await?;
        if self.job.state == State::Done {
            if self.job.history.knows(Fact::Incomplete) {
                let notes = self.job.history.notes.join("; ");
                tracing::warn!(rule = rule.name, database = rule.database, notes, "incomplete");
            }
            let started_at = self.row.newest;
            let applied_until = rule.purge().map(|_| rule.age().map_or(started_at, |age| age.cutoff(started_at)));
            jobs::end(tx, &[self.row.id], "done", applied_until).await?;
            sweeps::drop_unused_keysets(tx).await?;
        }
        if self.job.history.rows_done > 0 && !matches!(self.job.state, State::Ready(_) | State::Crawling(_)) {
            // Flushing this flushes the batches' commits too, before anyone is told that they are done.
            tx.make_durable();
        }
        Ok(())
    }
}
