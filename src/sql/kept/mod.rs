//! Statements that read kept rows. Each takes some [`Positions`] as two parameters.

pub mod checks;
mod put_back;
pub mod search;

pub use put_back::{Returning, count_revertible, put_back};

use super::keep;
use crate::pg::catalog::Column;
use crate::pg::{Address, Param, Sql, sql};
use crate::plan::Mapping;

/// Some kept rows. A kept row's address is its chunk's id and its position there, from 1.
#[derive(Clone, Debug, Default)]
pub struct Positions {
    pub rows: i64,
    chunks: Vec<i64>,
    /// For each chunk, an `int4multirange`.
    ranges: Vec<String>,
}

impl Positions {
    pub fn of(addresses: &[Address]) -> Self {
        let mut addresses = addresses.to_vec();
        addresses.sort_unstable();
        let mut positions = Self::default();
        addresses.chunk_by(|left, right| left.page == right.page).for_each(|chunk| positions.push_chunk(chunk));
        positions
    }

    /// They are of one chunk, and in order.
    pub fn push_chunk(&mut self, addresses: &[Address]) {
        let Some(first) = addresses.first() else { return };
        let runs = addresses.chunk_by(|left, right| right.slot - left.slot == 1);
        let runs: Vec<String> = runs.map(|run| format!("[{},{}]", run[0].slot, run[run.len() - 1].slot)).collect();
        self.push(first.page.into(), format!("{{{}}}", runs.join(",")), addresses.len() as i64);
    }

    pub fn push(&mut self, chunk: i64, ranges: String, rows: i64) {
        self.chunks.push(chunk);
        self.ranges.push(ranges);
        self.rows += rows;
    }

    pub fn chunks(&self) -> usize {
        self.chunks.len()
    }

    pub fn params(&self) -> [&dyn Param; 2] {
        [&self.chunks, &self.ranges]
    }
}

/// One of a chunk's arrays, and the type of its elements.
#[derive(Clone)]
struct Array {
    index: usize,
    element: Sql,
}

impl Array {
    fn of_text(index: usize) -> Self {
        Self { index, element: sql!("text") }
    }

    /// Reading it as its type at once is quicker, but is safe only if no value at all can fail.
    fn for_column(mapping: &Mapping, index: usize, column: &Column) -> Self {
        let is_unchanged = mapping.shape.columns.get(index).is_some_and(|kept| kept.type_name == column.type_name);
        match is_unchanged && keep::is_simple(&column.type_name) {
            true => Self { index, element: column.base_type() },
            false => Self::of_text(index),
        }
    }
}

/// The name of an array's element in [`rows`].
fn value(array: usize) -> Sql {
    sql!("pgsweep_value_{array}", array)
}

fn typed_value(array: usize, column: &Column) -> Sql {
    sql!("{value}::{base}", value = value(array), base = column.base_type())
}

/// A subquery of the rows at the parameters from `first`, in chunks that meet `filter`. Beside the values it has
/// `pgsweep_address`, `pgsweep_at` and `pgsweep_transaction`.
fn rows(arrays: &[Array], first: usize, filter: &Sql) -> Sql {
    let element = |Array { index, element }: &Array| {
        sql!("unnest(columns[{number}]::{element}[]) AS {name}", number = index + 1, element, name = value(*index))
    };
    let outputs = [sql!("id, at, transaction, wanted, generate_series(1, size) AS position")];
    let names =
        [sql!("(id::int8 << 16) + position AS pgsweep_address, at AS pgsweep_at, transaction AS pgsweep_transaction")];
    // The slice decompresses the chunk once for all arrays. Each OFFSET keeps a step from being done too early.
    sql!(
        "(SELECT {names} FROM (SELECT {outputs} FROM (\n    \
           SELECT id, at, transaction, size, ranges::int4multirange - erased AS wanted, {columns} AS columns\n    \
           FROM unnest(${first}, ${second}) chosen (chunk, ranges),\n      \
             LATERAL (SELECT * FROM pgsweep.kept WHERE id = chunk OFFSET 0) kept WHERE {filter} OFFSET 0) chunks\n  \
         ) unpacked WHERE position <@ wanted OFFSET 0)",
        names = Sql::list(names.into_iter().chain(arrays.iter().map(|array| value(array.index)))),
        outputs = Sql::list(outputs.into_iter().chain(arrays.iter().map(element))),
        columns = Sql::from(if arrays.len() > 1 { "columns[:]" } else { "columns" }),
        first,
        second = first + 1,
        filter
    )
}

/// The rows as their table would hold them, under its name, with only the wanted columns. A newer column is NULL.
fn as_table(mapping: &Mapping, first: usize, is_wanted: impl Fn(&Column) -> bool) -> Sql {
    let is_virtual = |column: &Column| mapping.virtuals.contains_key(&column.name);
    if !mapping.table.columns.iter().any(|column| is_virtual(column) && is_wanted(column)) {
        return as_stored(mapping, first, is_wanted);
    }
    let computed =
        mapping.virtuals.iter().map(|(name, value)| sql!("{value} AS {name}", value, name = Sql::ident(name)));
    sql!(
        "(SELECT *, {computed} FROM {stored}) {name}",
        computed = Sql::list(computed),
        stored = as_stored(mapping, first, |column| !is_virtual(column)),
        name = Sql::ident(&mapping.table.name)
    )
}

fn as_stored(mapping: &Mapping, first: usize, is_wanted: impl Fn(&Column) -> bool) -> Sql {
    let mut arrays = Vec::new();
    let mut outputs = vec![sql!("pgsweep_address, pgsweep_at")];
    for column in mapping.table.columns.iter().filter(|column| is_wanted(column)) {
        let array = mapping.array(&column.name);
        arrays.extend(array.map(|array| Array::for_column(mapping, array, column)));
        let null = || sql!("NULL::{base}", base = column.base_type());
        let typed = array.map_or_else(null, |array| typed_value(array, column));
        outputs.push(sql!("{typed} AS {name}", typed = collated(typed, column), name = column.sql()));
    }
    sql!(
        "(SELECT {outputs} FROM {rows} kept) {name}",
        outputs = Sql::list(outputs),
        rows = rows(&arrays, first, &sql!("true")),
        name = Sql::ident(&mapping.table.name)
    )
}

fn collated(value: Sql, column: &Column) -> Sql {
    match column.loose_collation() {
        Some(collation) => sql!("{value} COLLATE {collation}", value, collation),
        None => value,
    }
}
