//! A precheck's walk through a row's tree, which goes on over many transactions. Pure.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::cascade::{Census, ChildQuery, MOST_ROWS, Need, Roots, Row, RowSet, Step};
use crate::engine::execute::chains::held_by;
use crate::engine::execute::whole_rows::must_go_whole;
use crate::error::{Error, Result};
use crate::pg::catalog::{KeyAction, Table};
use crate::plan::{Cascade, Edge, Protections};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rehearses {
    Updates,
    Deletes,
}

pub struct Walk {
    pub census: Census,
    pub rehearses: Rehearses,
    /// Rows that have been listed and are still to be rehearsed, with the query that found them.
    pub pieces: Option<(ChildQuery, Vec<Row>)>,
    /// By edge: rows that hold doomed ones, and may be doomed themselves.
    pub holders: BTreeMap<usize, RowSet>,
    pub objection: Option<Error>,
}

impl Walk {
    pub fn new(cascade: &Arc<Cascade>, root: &Roots, rehearses: Rehearses, holds: &Protections) -> Self {
        let mut census = Census::new(cascade);
        for (need, edge) in census.needs.iter_mut().zip(&cascade.edges) {
            let may_hold = cascade.edges.iter().any(|other| {
                other.blocks() && cascade.levels[other.child].table.overlaps(&cascade.levels[edge.child].table)
            });
            *need = match *need {
                _ if may_hold && cascade.levels[edge.child].changed => Need::Rows,
                _ if rehearses.covers(cascade, edge) => Need::Rows,
                _ if !edge.blocks() && holds.covers(&cascade.levels[edge.child].table) => Need::Rows,
                Need::Rows => Need::Rows,
                Need::Count | Need::RoughCount => Need::RoughCount,
            };
        }
        if cascade.holds_itself() {
            census.remember_all();
        }
        census.add_roots(&root.rows);
        Self { census, rehearses, pieces: None, holders: BTreeMap::new(), objection: None }
    }

    /// Fails if the step found a row that holds the tree for certain.
    pub fn note(&mut self, step: Step) -> Result<()> {
        let cascade = &self.census.cascade;
        let edge = &cascade.edges[step.query.edge];
        if step.answer.count == 0 {
            return Ok(());
        }
        if !cascade.levels[edge.child].changed {
            return Err(held_through(cascade, step.query.edge));
        }
        let mut rows = step.answer.listing.rows;
        if edge.blocks() {
            let holders = self.holders.entry(step.query.edge).or_default();
            rows.iter().for_each(|row| _ = holders.insert(row));
        } else if self.rehearses.covers(cascade, edge) && self.objection.is_none() {
            rows.sort_unstable_by_key(|row| (row.leaf, row.address));
            self.pieces = Some((step.query, rows));
        }
        Ok(())
    }

    /// An objection, if the counts show that a row which goes whole has more children than can be listed.
    pub fn oversized_whole_row(&self) -> Option<Error> {
        let cascade = &self.census.cascade;
        let is_oversized = |&level: &usize| {
            let into_level = cascade.edges.iter().zip(&self.census.rows).filter(|(edge, _)| edge.child == level);
            let rows = i64::from(level == 0) + into_level.map(|(_, rows)| rows).sum::<i64>();
            let native = cascade.levels[level].edges.iter().filter(|&&edge| cascade.edges[edge].is_native());
            let children: i64 = native.map(|&edge| self.census.rows[edge]).sum();
            cascade.goes_whole(level) && children > rows * MOST_ROWS as i64
        };
        (0..cascade.levels.len()).find(is_oversized).map(|level| must_go_whole(cascade, level))
    }

    /// Whether what the walk has seen could still fail, in ways that only the whole delete shows.
    pub fn order_may_matter(&self) -> bool {
        let cascade = &self.census.cascade;
        let may_matter = |edge: &Edge| {
            let child = &cascade.levels[edge.child];
            edge.declared == Some(KeyAction::SetDefault)
                || (!edge.deletes() && child.shared)
                || edge.assignments().iter().any(|set| may_collide(&child.table, &set.column))
        };
        let mut edges = cascade.edges.iter().zip(&self.census.rows);
        !self.holders.is_empty() || edges.any(|(edge, &rows)| rows > 0 && may_matter(edge))
    }
}

impl Rehearses {
    fn covers(self, cascade: &Cascade, edge: &Edge) -> bool {
        let child = &cascade.levels[edge.child];
        match self {
            Self::Updates => !edge.blocks() && !edge.deletes(),
            Self::Deletes if edge.archive.is_some() => true,
            Self::Deletes if child.edges.is_empty() => edge.deletes() && child.has_triggers(),
            Self::Deletes => edge.deletes() && can_rehearse_alone(cascade, edge.child),
        }
    }
}

/// Whether two rows that get the same value in `column` may meet in a unique index. Each alone would pass.
fn may_collide(table: &Table, column: &String) -> bool {
    let depends = |name: &String| name == column || table.column(name).is_none_or(|column| column.generated);
    let mut unique = table.leaves().flat_map(|leaf| &leaf.indexes).filter(|index| index.unique);
    unique.any(|index| index.columns.iter().chain(index.predicate_columns.iter().flatten()).any(depends))
}

/// Whether the level has `BEFORE` triggers that can be asked while its rows still have their children.
/// Where a key that does not cascade is followed, a trigger may rightly refuse until those are gone.
pub fn can_rehearse_alone(cascade: &Cascade, level: usize) -> bool {
    let mut edges = cascade.edges_of(level);
    cascade.levels[level].has_before_delete_trigger() && edges.all(|edge| edge.blocks() || edge.is_native())
}

pub fn held_through(cascade: &Cascade, edge: usize) -> Error {
    let edge = &cascade.edges[edge];
    held_by(&cascade.levels[edge.child].table.label(), &edge.name)
}
