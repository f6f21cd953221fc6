//! `large_objects`: the columns whose objects are unlinked with their rows.

use std::sync::Arc;

use super::action::{Archive, ObjectColumn};
use super::cascade::Cascade;
use super::finding::Notes;
use super::protection::Protections;
use super::rule::Rule;
use crate::config::suggestion;
use crate::pg::catalog::{Column, Table};

/// Each unlink takes a place in the server's lock table until the transaction ends.
const MOST_PER_BATCH: i64 = 1000;

/// Comes once the rule has its cascade.
pub fn add(rule: &mut Rule, holds: Option<&Protections>, notes: &mut Notes<'_>) -> Option<()> {
    if !rule.change.deletes() || rule.is_adhoc() {
        return Some(());
    }
    let columns = find(&rule.options.large_objects, &Vec::from_iter(rule.deleted_tables()), notes)?;
    if let Some(column) = columns.iter().find(|column| is_archived(rule, column)) {
        return notes.error(format!(
            "`archive_to` keeps {}, so its large objects have to stay; remove it from `large_objects` or from the archive",
            column.name
        ));
    }
    if let Some(most_rows) = MOST_PER_BATCH.checked_div(columns.len() as i64) {
        rule.batch_size = rule.batch_size.min(most_rows.max(1));
    }
    rule.large_objects = columns;
    rule.held_objects =
        holds.into_iter().flat_map(|holds| &holds.in_force).flat_map(|hold| object_columns(&hold.table)).collect();
    Some(())
}

fn object_columns(table: &Arc<Table>) -> impl Iterator<Item = ObjectColumn> {
    let columns = table.columns.iter().filter(|column| holds_objects(column));
    columns.map(|column| ObjectColumn { table: Arc::clone(table), name: column.name.clone() })
}

fn is_archived(rule: &Rule, column: &ObjectColumn) -> bool {
    let keeps = |table: &Table, archive: &Option<Archive>| {
        table.oid == column.table.oid && archive.as_ref().is_some_and(|archive| archive.names.contains(&column.name))
    };
    let keeps_below =
        |cascade: &Cascade| cascade.edges.iter().any(|edge| keeps(&cascade.levels[edge.child].table, &edge.archive));
    keeps(&rule.table, &rule.change.archive) || rule.cascade.as_deref().is_some_and(keeps_below)
}

/// `tables` are those that the rule deletes from, its own first.
fn find(listed: &[String], tables: &[&Arc<Table>], notes: &mut Notes<'_>) -> Option<Vec<ObjectColumn>> {
    let columns: Vec<(&Arc<Table>, &Column, Vec<String>)> = tables
        .iter()
        .enumerate()
        .flat_map(|(position, &table)| {
            table.columns.iter().map(move |column| (table, column, spellings(table, column, position == 0)))
        })
        .collect();
    let mut found = Vec::new();
    for name in listed {
        let Some((table, column, _)) = columns.iter().find(|(.., spellings)| spellings.contains(name)) else {
            let known =
                columns.iter().filter(|(_, column, _)| holds_objects(column)).flat_map(|(.., spellings)| spellings);
            return notes.error(format!(
                "`large_objects` names {name}, which is no column of a table that this rule deletes from; \
                 write a column of its own table, or child.column{}",
                suggestion(name, known)
            ));
        };
        notes.require(holds_objects(column), || {
            format!(
                "{name} is {}, and only oid and lo columns hold large objects; remove it from `large_objects`",
                column.full_type()
            )
        })?;
        warn_of_missing_index(table, column, notes);
        found.push(ObjectColumn { table: Arc::clone(table), name: column.name.clone() });
    }
    let is_found =
        |table: &Table, column: &Column| found.iter().any(|it| it.table.oid == table.oid && it.name == column.name);
    for (.., spellings) in columns.iter().filter(|(table, column, _)| holds_objects(column) && !is_found(table, column))
    {
        let name = spellings.first()?;
        notes.warn(format!(
            "{name} may hold large objects, which outlive their rows; to unlink them, add it to `large_objects`"
        ));
    }
    Some(found)
}

fn holds_objects(column: &Column) -> bool {
    column.type_name == "oid"
}

/// The shortest first.
fn spellings(table: &Table, column: &Column, is_own: bool) -> Vec<String> {
    let qualified = [table.label(), table.full_name().to_string()].map(|table| format!("{table}.{}", column.name));
    is_own.then(|| column.name.clone()).into_iter().chain(qualified).collect()
}

fn warn_of_missing_index(table: &Table, column: &Column, notes: &mut Notes<'_>) {
    if !table.is_indexed(std::slice::from_ref(&column.name)) {
        notes.warn(format!(
            "each batch reads all of {} to see whether other rows share its large objects: CREATE INDEX ON {} ({});",
            table.label(),
            table.sql(),
            column.sql()
        ));
    }
}
