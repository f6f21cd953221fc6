//! Databases that are not in UTC, under a config that names no `timezone`.

use super::*;
use crate::support::{Cluster, LINK};

const ZONES: [&str; 3] = ["America/Los_Angeles", "Asia/Tokyo", "<-09>+09"];

fn move_to(db: &Db, zone: &str) {
    db.run(&format!("ALTER DATABASE {} SET timezone = '{zone}'; SET timezone = '{zone}'", db.name()));
}

fn in_zone(zone: &str, setup: &str) -> Db {
    let db = Db::new("");
    move_to(&db, zone);
    db.run(setup);
    db
}

#[test]
fn a_condition_means_what_it_does_in_psql() {
    for zone in ZONES {
        let db = in_zone(
            zone,
            "CREATE TABLE logs (id int, expires timestamp);
             INSERT INTO logs VALUES (1, now() + interval '1 h'), (2, now() - interval '1 h')",
        );
        let cli = Cli::new(&db, &config("where: expires < now()"));
        cli.ok("check").says(&[zone, "timezone: UTC"]);
        cli.ok("purge old");
        assert_eq!(db.ids("logs"), "1", "{zone}");
    }
}

#[test]
fn a_row_is_old_only_if_it_is_both_as_local_time_and_as_utc() {
    for zone in ZONES {
        let db = in_zone(
            zone,
            "CREATE TABLE logs (id int, at timestamp) PARTITION BY RANGE (at);
             CREATE TABLE oldest PARTITION OF logs FOR VALUES FROM (now() - interval '2 d') TO (now() - interval '1 d');
             CREATE TABLE recent PARTITION OF logs FOR VALUES FROM (now() - interval '1 d')
               TO (least(localtimestamp, now() AT TIME ZONE 'UTC') + interval '1 min');
             CREATE TABLE newest PARTITION OF logs DEFAULT;
             INSERT INTO logs VALUES (1, now()), (2, now() AT TIME ZONE 'UTC'),
               (3, least(localtimestamp, now() AT TIME ZONE 'UTC') - interval '7 h 1 min'), (4, now() - interval '30 h')",
        );
        Cli::new(&db, &config("older_than: {column: at, age: 6h}, drop_partitions: true")).ok("purge old");
        assert_eq!(db.ids("logs"), "1 2", "{zone}");
        assert_eq!(db.text("SELECT inhrelid::regclass::text FROM pg_inherits ORDER BY 1"), "newest recent", "{zone}");
    }
}

#[test]
fn an_installed_condition_does_not_change_its_zone_unseen() {
    let setup = "CREATE TABLE logs (id int, expires timestamp);
        INSERT INTO logs VALUES (1, now() + interval '1 h'), (2, now() - interval '1 h')";
    for command in ["run --until-idle", "purge old"] {
        let db = in_zone("America/Lima", setup);
        let cli = Cli::new(&db, &config("where: expires < now(), every: 1d"));
        cli.ok("install");
        move_to(&db, "Asia/Tokyo");
        cli.run(command).says(&["local times in America/Lima", "now Asia/Tokyo", "pgsweep install"]);
        assert_eq!(db.ids("logs"), "1 2", "{command}");
        cli.ok("install --yes").says(&["changed old", "time zone America/Lima", "time zone Asia/Tokyo"]);
        cli.ok("purge old");
        assert_eq!(db.count("logs"), 0);
    }
}

#[test]
fn a_role_s_zone_stops_no_condition_and_the_warning_names_the_installed_one() {
    let db = in_zone("America/Lima", "CREATE TABLE logs AS SELECT 1 AS id, localtimestamp + interval '1 h' AS expires");
    let cli = Cli::new(&db, &config("where: expires < now()"));
    cli.ok("install");
    db.run(&format!("ALTER ROLE CURRENT_USER IN DATABASE {} SET timezone = 'Asia/Tokyo'", db.name()));
    cli.ok("check").says(&["reads it in America/Lima"]);
    cli.ok("purge old");
    assert_eq!(db.ids("logs"), "1");
    cli.ok("install --yes");
    move_to(&db, "Europe/Berlin");
    cli.run("purge old").exits(2).says(&["now Europe/Berlin"]);
    cli.ok("install --yes");
    cli.ok("purge old");
    assert_eq!(db.count("logs"), 0);
}

#[test]
fn keys_and_kept_rows_are_the_same_moments_in_any_zone() {
    let db = in_zone(
        "Asia/Kathmandu",
        "CREATE TABLE parents (id timestamptz PRIMARY KEY); INSERT INTO parents VALUES ('2024-01-01Z'), ('2024-01-01');
         CREATE TABLE children (id int, parent_id timestamptz);
         INSERT INTO children VALUES (1, '2024-01-01Z'), (2, '2024-01-01')",
    );
    let cli = Cli::new(&db, &format!("{LINK}undo: 1d"));
    cli.ok("install");
    db.run("DELETE FROM parents WHERE id = '2024-01-01Z'");
    cli.drain();
    assert_eq!(db.ids("children"), "2");
    move_to(&db, "America/Los_Angeles");
    cli.ok("restore parents --where true --yes");
    assert_eq!(db.ids("children WHERE parent_id = '2024-01-01Z'"), "1");

    db.run("ALTER TABLE children ALTER parent_id TYPE timestamp");
    cli.run("check").exits(2).says(&["only one of parent_id and id has a time zone", "timezone: UTC"]);
}

const LOCAL_TIMES: &str = "CREATE TABLE logs (id int, at timestamp);
    INSERT INTO logs VALUES (1, now()), (2, now() - interval '2 d')";
const SIX_HOURS: &str = "older_than: {column: at, age: 6h}";

#[test]
fn a_session_s_own_zone_makes_no_row_old() {
    let db = in_zone("America/Los_Angeles", LOCAL_TIMES);
    db.run(&format!("ALTER ROLE CURRENT_USER IN DATABASE {} SET timezone = UTC", db.name()));
    Cli::new(&db, &config(SIX_HOURS)).ok("purge old");
    assert_eq!(db.ids("logs"), "1");
}

#[test]
fn a_row_must_be_old_everywhere_if_the_server_s_zone_is_hidden() {
    let cluster = Cluster::start(&[("timezone", "America/Denver"), ("log_timezone", "UTC")]);
    let db = cluster.database(LOCAL_TIMES);
    let cli = Cli::new(&db, &config(SIX_HOURS));
    assert!(!cli.ok("check").text().contains("every zone"));
    db.run("ALTER ROLE CURRENT_USER SET timezone = UTC");
    cli.ok("check").says(&["every zone"]);
    cli.ok("purge old");
    assert_eq!(db.ids("logs"), "1");
}

#[test]
fn a_row_must_be_old_in_the_installed_zone_too() {
    let db = in_zone("America/Los_Angeles", LOCAL_TIMES);
    let cli = Cli::new(&db, &config(SIX_HOURS));
    cli.ok("install");
    move_to(&db, "UTC");
    cli.ok("purge old");
    assert_eq!(db.ids("logs"), "1");
}

#[test]
fn a_running_worker_sees_the_database_move() {
    let (db, cli) = scene("CREATE TABLE logs (id int, at timestamp)", &format!("{SIX_HOURS}, every: 1s"));
    cli.ok("install");
    let _worker = cli.spawn("run");
    db.wait_for("(SELECT jobs_done > 2 FROM pgsweep.rules)");
    move_to(&db, "-8");
    db.run("INSERT INTO logs VALUES (1, now()), (2, now() - interval '2 d')");
    db.wait_until_empty("logs WHERE id = 2");
    assert_eq!(db.ids("logs"), "1");
}

#[test]
fn a_zone_that_is_spelled_with_utc_is_not_taken_for_it() {
    let db = in_zone(
        "UTC+8",
        "CREATE TABLE logs (id int, at timestamp); INSERT INTO logs VALUES (1, now()), (2, now() - interval '3 d')",
    );
    Cli::new(&db, &config("older_than: {column: at, age: 2h}")).ok("purge old");
    assert_eq!(db.ids("logs"), "1");
}
