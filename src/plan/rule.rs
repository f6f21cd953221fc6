//! A checked rule: everything that its statements are built from.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::action::{Change, ObjectColumn};
use super::age::Age;
use super::cascade::Cascade;
use super::key::KeyColumn;
use super::mapping::Restore;
use super::protection::Protections;
use super::ranking::Ranking;
use crate::config::{self, ColumnValue, Guard, NamedKeys, Options, Safeguards};
use crate::error::Result;
use crate::pg::catalog::{Column, Rewrites, Sources, Stamp, Table};
use crate::pg::{Bindings, Sql, SqlContext, Tx};

/// One rule in one database. A sharded table has one per shard, all with the same name.
#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    /// Stands for the definition. Work staged under one fingerprint never runs under another.
    pub fingerprint: String,
    pub database: String,
    /// Every database that holds the table, reachable or not.
    pub shards: Vec<String>,
    pub table: Arc<Table>,
    pub change: Change,
    /// The real keys that a delete sets off, if there are any and they can be followed.
    pub cascade: Option<Arc<Cascade>>,
    pub self_references: Vec<SelfReference>,
    /// The columns that must hold one of the job's keys.
    pub key: Vec<KeyColumn>,
    /// What else a row must meet.
    pub filters: Vec<Sql>,
    /// Under `skip_referenced`: true of a row that no key is known to hold.
    pub unreferenced: Option<Sql>,
    pub ranking: Option<Arc<Ranking>>,
    /// Their objects are unlinked with their rows.
    pub large_objects: Vec<ObjectColumn>,
    /// Those of the tables under a legal hold. An object that one of them names stays.
    pub held_objects: Vec<ObjectColumn>,
    /// Those on the tables that it changes.
    pub holds: Protections,
    pub options: Options,
    /// Whether every leaf has an index that finds the rows.
    pub indexed: bool,
    /// The filters have a subquery too large to hash for each batch, so the planner must join it.
    pub joins: bool,
    /// Even when joined, the filters take long to test for a single row, as a window function over a table does.
    pub has_fixed_cost: bool,
    /// What its condition and its computed values may read.
    pub sources: Sources,
    /// They call a function that may write.
    pub may_write: bool,
    /// Its condition picks other rows each time that it is tested.
    pub is_random: bool,
    /// Set if its sources are all plain tables. A batch then treats them like its own, which costs less than to look afterwards.
    pub source_stamps: Option<Vec<Stamp>>,
    pub rewrites: Rewrites,
    pub retest: Retest,
    pub triggers: Triggers,
    pub batch_size: i64,
    /// From one batch to the next, over all workers.
    pub interval: Option<Duration>,
    /// Within one sweep, lower ranks go first: their rows hold the others' by real keys.
    pub rank: i64,
    /// Those in force: the config's, and where that is silent the installed ones.
    pub safeguards: Safeguards,
    /// A batch that finds others installed has an outdated plan.
    pub installed_safeguards: Safeguards,
    /// In words.
    pub definition: String,
    /// Why its real cascades are left to PostgreSQL, uncounted.
    pub blind_cascade: Option<String>,
    /// That of the request whose choices it has, if it has any.
    pub revision: Option<String>,
    /// What its SQL is read under, if it has a user's: that of its `install`, or of its request.
    pub context: Option<SqlContext>,
    /// The same for a rule with no such SQL. It matters only to the application's triggers.
    pub trigger_context: Option<SqlContext>,
    pub named_keys: NamedKeys,
    /// Of the columns that its config names.
    pub bindings: Bindings,
    /// How those three differ from the installed ones: each as it was and as it is, in words.
    pub shifts: Vec<(String, String)>,
    pub kind: Kind,
}

/// What the application's triggers need of a batch. Each needs all that the one before does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triggers {
    /// There are none, or they only insert and count.
    Simple,
    /// They need fresh snapshots, and no two such batches may run at once.
    LookAtRows,
    /// They would take an error that comes of pgsweep's own settings as a reason to skip their work.
    CatchErrors,
}

/// A `NO ACTION` or `RESTRICT` key from a table to itself.
#[derive(Clone, Debug)]
pub struct SelfReference {
    pub name: String,
    /// Each referring column, and the column that it refers to.
    pub pairs: Vec<(Column, Column)>,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Link(Link),
    Purge(Box<Purge>),
    Restore(Arc<Restore>),
}

#[derive(Clone, Debug)]
pub struct Purge {
    pub config: config::Purge,
    pub age: Option<Age>,
    pub tree: Option<Arc<Tree>>,
    pub selection: Selection,
    /// Its `batch_size` if its condition turns out to have a fixed cost.
    pub fixed_cost_batch_size: i64,
}

/// When a purge's rows are chosen.
#[derive(Clone, Debug)]
pub enum Selection {
    /// Each pass takes whatever meets the condition.
    Live,
    /// The same, but its changes may make other rows stop meeting it. So a pass stages all its rows before any goes,
    /// and counts those that stay.
    StagedFirst,
    /// Once, by this rule. From then on they are known by their keys.
    Frozen(Arc<Rule>),
    /// They have no key. So all are staged before any goes, and no later pass looks for others.
    OnePass,
}

/// Which of a tree's frozen roots have to meet its condition again, since a new row may have taken a root's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retest {
    /// Its own writes to the roots cannot be told from those of others.
    Never,
    /// Its own deletes may make a root fail the test. So only those that were surely written after it began.
    SurelyNewer,
    PossiblyNewer,
}

#[derive(Debug)]
pub struct Tree {
    /// All that is below, through links too.
    pub reach: Arc<Cascade>,
    /// By database and link: the cascades that its own keys take, where its choices change them.
    pub link_cascades: BTreeMap<(String, String), Arc<Cascade>>,
}

#[derive(Clone, Debug)]
pub struct Link {
    /// A key is absent only if it is absent from every one.
    pub parents: Vec<Parent>,
    pub delay: Duration,
    /// A validated real key is on the same columns, so there can be no orphans.
    pub enforced: bool,
}

#[derive(Clone, Debug)]
pub struct Parent {
    pub database: String,
    pub table: Arc<Table>,
    pub key: Vec<KeyColumn>,
    /// Whether every leaf has an index on `key`.
    pub indexed: bool,
    /// Its deletes come from GitLab's queue.
    pub gitlab: bool,
}

impl Parent {
    /// Whether a delete would be recorded now.
    pub fn is_captured(&self) -> bool {
        let mut triggers = self.table.members.iter().flat_map(|member| &member.triggers);
        triggers.any(|trigger| trigger.on_delete() && trigger.fires() && (self.gitlab || trigger.function.is_some()))
    }

    /// Whether a transaction in that database asks it itself.
    pub fn is_probed_in(&self, database: &str) -> bool {
        self.database == database && !self.table.is_wide()
    }

    pub fn columns(&self) -> Vec<String> {
        self.key.iter().map(|column| column.name.clone()).collect()
    }
}

impl Rule {
    pub fn selection(&self) -> &Selection {
        self.purge().map_or(&Selection::Live, |purge| &purge.selection)
    }

    pub fn is_frozen(&self) -> bool {
        matches!(self.selection(), Selection::Frozen(_))
    }

    pub fn takes_one_pass(&self) -> bool {
        matches!(self.selection(), Selection::OnePass)
    }

    /// Whether a run takes no row that comes to meet the condition later.
    pub fn chooses_once(&self) -> bool {
        self.is_frozen() || self.takes_one_pass()
    }

    /// Whether no batch of a pass may go until all are staged.
    pub fn stages_first(&self) -> bool {
        matches!(self.selection(), Selection::StagedFirst | Selection::OnePass)
    }

    /// The rule that finds a purge's rows before any is frozen.
    pub fn chooser(&self) -> &Self {
        if let Selection::Frozen(chooser) = self.selection() { chooser } else { self }
    }

    /// A user's `where`, if each change tests it again. Unlike the rest of a rule, it may read other rows.
    /// A tree's frozen roots need not meet it.
    pub fn live_condition(&self) -> Option<&str> {
        self.purge().filter(|_| self.tree().is_none() || !self.is_frozen())?.config.condition.as_deref()
    }

    /// Whether finding its rows runs a user's SQL, which may raise an error for one row alone.
    pub fn may_raise(&self) -> bool {
        let mut values = self.purge().into_iter().flat_map(|purge| &purge.config.set);
        self.live_condition().is_some() || values.any(|(_, value)| matches!(value, ColumnValue::Computed { .. }))
    }

    /// Whether its SQL may read other rows than the one that it is about.
    pub fn has_queries(&self) -> bool {
        self.sources != Sources::OwnRow
    }

    /// What its transactions have to be under, if anything.
    pub fn needed_context(&self) -> Option<&SqlContext> {
        self.context.as_ref().or_else(|| self.trigger_context.as_ref().filter(|_| self.sets_off_code()))
    }

    /// Comes after its SQL has run in `tx`. Fails if a migration since the plan has given that another meaning.
    pub async fn verify_names(&self, tx: &Tx) -> Result<()> {
        match &self.context {
            Some(context) if self.has_queries() || self.link().is_some() => context.verify_names(tx).await,
            _ => Ok(()),
        }
    }

    /// Every row of its table, whether or not an update has reached it.
    pub fn for_every_row(&self) -> Self {
        Self { key: Vec::new(), change: Change::new(&self.table, Vec::new()), ..self.without_condition() }
    }

    /// Every row that has one of its job's keys.
    pub fn by_key_alone(&self) -> Self {
        Self { key: self.key.clone(), ..self.for_every_row() }
    }

    /// A rule that takes every row, for its planner to narrow.
    pub(super) fn new(
        name: &str,
        fingerprint: &str,
        database: &str,
        table: &Arc<Table>,
        change: Change,
        kind: Kind,
    ) -> Self {
        Self {
            name: name.to_owned(),
            fingerprint: fingerprint.to_owned(),
            database: database.to_owned(),
            shards: vec![database.to_owned()],
            table: Arc::clone(table),
            change,
            cascade: None,
            self_references: Vec::new(),
            key: Vec::new(),
            filters: Vec::new(),
            unreferenced: None,
            ranking: None,
            large_objects: Vec::new(),
            held_objects: Vec::new(),
            holds: Protections::default(),
            options: Options::default(),
            indexed: false,
            joins: false,
            has_fixed_cost: false,
            sources: Sources::OwnRow,
            may_write: false,
            is_random: false,
            source_stamps: None,
            rewrites: Rewrites::default(),
            retest: Retest::Never,
            triggers: Triggers::Simple,
            batch_size: 1,
            interval: None,
            rank: 0,
            safeguards: Safeguards::default(),
            installed_safeguards: Safeguards::default(),
            definition: String::new(),
            blind_cascade: None,
            revision: None,
            context: None,
            trigger_context: None,
            named_keys: NamedKeys::default(),
            bindings: Bindings::default(),
            shifts: Vec::new(),
            kind,
        }
    }

    /// The rule as one job runs it, with its cutoff fixed.
    pub fn as_of(&self, time: Timestamp) -> Cow<'_, Self> {
        self.age().map_or(Cow::Borrowed(self), |age| Cow::Owned(self.narrowed(age.filter(time))))
    }

    /// The rule for only those of its rows that meet `filter`, which is tested first.
    pub fn narrowed(&self, filter: Sql) -> Self {
        Self { filters: [filter].into_iter().chain(self.filters.clone()).collect(), ..self.clone() }
    }

    /// For rows that are known to meet the rule.
    pub fn without_condition(&self) -> Self {
        Self { filters: Vec::new(), unreferenced: None, joins: false, has_fixed_cost: false, ..self.without_ranking() }
    }

    /// For rows that are known to have enough newer ones.
    pub fn without_ranking(&self) -> Self {
        Self { ranking: None, ..self.clone() }
    }

    /// Whether every row that goes, by a cascade too, has to be looked at first.
    pub fn must_list_rows(&self) -> bool {
        !self.large_objects.is_empty() || !self.holds.in_force.is_empty()
    }

    /// Whether one `DELETE` can take its rows on some pages unseen: nothing has to count or list them first,
    /// and nothing can keep one of them in silence.
    pub fn can_go_by_range(&self) -> bool {
        let table = &self.table;
        let is_plain_delete = self.purge().is_some() && self.tree().is_none() && self.change.deletes();
        let needs_rows = self.guard().is_some()
            || !matches!(self.selection(), Selection::Live)
            || self.interval.is_some()
            || self.joins
            || self.ranking.is_some()
            || self.must_list_rows();
        let sets_off_keys = self.cascade.is_some() || self.blind_cascade.is_some() || !self.self_references.is_empty();
        // Through the root, a statement would read those pages of every partition.
        let names_one_leaf = !self.change.through_root || table.members.len() == 1;
        is_plain_delete && names_one_leaf && !(needs_rows || sets_off_keys || self.sets_off_code())
    }

    pub fn tree(&self) -> Option<&Tree> {
        self.purge()?.tree.as_deref()
    }

    /// Whether it has `follow: all`, or `--follow all`.
    pub fn follows_all(&self) -> bool {
        match self.purge().and_then(|purge| purge.config.tree.as_ref()) {
            Some(choices) => choices.follows_all(),
            None => self.options.choices().follows_all(),
        }
    }

    pub fn age(&self) -> Option<&Age> {
        self.purge()?.age.as_ref()
    }

    pub fn purge(&self) -> Option<&Purge> {
        if let Kind::Purge(purge) = &self.kind { Some(purge) } else { None }
    }

    pub fn restore(&self) -> Option<&Restore> {
        if let Kind::Restore(restore) = &self.kind { Some(restore) } else { None }
    }

    /// Its batches name kept rows, and nothing crawls for it. `table` is any of those that it fills.
    pub fn for_restore(name: &str, database: &str, table: &Arc<Table>, restore: Restore, batch_size: i64) -> Self {
        let change = Change::new(table, Vec::new());
        Self { batch_size, ..Self::new(name, "", database, table, change, Kind::Restore(Arc::new(restore))) }
    }

    /// It comes from the command line, so `install` neither adds nor retires it.
    pub fn is_adhoc(&self) -> bool {
        self.restore().is_some() || self.purge().is_some_and(|purge| purge.config.adhoc)
    }

    /// In words, the holds and the archives that bind it, each with whether every process knows of it.
    pub fn protections(&self) -> impl Iterator<Item = (String, bool)> {
        let edges = self.cascade.iter().flat_map(|cascade| &cascade.edges).filter(|edge| edge.archive.is_some());
        self.holds.names().chain(edges.map(|edge| (format!("an archive for the rows of {}", edge.name), false)))
    }

    pub fn guard(&self) -> Option<Guard> {
        self.safeguards.guard.value()
    }

    pub fn link(&self) -> Option<&Link> {
        if let Kind::Link(link) = &self.kind { Some(link) } else { None }
    }

    pub fn parents(&self) -> &[Parent] {
        self.link().map_or(&[], |link| &link.parents)
    }

    pub fn delay(&self) -> Duration {
        self.link().map_or(Duration::ZERO, |link| link.delay)
    }

    pub fn kind_name(&self) -> &'static str {
        match self.kind {
            Kind::Link(_) => "link",
            Kind::Purge(_) if self.tree().is_some() => "tree",
            Kind::Purge(_) => "purge",
            Kind::Restore(_) => "restore",
        }
    }
}

/// Empty fields are left out, so that a field added later does not change stored fingerprints.
pub fn fingerprint(definition: &impl Serialize) -> String {
    fn prune(value: &mut serde_json::Value) {
        match value {
            serde_json::Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null() && *field != false && *field != serde_json::json!([]));
                fields.sort_keys();
                fields.values_mut().for_each(prune);
            }
            serde_json::Value::Array(items) => items.iter_mut().for_each(prune),
            _ => {}
        }
    }
    let mut value = serde_json::json!(definition);
    prune(&mut value);
    Sha256::digest(value.to_string()).iter().take(12).map(|byte| format!("{byte:02x}")).collect()
}
