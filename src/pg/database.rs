//! A named database: its capped pool, and whether it can be reached.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool::managed::{Manager, Metrics, Pool, QueueMode, RecycleError, RecycleResult};
use parking_lot::Mutex;

use super::connect::{Connection, connect};
use super::settings::Defaults;
use super::{ConnInfo, Sql};
use crate::error::{Error, Fault, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A pooled connection that idled this long may have been cut, and is tried before use.
const TRUSTED_IDLE: Duration = Duration::from_secs(15);
/// A server is far if no reply has ever come sooner.
const FAR: Duration = Duration::from_millis(15);
pub const FROZEN: &str = "`default_transaction_read_only` is on, and pgsweep changes nothing until it is off";
pub(super) const SILENT: &str = "the server stopped answering";

/// The connections, and the statement that sets the context of each transaction, if it has one.
#[derive(Clone)]
pub struct Database(pub(super) Arc<Shared>, pub(super) Option<Arc<Sql>>);

pub(super) struct Shared {
    name: String,
    /// `None` leaves each session in its own, as psql does.
    pub(super) timezone: Option<String>,
    pub(super) pool: Pool<Connector>,
    pub(super) outage: Mutex<Option<Outage>>,
    /// With the time when they were read.
    pub(super) defaults: Mutex<Option<(Instant, Defaults)>>,
    quickest_reply: Mutex<Duration>,
}

pub(super) struct Outage {
    pub(super) cause: Error,
    pub(super) backoff: Duration,
    pub(super) retry_at: Instant,
}

pub struct Connector {
    pub(super) info: ConnInfo,
    identity: Mutex<Option<String>>,
    /// Connections from before this moment have outdated settings.
    pub(super) settings_changed_at: Mutex<Instant>,
    /// How long the newest connection took to open.
    pub(super) connect_time: Mutex<Duration>,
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
        Ok(Self(
            Arc::new(Shared {
                name: name.to_owned(),
                timezone: timezone.map(str::to_owned),
                pool,
                outage: Mutex::default(),
                defaults: Mutex::default(),
                quickest_reply: Mutex::new(Duration::MAX),
            }),
            None,
        ))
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

    pub(super) fn unreachable(&self, error: Error) -> Error {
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
