//! `docs/guarantees.md` and `scripts/test` cite tests by name.

#![cfg(debug_assertions)]

use std::process::Command;

fn tests(flags: &[&str]) -> Vec<String> {
    let listing = Command::new(std::env::current_exe().unwrap()).arg("--list").args(flags).output().unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    listing.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect()
}

#[test]
fn every_test_that_is_cited_exists_and_is_run() {
    let (all, ignored) = (tests(&[]), tests(&["--ignored"]));
    let cited: Vec<_> = include_str!("../docs/guarantees.md").split('`').filter(|span| span.contains("::")).collect();
    assert!(!cited.is_empty());
    for name in cited {
        assert!(all.iter().any(|test| test == name), "there is no test {name}");
        assert!(!ignored.iter().any(|test| test == name), "{name} is ignored");
    }
}

#[test]
fn every_module_that_is_listed_for_the_newest_server_has_tests() {
    let list = include_str!("../scripts/test").split_once("BY_VERSION=(").unwrap().1.split_once(')').unwrap().0;
    let all = tests(&[]);
    for module in list.split_whitespace() {
        assert!(all.iter().any(|test| test.starts_with(module)), "there is no test in {module}");
    }
}
