//! A new binary meets the very database that an older one left in every state. No one runs `install` first.

use serde_json::{Value, json};

use super::states::{self, *};
use super::{fixture, snapshot};
use crate::support::*;

struct Scene {
    db: Db,
    cli: Cli,
    /// The rows that no work may touch.
    bystanders: String,
}

impl Scene {
    fn load(version: i64) -> Self {
        let db = snapshot::load(&fixture::read("states", version));
        assert_eq!(fixture::version_of(&db), version);
        db.run("INSERT INTO settling VALUES (99, 1, 'settling')");
        let scene = Self { cli: Cli::new(&db, CONFIG), bystanders: bystanders(&db), db };
        scene.assert_every_state_holds();
        scene
    }

    /// With all its work still where it was.
    fn upgraded(version: i64) -> Self {
        let scene = Self::load(version);
        scene.cli.ok(&format!("pause {}", PAUSED.rule));
        assert_eq!(fixture::version_of(&scene.db), fixture::current_version());
        scene
    }

    #[track_caller]
    fn assert_every_state_holds(&self) {
        for state in states::ALL {
            assert_eq!(self.db.text(&format!("SELECT {}", state.holds())), "t", "no rule is {}", state.name);
        }
    }

    /// The doomed rows that are still there, as in `blocked:1 gap:20`.
    fn left(&self) -> String {
        self.db.text("SELECT doomed_by, count(*) FROM all_rows WHERE doomed_by IS NOT NULL GROUP BY 1 ORDER BY 1")
    }

    fn left_of(&self, state: &State) -> i64 {
        self.db.count(&format!("all_rows WHERE doomed_by = '{}'", state.name))
    }

    /// Every row that is gone was doomed, and is counted once.
    #[track_caller]
    fn assert_exact(&self) {
        assert_eq!(bystanders(&self.db), self.bystanders);
        let status = self.cli.status();
        for state in states::ALL {
            let counted = match status["rules"].as_array().unwrap().iter().find(|rule| rule["name"] == state.rule) {
                Some(rule) => rule["rows_done"].as_i64().unwrap(),
                None => self
                    .db
                    .number(&format!("SELECT sum(rows)::int8 FROM pgsweep.history WHERE rule = '{}'", state.rule)),
            };
            assert_eq!(counted, state.rows - self.left_of(&state), "{}", state.name);
        }
    }

    /// The kinds of problem that `status` shows, less the stalls of work that is years old.
    fn problems(&self) -> Vec<String> {
        let status = self.cli.status();
        let kinds = status["problems"].as_array().unwrap().iter().map(|problem| problem["kind"].as_str().unwrap());
        let mut kinds: Vec<_> = kinds.filter(|&kind| kind != "stalled").map(str::to_owned).collect();
        kinds.sort();
        kinds
    }

    fn runs(&self, state: &State) -> Vec<Value> {
        self.cli.rule(state.rule)["runs"].as_array().unwrap().clone()
    }

    fn resume_the_tree_delete(&self) {
        // Only its frozen roots lead to the right tenant now.
        self.db.run("CREATE OR REPLACE FUNCTION closed_tenant() RETURNS int LANGUAGE sql STABLE AS 'SELECT 2'");
        self.cli.run(TREE_DELETE).exits(3).says(&["resuming", "still true of 1 row"]);
        let runs = self.cli.ok("history --json").json()["runs"].clone();
        let runs: Vec<_> = runs.as_array().unwrap().iter().filter(|run| run["kind"] == "tree").collect();
        assert_eq!((runs.len(), &runs[0]["outcome"]), (1, &json!("blocked")), "{runs:#?}");
        let deleted = runs[0]["tables"].as_array().unwrap().iter().map(|line| json!([line["table"], line["deleted"]]));
        assert_eq!(json!(deleted.collect::<Vec<_>>()), json!([["issues", 60], ["projects", 3], ["tenants", 1]]));
    }

    fn release_what_waits(&self) {
        self.db.run("DROP TRIGGER refuse ON blocked");
        assert_eq!(self.cli.ok("retry --json").json()["jobs"], 1);
        self.cli.ok("resume");
        self.cli.configure(&CONFIG.replace("delay: 30000d", "delay: 1d"));
        self.cli.drain();
        assert_eq!((self.left(), self.problems()), ("gap:20".into(), vec!["gap".into()]));
        self.cli.ok("orphans --fix --yes");
    }
}

fn bystanders(db: &Db) -> String {
    db.text("SELECT name, count(*), sum(id) FROM all_rows WHERE doomed_by IS NULL GROUP BY 1 ORDER BY 1")
}

#[test]
fn every_state_is_finished_and_the_totals_are_kept() {
    for version in fixture::versions() {
        let scene = Scene::upgraded(version);
        // The fixture's runs are years old.
        scene.cli.configure(&format!("{CONFIG}\nhistory: 30000d"));
        let (history, tree_rows) = (scene.runs(&PURGE), scene.left_of(&TREE));
        scene.assert_exact();

        scene.cli.run("run --until-idle").exits(3).says(&["legal hold"]);
        assert_eq!(fixture::version_of(&scene.db), fixture::current_version());
        assert_eq!(scene.left(), format!("blocked:1 delayed:20 gap:20 paused:20 tree:{tree_rows}"));
        assert_eq!(scene.problems(), ["blocked", "gap"]);
        scene.assert_exact();
        let runs = scene.runs(&PURGE);
        assert_eq!((&runs[0]["outcome"], &runs[0]["rows"], &runs[1..]), (&json!("done"), &json!(27), &history[..]));

        scene.resume_the_tree_delete();
        scene.release_what_waits();
        assert_eq!(scene.left(), "");
        scene.assert_exact();
        assert_eq!([FINISHED, PURGE].map(|state| scene.cli.rule(state.rule)["jobs_done"].clone()), [1, 2]);
        scene.cli.assert_idle();
    }
}

#[test]
fn the_old_triggers_still_capture() {
    for version in fixture::versions() {
        let scene = Scene::load(version);
        scene.cli.run("run --until-idle").exits(3);
        scene.db.run("DELETE FROM inbox_parents WHERE id = 6; DELETE FROM inbox_parents WHERE id < 12");
        scene.cli.run("run --until-idle").exits(3);
        assert_eq!(scene.db.ids("inbox"), "45 46 47 48");
    }
}

/// Starting every job over would end in the same rows, and would hide a batch that cannot be read.
#[test]
fn staged_batches_are_taken_without_a_new_crawl() {
    for version in fixture::versions() {
        let scene = Scene::upgraded(version);
        let staged = [PAGED, KEYED, POOLED, PURGE];
        let expected = staged.each_ref().map(|state| {
            let rows = scene.cli.rule(state.rule)["staged_rows"].as_i64().unwrap();
            assert!(rows > 0, "{} has nothing staged", state.name);
            scene.left_of(state) - rows
        });
        scene.cli.run("run --only delete --until-idle").exits(3);
        assert_eq!(staged.each_ref().map(|state| scene.left_of(state)), expected);
        assert_eq!([BRANCHED, CHASING].map(|state| scene.left_of(&state)), [0, 0]);
        scene.assert_exact();
    }
}

#[test]
fn looking_upgrades_nothing() {
    for version in fixture::versions() {
        let scene = Scene::load(version);
        let reports = ["status", "history", "purge stale_logs --dry-run", &TREE_DELETE.replace("--yes", "--dry-run")];
        for report in reports {
            scene.cli.run(report).exits(2).says(&["older version", "pgsweep install"]);
        }
        for command in ["check", "install --dry-run", "install --sql"] {
            scene.cli.ok(command);
        }
        assert_eq!(fixture::version_of(&scene.db), version);
        scene.assert_every_state_holds();
    }
}

#[test]
fn every_state_is_shown_and_steered() {
    for version in fixture::versions() {
        let scene = Scene::upgraded(version);
        let (cli, left) = (&scene.cli, scene.left());
        assert_eq!(scene.problems(), ["blocked", "gap"]);
        let shown = [DELAYED, SETTLING, BLOCKED, PAUSED].map(|state| cli.rule(state.rule)["state"].clone());
        assert_eq!(shown, ["delayed", "settling", "blocked", "paused"]);
        assert_eq!(cli.ok("status --key inbox_parents=1 --json").json()["links"][0]["state"], "queued");
        assert_eq!(cli.ok("check --json").json()["ok"], true);
        assert_eq!(cli.ok("purge stale_logs --dry-run --json").json()["rows"], scene.left_of(&PURGE));
        let preview = cli.ok(&TREE_DELETE.replace("--yes", "--dry-run --json")).json();
        assert_eq!((&preview["resumes"], &preview["deleted"]), (&json!(true), &json!(scene.left_of(&TREE))));

        cli.ok(&format!("pause {}", PAGED.rule));
        assert_eq!(cli.rule(PAGED.rule)["state"], "paused");
        cli.ok(&format!("resume {}", PAGED.rule));
        assert_eq!(cli.rule(PAGED.rule)["paused"], json!([]));
        assert_eq!(cli.ok("retry --json").json()["jobs"], 1);

        assert_eq!(scene.left(), left);
    }
}

#[test]
fn each_command_that_makes_or_ends_work_upgrades_by_itself() {
    let commands = [
        ("install", INBOX, 20),
        ("purge stale_logs", PURGE, 0),
        (TREE_DELETE, TREE, 0),
        ("orphans gap --fix --yes", GAP, 0),
        ("cancel paused", PAUSED, 20),
    ];
    for version in fixture::versions() {
        for (command, state, left) in &commands {
            let scene = Scene::load(version);
            scene.cli.ok(command);
            assert_eq!(fixture::version_of(&scene.db), fixture::current_version(), "{command}");
            assert_eq!(scene.left_of(state), *left, "{command}");
            scene.assert_exact();
        }
    }
}
