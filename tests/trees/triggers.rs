//! The triggers in a cascade see what they would under a plain `DELETE`, and so do the keys' own.

use super::{census, delete, largest_transaction, tenants};
use crate::support::{Cli, Db, GATE, Gate};

const CLOSED: &str = "purges: {closed: {table: tenants, where: closed, batch_size: 8, every: 1d}}";
/// Files belong to a tenant, and have no key to their projects.
const MORE: &str = "CREATE TABLE log (id int); ALTER TABLE tenants ADD size int DEFAULT 60;
    CREATE TABLE files (id int, tenant_id int REFERENCES tenants ON DELETE CASCADE); CREATE INDEX ON files (tenant_id);
    INSERT INTO files SELECT n, n / 30 + 1 FROM generate_series(0, 59) n;";
const LIVE_TENANT: &str = "INSERT INTO log SELECT id FROM tenants WHERE id = 1";
const COUNT_DOWN: &str = "UPDATE tenants SET size = size - 1 WHERE id = 1";

/// `on` is such as `AFTER DELETE ON notes`.
fn trigger(on: &str, arguments: &str, body: &str) -> String {
    let name = on.to_lowercase().replace(' ', "_");
    format!(
        "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SET search_path = public
           AS $$ BEGIN {body}; RETURN coalesce(NEW, OLD); END $$;
         CREATE TRIGGER {name} {on} FOR EACH ROW EXECUTE FUNCTION {name}({arguments});"
    )
}

fn after_note(body: &str) -> String {
    trigger("AFTER DELETE ON notes", "", body)
}

#[test]
fn a_trigger_that_uses_another_table_of_the_cascade_does_what_it_would_under_a_plain_delete() {
    let readers = [
        after_note("INSERT INTO log SELECT id FROM projects WHERE id = OLD.id / 20"),
        trigger("BEFORE DELETE ON projects", "", "INSERT INTO log SELECT id FROM files WHERE id / 10 = OLD.id"),
        "CREATE RULE queue AS ON DELETE TO projects DO ALSO INSERT INTO log SELECT id FROM files WHERE id = OLD.id"
            .into(),
        after_note(&format!("{COUNT_DOWN}; IF FOUND THEN INSERT INTO log VALUES (1); END IF")),
        after_note(COUNT_DOWN) + &trigger("AFTER UPDATE ON tenants", "", "INSERT INTO log VALUES (1)"),
        after_note("EXECUTE format('INSERT INTO log SELECT id FROM %I WHERE id = 1', 'ten' || 'ants')"),
        format!(
            "CREATE TABLE outbox (id int); {} {}",
            after_note("INSERT INTO outbox VALUES (1)"),
            trigger("AFTER INSERT ON outbox", "", LIVE_TENANT)
        ),
        "ALTER TABLE files DROP CONSTRAINT files_tenant_id_fkey,
           ADD FOREIGN KEY (tenant_id) REFERENCES tenants ON DELETE SET NULL;"
            .to_owned()
            + &trigger("AFTER UPDATE ON files", "", LIVE_TENANT),
        after_note(COUNT_DOWN) + &trigger("AFTER DELETE ON tenants", "", "INSERT INTO log VALUES (OLD.size)"),
        after_note(COUNT_DOWN)
            + &trigger("AFTER DELETE ON tenants", "", "INSERT INTO log VALUES ((to_jsonb(OLD) ->> 'size')::int)"),
        after_note(COUNT_DOWN)
            + "ALTER TABLE tenants ADD UNIQUE (id, size);
               ALTER TABLE log ADD tenant int, ADD FOREIGN KEY (tenant, id) REFERENCES tenants (id, size)
                 ON UPDATE CASCADE ON DELETE SET NULL (tenant);
               INSERT INTO log VALUES (60, 1)",
        trigger("BEFORE DELETE ON notes", "", "INSERT INTO log VALUES (pg_trigger_depth())"),
        trigger(
            "BEFORE DELETE ON files",
            "",
            "DECLARE stack text; BEGIN GET DIAGNOSTICS stack = PG_CONTEXT; INSERT INTO log VALUES (length(stack)); END",
        ),
        trigger("AFTER DELETE ON files", "", "INSERT INTO log VALUES (1)")
            .replace("EACH ROW", "EACH ROW WHEN (pg_trigger_depth() = 0)"),
        "CREATE FUNCTION depth() RETURNS int LANGUAGE sql AS 'SELECT pg_trigger_depth()';".to_owned()
            + &trigger("BEFORE DELETE ON files", "", "INSERT INTO log VALUES (depth())"),
    ];
    assert_as_under_a_plain_delete(&readers);
}

#[test]
fn triggers_that_share_a_table_or_a_setting_run_in_the_order_of_a_plain_delete() {
    let after_tenant = |body: &str| trigger("AFTER DELETE ON tenants", "", body);
    let state = "CREATE TABLE state (id int PRIMARY KEY, n int); INSERT INTO state VALUES (0, 0);".to_owned();
    let log_state = "INSERT INTO log SELECT n FROM state";
    let claim = "INSERT INTO log VALUES (1) ON CONFLICT DO NOTHING";
    assert_as_under_a_plain_delete(&[
        state.clone() + &after_note("INSERT INTO state VALUES (OLD.id + 1, 1)") + &after_tenant(log_state),
        state.clone() + &after_note("UPDATE state SET n = n + 1") + &after_tenant(log_state),
        state + &after_note(log_state) + &after_tenant("UPDATE state SET n = 7"),
        after_note("UPDATE log SET id = id + 1") + &after_tenant("INSERT INTO log VALUES (0)"),
        "CREATE UNIQUE INDEX ON log ((true));".to_owned()
            + &after_note(claim)
            + &after_tenant(&claim.replace('1', "2")),
        after_note("INSERT INTO log SELECT 1 WHERE current_setting('app.gone', true) = 'yes'")
            + &after_tenant("PERFORM set_config('app.gone', 'yes', true)"),
    ]);
}

#[test]
fn a_trigger_that_reaches_a_table_through_a_view_or_a_key_uses_it() {
    assert_as_under_a_plain_delete(&[
        "CREATE VIEW sized AS SELECT id, size AS amount FROM tenants;".to_owned()
            + &after_note("UPDATE sized SET amount = amount - 1 WHERE id = 1")
            + &trigger("AFTER DELETE ON tenants", "", "INSERT INTO log VALUES (OLD.size)"),
        "ALTER TABLE log ADD FOREIGN KEY (id) REFERENCES tenants;".to_owned()
            + &after_note("BEGIN INSERT INTO log VALUES (1); EXCEPTION WHEN foreign_key_violation THEN END"),
    ]);
}

#[test]
fn a_trigger_that_another_one_sets_off_counts_too() {
    let blobs = |action: &str| {
        format!(
            "CREATE TABLE blobs (id int PRIMARY KEY); INSERT INTO blobs SELECT id FROM notes;
             CREATE TABLE thumbs (blob int REFERENCES blobs {action}); INSERT INTO thumbs TABLE blobs;
             CREATE VIEW shown AS TABLE thumbs;"
        )
    };
    let on_thumbs = |event: &str| trigger(&format!("AFTER {event} ON thumbs"), "", LIVE_TENANT);
    let delete_blob = after_note("DELETE FROM blobs WHERE id = OLD.id");
    assert_as_under_a_plain_delete(&[
        blobs("ON DELETE CASCADE") + &on_thumbs("DELETE") + &delete_blob,
        blobs("ON DELETE SET NULL") + &on_thumbs("UPDATE") + &delete_blob,
        blobs("ON UPDATE CASCADE") + &on_thumbs("UPDATE") + &after_note("UPDATE blobs SET id = -id WHERE id = OLD.id"),
        blobs("") + &on_thumbs("INSERT") + &after_note("INSERT INTO shown VALUES (OLD.id)"),
        blobs("")
            + &on_thumbs("INSERT")
            + "CREATE RULE more AS ON DELETE TO notes DO ALSO INSERT INTO thumbs VALUES (OLD.id);",
        blobs("")
            + &trigger("AFTER UPDATE ON blobs", "", LIVE_TENANT)
            + &after_note("INSERT INTO blobs VALUES (OLD.id) ON CONFLICT (id) DO UPDATE SET id = OLD.id"),
        "CREATE FUNCTION is_orphan() RETURNS bool LANGUAGE sql AS 'SELECT count(*) = 0 FROM public.tenants WHERE id = 1';
         ALTER TABLE log ADD CHECK (is_orphan());"
            .to_owned()
            + &after_note("BEGIN INSERT INTO log VALUES (OLD.id); EXCEPTION WHEN check_violation THEN END"),
        "CREATE TABLE audit (id int) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF audit DEFAULT;".to_owned()
            + &trigger("AFTER INSERT ON rest", "", LIVE_TENANT)
            + &after_note("INSERT INTO audit VALUES (OLD.id)"),
    ]);
}

#[test]
fn what_a_default_reads_is_used_by_the_trigger_that_inserts() {
    let size = "CREATE FUNCTION live() RETURNS int LANGUAGE sql AS 'SELECT count(*) FROM public.tenants';";
    let on_column = format!("{size} ALTER TABLE log ALTER id SET DEFAULT live(), ADD note int;");
    let on_domain = format!("{size} CREATE DOMAIN amount int DEFAULT live(); ALTER TABLE log ALTER id TYPE amount;");
    assert_as_under_a_plain_delete(&[
        on_column.clone() + &after_note("INSERT INTO log (note) VALUES (OLD.id)"),
        on_column.clone() + &after_note("EXECUTE format('INSERT INTO %I (note) VALUES (1)', 'log')"),
        on_column
            + &trigger("AFTER DELETE ON notes", "log", "EXECUTE format('INSERT INTO %I DEFAULT VALUES', TG_ARGV[0])"),
        on_domain + &after_note("INSERT INTO log DEFAULT VALUES"),
    ]);
}

#[test]
fn a_row_is_not_cut_loose_by_what_goes_below_it() {
    let disown = trigger("BEFORE UPDATE ON projects", "", "NEW.tenant_id := NULL");
    assert_as_under_a_plain_delete(&[
        after_note("UPDATE projects SET tenant_id = NULL WHERE id = OLD.issue_id / 4"),
        after_note("UPDATE projects SET (id, tenant_id) = (id, NULL) WHERE id = OLD.issue_id / 4"),
        disown + "ALTER TABLE projects ADD size int;" + &after_note("UPDATE projects SET size = 0 WHERE id = OLD.issue_id / 4"),
        "ALTER TABLE issues ADD tenant int, ADD UNIQUE (tenant, id); UPDATE issues SET tenant = id / 12 + 1;
         ALTER TABLE projects ADD pinned int, ADD FOREIGN KEY (tenant_id, pinned) REFERENCES issues (tenant, id) ON DELETE SET NULL;
         UPDATE projects SET pinned = id * 4".to_owned(),
    ]);
}

fn assert_as_under_a_plain_delete(readers: &[String]) {
    for (index, reader) in readers.iter().enumerate() {
        let (twin, _) = tenants(&format!("{MORE} {reader}; DELETE FROM tenants WHERE closed"), "");
        let (db, cli) = tenants(&format!("{MORE} {reader}"), CLOSED);
        match index % 2 {
            0 => cli.ok("purge closed"),
            _ => delete(&cli, "tenants", "closed", "--yes --batch-size 8").exits(0),
        };
        assert_eq!((census(&db), db.ids("log")), (census(&twin), twin.ids("log")), "{reader}");
    }
}

#[test]
fn audit_triggers_and_counters_let_a_cascade_go_in_batches() {
    for code in [
        after_note("EXECUTE format('INSERT INTO %I SELECT $1', 'log') USING OLD.id"),
        after_note(COUNT_DOWN) + &trigger("BEFORE UPDATE ON tenants", "", "NEW.size = abs(NEW.size)"),
        trigger(
            "AFTER DELETE ON notes",
            "'tenants'",
            "EXECUTE format('UPDATE %I SET size = 0 WHERE id = 1', TG_ARGV[0])",
        ),
        after_note(COUNT_DOWN) + &trigger("AFTER DELETE ON tenants", "", "INSERT INTO log VALUES (OLD.closed::int)"),
        // Only each issue has to go whole.
        after_note("INSERT INTO log SELECT id FROM issues WHERE id = OLD.issue_id"),
    ] {
        let (db, cli) = tenants(&format!("{MORE} {code}"), CLOSED);
        ["tenants", "projects", "issues", "notes", "files"].into_iter().for_each(|table| db.audit(table));
        cli.ok("purge closed");
        assert_eq!(census(&db), [1, 3, 12, 60], "{code}");
        assert!(largest_transaction(&db) <= 8, "{code}");
    }
}

#[test]
fn an_archive_has_the_count_that_a_plain_delete_would_return() {
    let config = CLOSED.replace("every", "archive_to: former, every");
    let (db, cli) = tenants(&format!("{MORE} CREATE TABLE former (LIKE tenants); {}", after_note(COUNT_DOWN)), &config);
    cli.ok("purge closed");
    assert_eq!((census(&db), db.number("SELECT size FROM former")), ([1, 3, 12, 60], 60));
}

#[test]
fn a_row_that_is_too_large_to_go_whole_is_blocked_with_the_trigger_s_name() {
    let many = "INSERT INTO notes SELECT -n, 0 FROM generate_series(1, 100000) n;";
    let (db, cli) = tenants(&format!("{MORE} {many} {}", after_note(LIVE_TENANT)), &format!("undo: 1d\n{CLOSED}"));
    cli.run("purge closed").exits(3).says(&["trigger after_delete_on_notes on notes may use tenants"]);
    assert_eq!(census(&db), [2, 6, 24, 100_120]);
}

#[test]
fn a_key_whose_triggers_are_off_is_refused() {
    let parted = "CREATE TABLE boards (id int PRIMARY KEY, tenant_id int REFERENCES tenants ON DELETE CASCADE)
          PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF boards DEFAULT; CREATE TABLE cards (id int REFERENCES boards ON DELETE SET NULL);";
    let replica = "DO $$ BEGIN EXECUTE (SELECT format('ALTER TABLE issues ENABLE REPLICA TRIGGER %I', tgname)
        FROM pg_trigger WHERE tgrelid = 'issues'::regclass AND tgtype & 8 > 0); END $$";
    let (db, cli) = tenants(parted, CLOSED);
    for (table, change) in [
        ("tenants", "ALTER TABLE tenants DISABLE TRIGGER ALL"),
        ("part", "ALTER TABLE part DISABLE TRIGGER ALL"),
        ("issues", replica),
    ] {
        db.admin().run(change);
        let fix = format!("ALTER TABLE \"public\".\"{table}\" ENABLE TRIGGER ALL");
        delete(&cli, "tenants", "closed", "--yes").exits(2).says(&["does not act", &fix]);
        cli.run("purge closed").exits(2).says(&[&fix]);
        assert_eq!(census(&db), [2, 6, 24, 120]);
        db.admin().run(&fix);
    }
    // These only check new rows.
    db.admin().run("ALTER TABLE notes DISABLE TRIGGER ALL");
    cli.ok("purge closed");
    assert_eq!(census(&db), [1, 3, 12, 60]);
}

#[test]
fn a_key_that_is_switched_off_during_a_batch_voids_it() {
    let gated = "CREATE FUNCTION gated() RETURNS bool STABLE LANGUAGE plpgsql AS $$ BEGIN PERFORM pass_gate(); RETURN true; END $$";
    let config = "purges: {it: {table: projects, where: id = 0 AND gated(), every: 1d}}";
    let (db, cli) = tenants(&format!("{GATE} {gated}"), config);
    cli.ok("install");
    cli.stage();
    let gate = Gate::close(&db);
    let process = cli.spawn("run --only delete --until-idle");
    gate.wait_for_statement();
    db.admin().run("ALTER TABLE issues DISABLE TRIGGER ALL");
    gate.open();
    process.finish().says(&["does not act"]);
    assert_eq!(census(&db), [2, 6, 24, 120]);
}

#[test]
fn rows_that_a_trigger_lets_go_only_together_go_together() {
    let balanced = "IF (SELECT sum(amount) FROM entries WHERE pair = OLD.pair) <> 0 THEN RAISE 'unbalanced'; END IF";
    let balanced = trigger("AFTER DELETE ON entries", "", balanced)
        .replace("CREATE TRIGGER", "CREATE CONSTRAINT TRIGGER")
        .replace("FOR EACH", "INITIALLY DEFERRED FOR EACH");
    for below in ["", "CREATE TABLE memos (id int PRIMARY KEY REFERENCES entries ON DELETE CASCADE)"] {
        let db = Db::new(&format!(
            "CREATE TABLE entries (id int PRIMARY KEY, pair int, amount int); CREATE INDEX ON entries (pair);
             INSERT INTO entries SELECT n, n % 1500, sign(n - 1500.5) FROM generate_series(1, 3000) n; {balanced} {below}"
        ));
        Cli::new(&db, "").ok("purge --table entries --where true").says(&["deleted 3,000 rows"]);
        assert_eq!(db.count("entries"), 0);
    }
}

#[test]
fn a_refusal_names_the_trigger_that_may_move_the_rows_in_the_way() {
    let bills = "CREATE TABLE bills (id int REFERENCES tenants); INSERT INTO bills VALUES (1);";
    let hand_over = trigger("BEFORE DELETE ON tenants", "", "UPDATE bills SET id = 2");
    let (db, cli) = tenants(&format!("{bills} {hand_over}"), "");
    delete(&cli, "tenants", "closed", "--yes")
        .says(&["--follow bills.id", "trigger before_delete_on_tenants on tenants"]);
    cli.ok("purge --table tenants --where closed");
    assert_eq!((db.ids("tenants"), db.ids("bills")), ("2".into(), "2".into()));
}

#[test]
fn a_trigger_cannot_alter_a_table_with_protected_rows() {
    for (shape, change) in [
        (
            "PARTITION BY LIST (id); CREATE TABLE part PARTITION OF mail DEFAULT",
            "ALTER TABLE mail DETACH PARTITION part",
        ),
        ("; CREATE TABLE part () INHERITS (mail)", "ALTER TABLE part NO INHERIT mail"),
        ("; CREATE VIEW part AS SELECT id FROM mail", "ALTER TABLE mail DROP body"),
        ("; CREATE VIEW part AS SELECT id FROM mail", "ALTER TABLE mail ALTER body TYPE text USING 'gone'"),
    ] {
        let db = Db::new(&format!(
            "CREATE TABLE mail (id int, body text) {shape}; INSERT INTO part VALUES (1); UPDATE mail SET body = 'kept';
             CREATE TABLE items AS SELECT generate_series(1, 3) id"
        ));
        db.before_delete("items", &format!("IF OLD.id = 2 THEN {change}; END IF"));
        let cli = Cli::new(&db, "protect: {case_118: {table: mail}}");
        cli.ok("install");
        cli.ok("purge --table items --where true").says(&["case_118"]);
        assert_eq!((db.ids("items"), db.text("SELECT body FROM mail")), ("2".into(), "kept".into()), "{change}");
    }
}

#[test]
fn a_receipt_does_not_vouch_for_what_is_below_the_rows_that_a_trigger_deleted() {
    let tables = "CREATE TABLE events AS SELECT id AS tenant_id FROM tenants; CREATE TABLE log (id int PRIMARY KEY);
        INSERT INTO log VALUES (1); CREATE TABLE photos AS SELECT 1 AS log_id;";
    let link = "loose_foreign_keys: {photos: [{table: log, column: log_id, on_delete: async_delete}]}";
    for (taken, unsearched) in [("tenants WHERE id = 2", "events.tenant_id"), ("log", "photos.log_id:log")] {
        let code = trigger("AFTER DELETE ON tenants", "", &format!("DELETE FROM {taken}"));
        let (_db, cli) = tenants(&format!("{tables} {code}"), link);
        cli.ok("install");
        let receipt = delete(&cli, "tenants", "closed", "--also events.tenant_id --yes --json").json();
        assert_eq!(receipt["nothing_left"], false);
        assert_eq!(receipt["not_covered"][0]["name"], unsearched, "{receipt:#}");
    }
}

#[test]
fn a_row_that_a_trigger_removes_as_it_returns_stays_kept() {
    let (db, cli) = tenants("", "undo: 1d");
    cli.ok("purge --table notes --where id=7");
    db.run(&trigger("AFTER INSERT ON notes", "", "DELETE FROM notes WHERE id = 7"));
    cli.run("restore notes --where id=7 --yes").exits(3).says(&["deletes rows of notes"]);
    db.run("DROP TRIGGER after_insert_on_notes ON notes");
    cli.ok("restore notes --where id=7 --yes");
    assert_eq!(db.count("notes"), 120);
}

#[test]
fn a_key_sets_the_default_that_it_would_under_a_plain_delete() {
    let log = |default: &str, more: &str| {
        format!(
            "DROP TABLE log; CREATE TABLE log (id int DEFAULT {default} REFERENCES tenants ON DELETE SET DEFAULT, n int) {more};
             CREATE INDEX ON log (id);"
        )
    };
    let fill = "INSERT INTO log SELECT 1 FROM generate_series(1, 30)";
    let heir = "CREATE FUNCTION heir() RETURNS int LANGUAGE sql STABLE
        AS 'SELECT 2 WHERE NOT EXISTS (SELECT FROM public.tenants WHERE closed)';";
    let attach = "CREATE TABLE rest (LIKE log); ALTER TABLE log ATTACH PARTITION rest DEFAULT;";
    assert_as_under_a_plain_delete(&[
        format!("{heir} {} {fill}", log("heir()", "")),
        format!("{} {attach} {fill}", log("2", "PARTITION BY LIST (n)")),
    ]);
}
