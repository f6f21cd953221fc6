//! What `run` does for the requests whose commands have gone: it takes their next steps, and ends them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;

use super::requests::{self, Advance, Ending, Look, Standing};
use super::{orphans, purge, tree, undo};
use crate::config::Task;
use crate::engine::Engine;
use crate::error::Result;
use crate::pg::{Bounds, Database};
use crate::store::requests::{self as stored, Attendant, OwnOutcome, Request};

/// Between two looks: while this process works on a request, and while it knows of none.
const BUSY_PAUSE: Duration = Duration::from_millis(250);
const IDLE_PAUSE: Duration = Duration::from_secs(5);

pub async fn for_ever<Never>(engine: &Arc<Engine>) -> Never {
    let mut known = None;
    loop {
        let failure = once(engine).await.err().map(|error| error.to_string());
        if failure.is_some() && failure != known {
            tracing::warn!(cause = failure, "a request cannot go on; will try again");
        }
        known = failure;
        let is_busy = known.is_none() && engine.served().requests.iter().any(|planned| planned.rules.is_ok());
        tokio::time::sleep(if is_busy { BUSY_PAUSE } else { IDLE_PAUSE }).await;
    }
}

/// Returns once each request that seemed to be attended has shown that it is, or has stopped seeming so.
pub async fn outlast_dead_commands(engine: &Engine) {
    let mut first_seen = BTreeMap::<(String, String), Option<Timestamp>>::new();
    loop {
        let attended = read_all(engine).await.into_iter().filter(|(_, request)| request.is_attended && !request.paused);
        let is_silent = |(database, request): (Database, Request)| {
            let key = (database.name().to_owned(), request.id);
            *first_seen.entry(key).or_insert(request.attended_at) == request.attended_at
        };
        if attended.map(is_silent).filter(|&is_silent| is_silent).count() == 0 {
            return;
        }
        tokio::time::sleep(BUSY_PAUSE).await;
    }
}

/// Gives each unattended request one step. Returns whether that has made work for the workers.
pub async fn once(engine: &Arc<Engine>) -> Result<bool> {
    let mut open = list(engine).await;
    let served = engine.served();
    let has_ended_one = served.requests.iter().any(|planned| open.iter().all(|it| it.id != planned.request.id));
    open.retain(|request| !request.paused && !request.is_attended && request.asked.is_some());
    let has_new_one = open.iter().any(|request| served.planned(request).is_none());
    if has_new_one || has_ended_one {
        engine.serve_afresh().await?;
    }
    let steps = join_all(open.iter().map(|request| step(engine, request))).await;
    steps.into_iter().try_fold(has_new_one, |any, moved| Ok(moved? || any))
}

/// Each row of each request. A database that is down is for the workers to report.
async fn read_all(engine: &Engine) -> Vec<(Database, Request)> {
    let (served, mut all) = (engine.served(), Vec::new());
    for site in served.survey().iter().flat_map(|survey| survey.installed()) {
        let read = async { stored::read(&site.database.session(Bounds::USUAL.statement).await?, None).await };
        all.extend(read.await.unwrap_or_default().into_iter().map(|request| (site.database.clone(), request)));
    }
    all
}

/// The requests whose databases this process knows.
async fn list(engine: &Engine) -> Vec<Request> {
    let (homes, others): (Vec<_>, Vec<_>) =
        read_all(engine).await.into_iter().partition(|(database, request)| request.home() == database.name());
    let mut homes: Vec<Request> = homes.into_iter().map(|(_, request)| request).collect();
    for (database, stray) in others.iter().filter(|(_, other)| homes.iter().all(|home| home.id != other.id)) {
        if let Ok(None) = Look::take(engine, stray).await {
            let _tried_again_later =
                database.retrying(|tx| async move { stored::remove_stray(&tx, &stray.id).await }).await;
        }
    }
    homes.retain(|request| request.databases.iter().all(|name| engine.databases.get(name).is_ok()));
    homes
}

async fn step(engine: &Arc<Engine>, request: &Request) -> Result<bool> {
    // What this process cannot work on is for another, and `status` says why.
    let Some(look) = Look::take(engine, request).await?.filter(|look| look.require_served(engine).is_ok()) else {
        return Ok(false);
    };
    let Some(asked) = &look.request.asked else { return Ok(false) };
    let advance: Advance = match asked.task {
        Task::Purge { .. } => purge::advance,
        Task::Tree(_) => tree::advance_unwatched,
        Task::Fix { .. } => orphans::advance,
        Task::Restore => undo::advance_unwatched,
    };
    let step = async {
        let mut standing = advance(engine, &look).await?;
        if matches!(standing, Standing::Finished(..)) && is_incomplete(engine, request).await? {
            // No command is there to say so, so it stays for `status` to.
            requests::set_paused(engine, request, true).await?;
            standing = Standing::Stuck(Ending::Blocked);
        }
        requests::record_standing(engine, &look.request, &standing).await?;
        if let Standing::Finished(ending, notes) = &standing {
            tree::forget_if_asked(engine, engine.served().survey()?, request).await?;
            requests::end(engine, request, *ending, notes).await?;
            tracing::info!(rule = request.name, run = request.id, "ended a request whose command had gone");
        }
        Ok(standing == Standing::Moved)
    };
    let moved: Result<bool> = requests::attending(engine, request, Attendant::Worker, Box::pin(step)).await;
    moved.map_err(|error| error.context(&request.name))
}

async fn is_incomplete(engine: &Engine, request: &Request) -> Result<bool> {
    for database in &request.databases {
        let outcome = stored::own_outcome(&engine.databases.get(database)?.begin().await?, &request.name).await?;
        if outcome == Some(OwnOutcome::Incomplete) {
            return Ok(true);
        }
    }
    Ok(false)
}
