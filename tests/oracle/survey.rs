//! Judges a range of seeds, and reports every one that fails.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;

use super::THREADS;
use super::case::Case;
use super::trial::{Bench, Verdict};

/// Nothing vacuums the catalogs, so they get slow.
const CASES_PER_BENCH: usize = 50;

pub fn run(seeds: Range<u64>) {
    let seeds = Mutex::new(seeds);
    let mut verdicts: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|_| scope.spawn(|| judge_all(&seeds))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    verdicts.sort_by_key(|(seed, _)| *seed);
    report(&verdicts);
}

fn judge_all(seeds: &Mutex<Range<u64>>) -> Vec<(u64, Verdict)> {
    let mut verdicts = Vec::new();
    let mut kept = None;
    for seed in std::iter::from_fn(|| seeds.lock().next()) {
        let mut bench = kept.take().unwrap_or_else(Bench::new);
        let Ok(verdict) = catch_unwind(AssertUnwindSafe(|| bench.judge(&Case::draw(seed)))) else {
            eprintln!("that panic was at seed {seed}");
            verdicts.push((seed, Verdict::Differs("a panic, shown above\n".into())));
            continue;
        };
        verdicts.push((seed, verdict));
        kept = (verdicts.len() % CASES_PER_BENCH != 0).then_some(bench);
    }
    verdicts
}

fn report(verdicts: &[(u64, Verdict)]) {
    let mut failures = Vec::new();
    let mut refusing = 0;
    let mut skipped = 0;
    for (seed, verdict) in verdicts {
        match verdict {
            Verdict::Agrees { with_refusal } => refusing += usize::from(*with_refusal),
            Verdict::DependsOnOrder => skipped += 1,
            Verdict::Differs(breach) => {
                println!("seed {seed} [{}] {}", Case::draw(*seed).outline(), breach.lines().next().unwrap());
                failures.push((*seed, breach));
            }
        }
    }
    let (all, failed) = (verdicts.len(), failures.len());
    println!("{all} seeds: {failed} fail, {skipped} depend on order, {refusing} agree on a refusal");
    if let Some((seed, breach)) = failures.first() {
        let replay = format!("PGSWEEP_FIRST_SEED={seed} PGSWEEP_SEEDS=1 cargo test on_random_schemas");
        panic!("seed {seed}: {breach}{}--- replay\n{replay}", Case::draw(*seed));
    }
    assert!(skipped <= 1 + all / 4, "too few seeds were compared to prove anything");
}
