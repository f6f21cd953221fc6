//! A tree delete is an ordinary job, which the application and the operator can get in the way of.

use nix::sys::signal::Signal;

use super::{census, delete, start, tenants};
use crate::support::{Cli, Db, Process};

/// Begins deleting tenant 1, and pauses it once some notes are gone.
fn halfway(condition: &str) -> (Db, Cli, Process) {
    let (db, cli) =
        tenants("CREATE TABLE gate (); INSERT INTO gate DEFAULT VALUES", "delete: {workers: 1, every: 50ms}");
    db.before_delete(
        "notes",
        "IF (SELECT count(*) FROM notes) < 110 AND EXISTS (SELECT FROM gate) THEN PERFORM pg_sleep(0.05); END IF",
    );
    let process = start(&cli, "tenants", condition, "--yes --batch-size 3");
    db.wait_for("(SELECT count(*) < 110 FROM notes)");
    cli.ok("pause");
    db.run("DELETE FROM gate");
    (db, cli, process)
}

#[test]
fn killed_and_run_again_it_resumes_on_its_frozen_roots() {
    // By the time of the second command, the condition is true of the other tenant alone.
    let (db, cli, process) = halfway("closed");
    process.signal(Signal::SIGKILL);
    db.run("UPDATE tenants SET closed = NOT closed");
    cli.ok("resume");
    delete(&cli, "tenants", "closed", "--yes").exits(0).says(&["resuming"]);
    assert_eq!((db.ids("tenants"), census(&db)), ("2".into(), [1, 3, 12, 60]));
}

#[test]
fn a_project_moved_meanwhile_survives_and_one_added_meanwhile_goes() {
    let (db, cli, process) = halfway("id = 1");
    let intact = db.number(
        "SELECT max(project_id) FROM (SELECT project_id FROM issues JOIN notes ON issue_id = issues.id
                            WHERE project_id < 3 GROUP BY 1 HAVING count(*) = 20) whole",
    );
    db.run(&format!("UPDATE projects SET tenant_id = 2 WHERE id = {intact}; INSERT INTO projects VALUES (9, 1); INSERT INTO issues VALUES (99, 9)"));
    cli.ok("resume");
    process.finish().exits(0);
    assert_eq!(census(&db), [1, 4, 16, 80]);
}

#[test]
fn cancel_ends_it_and_thaws_the_roots() {
    let (db, cli, process) = halfway("id = 1");
    assert_eq!(cli.status()["rules"][0]["kind"], "tree");
    cli.ok("cancel");
    process.finish().exits(1).says(&["cancelled"]);
    assert_eq!((db.count("tenants"), db.count("pgsweep.keysets")), (2, 0));
}

#[test]
fn a_row_that_resists_blocks_its_own_root_only() {
    let (db, cli) = tenants("", "");
    db.before_delete("notes", "IF OLD.id = 7 THEN RAISE 'legal hold'; END IF");
    delete(&cli, "tenants", "true", "--yes --batch-size 10").exits(3).says(&["legal hold"]);
    assert_eq!(db.ids("tenants"), "1");
    db.run("DROP TRIGGER hook ON notes");
    delete(&cli, "tenants", "true", "--yes").exits(0);
    assert_eq!(census(&db), [0; 4]);
}
