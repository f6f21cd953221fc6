//! What holds work back in one database. Readings are taken only while there is work.

mod signals;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use signals::{Positions, bytes};
use tokio::sync::Mutex;

use super::{Engine, Round};
use crate::config::units::{describe, thousands};
use crate::error::Result;
use crate::pg::{Bounds, Database};
use crate::plan::Rule;
use crate::store::controls::{self, Debts};

/// How long a reading is trusted.
const FRESH: Duration = Duration::from_millis(400);
/// Under a rate, a batch is worth at most this many seconds of it, so that the flow is even.
const ROWS_SHARE: f64 = 0.05;
const WAL_SHARE: f64 = 0.2;
/// Until it is measured, each row is assumed to log a whole page.
const PAGE: f64 = 8192.0;

/// One brake in one database.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Brake {
    /// Where it applies.
    pub database: String,
    /// Its key under `throttle`.
    pub name: String,
    /// Whether it holds work back now.
    pub holding: bool,
    /// Whether its signal can be read.
    pub readable: bool,
    /// In seconds, bytes or segments; for a rate, the seconds until the next batch.
    pub reading: Option<f64>,
    /// The configured limit, if it is a number.
    pub limit: Option<f64>,
    /// The reading in words.
    pub message: String,
}

impl Brake {
    fn new(database: &str, name: &str) -> Self {
        let (database, name) = (database.to_owned(), name.to_owned());
        Self { database, name, holding: false, readable: true, reading: None, limit: None, message: String::new() }
    }

    fn gauge(self, what: &str, reading: f64, limit: f64, show: impl Fn(f64) -> String) -> Self {
        let message = format!("{what} is {}, and the limit is {}", show(reading), show(limit));
        Self { holding: reading > limit, reading: Some(reading), limit: Some(limit), message, ..self }
    }

    fn switch(self, holding: bool, message: String) -> Self {
        Self { holding, reading: Some(f64::from(u8::from(holding))), message, ..self }
    }

    fn rate(self, wait: f64, limit: i64, words: &str) -> Self {
        let message = format!("the rate is held to {words} a second; the next batch is due in {}", describe(wait));
        // Workers that keep to a rate hover around a debt of zero.
        Self { holding: wait > -0.1, reading: Some(wait.max(0.0)), limit: Some(limit as f64), message, ..self }
    }

    fn unreadable(self, holding: bool, why: String) -> Self {
        let consequence = if holding { "work is held" } else { "this default limit is not in force" };
        Self { holding, readable: false, message: format!("cannot be read, so {consequence}: {why}"), ..self }
    }

    /// Whether waiting a little is likely to release it.
    pub(crate) fn is_passing(&self) -> bool {
        self.readable && self.name != "window"
    }

    pub(crate) fn is_rate(&self) -> bool {
        matches!(self.name.as_str(), "rows_per_second" | "max_wal_rate")
    }
}

#[derive(Default)]
pub struct Brakes(parking_lot::Mutex<BTreeMap<String, Arc<Mutex<Watch>>>>);

#[derive(Default)]
struct Watch {
    read_at: Option<Instant>,
    brakes: Vec<Brake>,
    vacuumed: Vec<i64>,
    positions: Positions,
    wal_per_row: Option<f64>,
    rate_logged_at: Option<Instant>,
}

impl Engine {
    fn watch(&self, database: &Database) -> Arc<Mutex<Watch>> {
        Arc::clone(self.brakes.0.lock().entry(database.name().to_owned()).or_default())
    }

    async fn refresh(&self, database: &Database, watch: &mut Watch, log: bool) -> Result<()> {
        if watch.read_at.is_some_and(|at| at.elapsed() < FRESH) {
            return Ok(());
        }
        let (mut brakes, vacuumed) = signals::read(&self.config, database, &mut watch.positions).await?;
        if self.config.throttle.yield_to_autovacuum {
            let table = self.vacuumed_table(database, &vacuumed).await?;
            let message =
                format!("autovacuum is working on {}", table.as_deref().unwrap_or("no table that has a rule"));
            brakes.push(Brake::new(database.name(), "yield_to_autovacuum").switch(table.is_some(), message));
        }
        for brake in brakes.iter().filter(|_| log) {
            let before = watch
                .brakes
                .iter()
                .find(|old| old.name == brake.name)
                .map_or((false, true), |old| (old.holding, old.readable));
            let (database, name, reading) = (&brake.database, &brake.name, &brake.message);
            match (brake.holding, brake.readable) {
                now if now == before => {}
                (true, _) => tracing::warn!(database, brake = name, reading, "brake holds"),
                (false, false) => tracing::warn!(database, brake = name, reading, "brake cannot be read"),
                (false, true) => tracing::info!(database, brake = name, reading, "brake released"),
            }
        }
        (watch.read_at, watch.brakes, watch.vacuumed) = (Some(Instant::now()), brakes, vacuumed);
        Ok(())
    }

    /// The brakes that need nothing installed, for a report.
    pub async fn read_signals(&self, database: &Database) -> Result<Vec<Brake>> {
        // A watch of its own, so that a report never swallows a change that the workers would log.
        let mut own = Watch { positions: self.watch(database).lock().await.positions.clone(), ..Watch::default() };
        self.refresh(database, &mut own, false).await.map(|()| own.brakes)
    }

    /// Every configured brake, for a report.
    pub async fn read_brakes(&self, database: &Database) -> Result<Vec<Brake>> {
        let mut brakes = self.read_signals(database).await?;
        let debts = if self.has_rate() {
            controls::debts(&database.session(Bounds::USUAL.statement).await?).await?
        } else {
            None
        };
        brakes.extend(self.rates(database, &debts.unwrap_or(Debts { rows: -1.0, wal: -1.0, written: 0.0 })));
        Ok(brakes)
    }

    /// Takes out the rules that a brake holds, and notes in `round` when to look again.
    pub(super) async fn release(
        &self,
        database: &Database,
        rules: &mut Vec<Arc<Rule>>,
        round: &mut Round,
    ) -> Result<()> {
        let watch = self.watch(database);
        let mut watch = watch.lock().await;
        self.refresh(database, &mut watch, true).await?;
        let before = rules.len();
        let holding: Vec<&Brake> = watch.brakes.iter().filter(|brake| brake.holding).collect();
        let everything = holding.iter().any(|brake| brake.name != "yield_to_autovacuum");
        rules.retain(|rule| !everything && !is_among(rule, &watch.vacuumed));
        if rules.len() < before {
            round.braked = Some(holding.iter().all(|brake| brake.is_passing()));
        }
        Ok(())
    }

    /// Whether a brake holds all work in the database.
    pub(super) async fn is_held(&self, database: &Database, round: &mut Round) -> Result<bool> {
        let watch = self.watch(database);
        let mut watch = watch.lock().await;
        self.refresh(database, &mut watch, true).await?;
        let holding = watch.brakes.iter().find(|brake| brake.holding && brake.name != "yield_to_autovacuum");
        round.braked = holding.map(Brake::is_passing).or(round.braked);
        Ok(holding.is_some())
    }

    /// Charges `rows` and the WAL written since to the rates. Returns the most rows that the next
    /// batch may have, or how long it has to wait.
    pub(super) async fn pay(&self, database: &Database, rows: i64) -> Result<Result<i64, Duration>> {
        if !self.has_rate() {
            return Ok(Ok(i64::MAX));
        }
        let throttle = &self.config.throttle;
        let tx = database.begin_with(Bounds { durable: false, lock: Duration::from_secs(2), ..Bounds::USUAL }).await?;
        let debts = controls::pay(&tx, rows, throttle.rows_per_second, throttle.max_wal_rate).await?;
        tx.commit().await?;
        let watch = self.watch(database);
        let mut watch = watch.lock().await;
        if rows > 0 {
            let (measured, known) =
                ((debts.written / rows as f64).clamp(50.0, PAGE), watch.wal_per_row.unwrap_or(PAGE));
            watch.wal_per_row = Some(measured.max((measured + known) / 2.0));
        }
        let wait = |limit: Option<i64>, debt: f64| if limit.is_some() { debt } else { 0.0 };
        let wait = wait(throttle.rows_per_second, debts.rows).max(wait(throttle.max_wal_rate, debts.wal));
        if wait > 0.0 {
            if watch.rate_logged_at.is_none_or(|at| at.elapsed() > Duration::from_secs(60)) {
                watch.rate_logged_at = Some(Instant::now());
                for brake in self.rates(database, &debts).filter(|brake| brake.reading > Some(0.0)) {
                    tracing::info!(
                        database = brake.database,
                        brake = brake.name,
                        reading = brake.message,
                        "brake holds"
                    );
                }
            }
            return Ok(Err(Duration::try_from_secs_f64(wait).unwrap_or_default()));
        }
        let by_rows = throttle.rows_per_second.map(|rate| rate as f64 * ROWS_SHARE);
        let by_wal = throttle.max_wal_rate.map(|rate| rate as f64 * WAL_SHARE / watch.wal_per_row.unwrap_or(PAGE));
        Ok(Ok((by_rows.into_iter().chain(by_wal).fold(f64::MAX, f64::min) as i64).max(1)))
    }

    /// The name of some rule's table that is among `relations`.
    async fn vacuumed_table(&self, database: &Database, relations: &[i64]) -> Result<Option<String>> {
        let session = database.session(Bounds::USUAL.statement).await?;
        if relations.is_empty()
            || crate::store::schema::version(&session).await? != crate::store::schema::Version::Current
        {
            return Ok(None);
        }
        let statement = "SELECT target::text FROM pgsweep.rules, unnest($1) relation \
                         WHERE target IN (relation::oid, pg_partition_root(relation::oid)) LIMIT 1";
        Ok(session.column(statement, &[&relations]).await?.pop())
    }

    fn has_rate(&self) -> bool {
        self.config.throttle.rows_per_second.or(self.config.throttle.max_wal_rate).is_some()
    }

    fn rates(&self, database: &Database, debts: &Debts) -> impl Iterator<Item = Brake> + use<> {
        let (throttle, brake) = (&self.config.throttle, |name| Brake::new(database.name(), name));
        let rows = throttle
            .rows_per_second
            .map(|most| brake("rows_per_second").rate(debts.rows, most, &format!("{} rows", thousands(most))));
        let wal = throttle
            .max_wal_rate
            .map(|most| brake("max_wal_rate").rate(debts.wal, most, &format!("{} of WAL", bytes(most as f64))));
        rows.into_iter().chain(wal)
    }
}

fn is_among(rule: &Rule, relations: &[i64]) -> bool {
    relations.iter().any(|&relation| rule.table.has_member(relation))
}
