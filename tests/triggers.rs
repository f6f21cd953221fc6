//! The application's triggers and rules are part of the delete.

use serde_json::{Value, json};

use crate::support::{Cli, Db, GATE, Gate};
use crate::trees::{census, delete, largest_transaction, tenants};

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, marks int DEFAULT 0);
    INSERT INTO items SELECT generate_series(1, 20); CREATE TABLE old_items (id int);";
const MARK: &str = "UPDATE items SET marks = marks + 1 WHERE id = OLD.id";
const CLOSED: &str = "purges: {closed: {table: tenants, where: closed, batch_size: 8}}";
const UNDO: [&str; 2] = ["undo: off\n", "undo: 1d\n"];

fn trigger(when: &str, table: &str, body: &str) -> String {
    format!(
        "CREATE FUNCTION on_{table}() RETURNS trigger LANGUAGE plpgsql SET search_path = public
           AS $$ BEGIN {body}; RETURN OLD; END $$;
         CREATE TRIGGER on_{table} {when} ON {table} FOR EACH ROW EXECUTE FUNCTION on_{table}();"
    )
}

fn kept_rows(db: &Db) -> i64 {
    db.number("SELECT coalesce(sum(size), 0) FROM pgsweep.kept")
}

fn table<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["tables"].as_array().unwrap().iter().find(|table| table["table"] == name).unwrap_or(&Value::Null)
}

#[test]
fn a_row_that_a_trigger_only_marks_is_left_as_it_was_and_the_others_go() {
    let soft = trigger("BEFORE DELETE", "items", &format!("IF OLD.id % 3 = 0 THEN {MARK}; RETURN NULL; END IF"));
    let db = Db::new(&format!("{ITEMS} {soft}"));
    let cli = Cli::new(&db, "undo: 1d\npurges: {old: {table: items, where: id <= 10, archive_to: old_items}}");
    let report = cli.run("purge old --json").exits(3).says(&["items suppresses"]).json();
    assert_eq!(
        (&report["rows"], &report["tables"]),
        (&json!(7), &json!([{"table": "items", "deleted": 7, "updated": 0}]))
    );
    assert_eq!((db.ids("items WHERE id <= 10"), db.count("items WHERE marks > 0")), ("3 6 9".into(), 0));
    assert_eq!((db.ids("old_items"), kept_rows(&db)), ("1 2 4 5 7 8 10".into(), 7));
}

#[test]
fn an_update_that_a_trigger_undoes_is_rolled_back_and_not_counted() {
    let undo = "IF OLD.id = 2 AND NEW.marks = 1 THEN";
    let triggers = [
        trigger("BEFORE UPDATE", "items", &format!("{undo} RETURN OLD; END IF; RETURN NEW")),
        trigger("AFTER UPDATE", "items", &format!("{undo} UPDATE items SET marks = 0 WHERE id = 2; END IF")),
    ];
    for (trigger, undo) in triggers.iter().flat_map(|trigger| UNDO.map(|undo| (trigger, undo))) {
        let db = Db::new(&format!("{ITEMS} {trigger}"));
        let version = db.text("SELECT xmin FROM items WHERE id = 2");
        let cli = Cli::new(&db, &format!("{undo}purges: {{old: {{table: items, where: id <= 3, set: {{marks: 1}}}}}}"));
        let report = cli.run("purge old --json").exits(3).says(&["items suppresses"]).json();
        assert_eq!(report["tables"], json!([{"table": "items", "deleted": 0, "updated": 2}]), "{trigger}");
        assert_eq!(
            [db.ids("items WHERE marks = 1"), db.text("SELECT xmin FROM items WHERE id = 2")],
            ["1 3", &version]
        );
    }
}

#[test]
fn a_rule_that_only_marks_rows_blocks_them_and_marks_none() {
    let partitioned = "CREATE TABLE items (id int, marks int DEFAULT 0) PARTITION BY RANGE (id);
        CREATE TABLE rest PARTITION OF items DEFAULT; INSERT INTO items SELECT generate_series(1, 20);";
    // A statement counts what the second action deletes as its own rows.
    let elsewhere = format!("{ITEMS} INSERT INTO old_items SELECT id FROM items;");
    for (schema, action) in
        [(ITEMS, MARK), (partitioned, MARK), (&elsewhere, "DELETE FROM old_items WHERE id = OLD.id")]
    {
        let db = Db::new(&format!("{schema} CREATE RULE soft AS ON DELETE TO items DO INSTEAD {action}"));
        let before = db.contents();
        let cli = Cli::new(&db, "undo: off\npurges: {old: {table: items, where: id <= 10}}");
        assert_eq!(cli.run("purge old --json").exits(3).says(&["suppresses"]).json()["rows"], 0);
        assert_eq!(db.contents(), before, "{schema} {action}");
    }
}

#[test]
fn a_conditional_rule_spares_its_row_or_fails_check() {
    let shield =
        |event, table| format!("CREATE RULE shield AS ON {event} TO {table} WHERE OLD.id = 1 DO INSTEAD NOTHING");
    let db = Db::new(&format!(
        "{ITEMS} {}; {}",
        shield("DELETE", "items"),
        shield("UPDATE", "items").replace("shield", "fix")
    ));
    for more in ["undo: 1d", "undo: off, archive_to: old_items", "undo: off, set: {marks: 1}"] {
        let cli = Cli::new(&db, &format!("purges: {{old: {{table: items, where: id <= 3, {more}}}}}"));
        cli.run("check").exits(2).says(&["items has the rewrite rule", "replace the rule with a trigger"]);
    }
    Cli::new(&db, "undo: off\npurges: {old: {table: items, where: id <= 3}}").run("purge old").exits(3);
    assert_eq!(db.ids("items WHERE id <= 3"), "1");

    let bills = format!("CREATE TABLE bills (id int REFERENCES issues); {}", shield("DELETE", "bills"));
    let (_db, cli) = tenants(&bills, &CLOSED.replace("closed,", "closed, follow: [bills.id],"));
    cli.run("check").exits(2).says(&["bills has the rewrite rule shield"]);
}

#[test]
fn a_large_row_goes_although_its_descendants_have_a_rule() {
    for undo in UNDO {
        let shield = "CREATE RULE shield AS ON DELETE TO notes WHERE OLD.id = 119 DO INSTEAD NOTHING";
        let (db, cli) = tenants(shield, &format!("{undo}{CLOSED}"));
        cli.ok("purge closed");
        assert_eq!(census(&db), [1, 3, 12, 60]);
    }
}

#[test]
fn a_row_stays_whole_if_a_descendant_is_kept_in_silence() {
    let watchers =
        "CREATE TABLE watchers (id int REFERENCES issues ON DELETE SET NULL); INSERT INTO watchers VALUES (3);";
    for keeper in [
        trigger("BEFORE DELETE", "notes", "IF OLD.id = 31 THEN RETURN NEW; END IF"),
        trigger("BEFORE DELETE", "notes", "UPDATE notes SET issue_id = NULL WHERE id = OLD.id; RETURN NULL"),
        // The counts agree with the listing.
        trigger("BEFORE DELETE", "notes", "IF OLD.id = 31 THEN DELETE FROM notes WHERE id = 99; RETURN NULL; END IF"),
        "CREATE RULE shield AS ON DELETE TO notes WHERE OLD.id = 31 DO INSTEAD NOTHING".into(),
        format!("{watchers} {}", trigger("BEFORE UPDATE", "watchers", "RETURN NULL")),
    ] {
        let (db, cli) = tenants(&keeper, "undo: 1d");
        let before = db.contents();
        for size in [1000, 8] {
            let output = delete(&cli, "tenants", "closed", &format!("--yes --json --batch-size {size}"));
            let receipt = output.exits(3).says(&["suppresses"]).json();
            assert_eq!((&receipt["nothing_left"], table(&receipt, "notes")), (&json!(false), &Value::Null));
            assert_eq!((db.contents(), kept_rows(&db)), (before.clone(), 0), "{keeper}");
        }
    }
}

#[test]
fn children_that_a_trigger_gives_another_parent_are_neither_counted_nor_kept() {
    let hand_over = trigger("BEFORE DELETE", "tenants", "UPDATE projects SET tenant_id = 2 WHERE id = 0");
    let (db, cli) = tenants(&hand_over, &format!("undo: 1d\n{CLOSED}"));
    let report = cli.ok("purge closed --json").json();
    assert_eq!((census(&db), kept_rows(&db)), ([1, 4, 16, 80], 1 + 2 + 8 + 40));
    let [projects, notes] = ["projects", "notes"].map(|name| table(&report, name));
    assert_eq!([&projects["deleted"], &projects["by_triggers"]["updated"], &notes["deleted"]], [2, 1, 40]);
}

#[test]
fn reports_name_what_triggers_wrote() {
    let more = format!(
        "CREATE TABLE log (id int) PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF log DEFAULT;
         CREATE TABLE totals (notes int); INSERT INTO totals VALUES (120); {}",
        trigger("AFTER DELETE", "notes", "INSERT INTO log VALUES (OLD.id); UPDATE totals SET notes = notes - 1")
    );
    let (_db, cli) = tenants(&more, CLOSED);
    cli.ok("purge closed").says(&["notes: 60 rows deleted\n", "log: 60 rows inserted by triggers"]);
    let tables = json!({"tenants": [1, 0], "projects": [3, 0], "issues": [12, 0], "notes": [60, 0]});
    assert_eq!(cli.rule("closed")["runs"][0]["tables"], tables);
    let receipt = delete(&cli, "projects", "id = 3", "--yes --json").exits(0).json();
    assert_eq!([&table(&receipt, "log")["inserted"], &table(&receipt, "totals")["updated"]], [20, 20]);
    cli.ok("history").says(&["log: 60 rows inserted by triggers", "totals: 20 rows updated by triggers"]);
}

#[test]
fn only_a_change_that_fires_a_trigger_needs_track_counts() {
    let db = Db::new(&format!("{ITEMS} {}", trigger("BEFORE UPDATE", "items", "NULL")));
    db.admin().run(&format!("ALTER DATABASE {} SET track_counts = off", db.name()));
    let cli = Cli::new(&db, "");
    cli.ok("purge --table items --where id=1");
    db.before_delete("items", "NULL");
    Cli::new(&db, "purges: {old: {table: items, where: id = 2}}").run("check").exits(2).says(&["old", "track_counts"]);
    Cli::new(&db, "purges: {old: {table: old_items, where: id = 2}}").ok("check");
    cli.run("purge --table items --where id=2").exits(3).says(&["track_counts is off"]);
    assert_eq!(db.ids("items WHERE id <= 2"), "2");
}

#[test]
fn a_trigger_or_rule_sees_children_that_exceed_a_batch() {
    let of_project =
        "INSERT INTO files SELECT notes.id FROM notes JOIN issues ON issues.id = issue_id WHERE project_id";
    let of_tenant = format!("{of_project} IN (SELECT id FROM projects WHERE tenant_id = OLD.id)");
    // Notes can be reached without passing their project.
    let shortcut = "ALTER TABLE notes ADD tenant int REFERENCES tenants ON DELETE CASCADE;
                    UPDATE notes SET tenant = id / 60 + 1;";
    let readers = [
        trigger("BEFORE DELETE", "tenants", &of_tenant),
        format!("{shortcut} {}", trigger("BEFORE DELETE", "projects", &format!("{of_project} = OLD.id"))),
        // By its name, it fires before the key's own trigger.
        trigger("AFTER DELETE", "tenants", &of_tenant).replace("TRIGGER on_tenants", "TRIGGER \"Files\""),
        format!("CREATE RULE files AS ON DELETE TO projects DO ALSO {of_project} = OLD.id"),
    ];
    for (reader, undo) in readers.iter().zip(UNDO.iter().cycle()) {
        let (db, cli) = tenants(&format!("CREATE TABLE files (id int); {reader}"), &format!("{undo}{CLOSED}"));
        cli.ok("purge closed");
        assert_eq!((census(&db), db.count("files")), ([1, 3, 12, 60], 60), "{reader}");
    }
}

#[test]
fn rows_with_such_a_trigger_still_go_a_batch_at_a_time() {
    let count = trigger("BEFORE DELETE", "issues", "INSERT INTO files SELECT id FROM notes WHERE issue_id = OLD.id");
    let (db, cli) = tenants(&format!("CREATE TABLE files (id int); {count}"), "");
    ["tenants", "projects", "issues", "notes"].into_iter().for_each(|table| db.audit(table));
    delete(&cli, "tenants", "closed", "--yes --batch-size 8").exits(0);
    assert_eq!((census(&db), db.count("files")), ([1, 3, 12, 60], 60));
    assert!(largest_transaction(&db) <= 8);
}

#[test]
fn followed_children_go_ahead_of_such_a_row_and_cascaded_ones_with_it() {
    let body =
        "INSERT INTO seen SELECT (SELECT count(*) FROM bills), (SELECT count(*) FROM projects WHERE tenant_id = 1)";
    let more = format!(
        "CREATE TABLE bills (id int, tenant_id int REFERENCES tenants); CREATE TABLE seen (bills int, projects int);
         INSERT INTO bills SELECT generate_series(1, 30), 1; {}",
        trigger("BEFORE DELETE", "tenants", body)
    );
    for size in [8, 1000] {
        let (db, cli) = tenants(&more, "");
        delete(&cli, "tenants", "closed", &format!("--yes --follow bills.tenant_id --batch-size {size}")).exits(0);
        assert_eq!((census(&db), db.text("TABLE seen")), ([1, 3, 12, 60], "0:3".into()), "{size}");
    }
}

#[test]
fn such_a_row_is_blocked_whole_past_the_limit() {
    let many = "INSERT INTO notes SELECT -n, 0 FROM generate_series(1, 100000) n;";
    let (db, cli) =
        tenants(&format!("{many} {}", trigger("BEFORE DELETE", "tenants", "NULL")), &format!("undo: 1d\n{CLOSED}"));
    cli.run("purge closed").exits(3).says(&["a row of tenants to go together with its children"]);
    assert_eq!(census(&db), [2, 6, 24, 100_120]);
}

#[test]
fn a_trigger_that_looks_at_other_rows_sees_what_each_earlier_batch_did() {
    // Two batches at once would both pass the test before either commits.
    let keep_last = "IF (SELECT count(*) FROM items) = 1 THEN RAISE 'the last one'; END IF; PERFORM pg_sleep(0.1)";
    let db =
        Db::new(&format!("{ITEMS} DELETE FROM items WHERE id > 2; {}", trigger("BEFORE DELETE", "items", keep_last)));
    let purge = "purges: {old: {table: items, where: 'true', batch_size: 1, every: 1d}}";
    let cli = Cli::new(&db, &format!("{purge}\ndelete: {{workers: 2}}"));
    cli.ok("install");
    cli.stage();
    cli.run("run --until-idle").exits(3).says(&["the last one"]);
    assert_eq!(db.count("items"), 1);
}

#[test]
fn and_what_the_application_did_while_it_waited() {
    let keep_last = "PERFORM pass_gate(); IF (SELECT count(*) FROM items) = 1 THEN RAISE 'the last one'; END IF";
    for command in ["purge --table items --where id=1", "delete owners --where id=1 --yes", "run --until-idle"] {
        let db = Db::new(&format!(
            "{GATE} CREATE TABLE teams (id int PRIMARY KEY); INSERT INTO teams VALUES (1), (2);
             CREATE TABLE owners (id int PRIMARY KEY); INSERT INTO owners VALUES (1), (2);
             CREATE TABLE items (id int PRIMARY KEY REFERENCES owners ON DELETE CASCADE); INSERT INTO items VALUES (1), (2); {}",
            trigger("BEFORE DELETE", "items", &format!("IF OLD.id = 1 THEN {keep_last}; END IF"))
        ));
        let cli = Cli::new(&db, "loose_foreign_keys: {items: [{table: teams, column: id, on_delete: async_delete}]}");
        cli.ok("install");
        db.run("DELETE FROM teams WHERE id = 1");
        let gate = Gate::close(&db);
        let process = cli.spawn(command);
        gate.wait_for_statement();
        db.run("DELETE FROM items WHERE id = 2");
        gate.open();
        process.finish().exits(3).says(&["the last one"]);
        assert_eq!(db.ids("items"), "1", "{command}");
    }
}

#[test]
fn a_trigger_that_catches_errors_meets_none_of_pgsweep_s_making() {
    let count = "BEGIN PERFORM pass_gate(); UPDATE totals SET rows = rows - 1; EXCEPTION WHEN OTHERS THEN END";
    let scene = |more: &str| {
        let totals = "CREATE TABLE totals AS SELECT 20 AS rows";
        Db::new(&format!("{GATE} {ITEMS} {totals}; {} {more}", trigger("AFTER DELETE", "items", count)))
    };
    const PURGE: &str = "purge --table items --where id<4";
    let hidden = scene(
        "ALTER TABLE totals ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY anyone ON totals USING (true)",
    );
    Cli::new(&hidden, "").ok(PURGE);

    let updated = scene("");
    let (cli, gate) = (Cli::new(&updated, ""), Gate::close(&updated));
    let purge = cli.spawn(PURGE);
    gate.wait_for_statement();
    updated.run("UPDATE totals SET rows = rows");
    gate.open();
    purge.finish().exits(0);

    let locked = scene("");
    let (cli, application) = (Cli::new(&locked, ""), locked.begin("UPDATE totals SET rows = rows"));
    let purge = cli.spawn(PURGE);
    locked.wait_for_session("wait_event_type = 'Lock' AND now() - query_start > '300 ms'");
    application.commit();
    purge.finish().exits(0);

    for db in [hidden, updated, locked] {
        assert_eq!((db.count("items"), db.number("TABLE totals")), (17, 17));
    }
}

#[test]
fn a_protected_row_that_the_application_updates_meanwhile_holds_no_other() {
    // The first try only finds that the hold is at stake.
    let wait = "IF nextval('tries') = 2 THEN PERFORM pass_gate() FROM items; END IF";
    let db = Db::new(&format!(
        "{GATE} {ITEMS} CREATE SEQUENCE tries; CREATE TABLE cases (item int); INSERT INTO cases VALUES (2), (99); {}",
        trigger("BEFORE DELETE", "cases", wait)
    ));
    let cli = Cli::new(&db, "protect: {case_118: {table: items, where: id IN (SELECT item FROM cases)}}");
    cli.ok("install");
    let gate = Gate::close(&db);
    let purge = cli.spawn("purge --table cases --where item=99");
    gate.wait_for_statement();
    db.run("UPDATE items SET marks = 1 WHERE id = 2");
    gate.open();
    purge.finish().exits(0);
    assert_eq!(db.rows("SELECT item FROM cases"), ["2"]);
}

#[test]
fn a_trigger_cannot_lift_a_hold_by_redefining_its_function() {
    let function = "FUNCTION is_held(int) RETURNS bool LANGUAGE sql AS";
    let lift = format!("IF OLD.id = 3 THEN CREATE OR REPLACE {function} 'SELECT false'; END IF");
    let db =
        Db::new(&format!("{ITEMS} CREATE {function} 'SELECT $1 = 7'; {}", trigger("AFTER DELETE", "items", &lift)));
    let cli = Cli::new(&db, "protect: {case_118: {table: items, where: is_held(id)}}");
    cli.ok("install");
    cli.ok("purge --table items --where id<5").says(&["deleted 3 rows", "case_118"]);
    assert_eq!(db.ids("items WHERE is_held(id) OR id < 5"), "3 7");
}

#[test]
fn a_row_whose_trigger_would_touch_a_protected_row_waits_and_the_others_go() {
    let letters = "CREATE TABLE letters (id int PRIMARY KEY, item int, read bool); INSERT INTO letters SELECT id, id FROM items;
        CREATE TABLE stamps (letter int REFERENCES letters ON DELETE CASCADE); INSERT INTO stamps SELECT id FROM letters;";
    for (hold, body) in [
        ("letters, where: item = 7", "DELETE FROM letters WHERE item = OLD.id"),
        ("letters, where: item = 7", "UPDATE letters SET read = true WHERE item = OLD.id"),
        ("stamps, where: letter = 7", "DELETE FROM letters WHERE item = OLD.id"),
        ("stamps, where: letter = 7", "IF OLD.id = 7 THEN TRUNCATE stamps; END IF"),
        ("items, where: id = 17", "DELETE FROM items WHERE id = OLD.id + 10"),
    ] {
        let db = Db::new(&format!("{ITEMS} {letters} {}", trigger("AFTER DELETE", "items", body)));
        let purge = "purges: {old: {table: items, where: id <= 10}}";
        let cli = Cli::new(&db, &format!("undo: 1d\n{purge}\nprotect: {{case_118: {{table: {hold}}}}}"));
        cli.ok("install");
        cli.ok("purge old").says(&["deleted 9 rows", "protected:", "case_118"]);
        assert_eq!(db.ids("items WHERE id <= 10 OR id = 17"), "7 17", "{body}");
        assert_eq!((db.count("letters WHERE id = 7 AND read IS NULL"), db.count("stamps WHERE letter = 7")), (1, 1));
    }
}

#[test]
fn a_large_row_stays_whole_if_a_trigger_below_it_would_touch_a_protected_row() {
    let files = "CREATE TABLE files (id int); INSERT INTO files SELECT id FROM notes;";
    let tidy = trigger("AFTER DELETE", "notes", "DELETE FROM files WHERE id = OLD.id");
    let (db, cli) = tenants(&format!("{files} {tidy}"), "protect: {case_118: {table: files, where: id = 31}}");
    cli.ok("install");
    let before = db.contents();
    delete(&cli, "tenants", "closed", "--yes --batch-size 8").exits(3).says(&["case_118"]);
    assert_eq!(db.contents(), before);
}

#[test]
fn a_restore_stops_where_its_trigger_would_touch_a_protected_row() {
    let tidy = trigger("AFTER INSERT", "items", "DELETE FROM old_items WHERE id = NEW.id");
    let db = Db::new(&format!("{ITEMS} INSERT INTO old_items VALUES (1); {tidy}"));
    let cli = Cli::new(&db, "undo: 1d\nprotect: {case_118: {table: old_items, where: 'true'}}");
    cli.ok("install");
    cli.ok("purge --table items --where id=1");
    cli.run("restore items --yes").exits(3).says(&["case_118"]);
    assert_eq!((db.ids("old_items"), db.count("items")), ("1".into(), 19));
}

#[test]
fn a_trigger_that_defers_others_gets_past_neither_a_hold_nor_the_counts() {
    let deferred = |table: &str, next: &str| {
        let body = format!("SET CONSTRAINTS ALL DEFERRED; DELETE FROM {next} WHERE id = OLD.id");
        trigger("AFTER DELETE", table, &body)
            .replace("CREATE TRIGGER", "CREATE CONSTRAINT TRIGGER")
            .replace("FOR EACH", &format!("FROM {next} DEFERRABLE FOR EACH"))
    };
    let db = Db::new(&format!(
        "{ITEMS} CREATE TABLE letters AS SELECT id FROM items; CREATE TABLE stamps AS TABLE letters; {} {}",
        deferred("items", "letters"),
        deferred("letters", "stamps")
    ));
    let cli = Cli::new(&db, "protect: {case_118: {table: stamps, where: id = 2}}");
    cli.ok("install");
    let report = cli.ok("purge --table items --where id<=3 --json").json();
    assert_eq!(table(&report, "stamps")["deleted"], 2);
    db.before_delete("items", "SET CONSTRAINTS ALL DEFERRED");
    cli.ok("purge --table items --where id<=4").says(&["case_118", "stamps: 1 row deleted by triggers"]);
    assert_eq!([db.ids("items WHERE id <= 4"), db.ids("stamps WHERE id <= 4")], ["2", "2"]);
}

#[test]
fn a_constraint_trigger_fires_as_late_as_it_was_declared_to() {
    let hand_over = "DELETE FROM shares WHERE id = OLD.id; INSERT INTO shares VALUES (0, OLD.id)";
    let collect = "DELETE FROM files WHERE id = OLD.file AND NOT EXISTS (SELECT FROM shares WHERE file = OLD.file)";
    for (timing, files) in [("DEFERRED", "1 2 3"), ("IMMEDIATE", "3")] {
        let collect = trigger("AFTER DELETE", "shares", collect)
            .replace("CREATE TRIGGER", "CREATE CONSTRAINT TRIGGER")
            .replace("FOR EACH", &format!("DEFERRABLE INITIALLY {timing} FOR EACH"));
        let db = Db::new(&format!(
            "{ITEMS} CREATE TABLE files AS SELECT id FROM items WHERE id <= 3;
             CREATE TABLE shares AS SELECT id, id AS file FROM files; {collect} {}",
            trigger("AFTER DELETE", "items", hand_over)
        ));
        Cli::new(&db, "").ok("purge --table items --where id<=2");
        assert_eq!(db.ids("files"), files, "{timing}");
    }
}

#[test]
fn a_deferred_key_waits_for_the_trigger_that_removes_its_children() {
    let tidy = trigger("AFTER DELETE", "items", "DELETE FROM notes WHERE id = OLD.id");
    let db = Db::new(&format!(
        "{ITEMS} CREATE TABLE notes (id int REFERENCES items INITIALLY DEFERRED); INSERT INTO notes VALUES (1), (2); {tidy}"
    ));
    Cli::new(&db, "").ok("purge --table items --where id=1");
    assert_eq!((db.ids("notes"), db.count("items")), ("2".into(), 19));
}

const PEOPLE: &str = "CREATE TABLE people (id int PRIMARY KEY, email text, state text, updated_at timestamptz);
    INSERT INTO people VALUES (1, 'a'), (2, 'b'), (3, NULL); CREATE SEQUENCE numbers;";

#[test]
fn a_computed_value_takes_effect_once_or_its_row_is_blocked() {
    let set = "set: {email: {sql: \"email || '#' || nextval('numbers') * 0\"}, state: DONE}";
    for (when, body, condition, emails) in [
        ("BEFORE", "NEW.updated_at = now()", "'true'", "a#0 b#0"),
        ("BEFORE", "NEW.state = lower(NEW.state)", "state IS NULL", "a#0 b#0"),
        ("BEFORE", "NEW.state = lower(NEW.state)", "'true'", "a#0 b"),
        ("BEFORE", "NEW.email = OLD.email", "state IS NULL", "a#0 b"),
        ("AFTER", "UPDATE people SET email = 'b' WHERE id = 2 AND email <> 'b'", "'true'", "a#0 b"),
    ] {
        let meddle =
            trigger(&format!("{when} UPDATE"), "people", &format!("IF OLD.id = 2 THEN {body}; END IF; RETURN NEW"));
        for undo in UNDO {
            let db = Db::new(&format!("{PEOPLE} {meddle}"));
            let cli = Cli::new(&db, &format!("{undo}purges: {{old: {{table: people, where: {condition}, {set}}}}}"));
            let is_blocked = emails.ends_with('b');
            let report = cli.run("purge old --json").exits(if is_blocked { 3 } else { 0 }).json();
            assert_eq!(report["rows"], 3 - i64::from(is_blocked), "{body}");
            assert_eq!(db.text("SELECT string_agg(email, ' ' ORDER BY id) FROM people"), emails, "{body}");
            assert_eq!(db.count("people WHERE state IS NULL"), i64::from(is_blocked), "{body}");
            assert!(is_blocked || db.number("SELECT last_value FROM numbers") == 3, "{body}");
        }
    }
}

#[test]
fn a_nullify_that_a_trigger_reverts_blocks_the_row_above() {
    let revert = trigger("BEFORE UPDATE", "watchers", "NEW.tenant_id = OLD.tenant_id; NEW.seen = true; RETURN NEW");
    for (action, flag) in [("", "--nullify watchers.tenant_id"), ("ON DELETE SET NULL", "")] {
        let more = format!(
            "CREATE TABLE watchers (id int, tenant_id int REFERENCES tenants {action}, seen bool);
             CREATE TABLE bills (tenant_id int REFERENCES tenants); INSERT INTO bills VALUES (1);
             INSERT INTO watchers SELECT generate_series(1, 30), 1; {revert}"
        );
        let (db, cli) = tenants(&more, "");
        let before = db.contents();
        for size in [8, 1000] {
            let flags = format!("--yes --follow bills.tenant_id --batch-size {size} {flag}");
            delete(&cli, "tenants", "closed", flags.trim()).exits(3).says(&["watchers"]);
            assert_eq!(db.contents(), before, "{flags}");
        }
    }
}

#[test]
fn old_values_that_a_trigger_throws_away_are_a_conflict_and_stay_saved() {
    let keyless = "ALTER TABLE people DROP CONSTRAINT people_pkey";
    for (schema, refusal) in [("", "NEW.email = OLD.email"), ("", "RETURN NULL"), (keyless, "RETURN OLD")] {
        let db = Db::new(&format!("{PEOPLE} {schema}"));
        let cli =
            Cli::new(&db, "undo: 1d\npurges: {old: {table: people, where: id <= 2, set: {email: null, state: x}}}");
        cli.ok("purge old");
        db.run(&trigger("BEFORE UPDATE", "people", &format!("IF OLD.id = 2 THEN {refusal}; END IF; RETURN NEW")));
        cli.run("restore people --yes").exits(3).says(&["people suppresses"]);
        cli.run("restore people --yes --skip-conflicts");
        assert_eq!([db.ids("people WHERE email IS NOT NULL"), db.ids("people WHERE state = 'x'")], ["1", "2"]);
        db.run("DROP TRIGGER on_people ON people");
        cli.ok("restore people --yes");
        assert_eq!(db.ids("people WHERE email IS NOT NULL"), "1 2", "{refusal}");
    }
}

#[test]
fn a_trigger_cannot_lift_a_hold_by_refreshing_a_materialized_view() {
    for how in ["", "CONCURRENTLY"] {
        let db = Db::new(&format!(
            "{ITEMS} INSERT INTO old_items VALUES (2);
             CREATE MATERIALIZED VIEW listed AS SELECT 2 AS id WHERE current_setting('app.gone', true) IS DISTINCT FROM '2';
             CREATE UNIQUE INDEX ON listed (id); {}",
            trigger("AFTER DELETE", "items", &format!("PERFORM set_config('app.gone', OLD.id::text, true); REFRESH MATERIALIZED VIEW {how} listed"))
        ));
        let cli = Cli::new(&db, "protect: {case_118: {table: old_items, where: id IN (TABLE listed)}}");
        cli.ok("install");
        cli.ok("purge --table items --where id<=2 --batch-size 1").says(&["case_118"]);
        assert_eq!([db.ids("items WHERE id <= 2"), db.ids("listed WHERE id <= 3")], ["2", "2"], "{how}");
    }
}

#[test]
fn tables_whose_writes_no_counter_shows_are_named() {
    let (db, remote) = (Db::new(ITEMS), Db::new("CREATE TABLE log (id int)"));
    db.admin().run(&format!(
        "CREATE EXTENSION postgres_fdw;
         DO $$ BEGIN EXECUTE format('CREATE SERVER remote FOREIGN DATA WRAPPER postgres_fdw
           OPTIONS (host %L, port %L, dbname ''{}'')',
           trim(current_setting('unix_socket_directories'), '\"'), current_setting('port')); END $$;
         CREATE USER MAPPING FOR PUBLIC SERVER remote OPTIONS (user 'postgres', password_required 'false');
         CREATE FOREIGN TABLE log (id int) SERVER remote; GRANT ALL ON log TO PUBLIC;
         CREATE FOREIGN TABLE only_read (id int) SERVER remote OPTIONS (table_name 'log'); GRANT ALL ON only_read TO PUBLIC",
        remote.name()
    ));
    db.run("CREATE TABLE only_locked (id int); CREATE MATERIALIZED VIEW totals AS SELECT 1");
    let body = "TRUNCATE old_items; INSERT INTO log VALUES (OLD.id); PERFORM FROM only_read; LOCK only_locked;
        REFRESH MATERIALIZED VIEW totals";
    db.run(&trigger("AFTER DELETE", "items", body));
    let cli = Cli::new(&db, "");
    let report = cli.ok("purge --table items --where id<=3 --batch-size 2 --json").json();
    assert_eq!((report["tables"].as_array().unwrap().len(), remote.count("log")), (4, 3));
    assert_eq!(table(&report, "totals")["by_triggers"]["uncounted"], true);
    for name in ["log", "old_items"] {
        assert_eq!(
            table(&report, name)["by_triggers"],
            json!({"inserted": 0, "updated": 0, "deleted": 0, "uncounted": true})
        );
    }
    cli.ok("history").says(&["old_items: written by triggers or rules in a way that counts no rows"]);
}

const PARTS: &str = "CREATE TABLE parts (id int, kind int) PARTITION BY LIST (kind);
    CREATE TABLE first_parts PARTITION OF parts FOR VALUES IN (1); CREATE TABLE other_parts PARTITION OF parts DEFAULT;
    INSERT INTO parts VALUES (1, 1), (2, 1); CREATE TABLE others AS SELECT 1 AS id;";

#[test]
fn a_partition_s_own_rules_and_statement_triggers_do_not_fire() {
    let by_rule = "CREATE RULE too AS ON DELETE TO first_parts DO ALSO DELETE FROM others".to_owned();
    let by_trigger = trigger("AFTER DELETE", "first_parts", "DELETE FROM others").replace("EACH ROW", "EACH STATEMENT");
    for code in [by_rule, by_trigger] {
        let db = Db::new(&format!("{PARTS} {code}"));
        Cli::new(&db, "").ok("purge --table parts --where id=1");
        assert_eq!([db.ids("parts"), db.ids("others")], ["2", "1"], "{code}");
    }
}

#[test]
fn a_row_that_another_partition_would_not_take_is_left_as_it_was() {
    let db = Db::new(&format!(
        "{PARTS} {}",
        trigger("BEFORE INSERT", "other_parts", "IF NEW.id = 2 THEN RETURN NULL; END IF; RETURN NEW")
    ));
    let cli = Cli::new(&db, "purges: {move: {table: parts, where: kind = 1, set: {kind: 2}}}");
    cli.run("purge move").exits(3).says(&["suppresses"]);
    assert_eq!(db.text("SELECT id, kind FROM parts ORDER BY id"), "1:2 2:1");
}

const AVATARS: &str = "CREATE TABLE users (id int PRIMARY KEY, avatar int); CREATE TABLE seen (id int);
    CREATE TABLE photos (id int PRIMARY KEY, owner int REFERENCES users ON DELETE CASCADE); CREATE INDEX ON photos (owner);
    INSERT INTO users VALUES (1, 3); INSERT INTO photos SELECT n, 1 FROM generate_series(1, 30) n;
    ALTER TABLE users ADD FOREIGN KEY (avatar) REFERENCES photos ON DELETE SET NULL;";

#[test]
fn a_row_s_triggers_see_nothing_of_a_key_from_below() {
    for (event, seen) in [("AFTER DELETE", "3"), ("AFTER UPDATE", "")] {
        let db = Db::new(&format!("{AVATARS} {}", trigger(event, "users", "INSERT INTO seen VALUES (OLD.avatar)")));
        let cli = Cli::new(&db, "undo: 1d");
        cli.ok("delete users --where id=1 --batch-size 5 --yes");
        assert_eq!(db.ids("seen"), seen);
        let restored = cli.ok("restore users --where id=1 --yes").text();
        assert!(!restored.contains("changed or deleted since"), "{restored}");
        assert_eq!((db.count("photos"), db.number("SELECT avatar FROM users")), (30, 3));
    }
}

#[test]
fn a_purge_says_how_many_rows_went_from_a_table_that_cascades_to_itself() {
    let db = Db::new(
        "CREATE TABLE comments (id int PRIMARY KEY, parent int REFERENCES comments ON DELETE CASCADE);
         INSERT INTO comments SELECT n, nullif(n - 1, 0) FROM generate_series(1, 20) n",
    );
    Cli::new(&db, "").ok("purge --table comments --where true").says(&["deleted 20 rows in comments"]);
}

#[test]
fn a_row_that_its_archive_would_drop_stays() {
    let body = "IF NEW.id = 2 THEN RETURN NULL; END IF; RETURN NEW";
    let audit = trigger("AFTER DELETE", "items", "INSERT INTO audit VALUES (OLD.id)");
    let db = Db::new(&format!(
        "{ITEMS} CREATE TABLE audit (id int); {audit} {}",
        trigger("BEFORE INSERT", "old_items", body)
    ));
    let cli = Cli::new(&db, "purges: {old: {table: items, where: id <= 3, archive_to: old_items}}");
    cli.run("purge old").exits(3).says(&["archive old_items drops the row"]);
    assert_eq!([db.ids("items WHERE id <= 3"), db.ids("old_items")], ["2", "1 3"]);
    db.run("CREATE RULE unless AS ON INSERT TO old_items DO ALSO DELETE FROM items WHERE false");
    cli.run("check").says(&["the archive table old_items cannot take the rows"]);
}

#[test]
fn an_archive_may_pass_rows_to_its_heirs_and_one_that_it_drops_keeps_its_children() {
    let body = "IF NEW.id <> 2 THEN INSERT INTO older_items VALUES (NEW.id); END IF; RETURN NULL";
    let db = Db::new(&format!(
        "{ITEMS} CREATE TABLE older_items () INHERITS (old_items); {}
         CREATE TABLE parts (item int REFERENCES items ON DELETE CASCADE); CREATE INDEX ON parts (item);
         INSERT INTO parts SELECT n % 3 + 1 FROM generate_series(1, 90) n",
        trigger("BEFORE INSERT", "old_items", body)
    ));
    let cli = Cli::new(&db, "purges: {old: {table: items, where: id <= 3, archive_to: old_items, batch_size: 8}}");
    cli.run("purge old").exits(3).says(&["archive old_items drops the row"]);
    assert_eq!([db.ids("items WHERE id <= 3"), db.ids("older_items")], ["2", "1 3"]);
    assert_eq!(db.count("parts"), 30);
}

#[test]
fn a_row_that_one_key_deletes_is_not_first_nulled_by_another() {
    let db = Db::new(
        "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1);
         CREATE TABLE tasks (assignee int REFERENCES users ON DELETE SET NULL, owner int REFERENCES users ON DELETE CASCADE);
         CREATE INDEX ON tasks (assignee); CREATE INDEX ON tasks (owner); INSERT INTO tasks SELECT 1, 1 FROM generate_series(1, 60)",
    );
    let report = Cli::new(&db, "").ok("purge --table users --where id=1 --batch-size 7 --json").json();
    let tasks = table(&report, "tasks");
    assert_eq!(tasks["deleted"], 60);
    // The last batch may hold rows of both keys.
    assert!(tasks["updated"].as_i64().unwrap() < 7, "{tasks}");
}

#[test]
fn a_root_that_a_trigger_puts_back_is_not_called_gone() {
    let db = Db::new(&format!("{ITEMS} {}", trigger("AFTER DELETE", "items", "INSERT INTO items SELECT OLD.*")));
    Cli::new(&db, "").run("delete items --where id=1 --yes").exits(3).says(&["have inserted rows there"]);
}

#[test]
fn a_triggers_output_styles_do_not_change_what_undo_keeps() {
    let db = Db::new(
        "CREATE TABLE facts (id int PRIMARY KEY, day date, span interval, share float8, note text);
         INSERT INTO facts VALUES (1, '2024-03-01', '-1 day -2 hours', 0.12345678901234568, 'a');
         CREATE TABLE expected AS TABLE facts;
         CREATE FUNCTION restyle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           SET LOCAL DateStyle = 'SQL, DMY'; SET LOCAL IntervalStyle = sql_standard; SET LOCAL extra_float_digits = 0;
           RETURN coalesce(NEW, OLD); END $$;
         CREATE TRIGGER restyle BEFORE DELETE OR UPDATE ON facts FOR EACH ROW EXECUTE FUNCTION restyle()",
    );
    let cli = Cli::new(
        &db,
        "undo: 1d\npurges: {clear: {table: facts, where: id = 1, set: {day: null, span: null, share: null}}}",
    );
    for command in ["purge --table facts --where id=1", "delete facts --where id=1 --yes", "purge clear"] {
        cli.ok(command);
        assert_eq!(db.count("facts WHERE day IS NOT NULL"), 0, "{command}");
        cli.ok("restore facts --where true --yes");
        assert_eq!(db.count("facts NATURAL JOIN expected"), 1, "{command}");
    }
}

#[test]
fn a_triggers_search_path_ends_with_its_statement() {
    let db = Db::new(&format!(
        "{ITEMS} INSERT INTO old_items VALUES (2); CREATE SCHEMA tenant; CREATE TABLE tenant.old_items (id int);
         CREATE FUNCTION switch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN SET LOCAL search_path = tenant, public; RETURN OLD; END $$;
         CREATE TRIGGER switch AFTER DELETE ON items FOR EACH ROW EXECUTE FUNCTION switch()"
    ));
    let purge = "purges: {rest: {table: items, where: id NOT IN (SELECT old_items.id FROM old_items), batch_size: 7}}";
    Cli::new(&db, purge).ok("purge rest");
    assert_eq!(db.ids("items"), "2");
}

#[test]
fn a_row_that_a_large_cascade_deletes_is_not_first_nulled_by_its_sibling() {
    for issues in [8, 60] {
        let db = Db::new(&format!(
            "CREATE TABLE projects (id int PRIMARY KEY); INSERT INTO projects VALUES (1), (2);
             CREATE TABLE milestones (id int PRIMARY KEY, project int REFERENCES projects ON DELETE CASCADE);
             CREATE TABLE issues (id int PRIMARY KEY, project int REFERENCES projects ON DELETE CASCADE,
               milestone int REFERENCES milestones ON DELETE SET NULL);
             INSERT INTO milestones SELECT generate_series(1, 60), 1;
             INSERT INTO issues SELECT id, id % 2 + 1, id FROM milestones WHERE id <= {issues};
             CREATE TABLE log (id int); {}",
            trigger("AFTER DELETE", "issues", "INSERT INTO log VALUES (OLD.milestone)")
        ));
        let cli = Cli::new(&db, "");
        cli.ok("delete projects --where id=1 --yes --batch-size 7");
        assert_eq!((db.count("log"), db.count("log WHERE id IS NULL")), (issues / 2, 0));
    }
}

#[test]
fn a_history_table_that_inherits_is_named() {
    let keep = trigger("AFTER DELETE", "items", "INSERT INTO past (id) VALUES (-OLD.id)");
    let db = Db::new(&format!(
        "CREATE TABLE items (id int); INSERT INTO items VALUES (1); CREATE TABLE past () INHERITS (items); {keep}"
    ));
    Cli::new(&db, "").ok("purge --table items --where id=1").says(&["past: 1 row inserted"]);
}

#[test]
fn a_statement_trigger_writes_only_what_is_reported_when_rows_are_blocked() {
    for condition in ["id=2", "true"] {
        let log = trigger("AFTER DELETE", "items", "INSERT INTO log VALUES (1)").replace("EACH ROW", "EACH STATEMENT");
        let db = Db::new(&format!(
            "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items SELECT generate_series(1, 10);
             CREATE TABLE pins (id int REFERENCES items); INSERT INTO pins VALUES (2); CREATE TABLE log (id int); {log}"
        ));
        let report = Cli::new(&db, "").run(&format!("purge --table items --where {condition} --json")).exits(3).json();
        let logged = report["tables"].as_array().unwrap().iter().find(|counts| counts["table"] == "log");
        assert_eq!(logged.map_or(0, |counts| counts["inserted"].as_i64().unwrap()), db.count("log"), "{condition}");
    }
}
