//! The triggers' inbox, and the sweeps that are cut from it.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio_postgres::types::Json;

use crate::error::Result;
use crate::pg::{Keys, Tx, pipeline, record};

/// Wide enough that a crawl finds several rows on a page, and small enough to hold in memory.
pub const MOST_KEYS: i64 = 150_000;
pub const MOST_BYTES: i64 = 4 << 20;

record! {
    /// A sweep as the links of one database see it.
    pub struct Sweep {
        pub run: String,
        pub source: String,
        unhanded: Vec<String>,
        settling: Option<Json<Settling>>,
        /// Whether `settle` has passed for those that are settling.
        is_settled: bool,
    }
}

impl Sweep {
    pub fn settling(&self) -> Option<&Settling> {
        self.settling.as_ref().map(|settling| &settling.0)
    }

    pub fn is_due_for(&self, link: &String) -> bool {
        let waits = !self.is_settled && self.settling().is_some_and(|settling| settling.links.contains(link));
        self.unhanded.contains(link) && !waits
    }
}

/// The links of one database that had no rows for a sweep. They are asked again after `settle`.
#[derive(Default, Serialize, Deserialize)]
pub struct Settling {
    pub links: BTreeSet<String>,
    /// The transactions that were writing to their tables.
    pub writers: BTreeSet<String>,
}

impl Settling {
    pub fn add(&mut self, link: &str, writers: &[String]) {
        self.links.insert(link.to_owned());
        self.writers.extend(writers.iter().cloned());
    }
}

/// The start of a statement that reads `unhanded`.
pub const WITH_UNHANDED: &str = include_str!("unhanded.sql");

/// Where a sweep's keys came from. It has ages rather than times, because the databases' clocks differ.
#[derive(Clone, Default)]
pub struct Origin {
    pub oldest_age: f64,
    pub newest_age: f64,
    /// The `pgsweep delete` that deleted them, if one did.
    pub request: Option<String>,
    /// Who found them, if a search for orphans did.
    pub asked_by: Option<String>,
}

/// Moves the oldest records that have waited for `delay` into a new sweep for each request among them, and
/// returns how many keys that was. The inbox is consumed, never read past, so commit order does not matter.
/// If there are `requests`, it takes only theirs.
pub async fn cut(tx: &Tx, source: &str, delay: Duration, requests: &[String]) -> Result<i64> {
    let statement = "WITH oldest AS ( \
           SELECT ctid, sum(size) OVER running - size AS keys_before, \
                  sum(bytes) OVER running - bytes AS bytes_before \
           FROM (SELECT ctid, size, coalesce(pg_column_size(keys), octet_length(key)) AS bytes \
                 FROM pgsweep.deleted WHERE source = $1 AND at <= now() - $2 * interval '1 s' \
                   AND (cardinality($6) = 0 OR request = ANY ($6)) \
                 ORDER BY at LIMIT $3 FOR UPDATE SKIP LOCKED) due \
           WINDOW running AS (ROWS UNBOUNDED PRECEDING) \
         ), taken AS ( \
           DELETE FROM pgsweep.deleted \
           WHERE ctid = ANY (ARRAY(SELECT ctid FROM oldest WHERE keys_before < $4 AND bytes_before < $5)) \
           RETURNING at, id, size, request, coalesce(keys, ARRAY[ARRAY[key]::text]) AS keys \
         ) \
         INSERT INTO pgsweep.sweeps (source, oldest, newest, size, request, keys) \
         SELECT $1, min(at), max(at), sum(size), request, ARRAY( \
           SELECT '{' || string_agg(substr(literal, 2, length(literal) - 2), ',' ORDER BY at, id) || '}' \
           FROM taken own, unnest(keys) WITH ORDINALITY k (literal, position) \
           WHERE own.request IS NOT DISTINCT FROM taken.request GROUP BY position ORDER BY position) \
         FROM taken GROUP BY request RETURNING size";
    let delay = delay.as_secs_f64();
    let records = records_needed(tx, source, delay).await?;
    Ok(tx
        .column::<i64>(statement, &[&source, &delay, &records, &MOST_KEYS, &MOST_BYTES, &requests])
        .await?
        .iter()
        .sum())
}

/// About how many of the oldest records make one sweep, judged by the first few.
async fn records_needed(tx: &Tx, source: &str, delay: f64) -> Result<i64> {
    let statement = "SELECT coalesce(ceil($3 / avg(size)), 0)::int8 FROM (SELECT size FROM pgsweep.deleted \
                     WHERE source = $1 AND at <= now() - $2 * interval '1 s' ORDER BY at LIMIT 200) first";
    tx.value(statement, &[&source, &delay, &MOST_KEYS]).await
}

/// In one statement: which of the sources have a record that has waited long enough or is of an `undelayed`
/// request, and whether any of them has a sweep.
pub async fn poll(tx: &Tx, sources: &[String], delays: &[f64], undelayed: &[String]) -> Result<(Vec<String>, bool)> {
    let statement = "SELECT ARRAY(SELECT name FROM unnest($1, $2) s (name, delay) \
           WHERE (SELECT min(at) FROM pgsweep.deleted WHERE source = s.name) <= now() - delay * interval '1 s' \
             OR cardinality($3) > 0 AND EXISTS (SELECT FROM pgsweep.deleted WHERE source = s.name AND request = ANY ($3))), \
         EXISTS (SELECT FROM pgsweep.sweeps WHERE source = ANY ($1))";
    tx.one(statement, &[&sources, &delays, &undelayed]).await
}

/// The oldest sweeps that are due for one of `links`, which line up with `sources` and have their children in `database`.
pub async fn lacking(
    tx: &Tx,
    sources: &[&str],
    links: &[&str],
    database: &str,
    settle: Duration,
) -> Result<Vec<Sweep>> {
    tx.all(include_str!("lacking_sweeps.sql"), &[&sources, &links, &database, &settle.as_secs_f64()]).await
}

pub async fn contents(tx: &Tx, run: &str) -> Result<Option<(Origin, Keys)>> {
    let statement = "SELECT extract(epoch FROM now() - oldest)::float8, extract(epoch FROM now() - newest)::float8, \
                     request, keys FROM pgsweep.sweeps WHERE run = $1";
    let found = tx.first(statement, &[&run]).await?;
    Ok(found.map(|(oldest_age, newest_age, request, keys)| {
        (Origin { oldest_age, newest_age, request, asked_by: None }, Keys(keys))
    }))
}

pub fn mark(rule: &str, database: &str) -> String {
    format!("{rule}@{database}")
}

/// Drops the sweep if that completes it. `settling` comes with the name of its links' database.
pub async fn note_handed(tx: &Tx, run: &str, marks: &[String], settling: Option<(&str, &Settling)>) -> Result<()> {
    let (database, settling) = settling.unzip();
    let statement = "UPDATE pgsweep.sweeps SET handed = ARRAY(SELECT DISTINCT unnest(handed || $2) ORDER BY 1), \
           settling = CASE WHEN $3 IS NULL THEN settling \
             ELSE settling || jsonb_build_object($3, $4 || jsonb_build_object('since', now())) END \
         WHERE run = $1";
    let settling = serde_json::json!(settling);
    pipeline(tx.execute(statement, &[&run, &marks, &database, &settling]), drop_if_handed(tx, Some(run)))
        .await
        .map(drop)
}

/// Marks queued keys as handed to `link` without handing them, and returns whether there were any, and whether more may
/// be queued. The source's other links still get them.
pub async fn withhold(tx: &Tx, source: &str, link: &str, shards: &[String]) -> Result<(bool, bool)> {
    let keys = cut(tx, source, Duration::ZERO, &[]).await?;
    // GitLab must not be told that records are done whose work was discarded.
    tx.execute("UPDATE pgsweep.sweeps SET keep_pending = true WHERE source = $1 AND borrowed", &[&source]).await?;
    let marks: Vec<String> = shards.iter().map(|shard| mark(link, shard)).collect();
    let statement = "WITH withheld AS ( \
           UPDATE pgsweep.sweeps SET handed = handed || $2 WHERE source = $1 AND NOT handed @> $2 RETURNING 1) \
         INSERT INTO pgsweep.gaps (rule, reason) SELECT $3, $4 WHERE EXISTS (SELECT FROM withheld)";
    let gaps = tx.execute(statement, &[&source, &marks, &link, &super::gaps::CANCELLED]).await?;
    Ok((gaps > 0, keys >= MOST_KEYS / 10))
}

/// Drops the sweeps that every registered link has, this process's or not.
pub async fn drop_handed(tx: &Tx) -> Result<i64> {
    drop_if_handed(tx, None).await
}

async fn drop_if_handed(tx: &Tx, run: Option<&str>) -> Result<i64> {
    let statement = "WITH registered AS MATERIALIZED ( \
           SELECT source, array_agg(name || '@' || shard) AS marks FROM pgsweep.rules, unnest(shards) shard GROUP BY source) \
         DELETE FROM pgsweep.sweeps WHERE run IN ( \
           SELECT run FROM pgsweep.sweeps s JOIN registered USING (source) \
           WHERE ($1 IS NULL OR run = $1) AND NOT borrowed AND handed @> marks FOR UPDATE OF s SKIP LOCKED)";
    tx.execute(statement, &[&run]).await
}

/// A commit waits for the disk only if its transaction has written some WAL. This lock does, and holds up no worker.
pub async fn write_wal(tx: &Tx) -> Result<()> {
    tx.execute("SELECT FROM pgsweep.rules LIMIT 1 FOR KEY SHARE", &[]).await.map(drop)
}

/// Stores a sweep's keys in a child's database.
pub async fn store_keyset(tx: &Tx, run: &str, keys: &Keys) -> Result<()> {
    let statement = "INSERT INTO pgsweep.keysets (run, size, keys) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
    tx.execute(statement, &[&run, &(keys.count() as i64), &keys.0]).await.map(drop)
}

pub async fn keyset(tx: &Tx, run: &str) -> Result<Option<Keys>> {
    Ok(tx.column("SELECT keys FROM pgsweep.keysets WHERE run = $1", &[&run]).await?.pop().map(Keys))
}

pub async fn drop_unused_keysets(tx: &Tx) -> Result<()> {
    let statement = "DELETE FROM pgsweep.keysets WHERE run IN (SELECT run FROM pgsweep.keysets k \
                     WHERE owner IS NULL AND NOT EXISTS (SELECT FROM pgsweep.jobs WHERE keyset = k.run) FOR UPDATE SKIP LOCKED)";
    tx.execute(statement, &[]).await.map(drop)
}

/// Gathers keys into sets of about a sweep's size.
pub struct KeyBuffer {
    width: usize,
    parts: Vec<Keys>,
    count: usize,
}

impl KeyBuffer {
    pub fn new(width: usize) -> Self {
        Self { width, parts: Vec::new(), count: 0 }
    }

    /// Returns a set once there is enough for one.
    pub fn push(&mut self, keys: Keys) -> Option<Keys> {
        self.count += keys.count();
        self.parts.push(keys);
        (self.count as i64 >= MOST_KEYS).then(|| self.take())
    }

    pub fn take(&mut self) -> Keys {
        self.count = 0;
        Keys::concat(self.width, &std::mem::take(&mut self.parts))
    }
}
