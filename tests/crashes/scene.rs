//! Aborts a command at each of its commits, and lets it recover. A traced run lists the commits.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;

use fastrand::Rng;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::*;

const RESET: &str = "DROP SCHEMA IF EXISTS pgsweep, public CASCADE; CREATE SCHEMA public;";
const SESSIONS: &str = "pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'pgsweep%'";

pub const DRAIN: &str = "run --until-idle";

pub struct Scene {
    pub main: Db,
    pub ci: Db,
    pub cli: Cli,
    /// How many second and later visits to a commit are drawn, beside the first visit to each.
    pub later_visits: usize,
    /// Of a run that does not crash.
    pub exit_code: i32,
}

impl Scene {
    pub fn new(config: &str) -> Self {
        let (main, ci) = (Db::new(""), Db::new(""));
        let later_visits = setting("PGSWEEP_LATER_CRASHES", 2) as usize;
        Self { cli: Cli::across(&[("main", &main), ("ci", &ci)], config), main, ci, later_visits, exit_code: 0 }
    }

    pub fn reset(&self, main: &str, ci: &str) {
        self.main.run(&format!("{RESET} {main}"));
        self.ci.run(&format!("{RESET} {ci}"));
    }

    pub fn install(&self, main: &str, ci: &str) {
        self.reset(main, ci);
        self.cli.ok("install");
    }

    /// Crashes `command` just before a commit, and its second run just after it. A third run has to finish.
    pub fn crash_everywhere(&self, command: &str, prepare: impl Fn(), verify: impl Fn()) {
        self.for_each_commit(command, &prepare, &verify, |commit| {
            prepare();
            let has_crashed = self.crash(command, "before", commit);
            if has_crashed && self.crash(command, "after", commit) {
                self.run_again(command);
            }
            verify();
            self.settle();
            has_crashed
        });
    }

    /// For a command that stores a request of this kind. Once it has, a plain `run` has to finish it too.
    pub fn crash_request(&self, kind: &str, command: &str, prepare: impl Fn(), verify: impl Fn()) {
        self.crash_everywhere(command, &prepare, &verify);
        let finished_by_workers = Cell::new(0);
        self.for_each_commit(command, &prepare, &verify, |commit| {
            prepare();
            let before = (self.main.contents(), self.ci.contents());
            let has_crashed = self.crash(command, "after", commit);
            let is_submitted = !self.runs(kind).is_empty() && !self.has_half_stored_request();
            let mut workers = self.cli.command(["run", "--until-idle"]);
            Process::start(workers.env("PGSWEEP_FAIL_LIMIT_ATTENDED", "0")).finish().exits(0);
            if !is_submitted && before == (self.main.contents(), self.ci.contents()) {
                self.run_again(command);
            } else if has_crashed {
                finished_by_workers.update(|count| count + 1);
            }
            verify();
            self.settle();
            has_crashed
        });
        assert!(finished_by_workers.get() > 0);
    }

    /// `trial` returns whether it reached the commit.
    pub fn for_each_commit(&self, command: &str, prepare: impl Fn(), verify: impl Fn(), trial: impl Fn(&str) -> bool) {
        prepare();
        let (mut commits, mut later): (Vec<_>, Vec<_>) =
            self.trace(command).into_iter().partition(|commit| commit.ends_with("#1"));
        verify();
        let firsts = commits.len();
        Rng::with_seed(seed()).shuffle(&mut later);
        commits.extend(later.into_iter().take(self.later_visits));
        let missed: Vec<_> = commits.iter().filter(|commit| !trial(commit)).collect();
        // The workers race, so no two runs make quite the same commits.
        let missed_firsts = missed.iter().filter(|commit| commit.ends_with("#1")).count();
        assert!(missed_firsts * 4 < firsts, "of {commits:?}, these were not reached again: {missed:?}");
    }

    fn trace(&self, command: &str) -> Vec<String> {
        self.cli.write("trace", "");
        let mut traced = self.cli.command(command.split(' '));
        Process::start(traced.env("PGSWEEP_FAIL_TRACE", "trace")).finish().exits(self.exit_code);
        let trace = std::fs::read_to_string(self.cli.path("trace")).unwrap();
        trace.lines().filter_map(|point| point.strip_prefix("after ")).map(str::to_owned).collect()
    }

    /// False if the command finished without reaching that point.
    pub fn crash(&self, command: &str, side: &str, commit: &str) -> bool {
        println!("crashing {side} {commit}");
        let mut doomed = self.cli.command(command.split(' '));
        let output = doomed.env("PGSWEEP_FAIL_AT", format!("{side} {commit}")).output().unwrap();
        if output.status.signal() != Some(Signal::SIGABRT as i32) {
            let code = self.expected_code(&String::from_utf8_lossy(&output.stderr));
            assert_eq!(output.status.code(), Some(code), "{output:?}");
            return false;
        }
        self.main.wait_until_empty(SESSIONS);
        self.ci.wait_until_empty(SESSIONS);
        true
    }

    pub fn run_again(&self, command: &str) {
        let output = self.cli.run(command);
        let code = self.expected_code(&output.stderr);
        output.exits(code);
    }

    /// A command that crashed earlier may have done all the work.
    fn expected_code(&self, log: &str) -> i32 {
        if log.contains("nothing to restore") { 3 } else { self.exit_code }
    }

    /// A command does not wait for its links' jobs to settle.
    fn settle(&self) {
        if !self.cli.is_idle() {
            assert!(self.cli.total("settling_jobs") > 0, "{:#}", self.cli.status());
            wait_until("the jobs have settled", || {
                self.cli.drain();
                self.cli.is_idle()
            });
        }
    }

    /// A request is stored in its home last, and exists only from then on.
    fn has_half_stored_request(&self) -> bool {
        let home = |db: &Db| match db.count("pg_namespace WHERE nspname = 'pgsweep'") {
            0 => String::new(),
            _ => db.text("SELECT databases[1] FROM pgsweep.requests"),
        };
        matches!((&*home(&self.main), &*home(&self.ci)), ("ci", "") | ("", "main"))
    }

    fn runs(&self, kind: &str) -> Vec<Value> {
        let history = self.cli.ok("history --json").json();
        history["runs"].as_array().unwrap().iter().filter(|run| run["kind"] == kind).cloned().collect()
    }

    /// What `history` adds up to for this kind of run, as in `children:8 parents:2`. Each run must be done.
    #[track_caller]
    pub fn counted(&self, kind: &str, change: &str) -> String {
        let mut sums = BTreeMap::new();
        let runs = self.runs(kind);
        for run in &runs {
            assert_eq!(run["outcome"], "done", "{runs:#?}");
            for table in run["tables"].as_array().unwrap() {
                *sums.entry(table["table"].as_str().unwrap()).or_insert(0) += table[change].as_i64().unwrap();
            }
        }
        sums.iter().map(|(table, rows)| format!("{table}:{rows}")).collect::<Vec<_>>().join(" ")
    }
}

pub fn seed() -> u64 {
    setting("PGSWEEP_FIRST_SEED", 0)
}
