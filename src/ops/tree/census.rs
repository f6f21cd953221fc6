//! Counts the rows on each edge of a tree, in bounded statements. Each row is followed once,
//! however many paths lead to it.

use std::collections::HashMap;

use petgraph::prelude::DiGraphMap;

use super::roots::Roots;
use crate::engine::cascade::{BY_INDEX, Listing, MOST_ROWS};
use crate::engine::{Engine, keys};
use crate::error::Result;
use crate::ops::pages::Walk;
use crate::pg::{Address, Keys, Sql, Tx, sql, with_keys};
use crate::plan::{Cascade, Edge, Rule, Tree};
use crate::sql::cascade::{self as statements, Scope};

const KEYS_AT_ONCE: usize = 5000;
const MOST_LISTED: i64 = 50_000;
const MOST_COUNTED: i64 = 1_000_000;
/// Keys of links are kept for the last check, up to this many.
const MOST_KEPT: usize = 200_000;

type At = (i64, Address);

/// Doomed rows of one level whose children are yet to be counted.
#[derive(Default)]
struct Parents {
    at: Vec<At>,
    carried: Vec<Vec<Box<str>>>,
}

pub struct Census<'a> {
    engine: &'a Engine,
    reach: &'a Cascade,
    pub roots: i64,
    /// By edge.
    pub rows: Vec<i64>,
    /// By edge: doomed rows, other than roots, that have a value in its columns.
    pub pointing: Vec<i64>,
    /// By level.
    pub deleted: Vec<i64>,
    /// The parents' keys on edges that are links.
    pub linked_keys: Vec<(usize, Keys)>,
    /// By level: the edges that delete its rows.
    incoming: Vec<Vec<usize>>,
    /// By level: its cycle of tables, numbered from the bottom up.
    component: Vec<usize>,
    pending: Vec<Parents>,
    /// A bit per slot, by database, leaf and page.
    seen: HashMap<(&'a str, i64, u32), Vec<u64>>,
    /// Parent and child rows within a cycle of tables, and whether any was reached twice.
    loops: (Vec<(At, At)>, bool),
}

impl<'a> Census<'a> {
    pub async fn take(engine: &'a Engine, rule: &Rule, tree: &'a Tree, frozen: Vec<String>) -> Result<Self> {
        let mut census = Self::new(engine, &tree.reach);
        let outputs = census.outputs(0);
        let mut roots = Roots::new(engine.databases.get(&rule.database)?, rule, tree, frozen, &outputs).await?;
        while let Some(listing) = roots.next().await? {
            census.roots += listing.addresses.len() as i64;
            census.absorb(0, &listing, None);
            census.descend(true).await?;
        }
        census.descend(false).await?;
        Ok(census)
    }

    fn new(engine: &'a Engine, reach: &'a Cascade) -> Self {
        let (levels, edges) = (reach.levels.len(), reach.edges.len());
        let (mut graph, mut incoming) = (DiGraphMap::<usize, ()>::new(), vec![Vec::new(); levels]);
        for (parent, level) in reach.levels.iter().enumerate() {
            for &edge in level.edges.iter().filter(|&&edge| reach.edges[edge].deletes()) {
                graph.add_edge(parent, reach.edges[edge].child, ());
            }
        }
        reach
            .edges
            .iter()
            .enumerate()
            .filter(|(_, edge)| edge.deletes())
            .for_each(|(index, edge)| incoming[edge.child].push(index));
        let mut component = vec![0; levels];
        for (number, members) in petgraph::algo::kosaraju_scc(&graph).into_iter().enumerate() {
            members.into_iter().for_each(|level| component[level] = number);
        }
        Self {
            engine,
            reach,
            roots: 0,
            rows: vec![0; edges],
            pointing: vec![0; edges],
            deleted: vec![0; levels],
            linked_keys: Vec::new(),
            incoming,
            component,
            pending: (0..levels).map(|_| Parents::default()).collect(),
            seen: HashMap::new(),
            loops: (Vec::new(), false),
        }
    }

    /// The carried columns, then for a level with several parents a flag per incoming edge.
    fn outputs(&self, level: usize) -> Vec<Sql> {
        let points = |&edge: &usize| {
            let edge = &self.reach.edges[edge];
            let is_set = sql!("({columns}) IS NOT NULL", columns = Sql::idents(&edge.columns));
            sql!("({all})", all = Sql::all([is_set].into_iter().chain(edge.filters.iter().cloned())))
        };
        let flags = self.incoming[level].iter().filter(|_| self.incoming[level].len() > 1).map(points);
        statements::carried(&self.reach.levels[level]).into_iter().chain(flags).collect()
    }

    /// `from` is the parents' level and addresses, unless these are roots.
    fn absorb(&mut self, level: usize, listing: &Listing, from: Option<(usize, &[At])>) {
        let (cells, table) = (listing.outputs.rows(), &self.reach.levels[level]);
        for (index, (&leaf, &address)) in listing.leaves.iter().zip(&listing.addresses).enumerate() {
            let words = self.seen.entry((&table.database, leaf, address.page)).or_default();
            let (word, bit) = (usize::from(address.slot / 64), 1 << (address.slot % 64));
            words.resize(words.len().max(word + 1), 0);
            let is_new = words[word] & bit == 0;
            words[word] |= bit;
            if let Some((_, parents)) =
                from.filter(|&(parent, _)| self.component[parent] == self.component[level] && !table.linked)
            {
                let parent = listing.parents.get(index).and_then(|&position| parents.get((position - 1) as usize));
                self.loops.0.extend(parent.map(|&parent| (parent, (leaf, address))));
                self.loops.1 |= !is_new;
            }
            let Some((carried, flags)) = cells.get(index).split_at_checked(table.carried.len()).filter(|_| is_new)
            else {
                continue;
            };
            self.deleted[level] += 1;
            for (&edge, _) in self.incoming[level].iter().zip(flags).filter(|(_, flag)| **flag == "t" && from.is_some())
            {
                self.pointing[edge] += 1;
            }
            if !table.edges.is_empty() {
                self.pending[level].at.push((leaf, address));
                self.pending[level].carried.push(carried.iter().map(|&cell| cell.into()).collect());
            }
        }
    }

    /// Levels go from the top down, so that each is asked about once. One with a statement's worth
    /// of keys goes first, which keeps memory flat; with `only_full`, no other goes at all.
    async fn descend(&mut self, only_full: bool) -> Result<()> {
        loop {
            let waiting = || (0..self.pending.len()).filter(|&level| !self.pending[level].at.is_empty());
            let full = waiting()
                .filter(|&level| self.pending[level].at.len() >= KEYS_AT_ONCE)
                .min_by_key(|&level| self.component[level]);
            let Some(level) =
                full.or_else(|| waiting().filter(|_| !only_full).max_by_key(|&level| self.component[level]))
            else {
                return Ok(());
            };
            let pending = &mut self.pending[level];
            let from = pending.at.len().saturating_sub(KEYS_AT_ONCE);
            let parents = Parents { at: pending.at.split_off(from), carried: pending.carried.split_off(from) };
            for &edge in &self.reach.levels[level].edges {
                self.follow(level, &parents, edge).await?;
            }
        }
    }

    async fn follow(&mut self, level: usize, parents: &Parents, index: usize) -> Result<()> {
        let (reach, engine) = (self.reach, self.engine);
        let (edge, carried) = (&reach.edges[index], &reach.levels[level].carried);
        let columns: Vec<usize> = edge.references.iter().filter_map(|name| carried.binary_search(name).ok()).collect();
        let referred = parents.at.iter().zip(&parents.carried).filter(|(at, _)| edge.parent_leaves.contains(&at.0));
        let (at, rows): (Vec<At>, Vec<Vec<&str>>) =
            referred.map(|(&at, cells)| (at, columns.iter().map(|&column| &*cells[column]).collect())).unzip();
        let child = &reach.levels[edge.child];
        let database = engine.databases.get(&child.database)?;
        let must_list =
            edge.deletes() && (edge.child == 0 || !child.edges.is_empty() || self.incoming[edge.child].len() > 1);
        let outputs = must_list.then(|| self.outputs(edge.child));
        let outputs = outputs.as_deref();
        let limit = if must_list { MOST_LISTED } else { MOST_COUNTED };
        let mut ranges: Vec<_> = std::iter::once(0..rows.len()).filter(|range| !range.is_empty()).collect();
        while let Some(range) = ranges.pop() {
            let keys = &Keys::from_rows(columns.len(), &rows[range.clone()]);
            let scope = &Scope::Anywhere { limit, lock: false };
            let found =
                database.retrying(|tx| async move { ask(&tx, reach, edge, scope, keys, outputs).await }).await?;
            if found.0 >= limit && range.len() > 1 {
                let step = range.len().div_ceil(8);
                ranges.extend(range.clone().step_by(step).map(|start| start..range.end.min(start + step)));
                continue;
            }
            if edge.declared.is_none() && self.linked_keys.len() * KEYS_AT_ONCE < MOST_KEPT {
                self.linked_keys.push((index, keys.clone()));
            }
            if found.0 < limit {
                self.record(index, found, (level, &at[range]));
                continue;
            }
            // One parent with more children than a statement may return.
            let mut walk = Walk::new(database, &child.table).await?.at_most(1024);
            while let Some(found) = walk
                .next(|slice| async move {
                    ask(&slice.tx, reach, edge, &Scope::Pages { leaf: &slice.leaf, range: &slice.range }, keys, outputs)
                        .await
                })
                .await?
            {
                self.record(index, found, (level, &at[range.clone()]));
            }
        }
        Ok(())
    }

    fn record(&mut self, index: usize, (count, listing): (i64, Option<Listing>), from: (usize, &[At])) {
        let edge = &self.reach.edges[index];
        self.rows[index] += count;
        match listing {
            Some(listing) => self.absorb(edge.child, &listing, Some(from)),
            None if edge.deletes() => self.deleted[edge.child] += count,
            None => {}
        }
    }

    /// The leaves of a cycle of rows that is too large to delete in one statement, if there is one.
    pub fn oversized_cycle(&self) -> Option<Vec<i64>> {
        let (pairs, _) =
            Some(&self.loops).filter(|(pairs, reached_twice)| *reached_twice && pairs.len() > MOST_ROWS)?;
        let cycles = petgraph::algo::kosaraju_scc(&DiGraphMap::<At, ()>::from_edges(pairs.iter().copied()));
        Some(cycles.into_iter().find(|cycle| cycle.len() > MOST_ROWS)?.into_iter().map(|at| at.0).collect())
    }
}

/// How many rows the links still have under keys that a census kept.
pub async fn recount(engine: &Engine, reach: &Cascade, linked_keys: &[(usize, Keys)]) -> Result<i64> {
    let mut left = 0;
    for (index, keys) in linked_keys {
        let (edge, scope) = (&reach.edges[*index], &Scope::Anywhere { limit: MOST_COUNTED, lock: false });
        let database = engine.databases.get(&reach.levels[edge.child].database)?;
        left += database.retrying(|tx| async move { ask(&tx, reach, edge, scope, keys, None).await }).await?.0;
    }
    Ok(left)
}

/// The number of children, and the children themselves if there are `outputs` to list.
async fn ask(
    tx: &Tx,
    reach: &Cascade,
    edge: &Edge,
    scope: &Scope<'_>,
    keys: &Keys,
    outputs: Option<&[Sql]>,
) -> Result<(i64, Option<Listing>)> {
    let columns: Vec<_> = edge.key.iter().map(|pair| pair.0.clone()).collect();
    let keys = if edge.declared.is_some() {
        keys.literals()
    } else {
        keys::fitting(tx, &columns, keys).await?.keys.literals()
    };
    if edge.indexed && matches!(scope, Scope::Anywhere { .. }) {
        tx.run(BY_INDEX).await?;
    }
    let Some(outputs) = outputs else {
        return Ok((tx.value(statements::count_children(reach, edge, scope), &with_keys(&[], &keys)).await?, None));
    };
    let listing = Listing::read(tx, statements::children(reach, edge, scope, outputs), &with_keys(&[], &keys)).await?;
    Ok((listing.addresses.len() as i64, Some(listing)))
}
