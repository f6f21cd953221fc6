//! The life of a job, as a state machine. Pure: the engine finds out what happened, and `store::jobs` keeps the result.

pub mod progress;
pub mod tally;
#[cfg(test)]
mod tests;
pub mod verdict;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use progress::{Clearance, Count, GroupCursor, KeyCursor, Origin, PageCursor};
use serde::{Deserialize, Serialize};
use tally::{ByTable, Hold, Obstacle, Tally, add_tables};
use verdict::Verdict;

use crate::pg::Address;

/// A request gives up on locked rows after so many tries, which take about 8 s.
pub const LOCK_TRIES: i64 = 5;
const SPARED_ROOTS: &str = "rows that stay, since they were changed or replaced and do not meet the condition now";
const UNMATCHED_ROWS: &str = "chosen rows that stay, since they no longer meet the condition, perhaps because of the \
                              purge's own deletes";
const MAY_HAVE_LOST: &str = "a row that stays may have lost descendants, which go first if they fill a batch";

/// Its fields, flattened, are columns of `pgsweep.jobs`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    #[serde(flatten)]
    pub state: State,
    #[serde(flatten)]
    pub history: History,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", content = "pass", rename_all = "snake_case")]
pub enum State {
    /// Its next pass can begin.
    Ready(NextPass),
    /// Rows are being found and staged. Workers take the batches meanwhile.
    Crawling(Pass),
    /// The crawl is over, and batches remain.
    Deleting(Pass),
    /// A link has no rows left, and waits before it looks for late ones.
    Settling,
    /// Rows resist, or a guard holds them. It tries again after a back-off.
    Blocked(NextPass),
    Done,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// `install` gave the rule another definition.
    Redefined,
    PassBegan {
        at: Timestamp,
        settled: bool,
        clearance: Clearance,
    },
    CrawlEnded,
    /// Its staged rows may go: they are within the guard's limit, or approved.
    Cleared(Clearance),
    /// They are not, and its batches have been discarded.
    OverLimit(Count, String),
    /// They cannot be counted as they are, and its batches have been discarded.
    Recount(Scan),
    /// A person has agreed to what waits at the guard.
    Approved,
    /// The crawl that it shared with its pool's leader has left none of its rows.
    PoolFinished {
        at: Timestamp,
    },
    /// It has taken over the keys of another job that was waiting, which had this history.
    Merged(Box<History>),
    /// The crawl is over and its last batch is done.
    PassEnded {
        at: Timestamp,
        verdict: Verdict,
    },
}

/// How a pass is to begin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NextPass {
    pub scan: Scan,
    pub on_miss: OnMiss,
}

/// One crawl of all the job's rows, and what became of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pass {
    pub scan: Scan,
    pub on_miss: OnMiss,
    pub coverage: Coverage,
    /// It began after `settle`, and after the first crawl's writers had ended.
    pub settled: bool,
    pub table_pages: i64,
    pub clearance: Clearance,
    pub tally: Tally,
    /// For a rule that takes one pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// How a pass finds its rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scan {
    /// Its first step chooses.
    #[default]
    Undecided,
    /// It stages the expired partitions, and no rows.
    Partitions,
    /// One statement, and so one snapshot: by index, or over a small table.
    OneStatement,
    /// By index, a share of the keys at a time.
    ByKeys(KeyCursor),
    /// For `keep_newest`: a share of the groups at a time.
    ByGroups(GroupCursor),
    /// Every page, a slice at a time. There is no cursor until the first.
    ByPages(PagesBecause, Option<PageCursor>),
    /// One statement, for the rows that were written since this transaction and so may have escaped `ByPages`.
    MovedSince(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PagesBecause {
    /// No index would read fewer.
    Cheapest,
    /// The same, for the keys of the job's followers too.
    Pooled,
    /// One statement ran out of time.
    TimedOut,
}

/// What becomes of a row that is not at its staged address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnMiss {
    /// The next pass finds it.
    #[default]
    Leave,
    /// It is looked for, locked and changed in one transaction.
    Chase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    #[default]
    Whole,
    /// A statement stopped at its row bound, so there may be more.
    Partial,
}

/// What a job remembers from one pass to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    pub rows_done: i64,
    pub tables: ByTable,
    /// For the record of a purge's run.
    pub notes: Vec<String>,
    /// Passes since it was last blocked, less those that a bound cut short or that spent their time below a large row.
    pub passes: i64,
    /// How many times in a row it has been blocked.
    pub failures: i64,
    /// Why it was last blocked. It stays until a pass leaves nothing behind.
    #[serde(flatten)]
    pub obstacle: Option<Obstacle>,
    /// What waits, if that was for a guard.
    pub awaiting: Count,
    /// How many of a tree's sets of roots have resisted since then.
    pub blocked_keysets: i64,
    /// A restore's rows that PostgreSQL would not take back.
    pub refused: Vec<Address>,
    pub facts: BTreeSet<Fact>,
    /// Transactions that were writing to a link's table at its first crawl, and were still when last seen.
    pub writers: Option<Vec<String>>,
    pub pass_started_at: Option<Timestamp>,
    pub settle_from: Option<Timestamp>,
}

/// Something that a job has found out, and that outlasts a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// Some parents have come back, so keys are probed before a crawl.
    ParentsReturned,
    /// Some keys are of a type that their column has since lost.
    StaleKeys,
    /// Its first crawl was shared with other jobs.
    Pooled,
    /// Some row was too large for a batch, so descendants went ahead of it.
    DescendantsDeleted,
    /// Reading the table in one statement has run out of time.
    TimedOut,
    NoPartitionLeft,
    /// It could not look for the rows that moved behind its cursor.
    MovesUnchecked,
    /// Its rows were on most pages, and no pass has read those since.
    PagesToPrune,
    /// A command has asked for the purge again, and no whole pass has begun since.
    AskedAgain,
    /// It has left rows that it was meant to take, and cannot tell whether it may. Its notes say which.
    Incomplete,
}

/// The job after `event`. An event that does not apply to its state changes nothing.
pub fn transition(job: Job, event: Event) -> Job {
    let Job { state, mut history } = job;
    let state = match (state, event) {
        (_, Event::Redefined) => {
            history = History { rows_done: history.rows_done, tables: history.tables, ..History::default() };
            State::default()
        }
        (State::Ready(next) | State::Blocked(next), Event::PassBegan { at, settled, clearance }) => {
            history.begin_pass(next, at, settled, clearance)
        }
        (State::Settling, Event::PassBegan { at, settled: true, clearance }) => {
            history.begin_pass(NextPass::default(), at, true, clearance)
        }
        (State::Crawling(pass), Event::Cleared(clearance)) => State::Crawling(history.clear(pass, clearance)),
        (State::Deleting(pass), Event::Cleared(clearance)) => State::Deleting(history.clear(pass, clearance)),
        (State::Crawling(pass) | State::Deleting(pass), Event::OverLimit(count, cause)) => {
            history.await_approval(count, cause);
            State::Blocked(NextPass { on_miss: pass.on_miss, ..NextPass::default() })
        }
        (State::Crawling(pass) | State::Deleting(pass), Event::Recount(scan)) => {
            State::Ready(NextPass { scan, on_miss: pass.on_miss })
        }
        (State::Crawling(pass), Event::CrawlEnded) => State::Deleting(pass),
        (State::Deleting(pass), Event::PassEnded { at, verdict }) => {
            history.count_pass(&pass);
            if matches!(verdict, Verdict::Again(_)) && pass.left_nothing() {
                history.clear_obstacle();
            }
            history.follow(verdict, at)
        }
        (state, Event::Approved) if history.is_at_guard() => {
            history.clear_obstacle();
            if let State::Blocked(next) = state { State::Ready(next) } else { state }
        }
        (State::Ready(_), Event::PoolFinished { at }) => {
            history.facts.insert(Fact::Pooled);
            history.passes += 1;
            history.follow(Verdict::Settle, at)
        }
        (State::Ready(_), Event::Merged(other)) => State::Ready(history.merge(*other)),
        (State::Blocked(_), Event::Merged(other)) => State::Blocked(history.merge(*other)),
        (state, _) => state,
    };
    Job { state, history }
}

impl Default for State {
    fn default() -> Self {
        Self::Ready(NextPass::default())
    }
}

impl Pass {
    fn left_nothing(&self) -> bool {
        self.coverage == Coverage::Whole && !self.tally.left_rows() && self.tally.obstacle.is_none()
    }
}

impl Job {
    pub fn tell(&mut self, event: Event) {
        *self = transition(std::mem::take(self), event);
    }

    /// Adds what a finished batch did.
    pub fn collect(&mut self, mut tally: Tally) {
        let history = &mut self.history;
        history.rows_done += tally.changed;
        history.refused.append(&mut tally.refused);
        add_tables(&mut history.tables, &std::mem::take(&mut tally.tables));
        history.notes.extend(tally.dropped.drain(..).map(|name| format!("dropped partition {name}")));
        history.facts.extend((tally.spared > 0).then_some(Fact::ParentsReturned));
        history.facts.extend(tally.descendants_deleted.then_some(Fact::DescendantsDeleted));
        if let State::Crawling(pass) | State::Deleting(pass) = &mut self.state {
            pass.tally.add(tally);
        }
    }

    /// Whether it is blocked by something that is unlikely to pass by itself.
    pub fn is_stuck(&self) -> bool {
        let may_pass = |obstacle: &Obstacle| obstacle.hold == Hold::Lock && self.history.failures < LOCK_TRIES;
        matches!(self.state, State::Blocked(_)) && !self.history.obstacle.as_ref().is_some_and(may_pass)
    }

    /// How long it waits before its next step, when it has just been blocked.
    pub fn backoff(&self) -> Duration {
        let (State::Blocked(_), Some(obstacle)) = (&self.state, &self.history.obstacle) else { return Duration::ZERO };
        let (first, longest) = match obstacle.hold {
            Hold::Lock => (Duration::from_millis(500), Duration::from_secs(10)),
            Hold::Key | Hold::Error | Hold::Guard | Hold::Protected | Hold::Skipped => {
                (Duration::from_secs(5), Duration::from_secs(600))
            }
        };
        (first * (1 << (self.history.failures - 1).clamp(0, 10))).min(longest)
    }
}

impl History {
    pub fn knows(&self, fact: Fact) -> bool {
        self.facts.contains(&fact)
    }

    pub fn is_first_pass(&self) -> bool {
        self.passes == 0 && self.rows_done == 0 && self.failures == 0
    }

    pub fn note_spared_roots(&mut self, rows: i64) {
        let loss = if self.knows(Fact::DescendantsDeleted) { format!("; {MAY_HAVE_LOST}") } else { String::new() };
        self.notes.extend((rows > 0).then(|| format!("{SPARED_ROOTS}: {rows}{loss}")));
        self.facts.extend((rows > 0 && !loss.is_empty()).then_some(Fact::Incomplete));
    }

    pub fn note_unmatched_rows(&mut self, rows: i64) {
        self.notes.extend((rows > 0).then(|| format!("{UNMATCHED_ROWS}: {rows}")));
        self.facts.extend((rows > 0).then_some(Fact::Incomplete));
    }

    fn is_at_guard(&self) -> bool {
        self.obstacle.as_ref().is_some_and(|obstacle| obstacle.hold == Hold::Guard)
    }

    /// The counts add up. What either had found out about its own keys says nothing of the other's.
    fn merge(&mut self, other: Self) -> NextPass {
        self.rows_done += other.rows_done;
        add_tables(&mut self.tables, &other.tables);
        self.awaiting.rows += other.awaiting.rows;
        self.awaiting.own_rows += other.awaiting.own_rows;
        self.awaiting.is_exact &= other.awaiting.is_exact;
        self.facts.extend(other.facts);
        self.facts.retain(|&fact| fact == Fact::DescendantsDeleted);
        (self.passes, self.writers, self.settle_from) = (0, None, None);
        NextPass::default()
    }

    fn begin_pass(&mut self, next: NextPass, at: Timestamp, settled: bool, clearance: Clearance) -> State {
        self.pass_started_at = Some(at);
        if !matches!(next.scan, Scan::MovedSince(_)) {
            self.facts.remove(&Fact::AskedAgain);
        }
        State::Crawling(Pass { scan: next.scan, on_miss: next.on_miss, settled, clearance, ..Pass::default() })
    }

    fn clear(&mut self, pass: Pass, clearance: Clearance) -> Pass {
        if self.is_at_guard() {
            self.clear_obstacle();
        }
        Pass { clearance, ..pass }
    }

    fn await_approval(&mut self, count: Count, cause: String) {
        self.obstacle = Some(Obstacle { hold: Hold::Guard, cause });
        self.awaiting = count;
        self.failures += 1;
    }

    fn count_pass(&mut self, pass: &Pass) {
        match pass.scan {
            Scan::Partitions => return,
            Scan::ByPages(PagesBecause::Pooled, _) => self.facts.extend([Fact::Pooled]),
            Scan::ByPages(PagesBecause::TimedOut, _) => self.facts.extend([Fact::TimedOut]),
            _ => {}
        }
        self.passes += i64::from(pass.coverage == Coverage::Whole && !pass.tally.descendants_deleted);
    }

    fn follow(&mut self, verdict: Verdict, at: Timestamp) -> State {
        match verdict {
            Verdict::Done => State::Done,
            Verdict::Again(next) => State::Ready(next),
            Verdict::Confirm => {
                self.clear_obstacle();
                State::default()
            }
            Verdict::Settle => {
                self.clear_obstacle();
                self.settle_from.get_or_insert(at);
                State::Settling
            }
            Verdict::NextKeyset => {
                self.clear_obstacle();
                self.passes = 0;
                State::default()
            }
            Verdict::SkipKeyset(obstacle) => {
                self.obstacle = Some(obstacle);
                self.blocked_keysets += 1;
                self.passes = 0;
                State::default()
            }
            Verdict::Blocked(obstacle, next) => {
                self.block(obstacle);
                State::Blocked(next)
            }
        }
    }

    fn block(&mut self, mut obstacle: Obstacle) {
        if self.knows(Fact::DescendantsDeleted) {
            obstacle.cause = format!("{}; {MAY_HAVE_LOST}", obstacle.cause);
        }
        self.obstacle = Some(obstacle);
        self.failures += 1;
        self.passes = 0;
        self.blocked_keysets = 0;
    }

    fn clear_obstacle(&mut self) {
        self.obstacle = None;
        self.failures = 0;
    }
}
