//! PostgreSQL's cascade says nothing of a row that a trigger or rule has kept from it.
//!
//! If such a row still refers to a deleted one, the delete is refused. If a trigger has given it another parent, it
//! rightly stays, and undo must not have a copy of it.

use std::collections::{BTreeMap, BTreeSet};

use super::Executor;
use crate::engine::cascade::{ChildQuery, RowGraph, RowId};
use crate::engine::scan;
use crate::error::{Error, Result};
use crate::pg::Address;
use crate::pg::catalog::Table;
use crate::plan::{Cascade, Edge};
use crate::sql::cascade::Scope;

impl Executor<'_> {
    /// The rows of a graph that its delete has just spared. `is_short` says that fewer rows changed than it has.
    pub(super) async fn spared_rows(
        &self,
        cascade: &Cascade,
        graph: &RowGraph,
        is_short: bool,
    ) -> Result<BTreeSet<RowId>> {
        // The counts can agree by chance, as when a trigger keeps one row and deletes another.
        let may_skip = |edge: &Edge| cascade.levels[edge.child].table.may_skip_rows_on(edge.event());
        if !is_short && self.left_behind(cascade, graph, &BTreeSet::new(), may_skip).await?.is_none() {
            return Ok(BTreeSet::new());
        }
        let spared = self.survivors(cascade, graph).await?;
        // First, so that no trigger is blamed for what another transaction has done.
        let refusal = self.left_behind(cascade, graph, &spared, |_| true).await?;
        if let Some(&kept) = spared.iter().find(|&&id| !was_moved_away(cascade, graph, id)) {
            return Err(suppressed(&cascade.levels[graph.node(kept).level].table));
        }
        match refusal {
            Some(refusal) => Err(refusal),
            None => Ok(spared),
        }
    }

    async fn survivors(&self, cascade: &Cascade, graph: &RowGraph) -> Result<BTreeSet<RowId>> {
        let (mut deleted, mut updated) = (BTreeMap::<(usize, i64), Vec<Address>>::new(), Vec::new());
        for id in graph.ids() {
            let node = graph.node(id);
            match node.updated_by {
                None => deleted.entry((node.level, node.row.leaf)).or_default().push(node.row.address),
                Some(_) => updated.push(id),
            }
        }
        let mut survivors = BTreeSet::new();
        for ((level, leaf), addresses) in deleted {
            let found = self.surviving(&cascade.levels[level].table, leaf, &addresses).await?;
            survivors.extend(found.into_iter().filter_map(|address| graph.deleted_at(leaf, address)));
        }
        updated.retain(|&id| graph.parent(id).is_some_and(|parent| survivors.contains(&parent)));
        survivors.extend(updated);
        Ok(survivors)
    }

    /// Why the delete cannot stand, if a row still refers to a deleted one along one of the `suspect` edges.
    async fn left_behind(
        &self,
        cascade: &Cascade,
        graph: &RowGraph,
        spared: &BTreeSet<RowId>,
        suspect: impl Fn(&Edge) -> bool,
    ) -> Result<Option<Error>> {
        // The lock makes a conflict of a row that someone else has taken since the snapshot.
        let scope = Scope::Anywhere { limit: 1, lock: true };
        for (index, level) in cascade.levels.iter().enumerate() {
            let is_suspect = |&&edge: &&usize| !cascade.edges[edge].blocks() && suspect(&cascade.edges[edge]);
            for &edge in level.edges.iter().filter(is_suspect) {
                let query = ChildQuery::new(cascade, index, edge, &graph.deleted_rows(index, spared));
                if query.parents.is_empty() {
                    continue;
                }
                if scan::by_index(self.tx, self.count_children(cascade, &query, &scope)).await?.count > 0 {
                    return Ok(Some(suppressed(&cascade.levels[cascade.edges[edge].child].table)));
                }
            }
        }
        Ok(None)
    }
}

/// Whether it can be the work of a trigger above it that the row has survived. If not, its own has kept it.
fn was_moved_away(cascade: &Cascade, graph: &RowGraph, id: RowId) -> bool {
    graph.ancestors(id).any(|above| cascade.levels[graph.node(above).level].table.sees_children())
}

pub fn suppressed(table: &Table) -> Error {
    Error::rejected(format!("a trigger or rule on {} suppresses the change", table.label()))
}
