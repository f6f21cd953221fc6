//! One worker: a round of its stage, then a pause that depends on what the round found.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::Until;
use super::activity::{Activity, Standing};
use crate::engine::admission::{Release, Wait};
use crate::engine::background::Background;
use crate::engine::intake::{self, gitlab, schedule};
use crate::engine::{Engine, Round, Stage, crawl, execute};
use crate::error::Fault;
use crate::pg::{Database, failpoint};
use crate::store::controls;

pub const TRIES_BEFORE_GIVING_UP: u32 = 4;
/// A stage that ticks at least this often is also woken when the other gives it work.
const EAGER: Duration = Duration::from_secs(1);
/// The pause before looking again at work that is due but out of reach.
const RECHECK: Duration = Duration::from_millis(50);
/// Every batch wakes the crawl stage, mostly for nothing. Each such round makes it wait this much longer, up to `RECHECK`.
const WAKE_DELAY_STEP: Duration = Duration::from_millis(3);
/// How often a brake that holds is read again, and how long a run until idle waits for it.
const BRAKE_POLL: Duration = Duration::from_millis(500);
const BRAKE_PATIENCE: Duration = Duration::from_secs(30);
/// How long a peer may hold work while halfway through a message, and how often that is checked.
const STUCK: Duration = Duration::from_secs(15);
const STUCK_POLL: Duration = Duration::from_secs(3);

/// Which worker this is.
#[derive(Clone)]
pub struct WorkerId {
    pub index: usize,
    pub database: Database,
    pub stage: Stage,
    /// The first worker of a stage keeps its tick. The others only join in, so an idle stage polls once.
    pub is_first: bool,
}

pub struct Worker {
    engine: Arc<Engine>,
    activity: Arc<Activity>,
    id: WorkerId,
    background: Background,
    /// Rounds in a row that had an error.
    failures: u32,
    was_waiting: bool,
    braked_since: Option<Instant>,
    wake_delay: Duration,
    intake_at: Instant,
    has_scheduled: bool,
    peers_checked_at: Instant,
}

impl Worker {
    pub fn new(engine: Arc<Engine>, activity: Arc<Activity>, id: WorkerId) -> Self {
        Self {
            engine,
            activity,
            id,
            background: Background::default(),
            failures: 0,
            was_waiting: false,
            braked_since: None,
            wake_delay: Duration::ZERO,
            intake_at: Instant::now(),
            has_scheduled: false,
            peers_checked_at: Instant::now(),
        }
    }

    pub async fn run(mut self) {
        let mut epochs = self.activity.epoch.subscribe();
        while !self.activity.stop.is_cancelled() {
            let epoch = *epochs.borrow_and_update();
            self.activity.begin_round(self.id.index);
            let mut round = match self.id.stage {
                Stage::Crawl => self.crawl_round().await,
                Stage::Delete => self.delete_round().await,
            };
            self.wait_out_freeze(&mut round).await;
            if round.waiting {
                self.end_stuck_peers().await;
            }
            let due_in = self.due_in(&round);
            let standing = self.standing(&round, due_in, epoch);
            self.report(round, standing);
            if standing == Standing::Progressed {
                self.wake_delay = Duration::ZERO;
            } else {
                self.rest(self.pause(due_in), &mut epochs, epoch).await;
            }
        }
        self.background.finish().await;
    }

    async fn crawl_round(&mut self) -> Round {
        let mut round = Round::default();
        let crawled = crawl::run_once(&self.engine, &self.id.database, &mut self.background, &mut round).await;
        round.absorb(crawled);
        self.background.report(&mut round);
        // Jobs go first and sweeps wait for the tick: the busier the stage, the wider they get.
        let has_time = self.runs_until_idle() && !round.worked;
        if self.id.is_first && (Instant::now() >= self.intake_at || has_time) {
            self.take_in(&mut round).await;
            self.background.report(&mut round);
        }
        round
    }

    async fn take_in(&mut self, round: &mut Round) {
        let database = &self.id.database;
        // Until idle, a purge gets one slot, or one that is always due would never let it end.
        let new_slots = !(self.runs_until_idle() && self.has_scheduled);
        let errors_before = round.errors.len();
        let scheduled = schedule::run_once(&self.engine, database, new_slots, round).await;
        round.absorb(scheduled);
        self.has_scheduled |= round.errors.len() == errors_before;
        let has_more = intake::run_once(&self.engine, database, &mut self.background, round).await;
        let pause = if round.absorb(has_more) == Some(true) { Duration::ZERO } else { self.tick() / 2 };
        self.intake_at = Instant::now() + pause;
    }

    async fn delete_round(&self) -> Round {
        let database = &self.id.database;
        let mut round = Round::default();
        let executed = execute::run_once(&self.engine, database, &mut round).await;
        round.absorb(executed);
        // Marking GitLab's records writes as many rows as deleting does, so idle workers help.
        let served = self.engine.served();
        if let Some(queues) = served.queues.get(database.name()).filter(|_| !round.worked) {
            let marked = gitlab::mark_done(&self.engine, database, queues, &mut round).await;
            round.absorb(marked);
        }
        round
    }

    /// A write that this worker's own database refused as read-only is a brake, and no failure.
    async fn wait_out_freeze(&self, round: &mut Round) {
        if round.errors.iter().any(|error| error.is(Fault::ReadOnly))
            && let Ok(Some(release)) = self.engine.holding_brake(&self.id.database, None).await
        {
            round.errors.retain(|error| !error.is(Fault::ReadOnly));
            round.wait(Wait::Brake(release));
        }
    }

    /// When work that was made to wait is worth another look.
    fn due_in(&mut self, round: &Round) -> Option<Duration> {
        let is_braked = round.braked.is_some() && !round.worked;
        self.braked_since = is_braked.then(|| self.braked_since.unwrap_or_else(Instant::now));
        let has_patience = self.braked_since.is_some_and(|since| since.elapsed() < BRAKE_PATIENCE);
        let brake =
            round.braked.filter(|&release| !self.runs_until_idle() || (release == Release::Soon && has_patience));
        let pace = round.due_in.filter(|&wait| self.activity.until != Until::Paced || wait <= EAGER);
        pace.into_iter().chain(brake.map(|_| BRAKE_POLL)).min()
    }

    fn standing(&mut self, round: &Round, due_in: Option<Duration>, epoch: u64) -> Standing {
        self.failures = if round.errors.is_empty() { 0 } else { self.failures + 1 };
        // What another process has just finished may be work for this one's other stage.
        let wait_has_ended = std::mem::replace(&mut self.was_waiting, round.waiting) && !round.waiting;
        if round.worked || wait_has_ended {
            Standing::Progressed
        } else if round.waiting || due_in.is_some() || (1..TRIES_BEFORE_GIVING_UP).contains(&self.failures) {
            Standing::Waiting
        } else {
            Standing::Idle(epoch)
        }
    }

    fn report(&self, round: Round, standing: Standing) {
        for cause in self.activity.end_round(self.id.index, self.id.stage, round, standing) {
            self.engine.resurvey.soon();
            if !self.runs_until_idle() {
                tracing::warn!(stage = self.id.stage.name(), cause, "failed; will try again");
            }
        }
    }

    /// `None` if it only has to join in when another worker finds work.
    fn pause(&self, due_in: Option<Duration>) -> Option<Duration> {
        match due_in {
            _ if self.runs_until_idle() && (self.was_waiting || self.failures > 0) => {
                Some(RECHECK * (1 + 2 * self.failures.min(10)))
            }
            Some(due_in) => Some(due_in.min(self.tick())),
            None if self.runs_until_idle() => Some(EAGER),
            None => self.id.is_first.then(|| self.tick()),
        }
    }

    /// Ends after `pause`, or sooner if there may be new work.
    async fn rest(&mut self, pause: Option<Duration>, epochs: &mut watch::Receiver<u64>, epoch: u64) {
        let hears_other_stage = self.runs_until_idle() || self.tick() <= EAGER;
        let Self { activity, id, wake_delay, background, .. } = self;
        let woken = async {
            while epochs.changed().await.is_ok() && !hears_other_stage && !activity.has_worked_since(id.stage, epoch) {}
            if id.stage == Stage::Crawl {
                tokio::time::sleep(*wake_delay).await;
                *wake_delay = (*wake_delay + WAKE_DELAY_STEP).min(RECHECK);
            }
        };
        tokio::select! {
            () = activity.stop.cancelled() => {}
            () = woken => {}
            () = background.any_ends() => {}
            () = tokio::time::sleep(pause.unwrap_or(Duration::MAX)) => {}
        }
    }

    async fn end_stuck_peers(&mut self) {
        if self.peers_checked_at.elapsed() < STUCK_POLL {
            return;
        }
        self.peers_checked_at = Instant::now();
        let (database, stuck) = (&self.id.database, failpoint::limit("STUCK", STUCK));
        let ended = async { controls::end_stuck_sessions(&database.begin().await?, stuck).await };
        // An outage shows in the next round.
        if let Ok(sessions @ 1..) = ended.await {
            tracing::warn!(database = database.name(), sessions, "ended the sessions of a frozen process");
        }
    }

    fn tick(&self) -> Duration {
        let config = &self.engine.config;
        if self.id.stage == Stage::Crawl { config.crawl.every } else { config.delete.every }
    }

    fn runs_until_idle(&self) -> bool {
        self.activity.until != Until::Stopped
    }
}
