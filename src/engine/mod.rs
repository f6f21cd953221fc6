//! The two stages. Each is a `run_once` that returns a [`Round`]; `workers` puts timers around them.

pub mod audit;
mod batch;
mod brakes;
pub mod cascade;
mod crawl;
mod delete;
mod gitlab;
mod intake;
pub mod keys;
mod pace;
mod partitions;
mod resurvey;
pub mod scan;
pub mod schedule;
pub mod survey;
mod vacuum;
mod verdict;
pub mod workers;
mod writers;

use std::sync::Arc;

pub use brakes::Brake;
use parking_lot::RwLock;
use serde::Serialize;
use survey::{Served, Survey};

use crate::config::{Config, DatabaseConfig};
use crate::error::{Error, Result};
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

/// Is told the rows and the time of each scan and each batch.
type Observer = Box<dyn Fn(&Rule, Stage, i64, std::time::Duration) + Send + Sync>;

pub struct Engine {
    pub config: Config,
    pub listed: Vec<DatabaseConfig>,
    pub databases: Databases,
    pub observer: std::sync::OnceLock<Observer>,
    served: RwLock<Arc<Served>>,
    only: RwLock<Option<Vec<String>>>,
    sizes: pace::BatchSizes,
    brakes: brakes::Brakes,
    cursors: gitlab::Cursors,
    /// Rung when a failure suggests that a schema has changed.
    doubt: tokio::sync::Notify,
    vacuums: tokio_util::task::TaskTracker,
    keys_since_vacuum: parking_lot::Mutex<std::collections::BTreeMap<String, i64>>,
    vacuum_turn: Arc<tokio::sync::Mutex<()>>,
}

/// What one call of a stage did.
#[derive(Debug, Default)]
pub struct Round {
    /// Something moved, so there may be more to do at once.
    pub worked: bool,
    /// Work is due, but another worker holds it.
    pub waiting: bool,
    /// Work is due after this long, by a pace.
    pub due_in: Option<std::time::Duration>,
    /// A brake holds work; `true` if it is of a kind that passes by itself soon.
    pub braked: Option<bool>,
    pub rows: i64,
    /// Failures that held up one rule or database, and not the rest.
    pub errors: Vec<Error>,
}

impl Engine {
    pub fn new(config: Config) -> Result<Self> {
        let listed = config.databases()?;
        let connections = config.crawl.count + config.delete.count + SPARE_CONNECTIONS;
        let open = |listed: &DatabaseConfig| {
            let database = Database::new(&listed.name, listed.connection.clone(), config.timezone_name(), connections)?;
            Ok((listed.name.clone(), database))
        };
        let databases = Databases(listed.iter().map(open).collect::<Result<_>>()?);
        Ok(Self::assemble(config, listed, databases))
    }

    /// Other rules, over the same connections.
    pub fn with_config(&self, config: Config) -> Self {
        Self::assemble(config, self.listed.clone(), self.databases.clone())
    }

    fn assemble(config: Config, listed: Vec<DatabaseConfig>, databases: Databases) -> Self {
        let (served, only, sizes, cursors, brakes, doubt, vacuums, vacuum_turn) = Default::default();
        Self {
            config,
            listed,
            databases,
            observer: Default::default(),
            keys_since_vacuum: Default::default(),
            served,
            only,
            sizes,
            cursors,
            brakes,
            doubt,
            vacuums,
            vacuum_turn,
        }
    }

    pub fn serve(&self, survey: &Survey) {
        *self.served.write() = Arc::new(survey.served_among(self.only.read().as_deref()));
    }

    fn observe(&self, rule: &Rule, stage: Stage, rows: i64, started: std::time::Instant) {
        if let Some(observer) = self.observer.get() {
            observer(rule, stage, rows, started.elapsed());
        }
    }

    /// Serves some rules and leaves the rest to other processes.
    pub fn serve_only(&self, survey: &Survey, names: &[&str]) {
        *self.only.write() = Some(names.iter().map(|&name| name.to_owned()).collect());
        self.serve(survey);
    }

    fn served(&self) -> Arc<Served> {
        Arc::clone(&self.served.read())
    }

    /// The rules that change rows in `database`, less those that need a database that is down.
    fn rules_in(&self, database: &Database) -> Vec<Arc<Rule>> {
        let is_up = |name: &str| self.databases.get(name).is_ok_and(|database| !database.is_down());
        let served = self.served();
        let own = served.rules.iter().filter(|rule| rule.database == database.name());
        own.filter(|rule| {
            rule.parents().iter().all(|parent| parent.database == database.name() || is_up(&parent.database))
        })
        .cloned()
        .collect()
    }
}

impl Round {
    fn come_back_in(&mut self, wait: std::time::Duration) {
        self.due_in = Some(self.due_in.map_or(wait, |known| known.min(wait)));
    }

    /// Keeps a failure for the caller, so that the round can go on to other rules.
    fn absorb<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.errors.push(error)).ok()
    }
}
