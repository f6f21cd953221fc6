//! Where a rule's change meets the application's triggers and rewrite rules.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::action::{Archive, Assignment};
use super::cascade::{Cascade, Edge};
use super::rule::{Rule, Triggers};
use super::schemas::Schema;
use crate::pg::catalog::{Event, Table, TriggerCode};

impl Rule {
    /// Whether its change may run a trigger, a rule or a function of the application that writes, to any table.
    pub fn sets_off_code(&self) -> bool {
        if let Some(restore) = self.restore() {
            return restore.mappings.values().any(|kept| match kept.shape.deletes() {
                true => kept.table.runs_code_on(Event::Insert),
                false => update_runs_code(&kept.table, |name| kept.shape.changed.contains(name)),
            });
        }
        runs_code(&self.table, &self.change.assignments)
            || self.cascade.as_deref().is_some_and(Cascade::runs_code)
            || self.may_write
            || self.blind_cascade.is_some()
            || self.archives().any(|archive| archive.runs_code)
    }

    /// Whether it sets values in rows whose triggers can alter them.
    pub fn updates_under_triggers(&self) -> bool {
        !self.change.deletes() && self.table.runs_code_on(Event::Update)
    }

    /// Its own table, then those that its cascade changes.
    pub fn changed_tables(&self) -> impl Iterator<Item = &Table> {
        let below = self.cascade.iter().flat_map(|cascade| &cascade.levels).filter(|level| level.changed);
        let restored = self.restore().into_iter().flat_map(|restore| restore.mappings.values());
        [&*self.table].into_iter().chain(below.map(|level| &*level.table)).chain(restored.map(|it| &*it.table))
    }

    /// Those that lose rows, its own first.
    pub fn deleted_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        let below = self.cascade.iter().flat_map(|cascade| &cascade.levels).skip(1).filter(|level| level.doomed);
        self.change.deletes().then_some(&self.table).into_iter().chain(below.map(|level| &level.table))
    }

    /// Its own, and those of links that its cascade has to fill.
    pub fn archives(&self) -> impl Iterator<Item = &Archive> {
        let edges = self.cascade.iter().flat_map(|cascade| &cascade.edges);
        edges.filter_map(|edge| edge.archive.as_ref()).chain(&self.change.archive)
    }

    /// The labels of the tables whose deleted rows go to the archive with this label.
    pub fn archived_in(&self, label: &str) -> BTreeSet<String> {
        let is_it = |archive: &Option<Archive>| archive.as_ref().is_some_and(|archive| archive.label == label);
        let mut tables = BTreeSet::from_iter(is_it(&self.change.archive).then(|| self.table.label()));
        if let Some(cascade) = &self.cascade {
            let edges = cascade.edges.iter().filter(|edge| is_it(&edge.archive));
            tables.extend(edges.map(|edge| cascade.levels[edge.child].table.label()));
        }
        tables
    }
}

impl Cascade {
    /// Whether deleting the top's rows fires a trigger or rule, there or below.
    pub fn runs_code(&self) -> bool {
        let mut changing = self.edges.iter().filter(|edge| !edge.blocks());
        self.levels[0].table.runs_code_on(Event::Delete)
            || changing.any(|edge| runs_code(&self.levels[edge.child].table, edge.assignments()))
    }

    /// Whether the level's rows have to go in one statement with their cascades: their triggers or rules see the
    /// children, or the children have a rule, beside which only PostgreSQL's own cascade can change them.
    /// Or a trigger ties two tables at or below it.
    pub fn goes_whole(&self, level: usize) -> bool {
        let table = &self.levels[level].table;
        let mut native = self.edges_of(level).filter(|edge| edge.is_native());
        self.ties.contains_key(&level)
            || native.any(|edge| table.sees_children() || self.levels[edge.child].table.has_rule_on(edge.event()))
    }

    pub fn has_whole_rows(&self) -> bool {
        (0..self.levels.len()).any(|level| self.goes_whole(level))
    }

    /// The level's edges that lead to rows which go whole. Those to higher tables are first, since their rows
    /// may have the others' among their children.
    pub fn edges_towards_whole_rows(&self, level: usize) -> Vec<usize> {
        let mut edges = self.levels[level].edges.clone();
        edges.retain(|&edge| self.leads_to_whole_rows(&self.edges[edge], &mut BTreeSet::new()));
        edges.sort_by_key(|&edge| {
            let child = self.edges[edge].child;
            (child == level, Reverse(self.levels[child].height))
        });
        edges
    }

    fn leads_to_whole_rows(&self, edge: &Edge, visited: &mut BTreeSet<usize>) -> bool {
        if !edge.deletes() || !visited.insert(edge.child) {
            return false;
        }
        self.goes_whole(edge.child) || self.edges_of(edge.child).any(|edge| self.leads_to_whole_rows(edge, visited))
    }
}

/// The triggers and rules of the tables that the rule changes.
pub fn fired<'a>(rule: &'a Rule, schema: &'a Schema) -> impl Iterator<Item = &'a TriggerCode> {
    let is_changed = |relation: &i64| rule.changed_tables().any(|table| table.has_member(*relation));
    schema.trigger_code.iter().filter(move |code| code.relations.iter().any(is_changed))
}

pub fn needs(rule: &Rule, schema: &Schema) -> Triggers {
    if !rule.sets_off_code() {
        Triggers::Simple
    } else if fired(rule, schema).any(|code| code.catches_errors) {
        Triggers::CatchErrors
    } else if rule.blind_cascade.is_some() || fired(rule, schema).any(|code| !code.looks_at.is_empty()) {
        Triggers::LookAtRows
    } else {
        Triggers::Simple
    }
}

/// Whether a trigger or rule may fire at a delete from `table`, or at an update if there are `assignments`.
fn runs_code(table: &Table, assignments: &[Assignment]) -> bool {
    match assignments {
        [] => table.runs_code_on(Event::Delete),
        _ => update_runs_code(table, |name| assignments.iter().any(|assignment| assignment.column == *name)),
    }
}

/// What a key does about an update is not planned, so it may be anything.
fn update_runs_code(table: &Table, is_set: impl Fn(&String) -> bool + Copy) -> bool {
    let cascades = table.members.iter().flat_map(|member| &member.cascading_columns).any(is_set);
    // A row that moves to another partition is deleted from one and inserted into the other.
    let moving_runs_code =
        table.runs_code_on(Event::Delete) || table.runs_code_on(Event::Insert) || key_of_partition(table).is_some();
    table.runs_code_on(Event::Update)
        || table.members.iter().any(|member| member.has_writing_check)
        || cascades
        || (table.moves_rows(is_set) && moving_runs_code)
}

/// A key that takes the rule's updates for deletes, since they move rows out of the partition that it refers to.
pub fn key_fired_by_moves(rule: &Rule) -> Option<&String> {
    let below = rule
        .cascade
        .iter()
        .flat_map(|it| it.edges.iter().map(|edge| (&it.levels[edge.child].table, edge.assignments())));
    [(&rule.table, rule.change.assignments.as_slice())].into_iter().chain(below).find_map(|(table, assignments)| {
        key_of_partition(table).filter(|_| table.moves_rows(|name| assignments.iter().any(|set| set.column == *name)))
    })
}

fn key_of_partition(table: &Table) -> Option<&String> {
    table.members.iter().find_map(|member| member.key_of_partition.as_ref())
}
