//! Statements that find kept rows, by a condition or by their parents' keys. Rows come back as arrays of addresses.

use super::{Array, as_table, rows, value};
use crate::pg::catalog::Column;
use crate::pg::{Sql, sql};
use crate::plan::{KeyColumn, Mapping, Shape};
use crate::sql::condition::{key_arrays, key_names};
use crate::sql::keep;

/// `&&` compares each pair, which for more keys is slower than hashing them.
const FEW_KEYS: usize = 16;

/// When a row must have gone, to have gone because of its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    Any,
    /// By a real key.
    Together,
    /// By a real key, ahead of a large row.
    NotLater,
    /// By a link.
    NotEarlier,
}

/// How kept rows are compared with their parents' keys.
pub struct Join<'a> {
    pub shape: &'a Shape,
    /// The arrays that hold the key.
    pub arrays: &'a [usize],
    pub key: &'a [KeyColumn],
    pub collations: &'a [Option<Sql>],
    pub timing: Timing,
}

pub fn meeting(mapping: &Mapping, condition: &Sql) -> Sql {
    sql!(
        "SELECT coalesce(array_agg(pgsweep_address), '{{}}') FROM {rows} WHERE {condition}",
        rows = as_table(mapping, 1, |column| may_name(condition, &mapping.table.name, column)),
        condition
    )
}

/// As [`meeting`], for a table that is gone. Each column is text.
pub fn meeting_as_text(shape: &Shape, condition: &Sql) -> Sql {
    let arrays: Vec<Array> = (0..shape.columns.len()).map(Array::of_text).collect();
    let names = Sql::idents(shape.columns.iter().map(|column| &column.name));
    sql!(
        "SELECT coalesce(array_agg(pgsweep_address), '{{}}') FROM {rows} {table} (pgsweep_address, pgsweep_at, \
         pgsweep_transaction, {names}) WHERE {condition}",
        rows = rows(&arrays, 1, &sql!("true")),
        table = Sql::ident(&shape.table.name),
        names,
        condition
    )
}

/// A relation with no rows, on which a condition for [`meeting`] or [`meeting_as_text`] can be tried.
pub fn stand_in(shape: &Shape, mapping: Option<&Mapping>) -> Sql {
    let null = |name: &str, of_type: Sql| sql!("NULL::{of_type} AS {name}", of_type, name = Sql::ident(name));
    let columns = match mapping {
        Some(mapping) => Sql::list(mapping.table.columns.iter().map(|column| null(&column.name, column.base_type()))),
        None => Sql::list(shape.columns.iter().map(|column| null(&column.name, sql!("text")))),
    };
    let name = mapping.map_or(&shape.table.name, |mapping| &mapping.table.name);
    sql!("(SELECT {columns}) {name}", columns, name = Sql::ident(name))
}

/// Never false of a column that the condition reads, by its name or as a part of the whole row.
pub(super) fn may_name(condition: &Sql, table: &str, column: &Column) -> bool {
    let text = condition.as_str().to_lowercase();
    let may_hold = |name: &str| text.contains(&name.replace('"', "\"\"").to_lowercase());
    may_hold(&column.name) || may_hold(table) || text.contains("u&")
}

/// For the rows whose key has no NULL: the key's arrays, and each row's time and transaction.
pub fn keys(arrays: &[usize]) -> Sql {
    let values = || arrays.iter().map(|&array| value(array));
    sql!(
        "SELECT ARRAY[{literals}], array_agg(extract(epoch FROM pgsweep_at)::float8), array_agg(pgsweep_transaction::text)\n\
         FROM {rows} kept WHERE num_nulls({values}) = 0 HAVING count(*) > 0",
        literals = Sql::list(values().map(|value| sql!("array_agg({value})::text", value))),
        rows = rows(&as_texts(arrays), 1, &sql!("true")),
        values = Sql::list(values())
    )
}

/// The rows that have one of `keys` parents' keys: those that went because of it, and the others. The parents'
/// times are `$3`, their transactions `$4`, and their keys the rest.
pub fn children(join: &Join<'_>, keys: usize) -> Sql {
    let equal = |(((array, column), collation), key): (((&usize, &KeyColumn), &Option<Sql>), Sql)| {
        let collate = collation.as_ref().map(|name| sql!(" COLLATE {name}", name)).unwrap_or_default();
        let own = sql!("{value}::{element}{collate}", value = value(*array), element = column.element, collate);
        sql!("{own} {equals} {key}", own, equals = column.equals, key)
    };
    let pairs = join.arrays.iter().zip(join.key).zip(join.collations).zip(key_names(join.key.len()));
    sql!(
        "WITH parent (at, transaction, {names}) AS MATERIALIZED (SELECT * FROM unnest($3, $4, {arrays}))\n\
         SELECT coalesce(array_agg(pgsweep_address) FILTER (WHERE caused), '{{}}'), \n  \
           coalesce(array_agg(pgsweep_address) FILTER (WHERE NOT caused), '{{}}') FROM (\n  \
           SELECT pgsweep_address, bool_or({timing}) AS caused FROM {rows} kept JOIN parent ON {equal} GROUP BY 1) matched",
        names = Sql::list(key_names(join.key.len())),
        arrays = Sql::list(key_arrays(join.key, 5)),
        timing = Sql::from(match join.timing {
            Timing::Any => "true",
            Timing::Together => "pgsweep_transaction::text = transaction",
            Timing::NotLater =>
                "pgsweep_transaction::text = transaction OR extract(epoch FROM pgsweep_at)::float8 <= at",
            Timing::NotEarlier => "extract(epoch FROM pgsweep_at)::float8 >= at",
        }),
        rows = rows(&as_texts(join.arrays), 1, &by_marks(join, keys).unwrap_or_else(|| sql!("true"))),
        equal = Sql::all(pairs.map(equal))
    )
}

/// False of most chunks that hold none of the keys.
fn by_marks(join: &Join<'_>, keys: usize) -> Option<Sql> {
    let marked = join.shape.marked_array().filter(|array| join.arrays.first() == Some(array))?;
    let key = sql!("pgsweep_key_1");
    let mark = keep::mark(&key, join.key.first()?.element.as_str())?;
    if keep::mark(&key, &join.shape.columns.get(marked)?.type_name)? != mark {
        return None;
    }
    Some(match keys <= FEW_KEYS {
        true => sql!("(marks OPERATOR(pg_catalog.&&) ARRAY(SELECT {mark} FROM parent)) IS NOT FALSE", mark),
        false => sql!(
            "(marks IS NULL OR EXISTS (SELECT FROM unnest(marks) mark WHERE (mark IN (SELECT {mark} FROM parent)) IS TRUE))",
            mark
        ),
    })
}

/// Of the rows that meet `filters`: their addresses, and their keys' arrays.
pub fn keyed(mapping: &Mapping, key: &[KeyColumn], filters: &[Sql]) -> Sql {
    let names = Sql::list(key.iter().map(KeyColumn::sql));
    let condition = Sql::all([sql!("num_nulls({names}) = 0", names)].into_iter().chain(filters.iter().cloned()));
    sql!(
        "SELECT array_agg(pgsweep_address), ARRAY[{literals}] FROM {rows} WHERE {condition} HAVING count(*) > 0",
        literals = Sql::list(key.iter().map(|column| sql!("array_agg({name})::text", name = column.sql()))),
        rows = as_table(mapping, 1, |column| may_name(&condition, &mapping.table.name, column)),
        condition
    )
}

fn as_texts(arrays: &[usize]) -> Vec<Array> {
    std::collections::BTreeSet::from_iter(arrays).into_iter().map(|&array| Array::of_text(array)).collect()
}
