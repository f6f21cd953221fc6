//! `time_share`: work is done in turns, and each turn's time on the server is made up for by a rest.
//!
//! | File | Job |
//! | --- | --- |
//! | `debt` | how long the rest is |
//! | `load`, `control` | what the application is doing, and which share `auto` takes for it |
//! | `state` | what this process remembers |
//! | `report` | the share in `status` |

mod control;
mod debt;
mod load;
mod report;
#[cfg(test)]
mod simulation;
mod state;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use debt::Debt;
use load::Sampler;
use parking_lot::Mutex;
use state::{State, Watch};
use tokio::sync::OwnedMutexGuard;

use crate::config::TimeShare;
use crate::engine::Engine;
use crate::error::Result;
use crate::pg::{Bounds, Database, Tx, busy};
use crate::store::time_share::{self, Charge};

/// Under a share, a turn aims at this length. The application's slowest transactions wait about as long as one turn.
const SHORT_TURN: Duration = Duration::from_millis(10);
/// A turn that takes longer no longer keeps the others from starting.
const LONGEST_TURN_ALONE: Duration = Duration::from_millis(200);
/// A worker with a longer rest goes back to its loop.
const LONGEST_REST_IN_LINE: Duration = Duration::from_secs(1);
/// In seconds. Telling the other processes costs a transaction, which less work is not worth.
const WORK_WORTH_REPORTING: f64 = 0.02;
/// The load is watched for this long after the last rest.
const WATCH_LINGERS: Duration = Duration::from_secs(2);

/// By database. The engines of one process share it.
#[derive(Clone, Default)]
pub struct Ledgers(Arc<Mutex<BTreeMap<String, Arc<Ledger>>>>);

#[derive(Default)]
struct Ledger {
    state: Mutex<State>,
    /// First come, first served, so that no stage starves another.
    line: tokio::sync::Mutex<()>,
    running: Arc<tokio::sync::Mutex<()>>,
}

/// Gives out turns in one database.
#[derive(Clone)]
pub struct Pacer {
    /// With the context of whoever asked, which the shared ledger must not keep.
    database: Database,
    ledger: Arc<Ledger>,
    setting: TimeShare,
}

/// The right to do one step or batch now.
pub struct Turn {
    pacer: Pacer,
    alone: Option<OwnedMutexGuard<()>>,
}

pub enum NextTurn {
    Now(Turn),
    After(Duration),
}

impl Engine {
    pub fn pacer(&self, database: &Database) -> Pacer {
        let ledger = Arc::clone(self.ledgers.0.lock().entry(database.name().to_owned()).or_default());
        Pacer { database: database.clone(), ledger, setting: self.config.throttle.time_share }
    }
}

impl Pacer {
    pub fn database(&self) -> &Database {
        &self.database
    }

    /// How long a turn should take, if it should be shorter than usual.
    pub fn short_turn(&self) -> Option<Duration> {
        self.share().filter(|&share| share < 1.0 && !self.database().is_far()).map(|_| SHORT_TURN)
    }

    /// For a worker. The share is over all processes.
    pub async fn shared_turn(&self) -> Result<NextTurn> {
        if self.share().is_none() {
            return Ok(NextTurn::Now(self.turn(None)));
        }
        let _first_in_line = self.ledger.line.lock().await;
        let alone = self.await_running_turn().await;
        self.report().await?;
        match self.rest() {
            rest if rest > LONGEST_REST_IN_LINE => return Ok(NextTurn::After(rest - LONGEST_REST_IN_LINE / 2)),
            rest => tokio::time::sleep(rest).await,
        }
        Ok(NextTurn::Now(self.turn(alone)))
    }

    /// For work that only reads. It stores nothing, so until a shared turn follows, the share is this process's alone.
    pub async fn own_turn(&self) -> Turn {
        if self.share().is_none() {
            return self.turn(None);
        }
        let _first_in_line = self.ledger.line.lock().await;
        let alone = self.await_running_turn().await;
        // In pieces, because the share may rise meanwhile.
        while let rest = self.rest()
            && !rest.is_zero()
        {
            tokio::time::sleep(rest.min(LONGEST_REST_IN_LINE)).await;
        }
        self.turn(alone)
    }

    /// [`Database::reading`], in a turn of its own.
    pub async fn reading<T, F: Future<Output = Result<T>>>(&self, work: impl Fn(Arc<Tx>) -> F) -> Result<T> {
        self.own_turn().await.run(self.database.reading(work)).await
    }

    /// For work that must not wait now. The rest comes before the next turn.
    pub fn turn_on_credit(&self) -> Turn {
        self.turn(None)
    }

    fn share(&self) -> Option<f64> {
        let mut state = self.ledger.state.lock();
        if let TimeShare::Auto { least } = self.setting
            && state.begin_watching(least)
        {
            tokio::spawn(watch_load(Arc::downgrade(&self.ledger), self.database().clone(), least));
        }
        state.share(self.setting)
    }

    fn rest(&self) -> Duration {
        self.share().map_or(Duration::ZERO, |share| self.ledger.state.lock().debt.rest(Instant::now(), share))
    }

    /// Workers that wake together would take every core at once. A far server's turns are mostly network, and may overlap.
    async fn await_running_turn(&self) -> Option<OwnedMutexGuard<()>> {
        self.share().filter(|&share| share <= 1.0 && !self.database().is_far())?;
        tokio::time::timeout(LONGEST_TURN_ALONE, Arc::clone(&self.ledger.running).lock_owned()).await.ok()
    }

    fn turn(&self, alone: Option<OwnedMutexGuard<()>>) -> Turn {
        Turn { pacer: self.clone(), alone }
    }

    /// Adds this process's work to the debt of all, and takes that debt as its own.
    async fn report(&self) -> Result<()> {
        let Some(charge) = self.take_unreported() else { return Ok(()) };
        let bounds = Bounds { durable: false, lock: Duration::from_secs(2), ..Bounds::USUAL };
        let tx = self.database().begin_with(bounds).await?;
        let debt = time_share::charge(&tx, &charge).await?;
        tx.commit().await?;
        let mut state = self.ledger.state.lock();
        state.debt = Debt::of(debt + state.unreported, Instant::now());
        Ok(())
    }

    fn take_unreported(&self) -> Option<Charge> {
        let mut state = self.ledger.state.lock();
        let share = state.share(self.setting).filter(|_| state.unreported >= WORK_WORTH_REPORTING)?;
        let work = std::mem::take(&mut state.unreported);
        Some(Charge {
            work,
            share,
            least_debt: state.debt.at(Instant::now(), share),
            most_debt: debt::LONGEST_REST * share,
            reason: state.reason(self.setting),
            row_costs: state.row_costs(),
        })
    }
}

impl Turn {
    /// Does the work, and charges the time that its statements took.
    pub fn run<T>(self, work: impl Future<Output = T>) -> impl Future<Output = T> {
        self.run_for(None, work, |_| 0)
    }

    /// The same for work of a rule, whose time left is told from the cost of the rows that it changed.
    pub fn run_for<T>(
        self,
        rule: Option<&str>,
        work: impl Future<Output = T>,
        rows: impl Fn(&T) -> i64,
    ) -> impl Future<Output = T> {
        // Boxed at once, because a step's future is large.
        self.measure(rule, Box::pin(work), rows)
    }

    async fn measure<T>(self, rule: Option<&str>, work: impl Future<Output = T>, rows: impl Fn(&T) -> i64) -> T {
        let Self { pacer, alone: _held_to_the_end } = self;
        let _running = Running::begin(&pacer.ledger);
        let (result, took) = busy::measure(work).await;
        let mut state = pacer.ledger.state.lock();
        state.charge(pacer.setting, took.as_secs_f64());
        if let Some(rule) = rule {
            state.note_cost(rule, took.as_secs_f64(), rows(&result));
        }
        drop(state);
        result
    }
}

/// Counts a turn as ended even if it is cut off.
struct Running<'a>(&'a Ledger);

impl<'a> Running<'a> {
    fn begin(ledger: &'a Ledger) -> Self {
        ledger.state.lock().own.turns_begun += 1;
        Self(ledger)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.state.lock().own.turns_ended += 1;
    }
}

/// Keeps the share of `auto` up to date for as long as there is work.
async fn watch_load(ledger: Weak<Ledger>, database: Database, least: f64) {
    let mut sampler = Sampler::new(database);
    let own_work = || ledger.upgrade().map(|ledger| ledger.state.lock().own).unwrap_or_default();
    loop {
        let seen = sampler.observe(own_work).await;
        if let Err(error) = &seen {
            // The workers meet the same outage, and report it.
            tracing::debug!(cause = error.to_string(), "the server's load cannot be read");
            tokio::time::sleep(WATCH_LINGERS).await;
        }
        let Some(ledger) = ledger.upgrade() else { return };
        let mut state = ledger.state.lock();
        let Watch::Running(control) = state.watch else { return };
        let control = seen.map_or(control, |seen| control.next(&seen, least));
        if state.has_rested(least, WATCH_LINGERS) {
            state.watch = Watch::Stopped { last: control, at: Instant::now() };
            return;
        }
        tracing::trace!(share = control.share, reason = ?control.reason, "time share");
        state.watch = Watch::Running(control);
    }
}
