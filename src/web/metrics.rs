//! Counters of this process's work, and gauges of what all processes share.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::engine::Measurement;
use crate::{Brake, RuleStatus, Stage, Status};

const BUCKETS: [f64; 10] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];

type Labels = Vec<(&'static str, String)>;
/// A name, its help, and how to read it.
type Measure<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const RULE_GAUGES: [Measure<RuleStatus>; 9] = [
    ("awaiting_rows", "Rows that wait for approval", |rule| {
        Some(rule.awaiting_approval.as_ref().map_or(0.0, |held| held.rows as f64))
    }),
    ("guard_max_rows", "The limit that they wait at", |rule| Some(rule.awaiting_approval.as_ref()?.max_rows? as f64)),
    ("guard_max_share", "The same as a share of the table", |rule| rule.awaiting_approval.as_ref()?.max_share),
    ("waiting_keys", "Deleted parents whose children may remain", |rule| Some(rule.waiting_keys as f64)),
    ("staged_rows", "Rows that wait for the delete stage", |rule| Some(rule.staged_rows as f64)),
    ("staged_batches", "Batches that wait for the delete stage", |rule| Some(rule.staged_batches as f64)),
    ("oldest_seconds", "The age of the oldest pending work", |rule| Some(rule.oldest_seconds.unwrap_or(0.0))),
    ("purge_left_seconds", "About how long the purge's run has to go", |rule| rule.seconds_left),
    ("purge_applied_until_timestamp_seconds", "The cutoff of the purge's last complete run", |rule| {
        rule.applied_until.map(|cutoff| cutoff.as_second() as f64)
    }),
];

const BRAKE_GAUGES: [Measure<Brake>; 4] = [
    ("brake_holding", "1 if the brake holds work back", |brake| Some(brake.holding.into())),
    ("brake_readable", "1 if the brake's signal can be read", |brake| Some(brake.readable.into())),
    ("brake_reading", "The signal, in the brake's own unit", |brake| brake.reading),
    ("brake_limit", "The configured limit", |brake| brake.limit),
];

/// Clones share their counts.
#[derive(Clone)]
pub struct Counters {
    rows: Family<Labels, Counter>,
    table_rows: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            rows: Family::default(),
            table_rows: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
        }
    }
}

impl Counters {
    pub fn record(&self, Measurement { rule, stage, rows, tables, took }: &Measurement<'_>) {
        // A counter lasts as long as the process, so requests share one.
        let name = if rule.is_adhoc() { "requests" } else { &rule.name };
        let of_stage = stage_labels(name, &rule.database, *stage);
        self.rows.get_or_create(&of_stage).inc_by(u64::try_from(*rows).unwrap_or_default());
        self.seconds.get_or_create(&of_stage).observe(took.as_secs_f64());
        for (table, counts) in *tables {
            let actions = [("deleted", counts.deleted), ("updated", counts.updated), ("inserted", counts.inserted)];
            for (action, rows) in actions.into_iter().filter(|(_, rows)| *rows > 0) {
                let of_table = vec![("table", table.clone()), ("action", action.to_owned())];
                let of_table = [labels(name, &rule.database), of_table].concat();
                self.table_rows.get_or_create(&of_table).inc_by(rows.unsigned_abs());
            }
        }
    }

    /// The registry is made anew, so that a rule that is gone leaves no gauge behind.
    pub fn encode_with(&self, status: &Status) -> Result<String, std::fmt::Error> {
        // A counter that first appears above zero hides that much from `increase`.
        for (rule, stage) in stages(status).filter(|(rule, _)| !rule.is_request()) {
            self.rows.get_or_create(&stage_labels(&rule.name, &rule.database, stage)).inc_by(0);
        }
        let mut registry = Registry::with_prefix("pgsweep");
        registry.register("rows", "Rows that this process staged (crawl) or changed (delete)", self.rows.clone());
        registry.register(
            "table_rows",
            "Rows that this process changed, real cascades included",
            self.table_rows.clone(),
        );
        registry.register("step_seconds", "The time of one scan (crawl) or batch (delete)", self.seconds.clone());
        add_health(&mut registry, status);
        add_rules(&mut registry, status);
        add_databases(&mut registry, status);
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text)
    }
}

fn add_health(registry: &mut Registry, status: &Status) {
    let healthy = Gauge::<i64>::default();
    healthy.set(status.healthy.into());
    registry.register("healthy", "1 if nothing needs a person", healthy);
    let problems = status.problems.iter().map(|problem| {
        let kind = ("kind", format!("{:?}", problem.kind).to_lowercase());
        (vec![kind, ("database", problem.database.clone().unwrap_or_default())], 1.0)
    });
    add(registry, "problems", "Reasons why the status is unhealthy", problems);
}

fn add_rules(registry: &mut Registry, status: &Status) {
    for (name, help, read) in RULE_GAUGES {
        let values = status.rules.iter().filter_map(|rule| Some((labels(&rule.name, &rule.database), read(rule)?)));
        add(registry, name, help, values);
    }
    let jobs = status.rules.iter().flat_map(|rule| {
        let counts = [
            ("delayed", rule.delayed_jobs),
            ("crawling", rule.crawling_jobs),
            ("deleting", rule.deleting_jobs),
            ("settling", rule.settling_jobs),
            ("blocked", rule.blocked_jobs),
            ("awaiting_approval", rule.awaiting_jobs),
            ("protected", rule.protected_jobs),
        ];
        let labels = |state: &str| [labels(&rule.name, &rule.database), vec![("state", state.into())]].concat();
        counts.map(|(state, count)| (labels(state), count as f64))
    });
    add(registry, "jobs", "Unfinished jobs", jobs);
    let paused = stages(status).map(|(rule, stage)| {
        let is_paused = rule.paused.iter().any(|paused| paused == stage.name());
        (stage_labels(&rule.name, &rule.database, stage), is_paused.into())
    });
    add(registry, "paused", "1 if the stage is paused", paused);
}

fn add_databases(registry: &mut Registry, status: &Status) {
    for (name, help, read) in BRAKE_GAUGES {
        let labels = |brake: &Brake| vec![("brake", brake.name.clone()), ("database", brake.database.clone())];
        add(registry, name, help, status.brakes.iter().filter_map(|brake| Some((labels(brake), read(brake)?))));
    }
    let shares = status.brakes.iter().filter(|brake| brake.is_time_share());
    let shares = shares.filter_map(|share| Some((vec![("database", share.database.clone())], share.reading?)));
    add(registry, "time_share", "The part of the time that pgsweep may work, from 0 to 1", shares);
    let size = |(name, bytes): (&String, &i64)| (vec![("database", name.clone())], *bytes as f64);
    add(registry, "staging_bytes", "The disk space of pgsweep's own tables", status.staging_bytes.iter().map(size));
    add(registry, "kept_bytes", "The disk space of the rows that undo keeps", status.kept_bytes.iter().map(size));
    let unlinked = status
        .unlinked
        .iter()
        .map(|queue| (vec![("table", queue.table.clone()), ("database", queue.database.clone())], queue.keys as f64));
    add(registry, "unlinked_keys", "Captured keys that no link takes", unlinked);
}

/// Values with equal labels add up.
fn add(registry: &mut Registry, name: &str, help: &str, values: impl Iterator<Item = (Labels, f64)>) {
    let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).inc_by(value);
    }
    registry.register(name, help, family);
}

fn stages(status: &Status) -> impl Iterator<Item = (&RuleStatus, Stage)> {
    status.rules.iter().flat_map(|rule| Stage::BOTH.map(|stage| (rule, stage)))
}

fn labels(rule: &str, database: &str) -> Labels {
    vec![("rule", rule.into()), ("database", database.into())]
}

fn stage_labels(rule: &str, database: &str, stage: Stage) -> Labels {
    [labels(rule, database), vec![("stage", stage.name().into())]].concat()
}
