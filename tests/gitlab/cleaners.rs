//! Links with a `cleaner_class`.

use super::*;

fn config(choice: &str) -> String {
    format!("{}{choice}", two_links("cleaner_class: Notes::Cleaner, worker_class: Notes::Worker"))
}

#[test]
fn the_config_must_say_what_becomes_of_them() {
    let db = Db::new(&format!("{PARENTS} {CHILDREN} {NOTES}"));
    Cli::new(&db, &config("")).run("check").exits(2).says(&["notes", "cleaner_class: skip", "cleaner_class: delete"]);
    Cli::new(&db, &config("cleaner_class: maybe")).run("check").exits(2).says(&["delete", "skip"]);
}

#[test]
fn with_pgsweeps_own_triggers_they_run_or_not_as_told() {
    for (choice, notes) in [("delete", "2 3"), ("skip", "1 2 3")] {
        let family =
            Family::together(&format!("{PARENTS} {NOTES}"), CHILDREN, &config(&format!("cleaner_class: {choice}")));
        family.delete_parent(1);
        family.drain();
        assert_eq!((family.census(), family.parent.ids("notes")), ("2:4 3:4".into(), notes.into()));
        family.assert_idle();
    }
}

#[test]
fn skipping_leaves_records_pending_and_sweeps_them_once() {
    let gitlab = Gitlab::new(NOTES, &config("cleaner_class: skip"));
    for (parent, jobs) in [(1, 1), (1, 1), (2, 2), (2, 2)] {
        gitlab.main.run(&format!("DELETE FROM parents WHERE id = {parent}"));
        gitlab.drain();
        assert_eq!(gitlab.total("jobs_done"), jobs);
    }
    assert_eq!((gitlab.parents_with_children(), gitlab.records()), ("3".into(), "1:1 2:1".into()));
    assert_eq!(gitlab.main.count("notes"), 3);
    gitlab.assert_idle();

    gitlab.reconfigure(&config("cleaner_class: delete"));
    gitlab.ok("install");
    gitlab.drain();
    assert_eq!((gitlab.main.ids("notes"), gitlab.records()), ("3".into(), "1:2 2:2".into()));
}

#[test]
fn records_left_to_gitlab_neither_hide_new_ones_nor_make_them_look_old() {
    let gitlab = Gitlab::new(NOTES, &config("cleaner_class: skip"));
    // These keys share a partition.
    gitlab.main.run(&format!(
        "INSERT INTO parents VALUES (4), (7), (10); DELETE FROM parents WHERE id > 3;
         UPDATE {QUEUE} SET consume_after = now() - interval '30 d', created_at = now() - interval '30 d'"
    ));
    gitlab.drain();
    gitlab
        .main
        .run(&format!("UPDATE {QUEUE} SET status = 2 WHERE primary_key_value > 4; DELETE FROM parents WHERE id = 1"));
    let rule = gitlab.rule(RULE);
    assert_eq!(rule["waiting_keys"], 1);
    assert!(rule["oldest_seconds"].as_f64().unwrap() < 86_400.0, "{rule:#}");
}

#[test]
fn a_skipped_link_that_is_not_installed_yet_keeps_records_pending_too() {
    let gitlab = Gitlab::new(NOTES, LINK);
    gitlab.reconfigure(&config("cleaner_class: skip"));
    gitlab.main.run("DELETE FROM parents WHERE id = 1");
    gitlab.drain();
    assert_eq!((gitlab.parents_with_children(), gitlab.records()), ("2 3".into(), "1:1".into()));
}
