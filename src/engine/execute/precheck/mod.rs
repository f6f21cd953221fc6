//! Finds out whether a large row can be deleted, before its first descendant goes.
//!
//! It walks the row's tree for keys and legal holds that keep rows, and rehearses each `SET NULL` and `SET DEFAULT`. If triggers
//! or the order of deletes could matter, it then rehearses the whole delete. A tree that is too large for
//! that gets a second walk, which rehearses the deletes piece by piece. Every rehearsal is rolled back.

mod findings;
mod rehearsal;
mod walk;

use std::sync::Arc;
use std::time::Instant;

pub use findings::Prechecks;
use findings::Progress;
use rehearsal::part;
use walk::{Rehearses, Walk, can_rehearse_alone, held_through};

use super::Executor;
use super::whole_rows::must_go_whole;
use crate::engine::cascade::Roots;
use crate::error::{Error, Result};
use crate::pg::Keys;
use crate::plan::{Cascade, Edge};

/// It is an error if the row cannot go at all.
#[derive(Clone)]
pub enum Finding {
    NotYetKnown,
    CanGo,
    /// Something objects to the descendants' going first. It may not, if they go with the row.
    OnlyAtOnce(Error),
}

impl Executor<'_> {
    /// Takes the check of the one row in `root` on for about a batch's time.
    pub(super) async fn precheck(&self, cascade: &Arc<Cascade>, root: &Roots, keys: &Keys) -> Result<Finding> {
        if cascade.goes_whole(0) && cascade.edges.iter().all(|edge| edge.blocks() || edge.is_native()) {
            return Ok(Finding::OnlyAtOnce(must_go_whole(cascade, 0)));
        }
        let Some(subject) = root.rows.first().map(|row| self.subject(cascade, row)) else { return Ok(Finding::CanGo) };
        let mut walk = match self.take_progress(&subject) {
            Some(Progress::Found(finding)) => return Ok(self.keep_finding(subject, finding)),
            Some(Progress::Walking(walk)) => walk,
            None => match self.rehearse_published(cascade).await {
                Err(objection) if objection.is_rejection() => return Ok(Finding::OnlyAtOnce(objection)),
                tried => tried.map(|()| Box::new(Walk::new(cascade, root, Rehearses::Updates, &self.rule.holds)))?,
            },
        };
        let can_fail = self.may_refuse(cascade)
            || !cascade.edges.iter().all(Edge::deletes)
            || !self.rule.holds.in_force.is_empty();
        let finding = if can_fail { self.walk_on(&mut walk, root, keys).await } else { Ok(Finding::CanGo) };
        match finding {
            Ok(Finding::NotYetKnown) => self.keep(subject, Progress::Walking(walk)),
            Ok(ref finding) => {
                self.footprint.add_all(cascade);
                self.keep(subject, Progress::Found(finding.clone()));
            }
            Err(ref error) if error.is_rejection() => {}
            Err(_) => self.keep(subject, Progress::Walking(walk)),
        }
        finding
    }

    /// Whether something other than a key can stop the delete: a trigger, an archive, a hold that reads its rows,
    /// or the time that it takes to search a table with no index for the root's key.
    fn may_refuse(&self, cascade: &Cascade) -> bool {
        let archives = self.rule.change.archive.is_some() || cascade.edges.iter().any(|edge| edge.archive.is_some());
        let may_be_slow = cascade.levels[0].edges.iter().any(|&edge| !cascade.edges[edge].indexed);
        let mut changed = cascade.levels.iter().filter(|level| level.changed);
        let may_lift = changed.any(|level| self.rule.holds.reading(&level.table).next().is_some());
        cascade.has_triggers() || archives || may_be_slow || may_lift
    }

    async fn walk_on(&self, walk: &mut Walk, root: &Roots, keys: &Keys) -> Result<Finding> {
        let started = Instant::now();
        while started.elapsed() < self.engine.config.batch_time {
            if walk.pieces.is_some() {
                self.rehearse_piece(walk).await?;
            } else if let Some(step) = walk.census.step_in(self.tx).await? {
                let cascade = &walk.census.cascade;
                let edge = &cascade.edges[step.query.edge];
                if !edge.blocks() {
                    let (table, rows) = (&cascade.levels[edge.child].table, &step.answer.listing.rows);
                    self.require_none_protected(table, rows, edge.assignments()).await?;
                }
                walk.note(step)?;
            } else {
                return self.conclude(walk, root, keys).await;
            }
        }
        Ok(Finding::NotYetKnown)
    }

    async fn conclude(&self, walk: &mut Walk, root: &Roots, keys: &Keys) -> Result<Finding> {
        let cascade = Arc::clone(&walk.census.cascade);
        if let Some((&edge, _)) = walk.holders.iter().find(|(_, holders)| walk.census.count_unchanged(holders) > 0) {
            return Err(held_through(&cascade, edge));
        }
        if let Some(objection) = walk.objection.take().or_else(|| walk.oversized_whole_row()) {
            return Ok(Finding::OnlyAtOnce(objection));
        }
        if walk.rehearses == Rehearses::Deletes || !(self.may_refuse(&cascade) || walk.order_may_matter()) {
            return Ok(Finding::CanGo);
        }
        if let Some(finding) = self.rehearse_whole(&cascade, root, keys).await? {
            return Ok(finding);
        }
        self.try_archive(&part(&cascade, 0, &root.rows, &[]), self.rule.change.archive.as_ref()).await?;
        if !cascade.has_triggers() && cascade.edges.iter().all(|edge| edge.archive.is_none()) {
            return Ok(Finding::CanGo);
        }
        if can_rehearse_alone(&cascade, 0) {
            self.try_before_triggers(&part(&cascade, 0, &root.rows, &[])).await?;
        }
        *walk = Walk::new(&cascade, root, Rehearses::Deletes, &self.rule.holds);
        Ok(Finding::NotYetKnown)
    }
}
