//! What each guard has let through, and the jobs that wait at one.

use std::time::Duration;

use jiff::Timestamp;
use tokio_postgres::types::Json;

use super::jobs::{self, Approval, JobRow};
use crate::error::Result;
use crate::job::progress::Count;
use crate::pg::{Tx, record};

record! {
    /// What a rule has changed without approval within its period, or has been allowed to.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Used {
        pub rows: i64,
        pub own_rows: i64,
        /// Those of `own_rows` whose passes have ended.
        pub own_rows_done: i64,
    }
}

record! {
    /// The jobs of one rule that wait for approval.
    #[derive(Clone, Debug)]
    pub struct Awaiting {
        pub rule: String,
        pub fingerprint: String,
        pub cause: String,
        pub jobs: Vec<i64>,
        /// A job that is newer has had later work merged into it.
        pub newest: Timestamp,
        pub oldest_seconds: f64,
        pub counts: Json<Vec<Count>>,
    }
}

/// Makes all who add to the rule's allowances take turns, until the end of the transaction.
pub async fn lock(tx: &Tx, rule: &str) -> Result<()> {
    tx.queue("SET LOCAL lock_timeout = '5s'");
    tx.execute("SELECT pg_advisory_xact_lock('pgsweep.allowances'::regclass::oid::int4, hashtext($1))", &[&rule])
        .await
        .map(drop)
}

pub async fn used(tx: &Tx, rule: &str, per: Duration) -> Result<Used> {
    let statement = "SELECT coalesce(sum(rows), 0)::int8 AS rows, coalesce(sum(own_rows), 0)::int8 AS own_rows, \
           coalesce(sum(own_rows) FILTER (WHERE job IS NULL), 0)::int8 AS own_rows_done \
         FROM pgsweep.allowances WHERE rule = $1 AND (job IS NOT NULL OR at > now() - $2 * interval '1 s')";
    tx.one(statement, &[&rule, &per.as_secs_f64()]).await
}

/// Call it under [`lock`].
pub async fn grant(tx: &Tx, rule: &str, job: i64, count: &Count, per: Duration) -> Result<()> {
    let statement = "WITH old AS (DELETE FROM pgsweep.allowances WHERE rule = $1 AND job IS NULL AND at <= now() - $5 * interval '1 s') \
                     INSERT INTO pgsweep.allowances (rule, job, rows, own_rows) VALUES ($1, $2, $3, $4)";
    tx.execute(statement, &[&rule, &job, &count.rows, &count.own_rows, &per.as_secs_f64()]).await.map(drop)
}

/// Notes rows that a batch is about to commit. Returns by how many the job has then outgrown its allowance.
pub async fn spend(tx: &Tx, job: i64, rows: i64) -> Result<i64> {
    let statement = "UPDATE pgsweep.allowances new SET spent = new.spent + $2, rows = greatest(new.rows, new.spent + $2), at = now() \
                     FROM pgsweep.allowances old WHERE new.job = $1 AND old.id = new.id RETURNING new.rows - old.rows";
    Ok(tx.column(statement, &[&job, &rows]).await?.pop().unwrap_or_default())
}

/// At the end of a pass. With `done`, its rows and its own rows, the rest of its allowance is given back.
pub async fn settle(tx: &Tx, job: i64, done: Option<(i64, i64)>) -> Result<()> {
    let statement = "UPDATE pgsweep.allowances SET job = NULL, at = now(), rows = coalesce($2, rows), \
                     own_rows = coalesce($3, own_rows) WHERE job = $1";
    let (rows, own_rows) = done.unzip();
    tx.execute(statement, &[&job, &rows, &own_rows]).await.map(drop)
}

pub async fn awaiting(tx: &Tx) -> Result<Vec<Awaiting>> {
    let statement = "SELECT rule, r.fingerprint, coalesce(min(cause), '') AS cause, array_agg(id ORDER BY id) AS jobs, max(newest) AS newest, \
           extract(epoch FROM now() - min(oldest))::float8 AS oldest_seconds, \
           jsonb_agg(awaiting ORDER BY id) AS counts \
         FROM pgsweep.jobs JOIN pgsweep.rules r ON r.name = rule WHERE hold = 'guard' GROUP BY 1, 2 ORDER BY 1";
    tx.all(statement, &[]).await
}

/// Approves those of the jobs that still hold just the work that was shown, and returns how many.
pub async fn approve(tx: &Tx, shown: &Awaiting) -> Result<i64> {
    let condition = "j.id = ANY ($1) AND j.fingerprint = $2 AND newest <= $3";
    let approve = |row: &mut JobRow| {
        let counted = &row.job.history.awaiting;
        row.approve(if counted.is_exact { Approval::Rows(counted.rows) } else { Approval::All });
    };
    jobs::change(tx, condition, &[&shown.jobs, &shown.fingerprint, &shown.newest], approve).await
}

/// For the purge's run, whatever it turns out to hold.
pub async fn approve_run(tx: &Tx, rule: &str) -> Result<()> {
    jobs::change(tx, "rule = $1 AND run = $2", &[&rule, &jobs::ONLY_RUN], |row| row.approve(Approval::All))
        .await
        .map(drop)
}
