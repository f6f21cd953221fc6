//! The rows of a tree that legal holds protect. The executor would refuse them too, but only after others have gone.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::Engine;
use crate::engine::cascade::{Census, Need, Row, RowSet, by_leaf};
use crate::engine::scan::holds;
use crate::error::Result;
use crate::plan::{Assignment, Level, Protections};
use crate::text::plural;

pub struct Protected {
    /// By database.
    holds: BTreeMap<String, Protections>,
    /// By database, and by the words that name the hold.
    found: BTreeMap<(String, String), RowSet>,
    /// In words: the holds that depend on some of its rows.
    lifted: BTreeSet<String>,
}

impl Protected {
    /// Makes the census list the rows that a hold might protect.
    pub fn watch(census: &mut Census, holds: &BTreeMap<String, Protections>) -> Self {
        for (need, edge) in census.needs.iter_mut().zip(&census.cascade.edges) {
            let child = &census.cascade.levels[edge.child];
            if !edge.blocks() && holds.get(&child.database).is_some_and(|holds| holds.covers(&child.table)) {
                *need = Need::Rows;
            }
        }
        Self { holds: holds.clone(), found: BTreeMap::new(), lifted: BTreeSet::new() }
    }

    /// `rows` would get the `assignments`, or else be deleted.
    pub async fn test(
        &mut self,
        engine: &Engine,
        level: &Level,
        rows: &[Row],
        assignments: &[Assignment],
    ) -> Result<()> {
        let Some(holds) = self.holds.get(&level.database).filter(|holds| holds.covers(&level.table)) else {
            return Ok(());
        };
        let pacer = engine.pacer(engine.databases.get(&level.database)?);
        for (&leaf, addresses) in &by_leaf(rows.iter()) {
            let reading =
                pacer.reading(|tx| async move { holds::protected_at(&tx, holds, &level.table, leaf, addresses).await });
            for (cause, held) in reading.await? {
                let found = self.found.entry((level.database.clone(), cause)).or_default();
                for address in held {
                    found.insert_at(leaf, address);
                }
            }
        }
        let reading =
            pacer.reading(|tx| async move { holds::depending_on(&tx, holds, &level.table, rows, assignments).await });
        if let Some(cause) = reading.await? {
            self.lifted.insert(format!("{cause} after this change to {}", level.table.label()));
        }
        Ok(())
    }

    pub fn refusals(&self) -> impl Iterator<Item = String> {
        let changed = self.found.iter().map(|((_, cause), rows)| {
            format!("{cause}, and this would change {}", plural(rows.count_outside(&[]), "such row"))
        });
        changed.chain(self.lifted.iter().cloned()).map(|cause| format!("{cause}; it can run once that is lifted"))
    }
}
