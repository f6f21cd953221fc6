//! What every test needs: databases, the binary, and a way to wait.

mod cli;
mod database;
mod family;
mod servers;

use std::time::{Duration, Instant};

pub use cli::{Cli, Output, Process};
pub use database::{Cluster, Db, PASSWORD, Session};
pub use family::{CHILDREN, Family, LINK, PARENTS, RULE, link};
pub use servers::{Bouncer, Standby, succeed};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    let mut pause = Duration::from_millis(2);
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(pause);
        pause = (pause * 5 / 4).min(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "expected {word:?} in:\n{text}");
    }
}
