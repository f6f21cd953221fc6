//! Lets a worker leave a slow task running and go on to other rules and databases.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::select_all;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::Round;
use crate::error::Error;
use crate::pg::Database;

/// How long a worker waits for a task before it goes on without it.
const PATIENCE: Duration = Duration::from_millis(500);
/// Each holds one of the database's spare connections.
const MOST_SLOW_STEPS: usize = 2;

/// What a task is for. No two for the same run at once.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    /// A step of a job of this rule.
    Step(String),
    /// Handing sweeps to this database.
    HandOff(String),
}

#[derive(Default)]
pub struct Background {
    running: BTreeMap<Task, AbortOnDropHandle<Round>>,
    /// The failures of slow tasks, until one for the same thing succeeds.
    failing: BTreeMap<Task, Vec<Error>>,
    /// What tasks did that ended between two rounds.
    ended: Round,
}

impl Background {
    /// Does nothing if such a task is running already.
    pub async fn run(
        &mut self,
        task: Task,
        database: &Database,
        work: impl Future<Output = Round> + Send + 'static,
        round: &mut Round,
    ) {
        if self.running.contains_key(&task) {
            return;
        }
        let patience = match task {
            Task::Step(_) if self.is_full() => Duration::MAX,
            // Waiting for the network is best done side by side.
            Task::Step(_) if database.is_far() => Duration::ZERO,
            _ => PATIENCE,
        };
        let mut handle = AbortOnDropHandle::new(tokio::spawn(work));
        match tokio::time::timeout(patience, &mut handle).await {
            Ok(ended) => {
                self.failing.remove(&task);
                round.add(or_panic(ended));
            }
            Err(_) => drop(self.running.insert(task, handle)),
        }
    }

    /// Whether another slow step would have to be waited for.
    pub fn is_full(&self) -> bool {
        self.running.keys().filter(|task| matches!(task, Task::Step(_))).count() >= MOST_SLOW_STEPS
    }

    /// Adds what the slow tasks have done since the last round. One that failed last time is
    /// reported as failing rather than as under way, so that a run until idle can give up on it.
    pub fn report(&mut self, round: &mut Round) {
        while self.any_ends().now_or_never().is_some() {}
        round.add(std::mem::take(&mut self.ended));
        for task in self.running.keys() {
            match self.failing.get(task) {
                Some(errors) => round.errors.extend(errors.iter().cloned()),
                None => round.waiting = true,
            }
        }
    }

    /// Completes when a slow task does, and never if there is none.
    pub async fn any_ends(&mut self) {
        if self.running.is_empty() {
            return std::future::pending().await;
        }
        let (ended, position, _) = select_all(self.running.values_mut()).await;
        let Some(task) = self.running.keys().nth(position).cloned() else { return };
        self.running.remove(&task);
        let round = or_panic(ended);
        if round.errors.is_empty() {
            self.failing.remove(&task);
        } else {
            self.failing.insert(task, round.errors.clone());
        }
        self.ended.add(round);
    }

    pub async fn finish(mut self) {
        while !self.running.is_empty() {
            self.any_ends().await;
        }
    }
}

/// A task's panic becomes its worker's.
fn or_panic(ended: Result<Round, tokio::task::JoinError>) -> Round {
    ended.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_cancelled) => Round::default(),
    })
}
