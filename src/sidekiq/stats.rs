//! What Sidekiq's dashboard and API read: the list of processes, and the counts of jobs.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use redis::AsyncCommands;
use sidekiq::{ChainIter, Counter, Job, RedisPool, ServerMiddleware, StatsPublisher, WorkerRef};

use super::queue::Queue;

/// As long as Sidekiq keeps a day's counts.
const DAILY_COUNT_SECONDS: i64 = 5 * 365 * 24 * 60 * 60;

pub struct Stats {
    redis: RedisPool,
    publisher: StatsPublisher,
    busy: Counter,
    /// How this process's entry begins. The publisher keeps the rest to itself.
    prefix: String,
}

impl Stats {
    pub fn new(queue: &Queue, slots: usize) -> Self {
        let (host, busy) = (whoami::hostname().unwrap_or_default(), Counter::new(0));
        let prefix = format!("{host}:{}:", std::process::id());
        let publisher = StatsPublisher::new(host, vec![queue.name.clone()], busy.clone(), slots);
        Self { redis: queue.redis.clone(), publisher, busy, prefix }
    }

    pub fn tally(&self) -> Tally {
        Tally { busy: self.busy.clone() }
    }

    pub async fn beat(&self) -> sidekiq::Result<()> {
        let published = self.publisher.publish_stats(self.redis.clone()).await;
        published.map_err(|error| sidekiq::Error::Message(error.to_string()))
    }

    pub async fn leave(&self) -> sidekiq::Result<()> {
        let mut connection = self.redis.get().await?;
        let processes: Vec<String> = connection.unnamespaced_borrow_mut().smembers("processes").await?;
        for own in processes.into_iter().filter(|process| process.starts_with(&self.prefix)) {
            connection.srem_and_unlink("processes".into(), own.clone(), own).await?;
        }
        Ok(())
    }
}

pub struct Tally {
    busy: Counter,
}

#[async_trait]
impl ServerMiddleware for Tally {
    async fn call(&self, chain: ChainIter, job: &Job, worker: Arc<WorkerRef>, redis: RedisPool) -> sidekiq::Result<()> {
        self.busy.incrby(1);
        let result = chain.next(job, worker, redis.clone()).await;
        self.busy.decrby(1);
        if let Err(error) = count(&redis, result.is_err()).await {
            tracing::warn!(cause = error.to_string(), "a job was not counted");
        }
        result
    }
}

async fn count(redis: &RedisPool, failed: bool) -> sidekiq::Result<()> {
    let mut commands = redis::pipe();
    for total in ["stat:processed"].into_iter().chain(failed.then_some("stat:failed")) {
        let daily = format!("{total}:{}", Timestamp::now().strftime("%F"));
        commands.incr(total, 1).incr(&daily, 1).expire(&daily, DAILY_COUNT_SECONDS);
    }
    Ok(commands.exec_async(redis.get().await?.unnamespaced_borrow_mut()).await?)
}
