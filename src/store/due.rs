//! Which jobs the crawl stage can move on, and claiming one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::jobs::{self, JobRow};
use super::rules::identify;
use super::schema;
use crate::error::Result;
use crate::pg::{Param, Sql, Tx, record, sql};
use crate::plan::Rule;

/// Joins each job `j` with the request `q` that it is of, if that has not ended.
pub const OF_REQUEST: &str = "LEFT JOIN pgsweep.requests q ON q.name = j.rule OR q.tag = j.request";
/// Set if the job runs under that request's choices, and not as its rule is configured.
pub const REVISION: &str =
    "CASE WHEN q.plans_own_rule AND q.name = j.rule OR j.rule = ANY (q.changed_links) THEN q.revision END";
/// Of a blocked job `j`. The rows that held its own by a real key may just have gone with another rule.
pub const BLOCKED_IS_DUE: &str = "j.due_at <= now() OR j.hold = 'key' AND j.failures <= 3 AND j.due_at < now() + interval '1 d' \
     AND EXISTS (SELECT FROM pgsweep.rules WHERE changed_at > j.pass_started_at)";

/// A crawl waits while its job has this many batches staged.
const MOST_STAGED: i64 = 100;
/// Under a time share the stages take turns, and a crawl that ran far ahead would put off the first deletes.
const MOST_STAGED_IN_TURNS: i64 = 4;
/// A rule starts no job while so many of its jobs have batches, so that those which wait can merge.
const MOST_STAGING_JOBS: i64 = 8;

record! {
    pub struct Due {
        pub id: i64,
        pub rule: String,
        pub revision: Option<String>,
        /// Set if the step is going to need the job's keys.
        pub keyset: Option<String>,
        pub paused: bool,
        /// Its staged rows have yet to be counted against the guard.
        pub uncounted: bool,
        /// It runs under a request's choices, and is past the rows that the request found for it.
        pub is_of_request: bool,
        pub served_at: Option<Timestamp>,
    }
}

/// A cheap test that is never false while [`list`] would find something.
pub async fn any_may_be(tx: &Tx, settle: Duration) -> Result<bool> {
    let statement = "SELECT EXISTS (SELECT FROM pgsweep.jobs WHERE fingerprint = '' OR (hold = 'key' AND failures <= 3) \
         OR due_at <= now() AND (state <> 'settling' OR settle_from + $1 * interval '1 s' <= now()))";
    tx.value(statement, &[&settle.as_secs_f64()]).await
}

/// A few jobs of each rule, those that have waited longest for a turn first.
pub async fn list(
    tx: &Tx,
    rules: &[Arc<Rule>],
    revisions: &[&str],
    settle: Duration,
    in_turns: bool,
) -> Result<Vec<Due>> {
    let most_staged = if in_turns { MOST_STAGED_IN_TURNS } else { MOST_STAGED };
    let (names, fingerprints) = identify(rules);
    let delays: Vec<f64> = rules.iter().map(|rule| rule.delay().as_secs_f64()).collect();
    let statement = sql!(
        include_str!("due_jobs.sql"),
        request = Sql::from(OF_REQUEST),
        revision = Sql::from(REVISION),
        blocked_is_due = Sql::from(BLOCKED_IS_DUE)
    );
    let params: [&dyn Param; 7] =
        [&names, &fingerprints, &delays, &settle.as_secs_f64(), &most_staged, &MOST_STAGING_JOBS, &revisions];
    tx.all(statement, &params).await
}

/// Locks the job, unless someone has it or has served it since it was listed.
pub async fn claim(tx: &Tx, due: &Due, rule: &Rule) -> Result<Option<JobRow>> {
    let clauses = sql!(
        "{request} WHERE j.id = $1 AND j.served_at IS NOT DISTINCT FROM $2 AND r.fingerprint = $3 \
           AND 'crawl' <> ALL (r.paused) AND q.paused IS NOT TRUE AND {revision} IS NOT DISTINCT FROM $5 \
           AND pgsweep.schema_version() = $4 FOR NO KEY UPDATE OF j SKIP LOCKED",
        request = Sql::from(OF_REQUEST),
        revision = Sql::from(REVISION)
    );
    Ok(jobs::read(tx, clauses, &[&due.id, &due.served_at, &rule.fingerprint, &schema::VERSION, &rule.revision])
        .await?
        .pop())
}

/// The names of the rules whose jobs a claim would not refuse.
pub async fn claimable_rules(tx: &Tx, rules: &[Arc<Rule>]) -> Result<Vec<String>> {
    let (names, fingerprints) = identify(rules);
    let statement = "SELECT name FROM pgsweep.rules WHERE (name, fingerprint) IN (SELECT * FROM unnest($1, $2)) \
                     AND 'crawl' <> ALL (paused) AND pgsweep.schema_version() = $3";
    tx.column(statement, &[&names, &fingerprints, &schema::VERSION]).await
}
