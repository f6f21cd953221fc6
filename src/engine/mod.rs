//! Runs jobs. The modules follow a job's life; `docs/architecture.md` tells it with an example.

mod admission;
pub mod cascade;
mod crawl;
mod execute;
mod guard;
pub mod intake;
pub mod runner;
pub mod scan;
pub mod upkeep;

mod background;
pub mod keys;
mod probe;
mod quiet;
mod requests;
mod round;
mod served;
pub mod survey;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use admission::{Brake, Pacer};
pub use execute::unlink_released;
use parking_lot::RwLock;
use round::Round;
use serde::Serialize;
pub use served::Scope;
use served::Served;

use crate::config::{Config, DatabaseConfig};
use crate::error::Result;
use crate::job::tally::ByTable;
use crate::pg::{Database, Databases};
use crate::plan::Rule;

/// Connections per database beyond one per worker. Other databases' workers probe through them,
/// so two databases whose workers wait on each other cannot deadlock.
const SPARE_CONNECTIONS: usize = 3;

/// One of the engine's two stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Stage {
    /// Finds rows and stages them as batches.
    Crawl,
    /// Deletes or updates the batches.
    Delete,
}

impl Stage {
    pub(crate) const BOTH: [Self; 2] = [Self::Crawl, Self::Delete];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Crawl => "crawl",
            Self::Delete => "delete",
        }
    }
}

/// One scan or one batch.
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the listener reads it"))]
pub struct Measurement<'a> {
    pub rule: &'a Rule,
    pub stage: Stage,
    /// Staged, or changed.
    pub rows: i64,
    pub tables: &'a ByTable,
    pub took: Duration,
}

type Observer = Box<dyn Fn(&Measurement<'_>) + Send + Sync>;

/// What the workers of one process share. All of it can be lost: the state that matters is in PostgreSQL.
pub struct Engine {
    pub config: Config,
    pub listed: Vec<DatabaseConfig>,
    pub databases: Databases,
    pub observer: OnceLock<Observer>,
    served: RwLock<Arc<Served>>,
    scope: RwLock<Scope>,
    resurvey: upkeep::resurvey::Requests,
    brakes: admission::Brakes,
    ledgers: admission::Ledgers,
    sizes: execute::BatchSizes,
    prechecks: execute::Prechecks,
    cursors: intake::gitlab::Cursors,
    vacuums: upkeep::vacuum::Vacuums,
    expiry: upkeep::expiry::Expiry,
}

impl Engine {
    pub fn new(config: Config) -> Result<Self> {
        let listed = config.databases()?;
        let connections = config.crawl.count + config.delete.count + SPARE_CONNECTIONS;
        let open = |listed: &DatabaseConfig| {
            let database = Database::new(&listed.name, listed.connection.clone(), config.sql_timezone(), connections)?;
            Ok((listed.name.clone(), database))
        };
        let databases = Databases(listed.iter().map(open).collect::<Result<_>>()?);
        Ok(Self::assemble(config, listed, databases))
    }

    /// Other rules, over the same connections.
    pub fn with_config(&self, config: Config) -> Self {
        Self { ledgers: self.ledgers.clone(), ..Self::assemble(config, self.listed.clone(), self.databases.clone()) }
    }

    fn assemble(config: Config, listed: Vec<DatabaseConfig>, databases: Databases) -> Self {
        Self {
            config,
            listed,
            databases,
            observer: OnceLock::new(),
            served: RwLock::default(),
            scope: RwLock::default(),
            resurvey: Default::default(),
            brakes: Default::default(),
            ledgers: Default::default(),
            sizes: Default::default(),
            prechecks: Default::default(),
            cursors: Default::default(),
            vacuums: Default::default(),
            expiry: Default::default(),
        }
    }

    fn observe(&self, rule: &Rule, stage: Stage, rows: i64, tables: &ByTable, started: Instant) {
        if let Some(observer) = self.observer.get() {
            observer(&Measurement { rule, stage, rows, tables, took: started.elapsed() });
        }
    }
}
