//! The loops around the stages: so many workers per stage and database, until stopped or idle.

mod activity;
mod worker;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use activity::Activity;
use futures_util::FutureExt;
use tokio::task::JoinSet;
use worker::{TRIES_BEFORE_GIVING_UP, Worker, WorkerId};

use super::upkeep::{expiry, resurvey};
use super::{Engine, Stage};
use crate::error::Error;
use crate::job::tally::{ByTable, add_tables};

/// How long steps in progress get to finish after a request to stop.
const STOP_GRACE: Duration = Duration::from_secs(3);
const PAUSE_AFTER_PANIC: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Stopped,
    Idle,
    /// Or until all that is left waits long for its pace.
    Paced,
}

#[derive(Default)]
pub struct Outcome {
    pub rows: i64,
    pub tables: ByTable,
    /// The failures that were still going on at the end.
    pub errors: Vec<Error>,
}

impl Outcome {
    /// Adds a later run of the same workers.
    pub fn follow(&mut self, later: Self) {
        self.rows += later.rows;
        add_tables(&mut self.tables, &later.tables);
        self.errors = later.errors;
    }
}

pub async fn run(engine: &Arc<Engine>, stages: &[Stage], until: Until, stop: impl Future<Output = ()>) -> Outcome {
    let ids = worker_ids(engine, stages);
    let activity = Arc::new(Activity::new(until, ids.len()));
    let mut workers = JoinSet::new();
    for id in ids {
        workers.spawn(keep_running(Arc::clone(engine), Arc::clone(&activity), id));
    }
    let idle = async {
        activity.stop.cancelled().await;
        match until {
            Until::Paced => Box::pin(expiry::run_if_due(engine)).await,
            Until::Idle | Until::Stopped => Box::pin(expiry::run_once(engine)).await,
        }
        engine.finish_vacuums().await;
    };
    tokio::select! {
        () = stop => activity.stop.cancel(),
        () = idle => {}
        () = Box::pin(keep_surveying(engine)) => {}
        () = Box::pin(expiry::run(engine)) => {}
    }
    // Whatever is cut off after that rolls back, and is taken up again by the next process.
    let _finished_or_not = tokio::time::timeout(STOP_GRACE, workers.join_all()).await;
    activity.outcome()
}

fn worker_ids(engine: &Engine, stages: &[Stage]) -> Vec<WorkerId> {
    let mut ids = Vec::new();
    for database in engine.databases.iter() {
        for &stage in stages {
            let count = if stage == Stage::Crawl { engine.config.crawl.count } else { engine.config.delete.count };
            for number in 0..count {
                ids.push(WorkerId { index: ids.len(), database: database.clone(), stage, is_first: number == 0 });
            }
        }
    }
    ids
}

/// Runs a worker, and replaces one that panics. Its transaction rolls back, so its work is claimed again.
async fn keep_running(engine: Arc<Engine>, activity: Arc<Activity>, id: WorkerId) {
    for tries in 1.. {
        let worker = Worker::new(Arc::clone(&engine), Arc::clone(&activity), id.clone());
        let Err(panic) = AssertUnwindSafe(worker.run()).catch_unwind().await else { return };
        let error = log_panic(id.stage.name(), panic.as_ref());
        if activity.until != Until::Stopped && tries >= TRIES_BEFORE_GIVING_UP {
            return activity.give_up(id.index, error);
        }
        tokio::time::sleep(PAUSE_AFTER_PANIC).await;
    }
}

async fn keep_surveying(engine: &Engine) {
    while let Err(panic) = AssertUnwindSafe(resurvey::run(engine)).catch_unwind().await {
        engine.give_up_outdated(&log_panic("survey", panic.as_ref()));
    }
}

fn log_panic(stage: &str, panic: &(dyn std::any::Any + Send)) -> Error {
    let cause = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    let cause = cause.unwrap_or("no message");
    tracing::error!(stage, cause, "worker panicked; starting another");
    Error::failed(format!("a {stage} worker panicked, which is a bug in pgsweep: {cause}"))
}
