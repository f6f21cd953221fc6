//! Starts the windows of kept rows, removes them when those end, and prunes the history. Other chores share its timer.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::engine::{Engine, unlink_released};
use crate::error::Result;
use crate::pg::Database;
use crate::store::schema::{self, Version};
use crate::store::windows::{self, Due, Towards, Unfinished};
use crate::store::{history, kept, pairing};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How many links up and then down a family is followed. With no bound, steady deletes would hold each other for ever.
const DEPTH: usize = 5;

/// When it last ran.
#[derive(Default)]
pub struct Expiry(Mutex<Option<Instant>>);

pub async fn run(engine: &Engine) {
    loop {
        tokio::time::sleep(pause(engine)).await;
        run_once(engine).await;
    }
}

pub async fn run_if_due(engine: &Engine) {
    let last = *engine.expiry.0.lock();
    if last.is_none_or(|last| last.elapsed() >= pause(engine)) {
        run_once(engine).await;
    }
}

/// A failure only makes rows stay a little longer.
pub async fn run_once(engine: &Engine) {
    *engine.expiry.0.lock() = Some(Instant::now());
    let looks = futures_util::future::join_all(engine.databases.iter().map(|database| tidy(engine, database))).await;
    let started = match looks.into_iter().collect::<Result<Vec<_>>>() {
        Ok(looks) => start_windows(engine, &looks.into_iter().flatten().collect::<Vec<_>>()).await,
        Err(error) => Err(error),
    };
    if let Err(error) = started {
        tracing::debug!(cause = error.to_string(), "kept rows were not expired");
    }
}

fn pause(engine: &Engine) -> Duration {
    let served = engine.served();
    let windows = served.rules.iter().map(|rule| rule.safeguards).chain([engine.config.safeguards]);
    let shortest = windows.filter_map(|safeguards| safeguards.undo.value()).chain([engine.config.history]).min();
    (shortest.unwrap_or_default() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// Removes what is due in one database. `None` if it has no store that this role can read.
async fn tidy<'a>(engine: &Engine, database: &'a Database) -> Result<Option<(&'a Database, Due)>> {
    let tx = database.begin().await?;
    if schema::version(&tx).await? != Version::Current {
        return Ok(None);
    }
    let due = if kept::is_readable(&tx).await? { Some(windows::due(&tx).await?) } else { None };
    tx.rollback();
    super::partitions::put_back_abandoned(database).await;
    // A command with no config does not know how long the history is to be.
    let keep_for = engine.config.history;
    while engine.config.has_rules()
        && database.retrying(|tx| async move { history::prune(&tx, keep_for).await }).await?
    {}
    let has_expired = due.as_ref().is_some_and(|due| due.has_expired);
    while has_expired && database.retrying(|tx| async move { windows::expire(&tx).await }).await? {}
    if due.is_some()
        && let Err(error) = unlink_released(database).await
    {
        tracing::warn!(database = database.name(), cause = error.to_string(), "large objects were not unlinked");
    }
    Ok(due.map(|due| (database, due)))
}

async fn start_windows(engine: &Engine, stores: &[(&Database, Due)]) -> Result<()> {
    let unstarted = || stores.iter().filter(|(_, due)| due.has_unstarted);
    if unstarted().next().is_none() {
        return Ok(());
    }
    let Some(mut known) = unfinished(engine, stores).await? else { return Ok(()) };
    for towards in [Towards::Parents, Towards::Children] {
        let mut latest = known.clone();
        for _ in 0..DEPTH {
            let mut found = Vec::new();
            for (database, _) in unstarted().filter(|_| !latest.is_empty()) {
                found.extend(windows::spread(&database.begin().await?, &latest, towards).await?);
            }
            known.extend(found.iter().cloned());
            latest = found;
        }
    }
    let known = &known;
    for (database, due) in unstarted() {
        database.retrying(|tx| async move { windows::start(&tx, known, &due.snapshot).await }).await?;
    }
    Ok(())
}

/// `None` if there may be work in a database that this process does not know.
async fn unfinished(engine: &Engine, stores: &[(&Database, Due)]) -> Result<Option<Vec<Unfinished>>> {
    let mut parents = Vec::new();
    for (database, _) in stores {
        let tx = database.begin().await?;
        let links = windows::parents(&tx).await?;
        let peers = pairing::read(&tx).await?.map_or(0, |pairing| pairing.peers.len());
        if peers > engine.listed.len() && !engine.config.has_rules() {
            return Ok(None);
        }
        parents.extend(links);
    }
    let (links, lineages): (Vec<String>, Vec<String>) = parents.into_iter().unzip();
    let mut known = Vec::new();
    // Twice, because keys move between the databases meanwhile.
    for (database, _) in stores.iter().chain(stores).filter(|_| !links.is_empty()) {
        known.extend(windows::unfinished(&database.begin().await?, &links, &lineages).await?);
    }
    Ok(Some(known))
}
