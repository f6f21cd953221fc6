//! A trigger or rule that uses another table of its cascade ties the two: if their rows went in separate statements,
//! it would see another state than under a plain `DELETE`. So the row above both goes whole.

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
            let mut tie = |levels: Vec<usize>, used: &str| {
                for above in levels {
                    ties.entry(above)
                        .or_insert_with(|| format!("{} on {} may use {used}", code.name, level.table.label()));
                }
            };
            for (other, used) in cascade.levels.iter().enumerate() {
                let is_another = used.changed && used.database == level.database && !used.table.overlaps(&level.table);
                if is_another && code.uses.overlap(&used.table) {
                    let leaves_trace =
                        code.reads.overlap(&used.table) || is_count_seen(&cascade, rule, other, code, all);
                    tie(above_both(&cascade, own, other, leaves_trace), &used.table.label());
                }
            }
            if code.tests_depth {
                tie(parents(&cascade, own, code.event), "pg_trigger_depth()");
            }
        }
    }
    for (level, cause) in nulled_from_below(&cascade, rule, schemas) {
        ties.entry(level).or_insert(cause);
    }
    Cascade { ties, ..cascade }
}

/// The levels in whose rows a key would set a column as their descendants go, ahead of whatever reads it.
fn nulled_from_below(cascade: &Cascade, rule: &Rule, schemas: &BTreeMap<String, Schema>) -> Vec<(usize, String)> {
    let mut found = Vec::new();
    for (below, level) in cascade.levels.iter().enumerate() {
        let all = schemas.get(&level.database).map_or(&[][..], |schema| &schema.trigger_code);
        for edge in cascade.edges_of(below).filter(|edge| edge.is_native() && edge.child != below) {
            let set = edge.assignments().iter().map(|set| &set.column);
            if is_read(cascade, rule, edge.child, all, set) && ways_to(cascade, below).contains_key(&edge.child) {
                found.push((edge.child, format!("the key {} would change it first", edge.name)));
            }
        }
    }
    found
}

/// Whether a column that `counter` may set in the level's row is read when that goes, or passed on by an `ON UPDATE` action.
fn is_count_seen(cascade: &Cascade, rule: &Rule, level: usize, counter: &TriggerCode, all: &[TriggerCode]) -> bool {
    let Level { table, carried, .. } = &cascade.levels[level];
    let counted = table.columns.iter().filter(|column| column.generated || counter.may_name(&column.name));
    let mut passed_on = table.members.iter().flat_map(|member| &member.cascading_columns);
    passed_on.any(|name| counter.sets(name) || table.column(name).is_some_and(|column| column.generated))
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
    code.relations.iter().any(|&relation| cascade.levels[level].table.has_member(relation))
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
