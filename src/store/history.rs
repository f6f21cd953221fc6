//! What ran, who asked, and what it changed. Jobs enter it as they end, in `end_jobs.sql`.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio_postgres::types::Json;

use crate::error::Result;
use crate::job::tally::ByTable;
use crate::pg::{Database, Param, Sql, Tx, record, sql};

/// A year of a link's hours fits.
const MOST_PER_RULE: i64 = 10_000;
const PRUNED_AT_ONCE: i64 = 10_000;

record! {
    /// One rule's share of a run in one database, or an event.
    pub struct Entry {
        pub id: String,
        pub rule: String,
        pub kind: String,
        pub definition: Option<String>,
        pub asked_by: Option<String>,
        pub reason: Option<String>,
        pub started_at: Timestamp,
        /// `None` for a job that has not ended.
        pub finished_at: Option<Timestamp>,
        pub outcome: String,
        /// The rule's own. For a tree, all.
        pub rows: i64,
        pub tables: Json<ByTable>,
        pub notes: Vec<String>,
    }
}

pub fn new_id() -> String {
    format!("{:012x}", fastrand::u64(..1 << 48))
}

/// The person at this process.
pub fn who() -> String {
    let unknown = |_| "unknown".to_owned();
    format!("{}@{}", whoami::username().unwrap_or_else(unknown), whoami::hostname().unwrap_or_else(unknown))
}

/// Something that a person did. Each database that it touches records it under the same id.
pub struct Event {
    pub id: String,
    pub kind: &'static str,
    pub words: String,
}

impl Event {
    pub fn new(kind: &'static str, words: impl Into<String>) -> Self {
        Self { id: new_id(), kind, words: words.into() }
    }

    /// With no `rules`, it is about all.
    pub async fn record(&self, database: &Database, rules: &[String]) -> Result<()> {
        let statement = "INSERT INTO pgsweep.history (id, rule, kind, definition, asked_by) \
             SELECT $1, unnest(CASE WHEN cardinality($2) > 0 THEN $2 ELSE ARRAY[''] END), $3, $4, $5 ON CONFLICT DO NOTHING";
        let record = |tx: Arc<Tx>| async move {
            tx.execute(statement, &[&self.id, &rules, &self.kind, &self.words, &who()]).await
        };
        database.retrying(record).await.map(drop)
    }

    /// For a script, which any role may run at any time.
    pub fn statement(&self) -> Sql {
        sql!(
            "INSERT INTO pgsweep.history (id, rule, kind, definition, asked_by)\n  \
             VALUES (right(gen_random_uuid()::text, 12), '', {kind}, {words}, 'role ' || session_user);",
            kind = Sql::literal(self.kind),
            words = Sql::literal(&self.words)
        )
    }
}

/// The ids of the newest runs of some rules or of all, and of those that are under way.
pub async fn newest(tx: &Tx, rules: Option<&[String]>, since: Option<Timestamp>, limit: i64) -> Result<Vec<String>> {
    let statement = "(SELECT id FROM pgsweep.history WHERE ($1 OR rule = ANY ($2)) AND finished_at >= coalesce($3, '-infinity') \
           ORDER BY finished_at DESC LIMIT $4) \
         UNION SELECT pgsweep.run_id(j) FROM pgsweep.jobs j WHERE $1 OR rule = ANY ($2) \
         UNION SELECT id FROM pgsweep.requests WHERE $1 OR name = ANY ($2)";
    let params: [&dyn Param; 4] = [&rules.is_none(), &rules.unwrap_or_default(), &since, &limit];
    tx.column(statement, &params).await
}

pub async fn read(tx: &Tx, ids: &[String]) -> Result<Vec<Entry>> {
    tx.all(sql!(include_str!("history.sql"), request = Sql::from(super::due::OF_REQUEST)), &[&ids]).await
}

pub async fn rules(tx: &Tx) -> Result<Vec<String>> {
    tx.column("SELECT DISTINCT rule FROM pgsweep.history WHERE rule <> ''", &[]).await
}

/// Removes some entries that are too old or too many, and returns whether more may be. A command has yet to read those of
/// its request. What a guard let through outlives the request, so that repeating a command does not get around it.
pub async fn prune(tx: &Tx, keep_for: Duration) -> Result<bool> {
    let statement = "WITH RECURSIVE rule AS ( \
           SELECT min(rule) AS name FROM pgsweep.history \
           UNION ALL SELECT (SELECT min(rule) FROM pgsweep.history WHERE rule > name) FROM rule WHERE name IS NOT NULL \
         ), old AS ( \
           SELECT id, rule FROM pgsweep.history WHERE finished_at < now() - $1 * interval '1 s' \
             AND NOT EXISTS (SELECT FROM pgsweep.requests q WHERE q.id = history.id OR q.name = rule) \
           UNION ALL SELECT surplus.* FROM rule, LATERAL ( \
             SELECT id, rule FROM pgsweep.history WHERE rule = name ORDER BY finished_at DESC OFFSET $2) surplus \
           LIMIT $3 \
         ), spent AS ( \
           DELETE FROM pgsweep.allowances WHERE at < now() - interval '32 d' AND rule NOT IN (SELECT name FROM pgsweep.rules)) \
         DELETE FROM pgsweep.history h USING old WHERE (h.id, h.rule) = (old.id, old.rule)";
    Ok(tx.execute(statement, &[&keep_for.as_secs_f64(), &MOST_PER_RULE, &PRUNED_AT_ONCE]).await? >= PRUNED_AT_ONCE)
}
