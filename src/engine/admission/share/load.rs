//! Samples what the application is doing on the whole server. It needs no privilege.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::control::{Observation, Traffic};
use crate::error::Result;
use crate::pg::activity::{self, Sample};
use crate::pg::{Database, before_exit};

/// Between samples: before the first decision, while the application is seen, and while it is not.
const FIRST_PERIOD: Duration = Duration::from_millis(4);
const BUSY_PERIOD: Duration = Duration::from_millis(20);
const IDLE_PERIOD: Duration = Duration::from_millis(100);
/// With thousands of sessions a sample is costly, and gets one part in so many of the time.
const COST_TO_PERIOD: u32 = 30;
const SAMPLES_PER_DECISION: f64 = 6.0;
/// Sessions report their commits about once a second.
const COMMITS_EVERY: Duration = Duration::from_secs(2);
/// A transaction that is open for longer, and is not known to run, is taken to be idle.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(1);
/// One turn takes about this many transaction ids, its savepoints included.
const XIDS_PER_TURN: f64 = 4.0;
const PATIENCE: Duration = Duration::from_secs(2);

/// What this process has done since it started.
#[derive(Clone, Copy, Default)]
pub struct OwnWork {
    pub turns_begun: u64,
    pub turns_ended: u64,
    pub seconds: f64,
}

pub struct Sampler {
    database: Database,
    previous: Option<Previous>,
    /// When each open transaction was first seen.
    open_since: HashMap<String, Instant>,
    commits: Option<(Instant, i64)>,
    commit_rate: f64,
    period: Duration,
    quickest: Duration,
}

#[derive(Clone, Copy)]
struct Previous {
    at: Instant,
    next_xid: i64,
    own: OwnWork,
}

impl Sampler {
    pub fn new(database: Database) -> Self {
        Self {
            database,
            previous: None,
            open_since: HashMap::new(),
            commits: None,
            commit_rate: 0.0,
            period: FIRST_PERIOD,
            quickest: Duration::MAX,
        }
    }

    /// Takes enough samples for one decision.
    pub async fn observe(&mut self, own_work: impl Fn() -> OwnWork) -> Result<Observation> {
        let mut seen = Observation::default();
        while seen.all().samples < SAMPLES_PER_DECISION {
            let sample = before_exit(self.sample()).await?;
            self.add(sample, own_work(), &mut seen);
            if seen.all().sessions > 0.0 {
                self.period = self.period.min(BUSY_PERIOD);
            }
            let affordable = self.quickest.saturating_sub(self.database.round_trip()) * COST_TO_PERIOD;
            let period = if self.period == FIRST_PERIOD { FIRST_PERIOD } else { self.period.max(affordable) };
            // At uneven times, or the samples could fall in step with the application or with the turns.
            tokio::time::sleep(period.mul_f64(0.5 + fastrand::f64())).await;
        }
        self.period = if seen.all().sessions > 0.0 { BUSY_PERIOD } else { IDLE_PERIOD };
        Ok(Observation { commit_rate: self.commit_rate, ..seen })
    }

    async fn sample(&mut self) -> Result<Sample> {
        let counts_commits = self.commits.is_none_or(|(at, _)| at.elapsed() >= COMMITS_EVERY);
        // On PostgreSQL 14 the counts take a while, and the first decision should not.
        let counts_commits = counts_commits && self.period != FIRST_PERIOD;
        let session = self.database.session(PATIENCE).await?;
        let started = Instant::now();
        let sample = activity::sample(&session, counts_commits).await?;
        self.quickest = self.quickest.min(started.elapsed());
        if let Some(commits) = sample.commits
            && let Some((at, before)) = self.commits.replace((Instant::now(), commits))
        {
            self.commit_rate = (commits - before).max(0) as f64 / at.elapsed().as_secs_f64();
        }
        Ok(sample)
    }

    fn add(&mut self, sample: Sample, own: OwnWork, seen: &mut Observation) {
        let sessions = sample.running as f64 + self.count_recent(sample.open) as f64;
        let now = Previous { at: Instant::now(), next_xid: sample.next_xid, own };
        let Some(previous) = self.previous.replace(now) else { return };
        let own_xids = own.turns_ended.saturating_sub(previous.own.turns_ended) as f64 * XIDS_PER_TURN;
        let writes = ((now.next_xid - previous.next_xid) as f64 - own_xids).max(0.0);
        let has_worked = sample.pgsweep_works || own.turns_begun > previous.own.turns_ended;
        let traffic = if has_worked { &mut seen.working } else { &mut seen.resting };
        *traffic = traffic
            .plus(1.0, Traffic { samples: 1.0, seconds: (now.at - previous.at).as_secs_f64(), sessions, writes });
        seen.work += own.seconds - previous.own.seconds;
    }

    fn count_recent(&mut self, open: Vec<String>) -> usize {
        let with_start = |transaction: String| {
            let since = self.open_since.get(&transaction).copied().unwrap_or_else(Instant::now);
            (transaction, since)
        };
        self.open_since = open.into_iter().map(with_start).collect();
        self.open_since.values().filter(|since| since.elapsed() < LONGEST_TRANSACTION).count()
    }
}
