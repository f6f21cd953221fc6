//! One random history, applied to a database with real foreign keys and to a pair with links.

use fastrand::Rng;

use super::pace::Pace;
use crate::support::{Cli, Db, Process, wait_until};

const STEPS: usize = 150;
/// Each table and its parent. The first two are in `main`, and the others in `ci`.
const TABLES: [(&str, &str); 5] =
    [("teams", ""), ("projects", "teams"), ("pipelines", "projects"), ("runners", "projects"), ("builds", "pipelines")];
const MAIN: &str = "
    CREATE TABLE teams (id int PRIMARY KEY, parent_id int, part int);
    CREATE TABLE projects (id int PRIMARY KEY, parent_id int, part int) PARTITION BY RANGE (id);
    CREATE TABLE projects_0 PARTITION OF projects FOR VALUES FROM (0) TO (100000);";
const CI: &str = "
    CREATE TABLE pipelines (id int PRIMARY KEY, parent_id int, part int);
    CREATE INDEX ON pipelines (parent_id);
    CREATE TABLE runners (id int, parent_id int, part int);
    CREATE TABLE builds (id int, parent_id int, part int) PARTITION BY LIST (part);
    CREATE INDEX ON builds (parent_id);
    CREATE TABLE builds_0 PARTITION OF builds FOR VALUES IN (0);";

pub struct World {
    oracle: Db,
    pair: [Db; 2],
    pub cli: Cli,
    pace: Pace,
    recheck: bool,
    random: Rng,
    next_id: i32,
    build_partitions: Vec<i32>,
    /// Deleted rows whose children pgsweep may not have reached, and those that it has.
    unswept: Vec<(usize, String)>,
    swept: Vec<(usize, String)>,
}

impl World {
    pub fn new(seed: u64, recheck: bool) -> Self {
        let (oracle, pair) = (Db::new(&format!("{MAIN} {CI}")), [Db::new(MAIN), Db::new(CI)]);
        let mut config = String::from("delete: {batch_size: 7}\nloose_foreign_keys:\n");
        for (child, parent) in &TABLES[1..] {
            let (real, loose) = if *child == "runners" { ("SET NULL", "nullify") } else { ("CASCADE", "delete") };
            oracle
                .run(&format!("ALTER TABLE {child} ADD FOREIGN KEY (parent_id) REFERENCES {parent} ON DELETE {real}"));
            config += &format!("  {child}: [{{table: {parent}, column: parent_id, on_delete: async_{loose}}}]\n");
        }
        let cli = Cli::across(&[("main", &pair[0]), ("ci", &pair[1])], &config);
        let (mut random, unswept, swept) = (Rng::with_seed(seed), Vec::new(), Vec::new());
        let pace = Pace::draw(&mut random);
        pace.apply(&cli);
        cli.ok("install");
        Self { oracle, pair, cli, pace, recheck, random, next_id: 1, build_partitions: vec![0], unswept, swept }
    }

    fn loose(&self, table: usize) -> &Db {
        &self.pair[usize::from(table >= 2)]
    }

    fn both(&self, table: usize, sql: &str) {
        self.oracle.run(sql);
        self.loose(table).run(sql);
    }

    fn pgsweep(&self, line: &str) {
        let skip = (!self.recheck).then_some(("PGSWEEP_FAIL_SKIP_RECHECK", "1"));
        Process::start(self.cli.command(line.split(' ')).envs(skip)).finish().exits(0);
    }

    /// The application knows only the rows that real keys would have left.
    fn pick(&mut self, from: &str) -> Option<String> {
        self.random.choice(self.oracle.rows(&format!("SELECT id FROM {from} ORDER BY id")))
    }

    fn pick_parent(&mut self, table: usize) -> Option<String> {
        if table == 0 { Some("NULL".into()) } else { self.pick(TABLES[table].1) }
    }

    fn insert(&mut self, table: usize, id: Option<String>) -> Option<()> {
        let (parent, part) = (self.pick_parent(table)?, *self.random.choice(&self.build_partitions)?);
        let (first, count) = (self.next_id, self.random.i32(1..2 + 4 * table as i32));
        self.next_id += count;
        let ids = id.unwrap_or_else(|| format!("generate_series({first}, {first} + {count} - 1)"));
        self.both(table, &format!("INSERT INTO {} SELECT {ids}, {parent}, {part}", TABLES[table].0));
        Some(())
    }

    /// `None` if there was no row to do it to.
    fn step(&mut self) -> Option<()> {
        let table = self.random.usize(..TABLES.len());
        let (name, parent_name) = TABLES[table];
        let kind = self.random.u8(0..24);
        if kind < 11 {
            return self.insert(table, None);
        }
        let id = self.pick(name)?;
        let delete = format!("DELETE FROM {name} WHERE id = {id}");
        match kind {
            11..14 => {
                let leaf = self.oracle.text(&format!("SELECT tableoid::regclass FROM {name} WHERE id = {id}"));
                let target = if self.random.bool() { &leaf } else { name };
                self.both(table, &format!("DELETE FROM {target} WHERE id = {id}"));
                self.unswept.push((table, id));
            }
            14 => self.both(table, &format!("BEGIN; {delete}; ROLLBACK")),
            15 => self.both(table, &format!("BEGIN; SAVEPOINT s; {delete}; ROLLBACK TO s; COMMIT")),
            16 | 17 => {
                let (parent, part) = (self.pick_parent(table)?, *self.random.choice(&self.build_partitions)?);
                self.both(table, &format!("UPDATE {name} SET parent_id = {parent}, part = {part} WHERE id = {id}"));
            }
            // A documented difference: a parent that is back before its batch keeps its children.
            18 => {
                let row = self.loose(table).text(&format!("{delete} RETURNING id, parent_id, part"));
                self.pgsweep("run --only crawl --until-idle");
                self.loose(table).run(&format!("INSERT INTO {name} VALUES ({})", row.replace(':', ",")));
            }
            // Another: a child can be moved after its parent's delete, where a real key needs it moved before.
            19 if table > 0 => {
                let old =
                    self.pick(&format!("{parent_name} WHERE id = (SELECT parent_id FROM {name} WHERE id = {id})"))?;
                let new = self.pick(&format!("{parent_name} WHERE id <> {old}"))?;
                let above = TABLES.iter().position(|other| other.0 == parent_name)?;
                let delete = format!("DELETE FROM {parent_name} WHERE id = {old}");
                let rescue = format!("UPDATE {name} SET parent_id = {new} WHERE id = {id}");
                self.oracle.run(&format!("{rescue}; {delete}"));
                self.loose(above).run(&delete);
                self.pgsweep("run --only crawl --until-idle");
                self.loose(table).run(&rescue);
                self.unswept.push((above, old));
            }
            20 | 21 => {
                let (table, id) = self.swept.pop()?;
                self.insert(table, Some(id))?;
            }
            _ => self.change_partitions(),
        }
        Some(())
    }

    fn change_partitions(&mut self) {
        let start = (self.next_id / 100_000 + 1) * 100_000;
        self.next_id = start;
        let range = format!("FOR VALUES FROM ({start}) TO ({start} + 100000)");
        self.both(1, &format!("CREATE TABLE projects_{start} PARTITION OF projects {range}"));
        let attach = format!(
            "CREATE TABLE builds_{start} (part int, parent_id int, id int);
             ALTER TABLE builds ATTACH PARTITION builds_{start} FOR VALUES IN ({start})"
        );
        self.both(4, &attach);
        self.build_partitions.push(start);
        if self.build_partitions.len() > 3 {
            let old = self.build_partitions.remove(0);
            let removal = if self.random.bool() { "DROP TABLE" } else { "ALTER TABLE builds DETACH PARTITION" };
            self.both(4, &format!("{removal} builds_{old}"));
        }
    }

    /// Sweeps, and describes the first table that then differs.
    fn difference(&mut self) -> Option<String> {
        self.pgsweep("run --until-idle");
        self.swept.append(&mut self.unswept);
        TABLES.iter().enumerate().find_map(|(table, (name, _))| {
            let query = format!("SELECT id, parent_id, part FROM {name} ORDER BY id");
            let (real, loose) = (self.oracle.text(&query), self.loose(table).text(&query));
            (real != loose).then(|| format!("{name} with real keys:\n{real}\nwith links:\n{loose}"))
        })
    }

    /// Nothing is left to do, but to wait out the default `settle`.
    pub fn assert_finished(&self) {
        if self.pace.settle.is_some() {
            return wait_until("the links have settled", || {
                self.cli.drain();
                self.cli.is_idle()
            });
        }
        let status = self.cli.status();
        let is_resting = |rule: &serde_json::Value| rule["state"] == "idle" || rule["state"] == "settling";
        assert!(status["healthy"] == true && status["rules"].as_array().unwrap().iter().all(is_resting), "{status:#}");
    }

    pub fn first_difference(&mut self) -> Option<String> {
        (1..=STEPS).find_map(|step| {
            self.step();
            if step % 30 == 0 { self.difference() } else { None }
        })
    }
}
