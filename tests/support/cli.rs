//! The binary, in a directory of its own with a `pgsweep.yml`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{Db, PASSWORD, assert_mentions, wait_until};

/// What a config gets unless it sets the key itself, so that no test waits for a clock or yields to the others.
const QUICK: [(&str, &str); 4] =
    [("settle", "0s"), ("crawl", "{every: 50ms}"), ("delete", "{every: 50ms}"), ("throttle", "{time_share: off}")];

/// Time limits, in seconds, past which the product takes another path. A slow machine must not decide which is tested.
const LENGTHENED: [(&str, u64); 2] = [("LOOK", 30), ("HOLD_COUNT", 30)];

pub struct Cli {
    directory: TempDir,
    databases: Vec<(String, String)>,
    limits: Mutex<BTreeMap<&'static str, u64>>,
}

impl Cli {
    /// For a config whose only database is `main`.
    pub fn new(db: &Db, config: &str) -> Self {
        Self::across(&[("main", db)], config)
    }

    pub fn across(databases: &[(&str, &Db)], config: &str) -> Self {
        let databases = databases.iter().map(|(name, db)| (name.to_string(), db.url())).collect();
        let cli = Self { directory: TempDir::new().unwrap(), databases, limits: Mutex::new(LENGTHENED.into()) };
        cli.configure(config);
        cli
    }

    /// Replaces the config. `databases` and quick timings are added below it, so its line numbers hold.
    pub fn configure(&self, config: &str) {
        self.configure_with(config, &QUICK);
    }

    /// Replaces the config, and leaves the timings and time limits as a user has them.
    pub fn configure_with_defaults(&self, config: &str) {
        self.limits.lock().clear();
        self.configure_with(config, &[]);
    }

    fn configure_with(&self, config: &str, timings: &[(&str, &str)]) {
        let databases: Vec<_> = self.databases.iter().map(|(name, url)| format!("{name}: {{url: '{url}'}}")).collect();
        let databases = format!("{{{}}}", databases.join(", "));
        let mut text = format!("{config}\n");
        for (key, value) in [("databases", databases.as_str())].into_iter().chain(timings.iter().copied()) {
            if !config.lines().any(|line| line.starts_with(&format!("{key}:"))) {
                text += &format!("{key}: {value}\n");
            }
        }
        self.write("pgsweep.yml", text);
    }

    /// Changes a fixed time limit for the commands that start from now on. Each is a call of `failpoint::limit`.
    pub fn set_limit(&self, name: &'static str, seconds: u64) {
        self.limits.lock().insert(name, seconds);
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Blind to the connection settings of whoever runs the tests.
    pub fn command(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pgsweep"));
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        command.env_remove("DATABASE_URL").env("HOME", self.directory.path());
        for (name, seconds) in self.limits.lock().iter() {
            command.env(format!("PGSWEEP_FAIL_LIMIT_{name}"), seconds.to_string());
        }
        command.current_dir(&self.directory).args(arguments);
        command
    }

    /// Starts it in the background. `line` is split at spaces.
    pub fn spawn(&self, line: &str) -> Process {
        Process::start(&mut self.command(line.split_whitespace()))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Output {
        self.spawn(line).finish()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Output {
        self.run(line).exits(0)
    }

    /// For arguments that hold spaces.
    #[track_caller]
    pub fn with(&self, arguments: &[&str]) -> Output {
        Process::start(&mut self.command(arguments)).finish()
    }

    /// Does all the work that is due, and expects nothing to be blocked.
    #[track_caller]
    pub fn drain(&self) {
        self.ok("run --until-idle");
    }

    /// Crawls only, so that the test can act between the two stages.
    #[track_caller]
    pub fn stage(&self) {
        self.ok("run --only crawl --until-idle");
        assert!(self.total("staged_batches") > 0, "nothing was staged: {}", self.status());
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        let output = self.run("status --json");
        let status = output.json();
        output.exits(if status["healthy"] == true { 0 } else { 3 });
        status
    }

    /// One rule's entry in `status`.
    #[track_caller]
    pub fn rule(&self, name: &str) -> Value {
        let status = self.status();
        let rule = status["rules"].as_array().unwrap().iter().find(|rule| rule["name"] == name);
        rule.unwrap_or_else(|| panic!("no rule {name} in {status}")).clone()
    }

    /// A `status` counter, summed over the rules.
    #[track_caller]
    pub fn total(&self, counter: &str) -> i64 {
        sum(&self.status(), counter)
    }

    /// Whether `status` is healthy and shows nothing pending.
    #[track_caller]
    pub fn is_idle(&self) -> bool {
        let status = self.status();
        let jobs = ["crawling_jobs", "deleting_jobs", "delayed_jobs", "settling_jobs", "blocked_jobs"];
        let mut pending = jobs.iter().chain(&["waiting_keys", "staged_batches"]);
        status["healthy"] == true && pending.all(|counter| sum(&status, counter) == 0)
    }

    #[track_caller]
    pub fn assert_idle(&self) {
        assert!(self.is_idle(), "{:#}", self.status());
    }

    #[track_caller]
    pub fn assert_unhealthy(&self, words: &[&str]) {
        let status = self.status();
        assert_eq!(status["healthy"], false, "{status:#}");
        assert_mentions(&status["problems"].to_string(), words);
    }
}

fn sum(status: &Value, counter: &str) -> i64 {
    status["rules"].as_array().unwrap().iter().map(|rule| rule[counter].as_i64().unwrap()).sum()
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        // Files, because a full pipe would stall a process that nobody reads.
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id().try_into().unwrap()), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn printed(&self) -> String {
        std::fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    /// Waits for the exit. Whatever the test is about, a panic or a printed password fails it.
    #[track_caller]
    pub fn finish(self) -> Output {
        let output = self.finish_despite_panics();
        assert!(!output.stderr.contains("panicked"), "{output}");
        output
    }

    #[track_caller]
    pub fn finish_despite_panics(mut self) -> Output {
        wait_until("pgsweep exits", || !self.is_running());
        let stdout = std::fs::read_to_string(&self.stdout).unwrap();
        let output = Output { code: self.child.wait().unwrap().code(), stdout, stderr: self.log() };
        assert!(!output.text().contains(PASSWORD), "{output}");
        output
    }

    #[track_caller]
    pub fn terminate(self) -> Output {
        self.signal(Signal::SIGTERM);
        self.finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() && self.is_running() {
            eprintln!("a running pgsweep had logged:\n{}", self.log());
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Output {
    /// `None` after death by a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        assert_mentions(&self.text(), words);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("stdout is not JSON: {error}\n{self}"))
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "exit {:?}\n--- stdout\n{}\n--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}
