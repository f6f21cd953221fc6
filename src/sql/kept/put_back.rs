//! The statement that returns kept rows to their tables. It never overwrites.

use super::{Array, Positions, rows, typed_value, value};
use crate::pg::catalog::{Column, Event};
use crate::pg::{Sql, sql};
use crate::plan::Mapping;
use crate::sql::keep::as_text;

/// Kept rows of one shape.
pub struct Returning<'a> {
    pub mapping: &'a Mapping,
    pub positions: Positions,
}

/// One statement, so that keys are checked only when all rows are back. Returns the row counts as an array.
pub fn put_back(parts: &[Returning<'_>]) -> Sql {
    let named = |(Returning { mapping, .. }, index): (&Returning<'_>, usize)| {
        let first = 2 * index + 1;
        let change = if mapping.shape.deletes() { insert(mapping, first) } else { revert(mapping, first) };
        sql!(
            "pgsweep_part_{index} AS ({change} RETURNING {is_back} AS is_back)",
            index,
            change,
            is_back = is_back(mapping)
        )
    };
    sql!(
        "WITH {parts}\nSELECT ARRAY[{counts}]",
        parts = Sql::join(parts.iter().zip(0..).map(named), ",\n"),
        counts = Sql::list(
            (0..parts.len()).map(|index| sql!("(SELECT count(*) FROM pgsweep_part_{index} WHERE is_back)", index))
        )
    )
}

fn insert(mapping: &Mapping, first: usize) -> Sql {
    let written = mapping.written();
    let arrays: Vec<Array> = written.iter().map(|&(array, column)| Array::for_column(mapping, array, column)).collect();
    let names = Sql::list(written.iter().map(|(_, column)| column.sql()));
    sql!(
        "INSERT INTO {table} {names} OVERRIDING SYSTEM VALUE SELECT {values} FROM {rows} kept",
        table = mapping.table.sql(),
        names = if written.is_empty() { names } else { sql!("({names})", names) },
        values = Sql::list(written.iter().map(|&(array, column)| typed_value(array, column))),
        rows = rows(&arrays, first, &sql!("true"))
    )
}

/// Sets the old values in the rows that still have the new ones.
fn revert(mapping: &Mapping, first: usize) -> Sql {
    let set = |(column, old, new): (&Column, usize, usize)| {
        let (name, old) = (column.sql(), typed_value(old, column));
        if !is_column_by_column(mapping) {
            return sql!("{name} = {old}", name, old);
        }
        sql!(
            "{name} = CASE WHEN {as_left} THEN {old} ELSE live.{name} END",
            name,
            as_left = has_values(&[(new, column)]),
            old
        )
    };
    let (source, condition) = pairing(mapping, first);
    sql!(
        "UPDATE {table} SET {set} FROM {source} WHERE {condition}",
        table = live_table(mapping),
        set = Sql::list(mapping.changes().into_iter().map(set)),
        source,
        condition
    )
}

/// How many rows get their old values back, unless a trigger prevents it.
pub fn count_revertible(mapping: &Mapping) -> Sql {
    let (source, condition) = pairing(mapping, 1);
    sql!("SELECT count(*) FROM {table}, {source} WHERE {condition}", table = live_table(mapping), source, condition)
}

/// False of a row in which a trigger has thrown an old value away, so that the update's is still there.
fn is_back(mapping: &Mapping) -> Sql {
    if mapping.shape.deletes() || !mapping.table.may_skip_rows_on(Event::Update) {
        return sql!("true");
    }
    Sql::all(mapping.changes().into_iter().map(|(column, old, new)| {
        sql!("({old} OR NOT {new})", old = has_values(&[(old, column)]), new = has_values(&[(new, column)]))
    }))
}

/// The kept rows, and the condition that joins each to the row `live` that it returns to.
fn pairing(mapping: &Mapping, first: usize) -> (Sql, Sql) {
    let Some(key) = identity(mapping) else {
        return (paired_by_values(mapping, first), sql!("(live.tableoid, live.ctid) = (pgsweep_leaf, pgsweep_place)"));
    };
    let newest = sql!(
        "(SELECT DISTINCT ON ({key}) * FROM {rows} kept ORDER BY {key}, pgsweep_address DESC) kept",
        key = Sql::list(key.iter().map(|&(array, _)| value(array))),
        rows = updated_rows(mapping, first)
    );
    (newest, is_as_left(mapping))
}

/// Rows with no key are known by all their values. Equal ones are paired off, so that no more return than were kept.
fn paired_by_values(mapping: &Mapping, first: usize) -> Sql {
    let (live, kept) = spellings(&as_left(mapping));
    let (changed, new) = spellings(&new_values(mapping));
    sql!(
        "(SELECT *, row_number() OVER (PARTITION BY {kept}) AS pgsweep_copy, {kept} AS pgsweep_values FROM {rows} kept) kept JOIN (\n  \
           SELECT tableoid AS pgsweep_leaf, ctid AS pgsweep_place, row_number() OVER (PARTITION BY {live}) AS pgsweep_copy,\n    \
             {live} AS pgsweep_values FROM {table} WHERE {changed} IN (SELECT {new} FROM {rows} kept)\n\
         ) present USING (pgsweep_values, pgsweep_copy)",
        kept,
        live,
        changed,
        new,
        rows = updated_rows(mapping, first),
        table = live_table(mapping)
    )
}

/// Whether the row `live` is the kept one, with the values that the update left.
pub(super) fn is_as_left(mapping: &Mapping) -> Sql {
    let same_key = |(array, column): (usize, &Column)| {
        sql!(
            "live.{name} {equals} {kept}",
            name = column.sql(),
            equals = column.equals(),
            kept = typed_value(array, column)
        )
    };
    let Some(key) = identity(mapping) else { return has_values(&as_left(mapping)) };
    let new = new_values(mapping);
    let is_unchanged = match is_column_by_column(mapping) {
        true => sql!("({any})", any = Sql::join(new.chunks(1).map(has_values).chain([sql!("false")]), " OR ")),
        false => has_values(&new),
    };
    Sql::all(key.into_iter().map(same_key).chain([is_unchanged]))
}

/// Each value that a purge has set returns by itself. The columns of a key return together, or not at all.
fn is_column_by_column(mapping: &Mapping) -> bool {
    mapping.shape.causes.is_empty() && identity(mapping).is_some()
}

fn has_values(columns: &[(usize, &Column)]) -> Sql {
    let (live, kept) = spellings(columns);
    sql!("{live} = {kept}", live, kept)
}

pub(super) fn live_table(mapping: &Mapping) -> Sql {
    sql!("{table} live", table = mapping.table.without_heirs())
}

/// With the arrays that find each row again, and those of the old values.
pub(super) fn updated_rows(mapping: &Mapping, first: usize) -> Sql {
    let finders = identity(mapping).unwrap_or_else(|| as_left(mapping));
    let used = finders.into_iter().chain(new_values(mapping)).chain(mapping.written()).map(|(array, _)| array);
    let used: std::collections::BTreeSet<usize> = used.collect();
    rows(&used.into_iter().map(Array::of_text).collect::<Vec<_>>(), first, &sql!("true"))
}

/// The columns as one text, in `live` and in the kept row. Not every type has an `=`.
fn spellings(columns: &[(usize, &Column)]) -> (Sql, Sql) {
    let live = |(_, column): &(usize, &Column)| as_text(&sql!("live.{name}", name = column.sql()));
    let kept = |&(array, column): &(usize, &Column)| {
        let stored = sql!("{typed}::{full}", typed = typed_value(array, column), full = column.full_type());
        sql!("CASE WHEN {text} IS NOT NULL THEN concat({stored}) END", text = value(array), stored)
    };
    let text = |values: Vec<Sql>| sql!("ARRAY[{values}]::text[]::text", values = Sql::list(values));
    (text(columns.iter().map(live).collect()), text(columns.iter().map(kept).collect()))
}

fn new_values(mapping: &Mapping) -> Vec<(usize, &Column)> {
    mapping.changes().into_iter().map(|(column, _, new)| (new, column)).collect()
}

/// Each stored column, with the array of what it held after the update.
fn as_left(mapping: &Mapping) -> Vec<(usize, &Column)> {
    let new: Vec<_> =
        mapping.changes().into_iter().chain(mapping.touched()).map(|(column, _, new)| (new, column)).collect();
    let stored = mapping.pairs().filter(|(_, column)| !column.generated);
    stored.map(|old| new.iter().copied().find(|new| new.1.name == old.1.name).unwrap_or(old)).collect()
}

fn identity(mapping: &Mapping) -> Option<Vec<(usize, &Column)>> {
    let known = as_left(mapping);
    let find = |column: &Column| known.iter().copied().find(|(_, known)| known.name == column.name);
    mapping.table.identity()?.into_iter().map(find).collect()
}
