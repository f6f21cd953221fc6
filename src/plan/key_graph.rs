//! Builds a [`Cascade`] from the real keys and the links below a table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::action::{Archive, Assignment, Change};
use super::cascade::{Cascade, Edge, Effect, Level};
use super::change;
use super::finding::Notes;
use super::key::{self, KeyColumn};
use super::rule::{Parent, Rule, fingerprint};
use super::schemas::Schema;
use crate::config::{Choices, Keyless, ShownKey};
use crate::pg::catalog::{Column, ForeignKey, KeyAction, Table};
use crate::pg::{Sql, sql};

/// How far below the top a cascade goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    RealKeys,
    /// Through links too, into other databases.
    Links,
}

pub struct Request<'a> {
    pub schemas: &'a BTreeMap<String, Schema>,
    pub choices: &'a Choices,
    pub links: &'a [Rule],
    pub reach: Reach,
}

pub fn build(request: &Request<'_>, top: &Rule, notes: &mut Notes<'_>) -> Option<Cascade> {
    let mut builder = Builder { zones: vec![request.choices.clone()], ..Builder::default() };
    builder.level(&top.database, &top.table, TOP_ZONE, true);
    while let Some(level) = builder.unvisited.pop() {
        let mut edges = builder.real_edges(request, level, notes)?;
        builder.add_links(request, level, &mut edges);
        builder.add_keyless(request, level, &mut edges, notes)?;
        let carried: BTreeSet<&String> =
            edges.iter().flat_map(|&edge| &builder.cascade.edges[edge].references).collect();
        builder.cascade.levels[level].carried = carried.into_iter().cloned().collect();
        builder.cascade.levels[level].edges = edges;
    }
    let mut cascade = builder.cascade;
    describe_levels(&mut cascade, request.schemas);
    Some(cascade)
}

/// Fills in what is known only once all the edges are.
fn describe_levels(cascade: &mut Cascade, schemas: &BTreeMap<String, Schema>) {
    let entered = cascade.edges.iter().filter(|edge| !edge.blocks()).map(|edge| edge.child).chain([0]);
    let mut ways_in = BTreeMap::<(String, i64), usize>::new();
    for level in entered.map(|level| &cascade.levels[level]) {
        for member in &level.table.members {
            *ways_in.entry((level.database.clone(), member.oid)).or_default() += 1;
        }
    }
    for level in &mut cascade.levels {
        let ways = level.table.members.iter().filter_map(|member| ways_in.get(&(level.database.clone(), member.oid)));
        let ways = ways.max().copied().unwrap_or_default();
        level.changed = ways > 0;
        level.shared = ways > 1;
        let height = schemas.get(&level.database).and_then(|schema| schema.heights.get(&level.table.oid));
        level.height = height.copied().unwrap_or_default();
    }
    let members = cascade.levels.iter().flat_map(|level| &level.table.members);
    cascade.digest = fingerprint(&members.map(|member| member.stamp().digest).collect::<Vec<_>>());
}

impl Cascade {
    /// The `NO ACTION` and `RESTRICT` keys whose rows it deletes, down to the first link. Each comes with its table.
    pub fn followed_keys(&self) -> impl Iterator<Item = (&Table, ShownKey)> {
        let is_followed = |edge: &&Edge| edge.deletes() && edge.declared.is_some_and(KeyAction::blocks);
        self.edges.iter().filter(is_followed).filter(|edge| !self.levels[edge.child].linked).map(|edge| {
            let table = &*self.levels[edge.child].table;
            let Edge { name, columns, declared, .. } = edge;
            let numbers = columns.iter().filter_map(|name| table.column(name)).map(|column| column.number).collect();
            (
                table,
                ShownKey {
                    table: table.oid,
                    name: name.clone(),
                    columns: columns.clone(),
                    numbers,
                    on_delete: *declared,
                },
            )
        })
    }
}

/// Whether pgsweep may read all that is below, and change it ahead of the cascade.
pub fn check_access(cascade: &Cascade, notes: &mut Notes<'_>) -> Option<()> {
    cascade.edges.iter().filter(|edge| !cascade.levels[edge.child].linked).try_for_each(|edge| {
        let privileges: &[&str] = match edge.effect {
            Effect::Delete => &["SELECT", "UPDATE", "DELETE"],
            Effect::Set(_) => &["SELECT", "UPDATE"],
            Effect::Block => &["SELECT"],
        };
        change::check_access(&cascade.levels[edge.child].table, privileges, !edge.blocks(), notes)
    })
}

/// Only a warning, since the rule's rows may have no children there.
pub fn warn_of_publications(cascade: &Cascade, notes: &mut Notes<'_>) {
    for edge in cascade.edges.iter().filter(|edge| !edge.blocks()) {
        if let Some(objection) = change::lacks_replica_identity(&cascade.levels[edge.child].table, edge.deletes()) {
            notes.warn(objection);
        }
    }
}

fn effect(key: &ForeignKey, choices: &Choices) -> Effect {
    let set = |columns: &[String], value: Sql| {
        let assign = |name: &String| Assignment { column: name.clone(), value: value.clone(), pending: sql!("true") };
        Effect::Set(columns.iter().map(assign).collect())
    };
    match key.on_delete {
        KeyAction::Cascade => Effect::Delete,
        KeyAction::SetNull => set(&key.set_columns, sql!("NULL")),
        KeyAction::SetDefault => set(&key.set_columns, sql!("DEFAULT")),
        // A row may need its parent for only a part of its period, so it is not simply that parent's.
        _ if key.period => Effect::Block,
        _ if choices.nullify.iter().any(|choice| key.is_named(choice)) => set(&key.columns, sql!("NULL")),
        _ if choices.follows(key) => Effect::Delete,
        _ => Effect::Block,
    }
}

/// Whether the key settles what the column refers to, in the rows that it covers. One that only shares a column such as
/// `tenant_id` with another table does not, unless it clears it.
fn speaks_for(key: &ForeignKey, keyless: &Keyless, parent: &Table) -> bool {
    let Some((own, theirs)) = key.columns.iter().zip(&key.references).find(|(own, _)| **own == keyless.column) else {
        return false;
    };
    let is_set = matches!(key.on_delete, KeyAction::SetNull | KeyAction::SetDefault) && key.set_columns.contains(own);
    own != theirs || is_set || (key.points_at(parent) && *theirs == keyless.reference)
}

/// True of a row that the key does not cover: it is in another partition, or has a NULL in one of the columns.
fn outside(key: &ForeignKey) -> Sql {
    sql!(
        "(tableoid NOT IN ({leaves}) OR num_nulls({columns}) > 0)",
        leaves = Sql::list(key.child_leaves.iter().map(|&leaf| sql!("{leaf}::oid", leaf))),
        columns = Sql::idents(&key.columns)
    )
}

/// PostgreSQL looks for children under the parent's collation, if that takes two spellings for one.
fn borrowed_collation(own: &Column, referenced: &Column) -> Option<Sql> {
    let is_own = |theirs: &Sql| own.loose_collation().is_some_and(|own| own.as_str() == theirs.as_str());
    referenced.loose_collation().filter(|theirs| !is_own(theirs))
}

/// Then the child's usual index does not help.
fn borrows_collation(key: &ForeignKey, parent: &Table, child: &Table) -> bool {
    let mut pairs = key.columns.iter().zip(&key.references);
    pairs.any(|(own, theirs)| {
        child
            .column(own)
            .zip(parent.column(theirs))
            .is_some_and(|(own, theirs)| borrowed_collation(own, theirs).is_some())
    })
}

fn with_own_column(column: KeyColumn) -> (KeyColumn, Sql) {
    let own = sql!("pgsweep_child.{name}", name = column.sql());
    (column, own)
}

/// The zone of the levels that no link leads to.
const TOP_ZONE: usize = 0;

#[derive(Default)]
struct Builder {
    cascade: Cascade,
    /// The choices in each zone. Below a link others hold than above it, so a table has a level in each zone.
    zones: Vec<Choices>,
    /// By level.
    zone_of: Vec<usize>,
    /// Real edges by database, zone, child and name.
    known: BTreeMap<(String, usize, i64, String), usize>,
    unvisited: Vec<usize>,
}

impl Builder {
    fn real_edges(&mut self, request: &Request<'_>, level: usize, notes: &mut Notes<'_>) -> Option<Vec<usize>> {
        let Level { database, table, .. } = &self.cascade.levels[level];
        let (database, table) = (database.clone(), Arc::clone(table));
        let zone = self.zone_of[level];
        let schema = request.schemas.get(&database)?;
        let has_columns = |key: &&ForeignKey| key.references.iter().all(|name| table.column(name).is_some());
        let mut keys: Vec<_> =
            schema.foreign_keys.iter().filter(|key| key.points_at(&table)).filter(has_columns).collect();
        keys.sort_by_key(|key| schema.heights.get(&key.child));
        let edge = |key: &ForeignKey| {
            let child = schema.tables.get(&key.child_name)?;
            self.real_edge((&database, zone), &table, child, key, effect(key, &self.zones[zone]), notes)
        };
        let mut edges: Vec<usize> = keys.into_iter().map(edge).collect::<Option<_>>()?;
        // Otherwise a row that one key deletes could first be updated by another.
        edges.sort_by_key(|&edge| !self.cascade.edges[edge].assignments().is_empty());
        Some(edges)
    }

    /// A real key on a link's columns acts first. So that edge stands for both, and fills the link's archive.
    fn add_links(&mut self, request: &Request<'_>, level: usize, edges: &mut Vec<usize>) {
        for link in request.links {
            let Level { database, table, .. } = &self.cascade.levels[level];
            let is_here = |parent: &&Parent| parent.database == *database && parent.table.overlaps(table);
            let Some(parent) = link.parents().iter().find(is_here) else { continue };
            match edges.iter().find(|&&edge| self.acts_before(&self.cascade.edges[edge], link)) {
                Some(&edge) if self.cascade.edges[edge].deletes() => {
                    let archive = link.change.archive.clone();
                    let archive = archive.map(|archive| Archive { filters: link.filters.clone(), ..archive });
                    self.cascade.edges[edge].archive = archive.or(self.cascade.edges[edge].archive.take());
                }
                None if request.reach == Reach::Links => edges.push(self.link_edge(request, link, parent)),
                Some(_) | None => {}
            }
        }
    }

    fn add_keyless(
        &mut self,
        request: &Request<'_>,
        level: usize,
        edges: &mut Vec<usize>,
        notes: &mut Notes<'_>,
    ) -> Option<()> {
        let Level { database, table, .. } = &self.cascade.levels[level];
        let is_here = |keyless: &&Keyless| keyless.parent_database == *database && keyless.parent == table.full_name();
        let is_wanted = |keyless: &&Keyless| keyless.is_followed || request.reach == Reach::Links;
        let wanted: Vec<&Keyless> = request.choices.keyless.iter().filter(is_here).filter(is_wanted).collect();
        for keyless in wanted {
            match self.keyless_edge(request, level, keyless) {
                Some(edge) => edges.push(edge),
                None if keyless.is_followed => {
                    return notes.error(format!("{} has changed meanwhile; run the command again", keyless.label()));
                }
                None => {}
            }
        }
        Some(())
    }

    /// `None` if one of its columns is gone or has another type now, or if a new key would spare the rows that it follows.
    fn keyless_edge(&mut self, request: &Request<'_>, level: usize, keyless: &Keyless) -> Option<usize> {
        let parent = Arc::clone(&self.cascade.levels[level].table);
        let schema = request.schemas.get(&keyless.database)?;
        let child = schema.tables.get(&keyless.table)?;
        let keys = schema.foreign_keys.iter().filter(|key| child.has_member(key.child));
        let keys: Vec<&ForeignKey> = keys.filter(|key| speaks_for(key, keyless, &parent)).collect();
        let spares_all = |key: &&ForeignKey| {
            let covers_all = key.columns.len() == 1 && child.leaves().all(|leaf| key.child_leaves.contains(&leaf.oid));
            covers_all && !(key.points_at(&parent) && key.on_delete == KeyAction::Cascade)
        };
        if keyless.is_followed && keys.iter().any(spares_all) {
            return None;
        }
        let own = child.column(&keyless.column)?;
        let key = KeyColumn::new(own, parent.column(&keyless.reference)?)?;
        let columns = vec![own.name.clone()];
        let edge = Edge {
            name: keyless.label(),
            child: self.level(&keyless.database, child, self.zone_of[level], keyless.is_followed),
            references: vec![keyless.reference.clone()],
            parent_leaves: parent.relations(),
            key: vec![with_own_column(key)],
            filters: keys.into_iter().map(outside).collect(),
            context: None,
            indexed: child.is_indexed(&columns),
            columns,
            effect: if keyless.is_followed { Effect::Delete } else { Effect::Block },
            keyless: true,
            ..Edge::default()
        };
        Some(self.add(edge))
    }

    fn add(&mut self, edge: Edge) -> usize {
        self.cascade.edges.push(edge);
        self.cascade.edges.len() - 1
    }

    /// Links under which the same choices hold share a zone.
    fn zone_below(&mut self, request: &Request<'_>, link: &Rule) -> usize {
        let choices = request.choices.past_link(&link.options.choices());
        let known = (TOP_ZONE + 1..self.zones.len()).find(|&zone| self.zones[zone] == choices);
        known.unwrap_or_else(|| {
            self.zones.push(choices);
            self.zones.len() - 1
        })
    }

    fn acts_before(&self, edge: &Edge, link: &Rule) -> bool {
        let child = &self.cascade.levels[edge.child];
        let is_on_its_columns =
            edge.columns.len() == link.key.len() && link.key.iter().all(|column| edge.columns.contains(&column.name));
        let is_on_its_table = child.database == link.database && child.table.oid == link.table.oid;
        edge.declared.is_some() && !edge.blocks() && is_on_its_table && is_on_its_columns
    }

    fn level(&mut self, database: &str, table: &Arc<Table>, zone: usize, doomed: bool) -> usize {
        let levels = &mut self.cascade.levels;
        let known = levels
            .iter()
            .zip(&self.zone_of)
            .position(|(level, &own)| level.table.oid == table.oid && level.database == database && own == zone);
        let index = known.unwrap_or_else(|| {
            self.zone_of.push(zone);
            let (database, table) = (database.to_owned(), Arc::clone(table));
            levels.push(Level {
                database,
                table,
                doomed: false,
                linked: zone != TOP_ZONE,
                may_hold: self.zones[zone].skips_referenced,
                changed: false,
                shared: false,
                height: 0,
                edges: Vec::new(),
                carried: Vec::new(),
            });
            levels.len() - 1
        });
        if doomed && !std::mem::replace(&mut levels[index].doomed, true) {
            self.unvisited.push(index);
        }
        index
    }

    fn real_edge(
        &mut self,
        (database, zone): (&str, usize),
        parent: &Table,
        child: &Arc<Table>,
        key: &ForeignKey,
        mut effect: Effect,
        notes: &mut Notes<'_>,
    ) -> Option<usize> {
        let identity = (database.to_owned(), zone, key.child, key.name.clone());
        if let Some(&known) = self.known.get(&identity) {
            return Some(known);
        }
        // Compared as the parent's type, which is what PostgreSQL does for a real key.
        let compare = |(own, referenced): (&String, &String)| {
            let (own, referenced) = (child.column(own)?, parent.column(referenced)?);
            let column = KeyColumn::new(referenced, referenced)?;
            let cast =
                if key::is_text(referenced) { sql!("::{element}", element = column.element) } else { Sql::default() };
            let collate = borrowed_collation(own, referenced).map(|name| sql!(" COLLATE {name}", name));
            let collate = collate.unwrap_or_default();
            Some((column, sql!("pgsweep_child.{own}{cast}{collate}", own = own.sql(), cast, collate)))
        };
        let Some(mut compared) = key.columns.iter().zip(&key.references).map(compare).collect::<Option<Vec<_>>>()
        else {
            return notes.error(format!("the real key {} has a type that pgsweep cannot follow", key.name));
        };
        if let Some((period, _)) = compared.last_mut().filter(|_| key.period) {
            period.equals = sql!("&&");
        }
        if let (Effect::Set(assignments), true) = (&mut effect, key.on_delete.blocks()) {
            // One NULL is enough to let a composite key go, so columns that must have a value keep it.
            assignments.retain(|set| child.column(&set.column).is_some_and(|column| !column.refuses_null));
            let enough = if key.match_full { assignments.len() == key.columns.len() } else { !assignments.is_empty() };
            notes.require(enough, || {
                format!(
                    "{}.{} cannot be null; follow it instead, which deletes its rows",
                    child.label(),
                    key.columns.join(",")
                )
            })?;
        }
        let edge = Edge {
            name: key.name.clone(),
            child: self.level(database, child, zone, matches!(effect, Effect::Delete)),
            columns: key.columns.clone(),
            references: key.references.clone(),
            parent_leaves: key.parent_leaves.clone(),
            key: compared,
            context: None,
            indexed: child.is_indexed(&key.columns) && !borrows_collation(key, parent, child),
            effect,
            declared: Some(key.on_delete),
            is_validated: key.validated,
            match_full: key.match_full,
            overlaps: key.period,
            ..Edge::default()
        };
        let index = self.add(edge);
        self.known.insert(identity, index);
        Some(index)
    }

    fn link_edge(&mut self, request: &Request<'_>, link: &Rule, parent: &Parent) -> usize {
        let zone = self.zone_below(request, link);
        let Change { assignments, .. } = &link.change;
        let edge = Edge {
            name: link.name.clone(),
            child: self.level(&link.database, &link.table, zone, link.change.deletes()),
            columns: link.key.iter().map(|column| column.name.clone()).collect(),
            references: parent.columns(),
            parent_leaves: parent.table.relations(),
            key: link.key.iter().cloned().map(with_own_column).collect(),
            filters: link.filters.iter().cloned().chain(assignments.first().map(|set| set.pending.clone())).collect(),
            context: link.context.clone(),
            indexed: link.indexed,
            effect: if link.change.deletes() { Effect::Delete } else { Effect::Set(assignments.clone()) },
            ..Edge::default()
        };
        self.add(edge)
    }
}
