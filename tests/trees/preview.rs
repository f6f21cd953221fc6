use super::{census, delete, tenants};
use crate::support::{Cli, Db};

#[test]
fn without_a_terminal_or_yes_nothing_is_deleted() {
    let (db, cli) = tenants("", "");
    let tree = "tenants: delete 1 row
└─ projects.tenant_id: delete 3 rows (CASCADE)
   └─ issues.project_id: delete 12 rows (CASCADE)
      └─ notes.issue_id: delete 60 rows (CASCADE)
in all: delete 76 rows, update 0";
    delete(&cli, "tenants", "closed", "").exits(2).says(&[tree, "--yes"]);
    delete(&cli, "tenants", "closed", "--dry-run --format mermaid")
        .exits(0)
        .says(&["flowchart TD", "t2 -->|\"issue_id: delete 60 rows (CASCADE)\"| t3"]);
    assert_eq!(delete(&cli, "tenants", "closed", "--dry-run --json").json()["edges"][1]["rows"], 12);
    assert_eq!((census(&db), db.count("pg_namespace WHERE nspname = 'pgsweep'")), ([2, 6, 24, 120], 0));
}

#[test]
fn it_warns_of_missing_indexes_shared_rows_and_survivors() {
    let (_db, cli) = tenants(
        "CREATE TABLE payments (tenant_id int, issue_id int, paid bool) PARTITION BY LIST (paid);
         CREATE TABLE paid PARTITION OF payments (FOREIGN KEY (tenant_id) REFERENCES tenants ON DELETE CASCADE,
           FOREIGN KEY (issue_id) REFERENCES issues ON DELETE CASCADE) FOR VALUES IN (true);
         CREATE TABLE unpaid PARTITION OF payments FOR VALUES IN (false);
         INSERT INTO payments VALUES (1, 0, true), (2, 0, true), (2, 20, true)",
        "",
    );
    let warnings = delete(&cli, "tenants", "closed", "--dry-run --json").exits(0).json()["warnings"].to_string();
    let expected = [
        "no index on paid.tenant_id",
        "1 of the doomed rows of paid also belong, by paid.tenant_id",
        "no key is on payments.tenant_id",
    ];
    crate::support::assert_mentions(&warnings, &expected);
    assert!(!warnings.contains("by paid.issue_id") && !warnings.contains("projects"), "{warnings}");
}

#[test]
fn edges_with_no_rows_and_missing_indexes_are_folded() {
    let unused = |n| format!("CREATE TABLE unused{n} (tenant_id int REFERENCES tenants);");
    let (_db, cli) = tenants(&(1..=5).map(unused).collect::<String>(), "");
    let folded = delete(&cli, "tenants", "closed", "--dry-run").exits(0).text();
    assert!(folded.starts_with("TABLE     DELETED  UPDATED\nissues         12        0\n"), "{folded}");
    crate::support::assert_mentions(&folded, &["and 5 edges with no rows", "and 2 more, so deletes read"]);
    assert!(!folded.contains("held by") && !folded.contains("CONCURRENTLY"), "{folded}");
    let full = delete(&cli, "tenants", "closed", "--dry-run --full").exits(0).text();
    assert_eq!((full.matches("held by 0 rows").count(), full.matches("CREATE INDEX").count()), (5, 5));
}

#[test]
fn work_follows_edges_and_not_paths() {
    // Each table refers to the two before it, which makes about 10^12 paths.
    let table = |n: i32| {
        let (a, b) = (n - 1, (n - 2).max(0));
        format!("CREATE TABLE t{n} (id int PRIMARY KEY, a int REFERENCES t{a} ON DELETE CASCADE, b int REFERENCES t{b} ON DELETE CASCADE);
                 INSERT INTO t{n} VALUES (1, 1, 1);")
    };
    let db = Db::new(&format!(
        "CREATE TABLE t0 (id int PRIMARY KEY); INSERT INTO t0 VALUES (1); {}",
        (1..=60).map(table).collect::<String>()
    ));
    let cli = Cli::new(&db, "");
    let preview = delete(&cli, "t0", "true", "--dry-run --json").exits(0).json();
    assert_eq!((preview["deleted"].as_i64(), preview["edges"].as_array().unwrap().len()), (Some(61), 120));
    delete(&cli, "t0", "true", "--yes").exits(0);
    assert_eq!(db.count("t60"), 0);
}

#[test]
fn rows_below_a_link_to_their_own_table_are_not_called_shared() {
    let db = Db::new(
        "CREATE TABLE staff (id int PRIMARY KEY, boss int); CREATE INDEX ON staff (boss);
         INSERT INTO staff SELECT n, nullif(n / 2, 0) FROM generate_series(1, 15) n",
    );
    let cli = Cli::new(&db, "loose_foreign_keys: {staff: [{table: staff, column: boss, on_delete: async_delete}]}");
    cli.ok("install");
    let preview = delete(&cli, "staff", "id = 1", "--dry-run").exits(0).says(&["delete 15 rows"]).text();
    assert!(!preview.contains("shared rows"), "{preview}");
}

#[test]
fn a_child_of_a_parent_that_two_shards_have_counts_once() {
    let shard = "CREATE TABLE plans (id int PRIMARY KEY); INSERT INTO plans VALUES (1);
        CREATE TABLE seats AS SELECT 1 AS plan FROM generate_series(1, 5); CREATE TABLE ads AS TABLE seats";
    let (east, west) = (Db::new(shard), Db::new(shard));
    let cli = Cli::across(&[("east", &east), ("west", &west)], "");
    let database = |db: &Db| format!("{{url: '{}', tables: [plans, seats, ads]}}", db.url());
    cli.configure(&format!(
        "databases: {{east: {}, west: {}}}
loose_foreign_keys:
  seats: [{{table: plans, column: plan, on_delete: async_delete}}]
  ads: [{{table: plans, column: plan, on_delete: async_nullify}}]",
        database(&east),
        database(&west)
    ));
    cli.ok("install");
    delete(&cli, "plans", "true", "--dry-run").exits(0).says(&["in all: delete 12 rows, update 10"]);
}
