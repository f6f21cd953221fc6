//! The timers around the stages: so many workers per stage and database, until stopped or idle.

use std::future::Future;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::resurvey::resurvey;
use super::{Engine, Round, Stage, crawl, delete, gitlab, intake, schedule};
use crate::error::Error;
use crate::pg::Database;
use crate::store::controls;

/// How long steps in progress get to finish after a request to stop.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// A stage that ticks at least this often is also woken when the other gives it work.
const EAGER: Duration = Duration::from_secs(1);
/// The pause before looking again at work that is due but out of reach.
const RECHECK: Duration = Duration::from_millis(50);
/// Every batch wakes the crawl stage, mostly for nothing. Each such round makes it wait this much longer, up to `RECHECK`.
const RELUCTANCE: Duration = Duration::from_millis(3);
const TRIES_BEFORE_GIVING_UP: u32 = 4;
/// How often a brake that holds is read again, and how long a run until idle waits for it.
const BRAKE_POLL: Duration = Duration::from_millis(500);
const BRAKE_PATIENCE: Duration = Duration::from_secs(30);
/// How long a peer may hold work while halfway through a message, and how often that is checked.
const STUCK: Duration = Duration::from_secs(15);
const STUCK_POLL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Stopped,
    Idle,
    /// Or until all that is left waits long for its pace.
    Paced,
}

pub struct Outcome {
    pub rows: i64,
    /// The failures that were still going on at the end.
    pub errors: Vec<Error>,
}

struct Crew {
    engine: Arc<Engine>,
    until_idle: bool,
    longest_wait: Duration,
    stop: CancellationToken,
    /// Goes up whenever a worker has done something.
    epoch: watch::Sender<u64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each worker, the epoch at which it found nothing to do.
    idle_at: Vec<Option<u64>>,
    errors: Vec<Vec<Error>>,
    rows: i64,
    /// By stage, the epoch of its latest work.
    worked_at: [u64; 2],
}

pub async fn run(engine: &Arc<Engine>, stages: &[Stage], until: Until, stop: impl Future<Output = ()>) -> Outcome {
    let (until_idle, longest_wait) =
        (until != Until::Stopped, if until == Until::Paced { EAGER } else { Duration::MAX });
    let (epoch, state) = (watch::Sender::new(0), Mutex::default());
    let crew = Arc::new(Crew {
        engine: Arc::clone(engine),
        until_idle,
        longest_wait,
        stop: CancellationToken::new(),
        epoch,
        state,
    });
    let mut workers = Vec::new();
    for database in engine.databases.iter() {
        for &stage in stages {
            let count = if stage == Stage::Crawl { engine.config.crawl.count } else { engine.config.delete.count };
            workers.extend((0..count).map(|number| (database.clone(), stage, number == 0)));
        }
    }
    *crew.state.lock() =
        State { idle_at: vec![None; workers.len()], errors: vec![Vec::new(); workers.len()], ..State::default() };
    let mut tasks = JoinSet::new();
    for (index, (database, stage, leads)) in workers.into_iter().enumerate() {
        let worker = Worker {
            crew: Arc::clone(&crew),
            database,
            stage,
            leads,
            index,
            intake_at: Instant::now(),
            scheduled: false,
            peers_checked_at: Instant::now(),
        };
        tasks.spawn(worker.run());
    }
    tokio::select! {
        () = stop => crew.stop.cancel(),
        () = async { crew.stop.cancelled().await; engine.finish_vacuums().await } => {}
        () = Box::pin(resurvey(engine)) => {}
    }
    // Whatever is cut off after that rolls back, and is taken up again by the next process.
    let _ = tokio::time::timeout(STOP_GRACE, async { while tasks.join_next().await.is_some() {} }).await;
    let state = crew.state.lock();
    Outcome { rows: state.rows, errors: state.errors.concat() }
}

struct Worker {
    crew: Arc<Crew>,
    database: Database,
    stage: Stage,
    /// The first worker of a stage keeps its tick. The others only join in, so an idle stage polls once.
    leads: bool,
    index: usize,
    intake_at: Instant,
    scheduled: bool,
    peers_checked_at: Instant,
}

impl Worker {
    async fn run(mut self) {
        let crew = Arc::clone(&self.crew);
        let config = &crew.engine.config;
        let tick = if self.stage == Stage::Crawl { config.crawl.every } else { config.delete.every };
        let mut epochs = crew.epoch.subscribe();
        let (mut failures, mut was_waiting, mut braked_since, mut reluctance) = (0, false, None, Duration::ZERO);
        while !crew.stop.is_cancelled() {
            let epoch = *epochs.borrow_and_update();
            self.update(|state, index| state.idle_at[index] = None);
            let round = self.round(tick).await;
            failures = if round.errors.is_empty() { 0 } else { failures + 1 };
            // What another process has just finished may be work for this one's other stage.
            let moved = round.worked || (was_waiting && !round.waiting);
            if round.waiting && self.peers_checked_at.elapsed() > STUCK_POLL {
                self.end_stuck_peers().await;
            }
            was_waiting = round.waiting;
            braked_since = round.braked.filter(|_| !round.worked).and(braked_since.or(Some(Instant::now())));
            let worth_waiting = |passes: bool| {
                !crew.until_idle || (passes && braked_since.is_some_and(|since| since.elapsed() < BRAKE_PATIENCE))
            };
            let due_in = round
                .due_in
                .filter(|&wait| wait <= crew.longest_wait)
                .into_iter()
                .chain(round.braked.filter(|&passes| worth_waiting(passes)).map(|_| BRAKE_POLL))
                .min();
            let unfinished = round.waiting || due_in.is_some() || (1..TRIES_BEFORE_GIVING_UP).contains(&failures);
            self.report(round, moved, (!moved && !unfinished).then_some(epoch));
            if moved {
                reluctance = Duration::ZERO;
                continue;
            }
            let pause = match due_in {
                _ if crew.until_idle && (was_waiting || failures > 0) => RECHECK * (1 + 2 * failures.min(10)),
                Some(due_in) => due_in.min(tick),
                None if crew.until_idle => EAGER,
                None => tick,
            };
            let hears_other_stage = crew.until_idle || tick <= EAGER;
            let woken = async {
                while epochs.changed().await.is_ok() && !hears_other_stage {
                    if crew.state.lock().worked_at[self.stage as usize] > epoch {
                        break;
                    }
                }
                if self.stage == Stage::Crawl {
                    tokio::time::sleep(reluctance).await;
                    reluctance = (reluctance + RELUCTANCE).min(RECHECK);
                }
            };
            tokio::select! {
                () = crew.stop.cancelled() => {}
                () = woken => {}
                () = tokio::time::sleep(pause), if self.leads || crew.until_idle || due_in.is_some() => {}
            }
        }
    }

    async fn round(&mut self, tick: Duration) -> Round {
        let (engine, mut round) = (self.crew.engine.as_ref(), Round::default());
        if self.stage == Stage::Delete {
            let result = delete::run_once(engine, &self.database, &mut round).await;
            round.absorb(result);
            // Marking GitLab's records writes as many rows as deleting does, so idle workers help.
            if let Some(queues) = engine.served().queues.get(self.database.name()).filter(|_| !round.worked) {
                let result = gitlab::mark_done(engine, &self.database, queues, &mut round).await;
                round.absorb(result);
            }
            return round;
        }
        let result = crawl::run_once(engine, &self.database, &mut round).await;
        round.absorb(result);
        // Jobs go first and sweeps wait for the tick: the busier the stage, the wider they get.
        if self.leads && (Instant::now() >= self.intake_at || (self.crew.until_idle && !round.worked)) {
            // Until idle, a purge gets one slot, or one that is always due would never let it end.
            let new_slots = !(self.crew.until_idle && self.scheduled);
            let (errors, scheduled) =
                (round.errors.len(), schedule::run_once(engine, &self.database, new_slots, &mut round).await);
            self.scheduled |= round.absorb(scheduled).is_some() && round.errors.len() == errors;
            let more = intake::run_once(engine, &self.database, &mut round).await;
            self.intake_at = Instant::now() + if round.absorb(more) == Some(true) { Duration::ZERO } else { tick / 2 };
        }
        round
    }

    async fn end_stuck_peers(&mut self) {
        self.peers_checked_at = Instant::now();
        let ended = async { controls::end_stuck_sessions(&self.database.begin().await?, STUCK).await };
        // An outage shows in the next round.
        if let Ok(sessions @ 1..) = ended.await {
            tracing::warn!(database = self.database.name(), sessions, "ended the sessions of a frozen process");
        }
    }

    fn report(&self, round: Round, moved: bool, idle_at: Option<u64>) {
        let (crew, stage) = (&self.crew, self.stage);
        self.update(|state, index| {
            for error in &round.errors {
                let cause = error.to_string();
                if state.errors.iter().flatten().any(|known| known.to_string() == cause) {
                    continue;
                }
                crew.engine.doubt.notify_one();
                if !crew.until_idle {
                    tracing::warn!(stage = stage.name(), cause, "failed; will try again");
                }
            }
            state.errors[index] = round.errors;
            state.rows += round.rows;
            state.idle_at[index] = idle_at;
            if moved {
                crew.epoch.send_modify(|epoch| *epoch += 1);
                state.worked_at[stage as usize] = *crew.epoch.borrow();
            }
            let now = Some(*crew.epoch.borrow());
            if crew.until_idle && state.idle_at.iter().all(|&idle_at| idle_at == now) {
                crew.stop.cancel();
            }
        });
    }

    fn update(&self, change: impl FnOnce(&mut State, usize)) {
        change(&mut self.crew.state.lock(), self.index);
    }
}
