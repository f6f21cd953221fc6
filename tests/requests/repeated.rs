//! The world has moved on between an interrupted command and its repeat.

use super::{DELETE, PURGE, SLOW, TENANTS, begun, lift_the_brake, request_name};
use crate::support::*;

const UNDO: &str = "undo: 1h";
const SMALL: &str = "delete: {every: 50ms, batch_size: 5}";
const LINK: &str = "loose_foreign_keys: {docs: [{table: tenants, column: tenant_id, on_delete: async_delete}]}";

/// As if a restore's conflicts had been looked for long ago.
const LONG_AGO_CHECKED: &str =
    "UPDATE pgsweep.requests SET findings = jsonb_set(findings, '{found,checked_at}', '\"2020-01-01T00:00:00Z\"')";

/// Returns once `restore` has put the tenant back, and not all of its docs.
fn half_restored(db: &Db, cli: &Cli, config: &str, restore: &str) -> Process {
    cli.configure(&format!("{config}\n{SLOW}\n{SMALL}"));
    let process = cli.spawn(restore);
    db.wait_for("(SELECT count(*) > 20 FROM docs)");
    process
}

/// Its first tenant has gone, with that one's docs.
fn swept_by_a_link() -> (Db, Cli, String) {
    let db = Db::new(&TENANTS.replace(" REFERENCES tenants", ""));
    let config = format!("{UNDO}\n{LINK}");
    let cli = Cli::new(&db, &format!("{config}\n{SMALL}"));
    cli.ok("install");
    db.run("DELETE FROM tenants WHERE id = 1");
    cli.drain();
    (db, cli, config)
}

#[test]
fn a_restore_since_some_time_ago_goes_on_with_rows_that_are_older_by_now() {
    let db = Db::new(TENANTS);
    let (cli, before) = (Cli::new(&db, UNDO), db.contents());
    cli.ok(DELETE);
    let restore = "restore tenants --since 10m --yes";
    half_restored(&db, &cli, UNDO, restore).terminate().exits(1);
    db.run("UPDATE pgsweep.kept SET at = at - interval '1 h', ends_at = now() - interval '1 s'");
    lift_the_brake(&db, &cli, UNDO);
    cli.run("restore tenants --since 1m --yes").exits(3).says(&["nothing to restore"]);
    cli.ok(restore);
    assert_eq!(db.contents(), before);
}

#[test]
fn a_command_neither_drops_nor_claims_the_undo_of_its_first_attempt() {
    let unkept = format!("{DELETE} --undo off");
    for (command, first, repeat, then) in
        [(PURGE, UNDO, PURGE, ""), (DELETE, UNDO, DELETE, ""), (PURGE, "", PURGE, UNDO), (&unkept, "", DELETE, "")]
    {
        let db = Db::new(TENANTS);
        let cli = Cli::new(&db, &format!("{SLOW}\n{first}"));
        begun(&db, &cli, command).terminate().exits(1);
        let left = db.count("docs");
        lift_the_brake(&db, &cli, then);
        cli.run(repeat).exits(2).says(&["nothing was changed", "undo"]);
        assert_eq!(db.count("docs"), left);
        cli.configure(first);
        cli.ok(command);
    }
}

#[test]
fn a_time_with_no_offset_is_the_database_s() {
    let db = Db::new(TENANTS);
    db.run(&format!("ALTER DATABASE {} SET timezone = 'Asia/Tokyo'", db.text("SELECT current_database()")));
    let cli = Cli::new(&db, UNDO);
    cli.ok("purge --table docs --where id=1 --yes");
    let between = db.text("SELECT timezone('Asia/Tokyo', now())");
    cli.ok("purge --table docs --where id=2 --yes");
    cli.with(&["restore", "docs", "--since", &between, "--yes"]).exits(0);
    assert_eq!(db.ids("docs WHERE id < 3"), "2");
}

#[test]
fn a_purge_takes_the_rows_that_have_come_since_it_began() {
    let db = Db::new(TENANTS);
    let cli = Cli::new(&db, SLOW);
    begun(&db, &cli, PURGE).terminate().exits(1);
    db.run("INSERT INTO docs VALUES (42, 1)");
    lift_the_brake(&db, &cli, "");
    cli.ok(PURGE).says(&["deleted 21 rows"]);
    assert_eq!(db.count("docs WHERE tenant_id = 1"), 0);
}

#[test]
fn a_tree_delete_names_the_roots_that_have_come_since_it_began() {
    let db = Db::new(TENANTS);
    let (cli, command) = (Cli::new(&db, SLOW), DELETE.replace("id=1", "id<>2"));
    begun(&db, &cli, &command).terminate().exits(1);
    db.run("INSERT INTO tenants VALUES (3)");
    lift_the_brake(&db, &cli, "");
    cli.run(&command).exits(3).says(&["still true of 1 row", "run it again"]);
    assert_eq!(db.ids("tenants"), "2 3");
    cli.ok(&command);
    assert_eq!(db.ids("tenants"), "2");
}

#[test]
fn a_restore_beside_a_half_done_delete_offers_what_undoes_that() {
    let db = Db::new(TENANTS);
    let (cli, before) = (Cli::new(&db, &format!("{SLOW}\n{UNDO}")), db.contents());
    begun(&db, &cli, DELETE).terminate().exits(1);
    lift_the_brake(&db, &cli, UNDO);
    let said = cli.run("restore tenants --where id=1 --yes").exits(3).text();
    let offered = said.split('`').find_map(|words| words.strip_prefix("pgsweep restore")).expect(&said);
    cli.ok(&format!("restore {offered} --yes"));
    assert_eq!(db.contents(), before);
}

#[test]
fn a_resumed_restore_puts_back_no_child_of_a_parent_that_went_again() {
    let (db, cli, config) = swept_by_a_link();
    half_restored(&db, &cli, &config, "restore tenants --where id=1 --yes").terminate().exits(1);
    lift_the_brake(&db, &cli, &config);
    db.run("DELETE FROM tenants WHERE id = 1");
    cli.drain();
    db.run(LONG_AGO_CHECKED);
    cli.ok("resume");
    cli.run("run --until-idle").exits(3).says(&["cannot return"]);
    assert_eq!(db.count("docs WHERE tenant_id = 1"), 0);
}

#[test]
fn a_link_waits_for_a_restore_that_is_putting_back_children_of_its_parents() {
    let (db, cli, config) = swept_by_a_link();
    drop(half_restored(&db, &cli, &config, "restore tenants --where id=1 --yes"));
    lift_the_brake(&db, &cli, &config);
    db.run("DELETE FROM tenants WHERE id = 1; UPDATE pgsweep.requests SET attended_at = now() + interval '1 h'");
    let workers = cli.spawn("run");
    db.wait_for("EXISTS (SELECT FROM pgsweep.jobs WHERE state = 'settling' AND writers = '{restore}')");
    db.run("UPDATE pgsweep.requests SET attended_at = NULL");
    db.wait_until_empty("pgsweep.jobs");
    workers.terminate();
    assert_eq!(db.count("docs WHERE tenant_id = 1"), 0);
}

#[test]
fn the_links_of_an_interrupted_delete_are_shown_as_paused() {
    let db = Db::new(&TENANTS.replace(" REFERENCES tenants", ""));
    let cli = Cli::new(&db, &format!("{SLOW}\n{LINK}\n{SMALL}"));
    cli.ok("install");
    begun(&db, &cli, "delete tenants --where id=1 --yes").terminate().exits(1);
    assert_eq!(cli.rule("docs.tenant_id:tenants")["state"], "paused");
    assert_eq!(cli.rule(&request_name(&cli))["state"], "paused");

    // They hold up no other delete.
    lift_the_brake(&db, &cli, LINK);
    cli.ok("delete tenants --where id=2 --yes");
    assert_eq!(db.count("docs WHERE tenant_id = 2"), 0);
}

#[test]
fn a_refused_undo_off_forgets_nothing() {
    let db = Db::new(TENANTS);
    let cli = Cli::new(&db, &format!("{SLOW}\n{UNDO}"));
    begun(&db, &cli, DELETE).terminate().exits(1).says(&[&format!("`pgsweep resume {}`", request_name(&cli))]);
    let kept = db.text("TABLE pgsweep.kept");
    cli.run(&format!("{DELETE} --undo off")).exits(2).says(&["nothing was changed"]);
    assert_eq!((db.text("TABLE pgsweep.kept"), db.count("pgsweep.history WHERE kind = 'forget'")), (kept, 0));
}

#[test]
fn a_new_row_with_the_key_of_a_deleted_root_stays() {
    let db = Db::new(
        "CREATE TABLE users (name text PRIMARY KEY, closed bool);
         INSERT INTO users VALUES ('a b', true), ('c', true), ('pinned', true);
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
         CREATE TRIGGER refuse BEFORE DELETE ON users FOR EACH ROW WHEN (OLD.name = 'pinned') EXECUTE FUNCTION refuse()",
    );
    let cli = Cli::new(&db, "");
    cli.run("delete users --where closed --yes").exits(3);
    db.run("INSERT INTO users VALUES ('a b', false); DROP TRIGGER refuse ON users");
    cli.ok("retry");
    cli.drain();
    assert_eq!(db.text("SELECT name FROM users"), "a b");
}

#[test]
fn the_same_words_for_another_schema_do_not_end_the_first_request() {
    let db = Db::new(&format!("{TENANTS} CREATE SCHEMA other; CREATE TABLE other.docs AS TABLE docs"));
    let cli = Cli::new(&db, SLOW);
    drop(begun(&db, &cli, PURGE));
    lift_the_brake(&db, &cli, "");
    db.run(&format!("ALTER DATABASE {} SET search_path = other", db.name()));
    cli.run(PURGE).exits(2).says(&["nothing was changed", "another schema"]);
    cli.drain();
    assert_eq!([db.count("public.docs"), db.count("other.docs")], [20, 40]);
}

#[test]
fn a_resumed_delete_counts_what_its_links_have_left() {
    let db = Db::new(&TENANTS.replace(" REFERENCES tenants", ""));
    let cli = Cli::new(&db, &format!("{SLOW}\n{LINK}\n{SMALL}"));
    cli.ok("install");
    begun(&db, &cli, "delete tenants --where id=1 --yes").terminate().exits(1);
    let preview = cli.ok("delete tenants --where id=1 --dry-run --json").json();
    assert_eq!(preview["deleted"], db.count("docs WHERE tenant_id = 1"), "{preview:#}");
}

#[test]
fn a_resumed_delete_does_not_vouch_for_a_column_that_it_searched_in_part() {
    let db = Db::new(&TENANTS.replace(" REFERENCES tenants", ""));
    let (cli, command) = (Cli::new(&db, SLOW), DELETE.replace("--follow", "--strict --also"));
    begun(&db, &cli, &command).terminate().exits(1);
    lift_the_brake(&db, &cli, "");
    cli.run(&command).exits(3).says(&["docs.tenant_id was not searched again", "incomplete"]);
    assert_eq!(db.count("docs WHERE tenant_id = 1"), 0);
}

#[test]
fn the_end_of_a_general_pause_revives_no_interrupted_command() {
    let db = Db::new(TENANTS);
    let cli = Cli::new(&db, SLOW);
    begun(&db, &cli, DELETE).terminate().exits(1);
    lift_the_brake(&db, &cli, "");
    let left = db.count("docs");
    cli.ok("pause");
    cli.ok("resume");
    cli.drain();
    assert_eq!((db.count("docs"), &cli.rule(&request_name(&cli))["state"]), (left, &"paused".into()));
}

#[test]
fn a_second_command_does_not_change_the_choices_of_one_that_is_running() {
    let db = Db::new(TENANTS);
    let cli = Cli::new(&db, SLOW);
    cli.set_limit("ATTENDED", 600);
    let _first = cli.spawn(&DELETE.replace("--follow", "--nullify"));
    db.wait_for("EXISTS (SELECT FROM docs WHERE tenant_id IS NULL)");
    cli.run(DELETE).exits(2).says(&["nothing was changed", "still running"]);
    assert_eq!(db.count("docs"), 40);
}

#[test]
fn nor_the_columns_that_it_follows() {
    let also = format!("{DELETE} --also logs.tenant_id");
    for (first, second) in [(DELETE, &*also), (&*also, DELETE)] {
        let db = Db::new(&format!("{TENANTS} CREATE TABLE logs AS SELECT id AS tenant_id FROM tenants"));
        let cli = Cli::new(&db, SLOW);
        cli.set_limit("ATTENDED", 600);
        let _first = begun(&db, &cli, first);
        cli.run(second).exits(2).says(&["nothing was changed", "--also", "still running"]);
    }
}

#[test]
fn a_new_row_with_the_key_of_a_root_that_someone_else_deleted_stays() {
    let db = Db::new(&format!("{TENANTS} ALTER TABLE tenants ADD closed bool DEFAULT true"));
    let (cli, command) = (Cli::new(&db, SLOW), DELETE.replace("id=1", "closed"));
    begun(&db, &cli, &command).terminate().exits(1);
    db.run("DELETE FROM docs WHERE tenant_id = 2; DELETE FROM tenants WHERE id = 2");
    db.run("INSERT INTO tenants VALUES (2, false); INSERT INTO docs VALUES (99, 2); UPDATE tenants SET id = id");
    lift_the_brake(&db, &cli, "");
    cli.run(&command).exits(3).says(&["tenants: delete 1 row", "do not meet the condition now: 1"]);
    assert_eq!([db.ids("tenants"), db.ids("docs")], ["2", "99"]);
}

#[test]
fn so_does_one_whose_condition_reads_what_the_delete_takes() {
    let db = Db::new(&format!("{TENANTS} ALTER TABLE tenants ADD closed bool DEFAULT true"));
    let cli = Cli::new(&db, SLOW);
    let command = DELETE.replace("id=1", "closed/**/AND(id)IN(SELECT(tenant_id)FROM/**/docs)");
    begun(&db, &cli, &command).terminate().exits(1);
    db.run("DELETE FROM docs WHERE tenant_id = 2; DELETE FROM tenants WHERE id = 2");
    db.run("INSERT INTO tenants VALUES (2, false); INSERT INTO docs VALUES (99, 2)");
    lift_the_brake(&db, &cli, "");
    cli.run(&command).exits(3).says(&["do not meet the condition now: 1"]);
    assert_eq!([db.ids("tenants"), db.ids("docs")], ["2", "99"]);
}

#[test]
fn so_does_one_in_a_partition_that_was_swapped_in() {
    let db = Db::new(
        "CREATE TABLE docs (id int PRIMARY KEY, junk bool) PARTITION BY RANGE (id);
         CREATE TABLE first PARTITION OF docs DEFAULT; CREATE TABLE second (LIKE docs INCLUDING ALL);
         INSERT INTO first SELECT generate_series(1, 40), true; INSERT INTO second SELECT id, false FROM first",
    );
    let (cli, command) = (Cli::new(&db, SLOW), "delete docs --where junk --yes --batch-size 3");
    begun(&db, &cli, command).terminate().exits(1);
    db.run("ALTER TABLE docs DETACH PARTITION first; ALTER TABLE docs ATTACH PARTITION second DEFAULT");
    lift_the_brake(&db, &cli, "");
    cli.run(command).says(&["do not meet the condition now"]);
    assert_eq!(db.count("docs"), 40);
}

#[test]
fn a_command_keeps_the_undo_window_of_its_first_attempt() {
    let db = Db::new(TENANTS);
    let cli = Cli::new(&db, &format!("{SLOW}\n{UNDO}"));
    begun(&db, &cli, DELETE).terminate().exits(1);
    lift_the_brake(&db, &cli, "undo: 1s");
    cli.run(DELETE).exits(2).says(&["nothing was changed", "undo for 1h"]);
}

#[test]
fn a_delete_whose_link_lost_its_work_does_not_say_that_nothing_is_left() {
    for (config, loss) in [(LINK, "cancel docs"), ("history: 1y", "install --force")] {
        let db = Db::new(&TENANTS.replace(" REFERENCES tenants", ""));
        let (cli, command) = (Cli::new(&db, &format!("{SLOW}\n{LINK}\n{SMALL}")), "delete tenants --where id=1 --yes");
        cli.ok("install");
        begun(&db, &cli, command).terminate().exits(1);
        lift_the_brake(&db, &cli, config);
        cli.ok(loss);
        let receipt = cli.run(&format!("{command} --json")).exits(1).says(&["docs.tenant_id:tenants"]).json();
        assert_eq!(receipt["nothing_left"], false, "{loss}");
    }
}

#[test]
fn a_resumed_restore_gives_no_child_to_a_new_owner_of_the_key() {
    let (db, cli, config) = swept_by_a_link();
    half_restored(&db, &cli, &config, "restore tenants --where id=1 --yes").terminate().exits(1);
    lift_the_brake(&db, &cli, &config);
    cli.ok("delete tenants --where id=1 --yes");
    db.run("INSERT INTO tenants VALUES (1)");
    db.run(LONG_AGO_CHECKED);
    cli.ok("resume");
    cli.run("run --until-idle").exits(3).says(&["cannot return"]);
    assert_eq!(db.count("docs WHERE tenant_id = 1"), 0);
}

#[test]
fn a_repeated_restore_is_one_run() {
    let (db, cli, config) = swept_by_a_link();
    let restore = "restore tenants --where id=1 --yes";
    half_restored(&db, &cli, &config, restore).terminate().exits(1);
    lift_the_brake(&db, &cli, &config);
    cli.ok(restore).says(&["restored 21 rows"]);
    assert_eq!(db.text("SELECT outcome FROM pgsweep.history WHERE kind = 'restore'"), "done");
}

#[test]
fn a_later_delete_of_the_same_key_is_not_under_the_flags_of_the_first() {
    let db = Db::new(&TENANTS.replace(" REFERENCES tenants", ""));
    let cli = Cli::new(&db, &format!("{UNDO}\n{LINK}\nsettle: 1h"));
    cli.ok("install");
    cli.ok("delete tenants --where id=1 --undo off --yes");
    db.run("INSERT INTO tenants VALUES (1); INSERT INTO docs VALUES (99, 1); DELETE FROM tenants WHERE id = 1");
    cli.configure(&format!("{UNDO}\n{LINK}"));
    cli.ok("run --only crawl --until-idle");
    assert_eq!(db.count("pgsweep.batches JOIN pgsweep.jobs j ON j.id = job WHERE request IS NOT NULL"), 0);
    cli.drain();
    cli.ok("restore tenants --where id=1 --yes");
    assert_eq!(db.ids("docs WHERE tenant_id = 1"), "99");
}

#[test]
fn a_finished_delete_stays_done_when_its_settling_is_cancelled() {
    let db = Db::new(&TENANTS.replace(" REFERENCES tenants", ""));
    let cli = Cli::new(&db, &format!("{LINK}\nsettle: 1h"));
    cli.ok("install");
    cli.ok("delete tenants --where id=1 --yes");
    cli.ok("cancel");
    assert_eq!(db.text("SELECT DISTINCT outcome FROM pgsweep.history WHERE kind IN ('tree', 'link')"), "done");
}

#[test]
fn install_does_not_change_what_an_open_request_does_below_a_link() {
    let db = Db::new(&TENANTS.replace(" REFERENCES tenants", ""));
    let cli = Cli::new(&db, &format!("{SLOW}\n{UNDO}\n{LINK}\n{SMALL}"));
    cli.ok("install");
    drop(begun(&db, &cli, "delete tenants --where id=1 --yes"));
    for config in [format!("undo: off\n{LINK}"), format!("{UNDO}\n{}", LINK.replace("async_delete", "async_nullify"))] {
        cli.configure(&config);
        cli.run("install").exits(1).says(&["delete:tenants:", "--force"]);
    }
    cli.ok("install --force");
}

#[test]
fn a_repeated_delete_chooses_no_more_roots_once_its_own_are_gone() {
    let db = Db::new(&TENANTS.replace(" REFERENCES tenants", ""));
    let cli = Cli::new(&db, &format!("{SLOW}\n{LINK}\n{SMALL}"));
    cli.ok("install");
    let command = "delete tenants --where id=(SELECT(min(id))FROM/**/tenants) --yes";
    let process = begun(&db, &cli, command);
    db.wait_until_empty("pgsweep.jobs WHERE run = 'purge'");
    process.terminate().exits(1);
    lift_the_brake(&db, &cli, LINK);
    cli.ok(command);
    assert_eq!((db.ids("tenants"), db.count("docs")), ("2".into(), 20));
}

#[test]
fn the_links_of_a_cancelled_delete_have_their_own_guard_and_undo_again() {
    let db = Db::new(&TENANTS.replace(" REFERENCES tenants", ""));
    let config = format!("{UNDO}\n{LINK}\nguard: {{max_rows: 3}}\n{SMALL}");
    let cli = Cli::new(&db, &format!("{SLOW}\n{config}"));
    cli.ok("install");
    begun(&db, &cli, "delete tenants --where id=1 --undo off --yes").terminate().exits(1);
    lift_the_brake(&db, &cli, &config);
    cli.ok(&format!("cancel {}", request_name(&cli))).says(&["kept no copy until it was cancelled"]);
    let left = db.count("docs WHERE tenant_id = 1");
    cli.run("run --until-idle").exits(3).says(&["approv"]);
    cli.ok("approve --yes");
    cli.drain();
    assert_eq!((db.count("docs"), db.number("SELECT sum(size) FROM pgsweep.kept")), (20, left));
}

#[test]
fn run_does_not_end_a_delete_in_silence_that_has_left_a_root_half_emptied() {
    let db = Db::new(&format!("{TENANTS} ALTER TABLE tenants ADD closed bool; UPDATE tenants SET closed = id = 1"));
    let (cli, command) = (Cli::new(&db, SLOW), DELETE.replace("id=1", "closed"));
    drop(begun(&db, &cli, &command));
    db.run("UPDATE tenants SET closed = false");
    lift_the_brake(&db, &cli, "");
    cli.run("run --until-idle").exits(3).says(&["it has left rows"]);
    cli.ok("history").says(&["blocked", "may have lost descendants"]);
    cli.run(&command).exits(3);
    cli.assert_idle();
}

#[test]
fn the_history_has_what_a_delete_that_run_finished_did_not_check() {
    let db = Db::new(&TENANTS.replace(" REFERENCES tenants", ""));
    let cli = Cli::new(&db, SLOW);
    drop(begun(&db, &cli, "delete tenants --where id=1 --also docs.tenant_id --strict --yes"));
    lift_the_brake(&db, &cli, "");
    cli.run("run --until-idle");
    assert_eq!(db.count("tenants WHERE id = 1"), 0);
    cli.ok("history").says(&["tree in main: blocked", "docs.tenant_id was not searched again"]);

    cli.ok("delete tenants --where id=2 --yes");
    cli.ok("history --limit 1").says(&["tree in main: done", "docs.tenant_id"]);
}

#[test]
fn a_delete_whose_roots_were_restored_does_not_call_them_gone() {
    let db = Db::new(&TENANTS.replace(" REFERENCES tenants", ""));
    let config = format!("{UNDO}\n{LINK}\n{SMALL}");
    let command = "delete tenants --where id=1 --yes";
    let (cli, all) = (Cli::new(&db, &format!("{SLOW}\n{config}")), db.count("docs"));
    cli.ok("install");
    begun(&db, &cli, command).terminate().exits(1);
    lift_the_brake(&db, &cli, &config);
    let name = request_name(&cli);
    cli.ok("restore tenants --where id=1 --yes");
    cli.run(command).exits(2).says(&["rows were restored", "pgsweep cancel"]);
    assert_eq!(db.count("docs"), all);
    cli.ok(&format!("cancel {name}"));
    cli.ok(command);
    assert_eq!(db.count("docs"), 20);
}

#[test]
fn a_purge_does_not_go_on_with_a_column_that_has_taken_the_name_of_its_own() {
    let db = Db::new(TENANTS);
    let (cli, command) = (Cli::new(&db, SLOW), "purge --table docs --where tenant_id=1");
    begun(&db, &cli, command).terminate().exits(1);
    lift_the_brake(&db, &cli, "");
    db.run("ALTER TABLE docs RENAME tenant_id TO was; ALTER TABLE docs ADD tenant_id int DEFAULT 1");
    let left = db.count("docs");
    cli.run(command).exits(2).says(&["another column", "pgsweep cancel"]);
    assert_eq!(db.count("docs"), left);
}
