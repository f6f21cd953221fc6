//! Changes that make a partition unfit to be dropped.

use crate::support::*;

const LOGS: &str = "CREATE TABLE logs (id int, at date, seen date) PARTITION BY RANGE (at);";
const PURGE: &str =
    "purges: {old: {table: logs, older_than: {column: at, age: 5d}, drop_partitions: true, every: 200ms}}";

/// Logs 1 and 2 have expired, but log 2 was seen today.
fn expired(partition: &str) -> String {
    format!(
        "CREATE TABLE {partition} PARTITION OF logs FOR VALUES FROM ('2001-01-01') TO ('2002-01-01');
         INSERT INTO logs VALUES (1, '2001-03-01', '2001-03-01'), (2, '2001-04-01', now());"
    )
}

/// A process that has dropped one partition. The default one makes it detach in a single step.
fn running() -> (Db, Cli, Process) {
    let db = Db::new(&format!("{LOGS} CREATE TABLE rest PARTITION OF logs DEFAULT; {}", expired("first")));
    let cli = Cli::new(&db, PURGE);
    cli.ok("install");
    let process = cli.spawn("run");
    db.wait_for("to_regclass('first') IS NULL");
    (db, cli, process)
}

#[test]
fn a_table_that_is_moved_away_keeps_its_partitions() {
    for (moved, kept) in [("RENAME TO kept", "kept"), ("SET SCHEMA attic", "attic.logs")] {
        let (db, _cli, _process) = running();
        let (second, third) = (expired("second"), expired("third"));
        db.run(&format!("CREATE SCHEMA attic; {second} ALTER TABLE logs {moved}; {LOGS} {third}"));
        db.wait_for("to_regclass('second') IS NULL OR to_regclass('third') IS NULL");
        assert_eq!((db.ids(kept), db.count("logs")), ("1 2".into(), 0), "{moved}");
    }
}

#[test]
fn bounds_say_nothing_once_another_column_has_the_name() {
    let (db, cli, _process) = running();
    db.run(&format!("{} ALTER TABLE logs RENAME at TO made; ALTER TABLE logs RENAME seen TO at", expired("second")));
    cli.run("purge old").exits(2).says(&["pgsweep install"]);
    cli.ok("install");
    db.wait_until_empty("logs WHERE id = 1");
    assert_eq!(db.ids("logs"), "2");
}

#[test]
fn a_new_delete_trigger_sees_every_row() {
    let (db, _cli, _process) = running();
    db.run("BEGIN");
    db.audit("logs");
    db.run(&expired("second"));
    db.commit();
    db.wait_until_empty("logs");
    assert_eq!(db.ids("audit"), "1 2");
}
