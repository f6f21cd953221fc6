//! Asks many links at once whether they have rows for a small sweep. Most links have no child of a given
//! parent, and a job for each would cost far more than the rows that do go.
//!
//! A link is spared its job on the proof that the job would end on: one statement finds nothing, after `settle`
//! and after the transactions that were writing to its table at the first look. Any doubt gives it the job.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::engine::scan::PREFER_INDEX;
use crate::engine::{Engine, keys};
use crate::error::{Fault, Result};
use crate::pg::{Bounds, Database, Keys, catalog, failpoint, pipeline, with_keys, writers};
use crate::plan::Rule;
use crate::sql::probe;
use crate::store::due;
use crate::store::sweeps::{Origin, Settling, Sweep};

/// With fewer, asking first saves less than it costs.
const FEWEST_LINKS: usize = 4;
/// With more, most links have rows, and a job's cost is shared by many keys.
const MOST_KEYS: usize = 1000;
const MOST_KEY_BYTES: usize = 64 << 10;
/// If a statement fails, all of its links get jobs.
const LINKS_PER_STATEMENT: usize = 25;
const LONGEST_LOOK: Duration = Duration::from_secs(1);

/// What becomes of a sweep's links in one database.
#[derive(Default)]
pub struct Outcome {
    /// They have rows, or may have.
    pub need_jobs: Vec<Arc<Rule>>,
    /// They have none, with proof.
    pub done: Vec<Arc<Rule>>,
    /// They have none so far.
    pub settling: Option<Settling>,
}

/// The links that had no rows, each with the transactions that were writing to its table just before.
type Empty = BTreeMap<String, Vec<String>>;

pub struct Looks {
    engine: Arc<Engine>,
    children: Database,
    /// They are not asked again in this round, so that a locked table is waited for only once.
    failed: BTreeSet<String>,
}

impl Looks {
    pub fn new(engine: Arc<Engine>, children: Database) -> Self {
        Self { engine, children, failed: BTreeSet::new() }
    }

    /// `links` are those that are due.
    pub async fn decide(
        &mut self,
        sweep: &Sweep,
        origin: &Origin,
        keys: &Keys,
        links: Vec<Arc<Rule>>,
    ) -> Result<Outcome> {
        let asked = worth_asking(sweep, origin, keys, &links);
        let empty = match asked.is_empty() {
            true => Empty::new(),
            false => self.engine.pacer(&self.children).own_turn().await.run(self.find_empty(&asked, keys)).await?,
        };
        let must_settle = sweep.settling().is_none() && !self.engine.config.settle.is_zero();
        let is_awaited = |writer: &String| sweep.settling().is_none_or(|first| first.writers.contains(writer));
        let mut outcome = Outcome::default();
        for link in links {
            match empty.get(&link.name) {
                Some(writers) if must_settle => outcome.settling.get_or_insert_default().add(&link.name, writers),
                Some(writers) if !writers.iter().any(is_awaited) => outcome.done.push(link),
                // A job waits for a writer that outlasts `settle`, and the other links need not.
                _ => outcome.need_jobs.push(link),
            }
        }
        Ok(outcome)
    }

    async fn find_empty(&mut self, links: &[Arc<Rule>], keys: &Keys) -> Result<Empty> {
        let Some(links) = self.unless_failed(links, self.free_to_crawl(links).await)? else { return Ok(Empty::new()) };
        // Before the rows, so that a writer which is not listed has ended in time for its rows to be seen.
        let writers = self.writers(&links).await;
        let Some(writers) = self.unless_failed(&links, writers)? else { return Ok(Empty::new()) };
        let mut empty = Empty::new();
        for group in groups(&links) {
            let have_rows = self.unless_failed(group, self.have_rows(group, keys).await)?;
            for (link, _) in group.iter().zip(have_rows.unwrap_or_default()).filter(|(_, has_rows)| !has_rows) {
                empty.insert(link.name.clone(), writers.get(&link.table.oid).cloned().unwrap_or_default());
            }
        }
        Ok(empty)
    }

    /// A job is what waits for a pause, a brake or a new plan, and what shows that in `status`.
    async fn free_to_crawl(&self, links: &[Arc<Rule>]) -> Result<Vec<Arc<Rule>>> {
        let claimable = due::claimable_rules(&self.children.begin().await?, links).await?;
        let mut free = Vec::new();
        for link in links.iter().filter(|link| claimable.contains(&link.name) && !self.failed.contains(&link.name)) {
            let is_outdated = self.engine.served().is_outdated(link);
            if !is_outdated && self.engine.holding_brake(&self.children, Some(link)).await?.is_none() {
                free.push(Arc::clone(link));
            }
        }
        Ok(free)
    }

    async fn writers(&self, links: &[Arc<Rule>]) -> Result<BTreeMap<i64, Vec<String>>> {
        let tables: Vec<i64> = links.iter().map(|link| link.table.oid).collect();
        writers::by_table(&self.children.begin().await?, &tables).await
    }

    /// In a transaction of its own, which gives its locks back.
    async fn have_rows(&self, links: &[Arc<Rule>], keys: &Keys) -> Result<Vec<bool>> {
        let bounds = Bounds { statement: failpoint::limit("LOOK", LONGEST_LOOK), ..Bounds::USUAL };
        let tx = self.children.begin_with(bounds).await?;
        let mut literals = Vec::new();
        for link in links {
            literals.extend(keys::fitting(&tx, &link.key, keys).await?.keys.literals());
        }
        let tables = links.iter().filter_map(|link| link.table.member(link.table.oid));
        let stamps: Vec<_> = tables.map(|table| table.stamp()).collect();
        tx.queue(PREFER_INDEX);
        // The question's own locks keep the tables as they are until they have been checked.
        let params = with_keys(&[], &literals);
        let (have_rows, ()) =
            pipeline(tx.value(probe::have_rows(links), &params), catalog::verify(&tx, &stamps)).await?;
        Ok(have_rows)
    }

    /// Only a database that is down is an error here. The links' jobs will meet any other cause, and report it.
    fn unless_failed<T>(&mut self, links: &[Arc<Rule>], result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if !error.is(Fault::Unavailable) => {
                tracing::debug!(cause = error.to_string(), "links could not be asked together");
                self.failed.extend(links.iter().map(|link| link.name.clone()));
                if error.is(Fault::Outdated) {
                    self.engine.resurvey.soon();
                }
                Ok(None)
            }
            result => result.map(Some),
        }
    }
}

fn worth_asking(sweep: &Sweep, origin: &Origin, keys: &Keys, links: &[Arc<Rule>]) -> Vec<Arc<Rule>> {
    let can_ask = |link: &&Arc<Rule>| {
        // Links that are asked together share a transaction, and so one context.
        link.context.is_none()
            && link.indexed
            && !link.table.is_wide()
            && link.delay().as_secs_f64() <= origin.newest_age.max(0.0)
    };
    let links = links.iter().filter(can_ask).cloned();
    if let Some(first) = sweep.settling() {
        return links.filter(|link| first.links.contains(&link.name)).collect();
    }
    let links: Vec<_> = links.collect();
    let is_small = keys.0.iter().map(String::len).sum::<usize>() <= MOST_KEY_BYTES && keys.count() <= MOST_KEYS;
    if is_small && links.len() >= FEWEST_LINKS { links } else { Vec::new() }
}

/// Cuts the links into statements, each of which takes no more locks than one on a single table may.
fn groups(links: &[Arc<Rule>]) -> Vec<&[Arc<Rule>]> {
    let mut groups = Vec::new();
    let mut start = 0;
    let mut share_of_locks = 0.0;
    for (position, link) in links.iter().enumerate() {
        let share = link.table.members.len() as f64 / link.table.leaves_at_once() as f64;
        if position > start && (position - start == LINKS_PER_STATEMENT || share_of_locks + share > 1.0) {
            groups.push(&links[start..position]);
            start = position;
            share_of_locks = 0.0;
        }
        share_of_locks += share;
    }
    groups.extend(Some(&links[start..]).filter(|rest| !rest.is_empty()));
    groups
}
