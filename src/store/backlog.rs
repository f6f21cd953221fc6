//! How much waits where. No statement here reads more than a bounded part of the inbox.

use tokio_postgres::types::Json;

use super::sweeps;
use crate::error::Result;
use crate::job::tally::ByTable;
use crate::pg::{Sql, Tx, record, sql};

/// Past this many records of one source, the count is estimated.
pub const COUNTED_RECORDS: i64 = 100_000;

record! {
    /// Keys of one source that are not yet jobs.
    pub struct Inbox {
        pub source: String,
        pub keys: i64,
        pub estimated: bool,
        pub oldest_seconds: f64,
    }
}

record! {
    /// The sweeps that one link has not been handed.
    pub struct Unhanded {
        pub rule: String,
        pub shard: String,
        /// Of those that are not settling.
        pub keys: i64,
        pub oldest_seconds: Option<f64>,
        /// How many it had no rows for, and how long the first of them has been settling.
        pub settling: i64,
        pub settling_seconds: Option<f64>,
    }
}

record! {
    pub struct RuleWork {
        pub name: String,
        pub rows_done: i64,
        /// The counts of ended jobs, of present ones and of their batches.
        pub tables: Json<Vec<ByTable>>,
        pub jobs_done: i64,
        pub keys: i64,
        pub oldest_seconds: Option<f64>,
        pub delayed: i64,
        pub crawling: i64,
        pub deleting: i64,
        /// Of those two, the jobs of paused requests.
        pub interrupted: i64,
        pub settling: i64,
        pub blocked: i64,
        pub awaiting: i64,
        pub protected: i64,
        /// The causes of those.
        pub protections: Vec<String>,
        pub staged_batches: i64,
        pub staged_rows: i64,
        pub causes: Vec<String>,
        pub crawl_due: Option<f64>,
        pub crawl_served: Option<f64>,
        pub delete_idle: Option<f64>,
    }
}

record! {
    /// A purge's run that is under way.
    pub struct Running {
        /// In the history.
        pub id: String,
        pub started_at: jiff::Timestamp,
        pub rows_done: i64,
        pub staged_rows: i64,
        pub estimated_rows: Option<i64>,
        pub resting: bool,
    }
}

pub async fn run_of(tx: &Tx, rule: &str) -> Result<Option<Running>> {
    let statement = "SELECT pgsweep.run_id(j) AS id, newest AS started_at, estimated_rows, state = 'blocked' AS resting, \
           (j.rows_done + coalesce(changed, 0))::int8 AS rows_done, coalesce(staged, 0)::int8 AS staged_rows \
         FROM pgsweep.jobs j, LATERAL ( \
           SELECT sum((tally ->> 'changed')::int8) AS changed, sum(size - taken) FILTER (WHERE b.state <> 'done') AS staged \
           FROM pgsweep.batches b WHERE job = j.id) batches \
         WHERE rule = $1 AND run = 'purge'";
    tx.first(statement, &[&rule]).await
}

pub async fn inboxes(tx: &Tx) -> Result<Vec<Inbox>> {
    // Beyond the bound, the ids of the first and last records tell how many there can be.
    let statement = "SELECT s.name AS source, records >= $1 AS estimated, \
           extract(epoch FROM clock_timestamp() - oldest)::float8 AS oldest_seconds, \
           CASE WHEN records < $1 THEN keys ELSE greatest(keys, keys::float8 * (( \
             SELECT id FROM pgsweep.deleted WHERE source = s.name ORDER BY at DESC LIMIT 1) - first + 1) / (last - first + 1)) \
           END::int8 AS keys \
         FROM pgsweep.sources s, LATERAL ( \
           SELECT count(*) AS records, sum(size) AS keys, min(at) AS oldest, min(id) AS first, max(id) AS last \
           FROM (SELECT size, at, id FROM pgsweep.deleted WHERE source = s.name ORDER BY at LIMIT $1) bounded) inbox \
         WHERE records > 0";
    tx.all(statement, &[&COUNTED_RECORDS]).await
}

pub async fn unhanded(tx: &Tx) -> Result<Vec<Unhanded>> {
    let statement = sql!(
        "{unhanded} SELECT rule, shard, coalesce(sum(size) FILTER (WHERE settling_since IS NULL), 0)::int8 AS keys, \
           extract(epoch FROM clock_timestamp() - min(oldest) FILTER (WHERE settling_since IS NULL))::float8 AS oldest_seconds, \
           count(settling_since) AS settling, extract(epoch FROM now() - min(settling_since))::float8 AS settling_seconds \
         FROM unhanded GROUP BY 1, 2",
        unhanded = Sql::from(sweeps::WITH_UNHANDED)
    );
    tx.all(statement, &[]).await
}

/// One row per rule whose table is in this database.
pub async fn work(tx: &Tx, rules: &[&str], delays: &[f64], settle: f64) -> Result<Vec<RuleWork>> {
    tx.all(include_str!("rule_work.sql"), &[&rules, &delays, &settle]).await
}

/// Those of the rules and sources that have any work left.
pub async fn pending(tx: &Tx, rules: &[String], sources: &[String]) -> Result<Vec<String>> {
    let statement = "WITH queued AS (SELECT name FROM pgsweep.sources s \
           WHERE (SELECT min(at) FROM pgsweep.deleted WHERE source = s.name) IS NOT NULL \
              OR EXISTS (SELECT FROM pgsweep.sweeps WHERE source = s.name)) \
         SELECT name FROM pgsweep.rules r WHERE name = ANY ($1) \
           AND (source IN (SELECT name FROM queued) OR EXISTS (SELECT FROM pgsweep.jobs WHERE rule = r.name)) \
         UNION SELECT name FROM queued WHERE name = ANY ($2) \
           AND NOT EXISTS (SELECT FROM pgsweep.rules WHERE source = queued.name AND name = ANY ($1))";
    tx.column(statement, &[&rules, &sources]).await
}

pub async fn bytes(tx: &Tx) -> Result<i64> {
    let statement = "SELECT coalesce(sum(pg_total_relation_size(oid)), 0)::int8 FROM pg_class \
                     WHERE relnamespace = 'pgsweep'::regnamespace AND relkind = 'r' AND NOT starts_with(relname, 'kept')";
    tx.value(statement, &[]).await
}
