//! Deletes rows that set off real keys. What is below them is listed first, in the same snapshot, so
//! that the transaction's size is known before anything changes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::attempt::{Doomed, Outcome};
use super::bytes::MOST_BYTES;
use super::change::{Below, Change};
use super::parts::{count_below, parts};
use super::{Executor, Locking};
use crate::engine::cascade::{Answer, ChildQuery, Listing, Node, Order, Roots, RowGraph, RowId};
use crate::engine::scan;
use crate::error::{Error, Result};
use crate::job::tally::{ByTable, Tally, all_rows};
use crate::pg::{Address, Keys, with_keys};
use crate::plan::Cascade;
use crate::sql::cascade::{self as statements, Scope};

const SPARES_OTHERS: &str = "its triggers spare other rows at each try, so undo cannot tell which to keep";

/// Whose rows are at the top of a graph.
#[derive(Clone, Copy)]
pub enum RootKind<'a> {
    /// The rule's, with these keys.
    Own(&'a Keys),
    /// Descendants of one of those.
    Below,
}

impl Executor<'_> {
    pub(super) async fn delete_with_cascade(&self, cascade: &Arc<Cascade>, doomed: Doomed<'_>) -> Result<Outcome> {
        let roots = self.list_own(cascade, doomed.addresses, doomed.keys).await?;
        let Some(first) = roots.rows.first() else { return Ok(Outcome::Done(Tally::default())) };
        if !(doomed.is_single_row && self.is_being_checked(cascade, first)) {
            // A row and its cascade go in one transaction whenever a batch could hold them.
            let limit =
                if doomed.is_single_row { self.engine.sizes.max_cascade_rows(self.rule) } else { self.row_limit };
            if let Some(tally) = self.delete_if_it_fits(cascade, &roots, RootKind::Own(doomed.keys), limit).await? {
                self.forget_check(cascade, first);
                return Ok(Outcome::Done(tally));
            }
        }
        if doomed.is_single_row {
            self.with_condition().delete_large_row(cascade, &roots, doomed.keys).await
        } else {
            Ok(Outcome::TooMany)
        }
    }

    /// The rows at `addresses` that meet the rule.
    pub(super) async fn list_own(&self, cascade: &Cascade, addresses: &[Address], keys: &Keys) -> Result<Roots> {
        let statement = statements::rows_at_addresses(self.rule, self.leaf, &statements::carried(&cascade.levels[0]));
        let listing = Listing::read(self.tx, statement, &with_keys(&[&addresses], &keys.literals())).await?;
        Ok(Roots { edge: None, rows: listing.rows })
    }

    /// `None` if the roots and all that is below them are more than `limit` rows, or too many bytes.
    pub(super) async fn delete_if_it_fits(
        &self,
        cascade: &Arc<Cascade>,
        roots: &Roots,
        kind: RootKind<'_>,
        limit: i64,
    ) -> Result<Option<Tally>> {
        let started = Instant::now();
        let graph = self.list_all_below(cascade, roots, limit).await?;
        let is_listed = graph.len() as i64 <= limit && graph.is_whole();
        let sizes = if is_listed { self.listed_sizes(cascade, &graph, &graph.ids()).await? } else { Vec::new() };
        // The first row has to go however large it is.
        let fits = is_listed && sizes.iter().skip(1).sum::<i64>() <= MOST_BYTES;
        let level = roots.level(cascade);
        // Wide rows count for as many rows as would fill the same share of a batch.
        let bytes_as_rows = sizes.iter().sum::<i64>() as f64 / MOST_BYTES as f64 * self.row_limit as f64;
        let rows_per_root = bytes_as_rows.max(graph.len() as f64) / roots.rows.len() as f64;
        self.engine.sizes.observe_fanout(self.rule, level, if fits { rows_per_root } else { rows_per_root * 2.0 });
        if !fits {
            return Ok(None);
        }
        let deleted = self.delete_graph(cascade, &graph, kind).await;
        self.observe(graph.len(), started, &deleted);
        deleted.map(Some)
    }

    /// Stops once it has more than `limit` rows. Keys that only block are left for PostgreSQL to check.
    pub(super) async fn list_all_below(&self, cascade: &Arc<Cascade>, roots: &Roots, limit: i64) -> Result<RowGraph> {
        let mut graph = RowGraph::new(cascade, roots, |edge| !edge.blocks(), limit as usize);
        let is_plain = cascade.is_native() && cascade.edges.iter().all(|edge| edge.blocks() || edge.deletes());
        let toasted = self.toasted_leaves().await?;
        let has_wide_rows = cascade
            .edges
            .iter()
            .any(|edge| cascade.levels[edge.child].table.leaves().any(|leaf| toasted.contains(&leaf.oid)));
        let needs_addresses =
            self.locking == Locking::NoWait || self.job.undo.is_some() || has_wide_rows || self.rule.must_list_rows();
        let counts_bottom = is_plain && cascade.has_single_paths() && !needs_addresses;
        self.grow(cascade, &mut graph, limit, counts_bottom, |graph| graph.len() as i64 > limit).await?;
        Ok(graph)
    }

    /// Lists children, up to `limit` per statement, until there are no more or `has_enough` says so.
    /// With `counts_bottom`, rows that can have none of their own are only counted.
    pub(super) async fn grow(
        &self,
        cascade: &Cascade,
        graph: &mut RowGraph,
        limit: i64,
        counts_bottom: bool,
        has_enough: impl Fn(&RowGraph) -> bool,
    ) -> Result<()> {
        let walk = async {
            while !has_enough(graph)
                && let Some(query) = graph.walker.next(Order::DeepestFirst)
            {
                let edge = &cascade.edges[query.edge];
                let scope =
                    Scope::Anywhere { limit: limit + 1, lock: self.locking == Locking::NoWait && !edge.blocks() };
                let answer = match counts_bottom && cascade.is_bottom(edge.child) {
                    true => self.count_children(cascade, &query, &scope).await?,
                    false => self.list_children(cascade, &query, &scope).await?,
                };
                graph.record(&query, &answer, limit);
            }
            Ok(())
        };
        scan::by_index(self.tx, walk).await
    }

    pub(super) async fn list_children(
        &self,
        cascade: &Cascade,
        query: &ChildQuery,
        scope: &Scope<'_>,
    ) -> Result<Answer> {
        let edge = &cascade.edges[query.edge];
        let child = &cascade.levels[edge.child];
        self.footprint.add(edge.child, child.table.oid);
        let outputs = if edge.deletes() { statements::carried(child) } else { Vec::new() };
        let answer = query.ask(self.tx, cascade, scope, Some(&outputs)).await?;
        for rows in answer.listing.rows.chunk_by(|left, right| left.leaf == right.leaf) {
            self.footprint.add(edge.child, rows[0].leaf);
        }
        Ok(answer)
    }

    pub(super) async fn count_children(
        &self,
        cascade: &Cascade,
        query: &ChildQuery,
        scope: &Scope<'_>,
    ) -> Result<Answer> {
        let child = cascade.edges[query.edge].child;
        self.footprint.add(child, cascade.levels[child].table.oid);
        query.ask(self.tx, cascade, scope, None).await
    }

    /// Deletes a whole graph in one statement: by PostgreSQL's own cascade where that does all of it, and
    /// otherwise row by row.
    pub(super) async fn delete_graph(&self, cascade: &Cascade, graph: &RowGraph, kind: RootKind<'_>) -> Result<Tally> {
        let ids = graph.ids();
        let (roots, below): (Vec<RowId>, Vec<RowId>) = ids.iter().partition(|&&id| graph.is_root(id));
        let is_own = matches!(kind, RootKind::Own(_));
        if is_own {
            self.with_condition().stage_freed(&graph.addresses(&roots)).await?;
        }
        let by_postgres = self.delete_natively(cascade, graph, &roots, kind);
        let tables = match self.method(cascade, graph, &below) {
            Method::Cascade => by_postgres.await?,
            Method::RowByRow => self.delete_listed(cascade, graph, &ids).await?,
            Method::RowByRowIfPossible => match self.tx.savepoint(self.delete_listed(cascade, graph, &ids)).await {
                Err(error) if error.is_rejection() => by_postgres.await?,
                tables => tables?,
            },
            Method::CascadeWherePossible => {
                let is_named = |&id: &RowId| graph.is_root(id) || self.is_beyond_postgres(graph.node(id));
                let named: Vec<RowId> = ids.iter().copied().filter(is_named).collect();
                self.delete_natively(cascade, graph, &named, RootKind::Below).await?
            }
        };
        let changed = if is_own { all_rows(&tables).min(roots.len() as i64) } else { 0 };
        Ok(Tally { changed, cascaded: all_rows(&tables) - changed, tables, ..Tally::default() })
    }

    /// Deletes the `named` rows, and leaves the rest of the graph to PostgreSQL's cascade.
    async fn delete_natively(
        &self,
        cascade: &Cascade,
        graph: &RowGraph,
        named: &[RowId],
        kind: RootKind<'_>,
    ) -> Result<ByTable> {
        let mut below = graph.ids();
        below.retain(|id| named.binary_search(id).is_err());
        if may_miscount(cascade, &below) && self.locking != Locking::NoWait {
            self.lock_listed(&parts(self.rule, cascade, graph, &below)).await?;
        }
        if !self.rule.sets_off_code() {
            return self.apply_above(cascade, graph, named, &below, kind).await;
        }
        let mut spared = BTreeSet::new();
        let mut is_first_try = true;
        loop {
            let expected = spared.clone();
            let attempt = async {
                let tables = self.apply_above(cascade, graph, named, &below, kind).await?;
                spared = self.spared_rows(cascade, graph, all_rows(&tables) < graph.len() as i64).await?;
                let has_false_copies = self.job.undo.is_some() && spared != expected;
                if has_false_copies { Err(Error::rejected(SPARES_OTHERS)) } else { Ok(tables) }
            };
            match self.tx.savepoint(attempt).await {
                Err(_) if is_first_try && !spared.is_empty() => below.retain(|id| !spared.contains(id)),
                outcome => return outcome,
            }
            is_first_try = false;
        }
    }

    /// `below` are the rows that PostgreSQL's cascade is expected to take along.
    async fn apply_above(
        &self,
        cascade: &Cascade,
        graph: &RowGraph,
        named: &[RowId],
        below: &[RowId],
        kind: RootKind<'_>,
    ) -> Result<ByTable> {
        let kept = match kind {
            // The rule's own rows are kept as they are deleted.
            RootKind::Own(_) => {
                let others: Vec<RowId> = below.iter().copied().filter(|&id| !graph.is_row_of_root(id)).collect();
                self.chunks_to_keep(cascade, graph, &others)
            }
            RootKind::Below => self.chunks_to_keep(cascade, graph, &[named, below].concat()),
        };
        let listed = if self.rule.must_list_rows() { parts(self.rule, cascade, graph, below) } else { Vec::new() };
        let below = Below { cascaded: count_below(cascade, graph, below), kept, listed };
        match kind {
            RootKind::Own(keys) => self.apply(Change::Own { addresses: &graph.addresses(named), keys, below }).await,
            RootKind::Below => {
                self.apply(Change::Listed { parts: &parts(self.rule, cascade, graph, named), below }).await
            }
        }
    }

    pub(super) async fn delete_listed(&self, cascade: &Cascade, graph: &RowGraph, ids: &[RowId]) -> Result<ByTable> {
        let below = Below { kept: self.chunks_to_keep(cascade, graph, ids), ..Below::default() };
        self.apply(Change::Listed { parts: &parts(self.rule, cascade, graph, ids), below }).await
    }

    fn method(&self, cascade: &Cascade, graph: &RowGraph, below: &[RowId]) -> Method {
        let nodes = || below.iter().map(|&id| graph.node(id));
        if nodes().any(|node| self.is_beyond_postgres(node)) || graph.has_followed_rows {
            return if cascade.has_whole_rows() { Method::CascadeWherePossible } else { Method::RowByRow };
        }
        // PostgreSQL checks all keys of a row that it updates twice, even those it has yet to get to.
        let may_update_twice = nodes().filter_map(|node| node.updated_by).collect::<BTreeSet<_>>().len() > 1;
        // One statement for all rows would let through what triggers and keys refuse in PostgreSQL's order.
        let order_matters = match self.rule.tree() {
            None => cascade.has_triggers() || cascade.holds_itself(),
            Some(_) => !cascade.ties.is_empty() && !cascade.holds_itself(),
        };
        if may_update_twice || (may_miscount(cascade, below) && !order_matters) {
            Method::RowByRowIfPossible
        } else {
            Method::Cascade
        }
    }

    /// Whether PostgreSQL's cascade would not change the row, or not archive it.
    fn is_beyond_postgres(&self, node: &Node) -> bool {
        let archives_own = self.rule.change.archive.is_some() && self.rule.table.has_member(node.row.leaf);
        node.is_followed || node.archived_by.is_some() || archives_own
    }
}

/// PostgreSQL's cascade passes in silence over a row that another worker has just taken, which would count twice.
fn may_miscount(cascade: &Cascade, below: &[RowId]) -> bool {
    !cascade.has_single_paths() && !below.is_empty()
}

enum Method {
    /// Only the roots are deleted, and PostgreSQL does the rest.
    Cascade,
    RowByRow,
    /// Or by the cascade, if that fails.
    RowByRowIfPossible,
    /// Only the rows that PostgreSQL would not deal with are named, so that triggers find the others in place.
    CascadeWherePossible,
}
