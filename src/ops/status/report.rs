//! What `status` reports.

use jiff::Timestamp;
use serde::Serialize;

use crate::engine::Brake;
use crate::ops::approve::Held;
use crate::ops::tables::TableChange;
use crate::store::runs::PastRun;

/// The state of all work, as the databases know it. It is the same from any process.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether `problems` is empty.
    pub healthy: bool,
    /// What needs a person.
    pub problems: Vec<Problem>,
    /// One entry per rule and shard.
    pub rules: Vec<RuleStatus>,
    /// Every configured brake in every database, holding or not.
    pub brakes: Vec<Brake>,
    /// The disk space of pgsweep's own tables, by database.
    pub staging_bytes: std::collections::BTreeMap<String, i64>,
    /// The disk space of the rows that `undo` keeps, by database.
    pub kept_bytes: std::collections::BTreeMap<String, i64>,
    /// Captured keys that no link takes.
    pub unlinked: Vec<Unlinked>,
    /// The legal holds that are in force.
    pub holds: Vec<HoldStatus>,
}

/// One legal hold in one database.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HoldStatus {
    /// The hold's name.
    pub name: String,
    /// Where its rows are.
    pub database: String,
    /// The table that it is on.
    pub table: String,
    /// Its `where`.
    pub condition: String,
    /// The rows that it protects, unless they could not be counted quickly.
    pub rows: Option<i64>,
    /// Otherwise there are at least so many.
    pub exact: bool,
}

/// One rule in one database.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RuleStatus {
    /// The rule's name.
    pub name: String,
    /// `link` or `purge`; for a request that has not ended, also `tree`, `fix` or `restore`.
    pub kind: String,
    /// Where its rows are.
    pub database: String,
    /// The most pressing of `paused`, `awaiting_approval`, `blocked`, `braked`, `held`, `working`,
    /// `waiting`, `delayed`, `protected`, `settling` and `idle`.
    pub state: String,
    /// The stages that are paused.
    pub paused: Vec<String>,
    #[serde(skip)]
    pub(super) waits: Waits,
    /// Deleted parents whose children may remain, whether still queued or in a job.
    pub waiting_keys: i64,
    /// Whether `waiting_keys` is an estimate, because the queue is very long.
    pub estimated: bool,
    /// The age of the oldest pending work.
    pub oldest_seconds: Option<f64>,
    /// Jobs that wait for `delay` to pass.
    pub delayed_jobs: i64,
    /// Jobs that stage 1 has yet to finish.
    pub crawling_jobs: i64,
    /// Jobs that wait only for stage 2.
    pub deleting_jobs: i64,
    /// Jobs that wait for their last crawl.
    pub settling_jobs: i64,
    /// Jobs with rows that resist.
    pub blocked_jobs: i64,
    /// Jobs that wait at the rule's guard.
    pub awaiting_jobs: i64,
    /// What those would change.
    pub awaiting_approval: Option<Held>,
    /// Jobs that have only rows left which a legal hold keeps.
    pub protected_jobs: i64,
    /// Which holds those are, in words.
    pub protections: Vec<String>,
    /// Batches that wait for stage 2.
    pub staged_batches: i64,
    /// The rows in them.
    pub staged_rows: i64,
    /// Rows deleted or updated since the rule was installed.
    pub rows_done: i64,
    /// The same by table, with the rows of real cascades.
    pub tables: Vec<TableChange>,
    /// Jobs finished since then.
    pub jobs_done: i64,
    /// Why jobs are blocked, in the server's words.
    pub causes: Vec<String>,
    /// The blocked purge that this one waits for.
    pub held_by: Option<String>,
    /// The purge's last runs, newest first.
    pub runs: Vec<PastRun>,
    /// The cutoff of the purge's last complete run, or with no `older_than` its start.
    pub applied_until: Option<Timestamp>,
    /// When the purge's next slot begins.
    pub next_run: Option<Timestamp>,
    /// The rows that the purge's present run has changed.
    pub run_rows: Option<i64>,
    /// About how long that run has to go, at its rate so far.
    pub seconds_left: Option<f64>,
    /// By how much the purge's present run, or else its last one, has outlasted its `every`.
    pub overrun_seconds: Option<f64>,
}

/// Deleted keys that are kept for a link to come.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Unlinked {
    /// The parent's database.
    pub database: String,
    /// The parent.
    pub table: String,
    /// How many keys wait.
    pub keys: i64,
}

/// One reason why the status is unhealthy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// What sort it is.
    pub kind: ProblemKind,
    /// The database that it is in, if it is in one.
    pub database: Option<String>,
    /// The rule that it is about, if it is about one.
    pub rule: Option<String>,
    /// The cause and the fix, in full.
    pub message: String,
}

/// The sorts of [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ProblemKind {
    /// A database cannot be read.
    Unreachable,
    /// A rule fails `check`, or is not installed.
    Broken,
    /// A trigger is missing or disabled.
    Trigger,
    /// Deletes may have gone unseen.
    Gap,
    /// Rows resist.
    Blocked,
    /// A purge waits for one that is blocked.
    Held,
    /// Work has been due for `stall_after`, and nothing has served it.
    Stalled,
    /// A brake holds work, and will not let go by itself.
    Brake,
    /// Work waits for approval.
    Guard,
}

impl Status {
    /// A failure to read is itself a status, an unhealthy one.
    #[cfg(feature = "cli")]
    pub(crate) fn unreadable(message: String) -> Self {
        let mut status = Self::default();
        status.complain(ProblemKind::Unreachable, None, None, message);
        status
    }

    pub(super) fn complain(&mut self, kind: ProblemKind, database: Option<&str>, rule: Option<&str>, message: String) {
        self.problems.push(Problem {
            kind,
            database: database.map(str::to_owned),
            rule: rule.map(str::to_owned),
            message,
        });
    }
}

impl RuleStatus {
    /// No purge of a config has a colon in its name.
    #[cfg(feature = "cli")]
    pub(crate) fn is_request(&self) -> bool {
        self.kind != "link" && self.name.contains(':')
    }

    pub(super) fn add_waiting(&mut self, keys: i64, oldest_seconds: f64) {
        self.waiting_keys += keys;
        self.oldest_seconds = Some(self.oldest_seconds.map_or(oldest_seconds, |known| known.max(oldest_seconds)));
    }

    pub(super) fn summary(&self, delay_seconds: f64, braked: bool) -> &'static str {
        match self {
            _ if !self.paused.is_empty() => "paused",
            Self { awaiting_jobs: 1.., .. } => "awaiting_approval",
            Self { blocked_jobs: 1.., .. } => "blocked",
            _ if (1..=self.waits.interrupted_jobs).contains(&(self.crawling_jobs + self.deleting_jobs)) => "paused",
            _ if braked && self.crawling_jobs + self.deleting_jobs > 0 => "braked",
            _ if self.crawling_jobs + self.deleting_jobs > 0 => "working",
            Self { held_by: Some(_), .. } => "held",
            Self { waiting_keys: 1.., oldest_seconds, .. } if *oldest_seconds >= Some(delay_seconds) => "waiting",
            Self { waiting_keys: 1.., .. } => "delayed",
            Self { protected_jobs: 1.., .. } => "protected",
            Self { settling_jobs: 1.., .. } => "settling",
            _ => "idle",
        }
    }
}

/// For one rule. Times are in seconds.
#[derive(Clone, Debug, Default)]
pub struct Waits {
    /// How long the crawl stage has had something to do.
    pub crawl_due: Option<f64>,
    /// Since it last did anything.
    pub crawl_served: Option<f64>,
    /// How long batches have gone without any being worked on.
    pub delete_idle: Option<f64>,
    /// They wait for their request to be resumed.
    pub interrupted_jobs: i64,
}

impl Waits {
    pub fn crawl_has_been_due(&mut self, seconds: f64) {
        self.crawl_due = Some(self.crawl_due.map_or(seconds, |known| known.max(seconds)));
    }
}
