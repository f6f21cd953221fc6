//! The exit code of each command, and the documented fields of its `--json` report.

use serde_json::Value;

use super::Program;
use super::pins::Facts;
use crate::support::*;

/// A child and a log resist. The purge `marks` waits for the one that takes the logs.
const TABLES: &str = "
    CREATE TABLE strangers (id int PRIMARY KEY); INSERT INTO strangers VALUES (1);
    CREATE TABLE logs AS SELECT generate_series(1, 8) AS id;
    CREATE TABLE tenants (id int PRIMARY KEY); INSERT INTO tenants VALUES (1), (2);
    CREATE TABLE projects (id int, tenant_id int REFERENCES tenants); INSERT INTO projects VALUES (1, 1), (2, 2)";
const PURGES: &str = "
track: [strangers]
throttle: {rows_per_second: 1000000}
purges:
  first: {table: logs, where: id = 1, every: 1d}
  rest: {table: logs, where: id > 4, every: 1d}
  marks: {table: logs, where: id = 2, after: rest}";

/// Not installed yet.
pub fn scene() -> (Db, Cli) {
    let db = Db::new(&format!("{PARENTS} {CHILDREN} {TABLES}; DROP INDEX children_parent_id_idx"));
    db.before_delete("children", "IF OLD.id = 1 THEN RAISE 'legal hold'; END IF");
    db.before_delete("logs", "IF OLD.id = 8 THEN RAISE 'legal hold'; END IF");
    let cli = Cli::new(&db, &format!("{LINK}{PURGES}"));
    (db, cli)
}

/// Leaves a purge part of the way through, since only then has it an estimate.
pub fn start_a_slow_purge(db: &Db, program: &Program) -> Process {
    let purge = program.spawn("purge --table logs --where id<5 --batch-size 1 --interval 1h --json");
    db.wait_until_empty("logs WHERE id = 2");
    purge
}

struct Tour<'a> {
    program: Program<'a>,
    facts: Facts,
}

impl<'a> Tour<'a> {
    fn new(cli: &'a Cli) -> Self {
        Self { program: Program::to_record(cli), facts: Facts::default() }
    }

    /// For a report whose fields are not documented.
    #[track_caller]
    fn json(&self, line: &str, code: i32) -> Value {
        self.program.run(&format!("{line} --json")).exits(code).json()
    }

    /// Runs a command, and notes the fields of its report under `name`.
    #[track_caller]
    fn report(&mut self, name: &str, line: &str, code: i32) -> Value {
        let report = self.json(line, code);
        self.facts.add_fields(name, &report);
        report
    }
}

#[test]
fn setting_up() {
    let (_db, cli) = scene();
    let tour = Tour::new(&cli);
    tour.json("check", 0);
    tour.json("explain --analyze", 0);
    tour.json("install --sql", 0);
    tour.json("install", 0);
    tour.json("untrack strangers --sql", 0);
    tour.json("untrack strangers", 0);
    cli.configure(LINK);
    tour.json("install", 0);
    tour.json("uninstall --sql", 0);
    tour.json("uninstall", 0);
    cli.configure(&LINK.replace("parent_id", "missing"));
    assert_eq!(tour.json("check", 2)["findings"][0]["severity"], "error");
}

#[test]
fn running_and_steering() {
    let (db, cli) = scene();
    let mut tour = Tour::new(&cli);
    tour.program.ok("install");
    tour.report("status", "status", 0);
    db.run("DELETE FROM parents WHERE id = 1; DELETE FROM strangers");
    assert_eq!(tour.report("run", "run --until-idle", 3)["problems"][0]["kind"], "blocked");
    let purge = start_a_slow_purge(&db, &tour.program);
    tour.json("pause children", 0);
    tour.report("status", "status", 3);
    tour.report("status-key", "status --key parents=1", 3);
    tour.report("status-key", "status --key parents=2", 0);
    assert_eq!(purge.terminate().exits(1).json()["ending"], "interrupted");
    tour.json("resume", 0);
    tour.json("retry", 0);
    tour.json("cancel", 0);
    tour.report("orphans", "orphans", 3);
    tour.report("orphans-fix", "orphans --fix --yes", 3);
    db.run("DROP TRIGGER hook ON children");
    tour.program.ok("retry");
    tour.report("orphans-fix", "orphans --fix --yes", 0);
    tour.report("orphans", "orphans", 0);
    tour.facts.assert_include("running_and_steering");
}

#[test]
fn purges_and_tree_deletes() {
    let (db, cli) = scene();
    cli.configure("purges: {old: {table: logs, where: id = 2}}");
    let mut tour = Tour::new(&cli);
    // Only a purge of the config has its runs in `status` once they have ended.
    tour.program.run("purge old").exits(0);
    tour.json("purge --table logs --where id=1 --interval 1s --dry-run", 0);
    assert_eq!(tour.report("purge", "purge --table logs --where id=1 --interval 1ms", 0)["ending"], "done");
    assert_eq!(tour.report("purge", "purge --table logs --where id=8", 3)["ending"], "blocked");
    tour.report("delete-dry-run", "delete tenants --where id=1 --dry-run", 0);
    tour.report("delete-refused", "delete tenants --where id=1 --yes", 3);
    assert_eq!(tour.report("delete", "delete tenants --where id=1 --follow all --yes", 0)["ending"], "done");
    db.before_delete("projects", "RAISE 'legal hold'");
    tour.program.run("delete tenants --where id=2 --follow all --yes").exits(3);
    tour.report("status", "status", 3);
    tour.facts.assert_include("purges_and_tree_deletes");
}

#[test]
fn adoption() {
    let key = "ALTER TABLE children ADD FOREIGN KEY (parent_id) REFERENCES parents ON DELETE CASCADE";
    let db = Db::new(&format!("{PARENTS} {CHILDREN} {key}"));
    let cli = Cli::new(&db, LINK);
    let tour = Tour::new(&cli);
    tour.json(&format!("init --config first.yml --url {}", db.url()), 0);
    tour.json("loosen children --sql", 0);
    tour.json("loosen children --yes", 0);
    tour.json("tighten children --sql", 0);
    tour.json("tighten children --yes", 0);
}

#[test]
fn the_demo() {
    let cli = Cli::across(&[], "");
    allow_more_time();
    assert_eq!(Tour::new(&cli).json("demo", 0)["verified"], true);
}

#[test]
fn a_mistake_exits_2_and_a_failure_exits_1() {
    let (db, cli) = scene();
    let program = Program::to_record(&cli);
    for mistake in [
        "no-such-command",
        "status --no-such-flag",
        "check --config missing.yml",
        "run --until-idle",
        "purge no_such_purge",
        "purge --table logs --where no_such_column",
        "delete tenants --where id=1 --follow all",
    ] {
        program.run(mistake).exits(2);
    }
    db.allow_connections(false);
    for command in ["check", "install", "run --until-idle", "purge first", "orphans", "pause", "status"] {
        program.run(command).exits(1);
    }
}
