//! `status`: what is pending at each stage, and what was done.

use crate::support::*;

#[track_caller]
fn assert_counts(family: &Family, expected: &[(&str, i64)]) {
    let rule = family.rule(RULE);
    for counter in ["waiting_keys", "staged_rows", "deleting_jobs", "settling_jobs", "rows_done", "jobs_done"] {
        let count = expected.iter().find(|(name, _)| *name == counter).map_or(0, |(_, count)| *count);
        assert_eq!(rule[counter], count, "{counter} in {rule:#}");
    }
}

#[test]
fn status_follows_the_work_from_stage_to_stage() {
    for family in Family::both(PARENTS, CHILDREN, &format!("{LINK}settle: 1h")) {
        assert_counts(&family, &[]);
        family.parent.run("DELETE FROM parents WHERE id < 3");
        assert_counts(&family, &[("waiting_keys", 2)]);
        assert!(family.rule(RULE)["oldest_seconds"].is_number());
        family.stage();
        assert_counts(&family, &[("waiting_keys", 2), ("deleting_jobs", 1), ("staged_rows", 8)]);
        family.drain();
        assert_counts(&family, &[("settling_jobs", 1), ("rows_done", 8)]);
        family.configure(LINK);
        family.drain();
        assert_counts(&family, &[("jobs_done", 1), ("rows_done", 8)]);
        assert_mentions(&family.ok("status").stdout, &[RULE, "8"]);
    }
}

#[test]
fn a_rule_that_was_never_installed_is_unhealthy_and_says_what_to_run() {
    let db = Db::new(&format!("{PARENTS} {CHILDREN}"));
    let cli = Cli::new(&db, LINK);
    cli.assert_unhealthy(&["install"]);
    cli.run("run --until-idle").exits(2).says(&["install"]);
    assert_eq!(db.count("pg_namespace WHERE nspname = 'pgsweep'"), 0);

    // With one rule to serve, `run` serves it and reports the other.
    cli.ok("install");
    cli.configure(&format!("{LINK}  parents: [{{table: children, column: id, on_delete: async_delete}}]"));
    db.run("DELETE FROM parents");
    cli.run("run --until-idle").exits(3).says(&["parents.id:children", "install"]);
    assert_eq!(db.count("children"), 0);
}

#[test]
fn status_answers_while_the_tables_are_locked() {
    let family = Family::usual();
    family.delete_parent(1);
    let _migration = family.parent.begin("LOCK parents, children");
    assert_eq!(family.total("waiting_keys"), 1);
}
