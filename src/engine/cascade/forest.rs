//! The rows found below some doomed ones, and which of them can go now. Pure.

use std::collections::BTreeMap;

use foldhash::HashMap;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::pg::Address;

pub type Id = NodeIndex;

pub struct Row {
    pub level: usize,
    pub leaf: i64,
    pub address: Address,
    /// The edge that updates it, or `None` if it is deleted.
    pub set_by: Option<usize>,
    /// Its level's carried columns, as array cells.
    pub cells: Vec<Box<str>>,
    /// All its children are in the forest.
    pub known: bool,
}

#[derive(Default)]
pub struct Forest {
    rows: DiGraph<Row, ()>,
    index: HashMap<(i64, Address, Option<usize>), Id>,
    /// Rows whose children have not been asked for, the latest on top.
    open: Vec<Id>,
    /// Rows known to have no children, which can go whatever else there is.
    pub childless: usize,
    /// Some edge needs doing that PostgreSQL would not do by itself.
    pub needs_help: bool,
    /// By level: childless rows that were counted instead of listed. Only PostgreSQL's own cascade can take them.
    pub counted: BTreeMap<usize, usize>,
}

impl Forest {
    pub fn len(&self) -> usize {
        self.rows.node_count() + self.counted.values().sum::<usize>()
    }

    pub fn row(&self, id: Id) -> &Row {
        &self.rows[id]
    }

    pub fn ids(&self) -> impl Iterator<Item = Id> + use<> {
        self.rows.node_indices()
    }

    /// A row that is reached twice is one row.
    pub fn add(&mut self, parent: Option<Id>, row: Row) -> Id {
        let id = *self.index.entry((row.leaf, row.address, row.set_by)).or_insert_with(|| {
            let (known, id) = (row.known, self.rows.add_node(row));
            if known {
                self.childless += 1
            } else {
                self.open.push(id)
            }
            id
        });
        if let Some(parent) = parent {
            self.rows.add_edge(parent, id, ());
        }
        id
    }

    /// Forgets all but `seed`, whose children are then unknown.
    pub fn start_over(&mut self, seed: Id) {
        let seed = self.row(seed);
        let seed = Row { cells: seed.cells.clone(), known: false, ..*seed };
        *self = Self::default();
        self.add(None, seed);
    }

    /// The latest open rows of one level. Going deep first finds rows that can go.
    pub fn next_open(&mut self, most: usize) -> Option<(usize, Vec<Id>)> {
        let level = self.rows[*self.open.last()?].level;
        let run = self.open.iter().rev().take(most).take_while(|&&id| self.rows[id].level == level).count();
        Some((level, self.open.split_off(self.open.len() - run)))
    }

    pub fn mark_known(&mut self, ids: &[Id]) {
        for &id in ids {
            self.rows[id].known = true;
            self.childless += usize::from(self.rows.neighbors(id).next().is_none());
        }
    }

    pub fn parent(&self, id: Id) -> Option<Id> {
        self.rows.neighbors_directed(id, petgraph::Incoming).next()
    }

    pub fn is_whole(&self) -> bool {
        self.rows.node_weights().all(|row| row.known)
    }

    /// Up to `most` rows that have nothing below them but each other, so that no cascade goes
    /// further. A cycle is taken whole or not at all, and may be larger if it comes first.
    pub fn bottom(&self, most: usize) -> Vec<Id> {
        let (mut taken, mut chosen) = (vec![false; self.len()], Vec::new());
        for cycle in petgraph::algo::kosaraju_scc(&self.rows) {
            if !chosen.is_empty() && chosen.len() + cycle.len() > most {
                break;
            }
            cycle.iter().for_each(|id| taken[id.index()] = true);
            let can_go = cycle
                .iter()
                .all(|&id| self.rows[id].known && self.rows.neighbors(id).all(|child| taken[child.index()]));
            if can_go { chosen.extend(cycle) } else { cycle.iter().for_each(|id| taken[id.index()] = false) }
        }
        chosen
    }

    pub fn deleted_at(&self, leaf: i64, address: Address) -> Option<Id> {
        self.index.get(&(leaf, address, None)).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bottom(edges: &[(u16, u16)], unknown: &[u16], most: usize) -> Vec<u16> {
        let row = |slot| Row {
            level: 0,
            leaf: 0,
            address: Address { page: 0, slot },
            set_by: None,
            cells: Vec::new(),
            known: !unknown.contains(&slot),
        };
        let mut forest = Forest::default();
        for &(parent, child) in edges {
            let parent = forest.add(None, row(parent));
            forest.add(Some(parent), row(child));
        }
        let mut slots: Vec<u16> = forest.bottom(most).iter().map(|&id| forest.row(id).address.slot).collect();
        slots.sort_unstable();
        slots
    }

    #[test]
    fn a_row_goes_only_with_all_that_is_below_it() {
        assert_eq!(bottom(&[(1, 2), (2, 3), (3, 4)], &[], 2), [3, 4]);
        assert_eq!(bottom(&[(1, 2), (1, 3), (3, 4)], &[4], 9), [2]);
    }

    #[test]
    fn a_cycle_goes_whole() {
        assert_eq!(bottom(&[(1, 2), (2, 3), (3, 4), (4, 2)], &[], 2), [2, 3, 4]);
        assert_eq!(bottom(&[(1, 2), (2, 1), (2, 3)], &[], 2), [3]);
    }
}
