//! `docs/guarantees.md` cites tests by name.

#![cfg(debug_assertions)]

use std::process::Command;

#[test]
fn every_test_that_is_cited_exists() {
    let listing = Command::new(std::env::current_exe().unwrap()).arg("--list").output().unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    let cited: Vec<_> = include_str!("../docs/guarantees.md").split('`').filter(|span| span.contains("::")).collect();
    assert!(!cited.is_empty());
    for name in cited {
        assert!(listing.lines().any(|line| line.strip_suffix(": test") == Some(name)), "there is no test {name}");
    }
}
