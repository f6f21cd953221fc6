//! The pgsweep processes, and what is done to them and their servers.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::Signal;
use postgres::error::SqlState;
use postgres::{Client, NoTls};

use super::migrations::Migrations;
use super::{CI, MAIN, Site, TIME_SHARES};
use crate::oracle::lists::{LITIGATION, SPARED};
use crate::oracle::rewrite::Rewrite;
use crate::support::{Cli, Process};

const PROCESSES: usize = 3;
/// Long enough for the server to cut off a frozen process's transaction.
const LONG_FREEZE: Duration = Duration::from_secs(12);
const SNAPSHOT_LIFE: Duration = Duration::from_secs(30);
const TABLES: [&[&str]; 2] = [&["projects", "issues"], &["pipelines", "runners", "builds_0", "builds_1", "logs"]];
const OWN_TABLES: &[&str] = &["pgsweep.deleted", "pgsweep.jobs", "pgsweep.batches"];
/// A `TRUNCATE` of a link's parent is a gap, so those are only altered.
const PARENTS: [(usize, &str); 2] = [(MAIN, "projects"), (CI, "pipelines")];
const RELOADED: [(usize, &str); 4] = [(MAIN, "issues"), (CI, "runners"), (CI, "builds"), (CI, "logs")];
/// Enough that both a crawl and its batch are likely to meet one.
const RELOADS_OF_A_LIST: usize = 25;

pub struct Fleet<'a> {
    cli: &'a Cli,
    sites: &'a [Site; 2],
    recheck: bool,
    random: Rng,
    /// Each with the time at which it thaws, if it is frozen.
    processes: Vec<(Process, Option<Instant>)>,
    snapshots: Vec<(Client, Instant)>,
    migrations: Migrations,
    counts: BTreeMap<&'static str, u64>,
}

impl<'a> Fleet<'a> {
    pub fn start(cli: &'a Cli, sites: &'a [Site; 2], seed: u64, recheck: bool) -> Self {
        let mut fleet = Self {
            cli,
            sites,
            recheck,
            random: Rng::with_seed(seed),
            processes: Vec::new(),
            snapshots: Vec::new(),
            migrations: Migrations::default(),
            counts: BTreeMap::new(),
        };
        fleet.processes = (0..PROCESSES).map(|_| (fleet.spawn(), None)).collect();
        fleet
    }

    /// Deals one fault. A try that finds no target does not count.
    pub fn strike(&mut self) {
        let name = loop {
            std::thread::sleep(Duration::from_millis(self.random.u64(0..300)));
            self.release(Instant::now());
            let (process, site) = (self.random.usize(..PROCESSES), self.random.usize(..2));
            let dealt = match self.random.u8(0..165) {
                0..25 => self.kill(process),
                25..53 => self.freeze(process),
                53..80 => self.terminate_backends(site),
                80..84 => self.crash(site),
                84..97 => self.vacuum_full(site),
                97..100 => self.hold_snapshot(site),
                100..115 => self.rewrite_table(),
                115..130 => self.reload_list(),
                _ => self.migrations.run_one(&mut self.connect(CI), &mut self.random),
            };
            if let Some(name) = dealt {
                break name;
            }
        };
        *self.counts.entry(name).or_default() += 1;
    }

    pub fn relent(&mut self) {
        self.release(Instant::now() + SNAPSHOT_LIFE);
    }

    /// Stops the processes, and returns the number of faults of each kind.
    pub fn finish(self) -> BTreeMap<&'static str, u64> {
        for (process, _) in self.processes {
            process.terminate().exits(0);
        }
        self.counts
    }

    fn spawn(&mut self) -> Process {
        let config = format!("{}.yml", self.random.usize(..TIME_SHARES.len()));
        let skip = (!self.recheck).then_some(("PGSWEEP_FAIL_SKIP_RECHECK", "1"));
        Process::start(self.cli.command(["run", "--config", &config]).envs(skip))
    }

    fn release(&mut self, now: Instant) {
        self.snapshots.retain(|(_, until)| *until > now);
        for (process, thaws) in &mut self.processes {
            assert!(process.is_running(), "a process gave up:\n{}", process.log());
            if thaws.take_if(|thaws| *thaws <= now).is_some() {
                process.signal(Signal::SIGCONT);
            }
        }
    }

    fn kill(&mut self, index: usize) -> Option<&'static str> {
        if self.processes[index].1.is_some() {
            return None;
        }
        self.processes[index].0.signal(Signal::SIGKILL);
        let successor = self.spawn();
        std::mem::replace(&mut self.processes[index].0, successor).finish();
        Some("kill -9")
    }

    fn freeze(&mut self, index: usize) -> Option<&'static str> {
        let (process, thaws @ None) = &mut self.processes[index] else { return None };
        let time = if self.random.u8(0..40) == 0 { LONG_FREEZE } else { Duration::from_millis(self.random.u64(..800)) };
        process.signal(Signal::SIGSTOP);
        *thaws = Some(Instant::now() + time);
        Some("SIGSTOP")
    }

    /// Those inside a transaction go first.
    fn terminate_backends(&mut self, site: usize) -> Option<&'static str> {
        let ended = self.sites[site].cluster.admin("postgres").count(&format!(
            "(SELECT pid FROM pg_stat_activity WHERE usename = 'owner' AND application_name LIKE 'pgsweep%'
              ORDER BY xact_start LIMIT {}) victims WHERE pg_terminate_backend(pid)",
            self.random.u8(1..5)
        ));
        (ended > 0).then_some("terminated backends")
    }

    fn crash(&self, site: usize) -> Option<&'static str> {
        let Site { cluster, era, .. } = &self.sites[site];
        era.fetch_add(1, SeqCst);
        cluster.server().stop_immediately().unwrap();
        cluster.server().restart().unwrap();
        era.fetch_add(1, SeqCst);
        Some("database crash")
    }

    fn vacuum_full(&mut self, site: usize) -> Option<&'static str> {
        let table = self.random.choice([TABLES[site], OWN_TABLES].concat())?;
        let mut client = self.connect(site);
        client.batch_execute("SET lock_timeout = '300ms'").unwrap();
        match client.batch_execute(&format!("VACUUM FULL {table}")) {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => None,
            result => result.map(|()| Some("VACUUM FULL")).unwrap(),
        }
    }

    fn rewrite_table(&mut self) -> Option<&'static str> {
        if self.random.bool() {
            let (site, table) = self.random.choice(PARENTS)?;
            self.rewrite(site, &Rewrite::Alter(table.into()), 1).map(|()| "rewritten parent")
        } else {
            let (site, table) = self.random.choice(RELOADED)?;
            self.rewrite(site, &Rewrite::Reload(vec![table.into()]), 1).map(|()| "reloaded child")
        }
    }

    fn reload_list(&mut self) -> Option<&'static str> {
        let list = self.random.choice([SPARED, LITIGATION])?;
        self.rewrite(CI, &Rewrite::Reload(vec![list.into()]), RELOADS_OF_A_LIST).map(|()| "reloaded list")
    }

    /// Each transaction lingers, so that a statement comes to wait for it. `None` if the table was busy.
    fn rewrite(&self, site: usize, rewrite: &Rewrite, times: usize) -> Option<()> {
        let mut client = self.connect(site);
        let sql = format!("SET LOCAL lock_timeout = '300ms'; {} SELECT pg_sleep(0.02)", rewrite.sql());
        (0..times).try_for_each(|_| match client.batch_execute(&sql) {
            Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => None,
            result => result.map(Some).unwrap(),
        })
    }

    fn hold_snapshot(&mut self, site: usize) -> Option<&'static str> {
        let mut client = self.connect(site);
        client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()").unwrap();
        self.snapshots.push((client, Instant::now() + SNAPSHOT_LIFE));
        Some("held snapshot")
    }

    fn connect(&self, site: usize) -> Client {
        Client::connect(&self.sites[site].db.url(), NoTls).unwrap()
    }
}
