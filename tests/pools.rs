//! A backlog of sweeps shares one crawl of the child table.

use crate::support::*;

const PER_SWEEP: i64 = 10_000;

/// Three unstarted jobs, each for a quarter of the parents. Every parent has one child, and `key` spells parent `n`.
fn backlog(key: &str, config: &str) -> Family {
    let parents = format!(
        "CREATE TABLE parents AS SELECT {key} AS id, n FROM generate_series(0, 4 * {PER_SWEEP} - 1) n;
         ALTER TABLE parents ADD PRIMARY KEY (id)"
    );
    // Enough pages that reading them all takes several statements.
    let children = format!(
        "CREATE TABLE children WITH (fillfactor = 10) AS
         SELECT n AS id, {key} AS parent_id, repeat('.', 20) AS note FROM generate_series(0, 4 * {PER_SWEEP} - 1) n;
         ALTER TABLE children ADD PRIMARY KEY (id); CREATE INDEX ON children (parent_id); ANALYZE children"
    );
    let family = Family::apart(&parents, &children, config);
    family.ok("pause");
    for quarter in 0..3 {
        family.parent.run(&format!("DELETE FROM parents WHERE n % 4 = {quarter}"));
        family.ok("run --until-idle");
    }
    family.ok("resume");
    assert_eq!(family.child.count("pgsweep.jobs WHERE pass_started_at IS NULL"), 3);
    family
}

fn survivors(family: &Family) -> String {
    family.child.text("SELECT id % 4, count(*) FROM children GROUP BY 1 ORDER BY 1")
}

#[test]
fn one_job_stages_the_rows_of_all() {
    for key in ["n", "md5(n::text)::uuid", r#"'{"é,\' || n"#] {
        let family = backlog(key, LINK);
        family.stage();
        let staged = family.child.text("SELECT count(DISTINCT job), sum(size) FROM pgsweep.batches");
        assert_eq!(staged, "1:30000", "{key}");
        family.drain();
        assert_eq!(survivors(&family), "3:10000", "{key}");
        family.assert_idle();
    }
}

#[test]
fn a_follower_spares_a_parent_that_is_back_and_finds_a_late_child() {
    let family = backlog("n", LINK);
    family.stage();
    family.parent.run("INSERT INTO parents VALUES (1, 1)");
    family.child.run("INSERT INTO children VALUES (40002, 2)");
    family.drain();
    assert_eq!(survivors(&family), "1:1 3:10000");
}

#[test]
fn a_bad_row_blocks_only_its_own_job() {
    let family = backlog("n", LINK);
    family.child.run("CREATE TABLE holds (id int REFERENCES children); INSERT INTO holds VALUES (2)");
    family.run("run --until-idle").exits(3).says(&["holds_id_fkey"]);
    assert_eq!((survivors(&family), family.total("blocked_jobs")), ("2:1 3:10000".into(), 1));
}

#[test]
fn followers_outlive_a_cancelled_leader() {
    let family = backlog("n", LINK);
    family.stage();
    family.ok("cancel --stage delete");
    family.run("run --until-idle");
    assert_eq!(survivors(&family), "0:10000 3:10000");
}

#[test]
fn a_job_that_is_still_delayed_is_left_out() {
    let family = backlog("n", LINK);
    family.configure(&format!("{LINK}delay: 1h"));
    family
        .child
        .run("UPDATE pgsweep.jobs SET newest = now() - interval '2h' WHERE id < (SELECT max(id) FROM pgsweep.jobs)");
    family.ok("run --until-idle");
    assert_eq!(survivors(&family), "2:10000 3:10000");
}

#[test]
fn a_redefined_link_starts_its_pool_afresh() {
    let family = backlog("n", LINK);
    family.stage();
    family.configure(&link("on_delete: async_nullify"));
    family.ok("install");
    family.drain();
    assert_eq!(
        (family.child.count("children"), family.child.count("children WHERE parent_id IS NULL")),
        (40_000, 30_000)
    );
}
