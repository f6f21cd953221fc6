//! Living beside GitLab: installing, cancelling and leaving.

use super::*;

#[test]
fn gitlabs_triggers_and_records_outlast_install_and_uninstall() {
    let gitlab = Gitlab::new("", LINK);
    let triggers = || gitlab.main.text("SELECT tgname, tgfoid::regproc FROM pg_trigger WHERE NOT tgisinternal");
    assert_eq!(triggers(), "parents_loose_fk_trigger:record_parents");
    gitlab.main.run("DELETE FROM parents WHERE id = 1");
    gitlab.stage();
    gitlab.run("untrack parents");
    gitlab.ok("uninstall --force");
    gitlab.main.run("DELETE FROM parents WHERE id = 2");
    assert_eq!((triggers(), gitlab.records()), ("parents_loose_fk_trigger:record_parents".into(), "1:1 2:1".into()));

    gitlab.ok("install");
    gitlab.drain();
    assert_eq!((gitlab.parents_with_children(), gitlab.records()), ("3".into(), "1:2 2:2".into()));
    gitlab.ok("uninstall");
}

#[test]
fn cancelled_work_stays_pending_for_gitlab() {
    for cancel in ["cancel", "cancel children", "cancel --stage delete"] {
        let gitlab = Gitlab::new("", LINK);
        gitlab.main.run("DELETE FROM parents WHERE id = 1");
        gitlab.stage();
        gitlab.ok(cancel);
        gitlab.main.run("DELETE FROM parents WHERE id = 2");
        gitlab.drain();
        assert_eq!((gitlab.parents_with_children(), gitlab.records()), ("1 3".into(), "1:1 2:2".into()), "{cancel}");
        gitlab.assert_unhealthy(&["cancelled"]);
    }
}

#[test]
fn gitlab_may_process_reschedule_or_drop_records_that_are_in_a_sweep() {
    let gitlab = Gitlab::new("", LINK);
    gitlab.main.run("DELETE FROM parents");
    gitlab.stage();
    gitlab.main.run(&format!(
        "DROP TABLE {QUEUE}_1;
         UPDATE {QUEUE} SET status = 2 WHERE primary_key_value = 1;
         UPDATE {QUEUE} SET consume_after = now(), cleanup_attempts = 1 WHERE primary_key_value = 2"
    ));
    gitlab.drain();
    assert_eq!((gitlab.ci.count("children"), gitlab.records()), (0, "1:2 2:2".into()));
    gitlab.assert_idle();
}

#[test]
fn check_names_what_is_wrong_with_the_capture() {
    let gitlab = Gitlab::new("", LINK);
    Cli::across(&[("main", &gitlab.main), ("ci", &gitlab.ci)], LINK).run("check").exits(2).says(&["capture: gitlab"]);
    gitlab.main.run(&format!("DROP TABLE {QUEUE}"));
    gitlab.run("check").exits(2).says(&[QUEUE]);
}
