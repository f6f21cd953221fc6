//! Stage 1: gives each job that is due one bounded step.

mod clearance;
mod count;
mod newer;
mod step;

use std::sync::Arc;

use step::Stepped;

use super::admission::{Admission, Turn, Work};
use super::{Engine, Round, Stage};
use crate::engine::background::{Background, Task};
use crate::error::{Fault, Result};
use crate::pg::{Bounds, Database, failpoint};
use crate::plan::Rule;
use crate::store::due::{self, Due};
use crate::store::merge;
use crate::store::queues::Queue;

pub async fn run_once(
    engine: &Arc<Engine>,
    database: &Database,
    background: &mut Background,
    round: &mut Round,
) -> Result<()> {
    let rules = engine.rules_in(database);
    if rules.is_empty() || !any_may_be_due(engine, database).await? {
        return Ok(());
    }
    for due in list_due(engine, database, &rules).await? {
        let Some(rule) = &engine.served().rule_for(database, &due.rule, due.revision.as_ref()) else { continue };
        failpoint::panic_once(Stage::Crawl.name());
        match engine.admit(database, Work::Crawl { rule, paused: due.paused }).await? {
            Admission::Wait(wait) => round.wait(wait),
            // With no index a step may take long, and now there is no room to leave it running.
            Admission::Granted { .. } if !rule.indexed && background.is_full() => round.waiting = true,
            Admission::Granted { turn, .. } => {
                let step = take_step(Arc::clone(engine), engine.database_of(rule)?, Arc::clone(rule), due, turn);
                background.run(Task::Step(rule.name.clone()), database, step, round).await;
            }
        }
    }
    Ok(())
}

async fn any_may_be_due(engine: &Engine, database: &Database) -> Result<bool> {
    let session = database.session(Bounds::USUAL.statement).await?;
    let look = async { Ok(due::any_may_be(&session, engine.config.settle).await?.then_some(())) };
    Ok(engine.served().quiet.poll(&session, Queue::Jobs, &[], look).await?.is_some())
}

/// Small jobs that have piled up are merged first, whether or not they may run.
async fn list_due(engine: &Engine, database: &Database, rules: &[Arc<Rule>]) -> Result<Vec<Due>> {
    let tx = database.begin_with(Bounds { durable: false, ..Bounds::USUAL }).await?;
    let has_links = rules.iter().any(|rule| rule.link().is_some());
    let mergeable = if has_links { merge::find(&tx, rules).await? } else { Vec::new() };
    for jobs in &mergeable {
        // Only a shortcut, so its failure must not hold up the jobs.
        if let Err(error) = tx.attempt(merge::merge(&tx, jobs)).await? {
            tracing::debug!(rule = jobs.rule, cause = error.to_string(), "jobs were not merged");
        }
    }
    let in_turns = engine.pacer(database).short_turn().is_some();
    let due = due::list(&tx, rules, &engine.served().revisions(), engine.config.settle, in_turns).await?;
    if !mergeable.is_empty() {
        tx.commit().await?;
    }
    Ok(due)
}

async fn take_step(engine: Arc<Engine>, database: Database, rule: Arc<Rule>, due: Due, turn: Turn) -> Round {
    let mut round = Round::default();
    match turn.run_for(Some(&rule.name), step::take(&engine, &database, &rule, &due), |_| 0).await {
        Ok(Stepped::Progressed) => round.worked = true,
        Ok(Stepped::TakenByAnother) => round.waiting = true,
        Ok(Stepped::StillSettling) => {}
        Err(error) if error.is(Fault::Outdated) => {
            engine.plan_again(&rule);
            round.waiting = true;
        }
        Err(error) => round.errors.push(error.context(&rule.name)),
    }
    round
}
