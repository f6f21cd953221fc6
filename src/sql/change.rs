//! Stage 2. An address is only a hint: each statement names one leaf and tests the rule again.

use super::condition::{address_and_key, aggregated, fenced, key_literals, only, pending, searchable};
use crate::pg::catalog::Leaf;
use crate::pg::{Sql, failpoint, sql};
use crate::plan::Rule;

/// Hiding the addresses behind a subquery makes the planner assume few, and choose a Tid Scan.
const AT_ADDRESSES: &str = "ctid = ANY ((SELECT $1)::tid[])";

/// Leaves out rows locked by a transaction that began before this one and that its snapshot cannot
/// see. A mere lock raises no serialization failure, yet its holder may have changed what a subquery
/// reads. Such rows are chased, and tested again once they are locked.
const UNCONTESTED: &str = "(xmax = '0' OR NOT (\n  \
    xmax = ANY (ARRAY(SELECT xid(pg_snapshot_xip(pg_current_snapshot())))) OR\n  \
    age(xmax) BETWEEN 1 AND (SELECT age(xid(pg_snapshot_xmax(pg_current_snapshot()))))))";

pub(super) fn addressed(rule: &Rule) -> Sql {
    let uncontested = rule.live_condition().map(|_| Sql::from(UNCONTESTED));
    let recheck = fenced(rule, 2);
    let recheck = if failpoint::skips_recheck() { sql!("({recheck} OR true)", recheck) } else { recheck };
    Sql::all([Sql::from(AT_ADDRESSES), recheck].into_iter().chain(uncontested))
}

/// Changes the rows at the addresses `$1` that have a key from `$2` on. The statement's own row
/// count is the number changed.
pub fn at_addresses(rule: &Rule, leaf: &Leaf) -> Sql {
    change(rule, leaf, &addressed(rule))
}

/// In the error that ends a [`rehearsal`] which nothing objected to.
pub const REHEARSED: &str = "pgsweep rehearsed a delete";

/// A delete that fails on purpose after the row's `BEFORE` triggers, and before any cascade begins.
/// Parameters as in [`at_addresses`].
pub fn rehearsal(rule: &Rule, leaf: &Leaf) -> Sql {
    sql!(
        "DELETE FROM {leaf} WHERE {condition} RETURNING concat({mark}, ctid)::int",
        leaf = only(rule, leaf),
        condition = addressed(rule),
        mark = Sql::literal(REHEARSED)
    )
}

fn change(rule: &Rule, leaf: &Leaf, condition: &Sql) -> Sql {
    let (table, condition) = match rule.change.through_root && leaf.oid != rule.table.oid {
        true => (rule.table.sql(), sql!("tableoid = {oid}::oid AND {condition}", oid = leaf.oid, condition)),
        false => (only(rule, leaf), condition.clone()),
    };
    let Some(pending) = pending(rule) else {
        let delete = sql!("DELETE FROM {table}\nWHERE {condition}", table, condition);
        let Some(archive) = &rule.change.archive else { return delete };
        return sql!(
            "WITH pgsweep_gone AS (\n{delete}\nRETURNING {columns}\n), pgsweep_kept AS (\n  {insert}\n)\nSELECT FROM pgsweep_gone",
            delete,
            columns = archive.columns,
            insert = archive.insert_from(&sql!("pgsweep_gone"))
        );
    };
    let assignments = rule.change.assignments.iter();
    let set = assignments.map(|set| sql!("{column} = {value}", column = Sql::ident(&set.column), value = set.value));
    // A trigger may undo the update. Such a row is not counted, or the job would never end.
    sql!(
        "WITH pgsweep_changed AS (\n  UPDATE {table} SET {set}\n  WHERE {condition}\n  RETURNING {pending} AS undone\n)\n\
         SELECT FROM pgsweep_changed WHERE NOT undone",
        table,
        set = Sql::list(set),
        condition,
        pending
    )
}

/// Locks those of the rows that no one else has locked. Parameters as in [`at_addresses`].
pub fn lock_addresses(rule: &Rule, leaf: &Leaf) -> Sql {
    let condition = addressed(rule);
    lock(rule, leaf, &condition, rule.batch_size, false)
}

/// Locks rows wherever they are now: by their keys if there is an index, or else on the pages of
/// the addresses `$1`, where an update usually leaves them. Keys are from `$2`.
pub fn lock_moved(rule: &Rule, leaf: &Leaf, limit: i64, wait: bool) -> Sql {
    let condition = match rule.indexed && !rule.key.is_empty() {
        true => searchable(rule, 2),
        false => sql!(
            "ctid = ANY (ARRAY(\n    SELECT format('(%s,%s)', page, slot)::tid\n    \
             FROM (SELECT DISTINCT (address::text::point)[0]::int8 AS page FROM unnest($1) address) pages,\n      \
             generate_series(1, current_setting('block_size')::int / 28) slot)) AND {condition}",
            condition = fenced(rule, 2)
        ),
    };
    lock(rule, leaf, &condition, limit, wait)
}

/// Returns the locked rows' addresses and keys.
fn lock(rule: &Rule, leaf: &Leaf, condition: &Sql, limit: i64, wait: bool) -> Sql {
    sql!(
        "WITH pgsweep_locked AS MATERIALIZED (\n  SELECT {columns} FROM {leaf}\n  WHERE {condition}\n  \
         LIMIT {limit} FOR {strength}{skip}\n)\n\
         SELECT coalesce(addresses, '{{}}'), array_remove({keys}, NULL) FROM (SELECT {arrays} FROM pgsweep_locked) locked",
        columns = address_and_key(rule),
        leaf = only(rule, leaf),
        condition,
        limit,
        strength = Sql::from(if rule.change.deletes() { "UPDATE" } else { "NO KEY UPDATE" }),
        skip = Sql::from(if wait { "" } else { " SKIP LOCKED" }),
        keys = key_literals(rule, &Sql::default()),
        arrays = aggregated(rule)
    )
}
