//! Shares the descendants of one large row among all workers.
//!
//! The row's batch stages some of its children as branches, and waits for them. A branch is only a shortcut:
//! it finds its way down from the doomed row again in each transaction, so it has no authority of its own,
//! and at any trouble it gives up and leaves its rows to the batch above.

use std::sync::Arc;
use std::time::Instant;

use super::attempt::Outcome;
use super::cascades::RootKind;
use super::{Executor, Locking};
use crate::engine::cascade::{ChildQuery, Roots, Row};
use crate::engine::scan;
use crate::engine::scan::step_size::Setback;
use crate::error::Result;
use crate::job::tally::Tally;
use crate::pg::{Address, Keys};
use crate::plan::{Cascade, Edge, Triggers};
use crate::sql::cascade::Scope;
use crate::store::batches::{self, Batch, BatchState, Path, PathStep};

const DEEPEST_BRANCH: usize = 6;
const MOST_BRANCHED_ROWS: i64 = 100_000;
/// So that they finish at about the same time.
const BRANCHES_PER_WORKER: usize = 4;

/// The rows along a path, each with its level. The first is the rule's own.
type Ancestors = Vec<(usize, Row)>;

impl Executor<'_> {
    /// For the rule's row at `root`, which has passed its precheck.
    pub(super) async fn stage_branches(&self, batch: &Batch, keys: &Keys, root: Address) -> Result<()> {
        // A condition may read the descendants, through a function or a view too. Workers that shared
        // them could then each take one that the other still counts on.
        let (Some(cascade), None) = (&self.rule.cascade, self.rule.live_condition()) else { return Ok(()) };
        if cascade.has_whole_rows() || self.rule.triggers != Triggers::Simple || self.rule.may_bring_under_hold() {
            // One worker could take the rows that another's trigger, or a hold, has yet to see.
            return Ok(());
        }
        let path = Path { root, steps: Vec::new(), checked_under: cascade.digest.clone() };
        self.tx.attempt(self.branch_out(cascade, batch, keys, &path)).await.map(drop)
    }

    pub(super) async fn work_on_branch(&self, batch: &mut Batch, path: &Path) -> Result<BatchState> {
        let is_as_staged =
            |cascade: &&Arc<Cascade>| cascade.digest == path.checked_under && self.rule.triggers == Triggers::Simple;
        let Some(cascade) = self.rule.cascade.as_ref().filter(is_as_staged) else { return Ok(BatchState::Done) };
        let keys = Keys(std::mem::take(&mut batch.keys));
        let executor =
            Executor { large_row_key: Some(&keys), ..self.for_attempt(self.locking.max(Locking::SkipLocked), 0) };
        let Ok(Some((tally, taken))) = self.tx.attempt(executor.take_from_branch(cascade, batch, &keys, path)).await?
        else {
            return Ok(BatchState::Done);
        };
        batch.tally.0.add(Tally { descendants_deleted: true, ..tally });
        batch.taken += taken;
        // If none was taken, the next row is too large for a batch itself, and is tried alone.
        batch.part_size = (taken == 0).then_some(1);
        Ok(if batch.taken < batch.size { BatchState::Staged } else { BatchState::Done })
    }

    /// Returns how many of the branch's rows are dealt with, or `None` if the path has been broken.
    async fn take_from_branch(
        &self,
        cascade: &Arc<Cascade>,
        batch: &Batch,
        keys: &Keys,
        path: &Path,
    ) -> Result<Option<(Tally, i64)>> {
        self.tx.queue(self.usual_timeouts());
        let Some((last, above)) = path.steps.split_last() else { return Ok(None) };
        let Some(ancestors) = self.follow(cascade, keys, path.root, above).await? else { return Ok(None) };
        let Some(query) = query_for(cascade, &ancestors, last) else { return Ok(None) };
        if !self.engine.present(self.tx, self.rule, keys).await?.is_empty() {
            return Ok(None);
        }
        ancestors.iter().take(1).for_each(|(_, root)| self.renew_check(cascade, root));
        let rest = batch.addresses.get(batch.taken as usize..).unwrap_or_default();
        let likely_to_fit =
            self.engine.sizes.roots_per_batch(self.rule, cascade.edges[query.edge].child, self.row_limit);
        let mut part = &rest[..rest.len().min(if batch.part_size.is_some() { 1 } else { likely_to_fit as usize })];
        let outcome = loop {
            match self.delete_children(cascade, &query, last.leaf, part).await? {
                Outcome::TooMany => part = &part[..Setback::TooMany.smaller(part.len())],
                outcome => break outcome,
            }
        };
        self.require_still_doomed(cascade, path.root, keys).await?;
        match outcome {
            Outcome::Done(tally) => Ok(Some((tally, part.len() as i64))),
            // A row that is only a little too large is finished sooner without branches.
            Outcome::DescendantsDeleted(tally, _) if batch.part_size.is_none() => Ok(Some((tally, 0))),
            Outcome::DescendantsDeleted(tally, address) => {
                let steps = above.iter().cloned().chain([PathStep { address, ..last.clone() }]).collect();
                self.branch_out(cascade, batch, keys, &Path { steps, ..path.clone() }).await?;
                Ok(Some((tally, 0)))
            }
            Outcome::TooMany | Outcome::Checking => Ok(None),
        }
    }

    /// Deletes those of the rows at `addresses` that are still children of the query's parent.
    async fn delete_children(
        &self,
        cascade: &Arc<Cascade>,
        query: &ChildQuery,
        leaf: i64,
        addresses: &[Address],
    ) -> Result<Outcome> {
        let rows = self.list_children(cascade, query, &Scope::Addresses { leaf, addresses }).await?.listing.rows;
        if rows.is_empty() {
            return Ok(Outcome::Done(Tally::default()));
        }
        let roots = Roots { edge: Some(query.edge), rows };
        if let Some(tally) = self.delete_if_it_fits(cascade, &roots, RootKind::Below, self.row_limit).await? {
            if !cascade.edges[query.edge].deletes() {
                self.require_no_longer_referencing(cascade, query).await?;
            }
            return Ok(Outcome::Done(tally));
        }
        let &[address] = addresses else { return Ok(Outcome::TooMany) };
        let started = Instant::now();
        let (graph, bottom) = self.find_bottom(cascade, &roots).await?;
        let tally = self.delete_bottom(cascade, &graph, &bottom, started).await?;
        let is_gone = bottom.iter().any(|&id| graph.is_root(id));
        Ok(if is_gone { Outcome::Done(tally) } else { Outcome::DescendantsDeleted(tally, address) })
    }

    /// Stages children of the row at the end of `path`, along the first edge that has many.
    async fn branch_out(&self, cascade: &Cascade, batch: &Batch, keys: &Keys, path: &Path) -> Result<()> {
        let ancestors = match path.steps.len() < DEEPEST_BRANCH {
            true => self.follow(cascade, keys, path.root, &path.steps).await?.unwrap_or_default(),
            false => Vec::new(),
        };
        let Some((level, parent)) = ancestors.last() else { return Ok(()) };
        let scope = Scope::Anywhere { limit: MOST_BRANCHED_ROWS.min(self.rule.batch_size * 100), lock: false };
        for &index in cascade.levels[*level].edges.iter().filter(|&&edge| !cascade.edges[edge].blocks()) {
            let query = ChildQuery::new(cascade, *level, index, std::slice::from_ref(parent));
            let mut rows = scan::by_index(self.tx, self.list_children(cascade, &query, &scope)).await?.listing.rows;
            rows.retain(|row| {
                !ancestors.iter().any(|(_, above)| (above.leaf, above.address) == (row.leaf, row.address))
            });
            let edge = &cascade.edges[index];
            let is_bottom = !edge.deletes() || cascade.levels[edge.child].edges.is_empty();
            let is_small = is_bottom && rows.len() as i64 <= self.row_limit;
            // They go first, since a later key's branches could update them.
            if is_small && !rows.is_empty() && edge.deletes() && cascade.is_updated(edge.child) {
                break;
            } else if is_small || rows.is_empty() {
                continue;
            }
            let even = rows.len().div_ceil(self.engine.config.delete.count * BRANCHES_PER_WORKER);
            let size = if is_bottom { usize::MAX } else { even }.min(self.rule.batch_size as usize);
            for (step, addresses) in cut_into_branches(cascade, edge, rows, size) {
                let steps = path.steps.iter().cloned().chain([step]).collect();
                batches::stage_branch(self.tx, batch, &Path { steps, ..path.clone() }, &addresses, keys).await?;
            }
            break;
        }
        Ok(())
    }

    /// `None` unless the root still meets the rule, and each row still belongs to the one before.
    async fn follow(
        &self,
        cascade: &Cascade,
        keys: &Keys,
        root: Address,
        steps: &[PathStep],
    ) -> Result<Option<Ancestors>> {
        let Some(root) = self.list_own(cascade, &[root], keys).await?.rows.pop() else { return Ok(None) };
        let mut ancestors = vec![(0, root)];
        for step in steps {
            let Some(query) = query_for(cascade, &ancestors, step) else { return Ok(None) };
            let edge = &cascade.edges[query.edge];
            let scope = Scope::Addresses { leaf: step.leaf, addresses: &[step.address] };
            let row = self.list_children(cascade, &query, &scope).await?.listing.rows.pop();
            let Some(row) = row.filter(|_| edge.deletes()) else { return Ok(None) };
            ancestors.push((edge.child, row));
        }
        Ok(Some(ancestors))
    }
}

/// Up to `size` rows of one leaf in each, in page order.
fn cut_into_branches(cascade: &Cascade, edge: &Edge, mut rows: Vec<Row>, size: usize) -> Vec<(PathStep, Vec<Address>)> {
    rows.sort_unstable_by_key(|row| (row.leaf, row.address));
    let child = cascade.levels[edge.child].table.oid;
    let branch = |rows: &[Row]| {
        let step = PathStep { child, key: edge.name.clone(), leaf: rows[0].leaf, address: rows[0].address };
        (step, rows.iter().map(|row| row.address).collect())
    };
    rows.chunk_by(|left, right| left.leaf == right.leaf).flat_map(|rows| rows.chunks(size)).map(branch).collect()
}

/// About the last of the ancestors, along the key that `step` names.
fn query_for(cascade: &Cascade, ancestors: &Ancestors, step: &PathStep) -> Option<ChildQuery> {
    let (level, parent) = ancestors.last()?;
    let is_it = |&&edge: &&usize| {
        let edge = &cascade.edges[edge];
        edge.name == step.key && cascade.levels[edge.child].table.oid == step.child && !edge.blocks()
    };
    let edge = *cascade.levels[*level].edges.iter().find(is_it)?;
    Some(ChildQuery::new(cascade, *level, edge, std::slice::from_ref(parent)))
}
