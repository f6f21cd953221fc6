//! Questions about keys. They take one array per key column, from `$1`.

use std::sync::Arc;

use super::capture::has_its_name;
use super::condition::{key_arrays, key_equality, key_table, searchable};
use crate::pg::catalog::Portion;
use crate::pg::{Sql, sql};
use crate::plan::{KeyColumn, Parent, Rule};

/// The positions, from 1, of the keys that the parent has.
pub fn present(parent: &Parent, portion: &Portion) -> Sql {
    sql!(
        "SELECT ARRAY(\n  SELECT pgsweep_position FROM {keys}\n  WHERE EXISTS (SELECT FROM {table} parent WHERE {equal}))",
        keys = key_table(&parent.key, 1, true),
        table = portion.sql(&parent.table),
        equal = key_equality(&sql!("parent"), &parent.key)
    )
}

/// How many of the keys the parent has, for an indexed key of one column, in a table that one statement can read.
/// Hiding their number from the planner keeps it from reading the whole parent for each batch.
pub fn count_present(parent: &Parent) -> Option<Sql> {
    let ([key], true) = (parent.key.as_slice(), parent.indexed && !parent.table.is_wide()) else { return None };
    Some(sql!(
        "SELECT count(DISTINCT {column}) FROM {table} WHERE {column} {equals} ANY ((SELECT $1::{element}[])::{element}[])",
        table = parent.table.sql(),
        column = key.sql(),
        equals = key.equals,
        element = key.element
    ))
}

/// Whether each link has a row to change. Each takes its own arrays, since their types may differ.
pub fn have_rows(links: &[Arc<Rule>]) -> Sql {
    let mut first = 1;
    let tests = links.iter().map(|link| {
        let condition = searchable(link, first);
        first += link.key.len();
        sql!("EXISTS (SELECT FROM {table} WHERE {condition})", table = link.table.sql(), condition)
    });
    sql!("SELECT ARRAY[{tests}]", tests = Sql::list(tests))
}

/// Fails if some key cannot be read as its column's type.
pub fn readable(key: &[KeyColumn]) -> Sql {
    sql!("SELECT FROM {keys} LIMIT 0", keys = key_table(key, 1, false))
}

/// The keys as their columns' types print them.
pub fn printed(key: &[KeyColumn]) -> Sql {
    let arrays = key_arrays(key, 1).map(|array| sql!("{array}::text", array));
    sql!("SELECT ARRAY[{arrays}]", arrays = Sql::list(arrays))
}

/// Fails if the database's encoding cannot hold some key.
pub fn storable(width: usize) -> Sql {
    sql!("SELECT {all}", all = Sql::list((1..=width).map(|number| sql!("length(${number}::text)", number))))
}

/// Whether the parent's name and its key's names still lead where they did. These functions see the
/// catalog as it is at this moment, whatever the snapshot.
pub fn is_same_parent(parent: &Parent) -> Sql {
    let oid = parent.table.oid;
    let columns = parent.key.iter().filter_map(|column| parent.table.column(&column.name));
    sql!(
        "SELECT (to_regclass({name}) = {oid}::oid AND {columns}) IS TRUE",
        name = Sql::literal(parent.table.sql().as_str()),
        oid,
        columns = Sql::all(columns.map(|column| has_its_name(&sql!("{oid}::oid", oid), column)))
    )
}
