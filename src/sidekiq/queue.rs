//! One Sidekiq queue in Redis.

use std::time::Duration;

use jiff::Timestamp;
use redis::AsyncCommands;
use serde_json::{Map, Value};
use sidekiq::{RedisConnectionManager, RedisPool};

use crate::error::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How far a queue or a set is read.
const MOST_READ: isize = 1000;

#[derive(Clone)]
pub struct Queue {
    pub redis: RedisPool,
    pub name: String,
}

impl Queue {
    /// No error repeats the URL, which may hold a password.
    pub async fn connect(url: &str, name: &str, slots: usize) -> Result<Self> {
        let manager = RedisConnectionManager::new(url).map_err(|_| {
            Error::invalid(
                "--redis is not a Redis URL; write redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS",
            )
        })?;
        let pool = RedisPool::builder().max_size(slots as u32 + 2).connection_timeout(CONNECT_TIMEOUT);
        let queue = Self { redis: pool.build_unchecked(manager), name: name.to_owned() };
        // The pool would report any failure as a timeout.
        let ping = async {
            let mut connection = queue.redis.dedicated_connection().await?;
            connection.unnamespaced_borrow_mut().ping::<()>().await
        };
        match tokio::time::timeout(CONNECT_TIMEOUT, ping).await {
            Ok(Ok(())) => Ok(queue),
            Ok(Err(error)) => Err(Error::failed(error).context("cannot use Redis")),
            Err(_) => Err(Error::failed("cannot use Redis: it does not answer")),
        }
    }

    /// Adds jobs of `class` until `wanted` of them wait, so that follow-ups cannot multiply.
    pub async fn top_up(&self, class: &str, wanted: usize) -> sidekiq::Result<()> {
        let newest: Vec<String> =
            self.redis.get().await?.unnamespaced_borrow_mut().lrange(self.key(), 0, MOST_READ).await?;
        let waiting = newest.iter().filter_map(|job| parse_if(job, "class", class)).count();
        for _ in waiting..wanted {
            let mut job = sidekiq::opts().queue(&self.name).retry(false).create_job(class.to_owned(), [(); 0])?;
            job.created_at = now();
            self.push(serde_json::from_value(serde_json::to_value(job)?)?).await?;
        }
        Ok(())
    }

    /// Moves this queue's scheduled jobs and retries into it once they are due, and no other queue's.
    pub async fn promote_due(&self) -> sidekiq::Result<()> {
        for set in ["schedule", "retry"] {
            let due = self.redis.get().await?.zrangebyscore_limit(set.into(), "-inf", now(), 0, MOST_READ).await?;
            for (text, job) in due.iter().filter_map(|text| Some((text, parse_if(text, "queue", &self.name)?))) {
                // Whoever removes it owns it.
                let removed = self.redis.get().await?.zrem(set.into(), text).await?;
                if removed > 0 {
                    self.push(job).await?;
                }
            }
        }
        Ok(())
    }

    async fn push(&self, mut job: Map<String, Value>) -> sidekiq::Result<()> {
        job.retain(|_, value| !value.is_null());
        job.insert("enqueued_at".into(), now().into());
        let mut connection = self.redis.get().await?;
        connection.sadd("queues".into(), &self.name).await?;
        Ok(connection.lpush(self.key(), serde_json::to_string(&job)?).await?)
    }

    fn key(&self) -> String {
        format!("queue:{}", self.name)
    }
}

fn parse_if(job: &str, field: &str, value: &str) -> Option<Map<String, Value>> {
    serde_json::from_str::<Map<String, Value>>(job).ok().filter(|job| job.get(field).is_some_and(|own| own == value))
}

/// In seconds. rusty-sidekiq writes milliseconds, which Sidekiq before 8 takes for the far future.
fn now() -> f64 {
    Timestamp::now().as_duration().as_secs_f64()
}
