//! `history`: what ran, who asked, and what it changed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::control::select_among;
use super::tables::{TableChange, is_zero};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::job::tally::{ByTable, Writes, add_tables};
use crate::store::history::{self, Entry};
use crate::store::kept;

const USUAL_LIMIT: i64 = 100;
/// A run has the first of these that one of its parts has.
const OUTCOMES: [&str; 9] = [
    "awaiting_approval",
    "interrupted",
    "running",
    "blocked",
    "protected",
    "failed",
    "incomplete",
    "cancelled",
    "superseded",
];

/// Which runs to list.
#[derive(Clone, Debug, Default)]
pub struct HistoryFilter {
    rule: Option<String>,
    since: Option<Timestamp>,
    limit: Option<i64>,
}

impl HistoryFilter {
    /// Only those of one rule, or of a link's `child` or `child.column`.
    #[must_use]
    pub fn rule(self, rule: impl Into<String>) -> Self {
        Self { rule: Some(rule.into()), ..self }
    }

    /// Only those that had not ended before this time.
    #[must_use]
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Only the newest so many. It is 100 if neither this nor [`Self::since`] is given.
    #[must_use]
    pub fn limit(self, runs: u32) -> Self {
        Self { limit: Some(runs.into()), ..self }
    }
}

/// What [`Sweeper::history`](crate::Sweeper::history) found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct History {
    /// Newest first.
    pub runs: Vec<HistoryRun>,
    /// Whether the limit left older ones out.
    pub has_more: bool,
}

/// One run, one hour of a link's work, or one thing that a person did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HistoryRun {
    /// What `restore --run` takes.
    pub id: String,
    /// `None` if it is about all rules.
    pub rule: Option<String>,
    /// `link`, `purge`, `tree`, `fix`, `restore`, `forget`, `install`, `approve`, `pause`, `resume`, `cancel` or `keep`.
    pub kind: String,
    /// Where it ran. Several are set apart by commas.
    pub database: String,
    /// In words.
    pub definition: Option<String>,
    /// Who asked.
    pub by: Option<String>,
    /// Why, if they said.
    pub reason: Option<String>,
    /// When it began.
    pub started_at: Timestamp,
    /// `None` while it goes on.
    pub finished_at: Option<Timestamp>,
    /// `done`, `running`, `awaiting_approval`, `blocked`, `protected`, `failed`, `incomplete`, `interrupted`,
    /// `cancelled` or `superseded`.
    pub outcome: String,
    /// Until when its rows are sure to be kept, if they are.
    pub restorable_until: Option<Timestamp>,
    /// Its rows, with those of real cascades.
    pub tables: Vec<HistoryTable>,
    /// What else it did or noticed.
    pub notes: Vec<String>,
}

/// What one run did to one table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HistoryTable {
    /// The table.
    pub table: String,
    /// Rows deleted from it.
    pub deleted: i64,
    /// Rows of it that were updated.
    pub updated: i64,
    /// Rows that a restore put back into it, or that a trigger inserted.
    pub inserted: i64,
    /// The part of those three that the application's triggers and rules wrote.
    #[serde(skip_serializing_if = "Writes::is_none")]
    pub by_triggers: Writes,
    /// Partitions that were dropped whole. Their rows are not counted in `deleted`.
    #[serde(skip_serializing_if = "is_zero")]
    pub dropped_partitions: i64,
}

/// Each run's entries, with their databases.
type Entries = BTreeMap<String, Vec<(String, Entry)>>;

pub async fn history(engine: &Engine, filter: &HistoryFilter) -> Result<History> {
    let survey = engine.with_config(engine.config.without_rules()).survey_current().await?;
    survey.require_reachable()?;
    if survey.installed().next().is_none() {
        return Err(Error::invalid("pgsweep is not installed here; run `pgsweep install`"));
    }
    let rules = match &filter.rule {
        Some(selector) => Some(select(&survey, selector).await?),
        None => None,
    };
    let limit = filter.limit.unwrap_or(if filter.since.is_some() { i64::from(i32::MAX) } else { USUAL_LIMIT });
    let mut ids = BTreeSet::new();
    for site in survey.installed() {
        ids.extend(history::newest(&site.database.begin().await?, rules.as_deref(), filter.since, limit + 1).await?);
    }
    ids.retain(|id| !survey.is_stray(id));
    let mut runs = read(&survey, &Vec::from_iter(ids)).await?;
    runs.sort_by_key(|run| std::cmp::Reverse((run.finished_at.unwrap_or(Timestamp::MAX), run.started_at)));
    let has_more = runs.len() as i64 > limit;
    runs.truncate(limit as usize);
    for run in runs.iter_mut().filter(|run| run.outcome == "running") {
        let Some(request) = survey.requests().find(|request| request.id == run.id && !request.is_attended) else {
            continue;
        };
        if let Err(error) = engine.plan_request(&survey, request).await.rules {
            run.outcome = "blocked".into();
            run.notes.push(error.to_string());
        }
    }
    Ok(History { runs, has_more })
}

/// Fails if there is no such run, and none of its rows are kept either.
pub async fn kind_of(survey: &Survey, id: &str) -> Result<Option<String>> {
    let ids = [id.to_owned()];
    let kind = read(survey, &ids).await?.pop().map(|run| run.kind);
    if kind.is_none() && restorable_until(survey, &ids).await?.is_empty() {
        return Err(Error::invalid(format!("there is no run {id}; `pgsweep history` lists them")));
    }
    Ok(kind)
}

/// The ids of the rules' latest runs that have stopped short of their end, and whose rows are kept.
pub async fn half_done(survey: &Survey, rules: &[String]) -> Result<Vec<String>> {
    if rules.is_empty() {
        return Ok(Vec::new());
    }
    let mut ids = Vec::new();
    for site in survey.installed() {
        ids.extend(history::newest(&site.database.begin().await?, Some(rules), None, USUAL_LIMIT).await?);
    }
    let runs = read(survey, &ids).await?;
    let is_finished = |run: &HistoryRun| {
        runs.iter().any(|later| later.rule == run.rule && later.started_at >= run.started_at && later.outcome == "done")
    };
    let is_half_done = |run: &&HistoryRun| run.kind != "link" && !is_finished(run) && run.restorable_until.is_some();
    Ok(runs.iter().filter(is_half_done).map(|run| run.id.clone()).collect())
}

/// A rule that was retired still has a history.
async fn select(survey: &Survey, selector: &str) -> Result<Vec<String>> {
    let mut names: Vec<String> =
        survey.installed().flat_map(|site| &site.rules).map(|rule| rule.name.clone()).collect();
    for site in survey.installed() {
        names.extend(history::rules(&site.database.begin().await?).await?);
    }
    select_among(&names.iter().map(String::as_str).collect(), Some(selector))
}

async fn read(survey: &Survey, ids: &[String]) -> Result<Vec<HistoryRun>> {
    let mut entries = Entries::new();
    for site in survey.installed() {
        for entry in history::read(&site.database.begin().await?, ids).await? {
            entries.entry(entry.id.clone()).or_default().push((site.database.name().to_owned(), entry));
        }
    }
    let until = restorable_until(survey, ids).await?;
    Ok(entries.iter().filter_map(|(id, parts)| fold(parts, until.get(id).copied())).collect())
}

async fn restorable_until(survey: &Survey, ids: &[String]) -> Result<BTreeMap<String, Timestamp>> {
    let mut until = BTreeMap::new();
    for site in survey.installed() {
        for (id, time) in kept::restorable_until(&site.database.begin().await?, ids).await? {
            until.entry(id).and_modify(|known: &mut Timestamp| *known = time.min(*known)).or_insert(time);
        }
    }
    Ok(until)
}

/// A run is named after what was asked for, and not after the links that it set off.
fn fold(parts: &[(String, Entry)], restorable_until: Option<Timestamp>) -> Option<HistoryRun> {
    let entries = || parts.iter().map(|part| &part.1);
    let first = entries().min_by_key(|entry| (entry.kind == "link", entry.started_at))?;
    let outcome = match first.outcome.as_str() {
        // The links that it has set off may still be at work.
        "cancelled" if first.kind != "link" => Some("cancelled"),
        _ => OUTCOMES.into_iter().find(|outcome| entries().any(|entry| entry.outcome == *outcome)),
    };
    let mut tables = ByTable::new();
    entries().for_each(|entry| add_tables(&mut tables, &entry.tables.0));
    let tables = TableChange::of_kind(&first.kind, tables);
    let table = |TableChange { table, deleted, updated, inserted, by_triggers, dropped_partitions }| HistoryTable {
        table,
        deleted,
        updated,
        inserted,
        by_triggers,
        dropped_partitions,
    };
    Some(HistoryRun {
        id: first.id.clone(),
        rule: Some(first.rule.clone()).filter(|rule| !rule.is_empty()),
        kind: first.kind.clone(),
        database: Vec::from_iter(BTreeSet::from_iter(parts.iter().map(|part| part.0.as_str()))).join(", "),
        definition: definition(first, entries()),
        by: first.asked_by.clone(),
        reason: first.reason.clone(),
        started_at: entries().map(|entry| entry.started_at).min()?,
        finished_at: entries()
            .map(|entry| entry.finished_at)
            .collect::<Option<Vec<_>>>()
            .and_then(|times| times.into_iter().max()),
        notes: entries().flat_map(|entry| entry.notes.clone()).collect(),
        outcome: outcome.unwrap_or("done").to_owned(),
        restorable_until,
        tables: tables.into_iter().map(table).collect(),
    })
}

/// One fix may be of several links.
fn definition<'a>(first: &'a Entry, entries: impl Iterator<Item = &'a Entry>) -> Option<String> {
    let asked = entries.filter(|entry| entry.kind == "fix").chain([first]);
    let definitions: BTreeSet<&str> = asked.filter_map(|entry| entry.definition.as_deref()).collect();
    (!definitions.is_empty()).then(|| Vec::from_iter(definitions).join("; "))
}
