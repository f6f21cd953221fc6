//! Finds the rows below other rows, one edge and one statement at a time.
//!
//! The [`Walker`] says what to ask next. A [`RowGraph`] keeps the answers for one transaction, to delete
//! from. A [`Census`] only counts them, so it can cover a tree of any size over many transactions.

mod census;
mod graph;
mod query;
mod row_set;

use std::sync::Arc;

pub use census::{Census, Need, Step};
pub use graph::{Node, Roots, RowGraph, RowId};
pub use query::{Answer, ChildQuery, Listing, Row, by_leaf};
pub use row_set::RowSet;

use crate::engine::scan::step_size::Setback;
use crate::plan::{Cascade, Edge};

/// The most rows that a graph holds in memory, and so the largest cycle that can be deleted.
pub const MOST_ROWS: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Reaches rows with nothing below them soonest.
    DeepestFirst,
    /// Asks about each level once, if its rows fit in a statement.
    TopFirst,
    /// Only levels that have a statement's worth of rows, while more are still being added at the top.
    OnlyFull,
}

pub struct Walker {
    cascade: Arc<Cascade>,
    follows: fn(&Edge) -> bool,
    rows_at_once: usize,
    /// By level: the rows whose children have not been asked for.
    waiting: Vec<Vec<Row>>,
    /// The next one is last.
    queries: Vec<ChildQuery>,
}

impl Walker {
    pub fn new(cascade: &Arc<Cascade>, follows: fn(&Edge) -> bool, rows_at_once: usize) -> Self {
        let waiting = vec![Vec::new(); cascade.levels.len()];
        Self { cascade: Arc::clone(cascade), follows, rows_at_once, waiting, queries: Vec::new() }
    }

    /// Returns in how many queries the row will be a parent.
    pub fn add(&mut self, level: usize, row: &Row) -> usize {
        let edges = self.cascade.levels[level].edges.iter().map(|&edge| &self.cascade.edges[edge]);
        let queries = edges.filter(|edge| (self.follows)(edge) && edge.parent_leaves.contains(&row.leaf)).count();
        if queries > 0 {
            self.waiting[level].push(row.clone());
        }
        queries
    }

    pub fn next(&mut self, order: Order) -> Option<ChildQuery> {
        if self.queries.is_empty() {
            let level = self.next_level(order)?;
            let waiting = &mut self.waiting[level];
            let parents = waiting.split_off(waiting.len().saturating_sub(self.rows_at_once));
            let edges = self.cascade.levels[level].edges.iter().rev();
            let edges = edges.filter(|&&edge| (self.follows)(&self.cascade.edges[edge]));
            let queries = edges.map(|&edge| ChildQuery::new(&self.cascade, level, edge, &parents));
            self.queries.extend(queries.filter(|query| !query.parents.is_empty()));
        }
        self.queries.pop()
    }

    /// Asks again for a few of the query's parents at a time.
    pub fn split(&mut self, query: &ChildQuery) {
        let parts = query.parents.chunks(Setback::TooSlow.smaller(query.parents.len()));
        self.queries.extend(parts.map(|parents| ChildQuery { parents: parents.to_vec(), ..*query }));
    }

    /// Drops the other queries about the last one's parents.
    pub fn skip_parents(&mut self) {
        self.queries.clear();
    }

    /// A full level goes before any above it, which keeps memory flat.
    fn next_level(&self, order: Order) -> Option<usize> {
        let with_rows = |fewest| (0..self.waiting.len()).filter(move |&level| self.waiting[level].len() >= fewest);
        let height = |&level: &usize| (self.cascade.levels[level].height, std::cmp::Reverse(level));
        let full = || with_rows(self.rows_at_once).min_by_key(height);
        match order {
            Order::DeepestFirst => with_rows(1).min_by_key(height),
            Order::TopFirst => full().or_else(|| with_rows(1).max_by_key(height)),
            Order::OnlyFull => full(),
        }
    }
}
