//! A named database: its capped pool, and whether it can be reached.

use std::collections::BTreeMap;
use std::future::Future;
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool::managed::{Manager, Metrics, Pool, PoolError, QueueMode, RecycleError, RecycleResult, Timeouts};
use parking_lot::Mutex;

use super::connect::{Connection, connect};
use super::failpoint::Boundary;
use super::settings::{self, Defaults};
use super::{Bounds, ConnInfo, Fault, Sql, Tx, sql};
use crate::error::{Error, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A pooled connection that idled this long may have been cut, and is tried before use.
const TRUSTED_IDLE: Duration = Duration::from_secs(15);
const PROMPT: Duration = Duration::from_secs(2);
/// How long a change to the role's or the database's settings may go unnoticed.
const TRUSTED_DEFAULTS: Duration = Duration::from_secs(1);
/// A server is far if no reply has ever come sooner.
const FAR: Duration = Duration::from_millis(15);
pub const FROZEN: &str = "`default_transaction_read_only` is on, and pgsweep changes nothing until it is off";
pub(super) const SILENT: &str = "the server stopped answering";
/// How long DDL keeps trying for its lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Database(Arc<Shared>);

struct Shared {
    name: String,
    /// `None` leaves each session in its own, as psql does.
    timezone: Option<String>,
    pool: Pool<Connector>,
    outage: Mutex<Option<Outage>>,
    /// With the time when they were read.
    defaults: Mutex<Option<(Instant, Defaults)>>,
    quickest_reply: Mutex<Duration>,
}

struct Outage {
    cause: Error,
    backoff: Duration,
    retry_at: Instant,
}

pub struct Connector {
    info: ConnInfo,
    identity: Mutex<Option<String>>,
    /// Connections from before this moment have outdated settings.
    settings_changed_at: Mutex<Instant>,
    /// How long the newest connection took to open.
    connect_time: Mutex<Duration>,
}

impl Manager for Connector {
    type Type = Arc<Connection>;
    type Error = Error;

    async fn create(&self) -> Result<Arc<Connection>> {
        let started = Instant::now();
        let connection = connect(&self.info).await?;
        *self.connect_time.lock() = started.elapsed();
        if *self.identity.lock().get_or_insert_with(|| connection.identity.clone()) != connection.identity {
            // The pairing was checked against another database.
            return Err(Error::failed("its address now leads to a different database; restart or reload pgsweep"));
        }
        Ok(Arc::new(connection))
    }

    async fn recycle(&self, connection: &mut Arc<Connection>, metrics: &Metrics) -> RecycleResult<Error> {
        let is_current = metrics.created >= *self.settings_changed_at.lock();
        let usable =
            is_current && connection.is_open() && (metrics.last_used() < TRUSTED_IDLE || connection.answers().await);
        if usable { Ok(()) } else { Err(RecycleError::message("closed")) }
    }
}

impl Database {
    pub fn new(name: &str, info: ConnInfo, timezone: Option<&str>, connections: usize) -> Result<Self> {
        let connector = Connector {
            info,
            identity: Mutex::default(),
            settings_changed_at: Mutex::new(Instant::now()),
            connect_time: Mutex::default(),
        };
        // A connection keeps buffers as large as its largest message, so reuse the same few.
        let pool = Pool::builder(connector)
            .max_size(connections)
            .runtime(deadpool::Runtime::Tokio1)
            .queue_mode(QueueMode::Lifo)
            .build()
            .map_err(Error::failed)?;
        Ok(Self(Arc::new(Shared {
            name: name.to_owned(),
            timezone: timezone.map(str::to_owned),
            pool,
            outage: Mutex::default(),
            defaults: Mutex::default(),
            quickest_reply: Mutex::new(Duration::MAX),
        })))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The cluster's system identifier and the database's oid. Known after the first connection.
    pub fn identity(&self) -> Option<String> {
        self.0.pool.manager().identity.lock().clone()
    }

    /// Whether the last try to connect failed.
    pub fn is_down(&self) -> bool {
        self.0.outage.lock().is_some()
    }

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
        session.begin(settings::prologue(bounds, defaults.read_only), bounds.durable);
        if session.connection().is_some_and(|connection| connection.has_transaction_timeout.is_some()) {
            session.queue("SET LOCAL transaction_timeout = 0");
        }
        if let Some(zone) = &self.0.timezone {
            session.queue(sql!("SET LOCAL TimeZone = {zone}", zone = Sql::literal(zone)));
        }
        if let Some(name) = self.0.pool.manager().info.get("application_name").filter(|name| !name.contains("pgsweep"))
        {
            // An address that is copied from the application has its name, and the time share must tell the two apart.
            session
                .queue(sql!("SET LOCAL application_name = {name}", name = Sql::literal(&format!("pgsweep: {name}"))));
        }
        if let Some(schemas) = self.0.pool.manager().info.search_path() {
            // Not `set_config`: a SELECT would take the snapshot before the tables are locked.
            session.queue(sql!("SET LOCAL search_path = {schemas}", schemas = Sql::trusted(schemas)));
        }
        Ok(session)
    }

    async fn read_defaults(&self, session: &Tx) -> Result<Defaults> {
        let defaults = Defaults::read(session).await?;
        *self.0.defaults.lock() = Some((Instant::now(), defaults.clone()));
        Ok(defaults)
    }

    pub(super) fn note_reply(&self, took: Duration) {
        let mut quickest = self.0.quickest_reply.lock();
        *quickest = took.min(*quickest);
    }

    /// The quickest reply so far.
    pub fn round_trip(&self) -> Duration {
        *self.0.quickest_reply.lock()
    }

    /// Whether a worker spends its time waiting for the network.
    pub fn is_far(&self) -> bool {
        self.round_trip() >= FAR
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

    /// Names this database in an error that does not yet.
    pub fn blame(&self, error: Error) -> Error {
        if error.is(Fault::Unavailable) || error.is(Fault::ReadOnly) {
            error
        } else {
            error.context(format_args!("database {}", self.name()))
        }
    }

    /// After one connection broke, the idle ones are suspect too: the primary may have moved.
    pub(super) fn lost(&self, error: Error) -> Error {
        self.0.pool.retain(|_, _| false);
        Error::database(Fault::Unavailable, format!("database {}: {error}", self.name()), None)
    }

    pub(super) fn frozen(&self) -> Error {
        Error::database(Fault::ReadOnly, format!("database {} is read-only: {FROZEN}", self.name()), None)
    }

    fn unreachable(&self, error: Error) -> Error {
        let cause = self.lost(error);
        let mut outage = self.0.outage.lock();
        let backoff = outage.as_ref().map_or(FIRST_BACKOFF, |outage| (outage.backoff * 2).min(LONGEST_BACKOFF));
        *outage = Some(Outage { cause: cause.clone(), backoff, retry_at: Instant::now() + backoff });
        cause
    }
}

/// The databases of one config, by name.
#[derive(Clone)]
pub struct Databases(pub BTreeMap<String, Database>);

impl Databases {
    pub fn get(&self, name: &str) -> Result<&Database> {
        self.0.get(name).ok_or_else(|| {
            let known = self.0.keys().cloned().collect::<Vec<_>>().join(", ");
            Error::invalid(format!("there is no database named {name:?}; the config has: {known}"))
        })
    }

    pub fn iter(&self) -> std::collections::btree_map::Values<'_, String, Database> {
        self.0.values()
    }
}
