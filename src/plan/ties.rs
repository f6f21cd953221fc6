//! A trigger or rule that uses another table of its cascade ties the two: if their rows went in separate statements,
//! it would see another state than under a plain `DELETE`. So the row above both goes whole.

use std::collections::{BTreeMap, BTreeSet};

use super::cascade::{Cascade, Edge};
use super::schemas::Schema;
use crate::pg::catalog::{Event, TriggerCode};

/// Fills in the cascade's `ties`.
pub fn add(cascade: Cascade, schemas: &BTreeMap<String, Schema>) -> Cascade {
    let mut ties = BTreeMap::new();
    for (own, level) in cascade.levels.iter().enumerate() {
        let all = schemas.get(&level.database).into_iter().flat_map(|schema| &schema.trigger_code);
        for code in all.filter(|code| fires(&cascade, own, code)) {
            for (other, used) in cascade.levels.iter().enumerate() {
                let is_another = used.changed && used.database == level.database && !used.table.overlaps(&level.table);
                if is_another && code.uses.overlap(&used.table) {
                    let cause = format!("{} on {} may use {}", code.name, level.table.label(), used.table.label());
                    for above in above_both(&cascade, own, other, code) {
                        ties.entry(above).or_insert_with(|| cause.clone());
                    }
                }
            }
        }
    }
    Cascade { ties, ..cascade }
}

fn fires(cascade: &Cascade, level: usize, code: &TriggerCode) -> bool {
    let mut ways_in = cascade.edges.iter().filter(|edge| edge.child == level && !edge.blocks());
    code.relations.iter().any(|&relation| cascade.levels[level].table.has_member(relation))
        && ((level == 0 && code.event == Event::Delete) || ways_in.any(|edge| edge.event() == code.event))
}

/// The levels whose rows go whole if `code`, which is on the level `own`, uses the level `other`.
fn above_both(cascade: &Cascade, own: usize, other: usize, code: &TriggerCode) -> Vec<usize> {
    let (to_own, to_other) = (ways_to(cascade, own), ways_to(cascade, other));
    let mut levels = Vec::new();
    if to_other.contains_key(&own) {
        levels.push(own);
    }
    if to_own.contains_key(&other) {
        // What a counter does to a row that goes afterwards leaves no trace.
        levels.extend(code.reads.overlap(&cascade.levels[other].table).then_some(other));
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
