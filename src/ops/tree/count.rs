//! Takes the census for a preview, and notes on the way what its warnings and the last check need.

use std::collections::BTreeMap;
use std::sync::Arc;

use petgraph::prelude::{DiGraph, DiGraphMap};

use super::holders::{Holders, Recheck};
use super::protected::Protected;
use crate::config::Keyless;
use crate::engine::Engine;
use crate::engine::cascade::{Census, MOST_ROWS, Order, Step};
use crate::error::Result;
use crate::ops::roots::RootRows;
use crate::pg::{Address, Sql, sql};
use crate::plan::{Cascade, Edge, Protections, Rule};

/// Looking for cycles takes memory for each row.
const MOST_LOOPING: usize = 2 * MOST_ROWS;

/// A leaf and an address in it.
type Place = (i64, Address);

pub struct TreeCount {
    pub census: Census,
    pub roots: i64,
    /// By edge: doomed rows, other than roots, that have a value in its columns.
    pub pointing: Vec<i64>,
    /// The rows on columns with no key, and those that hold a row below a link.
    pub holders: Holders,
    pub links: Recheck,
    pub keyless: Recheck,
    pub protected: Protected,
    /// By level: the edges that delete its rows, if there are several.
    rival_edges: Vec<Vec<usize>>,
    /// By level: a number that the tables of a cycle share.
    component: Vec<usize>,
    /// Parents and their children within a cycle of tables.
    looping_rows: Vec<(Place, Place)>,
    /// Whether one of those was reached twice, without which rows form no cycle.
    has_met_again: bool,
}

impl TreeCount {
    /// `frozen` are the keysets of a run that is being resumed.
    pub async fn take(
        engine: &Engine,
        rule: &Rule,
        census: Census,
        holds: &BTreeMap<String, Protections>,
        frozen: Option<Vec<String>>,
    ) -> Result<Self> {
        let pacer = &engine.pacer(engine.databases.get(&rule.database)?);
        let mut count = Self::new(census, holds);
        let reach = Arc::clone(&count.census.cascade);
        let outputs = count.census.outputs[0].clone();
        let mut roots = RootRows::find(pacer, rule, frozen, &outputs).await?;
        while let Some(rows) = roots.next(pacer, rule, &outputs).await? {
            count.roots += rows.len() as i64;
            count.census.add_roots(&rows);
            count.protected.test(engine, &reach.levels[0], &rows, &[]).await?;
            count.descend(engine, Order::OnlyFull).await?;
        }
        count.descend(engine, Order::TopFirst).await.map(|()| count)
    }

    fn new(mut census: Census, holds: &BTreeMap<String, Protections>) -> Self {
        let reach = &Arc::clone(&census.cascade);
        for (index, edge) in reach.edges.iter().enumerate() {
            if edge.only_watches() || (edge.blocks() && reach.levels[edge.child].linked) {
                census.list_holders(index);
            }
        }
        let into = |level| {
            (0..reach.edges.len()).filter(move |&edge| reach.edges[edge].deletes() && reach.edges[edge].child == level)
        };
        let rivals = |level| Some(into(level).collect::<Vec<_>>()).filter(|edges| edges.len() > 1).unwrap_or_default();
        let rival_edges: Vec<Vec<usize>> = (0..reach.levels.len()).map(rivals).collect();
        for (outputs, edges) in census.outputs.iter_mut().zip(&rival_edges) {
            outputs.extend(edges.iter().map(|&edge| points_along(reach, edge)));
        }
        Self {
            roots: 0,
            pointing: vec![0; reach.edges.len()],
            holders: Holders::default(),
            links: Recheck::default(),
            keyless: Recheck::default(),
            protected: Protected::watch(&mut census, holds),
            rival_edges,
            component: components(reach),
            looping_rows: Vec::new(),
            has_met_again: false,
            census,
        }
    }

    async fn descend(&mut self, engine: &Engine, order: Order) -> Result<()> {
        while let Some(step) = self.census.paced_step(engine, order).await? {
            self.note(&step);
            let reach = &self.census.cascade;
            let edge = &reach.edges[step.query.edge];
            if !edge.blocks() {
                self.protected
                    .test(engine, &reach.levels[edge.child], &step.answer.listing.rows, edge.assignments())
                    .await?;
            }
        }
        Ok(())
    }

    fn note(&mut self, step: &Step) {
        let Step { query, answer, new_rows } = step;
        let reach = &self.census.cascade;
        let edge = &reach.edges[query.edge];
        let child = &reach.levels[edge.child];
        if edge.is_link() {
            self.links.keep(query);
        } else if edge.keyless {
            self.keyless.keep(query);
        }
        if edge.blocks() {
            self.holders.note(step);
        }
        for row in new_rows {
            let flags = row.cells.iter().skip(child.carried.len());
            for (&edge, _) in self.rival_edges[edge.child].iter().zip(flags).filter(|(_, flag)| &***flag == "t") {
                self.pointing[edge] += 1;
            }
        }
        if edge.deletes() && !child.linked && self.component[query.level] == self.component[edge.child] {
            self.has_met_again |= new_rows.len() < answer.listing.rows.len();
            for (row, &parent) in answer.listing.rows.iter().zip(&answer.listing.parents) {
                let pair =
                    query.parents.get(parent).map(|parent| ((parent.leaf, parent.address), (row.leaf, row.address)));
                self.looping_rows.extend(pair.filter(|_| self.looping_rows.len() < MOST_LOOPING));
            }
        }
    }

    /// Whether rows that stay hold a doomed key of this very parent in the column.
    pub fn has_survivors_in(&self, keyless: &Keyless) -> bool {
        let reach = &self.census.cascade;
        let is_it = |edge: &Edge| {
            let is_on_column = reach.levels[edge.child].database == keyless.database && edge.name == keyless.label();
            edge.only_watches() && is_on_column && edge.references == [keyless.reference.as_str()]
        };
        let parents = reach.levels.iter().filter(|it| it.database == keyless.parent_database);
        let mut edges =
            parents.filter(|level| level.table.full_name() == keyless.parent).flat_map(|level| &level.edges);
        edges.any(|&edge| is_it(&reach.edges[edge]) && self.holders.staying(&self.census, edge) > 0)
    }

    /// The rows that go because `--also` follows the column with this label.
    pub fn rows_followed_in(&self, label: &str) -> i64 {
        let edges = self.census.cascade.edges.iter().zip(&self.census.rows);
        edges.filter(|(edge, _)| edge.keyless && edge.deletes() && edge.name == label).map(|(_, rows)| rows).sum()
    }

    pub fn has_too_many_to_find_cycles(&self) -> bool {
        self.has_met_again && self.looping_rows.len() >= MOST_LOOPING
    }

    /// The leaves of a cycle of rows that is too large to delete in one statement, if there is one.
    pub fn oversized_cycle(&self) -> Option<Vec<i64>> {
        if !self.has_met_again || self.looping_rows.len() <= MOST_ROWS {
            return None;
        }
        let mut places: Vec<Place> = self.looping_rows.iter().flat_map(|&(parent, child)| [parent, child]).collect();
        places.sort_unstable();
        places.dedup();
        let number = |place| places.partition_point(|other| *other < place) as u32;
        let edges = self.looping_rows.iter().map(|&(parent, child)| (number(parent), number(child)));
        let cycles = petgraph::algo::kosaraju_scc(&DiGraph::<(), ()>::from_edges(edges));
        let cycle = cycles.into_iter().find(|cycle| cycle.len() > MOST_ROWS)?;
        Some(cycle.into_iter().map(|row| places[row.index()].0).collect())
    }
}

/// Whether a row has a parent along the edge, doomed or not.
fn points_along(reach: &Cascade, edge: usize) -> Sql {
    let edge = &reach.edges[edge];
    if edge.context.is_some() {
        // The statement that lists the row would read the link's SQL otherwise than the link does.
        return sql!("false");
    }
    let is_set = sql!("({columns}) IS NOT NULL", columns = Sql::idents(&edge.columns));
    sql!("({all})", all = Sql::all([is_set].into_iter().chain(edge.filters.iter().cloned())))
}

fn components(reach: &Cascade) -> Vec<usize> {
    let mut graph = DiGraphMap::<usize, ()>::new();
    for parent in 0..reach.levels.len() {
        graph.extend(reach.edges_of(parent).filter(|edge| edge.deletes()).map(|edge| (parent, edge.child)));
    }
    let mut components = vec![0; reach.levels.len()];
    for (number, levels) in petgraph::algo::kosaraju_scc(&graph).into_iter().enumerate() {
        levels.into_iter().for_each(|level| components[level] = number);
    }
    components
}
