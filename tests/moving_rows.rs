//! A row moves from ahead of a page walk to behind it, while the walk stands on the first page.

use crate::support::*;

/// The walk stops at row 1, though not in the preview or estimate that comes before pgsweep's schema.
const IS_DOOMED: &str = "CREATE FUNCTION is_doomed(id int) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
      IF id = 1 AND to_regnamespace('pgsweep') IS NOT NULL THEN PERFORM public.pass_gate(); END IF;
      RETURN id = 2;
    END $$;";

#[derive(Clone, Copy, Debug)]
enum Move {
    Update,
    VacuumFull,
}

/// Gives `items` the rows 1, 2 and 3, with more empty pages between them than one statement reads.
fn spread(db: &Db) {
    db.run("ALTER TABLE items ADD pad text DEFAULT repeat('.', 5000), ALTER pad SET STORAGE PLAIN");
    db.run("INSERT INTO items (id) VALUES (1)");
    for id in [2, 3] {
        db.run("BEGIN; INSERT INTO items (id) SELECT generate_series(100, 2200); ROLLBACK");
        db.run(&format!("INSERT INTO items (id) VALUES ({id})"));
    }
    db.run("VACUUM items");
    assert!(page_of_second_row(db) > 2100);
}

fn page_of_second_row(db: &Db) -> i64 {
    db.number("SELECT (ctid::text::point)[0] FROM items WHERE id = 2")
}

/// Runs the command, and moves row 2 to the front once it has reached the gate.
fn run_with_move(cli: &Cli, line: &str, gate: Gate, db: &Db, how: Move) -> Output {
    let process = cli.spawn(line);
    gate.wait_for_statement();
    // A new session looks for free space from the first page on.
    let mover = db.session();
    let page = match how {
        Move::Update => {
            let page = mover.number("UPDATE items SET pad = pad WHERE id = 2 RETURNING (ctid::text::point)[0]");
            gate.open();
            page
        }
        Move::VacuumFull => std::thread::scope(|scope| {
            let vacuum = scope.spawn(|| mover.run("VACUUM FULL items"));
            wait_until("the rewrite queues", || {
                vacuum.is_finished() || db.count("pg_locks WHERE relation = 'items'::regclass AND NOT granted") > 0
            });
            gate.open();
            vacuum.join().unwrap();
            mover.number("SELECT pg_relation_size('items') / 8192")
        }),
    };
    assert!(page < 10, "the row did not move to the front");
    process.finish()
}

#[track_caller]
fn assert_removes_the_moved_row(schema: &str, line: &str, how: Move) {
    let db = Db::new(&format!("{GATE} {IS_DOOMED} {schema}"));
    spread(&db);
    let output = run_with_move(&Cli::new(&db, ""), line, Gate::close(&db), &db, how);
    assert_eq!(db.ids("items"), "1 3", "{how:?}\n{output}");
    output.exits(0);
}

const DELETE: &str = "delete items --where is_doomed(id) --yes";
const PURGE: &str = "purge --table items --where is_doomed(id)";
const KEYED: &str =
    "CREATE TABLE items (id int PRIMARY KEY); CREATE TABLE parts (item_id int REFERENCES items ON DELETE CASCADE)";
const KEYLESS: &str = "CREATE TABLE items (id int)";

#[test]
fn a_tree_delete_freezes_a_root_that_is_updated() {
    assert_removes_the_moved_row(KEYED, DELETE, Move::Update);
}

#[test]
fn a_tree_delete_freezes_a_root_whose_table_is_rewritten() {
    assert_removes_the_moved_row(KEYED, DELETE, Move::VacuumFull);
}

#[test]
fn a_tree_delete_with_no_key_finds_a_row_that_moves() {
    assert_removes_the_moved_row(KEYLESS, DELETE, Move::Update);
    assert_removes_the_moved_row(KEYLESS, DELETE, Move::VacuumFull);
}

#[test]
fn a_purge_finds_a_row_that_is_updated() {
    assert_removes_the_moved_row(KEYLESS, PURGE, Move::Update);
    assert_removes_the_moved_row(KEYED, PURGE, Move::Update);
}

#[test]
fn a_purge_finds_a_row_whose_table_is_rewritten() {
    assert_removes_the_moved_row(KEYLESS, PURGE, Move::VacuumFull);
}

/// Item 2 lost its parent in a gap. The search stops where it asks about the parent of item 1.
fn with_an_orphan() -> Family {
    let parents = format!("{GATE} {GATED_KEY} CREATE TABLE parents (id gated_key PRIMARY KEY)");
    let items = format!(
        "{GATE} {GATED_KEY} CREATE TABLE items (id int,
           parent_id gated_key GENERATED ALWAYS AS (gated_key(id, id, '[]')) STORED)"
    );
    let family = Family::apart(&parents, &items, &LINK.replace("children", "items"));
    spread(&family.child);
    family.parent.run("TRUNCATE parents; INSERT INTO parents VALUES ('[1,1]'), ('[3,3]')");
    family
}

#[track_caller]
fn assert_finds_the_orphan(how: Move) {
    let family = with_an_orphan();
    let found = run_with_move(&family, "orphans --json", Gate::close(&family.parent), &family.child, how);
    assert_eq!(found.exits(3).json()["orphans"], 1);
    family.assert_unhealthy(&["TRUNCATE"]);
}

#[test]
fn an_orphan_that_is_updated_is_found_and_its_gap_stays_open() {
    assert_finds_the_orphan(Move::Update);
}

#[test]
fn an_orphan_whose_table_is_rewritten_is_found_and_its_gap_stays_open() {
    assert_finds_the_orphan(Move::VacuumFull);
}

#[test]
fn an_orphan_that_moves_is_fixed() {
    let family = with_an_orphan();
    run_with_move(&family, "orphans --fix --yes", Gate::close(&family.parent), &family.child, Move::Update).exits(0);
    assert_eq!(family.child.ids("items"), "1 3");
    family.drain();
    family.assert_idle();
}

#[test]
fn a_purge_finds_a_row_that_a_link_moves() {
    let setup = Db::new(&format!("{GATE} {IS_DOOMED} {PARENTS} CREATE TABLE items (id int, parent_id int DEFAULT 3)"));
    spread(&setup);
    let link = "loose_foreign_keys: {items: [{table: parents, column: parent_id, on_delete: async_nullify, \
                conditions: [{column: id, value: 2}]}]}\n";
    // So that the test's own sessions are no reason to look again.
    setup.run(&format!("ALTER DATABASE {} SET application_name = pgsweep", setup.name()));
    setup.run("SET application_name = pgsweep");
    let db = setup.session();
    let cli = Cli::new(&db, &format!("{link}purges: {{it: {{table: items, where: is_doomed(id), every: 1d}}}}"));
    cli.ok("install");
    let linker = Cli::new(&db, link);
    let _linking = linker.spawn("run");
    let gate = Gate::close(&db);
    let purger = Cli::new(&db, "purges: {it: {table: items, where: is_doomed(id), every: 1d}}");
    let purge = purger.spawn("run --until-idle");
    gate.wait_for_statement();
    db.run("DELETE FROM parents WHERE id = 3");
    db.wait_until_empty("items WHERE id = 2 AND parent_id = 3");
    assert!(page_of_second_row(&db) < 10, "the row did not move to the front");
    gate.open();
    purge.finish().exits(0);
    assert_eq!(db.ids("items"), "1 3");
}

#[test]
fn a_purge_finds_a_row_that_its_own_cascade_or_trigger_moves() {
    let key = "ALTER TABLE items ADD FOREIGN KEY (first) REFERENCES items ON DELETE SET NULL";
    let trigger = "CREATE FUNCTION free() RETURNS trigger LANGUAGE plpgsql AS
          'BEGIN UPDATE public.items SET first = NULL WHERE first = OLD.id AND id = 3; RETURN NULL; END';
        CREATE TRIGGER free AFTER DELETE ON items FOR EACH ROW EXECUTE FUNCTION free()";
    // Row 1 is deleted while the walk stands at row 2, and that moves row 3.
    let is_doomed = IS_DOOMED.replace("IF id = 1", "IF id = 2").replace("RETURN id = 2", "RETURN id <> 2");
    for mover in [key, trigger] {
        let setup =
            Db::new(&format!("{GATE} {is_doomed} CREATE TABLE items (id int PRIMARY KEY, first int DEFAULT 1)"));
        spread(&setup);
        setup.run(mover);
        setup.run(&format!("ALTER DATABASE {} SET application_name = pgsweep", setup.name()));
        setup.run("SET application_name = pgsweep");
        let db = setup.session();
        let (cli, gate) = (Cli::new(&db, "purges: {it: {table: items, where: is_doomed(id)}}"), Gate::close(&db));
        let purge = cli.spawn("purge it");
        gate.wait_for_statement();
        db.wait_until_empty("items WHERE id = 1");
        assert_eq!(db.count("items WHERE id = 3 AND ctid > '(10,0)'"), 0, "the row did not move to the front");
        gate.open();
        purge.finish().exits(0);
        assert_eq!(db.ids("items"), "2", "{mover}");
    }
}

#[test]
fn a_purge_that_cannot_look_for_moved_rows_claims_no_cutoff() {
    // Only that look reads the moved row, and it runs out of time.
    let times_out = IS_DOOMED.replace("RETURN id = 2", "IF id = 2 THEN RAISE query_canceled; END IF; RETURN false");
    let db = Db::new(&format!("{GATE} {times_out} {KEYLESS}"));
    spread(&db);
    let cli = Cli::new(&db, "purges: {it: {table: items, where: is_doomed(id), every: 1d}}");
    cli.ok("install");
    run_with_move(&cli, "run --until-idle", Gate::close(&db), &db, Move::Update).exits(0);
    let rule = cli.rule("it");
    assert!(rule["runs"][0]["notes"].to_string().contains("left for the next"), "{rule}");
    assert!(rule["applied_until"].is_null());
}
