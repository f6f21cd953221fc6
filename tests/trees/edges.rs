use super::{audit_all, census, delete, largest_transaction, tenants};
use crate::support::{Cli, Db};

const INVOICES: &str =
    "CREATE TABLE invoices (id int, tenant_id int REFERENCES tenants); INSERT INTO invoices VALUES (1, 1), (2, 2);";

#[test]
fn a_tenant_goes_in_bounded_transactions_and_leaves_a_receipt() {
    let (db, cli) = tenants("", "");
    audit_all(&db);
    let receipt = delete(&cli, "tenants", "closed", "--yes --json --batch-size 7").exits(0).json();
    assert_eq!(census(&db), [1, 3, 12, 60]);
    assert!(largest_transaction(&db) <= 7);
    let deleted_from = receipt["tables"].as_array().unwrap().iter().filter(|line| line["table"] != "audit");
    let tables = deleted_from.map(|line| format!("{} {}", line["table"], line["deleted"]));
    assert_eq!(tables.collect::<Vec<_>>(), ["\"issues\" 12", "\"notes\" 60", "\"projects\" 3", "\"tenants\" 1"]);
    assert_eq!(receipt["nothing_left"], true);
    cli.assert_idle();
}

#[test]
fn a_key_that_holds_rows_stops_the_command_until_it_is_followed_or_nulled() {
    for (choice, left) in [
        ("--follow invoices.tenant_id", "2:2"),
        ("--follow all", "2:2"),
        ("--nullify invoices.tenant_id", "1:null 2:2"),
    ] {
        let (db, cli) = tenants(INVOICES, "");
        delete(&cli, "tenants", "closed", "--yes").exits(3).says(&["--follow invoices.tenant_id"]);
        assert_eq!((census(&db), db.count("pg_namespace WHERE nspname = 'pgsweep'")), ([2, 6, 24, 120], 0));
        delete(&cli, "tenants", "closed", &format!("--yes {choice}")).exits(0);
        assert_eq!((census(&db), db.text("SELECT * FROM invoices ORDER BY id")), ([1, 3, 12, 60], left.to_owned()));
    }
}

#[test]
fn a_choice_that_cannot_work_is_refused() {
    let (_db, cli) = tenants(&format!("{INVOICES} ALTER TABLE invoices ALTER tenant_id SET NOT NULL"), "");
    for (flags, words) in [
        ("--follow invoice.tenant_id", "did you mean `invoices.tenant_id`"),
        ("--nullify invoices.tenant_id", "cannot be null"),
        ("--nullify projects.tenant_id", "CASCADE"),
    ] {
        delete(&cli, "tenants", "closed", &format!("--yes {flags}")).exits(2).says(&[words]);
    }
    delete(&cli, "tenants", "true) OR (true", "--yes").exits(2).says(&["one boolean expression"]);
}

#[test]
fn set_default_is_done_in_batches() {
    let tasks = "CREATE TABLE tasks (id int, tenant_id int DEFAULT 2 REFERENCES tenants ON DELETE SET DEFAULT);
                 INSERT INTO tasks SELECT generate_series(1, 50), 1";
    let (db, cli) = tenants(tasks, "");
    delete(&cli, "tenants", "closed", "--yes --batch-size 7").exits(0);
    assert_eq!(db.count("tasks WHERE tenant_id = 2"), 50);
    assert!(db.number("SELECT max(count) FROM (SELECT count(*) FROM tasks GROUP BY xmin::text) each") <= 7);
}

#[test]
fn a_default_that_is_the_doomed_row_blocks_instead_of_looping() {
    let tasks = "CREATE TABLE tasks (id int, tenant_id int DEFAULT 1 REFERENCES tenants ON DELETE SET DEFAULT);
                 INSERT INTO tasks SELECT generate_series(1, 50)";
    let (db, cli) = tenants(tasks, "");
    delete(&cli, "tenants", "closed", "--yes --batch-size 7").exits(3).says(&["tasks_tenant_id_fkey"]);
    assert_eq!(db.count("tenants"), 2);
}

#[test]
fn a_long_chain_goes_from_its_far_end() {
    let db = Db::new(
        "CREATE TABLE posts (id int PRIMARY KEY, parent_id int REFERENCES posts ON DELETE CASCADE); CREATE INDEX ON posts (parent_id);
         INSERT INTO posts SELECT n, nullif(n - 1, 0) FROM generate_series(1, 300) n",
    );
    db.audit("posts");
    delete(&Cli::new(&db, ""), "posts", "id = 3", "--yes --batch-size 50").exits(0);
    assert_eq!(db.ids("posts"), "1 2");
    assert!(largest_transaction(&db) <= 50);
}

#[test]
fn only_the_cycle_itself_goes_in_one_statement() {
    let db = Db::new(
        "CREATE TABLE teams (id int PRIMARY KEY, owner_id int NOT NULL);
         CREATE TABLE members (id int PRIMARY KEY, team_id int NOT NULL REFERENCES teams);
         INSERT INTO teams VALUES (1, 50); INSERT INTO members SELECT generate_series(1, 100), 1;
         ALTER TABLE teams ADD FOREIGN KEY (owner_id) REFERENCES members",
    );
    ["teams", "members"].into_iter().for_each(|table| db.audit(table));
    delete(&Cli::new(&db, ""), "teams", "id = 1", "--yes --follow all --batch-size 10").exits(0);
    assert_eq!(db.count("members"), 0);
    assert!(largest_transaction(&db) <= 10);
}

#[test]
fn a_cycle_that_cannot_be_bounded_is_refused_before_any_change() {
    // A binary tree whose rows point both up and down is one cycle, and a shallow one.
    let db = Db::new(
        "CREATE TABLE nodes (id int PRIMARY KEY, up int, down_left int, down_right int);
         INSERT INTO nodes SELECT n, nullif(n / 2, 0), CASE WHEN n <= 50000 THEN n * 2 END, CASE WHEN n <= 50000 THEN n * 2 + 1 END
         FROM generate_series(1, 100001) n;
         ALTER TABLE nodes ADD FOREIGN KEY (up) REFERENCES nodes, ADD FOREIGN KEY (down_left) REFERENCES nodes,
           ADD FOREIGN KEY (down_right) REFERENCES nodes;
         CREATE INDEX ON nodes (up); CREATE INDEX ON nodes (down_left); CREATE INDEX ON nodes (down_right)",
    );
    delete(&Cli::new(&db, ""), "nodes", "id = 1", "--yes --follow all").exits(3).says(&["cycle", "--nullify"]);
    assert_eq!(db.count("nodes"), 100_001);
}

#[test]
fn a_table_with_no_key_is_a_plain_purge() {
    let (db, cli) = tenants("", "");
    delete(&cli, "notes", "id < 50", "--yes").exits(0).says(&["nothing reachable is left"]);
    assert_eq!(census(&db), [2, 6, 24, 70]);
}

#[test]
fn links_are_followed_into_other_databases_and_waited_for() {
    let (main, _) = tenants("", "");
    let ci = Db::new(
        "CREATE TABLE pipelines (id int PRIMARY KEY, project_id int); CREATE TABLE builds (id int, pipeline_id int);
         INSERT INTO pipelines SELECT n, n % 6 FROM generate_series(0, 11) n; INSERT INTO builds SELECT n, n % 12 FROM generate_series(0, 35) n",
    );
    let config = "settle: 1m\nloose_foreign_keys:
  pipelines: [{table: projects, column: project_id, on_delete: async_delete}]
  builds: [{table: pipelines, column: pipeline_id, on_delete: async_delete}]";
    let cli = Cli::across(&[("main", &main), ("ci", &ci)], config);
    delete(&cli, "tenants", "closed", "--yes").exits(3).says(&["pgsweep install"]);
    cli.ok("install");
    delete(&cli, "tenants", "closed", "--yes")
        .exits(0)
        .says(&["builds.pipeline_id: delete 18 rows (link, in ci)", "nothing reachable is left"]);
    assert_eq!((ci.count("pipelines"), ci.count("builds")), (6, 18));
}

#[test]
fn a_key_that_holds_rows_below_a_link_stops_the_delete_before_any_change() {
    let more = "CREATE TABLE pipelines (id int PRIMARY KEY, project_id int); INSERT INTO pipelines VALUES (1, 0);
                CREATE TABLE holds (pipeline_id int REFERENCES pipelines); INSERT INTO holds VALUES (1)";
    let (db, cli) = tenants(
        more,
        "loose_foreign_keys:\n  pipelines: [{table: projects, column: project_id, on_delete: async_delete}]",
    );
    cli.ok("install");
    delete(&cli, "tenants", "closed", "--yes").exits(3).says(&["holds.pipeline_id", "below a link"]);
    assert_eq!(census(&db), [2, 6, 24, 120]);
}
