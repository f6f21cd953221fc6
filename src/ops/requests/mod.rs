//! The life of a request. A command submits it and waits, but any process can take it to its end.
//!
//! Its jobs are the engine's. What comes between them is an [`Advance`], which each kind of request has: it looks at what
//! is stored and takes the next step. Two processes may do so at once, and the second then changes nothing.

mod look;
mod submit;
pub mod wait;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;

pub use look::Look;
pub use submit::{Submission, asked_for, outdated, starts_afresh, submit};

use crate::engine::Engine;
use crate::error::Result;
use crate::job::tally::{ByTable, sum_tables};
use crate::pg::{Bounds, Tx};
use crate::store::history::{self, Entry};
use crate::store::requests::{self, Attendant, Request};
use crate::store::{controls, jobs};

/// Well within the time after which a request counts as unattended.
const ATTEND_EVERY: Duration = Duration::from_millis(500);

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
    /// It was asked to stop, and is paused in every process. The same command resumes it.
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

    /// `None` for an outcome in the history that is no ending.
    fn named(outcome: &str) -> Option<Self> {
        match outcome {
            "done" => Some(Self::Done),
            "protected" => Some(Self::Protected),
            "blocked" | "awaiting_approval" | "incomplete" => Some(Self::Blocked),
            "cancelled" | "superseded" | "interrupted" => Some(Self::Cancelled),
            _ => None,
        }
    }
}

/// Where a request stands after a step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The step has made jobs, or has changed what comes next.
    Moved,
    /// It has work under way, or work that waits for a delay or a pause.
    Working,
    /// All its work waits for a person. It stays stored.
    Stuck(Ending),
    /// It has nothing more to do, and is to be [ended](end) with these notes.
    Finished(Ending, Vec<String>),
}

pub type Advance = for<'a> fn(&'a Arc<Engine>, &'a Look) -> BoxFuture<'a, Result<Standing>>;

/// Ends the request's own jobs, and leaves only its entry in the history. The jobs that it has given to links go on
/// as those are configured, and a purge of the config goes on with its run.
pub async fn end(engine: &Engine, request: &Request, ending: Ending, notes: &[String]) -> Result<()> {
    // Home last, so that whoever comes after a crash ends it again.
    for database in request.databases.iter().rev() {
        let end_here = |tx: Arc<Tx>| async move {
            let own = if request.plans_own_rule { std::slice::from_ref(&request.name) } else { &[] };
            jobs::end_all(&tx, own, ending.name()).await?;
            if ending == Ending::Cancelled && !request.links.is_empty() {
                requests::withdraw(&tx, request).await?;
            }
            let has_entry = request.plans_own_rule || ending == Ending::Cancelled;
            requests::remove(&tx, &request.id, has_entry.then_some(ending.name()), notes).await
        };
        engine.databases.get(database)?.retrying(end_here).await?;
    }
    Ok(())
}

/// For a paused restore, whose rows may lose their parents meanwhile. Its next step looks for conflicts again.
pub async fn unstage(engine: &Engine, request: &Request, ending: Ending) -> Result<()> {
    let home = engine.databases.get(request.home())?;
    home.retrying(|tx| async move { requests::start_again(&tx, request).await }).await?;
    end_jobs(engine, request, &request.databases, ending).await
}

pub async fn end_jobs(engine: &Engine, request: &Request, databases: &[String], ending: Ending) -> Result<()> {
    let own = std::slice::from_ref(&request.name);
    for database in databases {
        let end = |tx: Arc<Tx>| async move { jobs::end_all(&tx, own, ending.name()).await };
        engine.databases.get(database)?.retrying(end).await?;
    }
    Ok(())
}

/// What the history has of these runs, in all of the request's databases.
async fn entries(engine: &Engine, request: &Request, runs: &[String]) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for database in &request.databases {
        entries.extend(history::read(&engine.databases.get(database)?.begin().await?, runs).await?);
    }
    Ok(entries)
}

pub async fn tables_so_far(engine: &Engine, request: &Request) -> Result<ByTable> {
    let entries = entries(engine, request, std::slice::from_ref(&request.id)).await?;
    Ok(sum_tables(entries.iter().map(|entry| &entry.tables.0)))
}

/// Keeps the history true of a request whose stuck jobs are its links', which may be in another database.
pub async fn record_standing(engine: &Engine, request: &Request, standing: &Standing) -> Result<()> {
    let outcome = if let Standing::Stuck(ending) = standing { Some(ending.name()) } else { None };
    for database in request.databases.iter().rev().filter(|_| outcome != request.stuck.as_deref()) {
        let record = |tx: Arc<Tx>| async move { requests::set_stuck(&tx, request, outcome).await };
        engine.databases.get(database)?.retrying(record).await?;
    }
    Ok(())
}

pub async fn set_paused(engine: &Engine, request: &Request, paused: bool) -> Result<()> {
    let own = std::slice::from_ref(&request.name);
    for database in &request.databases {
        engine
            .databases
            .get(database)?
            .retrying(|tx| async move { requests::set_paused(&tx, own, paused).await })
            .await?;
    }
    Ok(())
}

/// Once it returns, no process changes another row for the request.
async fn pause(engine: &Engine, request: &Request) -> Result<()> {
    set_paused(engine, request, true).await?;
    let own = std::slice::from_ref(&request.name);
    for database in &request.databases {
        let tx = engine.databases.get(database)?.begin().await?;
        if let Err(error) = controls::await_batches(&tx, &[own, &request.links].concat()).await {
            tracing::warn!(database, cause = error.to_string(), "a batch that began before the pause is still running");
        }
    }
    Ok(())
}

/// Runs `work`, and shows other processes meanwhile that they need not see to the request.
pub async fn attending<T>(
    engine: &Engine,
    request: &Request,
    attendant: Attendant,
    work: impl Future<Output = T>,
) -> T {
    let keep_attending = async {
        loop {
            tokio::time::sleep(ATTEND_EVERY).await;
            attend(engine, request, attendant).await;
        }
    };
    tokio::select! {
        done = work => done,
        never = keep_attending => never,
    }
}

/// If it fails, another process may at worst take a step that this one takes too.
pub async fn attend(engine: &Engine, request: &Request, attendant: Attendant) {
    let attend = async {
        let tx = engine.databases.get(request.home())?.begin_with(Bounds { durable: false, ..Bounds::USUAL }).await?;
        requests::attend(&tx, request, attendant).await?;
        tx.commit().await
    };
    if let Err(error) = attend.await {
        tracing::debug!(rule = request.name, cause = error.to_string(), "other processes were not told who attends it");
    }
}
