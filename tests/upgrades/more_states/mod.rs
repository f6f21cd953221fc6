//! The states that only schema version 2 can store: guards, holds, undo, history and one-off commands.
//! The tests see them as a user does, by the reports and the application's tables.

mod recorder;

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{fixture, snapshot};
use crate::support::*;

const TABLES: &str = include_str!("../../fixtures/more_states_tables.sql");
const CONFIG: &str = include_str!("../../fixtures/more_states.yml");

const FINISHED_PURGE: &str = "purge --table finished_purge --where id<=20";
const FINISHED_TREE: &str = "delete finished_tree --where id<=20 --reason ticket-7 --yes";
const KILLED_PURGE: &str = "purge --table killed_purge --where id<=20";
const KILLED_RESTORE: &str = "restore restoring_parents --where id<=5 --yes";
const KILLED_FIX: &str = "orphans fix --fix --yes";
const UNKEPT_TREE: &str = "delete unkept_parents --where id<=5 --undo off --yes";
const FOLLOWED_TREE: &str = "delete followed_parents --where id<=5 --follow cards.followed_id --yes";

fn fixture_path(extension: &str) -> PathBuf {
    format!("{}/tests/fixtures/more_states_2.{extension}", env!("CARGO_MANIFEST_DIR")).into()
}

/// Each state that `run` finishes once it is resumed: its rule, its table, and all the rows that the rule deletes.
const RUNNING: [(&str, &str, i64); 8] = [
    ("approved.parent_id:approved_parents", "approved", 20),
    ("pending.parent_id:pending_parents", "pending", 20),
    ("granted.parent_id:granted_parents", "granted", 20),
    ("merged.parent_id:merged_parents", "merged", 20),
    ("settling.parent_id:settling_parents", "settling", 1),
    ("ranges", "ranges", 20_996),
    ("moved", "moved", 26),
    ("newest", "newest", 30),
];

/// The dump is years old, and schema version 2 forgets a command after a week.
const RECENT_COMMANDS: &str = "UPDATE pgsweep.requests SET changed_at = now();
    UPDATE pgsweep.rules SET history[1] = history[1] || jsonb_build_object('finished_at', now())
    WHERE adhoc AND history <> '{}'";

struct Scene {
    db: Db,
    cli: Cli,
    /// The `history` and the `status` that the old binary gave.
    reports: Value,
    /// The rows that no work may touch.
    bystanders: String,
}

impl Scene {
    fn load() -> Self {
        let read = |extension| fs::read_to_string(fixture_path(extension)).unwrap();
        let db = snapshot::load_onto(TABLES, &read("sql"));
        db.run(RECENT_COMMANDS);
        db.run("ALTER TABLE detached DETACH PARTITION detached_old");
        interrupt_detach(&db);
        // A late child, and a row on a page that the purge has read.
        db.run(
            "INSERT INTO settling VALUES (2, 1, 'settling'); UPDATE moved SET id = 0, doomed_by = 'moved' WHERE id = 1",
        );
        let reports = serde_json::from_str(&read("json")).unwrap();
        Self { cli: Cli::new(&db, CONFIG), bystanders: bystanders(&db), reports, db }
    }

    fn upgraded() -> Self {
        let scene = Self::load();
        scene.cli.ok("install");
        assert_eq!(fixture::version_of(&scene.db), fixture::current_version());
        scene
    }

    /// The state's doomed rows that are still there.
    fn left(&self, state: &str) -> i64 {
        self.db.count(&format!("all_rows WHERE doomed_by = '{state}'"))
    }

    fn history(&self) -> Vec<Value> {
        self.cli.ok("history --limit 1000 --json").json()["runs"].as_array().unwrap().clone()
    }

    /// The sum of a table's `counter` over the history.
    fn recorded(&self, table: &str, counter: &str) -> i64 {
        self.history().iter().map(|run| count(run, table, counter)).sum()
    }

    /// The old binary's first entry in the history whose rule begins so.
    fn old_run(&self, rule: &str) -> &Value {
        let is_wanted = |run: &&Value| {
            run["rule"].as_str().is_some_and(|name| name.starts_with(rule)) && run["tables"] != json!([])
        };
        self.reports["history"].as_array().unwrap().iter().find(is_wanted).unwrap()
    }

    /// Something always waits, at a guard if nowhere else.
    fn run_workers(&self) {
        self.cli.run("run --until-idle").exits(3);
    }

    #[track_caller]
    fn assert_no_wrong_row(&self) {
        assert_eq!(bystanders(&self.db), self.bystanders);
    }
}

fn bystanders(db: &Db) -> String {
    db.text("SELECT name, count(*), sum(id) FROM all_rows WHERE doomed_by IS NULL GROUP BY 1 ORDER BY 1")
}

fn interrupt_detach(db: &Db) {
    let reader = db.begin("SELECT FROM detaching");
    let mut client = postgres::Client::connect(&db.url(), postgres::NoTls).unwrap();
    client.batch_execute("SET lock_timeout = '1ms'").unwrap();
    client.batch_execute("ALTER TABLE detaching DETACH PARTITION detaching_old CONCURRENTLY").unwrap_err();
    reader.commit();
    assert_eq!(db.count("pg_inherits WHERE inhdetachpending"), 1);
}

/// A table's `counter` in a report that has `tables`.
fn count(report: &Value, table: &str, counter: &str) -> i64 {
    let lines = report["tables"].as_array().unwrap().iter().filter(|line| line["table"] == table);
    lines.filter_map(|line| line[counter].as_i64()).sum()
}

#[track_caller]
fn assert_same(fields: &[&str], old: &Value, new: &Value) {
    for field in fields {
        assert_eq!(new[field], old[field], "`{field}` of {old:#}");
    }
}

#[test]
fn the_history_and_the_status_lose_nothing() {
    let scene = Scene::upgraded();
    let history = scene.history();
    for old in scene.reports["history"].as_array().unwrap() {
        let new = history.iter().find(|run| run["id"] == old["id"] && run["rule"] == old["rule"]);
        let new = new.unwrap_or_else(|| panic!("the history has lost {old:#}"));
        assert_same(&["kind", "definition", "by", "reason", "tables"], old, new);
        assert_eq!(new["restorable_until"].is_null(), old["restorable_until"].is_null(), "{old:#}");
        if old["finished_at"].is_string() {
            assert_same(&["outcome", "started_at", "finished_at"], old, new);
        }
    }

    let status = scene.cli.status();
    let is_configured = |rule: &&Value| {
        let name = rule["name"].as_str().unwrap();
        rule["kind"] == "link" || CONFIG.contains(&format!("  {name}: "))
    };
    for old in scene.reports["status"].as_array().unwrap().iter().filter(is_configured) {
        let new = status["rules"].as_array().unwrap().iter().find(|rule| rule["name"] == old["name"]).unwrap();
        assert_same(&["rows_done", "jobs_done", "tables", "applied_until"], old, new);
        let [old_runs, new_runs] = [old, new].map(|rule| rule["runs"].as_array().unwrap());
        assert_eq!(old_runs.len(), new_runs.len(), "{new:#}");
        // A run's end was stored twice, a moment apart. The history's is compared above.
        for (old, new) in old_runs.iter().zip(new_runs) {
            assert_same(&["started_at", "outcome", "rows", "notes", "tables"], old, new);
        }
        assert_same(&["waiting_keys", "staged_batches", "staged_rows", "protections", "awaiting_jobs"], old, new);
    }
    assert_eq!(status["holds"][0]["name"], "lawsuit");
}

#[test]
fn workers_finish_the_rules_work_and_leave_the_commands_work() {
    let scene = Scene::load();
    let commands = ["killed_purge", "restoring", "followed"];
    let before = commands.map(|state| scene.left(state));
    scene.run_workers();
    for (rule, table, rows) in RUNNING {
        let status = scene.cli.rule(rule);
        assert_eq!((scene.left(table), &status["state"]), (0, &json!("idle")), "{status:#}");
        assert_eq!((&status["rows_done"], count(&status, table, "deleted")), (&json!(rows), rows), "{status:#}");
        assert_eq!(scene.recorded(table, "deleted"), rows, "{rule}");
    }
    assert_eq!(scene.db.count("pg_tables WHERE tablename IN ('detaching_old', 'detached_old')"), 0);
    assert_eq!(commands.map(|state| scene.left(state)), before);
    scene.assert_no_wrong_row();
}

/// Starting every job over would end in the same rows, and would hide a batch that cannot be read.
#[test]
fn staged_batches_are_taken_without_a_new_crawl() {
    let scene = Scene::load();
    let states = ["pending", "granted", "ranges", "newest", "detached"];
    let before = states.map(|state| scene.left(state));
    let ranked = scene.reports["status"].as_array().unwrap().iter().find(|rule| rule["name"] == "newest").unwrap();
    scene.cli.run("run --only delete --until-idle").exits(3);
    let [pending, granted, ranges, newest, detached] = states.map(|state| scene.left(state));
    assert_eq!([pending, granted, detached], [20, 0, 0]);
    assert!(ranges < before[2] - 2000, "{ranges} of {} rows are left", before[2]);
    assert_eq!(json!(before[3] - newest), ranked["staged_rows"]);
    scene.assert_no_wrong_row();
}

#[test]
fn guards_and_holds_still_hold_until_a_person_lets_go() {
    let scene = Scene::load();
    let waiting = || ["guarded", "guarded_purge", "protected"].map(|state| scene.left(state));
    scene.run_workers();
    assert_eq!(waiting(), [20, 20, 1]);

    // The old allowance still counts, and the old approval covers no more.
    scene.db.run("DELETE FROM granted_parents WHERE id IN (6, 7); DELETE FROM approved_parents WHERE id IN (6, 7, 8)");
    scene.run_workers();
    assert_eq!((scene.db.count("granted"), scene.db.count("approved")), (28, 28));

    scene.cli.ok("approve guarded --yes").says(&["20 rows"]);
    scene.cli.ok("approve guarded_purge --yes").says(&["20 rows"]);
    scene.cli.configure(CONFIG.split_once("protect:").unwrap().0);
    scene.cli.ok("install --lift lawsuit");
    scene.run_workers();
    assert_eq!(waiting(), [0, 0, 0]);
    for table in ["guarded", "guarded_purge", "protected"] {
        assert_eq!((scene.db.count(table), scene.recorded(table, "deleted")), (28, 20), "{table}");
    }
}

#[test]
fn a_killed_command_is_resumed_by_the_same_command() {
    let scene = Scene::load();
    let purge = scene.cli.ok(&format!("{KILLED_PURGE} --json")).json();
    assert_eq!((scene.left("killed_purge"), count(&purge, "killed_purge", "deleted")), (0, 20));

    let receipt = scene.cli.ok(&format!("{FOLLOWED_TREE} --json")).json();
    assert_eq!((scene.left("followed"), &receipt["id"]), (0, &scene.old_run("delete:followed")["id"]));
    assert_eq!(["followed_parents", "followed", "cards"].map(|table| count(&receipt, table, "deleted")), [5, 20, 20]);

    let receipt = scene.cli.ok(&format!("{UNKEPT_TREE} --json")).json();
    assert_eq!((scene.left("unkept"), &receipt["undo_keeps_copy"]), (0, &json!(false)));
    assert_eq!(["unkept_parents", "unkept"].map(|table| count(&receipt, table, "deleted")), [5, 20]);
    scene.cli.run("restore unkept --where true --yes").exits(3).says(&["nothing to restore"]);

    scene.cli.ok(KILLED_FIX);
    assert_eq!(scene.left("fix"), 0);
    for table in ["killed_purge", "followed", "cards", "unkept", "fix"] {
        assert_eq!(scene.recorded(table, "deleted"), 20, "{table}");
    }

    scene.cli.ok(KILLED_RESTORE);
    assert_eq!((scene.left("restoring"), scene.recorded("restoring", "inserted")), (25, 20));
    scene.assert_no_wrong_row();
}

#[test]
fn a_killed_restore_keeps_its_rows_past_their_window() {
    let scene = Scene::upgraded();
    scene.db.run("UPDATE pgsweep.kept SET ends_at = now() - interval '1 s'");
    scene.run_workers();
    scene.cli.assert_unhealthy(&["restore:restoring_parents", "cut off"]);
    scene.cli.ok(KILLED_RESTORE);
    assert_eq!(scene.left("restoring"), 25);
    assert!(!scene.cli.status()["problems"].to_string().contains("restore:"));
}

#[test]
fn an_old_restore_that_fails_at_the_upgrade_stays_open() {
    let scene = Scene::load();
    scene.db.run("CREATE TABLE its_rule AS SELECT name, fingerprint FROM pgsweep.rules WHERE kind = 'restore'");
    scene.cli.ok("install");
    // The last thing that its command does.
    scene.db.run("DELETE FROM pgsweep.rules WHERE (name, fingerprint) IN (TABLE its_rule)");
    scene.cli.assert_unhealthy(&["restore:restoring_parents", "cut off"]);
}

#[test]
fn a_killed_purge_does_not_go_on_in_another_time_zone() {
    let scene = Scene::upgraded();
    scene.db.run(&format!("ALTER DATABASE {} SET TimeZone = 'America/New_York'", scene.db.name()));
    let left = scene.left("killed_purge");
    scene.cli.run(KILLED_PURGE).exits(2).says(&["another time zone", "pgsweep cancel"]);
    assert_eq!(scene.left("killed_purge"), left);
}

#[test]
fn a_killed_command_is_ended_by_cancel() {
    let scene = Scene::load();
    let before = scene.left("killed_purge");
    let name = scene.old_run("purge:killed_purge")["rule"].as_str().unwrap();
    scene.cli.ok(&format!("cancel {name}"));
    scene.cli.ok("resume");
    scene.run_workers();
    let runs: Vec<_> =
        scene.history().into_iter().filter(|run| run["rule"] == name && run["kind"] == "purge").collect();
    assert_eq!((runs.len(), &runs[0]["outcome"]), (1, &json!("cancelled")));
    assert_eq!((scene.left("killed_purge"), count(&runs[0], "killed_purge", "deleted")), (before, 20 - before));
    scene.assert_no_wrong_row();
}

#[test]
fn kept_rows_come_back_as_they_were() {
    let scene = Scene::load();
    scene.cli.ok(KILLED_PURGE);
    scene.cli.ok(FOLLOWED_TREE);
    scene.cli.ok("purge detaching");
    scene.cli.ok("purge detached");

    scene.cli.ok("restore kept_parents --where true --yes");
    for rule in ["repeated", "objects", "purge:finished", "delete:finished", "purge:killed", "delete:followed"] {
        scene.cli.ok(&format!("restore --run {} --yes", scene.old_run(rule)["id"].as_str().unwrap()));
    }
    for table in ["dropped", "detaching", "detached"] {
        scene.cli.ok(&format!("restore {table} --where true --yes"));
    }

    let back = "kept|repeated|objects|finished|leaves|killed|followed|cards|dropped|detach";
    let is_back = |line: &String| back.split('|').any(|start| line.starts_with(start));
    let contents = |db: &Db| db.contents().into_iter().filter(is_back).collect::<Vec<_>>();
    assert_eq!(contents(&scene.db), contents(&Db::new(TABLES)));
    assert_eq!(scene.db.count("objects WHERE lo_get(body) = id::text::bytea"), 48);
}

#[test]
fn deferred_large_objects_go_with_their_kept_rows() {
    let scene = Scene::upgraded();
    assert_eq!(scene.db.count("pg_largeobject_metadata"), 48);
    scene.cli.ok("forget objects --where id<=5 --yes");
    assert_eq!(scene.db.text("SELECT count(*), min(oid) FROM pg_largeobject_metadata"), "43:4000000006");
}
