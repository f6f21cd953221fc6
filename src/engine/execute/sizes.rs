//! How many rows to take so that a batch lasts about `batch_time`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::engine::scan::step_size;
use crate::plan::Rule;

/// Small, because nothing is known yet about triggers and cascades.
const FIRST: f64 = 100.0;
const FIRST_FANOUT: f64 = 10.0;
/// Against rows that have more below them than the last ones had.
const HEADROOM: f64 = 1.15;
/// In seconds.
const LONGEST_CASCADE: f64 = 1.0;
const FASTEST_GROWTH: f64 = 10.0;
/// In `batch_time`s. Twice as much still fits a statement's time bound.
const LARGEST_FIXED_COST: f64 = 9.0;
/// For so long, it is taken as known which leaves have much TOAST data.
const TOAST_MEMORY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct BatchSizes(Mutex<HashMap<(String, String), Size>>);

impl BatchSizes {
    /// With an `interval`, the size is part of the pace, and stays.
    pub fn get(&self, rule: &Rule) -> i64 {
        if rule.interval.is_some() {
            return rule.batch_size;
        }
        self.with(rule, |size| size.rows as i64).clamp(1, rule.batch_size)
    }

    /// For a turn that is shorter than a batch. What each statement costs anyway must not shrink it to nothing.
    pub fn rows_within(&self, rule: &Rule, turn: Option<Duration>) -> i64 {
        let Some(turn) = turn.filter(|_| rule.interval.is_none() && !rule.has_fixed_cost) else { return i64::MAX };
        let fitting = |size: &mut Size| (size.last_rows * turn.div_duration_f64(size.last_took)).max(size.rows / 20.0);
        (self.with(rule, fitting) as i64).max(1)
    }

    pub fn observe(&self, rule: &Rule, rows: i64, took: Duration, target: Duration) {
        self.with(rule, |size| {
            size.last_took = took;
            size.last_rows = rows as f64;
            size.observe(rows as f64, took.as_secs_f64(), target.as_secs_f64(), rule.batch_size as f64)
        });
    }

    pub fn last_took(&self, rule: &Rule) -> Duration {
        self.with(rule, |size| size.last_took)
    }

    /// The most rows that one row's cascade may have and still go in one transaction.
    pub fn max_cascade_rows(&self, rule: &Rule) -> i64 {
        self.with(rule, |size| (LONGEST_CASCADE / size.slow_row.max(1e-9)) as i64).clamp(1, rule.batch_size)
    }

    /// How many rows of one level of the rule's cascade are likely to make `most` rows in all.
    pub fn roots_per_batch(&self, rule: &Rule, level: usize, most: i64) -> i64 {
        let fanout = self.with(rule, |size| size.fanouts.get(&level).copied()).unwrap_or(FIRST_FANOUT);
        ((most as f64 / if fanout > 1.0 { fanout * HEADROOM } else { 1.0 }) as i64).max(1)
    }

    pub fn observe_fanout(&self, rule: &Rule, level: usize, rows_per_root: f64) {
        self.with(rule, |size| size.fanouts.insert(level, rows_per_root));
    }

    pub fn toasted_leaves(&self, rule: &Rule) -> Option<Arc<BTreeSet<i64>>> {
        let (noted_at, leaves) = self.with(rule, |size| size.toasted_leaves.clone())?;
        (noted_at.elapsed() < TOAST_MEMORY).then_some(leaves)
    }

    pub fn note_toasted_leaves(&self, rule: &Rule, leaves: Arc<BTreeSet<i64>>) {
        self.with(rule, |size| size.toasted_leaves = Some((Instant::now(), leaves)));
    }

    fn with<T>(&self, rule: &Rule, action: impl FnOnce(&mut Size) -> T) -> T {
        action(self.0.lock().entry((rule.database.clone(), rule.name.clone())).or_insert(Size::NEW))
    }
}

struct Size {
    rows: f64,
    /// The rows and seconds of the batch that began the current run of slow ones.
    first_slow: Option<(f64, f64)>,
    /// Seconds that a statement takes however few rows it has.
    fixed_cost: f64,
    /// Seconds per row of the last batch, if it was slow.
    slow_row: f64,
    last_took: Duration,
    last_rows: f64,
    /// By level of the rule's cascade: the rows that go with one of its rows.
    fanouts: BTreeMap<usize, f64>,
    toasted_leaves: Option<(Instant, Arc<BTreeSet<i64>>)>,
}

impl Size {
    const NEW: Self = Self {
        rows: FIRST,
        first_slow: None,
        fixed_cost: 0.0,
        slow_row: 0.0,
        last_took: Duration::ZERO,
        last_rows: FIRST,
        fanouts: BTreeMap::new(),
        toasted_leaves: None,
    };

    fn observe(&mut self, rows: f64, took: f64, target: f64, ceiling: f64) {
        self.fixed_cost *= 0.98;
        self.slow_row = if took > target { took / rows } else { 0.0 };
        if took <= target.max(2.0 * self.fixed_cost) {
            self.first_slow = None;
        } else if let (slow_rows, slow_took) = *self.first_slow.get_or_insert((rows, took))
            && rows <= slow_rows / 2.0
            && took > slow_took * 0.8
            && took < LARGEST_FIXED_COST * target
        {
            // Fewer rows did not help, so shrinking further would only repeat the fixed cost.
            self.fixed_cost = took;
        }
        let fitting = step_size::fitting(rows, took, target.max(2.0 * self.fixed_cost), FASTEST_GROWTH);
        // A short batch that was quick says nothing against the present size.
        self.rows = if fitting > rows { fitting.max(self.rows) } else { fitting }.clamp(1.0, ceiling);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settles_at(seconds: impl Fn(f64) -> f64) -> f64 {
        let mut size = Size::NEW;
        for _ in 0..30 {
            size.observe(size.rows, seconds(size.rows), 0.1, 10_000.0);
        }
        size.rows.round()
    }

    #[test]
    fn the_size_follows_the_time_per_row() {
        assert_eq!(settles_at(|rows| rows * 1e-6), 10_000.0);
        assert_eq!(settles_at(|rows| rows * 0.005), 20.0);
    }

    #[test]
    fn a_fixed_cost_does_not_shrink_batches_to_nothing() {
        assert!(settles_at(|rows| 0.15 + rows * 1e-6) > 1000.0);
        assert!(settles_at(|rows| 0.7 + rows * 1e-6) > 1000.0);
    }
}
