//! What a purge reads, by the server's own counters.

use super::*;

/// 100,000 rows on about 6,000 pages, oldest last.
const WIDE: &str = "CREATE TABLE logs WITH (fillfactor = 10) AS
      SELECT id, now() - id * interval '1 h' + interval '30 min' AS at FROM generate_series(1, 100000) id;
    CREATE INDEX ON logs (at); ANALYZE logs;";

/// A counter of a table, once every other session has ended and so reported its share.
fn counter(db: &Db, table: &str, counter: &str) -> i64 {
    db.wait_until_empty(
        "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() AND application_name <> 'reader'",
    );
    db.number(&format!(
        "SELECT {counter} FROM pg_statio_user_tables JOIN pg_stat_user_tables s USING (relid) WHERE s.relname = '{table}'"
    ))
}

/// Runs `old`, and returns how much the counter grew by.
fn cost(db: &Db, keys: &str, rows: i64, table: &str, name: &str) -> i64 {
    let before = counter(db, table, name);
    assert_eq!(Cli::new(db, &config(keys)).ok("purge old --json").json()["rows"], rows);
    // Counters arrive a moment after their session has gone.
    db.wait_for(&format!("(SELECT n_tup_del >= {rows} FROM pg_stat_user_tables WHERE relname = 'logs')"));
    counter(db, table, name) - before
}

/// The session that loaded the tables has ended, so its own reads are already counted.
fn loaded(schema: &str) -> Db {
    Db::new(schema).session()
}

const PAGES: &str = "heap_blks_read + heap_blks_hit";

#[test]
fn a_sparse_purge_on_an_index_reads_pages_in_proportion_to_its_rows() {
    let db = loaded(WIDE);
    assert!(db.number("SELECT relpages FROM pg_class WHERE relname = 'logs'") > 4000);
    let pages = cost(&db, "older_than: {column: at, age: 99900h}", 100, "logs", PAGES);
    assert!((1..600).contains(&pages), "{pages}");
}

#[test]
fn batches_reread_neither_dead_rows_nor_rows_that_stay() {
    for keys in ["older_than: {column: at, age: 80000h}", "where: id > 80000"] {
        let db = loaded(WIDE);
        let _reader =
            db.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET application_name = reader; SELECT");
        // Each of the 100 batches starting from the top would come to 50,000 pages or more.
        let pages = cost(&db, &format!("{keys}, batch_size: 200"), 20_000, "logs", PAGES);
        assert!(pages < 2 * 20_000 + 9000, "{keys}: {pages}");
    }
}

#[test]
fn a_large_subquery_is_not_read_again_for_each_batch() {
    let db = loaded(
        "CREATE TABLE logs AS SELECT generate_series(1, 4000) id;
         CREATE TABLE doomed (id int PRIMARY KEY); INSERT INTO doomed SELECT generate_series(2001, 252000); ANALYZE",
    );
    let keys = "where: id IN (SELECT id FROM doomed), batch_size: 20";
    let rows = cost(&db, keys, 2000, "doomed", "seq_tup_read + idx_tup_fetch");
    assert!(rows < 5 * 250_000, "{rows}");
    assert_eq!(db.text("SELECT count(*), max(id) FROM logs"), "2000:2000");
}
