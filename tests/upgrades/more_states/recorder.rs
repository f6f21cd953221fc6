//! Drives a binary of schema version 2 into the states that came with that version, and saves them with its reports.

use serde_json::json;

use super::*;
use crate::released::Program;
use crate::upgrades::driver::{kill_when, run_until};

const CRAWL: &str = "run --only crawl --until-idle";
const PARTLY_DONE: &str =
    "b.state <> 'done' AND (j.rows_done > 0 OR j.id IN (SELECT job FROM pgsweep.batches WHERE state = 'done'))";

#[test]
#[ignore = "writes into the source tree; scripts/fixture runs it"]
fn write_the_fixture() {
    if fixture_path("sql").exists() {
        return println!("{} is released, so it stays as it is", fixture_path("sql").display());
    }
    let db = Db::new(TABLES);
    let cli = Cli::new(&db, CONFIG);
    let mut recorder = Recorder { db: &db, cli: &cli, program: Program::to_record(&cli), reached: Vec::new() };
    recorder.program.ok("install");
    assert_eq!(fixture::version_of(&db), 2, "give scripts/fixture a binary of schema version 2");

    recorder.finished_work();
    recorder.waiting_work();
    recorder.guarded_passes();
    recorder.purges();
    recorder.partitions();
    recorder.settling_sweep();
    recorder.killed_commands();
    recorder.program.ok("resume");
    for condition in &recorder.reached {
        assert_eq!(db.text(&format!("SELECT {condition}")), "t", "lost: {condition}");
    }
    recorder.save();
}

/// True while a job `j` of the rule `r` and one of its batches `b` show `sign`. `rule` is the start of a name.
fn state(rule: &str, sign: &str) -> String {
    format!(
        "EXISTS (SELECT FROM pgsweep.rules r LEFT JOIN pgsweep.jobs j ON j.rule = r.name
                 LEFT JOIN pgsweep.batches b ON b.job = j.id WHERE starts_with(r.name, '{rule}') AND {sign})"
    )
}

/// Each rule is paused once it is in its state, so that the work on the next leaves it there.
struct Recorder<'a> {
    db: &'a Db,
    cli: &'a Cli,
    program: Program<'a>,
    reached: Vec<String>,
}

impl Recorder<'_> {
    fn finished_work(&mut self) {
        self.delete_parents("kept");
        self.delete_parents("restoring");
        self.program.ok("run --until-idle");
        for purge in ["repeated", "repeated", "objects", "dropped"] {
            self.program.ok(&format!("purge {purge}"));
        }
        self.program.ok(FINISHED_PURGE);
        self.program.ok(FINISHED_TREE);
        self.reached.push("EXISTS (SELECT FROM pgsweep.kept WHERE detached IS NOT NULL)".into());
        self.reached.push("(SELECT count(*) = 20 FROM pgsweep.large_objects)".into());
    }

    fn waiting_work(&mut self) {
        self.program.ok("pause merged");
        for parent in 1..=5 {
            self.db.run(&format!("DELETE FROM merged_parents WHERE id = {parent}"));
            self.program.ok(CRAWL);
        }
        self.reached.push(state("merged", "cardinality(j.merged_runs) > 0"));

        for link in ["guarded", "approved", "protected"] {
            self.delete_parents(link);
        }
        self.program.run("purge guarded_purge").exits(3);
        self.program.run("run --until-idle").exits(3);
        self.program.ok("approve approved --yes");
        self.pause("guarded", "j.hold = 'guard'");
        self.pause("guarded_purge", "j.hold = 'guard'");
        self.pause("approved", "j.approved AND j.approved_total = 20");
        self.pause("protected", "j.hold = 'protected' AND j.rows_done = 19");
    }

    fn guarded_passes(&mut self) {
        self.delete_parents("pending");
        self.stop_at("run", "pending", "b.state = 'staged' AND j.progress #>> '{pass,clearance}' = 'pending'");
        self.delete_parents("granted");
        self.stop_at("run", "granted", &format!("{PARTLY_DONE} AND j.id IN (SELECT job FROM pgsweep.allowances)"));
    }

    fn purges(&mut self) {
        self.stop_at("purge ranges", "ranges", &format!("{PARTLY_DONE} AND b.state = 'range'"));

        let writer = self.db.begin("INSERT INTO moved VALUES (0)");
        self.stop_at("purge moved", "moved", "j.progress #>> '{next,written_since}' IS NOT NULL");
        writer.run("ROLLBACK");

        // Under a time share, the crawl ranks few groups at once.
        self.cli.configure(&format!("{CONFIG}throttle: {{time_share: 50%}}"));
        let sign = "b.witnesses IS NOT NULL AND j.progress #>> '{pass,group_cursor,after}' IS NOT NULL";
        self.stop_at("purge newest", "newest", sign);
        self.cli.configure(CONFIG);
    }

    fn partitions(&mut self) {
        let sign = "b.state = 'dropping' AND r.detaching IN (SELECT inhrelid FROM pg_inherits WHERE inhdetachpending)";
        let reader = self.db.begin("SELECT FROM detaching");
        kill_when(self.db, self.program.spawn("purge detaching"), &state("detaching", sign));
        reader.commit();
        self.pause("detaching", sign);

        let sign = "b.state = 'dropping' AND r.detaching NOT IN (SELECT inhrelid FROM pg_inherits)";
        let store = self.db.begin("LOCK pgsweep.kept IN SHARE MODE");
        kill_when(self.db, self.program.spawn("purge detached"), &state("detached", sign));
        store.commit();
        self.pause("detached", sign);
    }

    fn settling_sweep(&mut self) {
        self.cli.configure(&format!("{CONFIG}settle: 1h"));
        self.db.run("DELETE FROM settling_parents WHERE id = 1");
        self.program.run(CRAWL);
        self.reached.push("EXISTS (SELECT FROM pgsweep.sweeps WHERE settling <> '{}')".into());
    }

    fn killed_commands(&mut self) {
        self.kill(KILLED_PURGE, state("purge:killed_purge", PARTLY_DONE));
        self.kill(KILLED_RESTORE, state("restore", &format!("r.target = 'restoring'::regclass AND {PARTLY_DONE}")));
        self.kill(KILLED_FIX, state("fix", PARTLY_DONE));
        self.kill(UNKEPT_TREE, state("unkept", &format!("j.request LIKE '%:0' AND {PARTLY_DONE}")));
        let is_reserved = "j.request || '/' || j.rule IN (SELECT id FROM pgsweep.requests)";
        self.kill(FOLLOWED_TREE, state("followed", &format!("{is_reserved} AND {PARTLY_DONE}")));
        self.reached.push("EXISTS (SELECT FROM pgsweep.requests WHERE id LIKE '%/notes')".into());
    }

    fn delete_parents(&self, link: &str) {
        self.db.run(&format!("DELETE FROM {link}_parents WHERE id <= 5"));
    }

    fn kill(&mut self, command: &str, condition: String) {
        run_until(self.db, &self.program, command, &condition);
        self.reached.push(condition);
    }

    fn stop_at(&mut self, command: &str, rule: &str, sign: &str) {
        run_until(self.db, &self.program, command, &state(rule, sign));
        self.pause(rule, sign);
    }

    fn pause(&mut self, rule: &str, sign: &str) {
        self.program.ok(&format!("pause {rule}"));
        self.reached.push(state(rule, sign));
    }

    fn save(&self) {
        self.renumber_transactions();
        let report = |command| self.program.run(command).json();
        let reports = json!({"history": report("history --json")["runs"], "status": report("status --json")["rules"]});
        let reports = fixture::aged(self.db, &format!("{reports:#}\n"));
        let dump = format!("-- Made by scripts/fixture.\n{}", snapshot::save(self.db, TABLES));
        for (extension, text) in [("json", reports), ("sql", dump)] {
            fs::write(fixture_path(extension), self.with_aged_run_ids(text)).unwrap();
        }
    }

    /// Gives them ids that are in the past on any server, since `initdb` uses hundreds.
    fn renumber_transactions(&self) {
        self.db.run(
            r#"CREATE TEMP TABLE numbers AS SELECT transaction AS old, (2 + row_number() OVER (ORDER BY transaction))::text::xid8 AS new
                 FROM pgsweep.kept GROUP BY transaction;
               UPDATE pgsweep.kept SET transaction = numbers.new FROM numbers WHERE transaction = numbers.old;
               UPDATE pgsweep.large_objects SET transaction = numbers.new FROM numbers WHERE transaction = numbers.old;
               UPDATE pgsweep.jobs SET progress =
                 regexp_replace(progress::text, '"(written_since|oldest_xid)": \d+', '"\1": 3', 'g')::jsonb"#,
        );
    }

    /// The id of a run is a hash of its job's time, which the dump moves back.
    fn with_aged_run_ids(&self, text: String) -> String {
        let ids = self.db.rows(
            "SELECT DISTINCT pgsweep.run_id(j),
               pgsweep.run_id(jsonb_populate_record(j, jsonb_build_object('newest', newest - interval '4 years')))
             FROM pgsweep.jobs j",
        );
        ids.iter().map(|pair| pair.split_once(':').unwrap()).fold(text, |text, (old, new)| text.replace(old, new))
    }
}
