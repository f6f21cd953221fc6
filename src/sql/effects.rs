//! Finds out what a change really did, where the application's triggers or rules had a say in it.

use super::change::aliased_target;
use crate::pg::catalog::Table;
use crate::pg::{Sql, sql};

/// Whether the server counts rows, and this session's counts for each of the application's leaves that has any.
/// They include earlier transactions and savepoints that were rolled back, so only differences mean anything.
pub const ROW_COUNTERS: &str = include_str!("row_counters.sql");

/// Those of the rows that were at the addresses `$1` which still exist, there or where an update has put them,
/// and meet `condition`.
pub fn surviving(table: &Table, leaf: i64, condition: Option<&Sql>) -> Sql {
    let (table, within) = aliased_target(table, leaf);
    sql!(
        "WITH pgsweep_known AS MATERIALIZED (\n  \
         SELECT address, currtid2((SELECT {leaf}::oid::regclass::text), address) AS latest FROM unnest($1) address\n)\n\
         SELECT address FROM pgsweep_known\n\
         WHERE latest IN (SELECT ctid FROM {table} WHERE {within}ctid = ANY (ARRAY(SELECT latest FROM pgsweep_known)){test} OFFSET 0)",
        leaf,
        table,
        within,
        test = condition.map(|it| sql!(" AND {condition}", condition = it.fenced())).unwrap_or_default()
    )
}

/// Where the row of the leaf `$1` that was at the one address in `$2` is now.
pub const LATEST_ADDRESS: &str = "SELECT (SELECT currtid2($1::oid::regclass::text, address) FROM unnest($2) address)";
