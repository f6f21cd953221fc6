//! With `--follow all`, a tree delete ends as PostgreSQL's own cascade does, and keeps to its batch size.

use fastrand::Rng;

use super::delete;
use crate::oracle::schema::{Schema, Side};
use crate::oracle::seeds;
use crate::support::{Cli, Db};

fn audited(schema: &Schema) -> Db {
    let db = Db::new(&schema.sql(Side::Ours));
    for table in schema.names() {
        db.audit(&table);
        db.run(&format!("CREATE TRIGGER audit_update AFTER UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION audit()"));
    }
    db
}

/// Rows that form a cycle go in one statement, whatever the batch size.
fn largest_transaction_with_no_cycle(db: &Db, schema: &Schema) -> i64 {
    db.run("CREATE TEMP TABLE refers (child text, parent text)");
    for key in &schema.keys {
        for (child, parent) in &key.references {
            db.run(&format!("INSERT INTO refers VALUES ('t{}:{child}', 't{}:{parent}')", key.table, key.parent));
        }
    }
    db.number(
        "WITH RECURSIVE changed AS (SELECT xid, split_part(source, '_', 1) || ':' || id AS row FROM audit),
           reaches AS (
             SELECT c.xid, child, parent FROM refers JOIN changed c ON row = child WHERE child <> parent
             UNION SELECT r.xid, r.child, next.parent FROM reaches r JOIN refers next ON next.child = r.parent
               JOIN changed c ON (c.xid, c.row) = (r.xid, next.child))
         SELECT coalesce(max(rows), 0) FROM (SELECT xid, count(*) AS rows FROM changed GROUP BY xid) each
         WHERE xid NOT IN (SELECT xid FROM reaches WHERE child = parent)",
    )
}

fn agrees_with_postgres(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let cycles = seed % 2 == 1;
    let batch_size = rng.i64(3..30);
    let schema = Schema::draw(rng, cycles);
    let ours = audited(&schema);
    let count = || schema.names().map(|table| ours.count(&table)).sum::<i64>();
    let before = count();

    let cli = Cli::new(&ours, "");
    let flags = format!("--follow all --json --batch-size {batch_size}");
    let preview = delete(&cli, "t0", "owner = 1", &format!("{flags} --dry-run")).exits(0).json();
    let receipt = delete(&cli, "t0", "owner = 1", &format!("{flags} --yes")).exits(0).json();

    let twin = Db::new(&schema.sql(Side::Twin { follows: true }));
    // Deferred, because PostgreSQL checks all keys of a row that it nulls twice, even those it has yet to get to.
    twin.run("SET CONSTRAINTS ALL DEFERRED; DELETE FROM t0 WHERE owner = 1");
    for table in schema.names() {
        let query = format!("SELECT * FROM {table} ORDER BY id");
        assert_eq!(ours.rows(&query), twin.rows(&query), "seed {seed}, table {table}");
    }
    let lines = receipt["tables"].as_array().unwrap();
    let receipted: i64 = lines.iter().map(|line| line["deleted"].as_i64().unwrap()).sum();
    assert_eq!(receipted, before - count(), "seed {seed}, the receipt");
    assert_eq!(preview["deleted"], receipted, "seed {seed}, the preview, of\n{}", schema.sql(Side::Ours));
    let largest = largest_transaction_with_no_cycle(&ours, &schema);
    assert!(largest <= batch_size, "seed {seed}: {largest} rows in batches of {batch_size}");
}

#[test]
fn the_end_state_equals_that_of_the_native_cascade() {
    seeds(16).for_each(agrees_with_postgres);
}
