//! A trigger or rule that uses another table of its cascade ties the two: if their rows went in separate statements,
//! it would see another state than under a plain `DELETE`. So the row above both goes whole. Two triggers of which one
//! uses what the other writes tie their tables in the same way.

use std::collections::{BTreeMap, BTreeSet};

use super::cascade::{Cascade, Edge, Level};
use super::rule::Rule;
use super::schemas::Schema;
use crate::pg::catalog::{Event, TriggerCode};

/// Fills in the `ties` of the cascade below `rule`.
pub fn add(cascade: Cascade, rule: &Rule, schemas: &BTreeMap<String, Schema>) -> Cascade {
    let mut ties = BTreeMap::new();
    for (own, level) in cascade.levels.iter().enumerate() {
        let all = schemas.get(&level.database).map_or(&[][..], |schema| &schema.trigger_code);
        for code in all.iter().filter(|code| fires(&cascade, own, code)) {
            for (levels, used) in tied_by(&cascade, rule, own, code, all) {
                let cause = format!("{} on {} may use {used}", code.name, level.table.label());
                for above in levels {
                    ties.entry(above).or_insert_with(|| cause.clone());
                }
            }
        }
    }
    for (level, cause) in
        nulled_from_below(&cascade, rule, schemas).into_iter().chain(read_by_defaults(&cascade, schemas))
    {
        ties.entry(level).or_insert(cause);
    }
    Cascade { ties, ..cascade }
}

/// Each thing that `code` on the level `own` uses, after the levels whose rows go whole because of it.
fn tied_by(
    cascade: &Cascade,
    rule: &Rule,
    own: usize,
    code: &TriggerCode,
    all: &[TriggerCode],
) -> Vec<(Vec<usize>, String)> {
    let label = |level: usize| cascade.levels[level].table.label();
    let mut found = Vec::new();
    for other in in_same_database(cascade, own) {
        let Level { table, changed, .. } = &cascade.levels[other];
        if *changed && !table.overlaps(&cascade.levels[own].table) && code.uses.overlap(table) {
            let leaves_trace = code.reads.overlap(table) || is_count_seen(cascade, rule, other, code, all);
            found.push((above_both(cascade, own, other, leaves_trace), label(other)));
        }
    }
    for other in referred_to(cascade, own, code) {
        found.push((above_either(cascade, own, other), format!("a key to {}", label(other))));
    }
    for (other, writer) in writers(cascade, own, code, all) {
        found.push((above_either(cascade, own, other), format!("what {} on {} writes", writer.name, label(other))));
    }
    if code.summarises {
        found.push((ways_to(cascade, own).into_keys().collect(), "all of a statement's rows at once".to_owned()));
    }
    if code.tests_depth {
        found.push((parents(cascade, own, code.event), "pg_trigger_depth() or PG_CONTEXT".to_owned()));
    }
    found
}

/// The levels that a row which `code` writes may refer to by a key that blocks. PostgreSQL looks there to check it.
fn referred_to(cascade: &Cascade, own: usize, code: &TriggerCode) -> Vec<usize> {
    let is_written = |edge: &Edge| {
        edge.blocks() && edge.declared.is_some() && code.writes.overlap(&cascade.levels[edge.child].table)
    };
    in_same_database(cascade, own).filter(|&level| cascade.edges_of(level).any(is_written)).collect()
}

/// The cascade's triggers and rules that leave something for `code` to find, each with its level.
fn writers<'a>(
    cascade: &Cascade,
    own: usize,
    code: &TriggerCode,
    all: &'a [TriggerCode],
) -> Vec<(usize, &'a TriggerCode)> {
    let mut found = Vec::new();
    for writer in all.iter().filter(|writer| writer.affects(code)) {
        let levels = in_same_database(cascade, own).filter(|&level| fires(cascade, level, writer));
        found.extend(levels.map(|level| (level, writer)));
    }
    found
}

/// A column with no key whose rows would be gone before a trigger or rule could use them, and that code in words.
/// Under a real key they would go in its statement, but only PostgreSQL can take them in between.
pub fn keyless_in_sight<'c>(cascade: &'c Cascade, schemas: &BTreeMap<String, Schema>) -> Option<(&'c Edge, String)> {
    let mut seeing = cascade.levels.iter().enumerate().filter(|(_, level)| level.doomed && level.table.sees_children());
    seeing.find_map(|(own, level)| {
        let all = &schemas.get(&level.database)?.trigger_code;
        let mut fired = all.iter().filter(|code| code.event == Event::Delete && fires(cascade, own, code));
        let followed: Vec<&Edge> = edges_below(cascade, own).filter(|edge| edge.keyless && edge.deletes()).collect();
        fired.find_map(|code| {
            let is_used = |edge: &Edge| !edge.blocks() && code.depends_on.overlap(&cascade.levels[edge.child].table);
            let edge = followed.iter().find(|edge| is_used(edge) || edges_below(cascade, edge.child).any(is_used))?;
            Some((*edge, format!("{} on {}", code.name, level.table.label())))
        })
    })
}

/// The edges that a delete from the level sets off, at any depth, short of links.
fn edges_below(cascade: &Cascade, top: usize) -> impl Iterator<Item = &Edge> {
    let (mut reached, mut unvisited) = (BTreeSet::from([top]), vec![top]);
    while let Some(level) = unvisited.pop() {
        let children = cascade.edges_of(level).filter(|edge| edge.deletes() && !edge.is_link()).map(|edge| edge.child);
        unvisited.extend(children.filter(|&child| reached.insert(child)));
    }
    reached.into_iter().flat_map(|level| cascade.edges_of(level)).filter(|edge| !edge.is_link())
}

fn in_same_database(cascade: &Cascade, own: usize) -> impl Iterator<Item = usize> {
    (0..cascade.levels.len()).filter(move |&level| cascade.levels[level].database == cascade.levels[own].database)
}

/// The levels whose rows go whole if the order of two levels matters. They may be one, whose rows can be below each other.
fn above_either(cascade: &Cascade, own: usize, other: usize) -> Vec<usize> {
    if own == other {
        return ways_to(cascade, own).into_keys().filter(|&level| level == own).collect();
    }
    above_both(cascade, own, other, true)
}

/// The levels in whose rows a key would set a column as their descendants go, ahead of whatever reads it.
fn nulled_from_below(cascade: &Cascade, rule: &Rule, schemas: &BTreeMap<String, Schema>) -> Vec<(usize, String)> {
    let mut found = Vec::new();
    for (below, level) in cascade.levels.iter().enumerate() {
        let all = schemas.get(&level.database).map_or(&[][..], |schema| &schema.trigger_code);
        for edge in cascade.edges_of(below).filter(|edge| edge.is_native() && edge.child != below) {
            let set = edge.assignments().iter().map(|set| &set.column);
            let cuts_loose = attaching(cascade, edge.child).any(|name| set.clone().any(|set| set == name));
            let is_noticed = |code: &TriggerCode| {
                code.event == Event::Update && code.is_on(&cascade.levels[edge.child].table) && !code.writes.is_empty()
            };
            let matters = cuts_loose || all.iter().any(is_noticed) || is_read(cascade, rule, edge.child, all, set);
            if matters && ways_to(cascade, below).contains_key(&edge.child) {
                found.push((edge.child, format!("the key {} would change it first", edge.name)));
            }
        }
    }
    found
}

/// The levels above both a `SET DEFAULT` key and a table that its default reads.
fn read_by_defaults(cascade: &Cascade, schemas: &BTreeMap<String, Schema>) -> Vec<(usize, String)> {
    let mut found = Vec::new();
    for edge in cascade.edges.iter().filter(|edge| edge.is_native()) {
        let Level { database, table, .. } = &cascade.levels[edge.child];
        let sources = schemas.get(database).and_then(|it| it.default_sources.get(&(table.oid, edge.name.clone())));
        let Some(sources) = sources else { continue };
        for other in in_same_database(cascade, edge.child) {
            let Level { table, changed, .. } = &cascade.levels[other];
            if *changed && sources.overlap(table) {
                let cause = format!("the default that {} sets may read {}", edge.name, table.label());
                found.extend(above_either(cascade, edge.child, other).into_iter().map(|above| (above, cause.clone())));
            }
        }
    }
    found
}

/// The columns by which the level's rows are doomed. A row in which one changes would be left behind.
fn attaching(cascade: &Cascade, level: usize) -> impl Iterator<Item = &String> {
    cascade.edges.iter().filter(move |edge| edge.child == level && edge.deletes()).flat_map(|edge| &edge.columns)
}

/// Whether a column that `counter` may set in the level's row dooms that, is read when it goes, or is passed on by an
/// `ON UPDATE` action.
fn is_count_seen(cascade: &Cascade, rule: &Rule, level: usize, counter: &TriggerCode, all: &[TriggerCode]) -> bool {
    let Level { table, carried, .. } = &cascade.levels[level];
    let counted = table.columns.iter().filter(|column| column.generated || counter.may_name(&column.name));
    let on_update = all.iter().filter(|code| code.event == Event::Update && code.is_on(table));
    let is_set = |name: &String| {
        counter.sets(name)
            || table.column(name).is_some_and(|column| column.generated)
            || on_update.clone().any(|code| code.assigns_new(name))
    };
    let passed_on = table.members.iter().flat_map(|member| &member.cascading_columns);
    passed_on.chain(attaching(cascade, level)).any(is_set)
        || is_read(cascade, rule, level, all, counted.map(|column| &column.name).filter(|name| !carried.contains(name)))
}

/// Whether a trigger or an archive reads one of these columns when the level's row goes.
fn is_read<'a>(
    cascade: &Cascade,
    rule: &Rule,
    level: usize,
    all: &[TriggerCode],
    mut columns: impl Iterator<Item = &'a String>,
) -> bool {
    let ways_in = cascade.edges.iter().filter(|edge| edge.child == level);
    let own_archive = rule.change.archive.as_ref().filter(|_| level == 0);
    let archives: Vec<_> = ways_in.filter_map(|edge| edge.archive.as_ref()).chain(own_archive).collect();
    let readers: Vec<_> =
        all.iter().filter(|code| code.event == Event::Delete && fires(cascade, level, code)).collect();
    columns.any(|name| {
        archives.iter().any(|archive| archive.names.contains(name))
            || readers.iter().any(|code| code.may_read_old(name))
    })
}

/// The levels whose own keys make `event` happen to `child`. A cascade has the same trigger depth however far it goes.
fn parents(cascade: &Cascade, child: usize, event: Event) -> Vec<usize> {
    let leads_there = |edge: &Edge| edge.child == child && edge.is_native() && edge.event() == event;
    (0..cascade.levels.len()).filter(|&level| cascade.edges_of(level).any(leads_there)).collect()
}

fn fires(cascade: &Cascade, level: usize, code: &TriggerCode) -> bool {
    let mut ways_in = cascade.edges.iter().filter(|edge| edge.child == level && !edge.blocks());
    code.is_on(&cascade.levels[level].table)
        && ((level == 0 && code.event == Event::Delete) || ways_in.any(|edge| edge.event() == code.event))
}

/// The levels whose rows go whole if code on the level `own` uses the level `other`.
fn above_both(cascade: &Cascade, own: usize, other: usize, leaves_trace: bool) -> Vec<usize> {
    let (to_own, to_other) = (ways_to(cascade, own), ways_to(cascade, other));
    let mut levels = Vec::new();
    if to_other.contains_key(&own) {
        levels.push(own);
    }
    if to_own.contains_key(&other) {
        // What a counter does to a row that goes afterwards usually leaves no trace.
        levels.extend(leaves_trace.then_some(other));
    } else if levels.is_empty() {
        let ways_part =
            |level: &usize| to_other.get(level).is_some_and(|edges| edges.union(&to_own[level]).count() > 1);
        levels.extend(to_own.keys().copied().filter(ways_part));
    }
    levels
}

/// The levels from which PostgreSQL's own cascade reaches `target`, each with its edges that lead there.
fn ways_to(cascade: &Cascade, target: usize) -> BTreeMap<usize, BTreeSet<usize>> {
    let mut ways = BTreeMap::<usize, BTreeSet<usize>>::new();
    let mut unvisited = vec![target];
    while let Some(child) = unvisited.pop() {
        let leads_there = |edge: &Edge| edge.child == child && edge.is_native() && (edge.deletes() || child == target);
        for (index, level) in cascade.levels.iter().enumerate() {
            for &edge in level.edges.iter().filter(|&&edge| leads_there(&cascade.edges[edge])) {
                unvisited.extend((!ways.contains_key(&index)).then_some(index));
                ways.entry(index).or_default().insert(edge);
            }
        }
    }
    ways
}
