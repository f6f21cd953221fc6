//! An application that never pauses. Each thread has its own rows, so any lock it waits for is pgsweep's or a fault's.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use fastrand::Rng;
use postgres::{Client, NoTls, SimpleQueryMessage};

use super::{CI, MAIN, Site, cascades, ledger, mail};
use crate::support::wait_until;

const CHILDREN: [(usize, &str); 3] = [(MAIN, "issues"), (CI, "pipelines"), (CI, "runners")];
const IDS_PER_THREAD: i64 = 1 << 40;

#[derive(Default)]
pub struct Experience {
    pub statements: u64,
    pub slowest: Duration,
    /// Errors that no crash explains.
    pub failures: Vec<String>,
    pub wrong_rows: i64,
}

impl Experience {
    pub fn merge(self, other: Self) -> Self {
        Self {
            statements: self.statements + other.statements,
            slowest: self.slowest.max(other.slowest),
            failures: [self.failures, other.failures].concat(),
            wrong_rows: self.wrong_rows + other.wrong_rows,
        }
    }
}

pub struct Application<'a> {
    sites: &'a [Site; 2],
    /// Each with its server's era when it was opened.
    connections: [Option<(Client, u64)>; 2],
    random: Rng,
    next_id: i64,
    alive: Vec<i64>,
    deleted: Vec<i64>,
    logs: Vec<i64>,
    experience: Experience,
}

impl<'a> Application<'a> {
    pub fn new(sites: &'a [Site; 2], number: u64, seed: u64) -> Self {
        Self {
            sites,
            connections: [None, None],
            random: Rng::with_seed(seed ^ ((number + 1) << 32)),
            next_id: 1 + number as i64 * IDS_PER_THREAD,
            alive: Vec::new(),
            deleted: Vec::new(),
            logs: Vec::new(),
            experience: Experience::default(),
        }
    }

    pub fn work_until(mut self, stop: &AtomicBool) -> Experience {
        while !stop.load(SeqCst) {
            match self.random.u8(0..22) {
                _ if self.alive.len() < 10 => self.create_project(),
                0..3 => self.create_project(),
                3..7 => self.delete_project(),
                7 => self.delete_project_during_an_insert(),
                8..10 => self.restore_project(),
                10..14 => self.move_children(),
                14..17 => self.touch_children(),
                17..19 => self.receive_mail(),
                _ => self.expire_and_revive_logs(),
            }
            std::thread::sleep(Duration::from_millis(self.random.u64(0..80)));
        }
        self.experience
    }

    fn create_project(&mut self) {
        let project = self.take_ids(1);
        self.admit(project);
    }

    fn admit(&mut self, project: i64) {
        self.run(MAIN, &format!("INSERT INTO projects VALUES ({project}) ON CONFLICT DO NOTHING"));
        for (site, table) in CHILDREN {
            let statement = self.new_children(table, project);
            self.run(site, &statement);
        }
        self.alive.push(project);
    }

    fn new_children(&mut self, table: &str, project: i64) -> String {
        let count = if self.random.u8(0..20) == 0 { 300 } else { self.random.i64(1..30) };
        let first = self.take_ids(count);
        let ids = format!("generate_series({first}, {first} + {count} - 1) id");
        let rows = ledger::insert(table, &format!("SELECT id, {project} FROM {ids}"));
        let builds = ledger::insert("builds", &format!("SELECT id * 2 + n, id FROM {ids}, generate_series(0, 1) n"));
        if table == "pipelines" { format!("{rows}; {builds}; {}", cascades::insert(&ids)) } else { rows }
    }

    /// Checks a project's rows while it still lives, since its delete would hide any that went too early.
    fn condemn(&mut self) -> i64 {
        let project = self.alive.swap_remove(self.random.usize(..self.alive.len()));
        for (site, table) in CHILDREN {
            self.experience.wrong_rows += self.run(site, &ledger::lost(table, &format!("= {project}")));
        }
        let pipelines = format!("IN (SELECT id FROM pipelines WHERE parent_id = {project})");
        for table in ["builds", "artifacts"] {
            self.experience.wrong_rows += self.run(CI, &ledger::lost(table, &pipelines));
        }
        self.deleted.push(project);
        project
    }

    fn delete_project(&mut self) {
        let project = self.condemn();
        self.run(MAIN, &format!("DELETE FROM projects WHERE id = {project}"));
    }

    fn delete_project_during_an_insert(&mut self) {
        let project = self.condemn();
        let insert = self.new_children("pipelines", project);
        // Not repeated after a crash: by then it would add children to a parent that is long gone.
        let began = self.attempt(CI, &format!("BEGIN; {insert}")).is_some();
        self.run(MAIN, &format!("DELETE FROM projects WHERE id = {project}"));
        if began {
            std::thread::sleep(Duration::from_millis(self.random.u64(0..600)));
            self.attempt(CI, "COMMIT");
        }
    }

    fn restore_project(&mut self) {
        let Some(project) = self.recently_deleted() else { return };
        self.deleted.retain(|&other| other != project);
        for (site, table) in CHILDREN {
            self.run(site, &format!("UPDATE {table}_ledger SET optional = true WHERE parent_id = {project}"));
        }
        self.run(CI, &cascades::excuse(project));
        self.admit(project);
    }

    /// Races the sweep for the children of a deleted project.
    fn move_children(&mut self) {
        let (Some(from), to) = (self.recently_deleted(), self.alive[self.random.usize(..self.alive.len())]) else {
            return;
        };
        let (site, table) = CHILDREN[self.random.usize(..CHILDREN.len())];
        self.run(CI, &cascades::excuse(from));
        self.run(site, &ledger::reparent(table, &format!("parent_id = {from} AND id % 3 = 0"), to));
    }

    /// Gives doomed rows new addresses, and builds another partition.
    fn touch_children(&mut self) {
        let Some(project) = self.recently_deleted() else { return };
        for (site, table) in CHILDREN {
            self.run(site, &format!("UPDATE {table} SET touched = touched + 1 WHERE parent_id = {project}"));
        }
        let pipelines = format!("ARRAY(SELECT id FROM pipelines_ledger WHERE parent_id = {project})");
        self.run(CI, &format!("UPDATE builds SET touched = touched + 1 WHERE parent_id = ANY ({pipelines})"));
    }

    fn expire_and_revive_logs(&mut self) {
        let first = self.take_ids(60);
        let rows = format!("SELECT id, id % 4 - 3 FROM generate_series({first}, {first} + 59) id");
        self.run(CI, &ledger::insert("logs", &rows));
        self.logs.push(first);
        let earlier = self.logs[self.random.usize(self.logs.len().saturating_sub(4)..self.logs.len())];
        self.run(CI, &ledger::reparent("logs", &format!("id BETWEEN {earlier} AND {earlier} + 15"), 1));
    }

    fn receive_mail(&mut self) {
        let first = self.take_ids(10);
        self.run(CI, &mail::insert(first));
    }

    fn recently_deleted(&mut self) -> Option<i64> {
        self.random.choice(&self.deleted[self.deleted.len().saturating_sub(3)..]).copied()
    }

    fn take_ids(&mut self, count: i64) -> i64 {
        self.next_id += count;
        self.next_id - count
    }

    /// Repeats a statement until it succeeds, and returns the number that it selects, if any.
    fn run(&mut self, site: usize, sql: &str) -> i64 {
        let mut number = None;
        wait_until(sql, || {
            number = self.attempt(site, sql);
            number.is_some()
        });
        number.unwrap()
    }

    fn attempt(&mut self, site: usize, sql: &str) -> Option<i64> {
        let Site { db, era, .. } = &self.sites[site];
        let (mut client, opened) = self.connections[site].take().or_else(|| {
            let opened = era.load(SeqCst);
            Some((Client::connect(&db.url().replacen("//owner:", "//app:", 1), NoTls).ok()?, opened))
        })?;
        let started = Instant::now();
        let reply = client.simple_query(sql);
        self.experience.statements += 1;
        self.experience.slowest = self.experience.slowest.max(started.elapsed());
        match reply {
            Ok(messages) => {
                self.connections[site] = Some((client, opened));
                let number = messages.iter().find_map(|message| match message {
                    SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
                    _ => None,
                });
                Some(number.unwrap_or(0))
            }
            Err(error) => {
                let crashed = opened % 2 == 1 || opened != era.load(SeqCst);
                if !(crashed && error.code().is_none_or(|code| code.code().starts_with("57P"))) {
                    self.experience.failures.push(format!("{sql}: {error:?}"));
                }
                None
            }
        }
    }
}
