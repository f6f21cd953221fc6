//! `approve`: lets the work that waits at a guard go on.

use serde::Serialize;

use super::control::select;
use crate::config::units::thousands;
use crate::engine::Engine;
use crate::engine::survey::Site;
use crate::error::Result;
use crate::pg::Database;
use crate::pg::keys::SAMPLED_KEYS;
use crate::store::allowances::{self, Awaiting};
use crate::store::history::Event;
use crate::text::plural;

/// The work of one rule in one database that waits for approval.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Held {
    /// The rule's name.
    pub rule: String,
    /// Where its rows are.
    pub database: String,
    /// The rule in words.
    pub definition: Option<String>,
    /// The rows that it would change, cascaded ones included.
    pub rows: i64,
    /// Otherwise there are at least so many.
    pub exact: bool,
    /// The guard's `max_rows`.
    pub max_rows: Option<i64>,
    /// The guard's `max_share`, where 1 is the whole table.
    pub max_share: Option<f64>,
    /// Which limit is passed, in words.
    pub cause: String,
    /// A few keys of a link's parents, or of a purge's rows.
    pub sample: Vec<String>,
    /// For how long the oldest of it has been due.
    pub oldest_seconds: f64,
}

impl Held {
    pub(super) fn new(site: &Site, awaiting: &Awaiting) -> Self {
        let (counts, rule) = (&awaiting.counts.0, site.registered(&awaiting.rule));
        let guard = rule.and_then(|rule| rule.safeguards.guard.value());
        Self {
            rule: awaiting.rule.clone(),
            database: site.database.name().to_owned(),
            definition: rule.map(|rule| rule.definition.clone()),
            rows: counts.iter().map(|count| count.rows).sum(),
            exact: counts.iter().all(|count| count.is_exact),
            max_rows: guard.and_then(|guard| guard.max_rows),
            max_share: guard.and_then(|guard| guard.max_share).map(|share| share as f64 / 1e6),
            cause: awaiting.cause.clone(),
            sample: counts.iter().flat_map(|count| count.sample.clone()).take(SAMPLED_KEYS).collect(),
            oldest_seconds: awaiting.oldest_seconds,
        }
    }

    /// Such as `ci_builds waits for approval to change 19,200 rows, ...`.
    pub fn summary(&self) -> String {
        let rows =
            if self.exact { plural(self.rows, "row") } else { format!("at least {} rows", thousands(self.rows)) };
        let sample =
            if self.sample.is_empty() { String::new() } else { format!(" (keys include {})", self.sample.join("; ")) };
        format!("{} waits for approval to change {rows}{sample}: {}", self.rule, self.cause)
    }
}

/// An approval that has been shown, and not given yet.
pub struct PendingApproval {
    work: Vec<(Database, Awaiting)>,
    held: Vec<Held>,
}

pub async fn prepare(engine: &Engine, selector: Option<&str>) -> Result<PendingApproval> {
    let survey = engine.survey_upgraded().await?;
    survey.require_reachable()?;
    survey.require_paired()?;
    let rules = select(&survey, selector)?;
    let mut pending = PendingApproval { work: Vec::new(), held: Vec::new() };
    for site in survey.installed() {
        for awaiting in allowances::awaiting(&site.database.begin().await?).await? {
            if survey.request(&awaiting.rule).is_some_and(|request| request.asked.is_none()) {
                tracing::warn!(rule = awaiting.rule, "{}", super::control::ONLY_ITS_COMMAND);
            } else if rules.contains(&awaiting.rule) {
                pending.held.push(Held::new(site, &awaiting));
                pending.work.push((site.database.clone(), awaiting));
            }
        }
    }
    Ok(pending)
}

/// Empty if the rule has gone meanwhile.
pub async fn held_of(engine: &Engine, rule: &str) -> Result<Vec<Held>> {
    Ok(prepare(engine, None).await?.held.into_iter().filter(|held| held.rule == rule).collect())
}

impl PendingApproval {
    /// What waits.
    pub fn held(&self) -> &[Held] {
        &self.held
    }

    /// Approves it, and returns how many jobs that was. A job that has taken on more work meanwhile goes on waiting.
    pub async fn approve(self) -> Result<i64> {
        let mut jobs = 0;
        for ((database, awaiting), held) in self.work.iter().zip(&self.held) {
            let approved = database.retrying(|tx| async move { allowances::approve(&tx, awaiting).await }).await?;
            if approved > 0 {
                let words = format!("approve {} of {}", plural(held.rows, "row"), held.rule);
                Event::new("approve", words).record(database, std::slice::from_ref(&held.rule)).await?;
            }
            jobs += approved;
        }
        Ok(jobs)
    }
}

impl std::fmt::Debug for PendingApproval {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("PendingApproval").field("held", &self.held).finish_non_exhaustive()
    }
}
