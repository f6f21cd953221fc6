//! A tree delete is an ordinary job, which the application and the operator can get in the way of.

use nix::sys::signal::Signal;

use super::keyless::gaps;
use super::{census, delete, start, tenants};
use crate::support::{Cli, Db, Process};

/// The brake holds once a few notes are gone. It is not read before every batch, so the rate keeps the overshoot small.
const HALFWAY: &str = "delete: {workers: 1, every: 50ms}
throttle: {rows_per_second: 25, query: 'SELECT count(*) < 118 AND EXISTS (SELECT FROM gate) FROM notes'}";

/// Begins deleting tenant 1, and pauses it when it has lost some of its notes, and not all.
fn halfway(condition: &str) -> (Db, Cli, Process) {
    halfway_with("", condition, "")
}

fn halfway_with(setup: &str, condition: &str, flags: &str) -> (Db, Cli, Process) {
    let (db, cli) = tenants(&format!("CREATE TABLE gate (); INSERT INTO gate DEFAULT VALUES; {setup}"), HALFWAY);
    let mut process = start(&cli, "tenants", condition, &format!("--yes --batch-size 3 {flags}"));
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

#[test]
fn a_receipt_does_not_vouch_for_a_key_that_was_dropped_meanwhile() {
    const DROP: &str = "ALTER TABLE notes DROP CONSTRAINT notes_issue_id_fkey";
    const ADD: &str = "ADD CONSTRAINT anew FOREIGN KEY (issue_id) REFERENCES issues ON DELETE CASCADE";
    const LOST: &str = "unsearched:notes_issue_id_fkey";
    for (migration, expected) in [
        (DROP.to_owned(), LOST),
        (
            "CREATE TABLE copy AS TABLE notes; ALTER TABLE notes RENAME TO old; ALTER TABLE copy RENAME TO notes"
                .into(),
            LOST,
        ),
        (
            format!(
                "CREATE TABLE copy AS TABLE notes; {DROP}; ALTER TABLE notes RENAME TO old;
                 ALTER TABLE copy RENAME TO notes; ALTER TABLE notes {ADD}"
            ),
            LOST,
        ),
        (format!("{DROP}, {ADD} NOT VALID"), LOST),
        (format!("{DROP}, {ADD}"), ""),
    ] {
        let (db, cli, process) = halfway_with("", "id = 1", "--json");
        db.run(&migration);
        cli.ok("resume");
        let receipt = process.finish().exits(0).json();
        assert_eq!(
            (gaps(&receipt), &receipt["nothing_left"]),
            (expected.into(), &expected.is_empty().into()),
            "{migration}"
        );
    }
}

#[test]
fn nor_for_a_partition_that_has_left_with_no_key() {
    let setup = "CREATE TABLE logs (tenant_id int REFERENCES tenants ON DELETE CASCADE) PARTITION BY LIST (tenant_id);
        CREATE TABLE stays PARTITION OF logs FOR VALUES IN (2); CREATE TABLE leaves PARTITION OF logs DEFAULT;
        INSERT INTO logs VALUES (1), (2)";
    let (db, cli, process) = halfway_with(setup, "id = 1", "--json");
    db.run("ALTER TABLE logs DETACH PARTITION leaves; ALTER TABLE leaves DROP CONSTRAINT logs_tenant_id_fkey");
    cli.ok("resume");
    assert_eq!(gaps(&process.finish().exits(0).json()), "unsearched:logs_tenant_id_fkey");
}

#[test]
fn a_root_that_gets_another_key_meanwhile_is_reported_as_left() {
    let on_update = "ALTER TABLE projects DROP CONSTRAINT projects_tenant_id_fkey,
        ADD FOREIGN KEY (tenant_id) REFERENCES tenants ON DELETE CASCADE ON UPDATE CASCADE";
    let (db, cli, process) = halfway_with(on_update, "closed", "");
    db.run("UPDATE tenants SET id = 7 WHERE id = 1");
    cli.ok("resume");
    process.finish().exits(3).says(&["still true of 1 row"]);
}

#[test]
fn also_does_not_follow_a_name_to_another_column() {
    let setup = "ALTER TABLE notes DROP CONSTRAINT notes_issue_id_fkey, ADD reviewer int DEFAULT 11";
    let (db, cli, process) = halfway_with(setup, "id = 1", "--also notes.issue_id");
    db.run("ALTER TABLE notes RENAME issue_id TO old; ALTER TABLE notes RENAME reviewer TO issue_id");
    cli.ok("resume");
    let output = process.finish();
    assert_eq!((db.count("notes WHERE old >= 12"), db.count("tenants")), (60, 2));
    output.exits(2).says(&["the new column issue_id of notes"]);
}

#[test]
fn the_preview_of_a_delete_that_starts_afresh_counts_afresh() {
    const NEW_KEY: &str =
        "ALTER TABLE tenants ADD new int; UPDATE tenants SET new = id + 10; ALTER TABLE tenants DROP id CASCADE;
         ALTER TABLE tenants RENAME new TO id; ALTER TABLE tenants ADD PRIMARY KEY (id);
         UPDATE projects SET tenant_id = tenant_id + 10";
    const NEW_TABLE: &str = "CREATE TABLE copy (LIKE tenants INCLUDING ALL); INSERT INTO copy TABLE tenants;
         DROP TABLE tenants CASCADE; ALTER TABLE copy RENAME TO tenants";
    for migration in [NEW_KEY, NEW_TABLE] {
        let (db, cli, process) = halfway("closed");
        process.signal(Signal::SIGKILL);
        process.finish();
        db.run(&format!(
            "{migration}; ALTER TABLE projects ADD FOREIGN KEY (tenant_id) REFERENCES tenants ON DELETE CASCADE"
        ));
        cli.ok("resume");
        let rows = census(&db).iter().sum::<i64>() - 76;
        let preview = delete(&cli, "tenants", "closed", "--dry-run --json").json();
        assert_eq!((&preview["deleted"], &preview["resumes"]), (&rows.into(), &false.into()), "{migration}");
        delete(&cli, "tenants", "closed", "--yes").exits(0);
        assert_eq!(census(&db), [1, 3, 12, 60]);
    }
}
