//! `skip_referenced` as a condition, so that the rows which a key holds are not even staged.
//!
//! It covers the keys whose rows the rule never changes. The executor finds out about the others when it tries a row.

use super::cascade::{Cascade, Edge};
use super::key::{self, KeyColumn};
use crate::pg::{Sql, sql};

/// The paths through a graph of keys can be far more than its keys.
const MOST_SUBQUERIES: usize = 100;

pub fn filter(cascade: &Cascade) -> Option<Sql> {
    let mut builder = Builder { cascade, path: vec![0], subqueries_left: MOST_SUBQUERIES };
    let holders = builder.holders(0, &Sql::ident(&cascade.levels[0].table.name));
    (!holders.is_empty()).then(|| Sql::all(holders.into_iter().map(|exists| sql!("NOT {exists}", exists))))
}

struct Builder<'a> {
    cascade: &'a Cascade,
    path: Vec<usize>,
    subqueries_left: usize,
}

impl Builder<'_> {
    /// Conditions that are true if `row` is held, or a row that would go with it.
    fn holders(&mut self, level: usize, row: &Sql) -> Vec<Sql> {
        let mut edges: Vec<&Edge> = self.cascade.edges_of(level).collect();
        edges.sort_by_key(|edge| !edge.blocks());
        edges.into_iter().filter_map(|edge| self.through(level, row, edge)).collect()
    }

    fn through(&mut self, level: usize, row: &Sql, edge: &Edge) -> Option<Sql> {
        let (parent, child) = (&self.cascade.levels[level].table, &self.cascade.levels[edge.child]);
        let refers_to_all = parent.leaves().all(|leaf| edge.parent_leaves.contains(&leaf.oid));
        if !refers_to_all || edge.overlaps || self.path.contains(&edge.child) {
            return None;
        }
        self.subqueries_left = self.subqueries_left.checked_sub(1)?;
        let alias = sql!("pgsweep_holder_{depth}", depth = self.path.len());
        let further = match edge.blocks() {
            true => (!child.changed).then(|| sql!("true"))?,
            false => self.below(edge, &alias)?,
        };
        let equal = |((referenced, _), own): (&(KeyColumn, Sql), &String)| {
            let is_text = parent.column(&referenced.name).is_some_and(key::is_text);
            let cast = if is_text { sql!("::{element}", element = referenced.element) } else { Sql::default() };
            let (own, equals, referenced) = (Sql::ident(own), &referenced.equals, referenced.sql());
            sql!("{alias}.{own}{cast} {equals} {row}.{referenced}", alias, own, cast, equals, row, referenced)
        };
        Some(sql!(
            "EXISTS (SELECT FROM {table} {alias} WHERE {refers} AND {further})",
            table = child.table.without_heirs(),
            alias,
            refers = Sql::all(edge.key.iter().zip(&edge.columns).map(equal)),
            further
        ))
    }

    fn below(&mut self, edge: &Edge, row: &Sql) -> Option<Sql> {
        if !edge.deletes() {
            return None;
        }
        self.path.push(edge.child);
        let holders = self.holders(edge.child, row);
        self.path.pop();
        (!holders.is_empty()).then(|| sql!("({any})", any = Sql::join(holders, " OR ")))
    }
}
