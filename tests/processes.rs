//! Any process can die at any moment, and any number share the work.

use nix::sys::signal::Signal;

use crate::support::*;

/// Holds every delete of a child until the returned session commits.
fn close_the_gate(family: &Family) -> Db {
    let wait = "WHILE NOT pg_try_advisory_xact_lock_shared(7) LOOP PERFORM pg_sleep(0.01); END LOOP";
    family.child.before_delete("children", wait);
    family.child.begin("SELECT pg_advisory_xact_lock(7)")
}

/// 300 parents with 10 children each, beside the usual three.
fn crowd() -> Family {
    let family = Family::apart(PARENTS, CHILDREN, &link("on_delete: async_delete, delete_limit: 20"));
    family.parent.run("INSERT INTO parents SELECT generate_series(100, 399)");
    family.add_children("100 + n % 300", 3000);
    family
}

#[test]
fn the_two_stages_can_run_in_separate_processes() {
    let family = Family::apart(PARENTS, CHILDREN, LINK);
    family.delete_parent(1);
    family.ok("run --only delete --until-idle");
    family.stage();
    assert_eq!(family.census(), "1:4 2:4 3:4");
    family.ok("run --only delete --until-idle");
    assert_eq!(family.census(), "2:4 3:4");

    let _stages = [family.spawn("run --only crawl"), family.spawn("run --only delete")];
    family.delete_parent(2);
    wait_until("both jobs end", || family.is_idle());
    assert_eq!(family.census(), "3:4");
}

#[test]
fn until_idle_does_not_wait_for_ticks() {
    let family = Family::apart(PARENTS, CHILDREN, &format!("{LINK}crawl: {{every: 1h}}\ndelete: {{every: 1h}}"));
    family.delete_parent(1);
    family.drain();
    assert_eq!(family.census(), "2:4 3:4");
    family.assert_idle();
}

#[test]
fn workers_delete_side_by_side() {
    let config = format!("{LINK}delete: {{workers: 3, batch_size: 1, batch_time: 10s, every: 50ms}}");
    let family = Family::together(PARENTS, CHILDREN, &config);
    let _gate = close_the_gate(&family);
    family.delete_parent(1);
    let _run = family.spawn("run");
    family.child.wait_for_session("wait_event = 'PgSleep' HAVING count(*) = 3");
}

#[test]
fn a_signal_ends_run_cleanly_in_the_middle_of_a_batch() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let family = Family::usual();
        let gate = close_the_gate(&family);
        family.delete_parent(1);
        let run = family.spawn("run");
        family.child.wait_for_session("wait_event = 'PgSleep'");
        run.signal(signal);
        gate.commit();
        run.finish().exits(0);
        family.drain();
        assert_eq!(family.census(), "2:4 3:4");
    }
}

#[test]
fn sigterm_does_not_wait_for_the_next_tick() {
    let family = Family::together(PARENTS, CHILDREN, &format!("{LINK}crawl: {{every: 1h}}\ndelete: {{every: 1h}}"));
    family.delete_parent(1);
    let run = family.spawn("run");
    wait_until("the first tick has come", || family.total("staged_rows") + family.total("rows_done") > 0);
    run.terminate().exits(0);
}

#[test]
fn a_batch_whose_process_is_killed_is_done_by_another() {
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        let gate = close_the_gate(&family);
        family.delete_parent(1);
        let victim = family.spawn("run");
        family.child.wait_for_session("wait_event = 'PgSleep'");
        drop(victim);
        gate.commit();
        let _heir = family.spawn("run");
        wait_until("the job ends", || family.is_idle());
        assert_eq!((family.census(), family.total("rows_done")), ("2:4 3:4".into(), 4));
    }
}

#[test]
fn processes_killed_over_and_over_lose_nothing_and_count_each_row_once() {
    let family = crowd();
    let mut random = fastrand::Rng::with_seed(7);
    for round in 0..15 {
        family.parent.run(&format!("DELETE FROM parents WHERE id >= 100 AND id % 15 = {round}"));
        let _victims = [family.spawn("run"), family.spawn("run")];
        // Each round dies a different number of commits into its work.
        let xid = "txid_snapshot_xmax(txid_current_snapshot())";
        let (start, commits) = (family.child.number(&format!("SELECT {xid}")), random.i64(1..12));
        family.child.wait_for(&format!("{xid} >= {start} + {commits}"));
    }
    let _run = family.spawn("run");
    wait_until("every job ends", || family.is_idle());
    assert_eq!((family.census(), family.total("rows_done")), ("1:4 2:4 3:4".into(), 3000));
}

#[test]
fn several_processes_share_the_work_without_repeating_it() {
    let family = crowd();
    let runs = [(); 3].map(|()| family.spawn("run"));
    for round in 0..10 {
        family.parent.run(&format!("DELETE FROM parents WHERE id >= 100 AND id % 10 = {round}"));
        family.child.wait_for(&format!(
            "(SELECT count(*) FROM children WHERE parent_id >= 100 AND parent_id % 10 = {round}) < 300"
        ));
    }
    wait_until("every job ends", || family.is_idle());
    assert_eq!((family.census(), family.total("rows_done")), ("1:4 2:4 3:4".into(), 3000));
    for run in runs {
        run.terminate().exits(0);
    }
}

#[test]
fn a_running_process_outlives_a_crash_of_the_server() {
    let cluster = Cluster::start(&[]);
    let family = Family::install(cluster.database(PARENTS), cluster.database(CHILDREN), LINK);
    let _gate = close_the_gate(&family);
    family.delete_parent(1);
    let run = family.spawn("run");
    family.child.wait_for_session("wait_event = 'PgSleep'");
    cluster.server().stop_immediately().unwrap();
    cluster.server().restart().unwrap();
    family.parent.session().run("DELETE FROM parents WHERE id = 2");
    let child = family.child.session();
    child.wait_until_empty("children WHERE parent_id < 3");
    assert_eq!(child.count("children"), 4);
    run.terminate().exits(0);
}
