//! The start of stage 1: deleted records become sweeps, and sweeps become jobs in the children's databases.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::{Engine, Round, gitlab, keys};
use crate::error::Result;
use crate::pg::{Bounds, Database, Keys};
use crate::plan::Rule;
use crate::store::jobs;
use crate::store::sweeps::{self, Contents, Sweep};

/// While a source has a backlog, its sweeps are handed off this many at a time, so that they can share a crawl.
const HANDED_TOGETHER: usize = 8;

pub type Feeds = BTreeMap<String, Vec<Arc<Rule>>>;

/// Returns whether the inbox may hold more that is due.
pub async fn run_once(engine: &Engine, database: &Database, round: &mut Round) -> Result<bool> {
    let served = engine.served();
    let Some(feeds) = served.feeds.get(database.name()) else { return Ok(false) };
    let soonest =
        |rules: &Vec<Arc<Rule>>| rules.iter().map(|rule| rule.delay()).min().unwrap_or_default().as_secs_f64();
    let (sources, delays): (Vec<String>, Vec<f64>) =
        feeds.iter().map(|(source, rules)| (source.clone(), soonest(rules))).unzip();
    let (due, any_sweep) = sweeps::poll(&database.session(Bounds::USUAL.statement).await?, &sources, &delays).await?;
    let (mut more, mut taken, mut backlogged) = (false, 0, BTreeSet::new());
    for (source, rules) in feeds.iter().filter(|(source, _)| due.contains(source)) {
        let keys = round.absorb(cut(database, source, rules).await);
        round.worked |= keys.is_some_and(|keys| keys > 0);
        taken += keys.unwrap_or_default();
        backlogged.extend((keys >= Some(sweeps::MOST_KEYS / 2)).then_some(source.as_str()));
        round.waiting |= keys == Some(0);
        more |= keys.is_some_and(|keys| keys >= sweeps::MOST_KEYS / 10);
    }
    engine.tidy_inbox(database, taken, !backlogged.is_empty());
    let queues = served.queues.get(database.name());
    if let Some(queues) = queues {
        backlogged.extend(gitlab::cut_sweeps(engine, database, queues, feeds, round).await?);
        more |= !backlogged.is_empty();
    }
    let any_sweep = any_sweep || round.worked;
    if any_sweep {
        hand_off(engine, database, feeds, &backlogged, round).await?;
    }
    if let Some(queues) = queues.filter(|_| any_sweep) {
        more |= gitlab::mark_done(engine, database, queues, round).await?;
    }
    Ok(more)
}

/// The commit is synchronous, which also makes the parents' deletes durable before any child goes.
async fn cut(database: &Database, source: &str, rules: &[Arc<Rule>]) -> Result<i64> {
    // Longest first, so that keys which are due for every link do not wait behind newer ones.
    let delays: BTreeSet<Duration> = rules.iter().map(|rule| rule.delay()).collect();
    let tx = database.begin().await?;
    let mut keys = 0;
    for delay in delays.into_iter().rev() {
        if keys == 0 {
            keys = sweeps::cut(&tx, source, delay).await?;
        }
    }
    tx.commit().await.map(|()| keys)
}

async fn hand_off(
    engine: &Engine,
    database: &Database,
    feeds: &Feeds,
    backlogged: &BTreeSet<&str>,
    round: &mut Round,
) -> Result<()> {
    let is_up = |rule: &&Arc<Rule>| engine.databases.get(&rule.database).is_ok_and(|child| !child.is_down());
    let mark = |rule: &Rule| sweeps::mark(&rule.name, &rule.database);
    let wanted =
        feeds.iter().flat_map(|(source, rules)| rules.iter().filter(is_up).map(|rule| (source.clone(), mark(rule))));
    let (sources, marks): (Vec<String>, Vec<String>) = wanted.unzip();
    let tx = database.begin().await?;
    let lacking = sweeps::lacking(&tx, &sources, &marks).await?;
    tx.rollback().await?;
    let gathers = |source: &str| {
        backlogged.contains(source) && lacking.iter().filter(|sweep| sweep.source == source).count() < HANDED_TOGETHER
    };
    for sweep in lacking.iter().filter(|sweep| !gathers(&sweep.source)) {
        let mut by_database = BTreeMap::<&str, Vec<Arc<Rule>>>::new();
        for rule in feeds.get(&sweep.source).into_iter().flatten().filter(is_up) {
            if !sweep.handed.contains(&mark(rule)) {
                by_database.entry(&rule.database).or_default().push(Arc::clone(rule));
            }
        }
        let tx = database.begin().await?;
        let contents = sweeps::contents(&tx, &sweep.run).await;
        tx.rollback().await?;
        let Some(mut contents) = round.absorb(contents).flatten() else { continue };
        let keys = Keys(std::mem::take(&mut contents.keys)).sorted();
        let mut handed = Vec::new();
        for (child, rules) in by_database {
            if round.absorb(deliver(engine.databases.get(child)?, &rules, sweep, &contents, &keys).await).is_some() {
                handed.extend(rules.iter().map(|rule| mark(rule)));
            }
        }
        round.worked |= !handed.is_empty();
        let tx = database.begin().await?;
        sweeps::note_handed(&tx, &sweep.run, &handed).await?;
        tx.commit().await?;
    }
    let tx = database.begin().await?;
    sweeps::drop_handed(&tx).await?;
    tx.commit().await
}

async fn deliver(child: &Database, rules: &[Arc<Rule>], sweep: &Sweep, contents: &Contents, keys: &Keys) -> Result<()> {
    let tx = child.begin().await?;
    sweeps::store_keyset(&tx, &sweep.run, keys::storable(&tx, keys).await?.as_ref()).await?;
    jobs::create_for_sweep(&tx, rules, &sweep.run, contents).await?;
    tx.commit().await
}
