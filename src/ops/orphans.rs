//! `orphans`: children whose parent is missing, whatever the triggers saw.

mod delayed;
mod fix;
mod search;

pub use fix::advance;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use search::{Found, Search};
use serde::Serialize;

use super::control::select_among;
use super::requests::Progress;
use super::tables::TableChange;
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::engine::upkeep::audit;
use crate::error::{Error, Result};
use crate::pg::stats;
use crate::plan::Rule;
use crate::sql::change::table;
use crate::store::gaps;

const MISSING_KEYS_SHOWN: usize = 10;

/// What a search for orphans found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Orphans {
    /// The total over all links. A row counts for each link of which it is an orphan.
    pub orphans: i64,
    /// One entry per link and shard.
    pub links: Vec<LinkOrphans>,
    #[serde(skip)]
    selector: Option<String>,
}

/// One link's orphans in one database.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct LinkOrphans {
    /// The link's name.
    pub name: String,
    /// The child's database.
    pub database: String,
    /// Rows that have a key, meet the link's conditions, and have not had its action applied.
    pub children: i64,
    /// Those of them whose parent is missing.
    pub orphans: i64,
    /// A few of the missing keys.
    pub sample: Vec<String>,
    /// Whether the parent has no rows at all.
    pub parent_empty: bool,
}

/// What fixing orphans did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Fixed {
    /// Rows deleted or updated, by these links and by others that followed from them.
    pub rows: i64,
    /// The same by table, with the rows of real cascades.
    pub tables: Vec<TableChange>,
    /// Orphans that were found and are none now, although their link's fix did not change them. Another link's may have
    /// taken them, or the links' pending work, which a fix does too.
    pub cleared_meanwhile: i64,
    /// Why rows resist, such as a legal hold.
    pub causes: Vec<String>,
    /// What a new search found afterwards.
    pub remaining: Orphans,
}

impl LinkOrphans {
    fn add(&mut self, found: &Found) {
        self.children += found.children;
        self.orphans += found.orphans;
        for key in found.missing.spelled(MISSING_KEYS_SHOWN) {
            if self.sample.len() < MISSING_KEYS_SHOWN && !self.sample.contains(&key) {
                self.sample.push(key);
            }
        }
    }
}

impl Orphans {
    /// Fails if the counts suggest a wrong config rather than orphans.
    pub(crate) fn require_plausible(&self) -> Result<()> {
        self.links.iter().find_map(fix::objection).map_or(Ok(()), |objection| Err(Error::failed(objection)))
    }
}

/// A link that has none, in any shard, has its known gaps closed.
pub async fn find(engine: &Engine, selector: Option<&str>, mut report: impl FnMut(&Progress)) -> Result<Orphans> {
    let survey = engine.survey().await?;
    let rules = chosen(engine, &survey, selector)?;
    // Gaps that exist now are recorded first, so that this search counts for them.
    audit::audit(&survey).await;
    let mut started = BTreeMap::<&str, Timestamp>::new();
    for site in survey.installed() {
        started.insert(site.database.name(), stats::clock(&site.database.begin().await?).await?);
    }
    let mut links = Vec::new();
    for rule in &rules {
        links.push(count(engine, rule, &mut report).await?);
    }
    let dirty: BTreeSet<&String> = links.iter().filter(|link| link.orphans > 0).map(|link| &link.name).collect();
    let clean: Vec<&str> = rules
        .iter()
        .filter(|rule| !dirty.contains(&rule.name) && survey.is_installed(rule))
        .map(|rule| rule.name.as_str())
        .collect();
    for (database, &at) in started.iter().filter(|_| !clean.is_empty()) {
        let clean = &clean;
        if let Err(error) =
            engine.databases.get(database)?.retrying(|tx| async move { gaps::close(&tx, clean, at).await }).await
        {
            tracing::warn!(database, cause = error.to_string(), "known gaps stay open");
        }
    }
    Ok(Orphans { orphans: links.iter().map(|link| link.orphans).sum(), links, selector: selector.map(str::to_owned) })
}

pub async fn fix(
    engine: &Engine,
    found: &Orphans,
    force: bool,
    mut report: impl FnMut(&Progress),
    stop: impl Future<Output = ()>,
) -> Result<Fixed> {
    if !force {
        found.require_plausible()?;
    }
    let Some(done) = fix::fix(engine, found, force, &mut report, stop).await? else {
        return Ok(Fixed {
            rows: 0,
            tables: Vec::new(),
            cleared_meanwhile: 0,
            causes: Vec::new(),
            remaining: found.clone(),
        });
    };
    let remaining = find(engine, found.selector.as_deref(), |_| {}).await?;
    let own = done.entries.iter().filter(|entry| found.links.iter().any(|link| link.name == entry.rule));
    let cleared_meanwhile = (found.orphans - remaining.orphans - own.map(|entry| entry.rows).sum::<i64>()).max(0);
    Ok(Fixed {
        rows: done.rows(),
        tables: TableChange::list(done.tables()),
        cleared_meanwhile,
        causes: done.causes,
        remaining,
    })
}

/// A link that cannot be searched is an error, never a count of zero.
fn chosen(engine: &Engine, survey: &Survey, selector: Option<&str>) -> Result<Vec<Arc<Rule>>> {
    let names = select_among(&engine.config.links.iter().map(|link| link.name.as_str()).collect(), selector)?;
    if let Some(finding) = names.iter().find_map(|name| survey.plan.error_of(name)) {
        return Err(Error::invalid(finding));
    }
    let rules: Vec<Arc<Rule>> = survey.plan.rules.iter().filter(|rule| names.contains(&rule.name)).cloned().collect();
    let is_whole = |name: &String| {
        rules.iter().any(|rule| rule.name == *name && rule.shards.iter().all(|shard| survey.sites.contains_key(shard)))
    };
    if !names.iter().all(is_whole) {
        survey.require_reachable()?;
    }
    survey.require_paired().map(|()| rules)
}

async fn count(engine: &Engine, rule: &Rule, report: &mut impl FnMut(&Progress)) -> Result<LinkOrphans> {
    let mut link = LinkOrphans {
        name: rule.name.clone(),
        database: rule.database.clone(),
        parent_empty: true,
        ..LinkOrphans::default()
    };
    let mut search = Search::new(engine, rule).await?;
    let mut done = 0;
    while let Some(found) = search.next().await.map_err(|error| error.context(&rule.name))? {
        link.add(&found);
        done += found.pages;
        report(&Progress { done, total: search.pages(), note: Some(rule.name.clone()) });
    }
    // "None" closes gaps, so it has to hold for the rows that moved meanwhile too.
    if link.orphans == 0 && search.turn_to_moved_rows().await? {
        while let Some(found) = search.next().await.map_err(|error| error.context(&rule.name))? {
            link.add(&Found { children: found.orphans, ..found });
        }
    }
    for parent in rule.parents() {
        let any_row = table::exists(&table::rows(&parent.table.sql()));
        link.parent_empty &= link.orphans == link.children
            && !engine.databases.get(&parent.database)?.begin().await?.value::<bool>(any_row, &[]).await?;
    }
    Ok(link)
}
