//! `archive_to`

use nix::sys::signal::Signal;

use super::*;
use crate::support::{CHILDREN, Family, PARENTS, link};

#[test]
fn columns_are_matched_by_name() {
    let kept = "CREATE TABLE kept (note text, archived_at date NOT NULL DEFAULT now(), id bigint GENERATED ALWAYS AS IDENTITY);
                UPDATE logs SET note = 'log ' || id";
    let (db, cli) = scene(&format!("{LOGS} {kept}"), "where: id > 8, archive_to: kept");
    cli.ok("purge old").says(&["deleted 2 rows"]);
    assert_eq!(db.text("SELECT id, note FROM kept ORDER BY id"), "9:log 9 10:log 10");
}

#[test]
fn an_archive_that_the_cascade_reaches_is_refused() {
    for action in ["CASCADE", "SET NULL"] {
        let db = Db::new(&format!("{LOGS} CREATE TABLE kept (id int, first int REFERENCES logs ON DELETE {action})"));
        let cli = Cli::new(&db, "purges:\n  old: {table: logs, where: id > 8, archive_to: kept}");
        cli.run("check").exits(2).says(&["kept_first_fkey", "drop that key"]);
    }
}

#[test]
fn what_a_trigger_adds_to_the_archive_is_reported() {
    let (db, cli) = scene(&format!("{LOGS} CREATE TABLE kept (id int)"), "where: id > 8, archive_to: kept");
    db.before_delete("logs", "INSERT INTO kept SELECT 0 WHERE OLD.id = 9");
    cli.ok("purge old").says(&["deleted 2 rows", "kept: 1 row inserted by triggers"]);
}

#[test]
fn no_trigger_takes_a_row_past_the_archive() {
    let replies = "CREATE TABLE kept (id int);
        CREATE FUNCTION replies() RETURNS trigger LANGUAGE plpgsql
          AS 'BEGIN DELETE FROM logs WHERE (OLD.id, id) IN ((9, 10), (8, 1)); RETURN NULL; END';
        CREATE TRIGGER replies AFTER DELETE ON logs FOR EACH ROW EXECUTE FUNCTION replies()";
    let (db, cli) = scene(&format!("{LOGS} {replies}"), "where: id > 7, archive_to: kept, batch_size: 1");
    cli.run("purge old").exits(3).says(&["reach no archive"]);
    assert_eq!((db.ids("logs"), db.ids("kept")), ("1 2 3 4 5 6 7 8".into(), "9 10".into()));
}

#[test]
fn a_row_that_the_archive_refuses_stays() {
    let kept = "CREATE TABLE kept (id int CHECK (id <> 7))";
    let (db, cli) = scene(&format!("{LOGS} {kept}"), &format!("{AGE}, archive_to: kept"));
    cli.run("purge old").exits(3).says(&["kept_id_check"]);
    assert_eq!((db.ids("logs"), db.ids("kept")), ("1 2 3 4 5 7".into(), "6 8 9 10".into()));
}

#[test]
fn each_row_is_archived_once_when_a_process_dies_in_a_batch() {
    let (db, cli) =
        scene(&format!("{LOGS} CREATE TABLE kept (id int)"), &format!("{AGE}, archive_to: kept, batch_size: 2"));
    db.before_delete(
        "logs",
        "WHILE OLD.id = 9 AND NOT pg_try_advisory_xact_lock(1) LOOP PERFORM pg_sleep(0.01); END LOOP",
    );
    let gate = db.begin("SELECT pg_advisory_xact_lock(1)");
    let first = cli.spawn("purge old");
    db.wait_for_session("wait_event = 'PgSleep'");
    first.signal(Signal::SIGKILL);
    first.finish();
    gate.commit();
    cli.ok("purge old");
    assert_eq!((db.ids("logs"), db.ids("kept")), (YOUNG.into(), "6 7 8 9 10".into()));
}

#[test]
fn a_link_archives_too() {
    let children = format!("{CHILDREN} CREATE TABLE kept (id int)");
    for family in Family::both(PARENTS, &children, &link("on_delete: async_delete, archive_to: kept")) {
        family.delete_parent(2);
        family.drain();
        assert_eq!((family.census(), family.child.ids("kept")), ("1:4 3:4".into(), "5 6 7 8".into()));
    }
}
