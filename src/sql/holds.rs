//! Finds the rows that a legal hold protects.

use super::change::{AT_ADDRESSES, aliased_target};
use super::keep::new_value;
use crate::pg::catalog::{Column, Table};
use crate::pg::{Sql, sql};
use crate::plan::{Assignment, Protection};

/// Those of the rows at the addresses `$1` of `leaf`.
pub fn at_addresses(hold: &Protection, leaf: i64) -> Sql {
    let (table, within) = aliased_target(&hold.table, leaf);
    let (at, held) = (Sql::from(AT_ADDRESSES), hold.condition.fenced());
    sql!("SELECT ctid FROM {table} WHERE {within}{at} AND {held}", table, within, at, held)
}

/// How many rows are at the addresses `$1` of `leaf`, and how many of those are among them.
pub fn count_at(hold: &Protection, leaf: i64) -> Sql {
    let (table, within) = aliased_target(&hold.table, leaf);
    let (at, held) = (Sql::from(AT_ADDRESSES), &hold.condition);
    sql!("SELECT count(*), count(*) FILTER (WHERE {held}) FROM {table} WHERE {within}{at}", table, within, at, held)
}

/// Each leaf that has some, with their addresses.
pub fn addresses(hold: &Protection, limit: i64) -> Sql {
    sql!("SELECT tableoid::int8, array_agg(ctid) FROM ({all} LIMIT {limit}) held GROUP BY 1", all = places(hold), limit)
}

/// Whether one would lose its protection if the rows of `source` in the leaves `$1` at the addresses `$2` got the
/// `assignments`, or with none were deleted. A `WITH` query takes the place of the table, under its name.
pub fn lifted_by(hold: &Protection, source: &Table, assignments: &[Assignment]) -> Sql {
    let name = Sql::ident(&source.name);
    let value = |column: &Column| match assignments.iter().find(|set| set.column == column.name) {
        Some(set) => new_value(source, set),
        None => column.sql(),
    };
    sql!(
        "SELECT to_regclass({literal}) IS NOT DISTINCT FROM {oid}::oid AND EXISTS ({all} EXCEPT (\n  \
           WITH {name} AS (SELECT * FROM {source} WHERE NOT {is_changed}\n    \
             UNION ALL SELECT {values} FROM {source} WHERE {is_changed} AND {is_updated})\n  \
           {all}))",
        is_changed = sql!("((tableoid::int8, ctid) IN (SELECT * FROM unnest($1, $2)))"),
        values = Sql::list(source.columns.iter().map(value)),
        is_updated = Sql::from(if assignments.is_empty() { "false" } else { "true" }),
        literal = Sql::literal(name.as_str()),
        oid = source.oid,
        all = places(hold),
        name,
        source = source.sql()
    )
}

fn places(hold: &Protection) -> Sql {
    sql!("SELECT tableoid, ctid FROM {table} WHERE {held}", table = hold.table.sql(), held = hold.condition)
}

/// All of them, as something that can follow `FROM` and take an alias.
pub fn rows(hold: &Protection) -> Sql {
    sql!("(SELECT * FROM {table} WHERE {held})", table = hold.table.sql(), held = hold.condition)
}

pub fn count(hold: &Protection, limit: i64) -> Sql {
    sql!("SELECT count(*) FROM (SELECT FROM {rows} held LIMIT {limit}) bounded", rows = rows(hold), limit)
}

/// A query for those in the partition `name` of `table`, which may have been detached.
pub fn in_partition(hold: &Protection, table: &Table, oid: i64, name: &Sql) -> Sql {
    if hold.table.has_member(table.oid) || hold.table.has_member(oid) {
        let alias = Sql::ident(&hold.table.name);
        return sql!("SELECT FROM {name} AS {alias} WHERE {held}", name, alias, held = hold.condition);
    }
    sql!(
        "SELECT FROM {rows} held WHERE {oid}::oid IN (SELECT relid FROM pg_partition_ancestors({held}::oid))",
        rows = rows(hold),
        oid,
        held = hold.table.oid
    )
}
