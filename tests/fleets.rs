//! Shards, outages, failover and processes that freeze.

use nix::sys::signal::Signal;

use crate::support::*;

#[test]
fn children_go_in_every_shard_once_no_shard_has_the_parent() {
    let shards = [(); 2].map(|()| Db::new(&format!("{PARENTS} {CHILDREN}")));
    let [a, b] = shards.each_ref().map(|db| format!("{{url: '{}', tables: [parents, children]}}", db.url()));
    let cli = Cli::new(&shards[0], &format!("{LINK}databases: {{a: {a}, b: {b}}}"));
    let counts = || shards.each_ref().map(|db| db.session().count("children"));
    cli.ok("install");
    shards[0].run("DELETE FROM parents WHERE id < 3");
    cli.drain();
    assert_eq!(counts(), [12, 12]);
    shards[1].run("DELETE FROM parents WHERE id = 1");
    cli.drain();
    assert_eq!(counts(), [8, 8]);

    // A shard that is down has not said that the parent is absent.
    shards[0].run("DELETE FROM parents WHERE id = 3");
    shards[1].run("DELETE FROM parents WHERE id = 2");
    shards[1].allow_connections(false);
    cli.run("run --until-idle").exits(1).says(&["database b"]);
    shards[1].allow_connections(true);
    cli.drain();
    assert_eq!(counts(), [4, 4]);
    assert_eq!(shards[0].ids("children"), "9 10 11 12");
}

#[test]
fn a_database_that_is_down_delays_only_its_own_work() {
    let main = Db::new(&format!("{PARENTS} {CHILDREN}"));
    let ci = Db::new("CREATE TABLE builds AS SELECT n AS id, n AS parent_id FROM generate_series(1, 3) n");
    let config = format!("{LINK}  builds: [{{table: parents, column: parent_id, on_delete: async_delete}}]");
    let cli = Cli::across(&[("main", &main), ("ci", &ci)], &config);
    cli.ok("install");
    // Down before the process starts, and then again while it runs.
    let mut run = None;
    for id in 1..=2 {
        ci.allow_connections(false);
        run.get_or_insert_with(|| cli.spawn("run"));
        main.run(&format!("DELETE FROM parents WHERE id = {id}"));
        main.wait_until_empty(&format!("children WHERE parent_id = {id}"));
        cli.assert_unhealthy(&["unreachable", "database ci"]);
        ci.allow_connections(true);
        ci.session().wait_until_empty(&format!("builds WHERE parent_id = {id}"));
    }
    wait_until("the jobs end", || cli.is_idle());
}

#[test]
fn the_end_state_is_exact_through_kills_and_crashes_of_either_server() {
    let clusters = [(); 2].map(|()| Cluster::start(&[]));
    let config = link("on_delete: async_delete, delete_limit: 20");
    let family = Family::install(clusters[0].database(PARENTS), clusters[1].database(CHILDREN), &config);
    family.parent.run("INSERT INTO parents SELECT generate_series(100, 499)");
    family.add_children("100 + n % 400", 16_000);
    let survivor = family.spawn("run");
    for round in 0..4 {
        let victim = family.spawn("run");
        let doomed = |column| format!("{column} >= 100 AND {column} % 5 = {round}");
        family.parent.session().run(&format!("DELETE FROM parents WHERE {}", doomed("id")));
        family
            .child
            .session()
            .wait_for(&format!("(SELECT count(*) FROM children WHERE {}) < 3200", doomed("parent_id")));
        clusters[round % 2].server().stop_immediately().unwrap();
        drop(victim);
        clusters[round % 2].server().restart().unwrap();
    }
    wait_until("every job ends", || family.is_idle());
    let child = family.child.session();
    assert_eq!((child.count("children"), family.total("rows_done")), (3212, 12_800));
    assert_eq!(child.count("children WHERE parent_id >= 100 AND parent_id % 5 = 4"), 3200);
    survivor.terminate().exits(0);
}

#[test]
fn a_frozen_process_loses_its_batch_and_does_no_harm_when_it_wakes() {
    let family = Family::apart(PARENTS, CHILDREN, LINK);
    let wait = "WHILE NOT pg_try_advisory_xact_lock_shared(7) LOOP PERFORM pg_sleep(0.01); END LOOP";
    family.child.before_delete("children", wait);
    let gate = family.child.begin("SELECT pg_advisory_xact_lock(7)");
    family.delete_parent(1);
    let frozen = Process::start(family.command(["run"]).env("PGSWEEP_FAIL_LIMIT_SILENCE", "2"));
    family.child.wait_for_session("wait_event = 'PgSleep'");
    frozen.signal(Signal::SIGSTOP);
    gate.commit();
    family.drain();
    assert_eq!(family.census(), "2:4 3:4");
    frozen.signal(Signal::SIGCONT);
    family.delete_parent(2);
    wait_until("the job ends", || family.is_idle());
    assert_eq!((family.census(), family.total("rows_done")), ("3:4".into(), 8));
}

#[test]
fn a_process_that_froze_halfway_through_a_message_loses_its_batch_too() {
    let family = Family::usual();
    family.delete_parent(1);
    family.stage();
    // No signal can be timed that well. An unfinished COPY leaves the server in the same wait.
    let connect =
        || postgres::Client::connect(&format!("{}?application_name=pgsweep", family.child.url()), postgres::NoTls);
    let (mut bystander, mut frozen) = (connect().unwrap(), connect().unwrap());
    let harmless = bystander.copy_in("COPY parents FROM STDIN").unwrap();
    frozen.batch_execute("BEGIN; SELECT FROM pgsweep.batches FOR UPDATE").unwrap();
    let _unfinished = frozen.copy_in("COPY parents FROM STDIN").unwrap();
    family.set_limit("STUCK", 2);
    family.ok("run --until-idle").says(&["frozen process"]);
    assert_eq!(family.census(), "2:4 3:4");
    harmless.finish().unwrap();
}

#[test]
fn after_a_failover_work_goes_on_at_the_new_primary() {
    let cluster = Cluster::start(&[]);
    let (main, ci) = (cluster.database(PARENTS), Db::new(CHILDREN));
    let standby = Standby::of(&cluster);
    let [new, old] = [&standby.0, cluster.server()].map(|server| (server.directory().display(), server.port()));
    let config = |hosts: String| {
        let main = format!("{hosts} user=owner dbname={} target_session_attrs=read-write", main.name());
        format!("{LINK}databases: {{main: '{main}', ci: '{}'}}", ci.url())
    };
    let cli = Cli::new(&main, &config(format!("host={} port={}", new.0, new.1)));
    cli.run("install").exits(1).says(&["database main", "standby"]);
    cli.configure(&config(format!("host={},{} port={},{}", new.0, old.0, new.1, old.1)));
    cli.ok("install");
    let run = cli.spawn("run");
    main.run("DELETE FROM parents WHERE id = 1");
    ci.wait_until_empty("children WHERE parent_id = 1");

    let heir = standby.admin(main.name());
    heir.wait_for(&format!("pg_last_wal_replay_lsn() >= '{}'", main.text("SELECT pg_current_wal_flush_lsn()")));
    cluster.server().stop_immediately().unwrap();
    wait_until("it turns the standby down", || run.log().contains("it is a standby"));
    heir.run("SELECT pg_promote()");
    heir.run("DELETE FROM parents WHERE id = 2");
    ci.wait_until_empty("children WHERE parent_id = 2");
    assert_eq!(ci.count("children"), 4);
    run.terminate().exits(0);
}

#[test]
fn a_small_parent_does_not_wait_for_a_huge_one() {
    let family = Family::apart(PARENTS, CHILDREN, &format!("{LINK}throttle: {{rows_per_second: 1000}}"));
    family.add_children("1", 200_000);
    let _run = family.spawn("run");
    family.delete_parent(1);
    wait_until("the huge one is under way", || family.total("rows_done") > 0);
    family.delete_parent(2);
    family.child.wait_until_empty("children WHERE parent_id = 2");
    assert!(family.child.count("children WHERE parent_id = 1") > 150_000);
}
