//! Decides which rows a restore puts back. It is asked again after each round, since a sweep may still be keeping more.

use super::conflicts::{self, Inspection, Obstructed};
use super::edges::Edge;
use super::family::Among;
use super::parents::Parents;
use super::repeats::{self, Unique};
use super::roots::Subject;
use super::selection::Selection;
use super::store::{Layout, Store};
use crate::engine::Engine;
use crate::error::Result;
use crate::sql::kept::search::Timing;
use crate::store::kept::Scope;

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Draft {
    pub subject: Subject,
    /// The run is one of `orphans --fix`.
    pub is_fix: bool,
    /// The purges that would take its rows again. They go on until it pauses them.
    pub paused: Vec<String>,
    roots: Selection,
    /// Rows that stay kept: earlier lives of a row, and what is in conflict or below a conflict.
    left_out: Selection,
    /// The roots and all below them, whether or not they are back already.
    pub selected: Selection,
    /// Those of `selected` that are not back.
    #[serde(skip)]
    pub pending: Selection,
    pub conflicts: Vec<Obstructed>,
    /// For the notes: rows that went before their parent did.
    #[serde(skip)]
    pub earlier: Selection,
    #[serde(skip)]
    pub outranked: i64,
    /// Updated rows that were deleted afterwards, and are not returning.
    #[serde(skip)]
    pub deleted_since: Selection,
}

impl Draft {
    /// `earlier` is that of the same command, if it is unfinished. Its roots may be too old for the subject by now.
    pub async fn new(
        engine: &Engine,
        store: &Store,
        subject: Subject,
        is_fix: bool,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let mut draft = Self { subject, is_fix, ..Self::default() };
        draft.roots = draft.subject.find(store, Scope::Restorable).await?;
        earlier.into_iter().for_each(|earlier| draft.roots.add(&earlier.roots));
        if draft.subject.condition.is_some() {
            draft.leave_out_later_lives(store).await?;
        }
        draft.select(store).await?;
        draft.check(engine, store).await?;
        Ok(draft)
    }

    /// Takes on the rows of a restore that is under way.
    pub fn absorb(&mut self, other: &Self) {
        self.roots.add(&other.roots);
        self.selected.add(&other.selected.without(&self.left_out));
    }

    /// Roots stay those that were agreed to, and what its run or its paused purges kept until they were stopped.
    pub async fn refresh(&mut self, store: &Store) -> Result<()> {
        let is_paused = |layout: &Layout| layout.shape.rule.as_ref().is_some_and(|rule| self.paused.contains(rule));
        let mut layouts = self.subject.layouts(store)?;
        layouts.retain(|layout| self.subject.run.is_some() || is_paused(layout));
        self.roots.add(&self.subject.find_in(layouts, Scope::Restorable).await?);
        self.select(store).await
    }

    /// A root's key may have been used and deleted again, by a row that was not asked for. Its family is not the root's.
    async fn leave_out_later_lives(&mut self, store: &Store) -> Result<()> {
        let causes = store.causes();
        let mut later = Selection::default();
        for (layout, rows) in store.resolve(&self.roots) {
            let has_links = causes.iter().any(|edge| edge.parent.id == layout.id && edge.timing == Timing::NotEarlier);
            for edge in store.namesakes(layout).into_iter().filter(|edge| has_links && edge.child.shape.deletes()) {
                let edge = Edge { timing: Timing::NotEarlier, ..edge };
                let known = self.roots.get(&edge.child.id);
                later.add(&Selection::of(
                    &edge.child.id,
                    store.children(&edge, rows, Among::Store(Scope::Restorable, known)).await?.0,
                ));
            }
        }
        let family = store.family(&later.without(&self.roots), &causes, Scope::Restorable).await?;
        self.left_out.add(&family.rows.without(&self.roots));
        Ok(())
    }

    async fn select(&mut self, store: &Store) -> Result<()> {
        // First among the roots, so that an earlier life brings no children along.
        let roots = self.roots.without(&self.left_out);
        self.leave_out_earlier_lives(store, &roots, &roots.without(&self.selected)).await?;
        let roots = roots.without(&self.left_out);
        let family = store.family(&roots, &store.causes(), Scope::Restorable).await?;
        let rows = family.rows.without(&self.left_out);
        self.leave_out_earlier_lives(store, &rows, &rows.without(&roots).without(&self.selected)).await?;
        self.leave_out_updates_of_deleted_rows(store, &rows).await?;
        self.selected = rows.without(&self.left_out);
        self.pending = store.unrestored(&self.selected).await?;
        self.earlier = store.unrestored(&family.earlier).await?;
        Ok(())
    }

    /// Their old values have no row to return to, and must not be lost while that row can still be restored.
    async fn leave_out_updates_of_deleted_rows(&mut self, store: &Store, rows: &Selection) -> Result<()> {
        for (layout, updated) in store.resolve(rows).into_iter().filter(|(layout, _)| !layout.shape.deletes()) {
            for edge in store.later_deletes(layout) {
                let deleted = store.children(&edge.reversed(), updated, Among::Store(Scope::Restorable, None)).await?.0;
                let deleted = store.unrestored(&Selection::of(&edge.parent.id, deleted).without(rows)).await?;
                let Some(deleted) = deleted.get(&edge.parent.id) else { continue };
                let stranded =
                    Selection::of(&layout.id, store.children(&edge, deleted, Among::These(updated)).await?.0);
                self.deleted_since.add(&store.unrestored(&stranded).await?);
            }
        }
        self.left_out.add(&self.deleted_since);
        Ok(())
    }

    async fn leave_out_earlier_lives(&mut self, store: &Store, rows: &Selection, new: &Selection) -> Result<()> {
        for older in repeats::outranked(store, rows, new, Unique::Identity).await? {
            // One that is back stays selected, since its children may not be.
            let older = store.unrestored(&older.rows).await?;
            self.outranked += older.len();
            self.left_out.add(&older);
        }
        Ok(())
    }

    /// Leaves out what is in conflict. That may leave other rows with no parent, so it looks until it finds no more.
    pub async fn check(&mut self, engine: &Engine, store: &Store) -> Result<()> {
        loop {
            let found = self.find_conflicts(engine, store).await?;
            if found.is_empty() {
                return Ok(());
            }
            // A row that another restore has put back just now is not in its own way.
            self.pending = store.unrestored(&self.pending).await?;
            for conflict in found {
                self.leave_out(store, conflict).await?;
            }
        }
    }

    /// With all that is below, or a new row that has taken a parent's key would get the old one's children.
    pub async fn leave_out(&mut self, store: &Store, conflict: Obstructed) -> Result<()> {
        let rows = conflict.rows.within(&self.pending);
        if rows.is_empty() {
            return Ok(());
        }
        self.left_out.add(&store.family(&rows, &store.causes(), Scope::Restorable).await?.rows);
        self.selected = self.selected.without(&self.left_out);
        self.pending = self.pending.without(&self.left_out);
        self.conflicts.push(Obstructed { rows, ..conflict });
        Ok(())
    }

    /// Someone has deleted a row that was back already. Whatever has its key now is not their parent.
    async fn below_rows_that_went_again(&self, store: &Store) -> Result<Vec<Obstructed>> {
        let (back, causes, mut found) = (self.selected.without(&self.pending), store.causes(), Vec::new());
        let is_parent = |layout: &Layout| causes.iter().any(|edge| edge.parent.id == layout.id);
        for (layout, rows) in store.resolve(&back).into_iter().filter(|(layout, _)| is_parent(layout)) {
            for edge in store.later_deletes(layout) {
                let among = Among::Store(Scope::Restorable, self.selected.get(&edge.parent.id));
                let later =
                    store.children(&Edge { timing: Timing::NotEarlier, ..edge.reversed() }, rows, among).await?.0;
                let later = Selection::of(&edge.parent.id, later).without(&self.selected).without(&self.left_out);
                let later = store.unrestored(&later).await?;
                let Some(later) = later.get(&edge.parent.id) else { continue };
                let gone = Selection::of(&layout.id, store.children(&edge, later, Among::These(rows)).await?.0);
                let cause = format!("the row of {} above them was back, and has been deleted again", layout.label());
                found.push(Obstructed { cause, rows: store.family(&gone, &causes, Scope::Restorable).await?.rows });
            }
        }
        Ok(found)
    }

    async fn find_conflicts(&mut self, engine: &Engine, store: &Store) -> Result<Vec<Obstructed>> {
        let mut found = conflicts::unwritable(store, &self.pending);
        found.extend(self.below_rows_that_went_again(store).await?);
        let parents = if self.is_fix { Parents::NeededByRealKeys } else { Parents::Needed };
        let mut parentless = Vec::new();
        for (id, rows) in self.pending.iter() {
            let Some(layout) = store.layouts.get(id) else { continue };
            let Some(mapping) = &layout.mapping else { continue };
            let inspection = Inspection::of(layout, mapping, rows).await?;
            parentless.extend(inspection.parentless(engine, store, parents).await?);
            found.extend(inspection.found);
        }
        found.extend(repeats::outranked(store, &self.pending, &self.pending, Unique::Others).await?);
        for rows in &mut parentless {
            rows.narrow(store, &self.pending).await?;
        }
        if parentless.iter().any(|rows| !rows.is_empty()) {
            // A sweep may have taken their parents just now.
            let before = self.pending.clone();
            self.refresh(store).await?;
            for rows in &mut parentless {
                rows.narrow(store, &self.pending.without(&before)).await?;
            }
        }
        found.extend(parentless.into_iter().filter_map(|rows| rows.obstructed()));
        found.retain(|conflict| !conflict.rows.within(&self.pending).is_empty());
        Ok(found)
    }
}
