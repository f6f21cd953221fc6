//! Stage 1. Addresses go from the table to `pgsweep.batches` without leaving the server.
//! The staging statements take the job as `$1` and its keys from `$2`, and return a row count.

use std::ops::Range;

use super::condition::{
    address_and_key, aggregated, aggregated_keys, fenced, key_literals, key_names, on_pages, only, pages, searchable,
    with_any_key, with_key_test,
};
use crate::pg::catalog::{Leaf, Portion};
use crate::pg::{Sql, sql};
use crate::plan::{KeyColumn, Rule};

/// Up to `limit` rows of all leaves, in one snapshot, by whatever index there is.
pub fn whole(rule: &Rule, limit: i64) -> Sql {
    stage(rule, &all_found(rule, &Portion::Whole, limit))
}

/// What [`whole`] would stage of one portion: each leaf with its addresses and keys. It does not use `$1`.
pub fn list(rule: &Rule, portion: &Portion, limit: i64) -> Sql {
    let (keys, found) = (key_literals(rule, &Sql::default()), all_found(rule, portion, limit));
    sql!("SELECT leaf, addresses, {keys} FROM ({found}) found", keys, found)
}

/// Stages one row of a [`list`]: after the job come its keys, its leaf and its addresses.
pub fn listed(rule: &Rule) -> Sql {
    let key = |((column, name), number): ((&KeyColumn, Sql), usize)| {
        sql!("${number}::{element}[] AS {name}", number, element = column.element, name)
    };
    let keys = rule.key.iter().zip(key_names(rule.key.len())).zip(2..).map(key);
    let own =
        sql!("${leaf} AS leaf, ${addresses} AS addresses", leaf = rule.key.len() + 2, addresses = rule.key.len() + 3);
    stage(rule, &sql!("SELECT {columns}", columns = Sql::list([own].into_iter().chain(keys))))
}

/// The query inside [`whole`].
pub fn all_found(rule: &Rule, portion: &Portion, limit: i64) -> Sql {
    sql!(
        "SELECT leaf, {arrays} FROM (\n    SELECT * FROM (\n      SELECT tableoid::int8 AS leaf, {columns} FROM {table}\n      \
         WHERE {condition} LIMIT {limit}\n    ) bounded ORDER BY leaf, address\n  ) sorted GROUP BY leaf",
        arrays = aggregated(rule),
        columns = address_and_key(rule),
        table = portion.named(&rule.table),
        condition = if rule.indexed { searchable(rule, 2) } else { fenced(rule, 2) },
        limit
    )
}

/// The rows on some pages of one leaf.
pub fn slice(rule: &Rule, leaf: &Leaf, range: &Range<i64>) -> Sql {
    stage(rule, &found_on(rule, leaf, range))
}

/// The same for the keys of the job's pool, which it reads on the server.
pub fn pooled_slice(rule: &Rule, leaf: &Leaf, range: &Range<i64>) -> Sql {
    let pooled = with_key_test(rule, |column| {
        sql!(
            "{name}::{element} {equals} ANY (pgsweep.pooled_keys($1, NULL::{element}[]))",
            name = column.sql(),
            element = column.element,
            equals = column.equals
        )
    });
    stage(rule, &gathered(rule, leaf, &on_pages(&pooled, leaf, range, 2)))
}

/// The query inside [`slice`].
pub fn found_on(rule: &Rule, leaf: &Leaf, range: &Range<i64>) -> Sql {
    gathered(rule, leaf, &on_pages(rule, leaf, range, 2))
}

fn gathered(rule: &Rule, leaf: &Leaf, rows: &Sql) -> Sql {
    sql!(
        "SELECT {oid}::int8 AS leaf, {arrays} FROM (\n    SELECT {columns} {rows}\n  ) slice",
        oid = leaf.oid,
        arrays = aggregated(rule),
        columns = address_and_key(rule),
        rows
    )
}

/// Counts up to `limit` rows. Keys are from `$1`.
pub fn count(rule: &Rule, portion: &Portion, limit: i64) -> Sql {
    sql!(
        "SELECT count(*) FROM (SELECT FROM {table} WHERE {condition} LIMIT {limit}) bounded",
        table = portion.named(&rule.table),
        condition = searchable(rule, 1),
        limit
    )
}

/// Counts up to `limit` rows and, if `with_pages`, the pages that they are on. Keys are from `$1`.
pub fn spread(rule: &Rule, limit: i64, with_pages: bool) -> Sql {
    if !with_pages {
        return sql!("SELECT count, 0::int8 FROM ({count}) found", count = count(rule, &Portion::Whole, limit));
    }
    sql!(
        "SELECT count(*), count(DISTINCT (tableoid::int8 << 32) + (ctid::text::point)[0]::int8) \
         FROM (SELECT tableoid, ctid FROM {table} WHERE {condition} LIMIT {limit}) bounded",
        table = rule.table.sql(),
        condition = searchable(rule, 1),
        limit
    )
}

pub fn count_all(rows: &Sql) -> Sql {
    sql!("SELECT count(*) FROM ({rows}) counted", rows)
}

pub fn count_slice(rule: &Rule, leaf: &Leaf, range: &Range<i64>) -> Sql {
    sql!("SELECT count(*) {rows}", rows = on_pages(rule, leaf, range, 1))
}

/// The key of every row on some pages that the link would change if its parent were gone.
pub fn keys_on_pages(rule: &Rule, leaf: &Leaf, range: &Range<i64>) -> Sql {
    sql!(
        "SELECT array_remove({keys}, NULL) FROM (SELECT {arrays} FROM (\n  \
         SELECT {columns} FROM {leaf} WHERE {pages} AND {condition}) slice) found",
        keys = key_literals(rule, &Sql::default()),
        arrays = Sql::list(aggregated_keys(rule)),
        columns = address_and_key(rule),
        leaf = only(rule, leaf),
        pages = pages(range),
        condition = searchable(&with_any_key(rule), 1).fenced()
    )
}

/// Counts the rows on `$1` percent of the pages of one leaf, or of all, for a rule with no key.
pub fn count_sample(rule: &Rule, leaf: Option<&Leaf>) -> Sql {
    sql!(
        "SELECT count(*) FROM {table} TABLESAMPLE SYSTEM ($1) WHERE {condition}",
        table = leaf.map_or_else(|| rule.table.sql(), |leaf| only(rule, leaf)),
        condition = fenced(rule, 2)
    )
}

// Slicing one big array is several times faster than numbering the rows and grouping them.
pub fn stage(rule: &Rule, found: &Sql) -> Sql {
    let slice = sql!("[first:first + {last}]", last = rule.batch_size - 1);
    sql!(
        "WITH pgsweep_found AS MATERIALIZED (\n  {found}\n), pgsweep_staged AS (\n  \
         INSERT INTO pgsweep.batches (job, leaf, size, addresses, keys)\n  \
         SELECT $1, leaf, least({size}, cardinality(addresses) - first + 1), addresses{slice}, {keys}\n  \
         FROM pgsweep_found, generate_series(1, cardinality(addresses), {size}) first\n  RETURNING size\n)\n\
         SELECT coalesce(sum(size), 0)::int8 FROM pgsweep_staged",
        found,
        size = rule.batch_size,
        slice,
        keys = key_literals(rule, &slice)
    )
}
