//! Rows that can stand in for a job's, when there is no job.

use std::ops::Range;

use super::condition::{address_and_key, aggregated, key_literals, on_pages, searchable, with_any_key};
use crate::pg::catalog::Leaf;
use crate::pg::{Sql, sql};
use crate::plan::Rule;

/// The leaf and address of one such row.
pub fn any_row(rule: &Rule) -> Sql {
    sql!(
        "SELECT tableoid::int8, ctid FROM {table} WHERE {condition} LIMIT 1",
        table = rule.table.sql(),
        condition = searchable(&with_any_key(rule), 1)
    )
}

/// The addresses and keys of up to `limit` of them on some pages.
pub fn rows(rule: &Rule, leaf: &Leaf, range: &Range<i64>, limit: i64) -> Sql {
    sql!(
        "SELECT coalesce(addresses, '{{}}'), array_replace({keys}, NULL, '{{}}') \
         FROM (SELECT {arrays} FROM (SELECT {columns} {rows} LIMIT {limit}) bounded) sample",
        keys = key_literals(rule, &Sql::default()),
        arrays = aggregated(rule),
        columns = address_and_key(rule),
        rows = on_pages(&with_any_key(rule), leaf, range, 1),
        limit
    )
}
