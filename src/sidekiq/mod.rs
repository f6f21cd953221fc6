//! A Sidekiq worker process. Its jobs only wake the engine, so a lost or repeated one loses nothing.
//!
//! rusty-sidekiq's own main loop is not used: it rewrites every application's scheduled jobs as it
//! moves them to their queues, and drops the fields that it does not know.

mod jobs;
mod queue;
mod stats;

use std::sync::Arc;
use std::time::Duration;

use jobs::{CrawlWorker, DeleteWorker, PurgeWorker, Waker};
use queue::Queue;
use sidekiq::Processor;
use stats::Stats;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::engine::Engine;
use crate::error::Result;
use crate::ops::run;

const UPKEEP_EVERY: Duration = Duration::from_secs(1);
/// Covers a fetch that is under way, and the engine's own grace.
const STOP_GRACE: Duration = Duration::from_secs(8);

pub struct Options {
    pub redis_url: String,
    pub queue: String,
    /// The most delete jobs that a crawl leaves waiting.
    pub delete_jobs: usize,
    pub job_time: Duration,
}

pub async fn serve(engine: &Engine, options: &Options, stop: impl Future<Output = ()>) -> Result<()> {
    // A job is one worker per database, so the process keeps within the connections of `run`.
    let slots = engine.config.crawl.count + engine.config.delete.count;
    let mut config = engine.config.clone();
    (config.crawl.count, config.delete.count) = (1, 1);
    let engine = Arc::new(engine.with_config(config));
    let mut stop = std::pin::pin!(stop);
    let start = async {
        let queue = Queue::connect(&options.redis_url, &options.queue, slots).await?;
        run::prepare(&engine, &run::Run::default()).await.map(|()| queue)
    };
    let queue = tokio::select! {
        queue = start => queue?,
        () = &mut stop => return Ok(()),
    };

    let stopping = CancellationToken::new();
    let stats = Stats::new(&queue, slots);
    let waker = Arc::new(Waker {
        engine,
        queue: queue.clone(),
        delete_jobs: options.delete_jobs,
        job_time: options.job_time,
        stopping: stopping.clone(),
        patience: Default::default(),
    });
    let mut processor = Processor::new(queue.redis.clone(), vec![queue.name.clone()]);
    processor.register(CrawlWorker(Arc::clone(&waker)));
    processor.register(DeleteWorker(Arc::clone(&waker)));
    processor.register(PurgeWorker(waker));
    processor.using(stats.tally()).await;
    let mut tasks = JoinSet::new();
    for _ in 0..slots {
        tasks.spawn(take_jobs(processor.clone(), stopping.clone()));
    }
    tokio::select! {
        () = stop => stopping.cancel(),
        () = upkeep(&queue, &stats) => {}
    }
    let finish = async {
        while tasks.join_next().await.is_some() {}
        stats.leave().await
    };
    // Failing that, the process's entry expires by itself.
    let _ = tokio::time::timeout(STOP_GRACE, finish).await;
    Ok(())
}

async fn take_jobs(mut processor: Processor, stopping: CancellationToken) {
    while !stopping.is_cancelled() {
        if let Err(error) = processor.process_one_tick_once().await {
            tracing::warn!(cause = error.to_string(), "could not take a job");
            stopping.run_until_cancelled(tokio::time::sleep(UPKEEP_EVERY)).await;
        }
    }
}

async fn upkeep(queue: &Queue, stats: &Stats) {
    loop {
        if let Err(error) = stats.beat().await.and(queue.promote_due().await) {
            tracing::warn!(cause = error.to_string(), "Redis failed; will try again");
        }
        tokio::time::sleep(UPKEEP_EVERY).await;
    }
}
