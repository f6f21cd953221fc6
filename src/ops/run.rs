//! `run`: checks what can be served, and hands it to the workers.

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use jiff::Timestamp;
use serde::Serialize;

use super::status::{self, Problem, ProblemKind, RuleStatus};
use super::tables::TableChange;
use super::tend;
use crate::engine::runner::{Outcome, Until};
use crate::engine::survey::Survey;
use crate::engine::upkeep::audit;
use crate::engine::{Engine, Stage, runner};
use crate::error::{Error, Fault, Result};
use crate::store::jobs;

const START_PAUSE: Duration = Duration::from_millis(500);

/// A request to run the workers.
#[derive(Clone, Debug, Default)]
pub struct Run {
    only: Option<Stage>,
    until_idle: bool,
}

impl Run {
    /// Run one stage, and leave the other to another process.
    #[must_use]
    pub fn only(self, stage: Stage) -> Self {
        Self { only: Some(stage), ..self }
    }

    /// Do what is due without waiting for ticks, and return when the rest is delayed, settling,
    /// paused or blocked.
    #[must_use]
    pub fn until_idle(self) -> Self {
        Self { until_idle: true, ..self }
    }
}

/// What a run did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Ran {
    /// Rows that this run deleted or updated.
    pub rows: i64,
    /// The same by table, with the rows of real cascades.
    pub tables: Vec<TableChange>,
    /// After running until idle: the rules that are blocked or could not run.
    pub problems: Vec<Problem>,
}

pub async fn run(engine: &Arc<Engine>, request: &Run, stop: impl Future<Output = ()>) -> Result<Ran> {
    let mut stop = std::pin::pin!(stop);
    tokio::select! {
        () = &mut stop => return Ok(Ran { rows: 0, tables: Vec::new(), problems: Vec::new() }),
        prepared = prepare(engine, request) => prepared?,
    }
    let stages = request.only.map_or(Stage::BOTH.to_vec(), |stage| vec![stage]);
    let mut stopped = false;
    let stop = async {
        stop.await;
        stopped = true;
    };
    let outcome = work(engine, &stages, if request.until_idle { Until::Idle } else { Until::Stopped }, stop).await;
    let tables = TableChange::list(outcome.tables);
    if stopped {
        return Ok(Ran { rows: outcome.rows, tables, problems: Vec::new() });
    }
    if let Some(error) = outcome.errors.into_iter().next() {
        return Err(error);
    }
    let status = status::status(engine).await?;
    let mut problems = status.problems;
    if let Some(down) = problems.iter().find(|problem| problem.kind == ProblemKind::Unreachable) {
        return Err(Error::failed(&down.message));
    }
    problems.retain(|problem| matches!(problem.kind, ProblemKind::Blocked | ProblemKind::Broken | ProblemKind::Guard));
    for brake in status.brakes.iter().filter(|brake| brake.holding && !brake.is_rate() && !brake.is_window()) {
        let holds = |rule: &RuleStatus| match rule.state.as_str() {
            "braked" => rule.database == brake.database,
            "waiting" => brake.is_freeze(),
            _ => {
                brake.is_freeze()
                    && rule.database == brake.database
                    && rule.next_run.is_some_and(|next| next <= Timestamp::now())
            }
        };
        if status.rules.iter().any(holds) {
            problems.push(status::brake_problem(brake));
        }
    }
    Ok(Ran { rows: outcome.rows, tables, problems })
}

/// Runs the workers. With the crawl stage come the steps of the requests whose commands have gone.
pub async fn work(engine: &Arc<Engine>, stages: &[Stage], until: Until, stop: impl Future<Output = ()>) -> Outcome {
    if !stages.contains(&Stage::Crawl) {
        return runner::run(engine, stages, until, stop).await;
    } else if until == Until::Stopped {
        return tokio::select! {
            outcome = runner::run(engine, stages, until, stop) => outcome,
            never = Box::pin(tend::for_ever(engine)) => never,
        };
    }
    let (stop, mut total) = (stop.shared(), Outcome::default());
    loop {
        let before = engine.served();
        total.follow(runner::run(engine, stages, until, stop.clone()).await);
        let tended = async {
            tend::outlast_dead_commands(engine).await;
            let moved = tend::once(engine).await?;
            // A survey may have planned a request just as the workers found nothing left to do.
            Ok(moved || engine.served().requests.iter().any(|planned| before.planned(&planned.request).is_none()))
        };
        tokio::select! {
            biased;
            () = stop.clone() => return total,
            moved = Box::pin(tended) => match moved {
                Ok(true) => {}
                moved => return Outcome { errors: total.errors.into_iter().chain(moved.err()).collect(), ..total },
            },
        }
    }
}

/// Gives the engine the rules that can run. Returns what keeps the others from it, and the triggers' faults.
pub async fn serve(engine: &Engine) -> Result<(Arc<Survey>, Vec<String>, Vec<String>)> {
    let survey = Arc::new(engine.survey_upgraded().await?);
    let complaints = require_runnable(&survey)?;
    survey.pair().await?;
    engine.serve(&survey).await;
    let faults: Vec<String> = audit::audit(&survey).await.faults.into_iter().map(|fault| fault.1).collect();
    let unreachable = survey.unreachable.values().map(Error::to_string);
    engine.set_known_complaints(unreachable.chain(complaints.clone()).chain(faults.clone()).collect());
    Ok((survey, complaints, faults))
}

/// Workers outlast an outage, so one that begins while they start must not end the process either.
pub async fn prepare(engine: &Engine, request: &Run) -> Result<()> {
    loop {
        match try_to_prepare(engine, request).await {
            Err(error)
                if !request.until_idle
                    && matches!(error.fault(), Some(Fault::Unavailable | Fault::Locked | Fault::ReadOnly)) =>
            {
                tracing::warn!(cause = error.to_string(), "failed to start; will try again");
                tokio::time::sleep(START_PAUSE).await;
            }
            result => return result,
        }
    }
}

async fn try_to_prepare(engine: &Engine, request: &Run) -> Result<()> {
    let (survey, complaints, faults) = serve(engine).await?;
    if request.until_idle {
        faults.iter().for_each(|cause| tracing::warn!(cause, "not all rules can run"));
        for site in survey.installed() {
            match site.database.retrying(|tx| async move { jobs::end_waits(&tx).await }).await {
                // The workers will say so, and the other databases need not wait.
                Err(error) if error.is(Fault::ReadOnly) => {}
                ended => ended?,
            }
        }
        return Ok(());
    }
    for cause in survey.unreachable.values().map(Error::to_string).chain(complaints).chain(faults) {
        tracing::warn!(cause, "not all rules can run");
    }
    for finding in survey.plan.findings.iter().filter(|finding| !finding.is_error()) {
        tracing::warn!(finding = finding.to_string(), "check");
    }
    tracing::info!(rules = survey.runnable().count(), "running");
    Ok(())
}

/// Returns what keeps some rules from running, and fails if that is all of them.
fn require_runnable(survey: &Survey) -> Result<Vec<String>> {
    survey.require_paired()?;
    let complaints: Vec<String> = survey.complaints().into_iter().map(|complaint| complaint.1).collect();
    if survey.runnable().next().is_none() && survey.unreachable.is_empty() && !complaints.is_empty() {
        return Err(Error::invalid(complaints.join("\n")));
    }
    Ok(complaints)
}

/// A new config may take over if nothing is wrong with it that is not wrong already.
#[cfg(feature = "cli")]
pub async fn may_replace(running: &Engine, next: &Engine) -> Result<()> {
    let (old, new) = (running.survey().await?, next.survey().await?);
    if let Some((_, error)) = new.unreachable.iter().find(|(name, _)| !old.unreachable.contains_key(*name)) {
        return Err(error.clone());
    }
    let is_known = |new: &crate::Finding| {
        old.plan.findings.iter().any(|old| (&old.rule, &old.message) == (&new.rule, &new.message))
    };
    match new.plan.findings.iter().find(|finding| finding.is_error() && !is_known(finding)) {
        Some(finding) => Err(Error::invalid(finding)),
        None => require_runnable(&new).map(drop),
    }
}
