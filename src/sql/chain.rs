//! Rows of a rule that hold each other, through a `NO ACTION` or `RESTRICT` key to their own table.

use super::change::addressed;
use super::condition::{aggregated, fenced, key_names, named_key, only};
use super::crawl::stage;
use crate::pg::catalog::Leaf;
use crate::pg::{Sql, sql};
use crate::plan::{Rule, SelfReference};

/// Among the rule's rows at some addresses: those that a row elsewhere holds, and two arrays that line up,
/// of holders and the rows that they hold. Parameters are those of the rule's change.
pub fn holds(rule: &Rule, leaf: &Leaf, key: &SelfReference) -> Sql {
    sql!(
        "WITH own AS MATERIALIZED (SELECT ctid AS pgsweep_address, {columns} FROM {rows} WHERE {addressed})\n\
         SELECT ARRAY(SELECT pgsweep_address FROM own held WHERE EXISTS (\n  \
           SELECT FROM {table} holder WHERE {refers}\n  \
           AND (holder.tableoid <> {leaf}::oid OR holder.ctid NOT IN (SELECT pgsweep_address FROM own)))),\n  \
           coalesce(array_agg(holder.pgsweep_address), '{{}}'), coalesce(array_agg(held.pgsweep_address), '{{}}')\n\
         FROM own holder JOIN own held ON {refers}",
        columns = columns(std::slice::from_ref(key)),
        rows = only(rule, leaf),
        addressed = addressed(rule),
        table = rule.table.without_heirs(),
        leaf = leaf.oid,
        refers = refers(key, &sql!("held"))
    )
}

/// Stages up to `limit` of the rule's rows that some rows of `leaf` hold, nearest first. It takes the job
/// as `$1`, its keys from `$2`, and the holders' addresses after those.
pub fn stage_held(rule: &Rule, leaf: &Leaf, limit: i64) -> Sql {
    let name = Sql::ident(&rule.table.name);
    let columns = columns(&rule.self_references);
    let key: Vec<Sql> = key_names(rule.key.len()).collect();
    let found = sql!(
        "WITH RECURSIVE pgsweep_chain AS (\n    \
           SELECT tableoid::int8 AS pgsweep_leaf, {row}, {columns} FROM ONLY {leaf} WHERE ctid = ANY ((SELECT ${number})::tid[])\n    \
           UNION SELECT held.* FROM pgsweep_chain holder, LATERAL (\n      \
             SELECT tableoid::int8, {row}, {columns} FROM {table} WHERE ({refers}) AND {condition} OFFSET 0) held)\n  \
         SELECT pgsweep_leaf AS leaf, {arrays} FROM (\n    \
           SELECT *, row_number() OVER () AS pgsweep_position FROM (SELECT {kept} FROM pgsweep_chain\n    \
           WHERE pgsweep_leaf <> {oid} OR pgsweep_address NOT IN (SELECT unnest(${number})) LIMIT {limit}) nearest\n    \
           ORDER BY 1, pgsweep_position) sorted GROUP BY 1",
        row = Sql::list([sql!("ctid AS pgsweep_address")].into_iter().chain(named_key(rule))),
        columns,
        leaf = leaf.sql(),
        number = rule.key.len() + 2,
        table = rule.table.without_heirs(),
        refers = Sql::join(rule.self_references.iter().map(|key| refers(key, &name)), " OR "),
        condition = fenced(&Rule { joins: false, ..rule.clone() }, 2),
        arrays = aggregated(rule),
        kept = Sql::list([sql!("pgsweep_leaf, pgsweep_address AS address")].into_iter().chain(key)),
        oid = leaf.oid,
        limit
    );
    stage(rule, &found)
}

/// Whether the row `holder` refers to the row `held`.
fn refers(key: &SelfReference, held: &Sql) -> Sql {
    Sql::all(key.pairs.iter().map(|(own, referenced)| {
        sql!(
            "{held}.{referenced} {equals} holder.{own}",
            held,
            referenced = referenced.sql(),
            equals = referenced.equals(),
            own = own.sql()
        )
    }))
}

fn columns(keys: &[SelfReference]) -> Sql {
    let pairs = keys.iter().flat_map(|key| &key.pairs);
    let names: std::collections::BTreeSet<&String> = pairs.flat_map(|(own, other)| [&own.name, &other.name]).collect();
    Sql::idents(names)
}
