//! The three job classes.
//!
//! The engine's futures are boxed here. Each caller would otherwise hold copies, which overflow a thread's stack.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::payload::{Payload, TimeUnit};
use super::queue::Queue;
use crate::engine::runner::Until;
use crate::engine::{Engine, Stage};
use crate::error::{Error, Result};
use crate::ops::{purge, run};
use crate::store::batches;

const CRAWL: &str = "Pgsweep::CrawlWorker";
const DELETE: &str = "Pgsweep::DeleteWorker";
const PURGE: &str = "Pgsweep::PurgeWorker";
/// A long crawl calls for delete jobs as it goes.
const CALL_EVERY: Duration = Duration::from_secs(1);

pub struct Waker {
    pub engine: Arc<Engine>,
    pub queue: Queue,
    pub delete_jobs: usize,
    pub job_time: Duration,
    pub stopping: CancellationToken,
    /// Held by the one delete job that waits for a slow pace. More would only keep other jobs from running.
    pub patience: tokio::sync::Mutex<()>,
}

impl Waker {
    pub async fn perform(&self, job: &Payload) -> Result<()> {
        let arguments = match job.get("args") {
            Value::Array(arguments) => arguments.as_slice(),
            Value::Null => &[],
            _ => return Err(Error::invalid("a job's `args` must be an array")),
        };
        // The jobs that follow this one write their times as it does.
        let unit = job.time_unit();
        match (job.text("class"), arguments) {
            (CRAWL, []) => self.crawl(unit).await,
            (DELETE, []) => self.work(Stage::Delete, unit).await,
            (PURGE, [Value::String(name)]) => self.purge(name, unit).await,
            (class @ (CRAWL | DELETE), _) => Err(Error::invalid(format!("{class} takes no arguments"))),
            (PURGE, _) => Err(Error::invalid(format!("{PURGE} takes one argument, the name of a purge"))),
            (class, _) => Err(Error::invalid(format!("no job class `{class}`; use {CRAWL}, {DELETE} or {PURGE}"))),
        }
    }

    async fn purge(&self, name: &str, unit: TimeUnit) -> Result<()> {
        Box::pin(purge::start(&self.engine, &purge::Purge::named(name))).await?;
        self.crawl(unit).await
    }

    async fn crawl(&self, unit: TimeUnit) -> Result<()> {
        let call = async {
            loop {
                tokio::time::sleep(CALL_EVERY).await;
                // The last call reports a failure.
                let _ = Box::pin(self.call_for_deletes(unit)).await;
            }
        };
        let worked = tokio::select! {
            worked = self.work(Stage::Crawl, unit) => worked,
            never = call => never,
        };
        Box::pin(self.call_for_deletes(unit)).await.and(worked)
    }

    /// Runs one stage until it is idle or its time is up. A crawl follows if there may be more to do.
    async fn work(&self, stage: Stage, unit: TimeUnit) -> Result<()> {
        Box::pin(run::serve(&self.engine)).await?;
        let mut cut_short = false;
        let stop = async {
            self.stopping.run_until_cancelled(tokio::time::sleep(self.job_time)).await;
            cut_short = true;
        };
        let patience = (stage == Stage::Delete).then(|| self.patience.try_lock());
        let until = if matches!(patience, Some(Err(_))) { Until::Paced } else { Until::Idle };
        let outcome = Box::pin(run::work(&self.engine, &[stage], until, stop)).await;
        drop(patience);
        if cut_short || (stage == Stage::Delete && outcome.rows > 0) {
            self.queue.top_up(CRAWL, 1, unit).await?;
        }
        outcome.errors.into_iter().next().map_or(Ok(()), Err)
    }

    async fn call_for_deletes(&self, unit: TimeUnit) -> Result<()> {
        let mut staged = 0;
        for database in self.engine.databases.iter() {
            // The crawl reports a database that is down, and the others' batches must not wait for it.
            staged += async { batches::open(&database.begin().await?).await }.await.unwrap_or_default() as usize;
        }
        self.queue.top_up(DELETE, staged.min(self.delete_jobs), unit).await
    }
}
