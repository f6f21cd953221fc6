//! No missed row: every way to delete a parent, and every way for a child to slip past.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

#[test]
fn every_way_of_deleting_a_parent_is_acted_on() {
    let parents = "CREATE TABLE owners (id int PRIMARY KEY); INSERT INTO owners SELECT generate_series(1, 6);
        CREATE TABLE parents (id int PRIMARY KEY REFERENCES owners ON DELETE CASCADE);
        INSERT INTO parents TABLE owners; CREATE VIEW shown AS TABLE parents";
    let family = Family::apart(parents, "CREATE TABLE children AS SELECT generate_series(1, 6) parent_id", LINK);
    let merge = match family.parent.number("SHOW server_version_num") {
        150_000.. => "MERGE INTO parents USING (VALUES (5)) gone (id) ON parents.id = gone.id WHEN MATCHED THEN DELETE",
        _ => "DELETE FROM parents USING (VALUES (5)) gone (id) WHERE parents.id = gone.id",
    };
    for statement in [
        "DELETE FROM owners WHERE id = 1",
        "WITH gone AS (DELETE FROM parents WHERE id = 2 RETURNING id) SELECT count(*) FROM gone",
        "DELETE FROM shown WHERE id = 3",
        "DO $$ BEGIN DELETE FROM parents WHERE id = 4; EXCEPTION WHEN others THEN RAISE; END $$",
        merge,
    ] {
        family.parent.run(statement);
    }
    family.drain();
    assert_eq!(family.census(), "6:1");
}

#[test]
fn a_delete_that_commits_after_a_later_one_is_not_passed_over() {
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        let slow = family.parent.begin("DELETE FROM parents WHERE id = 1");
        family.delete_parent(2);
        family.drain();
        assert_eq!(family.census(), "1:4 3:4");
        slow.commit();
        family.drain();
        assert_eq!(family.census(), "3:4");
    }
}

#[test]
fn a_parent_that_returns_and_goes_again_loses_its_children() {
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        family.parent.run("DELETE FROM parents WHERE id = 1; INSERT INTO parents VALUES (1)");
        family.drain();
        family.delete_parent(1);
        family.drain();
        assert_eq!(family.census(), "2:4 3:4");
    }
}

#[test]
fn a_child_that_arrives_while_the_job_settles_is_found() {
    let family = Family::apart(PARENTS, CHILDREN, &format!("{LINK}settle: 1h"));
    family.delete_parent(1);
    family.drain();
    assert_eq!((family.census(), family.total("settling_jobs")), ("2:4 3:4".into(), 1));
    family.add_children("1", 2);
    family.configure(LINK);
    family.drain();
    assert_eq!(family.census(), "2:4 3:4");
    family.assert_idle();
}

#[test]
fn a_job_outlasts_the_transactions_that_were_writing_to_the_child() {
    let partitioned = "CREATE TABLE children (id int, parent_id int) PARTITION BY RANGE (id);
        CREATE TABLE leaf PARTITION OF children DEFAULT; INSERT INTO children VALUES (1, 1), (2, 2)";
    for (children, table) in [(CHILDREN, "children"), (partitioned, "leaf")] {
        let family = Family::apart(PARENTS, children, LINK);
        // Another role's transaction, whose details pg_stat_activity hides.
        family.child.run(&format!("GRANT INSERT ON {table} TO app"));
        let writer = family.child.as_role("app").begin(&format!("INSERT INTO {table} VALUES (99, 1)"));
        family.delete_parent(1);
        family.drain();
        assert_eq!((family.child.count("children WHERE parent_id = 1"), family.total("settling_jobs")), (0, 1));
        writer.commit();
        family.drain();
        assert_eq!(family.child.count("children WHERE parent_id = 1"), 0, "{table}");
        family.assert_idle();
    }
}

#[test]
fn a_job_does_not_wait_for_readers_other_tables_or_later_writers() {
    let family =
        Family::apart(PARENTS, &format!("{CHILDREN} CREATE TABLE other (id int)"), &format!("{LINK}settle: 1h"));
    let _bystander = family.child.begin("SELECT FROM children; INSERT INTO other VALUES (1)");
    family.delete_parent(1);
    family.drain();
    let _latecomer = family.child.begin("INSERT INTO children VALUES (99, 2)");
    family.configure(LINK);
    family.drain();
    family.assert_idle();
}

#[test]
fn a_child_that_moves_on_disk_after_the_crawl_is_found_again() {
    let family = Family::usual();
    family.delete_parent(1);
    family.stage();
    family.child.run("UPDATE children SET note = 'moved'");
    family.drain();
    assert_eq!(family.census(), "2:4 3:4");
}

#[test]
fn a_child_that_is_updated_all_the_time_still_goes() {
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        let (updater, stop) = (family.child.session(), AtomicBool::new(false));
        family.delete_parent(1);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    updater.run("UPDATE children SET note = random() WHERE id = 1");
                }
            });
            let _stop = StopOnDrop(&stop);
            family.child.wait_until_empty("children WHERE id = 1 AND note IS NULL");
            let _run = family.spawn("run");
            family.child.wait_until_empty("children WHERE parent_id = 1");
        });
        assert_eq!(family.census(), "2:4 3:4");
    }
}

/// Ends a background loop even when the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn a_gap_in_capture_keeps_status_unhealthy_after_it_is_closed() {
    for gap in [
        "TRUNCATE parents",
        "ALTER TABLE parents DISABLE TRIGGER parents_loose_fk_trigger",
        "ALTER TABLE parents ENABLE REPLICA TRIGGER parents_loose_fk_trigger",
        "DROP TRIGGER parents_loose_fk_trigger ON parents",
        &format!("DROP TABLE parents; {PARENTS}"),
    ] {
        let family = Family::apart(PARENTS, CHILDREN, LINK);
        family.parent.run(gap);
        family.assert_unhealthy(&["parents"]);
        family.ok("install");
        family.parent.run("INSERT INTO parents VALUES (1) ON CONFLICT DO NOTHING");
        family.delete_parent(1);
        family.run("run --until-idle");
        assert_eq!(family.census(), "2:4 3:4", "{gap}");
        family.assert_unhealthy(&["orphans"]);
    }
}

#[test]
fn run_remembers_a_trigger_that_it_saw_turned_off() {
    let family = Family::usual();
    family.parent.run("ALTER TABLE parents DISABLE TRIGGER USER");
    family.run("run --until-idle");
    family.parent.run("ALTER TABLE parents ENABLE TRIGGER USER");
    family.assert_unhealthy(&["parents"]);
}
