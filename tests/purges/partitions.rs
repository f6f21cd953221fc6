//! `drop_partitions`

use super::*;
use crate::support::{GATE, Gate};

const DROP: &str = "older_than: {column: at, age: 5d}, drop_partitions: true";
const WITH_DEFAULT: &str = "CREATE TABLE rest PARTITION OF logs DEFAULT";

/// `oldest` holds logs 9 and 10, `older` 7 and 8, and `recent` the others, so log 6 must go by row.
fn partitioned(kind: &str, more: &str, keys: &str) -> (Db, Cli) {
    let schema = format!(
        "CREATE TABLE logs (id int, at {kind}, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
         CREATE TABLE oldest PARTITION OF logs FOR VALUES FROM ('2000-01-01') TO (now() - interval '35 d');
         CREATE TABLE older PARTITION OF logs FOR VALUES FROM (now() - interval '35 d') TO (now() - interval '15 d');
         CREATE TABLE recent PARTITION OF logs FOR VALUES FROM (now() - interval '15 d') TO (MAXVALUE);
         INSERT INTO logs SELECT n, now() - greatest(n - 5, 0) * interval '10 d' FROM generate_series(1, 10) n; {more}"
    );
    scene(&schema, keys)
}

fn tables(db: &Db) -> String {
    db.text("SELECT relname FROM pg_class WHERE relname IN ('oldest', 'older', 'recent') ORDER BY 1")
}

#[test]
fn expired_partitions_are_dropped_and_the_boundary_gets_row_deletes() {
    for (kind, more) in [("timestamptz", ""), ("timestamp", ""), ("date", ""), ("timestamptz", WITH_DEFAULT)] {
        let (db, cli) = partitioned(kind, more, DROP);
        assert_eq!(cli.ok("purge old --dry-run --json").json()["rows"], 5);
        cli.ok("purge old").says(&["dropped partition oldest", "dropped partition older", "deleted 1 row"]);
        assert_eq!((tables(&db), db.ids("logs")), ("recent".into(), YOUNG.into()), "{kind} {more}");
    }
}

#[test]
fn rows_go_one_by_one_where_a_drop_would_lose_something() {
    for (more, keys, reason) in [
        ("", ", where: id > 0", "`where`"),
        ("CREATE TABLE kept (id int)", ", archive_to: kept", "`archive_to`"),
        ("CREATE TABLE pins (id int, at date, FOREIGN KEY (id, at) REFERENCES logs)", "", "pins_id_at_fkey"),
        ("CREATE VIEW past AS TABLE oldest UNION TABLE older", "", "view past"),
    ] {
        let (db, cli) = partitioned("date", more, &format!("{DROP}{keys}"));
        cli.ok("purge old").says(&["deleted 5 rows", "by row", reason]);
        assert_eq!((tables(&db), db.ids("logs")), ("older oldest recent".into(), YOUNG.into()), "{reason}");
    }
}

#[test]
fn a_tracked_parent_s_keys_reach_its_children() {
    let (db, cli) = partitioned("date", "CREATE TABLE lines AS TABLE logs", DROP);
    let link = "loose_foreign_keys: {lines: [{table: logs, column: [id, at], on_delete: async_delete}]}";
    cli.configure(&(config(DROP) + link));
    cli.ok("install");
    cli.ok("purge old").says(&["tracked parent"]);
    cli.drain();
    assert_eq!(db.ids("lines"), YOUNG);
    cli.assert_idle();
}

#[test]
fn a_detach_that_was_interrupted_is_finished_later() {
    for (more, pending) in [("", 1), (WITH_DEFAULT, 0)] {
        let (db, cli) = partitioned("date", more, &format!("{DROP}, every: 1d"));
        cli.ok("install");
        let reader = db.begin("SELECT FROM logs");
        cli.run("run --until-idle").exits(3);
        assert_eq!(db.count("pg_inherits WHERE inhdetachpending"), pending);
        assert_eq!(tables(&db), "older oldest recent");
        reader.commit();
        cli.ok("retry");
        cli.drain();
        assert_eq!((tables(&db), db.ids("logs")), ("recent".into(), YOUNG.into()));
        cli.assert_idle();
    }
}

#[test]
fn only_a_partition_that_pgsweep_detached_is_dropped_afterwards() {
    let (db, cli) = partitioned("date", "", DROP);
    cli.ok("install");
    // As if a process had died between detaching `oldest` and dropping it.
    db.run(
        "ALTER TABLE logs DETACH PARTITION oldest; ALTER TABLE logs DETACH PARTITION older;
         UPDATE pgsweep.rules SET detaching = 'oldest'",
    );
    cli.ok("purge old");
    assert_eq!((tables(&db), db.ids("older")), ("older recent".into(), "7 8".into()));
}

#[test]
fn only_the_delete_stage_drops_a_partition() {
    for more in ["", WITH_DEFAULT] {
        let (db, cli) = partitioned("date", more, &format!("{DROP}, every: 1d"));
        cli.ok("install");
        cli.ok("run --only crawl --until-idle");
        assert_eq!((tables(&db), db.ids("logs")), ("older oldest recent".into(), ALL.into()));
        cli.ok("run --only delete --until-idle");
        assert_eq!(tables(&db), "recent");
        cli.drain();
        assert_eq!(db.ids("logs"), YOUNG);
        cli.assert_idle();
    }
}

#[test]
fn no_partition_is_dropped_during_a_pause() {
    for (crawled, pause) in [(false, "pause old --stage delete"), (false, "pause"), (true, "pause old")] {
        let (db, cli) = partitioned("timestamptz", "", &format!("{DROP}, every: 1d"));
        cli.ok("install");
        if crawled {
            cli.ok("run --only crawl --until-idle");
        }
        cli.ok(pause);
        cli.drain();
        assert_eq!((tables(&db), db.ids("logs")), ("older oldest recent".into(), ALL.into()), "{pause}");
        cli.ok("resume");
        cli.drain();
        assert_eq!((tables(&db), db.ids("logs")), ("recent".into(), YOUNG.into()), "{pause}");
    }
}

#[test]
fn what_is_dropped_while_the_catalog_is_read_lacks_no_privilege() {
    let (db, cli) = partitioned("date", &format!("{GATE} ALTER TABLE logs ADD spare int"), DROP);
    cli.ok("install");
    // It is called once the snapshot is taken.
    db.run(&format!(
        "CREATE OR REPLACE FUNCTION pgsweep.schema_version() RETURNS int LANGUAGE sql AS 'SELECT {} WHERE public.pass_gate()'",
        db.number("SELECT pgsweep.schema_version()")
    ));
    let gate = Gate::close(&db);
    let check = cli.spawn("check");
    gate.wait_for_statement();
    db.run("DROP TABLE oldest; ALTER TABLE logs DROP spare");
    gate.open();
    check.finish().exits(0);
}

/// The detach of `oldest` waits for the transaction that this returns.
fn half_dropped() -> (Db, Cli, Db) {
    let (db, cli) = partitioned("timestamptz", "", &format!("{DROP}, every: 1d"));
    cli.ok("install");
    let reader = db.begin("SELECT FROM logs");
    cli.run("run --until-idle").exits(3);
    assert_eq!(db.count("pg_inherits WHERE inhdetachpending"), 1);
    (db, cli, reader)
}

#[test]
fn a_half_dropped_partition_returns_when_its_run_is_stopped() {
    for stop in ["cancel old", "pause old"] {
        let (db, cli, reader) = half_dropped();
        cli.ok(stop);
        cli.assert_unhealthy(&["the rows of oldest are missing from logs"]);
        reader.commit();
        cli.run("run --until-idle");
        assert_eq!(db.ids("logs"), ALL, "{stop}");
    }
}

#[test]
fn a_half_dropped_partition_returns_before_its_rule_or_a_hold_changes() {
    let older = config(&DROP.replace("5d", "20y"));
    let held = config(DROP) + "protect: {case_118: {table: logs, where: id = 9}}";
    for (changed, left) in [(older, ALL.to_owned()), (held, format!("{YOUNG} 9"))] {
        let (db, cli, reader) = half_dropped();
        cli.configure(&changed);
        reader.commit();
        db.run("ALTER TABLE logs DETACH PARTITION oldest FINALIZE");
        cli.ok("install --yes");
        assert_eq!(db.ids("logs"), ALL);
        cli.ok("purge old");
        assert_eq!(db.ids("logs"), left);
    }
}

#[test]
fn a_half_dropped_partition_that_is_needed_after_all_goes_by_row() {
    let (db, cli, reader) = half_dropped();
    reader.commit();
    db.run("ALTER TABLE logs DETACH PARTITION oldest FINALIZE; CREATE VIEW past AS TABLE oldest");
    cli.ok("purge old").says(&["view past"]);
    assert_eq!((db.ids("logs"), db.count("past")), (YOUNG.into(), 0));
}

#[test]
fn a_script_does_not_retire_the_rule_of_a_half_dropped_partition() {
    let (db, cli, reader) = half_dropped();
    reader.commit();
    cli.configure(&config(DROP).replace("old:", "aged:").replace("5d", "20y"));
    let script = cli.ok("install --sql --force").stdout;
    let refusal = postgres::Client::connect(&db.url(), postgres::NoTls).unwrap().batch_execute(&script);
    assert!(format!("{:?}", refusal.unwrap_err()).contains("half dropped by old"));
    cli.ok("install --yes --force");
    assert_eq!(db.ids("logs"), ALL);
}
