//! No wrong row: whatever happens between the crawl and the delete.

use crate::support::*;

/// Stages parent 1's children, lets `meanwhile` act, and finishes the work.
#[track_caller]
fn between_the_stages(config: &str, meanwhile: impl Fn(&Family), census: &str) {
    for family in Family::both(PARENTS, CHILDREN, config) {
        family.delete_parent(1);
        family.stage();
        meanwhile(&family);
        family.drain();
        assert_eq!(family.census(), census);
        family.assert_idle();
    }
}

#[test]
fn a_child_moved_to_another_parent_survives() {
    between_the_stages(LINK, |family| family.child.run("UPDATE children SET parent_id = 2 WHERE id = 1"), "2:5 3:4");
}

#[test]
fn children_survive_when_their_parent_is_back_before_the_batch() {
    between_the_stages(LINK, |family| family.parent.run("INSERT INTO parents VALUES (1)"), "1:4 2:4 3:4");
}

#[test]
fn a_child_that_stops_meeting_the_conditions_survives() {
    let config = link("on_delete: async_delete, conditions: [{column: note, value: null}]");
    between_the_stages(
        &config,
        |family| family.child.run("UPDATE children SET note = 'keep' WHERE id = 1"),
        "1:1 2:4 3:4",
    );
}

#[test]
fn a_row_that_takes_over_a_staged_address_survives() {
    let reuse = |family: &Family| {
        free_the_staged_addresses(family);
        assert_eq!(family.child.text("INSERT INTO children VALUES (99, 2) RETURNING ctid"), "(0,1)");
    };
    between_the_stages(LINK, reuse, "2:5 3:4");
}

#[test]
fn rewriting_the_table_after_the_crawl_neither_harms_nor_hides_a_row() {
    let rewrite = |family: &Family| {
        family.child.run("CREATE INDEX backwards ON children (id DESC); CLUSTER children USING backwards");
    };
    between_the_stages(LINK, rewrite, "2:4 3:4");
}

fn free_the_staged_addresses(family: &Family) {
    family.child.run("DELETE FROM children WHERE parent_id = 1");
    wait_until("vacuum frees the addresses", || {
        family.child.run("VACUUM (INDEX_CLEANUP on) children");
        let probe = family.child.begin("");
        let free = probe.text("INSERT INTO children VALUES (98) RETURNING ctid") == "(0,1)";
        probe.run("ROLLBACK");
        free
    });
    family.child.run("VACUUM (INDEX_CLEANUP on) children");
}

#[test]
fn a_parent_that_returns_during_a_batch_keeps_its_new_child() {
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        family.delete_parent(1);
        family.stage();
        free_the_staged_addresses(&family);
        // The trigger holds the worker inside its DELETE, after any probe that it makes first.
        family.child.run(&format!(
            "{GATE} CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pass_gate(); RETURN NULL; END';
             CREATE TRIGGER wait BEFORE DELETE ON children EXECUTE FUNCTION wait()"
        ));
        let gate = Gate::close(&family.child);
        let _run = family.spawn("run");
        let statement = gate.wait_for_statement();
        family.parent.run("INSERT INTO parents VALUES (1)");
        assert_eq!(family.child.text("INSERT INTO children VALUES (99, 1) RETURNING ctid"), "(0,1)");
        // A statement that ran out of time is repeated in the same transaction, and must not see the new row either.
        wait_until("the statement runs out of time", || !gate.still_holds(&statement));
        gate.open();
        wait_until("the job ends", || family.is_idle());
        assert_eq!(family.census(), "1:1 2:4 3:4");
    }
}

#[test]
fn a_child_that_is_being_moved_while_its_batch_runs_survives() {
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        family.delete_parent(1);
        let mover = family.child.begin("UPDATE children SET parent_id = 2 WHERE id = 1");
        let _run = family.spawn("run");
        family.child.wait_for_session("wait_event = 'transactionid'");
        mover.commit();
        wait_until("the job ends", || family.is_idle());
        assert_eq!(family.census(), "2:5 3:4");
    }
}

#[test]
fn a_delete_that_is_undone_costs_no_child() {
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        family.parent.run("BEGIN; DELETE FROM parents WHERE id = 1; ROLLBACK");
        family.parent.run("BEGIN; DELETE FROM parents WHERE id > 1; INSERT INTO parents VALUES (2); COMMIT");
        let _undecided = family.parent.begin("DELETE FROM parents WHERE id = 1");
        family.drain();
        assert_eq!(family.census(), "1:4 2:4");
    }
}

#[test]
fn a_parent_that_returns_in_another_spelling_keeps_its_children() {
    let citext = "CREATE EXTENSION IF NOT EXISTS citext;";
    for (kind, key, respelled) in [("citext", "Ann", "ANN"), ("numeric", "1.0", "1.00")] {
        let parents =
            format!("{citext} CREATE TABLE parents (id {kind} PRIMARY KEY); INSERT INTO parents VALUES ('{key}')");
        let children = format!("{citext} CREATE TABLE children AS SELECT '{key}'::{kind} parent_id");
        for family in Family::both(&parents, &children, LINK) {
            family.parent.run(&format!("DELETE FROM parents; INSERT INTO parents VALUES ('{respelled}')"));
            family.drain();
            assert_eq!(family.child.count("children"), 1, "{kind}");
        }
    }
}

#[test]
fn a_parent_hidden_by_row_level_security_is_not_taken_for_deleted() {
    allow_more_time();
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        // The process has made its checks by the time it has done a job, so only the probe can notice.
        let run = family.spawn("run");
        family.delete_parent(3);
        wait_until("the first job ends", || family.total("jobs_done") == 1);
        family.parent.run(
            "DELETE FROM parents WHERE id = 1; INSERT INTO parents VALUES (1);
             ALTER TABLE parents ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        );
        wait_until("the process notices", || run.log().contains("row-level security"));
        assert_eq!(family.census(), "1:4 2:4");
        family.assert_unhealthy(&["row-level security"]);
    }
}

#[test]
fn a_parent_whose_children_are_gone_does_not_return_after_a_crash() {
    let cluster =
        Cluster::start(&[("synchronous_commit", "off"), ("wal_writer_delay", "10s"), ("bgwriter_delay", "10s")]);
    let family = Family::install(cluster.database(PARENTS), Db::new(CHILDREN), LINK);
    family.parent.admin().run("CHECKPOINT");
    family.delete_parent(1);
    family.drain();
    cluster.server().stop_immediately().unwrap();
    cluster.server().restart().unwrap();
    assert_eq!((family.parent.session().ids("parents"), family.census()), ("2 3".into(), "2:4 3:4".into()));
}
