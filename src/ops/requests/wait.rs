//! Runs the workers for a command that waits for its request, and reports on that meanwhile.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Advance, Ending, Look, Progress, Standing};
use crate::engine::runner::{self, Until};
use crate::engine::{Engine, Scope, Stage};
use crate::error::{ErrorKind, Result};
use crate::job::tally::{ByTable, all_rows, sum_tables};
use crate::store::history::Entry;
use crate::store::requests::{Attendant, Request};
use crate::text::shell_word;

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// What the workers are doing at the moment of a look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workers {
    Busy,
    /// They have done all that was due, or have not begun.
    Idle,
}

pub trait Watcher {
    /// Reports progress, and says where the work that the command waits for stands.
    fn look(&mut self, workers: Workers) -> impl Future<Output = Result<Standing>>;
}

/// Returns once the work is stuck or finished.
pub async fn work_and_watch(engine: &Arc<Engine>, watcher: &mut impl Watcher) -> Result<Standing> {
    let mut standing = watcher.look(Workers::Idle).await?;
    while matches!(standing, Standing::Moved | Standing::Working) {
        let outcome = tokio::select! {
            outcome = runner::run(engine, &Stage::BOTH, Until::Idle, std::future::pending()) => outcome,
            over = watch(watcher) => return over,
        };
        standing = watcher.look(Workers::Idle).await?;
        if standing == Standing::Working {
            outcome.errors.into_iter().next().map_or(Ok(()), Err)?;
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
    Ok(standing)
}

async fn watch(watcher: &mut impl Watcher) -> Result<Standing> {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        if let over @ (Standing::Stuck(_) | Standing::Finished(..)) = watcher.look(Workers::Busy).await? {
            return Ok(over);
        }
    }
}

/// A request that a command waits for.
pub struct Awaited<'a> {
    pub engine: &'a Arc<Engine>,
    pub request: Request,
    pub advance: Advance,
    /// The ids in the history that are about it: its own, and those of the runs that it has joined.
    pub runs: Vec<String>,
}

/// What the history says of a request, and why it stands where it does.
pub struct Seen {
    pub ending: Ending,
    /// Whether it has nothing more to do, and is for the command to [end](Awaited::end).
    pub is_finished: bool,
    pub entries: Vec<Entry>,
    pub causes: Vec<String>,
    pub notes: Vec<String>,
}

impl Seen {
    /// Of each rule's own rows.
    pub fn rows(&self) -> i64 {
        self.entries.iter().map(|entry| entry.rows).sum()
    }

    pub fn tables(&self) -> ByTable {
        sum_tables(self.entries.iter().map(|entry| &entry.tables.0))
    }

    pub fn started_at(&self) -> Option<Timestamp> {
        self.entries.iter().map(|entry| entry.started_at).min()
    }
}

impl<'a> Awaited<'a> {
    /// From now on the engine serves only the request and `links`.
    pub fn new(engine: &'a Arc<Engine>, request: Request, advance: Advance, links: Vec<String>) -> Self {
        engine.set_scope(Scope::Request { name: request.name.clone(), links });
        Self { engine, runs: vec![request.id.clone()], request, advance }
    }

    /// Runs `work`, which sees the request through. `None` if `stop` came first, and has paused it.
    pub async fn unless_stopped<T>(
        &self,
        work: impl Future<Output = Result<T>>,
        stop: impl Future<Output = ()>,
    ) -> Result<Option<T>> {
        let done = tokio::select! {
            done = super::attending(self.engine, &self.request, Attendant::Command, Box::pin(work)) => Some(done),
            () = stop => None,
        };
        let paused = if done.is_none() { super::pause(self.engine, &self.request).await } else { Ok(()) };
        super::attend(self.engine, &self.request, Attendant::Nobody).await;
        let name = shell_word(&self.request.name);
        paused.map_err(|error| error.advise(format!("it may be paused: `pgsweep resume {name}` goes on with it")))?;
        let how_to_end = format!("`pgsweep cancel {name}` ends it");
        done.transpose().map_err(|error| match error.kind() {
            // It says what has to be put right, and until then no worker goes on.
            ErrorKind::Invalid => error.advise(how_to_end),
            _ => error.advise(format!("`pgsweep run` or the same command goes on with it, and {how_to_end}")),
        })
    }

    /// Works until the request is stuck or finished.
    pub async fn work(&self, report: impl FnMut(&Progress)) -> Result<Seen> {
        let mut watcher = RequestWatcher { awaited: self, report, done: 0, causes: Vec::new(), has_ended: false };
        let standing = work_and_watch(self.engine, &mut watcher).await?;
        let mut seen = Seen { causes: watcher.causes, ..self.seen(Ending::Done).await? };
        match standing {
            Standing::Finished(ending, notes) if !watcher.has_ended => {
                (seen.ending, seen.is_finished) = (ending, true);
                seen.notes.extend(notes);
            }
            Standing::Stuck(ending) => seen.ending = ending,
            _ => {}
        }
        // Another process may have ended it, or one of its jobs.
        let own = seen.entries.iter().filter(|entry| entry.rule == self.request.name);
        let is_incomplete = own.clone().any(|entry| entry.outcome == "incomplete");
        match own.filter_map(|entry| Ending::named(&entry.outcome)).max() {
            Some(recorded) if watcher.has_ended || is_incomplete || recorded == Ending::Cancelled => {
                seen.ending = recorded
            }
            None if watcher.has_ended && self.request.plans_own_rule => seen.ending = Ending::Cancelled,
            _ => {}
        }
        Ok(seen)
    }

    /// All there is to it, for a command that has no last checks of its own.
    pub async fn see_through(&self, report: impl FnMut(&Progress), stop: impl Future<Output = ()>) -> Result<Seen> {
        let work = async {
            let seen = self.work(report).await?;
            self.end(&seen).await.map(|()| seen)
        };
        match self.unless_stopped(work, stop).await? {
            Some(seen) => Ok(seen),
            None => self.seen(Ending::Interrupted).await,
        }
    }

    pub async fn end(&self, seen: &Seen) -> Result<()> {
        self.end_with_notes(seen, &seen.notes).await
    }

    pub async fn end_with_notes(&self, seen: &Seen, notes: &[String]) -> Result<()> {
        if seen.is_finished {
            let is_new = |note: &&String| !seen.entries.iter().any(|entry| entry.notes.contains(note));
            let notes: Vec<String> = notes.iter().filter(is_new).cloned().collect();
            super::end(self.engine, &self.request, seen.ending, &notes).await?;
        }
        Ok(())
    }

    pub async fn seen(&self, ending: Ending) -> Result<Seen> {
        let entries = super::entries(self.engine, &self.request, &self.runs).await?;
        let notes = entries.iter().flat_map(|entry| entry.notes.clone()).collect();
        Ok(Seen { ending, is_finished: false, entries, causes: Vec::new(), notes })
    }

    fn hold_at_stake(&self) -> Option<String> {
        let served = self.engine.served();
        served.rules.iter().find_map(|rule| rule.holds.at_stake.lock().first().cloned())
    }

    /// `done_before` is from before the look, so none of its rows is among the staged ones too.
    async fn progress(&self, look: &Look, done_before: i64) -> Result<Progress> {
        let seen = self.seen(Ending::Done).await?;
        let done = if self.request.links.is_empty() { seen.rows() } else { all_rows(&seen.tables()) };
        let staged: i64 = look.jobs.iter().map(|(_, jobs)| jobs.staged_rows).sum();
        let mut brakes = Vec::new();
        for database in &self.request.databases {
            brakes.extend(self.engine.read_brakes(self.engine.databases.get(database)?).await?);
        }
        brakes.retain(|brake| brake.holding);
        let paused_rule = look.jobs.iter().find(|(_, jobs)| jobs.paused).map(|(_, jobs)| &jobs.rule);
        let paused = paused_rule.or(look.request.paused.then_some(&look.request.name));
        let notes = [
            paused.map(|name| format!("paused; `pgsweep resume {}` goes on", shell_word(name))),
            brakes.iter().find(|brake| !brake.is_rate()).map(|brake| format!("{}: {}", brake.name, brake.message)),
            look.causes().pop(),
            self.hold_at_stake().map(|name| format!("each change is checked against the legal hold {name}")),
            brakes.iter().find(|brake| brake.is_time_share()).map(|share| share.message.clone()),
            look.has_queued_keys.then(|| "waiting for the links below".to_owned()),
        ];
        Ok(Progress {
            done,
            total: self.request.estimated_rows.max(done).max(done_before + staged),
            note: notes.into_iter().flatten().next(),
        })
    }
}

struct RequestWatcher<'a, F> {
    awaited: &'a Awaited<'a>,
    report: F,
    done: i64,
    causes: Vec<String>,
    has_ended: bool,
}

impl<F: FnMut(&Progress)> Watcher for RequestWatcher<'_, F> {
    async fn look(&mut self, workers: Workers) -> Result<Standing> {
        let Awaited { engine, request, advance, .. } = self.awaited;
        let look = match Look::take(engine, request).await {
            // A failure to report progress is no reason to stop the work.
            Err(_) if workers == Workers::Busy => return Ok(Standing::Working),
            look => look?,
        };
        let Some(look) = look else {
            self.has_ended = true;
            return Ok(Standing::Finished(Ending::Done, Vec::new()));
        };
        self.causes = look.causes();
        if (workers == Workers::Busy || look.is_working())
            && let Ok(progress) = self.awaited.progress(&look, self.done).await
        {
            self.done = progress.done;
            (self.report)(&progress);
        }
        // The links may have other work for ever, so their workers need not be idle for the request to be over.
        if look.request.paused || (workers == Workers::Busy && (request.links.is_empty() || look.is_working())) {
            return Ok(Standing::Working);
        }
        if engine.served().planned(&look.request).is_none() {
            engine.serve_afresh().await?;
        }
        look.require_served(engine)?;
        let standing = advance(engine, &look).await?;
        super::record_standing(engine, &look.request, &standing).await.map(|()| standing)
    }
}
