//! Batches: bounded sets of rows. A worker writes to its own batch's row and to no other.

use std::sync::Arc;

use tokio_postgres::types::Json;

use super::jobs::identify;
use super::progress::{Path, Tally};
use crate::error::Result;
use crate::pg::{Address, Keys, Tx, record};
use crate::plan::Rule;

record! {
    /// A job that has batches.
    pub struct Ready {
        pub job: i64,
        pub rule: String,
        /// Whether they are in the `chasing` state, which needs another isolation level.
        pub chasing: bool,
        /// Seconds until the rule's `interval` allows a batch.
        pub wait: f64,
    }
}

record! {
    pub struct Batch {
        pub job: i64,
        pub id: i64,
        pub leaf: i64,
        pub size: i64,
        /// How many of its rows, from the front, have been dealt with.
        pub taken: i64,
        /// How many rows to try at once, while bad ones are being isolated.
        pub step: Option<i64>,
        pub tally: Json<Tally>,
        pub addresses: Vec<Address>,
        pub keys: Vec<String>,
        pub path: Option<Json<Path>>,
        pub may_chase: bool,
        pub as_of: jiff::Timestamp,
    }
}

pub async fn any_open(tx: &Tx) -> Result<bool> {
    tx.value("SELECT EXISTS (SELECT FROM pgsweep.batches WHERE state <> 'done')", &[]).await
}

#[cfg(feature = "sidekiq")]
pub async fn open(tx: &Tx) -> Result<i64> {
    tx.value("SELECT count(*) FROM pgsweep.batches WHERE state <> 'done'", &[]).await
}

/// A few jobs of each rule. Picking at random shares out turns with no state to keep in step.
pub async fn ready(tx: &Tx, rules: &[Arc<Rule>]) -> Result<Vec<Ready>> {
    let (names, fingerprints) = identify(rules);
    let statement = "SELECT job, rule, chasing, wait FROM ( \
           SELECT b.*, j.rule, row_number() OVER (PARTITION BY j.rule ORDER BY random()) AS turn, \
             coalesce(extract(epoch FROM next_batch_at - clock_timestamp()), 0)::float8 AS wait \
           FROM (SELECT DISTINCT job, state = 'chasing' AS chasing FROM pgsweep.batches WHERE state <> 'done') b \
           JOIN pgsweep.jobs j ON j.id = b.job \
           JOIN pgsweep.rules r ON r.name = j.rule AND r.fingerprint = j.fingerprint AND 'delete' <> ALL (r.paused) \
           WHERE (r.name, r.fingerprint) IN (SELECT * FROM unnest($1, $2))) ready \
         WHERE turn <= 4 ORDER BY turn, random()";
    tx.all(statement, &[&names, &fingerprints]).await
}

/// Locks the job's first free batch, if it was staged under the definition that the caller holds.
pub async fn claim(tx: &Tx, ready: &Ready, rule: &Rule) -> Result<Option<Batch>> {
    let statement = "SELECT b.job, b.id, leaf, size, taken, step, tally, addresses, keys, path, j.newest AS as_of, \
           coalesce((progress #> '{pass,manner,chase}')::bool, false) AS may_chase \
         FROM pgsweep.batches b JOIN pgsweep.jobs j ON j.id = b.job JOIN pgsweep.rules r ON r.name = j.rule \
         WHERE b.job = $1 AND b.state = $2 AND j.fingerprint = $3 AND r.fingerprint = $3 AND 'delete' <> ALL (r.paused) \
           AND b.id NOT IN (SELECT above FROM pgsweep.batches WHERE job = $1 AND state <> 'done' AND above IS NOT NULL) \
         ORDER BY b.id LIMIT 1 FOR UPDATE OF b SKIP LOCKED";
    tx.first(statement, &[&ready.job, &if ready.chasing { "chasing" } else { "staged" }, &rule.fingerprint]).await
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Staged,
    Chasing,
    Done,
}

pub async fn save(tx: &Tx, batch: &Batch, next: Next) -> Result<()> {
    let statement = "UPDATE pgsweep.batches SET state = $3, taken = $4, step = $5, tally = $6, served_at = now(), \
           addresses = CASE WHEN $3 <> 'done' THEN addresses END, keys = CASE WHEN $3 <> 'done' THEN keys END \
         WHERE job = $1 AND id = $2";
    let state = match next {
        Next::Staged => "staged",
        Next::Chasing => "chasing",
        Next::Done => "done",
    };
    let tally = serde_json::json!(batch.tally.0);
    tx.execute(statement, &[&batch.job, &batch.id, &state, &batch.taken, &batch.step, &tally]).await.map(drop)
}

/// `above` waits until the branch is done. `keys` are those of the row at the top of `path`.
pub async fn stage_branch(tx: &Tx, above: &Batch, path: &Path, addresses: &[Address], keys: &Keys) -> Result<()> {
    let statement = "INSERT INTO pgsweep.batches (job, above, leaf, path, size, addresses, keys) VALUES ($1, $2, $3, $4, cardinality($5), $5, $6)";
    tx.execute(statement, &[&above.job, &above.id, &above.leaf, &serde_json::json!(path), &addresses, &keys.0])
        .await
        .map(drop)
}

/// Gives up on the job's batches that no one is working on. Their tallies stay.
pub async fn abandon(tx: &Tx, job: i64) -> Result<()> {
    let statement = "UPDATE pgsweep.batches SET state = 'done', addresses = NULL, keys = NULL WHERE job = $1 AND id IN ( \
           SELECT id FROM pgsweep.batches WHERE job = $1 AND state <> 'done' FOR UPDATE SKIP LOCKED)";
    tx.execute(statement, &[&job]).await.map(drop)
}

/// Removes the job's finished batches, and returns their tallies and whether others remain.
pub async fn collect(tx: &Tx, job: i64) -> Result<(Vec<Tally>, bool)> {
    let statement = "WITH done AS (DELETE FROM pgsweep.batches WHERE job = $1 AND state = 'done' RETURNING tally) \
         SELECT (SELECT coalesce(jsonb_agg(tally), '[]') FROM done), \
                EXISTS (SELECT FROM pgsweep.batches WHERE job = $1 AND state <> 'done')";
    let (tallies, open): (Json<Vec<Tally>>, bool) = tx.one(statement, &[&job]).await?;
    Ok((tallies.0, open))
}

pub async fn discard(tx: &Tx, job: i64) -> Result<()> {
    tx.execute("DELETE FROM pgsweep.batches WHERE job = $1", &[&job]).await.map(drop)
}
