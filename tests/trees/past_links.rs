//! What a tree delete does about links, and about the keys below them.

use super::keyless::gaps;
use super::{delete, start, tenants};
use crate::support::{Cli, Db, GATE, Gate};

const LINK: &str = "loose_foreign_keys: {pipelines: [{table: projects, column: project_id, on_delete: async_delete}]}";

/// Each project has a pipeline, so the first tenant has 0 to 2.
const PIPELINES: &str = "CREATE TABLE pipelines (id int PRIMARY KEY, project_id int);
    INSERT INTO pipelines SELECT n, n FROM generate_series(0, 5) n;";
const BUILDS: &str = "CREATE TABLE builds (pipeline_id int REFERENCES pipelines);
    INSERT INTO builds SELECT id FROM pipelines, generate_series(1, 2);";

/// Tenants in `main`, and pipelines in `ci`.
fn linked(more_in_ci: &str, config: &str) -> (Db, Db, Cli) {
    let (main, _) = tenants("", "");
    let ci = Db::new(&format!("{GATE} {PIPELINES} {more_in_ci}"));
    let cli = Cli::across(&[("main", &main), ("ci", &ci)], config);
    cli.ok("install");
    (main, ci, cli)
}

#[test]
fn a_key_past_a_link_is_followed_or_nullified_only_by_name() {
    for (flag, builds) in [("--follow", [6, 0]), ("--nullify", [12, 6])] {
        let (main, ci, cli) = linked(BUILDS, LINK);
        delete(&cli, "tenants", "closed", "--follow all --yes").exits(3).says(&["--follow builds.pipeline_id"]);
        assert_eq!(main.count("tenants"), 2);
        delete(&cli, "tenants", "closed", &format!("{flag} builds.pipeline_id --yes")).exits(0);
        assert_eq!(ci.ids("pipelines"), ci.ids("pipelines WHERE id > 2"));
        assert_eq!([ci.count("builds"), ci.count("builds WHERE pipeline_id IS NULL")], builds);
    }
}

#[test]
fn the_choices_hold_for_its_own_keys_alone_in_whichever_process_takes_those() {
    let (main, ci, cli) = linked(&format!("{BUILDS} INSERT INTO pipelines VALUES (9, 5)"), LINK);
    ci.before_delete("builds", "PERFORM pass_gate()");
    let gate = Gate::close(&ci);
    let first = start(&cli, "tenants", "closed", "--follow builds.pipeline_id --yes");
    gate.wait_for_statement();
    first.signal(nix::sys::signal::Signal::SIGKILL);
    first.finish();
    gate.open();
    main.run("DELETE FROM projects WHERE id = 5");
    cli.run("run --until-idle").exits(3).says(&["builds"]);
    assert_eq!((ci.count("pipelines"), ci.count("builds"), ci.count("builds WHERE pipeline_id = 5")), (3, 6, 2));
    assert_eq!(ci.count("pgsweep.requests"), 0);
}

#[test]
fn a_link_s_own_choices_hold_below_it() {
    let with = |option: &str| LINK.replace("async_delete", &format!("async_delete, {option}"));
    let (_main, ci, cli) = linked(BUILDS, &with("follow: all"));
    assert_eq!(delete(&cli, "tenants", "closed", "--dry-run --json").json()["deleted"], 76 + 3 + 6);
    delete(&cli, "tenants", "closed", "--yes").exits(0);
    assert_eq!((ci.count("pipelines"), ci.count("builds")), (3, 6));

    let schema = format!("{BUILDS} DELETE FROM builds WHERE pipeline_id = 0");
    let (_main, ci, cli) = linked(&schema, &with("skip_referenced: true"));
    delete(&cli, "tenants", "closed", "--strict --yes")
        .exits(3)
        .says(&["skip_referenced", "--follow builds.pipeline_id"]);
    let receipt = delete(&cli, "tenants", "closed", "--yes --json").exits(0).json();
    assert!(gaps(&receipt).starts_with("referenced:pipelines") && gaps(&receipt).ends_with(":2"), "{receipt}");
    assert_eq!((receipt["nothing_left"].as_bool(), ci.count("pipelines")), (Some(false), 5));
    delete(&cli, "tenants", "id = 2", "--follow builds.pipeline_id --strict --yes").exits(0);
    assert_eq!((ci.count("pipelines"), ci.count("builds")), (2, 4));
}

#[test]
fn a_legal_hold_binds_what_the_flags_reach_past_a_link() {
    let traces = "CREATE TABLE builds AS SELECT id AS pipeline_id FROM pipelines, generate_series(1, 2)";
    let config = format!("{LINK}\nprotect: {{case_9: {{table: builds, where: pipeline_id = 1}}}}");
    for (schema, flag) in [(BUILDS, "--follow"), (traces, "--also")] {
        let (_main, ci, cli) = linked(schema, &config);
        delete(&cli, "tenants", "closed", &format!("{flag} builds.pipeline_id --yes")).exits(3).says(&["case_9"]);
        assert_eq!((ci.count("builds WHERE pipeline_id = 1"), ci.count("pipelines WHERE id = 1")), (2, 1));
    }
}

#[test]
fn a_column_with_no_key_is_followed_past_a_link() {
    let (_main, ci, cli) = linked("CREATE TABLE traces AS SELECT id AS pipeline_id FROM pipelines", LINK);
    assert_eq!(gaps(&delete(&cli, "tenants", "closed", "--dry-run --json").json()), "survivors:traces.pipeline_id:3");
    delete(&cli, "tenants", "closed", "--also all --strict --yes").exits(0).says(&["nothing reachable is left"]);
    assert_eq!((ci.count("traces"), ci.count("traces WHERE pipeline_id > 2")), (3, 3));
}

#[test]
fn a_key_below_a_link_blocks_only_on_rows_that_stay() {
    let (db, cli) = tenants(
        &format!(
            "{PIPELINES} CREATE TABLE builds (pipeline_id int REFERENCES pipelines, tenant_id int REFERENCES tenants ON DELETE CASCADE);
             INSERT INTO builds VALUES (0, 1), (1, 1), (2, 2), (3, 2)"
        ),
        LINK,
    );
    cli.ok("install");
    delete(&cli, "tenants", "closed", "--yes").exits(3).says(&["builds.pipeline_id holds rows (1)"]);
    db.run("DELETE FROM builds WHERE pipeline_id = 2");
    delete(&cli, "tenants", "closed", "--yes").exits(0);
    assert_eq!((db.count("pipelines"), db.count("builds")), (3, 1));
}

#[test]
fn all_reaches_below_rows_that_both_a_link_and_real_keys_lead_to() {
    let (db, cli) = tenants(
        &format!(
            "{PIPELINES} {BUILDS} ALTER TABLE pipelines ADD issue_id int REFERENCES issues;
             UPDATE pipelines SET issue_id = id * 4"
        ),
        LINK,
    );
    cli.ok("install");
    assert_eq!(delete(&cli, "tenants", "closed", "--follow all --dry-run --json").json()["deleted"], 76 + 3 + 6);
    delete(&cli, "tenants", "closed", "--follow all --yes").exits(0);
    assert_eq!((db.count("pipelines"), db.count("builds")), (3, 6));
}

#[test]
fn no_delay_is_for_its_own_keys_alone() {
    let second = "traces: [{table: pipelines, column: pipeline_id, on_delete: async_delete}]}\ndelay: 1h";
    let config = format!("{}, {second}", LINK.strip_suffix('}').unwrap());
    let (main, ci, cli) = linked("CREATE TABLE traces AS SELECT id AS pipeline_id FROM pipelines", &config);
    main.run("DELETE FROM projects WHERE id = 5");
    let words = ["nothing reachable is left", "still has keys that others deleted"];
    delete(&cli, "tenants", "closed", "--no-delay --yes").exits(0).says(&words);
    assert_eq!((ci.count("pipelines"), ci.count("traces"), ci.count("pipelines WHERE id = 5")), (3, 3, 1));
}

#[test]
fn a_command_with_no_config_says_what_the_installed_links_will_do() {
    let (db, cli) = tenants(PIPELINES, &LINK.replace("async_delete", "async_nullify"));
    cli.ok("install");
    let words = ["is installed, but not in this command's config", "will set project_id to NULL in pipelines"];
    let purge = ["purge", "--table", "tenants", "--where", "closed", "--dry-run"];
    assert!(!cli.with(&purge).exits(0).text().contains("warning"));
    cli.configure("");
    cli.with(&purge).exits(0).says(&words);
    delete(&cli, "tenants", "closed", "--strict --yes").exits(3).says(&words);
    let receipt = delete(&cli, "tenants", "closed", "--also all --yes --json").exits(0).json();
    assert!(gaps(&receipt).starts_with("unknown_link:pipelines"), "{receipt}");
    assert_eq!((receipt["nothing_left"].as_bool(), db.count("pipelines")), (Some(false), 6));
}
