//! A rule's condition. Keys are parameters, one array per column, numbered from `first`.

use crate::pg::catalog::{Column, Leaf};
use crate::pg::{Sql, sql};
use crate::plan::{Age, KeyColumn, Ranking, Rule};

/// For the planner to find rows by.
pub fn searchable(rule: &Rule, first: usize) -> Sql {
    let key = match rule.key.as_slice() {
        [] => None,
        [only] => Some(any(&only.sql(), only, first)),
        several => Some(sql!(
            "EXISTS (SELECT FROM {keys} WHERE {equal})",
            keys = key_table(several, first, false),
            equal = key_equality(&Sql::ident(&rule.table.name), several)
        )),
    };
    Sql::all(key.into_iter().chain(filters(rule)))
}

/// For testing rows that were found by address. It is hidden from the planner, which would
/// otherwise prefer an index to the addresses, and spend time estimating each key.
pub fn fenced(rule: &Rule, first: usize) -> Sql {
    if rule.joins {
        return searchable(rule, first);
    }
    // `= ANY` and `IN` are hashed only when both sides have one type.
    let same_type = |column: &KeyColumn| sql!("{name}::{element}", name = column.sql(), element = column.element);
    // A row comparison has one operator for all columns, so citext cannot bring its own.
    let folded = |column: &KeyColumn, value: Sql| {
        if column.case_insensitive { sql!("lower({value}::text)", value) } else { value }
    };
    let key = match rule.key.as_slice() {
        [] => None,
        [only] => Some(any(&same_type(only), only, first)),
        several => Some(sql!(
            "({own}) IN (SELECT {theirs} FROM {keys})",
            own = Sql::list(several.iter().map(|column| folded(column, same_type(column)))),
            theirs = Sql::list(several.iter().zip(key_names(several.len())).map(|(column, name)| folded(column, name))),
            keys = key_table(several, first, false)
        )),
    };
    Sql::all(key.into_iter().chain(filters(rule))).fenced()
}

/// The rule with `test` of each key column in place of its key parameters.
pub fn with_key_test(rule: &Rule, test: impl Fn(&KeyColumn) -> Sql) -> Rule {
    Rule { key: Vec::new(), filters: rule.key.iter().map(test).chain(rule.filters.clone()).collect(), ..rule.clone() }
}

pub fn with_any_key(rule: &Rule) -> Rule {
    with_key_test(rule, |column| sql!("{name} IS NOT NULL", name = column.sql()))
}

/// Only the part that an update makes false.
pub fn pending(rule: &Rule) -> Option<Sql> {
    let tests = rule.change.assignments.iter().map(|assignment| assignment.pending.clone());
    (!rule.change.deletes()).then(|| sql!("({any})", any = Sql::join(tests, " OR ")))
}

fn filters(rule: &Rule) -> impl Iterator<Item = Sql> {
    let outranked = rule.ranking.as_ref().map(|ranking| Sql::all([has_rank(ranking), outranked(rule, ranking)]));
    rule.filters.iter().cloned().chain(pending(rule)).chain(rule.unreferenced.clone()).chain(outranked)
}

/// True of a row that has enough newer ones. It stands wherever there are no witnesses.
fn outranked(rule: &Rule, ranking: &Ranking) -> Sql {
    let own = |column: &Column| sql!("{table}.{name}", table = Sql::ident(&rule.table.name), name = column.sql());
    let other = |column: &Column| sql!("pgsweep_newer.{name}", name = column.sql());
    let equal = |column: &Column| {
        sql!("{other} {equals} {own}", other = other(column), equals = column.equals(), own = own(column))
    };
    let alike = |column: &Column| {
        sql!(
            "({equal} OR {other} IS NULL AND {own} IS NULL)",
            equal = equal(column),
            other = other(column),
            own = own(column)
        )
    };
    let has_newer = |same_group: Sql| {
        sql!(
            "EXISTS (SELECT FROM (SELECT {columns} FROM {table} WHERE {scope}) pgsweep_newer\n    \
             WHERE {same_group} AND ({theirs}) > ({ours}) ORDER BY {by} DESC OFFSET {others})",
            columns = Sql::list(ranking.per.iter().chain(ranking.order()).map(Column::sql)),
            table = rule.table.sql(),
            scope = ranked_rows(ranking),
            same_group,
            theirs = Sql::list(ranking.order().map(other)),
            ours = Sql::list(ranking.order().map(own)),
            by = other(&ranking.by),
            others = ranking.kept - 1
        )
    };
    let usual = has_newer(Sql::all(ranking.per.iter().map(equal)));
    let nullable: Vec<Sql> = ranking.per.iter().filter(|column| !column.not_null).map(own).collect();
    if nullable.is_empty() {
        return usual;
    }
    // Only the first form can read an index in order.
    sql!(
        "CASE WHEN num_nulls({nullable}) = 0 THEN {usual} ELSE {with_nulls} END",
        nullable = Sql::list(nullable),
        usual,
        with_nulls = has_newer(Sql::all(ranking.per.iter().map(alike)))
    )
}

/// True of the rows that `keep_newest` ranks.
pub fn ranked_rows(ranking: &Ranking) -> Sql {
    Sql::all([has_rank(ranking)].into_iter().chain(ranking.scope.clone()))
}

/// Like NULL, a value that stands for "not yet" is neither older nor newer than any.
fn has_rank(ranking: &Ranking) -> Sql {
    let by = ranking.by.sql();
    match Age::not_yet(&ranking.by) {
        // NaN sorts above every number.
        not_yet if ["float4", "float8", "numeric"].contains(&ranking.by.type_name.as_str()) => {
            let is_set = not_yet.map(|not_yet| sql!("NOT {not_yet}", not_yet));
            Sql::all(is_set.into_iter().chain([sql!("{by} < 'Infinity'", by)]))
        }
        Some(not_yet) if ranking.by.category == 'D' => sql!("NOT {not_yet} AND {by} < '9999-01-01'", not_yet, by),
        Some(not_yet) => sql!("NOT {not_yet}", not_yet),
        None if ranking.by.type_name == "uuid" => sql!("{by} <> '00000000-0000-0000-0000-000000000000'", by),
        None => sql!("{by} IS NOT NULL", by),
    }
}

fn any(value: &Sql, column: &KeyColumn, number: usize) -> Sql {
    sql!(
        "{value} {equals} ANY (${number}::{element}[])",
        value,
        equals = column.equals,
        number,
        element = column.element
    )
}

pub fn key_names(width: usize) -> impl Iterator<Item = Sql> {
    (1..=width).map(|number| sql!("pgsweep_key_{number}", number))
}

/// The parameters from number `first` on, each as an array of one column's type.
pub fn key_arrays(key: &[KeyColumn], first: usize) -> impl Iterator<Item = Sql> {
    key.iter().zip(first..).map(|(column, number)| sql!("${number}::{element}[]", number, element = column.element))
}

/// The keys as rows, with their `position` from 1 if `numbered`.
pub fn key_table(key: &[KeyColumn], first: usize, numbered: bool) -> Sql {
    sql!(
        "unnest({arrays}){ordinality} AS pgsweep_keys ({names})",
        arrays = Sql::list(key_arrays(key, first)),
        ordinality = Sql::from(if numbered { " WITH ORDINALITY" } else { "" }),
        names = Sql::list(key_names(key.len()).chain(numbered.then(|| sql!("pgsweep_position"))))
    )
}

pub fn key_equality(table: &Sql, key: &[KeyColumn]) -> Sql {
    let equal = |(column, name): (&KeyColumn, Sql)| {
        sql!("{table}.{own} {equals} {name}", table, own = column.sql(), equals = column.equals, name)
    };
    Sql::all(key.iter().zip(key_names(key.len())).map(equal))
}

/// One leaf, under the name of the rule's table, which a `where` may use.
pub fn only(rule: &Rule, leaf: &Leaf) -> Sql {
    match leaf.oid == rule.table.oid {
        true => sql!("ONLY {leaf}", leaf = leaf.sql()),
        false => sql!("ONLY {leaf} AS {name}", leaf = leaf.sql(), name = Sql::ident(&rule.table.name)),
    }
}

pub fn pages(range: &std::ops::Range<i64>) -> Sql {
    sql!("ctid >= '({start},0)' AND ctid < '({end},0)'", start = range.start, end = range.end)
}

/// `FROM` and `WHERE` for the rule's rows on some pages.
pub fn on_pages(rule: &Rule, leaf: &Leaf, range: &std::ops::Range<i64>, first: usize) -> Sql {
    let (name, condition) = (Sql::ident(&rule.table.name), fenced(rule, first));
    let pages = pages(range);
    let leaf = only(rule, leaf);
    match rule.joins {
        // OFFSET keeps the planner from trading the page range for an index.
        true => sql!(
            "FROM (SELECT ctid, tableoid, xmin, * FROM {leaf} WHERE {pages} OFFSET 0) {name}\n    WHERE {condition}",
            leaf,
            pages,
            name,
            condition
        ),
        false => sql!("FROM {leaf}\n    WHERE {pages} AND {condition}", leaf, pages, condition),
    }
}

/// A row's address and key, for [`aggregated`].
pub fn address_and_key(rule: &Rule) -> Sql {
    Sql::list([sql!("ctid AS address")].into_iter().chain(named_key(rule)))
}

pub fn named_key(rule: &Rule) -> impl Iterator<Item = Sql> {
    let named = rule.key.iter().zip(key_names(rule.key.len()));
    named.map(|(column, name)| sql!("{own}::{element} AS {name}", own = column.sql(), element = column.element, name))
}

/// Addresses and keys as arrays that line up.
pub fn aggregated(rule: &Rule) -> Sql {
    Sql::list([sql!("array_agg(address) AS addresses")].into_iter().chain(aggregated_keys(rule)))
}

pub fn aggregated_keys(rule: &Rule) -> impl Iterator<Item = Sql> {
    key_names(rule.key.len()).map(|name| sql!("array_agg({name}) AS {name}", name))
}

/// The aggregated keys in their stored form, cut by `slice`.
pub fn key_literals(rule: &Rule, slice: &Sql) -> Sql {
    let literals = key_names(rule.key.len()).map(|name| sql!("{name}{slice}::text", name, slice));
    sql!("ARRAY[{literals}]::text[]", literals = Sql::list(literals))
}

/// True of a row version that the transaction `xid`, or a later one, wrote.
pub fn written_since(xid: i64) -> Sql {
    sql!("age(xmin) <= age('{xid}'::xid)", xid = xid & i64::from(u32::MAX))
}

/// The rule for the rows that fail the condition of `rule`.
pub fn unmatched(rule: &Rule) -> Rule {
    rule.without_condition()
        .narrowed(sql!("({condition}) IS NOT TRUE", condition = Sql::all(rule.filters.iter().cloned())))
}

/// A tree's rule that spares a root which does not meet the condition, if it may be another row with the same key: it
/// has been written since the transaction `written`, or its partition has come since `attached`.
pub fn sparing_changed_roots(rule: &Rule, written: Option<i64>, attached: i64) -> Rule {
    let in_new_partition = (rule.table.members.len() > 1).then(|| {
        sql!(
            "tableoid IN (WITH RECURSIVE pgsweep_new (oid) AS (SELECT inhrelid FROM pg_catalog.pg_inherits WHERE {is_new} \
               UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN pgsweep_new ON inhparent = oid) TABLE pgsweep_new)",
            is_new = written_since(attached)
        )
    });
    let signs: Vec<Sql> = written.map(written_since).into_iter().chain(in_new_partition).collect();
    if signs.is_empty() {
        return rule.clone();
    }
    let Rule { filters, sources, source_stamps, .. } = rule.chooser().clone();
    let (is_new, meets) = (Sql::join(signs, " OR "), Sql::all(filters));
    Rule {
        sources,
        source_stamps,
        ..rule.narrowed(sql!("CASE WHEN {is_new} THEN {meets} ELSE true END", is_new, meets))
    }
}
