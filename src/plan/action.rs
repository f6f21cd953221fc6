//! What a rule or a real key does to a row.

use std::sync::Arc;

use crate::pg::Sql;
pub use crate::pg::archive::Archive;
use crate::pg::catalog::{Event, Member, Table};

/// What happens to a row.
#[derive(Clone, Debug)]
pub struct Change {
    /// Empty for a delete.
    pub assignments: Vec<Assignment>,
    /// Aim at the partitioned table, not the leaf: it has statement triggers or rules, or rows may move.
    pub through_root: bool,
    pub archive: Option<Archive>,
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub column: String,
    pub value: Sql,
    /// True of a row that does not have the value yet.
    pub pending: Sql,
}

/// A column whose large objects are unlinked with its rows.
#[derive(Clone, Debug)]
pub struct ObjectColumn {
    pub table: Arc<Table>,
    pub name: String,
}

impl Change {
    pub fn new(table: &Table, assignments: Vec<Assignment>) -> Self {
        let moves_rows = |name: &String| assignments.iter().any(|assignment| assignment.column == *name);
        let event = Event::of_change(assignments.is_empty());
        let sees_statements = |root: &Member| {
            root.rule_on(event).is_some() || root.triggers.iter().any(|it| !it.per_row() && it.is_on(event))
        };
        let through_root = table.members.iter().flat_map(|member| &member.partition_columns).any(moves_rows)
            || table.members.first().is_some_and(sees_statements);
        Self { assignments, through_root, archive: None }
    }

    pub fn deletes(&self) -> bool {
        self.assignments.is_empty()
    }

    pub fn event(&self) -> Event {
        Event::of_change(self.deletes())
    }
}
