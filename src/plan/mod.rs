//! A config and the catalogs become checked rules. Its modules import each other by name, in one direction.

mod action;
mod age;
mod age_sample;
mod blocking;
mod cascade;
mod change;
mod computed;
mod finding;
mod gitlab;
mod holds;
mod homes;
mod keeping;
mod key;
mod key_graph;
mod large_objects;
mod link;
mod mapping;
mod meaning;
mod newest;
mod protection;
mod purge;
mod ranking;
mod real_keys;
mod rounding;
mod rule;
mod safeguards;
mod schemas;
mod selection;
mod shape;
mod ties;
mod tree;
mod trial;
mod triggers;
mod unreferenced;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use action::{Archive, Assignment, Change, ObjectColumn};
pub use age::Age;
pub use blocking::Proposal;
pub use cascade::{Cascade, Edge, Effect, Level};
use finding::Notes;
pub use finding::{Finding, Severity};
pub use gitlab::{Queue, recorded_names};
pub use holds::StoredHold;
use homes::Schemas;
pub use key::{Fit, KeyColumn, prints_plainly};
pub use mapping::{Mapping, Restore};
use meaning::Meanings;
pub use protection::{Protection, Protections};
pub use ranking::Ranking;
pub use rule::{Parent, Retest, Rule, Selection, SelfReference, Tree, Triggers, fingerprint};
pub use safeguards::{Installed, InstalledMeaning, Keeper, unkept_cascades};
pub use schemas::{KeysWanted, Schema};
pub use shape::{Cause, DroppedPartition, Shape};
use trial::Draft;

use crate::config::{Choices, Config, DatabaseConfig, Options};
use crate::error::Result;
use crate::pg::catalog::Table;
use crate::pg::trial::Trial;
use crate::pg::{Databases, TableName, Tx};

#[derive(Default)]
pub struct Plan {
    pub rules: Vec<Arc<Rule>>,
    /// The links as they run for a tree delete's own keys, where its choices reach past them.
    pub link_variants: Vec<Arc<Rule>>,
    pub tracked: Vec<Tracked>,
    pub keepers: Vec<Keeper>,
    /// By database.
    pub holds: BTreeMap<String, Protections>,
    /// By database, for those with `capture: gitlab`.
    pub queues: BTreeMap<String, Vec<Queue>>,
    pub findings: Vec<Finding>,
}

/// A table whose deletes are captured.
#[derive(Clone)]
pub struct Tracked {
    pub database: String,
    pub table: Arc<Table>,
    /// Each set of columns that some link refers to.
    pub keys: BTreeSet<Vec<String>>,
    /// GitLab captures them, and pgsweep has no trigger.
    pub gitlab: bool,
    /// Some of its links are left to GitLab, so its records must not be marked as processed.
    pub keep_pending: bool,
}

pub fn wanted_tables(config: &Config, databases: &[DatabaseConfig]) -> Vec<TableName> {
    let linked = config.links.iter().flat_map(|link| [&link.child, &link.parent].into_iter().chain(&link.archive_to));
    let purged = config.purges.iter().flat_map(|purge| [&purge.table].into_iter().chain(&purge.archive_to));
    let listed = config.track.iter().chain(&config.undo_tables).map(|(name, _)| name);
    let held = config.holds.iter().map(|hold| &hold.table);
    let trees = config.purges.iter().filter_map(|purge| purge.tree.as_ref());
    let keyless = trees.flat_map(|choices| &choices.keyless).flat_map(|keyless| [&keyless.table, &keyless.parent]);
    let names: BTreeSet<_> = linked.chain(purged).chain(listed).chain(held).chain(keyless).cloned().collect();
    let queues = gitlab::queue_names().filter(|_| databases.iter().any(|database| database.gitlab));
    names.into_iter().chain(queues).collect()
}

pub fn wanted_keys(config: &Config) -> KeysWanted {
    let of = |choices: &Choices| match choices.follow.iter().chain(&choices.nullify).any(|choice| choice != "all") {
        true => KeysWanted::All,
        false => KeysWanted::BlockingToo,
    };
    let mut options =
        config.links.iter().map(|link| &link.options).chain(config.purges.iter().map(|purge| &purge.options));
    let for_rules = options.any(Options::handles_blocking_keys).then_some(KeysWanted::BlockingToo);
    let for_trees = config.purges.iter().filter_map(|purge| purge.tree.as_ref()).map(of);
    for_trees.chain(for_rules).max().unwrap_or(KeysWanted::Cascading)
}

impl Plan {
    /// `read` holds the databases that could be reached.
    pub async fn build(
        config: &Config,
        databases: &[DatabaseConfig],
        read: &BTreeMap<String, Schema>,
        installed: &Installed,
        connections: &Databases,
    ) -> Result<Self> {
        let schemas = Schemas { databases, read };
        let mut plan = Self::default();
        let drafted = plan.draft_rules(config, &schemas, installed, connections).await?;
        plan.holds = holds::plan(config, &installed.holds, &schemas, connections, &mut plan.findings).await?;
        let archiving: Vec<Rule> = drafted.iter().filter(|rule| rule.change.archive.is_some()).cloned().collect();
        let mut rules = Vec::new();
        for rule in drafted {
            let name = Some(rule.name.clone()).filter(|_| !rule.is_adhoc());
            let mut notes = Notes { rule: name.as_deref(), place: None, findings: &mut plan.findings };
            rules.extend(complete(rule, read, &archiving, &plan.holds, connections, &mut notes).await?);
        }
        plan.refuse_unstable_rankings(&mut rules);
        rank(&mut rules, read);
        let mut notes = Notes { rule: None, place: None, findings: &mut plan.findings };
        plan.link_variants = tree::link_variants(&rules, read, &plan.holds, &mut notes);
        plan.keepers = safeguards::keepers(config, &rules, &schemas, &mut notes);
        plan.track_parents(config, &rules, &schemas);
        plan.rules = rules.into_iter().map(Arc::new).collect();
        Ok(plan)
    }

    async fn draft_rules(
        &mut self,
        config: &Config,
        schemas: &Schemas<'_>,
        installed: &Installed,
        connections: &Databases,
    ) -> Result<Vec<Rule>> {
        let meanings = Meanings { config, schemas: schemas.read, installed, connections };
        let mut rules = Vec::new();
        for link in &config.links {
            let mut notes =
                Notes { rule: Some(&link.name), place: Some(link.place.to_string()), findings: &mut self.findings };
            let drafts = link::plan(config, link, schemas, &mut notes);
            for mut rule in try_out(drafts.unwrap_or_default(), &meanings, &mut notes).await? {
                safeguards::apply(&mut rule, link.safeguards, config, installed);
                rules.push(Rule { definition: link.words(rule.safeguards), ..rule });
            }
        }
        for purge in &config.purges {
            let (rule, place) = (!purge.adhoc).then(|| (purge.name.as_str(), purge.place.to_string())).unzip();
            let mut notes = Notes { rule, place, findings: &mut self.findings };
            let drafts = purge::plan(config, purge, schemas, &mut notes);
            let mut planned = try_out(drafts.unwrap_or_default(), &meanings, &mut notes).await?;
            for rule in &mut planned {
                safeguards::apply(rule, purge.safeguards, config, installed);
                rule.definition = purge.words(rule.safeguards);
            }
            if let Some(choices) = &purge.tree {
                let trees =
                    planned.into_iter().map(|roots| tree::plan(roots, choices, schemas.read, &rules, &mut notes));
                planned = trees.collect::<Option<_>>().unwrap_or_default();
            }
            rules.extend(planned);
        }
        Ok(rules)
    }

    fn refuse_unstable_rankings(&mut self, rules: &mut Vec<Rule>) {
        let is_stable = |rule: &Rule| {
            let mut notes = Notes { rule: Some(&rule.name), place: None, findings: &mut self.findings };
            newest::require_unreached(rule, rules, &mut notes).is_some()
        };
        let mut stable = rules.iter().map(is_stable).collect::<Vec<_>>().into_iter();
        rules.retain(|_| stable.next() == Some(true));
    }

    fn track_parents(&mut self, config: &Config, rules: &[Rule], schemas: &Schemas<'_>) {
        for parent in rules.iter().flat_map(Rule::parents) {
            self.track(&parent.database, &parent.table, parent.columns(), parent.gitlab);
        }
        for tracked in &mut self.tracked {
            let table = tracked.table.full_name();
            tracked.keep_pending = config.skipped_links.iter().any(|link| link.parent.may_mean(&table));
        }
        for database in schemas.databases.iter().filter(|database| database.gitlab && !config.links.is_empty()) {
            let mut notes = Notes { rule: None, place: None, findings: &mut self.findings };
            let queues =
                schemas.read.get(&database.name).and_then(|schema| gitlab::queues(&database.name, schema, &mut notes));
            self.queues.extend(queues.map(|queues| (database.name.clone(), queues)));
        }
        for (name, place) in &config.track {
            let mut findings = Vec::new();
            let mut notes = Notes { rule: None, place: Some(place.to_string()), findings: &mut findings };
            for home in schemas.homes(name, &mut notes).unwrap_or_default() {
                // GitLab keeps the records of a table with no link anyway.
                let Some((_, table)) = home.found.filter(|_| !home.gitlab) else { continue };
                if let Some(key) = link::parent_key(table, None, &mut notes) {
                    self.track(home.database, table, key.iter().map(|column| column.name.clone()).collect(), false);
                }
            }
            self.findings.extend(findings);
        }
    }

    /// Why the rule of this name cannot run.
    pub fn error_of(&self, rule: &str) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.is_error() && finding.is_about(rule))
    }

    /// The tables that need pgsweep's own triggers.
    pub fn triggered(&self) -> impl Iterator<Item = &Tracked> {
        self.tracked.iter().filter(|tracked| !tracked.gitlab)
    }

    fn track(&mut self, database: &str, table: &Arc<Table>, key: Vec<String>, gitlab: bool) {
        match self.tracked.iter_mut().find(|tracked| tracked.database == database && tracked.table.oid == table.oid) {
            Some(tracked) => drop(tracked.keys.insert(key)),
            None => self.tracked.push(Tracked {
                database: database.to_owned(),
                table: table.clone(),
                keys: [key].into(),
                gitlab,
                keep_pending: false,
            }),
        }
    }
}

async fn try_out(mut drafts: Vec<Draft>, meanings: &Meanings<'_>, notes: &mut Notes<'_>) -> Result<Vec<Rule>> {
    for draft in &mut drafts {
        if meanings.settle(draft, notes).await?.is_none() {
            return Ok(Vec::new());
        }
        let Draft { rule, trials } = draft;
        trials.extend(rule.options.settings.iter().map(|(name, value)| Trial::setting(name, value)));
        if trials.is_empty() && !rule.key.is_empty() {
            continue;
        }
        let tx = meanings.connections.get(&rule.database)?.within(rule.context.as_ref()).begin().await?;
        if ask_server(&tx, rule, trials, notes).await?.is_none() {
            return Ok(Vec::new());
        }
        tx.rollback();
    }
    Ok(drafts.into_iter().map(|draft| draft.rule).collect())
}

/// `None` if the server finds fault with the rule.
async fn ask_server(tx: &Tx, rule: &mut Rule, trials: &[Trial], notes: &mut Notes<'_>) -> Result<Option<()>> {
    for trial in trials {
        if let Some(complaint) = trial.complaint(tx).await? {
            return Ok(notes.error(complaint));
        }
    }
    if let Some(age) = rule.age()
        && age_sample::check(tx, &rule.table, age, notes).await?.is_none()
    {
        return Ok(None);
    }
    if rule.key.is_empty() {
        trial::consult_planner(tx, rule).await?;
    }
    if trial::find_sources(tx, rule, notes).await?.is_none()
        || trial::require_same_for_each_role(tx, rule, notes).await?.is_none()
    {
        return Ok(None);
    }
    computed::settle(tx, rule, notes).await
}

/// Adds what rests on the real keys below the rule. `None` if it cannot run.
async fn complete(
    mut rule: Rule,
    read: &BTreeMap<String, Schema>,
    archiving: &[Rule],
    holds: &BTreeMap<String, Protections>,
    connections: &Databases,
    notes: &mut Notes<'_>,
) -> Result<Option<Rule>> {
    if rule.tree().is_none() && real_keys::follow(&mut rule, read, archiving, notes).is_none() {
        return Ok(None);
    }
    if let (Some(holds), Some(schema)) = (holds.get(&rule.database), read.get(&rule.database))
        && holds::apply(&mut rule, holds, &schema.foreign_keys, notes).is_none()
    {
        return Ok(None);
    }
    if rule.unreferenced.is_some() && rule.key.is_empty() {
        let tx = connections.get(&rule.database)?.within(rule.context.as_ref()).begin().await?;
        trial::consult_planner(&tx, &mut rule).await?;
        tx.rollback();
    }
    let database = rule.database.clone();
    if large_objects::add(&mut rule, holds.get(&database), notes).is_none() {
        return Ok(None);
    }
    if let Some(schema) = read.get(&rule.database) {
        if selection::require_stable_ranks(&rule, schema, notes).is_none() {
            return Ok(None);
        }
        selection::settle(&mut rule, schema);
        rule.triggers = triggers::needs(&rule, schema);
    }
    Ok(selection::require_repeatable(&rule, notes).and_then(|()| safeguards::check(&rule, notes)).map(|()| rule))
}

/// Ranks each delete above the rules of the tables that refer to its own by real keys.
fn rank(rules: &mut [Rule], read: &BTreeMap<String, Schema>) {
    for (database, schema) in read {
        let heights = &schema.heights;
        for rule in rules.iter_mut().filter(|rule| rule.database == *database && rule.change.deletes()) {
            rule.rank = heights.get(&rule.table.oid).copied().unwrap_or_default();
        }
    }
}
