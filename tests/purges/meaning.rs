//! A rule means what it meant to the session that installed it.

use super::*;

fn set(db: &Db, setting: &str) {
    db.run(&format!("ALTER DATABASE {} SET {setting}", db.name()));
}

const DATES: &str = "CREATE TABLE logs (id int PRIMARY KEY, at date);
    INSERT INTO logs VALUES (1, '2024-01-02'), (2, '2024-02-01'), (3, '2001-02-24');";
const ON_A_DATE: &str = "where: \"at = '01/02/24'\", every: 1d";

#[test]
fn a_condition_and_a_trigger_read_dates_as_psql_does() {
    for (style, left, seen) in [("SQL, MDY", "2 3", "2024-01-02"), ("German", "1 3", "2024-02-01")] {
        let (db, cli) = scene(&format!("{DATES} CREATE TABLE seen (day date)"), ON_A_DATE);
        db.before_delete("logs", "INSERT INTO seen VALUES ('01/02/24')");
        set(&db, &format!("DateStyle = '{style}'"));
        cli.ok("purge old");
        assert_eq!((db.ids("logs").as_str(), db.text("SELECT day::text FROM seen").as_str()), (left, seen));
    }
}

#[test]
fn an_installed_purge_keeps_its_order_of_dates() {
    let (db, cli) = scene(DATES, ON_A_DATE);
    cli.ok("install");
    set(&db, "DateStyle = DMY");
    cli.drain();
    assert_eq!(db.ids("logs"), "2 3");
    cli.ok("install --yes").says(&["changed old", "date order MDY", "date order DMY"]);
}

#[test]
fn a_purge_with_no_context_keeps_the_meaning_of_version_2_until_install() {
    let (db, cli) = scene(DATES, "where: \"at = '01/02/24' AND current_setting('TimeZone') = 'UTC'\"");
    cli.ok("install");
    db.run("UPDATE pgsweep.rules SET context = NULL");
    set(&db, "timezone = 'Asia/Tokyo'");
    cli.ok("purge old");
    assert_eq!(db.ids("logs"), "1 2");
    cli.ok("install --yes").says(&["changed old", "date order YMD", "time zone Asia/Tokyo"]);
}

#[test]
fn an_interval_that_psql_would_read_otherwise_is_refused() {
    let (db, cli) = scene(LOGS, "where: \"at < now() + interval '-1 2:03:04'\"");
    cli.ok("check");
    set(&db, "IntervalStyle = sql_standard");
    cli.run("check").exits(2).says(&["its own sign"]);
    cli.configure(&config("where: \"at < now() + interval '-1 -2:03:04'\""));
    cli.ok("check");
}

#[test]
fn an_installed_purge_keeps_its_search_path() {
    let tables = "CREATE TABLE keep AS SELECT 1 AS id; CREATE SCHEMA other; CREATE TABLE other.keep (id int)";
    for command in ["run --until-idle", "purge old"] {
        let (db, cli) = scene(&format!("{LOGS} {tables}"), "where: id NOT IN (TABLE keep), every: 1d");
        cli.ok("install");
        set(&db, "search_path = other, public");
        cli.ok("purge old --dry-run").says(&["9 rows"]);
        cli.ok(command);
        assert_eq!(db.ids("logs"), "1", "{command}");
    }
}

#[test]
fn an_installed_link_keeps_its_search_path() {
    let db = Db::new(
        "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1);
         CREATE TABLE notes (id int, owner int); INSERT INTO notes VALUES (1, 1), (2, 1); CREATE INDEX ON notes (owner);
         CREATE TABLE kinds AS SELECT 1 AS id; CREATE SCHEMA other; CREATE TABLE other.kinds AS SELECT 2 AS id",
    );
    let link = "loose_foreign_keys:\n  notes: [{table: users, column: owner, on_delete: async_delete, \
                conditions: [{column: id, value: {sql: SELECT id FROM kinds}}]}]\n";
    let cli = Cli::new(&db, link);
    cli.ok("install");
    set(&db, "search_path = other, public");
    db.run("DELETE FROM users");
    cli.drain();
    assert_eq!(db.ids("notes"), "2");
}

#[test]
fn a_named_key_does_not_pass_to_a_namesake() {
    for choice in ["follow", "nullify"] {
        let tables = "CREATE TABLE steps (log int REFERENCES logs); CREATE SCHEMA legal;
            CREATE TABLE legal.steps (log int REFERENCES logs); INSERT INTO legal.steps VALUES (10)";
        let (db, cli) = scene(&format!("{LOGS} {tables}"), &format!("{AGE}, {choice}: [steps.log]"));
        cli.ok("install");
        db.run("DROP TABLE steps");
        cli.run("purge old").exits(2).says(&["steps.log in the schema legal", "pgsweep install"]);
        assert_eq!(db.count("legal.steps WHERE log = 10"), 1);
        cli.ok("install --yes").says(&["changed old", "steps.log in the schema public"]);
        cli.ok("purge old");
        assert_eq!(db.ids("logs"), YOUNG);
    }
}

#[test]
fn a_namesake_that_is_newer_than_the_plan_takes_no_rows() {
    let tables = "CREATE TABLE keep AS SELECT 10 AS id; CREATE SCHEMA app";
    let (db, cli) = scene(&format!("{LOGS} {tables}"), "where: id NOT IN (TABLE keep), every: 1d");
    set(&db, "search_path = app, public");
    cli.ok("install");
    cli.ok("pause --stage delete");
    let purge = cli.spawn("purge old");
    db.wait_for("EXISTS (SELECT FROM pgsweep.batches)");
    // The row is staged, and only the batch's own test can spare it.
    db.run("INSERT INTO keep VALUES (1); CREATE TABLE app.keep (id int)");
    cli.ok("resume");
    purge.finish().says(&["now means app.keep"]);
    assert_eq!(db.count("logs"), 10);
}

const CLOSED: &str = "CREATE TABLE closed AS SELECT 10 AS id; CREATE TABLE owners AS SELECT 10 AS log";
/// Each a condition that takes log 10, and a migration after which it would take them all.
const CAPTURES: [(&str, &str); 3] = [
    ("id IN (SELECT id FROM closed)", "ALTER TABLE closed RENAME id TO log"),
    ("EXISTS (SELECT FROM public.owners WHERE log = id)", "ALTER TABLE owners ADD id int DEFAULT 10"),
    ("is_owned(id)", "ALTER TABLE owners ADD wanted int DEFAULT 10"),
];
const IS_OWNED: &str = "CREATE FUNCTION is_owned(wanted int) RETURNS bool LANGUAGE sql
    AS 'SELECT EXISTS (SELECT FROM owners WHERE log = wanted)';";

#[test]
fn a_name_that_has_passed_to_another_column_stops_its_rule() {
    let computed = ("id = 1, set: {note: {sql: SELECT max(id) + 0 FROM closed}}", "ALTER TABLE closed DROP id");
    for (condition, migration) in CAPTURES.into_iter().chain([computed]) {
        let (db, cli) = scene(&format!("{LOGS} {CLOSED}; {IS_OWNED}"), &format!("where: {condition}"));
        cli.ok("install");
        db.run(migration);
        cli.run("purge old").exits(2).says(&["now means", "pgsweep install"]);
        assert_eq!(db.count("logs WHERE note IS NULL"), 10);
        if condition != computed.0 {
            cli.ok("install --yes").says(&["changed old", "the column"]);
            cli.ok("purge old");
            assert_eq!(db.count("logs"), 0);
        }
    }
}

#[test]
fn a_column_that_is_newer_than_the_plan_takes_no_rows() {
    let (condition, migration) = CAPTURES[2];
    for command in ["purge old", &format!("purge --table logs --where {condition}")] {
        let (db, cli) = scene(&format!("{LOGS} {CLOSED}; {IS_OWNED}"), &format!("where: {condition}"));
        cli.ok("install");
        cli.ok("pause --stage delete");
        let purge = cli.spawn(command);
        db.wait_for("EXISTS (SELECT FROM pgsweep.batches)");
        // The row is staged, and only the batch's own test can spare it.
        db.run(&format!(
            "DELETE FROM owners; INSERT INTO owners VALUES (1); {migration}; UPDATE owners SET wanted = 1"
        ));
        db.run("UPDATE pgsweep.rules SET paused = '{}'; UPDATE pgsweep.controls SET paused = '{}'");
        purge.finish().says(&["now means"]);
        assert_eq!(db.count("logs"), 10, "{command}");
    }
}

#[test]
fn a_running_worker_stops_at_a_renamed_column() {
    let (condition, migration) = CAPTURES[0];
    let (db, cli) = scene(&format!("{LOGS} {CLOSED}"), &format!("where: {condition}, every: 1s"));
    cli.ok("install");
    let worker = cli.spawn("run");
    db.wait_for("(SELECT jobs_done > 2 FROM pgsweep.rules)");
    db.run(migration);
    crate::support::wait_until("it stops", || worker.log().contains("now means") || db.count("logs") < 9);
    assert_eq!(db.count("logs"), 9);
}

#[test]
fn a_harmless_column_stops_nothing() {
    let condition = "where: EXISTS (SELECT FROM owners WHERE log = logs.id)";
    let (db, cli) = scene(&format!("{LOGS} {CLOSED}"), condition);
    cli.ok("install");
    db.run("ALTER TABLE owners ADD id int, ADD note text; ALTER TABLE logs ADD log int");
    cli.ok("purge old");
    assert_eq!(db.count("logs"), 9);
}

#[test]
fn an_installed_purge_keeps_its_settings() {
    let (db, cli) = scene(LOGS, "where: note = NULL");
    cli.ok("install");
    set(&db, "transform_null_equals = on");
    cli.ok("purge old");
    assert_eq!(db.count("logs"), 10);
    cli.ok("install --yes").says(&["changed old", "transform_null_equals on"]);
}

#[test]
fn a_composite_value_is_cleared_whichever_of_its_fields_are_null() {
    let db = Db::new(
        "CREATE TYPE address AS (street text, flat text); CREATE TABLE people (id int PRIMARY KEY, home address);
         INSERT INTO people VALUES (1, ('High', '2a')), (2, ('Low', NULL)), (3, (NULL, NULL)), (4, NULL)",
    );
    Cli::new(&db, "purges: {homes: {table: people, where: id > 0, set: {home: null}}}")
        .ok("purge homes")
        .says(&["3 rows"]);
    assert_eq!(db.count("people WHERE num_nulls(home) = 1"), 4);
}

#[test]
fn a_name_that_a_result_or_a_row_has_lost_or_gained_stops_its_rule() {
    const PICK: &str = "LANGUAGE sql STABLE AS 'SELECT 10, 0'";
    let returning =
        |result: &str| format!("DROP FUNCTION IF EXISTS lib.picks; CREATE FUNCTION lib.picks{result} {PICK}");
    let (lost, gained) = ("id IN (SELECT id FROM lib.picks())", "EXISTS (SELECT FROM lib.picks() WHERE n = id)");
    let rename = "ALTER TYPE pick RENAME ATTRIBUTE id TO log".to_owned();
    for (condition, before, migration) in [
        (lost, returning("() RETURNS TABLE (id int, n int)"), returning("() RETURNS TABLE (log int, n int)")),
        (lost, returning("(OUT id int, OUT n int)"), returning("(OUT n int, OUT id int)")),
        (gained, returning("() RETURNS TABLE (n int, m int)"), returning("() RETURNS TABLE (n int, id int)")),
        (lost, returning("() RETURNS SETOF pick"), rename.clone()),
        ("id IN (SELECT id FROM unnest(picks))", "ALTER TABLE logs ADD picks pick[]".into(), rename.clone()),
        ("id IN (SELECT id FROM json_populate_record(NULL::pick, note::json))", String::new(), rename),
    ] {
        let schema = format!("{LOGS} CREATE SCHEMA lib; CREATE TYPE pick AS (id int, n int); {before}");
        let (db, cli) = scene(&schema, &format!("where: '{condition}'"));
        cli.ok("install");
        cli.ok("purge old --dry-run");
        db.run(&migration);
        cli.run("purge old").exits(2).says(&["now means", "pgsweep install"]);
        assert_eq!(db.count("logs"), 10, "{migration}");
    }
}

#[test]
fn a_rule_with_no_sql_fires_triggers_under_the_search_path_of_its_install() {
    let db = Db::new(&format!(
        "{LOGS} CREATE TABLE users AS SELECT 1 AS id; ALTER TABLE users ADD PRIMARY KEY (id);
         CREATE TABLE seen (id int); CREATE SCHEMA other; CREATE TABLE other.seen (id int)"
    ));
    let link = "loose_foreign_keys:\n  logs: [{table: users, column: id, on_delete: async_delete}]\n";
    let cli = Cli::new(&db, &format!("{link}{}", config(&format!("{AGE}, every: 1d"))));
    cli.ok("install");
    db.before_delete("logs", "INSERT INTO seen VALUES (OLD.id)");
    set(&db, "search_path = other, public");
    db.run("DELETE FROM users");
    cli.drain();
    assert_eq!([db.ids("public.seen"), db.ids("other.seen")], ["1 6 7 8 9 10", ""]);
}

const MARKED: &str = "where: EXISTS (SELECT FROM logs mark WHERE mark.id = 1)";

#[test]
fn rows_that_fit_a_batch_go_together_with_their_mark() {
    let (db, cli) = scene("CREATE TABLE logs AS SELECT generate_series(1, 900) AS id", MARKED);
    cli.ok("purge old");
    assert_eq!(db.count("logs"), 0);
}

#[test]
fn a_purge_counts_the_rows_that_its_own_changes_have_spared() {
    let setup = "CREATE TABLE logs AS SELECT generate_series(1, 900) AS id, 0 AS mark";
    let unset = "where: EXISTS (SELECT FROM logs first WHERE id = 1 AND mark = 0), set: {mark: 1}";
    for (rule, command) in [(MARKED, Some("purge old")), (unset, Some("purge old")), (MARKED, None)] {
        let (db, cli) = scene(setup, &format!("{rule}, batch_size: 100, interval: 1ms, every: 1d"));
        cli.ok("purge old --dry-run").says(&["stops meeting the condition as others go"]);
        if let Some(command) = command {
            cli.run(command).exits(3).says(&["chosen rows that stay"]);
        } else {
            cli.ok("install");
            cli.drain();
        }
        let left = db.count("logs WHERE mark = 0");
        assert!(left > 0, "{rule}");
        cli.ok("history").says(&["incomplete"]);
        cli.ok("history --json").says(&[&format!("own deletes: {left}")]);
    }
}

#[test]
fn rows_that_cannot_be_tested_again_are_not_taken_for_gone() {
    let setup = "CREATE TABLE logs AS SELECT generate_series(1, 900) AS id;
        CREATE FUNCTION is_marked() RETURNS bool LANGUAGE plpgsql STABLE AS $$ BEGIN
          IF EXISTS (SELECT FROM logs WHERE id = 1) THEN RETURN true; END IF;
          IF current_query() ~ 'IS NOT TRUE' THEN RAISE query_canceled; END IF;
          RETURN false;
        END $$";
    let (db, cli) = scene(setup, "where: is_marked(), batch_size: 100");
    let purge = cli.run("purge old");
    purge.exits(3).says(&[&format!("own deletes: {}", db.count("logs"))]);
}

#[test]
fn a_purge_stops_where_its_setting_has_another_value() {
    let (db, cli) = scene(LOGS, "where: \"id::text IS DISTINCT FROM current_setting('app.keep', true)\", every: 1d");
    let alter = |change: &str| db.admin().run(&format!("ALTER DATABASE {} {change}", db.name()));
    alter("SET app.keep = 1");
    cli.ok("install");
    alter("RESET app.keep");
    cli.run("run --until-idle").says(&["the setting app.keep"]);
    assert_eq!(db.count("logs"), 10);
    alter("SET app.keep = 2");
    cli.ok("install --yes").says(&["changed old", "another value of app.keep"]);
    cli.drain();
    assert_eq!(db.ids("logs"), "2");
}
