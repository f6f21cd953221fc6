//! `purge`: one purge now, from the config or from a table and a condition.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::Serialize;

use super::approve::{self, Held};
use super::count;
use super::protected::Forecast;
use super::requests::wait::Awaited;
use super::requests::{self, Ending, Look, Progress, Standing, Submission};
use super::roots;
use super::tables::TableChange;
use super::unknown_links;
use crate::config::{self, Config, Place, suggestion};
use crate::config::{Asked, Setting, Task};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::job::tally::{ByTable, add_tables};
use crate::pg::Tx;
use crate::pg::{TableName, stats};
use crate::plan::{Rule, Selection, fingerprint};
use crate::store::history::Event;
use crate::store::requests::Request;
use crate::store::{allowances, backlog};

const CHOSEN_EARLIER: &str = "it takes only rows that it chose when it began, since its own deletes may change which rows \
                              meet its condition";

const MAY_STOP_SHORT: &str = "a row that stops meeting the condition as others go will stay; `pgsweep delete` takes all \
                              that meet it now";

/// A request to purge.
#[derive(Clone, Debug)]
pub struct Purge {
    subject: Subject,
    batch_size: Option<i64>,
    interval: Option<Duration>,
    approved: bool,
}

#[derive(Clone, Debug)]
enum Subject {
    Named(String),
    Rows { table: String, condition: String },
}

impl Purge {
    /// The config's purge of this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self { subject: Subject::Named(name.into()), batch_size: None, interval: None, approved: false }
    }

    /// Deletes the rows of `table` that meet `condition`, which is SQL.
    pub fn rows(table: impl Into<String>, condition: impl Into<String>) -> Self {
        Self {
            subject: Subject::Rows { table: table.into(), condition: condition.into() },
            batch_size: None,
            interval: None,
            approved: false,
        }
    }

    /// The most rows in one transaction.
    #[must_use]
    pub fn batch_size(self, rows: u32) -> Self {
        Self { batch_size: Some(i64::from(rows).clamp(1, config::MAX_BATCH)), ..self }
    }

    /// The time from one batch to the next, over all workers.
    #[must_use]
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: Some(interval).filter(|interval| !interval.is_zero()), ..self }
    }

    /// Let this run go on, even if it is over the limit of its guard.
    #[must_use]
    pub fn approved(self, approved: bool) -> Self {
        Self { approved, ..self }
    }

    /// An engine that knows this purge and no other rule.
    fn engine(&self, engine: &Engine) -> Result<Arc<Engine>> {
        let mut purge = match &self.subject {
            Subject::Named(name) => {
                engine.config.purges.iter().find(|purge| purge.name == *name).cloned().ok_or_else(|| {
                    let hint = suggestion(name, engine.config.purges.iter().map(|purge| &purge.name));
                    Error::invalid(format!("the config has no purge named {name}{hint}"))
                })?
            }
            Subject::Rows { table, condition } => adhoc("purge", table, condition)?,
        };
        (purge.every, purge.after) = (None, None);
        (purge.batch_size, purge.interval) = (self.batch_size.or(purge.batch_size), self.interval.or(purge.interval));
        Ok(Arc::new(engine.with_config(engine.config.only(purge))))
    }
}

/// Its name comes from its definition, so the same command finds the same run again.
pub fn adhoc(verb: &str, table: &str, condition: &str) -> Result<config::Purge> {
    let table = TableName::parse(table).map_err(Error::invalid)?;
    let condition = config::condition(condition).map_err(Error::invalid)?;
    let name = format!("{verb}:{table}:{}", &fingerprint(&condition)[..8]);
    Ok(config::Purge {
        name,
        place: Place::default(),
        table,
        condition: Some(condition),
        adhoc: true,
        ..config::Purge::default()
    })
}

/// What a purge is about to do.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PurgePlan {
    /// The name that `status`, `pause` and `cancel` know it by.
    pub name: String,
    /// Its table.
    pub table: String,
    /// `delete` or `update`.
    pub action: String,
    /// The rows that meet it now. A dry run leaves out those that a legal hold keeps.
    pub rows: i64,
    /// In a dry run: all that would change, real cascades included.
    pub tables: Vec<TableChange>,
    /// In a dry run: why other rows would stay, with the name of each legal hold.
    pub protected: Vec<String>,
    /// Whether `rows` was counted rather than estimated.
    pub exact: bool,
    /// The most rows in one transaction.
    pub batch_size: i64,
    /// How many batches that makes.
    pub batches: i64,
    /// The fixed time from one batch to the next, if there is one.
    pub interval_seconds: Option<f64>,
    /// When it should be done, if batches keep to `batch_time` and no brake holds.
    pub expected_finish: Timestamp,
    /// Whether it takes up a run that was begun earlier.
    pub resumes: bool,
    /// Such as of installed links that it sets off, and that are not in the config.
    pub warnings: Vec<String>,
}

/// What a purge did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Purged {
    /// What was planned at the start.
    pub plan: PurgePlan,
    /// How it ended.
    pub ending: Ending,
    /// Rows deleted or updated in this run, before an interruption too.
    pub rows: i64,
    /// The same by table, with the rows of real cascades.
    pub tables: Vec<TableChange>,
    /// What waits at its guard, if that is why it is blocked.
    pub awaiting_approval: Vec<Held>,
    /// Why rows resist.
    pub causes: Vec<String>,
    /// What else it did or noticed.
    pub notes: Vec<String>,
}

pub async fn dry_run(engine: &Engine, request: &Purge) -> Result<PurgePlan> {
    let config = &engine.config;
    let engine = request.engine(engine)?;
    Ok(plan(&engine, config, &engine.survey_current().await?, true).await?.0)
}

pub async fn purge(
    engine: &Engine,
    request: &Purge,
    planned: impl FnOnce(&PurgePlan),
    report: impl FnMut(&Progress),
    stop: impl Future<Output = ()>,
) -> Result<Purged> {
    let config = &engine.config;
    let engine = request.engine(engine)?;
    let survey = engine.survey_upgraded().await?;
    let (plan, shards) = plan(&engine, config, &survey, false).await?;
    planned(&plan);
    let (stored, joined) = submit(&engine, &survey, &shards, &plan, request.approved).await?;
    // A one-off purge is planned from what was stored, here as in any other process.
    let engine =
        if stored.plans_own_rule { Arc::new(engine.with_config(engine.config.without_purges())) } else { engine };
    let mut awaited = Awaited::new(&engine, stored, advance, Vec::new());
    awaited.runs.extend(joined);
    let seen = awaited.see_through(report, stop).await?;
    let tables = TableChange::list(seen.tables());
    let awaiting_approval = match seen.ending {
        Ending::Blocked => approve::held_of(&engine, &plan.name).await?,
        _ => Vec::new(),
    };
    Ok(Purged {
        plan,
        ending: seen.ending,
        rows: seen.rows(),
        tables,
        awaiting_approval,
        causes: seen.causes,
        notes: seen.notes,
    })
}

/// Starts a run unless one is under way, and leaves it to the workers.
#[cfg(feature = "sidekiq")]
pub async fn start(engine: &Engine, request: &Purge) -> Result<()> {
    let engine = request.engine(engine)?;
    let survey = engine.survey_upgraded().await?;
    let (plan, shards) = plan(&engine, &engine.config, &survey, false).await?;
    let (stored, _) = submit(&engine, &survey, &shards, &plan, false).await?;
    engine.set_scope(crate::engine::Scope::Request { name: stored.name.clone(), links: Vec::new() });
    engine.serve_afresh().await?;
    if let Some(look) = Look::take(&engine, &stored).await? {
        advance(&engine, &look).await?;
    }
    requests::end(&engine, &stored, Ending::Done, &[]).await
}

/// Also returns the ids of the runs that it takes up.
async fn submit(
    engine: &Engine,
    survey: &Survey,
    shards: &[Arc<Rule>],
    plan: &PurgePlan,
    approved: bool,
) -> Result<(Request, Vec<String>)> {
    let mut runs = Vec::new();
    for rule in shards.iter().filter(|rule| survey.is_installed(rule)) {
        runs.extend(backlog::run_of(&engine.databases.get(&rule.database)?.begin().await?, &rule.name).await?);
    }
    let asked = requests::asked_for(engine, shards, |rows| Some(Task::Purge { rows, approved })).await?;
    let request = Request {
        plans_own_rule: asked.rows().is_some(),
        databases: shards.iter().map(|rule| rule.database.clone()).collect(),
        estimated_rows: plan.rows,
        ..Request::new(&plan.name, asked, Setting::Unset)
    };
    // A blocked run gives way to a new one, which has counts of its own. One with frozen rows keeps to them.
    let replaces =
        !runs.is_empty() && runs.iter().all(|run| run.resting) && !shards.iter().any(|rule| rule.is_frozen());
    let request = requests::submit(survey, Submission { request, shards, replaces, ..Submission::default() }).await?;
    Ok((request, runs.into_iter().filter(|run| !run.resting).map(|run| run.id).collect()))
}

pub fn advance<'a>(engine: &'a Arc<Engine>, look: &'a Look) -> BoxFuture<'a, Result<Standing>> {
    Box::pin(async move {
        for database in &look.unstarted {
            start_run(engine, &look.request, &*engine.served().rule(database, &look.request.name)?).await?;
        }
        Ok(match look.standing() {
            _ if !look.unstarted.is_empty() => Standing::Moved,
            // It takes what it may. A purge of the config stays blocked as its rule, and needs no request for that.
            Standing::Stuck(ending) if ending == Ending::Protected || !look.request.plans_own_rule => {
                Standing::Finished(ending, Vec::new())
            }
            standing => standing,
        })
    })
}

async fn start_run(engine: &Engine, request: &Request, rule: &Rule) -> Result<()> {
    let is_approved = |asked: &Asked| matches!(asked.task, Task::Purge { approved: true, .. });
    let approves = rule.guard().is_some() && request.asked.as_ref().is_some_and(is_approved);
    let approve = |tx: Arc<Tx>| async move {
        if approves { allowances::approve_run(&tx, &rule.name).await.map(drop) } else { Ok(()) }
    };
    if roots::start(engine, request, rule, approve).await? && approves {
        let database = engine.databases.get(&rule.database)?;
        let event = Event::new("approve", format!("approve this run of {}", rule.name));
        event.record(database, std::slice::from_ref(&rule.name)).await?;
    }
    Ok(())
}

/// The start of the rule's run that is under way, if there is one, and the present time.
async fn start_time(engine: &Engine, survey: &Survey, rule: &Rule) -> Result<(Option<Timestamp>, Timestamp)> {
    let tx = engine.databases.get(&rule.database)?.begin().await?;
    let running = if survey.is_installed(rule) { backlog::run_of(&tx, &rule.name).await? } else { None };
    let now = stats::now(&tx).await?;
    Ok((running.filter(|run| !run.resting).map(|run| run.started_at), now))
}

/// `config` is the whole of it, of which `engine` knows only the purge.
async fn plan(engine: &Engine, config: &Config, survey: &Survey, exact: bool) -> Result<(PurgePlan, Vec<Arc<Rule>>)> {
    let rules = &survey.checked(engine.config.purges.first().map_or("", |purge| &purge.name))?;
    rules.iter().try_for_each(|rule| require_as_begun(config, survey, rule))?;
    let mut rows_by_shard = Vec::new();
    let mut tables = ByTable::new();
    let mut protected = BTreeSet::new();
    let mut resumes = false;
    for rule in rules {
        let (started_at, now) = start_time(engine, survey, rule).await?;
        let frozen = roots::frozen_earlier(engine, survey, rule).await?;
        resumes |= started_at.is_some() || frozen.is_some();
        let rule = rule.as_of(started_at.unwrap_or(now));
        let mut forecast = Forecast { engine, rule: &rule, causes: &mut protected };
        let (rows, by_table) = match exact || frozen.is_some() {
            true => count::by_table(&mut forecast, frozen).await?,
            false => {
                (count::roughly(&engine.pacer(&engine.database_of(&rule)?), rule.chooser()).await?, ByTable::new())
            }
        };
        rows_by_shard.push(rows);
        add_tables(&mut tables, &by_table);
    }
    let rule = rules.first().ok_or_else(|| Error::failed("the purge has no table"))?;
    let batches = |rows: i64| (rows + rule.batch_size - 1) / rule.batch_size;
    let largest = rows_by_shard.iter().copied().max().unwrap_or_default();
    let mut warnings = unknown_links::warnings(config, survey, rules.iter().map(|rule| &**rule));
    warnings.extend((resumes && rule.chooses_once()).then(|| CHOSEN_EARLIER.to_owned()));
    let may_stop_short =
        !matches!(rule.selection(), Selection::Live) && rule.has_queries() && largest > rule.batch_size;
    warnings.extend(may_stop_short.then(|| MAY_STOP_SHORT.to_owned()));
    let plan = PurgePlan {
        name: rule.name.clone(),
        table: rule.table.label(),
        action: if rule.change.deletes() { "delete" } else { "update" }.into(),
        rows: rows_by_shard.iter().sum(),
        tables: TableChange::list(tables),
        protected: Vec::from_iter(protected),
        exact,
        batch_size: rule.batch_size,
        batches: rows_by_shard.iter().copied().map(batches).sum(),
        interval_seconds: rule.interval.map(|interval| interval.as_secs_f64()),
        expected_finish: Timestamp::now()
            .checked_add(expected_time(engine, rule, largest, batches(largest)))
            .unwrap_or(Timestamp::MAX),
        resumes,
        warnings,
    };
    Ok((plan, rules.clone()))
}

/// Fails where to go on would take other rows than were installed or asked for.
fn require_as_begun(config: &Config, survey: &Survey, rule: &Rule) -> Result<()> {
    let registered = survey.sites.get(&rule.database).and_then(|site| site.registered(&rule.name));
    let elsewhere =
        registered.filter(|old| !rule.is_adhoc() && old.fingerprint == rule.fingerprint && !old.is_on_table_of(rule));
    if let Some(table) = elsewhere.and_then(|old| old.target_name.as_ref()) {
        return Err(Error::invalid(format!(
            "{} was installed on {table}, and here means {}; give its `table` a schema, or run `pgsweep install`",
            rule.name,
            rule.table.sql()
        )));
    }
    let Some(earlier) = survey.request(&rule.name).filter(|earlier| earlier.asked.is_none()) else { return Ok(()) };
    let doubt = match &rule.context {
        _ if rule.chooses_once() => "its deletes may have changed which rows meet its condition",
        Some(context) if !context.is_in(config.timezone_name()) => "read its condition in another time zone",
        _ => return Ok(()),
    };
    Err(requests::outdated(earlier, &format!("before the upgrade, and {doubt}")))
}

fn expected_time(engine: &Engine, rule: &Rule, rows: i64, batches: i64) -> Duration {
    let flat_out = batches as f64 * engine.config.batch_time.as_secs_f64() / engine.config.delete.count as f64;
    let braked = engine.config.throttle.rows_per_second.map_or(0.0, |rate| rows as f64 / rate as f64);
    let paced = (batches - 1) as f64 * rule.interval.unwrap_or_default().as_secs_f64();
    Duration::try_from_secs_f64(flat_out.max(paced).max(braked)).unwrap_or(Duration::MAX)
}
