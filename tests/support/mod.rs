//! What every test needs: databases, the binary, and a way to wait.

mod cli;
mod database;
mod family;
mod obstacles;
mod servers;

use std::cell::Cell;
use std::time::{Duration, Instant};

pub use cli::{Cli, Output, Process};
pub use database::{Cluster, Db, PASSWORD, Session};
pub use family::{CHILDREN, Family, LINK, PARENTS, RULE, link};
pub use obstacles::{Frozen, GATE, GATED_KEY, Gate};
pub use servers::{Bouncer, Standby, succeed};

thread_local! {
    /// Only a failing test waits this long.
    static PATIENCE: Cell<Duration> = const { Cell::new(Duration::from_secs(60)) };
}

/// For a test with so many rows that one command can take minutes on a busy machine.
pub fn allow_more_time() {
    PATIENCE.set(Duration::from_secs(600));
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    let mut pause = Duration::from_millis(2);
    loop {
        let asked = Instant::now();
        if condition() {
            return;
        }
        assert!(started.elapsed() < PATIENCE.get(), "gave up waiting until {what}");
        // A costly question, such as `status`, would otherwise take a core from the work that it waits for.
        std::thread::sleep(asked.elapsed().clamp(pause, Duration::from_millis(250)));
        pause = (pause * 5 / 4).min(Duration::from_millis(50));
    }
}

/// A number from the environment, for a longer run than the usual one.
pub fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "expected {word:?} in:\n{text}");
    }
}
