//! Work that rest has not yet made up for. Pure. `store::time_share` keeps the same sum for all processes.

use std::time::{Duration, Instant};

/// In seconds of work: what may be done ahead of the share, so that a late wake-up loses no time.
pub const CREDIT: f64 = 0.005;
/// One statement that hung must not stop all work for long afterwards.
pub const LONGEST_REST: f64 = 60.0;

#[derive(Clone, Copy)]
pub struct Debt {
    /// Seconds of work.
    seconds: f64,
    at: Instant,
}

impl Default for Debt {
    fn default() -> Self {
        Self::of(0.0, Instant::now())
    }
}

impl Debt {
    pub fn of(seconds: f64, at: Instant) -> Self {
        Self { seconds, at }
    }

    /// Each second of the clock makes up for `share` seconds of work.
    pub fn at(self, now: Instant, share: f64) -> f64 {
        (self.seconds - now.saturating_duration_since(self.at).as_secs_f64() * share).max(-CREDIT)
    }

    /// After `work` seconds that have just ended. The clock ran during them too.
    pub fn with(self, work: f64, now: Instant, share: f64) -> Self {
        let before = self.seconds - now.saturating_duration_since(self.at).as_secs_f64() * share;
        let seconds = before.max(-CREDIT - work * share.min(1.0)) + work;
        Self { seconds: seconds.min(LONGEST_REST * share), at: now }
    }

    pub fn rest(self, now: Instant, share: f64) -> Duration {
        Duration::try_from_secs_f64((self.at(now, share) / share).min(LONGEST_REST)).unwrap_or_default()
    }
}

#[test]
fn work_and_rest_add_up_to_the_share_however_long_the_turns() {
    for (share, turn) in [(0.05, 0.01), (0.25, 0.5), (0.9, 0.1)] {
        let start = Instant::now();
        let mut now = start;
        let mut debt = Debt::of(0.0, now);
        for _ in 0..100 {
            now += Duration::from_secs_f64(turn);
            debt = debt.with(turn, now, share);
            now += debt.rest(now, share);
        }
        let worked = 100.0 * turn / (now - start).as_secs_f64();
        assert!((worked / share - 1.0).abs() < 0.01, "{worked} for {share}");
    }
}

#[test]
fn idle_time_earns_no_burst() {
    let start = Instant::now();
    let later = start + Duration::from_secs(3600);
    let rest = Debt::of(0.0, start).with(1.0, later, 0.1).rest(later, 0.1);
    assert!((8.9..=9.0).contains(&rest.as_secs_f64()), "{rest:?}");
}
