//! `restore`: puts kept rows back, with all that went because of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::draft::Draft;
use super::rounds::{self, Findings};
use crate::config::{Asked, Session, Setting, Task};
use crate::job::tally::Counts;
use crate::ops::requests::wait::{Awaited, Seen};
use crate::ops::requests::{self, Submission};
use crate::pg::catalog::Table;
use crate::store::requests::Request;

use super::report::{Conflict, KeptRows, RestorePreview, Restored, RestoredTable};
use super::roots::Subject;
use super::selection::Selection;
use super::store::{self, Store};
use super::{notes, purges};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::job::tally::all_rows;
use crate::ops::requests::{Ending, Progress};
use crate::ops::{control, history};
use crate::pg::Tx;
use crate::plan::fingerprint;
use crate::store::{jobs, kept};
use crate::text::plural;

/// A request to restore.
#[derive(Clone, Debug)]
pub struct Restore {
    subject: Subject,
    /// Stands for the subject's `since`, which is another time whenever the same command is given.
    within: Option<Duration>,
    skip_conflicts: bool,
}

impl Restore {
    /// The kept rows of `table`.
    pub fn table(table: impl Into<String>) -> Self {
        Self::of(Subject { table: Some(table.into()), ..Subject::default() })
    }

    /// All that one run of the history changed.
    pub fn run(id: impl Into<String>) -> Self {
        Self::of(Subject { run: Some(id.into().trim().to_lowercase()), ..Subject::default() })
    }

    fn of(subject: Subject) -> Self {
        Self { subject, within: None, skip_conflicts: false }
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
        (self.subject.since, self.within) = (Some(time), None);
        self
    }

    /// Only the rows that went at most this long ago, and those of the same restore if that is unfinished.
    #[must_use]
    pub fn within(mut self, time: Duration) -> Self {
        (self.subject.since, self.within) = (None, Some(time));
        self
    }

    fn name(&self) -> String {
        let within = self.within.map(|time| format!(" within {time:?}")).unwrap_or_default();
        let words = format!("{}{within}", self.subject.words());
        format!("restore:{}:{}", self.subject.table.as_deref().unwrap_or("run"), &fingerprint(&words)[..8])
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
    name: String,
    store: Store,
    draft: Draft,
    skip_conflicts: bool,
    /// None of its rows can have expired before this.
    safe_until: Timestamp,
    checked_at: Timestamp,
    preview: RestorePreview,
}

pub async fn prepare(engine: &Arc<Engine>, request: Restore) -> Result<PendingRestore> {
    let name = request.name();
    let Restore { mut subject, within, skip_conflicts } = request;
    subject.since = subject.since.or_else(|| Timestamp::now().checked_sub(within?).ok());
    let survey = engine.survey_upgraded().await?;
    let store = Store::read(&survey).await?;
    store::require_all_databases(&survey)?;
    subject.check(&survey, &store).await?;
    let is_fix = match &subject.run {
        Some(run) => history::kind_of(&survey, run).await?.as_deref() == Some("fix"),
        None => false,
    };
    let earlier = match survey.request(&name) {
        Some(earlier) => rounds::read(engine, earlier).await?.map(|(findings, _)| findings.draft),
        None => None,
    };
    let mut draft = Draft::new(engine, &store, subject, is_fix, earlier.as_ref()).await?;
    draft.paused = purges::threatening(&survey, &store, &draft.pending, draft.subject.run.as_deref()).await?;
    let preview = RestorePreview {
        rows: draft.pending.len(),
        tables: KeptRows::list(&store, &draft.pending),
        resumes: draft.pending != draft.selected || survey.request(&name).is_some(),
        conflicts: Conflict::list(&store, &draft.conflicts).await?,
        pauses: draft.paused.clone(),
        notes: notes::gather(&survey, &store, &draft).await?,
    };
    let safe_until = safe_until(&survey, &draft.selected).await?;
    let engine = Arc::new(engine.with_config(engine.config.without_purges()));
    Ok(PendingRestore {
        engine,
        survey,
        name,
        store,
        draft,
        skip_conflicts,
        safe_until,
        checked_at: Timestamp::now(),
        preview,
    })
}

async fn safe_until(survey: &Survey, rows: &Selection) -> Result<Timestamp> {
    let (now, mut until) = (Timestamp::now(), Timestamp::MAX);
    for site in survey.installed() {
        let seconds = kept::seconds_left(&site.database.begin().await?, &rows.chunks_in(site.database.name())).await?;
        let left = seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default());
        until = until.min(left.and_then(|left| now.checked_add(left).ok()).unwrap_or(Timestamp::MAX));
    }
    Ok(until)
}

impl PendingRestore {
    /// What it would do.
    pub fn preview(&self) -> &RestorePreview {
        &self.preview
    }

    /// Puts the rows back. Fails if the preview has conflicts that are not to be skipped.
    pub async fn run(self, progress: impl FnMut(&Progress), stop: impl Future<Output = ()>) -> Result<Restored> {
        if let Some(conflict) = self.preview.conflicts.first().filter(|_| !self.skip_conflicts) {
            return Err(Error::failed(format!(
                "nothing was changed: rows of {} cannot return: {}",
                conflict.table, conflict.cause
            )));
        }
        self.stop_deleting().await?;
        let (request, mut findings) = Box::pin(self.submit()).await?;
        let awaited = Awaited::new(&self.engine, request, rounds::advance, Vec::new());
        let work = async {
            let seen = awaited.work(progress).await?;
            let last = rounds::read(&self.engine, &awaited.request).await?;
            awaited.end(&seen).await.map(|()| (seen, last))
        };
        let (seen, last) = match awaited.unless_stopped(work, stop).await? {
            Some(done) => done,
            None => (awaited.seen(Ending::Interrupted).await?, None),
        };
        findings = last.map_or(findings, |(last, _)| last);
        self.report(awaited.request.id.clone(), seen, &findings).await
    }

    async fn report(&self, id: String, mut seen: Seen, findings: &Findings) -> Result<Restored> {
        let (tables, conflicts) = (seen.tables(), Conflict::list(&self.store, &findings.draft.conflicts).await?);
        let updated: i64 = tables.values().map(|counts| counts.updated).sum();
        let changed_since = self.updates(&findings.draft.selected) - findings.updates_back_before - updated;
        seen.notes.extend((changed_since > 0 && seen.causes.is_empty() && seen.is_finished).then(|| {
            format!("{} had been changed or deleted since, and stay as they are", plural(changed_since, "row"))
        }));
        seen.causes.retain(|cause| !conflicts.iter().any(|conflict| conflict.cause.contains(cause)));
        let rows = all_rows(&tables);
        let tables = tables.into_iter().filter(|(_, counts)| counts.deleted + counts.updated > 0);
        let table = |(table, counts): (String, Counts)| RestoredTable {
            table,
            inserted: counts.deleted,
            updated: counts.updated,
        };
        Ok(Restored {
            id,
            name: self.name.clone(),
            ending: seen.ending,
            rows,
            tables: tables.map(table).collect(),
            conflicts,
            paused: self.preview.pauses.clone(),
            causes: seen.causes,
            notes: seen.notes,
        })
    }

    /// How many of the rows were updated, rather than deleted.
    fn updates(&self, rows: &Selection) -> i64 {
        self.store
            .resolve(rows)
            .iter()
            .filter(|(layout, _)| !layout.shape.deletes())
            .map(|(_, rows)| rows.len() as i64)
            .sum()
    }

    async fn stop_deleting(&self) -> Result<()> {
        for purge in &self.preview.pauses {
            control::set_paused(&self.engine, Some(purge), None, true).await?;
        }
        let Some(run) = &self.draft.subject.run else { return Ok(()) };
        for site in self.survey.installed() {
            let cancel =
                |tx: Arc<Tx>| async move { jobs::end(&tx, &jobs::lock_run(&tx, run).await?, "cancelled", None).await };
            site.database.retrying(cancel).await?;
        }
        match self.survey.stored_requests().find(|request| request.id == *run) {
            Some(request) => requests::end(&self.engine, request, Ending::Cancelled, &[]).await,
            None => Ok(()),
        }
    }

    async fn submit(&self) -> Result<(Request, Findings)> {
        let Self { survey, name, draft, .. } = self;
        let findings = self.findings().await?;
        let layouts = self.store.resolve(&draft.selected);
        let tables: BTreeMap<&str, &Table> =
            layouts.iter().filter_map(|(layout, _)| Some((layout.database.name(), layout.table()?))).collect();
        let holds = survey.plan.holds.iter().filter(|(database, _)| tables.contains_key(database.as_str()));
        let needs = holds.flat_map(|(_, holds)| holds.names()).filter(|(_, is_installed)| !is_installed);
        let mut asked = Asked { needs: needs.map(|(name, _)| name).collect(), ..Asked::new(Task::Restore) };
        for site in survey.installed() {
            asked.sessions.push(Session::read(&site.database).await?);
        }
        let request = Request {
            plans_own_rule: true,
            databases: survey.installed().map(|site| site.database.name().to_owned()).collect(),
            estimated_rows: draft.pending.len(),
            ..Request::new(name, asked, Setting::Unset)
        };
        let submission = Submission {
            request,
            words: ("restore", &format!("restore {}", draft.subject.words())),
            tables,
            replaces: survey.request(name).is_some_and(|earlier| earlier.asked.is_none()),
            findings: Some(serde_json::json!(findings)),
            ..Submission::default()
        };
        Ok((requests::submit(survey, submission).await?, findings))
    }

    /// A restore of this name that is under way goes on beside this one. One that a person has stopped goes on with
    /// the rows of this one.
    async fn findings(&self) -> Result<Findings> {
        let mut findings = Findings {
            draft: self.draft.clone(),
            skip_conflicts: self.skip_conflicts,
            safe_until: self.safe_until,
            checked_at: self.checked_at,
            updates_back_before: self.updates(&self.draft.selected.without(&self.draft.pending)),
            rounds: 0,
            notes: Vec::new(),
        };
        match self.survey.request(&self.name) {
            Some(earlier) if earlier.asked.is_none() => {
                for site in self.survey.installed() {
                    let chunks = &self.draft.selected.chunks_in(site.database.name());
                    site.database.retrying(|tx| async move { kept::prolong(&tx, chunks).await }).await?;
                }
                requests::end(&self.engine, earlier, Ending::Interrupted, &[]).await?;
            }
            Some(earlier) if let Some((theirs, _)) = rounds::read(&self.engine, earlier).await? => {
                match earlier.paused {
                    true => requests::end_jobs(&self.engine, earlier, &earlier.databases, Ending::Interrupted).await?,
                    false => findings.draft.absorb(&theirs.draft),
                }
                findings.updates_back_before = theirs.updates_back_before;
            }
            _ => {}
        }
        Ok(findings)
    }
}

impl std::fmt::Debug for PendingRestore {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("PendingRestore").field("preview", &self.preview).finish_non_exhaustive()
    }
}
