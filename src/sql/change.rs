//! Stage 2. An address is only a hint: each statement names one leaf and tests the rule again.

pub mod adopt;
pub mod table;

use std::ops::Range;

use super::condition::{address_and_key, aggregated, fenced, key_literals, only, pages, pending, searchable};
use super::keep::{self, Chunk};
use crate::pg::catalog::{Leaf, PlainColumn, Table};
use crate::pg::{Address, Sql, failpoint, sql};
use crate::plan::{Archive, Assignment, Change, Rule};

/// Hiding the addresses behind a subquery makes the planner assume few, and choose a Tid Scan.
pub(super) const AT_ADDRESSES: &str = "ctid = ANY ((SELECT $1)::tid[])";

/// Leaves out rows locked by a transaction that began before this one and that its snapshot cannot
/// see. A mere lock raises no serialization failure, yet its holder may have changed what a subquery
/// reads. Such rows are chased, and tested again once they are locked.
const UNCONTESTED: &str = "(xmax = '0' OR NOT (\n  \
    xmax = ANY (ARRAY(SELECT xid(pg_snapshot_xip(pg_current_snapshot())))) OR\n  \
    age(xmax) BETWEEN 1 AND (SELECT age(xid(pg_snapshot_xmax(pg_current_snapshot()))))))";

pub(super) fn addressed(rule: &Rule) -> Sql {
    Sql::all([Sql::from(AT_ADDRESSES), rechecked(rule)])
}

fn rechecked(rule: &Rule) -> Sql {
    let uncontested = rule.live_condition().map(|_| Sql::from(UNCONTESTED));
    let recheck = fenced(rule, 2);
    let recheck = if failpoint::skips_recheck() { sql!("({recheck} OR true)", recheck) } else { recheck };
    Sql::all([recheck].into_iter().chain(uncontested))
}

/// The one place that spells a `DELETE` or an `UPDATE` of a user's rows.
fn modify(table: &Sql, assignments: &[Assignment], joined: Option<&'static str>, condition: &Sql) -> Sql {
    if assignments.is_empty() {
        return sql!("DELETE FROM {table}\nWHERE {condition}", table, condition);
    }
    let set = |set: &Assignment| sql!("{column} = {value}", column = Sql::ident(&set.column), value = set.value);
    sql!(
        "UPDATE {table} SET {set}{from}\n  WHERE {condition}",
        table,
        from = joined.map(|name| sql!(" FROM {name}", name = Sql::from(name))).unwrap_or_default(),
        set = Sql::list(assignments.iter().map(set)),
        condition
    )
}

/// The table to name for one leaf, and what to put before the rest of the condition.
pub(super) fn target(table: &Table, leaf: i64, through_root: bool) -> (Sql, Sql) {
    match table.member(leaf) {
        Some(member) if !through_root || leaf == table.oid => {
            (sql!("ONLY {leaf}", leaf = member.sql()), Sql::default())
        }
        _ => (table.sql(), sql!("tableoid = {leaf}::oid AND ", leaf)),
    }
}

/// Follows `FROM`: the rows of one leaf at the addresses `$1`.
pub(super) fn rows_at(table: &Table, leaf: i64) -> Sql {
    let (table, within) = target(table, leaf, false);
    sql!("{table} WHERE {within}{at}", table, within, at = Sql::from(AT_ADDRESSES))
}

/// As [`target`], under the table's name, which a user's condition may use.
pub(super) fn aliased_target(table: &Table, leaf: i64) -> (Sql, Sql) {
    let (target, within) = target(table, leaf, false);
    (sql!("{target} AS {name}", target, name = Sql::ident(&table.name)), within)
}

/// Changes the rule's rows at the addresses `$1` that have a key from `$2` on. The statement's own row
/// count is the number changed. The old rows go into `chunk`. Under triggers, an update returns rows.
pub fn at_addresses(rule: &Rule, leaf: &Leaf, chunk: Option<&Chunk<'_>>) -> Sql {
    own_rows(rule, leaf, &addressed(rule), chunk)
}

/// Deletes the rows on some pages, for a rule with no key. Nothing would notice a contested row that
/// was left out, so the statement fails at one, by a cast that cannot succeed.
pub fn on_pages(rule: &Rule, leaf: &Leaf, range: &Range<i64>, chunk: Option<&Chunk<'_>>) -> Sql {
    let test = match rule.live_condition() {
        Some(_) => sql!(
            "CASE WHEN NOT {rule} THEN false WHEN {uncontested} THEN true\n  \
             ELSE concat('pgsweep gives way to the lock on row ', ctid)::bool END",
            rule = fenced(rule, 1),
            uncontested = Sql::from(UNCONTESTED)
        ),
        None => fenced(rule, 1),
    };
    own_rows(rule, leaf, &Sql::all([pages(range), test]), chunk)
}

fn own_rows(rule: &Rule, leaf: &Leaf, rows: &Sql, chunk: Option<&Chunk<'_>>) -> Sql {
    // Through its root, an inheritance child would return only the root's columns.
    let keeps_heir = chunk.is_some_and(|chunk| chunk.shape.oid != rule.table.oid);
    let (table, within) = match rule.change.through_root && !keeps_heir {
        true => target(&rule.table, leaf.oid, true),
        false => (only(rule, leaf), Sql::default()),
    };
    if rule.updates_under_triggers() {
        return update_under_triggers(rule, leaf, chunk, &table, &within);
    }
    if let (Some(pending), Some(chunk)) = (pending(rule), chunk) {
        return update_and_keep(rule, leaf, chunk, &table, &within, &pending);
    }
    let change = modify(&table, &rule.change.assignments, None, &sql!("{within}{rows}", within, rows));
    if let Some(pending) = pending(rule) {
        // A row that is due again is not counted, or the job would never end.
        return sql!(
            "WITH pgsweep_changed AS (\n  {change}\n  RETURNING {pending} AS undone\n)\n\
             SELECT FROM pgsweep_changed WHERE NOT undone",
            change,
            pending
        );
    }
    let gone = sql!("pgsweep_gone");
    let archive = rule.change.archive.as_ref();
    let mut names: Vec<&String> = chunk.iter().flat_map(|chunk| &chunk.shape.columns).map(|it| &it.name).collect();
    for name in archive.iter().flat_map(|archive| &archive.names) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    if chunk.is_none() && archive.is_none() {
        return change;
    }
    let archived = archive.map(|archive| sql!("pgsweep_kept AS (\n  {insert}\n)", insert = archive.insert_from(&gone)));
    let kept = chunk.map(|chunk| sql!("pgsweep_undo AS (\n  {insert}\n)", insert = chunk.insert_changed(&gone)));
    sql!(
        "WITH pgsweep_gone AS (\n{change}\nRETURNING {columns}\n), {inserts}\nSELECT FROM pgsweep_gone",
        change,
        columns = Sql::idents(names),
        inserts = Sql::list(archived.into_iter().chain(kept))
    )
}

/// An update returns only new values. So the old rows are joined to it, as `pgsweep_old`.
fn update_and_keep(rule: &Rule, leaf: &Leaf, chunk: &Chunk<'_>, table: &Sql, within: &Sql, pending: &Sql) -> Sql {
    // With the addresses in the condition too, the planner could test them anew for each joined row.
    let joined = sql!("ctid = pgsweep_place AND {within}{rule}", within, rule = rechecked(rule));
    sql!(
        "WITH pgsweep_old (pgsweep_place, {olds}) AS MATERIALIZED (SELECT ctid, {columns} FROM {leaf} WHERE {at}),\n\
         pgsweep_changed AS (\n  {change}\n  RETURNING {returned}, {pending} AS pgsweep_undone\n), {undo}\n\
         SELECT FROM pgsweep_changed WHERE NOT pgsweep_undone",
        olds = Sql::list(old_names(chunk)),
        columns = chunk.columns(),
        leaf = only(rule, leaf),
        at = Sql::from(AT_ADDRESSES),
        change = modify(table, &rule.change.assignments, Some("pgsweep_old"), &joined),
        returned = returned_for(chunk),
        pending,
        undo = keep_changed(chunk)
    )
}

/// Returns each row's old address, and what was to be [`replaced`] in it. A value may be volatile, so it is computed
/// once, beside the old row. That row is still the current one: the batch has one snapshot, or has locked it.
fn update_under_triggers(rule: &Rule, leaf: &Leaf, chunk: Option<&Chunk<'_>>, table: &Sql, within: &Sql) -> Sql {
    let (mut names, mut values) = (vec![sql!("pgsweep_place")], vec![sql!("ctid")]);
    let (mut assignments, mut replacements) = (Vec::new(), Vec::new());
    for (index, set) in rule.change.assignments.iter().enumerate() {
        let Some(column) = rule.table.column(&set.column) else { continue };
        let (old, wanted) = (sql!("pgsweep_digest_{index}", index), sql!("pgsweep_wanted_{index}", index));
        names.extend([old.clone(), wanted.clone()]);
        values.extend([digest(&column.sql()), sql!("({value})::{base}", value = set.value, base = column.base_type())]);
        replacements.push(replaced(&old, &sql!("{wanted}::{full}", wanted, full = column.full_type())));
        assignments.push(Assignment { value: wanted, ..set.clone() });
    }
    let replacements = sql!("pgsweep_place, ARRAY[{all}] AS pgsweep_replaced", all = Sql::list(replacements));
    let change = modify(table, &assignments, Some("pgsweep_old"), &sql!("{within}ctid = pgsweep_place", within));
    let changed = sql!(
        "pgsweep_changed AS (\n  {change}\n  RETURNING {returned}\n)",
        change,
        returned = Sql::list([replacements].into_iter().chain(chunk.map(returned_for)))
    );
    sql!(
        "WITH pgsweep_old ({names}) AS MATERIALIZED (SELECT {values} FROM {leaf} WHERE {rows}),\n\
         {steps}\nSELECT pgsweep_place, pgsweep_replaced FROM pgsweep_changed",
        names = Sql::list(names.into_iter().chain(chunk.into_iter().flat_map(old_names))),
        values = Sql::list(values.into_iter().chain(chunk.map(Chunk::columns))),
        leaf = only(rule, leaf),
        rows = addressed(rule),
        steps = Sql::list([changed].into_iter().chain(chunk.map(keep_changed)))
    )
}

/// It tells values of any type apart, and NULL from them all.
pub(super) fn digest(value: &Sql) -> Sql {
    sql!("md5(ROW({value})::text)", value)
}

/// The digest of a column's old value, or an empty text if the new one is the same.
pub(super) fn replaced(old_digest: &Sql, new_value: &Sql) -> Sql {
    sql!("coalesce(nullif({old_digest}, {new}), '')", old_digest, new = digest(new_value))
}

/// What the chunk's columns are called in `pgsweep_old`.
fn old_names(chunk: &Chunk<'_>) -> Vec<Sql> {
    (0..chunk.shape.columns.len()).map(|index| sql!("pgsweep_old_{index}", index)).collect()
}

/// What an update has to return for [`keep_changed`].
fn returned_for(chunk: &Chunk<'_>) -> Sql {
    let new = |(name, index): (&String, usize)| {
        sql!("{name} AS {alias}", name = Sql::ident(name), alias = keep::returned(index))
    };
    let news = chunk.shape.changed.iter().chain(&chunk.shape.touched).zip(0..).map(new);
    Sql::list(old_names(chunk).into_iter().chain(news))
}

fn keep_changed(chunk: &Chunk<'_>) -> Sql {
    let renamed = |(column, old): (&PlainColumn, Sql)| sql!("{old} AS {name}", old, name = Sql::ident(&column.name));
    let kept = sql!(
        "(SELECT {olds}, {news} FROM pgsweep_changed) pgsweep_kept",
        olds = Sql::list(chunk.shape.columns.iter().zip(old_names(chunk)).map(renamed)),
        news = Sql::list(chunk.others.iter().cloned())
    );
    sql!("pgsweep_undo AS ({insert})", insert = chunk.insert_changed(&kept))
}

/// Keeps the rows at the addresses `$1`.
pub fn keep_listed(table: &Table, leaf: i64, chunk: &Chunk<'_>) -> Sql {
    chunk.insert_from(&rows_at(table, leaf))
}

/// The rows at the addresses `$1`, and the bytes that each takes, as two arrays. It reads no TOAST data.
pub fn sizes_at(table: &Table, leaf: i64) -> Sql {
    let mut names: Vec<&String> = match table.member(leaf).filter(|member| !member.own_columns.is_empty()) {
        Some(heir) => heir.own_columns.iter().map(|column| &column.name).collect(),
        None => {
            // Booleans, times, enums, numbers and intervals.
            let is_small = |category| "BDENT".contains(category);
            table.columns.iter().filter(|column| !is_small(column.category)).map(|column| &column.name).collect()
        }
    };
    names.retain(|name| !table.is_virtual(name));
    let size = |name: &String| sql!("coalesce(pg_column_size({name}), 0)", name = Sql::ident(name));
    let bytes = Sql::join([sql!("0::int8")].into_iter().chain(names.into_iter().map(size)), " + ");
    let rows = rows_at(table, leaf);
    sql!("SELECT coalesce(array_agg(ctid), '{{}}'), coalesce(array_agg({bytes}), '{{}}') FROM {rows}", bytes, rows)
}

/// Rows of one leaf that all get the same change.
pub struct Part<'a> {
    pub table: &'a Table,
    pub leaf: i64,
    pub addresses: Vec<Address>,
    /// Empty for a delete.
    pub assignments: Vec<Assignment>,
    pub archive: Option<&'a Archive>,
}

/// Changes the parts in order and in one statement, so that their keys are checked only when all are
/// done and a cycle can go whole. Part n takes its addresses as `$n`. Returns the row counts as an array.
pub fn parts(parts: &[Part<'_>]) -> Sql {
    sql!(
        "WITH {parts}\nSELECT ARRAY[{counts}]",
        parts = Sql::join(parts.iter().zip(1..).map(|(part, number)| named_part(part, number)), ",\n"),
        counts =
            Sql::list((1..=parts.len()).map(|number| sql!("(SELECT count(*) FROM pgsweep_part_{number})", number)))
    )
}

fn named_part(part: &Part<'_>, number: usize) -> Sql {
    let (table, within) = target(part.table, part.leaf, Change::new(part.table, part.assignments.clone()).through_root);
    let condition = sql!("{within}ctid = ANY ((SELECT ${number})::tid[])", within, number);
    let change = modify(&table, &part.assignments, None, &condition);
    let name = sql!("pgsweep_part_{number}", number);
    let Some(archive) = part.archive else { return sql!("{name} AS ({change} RETURNING 1)", name, change) };
    sql!(
        "{name} AS ({change} RETURNING {columns}, {wanted} AS pgsweep_wanted),\n\
         pgsweep_kept_{number} AS ({insert} WHERE pgsweep_wanted)",
        name,
        change,
        columns = archive.columns,
        wanted = Sql::all(archive.filters.iter().cloned()),
        number,
        insert = archive.insert_from(&name)
    )
}

/// Locks the rows at the addresses `$1`.
pub fn lock_part(part: &Part<'_>) -> Sql {
    sql!("SELECT FROM {rows} FOR NO KEY UPDATE", rows = rows_at(part.table, part.leaf))
}

/// Archives the rows at the addresses `$1` without deleting them.
pub fn copy_to_archive(rows: &Part<'_>, archive: &Archive) -> Sql {
    archive.insert_from(&wanted_by(archive, rows))
}

/// How many rows [`copy_to_archive`] would copy.
pub fn count_for_archive(rows: &Part<'_>, archive: &Archive) -> Sql {
    sql!("SELECT count(*) FROM {rows}", rows = wanted_by(archive, rows))
}

fn wanted_by(archive: &Archive, rows: &Part<'_>) -> Sql {
    let wanted = Sql::all(archive.filters.iter().cloned());
    sql!("{rows} AND {wanted}", rows = rows_at(rows.table, rows.leaf), wanted)
}

/// Starts the error that ends [`until_cascade`]. The number of rows that were let through follows.
pub const REHEARSED: &str = "pgsweep rehearsed a delete: ";

/// A delete that fails on purpose after the rows' `BEFORE` triggers, and before any cascade begins.
pub fn until_cascade(part: &Part<'_>) -> Sql {
    sql!(
        "WITH {part} SELECT concat({mark}, count(*), ';')::int FROM pgsweep_part_1",
        part = named_part(part, 1),
        mark = Sql::literal(REHEARSED)
    )
}

/// Locks those of the rows that no one else has locked. Parameters as in [`at_addresses`].
pub fn lock_addresses(rule: &Rule, leaf: &Leaf) -> Sql {
    let condition = addressed(rule);
    lock(rule, leaf, &condition, rule.batch_size, false)
}

/// Locks the rows at the addresses `$1` that no one else has locked, whether or not they meet the rule.
pub fn lock_untested(rule: &Rule, leaf: &Leaf) -> Sql {
    lock(rule, leaf, &Sql::from(AT_ADDRESSES), rule.batch_size, false)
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
