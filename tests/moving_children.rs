//! The application takes a child away after a batch's snapshot, and before PostgreSQL's cascade comes to it.

use crate::support::*;

/// A batch stops at the gate when it tests the condition, with its snapshot taken.
const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1), (2);
    CREATE TABLE lines (id int PRIMARY KEY, order_id int REFERENCES orders ON DELETE CASCADE);
    CREATE TABLE taxes (id int PRIMARY KEY REFERENCES lines ON DELETE CASCADE);
    CREATE TABLE notes (id int PRIMARY KEY, order_id int REFERENCES orders ON DELETE SET NULL);
    INSERT INTO lines SELECT generate_series(1, 3), 1; INSERT INTO taxes SELECT id FROM lines; INSERT INTO notes TABLE lines;
    CREATE FUNCTION is_doomed(id int) RETURNS bool LANGUAGE sql AS $$
      SELECT CASE WHEN pg_current_xact_id_if_assigned() IS NOT NULL
        AND current_setting('transaction_isolation') = 'repeatable read' THEN public.pass_gate() ELSE true END AND id = 1 $$;";

const MOVES: [&str; 3] = [
    "UPDATE lines SET order_id = 2 WHERE id = 1",
    "DELETE FROM lines WHERE id = 1",
    "UPDATE notes SET order_id = 2 WHERE id = 1",
];

fn assert_takes_only_the_rest(prepare: impl Fn(&Db), keys: &str) {
    for change in MOVES {
        let (db, twin) = (Db::new(&format!("{GATE} {ORDERS}")), Db::new(&format!("{GATE} {ORDERS} {change}")));
        prepare(&db);
        let cli = Cli::new(&db, &format!("purges: {{old: {{table: orders, where: is_doomed(id), {keys}}}}}"));
        cli.ok("install");
        let gate = Gate::close(&db);
        let purge = cli.spawn("purge old --json");
        gate.wait_for_statement();
        db.run(change);
        gate.open();

        let report = purge.finish().exits(0).json();
        let reported = |table: &str, what: &str| {
            let counts = report["tables"].as_array().unwrap().iter().find(|counts| counts["table"] == table);
            counts.unwrap()[what].as_i64().unwrap()
        };
        let (lines, notes) = (twin.count("lines WHERE order_id = 1"), twin.count("notes WHERE order_id = 1"));
        let counts = [reported("lines", "deleted"), reported("taxes", "deleted"), reported("notes", "updated")];
        assert_eq!(counts, [lines, lines, notes], "{change}");
        if keys.contains("undo") {
            cli.ok("restore orders --where id=1 --yes");
            let rows = |db: &Db| ["lines", "taxes", "notes"].map(|it| db.rows(&format!("TABLE {it} ORDER BY id")));
            assert_eq!(rows(&db), rows(&twin), "{change}");
        }
    }
}

#[test]
fn it_is_not_counted() {
    assert_takes_only_the_rest(|_| (), "");
}

#[test]
fn it_is_not_kept() {
    assert_takes_only_the_rest(|_| (), "undo: 1d");
}

#[test]
fn no_trigger_is_blamed() {
    assert_takes_only_the_rest(|db| db.before_delete("taxes", "NULL"), "undo: 1d");
}

#[test]
fn it_is_noticed_with_no_row_counters() {
    assert_takes_only_the_rest(
        |db| db.admin().run(&format!("ALTER DATABASE {} SET track_counts = off", db.name())),
        "",
    );
}
