//! The time share. A busy machine can only make pgsweep slower, so these tests bound its speed from above.

use std::process::Stdio;
use std::time::{Duration, Instant};

use super::brake;
use crate::support::*;

/// Each batch takes at least 30 ms, and notes when.
const SLOW_LOGS: &str = "
    CREATE TABLE logs (id int PRIMARY KEY); CREATE TABLE batches (began timestamptz, ended timestamptz);
    CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE began timestamptz := clock_timestamp();
      BEGIN PERFORM pg_sleep(0.03); INSERT INTO batches VALUES (began, clock_timestamp()); RETURN OLD; END $$;
    CREATE TRIGGER slow BEFORE DELETE ON logs FOR EACH ROW EXECUTE FUNCTION slow();";
const WORKED_SHARE: &str = "SELECT 100 * extract(epoch FROM sum(ended - began)) / extract(epoch FROM max(ended) - min(began)) \
                            FROM batches";

fn purge(throttle: &str) -> String {
    format!("purges: {{old: {{table: logs, where: id > 0, every: 1d, batch_size: 1}}}}\nthrottle: {{{throttle}}}")
}

fn slow_logs(cluster: &Cluster, rows: i32) -> Db {
    cluster.database(&format!("{SLOW_LOGS} INSERT INTO logs SELECT generate_series(1, {rows})"))
}

fn worked_percent(db: &Db) -> f64 {
    db.text(WORKED_SHARE).parse().unwrap()
}

#[test]
fn a_fixed_share_holds_over_several_processes_behind_a_pooler() {
    allow_more_time();
    let cluster = Cluster::start(&[]);
    let db = slow_logs(&cluster, 40);
    let bouncer = Bouncer::before(&cluster, 4);
    let cli = Cli::new(&db, &format!("{}\ndatabases: {{main: '{}'}}", purge("time_share: 20%"), bouncer.url(&db)));
    cli.ok("install");
    let processes = [cli.spawn("run"), cli.spawn("run"), cli.spawn("run")];
    wait_until("status shows the share", || brake(&cli, "time_share")["holding"] == true);
    cli.ok("status").says(&["may work 20% of the time"]);
    db.wait_until_empty("logs");
    processes.into_iter().for_each(|process| drop(process.terminate().exits(0)));
    // Each process's first batch is ahead of the share.
    assert!(worked_percent(&db) < 24.0, "{}", worked_percent(&db));
}

#[test]
fn a_run_until_idle_waits_for_its_share() {
    allow_more_time();
    let db = slow_logs(&Cluster::shared(), 3);
    let cli = Cli::new(&db, &purge("time_share: 2%"));
    cli.ok("install");
    cli.drain();
    assert_eq!(db.count("logs"), 0);
    assert!(worked_percent(&db) < 4.0, "{}", worked_percent(&db));
}

#[test]
fn time_left_follows_the_present_share() {
    let db = slow_logs(&Cluster::shared(), 1000);
    let cli = Cli::new(&db, &purge("time_share: off"));
    cli.ok("install");
    let quick = cli.spawn("run");
    db.wait_for("(SELECT count(*) FROM batches) > 50");
    quick.terminate().exits(0);
    cli.configure(&purge("time_share: 2%"));
    let _slow = cli.spawn("run");
    // At 30 ms a row and 2% of the time, each row takes at least 1.5 s.
    wait_until("time left is long", || cli.rule("old")["seconds_left"].as_f64() > Some(1.4 * db.count("logs") as f64));
}

#[test]
fn a_count_paces_itself_and_stores_nothing() {
    let db = Db::new(
        "CREATE TABLE logs (id int) PARTITION BY HASH (id);
         DO $$ BEGIN FOR n IN 0..4 LOOP
           EXECUTE format('CREATE TABLE logs_%s PARTITION OF logs FOR VALUES WITH (MODULUS 5, REMAINDER %1$s)', n);
         END LOOP; END $$;
         INSERT INTO logs SELECT generate_series(1, 50);
         CREATE FUNCTION slow(int) RETURNS bool LANGUAGE sql STABLE AS 'SELECT true FROM pg_sleep(0.002)'",
    );
    let cli = Cli::new(&db, "purges: {old: {table: logs, where: slow(id)}}\nthrottle: {time_share: 2%}");
    let started = Instant::now();
    cli.ok("purge old --dry-run").says(&["50"]);
    // The rows before the last partition take over 60 ms.
    assert!(started.elapsed() > Duration::from_millis(2500), "{:?}", started.elapsed());
    assert_eq!(db.count("pg_namespace WHERE nspname = 'pgsweep'"), 0);
}

#[test]
fn auto_yields_to_another_role_with_no_privilege_and_returns_when_it_is_gone() {
    let cluster = Cluster::start(&[]);
    let db = slow_logs(&cluster, 10_000);
    // The address is the application's own, name and all.
    let url = format!("{}?application_name=pgbench", db.url());
    let cli = Cli::new(&db, &format!("{}\ndatabases: {{main: '{url}'}}", purge("min_time_share: 15%")));
    cli.ok("install");
    let script = cluster.server().directory().join("load.sql");
    std::fs::write(&script, "SELECT pg_current_xact_id(), pg_sleep(0.05)").unwrap();
    let mut pgbench = cluster.server().command("pgbench");
    pgbench.args(["--no-vacuum", "--client=4", "--time=600", "--file"]).arg(&script).stdin(Stdio::null());
    let application = Process::start(pgbench.arg(cluster.server().url("postgres")));
    let _run = cli.spawn("run");

    wait_until("the share is at its least", || {
        let share = brake(&cli, "time_share");
        share["reading"] == 0.15 && share["message"].as_str().unwrap().contains("sessions busy")
    });
    assert_eq!((&cli.status()["healthy"], &cli.rule("old")["state"]), (&true.into(), &"working".into()));
    drop(application);
    wait_until("the limit is gone", || brake(&cli, "time_share")["reading"] == 1.0);
    assert!(db.count("logs") > 0);
}

#[test]
fn a_wrong_share_names_the_right_forms() {
    let db = Db::new("");
    for (throttle, words) in [
        ("time_share: 0.25", ["`0.25`", "like 20%, or `auto` or `off`"]),
        ("time_share: 0%", ["`0%`", "above 0%"]),
        ("min_time_share: auto", ["`auto`", "like 20%"]),
    ] {
        Cli::new(&db, &format!("throttle: {{{throttle}}}")).run("check").exits(2).says(&words);
    }
}
