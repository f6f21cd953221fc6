//! Dense rows are deleted by ranges of pages, which no crawl has read.

use super::*;

/// 44,000 rows, 20 on each of 2,200 pages. Every other one is doomed.
const DENSE: &str = "CREATE TABLE logs (id int, doomed int) WITH (fillfactor = 10, autovacuum_enabled = off);
    ALTER TABLE logs ADD pad int DEFAULT 0;
    INSERT INTO logs SELECT id, id % 2 FROM generate_series(1, 44000) id;";
const KEYS: &str = "where: 1 / (2 - doomed) = 1, batch_size: 1000, every: 1d";

/// Staged, with nothing deleted yet. Time does not bound its batches.
fn staged(more_config: &str) -> (Db, Cli) {
    let db = Db::new(DENSE);
    // A range that takes half of this gives way to addresses.
    db.admin().run(&format!("ALTER DATABASE {} SET deadlock_timeout = '60s'", db.name()));
    let cli = Cli::new(&db, &format!("{}delete: {{batch_time: 5s}}\n{more_config}", config(KEYS)));
    cli.ok("install");
    cli.stage();
    assert!(db.count("pgsweep.batches WHERE state = 'range'") > 20);
    assert_eq!(db.count("logs"), 44_000);
    (db, cli)
}

#[track_caller]
fn assert_done(db: &Db, cli: &Cli, deleted: i64) {
    assert_eq!((db.count("logs WHERE doomed = 1"), db.count("logs")), (0, 44_000 - deleted));
    assert_eq!(runs(cli, "old"), format!("done:{deleted}"));
    cli.assert_idle();
}

#[test]
fn most_rows_are_never_staged() {
    let (db, cli) = staged("");
    let estimate = cli.total("staged_rows");
    assert!((21_800..22_200).contains(&estimate), "{estimate}");
    let last_staged = db.number("SELECT max(id) FROM pgsweep.batches");
    cli.drain();
    assert_done(&db, &cli, 22_000);
    let added = db.number("SELECT last_value FROM pgsweep.batches_id_seq") - last_staged;
    assert!(added < 5, "{added} ranges were staged by address after all");
}

#[test]
fn pages_with_more_rows_than_expected_do_not_make_a_larger_batch() {
    let (db, cli) = staged("");
    db.run("UPDATE logs SET doomed = 1 WHERE doomed = 0 AND id BETWEEN 20001 AND 30000");
    let before = Before::new(&db);
    cli.drain();
    assert!(before.largest_batch("logs") <= 1000);
    assert_done(&db, &cli, 27_000);
}

#[test]
fn a_row_that_moves_to_a_finished_page_before_its_range_is_taken_goes_too() {
    let (db, cli) = staged("");
    // The sampled pages are staged by address, so nothing will read them again.
    db.run("DELETE FROM logs WHERE id <= 40 AND doomed = 0");
    db.run("VACUUM logs");
    db.run("ALTER TABLE logs SET (fillfactor = 100)");
    db.run("WITH moved AS (DELETE FROM logs WHERE id = 30001 RETURNING *) INSERT INTO logs TABLE moved");
    assert_eq!(db.count("logs WHERE id = 30001 AND ctid < '(128,0)'"), 1);
    cli.drain();
    assert_eq!((db.count("logs WHERE doomed = 1"), runs(&cli, "old")), (0, "done:22000".into()));
}

#[test]
fn a_rewrite_loses_no_row() {
    let (db, cli) = staged("");
    db.run("ALTER TABLE logs SET (fillfactor = 100)");
    db.run("VACUUM FULL logs");
    cli.drain();
    assert_done(&db, &cli, 22_000);
}

#[test]
fn a_locked_row_and_one_that_raises_hold_up_no_other() {
    let (db, cli) = staged("");
    db.run("UPDATE logs SET doomed = 2 WHERE id = 40001");
    let holder = db.begin("SELECT FROM logs WHERE id = 20001 FOR UPDATE");
    cli.run("run --until-idle");
    assert_eq!(db.ids("logs WHERE doomed > 0"), "20001 40001");
    assert!(!cli.is_idle());
    holder.commit();
}

#[test]
fn a_trigger_that_is_added_meanwhile_cannot_keep_a_row_unnoticed() {
    let (db, cli) = staged("");
    db.before_delete("logs", "IF OLD.id = 30001 THEN RETURN NULL; END IF");
    cli.run("run --until-idle");
    assert_eq!(db.ids("logs WHERE doomed = 1"), "30001");
    cli.assert_unhealthy(&["suppresses"]);
}

#[test]
fn undo_keeps_the_rows_of_ranges() {
    let (db, cli) = staged("undo: 1d");
    cli.drain();
    assert_done(&db, &cli, 22_000);
    cli.ok("restore logs --yes");
    assert_eq!(db.text("SELECT count(*), count(DISTINCT id), sum(doomed) FROM logs"), "44000:44000:22000");
}

#[test]
fn an_empty_stretch_gets_few_ranges() {
    let (db, cli) = scene(DENSE, "where: id <= 3000, batch_size: 200, every: 1d");
    cli.ok("install");
    cli.stage();
    assert_eq!(db.count("pgsweep.batches WHERE state = 'range'"), 32);
    cli.drain();
    assert_eq!(db.text("SELECT count(*), min(id) FROM logs"), "41000:3001");
}
