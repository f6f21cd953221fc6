//! The shapes of the chunks that a rule keeps.

use super::action::Assignment;
use super::cascade::Cascade;
use super::rule::Rule;
use super::shape::{Cause, Shape};
use crate::pg::catalog::Table;

impl Shape {
    /// For rows in `leaf` that `rule` changes. A partition's rows count as its table's, which outlives it.
    pub fn new(rule: &Rule, table: &Table, leaf: i64, assignments: &[Assignment]) -> Self {
        let heir = table.member(leaf).filter(|member| !member.own_columns.is_empty());
        let (name, oid, mut columns) = match heir {
            Some(heir) => (heir.full_name(), heir.oid, heir.own_columns.clone()),
            None => (table.full_name(), table.oid, table.columns.iter().map(|column| column.plain()).collect()),
        };
        // A virtual column may raise, and a restore has no use for it unless it ties the row to another.
        columns.retain(|column| !table.is_virtual(&column.name) || is_in_a_key(rule, &column.name));
        Self {
            table: name,
            oid,
            lineage: table.lineage.clone(),
            columns,
            changed: assignments.iter().map(|assignment| assignment.column.clone()).collect(),
            rule: Some(rule.name.clone()),
            source: rule.parents().first().map(|parent| parent.table.lineage.clone()),
            ..Self::default()
        }
    }

    /// For the rule's own rows.
    pub fn caused_by_link(mut self, rule: &Rule) -> Self {
        let arrays = self.arrays_of(rule.key.iter().map(|column| &column.name));
        self.add_link(rule, &arrays);
        self
    }

    pub fn caused_by_key(mut self, cascade: &Cascade, edge: usize) -> Self {
        let parent = cascade.levels.iter().find(|level| level.edges.contains(&edge)).map(|level| &level.table);
        let edge = &cascade.edges[edge];
        let arrays = self.arrays_of(&edge.columns);
        self.causes.extend(parent.map(|parent| Cause {
            database: None,
            table: parent.full_name(),
            oid: parent.oid,
            references: edge.references.clone(),
            arrays,
        }));
        self
    }

    /// The row above may never be kept, so under a link they are tied to the link's parent directly.
    pub fn ahead_of_root(mut self, rule: &Rule) -> Self {
        self.ahead = true;
        if rule.link().is_some() {
            let columns = rule.key.iter().filter_map(|column| rule.table.column(&column.name));
            self.root_key = columns.map(|column| column.plain()).collect();
            let first = self.columns.len() + self.changed.len();
            self.add_link(rule, &Vec::from_iter(first..first + self.root_key.len()));
        }
        self
    }

    fn add_link(&mut self, rule: &Rule, arrays: &[usize]) {
        self.causes.extend(rule.parents().iter().map(|parent| Cause {
            database: Some(parent.database.clone()),
            table: parent.table.full_name(),
            oid: parent.table.oid,
            references: parent.columns(),
            arrays: arrays.to_vec(),
        }));
    }

    fn arrays_of<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Vec<usize> {
        names.into_iter().filter_map(|name| self.columns.iter().position(|column| column.name == *name)).collect()
    }
}

fn is_in_a_key(rule: &Rule, name: &String) -> bool {
    let mut edges = rule.cascade.iter().flat_map(|cascade| &cascade.edges);
    rule.key.iter().any(|column| column.name == *name)
        || edges.any(|edge| edge.columns.contains(name) || edge.references.contains(name))
}
