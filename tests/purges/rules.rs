//! Which rows a purge takes, and from what kinds of table.

use super::*;

#[test]
fn a_row_must_meet_every_condition() {
    for (keys, left) in [
        (AGE.to_owned(), YOUNG),
        ("where: id % 2 = 0".into(), "1 3 5 7 9"),
        ("where: 'id IN (SELECT max(id) FROM logs) AND note IS NULL'".into(), "1 2 3 4 5 6 7 8 9"),
        ("where: note <> 'unknown is not true'".into(), ALL),
        (format!("{AGE}, where: id = 6 OR id = 1"), "1 2 3 4 5 7 8 9 10"),
        (format!("{AGE}, where: 'id = 1 OR logs.id = 6 -- or not'"), "1 2 3 4 5 7 8 9 10"),
        (format!("{AGE}, where: \"id = 6 AND '{{a}}; $1 )' <> $$'$$\""), "1 2 3 4 5 7 8 9 10"),
    ] {
        let (db, cli) = scene(LOGS, &keys);
        cli.ok("purge old");
        assert_eq!(db.ids("logs"), left, "{keys}");
    }
}

#[test]
fn ages_are_read_in_the_configured_zone_and_not_the_role_s() {
    let local = "now() AT TIME ZONE 'Pacific/Kiritimati' - interval '5 d'";
    for (kind, old, young) in [
        ("timestamptz", "now() - interval '121 h'".to_owned(), "now() - interval '119 h'".to_owned()),
        ("timestamp(0)", format!("{local} - interval '1 h'"), format!("{local} + interval '1 h'")),
        ("date", format!("({local})::date - 1"), format!("({local} + interval '1 h')::date")),
    ] {
        let db = Db::new(&format!(
            "CREATE TABLE logs (id int, at {kind});
             INSERT INTO logs VALUES (1, {old}), (2, {young}), (3, NULL), (4, 'infinity'), (5, '-infinity')"
        ));
        db.run(&format!(
            "ALTER DATABASE {0} SET timezone = 'Pacific/Pago_Pago'; ALTER DATABASE {0} SET datestyle = 'SQL, DMY'",
            db.name()
        ));
        Cli::new(&db, &format!("{}timezone: Pacific/Kiritimati", config(AGE))).ok("purge old");
        assert_eq!(db.ids("logs"), "2 3 4 5", "{kind}");
    }
}

#[test]
fn the_cutoff_is_fixed_when_the_job_starts() {
    let (db, cli) = scene(LOGS, "older_than: {column: at, age: 1ms}, every: 1d");
    cli.ok("install");
    cli.stage();
    // The update moves the row, so the job crawls a second time.
    db.run("UPDATE logs SET at = now() WHERE id = 1");
    cli.drain();
    assert_eq!(db.ids("logs"), "1");
}

#[test]
fn any_table_works() {
    for table in [
        "CREATE TABLE logs (id int, at date)",
        "CREATE TABLE logs (id int, at date, key uuid PRIMARY KEY DEFAULT gen_random_uuid())",
        "CREATE TABLE logs (id int, at date, address text, leaf text, first text, PRIMARY KEY (at, id))",
        "CREATE DOMAIN day AS date; CREATE TABLE logs (id int, at day)",
        "CREATE TABLE logs (id int, at date) PARTITION BY LIST ((id / 6));
         CREATE TABLE young PARTITION OF logs FOR VALUES IN (0); CREATE TABLE aged PARTITION OF logs DEFAULT",
    ] {
        let rows = "INSERT INTO logs (id, at) SELECT n, current_date - n / 6 * 9 FROM generate_series(1, 10) n";
        let (db, cli) = scene(&format!("{table}; {rows}"), &format!("{AGE}, where: logs.id > 0, batch_size: 2"));
        cli.ok("purge old");
        assert_eq!(db.ids("logs"), YOUNG, "{table}");
    }
}

#[test]
fn a_mark_that_still_meets_the_condition_is_made_once() {
    let columns = "ALTER TABLE logs ADD score numeric(4,1), ADD body json, ADD marked_at timestamptz";
    let set = "set: {note: \"it's\", score: 1.25, body: '{}', marked_at: now}";
    let (db, cli) = scene(&format!("{LOGS} {columns}"), &format!("{AGE}, {set}"));
    cli.ok("purge old").says(&["updated 5 rows"]);
    cli.ok("purge old").says(&["updated 0 rows"]);
    assert_eq!(db.ids("logs WHERE note = 'it''s' AND score = 1.3 AND marked_at IS NOT NULL"), "6 7 8 9 10");
    assert_eq!(db.ids("logs WHERE note IS NULL"), YOUNG);
}

#[test]
fn no_transaction_takes_more_than_batch_size() {
    let (db, cli) = scene(LOGS, "where: 'true', batch_size: 3");
    db.audit("logs");
    cli.ok("purge old");
    assert_eq!(db.text("SELECT count(*) FROM audit GROUP BY xid ORDER BY 1"), "1 3 3 3");
}

#[test]
fn rows_that_resist_are_reported_and_the_others_go() {
    let (db, cli) = scene(LOGS, AGE);
    db.run("CREATE TABLE pins (id int REFERENCES logs DEFERRABLE INITIALLY DEFERRED); INSERT INTO pins VALUES (7)");
    cli.run("purge old").exits(3).says(&["blocked", "pins_id_fkey"]);
    assert_eq!(db.ids("logs"), "1 2 3 4 5 7");
    assert!(cli.rule("old")["applied_until"].is_null());
    db.run("DELETE FROM pins");
    cli.ok("purge old");
    assert_eq!(db.ids("logs"), YOUNG);
}

#[test]
fn row_level_security_is_never_taken_for_no_rows() {
    for hidden in ["logs", "keep"] {
        let (db, cli) = scene(LOGS, "where: id NOT IN (SELECT id FROM keep)");
        db.run("CREATE TABLE keep AS SELECT id FROM logs");
        db.run(&format!("ALTER TABLE {hidden} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"));
        assert_ne!(cli.run("purge old").says(&["row-level security"]).code, Some(0));
        assert_eq!(db.admin().ids("logs"), ALL);
    }
}

#[test]
fn a_failing_purge_holds_up_no_other() {
    let (db, cli) = scene(LOGS, AGE);
    db.run("CREATE TABLE gone AS TABLE logs");
    cli.configure(&format!(
        "{}  divides: {{table: logs, where: 1 / (id - id) = 1, every: 1d}}\n  broken: {{table: gone, {AGE}, every: 1d}}",
        config(&format!("{AGE}, every: 1d"))
    ));
    cli.ok("install");
    db.run("DROP TABLE gone");
    assert_ne!(cli.run("run --until-idle").code, Some(0));
    assert_eq!(db.ids("logs"), YOUNG);
    cli.assert_unhealthy(&["division by zero", "gone"]);
}
