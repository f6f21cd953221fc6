//! What all processes share in one database: pauses, and the budget of the rate brakes.

use jiff::Timestamp;

use crate::error::Result;
use crate::pg::{Tx, record, sql, stats};

record! {
    /// Seconds until each rate allows another batch.
    pub struct RateBudget {
        pub rows: f64,
        pub wal: f64,
        /// Bytes of WAL since the last charge by anyone.
        pub written: f64,
    }
}

/// Each rate is a leaky bucket: work pushes a due time forward. A little credit makes up for the
/// time that workers take to notice. A burst of the application's WAL is forgiven after 30 s.
pub async fn charge(tx: &Tx, rows: i64, rows_per_second: Option<i64>, wal_rate: Option<i64>) -> Result<RateBudget> {
    // Aurora has no WAL position unless `wal_level` is logical, so it is read only if it is needed.
    let statement = "INSERT INTO pgsweep.controls AS c (wal_position) \
         VALUES (CASE WHEN $3 IS NOT NULL THEN pg_current_wal_insert_lsn() END) \
         ON CONFLICT (singleton) DO UPDATE SET \
           rows_due_at = greatest(c.rows_due_at, now() - interval '100 ms') + coalesce($1::float8 / $2, 0) * interval '1 s', \
           wal_written = greatest(excluded.wal_position - coalesce(c.wal_position, excluded.wal_position), 0), \
           wal_position = CASE WHEN c.wal_due_at > now() - interval '1 s' THEN greatest(c.wal_position, excluded.wal_position) \
                          ELSE excluded.wal_position END, \
           wal_due_at = least(now() + interval '30 s', greatest(now() - interval '100 ms', c.wal_due_at + \
             coalesce(greatest(excluded.wal_position - c.wal_position, 0)::float8 / $3, 0) * interval '1 s')) \
         RETURNING extract(epoch FROM rows_due_at - clock_timestamp())::float8 AS rows, \
                   extract(epoch FROM wal_due_at - clock_timestamp())::float8 AS wal, wal_written::float8 AS written";
    tx.one(statement, &[&rows, &rows_per_second, &wal_rate]).await
}

pub async fn rate_budget(tx: &Tx) -> Result<Option<RateBudget>> {
    let statement = "SELECT extract(epoch FROM rows_due_at - clock_timestamp())::float8 AS rows, \
         extract(epoch FROM wal_due_at - clock_timestamp())::float8 AS wal, 0::float8 AS written FROM pgsweep.controls";
    tx.first(statement, &[]).await
}

/// Pauses or resumes `stages` of the rules. With `and_later`, rules that are registered later start out the same.
pub async fn set_paused(tx: &Tx, rules: &[String], stages: &[&str], paused: bool, and_later: bool) -> Result<()> {
    let statement = "UPDATE pgsweep.rules SET served_at = now(), \
           paused = ARRAY(SELECT stage FROM unnest('{crawl,delete}'::text[]) stage \
                          WHERE CASE WHEN stage = ANY ($2) THEN $3 ELSE stage = ANY (paused) END) \
         WHERE name = ANY ($1)";
    tx.execute(statement, &[&rules, &stages, &paused]).await?;
    // A general pause comes and goes without a trace, so its end revives no request that a person had stopped.
    let is_general = and_later && (paused || is_all_paused(tx).await?);
    if !is_general && (!paused || stages.len() > 1) {
        super::requests::set_paused(tx, rules, paused).await?;
    }
    if and_later {
        tx.run("INSERT INTO pgsweep.controls DEFAULT VALUES ON CONFLICT DO NOTHING").await?;
        let statement = "UPDATE pgsweep.controls SET paused = ARRAY(SELECT stage FROM unnest('{crawl,delete}'::text[]) stage \
                         WHERE CASE WHEN stage = ANY ($1) THEN $2 ELSE stage = ANY (paused) END)";
        tx.execute(statement, &[&stages, &paused]).await?;
    }
    Ok(())
}

async fn is_all_paused(tx: &Tx) -> Result<bool> {
    tx.value("SELECT EXISTS (SELECT FROM pgsweep.controls WHERE paused <> '{}')", &[]).await
}

/// Returns when the rules' batches that are under way have committed.
pub async fn await_batches(tx: &Tx, rules: &[String]) -> Result<()> {
    tx.queue("SET LOCAL lock_timeout = '5s'");
    let statement = "SELECT FROM pgsweep.batches b JOIN pgsweep.jobs j ON j.id = b.job \
                     WHERE j.rule = ANY ($1) AND b.state <> 'done' FOR KEY SHARE OF b";
    tx.execute(statement, &[&rules]).await.map(drop)
}

/// Ends other pgsweep sessions that hold work and have been halfway through a message for `stuck`.
/// No timeout of the server's covers that. Returns how many there were.
pub async fn end_stuck_sessions(tx: &Tx, stuck: std::time::Duration) -> Result<i64> {
    let statement = sql!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
         WHERE datname = current_database() AND usename = current_user \
           AND {is_own} AND state = 'active' \
           AND wait_event IN ('ClientRead', 'ClientWrite') AND query_start < now() - $1 * interval '1 s' \
           AND pid IN (SELECT pid FROM pg_locks JOIN pg_class c ON c.oid = relation \
                       WHERE relnamespace = 'pgsweep'::regnamespace AND mode = 'RowShareLock')",
        is_own = stats::is_own_session()
    );
    tx.execute(statement, &[&stuck.as_secs_f64()]).await
}

/// For a job to ask: whether another exists, or has ended since then.
pub async fn others_worked_since(tx: &Tx, since: Timestamp) -> Result<bool> {
    let statement = "SELECT EXISTS (SELECT FROM pgsweep.jobs OFFSET 1) \
         OR EXISTS (SELECT FROM pgsweep.rules WHERE served_at >= $1) \
         OR EXISTS (SELECT FROM pgsweep.history WHERE finished_at >= $1)";
    tx.value(statement, &[&since]).await
}
