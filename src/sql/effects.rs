//! Finds out what a change really did, where the application's triggers or rules had a say in it.

use super::change::{AT_ADDRESSES, Part, aliased_target, digest, replaced};
use super::condition::{fenced, pending};
use super::keep::new_value;
use crate::pg::catalog::Table;
use crate::pg::{IS_SHADOWED, Sql, sql};
use crate::plan::{Assignment, Rule};

/// Fires the constraint triggers that wait for the commit.
pub const FIRE_DEFERRED: &str = include_str!("fire_deferred.sql");

/// Gives each constraint the timing that it has at the start of a transaction.
pub const DEFER_AS_DECLARED: &str = include_str!("defer_as_declared.sql");

/// Whether the server counts rows, and this session's counts for each of the application's leaves that has any.
/// They include earlier transactions and savepoints that were rolled back, so only differences mean anything.
pub fn row_counters() -> Sql {
    sql!(include_str!("row_counters.sql"), is_shadowed = Sql::from(IS_SHADOWED))
}

/// Those of the rows that were at the addresses `$1` which still exist, there or where an update has put them.
pub fn surviving(table: &Table, leaf: i64) -> Sql {
    as_they_are_now(table, leaf, &[])
}

/// The same rows, each with a [`digest`] of each assigned column, and whether it meets `is_due`.
pub fn after_update(table: &Table, leaf: i64, assignments: &[Assignment], is_due: &Sql) -> Sql {
    let digests = Sql::list(assignments.iter().map(|assignment| digest(&Sql::ident(&assignment.column))));
    as_they_are_now(table, leaf, &[sql!("ARRAY[{digests}]", digests), is_due.fenced()])
}

/// True of a row that the rule would update again. Its condition may be costly, so that comes last. Keys are from `$2`.
pub fn is_due(rule: &Rule) -> Sql {
    sql!("CASE WHEN {pending} THEN {rule} END", pending = Sql::all(pending(rule)), rule = fenced(rule, 2))
}

/// The rows at the addresses `$1`, each with what its update is to [replace](replaced).
pub fn before_update(part: &Part<'_>) -> Sql {
    let (table, within) = aliased_target(part.table, part.leaf);
    let column = |set: &Assignment| replaced(&digest(&Sql::ident(&set.column)), &new_value(part.table, set));
    sql!(
        "SELECT ctid, ARRAY[{columns}] FROM {table} WHERE {within}{at}",
        columns = Sql::list(part.assignments.iter().map(column)),
        table,
        within,
        at = Sql::from(AT_ADDRESSES)
    )
}

/// Returns each row's old address, and then `outputs`.
fn as_they_are_now(table: &Table, leaf: i64, outputs: &[Sql]) -> Sql {
    let (table, within) = aliased_target(table, leaf);
    sql!(
        "WITH pgsweep_known AS MATERIALIZED (\n  \
         SELECT address, currtid2((SELECT {leaf}::oid::regclass::text), address) AS latest FROM unnest($1) address\n)\n\
         SELECT {columns} FROM pgsweep_known JOIN (\n  \
         SELECT {outputs} FROM {table} WHERE {within}ctid = ANY (ARRAY(SELECT latest FROM pgsweep_known)) OFFSET 0\n\
         ) live ({live}) USING (latest)",
        leaf,
        columns = Sql::list([sql!("address")].into_iter().chain(output_names(outputs))),
        live = Sql::list([sql!("latest")].into_iter().chain(output_names(outputs))),
        outputs = Sql::list([sql!("ctid")].into_iter().chain(outputs.iter().cloned())),
        table,
        within
    )
}

fn output_names(outputs: &[Sql]) -> impl Iterator<Item = Sql> {
    (0..outputs.len()).map(|index| sql!("output_{index}", index))
}

/// Where the rows of the leaf `$1` that were at the addresses `$2` are now.
pub const LATEST_ADDRESSES: &str = "SELECT currtid2($1::oid::regclass::text, address) FROM unnest($2) address";

/// This session's deletes and updates in the leaves `$1`. Only differences mean anything.
pub const ROWS_CHANGED: &str = "SELECT sum(pg_stat_get_xact_tuples_deleted(leaf::oid) + pg_stat_get_xact_tuples_updated(leaf::oid))::int8 \
     FROM unnest($1) leaf";
