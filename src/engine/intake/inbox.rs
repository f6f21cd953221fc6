//! Cuts sweeps from the triggers' inbox.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Cut;
use crate::engine::served::Feeds;
use crate::engine::{Engine, Round};
use crate::error::Result;
use crate::pg::{Bounds, Database};
use crate::plan::Rule;
use crate::store::queues::Queue;
use crate::store::sweeps::{self, MOST_KEYS};

/// Cuts a sweep from each source that has keys which are due.
pub async fn cut_sweeps(engine: &Engine, database: &Database, feeds: &Feeds, round: &mut Round) -> Result<Cut> {
    let shortest_delay = |links: &Vec<Arc<Rule>>| links.iter().map(|link| link.delay()).min().unwrap_or_default();
    let sources: Vec<String> = feeds.keys().cloned().collect();
    let delays: Vec<f64> = feeds.values().map(|links| shortest_delay(links).as_secs_f64()).collect();
    let (due, has_sweeps) = poll(engine, database, &sources, &delays).await?;
    let mut cut = Cut { has_sweeps, ..Cut::default() };
    let mut taken = 0;
    for (source, links) in feeds.iter().filter(|(source, _)| due.contains(source)) {
        let Some(keys) = round.absorb(cut_one(engine, database, source, links).await) else { continue };
        round.worked |= keys > 0;
        // Another process is cutting them.
        round.waiting |= keys == 0;
        taken += keys;
        cut.has_more |= keys >= MOST_KEYS / 10;
        cut.backlogged.extend((keys >= MOST_KEYS / 2).then(|| source.clone()));
    }
    engine.vacuum_inbox(database, taken, !cut.backlogged.is_empty());
    Ok(cut)
}

/// The sources that have keys which are due, and whether any has a sweep.
async fn poll(engine: &Engine, database: &Database, sources: &[String], delays: &[f64]) -> Result<(Vec<String>, bool)> {
    let (session, served) = (database.session(Bounds::USUAL.statement).await?, engine.served());
    let undelayed = served.undelayed();
    let look = sweeps::poll(&session, sources, delays, &undelayed);
    if served.queues.contains_key(database.name()) {
        // GitLab's records become sweeps without passing through the inbox.
        return look.await;
    }
    let look = async { Ok(Some(look.await?).filter(|(due, has_sweeps)| *has_sweeps || !due.is_empty())) };
    Ok(served.quiet.poll(&session, Queue::Inbox, sources, look).await?.unwrap_or_default())
}

/// The commit is synchronous, which also makes the parents' deletes durable before any child goes.
async fn cut_one(engine: &Engine, database: &Database, source: &str, links: &[Arc<Rule>]) -> Result<i64> {
    let delays: BTreeSet<Duration> = links.iter().map(|link| link.delay()).collect();
    let tx = database.begin().await?;
    let mut keys = 0;
    // Longest first, so that keys which are due for every link do not wait behind newer ones.
    for delay in delays.into_iter().rev() {
        keys = sweeps::cut(&tx, source, delay, &[]).await?;
        if keys > 0 {
            break;
        }
    }
    let undelayed = engine.served().undelayed();
    if keys == 0 && !undelayed.is_empty() {
        keys = sweeps::cut(&tx, source, Duration::ZERO, &undelayed).await?;
    }
    tx.commit().await.map(|()| keys)
}
