//! Foretells which of a purge's rows the legal holds will keep. What a trigger would do cannot be foretold.

use std::collections::BTreeSet;

use petgraph::prelude::DiGraphMap;
use petgraph::visit::{Dfs, Visitable};

use crate::engine::Engine;
use crate::engine::cascade::{Census, Need, Order, Row, by_leaf};
use crate::engine::scan::holds;
use crate::error::Result;
use crate::pg::catalog::Table;
use crate::pg::{Address, Tx};
use crate::plan::{Assignment, Rule};

/// A leaf and an address in it.
type Place = (i64, Address);

/// A row that may not be deleted can still let its parent go, by a key that only updates it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Fate {
    Deleted(Place),
    Updated(Place),
}

pub struct Forecast<'a> {
    pub engine: &'a Engine,
    pub rule: &'a Rule,
    /// Why rows stay.
    pub causes: &'a mut BTreeSet<String>,
}

impl Forecast<'_> {
    /// Those of the rule's `rows` that no hold keeps, by themselves or by a row below them.
    pub async fn free(&mut self, mut rows: Vec<Row>) -> Result<Vec<Row>> {
        let rule = self.rule;
        let held = self.held(&rule.table, &rows, &rule.change.assignments).await?;
        rows.retain(|row| !held.contains(&place(row)));
        let Some(cascade) = rule.cascade.as_ref().filter(|_| !rule.holds.in_force.is_empty()) else { return Ok(rows) };
        let mut census = Census::new(cascade);
        for (need, edge) in census.needs.iter_mut().zip(&cascade.edges) {
            if !edge.blocks() && rule.holds.covers(&cascade.levels[edge.child].table) {
                *need = Need::Rows;
            }
        }
        census.add_roots(&rows);
        let mut refused: Vec<Fate> = held.into_iter().map(Fate::Deleted).collect();
        let mut upwards = DiGraphMap::<Fate, ()>::new();
        while let Some(step) = census.paced_step(self.engine, Order::TopFirst).await? {
            let (edge, listing) = (&cascade.edges[step.query.edge], &step.answer.listing);
            let fate = |place| if edge.deletes() { Fate::Deleted(place) } else { Fate::Updated(place) };
            let held = self.held(&cascade.levels[edge.child].table, &listing.rows, edge.assignments()).await?;
            refused.extend(held.into_iter().map(fate));
            for (row, &parent) in listing.rows.iter().zip(&listing.parents) {
                upwards.extend(
                    step.query.parents.get(parent).map(|parent| (fate(place(row)), Fate::Deleted(place(parent)))),
                );
            }
        }
        let mut above = Dfs::from_parts(refused, upwards.visit_map());
        while above.next(&upwards).is_some() {}
        rows.retain(|row| !above.discovered.contains(&Fate::Deleted(place(row))));
        Ok(rows)
    }

    /// Those that may not get the `assignments`, or with none be deleted.
    async fn held(&mut self, table: &Table, rows: &[Row], assignments: &[Assignment]) -> Result<BTreeSet<Place>> {
        let rule = self.rule;
        if rule.holds.in_force.is_empty() || rows.is_empty() {
            return Ok(BTreeSet::new());
        }
        let database = self.engine.database_of(rule)?;
        let reading = database.reading(|tx| async move { objections(&tx, rule, table, rows, assignments).await });
        let found = self.engine.pacer(&database).own_turn().await.run(reading).await?;
        self.causes.extend(found.iter().map(|(cause, _)| cause.clone()));
        Ok(found.into_iter().flat_map(|(_, places)| places).collect())
    }
}

/// Each cause, with the rows that it keeps.
async fn objections(
    tx: &Tx,
    rule: &Rule,
    table: &Table,
    rows: &[Row],
    assignments: &[Assignment],
) -> Result<Vec<(String, Vec<Place>)>> {
    let mut found = Vec::new();
    for (leaf, addresses) in by_leaf(rows.iter()) {
        for (cause, held) in holds::protected_at(tx, &rule.holds, table, leaf, &addresses).await? {
            found.push((cause, held.into_iter().map(|address| (leaf, address)).collect()));
        }
    }
    // A hold may need only one of several rows, so each part is tested together with those that go before it.
    let (mut going, mut parts) = (Vec::new(), vec![rows]);
    while let Some(part) = parts.pop() {
        match (holds::depending_on(tx, &rule.holds, table, &[&going, part].concat(), assignments).await?, part) {
            (None, _) => going.extend_from_slice(part),
            (Some(cause), [row]) => found.push((cause, vec![place(row)])),
            (Some(_), _) => parts.extend(part.chunks(part.len().div_ceil(2).max(1)).rev()),
        }
    }
    Ok(found)
}

fn place(row: &Row) -> Place {
    (row.leaf, row.address)
}
