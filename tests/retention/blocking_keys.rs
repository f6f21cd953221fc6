//! `follow`, `nullify` and `skip_referenced`

use super::*;

/// Runs 1 to 6 are old. Each has 5 steps. An invoice holds run 2, and a receipt holds a step of run 3.
const RUNS: &str = "CREATE TABLE runs (id int PRIMARY KEY, old bool, project int); INSERT INTO runs SELECT n, n <= 6, 1 + n / 7 FROM generate_series(1, 10) n;
    CREATE TABLE steps (id int PRIMARY KEY, run int NOT NULL REFERENCES runs DEFERRABLE INITIALLY DEFERRED);
    INSERT INTO steps SELECT n, (n - 1) / 5 + 1 FROM generate_series(1, 50) n;
    CREATE TABLE alerts (id int PRIMARY KEY, run int REFERENCES runs); INSERT INTO alerts VALUES (1, 1), (2, 2), (3, 9);
    CREATE TABLE invoices (run int NOT NULL REFERENCES runs ON DELETE RESTRICT); INSERT INTO invoices VALUES (2);
    CREATE TABLE receipts (step int NOT NULL REFERENCES steps); INSERT INTO receipts VALUES (11);";
const OLD: &str = "table: runs, where: old";
const CHOICES: &str = "follow: [steps.run], nullify: [alerts.run], skip_referenced: true";

#[track_caller]
fn assert_held_runs_are_whole(db: &Db) {
    assert_eq!(db.ids("runs"), "2 3 7 8 9 10");
    assert_eq!(db.text("SELECT count(*), count(*) FILTER (WHERE run IN (2, 3)) FROM steps"), "30:10");
    assert_eq!(db.ids("alerts WHERE run IS NULL"), "1");
}

#[test]
fn a_purge_follows_nullifies_or_skips_whatever_its_batch_size() {
    for batch_size in [2, 1000] {
        let db = Db::new(RUNS);
        purge(&db, &format!("{OLD}, {CHOICES}, batch_size: {batch_size}"));
        assert_held_runs_are_whole(&db);
    }
}

#[test]
fn a_link_does_the_same() {
    let db =
        Db::new(&format!("{RUNS} CREATE TABLE projects (id int PRIMARY KEY); INSERT INTO projects VALUES (1), (2)"));
    let link = format!("{{table: projects, column: project, on_delete: async_delete, {CHOICES}}}");
    let cli = Cli::new(&db, &format!("loose_foreign_keys:\n  runs: [{link}]\n"));
    cli.ok("install");
    db.run("DELETE FROM projects WHERE id = 1");
    cli.drain();
    assert_held_runs_are_whole(&db);
    cli.assert_idle();
}

#[test]
fn the_lines_that_check_prints_let_every_row_go() {
    let db = Db::new(RUNS);
    let lines = ["follow: [invoices.run, steps.run, receipts.step]", "nullify: [alerts.run]"];
    check(&db, OLD).exits(0).says(&["4 real keys can block", lines[0], lines[1], "skip_referenced"]);
    let keys = format!("{OLD}, {}", lines.join(", "));
    assert!(!check(&db, &keys).text().contains("can block"));
    purge(&db, &keys);
    assert_eq!(db.ids("runs"), "7 8 9 10");
}

#[test]
fn what_was_followed_or_nullified_can_be_restored() {
    let db = Db::new(RUNS);
    let before = db.contents();
    let cli = purge(&db, &format!("{OLD}, follow: all, nullify: [alerts.run], undo: 1d"));
    assert_eq!((db.count("runs"), db.count("receipts"), db.count("alerts")), (4, 0, 3));
    cli.ok("restore runs --yes");
    assert_eq!(db.contents(), before);
}

#[test]
fn a_row_that_only_doomed_rows_refer_to_is_not_skipped() {
    let db = Db::new(
        "CREATE TABLE tokens (id int PRIMARY KEY, previous int REFERENCES tokens);
         INSERT INTO tokens VALUES (1, NULL), (2, 1), (3, 2), (4, NULL), (5, 4), (6, 5), (7, NULL)",
    );
    purge(&db, "table: tokens, where: 'id <> 6', skip_referenced: true, batch_size: 1");
    assert_eq!(db.ids("tokens"), "4 5 6");
}

#[test]
fn another_failure_is_not_taken_for_a_skip() {
    let db = Db::new(RUNS);
    db.before_delete("runs", "IF OLD.id = 4 THEN RAISE 'not this one'; END IF");
    installed(&db, &format!("{OLD}, {CHOICES}")).run("purge it").exits(3).says(&["not this one"]);
    assert_eq!(db.ids("runs"), "2 3 4 7 8 9 10");
}

#[test]
fn wrong_choices_are_refused() {
    let db = Db::new(&format!("{RUNS} CREATE TABLE logs (run int REFERENCES runs ON DELETE CASCADE)"));
    let cases = [
        ("follow: [step.run]", "did you mean `steps.run`"),
        ("follow: [receipts.step]", "follow the keys that lead there"),
        ("nullify: [steps.run]", "cannot be null"),
        ("nullify: [logs.run]", "ON DELETE CASCADE"),
        ("nullify: all", "takes no `all`"),
        ("follow: [alerts.run], nullify: [alerts.run]", "choose one"),
        ("follow: ~", "`follow` is empty"),
        ("skip_referenced: maybe", "not one of"),
        ("set: {old: false}, follow: all", "deletes no rows"),
    ];
    assert_refused(&db, OLD, &cases);
}

const NAMESAKES: &str = "CREATE TABLE people (id int PRIMARY KEY); INSERT INTO people VALUES (1), (2);
    CREATE TABLE invoices (person int REFERENCES people, person_id int); INSERT INTO invoices VALUES (1), (2);
    CREATE SCHEMA legal; CREATE TABLE legal.invoices (person int REFERENCES people, person_id int);
    INSERT INTO legal.invoices VALUES (1, 2);";

#[test]
fn a_name_with_no_schema_means_one_table() {
    const LEGAL: &str = "SELECT person, person_id FROM legal.invoices";
    for choice in ["follow", "nullify"] {
        let db = Db::new(NAMESAKES);
        purge(&db, &format!("table: people, where: 'true', {choice}: [invoices.person], skip_referenced: true"));
        assert_eq!([db.ids("people"), db.text(LEGAL)], ["1", "1:2"], "{choice}");
    }
    let db = Db::new(NAMESAKES);
    let cli = Cli::new(&db, "");
    cli.run("delete people --where id=1 --yes --follow invoices.person").exits(3).says(&["legal.invoices"]);
    cli.run("delete people --where id=1 --yes --follow invoices_person_fkey").exits(2);
    cli.run("delete people --where id=2 --yes --follow invoices.person --also invoices.person_id");
    assert_eq!([db.ids("people"), db.text(LEGAL)], ["1", "1:2"]);

    // Now the name could mean either.
    db.run(&format!("ALTER DATABASE {} SET search_path = legal, public", db.name()));
    for flag in ["--follow invoices.person", "--also invoices.person_id", "--ignore invoices.person_id"] {
        cli.run(&format!("delete people --where id=1 --yes {flag}")).exits(2).says(&["schema.child.column"]);
    }
}

const LATER_KEY: &str = "CREATE TABLE audits (run int NOT NULL REFERENCES runs); INSERT INTO audits VALUES (4)";

#[test]
fn follow_all_means_the_keys_that_install_has_shown() {
    let link = "loose_foreign_keys: {runs: [{table: projects, column: project, on_delete: async_delete, follow: all}]}";
    for rule in [config(&format!("{OLD}, follow: all, every: 1d")), link.to_owned()] {
        let db =
            Db::new(&format!("{RUNS} CREATE TABLE projects (id int PRIMARY KEY); INSERT INTO projects VALUES (1)"));
        let cli = Cli::new(&db, &rule);
        cli.ok("install").says(&["public.receipts.step"]);
        db.run(&format!("{LATER_KEY}; DELETE FROM projects"));
        cli.run("run --until-idle").exits(3);
        cli.assert_unhealthy(&["audits_run_fkey", "`pgsweep install`"]);
        assert_eq!([db.ids("runs WHERE old"), db.text("TABLE audits")], ["4", "4"]);

        cli.ok("install --yes").says(&["changed", "public.audits.run"]);
        cli.ok("retry");
        cli.drain();
        assert_eq!(db.count("runs WHERE old"), 0);
    }
}

#[test]
fn a_delete_follows_the_keys_of_its_preview() {
    let db = Db::new(RUNS);
    // As if a migration ran while the command stood at its question.
    db.admin().run(&format!(
        "CREATE FUNCTION migrate() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
           IF to_regclass('public.audits') IS NULL THEN {LATER_KEY}; ALTER TABLE audits OWNER TO owner; END IF;
         END $$;
         ALTER FUNCTION migrate SECURITY DEFINER;
         CREATE EVENT TRIGGER migrate ON ddl_command_end WHEN TAG IN ('CREATE SCHEMA') EXECUTE FUNCTION migrate()"
    ));
    let cli = Cli::new(&db, "");
    cli.run("delete runs --where old --follow all --yes").exits(3).says(&["audits_run_fkey", "command again"]);
    assert_eq!([db.ids("runs WHERE old"), db.text("TABLE audits")], ["4", "4"]);
    cli.ok("delete runs --where old --follow all --yes");
    assert_eq!(db.count("runs WHERE old"), 0);
}

/// The later key has the table name, the column and the constraint name that a shown one had.
const RENAMES: &str = "ALTER TABLE steps RENAME TO stages; ALTER TABLE stages RENAME run TO run_id;
    ALTER TABLE invoices RENAME TO bills;
    CREATE TABLE invoices (run int CONSTRAINT invoices_run_fkey REFERENCES runs); INSERT INTO invoices VALUES (4)";

#[test]
fn all_keeps_its_keys_through_renames_and_a_dump() {
    let rule = config(&format!("{OLD}, follow: all, every: 1d"));
    for command in ["install", "delete runs --where old --follow all --yes"] {
        let db = Db::new(RUNS);
        let cli = Cli::new(&db, if command == "install" { &rule } else { LINK_TO_NOTHING });
        db.run("CREATE TABLE owners (id int PRIMARY KEY); CREATE TABLE pets (owner int)");
        cli.ok("install");
        if command != "install" {
            cli.ok("pause");
            let _killed = cli.spawn(command);
            db.wait_for("EXISTS (SELECT FROM pgsweep.jobs)");
        }
        db.run(RENAMES);
        let copy = Db::new("");
        copy.session().run(&crate::upgrades::fixture::pg_dump(&db, &[]));
        let cli = Cli::new(&copy, if command == "install" { &rule } else { LINK_TO_NOTHING });
        cli.ok("resume");
        cli.run("run --until-idle").exits(3);
        assert_eq!([copy.ids("runs WHERE old"), copy.text("TABLE invoices")], ["4", "4"], "{command}");
    }
}

const LINK_TO_NOTHING: &str = "loose_foreign_keys: {pets: [{table: owners, column: owner, on_delete: async_delete}]}";

#[test]
fn a_choice_does_not_grow_to_a_later_key() {
    let later = "ADD FOREIGN KEY (shop, replaces) REFERENCES orders";
    let reused = "DROP CONSTRAINT own, ADD CONSTRAINT own FOREIGN KEY (shop, replaces) REFERENCES orders";
    let stricter =
        "DROP CONSTRAINT own, ADD CONSTRAINT own FOREIGN KEY (shop, sale) REFERENCES orders ON DELETE RESTRICT";
    let cases = [
        ("follow: [lines.shop]", later, "2"),
        ("nullify: [lines.shop]", later, "2"),
        ("follow: [own]", reused, "2"),
        ("follow: all", reused, "2"),
        ("follow: all", stricter, "1"),
    ];
    for (choice, migration, stays) in cases {
        let db = Db::new(
            "CREATE TABLE orders (shop int, id int, PRIMARY KEY (shop, id)); INSERT INTO orders VALUES (1, 1), (1, 2);
             CREATE TABLE lines (id int, shop int NOT NULL, sale int, replaces int,
               CONSTRAINT own FOREIGN KEY (shop, sale) REFERENCES orders);
             INSERT INTO lines VALUES (1, 1, 1, NULL), (2, 1, 2, 1)",
        );
        let cli = installed(&db, &format!("table: orders, where: id = 1, {choice}"));
        db.run(&format!("ALTER TABLE lines {migration}"));
        cli.run("purge it").says(&["pgsweep install"]);
        assert_eq!([db.count("orders"), db.count(&format!("lines WHERE id = {stays}"))], [2, 1], "{choice}");
        cli.ok("install --yes");
        cli.ok("purge it");
        assert_eq!(db.ids("orders"), "2", "{choice}");
    }
}

#[test]
fn a_name_in_follow_does_not_pass_to_another_key() {
    for migration in [
        "ALTER TABLE steps RENAME TO old; ALTER TABLE bills RENAME TO steps",
        "ALTER TABLE steps RENAME run TO old; ALTER TABLE steps RENAME origin TO run",
    ] {
        let db = Db::new(
            "CREATE TABLE runs (id int PRIMARY KEY, old bool); INSERT INTO runs VALUES (1, true), (2, false);
             CREATE TABLE steps (run int REFERENCES runs, origin int REFERENCES runs); INSERT INTO steps VALUES (2, 1);
             CREATE TABLE bills (run int REFERENCES runs); INSERT INTO bills VALUES (1)",
        );
        let cli = installed(&db, &format!("{OLD}, follow: [steps.run]"));
        db.run(migration);
        cli.run("purge it").exits(2).says(&["the new", "pgsweep install"]);
        assert_eq!(db.count("steps"), 1, "{migration}");
        cli.ok("install --yes");
        cli.ok("check");
    }
}
