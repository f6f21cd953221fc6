//! Sees one rule's run through in this process, for a command that waits for it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::Script;
use crate::engine::Engine;
use crate::engine::runner::foreground::{Watcher, Workers, work_and_watch};
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::pg::Tx;
use crate::plan::{Finding, Rule};
use crate::store::runs::{self, PastRun};
use crate::store::schema;
use crate::store::tally::{ByTable, add_tables, sum_tables};
use crate::store::{backlog, history, jobs, rules};

/// Locked rows are retried with back-off. After this many tries, about 15 s, the command gives up.
const LOCK_TRIES: i64 = 5;

/// How far a command has come.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// Rows changed, or pages read.
    pub done: i64,
    /// About how many there are in all.
    pub total: i64,
    /// What it is doing or waiting for, if that needs saying.
    pub note: Option<String>,
}

/// How a command's run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Ending {
    /// Nothing is left.
    Done,
    /// Only rows under a legal hold are left, and rows whose delete would reach those.
    Protected,
    /// Some rows resist. The same command tries them again.
    Blocked,
    /// It was asked to stop. The same command resumes it.
    Interrupted,
    /// `cancel` ended it.
    Cancelled,
}

impl Ending {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Protected => "protected",
            Self::Blocked => "blocked",
            Self::Interrupted => "interrupted",
            Self::Cancelled => "cancelled",
        }
    }
}

pub struct Seen {
    pub started_at: Option<Timestamp>,
    pub tables: ByTable,
    pub ending: Ending,
    pub rows: i64,
    pub causes: Vec<String>,
    pub notes: Vec<String>,
}

/// The shards of the surveyed purge, or why there are none.
pub fn checked(survey: &Survey, name: &str) -> Result<Vec<Arc<Rule>>> {
    let is_about_it = |finding: &&Finding| finding.is_error() && finding.rule.as_ref().is_none_or(|rule| rule == name);
    let errors: Vec<String> = survey.plan.findings.iter().filter(is_about_it).map(ToString::to_string).collect();
    if !errors.is_empty() {
        return Err(Error::invalid(errors.join("\n")));
    }
    let rules: Vec<_> = survey.plan.rules.iter().filter(|rule| rule.name == name).cloned().collect();
    if rules.is_empty()
        || rules.iter().flat_map(|rule| &rule.shards).any(|shard| survey.unreachable.contains_key(shard))
    {
        survey.require_reachable()?;
    }
    survey.require_paired().map(|()| rules)
}

/// Sets up the schema if it is missing, and registers the rule.
pub async fn register(engine: &Engine, survey: &Survey, rule: &Rule) -> Result<()> {
    let database = engine.databases.get(&rule.database)?;
    let site = survey.sites.get(&rule.database).filter(|site| site.is_installed());
    let mut script = Script::new(database);
    survey.require_unpublished(rule.shards.iter().filter_map(|shard| survey.sites.get(shard)).collect()).await?;
    if site.is_none() {
        script.push([schema::migrate(survey.subscribers)]);
    }
    if site.and_then(|site| site.registered(&rule.name)).is_some_and(|old| old.has_keys_of_another(rule)) {
        let end = |tx: Arc<Tx>| async move {
            let jobs = jobs::lock_all(&tx, std::slice::from_ref(&rule.name), None).await?;
            runs::end(&tx, &jobs, "cancelled", None).await
        };
        database.retrying(end).await?;
    }
    if !survey.is_installed(rule) {
        script.push([rules::register(rule, true, None), rules::drop_stale_work()]);
    }
    script.run(database).await?;
    database.retrying(|tx| async move { runs::forget_old_requests(&tx, &rule.name).await }).await
}

/// Starts a run of a registered rule, unless one is under way.
pub async fn start(engine: &Engine, rule: &Rule, estimated_rows: i64) -> Result<()> {
    let database = engine.databases.get(&rule.database)?;
    database
        .retrying(|tx| async move { runs::start(&tx, rule, Some(estimated_rows), &history::who()).await.map(drop) })
        .await
}

/// Runs the workers until the jobs of `rules`, which are one rule's shards, end or are blocked.
pub async fn see_through(
    engine: &Arc<Engine>,
    rules: &[Arc<Rule>],
    report: impl FnMut(&Progress),
    stop: impl Future<Output = ()>,
) -> Result<Seen> {
    engine.serve_only(&engine.survey().await?, &rules.iter().map(|rule| rule.name.as_str()).collect::<Vec<_>>());
    let since = &started_at(engine, rules).await?;
    let mut watcher = RunWatcher { engine, rules, since, report, seen: None };
    tokio::select! {
        worked = work_and_watch(engine, &mut watcher) => drop(worked?),
        () = stop => {}
    }
    match watcher.seen {
        Some(seen) => Ok(seen),
        None => Ok(Seen { ending: Ending::Interrupted, ..look(engine, rules, since).await?.0 }),
    }
}

struct RunWatcher<'a, F> {
    engine: &'a Engine,
    rules: &'a [Arc<Rule>],
    since: &'a [Option<Timestamp>],
    report: F,
    /// How the run ended, once it has.
    seen: Option<Seen>,
}

impl<F: FnMut(&Progress)> Watcher for RunWatcher<'_, F> {
    async fn look(&mut self, workers: Workers) -> Result<bool> {
        // A failure to report progress is no reason to stop the work.
        if let Ok(Some(progress)) = progress(self.engine, self.rules).await {
            (self.report)(&progress);
        }
        if workers == Workers::Busy {
            return Ok(false);
        }
        let (seen, waits) = look(self.engine, self.rules, self.since).await?;
        if waits {
            self.engine.require_served(self.rules)?;
        } else {
            self.seen = Some(seen);
        }
        Ok(!waits)
    }
}

/// Each shard's job's start, which identifies it in the history.
async fn started_at(engine: &Engine, rules: &[Arc<Rule>]) -> Result<Vec<Option<Timestamp>>> {
    let mut starts = Vec::new();
    for rule in rules {
        let tx = engine.databases.get(&rule.database)?.begin().await?;
        starts.push(backlog::run_of(&tx, &rule.name).await?.map(|run| run.started_at));
    }
    Ok(starts)
}

/// Where the run stands, and whether to go on waiting for it.
async fn look(engine: &Engine, rules: &[Arc<Rule>], since: &[Option<Timestamp>]) -> Result<(Seen, bool)> {
    let (mut seen, mut waits) = (
        Seen {
            started_at: since.iter().flatten().min().copied(),
            tables: ByTable::new(),
            ending: Ending::Done,
            rows: 0,
            causes: Vec::new(),
            notes: Vec::new(),
        },
        false,
    );
    for (rule, since) in rules.iter().zip(since) {
        let tx = engine.databases.get(&rule.database)?.begin().await?;
        let running = backlog::run_of(&tx, &rule.name).await?.filter(|run| Some(run.started_at) == *since);
        if let Some(run) = running {
            waits |= !run.resting || (run.on_lock && run.failures < LOCK_TRIES);
            seen.rows += run.rows_done;
            add_tables(&mut seen.tables, &sum_tables(&run.tables.0));
            seen.causes.extend(run.cause);
            seen.ending = seen.ending.max(if run.is_protected { Ending::Protected } else { Ending::Blocked });
            continue;
        }
        let history =
            runs::histories(&tx).await?.into_iter().filter(|entry| entry.0 == rule.name).flat_map(|entry| entry.1);
        match history.into_iter().find(|past| since.is_none_or(|since| past.started_at == since)) {
            Some(PastRun { outcome, rows, notes, tables, .. }) => {
                add_tables(&mut seen.tables, &tables);
                seen.rows += rows;
                seen.notes.extend(notes);
                let ending = [Ending::Done, Ending::Protected].into_iter().find(|ending| ending.name() == outcome);
                seen.ending = seen.ending.max(ending.unwrap_or(Ending::Cancelled));
            }
            None => seen.ending = Ending::Cancelled,
        }
    }
    Ok((seen, waits))
}

async fn progress(engine: &Engine, rules: &[Arc<Rule>]) -> Result<Option<Progress>> {
    let mut progress = None::<Progress>;
    for rule in rules {
        let tx = engine.databases.get(&rule.database)?.begin().await?;
        let Some(run) = backlog::run_of(&tx, &rule.name).await? else { continue };
        let progress = progress.get_or_insert_default();
        progress.done += run.rows_done;
        progress.total += run.estimated_rows.unwrap_or_default().max(run.rows_done + run.staged_rows);
        let paused = run.paused.then(|| "paused; `pgsweep resume` goes on".to_owned());
        tx.rollback();
        let brakes = engine.read_brakes(engine.databases.get(&rule.database)?).await?;
        let share =
            brakes.iter().find(|brake| brake.holding && brake.is_time_share()).map(|share| share.message.clone());
        let brake = brakes
            .into_iter()
            .find(|brake| brake.holding && !brake.is_rate())
            .map(|brake| format!("{}: {}", brake.name, brake.message));
        progress.note = progress.note.take().or(paused).or(brake).or(run.cause).or(share);
    }
    Ok(progress)
}
