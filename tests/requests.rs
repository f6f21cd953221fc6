//! A one-off command is a stored request: any process can finish it, and it means the same to each.

mod copies;
mod own_changes;
mod repeated;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

const TENANTS: &str = "
    CREATE TABLE tenants (id int PRIMARY KEY);
    INSERT INTO tenants VALUES (1), (2);
    CREATE TABLE docs (id int PRIMARY KEY, tenant_id int REFERENCES tenants);
    CREATE INDEX ON docs (tenant_id);
    INSERT INTO docs SELECT n, n % 2 + 1 FROM generate_series(1, 40) n;";
const DELETE: &str = "delete tenants --where id=1 --follow docs.tenant_id --batch-size 5 --yes";
const PURGE: &str = "purge --table docs --where tenant_id=1 --batch-size 5";
/// One batch goes at once, and the next would take seconds.
const SLOW: &str = "throttle: {rows_per_second: 1, time_share: off}";

/// Starts `command`, and returns once it has deleted some of the docs.
fn begun(db: &Db, cli: &Cli, command: &str) -> Process {
    let process = cli.spawn(command);
    db.wait_for("(SELECT count(*) < 40 FROM docs)");
    process
}

fn request_name(cli: &Cli) -> String {
    let rules = cli.status()["rules"].clone();
    rules.as_array().unwrap().iter().find(|rule| rule["kind"] != "link").unwrap()["name"].as_str().unwrap().to_owned()
}

/// Speeds up what follows, without the debt of the slow rate.
fn lift_the_brake(db: &Db, cli: &Cli, config: &str) {
    db.run("DELETE FROM pgsweep.controls");
    cli.configure(config);
}

#[test]
fn run_finishes_a_killed_command_and_only_the_history_is_left() {
    for (command, tenants) in [(DELETE, "2"), (PURGE, "1 2")] {
        let db = Db::new(TENANTS);
        let cli = Cli::new(&db, SLOW);
        drop(begun(&db, &cli, command));
        // Its only database has another name here.
        Cli::across(&[("shop", &db)], "").drain();
        assert_eq!((db.ids("tenants"), db.count("docs")), (tenants.to_owned(), 20));
        assert_eq!(cli.status()["rules"], json!([]));
        let runs = cli.ok("history --json").json()["runs"].clone();
        assert_eq!((runs.as_array().unwrap().len(), &runs[0]["outcome"]), (1, &json!("done")));
        assert_eq!((&runs[0]["tables"][0]["table"], &runs[0]["tables"][0]["deleted"]), (&json!("docs"), &json!(20)));
    }
}

#[test]
fn run_needs_no_config_to_finish_a_request() {
    let db = Db::new(TENANTS);
    let cli = Cli::new(&db, SLOW);
    drop(begun(&db, &cli, PURGE));
    std::fs::remove_file(cli.path("pgsweep.yml")).unwrap();
    cli.with(&["run", "--url", &db.url()]).exits(0);
    assert_eq!(db.count("docs"), 20);
    cli.with(&["run", "--url", &db.url()]).exits(2).says(&["there is no pgsweep.yml"]);
}

#[test]
fn a_running_process_takes_up_a_request_that_is_made_after_its_start() {
    let db = Db::new(TENANTS);
    let workers = Cli::new(&db, "");
    workers.ok("install");
    let _running = workers.spawn("run");
    let cli = Cli::new(&db, "");
    drop(begun(&db, &cli, &format!("{PURGE} --interval 200ms")));
    db.wait_until_empty("docs WHERE tenant_id = 1");
    wait_until("the request has ended", || cli.status()["rules"] == json!([]));
}

#[test]
fn an_interrupted_command_is_paused_for_every_process() {
    for goes_on_by in ["resume", DELETE] {
        let db = Db::new(TENANTS);
        let cli = Cli::new(&db, SLOW);
        let process = begun(&db, &cli, DELETE);
        process.signal(Signal::SIGINT);
        process.finish().exits(1).says(&["paused"]);
        lift_the_brake(&db, &cli, "");
        let left = db.count("docs");
        cli.drain();
        assert_eq!(db.count("docs"), left);
        assert_eq!(cli.rule(&request_name(&cli))["state"], "paused");
        assert_eq!(cli.ok("history --json").json()["runs"][0]["outcome"], "interrupted");

        cli.ok(goes_on_by);
        cli.drain();
        assert_eq!((db.ids("tenants"), db.count("docs")), ("2".to_owned(), 20));
    }
}

#[test]
fn a_request_keeps_its_time_zone_and_its_search_path() {
    let db = Db::new(&format!(
        "{TENANTS} ALTER TABLE docs ADD at timestamptz;
         UPDATE docs SET at = '2024-01-01 00:00Z'::timestamptz + id * interval '1 h';
         CREATE SCHEMA other;
         CREATE TABLE other.spared AS SELECT 1 AS id;
         CREATE TABLE spared AS SELECT 2 AS id"
    ));
    let cli = Cli::new(&db, &format!("{SLOW}\ntimezone: Asia/Tokyo"));
    let condition = "at < '2024-01-02' AND id NOT IN (SELECT id FROM spared)";
    let process =
        Process::start(&mut cli.command(["purge", "--table", "docs", "--where", condition, "--batch-size", "1"]));
    db.wait_for("(SELECT count(*) < 40 FROM docs)");
    drop(process);

    db.run(&format!("ALTER DATABASE {} SET search_path = other, public", db.name()));
    Cli::new(&db, "timezone: America/New_York").drain();
    assert_eq!(db.ids("docs WHERE id <= 16"), "2 15 16");
    assert_eq!(db.count("docs"), 27);
}

#[test]
fn a_process_that_lacks_the_command_s_hold_leaves_the_request_alone() {
    let db = Db::new(TENANTS);
    let held = "protect: {case_7: {table: docs, where: id > 30}}";
    let cli = Cli::new(&db, &format!("{SLOW}\n{held}"));
    drop(begun(&db, &cli, PURGE));
    let left = db.count("docs");
    Cli::new(&db, "").run("run --until-idle").exits(3).says(&["case_7"]);
    assert_eq!(db.count("docs"), left);

    lift_the_brake(&db, &cli, held);
    cli.ok("install");
    cli.drain();
    assert_eq!(db.ids("docs WHERE tenant_id = 1"), "32 34 36 38 40");
    assert_eq!(cli.status()["rules"], json!([]));
}

#[test]
fn a_blocked_purge_takes_no_later_rows_by_itself() {
    let db = Db::new(&format!("{TENANTS} CREATE TABLE pins (doc_id int REFERENCES docs); INSERT INTO pins VALUES (2)"));
    let cli = Cli::new(&db, "");
    cli.run(PURGE).exits(3);
    db.run("DELETE FROM pins; INSERT INTO docs VALUES (42, 1)");
    cli.run("run --until-idle").exits(3);
    assert_eq!(db.ids("docs WHERE tenant_id = 1"), "2 42");
    assert_eq!(db.count("pgsweep.jobs WHERE due_at < now() + interval '1 y'"), 0);

    cli.ok("retry");
    cli.drain();
    assert_eq!(db.count("docs WHERE tenant_id = 1"), 0);
}

#[test]
fn a_cancelled_tree_delete_leaves_its_keys_to_the_links() {
    let db = Db::new(&format!(
        "{} CREATE TABLE pins (doc_id int REFERENCES docs); INSERT INTO pins SELECT id FROM docs",
        TENANTS.replace(" REFERENCES tenants", "")
    ));
    let link =
        "loose_foreign_keys: {docs: [{table: tenants, column: tenant_id, on_delete: async_delete, delete_limit: 4}]}";
    let cli = Cli::new(&db, &format!("{SLOW}\n{link}"));
    cli.ok("install");
    begun(&db, &cli, "delete tenants --where id=1 --follow pins.doc_id --yes").terminate().exits(1);
    lift_the_brake(&db, &cli, link);
    cli.ok(&format!("cancel {}", request_name(&cli)));
    assert_eq!(cli.ok("history delete --json").json()["runs"][0]["outcome"], "cancelled");

    // Its `--follow` has ended with it.
    let pins = db.count("pins");
    cli.run("run --until-idle").exits(3).says(&["pins"]);
    assert_eq!(db.count("pins"), pins);
    db.run("DELETE FROM pins");
    cli.ok("retry");
    cli.drain();
    assert_eq!(db.count("docs WHERE tenant_id = 1"), 0);
}

#[test]
fn an_open_restore_keeps_its_rows_past_their_window() {
    let db = Db::new(TENANTS);
    let cli = Cli::new(&db, "undo: 1h");
    let before = db.contents();
    cli.ok(DELETE);
    cli.configure(&format!("undo: 1h\n{SLOW}"));
    let restore = cli.spawn("restore tenants --where id=1 --yes");
    db.wait_for("(SELECT count(*) = 2 FROM tenants)");
    restore.terminate().exits(1);

    db.run("UPDATE pgsweep.kept SET ends_at = now() - interval '1 s'");
    lift_the_brake(&db, &cli, "undo: 1h");
    cli.drain();
    assert!(db.count("docs") < 40);
    cli.ok("resume");
    cli.drain();
    assert_eq!(db.contents(), before);
    assert_eq!((db.count("pgsweep.kept"), &cli.status()["rules"]), (0, &json!([])));
}

#[test]
fn the_same_restore_twice_at_once_finishes_once() {
    let db = Db::new(TENANTS);
    let cli = Cli::new(&db, "undo: 1h");
    let before = db.contents();
    cli.ok(DELETE);
    let writer = db.begin("LOCK TABLE docs IN SHARE MODE");
    let restore = "restore tenants --since 1h --yes";
    let first = cli.spawn(restore);
    db.wait_for("(SELECT count(*) = 2 FROM tenants)");
    let second = cli.spawn(restore);
    db.wait_for("EXISTS (SELECT FROM pgsweep.requests WHERE submitted_at > created_at)");
    writer.commit();
    for process in [first, second] {
        process.finish().exits(0).says(&["restored 21 rows"]);
    }
    assert_eq!(db.contents(), before);
}

#[test]
fn a_condition_that_asks_about_its_session_is_left_to_one_that_answers_the_same() {
    let view = "CREATE VIEW mine AS SELECT current_setting('app.tenant')::int AS id;";
    let db = Db::new(&format!("{TENANTS} {view}"));
    let become_tenant = |id: i32| db.admin().run(&format!("ALTER DATABASE {} SET app.tenant = {id}", db.name()));
    let (cli, command) = (Cli::new(&db, SLOW), "purge --table docs --where tenant_id=(TABLE/**/mine) --batch-size 5");
    become_tenant(1);
    drop(begun(&db, &cli, command));
    lift_the_brake(&db, &cli, "");
    become_tenant(2);
    cli.run("run --until-idle").exits(3).says(&["app.tenant"]);
    cli.run(command).exits(2).says(&["nothing was changed"]);
    become_tenant(1);
    cli.drain();
    assert_eq!((db.count("docs WHERE tenant_id = 1"), db.count("docs WHERE tenant_id = 2")), (0, 20));
}

#[test]
fn a_request_does_not_pass_to_a_table_that_takes_the_name() {
    for gone in ["DROP TABLE docs", "ALTER TABLE docs RENAME TO old_docs"] {
        let db = Db::new(TENANTS);
        let cli = Cli::new(&db, SLOW);
        drop(begun(&db, &cli, PURGE));
        lift_the_brake(&db, &cli, "");
        db.run(&format!("{gone}; CREATE TABLE docs AS SELECT 1 AS tenant_id"));
        cli.run("run --until-idle").exits(3).says(&["another table"]);
        assert_eq!(db.count("docs"), 1);
        cli.ok(PURGE).says(&["deleted 1 row"]);
        assert_eq!(db.count("docs"), 0);
    }
}

#[test]
fn a_purge_at_its_guard_goes_on_when_it_is_approved() {
    for approval in ["approve --yes".to_owned(), format!("{PURGE} --yes")] {
        let db = Db::new(TENANTS);
        let cli = Cli::new(&db, "guard: {max_rows: 5}");
        cli.run(PURGE).exits(3);
        cli.ok(&approval);
        cli.drain();
        assert_eq!((db.count("docs"), &cli.status()["rules"]), (20, &json!([])));
    }
}

#[test]
fn a_restore_that_run_finds_in_conflict_waits_with_its_rows() {
    let db = Db::new(TENANTS);
    let cli = Cli::new(&db, "undo: 1h");
    cli.ok(DELETE);
    cli.configure(&format!("undo: 1h\n{SLOW}"));
    let restore = cli.spawn("restore tenants --where id=1 --yes");
    db.wait_for("(SELECT count(*) = 2 FROM tenants)");
    drop(restore);
    db.run("INSERT INTO docs SELECT max(n), 2 FROM generate_series(1, 40) n WHERE n NOT IN (SELECT id FROM docs)");
    lift_the_brake(&db, &cli, "undo: 1h");
    cli.run("run --until-idle").exits(3).says(&["cannot return"]);

    assert!(!cli.run("status").text().contains("retry"));

    db.run("UPDATE pgsweep.kept SET ends_at = now() - interval '1 s'");
    cli.run("run --until-idle").exits(3);
    cli.run("restore tenants --where id=1 --skip-conflicts --yes");
    assert_eq!((db.count("docs WHERE tenant_id = 1"), &cli.status()["rules"]), (19, &json!([])));
}

#[test]
fn a_config_that_lacks_a_shard_neither_cancels_nor_overlooks_the_request() {
    let (first, second) = (Db::new(TENANTS), Db::new(TENANTS));
    let shard = |name: &str, db: &Db| format!("{name}: {{url: '{}', tables: [docs]}}", db.url());
    let (a, b) = (shard("a", &first), shard("b", &second));
    let with = |shards: &str, rest: &str| Cli::across(&[], &format!("databases: {{{shards}}}\n{rest}"));
    let slow = with(&format!("{a}, {b}"), SLOW);
    drop(begun(&first, &slow, PURGE));
    for partial in [with(&a, ""), with(&b, "")] {
        for command in ["cancel", PURGE] {
            partial.run(command).exits(2).says(&["nothing was changed", "this config lacks"]);
        }
        partial.run("run --until-idle").exits(3).says(&["this config lacks"]);
    }
    slow.ok(&format!("pause {}", request_name(&slow)));
    with(&a, "").run("resume").exits(2).says(&["nothing was changed", "this config lacks"]);
    slow.ok("resume");
    first.run("DELETE FROM pgsweep.controls");
    second.run("DELETE FROM pgsweep.controls");
    with(&format!("{a}, {b}"), "").drain();
    assert_eq!([first.count("docs"), second.count("docs")], [20, 20]);
}

#[test]
fn a_name_in_a_request_does_not_pass_to_a_namesake() {
    let by_list = "purge --table docs --where id>ALL(TABLE/**/spared) --batch-size 5";
    for (command, namesake, left) in [
        (by_list, "spared (id int)", 10),
        (DELETE, "docs (tenant_id int REFERENCES tenants); INSERT INTO app.docs VALUES (1)", 20),
    ] {
        let db = Db::new(&format!("{TENANTS} CREATE TABLE spared AS SELECT 10 AS id; CREATE SCHEMA app"));
        let path = "SET search_path = app, shop, public";
        db.run(&format!(
            "CREATE SCHEMA shop; ALTER TABLE docs SET SCHEMA shop; {path}; ALTER DATABASE {} {path}",
            db.name()
        ));
        let cli = Cli::new(&db, SLOW);
        drop(begun(&db, &cli, command));
        lift_the_brake(&db, &cli, "");
        db.run(&format!("CREATE TABLE app.{namesake}"));
        let before = db.count("shop.docs");
        cli.run("run --until-idle").exits(3).says(&["mean", "cancel it"]);
        assert_eq!(db.count("shop.docs"), before);
        db.run("DROP SCHEMA app CASCADE");
        cli.drain();
        assert_eq!(db.count("shop.docs"), left);
    }
}

#[test]
fn a_restore_that_run_finishes_is_reported_as_one_and_fires_triggers_as_its_command_did() {
    let db = Db::new(&format!(
        "{TENANTS} CREATE TABLE seen (id int); CREATE SCHEMA other; CREATE TABLE other.seen (id int);
         CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO seen VALUES (NEW.id); RETURN NULL; END';
         CREATE TRIGGER see AFTER INSERT ON docs FOR EACH ROW EXECUTE FUNCTION see()"
    ));
    let cli = Cli::new(&db, "undo: 1h");
    cli.ok(PURGE);
    cli.configure(&format!("{SLOW}\ndelete: {{batch_size: 5}}"));
    let restore = cli.spawn("restore docs --where true --yes");
    db.wait_for("(SELECT count(*) > 20 FROM docs)");
    restore.terminate().exits(1);
    let back = db.count("docs") - 20;
    assert_eq!(
        cli.status()["rules"][0]["tables"][0],
        json!({"table": "docs", "deleted": 0, "updated": 0, "inserted": back})
    );
    db.run(&format!("ALTER DATABASE {} SET search_path = other, public", db.name()));
    lift_the_brake(&db, &cli, "");
    cli.ok(&format!("resume {}", request_name(&cli)));
    let docs = cli.ok("run --until-idle --json").json()["tables"][0].clone();
    assert_eq!(docs, json!({"table": "docs", "deleted": 0, "updated": 0, "inserted": 20 - back}));
    assert_eq!([db.count("public.seen"), db.count("other.seen")], [20, 0]);
}

#[test]
fn a_purge_that_was_corrected_gets_a_run_of_its_own() {
    for is_installed in [true, false] {
        let db = Db::new(TENANTS);
        let purge =
            |tenant: i32| format!("purges: {{it: {{table: docs, where: tenant_id = {tenant}, batch_size: 5}}}}");
        let cli = Cli::new(&db, &format!("{SLOW}\n{}", purge(1)));
        cli.ok("install");
        begun(&db, &cli, "purge it").terminate().exits(1);
        let by_mistake = 40 - db.count("docs");
        lift_the_brake(&db, &cli, &purge(2));
        if is_installed {
            cli.ok("install --yes");
        }
        cli.ok("purge it").says(&["deleted 20 rows"]);
        let runs = cli.ok("history --json").json()["runs"].as_array().unwrap().clone();
        let purges = runs.iter().filter(|run| run["kind"] == "purge");
        let counts: Vec<_> = purges.map(|run| json!([run["outcome"], run["tables"][0]["deleted"]])).collect();
        assert_eq!(counts, [json!(["done", 20]), json!(["superseded", by_mistake])]);
    }
}

#[test]
fn run_does_not_call_a_delete_done_whose_root_has_another_key() {
    let schema = TENANTS.replace("REFERENCES tenants", "REFERENCES tenants ON UPDATE CASCADE");
    let db = Db::new(&format!("{schema} ALTER TABLE tenants ADD closed bool; UPDATE tenants SET closed = id = 1"));
    let (cli, command) = (Cli::new(&db, SLOW), DELETE.replace("id=1", "closed"));
    drop(begun(&db, &cli, &command));
    db.run("UPDATE tenants SET id = 7 WHERE id = 1");
    lift_the_brake(&db, &cli, "");
    cli.run("run --until-idle").exits(3).says(&["has left rows"]);
    cli.ok("history").says(&["still true of 1 row"]);
    cli.run(&command).exits(3).says(&["run it again"]);
    cli.ok(&command);
    assert_eq!((db.ids("tenants"), db.count("docs")), ("2".into(), 20));
}
