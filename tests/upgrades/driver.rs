//! Drives a binary into every state, and saves the result as `states_N.sql`.

use super::states::{self, *};
use super::{fixture, snapshot};
use crate::released::Program;
use crate::support::*;

const DRAIN: &str = "run --until-idle";
const CRAWL: &str = "run --only crawl --until-idle";

#[test]
#[ignore = "writes into the source tree; scripts/fixture runs it"]
fn write_the_fixture() {
    let db = Db::new(snapshot::TABLES);
    // A narrower purge first, so that the real one has a history and still has rows to take.
    let cli = Cli::new(&db, &CONFIG.replace("id % 4 <> 0", "id < 4"));
    let driver = Driver { db: &db, program: Program::to_record(&cli) };
    driver.program.ok("install");
    driver.program.ok("purge stale_logs");
    cli.configure(CONFIG);
    driver.program.ok("install");

    driver.resting_states();
    driver.crawls();
    driver.batches();
    driver.queues();
    for state in states::ALL.iter().filter(|state| state.name != PAUSED.name) {
        driver.program.ok(&format!("resume {}", state.rule));
    }
    for state in states::ALL {
        assert_eq!(db.text(&format!("SELECT {}", state.holds())), "t", "{} was lost", state.name);
    }
    fixture::write("states", &db, &snapshot::save(&db, snapshot::TABLES));
}

/// Each rule is paused once it is in its state, so that the work on the next leaves it there.
struct Driver<'a> {
    db: &'a Db,
    program: Program<'a>,
}

impl Driver<'_> {
    fn resting_states(&self) {
        self.delete_parents(&FINISHED);
        self.program.ok(DRAIN);

        self.delete_parents(&GAP);
        self.program.ok(CRAWL);
        self.program.ok(&format!("cancel {}", GAP.rule));

        self.delete_parents(&PAUSED);
        self.program.ok(CRAWL);
        self.pause(&PAUSED);

        self.delete_parents(&SETTLING);
        self.stop_at(&SETTLING, "run");
    }

    fn crawls(&self) {
        self.db.run("DELETE FROM paged_parents WHERE id = 1");
        self.stop_at(&PAGED, "run --only crawl");

        self.db.run("DELETE FROM keyed_parents WHERE id >= 100000");
        self.stop_at(&KEYED, "run --only crawl");

        self.pause(&POOLED);
        for third in 10..13 {
            self.db.run(&format!("DELETE FROM pooled_parents WHERE id / 10000 = {third}"));
            self.program.ok(CRAWL);
        }
        self.program.ok(&format!("resume {}", POOLED.rule));
        self.stop_at(&POOLED, "run --only crawl");
    }

    fn batches(&self) {
        self.delete_parents(&BRANCHED);
        self.stop_at(&BRANCHED, "run");

        // A locked row is skipped by one pass, and chased by the next.
        let holder = self.db.begin("SELECT FROM chasing WHERE id = 1 FOR UPDATE");
        self.delete_parents(&CHASING);
        self.stop_at(&CHASING, "run");
        holder.commit();

        self.delete_parents(&BLOCKED);
        self.stop_at(&BLOCKED, "run");

        self.stop_at(&PURGE, "purge stale_logs");
        self.stop_at(&TREE, TREE_DELETE);
    }

    /// These come last, since a pause does not stop the intake.
    fn queues(&self) {
        // A sweep stays only while it cannot be handed over.
        self.db.run("ALTER TABLE pgsweep.keysets ADD CONSTRAINT closed CHECK (false) NOT VALID");
        self.delete_parents(&SWEEP);
        self.stop_at(&SWEEP, "run --only crawl");
        self.db.run("ALTER TABLE pgsweep.keysets DROP CONSTRAINT closed");
        self.delete_parents(&INBOX);
    }

    fn delete_parents(&self, state: &State) {
        self.db.run(&format!("DELETE FROM {}_parents WHERE id <= 5", state.name));
    }

    fn pause(&self, state: &State) {
        self.program.ok(&format!("pause {}", state.rule));
    }

    fn stop_at(&self, state: &State, command: &str) {
        run_until(self.db, &self.program, command, &state.holds());
        self.pause(state);
    }
}

/// Runs `command` up to the commit that makes `condition` true. A trigger then refuses every later step, which works
/// with any version; a fail point is named by a line of the source.
pub fn run_until(db: &Db, program: &Program, command: &str, condition: &str) {
    db.run(&format!(
        "CREATE SEQUENCE last_step;
         CREATE FUNCTION stop() RETURNS trigger LANGUAGE plpgsql SET search_path = public AS $$ BEGIN
           IF (SELECT is_called AND last_value <> txid_current() FROM last_step) THEN RAISE 'stopped'; END IF;
           IF {condition} THEN PERFORM setval('last_step', txid_current()); END IF;
           RETURN NULL;
         END $$;
         CREATE TRIGGER stop AFTER UPDATE OR DELETE ON pgsweep.jobs EXECUTE FUNCTION stop();
         CREATE TRIGGER stop AFTER UPDATE ON pgsweep.batches EXECUTE FUNCTION stop()"
    ));
    kill_when(db, program.spawn(command), condition);
    db.run("DROP FUNCTION stop CASCADE; DROP SEQUENCE last_step");
}

/// Ends its sessions too, so that no statement outlives it.
pub fn kill_when(db: &Db, process: Process, condition: &str) {
    db.wait_for(condition);
    drop(process);
    let sessions = "pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'pgsweep%'";
    db.run(&format!("SELECT pg_terminate_backend(pid) FROM {sessions}"));
    db.wait_until_empty(sessions);
}
