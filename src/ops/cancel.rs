//! `cancel`: discards pending work, and ends the requests that it is of.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::control::{record, select};
use super::requests::{self, Ending};
use super::tree;
use crate::config::Setting;
use crate::engine::survey::{Site, Survey};
use crate::engine::upkeep::partitions;
use crate::engine::{Engine, Stage};
use crate::error::Result;
use crate::pg::Tx;
use crate::store::requests::{Request, Tag};
use crate::store::{gaps, gitlab, jobs, sweeps};

/// Returns how many jobs it has discarded, and one for each request that was between two and each link whose keys had
/// none yet. A link that loses keys gets a known gap.
pub async fn cancel(engine: &Engine, selector: Option<&str>, stage: Option<Stage>) -> Result<i64> {
    let survey = &engine.survey_upgraded().await?;
    survey.require_paired()?;
    let rules = &select(survey, selector)?;
    for request in survey.requests_named(rules) {
        survey.require_databases_of(request).map_err(|error| error.context("nothing was changed"))?;
    }
    // Queues first, so that nothing is handed on to a database whose jobs are already gone.
    let mut emptied = if stage == Some(Stage::Delete) { BTreeSet::new() } else { empty_queues(survey, rules).await? };
    let mut cancelled = Vec::new();
    for site in survey.installed() {
        cancelled.extend(cancel_jobs(engine, survey, site, rules, stage).await?);
    }
    let is_cancelled = |name: &String| if stage.is_none() { rules.contains(name) } else { cancelled.contains(name) };
    let mut between_jobs = 0;
    for request in survey.stored_requests().filter(|request| is_cancelled(&request.name)) {
        tree::forget_if_asked(engine, survey, request).await?;
        let notes = Vec::from_iter(copies_from_now_on(request));
        requests::end(engine, request, Ending::Cancelled, &notes).await?;
        notes.iter().for_each(|note| tracing::warn!(rule = request.name, "{note}"));
        if request.plans_own_rule && !request.links.is_empty() {
            tracing::warn!(rule = request.name, "its links still clean up below the rows that it has deleted");
        }
        between_jobs += usize::from(!cancelled.iter().any(|it| *it == request.name || request.links.contains(it)));
    }
    for site in survey.installed() {
        partitions::put_back_abandoned(&site.database).await;
    }
    emptied.retain(|link| !cancelled.contains(link));
    let discarded = cancelled.len() + between_jobs + emptied.len();
    if discarded > 0 {
        record(survey, "cancel", selector, rules, stage).await;
    }
    survey.require_reachable().map(|()| discarded as i64)
}

/// Returns the links that have lost keys.
async fn empty_queues(survey: &Survey, rules: &[String]) -> Result<BTreeSet<String>> {
    let mut emptied = BTreeSet::new();
    for site in survey.installed() {
        for link in site.rules.iter().filter(|rule| rules.contains(&rule.name)) {
            let Some(source) = &link.source else { continue };
            let withhold = |tx: Arc<Tx>| async move { sweeps::withhold(&tx, source, &link.name, &link.shards).await };
            loop {
                let (had_keys, has_more) = site.database.retrying(withhold).await?;
                emptied.extend(had_keys.then(|| link.name.clone()));
                if !has_more {
                    break;
                }
            }
        }
    }
    Ok(emptied)
}

/// What to say of a request whose `--undo off` ends with it.
fn copies_from_now_on(request: &Request) -> Option<String> {
    let note = "it kept no copy until it was cancelled. From then on a link that has `undo` keeps the rows that it takes: \
        `restore` needs their parents made again, and `forget` on their own table erases them";
    (matches!(Tag::parse(&request.tag).undo, Setting::Off) && !request.links.is_empty()).then(|| note.to_owned())
}

/// Returns the rule of each job.
async fn cancel_jobs(
    engine: &Engine,
    survey: &Survey,
    site: &Site,
    rules: &[String],
    stage: Option<Stage>,
) -> Result<Vec<String>> {
    let cancel = site.database.retrying(|tx| async move {
        let mut jobs = jobs::lock_all(&tx, rules, stage.map(|stage| stage == Stage::Delete)).await?;
        // The jobs that a fix has made are its links'.
        for request in site.requests.iter().filter(|request| stage.is_none() && rules.contains(&request.name)) {
            jobs.extend(jobs::lock_run(&tx, &request.id).await?);
        }
        let their_rules = jobs::rules_of(&tx, &jobs).await?;
        keep_pending(engine, survey, &jobs::sweeps_of(&tx, &jobs).await?).await?;
        gaps::record_cancelled(&tx, &jobs).await?;
        jobs::end(&tx, &jobs, "cancelled", None).await?;
        sweeps::drop_handed(&tx).await?;
        sweeps::drop_unused_keysets(&tx).await.map(|()| their_rules)
    });
    cancel.await
}

/// Comes before the jobs go, because a sweep with no job left counts as done.
async fn keep_pending(engine: &Engine, survey: &Survey, runs: &[String]) -> Result<()> {
    for listed in engine.listed.iter().filter(|listed| listed.gitlab && !runs.is_empty()) {
        if let Some(error) = survey.unreachable.get(&listed.name) {
            return Err(error.clone());
        }
    }
    for site in survey.installed().filter(|site| site.sources.iter().any(|source| source.is_gitlab())) {
        site.database.retrying(|tx| async move { gitlab::keep_pending(&tx, runs).await }).await?;
    }
    Ok(())
}
