//! What a rule or a real key does to a row.

use std::sync::Arc;

use crate::pg::catalog::{Event, Member, Stamp, Table};
use crate::pg::{Sql, sql};

/// What happens to a row.
#[derive(Clone, Debug)]
pub struct Change {
    /// Empty for a delete.
    pub assignments: Vec<Assignment>,
    /// Aim at the partitioned table, not the leaf: it has statement triggers or rules, or rows may move.
    pub through_root: bool,
    pub archive: Option<Archive>,
}

/// Where deleted rows are kept.
#[derive(Clone, Debug)]
pub struct Archive {
    pub table: Sql,
    pub label: String,
    /// Whether an insert fires a trigger or rule.
    pub runs_code: bool,
    pub names: Vec<String>,
    pub columns: Sql,
    /// Only the rows that meet these are kept.
    pub filters: Vec<Sql>,
    pub stamp: Option<Stamp>,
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

impl Archive {
    pub fn insert_from(&self, source: &Sql) -> Sql {
        let (table, columns) = (&self.table, &self.columns);
        sql!(
            "INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {source}",
            table,
            columns,
            source
        )
    }
}
