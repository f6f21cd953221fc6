//! Changes that are made to see whether they fail, and are rolled back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::Finding;
use super::walk::{Walk, can_rehearse_alone};
use crate::engine::cascade::{ChildQuery, MOST_ROWS, Roots, Row, RowGraph, RowId};
use crate::engine::execute::cascades::RootKind;
use crate::engine::execute::change::{Below, Change};
use crate::engine::execute::parts::assignments;
use crate::engine::execute::{Executor, Locking};
use crate::error::{Error, Fault, Result};
use crate::pg::catalog::KeyAction;
use crate::pg::{Keys, Param};
use crate::plan::{Archive, Cascade};
use crate::sql::cascade::Scope;
use crate::sql::change::{Part, copy_to_archive, count_for_archive};

const ROOT_TOO_SLOW: &str = "deleting the row itself hits the statement timeout; look for a slow trigger, or a key to \
                             its table that has no index";

impl Executor<'_> {
    /// `None` if the tree is too large or too slow for that.
    pub(super) async fn rehearse_whole(
        &self,
        cascade: &Arc<Cascade>,
        root: &Roots,
        keys: &Keys,
    ) -> Result<Option<Finding>> {
        let rehearsal = async {
            let graph = self.list_all_below(cascade, root, MOST_ROWS as i64).await?;
            if !graph.is_whole() || graph.len() > MOST_ROWS {
                return Ok(None);
            }
            let started = Instant::now();
            match self.tx.savepoint(self.delete_graph(cascade, &graph, RootKind::Own(keys))).await {
                Err(error) if error.is(Fault::TooSlow) && self.locking == Locking::NoWait => {
                    return self.require_root_is_quick(cascade, &graph, started.elapsed()).await.map(|()| None);
                }
                deleted => deleted?,
            };
            self.footprint.note_writes(self.tx, self.rule).await.map(|()| Some(Finding::CanGo))
        };
        match self.tx.rehearse(rehearsal).await {
            Err(error) if error.is(Fault::TooSlow) && self.locking == Locking::NoWait => Ok(None),
            finding => finding,
        }
    }

    /// After the whole delete ran out of time. If the descendants take little of that, removing them would not help.
    async fn require_root_is_quick(&self, cascade: &Cascade, graph: &RowGraph, allowed: Duration) -> Result<()> {
        let below: Vec<RowId> = graph.ids().into_iter().filter(|&id| !graph.is_root(id)).collect();
        let started = Instant::now();
        if !below.is_empty() {
            self.delete_listed(cascade, graph, &below).await?;
        }
        match started.elapsed() < allowed / 4 {
            true => Err(Error::rejected(ROOT_TOO_SLOW)),
            false => Ok(()),
        }
    }

    /// Fails if a publication forbids one of the cascade's changes, which it does even for no rows.
    pub(super) async fn rehearse_published(&self, cascade: &Cascade) -> Result<()> {
        let below = cascade.edges.iter().enumerate().filter(|(_, edge)| !edge.blocks());
        for (level, edges) in below.map(|(index, edge)| (edge.child, vec![index])).chain([(0, Vec::new())]) {
            let leaves = cascade.levels[level].table.leaves();
            for leaf in leaves.filter(|leaf| leaf.is_published_in_part || !leaf.needs_identity.is_empty()) {
                let parts = &[Part { leaf: leaf.oid, ..part(cascade, level, &[], &edges) }];
                self.tx.rehearse(self.apply(Change::Listed { parts, below: Below::default() })).await?;
            }
        }
        Ok(())
    }

    /// Fails if the archive would not take the rows.
    pub(super) async fn try_archive(&self, rows: &Part<'_>, archive: Option<&Archive>) -> Result<()> {
        let Some(archive) = archive else { return Ok(()) };
        let params: [&dyn Param; 1] = [&rows.addresses];
        let copy = self.changing(self.tx.execute(copy_to_archive(rows, archive), &params));
        if !archive.runs_code {
            return self.tx.rehearse(copy).await.map(drop);
        }
        let copy_all = async {
            let due = self.tx.value(count_for_archive(rows, archive), &params).await?;
            self.require_archived(archive, due, &self.watching(copy).await?.1).await
        };
        self.tx.rehearse(copy_all.boxed()).await
    }

    /// Rehearses a batch's worth of the listed rows. They stay listed if it is the moment that is wrong.
    pub(super) async fn rehearse_piece(&self, walk: &mut Walk) -> Result<()> {
        let Some((query, rows)) = &mut walk.pieces else { return Ok(()) };
        let same_leaf = rows.chunk_by(|left, right| left.leaf == right.leaf).next().unwrap_or_default();
        let piece = &same_leaf[..same_leaf.len().min(self.engine.sizes.get(self.rule) as usize)];
        let started = Instant::now();
        let rehearsed = self.rehearse_change(&walk.census.cascade, query, piece).await;
        self.observe(piece.len(), started, &rehearsed);
        match rehearsed {
            Ok(()) => drop(rows.drain(..piece.len())),
            Err(objection) if objection.is_rejection() => walk.objection = Some(objection),
            Err(error) => return Err(error),
        }
        if rows.is_empty() || walk.objection.is_some() {
            walk.pieces = None;
        }
        Ok(())
    }

    async fn rehearse_change(&self, cascade: &Cascade, query: &ChildQuery, rows: &[Row]) -> Result<()> {
        let edge = &cascade.edges[query.edge];
        // They were listed in an earlier transaction, so some may have moved or gone.
        let Part { leaf, addresses, .. } = part(cascade, edge.child, rows, &[]);
        let rows = self.list_children(cascade, query, &Scope::Addresses { leaf, addresses: &addresses }).await?;
        let part = part(cascade, edge.child, &rows.listing.rows, &[query.edge]);
        if part.addresses.is_empty() {
            return Ok(());
        }
        self.try_archive(&part, edge.archive.as_ref()).await?;
        if edge.deletes() && !cascade.levels[edge.child].edges.is_empty() {
            // A real delete would cascade without bound.
            return if can_rehearse_alone(cascade, edge.child) {
                self.try_before_triggers(&part).await
            } else {
                Ok(())
            };
        }
        let rehearsal = async {
            self.apply(Change::Listed { parts: &[part], below: Below::default() }).await?;
            self.footprint.note_writes(self.tx, self.rule).await?;
            let may_refer_again =
                edge.declared == Some(KeyAction::SetDefault) || cascade.levels[edge.child].has_triggers();
            if !edge.deletes() && may_refer_again {
                self.require_no_longer_referencing(cascade, query).await
            } else {
                Ok(())
            }
        };
        self.tx.rehearse(rehearsal).await
    }
}

/// `rows` are of one leaf.
pub fn part<'a>(cascade: &'a Cascade, level: usize, rows: &[Row], edges: &[usize]) -> Part<'a> {
    Part {
        table: &cascade.levels[level].table,
        leaf: rows.first().map_or(0, |row| row.leaf),
        addresses: rows.iter().map(|row| row.address).collect(),
        assignments: assignments(cascade, edges),
        archive: None,
    }
}
