//! Deletes a row whose cascade is larger than a batch: from the bottom up, over many transactions.
//!
//! Descendants cannot be put back, so none may go from under a row that then stays. Hence the precheck, and
//! hence the fallback: if the descendants cannot go before the row, all that is left goes together with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::Executor;
use super::attempt::Outcome;
use super::bytes::count_fitting;
use super::cascades::RootKind;
use super::chains::held_by;
use super::change::{Below, Change};
use super::parts::parts;
use super::precheck::Finding;
use super::whole_rows::Descent;
use crate::engine::cascade::{Census, ChildQuery, MOST_ROWS, Roots, RowGraph, RowId};
use crate::error::{Error, Fault, Result};
use crate::job::tally::{Tally, all_rows};
use crate::pg::{Address, Keys};
use crate::plan::Cascade;
use crate::sql::cascade::Scope;
use crate::sql::effects::LATEST_ADDRESSES;

/// The most rows for the fallback's one statement, unless the row has lost descendants already.
const MOST_AT_ONCE: i64 = 1_000_000;

impl Executor<'_> {
    /// `root` is one row of the rule.
    pub(super) async fn delete_large_row(&self, cascade: &Arc<Cascade>, root: &Roots, keys: &Keys) -> Result<Outcome> {
        self.require_none_protected(&self.rule.table, &root.rows, &[]).await?;
        let objection = match self.precheck(cascade, root, keys).await? {
            Finding::NotYetKnown => return Ok(Outcome::Checking),
            Finding::OnlyAtOnce(objection) => objection,
            Finding::CanGo => match self.tx.savepoint(self.delete_some_descendants(cascade, root, keys)).await {
                Err(objection) if objection.is_rejection() && !objection.is(Fault::Protected) => objection,
                outcome => return outcome,
            },
        };
        let deleted = self.delete_at_once(cascade, root, keys, objection).await;
        if deleted.as_ref().err().is_none_or(|error| self.locking.after(error).is_none()) {
            root.rows.iter().for_each(|row| self.forget_check(cascade, row));
        }
        deleted.map(Outcome::Done)
    }

    async fn delete_some_descendants(&self, cascade: &Arc<Cascade>, root: &Roots, keys: &Keys) -> Result<Outcome> {
        let started = Instant::now();
        let ahead = Executor { large_row_key: Some(keys), ..*self };
        let tally = match ahead.descend(cascade, root).await? {
            Descent::Deleted(tally) => Tally { descendants_deleted: true, ..tally },
            Descent::Reached(rows) => {
                let (graph, bottom) = self.find_bottom(cascade, &rows).await?;
                if rows.edge.is_none() && bottom.iter().any(|&id| graph.is_root(id)) {
                    root.rows.iter().for_each(|row| self.forget_check(cascade, row));
                    return self.delete_graph(cascade, &graph, RootKind::Own(keys)).await.map(Outcome::Done);
                }
                ahead.delete_bottom(cascade, &graph, &bottom, started).await?
            }
        };
        let Some(row) = root.rows.first() else { return Ok(Outcome::Done(tally)) };
        let address = self.require_still_doomed(cascade, row.address, keys).await?;
        Ok(Outcome::DescendantsDeleted(tally, address))
    }

    /// A batch's worth of rows below `root` that have nothing below them but each other.
    pub(super) async fn find_bottom(&self, cascade: &Arc<Cascade>, root: &Roots) -> Result<(RowGraph, Vec<RowId>)> {
        let wanted = self.row_limit as usize;
        // If all that is found at first leads back into a cycle, the second try sees all of it.
        for (limit, childless) in [(wanted, wanted), (MOST_ROWS, usize::MAX)] {
            let mut graph = RowGraph::new(cascade, root, |_| true, limit);
            let has_enough = |graph: &RowGraph| graph.childless() >= childless || graph.len() > MOST_ROWS;
            self.grow(cascade, &mut graph, limit as i64, false, has_enough).await?;
            // It has come since the precheck.
            if let Some(edge) = graph.blocking_edge.map(|edge| &cascade.edges[edge]) {
                return Err(held_by(&cascade.levels[edge.child].table.label(), &edge.name));
            }
            let bottom = graph.bottom(wanted);
            if !bottom.is_empty() {
                let fitting = count_fitting(self.listed_sizes(cascade, &graph, &bottom).await?);
                let bottom = if fitting < bottom.len() { graph.bottom(fitting) } else { bottom };
                return Ok((graph, bottom));
            }
        }
        Err(Error::rejected(format!(
            "a cycle or chain of real keys has more than {MOST_ROWS} rows; null one of its edges"
        )))
    }

    pub(super) async fn delete_bottom(
        &self,
        cascade: &Cascade,
        graph: &RowGraph,
        bottom: &[RowId],
        started: Instant,
    ) -> Result<Tally> {
        // The way down a long chain takes as long for one row as for many, so fewer rows would not help.
        let is_chain = bottom.first().is_some_and(|&id| graph.ancestors(id).count() > bottom.len());
        let started = if is_chain { Instant::now() } else { started };
        let tables = self.delete_listed(cascade, graph, bottom).await;
        self.observe(bottom.len(), started, &tables);
        let tables = tables?;
        self.require_none_above_held(cascade, graph, bottom).await?;
        let updates = bottom.iter().filter_map(|&id| Some((graph.node(id).updated_by?, graph.parent(id)?)));
        for (edge, parent) in updates.collect::<BTreeMap<usize, RowId>>() {
            let parent = graph.node(parent);
            self.require_no_longer_referencing(
                cascade,
                &ChildQuery { level: parent.level, edge, parents: vec![parent.row.clone()] },
            )
            .await?;
        }
        Ok(Tally { cascaded: all_rows(&tables), tables, descendants_deleted: true, ..Tally::default() })
    }

    /// Fails if the delete of `bottom` has brought a row above it under a legal hold.
    async fn require_none_above_held(&self, cascade: &Cascade, graph: &RowGraph, bottom: &[RowId]) -> Result<()> {
        if !self.rule.may_bring_under_hold() {
            return Ok(());
        }
        let parents: BTreeSet<RowId> = bottom.iter().filter_map(|&id| graph.parent(id)).collect();
        let above: BTreeSet<RowId> = parents.iter().flat_map(|&id| graph.ancestors(id).chain([id])).collect();
        for part in parts(self.rule, cascade, graph, &Vec::from_iter(above)) {
            let now: Vec<Address> = self.tx.column(LATEST_ADDRESSES, &[&part.leaf, &part.addresses]).await?;
            self.require_no_hold_gained(part.table, part.leaf, &now).await?;
        }
        Ok(())
    }

    /// Fails if rows that were just updated refer to the query's parents still, as after a default that
    /// names one or a trigger that undoes the update. Updating them again and again would never end.
    pub(super) async fn require_no_longer_referencing(&self, cascade: &Cascade, query: &ChildQuery) -> Result<()> {
        if self.count_children(cascade, query, &Scope::JustUpdated).await?.count == 0 {
            return Ok(());
        }
        let key = &cascade.edges[query.edge].name;
        Err(Error::rejected(format!("rows refer to it again after the action of foreign key constraint \"{key}\"")))
    }

    /// Fails if what this transaction took from under the row has made it stop meeting the rule. Returns
    /// where it is now: a child's trigger may have updated it, as one that keeps a counter does.
    pub(super) async fn require_still_doomed(
        &self,
        cascade: &Cascade,
        address: Address,
        keys: &Keys,
    ) -> Result<Address> {
        let now: Address = self.tx.value(LATEST_ADDRESSES, &[&self.leaf.oid, &vec![address]]).await?;
        self.require_no_hold_gained(&self.rule.table, self.leaf.oid, &[now]).await?;
        if (self.rule.is_frozen() && self.rule.tree().is_some())
            || !self.list_own(cascade, &[now], keys).await?.rows.is_empty()
        {
            return Ok(now);
        }
        Err(Error::rejected("its condition depends on rows below it"))
    }

    /// The fallback: one statement, which PostgreSQL lets through or refuses as a whole.
    async fn delete_at_once(
        &self,
        cascade: &Arc<Cascade>,
        root: &Roots,
        keys: &Keys,
        objection: Error,
    ) -> Result<Tally> {
        let graph = self.list_all_below(cascade, root, MOST_ROWS as i64).await?;
        if graph.is_whole() && graph.len() <= MOST_ROWS {
            return self.delete_graph(cascade, &graph, RootKind::Own(keys)).await;
        }
        // Too many to list, so only PostgreSQL's own cascade can take them.
        let archives_below = self.rule.change.archive.is_some() && cascade.levels[0].shared;
        let mut census = Census::new(cascade);
        census.add_roots(&root.rows);
        let most = if self.job.descendants_deleted { i64::MAX } else { MOST_AT_ONCE };
        let mut is_possible =
            cascade.is_native() && !archives_below && self.job.undo.is_none() && !self.rule.must_list_rows();
        while is_possible && census.step_in(self.tx).await?.is_some() {
            is_possible = census.rows.iter().sum::<i64>() <= most;
        }
        if !is_possible {
            return Err(objection.context("too much is below it to go in one statement, and it cannot go in steps"));
        }
        self.footprint.add_all(cascade);
        let mut cascaded = census.tables();
        let listed = all_rows(&cascaded);
        cascaded.entry(self.rule.table.label()).and_modify(|counts| counts.deleted -= 1);
        let addresses: Vec<Address> = root.rows.iter().map(|row| row.address).collect();
        let tables = self
            .apply(Change::Own { addresses: &addresses, keys, below: Below { cascaded, ..Below::default() } })
            .await?;
        if all_rows(&tables) < listed {
            return Err(Error::rejected(
                "a trigger, a rule or another transaction has kept some of the rows below it, which are too many to list",
            ));
        }
        Ok(Tally { changed: 1, cascaded: all_rows(&tables) - 1, tables, ..Tally::default() })
    }
}
