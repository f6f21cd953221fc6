//! No long transaction: how the work is cut up, ordered and bounded.

use crate::support::*;

const ONE_WORKER: &str = "delete: {workers: 1, batch_size: 50, every: 50ms}";

fn largest_batch(family: &Family) -> i64 {
    family.child.number("SELECT count(*) FROM audit GROUP BY xid ORDER BY 1 DESC LIMIT 1")
}

#[test]
fn no_transaction_changes_more_rows_than_the_smaller_limit() {
    for (delete_limit, batch_size) in [(7, 1000), (1000, 7)] {
        let config = link(&format!("on_delete: async_delete, delete_limit: {delete_limit}"));
        let family = Family::together(PARENTS, CHILDREN, &format!("{config}delete: {{batch_size: {batch_size}}}"));
        family.add_children("1", 96);
        family.child.audit("children");
        family.delete_parent(1);
        family.stage();
        // Half the rows move, and are taken on a later pass under the same limit.
        family.child.run("UPDATE children SET note = 'moved' WHERE id % 2 = 0");
        family.drain();
        assert_eq!(family.child.count("audit"), 100);
        assert!((2..=7).contains(&largest_batch(&family)));
    }
}

#[test]
fn slow_rows_make_batches_smaller() {
    let family = Family::together(PARENTS, CHILDREN, &format!("{LINK}delete: {{batch_time: 20ms}}"));
    family.add_children("1", 400);
    family.child.audit("children");
    family.child.before_delete("children", "PERFORM pg_sleep(0.001)");
    family.delete_parent(1);
    family.drain();
    assert_eq!(family.census(), "2:4 3:4");
    assert!(family.child.number("SELECT count(DISTINCT xid) FROM audit") >= 8);
}

#[test]
fn the_children_of_many_parents_go_in_page_order() {
    let family = Family::apart(PARENTS, CHILDREN, &format!("{LINK}{ONE_WORKER}"));
    family.parent.run("INSERT INTO parents SELECT generate_series(100, 199)");
    family.add_children("100 + n * 37 % 100", 1000);
    family.child.audit("children");
    (100..200).for_each(|id| family.delete_parent(id));
    family.drain();
    assert_eq!(family.child.count("audit"), 1000);
    let steps = "SELECT min(id) - lag(max(id)) OVER (ORDER BY xid) AS step FROM audit GROUP BY xid";
    assert_eq!(family.child.text(&format!("SELECT min(step) FROM ({steps}) batches")), "1");
}

#[test]
fn a_small_job_or_rule_does_not_wait_for_a_huge_one() {
    let pets = "CREATE TABLE pets (id int, parent_id int); INSERT INTO pets VALUES (0, 2)";
    let config =
        format!("{LINK}  pets: [{{table: parents, column: parent_id, on_delete: async_delete}}]\n{ONE_WORKER}");
    let family = Family::together(PARENTS, &format!("{CHILDREN} {pets}"), &config);
    family.add_children("1", 2000);
    family.child.audit("children");
    family.child.audit("pets");
    for id in [1, 2] {
        family.delete_parent(id);
        family.stage();
    }
    family.drain();
    assert_eq!(family.child.count("audit"), 2009);
    let last = family.child.number("SELECT max(step) FROM audit WHERE id IN (0, 5, 6, 7, 8)");
    assert!(last < 1000, "the small jobs ended at row {last}");
}

#[test]
fn a_few_children_in_a_large_table_are_found_without_reading_it() {
    let family = Family::apart(PARENTS, CHILDREN, LINK);
    family.parent.run("INSERT INTO parents SELECT generate_series(100, 299)");
    family.add_children("n", 100_000);
    family.child.run("ANALYZE children");
    family.parent.run("DELETE FROM parents WHERE id >= 100");
    family.drain();
    let statistic = |name: &str| format!("(SELECT {name} FROM pg_stat_user_tables WHERE relname = 'children')");
    family.child.wait_for(&format!("{} = 200", statistic("n_tup_del")));
    let read = family.child.number(&format!("SELECT {}", statistic("seq_tup_read + idx_tup_fetch")));
    assert!(read < 10_000, "{read} rows were read");
}

#[test]
fn a_huge_parent_is_staged_a_part_at_a_time() {
    allow_more_time();
    let children =
        "CREATE UNLOGGED TABLE children AS SELECT 1 + (n % 1000 = 0)::int parent_id FROM generate_series(1, 2500000) n;
        ANALYZE children";
    let family = Family::apart(PARENTS, children, &format!("{LINK}delete: {{batch_size: 4000}}"));
    family.delete_parent(1);
    family.stage();
    let staged = family.total("staged_rows");
    assert!((1..625_000).contains(&staged), "{staged} of 2,497,500 rows are staged");
    family.stage();
    assert_eq!(family.total("staged_rows"), staged, "the crawl went on before any row was deleted");
    // This moves every row, so any saved place in the table is now meaningless.
    family.child.run("DELETE FROM children WHERE ctid < '(9000,0)' AND parent_id = 1");
    family.child.run("VACUUM FULL children");
    let left = family.child.count("children WHERE parent_id = 1");
    family.drain();
    assert_eq!((family.census(), family.total("rows_done")), ("2:2500".into(), left));
}

#[test]
fn every_batch_runs_under_time_bounds_whatever_the_role_says() {
    // To the server, 0 means no limit.
    for (name, most) in [("statement_timeout", 15_000), ("lock_timeout", 500)] {
        for of_the_role in ["0", "1h"] {
            let family = Family::usual();
            let db = &family.child;
            db.run(&format!("ALTER ROLE owner IN DATABASE {} SET {name} = '{of_the_role}'", db.name()));
            db.run("CREATE TABLE seen (milliseconds int)");
            db.before_delete(
                "children",
                &format!("INSERT INTO seen SELECT setting::int FROM pg_settings WHERE name = '{name}'"),
            );
            family.delete_parent(1);
            family.drain();
            let bounded = db.count(&format!("seen WHERE milliseconds BETWEEN 1 AND {most}"));
            assert_eq!(bounded, 4, "{name} was {} under the role's {of_the_role}", db.text("TABLE seen"));
        }
    }
}

#[test]
fn a_locked_row_is_skipped_and_revisited() {
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        let holder = family.child.begin("SELECT FROM children WHERE id = 2 FOR UPDATE");
        family.delete_parent(1);
        family.run("run --until-idle");
        assert_eq!(family.child.ids("children WHERE parent_id = 1"), "2");
        assert!(!family.is_idle());
        holder.commit();
        family.drain();
        assert_eq!(family.census(), "2:4 3:4");
        family.assert_idle();
    }
}
