//! The small jobs that a waiting link collects are merged, so that it catches up in few transactions.

use crate::support::*;

const SWEEPS: i32 = 16;
/// Up to three jobs may be left beside a merged one.
const FEW: i64 = 4;

/// Parents 1 to 20, with two children each.
fn twenty_parents() -> Family {
    let parents = format!("{PARENTS} INSERT INTO parents SELECT generate_series(4, 20)");
    let children = "CREATE TABLE children AS SELECT id, (id + 1) / 2 AS parent_id FROM generate_series(1, 40) id;
        CREATE INDEX ON children (parent_id)";
    // On a slow machine, a batch would otherwise end early.
    let family = Family::apart(&parents, children, &format!("{LINK}delete: {{every: 50ms, batch_time: 1m}}"));
    family.child.audit("children");
    family
}

fn collect_jobs(family: &Family, exit_code: i32) {
    for parent in 1..=SWEEPS {
        family.delete_parent(parent);
        family.run("run --until-idle").exits(exit_code);
    }
    assert_eq!(family.child.count("children"), 40);
}

#[track_caller]
fn assert_caught_up_in_few_transactions(family: &Family) {
    assert_eq!((family.census(), family.total("rows_done")), ("17:2 18:2 19:2 20:2".into(), 32));
    let transactions = family.child.number("SELECT count(DISTINCT xid) FROM audit");
    assert!(transactions <= FEW, "{transactions} transactions");
    family.assert_idle();
}

#[test]
fn the_jobs_of_a_paused_link_merge() {
    for pause in ["pause children", "pause --stage crawl", "pause children --stage delete"] {
        let family = twenty_parents();
        family.ok(pause);
        collect_jobs(&family, 0);
        assert_eq!(family.total("waiting_keys"), i64::from(SWEEPS), "{pause}");
        family.ok("resume");
        family.drain();
        assert_caught_up_in_few_transactions(&family);
    }
}

#[test]
fn the_jobs_of_a_blocked_link_merge() {
    for refusal in ["RAISE 'legal hold'", "RETURN NULL"] {
        let family = twenty_parents();
        family.child.before_delete("children", refusal);
        collect_jobs(&family, 3);
        assert!(family.total("blocked_jobs") <= FEW, "{:#}", family.status());
        family.child.run("DROP TRIGGER hook ON children");
        family.ok("retry");
        family.drain();
        assert_caught_up_in_few_transactions(&family);
    }
}

#[test]
fn a_merged_job_spares_a_parent_that_is_back_and_steps_around_a_bad_row() {
    let family = twenty_parents();
    family.ok("pause --stage delete");
    collect_jobs(&family, 0);
    family.parent.run("INSERT INTO parents VALUES (2)");
    family.child.before_delete("children", "IF OLD.id = 9 THEN RAISE 'legal hold'; END IF");
    family.ok("resume");
    family.run("run --until-idle").exits(3).says(&["legal hold"]);
    assert_eq!(family.census(), "2:2 5:1 17:2 18:2 19:2 20:2");
}
