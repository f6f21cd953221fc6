//! Plans a tree delete and counts it, until it is settled which columns with no key it follows.

use std::sync::Arc;

use super::count::TreeCount;
use super::gaps::{Coverage, Survivors};
use super::keyless::{Candidate, Search};
use super::owed::Owed;
use super::steps::{self, Findings};
use super::{Delete, PendingDelete, Preview, Shard};
use crate::config::{self, Choices, Keyless, Safeguards, Setting};
use crate::engine::Engine;
use crate::engine::cascade::Census;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::ops::{purge, requests, roots};
use crate::pg::catalog::{Kind, Table};
use crate::pg::{Sql, sql};
use crate::plan::{Cascade, Edge, Level, Rule, Tree};
use crate::sql::sample;

/// The tree under one set of choices.
struct Planned {
    engine: Arc<Engine>,
    survey: Survey,
    name: String,
    /// An earlier attempt is unfinished, but its roots no longer count.
    starts_afresh: bool,
    shards: Vec<(Arc<Rule>, Arc<Tree>)>,
}

pub async fn prepare(engine: &Engine, request: &Delete) -> Result<PendingDelete> {
    let mut choices = request.choices.clone();
    let mut planned = Planned::new(engine, request, &choices).await?;
    let earlier = planned.earlier_findings().await?;
    let owed = planned.owed(earlier.as_ref()).await?;
    let mut search = Search::new(&planned.engine, &planned.survey, request).await?;
    if request.follows_all_columns() {
        search.taken.extend(earlier.iter().flat_map(|findings| findings.taken.clone()));
    }
    loop {
        let candidates = Box::pin(search.candidates(&planned.engine, &planned.trees())).await?;
        let searched = candidates.iter().filter(|candidate| candidate.is_searched());
        let keyless: Vec<Keyless> = searched.map(|candidate| candidate.keyless.clone()).collect();
        if keyless != choices.keyless {
            choices.keyless = keyless;
            planned = Planned::new(engine, request, &choices).await?;
            continue;
        }
        search.require_followed(&candidates)?;
        let mut refusals = planned.link_refusals()?;
        let counts = Box::pin(planned.count()).await?;
        let holds_keys = |found: &&Candidate| counts.iter().any(|(count, _)| count.has_survivors_in(&found.keyless));
        if !(request.follows_all_columns() && search.take(candidates.iter().filter(holds_keys))) {
            refusals.extend(planned.shared_key_refusals().await?);
            let counted = Counted { counts, candidates, refusals, taken: search.taken, owed };
            planned.settle_all(choices);
            return Ok(planned.into_pending(request, counted, earlier));
        }
    }
}

struct Counted {
    /// By shard, each with whether it has frozen roots left.
    counts: Vec<(TreeCount, bool)>,
    candidates: Vec<Candidate>,
    refusals: Vec<String>,
    taken: Vec<Keyless>,
    owed: Owed,
}

impl Planned {
    async fn new(engine: &Engine, request: &Delete, choices: &Choices) -> Result<Self> {
        let purge = purge::adhoc("delete", &request.table, &request.condition)?;
        let safeguards = Safeguards { undo: request.undo, guard: Setting::Off };
        let purge = config::Purge { tree: Some(choices.clone()), batch_size: request.batch_size, safeguards, ..purge };
        let name = purge.name.clone();
        let engine = Arc::new(engine.with_config(engine.config.with_one_off(purge)));
        let survey = engine.survey_upgraded().await?;
        let with_tree = |rule: Arc<Rule>| rule.purge()?.tree.clone().map(|tree| (rule, tree));
        let rules = survey.checked(&name)?;
        let starts_afresh = match survey.request(&name) {
            Some(earlier) => requests::starts_afresh(&survey, earlier, &rules).await?,
            None => false,
        };
        let shards = rules.into_iter().filter_map(with_tree).collect();
        Ok(Self { engine, survey, name, starts_afresh, shards })
    }

    /// From here on, `--follow all` means the keys that the preview shows.
    fn settle_all(&mut self, choices: Choices) {
        let all = Some(self.trees().into_iter().flat_map(Cascade::followed_keys).map(|(_, key)| key).collect());
        let mut config = self.engine.config.clone();
        if let Some(purge) = config.purges.last_mut().filter(|_| choices.follows_all()) {
            purge.tree = Some(Choices { all, ..choices });
            self.engine = Arc::new(self.engine.with_config(config));
        }
    }

    fn trees(&self) -> Vec<&Cascade> {
        self.shards.iter().map(|(_, tree)| &*tree.reach).collect()
    }

    /// `None` unless an earlier attempt is unfinished.
    async fn earlier_findings(&self) -> Result<Option<Findings>> {
        match self.survey.request(&self.name) {
            Some(earlier) => Ok(Some(steps::findings(&self.engine, earlier).await?.unwrap_or_default())),
            None => Ok(None),
        }
    }

    async fn owed(&self, earlier: Option<&Findings>) -> Result<Owed> {
        match self.survey.request(&self.name).zip(earlier).filter(|_| !self.starts_afresh) {
            Some((request, findings)) => Owed::read(&self.engine, request, &findings.foreseen).await,
            None => Ok(Owed::default()),
        }
    }

    async fn count(&self) -> Result<Vec<(TreeCount, bool)>> {
        let mut counts = Vec::new();
        for (rule, tree) in &self.shards {
            let frozen = roots::frozen_earlier(&self.engine, &self.survey, rule).await?.filter(|_| !self.starts_afresh);
            let resumes = frozen.is_some();
            let mut census = Census::new(&tree.reach);
            if self.shards.len() > 1 {
                census.count_once_after(counts.last().map(|(count, _): &(TreeCount, _)| &count.census));
            }
            let (rule, holds) = (self.survey.as_begun(rule), &self.survey.plan.holds);
            counts.push((TreeCount::take(&self.engine, &rule, census, holds, frozen).await?, resumes));
        }
        Ok(counts)
    }

    /// A link that cannot run, or would not be told, must not be passed over in silence.
    fn link_refusals(&self) -> Result<Vec<String>> {
        let Self { engine, survey, .. } = self;
        let doomed: Vec<_> = self.trees().into_iter().flat_map(|tree| &tree.levels).filter(|it| it.doomed).collect();
        let is_reached = |link: &&config::Link| doomed.iter().any(|level| level.table.name == link.parent.name);
        let is_told =
            |rule: &&Arc<Rule>| survey.is_installed(rule) && rule.parents().iter().all(|parent| parent.is_captured());
        let mut refusals = Vec::new();
        for link in engine.config.links.iter().filter(is_reached) {
            let rules: Vec<_> = survey.plan.rules.iter().filter(|rule| rule.name == link.name).collect();
            if let Some(error) = survey.plan.error_of(&link.name) {
                return Err(Error::invalid(error));
            } else if rules.first().is_none_or(|rule| rule.shards.len() > rules.len()) {
                survey.require_reachable()?;
            } else if !rules.iter().all(is_told) {
                refusals.push(format!("link {} would miss these deletes; run `pgsweep install` first", link.name));
            }
        }
        Ok(refusals)
    }

    async fn shared_key_refusals(&self) -> Result<Vec<String>> {
        let mut refusals = Vec::new();
        for (rule, tree) in &self.shards {
            for (index, Level { database, table, shared, .. }) in tree.reach.levels.iter().enumerate() {
                let chooser = (index == 0 && !shared).then(|| rule.chooser());
                for edge in tree.reach.edges_of(index).filter(|edge| edge.keyless && edge.deletes()) {
                    let Some(key) = key_that_may_repeat(table, edge, &tree.reach.levels[edge.child].table) else {
                        continue;
                    };
                    let pacer = self.engine.pacer(self.engine.databases.get(database)?);
                    let statement = &sample::shared_value(table, &key, chooser);
                    let shared = pacer.reading(|tx| async move { tx.column::<String>(statement, &[]).await }).await?;
                    refusals.extend(shared.first().map(|key| {
                        let (name, table) = (&edge.name, table.label());
                        format!("--also {name} could take the children of a row that stays, since several rows of {table} have the key {key}; use a link")
                    }));
                }
            }
        }
        Ok(refusals)
    }

    fn into_pending(self, request: &Delete, counted: Counted, earlier: Option<Findings>) -> PendingDelete {
        let Counted { counts, candidates, refusals, taken, owed } = counted;
        let coverage = Coverage::new(&self.engine, &self.survey, &self.trees(), candidates);
        let mut preview = Preview {
            name: self.name,
            refusals,
            resumes: earlier.is_some() && !self.starts_afresh,
            ..Preview::default()
        };
        let Findings { survivors: mut out_of_reach, mut keys, unkept, .. } = earlier.unwrap_or_default();
        let mut survivors = Survivors::new();
        let mut shards = Vec::new();
        for ((rule, tree), (count, resumes)) in self.shards.into_iter().zip(counts) {
            preview.add(&tree.reach, &count);
            super::shown::add_real_keys(&mut keys, &tree.reach);
            preview.table = rule.table.label();
            preview.resumes |= resumes;
            let own = count.holders.survivors(&count.census);
            super::add_survivors(&mut survivors, &own);
            for (column, rows) in &mut out_of_reach {
                *rows -= own.get(column).copied().unwrap_or_default() + count.rows_followed_in(column);
            }
            let TreeCount { links, keyless, .. } = count;
            shards.push(Shard { rule, tree, survivors: own, links, keyless });
        }
        owed.add_to(&mut preview, shards.iter().flat_map(|shard| &shard.tree.reach.levels));
        let searched = coverage.searched();
        out_of_reach.retain(|column, rows| *rows > 0 && searched.contains(column));
        preview.add_gaps(&coverage, &survivors, request.is_strict);
        let Self { engine, survey, .. } = self;
        PendingDelete {
            engine,
            survey,
            request: request.clone(),
            preview,
            shards,
            coverage,
            taken,
            out_of_reach,
            keys,
            unkept,
            done_earlier: owed.done,
        }
    }
}

/// The parent's key as the child's column compares it, if two rows may then have the same. No unique index spans
/// inheritance children, and the column may take two spellings for one.
fn key_that_may_repeat(parent: &Table, edge: &Edge, child: &Table) -> Option<Sql> {
    let (key, own) = (Sql::ident(edge.references.first()?), child.column(edge.columns.first()?)?);
    match own.loose_collation() {
        Some(collation) => Some(sql!("({key}::text COLLATE {collation})", key, collation)),
        None if own.type_name == "citext" => Some(sql!("lower({key}::text)", key)),
        None => (parent.kind == Kind::Plain && parent.members.len() > 1).then_some(key),
    }
}
