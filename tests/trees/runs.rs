//! A tree delete is an ordinary job, which the application and the operator can get in the way of.

use nix::sys::signal::Signal;

use super::{census, delete, start, tenants};
use crate::support::{Cli, Db, Process};

/// The brake holds once a few notes are gone. It is not read before every batch, so the rate keeps the overshoot small.
const HALFWAY: &str = "delete: {workers: 1, every: 50ms}
throttle: {rows_per_second: 25, query: 'SELECT count(*) < 118 AND EXISTS (SELECT FROM gate) FROM notes'}";

/// Begins deleting tenant 1, and pauses it when it has lost some of its notes, and not all.
fn halfway(condition: &str) -> (Db, Cli, Process) {
    let (db, cli) = tenants("CREATE TABLE gate (); INSERT INTO gate DEFAULT VALUES", HALFWAY);
    let mut process = start(&cli, "tenants", condition, "--yes --batch-size 3");
    db.wait_for("(SELECT count(*) < 118 FROM notes)");
    cli.ok("pause");
    db.run("DELETE FROM gate");
    let left = db.count("notes WHERE id < 60");
    assert!((1..58).contains(&left), "{left} of the tenant's 60 notes are left");
    assert!(process.is_running(), "{}", process.log());
    (db, cli, process)
}

#[test]
fn killed_and_run_again_it_resumes_on_its_frozen_roots() {
    // By the time of the second command, the condition is true of the other tenant alone.
    let condition = "closed = EXISTS (TABLE gate)";
    let (db, cli, process) = halfway(condition);
    process.signal(Signal::SIGKILL);
    assert_eq!(process.finish().code, None);
    cli.ok("resume");
    delete(&cli, "tenants", condition, "--yes").exits(3).says(&["resuming", "still true of 1 row"]);
    assert_eq!((db.ids("tenants"), census(&db)), ("2".into(), [1, 3, 12, 60]));
}

#[test]
fn a_project_moved_meanwhile_survives_and_one_added_meanwhile_goes() {
    let (db, cli, process) = halfway("id = 1");
    let below = |project: i64| {
        let issues = format!("issues WHERE project_id = {project}");
        (db.count(&issues), db.count(&format!("notes WHERE issue_id IN (SELECT id FROM {issues})")))
    };
    let moved = (0..3).max_by_key(|&project| below(project).1).unwrap();
    let (issues, notes) = below(moved);
    db.run(&format!("UPDATE projects SET tenant_id = 2 WHERE id = {moved}"));
    db.run("INSERT INTO projects VALUES (9, 1); INSERT INTO issues VALUES (99, 9)");
    cli.ok("resume");
    process.finish().exits(0);
    assert_eq!(db.ids("projects"), format!("{moved} 3 4 5"));
    assert_eq!(census(&db), [1, 4, 12 + issues, 60 + notes]);
}

#[test]
fn cancel_ends_it_and_thaws_the_roots() {
    let (db, cli, process) = halfway("id = 1");
    assert_eq!(cli.status()["rules"][0]["kind"], "tree");
    let spared = census(&db);
    cli.ok("cancel");
    process.finish().exits(1).says(&["cancelled"]);
    assert_eq!((census(&db), db.count("pgsweep.keysets")), (spared, 0));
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
