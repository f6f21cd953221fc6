//! Which jobs the crawl stage can move on.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::requests::OwnWork;
use super::rules::identify;
use super::schema;
use crate::error::Result;
use crate::pg::{Tx, record};
use crate::plan::Rule;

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
        pub request: Option<String>,
        /// Set if the step is going to need the job's keys.
        pub keyset: Option<String>,
        pub paused: bool,
        /// Its staged rows have yet to be counted against the guard.
        pub uncounted: bool,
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
pub async fn list(tx: &Tx, rules: &[Arc<Rule>], own: &OwnWork, settle: Duration, in_turns: bool) -> Result<Vec<Due>> {
    let most_staged = if in_turns { MOST_STAGED_IN_TURNS } else { MOST_STAGED };
    let (names, fingerprints) = identify(rules);
    let delays: Vec<f64> = rules.iter().map(|rule| rule.delay().as_secs_f64()).collect();
    tx.all(
        include_str!("due_jobs.sql"),
        &[
            &names,
            &fingerprints,
            &delays,
            &settle.as_secs_f64(),
            &most_staged,
            &MOST_STAGING_JOBS,
            &own.requests,
            &own.undelayed(),
        ],
    )
    .await
}

/// The names of the rules whose jobs a claim would not refuse.
pub async fn claimable_rules(tx: &Tx, rules: &[Arc<Rule>]) -> Result<Vec<String>> {
    let (names, fingerprints) = identify(rules);
    let statement = "SELECT name FROM pgsweep.rules WHERE (name, fingerprint) IN (SELECT * FROM unnest($1, $2)) \
                     AND 'crawl' <> ALL (paused) AND pgsweep.schema_version() = $3";
    tx.column(statement, &[&names, &fingerprints, &schema::VERSION]).await
}
