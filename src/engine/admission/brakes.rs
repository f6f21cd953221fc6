//! The brakes of each database, as last read. Readings are taken only while there is work.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::brake::{Brake, BrakeKind, Release};
use super::rates::RateState;
use super::replicas::Positions;
use super::signals;
use crate::engine::Engine;
use crate::error::Result;
use crate::pg::{Bounds, Database, stats};
use crate::plan::Rule;
use crate::store::schema::{self, Version};
use crate::store::upkeep;

/// How long a reading is trusted.
const FRESH: Duration = Duration::from_millis(400);

/// By database.
#[derive(Default)]
pub struct Brakes(parking_lot::Mutex<BTreeMap<String, Arc<Mutex<Readings>>>>);

#[derive(Default)]
pub(super) struct Readings {
    read_at: Option<Instant>,
    brakes: Vec<Brake>,
    /// The relations that are being vacuumed.
    vacuumed: Vec<i64>,
    positions: Positions,
    pub rates: RateState,
}

impl Brakes {
    pub(super) fn of(&self, database: &Database) -> Arc<Mutex<Readings>> {
        Arc::clone(self.0.lock().entry(database.name().to_owned()).or_default())
    }
}

impl Engine {
    /// Whether a brake holds the rule's work, or with no rule all work.
    pub(in crate::engine) async fn holding_brake(
        &self,
        database: &Database,
        rule: Option<&Rule>,
    ) -> Result<Option<Release>> {
        let readings = self.brakes.of(database);
        let mut readings = readings.lock().await;
        if readings.read_at.is_none_or(|at| at.elapsed() >= FRESH) {
            let (brakes, vacuumed) = self.read(database, &mut readings.positions).await?;
            log_changes(&readings.brakes, &brakes);
            readings.brakes = brakes;
            readings.vacuumed = vacuumed;
            readings.read_at = Some(Instant::now());
        }
        let is_vacuumed = rule.is_some_and(|rule| readings.vacuumed.iter().any(|&oid| rule.table.has_member(oid)));
        let applies =
            |brake: &&Brake| brake.holding && (brake.kind != BrakeKind::Autovacuum || is_vacuumed || !brake.readable);
        Ok(readings.brakes.iter().filter(applies).map(Brake::release).max())
    }

    /// The brakes that need nothing installed, for a report. It never swallows a change that the workers would log.
    pub async fn read_signals(&self, database: &Database) -> Result<Vec<Brake>> {
        let mut positions = self.brakes.of(database).lock().await.positions.clone();
        Ok(self.read(database, &mut positions).await?.0)
    }

    /// Every configured brake, for a report.
    pub async fn read_brakes(&self, database: &Database) -> Result<Vec<Brake>> {
        let mut brakes = self.read_signals(database).await?;
        let mut rates = self.read_rates(database).await?;
        rates.retain(|rate| brakes.iter().all(|unreadable| unreadable.kind != rate.kind));
        brakes.extend(rates);
        brakes.extend(self.read_time_share(database).await?);
        Ok(brakes)
    }

    async fn read(&self, database: &Database, positions: &mut Positions) -> Result<(Vec<Brake>, Vec<i64>)> {
        let mut brakes = signals::read(&self.config, database, positions).await?;
        if !self.config.throttle.yield_to_autovacuum {
            return Ok((brakes, Vec::new()));
        }
        let brake = Brake::new(database.name(), BrakeKind::Autovacuum);
        let vacuumed = match stats::vacuumed(database).await {
            Err(error) if !error.ends_transaction() => {
                brakes.push(brake.unreadable(true, error.to_string()));
                return Ok((brakes, Vec::new()));
            }
            vacuumed => vacuumed?,
        };
        let table = vacuumed_table(database, &vacuumed).await?;
        let message = format!("autovacuum is working on {}", table.as_deref().unwrap_or("no table that has a rule"));
        brakes.push(brake.switch(table.is_some(), message));
        Ok((brakes, vacuumed))
    }
}

fn log_changes(before: &[Brake], now: &[Brake]) {
    for gone in before.iter().filter(|old| now.iter().all(|brake| brake.kind != old.kind)) {
        tracing::info!(database = gone.database, brake = gone.name, "brake released");
    }
    for brake in now {
        let old = before.iter().find(|old| old.kind == brake.kind);
        let old = old.map_or((false, true), |old| (old.holding, old.readable));
        let Brake { database, name, message: reading, .. } = brake;
        match (brake.holding, brake.readable) {
            new if new == old => {}
            (true, _) => tracing::warn!(database, brake = name, reading, "brake holds"),
            (false, false) => tracing::warn!(database, brake = name, reading, "brake cannot be read"),
            (false, true) => tracing::info!(database, brake = name, reading, "brake released"),
        }
    }
}

/// The name of some rule's table that is among `relations`.
async fn vacuumed_table(database: &Database, relations: &[i64]) -> Result<Option<String>> {
    let session = database.session(Bounds::USUAL.statement).await?;
    if relations.is_empty() || schema::version(&session).await? == Version::Missing {
        return Ok(None);
    }
    upkeep::table_with_a_rule(&session, relations).await
}
