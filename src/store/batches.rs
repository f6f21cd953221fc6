//! Batches: bounded sets of rows. A worker writes to its own batch's row and to no other.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Json;

use super::due::{OF_REQUEST, REVISION};
use super::rules::identify;
use super::schema;
use crate::error::{Fault, Result};
use crate::job::tally::Tally;
use crate::pg::{Address, Keys, Sql, Tx, record, sql};
use crate::plan::Rule;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BatchState {
    /// Its rows are to be changed at their addresses.
    Staged,
    /// Its two addresses bound some pages, whose rows have not been looked at. Its size is an estimate.
    Range,
    /// Some were not there, and are to be looked for.
    Chasing,
    /// Its whole leaf is an expired partition.
    Dropping,
    /// Its addresses are those of kept rows, which are to be put back.
    Restoring,
    /// The same, in one statement, because they refer to each other.
    #[serde(rename = "restoring_together")]
    RestoringTogether,
    Done,
}

/// A job that has batches in one state.
#[derive(Deserialize)]
pub struct Ready {
    /// How many the job has in this state.
    pub batches: usize,
    pub job: i64,
    pub rule: String,
    pub revision: Option<String>,
    pub state: BatchState,
    pub paused: bool,
    /// Seconds until the rule's `interval` allows a batch.
    pub wait: f64,
}

/// The way from a doomed row down to a branch's rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Path {
    pub root: Address,
    pub steps: Vec<PathStep>,
    /// The digest of the cascade under which the root was found able to go.
    #[serde(default)]
    pub checked_under: String,
}

/// A real key, by its table and name, and a row that it leads to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathStep {
    pub child: i64,
    pub key: String,
    pub leaf: i64,
    pub address: Address,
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
        pub part_size: Option<i64>,
        pub tally: Json<Tally>,
        pub addresses: Vec<Address>,
        pub keys: Vec<String>,
        /// For `keep_newest`: where the crawl saw the newest rows of its groups.
        pub witnesses: Option<Vec<Address>>,
        pub witness_leaves: Option<Vec<i64>>,
        pub path: Option<Json<Path>>,
        pub may_chase: bool,
        pub as_of: jiff::Timestamp,
        pub keyset: Option<String>,
        /// Whether some row of the job has lost descendants.
        pub descendants_deleted: bool,
        /// Its rows count against the job's allowance.
        pub is_guarded: bool,
        pub request: Option<String>,
        pub run_id: String,
        pub oldest: jiff::Timestamp,
        /// The rule's, as installed.
        pub safeguards: Json<crate::config::Safeguards>,
        /// The ids of the installed legal holds.
        pub holds: Vec<i64>,
    }
}

impl Batch {
    /// Of a [`BatchState::Range`].
    pub fn pages(&self) -> Range<i64> {
        match self.addresses.as_slice() {
            [start, end] => i64::from(start.page)..i64::from(end.page),
            _ => 0..0,
        }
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
pub async fn ready(tx: &Tx, rules: &[Arc<Rule>], revisions: &[&str]) -> Result<Vec<Ready>> {
    let (names, fingerprints) = identify(rules);
    let statement = sql!(
        "SELECT to_jsonb(ready) FROM ( \
           SELECT b.*, j.rule, {revision} AS revision, row_number() OVER (PARTITION BY j.rule ORDER BY random()) AS turn, \
             'delete' = ANY (r.paused) AS paused, \
             coalesce(extract(epoch FROM next_batch_at - clock_timestamp()), 0)::float8 AS wait \
           FROM (SELECT job, state, count(*) AS batches FROM pgsweep.batches WHERE state <> 'done' GROUP BY 1, 2) b \
           JOIN pgsweep.jobs j ON j.id = b.job {request} \
           JOIN pgsweep.rules r ON r.name = j.rule AND r.fingerprint = j.fingerprint \
           WHERE (r.name, r.fingerprint) IN (SELECT * FROM unnest($1, $2)) \
             AND q.paused IS NOT TRUE AND ({revision} IS NULL OR {revision} = ANY ($3)) \
             AND j.pass ->> 'clearance' IS DISTINCT FROM 'pending') ready \
         WHERE turn <= 4 ORDER BY turn, random()",
        request = Sql::from(OF_REQUEST),
        revision = Sql::from(REVISION)
    );
    tx.documents(statement, &[&names, &fingerprints, &revisions]).await
}

/// Locks the job's first free batch, if it was staged under the definition that the caller holds and has
/// not been paused since it was listed. Keys that this transaction deletes will carry the job's request,
/// unless that is a purge, which asks for no more than its own rows.
pub async fn claim(tx: &Tx, ready: &Ready, rule: &Rule) -> Result<Option<Batch>> {
    let statement = sql!(
        "SELECT b.job, b.id, leaf, size, taken, part_size, tally, addresses, keys, path, j.newest AS as_of, keyset, \
           witnesses, witness_leaves, ARRAY(SELECT id FROM pgsweep.holds ORDER BY id) AS holds, \
           pass ->> 'on_miss' IS NOT DISTINCT FROM 'chase' AS may_chase, \
           'descendants_deleted' = ANY (facts) OR coalesce((tally -> 'descendants_deleted')::bool, false) AS descendants_deleted, \
           pass ->> 'clearance' IS NOT DISTINCT FROM 'granted' AS is_guarded, \
           j.request, pgsweep.run_id(j), oldest, safeguards, \
           set_config('pgsweep.request', CASE WHEN kind <> 'purge' THEN coalesce(j.request, '') ELSE '' END, true) \
         FROM pgsweep.batches b JOIN pgsweep.jobs j ON j.id = b.job JOIN pgsweep.rules r ON r.name = j.rule {request} \
         WHERE b.job = $1 AND q.paused IS NOT TRUE AND {revision} IS NOT DISTINCT FROM $5 \
           AND b.state = $2 #>> '{{}}' AND j.fingerprint = $3 AND r.fingerprint = $3 AND 'delete' <> ALL (r.paused) \
           AND pgsweep.schema_version() = $4 AND pass ->> 'clearance' IS DISTINCT FROM 'pending' \
           AND b.id NOT IN (SELECT above FROM pgsweep.batches WHERE job = $1 AND state <> 'done' AND above IS NOT NULL) \
         ORDER BY b.id LIMIT 1 FOR UPDATE OF b SKIP LOCKED",
        request = Sql::from(OF_REQUEST),
        revision = Sql::from(REVISION)
    );
    tx.first(
        statement,
        &[&ready.job, &serde_json::json!(ready.state), &rule.fingerprint, &schema::VERSION, &rule.revision],
    )
    .await
}

pub async fn save(tx: &Tx, batch: &Batch, state: BatchState) -> Result<()> {
    let statement = r#"UPDATE pgsweep.batches SET state = $3 #>> '{}', taken = $4, part_size = $5, tally = $6, served_at = now(),
           addresses = CASE WHEN $3 <> '"done"' THEN addresses END, keys = CASE WHEN $3 <> '"done"' THEN keys END,
           witnesses = CASE WHEN $3 <> '"done"' THEN witnesses END
         WHERE job = $1 AND id = $2"#;
    let (state, tally) = (serde_json::json!(state), serde_json::json!(batch.tally.0));
    tx.execute(statement, &[&batch.job, &batch.id, &state, &batch.taken, &batch.part_size, &tally]).await.map(drop)
}

/// Notes that the batch's next row is now at `address`.
pub async fn move_next_row(tx: &Tx, batch: &Batch, address: Address) -> Result<()> {
    let statement = "UPDATE pgsweep.batches SET addresses[$3 + 1] = $4[1] WHERE job = $1 AND id = $2";
    tx.execute(statement, &[&batch.job, &batch.id, &batch.taken, &vec![address]]).await.map(drop)
}

pub async fn stage_with_witnesses(
    tx: &Tx,
    job: i64,
    leaf: i64,
    addresses: &[Address],
    witnesses: &[(i64, Address)],
) -> Result<()> {
    let statement = "INSERT INTO pgsweep.batches (job, leaf, size, addresses, keys, witness_leaves, witnesses) \
                     VALUES ($1, $2, cardinality($3), $3, '{}', $4, $5)";
    let (leaves, witnesses): (Vec<i64>, Vec<Address>) = witnesses.iter().copied().unzip();
    tx.execute(statement, &[&job, &leaf, &addresses, &leaves, &witnesses]).await.map(drop)
}

/// Each range comes with the rows that it is expected to hold.
pub async fn stage_ranges(tx: &Tx, job: i64, leaf: i64, ranges: &[(Range<i64>, i64)]) -> Result<()> {
    let statement = "INSERT INTO pgsweep.batches (job, state, leaf, size, addresses, keys) \
                     SELECT $1, 'range', $2, size, ARRAY[low, high], '{}' FROM unnest($3, $4, $5) ranges (low, high, size)";
    let starts: Vec<Address> = ranges.iter().map(|(pages, _)| start_of(pages.start)).collect();
    let ends: Vec<Address> = ranges.iter().map(|(pages, _)| start_of(pages.end)).collect();
    let sizes: Vec<i64> = ranges.iter().map(|&(_, rows)| rows).collect();
    tx.execute(statement, &[&job, &leaf, &starts, &ends, &sizes]).await.map(drop)
}

pub async fn shorten_range(tx: &Tx, batch: &Batch, rest: &Range<i64>) -> Result<()> {
    let statement = "UPDATE pgsweep.batches SET addresses = $3 WHERE job = $1 AND id = $2";
    tx.execute(statement, &[&batch.job, &batch.id, &vec![start_of(rest.start), start_of(rest.end)]]).await.map(drop)
}

fn start_of(page: i64) -> Address {
    Address { page: u32::try_from(page).unwrap_or(u32::MAX), slot: 0 }
}

/// Each batch waits for the one before it, because a table can have only one detach under way.
pub async fn stage_partitions(tx: &Tx, job: i64, partitions: &[i64]) -> Result<()> {
    let statement = "INSERT INTO pgsweep.batches (job, state, leaf, above, size, addresses, keys) \
                     VALUES ($1, 'dropping', $2, $3, 0, '{}', '{}') RETURNING id";
    let mut next = None::<i64>;
    for partition in partitions.iter().rev() {
        next = Some(tx.value(statement, &[&job, partition, &next]).await?);
    }
    Ok(())
}

/// `above` waits until the branch is done. `keys` are those of the row at the top of `path`.
pub async fn stage_branch(tx: &Tx, above: &Batch, path: &Path, addresses: &[Address], keys: &Keys) -> Result<()> {
    let statement = "INSERT INTO pgsweep.batches (job, above, leaf, path, size, addresses, keys) VALUES ($1, $2, $3, $4, cardinality($5), $5, $6)";
    tx.execute(statement, &[&above.job, &above.id, &above.leaf, &serde_json::json!(path), &addresses, &keys.0])
        .await
        .map(drop)
}

/// `above` waits until it is done. Returns its id.
pub async fn stage_kept(tx: &Tx, job: i64, state: BatchState, rows: &[Address], above: Option<i64>) -> Result<i64> {
    let statement = "INSERT INTO pgsweep.batches (job, state, leaf, above, size, addresses, keys) \
                     VALUES ($1, $2 #>> '{}', 0, $3, cardinality($4), $4, '{}') RETURNING id";
    tx.value(statement, &[&job, &serde_json::json!(state), &above, &rows]).await
}

record! {
    /// A batch that waits for its job's count.
    pub struct Uncounted {
        pub id: i64,
        pub leaf: i64,
        pub size: i64,
        pub is_partition: bool,
    }
}

pub async fn uncounted(tx: &Tx, job: i64) -> Result<Vec<Uncounted>> {
    let statement = "SELECT id, leaf, size, state = 'dropping' AS is_partition FROM pgsweep.batches \
                     WHERE job = $1 AND state <> 'done' ORDER BY id";
    tx.all(statement, &[&job]).await
}

/// A batch's addresses and keys.
pub async fn contents(tx: &Tx, job: i64, id: i64) -> Result<(Vec<Address>, Keys)> {
    let statement = "SELECT addresses, keys FROM pgsweep.batches WHERE job = $1 AND id = $2 AND state <> 'done'";
    let (addresses, keys) = tx.first(statement, &[&job, &id]).await?.unwrap_or_default();
    Ok((addresses, Keys(keys)))
}

/// Gives up on the job's free batches, and counts their rows as missed, so that another pass follows.
pub async fn give_back(tx: &Tx, job: i64) -> Result<()> {
    let statement = "UPDATE pgsweep.batches SET state = 'done', addresses = NULL, keys = NULL, \
           tally = tally || jsonb_build_object('missed', greatest(size - taken, 1)) \
         WHERE job = $1 AND id IN (SELECT id FROM pgsweep.batches WHERE job = $1 AND state <> 'done' FOR UPDATE SKIP LOCKED)";
    tx.execute(statement, &[&job]).await.map(drop)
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

/// As [`abandon`], but it waits for the batches that are under way.
pub async fn abandon_all(tx: &Tx, job: i64) -> Result<()> {
    tx.execute("UPDATE pgsweep.batches SET state = 'done' WHERE job = $1", &[&job]).await.map(drop)
}

/// Keeps out each other batch that has to go alone. Otherwise each of two could delete one of the last two rows that a
/// hold or a trigger depends on, and still see the other. Returns `false` if another has the turn.
pub async fn go_alone(tx: &Tx) -> Result<bool> {
    // Only `LOCK` takes no snapshot. Workers may lock this table, and in this mode it stops no reader or writer.
    match tx.run("LOCK TABLE pgsweep.retired_links IN SHARE UPDATE EXCLUSIVE MODE").await {
        Err(error) if error.is(Fault::Locked) => Ok(false),
        locked => locked.map(|()| true),
    }
}
