//! The steps of a tree delete's request.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::gaps::Survivors;
use super::roots;
use crate::config::{Keyless, Task};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::Result;
use crate::ops::requests::{Ending, Look, Standing};
use crate::ops::undo::unkept::Unkept;
use crate::pg::Tx;
use crate::plan::Rule;
use crate::store::requests::{self, Request};
use crate::store::{self, jobs, runs};

/// What an attempt found under rows that are gone by the time it is resumed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// The columns that `--also all` took.
    pub taken: Vec<Keyless>,
    pub survivors: Survivors,
    /// Under `--undo off`.
    pub unkept: Option<Unkept>,
}

pub fn advance<'a>(engine: &'a Arc<Engine>, look: &'a Look) -> BoxFuture<'a, Result<Standing>> {
    Box::pin(async move {
        if look.unstarted.is_empty() {
            let served = engine.served();
            let survey = served.survey()?;
            return Ok(match (look.standing(), look.request.links.iter().find(|link| survey.is_retired(link))) {
                // Its work has gone with it, done or not.
                (Standing::Finished(..), Some(link)) => {
                    Standing::Finished(Ending::Cancelled, vec![format!("the link {link} was removed meanwhile")])
                }
                (standing, _) => standing,
            });
        }
        retry_links(engine, &look.request).await?;
        for database in &look.unstarted {
            start(engine, &look.request, &engine.served().rule(database, &look.request.name)?).await?;
        }
        Ok(Standing::Moved)
    })
}

/// They may have been blocked for want of its choices, or by rows that have gone since.
pub async fn retry_links(engine: &Engine, request: &Request) -> Result<()> {
    for database in request.databases.iter().filter(|_| !request.links.is_empty()) {
        engine.databases.get(database)?.retrying(|tx| async move { jobs::retry(&tx, &request.links).await }).await?;
    }
    Ok(())
}

async fn start(engine: &Engine, request: &Request, rule: &Arc<Rule>) -> Result<()> {
    let database = engine.database_of(rule)?;
    let resumes = !store::roots::remaining(&database.begin().await?, rule).await?.is_empty();
    let first_roots = match rule.tree().filter(|_| rule.is_frozen() && !resumes) {
        Some(tree) => Some(roots::freeze(&engine.pacer(&database), rule, tree).await?),
        None => None,
    };
    // The job is made only once every key is stored, so a kill leaves either all of them or no run.
    let first_roots = first_roots.as_deref();
    let start = |tx: Arc<Tx>| async move {
        match requests::start(&tx, request).await? {
            true if resumes => jobs::retry(&tx, std::slice::from_ref(&rule.name)).await.map(drop),
            true => runs::start(&tx, rule, request.first_job(first_roots)).await.map(drop),
            false => Ok(()),
        }
    };
    database.retrying(start).await
}

pub async fn findings(engine: &Engine, request: &Request) -> Result<Option<Findings>> {
    let tx = engine.databases.get(request.home())?.begin().await?;
    Ok(requests::findings(&tx, &request.name).await?.map(|(findings, _)| findings))
}

/// For a tree delete with `--undo off`: erases what was kept earlier of the rows that have gone so far.
pub async fn forget_if_asked(engine: &Engine, survey: &Survey, request: &Request) -> Result<()> {
    if !request.asked.as_ref().is_some_and(|asked| matches!(asked.task, Task::Tree(_))) {
        return Ok(());
    }
    match findings(engine, request).await?.and_then(|findings| findings.unkept) {
        Some(unkept) => Box::pin(unkept.finish(engine, survey)).await,
        None => Ok(()),
    }
}
