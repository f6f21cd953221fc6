//! Legal holds. No change is made that would touch a protected row, and no row goes whose delete would reach one.
//! Nor is a change kept that leaves a protected row unprotected.

use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;

use super::Executor;
use super::attempt::Doomed;
use super::change::Touched;
use crate::engine::cascade::{Roots, Row, RowGraph, by_leaf};
use crate::engine::scan::{self, holds::ProtectedRows};
use crate::error::{Error, Fault, Result};
use crate::pg::Address;
use crate::pg::catalog::{Sources, Table};
use crate::plan::{Assignment, Cascade};
use crate::sql::kept::{Returning, checks};

impl Executor<'_> {
    pub(super) async fn require_unprotected(&self, rows: &[Touched<'_>]) -> Result<()> {
        for Touched { table, leaf, addresses, .. } in rows {
            if let Some((cause, _)) = self.protected_at(table, *leaf, addresses).await?.pop() {
                return Err(Error::protected(cause));
            }
        }
        Ok(())
    }

    /// For rows that have just lost some descendants. A plain `DELETE` never has that state, so a hold that it meets
    /// is no reason for them to stay, only to go together with the rest.
    pub(super) async fn require_no_hold_gained(&self, table: &Table, leaf: i64, addresses: &[Address]) -> Result<()> {
        match self.protected_at(table, leaf, addresses).await?.is_empty() {
            true => Ok(()),
            false => Err(Error::rejected(format!(
                "a row of {} would come under a legal hold if its descendants went first",
                table.label()
            ))),
        }
    }

    /// Undoes the change if it has lifted a hold from some row, or its triggers have touched a protected one.
    pub(super) async fn lifting_no_hold<T>(&self, change: impl Future<Output = Result<T>>) -> Result<T> {
        if self.footprint.holds_at_stake.is_empty() {
            return change.await;
        }
        let mut before = Vec::new();
        let compared = async {
            for hold in &self.footprint.holds_at_stake {
                before.push(ProtectedRows::list(self.tx, hold).await?);
            }
            let value = self.risking_no_lapse(change).await?;
            for rows in &before {
                rows.require_still_protected(self.tx).await?;
            }
            Ok(value)
        };
        let outcome = self.tx.savepoint(compared).await;
        if let Err(error) = &outcome {
            self.footprint.has_undone_change.store(true, Relaxed);
            if error.is(Fault::Protected) && !self.tx.has_one_snapshot() {
                self.require_unchanged_by_others(&before).await?;
            }
        }
        outcome
    }

    /// With this transaction's change undone, a difference is the application's doing, and no reason to keep a row.
    async fn require_unchanged_by_others(&self, before: &[ProtectedRows<'_>]) -> Result<()> {
        for rows in before {
            if self.tx.attempt(rows.require_still_protected(self.tx)).await?.is_err() {
                return Err(Error::database(Fault::Conflict, "protected rows have changed meanwhile", None));
            }
        }
        Ok(())
    }

    /// Triggers, archives and restores write to tables whose rows nothing has listed.
    async fn risking_no_lapse<T>(&self, change: impl Future<Output = Result<T>>) -> Result<T> {
        let holds = &self.footprint.holds_at_stake;
        if !holds.iter().any(|hold| hold.may_lapse()) {
            return change.await;
        }
        let (value, written) = self.watching(change).await?;
        // What a refresh does to the hold shows at once.
        for written in written.iter().filter(|written| !written.is_view) {
            let (label, is_among) = (written.label(self.rule), |sources: &Sources| sources.include(written.leaf));
            if let Some(cause) = holds.iter().find_map(|hold| hold.lapse(&label, is_among)) {
                return Err(Error::protected(cause));
            }
        }
        Ok(value)
    }

    /// For listed rows of `table`, in any of its leaves, which are to get the `assignments` or else be deleted.
    pub(super) async fn require_none_protected(
        &self,
        table: &Table,
        rows: &[Row],
        assignments: &[Assignment],
    ) -> Result<()> {
        let leaves = by_leaf(rows.iter().filter(|_| self.rule.holds.covers(table)));
        let touched =
            |(&leaf, addresses)| Touched { table, leaf, addresses: Vec::as_slice(addresses), is_deleted: true };
        self.require_unprotected(&leaves.iter().map(touched).collect::<Vec<_>>()).await?;
        let dependence = scan::holds::depending_on(self.tx, &self.rule.holds, table, rows, assignments).await?;
        dependence.map_or(Ok(()), |cause| Err(Error::protected(cause)))
    }

    /// A restore inserts as it likes, but it sets no value back in a protected row.
    pub(super) async fn require_unprotected_return(&self, rows: &[Returning<'_>]) -> Result<()> {
        for Returning { mapping, positions } in rows.iter().filter(|rows| !rows.mapping.shape.deletes()) {
            for hold in self.rule.holds.on(&mapping.table) {
                let statement = checks::protected(mapping, hold);
                let held: Vec<i64> = hold.context.apply(self.tx, self.tx.value(statement, &positions.params())).await?;
                if !held.is_empty() {
                    return Err(Error::protected(hold.cause()));
                }
            }
        }
        Ok(())
    }

    /// After a refusal: some of the rule's rows that it was about.
    pub(super) async fn rows_behind_refusal(&self, doomed: Doomed<'_>) -> Result<HashSet<Address>> {
        if self.footprint.has_undone_change.swap(false, Relaxed) {
            // Its rows may be in the undo store already, which only the caller's rollback takes back.
            return Ok(HashSet::default());
        }
        let own = self.protected_at(&self.rule.table, self.leaf.oid, doomed.addresses).await?;
        let (Some(cascade), true) = (&self.rule.cascade, own.is_empty()) else {
            return Ok(own.into_iter().flat_map(|(_, addresses)| addresses).collect());
        };
        let roots: Roots = self.list_own(cascade, doomed.addresses, doomed.keys).await?;
        let graph = self.list_all_below(cascade, &roots, self.row_limit).await?;
        self.roots_above_protected(cascade, &graph).await
    }

    async fn roots_above_protected(&self, cascade: &Cascade, graph: &RowGraph) -> Result<HashSet<Address>> {
        let ids = graph.ids();
        let mut protected = HashSet::default();
        for (index, level) in
            cascade.levels.iter().enumerate().filter(|(_, level)| self.rule.holds.covers(&level.table))
        {
            let nodes = ids.iter().map(|&id| graph.node(id)).filter(|node| node.level == index);
            for (leaf, addresses) in by_leaf(nodes.map(|node| &node.row)) {
                let found = self.protected_at(&level.table, leaf, &addresses).await?;
                protected.extend(found.into_iter().flat_map(|(_, addresses)| addresses).map(|address| (leaf, address)));
            }
        }
        let is_protected = |row: &Row| protected.contains(&(row.leaf, row.address));
        // Rows can refer to each other in a circle. If that hides the root, halving finds it.
        let root = |id| std::iter::once(id).chain(graph.ancestors(id)).filter(|&id| graph.is_root(id)).last();
        let roots = ids.into_iter().filter(|&id| is_protected(&graph.node(id).row)).filter_map(root);
        Ok(roots.map(|id| graph.node(id).row.address).collect())
    }

    /// For each hold that protects some of the rows: why, and which.
    async fn protected_at(
        &self,
        table: &Table,
        leaf: i64,
        addresses: &[Address],
    ) -> Result<Vec<(String, Vec<Address>)>> {
        scan::holds::protected_at(self.tx, &self.rule.holds, table, leaf, addresses).await
    }
}
