//! Turns rows of a graph into the parts of one statement, and into counts. Pure.

use std::collections::BTreeMap;

use crate::engine::cascade::{RowGraph, RowId};
use crate::job::tally::{ByTable, Counts};
use crate::pg::Address;
use crate::plan::{Assignment, Cascade, Rule};
use crate::sql::change::Part;

/// Whether it is below a root, minus its height, and its level.
type Depth = (bool, i64, usize);

/// Groups rows by what is to happen to them. Parents come first, as triggers expect of a cascade,
/// unless a key that does not cascade is followed: then triggers expect the children to go first.
pub fn parts<'a>(rule: &'a Rule, cascade: &'a Cascade, graph: &RowGraph, ids: &[RowId]) -> Vec<Part<'a>> {
    let mut groups = BTreeMap::<_, Vec<Address>>::new();
    for (id, updates) in fates(graph, ids) {
        let node = graph.node(id);
        let depth = (!graph.is_root(id), -cascade.levels[node.level].height, node.level);
        groups.entry((depth, node.row.leaf, updates, node.archived_by)).or_default().push(node.row.address);
    }
    let part =
        |(((.., level), leaf, updates, archived_by), addresses): ((Depth, i64, Vec<usize>, Option<usize>), _)| {
            let own_archive = rule.change.archive.as_ref().filter(|_| rule.table.has_member(leaf));
            let archive = own_archive.or(archived_by.and_then(|edge| cascade.edges[edge].archive.as_ref()));
            let archive = archive.filter(|_| updates.is_empty());
            Part {
                table: &cascade.levels[level].table,
                leaf,
                addresses,
                assignments: assignments(cascade, &updates),
                archive,
            }
        };
    let parts = groups.into_iter().map(part);
    if graph.has_followed_rows { parts.rev().collect() } else { parts.collect() }
}

/// What PostgreSQL's own cascade changes: the rows `below`, and those that were only counted.
pub fn count_below(cascade: &Cascade, graph: &RowGraph, below: &[RowId]) -> ByTable {
    let mut by_level: BTreeMap<_, i64> = graph.counted.iter().map(|(&level, &rows)| ((level, true), rows)).collect();
    // A row that is updated by one key and deleted by another may be among those above.
    for (id, updates) in fates(graph, &graph.ids()).into_iter().filter(|fate| below.binary_search(&fate.0).is_ok()) {
        *by_level.entry((graph.node(id).level, updates.is_empty())).or_default() += 1;
    }
    let mut tables = ByTable::new();
    for ((level, deleted), rows) in by_level {
        count(&mut tables, cascade.levels[level].table.label(), deleted, rows);
    }
    tables
}

/// Each row once, with the edges that update it; none if it is deleted.
pub fn fates(graph: &RowGraph, ids: &[RowId]) -> Vec<(RowId, Vec<usize>)> {
    let mut fates = Vec::new();
    let mut updated = BTreeMap::<(i64, Address), (RowId, Vec<usize>)>::new();
    for &id in ids {
        let node = graph.node(id);
        match node.updated_by {
            Some(edge) => updated.entry((node.row.leaf, node.row.address)).or_insert((id, Vec::new())).1.push(edge),
            None => fates.push((id, Vec::new())),
        }
    }
    if !updated.is_empty() {
        for node in fates.iter().map(|fate| graph.node(fate.0)) {
            updated.remove(&(node.row.leaf, node.row.address));
        }
    }
    fates.extend(updated.into_values());
    fates
}

/// What the edges set, each column once.
pub fn assignments(cascade: &Cascade, edges: &[usize]) -> Vec<Assignment> {
    let mut by_column = BTreeMap::new();
    for assignment in edges.iter().flat_map(|&edge| cascade.edges[edge].assignments()) {
        by_column.entry(&assignment.column).or_insert(assignment);
    }
    by_column.into_values().cloned().collect()
}

pub fn count(tables: &mut ByTable, table: String, deleted: bool, rows: i64) {
    if rows > 0 {
        *tables.entry(table).or_default() += if deleted { Counts::new(rows, 0) } else { Counts::new(0, rows) };
    }
}
