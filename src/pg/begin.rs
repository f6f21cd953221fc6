//! How a database gives out sessions and transactions, and runs one again that lost to a lock.

use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool::managed::{PoolError, Timeouts};

use super::database::SILENT;
use super::failpoint::Boundary;
use super::settings::{self, Defaults};
use super::{Bounds, Database, Sql, Tx, sql};
use crate::error::{Error, Fault, Result};

const PROMPT: Duration = Duration::from_secs(2);
/// How long a change to the role's or the database's settings may go unnoticed.
const TRUSTED_DEFAULTS: Duration = Duration::from_secs(1);
/// How long DDL keeps trying for its lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

impl Database {
    pub async fn begin(&self) -> Result<Tx> {
        self.begin_with(Bounds::USUAL).await
    }

    pub async fn begin_with(&self, bounds: Bounds) -> Result<Tx> {
        self.begin_on(self.session(bounds.statement).await?, bounds).await
    }

    /// For a worker of another database, which has its own work to get back to. A server that does
    /// not answer at once counts as down, until it is heard from again.
    pub async fn begin_promptly(&self, bounds: Bounds) -> Result<Tx> {
        // Some logins are always slow.
        let to_connect = PROMPT + *self.0.pool.manager().connect_time.lock() * 2;
        let timeouts = Timeouts { create: Some(to_connect), ..Timeouts::new() };
        let session = self.session_within(timeouts, bounds.statement).await?;
        let connection = session.connection();
        let begin = async {
            let tx = self.begin_on(session, bounds).await?;
            tx.flush().await.map(|()| tx)
        };
        tokio::time::timeout(PROMPT, begin).await.unwrap_or_else(|_| {
            connection.inspect(|connection| connection.close());
            Err(self.unreachable(Error::failed(SILENT)))
        })
    }

    async fn begin_on(&self, mut session: Tx, bounds: Bounds) -> Result<Tx> {
        let known = self.0.defaults.lock().clone();
        let defaults = match &known {
            Some((read_at, defaults)) if read_at.elapsed() < TRUSTED_DEFAULTS => defaults.clone(),
            _ => self.read_defaults(&session).await?,
        };
        if known.is_some_and(|(_, known)| known != defaults) {
            *self.0.pool.manager().settings_changed_at.lock() = Instant::now();
            drop(session);
            session = self.session(bounds.statement).await?;
        }
        session.begin(settings::prologue(bounds, defaults.read_only), bounds);
        if session.connection().is_some_and(|connection| connection.has_transaction_timeout.is_some()) {
            session.queue("SET LOCAL transaction_timeout = 0");
        }
        if let Some(zone) = &self.0.timezone {
            session.queue(sql!("SET LOCAL TimeZone = {zone}", zone = Sql::literal(zone)));
        }
        if let Some(schemas) = self.0.pool.manager().info.search_path() {
            // Not `set_config`: a SELECT would take the snapshot before the tables are locked.
            session.queue(sql!("SET LOCAL search_path = {schemas}", schemas = Sql::trusted(schemas)));
        }
        if let Some(set_context) = &self.1 {
            session.queue(&**set_context);
        }
        Ok(session)
    }

    async fn read_defaults(&self, session: &Tx) -> Result<Defaults> {
        let defaults = session.one::<Defaults>(include_str!("defaults.sql"), &[]).await?;
        *self.0.defaults.lock() = Some((Instant::now(), defaults.clone()));
        Ok(defaults)
    }

    /// A connection outside any transaction, where only the client bounds the time.
    pub async fn session(&self, statement: Duration) -> Result<Tx> {
        self.session_within(Timeouts::new(), statement).await
    }

    async fn session_within(&self, timeouts: Timeouts, statement: Duration) -> Result<Tx> {
        if let Some(outage) = self.0.outage.lock().as_mut() {
            if Instant::now() < outage.retry_at {
                return Err(outage.cause.clone());
            }
            // One caller tries again, and the others keep failing fast.
            outage.retry_at = Instant::now() + outage.backoff;
        }
        // Boxed, or every caller's future would have room for a whole TLS handshake.
        match Box::pin(self.0.pool.timeout_get(&timeouts)).await {
            Ok(client) => {
                *self.0.outage.lock() = None;
                Ok(Tx::new(self.clone(), client, statement))
            }
            Err(PoolError::Backend(error)) => Err(self.unreachable(error)),
            Err(PoolError::Timeout(_)) => Err(self.unreachable(Error::failed(SILENT))),
            Err(other) => Err(self.unreachable(Error::failed(other))),
        }
    }

    /// Runs `work` and commits, again and again while it loses to other transactions' locks.
    /// The pauses let whatever queued behind the short wait go through.
    #[track_caller]
    pub fn retrying<T, F>(&self, work: impl Fn(Arc<Tx>) -> F) -> impl Future<Output = Result<T>>
    where
        F: Future<Output = Result<T>>,
    {
        self.retrying_with(Bounds::USUAL, work)
    }

    #[track_caller]
    pub fn retrying_with<T, F>(&self, bounds: Bounds, work: impl Fn(Arc<Tx>) -> F) -> impl Future<Output = Result<T>>
    where
        F: Future<Output = Result<T>>,
    {
        self.retrying_at(Some(Location::caller()), bounds, work)
    }

    /// As [`Self::retrying`], for work that has nothing to commit.
    pub async fn reading<T, F>(&self, work: impl Fn(Arc<Tx>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.retrying_at(None, Bounds::USUAL, work).await
    }

    async fn retrying_at<T, F>(
        &self,
        commit: Option<Boundary>,
        bounds: Bounds,
        work: impl Fn(Arc<Tx>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let started = Instant::now();
        loop {
            let tx = Arc::new(self.begin_with(bounds).await?);
            let result = work(Arc::clone(&tx)).await;
            let tx = Arc::into_inner(tx).ok_or_else(|| Error::failed("the transaction outlived its work"))?;
            match result {
                Ok(value) if let Some(boundary) = commit => return tx.commit_at(boundary).await.map(|()| value),
                Ok(value) => return Ok(value),
                Err(error) if !error.is(Fault::Locked) => return Err(error),
                Err(error) if started.elapsed() > LOCK_PATIENCE => {
                    return Err(
                        error.context("another transaction has held a lock for a minute; try again when it ends")
                    );
                }
                Err(_) => tx.rollback(),
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(200..600))).await;
        }
    }
}

/// The time zone that is in force in `tx`, unless it is UTC by any name.
pub async fn local_zone(tx: &Tx) -> Result<Option<String>> {
    let statement = "SELECT CASE WHEN bool_or(extract(timezone FROM season) <> 0) THEN current_setting('TimeZone') END \
                     FROM unnest('{2025-01-01,2025-07-01}'::timestamptz[]) season";
    tx.value(statement, &[]).await
}

#[cfg(feature = "cli")]
pub async fn session_zone(tx: &Tx) -> Result<jiff::tz::TimeZone> {
    zone_named(&tx.value::<String>("SELECT current_setting('TimeZone')", &[]).await?)
}

pub fn zone_named(name: &str) -> Result<jiff::tz::TimeZone> {
    let zone = jiff::tz::TimeZone::get(name).or_else(|_| jiff::tz::TimeZone::posix(name));
    zone.map_err(|_| Error::invalid(format!("the database's time zone, {name}, has no known rules; set `timezone`")))
}

/// The database's own time zone. A session's or a role's hides the server's, for which that of its log stands in.
pub(super) fn database_zone() -> Sql {
    sql!("coalesce({set}, current_setting('log_timezone'))", set = Sql::from(SET_FOR_DATABASE))
}

const SET_FOR_DATABASE: &str = "(SELECT split_part(setting, '=', 2) FROM pg_db_role_setting, unnest(setconfig) setting \
     WHERE setrole = 0 AND setting ILIKE 'timezone=%' \
       AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())) \
     ORDER BY setdatabase DESC LIMIT 1)";

/// Whether the role or the connection has a zone of its own, behind which the application's cannot be seen.
pub async fn is_zone_hidden(tx: &Tx) -> Result<bool> {
    let statement = sql!(
        "SELECT source IN ('user', 'database user', 'client') AND {set} IS NULL FROM pg_settings WHERE name = 'TimeZone'",
        set = Sql::from(SET_FOR_DATABASE)
    );
    tx.rehearse(async {
        tx.queue("SET LOCAL TimeZone TO DEFAULT");
        tx.value(statement, &[]).await
    })
    .await
}

/// Each zone other than UTC in which the application may write its times: that of `tx`, the session's own, and the
/// database's.
pub async fn local_zones(tx: &Tx) -> Result<Vec<String>> {
    // `set_config` gives each its usual spelling, and NULL is the session's own. The last call puts back the one that was in force.
    // From PostgreSQL 18 on, 'UTC' is the session's own zone if that is spelled like `UTC+8`.
    let statement = sql!(
        "SELECT name FROM (SELECT set_config('TimeZone', zone, true) AS name FROM unnest(ARRAY[ \
           {own}, \
           NULL, current_setting('TimeZone')]) zone) zones \
         WHERE EXISTS (SELECT FROM unnest(ARRAY['2025-01-01Z', '2025-07-01Z']::timestamptz[]) season \
                       WHERE timezone(name, season) <> timezone(interval '0', season))",
        own = database_zone()
    );
    tx.column(statement, &[]).await
}
