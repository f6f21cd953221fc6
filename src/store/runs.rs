//! Runs of purges: starting one at most once per slot, and the history of the last few.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use super::jobs::{self, New, ONLY_RUN};
use crate::error::Result;
use crate::job::Job;
use crate::job::tally::{ByTable, Hold};
use crate::pg::{Tx, record};
use crate::plan::Rule;

const SHOWN_RUNS: i64 = 10;

/// One finished run of a purge.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PastRun {
    /// When it began, by the database's clock.
    pub started_at: Timestamp,
    /// When it ended.
    pub finished_at: Timestamp,
    /// `done`, `protected` if it left only rows under a legal hold, `cancelled`, or `superseded` by the next run or by a new definition.
    pub outcome: String,
    /// Rows deleted or updated, not counting those in dropped partitions.
    pub rows: i64,
    /// What else it did or noticed.
    pub notes: Vec<String>,
    /// The rows deleted and the rows updated, by table, with those of real cascades.
    #[serde(deserialize_with = "deleted_and_updated")]
    pub tables: BTreeMap<String, [i64; 2]>,
}

/// The stored counts also have what triggers wrote, and dropped partitions.
fn deleted_and_updated<'de, D: Deserializer<'de>>(stored: D) -> Result<BTreeMap<String, [i64; 2]>, D::Error> {
    let tables = ByTable::deserialize(stored)?.into_iter();
    Ok(tables
        .map(|(table, counts)| (table, [counts.deleted, counts.updated]))
        .filter(|(_, rows)| *rows != [0, 0])
        .collect())
}

record! {
    /// Where one purge stands in one database.
    #[derive(Clone, Debug)]
    pub struct Standing {
        pub name: String,
        pub installed_at: Timestamp,
        pub slot: Option<Timestamp>,
        /// Each shard's `jobs_done` of its predecessor, when it last started.
        pub followed: Vec<i64>,
        pub jobs_done: i64,
        pub applied_until: Option<Timestamp>,
        pub job: Option<i64>,
        pub resting: bool,
        pub cause: Option<String>,
        pub paused: bool,
        pub now: Timestamp,
    }
}

pub async fn standings(tx: &Tx) -> Result<Vec<Standing>> {
    let statement = "SELECT name, installed_at, slot, followed, jobs_done, applied_until, j.id AS job, \
           coalesce(j.state = 'blocked', false) AS resting, CASE WHEN j.hold <> 'protected' THEN j.cause END AS cause, \
           paused <> '{}' AS paused, now() AS now \
         FROM pgsweep.rules r LEFT JOIN pgsweep.jobs j ON j.rule = r.name AND j.run = 'purge' WHERE kind <> 'link'";
    tx.all(statement, &[]).await
}

/// Takes the slot, unless another process has since `seen` was read.
pub async fn take_slot(
    tx: &Tx,
    rule: &Rule,
    seen: &Standing,
    slot: Option<Timestamp>,
    followed: &[i64],
) -> Result<bool> {
    let statement = "UPDATE pgsweep.rules SET slot = $5, followed = $6 \
         WHERE name = $1 AND fingerprint = $2 AND slot IS NOT DISTINCT FROM $3 AND followed = $4";
    Ok(tx.execute(statement, &[&rule.name, &rule.fingerprint, &seen.slot, &seen.followed, &slot, &followed]).await? > 0)
}

/// Starts a run unless one is under way: all of a purge's jobs have one `run`, so they cannot overlap.
/// A blocked one gives way, or one bad row would freeze the cutoff for all the others.
pub async fn start(tx: &Tx, rule: &Rule, new: New<'_>) -> Result<bool> {
    let blocked = "WHERE rule = $1 AND run = $2 AND state = 'blocked' FOR UPDATE OF j SKIP LOCKED";
    let mut job = Job::default();
    if let Some(blocked) = jobs::read(tx, blocked, &[&rule.name, &ONLY_RUN]).await?.pop() {
        job.history.obstacle = blocked.job.history.obstacle.filter(|obstacle| obstacle.hold != Hold::Protected);
        jobs::end(tx, &[blocked.id], if job.history.obstacle.is_some() { "superseded" } else { "protected" }, None)
            .await?;
    }
    Ok(!jobs::create(tx, [rule], &New { run: ONLY_RUN, job, ..new }).await?.is_empty())
}

/// A purge that has only protected rows left has done all that it may, so those that come `after` it need not wait.
pub async fn release_followers(tx: &Tx, rule: &Rule) -> Result<()> {
    tx.execute("UPDATE pgsweep.rules SET jobs_done = jobs_done + 1 WHERE name = $1 AND kind = 'purge'", &[&rule.name])
        .await
        .map(drop)
}

/// Each purge's last runs, newest first.
pub async fn histories(tx: &Tx) -> Result<Vec<(String, Vec<PastRun>)>> {
    let statement = "SELECT jsonb_build_array(name, ARRAY( \
           SELECT to_jsonb(h) FROM pgsweep.history h WHERE rule = r.name AND kind = r.kind ORDER BY finished_at DESC LIMIT $1)) \
         FROM pgsweep.rules r WHERE kind = 'purge'";
    tx.documents(statement, &[&SHOWN_RUNS]).await
}
