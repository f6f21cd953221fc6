//! Work stops while a brake holds, says why, and resumes by itself.

mod time_share;

use serde_json::Value;

use crate::support::*;

fn throttled(throttle: &str) -> String {
    format!("{LINK}throttle: {{{throttle}}}")
}

fn on(cluster: &Cluster, throttle: &str) -> Family {
    let db = cluster.database(&format!("{PARENTS} {CHILDREN}"));
    Family::install(db.session(), db, &throttled(throttle))
}

fn brake(cli: &Cli, name: &str) -> Value {
    cli.status()["brakes"].as_array().unwrap().iter().find(|brake| brake["name"] == name).unwrap().clone()
}

/// Deletes parent 1 under a brake that holds, and expects its children to go only after `release`.
#[track_caller]
fn holds_until(family: &Family, name: &str, release: impl FnOnce()) {
    wait_until("status shows the brake", || brake(family, name)["holding"] == true);
    family.delete_parent(1);
    let run = family.spawn("run");
    wait_until("the log names the brake", || run.log().contains("brake holds") && run.log().contains(name));
    family.run("status").says(&[&format!("brake {name} ")]);
    assert_eq!((family.census(), &family.rule(RULE)["state"]), ("1:4 2:4 3:4".into(), &"braked".into()));
    release();
    family.child.wait_until_empty("children WHERE parent_id = 1");
    run.terminate().exits(0).says(&["brake released"]);
}

#[test]
fn replica_lag_holds_work_and_so_does_a_replica_that_cannot_be_seen() {
    let cluster = Cluster::start(&[]);
    let (family, admin) = (on(&cluster, "max_replica_lag: 1s"), cluster.admin("postgres"));
    let standby = Standby::of(&cluster);
    let refill = || {
        family.drain();
        family.parent.run("INSERT INTO parents VALUES (1)");
        family.add_children("1", 4);
    };

    family.assert_unhealthy(&["max_replica_lag", "pg_monitor"]);
    holds_until(&family, "max_replica_lag", || admin.run("GRANT pg_monitor TO owner"));

    refill();
    standby.admin("postgres").run("SELECT pg_wal_replay_pause()");
    wait_until("the lag shows", || {
        admin.run("CREATE TABLE noise (); DROP TABLE noise");
        brake(&family, "max_replica_lag")["reading"].as_f64() > Some(1.0)
    });
    holds_until(&family, "max_replica_lag", || standby.admin("postgres").run("SELECT pg_wal_replay_resume()"));

    refill();
    standby.0.stop_immediately().unwrap();
    holds_until(&family, "max_replica_lag", || standby.0.restart().unwrap());

    refill();
    admin.run("REVOKE pg_monitor FROM owner");
    family.configure(LINK);
    family.delete_parent(1);
    family.ok("run --until-idle").says(&["brake cannot be read", "pg_monitor"]);
    family.ok("status").says(&["max_replica_lag warns"]);
    assert_eq!(family.census(), "2:4 3:4");
}

#[test]
fn an_archive_backlog_holds_work() {
    let cluster = Cluster::start(&[("archive_mode", "on"), ("archive_command", "")]);
    let (family, admin) = (on(&cluster, "max_archive_backlog: 1"), cluster.admin("postgres"));
    family.delete_parent(4);
    family.assert_unhealthy(&["max_archive_backlog", "pg_monitor"]);
    admin.run("GRANT pg_monitor TO owner");
    assert_eq!(brake(&family, "max_archive_backlog")["holding"], false);
    (0..2).for_each(|_| admin.run("CREATE TABLE noise (); DROP TABLE noise; SELECT pg_switch_wal()"));
    holds_until(&family, "max_archive_backlog", || {
        admin.run("ALTER SYSTEM SET archive_command = 'true'");
        admin.run("SELECT pg_reload_conf()");
        admin.run("SELECT pg_switch_wal()");
    });
}

#[test]
fn a_lagging_slot_holds_work() {
    let cluster = Cluster::start(&[]);
    let (family, admin) = (on(&cluster, "max_slot_lag: 1MB"), cluster.admin("postgres"));
    admin.run("SELECT pg_create_physical_replication_slot('behind', true)");
    admin.run("CREATE TABLE noise AS SELECT generate_series(1, 50000)");
    holds_until(&family, "max_slot_lag", || admin.run("SELECT pg_drop_replication_slot('behind')"));
}

#[test]
fn autovacuum_on_the_table_holds_work() {
    let cluster = Cluster::start(&[("autovacuum", "on"), ("autovacuum_naptime", "1s")]);
    let family = on(&cluster, "yield_to_autovacuum: true");
    family.child.run("ALTER TABLE children SET (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)");
    family.child.run("INSERT INTO children SELECT generate_series(100, 100000); DELETE FROM children WHERE id >= 100");
    holds_until(&family, "yield_to_autovacuum", || {
        family.child.run("ALTER TABLE children SET (autovacuum_enabled = false)");
    });
}

#[test]
fn the_users_query_holds_work_when_it_says_true_or_nothing() {
    let family = on(&Cluster::shared(), "query: SELECT busy FROM load");
    family.assert_unhealthy(&["query", "does not exist"]);
    family.child.run("CREATE TABLE load (busy boolean)");
    family.assert_unhealthy(&["no row"]);
    family.child.run("INSERT INTO load VALUES (NULL)");
    family.assert_unhealthy(&["NULL"]);
    family.child.run("UPDATE load SET busy = true");
    holds_until(&family, "query", || family.child.run("UPDATE load SET busy = false"));

    family.delete_parent(2);
    for query in ["SELECT 0", "DELETE FROM load RETURNING busy", "SELECT false; SELECT false"] {
        family.configure(&throttled(&format!("query: '{query}'")));
        family.run("run --until-idle").exits(3).says(&["brake query", "boolean"]);
    }
    assert_eq!((family.census(), family.child.count("load")), ("2:4 3:4".into(), 1));
}

#[test]
fn work_waits_for_the_window_in_the_configured_zone() {
    let family = Family::usual();
    family.delete_parent(1);
    let tokyo = |hours| format!("to_char(now() AT TIME ZONE 'Asia/Tokyo' + interval '{hours} h', 'HH24:MI')");
    let window = family.child.text(&format!("SELECT {} || '-' || {}", tokyo(-1), tokyo(1)));
    let config = throttled(&format!("window: '{window}'"));
    family.configure(&config);
    family.drain();
    family.ok("status").says(&["brake window holds", "outside"]);
    assert_eq!(family.census(), "1:4 2:4 3:4");
    family.configure(&format!("{config}\ntimezone: Asia/Tokyo"));
    family.drain();
    assert_eq!(family.census(), "2:4 3:4");
}

/// A slow machine only lowers a rate, so only its ceiling is tested.
#[test]
fn two_processes_share_one_row_rate() {
    let family = on(&Cluster::shared(), "rows_per_second: 1000");
    family.add_children("1", 5000);
    family.child.audit("children");
    family.child.run("ALTER TABLE audit ADD at timestamptz DEFAULT clock_timestamp()");
    family.delete_parent(1);
    // Or one process could find nothing due, and leave, while the other is between the stages.
    family.stage();
    let runs = [family.spawn("run --until-idle --json"), family.spawn("run --until-idle --json")];
    let shares = runs.map(|run| run.finish().exits(0).json()["rows"].as_i64().unwrap());
    assert_eq!(shares.iter().sum::<i64>(), 5004);
    // With one of them nearly idle, a rate that each kept to alone would pass too.
    assert!(shares.iter().all(|&rows| rows >= 500), "the processes changed {shares:?} rows");
    assert_eq!(family.census(), "2:4 3:4");
    let rate = family.child.number("SELECT (count(*) / extract(epoch FROM max(at) - min(at)))::int FROM audit");
    assert!(rate <= 1100, "{rate} rows a second");
}

#[test]
fn the_wal_rate_is_a_ceiling() {
    let family = on(&Cluster::start(&[]), "max_wal_rate: 500kB");
    family.add_children("1", 25_000);
    family.delete_parent(1);
    family.stage();
    family.child.run("CREATE TABLE start AS SELECT pg_current_wal_insert_lsn() AS position, now() AS at");
    let output = family.ok("run --until-idle");
    assert_eq!(family.census(), "2:4 3:4");
    let rate = "SELECT ((pg_current_wal_insert_lsn() - position) / extract(epoch FROM now() - at))::int FROM start";
    let rate = family.child.number(rate);
    assert!(rate <= 600_000, "{rate} bytes a second");
    // A busy machine stays well below the ceiling by itself.
    assert!(rate < 400_000 || output.text().contains("max_wal_rate"), "{output}");
}
