//! Reads the server's health. Each signal is read by itself, so one that a host hides spoils no other.
//! One that cannot be read is never taken as zero.

use std::time::Duration;

use super::brake::{Brake, BrakeKind};
use super::replicas::{self, GRANT, Positions};
use crate::config::units::describe;
use crate::config::{Config, Limit};
use crate::error::{Error, Result};
use crate::pg::stats::{self, Server};
use crate::pg::{Bounds, Database, FROZEN, Sql, Tx};

/// All but the brake for autovacuum, and a rate that can be read.
pub async fn read(config: &Config, database: &Database, positions: &mut Positions) -> Result<Vec<Brake>> {
    let throttle = &config.throttle;
    let tx = &database.begin_with(Bounds { statement: Duration::from_secs(2), ..Bounds::USUAL }).await?;
    let server = stats::server(tx).await?;
    let brake = |kind| Brake::new(database.name(), kind);
    let mut brakes = Vec::new();
    if server.read_only {
        brakes.push(brake(BrakeKind::ReadOnly).switch(true, format!("the database is read-only: {FROZEN}")));
    }
    if let Some(limit) = throttle.max_replica_lag {
        brakes.push(replica_lag(tx, &server, limit, positions, brake(BrakeKind::ReplicaLag)).await?);
    }
    if let Some(limit) = throttle.max_archive_backlog {
        brakes.push(archive_backlog(tx, &server, limit, brake(BrakeKind::ArchiveBacklog)).await?);
    }
    if let Some(most) = throttle.max_slot_lag {
        brakes.push(match tx.attempt(stats::slot_lag(tx)).await? {
            Ok(lag) => brake(BrakeKind::SlotLag).gauge("replication slot lag", lag, most as f64, bytes),
            Err(error) => brake(BrakeKind::SlotLag).unreadable(true, error.to_string()),
        });
    }
    if throttle.max_wal_rate.is_some()
        && let Err(error) = tx.attempt(stats::wal_inserted(tx)).await?
    {
        brakes.push(brake(BrakeKind::WalRate).unreadable(true, error.to_string()));
    }
    if let Some(window) = throttle.window {
        let time = config.timezone.to_datetime(server.now).time();
        let side = if window.contains(time) { "inside" } else { "outside" };
        let message = format!("{} {} is {side} the window {window}", time.strftime("%H:%M"), config.timezone_name());
        brakes.push(brake(BrakeKind::Window).switch(!window.contains(time), message));
    }
    if let Some(query) = &throttle.query {
        brakes.push(ask(tx, query, brake(BrakeKind::Query)).await?);
    }
    Ok(brakes)
}

async fn replica_lag(
    tx: &Tx,
    server: &Server,
    limit: Limit<Duration>,
    positions: &mut Positions,
    brake: Brake,
) -> Result<Brake> {
    let read = async {
        let lag = replicas::lag(tx, server.is_aurora, positions).await?;
        if limit.chosen {
            replicas::require_connected(tx).await?;
        }
        Ok(lag)
    };
    Ok(match tx.attempt(read).await? {
        Ok(lag) => brake.gauge("replica lag", lag, limit.most.as_secs_f64(), describe),
        Err(error) => brake.unreadable(limit.chosen, error.to_string()),
    })
}

async fn archive_backlog(tx: &Tx, server: &Server, limit: Limit<i64>, brake: Brake) -> Result<Brake> {
    let hidden = || Error::failed(format!("the WAL archive's backlog is hidden; {GRANT}"));
    let count = async { stats::archive_backlog(tx).await?.ok_or_else(hidden) };
    let segments = if server.archives { tx.attempt(count).await? } else { Ok(0.0) };
    Ok(match segments {
        Ok(count) => brake.gauge("WAL archive backlog", count, limit.most as f64, |count| format!("{count} segments")),
        Err(error) => brake.unreadable(limit.chosen, error.to_string()),
    })
}

pub fn bytes(count: f64) -> String {
    crate::text::size(count as i64)
}

async fn ask(tx: &Tx, query: &str, brake: Brake) -> Result<Brake> {
    tx.queue("SET TRANSACTION READ ONLY");
    Ok(match tx.attempt(tx.column::<Option<bool>>(Sql::trusted(query), &[])).await?.as_deref() {
        Ok(answers) if answers.contains(&Some(true)) => brake.switch(true, "the query says true".into()),
        Ok([]) => brake.unreadable(true, "the query returned no row; make it return one boolean".into()),
        Ok(answers) if answers.contains(&None) => {
            brake.unreadable(true, "the query returned NULL; make it return true or false".into())
        }
        Ok(_) => brake.switch(false, "the query says false".into()),
        Err(error) if error.fault().is_none() => {
            brake.unreadable(true, "the query must return one boolean, and returned another type".into())
        }
        Err(error) => brake.unreadable(true, format!("the query must return one boolean, and failed: {error}")),
    })
}
