//! A table is reloaded between a transaction's snapshot and its first read, and so looks empty to it.

use crate::support::{CHILDREN, Cli, Db, Family, GATE, Gate, LINK, PARENTS, Process, wait_until};

/// Account 1 is active in every committed state. `is_active` waits at the gate before it locks anything.
const MESSAGES: &str = "CREATE TABLE messages (id int PRIMARY KEY, account int, note text);
    INSERT INTO messages SELECT n, n FROM generate_series(1, 3) n;
    CREATE TABLE active (account int); INSERT INTO active VALUES (1);
    CREATE TABLE spare (account int);
    CREATE TABLE parted (account int) PARTITION BY LIST (account);
    CREATE TABLE part PARTITION OF parted DEFAULT; INSERT INTO parted VALUES (1);
    CREATE TABLE listed (account int) PARTITION BY LIST (account); CREATE TABLE others PARTITION OF listed DEFAULT;
    CREATE TABLE one PARTITION OF listed FOR VALUES IN (1); INSERT INTO listed VALUES (1);
    CREATE TABLE family (account int); CREATE TABLE heir () INHERITS (family); INSERT INTO heir VALUES (1);
    CREATE VIEW shown AS TABLE active;
    CREATE MATERIALIZED VIEW stored AS SELECT 1 AS account;
    CREATE FUNCTION is_active(source text, id int) RETURNS bool STABLE LANGUAGE plpgsql AS $$
      DECLARE found bool;
      BEGIN
        PERFORM pass_gate();
        EXECUTE format('SELECT %s IN (SELECT account FROM %I)', id, source) INTO found;
        RETURN found;
      END $$;";
const TRUNCATE: &str = "TRUNCATE active; INSERT INTO active VALUES (1)";
const NEW_COLUMN: &str = "ALTER TABLE active ADD new int; UPDATE active SET new = account;
    ALTER TABLE active DROP account CASCADE; ALTER TABLE active RENAME new TO account";

fn messages() -> Db {
    Db::new(&format!("{GATE} {MESSAGES}"))
}

/// Commits `reload` while a statement of the command stands at the gate.
fn reload_under(db: &Db, cli: &Cli, arguments: &[&str], reload: &str) {
    let gate = Gate::close(db);
    let process = Process::start(&mut cli.command(arguments));
    gate.wait_for_statement();
    db.run(reload);
    gate.open();
    process.finish().exits(0);
    finish(cli);
}

/// A batch leaves the rows that a try before it had locked to the next pass, which takes the crawl stage.
fn finish(cli: &Cli) {
    cli.run("run --until-idle");
}

fn reload_under_batch(db: &Db, config: &str, reload: &str) {
    let cli = Cli::new(db, config);
    cli.ok("install");
    cli.stage();
    reload_under(db, &cli, &["run", "--only", "delete", "--until-idle"], reload);
}

fn purge(keys: &str) -> String {
    format!("purges:\n  it: {{table: messages, every: 1d, {keys}}}\n")
}

#[test]
fn a_hold_survives_each_way_to_reload_a_table() {
    let fill = "INSERT INTO spare VALUES (1)";
    for (source, reload) in [
        ("active", TRUNCATE.to_owned()),
        ("active", "ALTER TABLE active ADD number serial".to_owned()),
        ("active", "DROP TABLE active CASCADE; CREATE TABLE active AS SELECT 1 AS account".to_owned()),
        ("active", format!("{fill}; ALTER TABLE active RENAME TO old; ALTER TABLE spare RENAME TO active")),
        ("parted", "TRUNCATE part; INSERT INTO part VALUES (1)".to_owned()),
        ("parted", format!("{fill}; DROP TABLE part; ALTER TABLE parted ATTACH PARTITION spare DEFAULT")),
        ("active", NEW_COLUMN.to_owned()),
        ("listed", "ALTER TABLE listed DETACH PARTITION one; INSERT INTO listed TABLE one; DROP TABLE one".to_owned()),
        ("family", "INSERT INTO family TABLE heir; DROP TABLE heir".to_owned()),
        ("shown", TRUNCATE.to_owned()),
        ("shown", format!("{fill}; CREATE OR REPLACE VIEW shown AS TABLE spare")),
        ("stored", "REFRESH MATERIALIZED VIEW stored".to_owned()),
    ] {
        let db = messages();
        let hold = format!("protect:\n  case: {{table: messages, where: \"is_active('{source}', account)\"}}\n");
        reload_under_batch(&db, &format!("{hold}{}", purge("where: 'true'")), &reload);
        assert_eq!(db.ids("messages"), "1", "{reload}");
    }
}

#[test]
fn upkeep_of_a_table_that_is_read_voids_no_batch() {
    let db = messages();
    db.run("CREATE SEQUENCE tries; ANALYZE");
    db.before_delete("messages", "PERFORM nextval('tries'), is_active('listed', 1)");
    let cli = Cli::new(&db, &purge("where: id = 1"));
    cli.ok("install");
    cli.stage();
    let gate = Gate::close(&db);
    let process = cli.spawn("run --only delete --until-idle");
    gate.wait_for_statement();
    db.run("VACUUM ANALYZE listed");
    db.run("BEGIN; ALTER TABLE listed DETACH PARTITION one; ALTER TABLE listed RENAME account TO a; ROLLBACK");
    gate.open();
    process.finish().exits(0);
    assert_eq!((db.ids("messages"), db.number("SELECT last_value FROM tries")), ("2 3".into(), 1));
}

#[test]
fn a_condition_is_not_met_by_a_table_that_looks_empty() {
    let db = messages();
    let cli = Cli::new(&db, &purge("where: \"NOT is_active('active', account)\""));
    cli.ok("install");
    cli.stage();
    db.run("INSERT INTO active VALUES (2)");
    let reload = "TRUNCATE active; INSERT INTO active VALUES (1), (2)";
    reload_under(&db, &cli, &["run", "--only", "delete", "--until-idle"], reload);
    assert_eq!(db.ids("messages"), "1 2");
}

#[test]
fn a_crawl_misses_no_row_for_a_table_that_looks_empty() {
    let db = messages();
    let cli = Cli::new(&db, &purge("where: \"is_active('active', account)\""));
    cli.ok("install");
    reload_under(&db, &cli, &["run", "--until-idle"], TRUNCATE);
    assert_eq!(db.ids("messages"), "2 3");
}

#[test]
fn a_computed_value_comes_from_the_real_table() {
    let db = messages();
    db.run("ALTER TABLE messages ADD done bool");
    let set = "where: 'true', set: {done: true, note: {sql: \"is_active('active', account)::text\"}}";
    reload_under_batch(&db, &purge(set), TRUNCATE);
    assert_eq!(db.text("SELECT note FROM messages ORDER BY id"), "true false false");
}

#[test]
fn a_trigger_sees_the_real_table() {
    let db = messages();
    db.before_delete("messages", "IF is_active('active', OLD.account) THEN RETURN NULL; END IF");
    reload_under_batch(&db, &purge("where: 'true'"), TRUNCATE);
    assert_eq!(db.ids("messages"), "1");
}

#[test]
fn a_read_in_an_exception_block_that_aborts_counts_too() {
    let function = "CREATE FUNCTION is_found(id int) RETURNS bool STABLE LANGUAGE plpgsql AS $$
        BEGIN
          PERFORM pass_gate();
          SELECT account INTO STRICT id FROM shown WHERE account = $1;
          RETURN true;
        EXCEPTION WHEN no_data_found THEN RETURN false;
        END $$";
    let hold = "protect:\n  case: {table: messages, where: is_found(account)}\n";
    let new_view = "INSERT INTO spare VALUES (1); CREATE OR REPLACE VIEW shown AS TABLE spare";
    for (hold, reload) in [(hold, TRUNCATE), ("", TRUNCATE), (hold, new_view)] {
        let db = messages();
        db.run(function);
        if hold.is_empty() {
            db.before_delete("messages", "IF is_found(OLD.account) THEN RETURN NULL; END IF");
        }
        let cli = Cli::new(&db, &format!("{hold}{}", purge("where: 'true'")));
        cli.ok("install");
        cli.stage();
        let gate = Gate::close(&db);
        let process = cli.spawn("run --only delete --until-idle");
        gate.wait_for_statement();
        db.run(reload);
        gate.open();
        process.finish();
        finish(&cli);
        assert_eq!(db.ids("messages"), "1", "{hold} {reload}");
    }
}

#[test]
fn a_tree_s_roots_are_chosen_from_the_real_table() {
    for by in ["", "id < 9 AND"] {
        let db = messages();
        let condition = format!("{by} NOT is_active('active', account)");
        let cli = Cli::new(&db, "");
        let arguments = ["delete", "messages", "--where", &condition, "--yes"];
        let mut process = Process::start(&mut cli.command(arguments));
        wait_until("the delete ends", || {
            db.run(&format!("BEGIN; {TRUNCATE}; SELECT pg_sleep(0.02); COMMIT"));
            !process.is_running()
        });
        process.finish().exits(0);
        assert_eq!(db.ids("messages"), "1");
    }
}

#[test]
fn a_parent_is_locked_before_the_snapshot() {
    let family = Family::together(PARENTS, CHILDREN, LINK);
    family.delete_parent(1);
    family.stage();
    family.parent.run("INSERT INTO parents VALUES (1)");
    let mut process = family.spawn("run --until-idle");
    wait_until("the work ends", || {
        family.parent.run("BEGIN; ALTER TABLE parents ALTER id TYPE int USING id + 0; SELECT pg_sleep(0.05); COMMIT");
        !process.is_running()
    });
    assert_eq!(family.census(), "1:4 2:4 3:4");
}

#[test]
fn the_table_of_a_subquery_is_locked_before_the_snapshot() {
    let db = messages();
    let cli = Cli::new(&db, &purge("where: 'account NOT IN (SELECT account FROM active)'"));
    cli.ok("install");
    cli.stage();
    db.run("INSERT INTO active VALUES (2)");
    let mut process = cli.spawn("run --until-idle");
    wait_until("the purge ends", || {
        db.run("BEGIN; TRUNCATE active; INSERT INTO active VALUES (1), (2); SELECT pg_sleep(0.02); COMMIT");
        !process.is_running()
    });
    finish(&cli);
    assert_eq!(db.ids("messages"), "1 2");
}
