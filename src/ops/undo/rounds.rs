//! The steps of a restore's request. A round stages the pending rows, parents first. Another follows if a sweep has
//! kept more rows meanwhile, or a row has turned out to be in conflict.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::conflicts::Obstructed;
use super::draft::Draft;
use super::selection::{self, Rows, Selection};
use super::store::{PATIENT, Store};
use super::{jobs as staging, order};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::ops::requests::{Ending, Look, Standing, end_jobs, set_paused, unstage};
use crate::pg::Tx;
use crate::store::requests::{self, Request};
use crate::store::{controls, jobs, kept};

const MOST_ROUNDS: usize = 100;
/// A restore that starts or resumes later than this after its conflicts were looked for, looks again.
const CHECK_LASTS: SignedDuration = SignedDuration::from_secs(1);
const EXPIRED: &str = "nothing was changed: the undo window of some of the rows has ended since they were counted";

/// What a restore's request stores.
#[derive(Serialize, Deserialize)]
pub struct Findings {
    pub draft: Draft,
    pub skip_conflicts: bool,
    /// None of the draft's rows can have expired before this.
    pub safe_until: Timestamp,
    pub checked_at: Timestamp,
    /// The updated rows that an earlier restore had put back.
    pub updates_back_before: i64,
    pub rounds: usize,
    pub notes: Vec<String>,
}

struct Step<'a> {
    engine: &'a Engine,
    survey: &'a Survey,
    request: &'a Request,
    store: Store,
    findings: Findings,
    saves: i64,
}

pub fn advance<'a>(engine: &'a Arc<Engine>, look: &'a Look) -> BoxFuture<'a, Result<Standing>> {
    Box::pin(async move {
        if look.is_working() {
            return Ok(Standing::Working);
        }
        let (served, request) = (engine.served(), &look.request);
        let Some((findings, saves)) = read(engine, request).await? else { return Ok(Standing::Moved) };
        let survey = served.survey()?;
        let mut step = Step { engine, survey, request, store: Store::read(survey).await?, findings, saves };
        if !look.unstarted.is_empty()
            && let Some(standing) = step.start(look).await?
        {
            return Ok(standing);
        }
        step.findings.draft.pending = step.store.unrestored(&step.findings.draft.selected).await?;
        if look.jobs.is_empty() && !step.findings.draft.pending.is_empty() {
            return step.stage_next().await.map(|()| Standing::Moved);
        }
        step.end_round(look).await
    })
}

/// With no command to show why it is not whole, it stays open, so that its rows do not expire before someone has seen.
pub fn advance_unwatched<'a>(engine: &'a Arc<Engine>, look: &'a Look) -> BoxFuture<'a, Result<Standing>> {
    Box::pin(async move {
        let standing = advance(engine, look).await?;
        if !matches!(standing, Standing::Finished(Ending::Blocked, _)) {
            return Ok(standing);
        }
        set_paused(engine, &look.request, true).await?;
        unstage(engine, &look.request, Ending::Blocked).await.map(|()| Standing::Stuck(Ending::Blocked))
    })
}

/// `None` if the request has ended.
pub async fn read(engine: &Engine, request: &Request) -> Result<Option<(Findings, i64)>> {
    requests::findings(&engine.databases.get(request.home())?.begin_with(PATIENT).await?, &request.name).await
}

impl Step<'_> {
    /// `None` if its rows can be staged at once.
    async fn start(&mut self, look: &Look) -> Result<Option<Standing>> {
        // Before then, a chunk can only have gone because another restore has put it back.
        if self.pin().await? > 0 && Timestamp::now() >= self.findings.safe_until {
            return Ok(Some(Standing::Finished(Ending::Blocked, vec![EXPIRED.into()])));
        }
        let is_stale = Timestamp::now().duration_since(self.findings.checked_at) > CHECK_LASTS;
        let standing = if is_stale { Some(self.end_round(look).await?) } else { None };
        let request = self.request;
        let home = self.engine.databases.get(request.home())?;
        home.retrying(|tx| async move { requests::start(&tx, request).await }).await.map(|_| standing)
    }

    async fn pin(&self) -> Result<i64> {
        let mut missing = 0;
        for database in &self.request.databases {
            let chunks = &self.findings.draft.selected.chunks_in(database);
            let pin = |tx: Arc<Tx>| async move { requests::pin(&tx, self.request, chunks).await };
            if !chunks.is_empty() {
                missing += self.engine.databases.get(database)?.retrying(pin).await?;
            }
        }
        Ok(missing)
    }

    async fn stage_next(&mut self) -> Result<()> {
        let steps = order::steps(&self.store, &self.findings.draft.pending);
        let step = steps.first().ok_or_else(|| Error::failed("the kept rows have gone meanwhile"))?;
        let layouts: Vec<_> = step.iter().flat_map(|group| group.layouts.iter().copied()).collect();
        let notes = staging::create_partitions(&layouts).await?;
        staging::stage(self.engine, self.request, step).await?;
        if !notes.is_empty() {
            self.findings.notes.extend(notes);
            self.save().await?;
        }
        Ok(())
    }

    async fn end_round(&mut self, look: &Look) -> Result<Standing> {
        let has_news = self.look_again().await?;
        if !look.jobs.is_empty() && !has_news && !self.leave_out_refused(look).await? {
            return self.finish(Ending::Blocked).await;
        }
        self.findings.rounds += 1;
        if self.findings.rounds > MOST_ROUNDS {
            self.findings.notes.push("rows keep going again or turning out to be in conflict; run it again".into());
        }
        self.pin().await?;
        if !self.save().await? {
            return Ok(Standing::Moved);
        }
        let Findings { draft, skip_conflicts, rounds, .. } = &self.findings;
        if *rounds > MOST_ROUNDS || (!draft.conflicts.is_empty() && !skip_conflicts) {
            return self.finish(Ending::Blocked).await;
        } else if draft.pending.is_empty() {
            return self.finish(if draft.conflicts.is_empty() { Ending::Done } else { Ending::Blocked }).await;
        }
        let blocked: Vec<String> = look.jobs.iter().map(|(database, _)| database.clone()).collect();
        end_jobs(self.engine, self.request, &blocked, Ending::Blocked).await.map(|()| Standing::Moved)
    }

    /// Brings the draft up to date. Returns whether it has more rows or more conflicts.
    async fn look_again(&mut self) -> Result<bool> {
        // A batch that began before its parents were back may yet take rows. One that begins now spares them.
        for site in self.survey.installed() {
            let links = &site.link_names();
            site.database.reading(|tx| async move { controls::await_batches(&tx, links).await }).await?;
        }
        let draft = &mut self.findings.draft;
        let (selected, conflicts) = (draft.selected.clone(), draft.conflicts.len());
        self.store = Store::read(self.survey).await?;
        draft.refresh(&self.store).await?;
        draft.check(self.engine, &self.store).await?;
        Ok(!draft.selected.without(&selected).is_empty() || draft.conflicts.len() > conflicts)
    }

    /// Makes a conflict of the pending rows that PostgreSQL has refused. Returns whether there are any.
    async fn leave_out_refused(&mut self, look: &Look) -> Result<bool> {
        let (draft, mut refused) = (&mut self.findings.draft, Selection::default());
        for (database, jobs) in &look.jobs {
            let rows: Rows = jobs.refused.0.iter().map(|address| address.number()).collect();
            for (layout, pending) in draft.pending.iter().filter(|(layout, _)| layout.0 == *database) {
                refused.add(&Selection::of(layout, pending & &rows));
            }
        }
        let has_any = !refused.is_empty();
        draft
            .leave_out(&self.store, Obstructed { cause: look.causes().join("; "), rows: refused })
            .await
            .map(|()| has_any)
    }

    /// Returns `false` if another process has taken this step first.
    async fn save(&self) -> Result<bool> {
        let findings = &serde_json::json!(self.findings);
        let save =
            |tx: Arc<Tx>| async move { requests::save_findings(&tx, self.request, findings, Some(self.saves)).await };
        self.engine.databases.get(self.request.home())?.retrying_with(PATIENT, save).await
    }

    /// Rows of a restore that is not whole stay open, so that the same command finds the rest below them.
    async fn finish(&self, ending: Ending) -> Result<Standing> {
        // Children first, for the same reason.
        let steps = order::steps(&self.store, &self.findings.draft.selected);
        let layouts = steps.iter().rev().flatten().flat_map(|group| &group.layouts);
        for (layout, rows) in layouts.filter(|_| ending == Ending::Done) {
            for slice in &selection::slices(rows) {
                layout.database.retrying_with(PATIENT, |tx| async move { kept::close(&tx, slice).await }).await?;
            }
        }
        // Work that waits at a guard or is blocked may have nothing left to do.
        for site in self.survey.installed() {
            let links = &site.link_names();
            site.database.retrying(|tx| async move { jobs::retry(&tx, links).await }).await?;
        }
        Ok(Standing::Finished(ending, self.findings.notes.clone()))
    }
}
