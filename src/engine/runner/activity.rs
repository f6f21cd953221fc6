//! What the workers of one run tell each other: that there is new work, and that there is none.

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Outcome, Until};
use crate::engine::{Round, Stage};
use crate::error::Error;
use crate::job::tally::{ByTable, add_tables};

pub struct Activity {
    pub until: Until,
    pub stop: CancellationToken,
    /// Goes up whenever a worker has done something.
    pub epoch: watch::Sender<u64>,
    reports: Mutex<Reports>,
}

#[derive(Default)]
struct Reports {
    /// By worker: the epoch at which it found nothing to do.
    idle_at: Vec<Option<u64>>,
    /// By worker: the failures of its last round.
    errors: Vec<Vec<Error>>,
    /// By stage: the epoch of its latest work.
    worked_at: [u64; 2],
    rows: i64,
    tables: ByTable,
}

/// Where a worker stands after a round.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It did something, which may be work for others.
    Progressed,
    /// It has work that it cannot do yet.
    Waiting,
    /// It found nothing, in a round that began at this epoch.
    Idle(u64),
}

impl Activity {
    pub fn new(until: Until, workers: usize) -> Self {
        let reports = Reports { idle_at: vec![None; workers], errors: vec![Vec::new(); workers], ..Reports::default() };
        Self { until, stop: CancellationToken::new(), epoch: watch::Sender::new(0), reports: Mutex::new(reports) }
    }

    pub fn begin_round(&self, worker: usize) {
        self.reports.lock().idle_at[worker] = None;
    }

    /// Returns the round's errors that no worker had before. A run until idle stops once every
    /// worker has found nothing since the last time that any of them moved.
    pub fn end_round(&self, worker: usize, stage: Stage, round: Round, standing: Standing) -> Vec<String> {
        let mut reports = self.reports.lock();
        let mut new_errors: Vec<String> = round.errors.iter().map(Error::to_string).collect();
        new_errors.dedup();
        new_errors.retain(|cause| !reports.errors.iter().flatten().any(|known| known.to_string() == *cause));
        reports.errors[worker] = round.errors;
        reports.rows += round.rows;
        add_tables(&mut reports.tables, &round.tables);
        match standing {
            Standing::Progressed => {
                self.epoch.send_modify(|epoch| *epoch += 1);
                reports.worked_at[stage as usize] = *self.epoch.borrow();
            }
            Standing::Waiting => {}
            Standing::Idle(epoch) => reports.idle_at[worker] = Some(epoch),
        }
        let now = Some(*self.epoch.borrow());
        if self.until != Until::Stopped && reports.idle_at.iter().all(|&idle_at| idle_at == now) {
            self.stop.cancel();
        }
        new_errors
    }

    pub fn has_worked_since(&self, stage: Stage, epoch: u64) -> bool {
        self.reports.lock().worked_at[stage as usize] > epoch
    }

    pub fn give_up(&self, worker: usize, error: Error) {
        self.reports.lock().errors[worker] = vec![error];
        self.stop.cancel();
    }

    pub fn outcome(&self) -> Outcome {
        let reports = self.reports.lock();
        Outcome { rows: reports.rows, tables: reports.tables.clone(), errors: reports.errors.concat() }
    }
}
