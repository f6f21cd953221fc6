//! Steering work that is under way.

use std::collections::BTreeSet;

use super::requests::{self, Ending};
use crate::config::{Task, suggestion};
use crate::engine::survey::Survey;
use crate::engine::{Engine, Stage};
use crate::error::{Error, Result};
use crate::store::history::Event;
use crate::store::{controls, jobs, requests as stored, rules};
use crate::text::shell_word;

pub const ONLY_ITS_COMMAND: &str = "it was begun before the upgrade, and only its own command can go on with it";

/// The registered rules that `selector` picks, or all of them.
pub fn select(survey: &Survey, selector: Option<&str>) -> Result<Vec<String>> {
    let names: BTreeSet<&str> =
        survey.installed().flat_map(|site| &site.rules).map(|rule| rule.name.as_str()).collect();
    select_among(&names, selector).or_else(|error| survey.require_reachable().and(Err(error)))
}

pub fn select_among(names: &BTreeSet<&str>, selector: Option<&str>) -> Result<Vec<String>> {
    let Some(selector) = selector else { return Ok(names.iter().map(|&name| name.to_owned()).collect()) };
    match rules::select(selector, names.iter().copied()).as_slice() {
        [] => {
            let spellings = names.iter().flat_map(|name| {
                [*name, name.split(':').next().unwrap_or(name), name.split('.').next().unwrap_or(name)]
            });
            Err(Error::invalid(format!(
                "no rule is named {selector}{}; `pgsweep status --all` lists them",
                suggestion(selector, spellings).trim_end_matches('?')
            )))
        }
        found => Ok(found.iter().map(|&name| name.to_owned()).collect()),
    }
}

/// Returns how many blocked jobs are due again.
pub async fn retry(engine: &Engine, selector: Option<&str>) -> Result<i64> {
    let survey = engine.survey_upgraded().await?;
    let (rules, mut woken) = (&select(&survey, selector)?, 0);
    for site in survey.installed() {
        woken += site.database.retrying(|tx| async move { jobs::retry(&tx, rules).await }).await?;
    }
    survey.require_reachable().map(|()| woken)
}

/// It has been done, so a failure to record it is only logged.
pub(super) async fn record(
    survey: &Survey,
    verb: &'static str,
    selector: Option<&str>,
    rules: &[String],
    stage: Option<Stage>,
) {
    let stage = stage.map(|stage| format!("the {} stage of ", stage.name())).unwrap_or_default();
    let event = Event::new(verb, format!("{verb} {stage}{}", selector.unwrap_or("all rules")));
    for site in survey.installed() {
        if let Err(error) = event.record(&site.database, if selector.is_some() { rules } else { &[] }).await {
            tracing::warn!(database = site.database.name(), cause = error.to_string(), "it is not in the history");
        }
    }
}

async fn prepare_to_resume(engine: &Engine, survey: &Survey, rules: &[String]) -> Result<()> {
    survey.require_paired()?;
    for request in survey.requests_named(rules).filter(|request| request.paused) {
        survey.require_databases_of(request).map_err(|error| error.context("nothing was changed"))?;
    }
    for request in survey.stored_requests().filter(|request| rules.contains(&request.name)) {
        match &request.asked {
            None if rules.len() == 1 => return Err(Error::invalid(format!("{}: {ONLY_ITS_COMMAND}", request.name))),
            None => tracing::warn!(rule = request.name, "{ONLY_ITS_COMMAND}"),
            Some(asked) if request.paused && matches!(asked.task, Task::Restore) => {
                requests::unstage(engine, request, Ending::Interrupted).await?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}

async fn warn_of_stopped_requests(survey: &Survey) -> Result<()> {
    for request in survey.stored_requests().filter(|request| request.paused) {
        let Some(home) = survey.sites.get(request.home()) else { continue };
        if stored::read(&home.database.begin().await?, Some(&request.name)).await?.iter().any(|now| now.paused) {
            let name = shell_word(&request.name);
            tracing::warn!("a stopped command stays paused; use `pgsweep resume {name}` or `pgsweep cancel {name}`");
        } else {
            tracing::warn!(rule = request.name, "a stopped command goes on wherever `pgsweep run` runs");
        }
    }
    Ok(())
}

/// Returns the rules' names. It acts in every database that answers before it reports one that does not.
pub async fn set_paused(
    engine: &Engine,
    selector: Option<&str>,
    stage: Option<Stage>,
    paused: bool,
) -> Result<Vec<String>> {
    let survey = engine.survey_upgraded().await?;
    let rules = select(&survey, selector)?;
    if !paused {
        prepare_to_resume(engine, &survey, &rules).await?;
    }
    let stages: Vec<&str> =
        stage.map_or(Stage::BOTH.to_vec(), |stage| vec![stage]).into_iter().map(Stage::name).collect();
    let (names, stages) = (&rules, &stages);
    for site in survey.installed() {
        site.database
            .retrying(|tx| async move { controls::set_paused(&tx, names, stages, paused, selector.is_none()).await })
            .await?;
    }
    for site in survey.installed().filter(|_| paused && stage != Some(Stage::Crawl)) {
        if let Err(error) = controls::await_batches(&site.database.begin().await?, names).await {
            tracing::warn!(
                database = site.database.name(),
                cause = error.to_string(),
                "a batch that began before the pause is still running"
            );
        }
    }
    if !paused && selector.is_none() {
        warn_of_stopped_requests(&survey).await?;
    }
    record(&survey, if paused { "pause" } else { "resume" }, selector, names, stage).await;
    let reached: Vec<&str> = survey.installed().map(|site| site.database.name()).collect();
    survey.require_reachable().map_err(|error| match reached.is_empty() {
        true => error,
        false => error.context(format!("{} only in {}", if paused { "paused" } else { "resumed" }, reached.join(", "))),
    })?;
    if reached.is_empty() {
        return Err(Error::invalid("pgsweep is not installed here; run `pgsweep install`"));
    }
    Ok(rules)
}
