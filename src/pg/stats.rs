//! The server's clock, and its health by the statistics views. WAL positions are in bytes.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Database, Sql, Tx, record, sql};
use crate::error::Result;

/// A slot that the server has given up keeps its positions, but no WAL and no dead row. Nothing can catch up on it.
const LIVE_SLOTS: &str = "(SELECT * FROM pg_replication_slots WHERE wal_status IS DISTINCT FROM 'lost') slots";

/// True of a row of `pg_stat_activity` that is a session of some pgsweep process.
pub fn is_own_session() -> Sql {
    sql!("starts_with(application_name, 'pgsweep')")
}

record! {
    pub struct Server {
        pub now: Timestamp,
        pub read_only: bool,
        pub archives: bool,
        pub is_aurora: bool,
    }
}

record! {
    pub struct Replica {
        /// Without pg_monitor, its row is there but its state is NULL.
        pub hidden: bool,
        pub replayed: Option<f64>,
        /// In seconds.
        pub lag: f64,
    }
}

pub async fn server(tx: &Tx) -> Result<Server> {
    let statement = "SELECT now() AS now, current_setting('transaction_read_only')::bool AS read_only, \
         current_setting('archive_mode') <> 'off' AS archives, to_regprocedure('aurora_replica_status()') IS NOT NULL AS is_aurora";
    tx.one(statement, &[]).await
}

/// The physical ones: a logical consumer is connected to a database, and Neon's `walproposer` is its storage.
pub async fn replicas(tx: &Tx) -> Result<Vec<Replica>> {
    let statement = "SELECT r.state IS NULL AS hidden, (replay_lsn - '0/0')::float8 AS replayed, \
           coalesce(extract(epoch FROM replay_lag), 0)::float8 AS lag \
         FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid) \
         WHERE a.datid IS NULL AND r.application_name IS DISTINCT FROM 'walproposer'";
    tx.all(statement, &[]).await
}

/// In seconds. Aurora's readers share the writer's storage, and stream no WAL.
pub async fn aurora_lag(tx: &Tx) -> Result<f64> {
    let statement = "SELECT coalesce(max(replica_lag_in_msec), 0)::float8 / 1000 FROM aurora_replica_status() \
                     WHERE session_id <> 'MASTER_SESSION_ID'";
    tx.value(statement, &[]).await
}

/// The slot of a replica that is not connected.
pub async fn absent_replica(tx: &Tx) -> Result<Option<String>> {
    let statement = sql!(
        "SELECT slot_name::text FROM {slots} WHERE slot_type = 'physical' AND NOT active \
         AND restart_lsn IS NOT NULL AND slot_name <> 'wal_proposer_slot' ORDER BY 1 LIMIT 1",
        slots = Sql::from(LIVE_SLOTS)
    );
    Ok(tx.column(statement, &[]).await?.pop())
}

pub async fn slot_lag(tx: &Tx) -> Result<f64> {
    let statement = sql!(
        "SELECT coalesce(max(pg_current_wal_lsn() - coalesce(confirmed_flush_lsn, restart_lsn)), 0)::float8 \
         FROM {slots}",
        slots = Sql::from(LIVE_SLOTS)
    );
    tx.value(statement, &[]).await
}

pub async fn wal_inserted(tx: &Tx) -> Result<f64> {
    tx.value("SELECT (pg_current_wal_insert_lsn() - '0/0')::float8", &[]).await
}

pub async fn wal_flushed(tx: &Tx) -> Result<f64> {
    tx.value("SELECT (pg_current_wal_flush_lsn() - '0/0')::float8", &[]).await
}

/// In segments, or `None` if this role may not see it.
pub async fn archive_backlog(tx: &Tx) -> Result<Option<f64>> {
    // Asked first, or a default limit would fill the server's log with refusals.
    match tx.value("SELECT has_function_privilege('pg_ls_archive_statusdir()', 'EXECUTE')", &[]).await? {
        true => tx.value("SELECT count(*)::float8 FROM pg_ls_archive_statusdir() WHERE name LIKE '%.ready'", &[]).await,
        false => Ok(None),
    }
}

/// The relations that are being vacuumed. A vacuum's table is hidden from other roles, but its lock is not.
pub async fn vacuumed(database: &Database) -> Result<Vec<i64>> {
    let statement = "SELECT relation::int8 FROM pg_locks JOIN pg_stat_progress_vacuum v USING (pid) \
         WHERE mode = 'ShareUpdateExclusiveLock' AND granted AND v.datname = current_database() AND relation IS NOT NULL";
    database.begin().await?.column(statement, &[]).await
}

/// In words, the oldest few standbys and transactions from before `started_at`.
pub async fn sessions_holding_vacuum(tx: &Tx, started_at: Timestamp) -> Result<Vec<String>> {
    let statement = "SELECT holder FROM ( \
           SELECT CASE backend_type WHEN 'walsender' THEN 'the standby on backend ' ELSE 'the open transaction of backend ' END \
                  || pid || coalesce(', since ' || date_trunc('second', xact_start), '') AS holder, \
                  greatest(age(backend_xmin), age(backend_xid)) AS age \
           FROM pg_stat_activity WHERE (datname = current_database() OR datname IS NULL) AND pid <> pg_backend_pid() \
             AND coalesce(xact_start < $1, true) AND backend_type IS DISTINCT FROM 'autovacuum worker' \
           UNION ALL SELECT 'prepared transaction ' || gid, age(transaction) FROM pg_prepared_xacts \
           WHERE database = current_database()) holders \
         WHERE age > 0 ORDER BY age DESC LIMIT 3";
    tx.column(statement, &[&started_at]).await
}

pub async fn slots_holding_vacuum(tx: &Tx) -> Result<Vec<String>> {
    let slots = sql!(
        "SELECT 'replication slot ' || slot_name FROM {slots} WHERE age(xmin) > 0 \
         ORDER BY age(xmin) DESC LIMIT 3",
        slots = Sql::from(LIVE_SLOTS)
    );
    tx.column(slots, &[]).await
}

/// When the transaction began.
pub async fn now(tx: &Tx) -> Result<Timestamp> {
    tx.value("SELECT now()", &[]).await
}

/// This moment, by the server's clock.
pub async fn clock(tx: &Tx) -> Result<Timestamp> {
    tx.value("SELECT clock_timestamp()", &[]).await
}

/// By relation. It takes no lock.
pub async fn live_rows(tx: &Tx) -> Result<BTreeMap<i64, i64>> {
    let statement =
        "SELECT oid::int8, greatest(reltuples::int8, pg_stat_get_live_tuples(oid)) FROM pg_class WHERE relkind = 'r'";
    Ok(tx.all::<(i64, i64)>(statement, &[]).await?.into_iter().collect())
}

/// Those of `leaves` that have more than so many bytes of TOAST data.
pub async fn toasted(tx: &Tx, leaves: &[i64], bytes: i64) -> Result<Vec<i64>> {
    let statement = "SELECT oid::int8 FROM pg_class WHERE oid = ANY ($1::oid[]) AND pg_relation_size(nullif(reltoastrelid, 0)) > $2";
    tx.column(statement, &[&leaves, &bytes]).await
}

/// Cancels the statement that begins with `marker` if it has waited a moment for a table's lock, or if it `is_overdue`.
pub async fn cancel_if_waiting(tx: &Tx, marker: &str, is_overdue: bool) -> Result<()> {
    let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity a WHERE starts_with(query, $1) AND state = 'active' \
         AND ($2 OR EXISTS (SELECT FROM pg_locks l WHERE l.pid = a.pid AND locktype = 'relation' \
                            AND waitstart < clock_timestamp() - interval '150 ms'))";
    tx.execute(cancel, &[&marker, &is_overdue]).await?;
    tx.run("SELECT pg_stat_clear_snapshot()").await
}

/// Whether this session counts the rows that it writes.
pub async fn tracks_counts(tx: &Tx) -> Result<bool> {
    tx.value("SELECT current_setting('track_counts')::bool", &[]).await
}

pub const NOT_COUNTING: &str = "track_counts is off, so pgsweep cannot tell what the table's triggers and rules do; \
                                turn it on, as by ALTER ROLE ... SET track_counts = on for pgsweep's role";
