//! What deleting a table's rows sets off: the graph of keys below it. Its size follows the number
//! of keys, however many paths they make.

use std::collections::BTreeMap;
use std::sync::Arc;

use petgraph::prelude::DiGraphMap;

use super::finding::Notes;
use super::rule::{Assignment, Change, Rule};
use super::schemas::Schema;
use super::{KeyColumn, change, key, link};
use crate::config::Choices;
use crate::pg::catalog::{ForeignKey, KeyAction, Table};
use crate::pg::{Sql, sql};

#[derive(Debug, Default)]
pub struct Cascade {
    /// The first is the table at the top.
    pub levels: Vec<Level>,
    pub edges: Vec<Edge>,
}

#[derive(Debug)]
pub struct Level {
    pub database: String,
    pub table: Arc<Table>,
    /// Whether its rows are deleted, rather than only updated or in the way.
    pub doomed: bool,
    /// It is reached through a link, whose own jobs do the work.
    pub linked: bool,
    /// The edges that its rows set off, those to the tables that nothing refers to first.
    pub edges: Vec<usize>,
    /// The columns that those edges refer to.
    pub carried: Vec<String>,
}

#[derive(Debug)]
pub struct Edge {
    /// The constraint's name, or the link's.
    pub name: String,
    pub child: usize,
    pub columns: Vec<String>,
    pub references: Vec<String>,
    /// The relations whose rows it refers to.
    pub parent_leaves: Vec<i64>,
    /// How the parent's keys are read, and what each is compared with in `pgsweep_child`.
    pub key: Vec<(KeyColumn, Sql)>,
    pub filters: Vec<Sql>,
    pub indexed: bool,
    pub effect: Effect,
    /// `None` for a link.
    pub declared: Option<KeyAction>,
}

#[derive(Clone, Debug)]
pub enum Effect {
    Delete,
    Set(Vec<Assignment>),
    Block,
}

impl Edge {
    /// Whether PostgreSQL would do the same by itself.
    pub fn is_native(&self) -> bool {
        self.declared.is_some_and(|declared| !declared.blocks())
    }

    pub fn deletes(&self) -> bool {
        matches!(self.effect, Effect::Delete)
    }

    pub fn blocks(&self) -> bool {
        matches!(self.effect, Effect::Block)
    }
}

impl Cascade {
    /// With `links`, it goes on through them into other databases.
    pub fn build(
        read: &BTreeMap<String, Schema>,
        (database, table): (&str, &Arc<Table>),
        choices: &Choices,
        links: &[Rule],
        notes: &mut Notes<'_>,
    ) -> Option<Self> {
        let mut builder = Builder { cascade: Self::default(), known: BTreeMap::new(), unvisited: Vec::new() };
        builder.level(database, table, false, true);
        while let Some(index) = builder.unvisited.pop() {
            let level = &builder.cascade.levels[index];
            let (database, table, linked) = (level.database.clone(), Arc::clone(&level.table), level.linked);
            let schema = read.get(&database)?;
            let has_columns = |key: &&ForeignKey| key.references.iter().all(|name| table.column(name).is_some());
            let mut keys: Vec<_> =
                schema.foreign_keys.iter().filter(|key| key.points_at(&table)).filter(has_columns).collect();
            keys.sort_by_key(|key| schema.heights.get(&key.child));
            let mut edges = Vec::new();
            for key in keys {
                let effect = if linked { effect(key, &Choices::default()) } else { effect(key, choices) };
                edges.push(builder.real_edge(
                    (&database, linked),
                    &table,
                    schema.tables.get(&key.child_name)?,
                    key,
                    effect,
                    notes,
                )?);
            }
            for link in links {
                let parent = link.parents().iter().find(|parent| {
                    parent.database == database
                        && parent.table.members.iter().any(|member| table.has_member(member.oid))
                });
                edges.extend(parent.map(|parent| builder.link_edge(link, parent)));
            }
            let mut carried: Vec<String> =
                edges.iter().flat_map(|&edge| builder.cascade.edges[edge].references.clone()).collect();
            carried.sort();
            carried.dedup();
            (builder.cascade.levels[index].edges, builder.cascade.levels[index].carried) = (edges, carried);
        }
        Some(builder.cascade)
    }

    /// Whether no row can be reached in two ways.
    pub fn has_single_paths(&self) -> bool {
        let mut members = std::collections::BTreeSet::new();
        self.edges.len() + 1 == self.levels.len()
            && self.levels.iter().flat_map(|level| &level.table.members).all(|member| members.insert(member.oid))
    }

    /// Whether deleting the level's rows changes no others.
    pub fn is_bottom(&self, level: usize) -> bool {
        self.levels[level].edges.iter().all(|&edge| self.edges[edge].blocks())
    }

    /// `child.column`, as `--follow` takes it.
    pub fn label(&self, edge: &Edge) -> String {
        format!("{}.{}", self.levels[edge.child].table.label(), edge.columns.join(","))
    }

    /// Whether pgsweep may read all that is below, and change it ahead of the cascade.
    pub fn check_access(&self, notes: &mut Notes<'_>) -> Option<()> {
        self.edges.iter().filter(|edge| !self.levels[edge.child].linked).try_for_each(|edge| {
            let privileges: &[&str] = match edge.effect {
                Effect::Delete => &["SELECT", "UPDATE", "DELETE"],
                Effect::Set(_) => &["SELECT", "UPDATE"],
                Effect::Block => &["SELECT"],
            };
            change::check_access(&self.levels[edge.child].table, privileges, !edge.blocks(), notes)
        })
    }
}

fn effect(key: &ForeignKey, choices: &Choices) -> Effect {
    let set = |columns: &[String], value: Sql| {
        Effect::Set(
            columns
                .iter()
                .map(|name| Assignment { column: name.clone(), value: value.clone(), pending: sql!("true") })
                .collect(),
        )
    };
    match key.on_delete {
        KeyAction::Cascade => Effect::Delete,
        KeyAction::SetNull => set(&key.set_columns, sql!("NULL")),
        KeyAction::SetDefault => set(&key.set_columns, sql!("DEFAULT")),
        _ if choices.nullify.iter().any(|choice| key.is_named(choice)) => set(&key.columns, sql!("NULL")),
        _ if choices.follow.iter().any(|choice| choice == "all" || key.is_named(choice)) => Effect::Delete,
        _ => Effect::Block,
    }
}

struct Builder {
    cascade: Cascade,
    /// Real edges by database, `linked`, child and name.
    known: BTreeMap<(String, bool, i64, String), usize>,
    unvisited: Vec<usize>,
}

impl Builder {
    fn level(&mut self, database: &str, table: &Arc<Table>, linked: bool, doomed: bool) -> usize {
        let levels = &mut self.cascade.levels;
        let known = levels
            .iter()
            .position(|level| level.table.oid == table.oid && level.database == database && level.linked == linked);
        let index = known.unwrap_or_else(|| {
            let (database, table) = (database.to_owned(), Arc::clone(table));
            levels.push(Level { database, table, doomed: false, linked, edges: Vec::new(), carried: Vec::new() });
            levels.len() - 1
        });
        if doomed && !std::mem::replace(&mut levels[index].doomed, true) {
            self.unvisited.push(index);
        }
        index
    }

    fn real_edge(
        &mut self,
        (database, linked): (&str, bool),
        parent: &Table,
        child: &Arc<Table>,
        key: &ForeignKey,
        mut effect: Effect,
        notes: &mut Notes<'_>,
    ) -> Option<usize> {
        let identity = (database.to_owned(), linked, key.child, key.name.clone());
        if let Some(&known) = self.known.get(&identity) {
            return Some(known);
        }
        // Compared as the parent's type, which is what PostgreSQL does for a real key.
        let compare = |(own, referenced): (&String, &String)| {
            let (own, referenced) = (child.column(own)?, parent.column(referenced)?);
            let column = KeyColumn::new(referenced, referenced)?;
            let cast =
                if key::is_text(referenced) { sql!("::{element}", element = column.element) } else { Sql::default() };
            Some((column, sql!("pgsweep_child.{own}{cast}", own = own.sql(), cast)))
        };
        let Some(compared) = key.columns.iter().zip(&key.references).map(compare).collect() else {
            return notes.error(format!("the real key {} has a type that pgsweep cannot follow", key.name));
        };
        if let (Effect::Set(assignments), true) = (&mut effect, key.on_delete.blocks()) {
            // One NULL is enough to let a composite key go, so columns that must have a value keep it.
            assignments.retain(|set| child.column(&set.column).is_some_and(|column| !column.not_null));
            let enough = if key.match_full { assignments.len() == key.columns.len() } else { !assignments.is_empty() };
            notes.require(enough, || {
                format!("{}.{} cannot be null; use --follow for it instead", child.label(), key.columns.join(","))
            })?;
        }
        let edge = Edge {
            name: key.name.clone(),
            child: self.level(database, child, linked, matches!(effect, Effect::Delete)),
            columns: key.columns.clone(),
            references: key.references.clone(),
            parent_leaves: key.parent_leaves.clone(),
            key: compared,
            filters: Vec::new(),
            indexed: child.leaves().all(|leaf| link::is_indexed(leaf, &key.columns, &[])),
            effect,
            declared: Some(key.on_delete),
        };
        self.cascade.edges.push(edge);
        self.known.insert(identity, self.cascade.edges.len() - 1);
        Some(self.cascade.edges.len() - 1)
    }

    fn link_edge(&mut self, link: &Rule, parent: &super::Parent) -> usize {
        let Change { assignments, .. } = &link.change;
        let edge = Edge {
            name: link.name.clone(),
            child: self.level(&link.database, &link.table, true, link.change.deletes()),
            columns: link.key.iter().map(|column| column.name.clone()).collect(),
            references: parent.columns(),
            parent_leaves: parent.table.members.iter().map(|member| member.oid).collect(),
            key: link
                .key
                .iter()
                .map(|column| (column.clone(), sql!("pgsweep_child.{own}", own = column.sql())))
                .collect(),
            filters: link.filters.iter().cloned().chain(assignments.first().map(|set| set.pending.clone())).collect(),
            indexed: link.indexed,
            effect: if link.change.deletes() { Effect::Delete } else { Effect::Set(assignments.clone()) },
            declared: None,
        };
        self.cascade.edges.push(edge);
        self.cascade.edges.len() - 1
    }
}

/// How many levels of real keys are below each table. The tables of a cycle share a height.
pub fn heights(keys: &[ForeignKey]) -> BTreeMap<i64, i64> {
    let graph = DiGraphMap::<i64, ()>::from_edges(keys.iter().map(|key| (key.parent, key.child)));
    let mut heights = BTreeMap::new();
    // Components come children first.
    for component in petgraph::algo::kosaraju_scc(&graph) {
        let below = component.iter().flat_map(|&table| graph.neighbors(table)).filter_map(|child| heights.get(&child));
        let height: i64 = below.max().map_or(0, |height| height + 1);
        heights.extend(component.into_iter().map(|table| (table, height)));
    }
    heights
}
