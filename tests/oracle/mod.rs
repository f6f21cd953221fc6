//! pgsweep beside PostgreSQL's own foreign keys, on random input.
//! `PGSWEEP_SEEDS` sets the number of seeds, and `PGSWEEP_FIRST_SEED` the first.

mod case;
pub mod counts;
mod dump;
mod effects;
mod history;
pub mod lists;
mod migration;
mod options;
pub mod pace;
mod refusals;
pub mod rewrite;
pub mod schema;
mod survey;
mod sweep;
mod trial;
mod twin;

use std::ops::Range;

use history::World;
use parking_lot::Mutex;

use crate::support::setting;

/// A seed spends much of its time waiting for a tick.
const THREADS: usize = 4;

pub fn seeds(usual: u64) -> Range<u64> {
    let first = setting("PGSWEEP_FIRST_SEED", 0);
    first..first + setting("PGSWEEP_SEEDS", usual)
}

#[test]
fn links_agree_with_real_foreign_keys() {
    let seeds = Mutex::new(seeds(3));
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| std::iter::from_fn(|| seeds.lock().next()).for_each(compare_history));
        }
    });
}

fn compare_history(seed: u64) {
    let mut world = World::new(seed, true);
    if let Some(difference) = world.first_difference() {
        panic!("seed {seed}: {difference}");
    }
    world.assert_finished();
    assert!(world.cli.total("rows_done") > 0, "seed {seed} gave pgsweep nothing to do");
}

#[test]
#[cfg(debug_assertions)]
fn they_disagree_without_the_recheck() {
    assert!((0..10).any(|seed| World::new(seed, false).first_difference().is_some()));
}

#[test]
fn every_rule_agrees_with_the_native_cascade_on_random_schemas() {
    survey::run(seeds(60));
}

#[test]
fn holds_on_rows_in_a_circle_or_under_a_deep_precheck_agree_too() {
    for seed in [830, 920, 997] {
        survey::run(seed..seed + 1);
    }
}
