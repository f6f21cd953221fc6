//! `purge`, `cancel`, and what `status` says of them.

use nix::sys::signal::Signal;

use super::*;
use crate::support::Cluster;

const MANY: &str = "CREATE TABLE logs AS SELECT id, repeat('.', 400) AS note FROM generate_series(1, 30000) id;";
const NO_SCHEMA: &str = "pg_namespace WHERE nspname = 'pgsweep'";

#[test]
fn a_table_and_a_condition_need_no_config_and_no_install() {
    let (db, cli) = scene(LOGS, AGE);
    std::fs::remove_file(cli.path("pgsweep.yml")).unwrap();
    let purged = cli.ok(&format!("purge --url {} --table logs --where id>5 --batch-size 2", db.url()));
    purged.says(&["5 rows, estimated", "3 batches of up to 2 rows", "pace:", "finish:", "deleted 5 rows"]);
    assert_eq!(db.ids("logs"), YOUNG);
    cli.ok(&format!("history --url {}", db.url())).says(&["delete from logs where id>5", "done", "5 rows deleted"]);
}

#[test]
fn a_dry_run_counts_exactly_and_changes_nothing() {
    let (db, cli) = scene(MANY, "where: id % 7 = 0, batch_size: 1000, interval: 1h");
    let plan = cli.ok("purge old --dry-run --json").json();
    assert_eq!((&plan["rows"], &plan["batches"], &plan["exact"]), (&4285.into(), &5.into(), &true.into()));
    let finish = &plan["expected_finish"].as_str().unwrap();
    assert_eq!(db.number(&format!("SELECT round(extract(epoch FROM '{finish}' - now()) / 3600)")), 4);
    assert_eq!((db.count("logs"), db.count(NO_SCHEMA)), (30_000, 0));
}

#[test]
fn a_dry_run_cannot_write_through_its_condition() {
    let stamp = "CREATE SEQUENCE calls; CREATE FUNCTION stamp() RETURNS bool RETURN setval('calls', 1) > 0";
    let (db, cli) = scene(&format!("{LOGS} {stamp}"), "where: stamp()");
    cli.run("purge old --dry-run").exits(1).says(&["read-only"]);
    assert_eq!(db.text("SELECT is_called FROM calls"), "f");
}

#[test]
fn a_stopped_purge_resumes() {
    for signal in [Signal::SIGKILL, Signal::SIGINT] {
        let (db, cli) = scene(LOGS, AGE);
        let line = "purge --table logs --where id>5 --batch-size 2";
        let first = cli.spawn(&format!("{line} --interval 1h"));
        db.wait_for("(SELECT count(*) = 8 FROM logs)");
        first.signal(signal);
        assert_ne!(first.finish().code, Some(0));
        let second = cli.ok(&format!("{line} --json")).json();
        assert_eq!((&second["plan"]["resumes"], &second["rows"]), (&true.into(), &5.into()));
        assert_eq!(db.ids("logs"), YOUNG);
    }
}

#[test]
fn two_commands_share_one_run() {
    let (db, cli) = scene(MANY, "where: id > 10, batch_size: 500");
    [(); 2].map(|()| cli.spawn("purge old")).into_iter().for_each(|purge| drop(purge.finish().exits(0)));
    assert_eq!(db.ids("logs"), ALL);
    assert_eq!(cli.total("rows_done"), 29_990);
}

#[test]
fn cancel_ends_a_run_and_the_next_starts_afresh() {
    let (db, cli) = scene(LOGS, AGE);
    let purge = cli.spawn("purge old --batch-size 2 --interval 1h");
    db.wait_for("(SELECT count(*) = 8 FROM logs)");
    cli.ok("cancel old");
    purge.finish().exits(1).says(&["cancelled", "deleted 2 rows"]);
    assert!(cli.rule("old")["applied_until"].is_null());
    cli.assert_idle();

    cli.ok("purge old");
    assert_eq!(runs(&cli, "old"), "done:3 cancelled:2");
    let rule = cli.rule("old");
    let (start, until) = (rule["runs"][0]["started_at"].as_str().unwrap(), rule["applied_until"].as_str().unwrap());
    assert_eq!(db.text(&format!("SELECT '{start}'::timestamptz - '{until}'")), "5 days");
}

#[test]
fn a_large_purge_reports_on_space_and_vacuums_if_asked() {
    let db = Cluster::start(&[]).database(MANY);
    let vacuums = "(SELECT vacuum_count FROM pg_stat_user_tables WHERE relname = 'logs')";
    let cli = Cli::new(&db, &config("where: id > 15000"));
    let reader = db.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ");
    let holder = format!("held back by the open transaction of backend {}", reader.text("SELECT pg_backend_pid()"));
    cli.ok("purge old").says(&["reused", "not returned", &holder]);
    reader.commit();

    cli.configure(&config("where: id > 10, vacuum: true"));
    cli.ok("purge old").says(&["reused", "nothing is holding vacuum back"]);
    db.wait_for(&format!("{vacuums} = 1"));
}
