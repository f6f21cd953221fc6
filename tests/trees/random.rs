//! Random schemas and data must end as PostgreSQL's own cascade leaves them.

use fastrand::Rng;

use super::{delete, largest_transaction};
use crate::support::{Cli, Db};

const ROWS: u32 = 25;
const ACTIONS: [&str; 7] = ["CASCADE", "CASCADE", "CASCADE", "SET NULL", "SET DEFAULT", "NO ACTION", "RESTRICT"];

/// SQL for tables `t0`, `t1`, … whose keys point anywhere. Without `cycles`, no row leads back to itself.
fn schema(rng: &mut Rng, tables: u32, cycles: bool) -> String {
    let (mut create, mut constrain) = (String::new(), String::new());
    for table in 0..tables {
        let partitioned = rng.u8(..4) == 0;
        create += &format!(
            "CREATE TABLE t{table} (id int PRIMARY KEY, code text, a int, b int, b_code text, c text, UNIQUE (id, code))"
        );
        create += &match partitioned {
            true => format!(
                " PARTITION BY RANGE (id); CREATE TABLE t{table}_low PARTITION OF t{table} FOR VALUES FROM (0) TO (12);
                 CREATE TABLE t{table}_high PARTITION OF t{table} DEFAULT;"
            ),
            false => format!("; CREATE UNIQUE INDEX ON t{table} (code);"),
        };
        let parents = [(); 3].map(|()| if cycles { rng.u32(..tables) } else { rng.u32(..=table) });
        for id in 1..=ROWS {
            let [a, b, c] = parents.map(|parent| {
                let last = if parent == table && !cycles { id - 1 } else { ROWS };
                (last > 0 && rng.u8(..3) > 0).then(|| rng.u32(1..=last).min(rng.u32(1..=last)))
            });
            let number = |id: Option<u32>| id.map_or("NULL".into(), |id| id.to_string());
            let code = |id: Option<u32>| id.map_or("NULL".into(), |id| format!("'k, \"{id}'"));
            create += &format!(
                "INSERT INTO t{table} VALUES ({id}, {}, {}, {}, {}, {});",
                code(Some(id)),
                number(a),
                number(b),
                code(b),
                code(c)
            );
        }
        for (parent, (columns, references)) in
            parents.into_iter().zip([("a", "id"), ("b, b_code", "id, code"), ("c", "code")])
        {
            let on = if partitioned && rng.bool() { format!("t{table}_low") } else { format!("t{table}") };
            // Only a table that is not partitioned has `code` unique by itself.
            constrain += &format!(
                "DO $$ BEGIN ALTER TABLE {on} ADD FOREIGN KEY ({columns}) REFERENCES t{parent} ({references}) ON DELETE {} /* timing */;
                 EXCEPTION WHEN invalid_foreign_key THEN NULL; END $$;",
                ACTIONS[rng.usize(..ACTIONS.len())]
            );
            if rng.bool() {
                constrain += &format!("CREATE INDEX ON t{table} ({columns});");
            }
        }
    }
    create + &constrain
}

fn agrees_with_postgres(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let (tables, cycles, batch_size) = (rng.u32(2..6), seed % 2 == 1, rng.i64(3..30));
    let schema = schema(rng, tables, cycles);
    // Deferred, because PostgreSQL checks all keys of a row that it nulls twice, even those it has yet to get to.
    let native = schema
        .replace("NO ACTION", "CASCADE")
        .replace("RESTRICT", "CASCADE")
        .replace("/* timing */", "INITIALLY DEFERRED");
    let (ours, theirs) = (Db::new(&schema), Db::new(&native));
    for table in 0..tables {
        ours.audit(&format!("t{table}"));
        ours.run(&format!(
            "CREATE TRIGGER audit_update AFTER UPDATE ON t{table} FOR EACH ROW EXECUTE FUNCTION audit()"
        ));
    }
    let count = |db: &Db| (0..tables).map(|table| db.count(&format!("t{table}"))).sum::<i64>();
    let (condition, before) = (format!("id % 9 = {}", rng.u32(1..4)), count(&ours));
    let (cli, flags) = (Cli::new(&ours, ""), format!("--follow all --json --batch-size {batch_size}"));
    let preview = delete(&cli, "t0", &condition, &format!("{flags} --dry-run")).exits(0).json();
    let receipt = delete(&cli, "t0", &condition, &format!("{flags} --yes")).exits(0).json();
    theirs.run(&format!("DELETE FROM t0 WHERE {condition}"));

    for table in 0..tables {
        let rows = |db: &Db| db.rows(&format!("SELECT * FROM t{table} ORDER BY id"));
        assert_eq!(rows(&ours), rows(&theirs), "seed {seed}, table t{table}");
    }
    let receipted: i64 =
        receipt["tables"].as_array().unwrap().iter().map(|table| table["deleted"].as_i64().unwrap()).sum();
    assert_eq!(
        (preview["deleted"].as_i64().unwrap(), receipted),
        (before - count(&ours), before - count(&ours)),
        "seed {seed}"
    );
    assert!(cycles || largest_transaction(&ours) <= batch_size, "seed {seed}: {} rows", largest_transaction(&ours));
}

#[test]
fn the_end_state_equals_that_of_the_native_cascade() {
    let seeds = std::env::var("PGSWEEP_SEEDS").map_or(16, |count| count.parse().unwrap());
    (0..seeds).for_each(agrees_with_postgres);
}
