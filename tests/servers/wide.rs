//! More partitions and indexes than the server's lock table holds.

use super::*;

const LEAVES: i64 = 120;

#[test]
fn no_statement_fills_the_lock_table() {
    allow_more_time();
    let cluster = Cluster::start(&[("max_connections", "15"), ("max_locks_per_transaction", "10")]);
    let db = cluster.database("");
    for (table, key) in [("parents", "PRIMARY KEY (id)"), ("children", "UNIQUE (id, parent_id)")] {
        db.run(&format!("CREATE TABLE {table} (id int, parent_id int, a int, {key}) PARTITION BY LIST (id)"));
        for columns in
            ["parent_id", "a", "a, id", "a DESC", "id DESC", "parent_id, a", "id, a", "a, parent_id", "parent_id DESC"]
        {
            db.run(&format!("CREATE INDEX ON {table} ({columns})"));
        }
        for id in 1..=LEAVES {
            db.run(&format!("CREATE TABLE {table}_{id} PARTITION OF {table} FOR VALUES IN ({id})"));
        }
    }
    for id in 1..=LEAVES {
        db.run(&format!(
            "INSERT INTO parents_{id} VALUES ({id}); INSERT INTO children_{id} SELECT {id}, n FROM generate_series(1, 4) n"
        ));
    }
    let refusal = postgres::Client::connect(&db.url(), postgres::NoTls).unwrap().batch_execute("TABLE children");
    assert_mentions(&format!("{:?}", refusal.unwrap_err()), &["out of shared memory"]);
    let log = || {
        std::fs::read_to_string(cluster.server().directory().join("server.log"))
            .unwrap()
            .matches("out of shared memory")
            .count()
    };
    let refusals = log();

    let cli = Cli::new(&db, LINK);
    cli.ok("install");
    db.run("DELETE FROM parents_1; DELETE FROM parents_2; INSERT INTO parents_2 VALUES (2)");
    cli.ok("status --key parents=1").says(&["120"]);
    cli.drain();
    cli.ok("orphans");
    cli.ok("purge --table children --where parent_id=3");
    cli.ok("delete parents --where id=4 --dry-run").says(&["delete 120 rows"]);
    for id in [1, 60, LEAVES] {
        assert_eq!(db.text(&format!("SELECT parent_id FROM children_{id} ORDER BY 1")), "2 4");
    }
    assert_eq!(cli.total("rows_done"), LEAVES);
    assert_eq!(log(), refusals);
}
