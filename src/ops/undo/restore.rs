//! `restore`: puts kept rows back, with all that went because of them.

use std::sync::Arc;

use jiff::Timestamp;

use super::conflicts::Obstructed;
use super::draft::Draft;
use super::jobs::{Jobs, create_partitions};
use super::report::{Conflict, KeptRows, RestorePreview, Restored, RestoredTable};
use super::roots::Subject;
use super::selection::{self, Rows, Selection};
use super::store::{self, PATIENT, Store};
use super::{notes, order, purges};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::ops::foreground::{Ending, Progress};
use crate::ops::{control, history};
use crate::pg::Tx;
use crate::plan::fingerprint;
use crate::store::tally::{ByTable, add_tables, all_rows};
use crate::store::{controls, jobs, kept, runs};
use crate::text::plural;

/// A round follows if a sweep has kept more rows meanwhile, or a row has turned out to be in conflict.
const MOST_ROUNDS: usize = 100;

/// A request to restore.
#[derive(Clone, Debug)]
pub struct Restore {
    subject: Subject,
    skip_conflicts: bool,
}

impl Restore {
    /// The kept rows of `table`.
    pub fn table(table: impl Into<String>) -> Self {
        Self { subject: Subject { table: Some(table.into()), ..Subject::default() }, skip_conflicts: false }
    }

    /// All that one run of the history changed.
    pub fn run(id: impl Into<String>) -> Self {
        Self {
            subject: Subject { run: Some(id.into().trim().to_lowercase()), ..Subject::default() },
            skip_conflicts: false,
        }
    }

    /// Only the rows whose kept values meet `condition`, which is SQL.
    #[must_use]
    pub fn condition(mut self, condition: impl Into<String>) -> Self {
        self.subject.condition = Some(condition.into());
        self
    }

    /// Only the rows that went at or after this time.
    #[must_use]
    pub fn since(mut self, time: Timestamp) -> Self {
        self.subject.since = Some(time);
        self
    }

    /// Restore the rest, if some rows are in conflict.
    #[must_use]
    pub fn skip_conflicts(self, skip_conflicts: bool) -> Self {
        Self { skip_conflicts, ..self }
    }
}

/// A restore that has been counted and checked, and has changed nothing yet.
pub struct PendingRestore {
    engine: Arc<Engine>,
    survey: Survey,
    store: Store,
    draft: Draft,
    skip_conflicts: bool,
    preview: RestorePreview,
}

/// What the rounds have done so far.
#[derive(Default)]
struct Done {
    tables: ByTable,
    /// How many updated rows were to get their old values.
    updates_tried: i64,
    causes: Vec<String>,
    notes: Vec<String>,
}

pub async fn prepare(engine: &Arc<Engine>, request: Restore) -> Result<PendingRestore> {
    let Restore { subject, skip_conflicts } = request;
    let survey = engine.survey_upgraded().await?;
    let store = Store::read(&survey).await?;
    store::require_all_databases(&survey)?;
    subject.check(&survey, &store).await?;
    let is_fix = match &subject.run {
        Some(run) => history::kind_of(&survey, run).await?.as_deref() == Some("fix"),
        None => false,
    };
    let draft = Draft::new(engine, &store, subject, is_fix).await?;
    let preview = RestorePreview {
        rows: draft.pending.len(),
        tables: KeptRows::list(&store, &draft.pending),
        resumes: draft.pending != draft.selected,
        conflicts: Conflict::list(&store, &draft.conflicts).await?,
        pauses: purges::threatening(&survey, &store, &draft.pending, draft.subject.run.as_deref()).await?,
        notes: notes::gather(&survey, &store, &draft).await?,
    };
    Ok(PendingRestore { engine: Arc::clone(engine), survey, store, draft, skip_conflicts, preview })
}

impl PendingRestore {
    /// What it would do.
    pub fn preview(&self) -> &RestorePreview {
        &self.preview
    }

    /// Puts the rows back. Fails if the preview has conflicts that are not to be skipped.
    pub async fn run(
        mut self,
        mut progress: impl FnMut(&Progress),
        stop: impl Future<Output = ()>,
    ) -> Result<Restored> {
        if let Some(conflict) = self.preview.conflicts.first().filter(|_| !self.skip_conflicts) {
            return Err(Error::failed(format!(
                "nothing was changed: rows of {} cannot return: {}",
                conflict.table, conflict.cause
            )));
        }
        let words = self.draft.subject.words();
        let subject = self.draft.subject.table.as_deref().unwrap_or("run");
        let jobs = Jobs {
            engine: store::bare_engine(&self.engine),
            name: format!("restore:{subject}:{}", &fingerprint(&words)[..8]),
            definition: format!("restore {words}"),
            request: crate::store::history::new_id(),
        };
        self.stop_deleting().await?;
        let mut done = Done::default();
        let mut ending = Box::pin(self.in_rounds(&jobs, &mut done, &mut progress, std::pin::pin!(stop))).await?;
        if ending == Ending::Done && !self.draft.conflicts.is_empty() {
            ending = Ending::Blocked;
        }
        self.finish(ending).await?;
        let changed_since = done.updates_tried - done.tables.values().map(|counts| counts.updated).sum::<i64>();
        done.notes.extend((changed_since > 0).then(|| {
            format!("{} had been changed or deleted since, and stay as they are", plural(changed_since, "row"))
        }));
        Ok(Restored {
            id: jobs.request,
            ending,
            rows: all_rows(&done.tables),
            tables: done
                .tables
                .into_iter()
                .filter(|(_, counts)| counts.deleted + counts.updated > 0)
                .map(|(table, counts)| RestoredTable { table, inserted: counts.deleted, updated: counts.updated })
                .collect(),
            conflicts: Conflict::list(&self.store, &self.draft.conflicts).await?,
            paused: self.preview.pauses,
            causes: done.causes,
            notes: done.notes,
        })
    }

    async fn stop_deleting(&self) -> Result<()> {
        for purge in &self.preview.pauses {
            control::set_paused(&self.engine, Some(purge), None, true).await?;
        }
        let Some(run) = &self.draft.subject.run else { return Ok(()) };
        for site in self.survey.installed() {
            let cancel =
                |tx: Arc<Tx>| async move { runs::end(&tx, &jobs::lock_run(&tx, run).await?, "cancelled", None).await };
            site.database.retrying(cancel).await?;
        }
        Ok(())
    }

    async fn in_rounds(
        &mut self,
        jobs: &Jobs,
        done: &mut Done,
        progress: &mut impl FnMut(&Progress),
        mut stop: std::pin::Pin<&mut impl Future<Output = ()>>,
    ) -> Result<Ending> {
        for _ in 0..MOST_ROUNDS {
            let ending = self.put_back(jobs, done, progress, stop.as_mut()).await?;
            if matches!(ending, Ending::Interrupted | Ending::Cancelled) {
                return Ok(ending);
            }
            let known_conflicts = self.draft.conflicts.len();
            if !self.look_again(jobs, done, ending).await? {
                return Ok(Ending::Blocked);
            }
            if self.draft.conflicts.len() > known_conflicts && !self.skip_conflicts {
                return Ok(Ending::Blocked);
            }
            if self.draft.pending.is_empty() {
                return Ok(Ending::Done);
            }
        }
        done.causes.push("rows keep going again or turning out to be in conflict; run it again".into());
        Ok(Ending::Blocked)
    }

    async fn put_back(
        &self,
        jobs: &Jobs,
        done: &mut Done,
        progress: &mut impl FnMut(&Progress),
        mut stop: std::pin::Pin<&mut impl Future<Output = ()>>,
    ) -> Result<Ending> {
        let total = all_rows(&done.tables) + self.draft.pending.len();
        done.notes.extend(create_partitions(&self.store.resolve(&self.draft.pending)).await?);
        for step in order::steps(&self.store, &self.draft.pending) {
            let before = all_rows(&done.tables);
            let report =
                |own: &Progress| progress(&Progress { done: before + own.done, total, note: own.note.clone() });
            let seen = jobs.run(&step, report, stop.as_mut()).await?;
            add_tables(&mut done.tables, &seen.tables);
            done.causes = seen.causes;
            if seen.ending != Ending::Done {
                return Ok(seen.ending);
            }
            let updated = step.iter().flat_map(|group| &group.layouts).filter(|(layout, _)| !layout.shape.deletes());
            done.updates_tried += updated.map(|(_, rows)| rows.len() as i64).sum::<i64>();
        }
        Ok(Ending::Done)
    }

    /// Brings the draft up to date. Returns `false` if the round was blocked, and another would be too.
    async fn look_again(&mut self, jobs: &Jobs, done: &mut Done, ending: Ending) -> Result<bool> {
        // A batch that began before its parents were back may yet take rows. One that begins now spares them.
        for site in self.survey.installed() {
            let links = &site.link_names();
            site.database.reading(|tx| async move { controls::await_batches(&tx, links).await }).await?;
        }
        let before = (self.draft.selected.clone(), self.draft.conflicts.len());
        self.store = Store::read(&self.survey).await?;
        self.draft.refresh(&self.store).await?;
        self.draft.check(&self.engine, &self.store).await?;
        let has_news = !self.draft.selected.without(&before.0).is_empty() || self.draft.conflicts.len() > before.1;
        let refused = self.refused(jobs);
        let causes = std::mem::take(&mut done.causes);
        if ending == Ending::Done || has_news {
            return Ok(true);
        }
        if refused.is_empty() {
            done.causes = causes;
            return Ok(false);
        }
        self.draft.leave_out(&self.store, Obstructed { cause: causes.join("; "), rows: refused }).await.map(|()| true)
    }

    /// The pending rows that PostgreSQL refused in the last round.
    fn refused(&self, jobs: &Jobs) -> Selection {
        let mut refused = Selection::default();
        for (database, addresses) in jobs.engine.refusals.take() {
            let rows: Rows = addresses.into_iter().map(|address| address.number()).collect();
            for (layout, pending) in self.draft.pending.iter().filter(|(layout, _)| layout.0 == database) {
                refused.add(&Selection::of(layout, pending & &rows));
            }
        }
        refused
    }

    /// Rows of a restore that is not whole stay open, so that the same command finds the rest below them.
    async fn finish(&self, ending: Ending) -> Result<()> {
        // Children first, for the same reason.
        let steps = order::steps(&self.store, &self.draft.selected);
        for (layout, rows) in
            steps.iter().rev().flatten().flat_map(|group| &group.layouts).filter(|_| ending == Ending::Done)
        {
            for slice in &selection::slices(rows) {
                layout.database.retrying_with(PATIENT, |tx| async move { kept::close(&tx, slice).await }).await?;
            }
        }
        // Work that waits at a guard or is blocked may have nothing left to do.
        for site in self.survey.installed() {
            let links = &site.link_names();
            site.database.retrying(|tx| async move { jobs::retry(&tx, links).await }).await?;
        }
        Ok(())
    }
}

impl std::fmt::Debug for PendingRestore {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("PendingRestore").field("preview", &self.preview).finish_non_exhaustive()
    }
}
