//! What one call of a stage did, which tells its worker when to call again.

use std::time::Duration;

use super::admission::{Release, Wait};
use crate::error::{Error, Result};
use crate::job::tally::{ByTable, add_tables};

#[derive(Debug, Default)]
pub struct Round {
    /// Something moved, so there may be more to do at once.
    pub worked: bool,
    /// Work is due, but someone else has it for the moment.
    pub waiting: bool,
    /// Work is due after this long, by a pace.
    pub due_in: Option<Duration>,
    /// A brake holds work.
    pub braked: Option<Release>,
    pub rows: i64,
    pub tables: ByTable,
    /// Failures that held up one rule or database, and not the rest.
    pub errors: Vec<Error>,
}

impl Round {
    /// Notes why some work was not admitted.
    pub fn wait(&mut self, wait: Wait) {
        match wait {
            Wait::Paused | Wait::ParentDown => {}
            Wait::NewPlan => self.waiting = true,
            Wait::Brake(release) => self.braked = self.braked.max(Some(release)),
            Wait::Pace(time) => self.due_in = Some(self.due_in.map_or(time, |known| known.min(time))),
        }
    }

    /// Keeps a failure for the caller, so that the round can go on to other rules.
    pub fn absorb<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.errors.push(error)).ok()
    }

    pub fn add(&mut self, other: Self) {
        self.worked |= other.worked;
        self.waiting |= other.waiting;
        self.due_in = self.due_in.into_iter().chain(other.due_in).min();
        self.braked = self.braked.max(other.braked);
        self.rows += other.rows;
        add_tables(&mut self.tables, &other.tables);
        self.errors.extend(other.errors);
    }
}
