//! How long a batch may wait for a lock, so that it is always pgsweep that loses a deadlock.
//!
//! A transaction looks for a deadlock once, when it has waited for `deadlock_timeout`, and if it finds one
//! it is the victim. So the application is safe unless pgsweep is waiting for it at that moment. A batch
//! therefore waits only early in its life, and a statement that may last longer waits for no row at all.

use std::time::{Duration, Instant};

use super::Executor;
use crate::error::{Error, Fault, Result};
use crate::pg::{Sql, sql};
use crate::plan::Triggers;
use crate::sql::change::{Part, lock_part};
use crate::sql::effects::{DEFER_AS_DECLARED, FIRE_DEFERRED};

/// A row that is alone cannot be halved, so it gets longer.
pub const SINGLE_ROW_BOUND: Duration = Duration::from_secs(15);
/// The least that PostgreSQL takes: zero would mean for ever.
const AT_ONCE: Duration = Duration::from_millis(1);
const OPTIMISTIC_WAIT: Duration = Duration::from_millis(2);
const BRIEF_WAIT: Duration = Duration::from_millis(50);

/// Each is tried when the one before has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Locking {
    /// Locks nothing beforehand, which would double its cost, and gives way at once.
    Optimistic,
    /// Locks the rule's rows first, and skips those that are taken.
    SkipLocked,
    /// Locks their descendants first too, and waits for none. Only then may the change take long.
    NoWait,
}

impl Locking {
    pub fn to_begin_with(last_change_took: Duration, deadlock_timeout: Duration) -> Self {
        if last_change_took > deadlock_timeout / 2 { Self::NoWait } else { Self::Optimistic }
    }

    /// The way to try the same rows again, if another could get around the error.
    pub fn after(self, error: &Error) -> Option<Self> {
        let next = match error.fault()? {
            Fault::Locked | Fault::Conflict => Self::SkipLocked,
            Fault::TooSlow => Self::NoWait,
            _ => return None,
        };
        (next > self).then_some(next)
    }
}

impl Executor<'_> {
    /// For an attempt on so many rows, with at least this care.
    pub(super) fn for_attempt(&self, locking: Locking, rows: usize) -> Self {
        let is_late = self.has_held_locks_for() > self.tx.deadlock_timeout() / 2;
        Self {
            locking: if is_late { Locking::NoWait } else { locking },
            statement_bound: if rows == 1 { self.statement_bound.max(SINGLE_ROW_BOUND) } else { self.statement_bound },
            is_single_row: rows == 1,
            ..*self
        }
    }

    /// For statements that only read, or that write pgsweep's own tables.
    pub(super) fn usual_timeouts(&self) -> Sql {
        let wait = if self.locking == Locking::NoWait { AT_ONCE } else { self.brief_wait() };
        set_timeouts(self.statement_bound, wait)
    }

    /// Runs a statement that changes rows, for good or as a rehearsal.
    pub(super) async fn changing<T>(&self, statement: impl Future<Output = Result<T>>) -> Result<T> {
        let with_all_triggers = async {
            if !self.rule.sets_off_code() {
                return self.taking_locks(statement).await;
            }
            let fire_all = async {
                // A deferred trigger must not see a statement, or another trigger, half done.
                self.tx.queue(DEFER_AS_DECLARED);
                let value = self.taking_locks(statement).await?;
                // At the commit they would act after every count and test.
                self.taking_locks(self.tx.run(FIRE_DEFERRED)).await.map(|()| value)
            };
            self.tx.keeping_settings(Box::pin(fire_all)).await
        };
        self.lifting_no_hold(Box::pin(with_all_triggers)).await
    }

    /// Unless the statement waits for no row, it has to end before anyone who waits for this transaction's first lock
    /// looks for a deadlock.
    async fn taking_locks<T>(&self, statement: impl Future<Output = Result<T>>) -> Result<T> {
        self.note_locks();
        let safe_time = (self.tx.deadlock_timeout() * 3 / 4).saturating_sub(self.has_held_locks_for());
        let timeouts = match self.locking {
            Locking::NoWait if self.rule.triggers == Triggers::CatchErrors => self.as_a_plain_statement(safe_time),
            Locking::Optimistic => set_timeouts(safe_time.min(self.statement_bound), OPTIMISTIC_WAIT),
            Locking::SkipLocked => set_timeouts(safe_time.min(self.statement_bound), self.brief_wait()),
            Locking::NoWait => self.usual_timeouts(),
        };
        self.tx.between(timeouts, statement, self.usual_timeouts()).await
    }

    /// `WHEN OTHERS` catches a lock timeout and the error of `row_security = off`, but not a statement timeout.
    /// The rows are locked, and have been tested under the usual settings. Only a single row may wait for long.
    fn as_a_plain_statement(&self, safe_time: Duration) -> Sql {
        let bound = if self.is_single_row { self.statement_bound } else { safe_time.min(self.statement_bound) };
        sql!(
            "SET LOCAL statement_timeout = {bound}; SET LOCAL lock_timeout = 0; SET LOCAL row_security = on",
            bound = bound.max(AT_ONCE).as_millis()
        )
    }

    /// Fails if one of the rows has changed since it was listed.
    pub(super) async fn lock_listed(&self, parts: &[Part<'_>]) -> Result<()> {
        for part in parts {
            let locked = self.taking_locks(self.tx.execute(lock_part(part), &[&part.addresses])).await?;
            if locked < part.addresses.len() as i64 {
                return Err(Error::database(
                    Fault::Conflict,
                    format!("rows of {} have changed", part.table.label()),
                    None,
                ));
            }
        }
        Ok(())
    }

    pub(super) fn note_locks(&self) {
        self.footprint.first_lock.get_or_init(Instant::now);
    }

    fn has_held_locks_for(&self) -> Duration {
        self.footprint.first_lock.get().map_or(Duration::ZERO, Instant::elapsed)
    }

    fn brief_wait(&self) -> Duration {
        BRIEF_WAIT.min(self.tx.deadlock_timeout() / 8)
    }
}

pub fn set_timeouts(statement: Duration, lock: Duration) -> Sql {
    sql!(
        "SET LOCAL statement_timeout = {statement}; SET LOCAL lock_timeout = {lock}",
        statement = statement.max(AT_ONCE).as_millis(),
        lock = lock.max(AT_ONCE).as_millis()
    )
}
