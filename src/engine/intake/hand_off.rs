//! Turns sweeps into jobs in the children's databases. Each of those is served apart from the
//! others, so one that refuses or hangs holds up only its own links.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::look::{Looks, Outcome};
use crate::engine::background::{Background, Task};
use crate::engine::served::Feeds;
use crate::engine::{Engine, Round, keys};
use crate::error::{Fault, Result};
use crate::pg::{Database, Keys, Tx, pipeline};
use crate::plan::Rule;
use crate::store::jobs;
use crate::store::sweeps::{self, Origin, Sweep};

/// While a source has a backlog, its sweeps are handed off this many at a time, so that they can share a crawl.
const HANDED_TOGETHER: usize = 8;
/// After so many sweeps have failed, the fault is likely the database's.
const MOST_FAILURES: usize = 3;

pub async fn to_each_database(
    engine: &Arc<Engine>,
    parents: &Database,
    feeds: &Feeds,
    backlogged: &BTreeSet<String>,
    background: &mut Background,
    round: &mut Round,
) {
    for (name, feeds) in by_child_database(feeds).into_iter().filter(|(name, _)| !engine.is_down(name)) {
        let Some(children) = round.absorb(engine.databases.get(name)).cloned() else { continue };
        let hand_off = HandOff {
            looks: Looks::new(Arc::clone(engine), children.clone()),
            parents: parents.clone(),
            children,
            feeds,
            backlogged: backlogged.clone(),
            settle: engine.config.settle,
            unnoted: Vec::new(),
        };
        if name == parents.name() {
            round.add(hand_off.run().await);
        } else {
            background.run(Task::HandOff(name.to_owned()), parents, hand_off.run(), round).await;
        }
    }
}

fn by_child_database(feeds: &Feeds) -> BTreeMap<&str, Feeds> {
    let mut by_database = BTreeMap::<&str, Feeds>::new();
    for (source, links) in feeds {
        for link in links {
            by_database.entry(&link.database).or_default().entry(source.clone()).or_default().push(Arc::clone(link));
        }
    }
    by_database
}

struct HandOff {
    parents: Database,
    children: Database,
    /// Only the links whose children are there.
    feeds: Feeds,
    backlogged: BTreeSet<String>,
    settle: Duration,
    looks: Looks,
    /// By run: outcomes that wait for the next commit in the parents' database. One that is lost is found again.
    unnoted: Vec<(String, Outcome)>,
}

impl HandOff {
    async fn run(mut self) -> Round {
        let mut round = Round::default();
        let Some(lacking) = round.absorb(self.lacking().await) else { return round };
        for sweep in &lacking {
            if self.is_gathering(&sweep.source, &lacking) {
                continue;
            }
            let handed = round.absorb(self.hand_off(sweep).await);
            round.worked |= handed == Some(Noted::Now);
            if round.errors.len() >= MOST_FAILURES || round.errors.iter().any(|error| error.is(Fault::Unavailable)) {
                break;
            }
        }
        let has_unnoted = !self.unnoted.is_empty();
        round.worked |= round.absorb(self.finish().await).is_some() && has_unnoted;
        round
    }

    fn is_across_databases(&self) -> bool {
        self.children.name() != self.parents.name()
    }

    fn is_gathering(&self, source: &str, lacking: &[Sweep]) -> bool {
        let gathered = lacking.iter().filter(|sweep| sweep.source == source).count();
        self.backlogged.contains(source) && gathered < HANDED_TOGETHER
    }

    async fn lacking(&self) -> Result<Vec<Sweep>> {
        let links = self.feeds.iter().flat_map(|(source, links)| links.iter().map(move |link| (source, link)));
        let (sources, names): (Vec<&str>, Vec<&str>) =
            links.map(|(source, link)| (source.as_str(), link.name.as_str())).unzip();
        let tx = self.parents.begin().await?;
        sweeps::lacking(&tx, &sources, &names, self.children.name(), self.settle).await
    }

    /// Across two databases, a crash between the two commits repeats the first, which changes nothing.
    async fn hand_off(&mut self, sweep: &Sweep) -> Result<Noted> {
        let Some((origin, keys)) = self.contents(sweep).await? else { return Ok(Noted::Now) };
        let links = self.feeds.get(&sweep.source).into_iter().flatten();
        let links = links.filter(|link| sweep.is_due_for(&link.name)).cloned().collect();
        let outcome = self.looks.decide(sweep, &origin, &keys, links).await?;
        if outcome.need_jobs.is_empty() {
            self.unnoted.push((sweep.run.clone(), outcome));
            return Ok(Noted::Later);
        }
        let mut tx = self.children.begin().await?;
        create_jobs(&tx, &outcome.need_jobs, &sweep.run, &origin, &keys).await?;
        if self.is_across_databases() {
            commit_with_earlier(tx).await?;
            tx = self.parents.begin().await?;
        }
        self.unnoted.push((sweep.run.clone(), outcome));
        self.note(&tx).await?;
        tx.commit().await.map(|()| Noted::Now)
    }

    /// `None` if the sweep is gone.
    async fn contents(&self, sweep: &Sweep) -> Result<Option<(Origin, Keys)>> {
        let contents = sweeps::contents(&self.parents.begin().await?, &sweep.run).await?;
        Ok(contents.map(|(origin, keys)| (origin, keys.sorted())))
    }

    async fn note(&mut self, tx: &Tx) -> Result<()> {
        for (run, outcome) in std::mem::take(&mut self.unnoted) {
            let marks: Vec<String> = outcome.need_jobs.iter().chain(&outcome.done).map(|link| mark(link)).collect();
            let settling = outcome.settling.as_ref().map(|settling| (self.children.name(), settling));
            sweeps::note_handed(tx, &run, &marks, settling).await?;
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<()> {
        if self.is_across_databases() && self.unnoted.iter().any(|(_, outcome)| !outcome.done.is_empty()) {
            commit_with_earlier(self.children.begin().await?).await?;
        }
        let tx = self.parents.begin().await?;
        self.note(&tx).await?;
        // Some may have lacked only a link that has since been retired.
        sweeps::drop_handed(&tx).await?;
        tx.commit().await
    }
}

/// When the parents' database learns what became of a sweep.
#[derive(PartialEq, Eq)]
enum Noted {
    Now,
    Later,
}

async fn create_jobs(tx: &Tx, links: &[Arc<Rule>], run: &str, origin: &Origin, keys: &Keys) -> Result<()> {
    let keys = keys::storable(tx, keys).await?;
    pipeline(sweeps::store_keyset(tx, run, &keys), jobs::create_for_sweep(tx, links, run, origin)).await.map(drop)
}

/// A link may have had no rows because of a delete that is not on disk yet, and that a crash would undo.
/// This commit takes every earlier one to disk, before another database is told that the link is done.
async fn commit_with_earlier(tx: Tx) -> Result<()> {
    sweeps::write_wal(&tx).await?;
    tx.commit().await
}

fn mark(link: &Rule) -> String {
    sweeps::mark(&link.name, &link.database)
}
