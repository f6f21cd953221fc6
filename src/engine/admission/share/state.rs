//! What one process knows about its time share in one database.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::control::{Control, Reason, UNLIMITED};
use super::debt::Debt;
use super::load::OwnWork;
use crate::config::TimeShare;
use crate::config::units::thousands;

/// In seconds of work beyond the least share. Up to that, `auto` does not even look at the load.
const UNWATCHED_WORK: f64 = 0.02;
/// After a break this short, the share starts from where it was.
const CONTROL_MEMORY: Duration = Duration::from_secs(30);
/// The cost of a row is an average over about this many seconds of its rule's work.
const COST_MEMORY: f64 = 2.0;
const COST_KEPT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct State {
    pub debt: Debt,
    /// The same, had the share always been the least one. It tells a little work from a lot.
    debt_at_least: Debt,
    /// Seconds of work that other processes have not been told of.
    pub unreported: f64,
    pub own: OwnWork,
    pub watch: Watch,
    costs: BTreeMap<String, Cost>,
}

/// Whether `auto` is following the load.
#[derive(Clone, Copy, Default)]
pub enum Watch {
    #[default]
    Never,
    Running(Control),
    Stopped {
        last: Control,
        at: Instant,
    },
}

struct Cost {
    seconds: f64,
    rows: f64,
    at: Instant,
}

impl State {
    /// `None` if there is no limit now.
    pub fn share(&self, setting: TimeShare) -> Option<f64> {
        match (setting, self.watch) {
            (TimeShare::Fixed(share), _) => Some(share),
            (TimeShare::Auto { .. }, Watch::Running(control)) if control.share < UNLIMITED => Some(control.share),
            (TimeShare::Auto { .. } | TimeShare::Off, _) => None,
        }
    }

    /// Returns whether it has just begun, and so needs a sampler.
    pub fn begin_watching(&mut self, least: f64) -> bool {
        let control = match self.watch {
            Watch::Running(_) => return false,
            _ if self.debt_at_least.at(Instant::now(), least) < UNWATCHED_WORK => return false,
            Watch::Stopped { last, at } if at.elapsed() < CONTROL_MEMORY => last,
            Watch::Stopped { .. } | Watch::Never => Control::start(least),
        };
        self.watch = Watch::Running(control);
        true
    }

    /// Whether the last work is long enough ago that even the least share has made up for it.
    pub fn has_rested(&self, least: f64, time: Duration) -> bool {
        let then = Instant::now().checked_sub(time);
        self.own.turns_begun == self.own.turns_ended
            && then.is_some_and(|then| self.debt_at_least.at(then, least) <= 0.0)
    }

    pub fn charge(&mut self, setting: TimeShare, work: f64) {
        let now = Instant::now();
        self.own.seconds += work;
        if let Some(share) = self.share(setting) {
            self.debt = self.debt.with(work, now, share);
            self.unreported += work;
        }
        if let TimeShare::Auto { least } = setting {
            // Capped, so that the watch ends soon after work that ran with no limit.
            let seconds = self.debt_at_least.with(work, now, least).at(now, least);
            self.debt_at_least = Debt::of(seconds.min(work + 2.0 * UNWATCHED_WORK), now);
        }
    }

    pub fn note_cost(&mut self, rule: &str, seconds: f64, rows: i64) {
        let at = Instant::now();
        let cost = self.costs.entry(rule.to_owned()).or_insert(Cost { seconds: 0.0, rows: 0.0, at });
        let kept = (-seconds / COST_MEMORY).exp();
        *cost = Cost { seconds: cost.seconds * kept + seconds, rows: cost.rows * kept + rows as f64, at };
    }

    /// By rule: the seconds of work for each changed row, its crawl included.
    pub fn row_costs(&mut self) -> BTreeMap<String, f64> {
        self.costs.retain(|_, cost| cost.at.elapsed() < COST_KEPT);
        let measured = self.costs.iter().filter(|(_, cost)| cost.rows >= 1.0);
        measured.map(|(rule, cost)| (rule.clone(), cost.seconds / cost.rows)).collect()
    }

    pub fn reason(&self, setting: TimeShare) -> String {
        let reason = match (setting, self.watch) {
            (TimeShare::Fixed(_), _) => return AS_CONFIGURED.into(),
            (_, Watch::Running(control)) => control.reason,
            (_, Watch::Never | Watch::Stopped { .. }) => Reason::Quiet,
        };
        match reason {
            Reason::Starting => "the server's load is being measured".into(),
            Reason::Quiet => "the server has become quiet, and the share is rising".into(),
            Reason::Load { sessions, rate } => format!(
                "the application keeps {sessions:.1} sessions busy, with about {} transactions a second",
                thousands(rate as i64)
            ),
            Reason::Slowdown(part) => {
                format!("the application is busy, and at most {:.0}% slower while pgsweep works", (part * 100.0).ceil())
            }
        }
    }
}

pub const AS_CONFIGURED: &str = "`time_share` says so";
