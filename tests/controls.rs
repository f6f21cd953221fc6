//! Steering running processes, and telling whether they make progress.

use nix::sys::signal::Signal;

use crate::support::*;

const NOTES: &str = "CREATE TABLE notes AS SELECT n AS id, n AS parent_id FROM generate_series(1, 3) n";

fn two_links() -> String {
    format!("{LINK}  notes: [{{table: parents, column: parent_id, on_delete: async_delete}}]\n")
}

#[test]
fn the_runbook_for_a_wrong_delete_saves_the_remaining_children() {
    for family in Family::both(PARENTS, CHILDREN, &format!("{LINK}throttle: {{rows_per_second: 100}}")) {
        family.add_children("1", 20_000);
        let _fleet = [family.spawn("run"), family.spawn("run")];
        family.delete_parent(1);
        family.child.wait_for("(SELECT count(*) FROM children WHERE parent_id = 1) < 20000");
        family.ok("pause");
        let left = family.child.count("children WHERE parent_id = 1");
        assert_eq!(family.ok("status --key parents=1 --json").json()["links"][0]["children"], left);
        family.parent.run("INSERT INTO parents VALUES (1)");
        family.delete_parent(2);
        family.ok("status --key parents=1").says(&["exists", "paused"]);
        family.ok("resume");
        wait_until("the jobs end", || family.is_idle());
        assert_eq!(family.census(), format!("1:{left} 3:4"));
    }
}

#[test]
fn a_pause_holds_one_rule_or_one_stage_and_outlives_an_install() {
    let family = Family::apart(PARENTS, &format!("{CHILDREN} {NOTES}"), &two_links());
    family.ok("pause children");
    family.ok("install");
    family.delete_parent(1);
    family.drain();
    assert_eq!((family.child.ids("notes"), family.total("staged_rows")), ("2 3".into(), 0));
    assert_eq!(family.rule(RULE)["state"], "paused");
    family.ok("resume --stage crawl");
    family.drain();
    assert_eq!((family.census(), family.total("staged_rows")), ("1:4 2:4 3:4".into(), 4));
    family.ok("pause --stage crawl");
    family.ok("resume children --stage delete");
    family.drain();
    assert_eq!(family.census(), "2:4 3:4");
    family.run("pause childern").exits(2).says(&["did you mean"]);
}

#[test]
fn pausing_everything_covers_rules_that_come_later() {
    let family = Family::together(PARENTS, &format!("{CHILDREN} {NOTES}"), LINK);
    family.ok("pause");
    family.configure(&two_links());
    family.ok("install");
    family.delete_parent(1);
    family.drain();
    assert_eq!(family.child.ids("notes"), "1 2 3");
    family.ok("resume");
    family.drain();
    assert_eq!(family.child.ids("notes"), "2 3");
}

#[test]
fn cancel_discards_one_links_work_by_stage_and_leaves_a_gap() {
    let family = Family::apart(PARENTS, &format!("{CHILDREN} {NOTES}"), &two_links());
    family.delete_parent(1);
    family.stage();
    family.delete_parent(2);
    family.ok("cancel children --stage delete").says(&["1 job"]);
    family.drain();
    assert_eq!(family.census(), "1:4 3:4");
    family.delete_parent(3);
    family.ok("cancel children").says(&["1 job"]);
    assert_eq!(family.child.count("pgsweep.history WHERE kind = 'cancel'"), 2);
    family.drain();
    assert_eq!((family.census(), family.child.count("notes")), ("1:4 3:4".into(), 0));
    family.assert_unhealthy(&["cancelled", RULE]);
}

#[test]
fn sighup_takes_a_good_config_and_keeps_the_old_one_over_a_bad_one() {
    let family = Family::apart(PARENTS, &format!("{CHILDREN} {NOTES}"), LINK);
    let run = family.spawn("run --log-format json");
    wait_until("it runs", || run.log().contains("running"));
    let bad =
        ["settle: [".into(), LINK.replace("parent_id", "nothing"), format!("{LINK}databases: {{main: '${{UNSET}}'}}")];
    for (config, refused) in bad.iter().zip(1..) {
        family.configure(config);
        run.signal(Signal::SIGHUP);
        wait_until("it is refused", || run.log().matches("config refused").count() == refused);
    }
    family.delete_parent(1);
    family.child.wait_until_empty("children WHERE parent_id = 1");
    family.configure(&two_links());
    family.ok("install");
    run.signal(Signal::SIGHUP);
    family.delete_parent(2);
    family.child.wait_until_empty("notes WHERE parent_id = 2");
    for line in run.terminate().exits(0).says(&["config reloaded", "UNSET"]).stderr.lines() {
        assert!(serde_json::from_str::<serde_json::Value>(line).unwrap()["level"].is_string(), "{line}");
    }
}

#[test]
fn due_work_that_nothing_serves_is_unhealthy_unless_it_is_paused() {
    let family = Family::apart(PARENTS, CHILDREN, &format!("{LINK}stall_after: 200ms"));
    family.delete_parent(1);
    for stage in ["crawl", "delete"] {
        wait_until("it stalls", || family.status()["healthy"] == false);
        family.assert_unhealthy(&["stalled", RULE, &format!("no {stage} worker")]);
        family.ok("pause");
        family.ok("status");
        family.ok("resume");
        family.ok(&format!("run --until-idle --only {stage}"));
    }
    family.drain();
    family.assert_idle();
}

#[test]
fn an_idle_process_with_350_links_is_quiet() {
    let cluster = Cluster::start(&[("log_statement", "all"), ("log_line_prefix", "%a: ")]);
    let tables =
        (0..350).map(|n| format!("CREATE TABLE p{n} (id int PRIMARY KEY); CREATE TABLE c{n} (p int PRIMARY KEY);"));
    let db = cluster.database(&tables.collect::<String>());
    let links = (0..350).map(|n| format!("  c{n}: [{{table: p{n}, column: p, on_delete: async_delete}}]\n"));
    let cli = Cli::new(&db, &format!("loose_foreign_keys:\n{}", links.collect::<String>()));
    cli.ok("install");
    let run = cli.spawn("run");
    wait_until("it runs", || run.log().contains("running"));
    let log = || std::fs::read_to_string(cluster.server().directory().join("server.log")).unwrap();
    let start = log().len();
    // The delete stage asks this once a tick.
    let ticks = |log: &str| log.matches("SELECT EXISTS (SELECT FROM pgsweep.batches").count();
    wait_until("ten ticks pass", || ticks(&log()[start..]) >= 10);
    let log = log().split_off(start);
    assert!(log.matches("pgsweep: LOG:").count() <= 5 * ticks(&log), "{log}");
    assert_eq!(run.log().lines().count(), 1, "{}", run.log());
}

#[test]
fn the_documented_least_privileges_are_enough() {
    let db = Db::new(&format!("{PARENTS} {CHILDREN}"));
    let manual = include_str!("../docs/operations.md").split_once("## Privileges").unwrap().1;
    let grants = manual.split_once("```sql").unwrap().1.split_once("```").unwrap().0;
    // Roles are shared with other tests.
    let grants = grants.replace("GRANT pg_monitor TO sweeper;", "");
    db.admin().run(&grants.replace("projects", "parents").replace("ci_pipelines", "children"));
    db.run("GRANT SELECT, DELETE ON parents TO app");
    let cli = Cli::new(&db.as_role("sweeper"), LINK);
    cli.ok("install");
    db.as_role("app").run("DELETE FROM parents WHERE id = 1");
    for command in ["check", "pause", "status --key parents=1", "resume", "run --until-idle", "status"] {
        cli.ok(command);
    }
    assert_eq!(db.count("children"), 8);
}

#[test]
fn a_rule_that_breaks_right_after_the_start_is_logged() {
    let db = Db::new(NOTES);
    let cli = Cli::new(&db, "purges: {it: {table: notes, where: parent_id < 0, every: 1s}}");
    cli.ok("install");
    let run = cli.spawn("run");
    wait_until("it runs", || run.log().contains("running"));
    db.run("ALTER TABLE notes DROP parent_id");
    wait_until("it complains", || run.log().contains("not all rules can run"));
}
