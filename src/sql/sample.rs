//! Samples of a table: rows that can stand in for a job's, and values to guess from.

use std::ops::Range;

use super::condition::{address_and_key, aggregated, key_literals, on_pages, searchable, with_any_key};
use crate::pg::catalog::{Column, Leaf, Table};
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

/// The first `most` different ones among `values`, as text that is cut where no class's name would be.
pub fn distinct(values: &Sql, most: i64) -> Sql {
    sql!(
        "SELECT DISTINCT left(value::text, 200) FROM ({values}) found (value) WHERE value IS NOT NULL ORDER BY 1 LIMIT {most}",
        values,
        most
    )
}

/// One step down the index for each value, however many rows have it.
pub fn loose_index_scan(table: &Table, column: &Column, most: i64) -> Sql {
    sql!(
        "WITH RECURSIVE pgsweep_seen (value) AS ( \
           (SELECT {column} FROM {table} ORDER BY 1 LIMIT 1) \
           UNION ALL \
           SELECT (SELECT {column} FROM {table} WHERE {column} > pgsweep_seen.value ORDER BY 1 LIMIT 1) \
           FROM pgsweep_seen WHERE value IS NOT NULL) \
         SELECT value FROM pgsweep_seen LIMIT {most}",
        column = column.sql(),
        table = table.sql(),
        most
    )
}

/// The values on `percent` of the pages. The first rows are among them, since the sampled pages may all be empty.
pub fn values(table: &Table, column: &Column, percent: f64) -> Sql {
    sql!(
        "SELECT {column} FROM {table} TABLESAMPLE SYSTEM ({percent}::float4) \
         UNION ALL (SELECT {column} FROM {table} LIMIT 1000)",
        column = column.sql(),
        table = table.sql(),
        percent = Sql::literal(&percent.to_string())
    )
}

/// On `$1` percent of the leaf's pages: the rows that are so many days old, and all rows. Then the leaf's bytes.
pub fn older_than(leaf: &Leaf, column: &Column, days: i64) -> Sql {
    sql!(
        "SELECT count(*) FILTER (WHERE {column} < now() - {days} * interval '1 day'), count(*), \
             pg_total_relation_size({oid}::oid) FROM ONLY {leaf} TABLESAMPLE SYSTEM ($1)",
        column = column.sql(),
        days,
        oid = leaf.oid,
        leaf = leaf.sql()
    )
}

/// For each column, the share of its values that match `$1`, on `$2` percent of the pages.
pub fn shares(table: &Table, columns: &[&Column], most_rows: i64) -> Sql {
    // The length comes first, because it is known without unpacking a long value.
    let share = |column: &&Column| {
        sql!(
            "count(*) FILTER (WHERE CASE WHEN octet_length({name}::text) BETWEEN 16 AND 64 \
             THEN {name}::text COLLATE \"C\" ~ $1 END)::float8 / greatest(count({name}), 1)",
            name = column.sql()
        )
    };
    sql!(
        "SELECT ARRAY[{shares}] FROM (SELECT {names} FROM {table} TABLESAMPLE SYSTEM ($2::float4) LIMIT {most_rows}) sample",
        shares = Sql::list(columns.iter().map(share)),
        names = Sql::list(columns.iter().map(|column| column.sql())),
        table = table.sql(),
        most_rows
    )
}

/// The app and the model of each content type.
pub fn django_models(content_types: &Table, ids: &[String]) -> Sql {
    let (table, ids) = (content_types.sql(), Sql::text_array(ids));
    sql!("SELECT app_label::text, model::text FROM {table} WHERE id::text = ANY ({ids}) ORDER BY 1, 2", table, ids)
}

pub fn django_content_type(table: &Sql, app: &str, model: &str) -> Sql {
    let (app, model) = (Sql::literal(app), Sql::literal(model));
    sql!("SELECT id FROM {table} WHERE app_label = {app} AND model = {model}", table, app, model)
}

/// A value of the expression `column` that a row which goes shares with one that stays. With no `rule` to tell them apart, any that two rows share.
pub fn shared_value(table: &Table, column: &Sql, rule: Option<&Rule>) -> Sql {
    let table = table.sql();
    let Some(goes) = rule.map(|rule| searchable(rule, 1)) else {
        return sql!(
            "SELECT {column}::text FROM {table} GROUP BY {column} HAVING count({column}) > 1 LIMIT 1",
            column,
            table
        );
    };
    sql!(
        "SELECT {column}::text FROM {table} WHERE ({goes}) IS NOT TRUE AND {column} IN (SELECT {column} FROM {table} WHERE {goes}) LIMIT 1",
        column,
        table,
        goes
    )
}
