//! The steps of a tree delete's request.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::gaps::{Survivors, in_doubt};
use super::roots_left::{self, RootsLeft};
use super::shown::{ShownKeys, lost_keys};
use crate::config::{Keyless, Task};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::Result;
use crate::job::tally::ByTable;
use crate::ops::requests::{Ending, Look, Standing, tables_so_far};
use crate::ops::roots;
use crate::ops::undo::unkept::Unkept;
use crate::pg::Tx;
use crate::store::jobs;
use crate::store::requests::{self, Request};
use crate::text::shell_word;

/// What an attempt found under rows that are gone by the time it is resumed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// The columns that `--also all` took.
    pub taken: Vec<Keyless>,
    pub survivors: Survivors,
    pub keys: ShownKeys,
    /// All that it is to change, with what has changed already.
    pub foreseen: ByTable,
    /// What may be left if no command makes the last checks, in words.
    pub unchecked: Vec<String>,
    pub is_strict: bool,
    /// Under `--undo off`.
    pub unkept: Option<Unkept>,
}

pub fn advance<'a>(engine: &'a Arc<Engine>, look: &'a Look) -> BoxFuture<'a, Result<Standing>> {
    Box::pin(async move {
        if look.unstarted.is_empty() {
            return Ok(match look.standing() {
                Standing::Finished(..) if let Some(loss) = lost_work(engine, &look.request).await? => {
                    Standing::Finished(Ending::Cancelled, vec![loss])
                }
                standing => standing,
            });
        }
        retry_links(engine, &look.request).await?;
        for database in &look.unstarted {
            let rule = engine.served().rule(database, &look.request.name)?;
            roots::start(engine, &look.request, &rule, |_| async { Ok(()) }).await?;
        }
        Ok(Standing::Moved)
    })
}

/// With no command to make the last checks and print a receipt, the history has to say what is in doubt.
pub fn advance_unwatched<'a>(engine: &'a Arc<Engine>, look: &'a Look) -> BoxFuture<'a, Result<Standing>> {
    Box::pin(async move {
        let standing = advance(engine, look).await?;
        let Standing::Finished(Ending::Done, notes) = standing else { return Ok(standing) };
        let Findings { mut unchecked, is_strict, keys, foreseen, .. } =
            findings(engine, &look.request).await?.unwrap_or_default();
        unchecked.extend(in_doubt(&lost_keys(engine, &keys).await?));
        unchecked.extend(note_roots_left(engine, &look.request, &foreseen).await?);
        let ending = if is_strict && !unchecked.is_empty() { Ending::Blocked } else { Ending::Done };
        Ok(Standing::Finished(ending, [notes, unchecked].concat()))
    })
}

/// Marks the request as incomplete if it has missed roots, and returns notes on those that it need not take.
async fn note_roots_left(engine: &Engine, request: &Request, foreseen: &ByTable) -> Result<Vec<String>> {
    let (done, served, mut notes) = (tables_so_far(engine, request).await?, engine.served(), Vec::new());
    for rule in request.databases.iter().filter_map(|database| served.rule(database, &request.name).ok()) {
        match roots_left::find(engine, &rule, foreseen, &done, false).await? {
            Some(RootsLeft::Missed(cause)) => {
                let cause = &cause;
                let note = |tx: Arc<Tx>| async move { requests::note_incomplete(&tx, request, cause).await };
                engine.databases.get(&rule.database)?.retrying(note).await?;
            }
            Some(RootsLeft::PerhapsNew(note)) => notes.push(note),
            None => {}
        }
    }
    Ok(notes)
}

/// Why the work of one of its links may have gone undone.
async fn lost_work(engine: &Engine, request: &Request) -> Result<Option<String>> {
    let served = engine.served();
    let survey = served.survey()?;
    if let Some(link) = request.links.iter().find(|link| survey.is_retired(link)) {
        return Ok(Some(format!("the link {link} was removed meanwhile")));
    }
    for database in request.databases.iter().filter(|_| !request.links.is_empty()) {
        if let Some(link) = requests::cancelled_link(&engine.databases.get(database)?.begin().await?, request).await? {
            let fix = format!("`pgsweep orphans {} --fix` takes what is left", shell_word(&link));
            return Ok(Some(format!("the work of the link {link} was cancelled meanwhile; {fix}")));
        }
    }
    Ok(None)
}

/// They may have been blocked for want of its choices, or by rows that have gone since.
pub async fn retry_links(engine: &Engine, request: &Request) -> Result<()> {
    for database in request.databases.iter().filter(|_| !request.links.is_empty()) {
        engine.databases.get(database)?.retrying(|tx| async move { jobs::retry(&tx, &request.links).await }).await?;
    }
    Ok(())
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
