//! What a change really did, where the application's triggers or rules had a say in it.
//!
//! They can keep a row that a statement counts, and write to any table. So the server's own row counters are read
//! before and after such a change. Otherwise they are read only for a real key's cascade.

use std::collections::BTreeSet;

use serde::Deserialize;
use tokio_postgres::types::Json;

use super::Executor;
use super::survivors::suppressed;
use crate::error::{Error, Fault, Result};
use crate::job::tally::{ByTable, Counts, Writes, all_rows};
use crate::pg::catalog::{Event, Kind, Table};
use crate::pg::{Address, TableName, pipeline, stats};
use crate::plan::Rule;
use crate::sql::effects::{ROWS_CHANGED, row_counters, surviving};

/// The rows that were written in one leaf.
#[derive(Deserialize)]
pub(super) struct Written {
    pub leaf: i64,
    pub is_view: bool,
    /// For a partition, its whole table. With whether the search path finds another by that name.
    table: (TableName, bool),
    #[serde(flatten)]
    pub rows: Writes,
}

impl Written {
    /// A rule may be on one partition, or on a table that others inherit from.
    pub fn label(&self, rule: &Rule) -> String {
        // A history table may inherit from the one whose rows it takes.
        let is_only_filled = self.rows.deleted + self.rows.updated == 0 && rule.restore().is_none();
        let has_it = |table: &&Table| table.has_member(self.leaf) && !(is_only_filled && table.kind == Kind::Plain);
        if let Some(table) = rule.changed_tables().find(has_it) {
            return table.label();
        }
        let (name, is_shadowed) = &self.table;
        // The rule may have been planned under another search path.
        let archive = rule.archives().find(|archive| archive.table == name.sql());
        archive.map_or_else(|| name.label(*is_shadowed), |archive| archive.label.clone())
    }
}

impl Executor<'_> {
    /// Makes a change, which returns the counts that it expects, and returns the true ones with all that it wrote.
    pub(super) async fn counting_truly(
        &self,
        change: impl Future<Output = Result<ByTable>>,
    ) -> Result<(ByTable, Vec<Written>)> {
        let (planned, written) = self.watching(change).await?;
        let tables = true_counts(self.rule, &planned, &written);
        self.require_moved_rows_arrived(&tables)?;
        self.require_none_taken_by_triggers(&tables)?;
        // Where planned rows were spared, a trigger's own writes may have taken their place in the counts.
        let is_short = all_rows(&tables) < all_rows(&planned);
        let is_suspect = |written: &&Written| {
            let by_triggers =
                tables.get(&written.label(self.rule)).map(|counts| counts.by_triggers).unwrap_or_default();
            let rows = if is_short { written.rows } else { by_triggers };
            rows.deleted + rows.updated > 0
        };
        self.footprint.changed_by_triggers.lock().extend(written.iter().filter(is_suspect).map(|it| it.leaf));
        Ok((tables, written))
    }

    /// Makes a change that sets off real keys, and none of the application's code. PostgreSQL's cascade passes in
    /// silence over a listed row that someone has moved or deleted since the snapshot, so that is made a conflict.
    pub(super) async fn taking_all_listed(&self, change: impl Future<Output = Result<ByTable>>) -> Result<ByTable> {
        let leaves: BTreeSet<i64> = self.rule.changed_tables().flat_map(Table::leaves).map(|leaf| leaf.oid).collect();
        let leaves = Vec::from_iter(leaves);
        let rows_changed = || async { self.tx.value::<i64>(ROWS_CHANGED, &[&leaves]).await };
        let (before, tables) = pipeline(rows_changed(), change).await?;
        if rows_changed().await? - before < all_rows(&tables) {
            let cause = format!("rows below those of {} have changed", self.rule.table.label());
            return Err(Error::database(Fault::Conflict, cause, None));
        }
        Ok(tables)
    }

    /// A row that an update moves to another partition is lost if an insert trigger there skips it.
    fn require_moved_rows_arrived(&self, tables: &ByTable) -> Result<()> {
        let table = &self.rule.table;
        let may_lose_rows = self.rule.change.moves_rows(table) && table.may_skip_rows_on(Event::Insert);
        let has_lost = |counts: &Counts| counts.by_triggers.deleted > counts.by_triggers.inserted;
        if may_lose_rows && tables.get(&table.label()).is_some_and(has_lost) { Err(suppressed(table)) } else { Ok(()) }
    }

    /// Such rows would reach no archive, escape `keep_newest`, or be reported as restored although they are gone.
    fn require_none_taken_by_triggers(&self, tables: &ByTable) -> Result<()> {
        let (guarded, harm) = match self.rule.restore() {
            Some(_) => (
                tables.iter().filter(|(_, counts)| counts.deleted > 0).map(|(it, _)| it.clone()).collect(),
                "as others return",
            ),
            None if self.rule.change.archive.is_some() => {
                (vec![self.rule.table.label()], "that would reach no archive")
            }
            None if self.full_rule.ranking.is_some() && self.rule.change.deletes() => {
                (vec![self.rule.table.label()], "that may be among the newest")
            }
            None => return Ok(()),
        };
        match guarded.iter().find(|&table| tables.get(table).is_some_and(|counts| counts.by_triggers.deleted > 0)) {
            Some(table) => Err(Error::rejected(format!("a trigger or rule deletes rows of {table} {harm}"))),
            None => Ok(()),
        }
    }

    /// Also returns all that `change` wrote, in any of the application's tables.
    pub(super) async fn watching<T>(&self, change: impl Future<Output = Result<T>>) -> Result<(T, Vec<Written>)> {
        let (before, outcome) = pipeline(self.row_counters(), change).await?;
        let mut written = self.row_counters().await?;
        for earlier in before {
            if let Ok(index) = written.binary_search_by_key(&earlier.leaf, |now| now.leaf) {
                written[index].rows = written[index].rows.beyond(earlier.rows);
            }
        }
        written.retain(|leaf| !leaf.rows.is_none());
        Ok((outcome, written))
    }

    /// In the order of their leaves.
    async fn row_counters(&self) -> Result<Vec<Written>> {
        let (is_counting, Json(mut counters)): (bool, Json<Vec<Written>>) = self.tx.one(row_counters(), &[]).await?;
        counters.sort_unstable_by_key(|written| written.leaf);
        if is_counting { Ok(counters) } else { Err(Error::rejected(stats::NOT_COUNTING)) }
    }

    /// Those of some rows that are still there, although they were just deleted.
    pub(super) async fn surviving(&self, table: &Table, leaf: i64, addresses: &[Address]) -> Result<Vec<Address>> {
        self.tx.column(surviving(table, leaf), &[&addresses]).await
    }
}

/// As much of `planned` as was written. The rest of what was written is put down to triggers.
fn true_counts(rule: &Rule, planned: &ByTable, written: &[Written]) -> ByTable {
    let mut tables = ByTable::new();
    for leaf in written {
        tables.entry(leaf.label(rule)).or_default().by_triggers += leaf.rows;
    }
    for (label, counts) in &mut tables {
        let own = planned.get(label).copied().unwrap_or_default();
        *counts = split(counts.by_triggers, own, rule.restore().is_some());
        let archived: i64 = rule.archived_in(label).iter().filter_map(|it| planned.get(it)).map(|it| it.deleted).sum();
        if archived > 0 {
            counts.by_triggers = Writes { uncounted: false, ..counts.by_triggers.beyond(Writes::new(archived, 0, 0)) };
        }
    }
    tables.retain(|_, counts| *counts != Counts::default());
    tables
}

/// Divides the writes to one table between pgsweep and the triggers.
fn split(mut written: Writes, planned: Counts, restores: bool) -> Counts {
    // The server counts a row that moves to another partition as deleted and inserted.
    let moved = (planned.updated - written.updated).clamp(0, written.inserted.min(written.deleted));
    written = written.beyond(Writes::new(moved, -moved, moved));
    let updated = planned.updated.min(written.updated);
    let whole = planned.deleted.min(if restores { written.inserted } else { written.deleted });
    let (inserted, deleted) = if restores { (whole, 0) } else { (0, whole) };
    Counts { by_triggers: written.beyond(Writes::new(inserted, updated, deleted)), ..Counts::new(whole, updated) }
}
