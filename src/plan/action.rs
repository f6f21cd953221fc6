//! What a rule or a real key does to a row.

use std::sync::Arc;

use crate::pg::Sql;
pub use crate::pg::archive::Archive;
use crate::pg::catalog::{Event, Member, Table, Trigger};

/// What happens to a row.
#[derive(Clone, Debug)]
pub struct Change {
    /// Empty for a delete.
    pub assignments: Vec<Assignment>,
    /// Aim at the partitioned table, not the leaf: some member has statement triggers or rules, or rows may move.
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

impl Assignment {
    pub fn is_default(&self) -> bool {
        self.value.as_str() == "DEFAULT"
    }
}

/// A column whose large objects are unlinked with its rows.
#[derive(Clone, Debug)]
pub struct ObjectColumn {
    pub table: Arc<Table>,
    pub name: String,
}

impl Change {
    pub fn new(table: &Table, assignments: Vec<Assignment>) -> Self {
        let mut change = Self { assignments, through_root: false, archive: None };
        let event = change.event();
        // A statement fires these for the table that it names, and for no other. pgsweep's own are on every member.
        let sees_statements = |member: &Member| {
            let counts = |trigger: &&Trigger| member.oid == table.oid || trigger.function.is_none();
            let mut triggers = member.triggers.iter().filter(counts);
            member.rule_on(event).is_some() || triggers.any(|trigger| !trigger.per_row() && trigger.is_on(event))
        };
        // A partition may have another default than its table, whose default a key sets.
        let sets_default = table.members.len() > 1 && change.assignments.iter().any(Assignment::is_default);
        change.through_root = sets_default || change.moves_rows(table) || table.members.iter().any(sees_statements);
        change
    }

    /// Whether it may put a row into another partition.
    pub fn moves_rows(&self, table: &Table) -> bool {
        table.moves_rows(|name| self.assignments.iter().any(|assignment| assignment.column == *name))
    }

    pub fn deletes(&self) -> bool {
        self.assignments.is_empty()
    }

    pub fn event(&self) -> Event {
        Event::of_change(self.deletes())
    }
}
