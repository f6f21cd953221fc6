//! A tree delete's receipt has all the rows of its own tree, and no others.

use nix::sys::signal::Signal;

use super::*;

/// Each project has two pipelines, so the first tenant has 0 to 5.
const PIPELINES: &str = "CREATE TABLE pipelines (id int PRIMARY KEY, project_id int);
    INSERT INTO pipelines SELECT n, n / 2 FROM generate_series(0, 11) n;";
const PIPELINE_LINK: &str = "loose_foreign_keys:
  pipelines: [{table: projects, column: project_id, on_delete: async_delete, delete_limit: 2}]\n";
const WITH_PIPELINES: &str = "issues:12:0 notes:60:0 pipelines:6:0 projects:3:0 tenants:1:0";

/// Tenants in `main`, and pipelines in `ci`.
fn linked(more_in_ci: &str, more_links: &str) -> (Db, Db, Cli) {
    let (main, _) = tenants("", "");
    let ci = Db::new(&format!("{GATE} {PIPELINES} {more_in_ci}"));
    let cli = Cli::across(&[("main", &main), ("ci", &ci)], &format!("{PIPELINE_LINK}{more_links}"));
    cli.ok("install");
    (main, ci, cli)
}

#[track_caller]
fn receipt(cli: &Cli) -> String {
    changes(&delete(cli, "tenants", "closed", "--yes --json").exits(0).json())
}

/// Returns once the link is at the first tenant's last pipeline.
fn start_until_the_link(ci: &Db, cli: &Cli) -> (Process, Gate) {
    ci.before_delete("pipelines", "IF OLD.id = 5 THEN PERFORM pass_gate(); END IF");
    let gate = Gate::close(ci);
    let process = start(cli, "tenants", "closed", "--yes --json");
    gate.wait_for_statement();
    (process, gate)
}

#[test]
fn a_delete_that_was_stopped_in_the_tree_reports_all_its_rows() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let (db, cli) = tenants("", "throttle: {rows_per_second: 5}");
        let first = start(&cli, "tenants", "closed", "--yes --batch-size 4");
        db.wait_for("(SELECT count(*) < 120 FROM notes)");
        first.signal(signal);
        assert_ne!(first.finish().code, Some(0));
        cli.configure("");
        assert_eq!(receipt(&cli), TENANT, "{signal}");
    }
}

#[test]
fn a_delete_that_was_stopped_under_a_link_reports_all_its_rows() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let (_main, ci, cli) = linked("", "");
        let (first, gate) = start_until_the_link(&ci, &cli);
        first.signal(signal);
        assert_ne!(first.finish().code, Some(0));
        gate.open();
        assert_eq!((receipt(&cli), ci.count("pipelines")), (WITH_PIPELINES.into(), 6), "{signal}");
    }
}

#[test]
fn a_delete_that_was_blocked_under_a_link_reports_all_its_rows() {
    let (_main, ci, cli) = linked("", "");
    ci.before_delete("pipelines", "IF OLD.id = 3 THEN RAISE 'legal hold'; END IF");
    delete(&cli, "tenants", "closed", "--yes").exits(3).says(&["legal hold"]);
    ci.run("DROP TRIGGER hook ON pipelines");
    cli.ok("retry");
    assert_eq!((receipt(&cli), ci.count("pipelines")), (WITH_PIPELINES.into(), 6));
}

#[test]
fn rows_of_a_parent_that_went_before_are_left_out() {
    for staged in [false, true] {
        let (main, _ci, cli) = linked("", "");
        main.run("DELETE FROM projects WHERE id = 4");
        if staged {
            cli.stage();
        }
        assert_eq!(receipt(&cli), WITH_PIPELINES, "staged: {staged}");
    }
}

#[test]
fn rows_of_a_parent_that_goes_meanwhile_are_left_out() {
    let (main, ci, cli) = linked("", "");
    let (process, gate) = start_until_the_link(&ci, &cli);
    let _other_process = cli.spawn("run");
    main.run("DELETE FROM projects WHERE id = 4");
    ci.wait_until_empty("pipelines WHERE project_id = 4");
    gate.open();
    assert_eq!(changes(&process.finish().exits(0).json()), WITH_PIPELINES);
}

#[test]
fn what_is_below_a_link_is_included() {
    let second_link = "  builds: [{table: pipelines, column: pipeline_id, on_delete: async_delete}]";
    for (key, link, builds) in [
        ("REFERENCES pipelines ON DELETE CASCADE", "", "builds:18:0"),
        ("REFERENCES pipelines ON DELETE SET NULL", "", "builds:0:18"),
        ("", second_link, "builds:18:0"),
    ] {
        let schema = format!(
            "CREATE TABLE builds (pipeline_id int {key}); INSERT INTO builds SELECT generate_series(0, 35) / 3"
        );
        let (main, _ci, cli) = linked(&schema, link);
        main.run("DELETE FROM projects WHERE id = 4");
        assert_eq!(receipt(&cli), format!("{builds} {WITH_PIPELINES}"), "{key}{link}");
    }
}

#[test]
fn it_says_who_erased_what_where_and_why() {
    let (db, cli) = tenants("ALTER TABLE issues ADD scan oid", "");
    let receipt = delete(&cli, "tenants", "closed", "--reason ticket-7 --undo 1h --yes --json").exits(0).json();
    let run = &cli.ok("history --json").json()["runs"][0];
    for field in ["id", "by", "reason"] {
        assert_eq!(receipt[field], run[field]);
    }
    assert_eq!([&receipt["table"], &receipt["condition"], &receipt["reason"]], ["tenants", "closed", "ticket-7"]);
    let database = &receipt["databases"][0];
    let oid = db.text("SELECT oid FROM pg_database WHERE datname = current_database()");
    assert!(database["database"] == db.name() && database["identity"].as_str().unwrap().ends_with(&oid), "{database}");
    assert_mentions(&receipt["verified"].to_string(), &["each row of tenants", "3 foreign keys"]);
    assert_eq!(
        [&receipt["not_covered"][0]["kind"], &receipt["not_covered"][0]["name"]],
        ["large_objects", "issues.scan"]
    );
    let left = db.number(&format!(
        "SELECT round(extract(epoch FROM '{}' - now()) / 600)",
        receipt["kept_until"].as_str().unwrap()
    ));
    assert_eq!((left, receipt["undo_keeps_copy"].as_bool()), (6, Some(true)));
    delete(&cli, "tenants", "id = 2", "--yes").exits(0).says(&["subject: tenants where id = 2", "keeps no copy"]);
}

#[test]
fn a_copy_that_a_trigger_keeps_is_named() {
    let (_db, cli) = tenants("", "undo: 1h\nundo_tables: [issues]");
    cli.ok("install");
    cli.configure("");
    delete(&cli, "tenants", "closed", "--yes").exits(0).says(&["undo keeps all rows that go from issues"]);
    delete(&cli, "tenants", "id = 2", "--undo off --yes").exits(0).says(&["keeps no copy"]);
}

#[test]
fn a_subject_that_matches_nothing_is_no_erasure() {
    let (db, cli) = tenants("", "");
    delete(&cli, "tenants", "id = 9", "--strict --yes").exits(3).says(&["no row of tenants meets the condition"]);
    assert_eq!(db.count("pg_namespace WHERE nspname = 'pgsweep'"), 0);
    let text = delete(&cli, "tenants", "id = 9", "--yes").exits(0).says(&["no match", "nothing was deleted"]).text();
    assert!(!text.contains("last check") && !text.contains("verified"), "{text}");
    assert_eq!(delete(&cli, "tenants", "id = 9", "--yes --json").exits(0).json()["matched"], false);
    delete(&cli, "tenants", "id = 9", "--strict --yes").exits(3);
}
