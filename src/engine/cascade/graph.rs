//! The rows found below some doomed ones, and which of them can go now. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use petgraph::graph::{DiGraph, NodeIndex};

use super::{Answer, ChildQuery, Row, Walker};
use crate::pg::Address;
use crate::plan::{Cascade, Edge};

pub type RowId = NodeIndex;

pub struct Node {
    pub level: usize,
    pub row: Row,
    /// The first edge that led to it, unless it is one of the rule's own rows.
    pub reached_by: Option<usize>,
    /// The edge that updates it, or `None` if it is deleted.
    pub updated_by: Option<usize>,
    /// The edge whose archive is to keep it.
    pub archived_by: Option<usize>,
    /// An edge leads to it that PostgreSQL would not follow by itself.
    pub is_followed: bool,
    /// How many queries about it are still to be answered in full.
    unanswered: usize,
    /// The rows that refer to it by a `NO ACTION` or `RESTRICT` key. It cannot go before they do.
    holders: Vec<(i64, Address)>,
}

pub struct RowGraph {
    pub walker: Walker,
    cascade: Arc<Cascade>,
    nodes: DiGraph<Node, ()>,
    index: HashMap<(i64, Address, Option<usize>), RowId>,
    roots: usize,
    /// Rows known to have nothing below them, which can go whatever else there is.
    childless: usize,
    /// By level: childless rows that were counted instead of listed. Only PostgreSQL's own cascade can take them.
    pub counted: BTreeMap<usize, i64>,
    /// Rows were found on an edge that PostgreSQL would not follow by itself.
    pub has_followed_rows: bool,
    /// An edge by which a row is held from a table that the cascade does not change.
    pub blocking_edge: Option<usize>,
}

impl RowGraph {
    /// `roots` are of one level, and get the first ids.
    pub fn new(cascade: &Arc<Cascade>, roots: &Roots, follows: fn(&Edge) -> bool, rows_at_once: usize) -> Self {
        let mut graph = Self {
            walker: Walker::new(cascade, follows, rows_at_once),
            cascade: Arc::clone(cascade),
            nodes: DiGraph::new(),
            index: HashMap::default(),
            roots: roots.rows.len(),
            childless: 0,
            counted: BTreeMap::new(),
            has_followed_rows: false,
            blocking_edge: None,
        };
        for row in &roots.rows {
            graph.add(roots.edge, row);
        }
        graph
    }

    pub fn len(&self) -> usize {
        self.nodes.node_count() + self.counted.values().sum::<i64>() as usize
    }

    pub fn childless(&self) -> usize {
        self.childless
    }

    pub fn node(&self, id: RowId) -> &Node {
        &self.nodes[id]
    }

    pub fn ids(&self) -> Vec<RowId> {
        self.nodes.node_indices().collect()
    }

    pub fn is_root(&self, id: RowId) -> bool {
        id.index() < self.roots
    }

    pub fn parent(&self, id: RowId) -> Option<RowId> {
        self.nodes.neighbors_directed(id, petgraph::Incoming).next()
    }

    /// The rows above it along one path, which may end in a cycle.
    pub fn ancestors(&self, id: RowId) -> impl Iterator<Item = RowId> {
        let mut seen = std::collections::HashSet::from([id]);
        std::iter::successors(self.parent(id), |&row| self.parent(row)).take_while(move |&row| seen.insert(row))
    }

    /// Also true of the update that a key from below would make to a root.
    pub fn is_row_of_root(&self, id: RowId) -> bool {
        let row = &self.nodes[id].row;
        self.deleted_at(row.leaf, row.address).is_some_and(|deleted| self.is_root(deleted))
    }

    pub fn deleted_at(&self, leaf: i64, address: Address) -> Option<RowId> {
        self.index.get(&(leaf, address, None)).copied()
    }

    pub fn addresses(&self, ids: &[RowId]) -> Vec<Address> {
        ids.iter().map(|&id| self.nodes[id].row.address).collect()
    }

    pub fn deleted_rows(&self, level: usize, spared: &BTreeSet<RowId>) -> Vec<Row> {
        let nodes = self.nodes.node_indices().filter(|id| !spared.contains(id)).map(|id| &self.nodes[id]);
        nodes.filter(|node| node.level == level && node.updated_by.is_none()).map(|node| node.row.clone()).collect()
    }

    /// The rows of one edge that PostgreSQL would not follow by itself.
    pub fn first_followed_rows(&self) -> Option<Roots> {
        let below = || self.nodes.node_weights().skip(self.roots);
        let edge = below().filter_map(|node| node.reached_by).find(|&edge| !self.cascade.edges[edge].is_native())?;
        let rows = below().filter(|node| node.reached_by == Some(edge)).map(|node| node.row.clone());
        Some(Roots { edge: Some(edge), rows: rows.collect() })
    }

    /// Whether all that is below the roots has been found.
    pub fn is_whole(&self) -> bool {
        self.nodes.node_weights().all(|node| node.unanswered == 0)
    }

    /// An answer of more than `limit` rows was cut short, so its parents have more.
    pub fn record(&mut self, query: &ChildQuery, answer: &Answer, limit: i64) {
        let cascade = Arc::clone(&self.cascade);
        let edge = &cascade.edges[query.edge];
        let parents: Vec<RowId> =
            query.parents.iter().filter_map(|row| self.deleted_at(row.leaf, row.address)).collect();
        for (row, &parent) in answer.listing.rows.iter().zip(&answer.listing.parents) {
            let Some(&parent) = parents.get(parent) else { continue };
            if edge.blocks() {
                self.nodes[parent].holders.push((row.leaf, row.address));
            } else {
                let child = self.add(Some(query.edge), row);
                self.nodes[child].is_followed |= !edge.is_native();
                self.nodes.add_edge(parent, child, ());
            }
        }
        if answer.listing.rows.is_empty() && answer.count > 0 {
            *self.counted.entry(edge.child).or_default() += answer.count;
        }
        self.has_followed_rows |= answer.count > 0 && !edge.blocks() && !edge.is_native();
        if answer.count > 0 && !cascade.levels[edge.child].changed {
            self.blocking_edge = Some(query.edge);
        }
        if answer.count > limit {
            return self.walker.skip_parents();
        }
        for parent in parents {
            self.nodes[parent].unanswered -= 1;
            let node = &self.nodes[parent];
            let is_free = node.unanswered == 0 && node.holders.is_empty();
            self.childless += usize::from(is_free && self.nodes.neighbors(parent).next().is_none());
        }
    }

    /// A row that is reached twice is one row.
    fn add(&mut self, edge: Option<usize>, row: &Row) -> RowId {
        let level = edge.map_or(0, |edge| self.cascade.edges[edge].child);
        let updated_by = edge.filter(|&edge| !self.cascade.edges[edge].deletes());
        let id = *self.index.entry((row.leaf, row.address, updated_by)).or_insert_with(|| {
            let unanswered = if updated_by.is_none() { self.walker.add(level, row) } else { 0 };
            self.childless += usize::from(unanswered == 0);
            let row = row.clone();
            self.nodes.add_node(Node {
                level,
                row,
                reached_by: edge,
                updated_by,
                archived_by: None,
                is_followed: false,
                unanswered,
                holders: Vec::new(),
            })
        });
        let node = &mut self.nodes[id];
        node.archived_by = node.archived_by.or(edge.filter(|&edge| self.cascade.edges[edge].archive.is_some()));
        id
    }

    /// Up to `most` rows that have nothing below them but each other, so that no cascade goes
    /// further. A cycle is taken whole or not at all, and may be larger if it comes first.
    pub fn bottom(&self, most: usize) -> Vec<RowId> {
        let (order, is_ready) = self.order_of_going();
        let mut is_taken = vec![false; order.node_count()];
        let mut chosen = Vec::new();
        for cycle in petgraph::algo::kosaraju_scc(&order) {
            if !chosen.is_empty() && chosen.len() + cycle.len() > most {
                break;
            }
            cycle.iter().for_each(|id| is_taken[id.index()] = true);
            let can_go = |&id: &RowId| is_ready[id.index()] && order.neighbors(id).all(|first| is_taken[first.index()]);
            if cycle.iter().all(can_go) {
                chosen.extend(cycle);
            } else {
                cycle.iter().for_each(|id| is_taken[id.index()] = false);
            }
        }
        chosen
    }

    /// Points from each row to those that must go no later, and says of each whether all those are known.
    fn order_of_going(&self) -> (DiGraph<(), ()>, Vec<bool>) {
        let mut order = self.nodes.map(|_, _| (), |_, ()| ());
        let mut is_ready = Vec::new();
        for id in self.nodes.node_indices() {
            let node = &self.nodes[id];
            let holders: Vec<RowId> = node.holders.iter().filter_map(|&(leaf, at)| self.deleted_at(leaf, at)).collect();
            is_ready.push(node.unanswered == 0 && holders.len() == node.holders.len());
            // A row that goes anyway is not updated first, or its triggers would see other values.
            let doomed = node.updated_by.and_then(|_| self.deleted_at(node.row.leaf, node.row.address));
            let doomed = doomed.filter(|&doomed| !self.is_root(doomed) && self.nodes[doomed].unanswered == 0);
            order.extend_with_edges(holders.into_iter().chain(doomed).map(|first| (id, first)));
        }
        (order, is_ready)
    }
}

/// The rows at the top of a graph.
#[derive(Clone)]
pub struct Roots {
    /// How they were reached, unless they are the rule's own.
    pub edge: Option<usize>,
    pub rows: Vec<Row>,
}

impl Roots {
    pub fn level(&self, cascade: &Cascade) -> usize {
        self.edge.map_or(0, |edge| cascade.edges[edge].child)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `holds` are rows and their holders. Not all the children of `unknown` rows have been found.
    fn bottom(edges: &[(u16, u16)], holds: &[(u16, u16)], unknown: &[u16], most: usize) -> Vec<u16> {
        let mut graph = RowGraph::new(&Arc::default(), &Roots { edge: None, rows: Vec::new() }, |_| true, 1);
        let address = |slot| Address { page: 0, slot };
        for slot in 0..=edges.iter().map(|edge| edge.0.max(edge.1)).max().unwrap() {
            let id = graph.nodes.add_node(Node {
                level: 0,
                row: Row { leaf: 0, address: address(slot), cells: Arc::default() },
                reached_by: None,
                updated_by: None,
                archived_by: None,
                is_followed: false,
                unanswered: usize::from(unknown.contains(&slot)),
                holders: holds.iter().filter(|hold| hold.0 == slot).map(|hold| (0, address(hold.1))).collect(),
            });
            graph.index.insert((0, address(slot), None), id);
        }
        for &(parent, child) in edges {
            graph.nodes.add_edge(RowId::new(parent.into()), RowId::new(child.into()), ());
        }
        let mut slots: Vec<u16> = graph.bottom(most).iter().map(|&id| graph.node(id).row.address.slot).collect();
        slots.sort_unstable();
        slots
    }

    #[test]
    fn a_row_goes_only_with_all_that_is_below_it() {
        assert_eq!(bottom(&[(0, 1), (1, 2), (2, 3)], &[], &[], 2), [2, 3]);
        assert_eq!(bottom(&[(0, 1), (0, 2), (2, 3)], &[], &[3], 9), [1]);
    }

    #[test]
    fn a_cycle_goes_whole() {
        assert_eq!(bottom(&[(0, 1), (1, 2), (2, 3), (3, 1)], &[], &[], 2), [1, 2, 3]);
        assert_eq!(bottom(&[(0, 1), (1, 0), (1, 2)], &[], &[], 2), [2]);
    }

    #[test]
    fn a_held_row_waits_for_its_holder() {
        assert_eq!(bottom(&[(0, 1), (0, 2)], &[(1, 2)], &[], 1), [2]);
        assert_eq!(bottom(&[(0, 1), (0, 2)], &[(2, 1)], &[], 1), [1]);
        assert_eq!(bottom(&[(0, 1), (0, 2)], &[(1, 9)], &[], 9), [2]);
    }
}
