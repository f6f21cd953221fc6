//! Pools: jobs of one link that share a crawl, so that a backlog of sweeps reads the child table once.
//!
//! A pool is only a shortcut. Each job still ends on an empty crawl of its own.

use super::jobs::{self, JobRow};
use crate::error::Result;
use crate::job::Event;
use crate::pg::Tx;
use crate::plan::Rule;

/// The server holds a pool's keys in memory for each statement.
const MOST_BYTES: i64 = 8 << 20;
/// A smaller sweep is quick by itself, and must not wait for a whole table to be read.
pub const FEWEST_KEYS: i64 = 10_000;

/// Locks the rule's large jobs that are due and have not begun, and returns their ids and their number of keys.
pub async fn candidates(tx: &Tx, rule: &Rule, leader: i64) -> Result<(Vec<i64>, i64)> {
    let statement = "WITH own AS MATERIALIZED ( \
           SELECT pg_column_size(keys) AS bytes, request, approved FROM pgsweep.jobs j JOIN pgsweep.keysets k ON k.run = j.keyset \
           WHERE id = $1 AND size >= $5 \
         ), waiting AS MATERIALIZED ( \
           SELECT id, size, pg_column_size(keys) AS bytes FROM pgsweep.jobs j JOIN pgsweep.keysets k ON k.run = j.keyset \
           WHERE EXISTS (SELECT FROM own WHERE own.request IS NOT DISTINCT FROM j.request AND own.approved = j.approved) \
             AND rule = $2 AND fingerprint = $3 AND id <> $1 AND size >= $5 \
             AND state = 'ready' AND pass_started_at IS NULL AND leader IS NULL AND newest <= now() - $4 * interval '1 s' \
             AND NOT EXISTS (SELECT FROM pgsweep.jobs below \
                             WHERE below.run = j.run AND below.table_height < j.table_height AND below.state IN ('ready', 'crawling', 'deleting')) \
           ORDER BY id LIMIT 100 FOR NO KEY UPDATE OF j SKIP LOCKED) \
         SELECT coalesce(array_agg(id), '{}'), coalesce(sum(size), 0)::int8 \
         FROM (SELECT id, size, sum(bytes) OVER (ORDER BY id) AS total FROM waiting) running, own \
         WHERE total + own.bytes <= $6";
    let delay = rule.delay().as_secs_f64();
    tx.one(statement, &[&leader, &rule.name, &rule.fingerprint, &delay, &FEWEST_KEYS, &MOST_BYTES]).await
}

pub async fn form(tx: &Tx, leader: i64, followers: &[i64]) -> Result<()> {
    jobs::change(tx, "j.id = ANY ($1)", &[&followers], |row| row.leader = Some(leader)).await.map(drop)
}

/// If the leader's pass left nothing behind, its followers go on to settle. Otherwise they crawl for themselves.
pub async fn dissolve(tx: &Tx, leader: i64, left_nothing: bool) -> Result<()> {
    let release = |row: &mut JobRow| {
        row.leader = None;
        if left_nothing {
            row.job.tell(Event::PoolFinished { at: row.now });
        }
    };
    jobs::change(tx, "leader = $1", &[&leader], release).await.map(drop)
}
