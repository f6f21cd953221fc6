//! `check`, and the same checks in `install`.

use crate::support::*;

/// The messages of one severity.
fn findings(cli: &Cli, code: i32, severity: &str) -> String {
    let report = cli.run("check --json").exits(code).json();
    let found = report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] == severity);
    found.map(|finding| finding["message"].as_str().unwrap()).collect::<Vec<_>>().join("\n")
}

fn usual(change: &str) -> Db {
    Db::new(&format!("{PARENTS} {CHILDREN} {change}"))
}

#[track_caller]
fn refused(db: &Db, config: &str, words: &[&str]) {
    let cli = Cli::new(db, config);
    assert_mentions(&findings(&cli, 2, "error"), words);
    cli.run("install").exits(2).says(words);
    assert_eq!(db.count("pg_namespace WHERE nspname = 'pgsweep'"), 0);
}

#[test]
fn a_sound_config_passes_and_check_changes_nothing() {
    let db = usual("");
    let cli = Cli::new(&db, LINK);
    assert_eq!(findings(&cli, 0, "error"), "");
    assert_eq!(db.count("pg_namespace WHERE nspname = 'pgsweep'"), 0);
    cli.ok("install");
    assert_eq!(cli.ok("check --json").json()["findings"], serde_json::json!([]));
}

#[test]
fn a_name_or_value_that_the_schema_lacks_is_an_error() {
    let db = usual("");
    let update = "on_delete: update_column_to, target_column";
    let cases: [(String, &[&str]); 10] = [
        (LINK.replace("parents", "parnets"), &["parnets", "parents"]),
        (LINK.replace("children", "Children"), &["Children", "children"]),
        (LINK.replace("parent_id", "parentid"), &["parentid", "parent_id"]),
        (LINK.replace("parent_id", "[id, parent_id]"), &["column"]),
        (link("on_delete: async_delete, references: uid"), &["uid"]),
        (link("on_delete: async_delete, conditions: [{column: nite, value: x}]"), &["nite", "note"]),
        (link("on_delete: async_delete, conditions: [{column: id, value: seven}]"), &["seven"]),
        (link(&format!("{update}: state, target_value: 1")), &["state"]),
        (link(&format!("{update}: parent_id, target_value: gone")), &["gone"]),
        ("track: [parnets]".into(), &["parnets"]),
    ];
    for (config, words) in cases {
        refused(&db, &config, words);
    }
}

#[test]
fn a_schema_that_cannot_carry_the_link_is_an_error() {
    let keyless = "ALTER TABLE parents DROP CONSTRAINT parents_pkey;";
    let (nullify, by_id) = (link("on_delete: async_nullify"), link("on_delete: async_delete, references: id"));
    let domain = "CREATE DOMAIN required AS int NOT NULL; ALTER TABLE children ALTER parent_id TYPE required";
    let cases: [(&str, &str, &[&str]); 10] = [
        ("ALTER TABLE children ALTER parent_id TYPE uuid USING NULL", LINK, &["uuid", "integer"]),
        ("ALTER TABLE children ALTER parent_id SET NOT NULL", &nullify, &["parent_id", "NULL"]),
        (domain, &nullify, &["parent_id"]),
        (keyless, LINK, &["parents", "primary key"]),
        (keyless, &by_id, &["unique"]),
        (&format!("{keyless} CREATE UNIQUE INDEX ON parents (id) WHERE id > 1"), &by_id, &["unique"]),
        ("ALTER TABLE parents ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", LINK, &["row-level security"]),
        ("ALTER TABLE children ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", LINK, &["row-level security"]),
        ("ALTER TABLE children RENAME TO c; CREATE VIEW children AS TABLE c", LINK, &["view"]),
        ("ALTER TABLE parents RENAME TO p; CREATE VIEW parents AS TABLE p", &by_id, &["view"]),
    ];
    for (change, config, words) in cases {
        refused(&usual(change), config, words);
    }
}

#[test]
fn a_foreign_table_is_an_error_even_as_a_partition() {
    for children in [
        "CREATE FOREIGN TABLE children (parent_id int) SERVER nowhere",
        "CREATE TABLE children (parent_id int) PARTITION BY LIST (parent_id);
         CREATE FOREIGN TABLE far PARTITION OF children DEFAULT SERVER nowhere",
    ] {
        let db = Db::new(PARENTS);
        db.admin().run(
            "CREATE FOREIGN DATA WRAPPER inert; CREATE SERVER nowhere FOREIGN DATA WRAPPER inert;
             GRANT USAGE ON FOREIGN SERVER nowhere TO owner",
        );
        db.run(children);
        refused(&db, LINK, &["foreign table"]);
    }
}

#[test]
fn a_missing_privilege_is_an_error_that_names_it() {
    let db = Db::new(&format!(
        "{PARENTS} CREATE TABLE children (parent_id int) PARTITION BY LIST (parent_id);
         CREATE TABLE leaf PARTITION OF children DEFAULT"
    ));
    for (privilege, table, action) in [
        ("SELECT", "parents", "async_delete"),
        ("DELETE", "leaf", "async_delete"),
        ("SELECT", "leaf", "async_delete"),
        ("UPDATE", "leaf", "async_nullify"),
    ] {
        db.run(&format!("GRANT ALL ON parents, children, leaf TO sweeper; REVOKE {privilege} ON {table} FROM sweeper"));
        let cli = Cli::new(&db.as_role("sweeper"), &link(&format!("on_delete: {action}")));
        assert_mentions(&findings(&cli, 2, "error"), &[privilege, table]);
    }
}

#[test]
fn row_level_security_that_does_not_apply_to_the_role_is_no_error() {
    let family = Family::together(PARENTS, &format!("{CHILDREN} ALTER TABLE children ENABLE ROW LEVEL SECURITY"), LINK);
    family.delete_parent(1);
    family.drain();
    assert_eq!(family.census(), "2:4 3:4");
}

#[test]
fn a_real_key_in_the_way_is_a_warning() {
    for change in [
        "ALTER TABLE children ADD CONSTRAINT in_the_way FOREIGN KEY (parent_id) REFERENCES parents",
        "CREATE TABLE toys (child_id int CONSTRAINT in_the_way REFERENCES children)",
    ] {
        let db = usual(change);
        let cli = Cli::new(&db, LINK);
        assert_mentions(&findings(&cli, 0, "warning"), &["in_the_way"]);
        cli.ok("install");
    }
}

#[test]
fn a_missing_index_is_a_warning_whose_statement_cures_it() {
    for useless in
        ["", "CREATE INDEX ON children (parent_id) WHERE id > 5", "CREATE INDEX ON children (note, parent_id)"]
    {
        let db = usual(&format!("DROP INDEX children_parent_id_idx; {useless}"));
        let cli = Cli::new(&db, LINK);
        cli.ok("check").says(&["CREATE INDEX CONCURRENTLY"]);
        let warning = findings(&cli, 0, "warning");
        let statement = &warning[warning.find("CREATE INDEX").unwrap()..];
        db.run(&statement[..=statement.find(')').unwrap()]);
        assert!(!findings(&cli, 0, "warning").contains("INDEX"));
    }
}

#[test]
fn a_database_whose_sessions_skip_triggers_is_a_warning() {
    let db = usual("");
    let cli = Cli::new(&db, LINK);
    db.admin().run(&format!("ALTER DATABASE {} SET session_replication_role = replica", db.name()));
    assert_mentions(&findings(&cli, 0, "warning"), &["replica"]);
}

#[test]
fn a_parent_fed_by_a_subscription_is_a_warning() {
    let cluster = Cluster::start(&[("wal_level", "logical"), ("max_logical_replication_workers", "0")]);
    let (publisher, db) = (cluster.database(PARENTS), cluster.database(&format!("{PARENTS} {CHILDREN}")));
    publisher.run("CREATE PUBLICATION feed FOR TABLE parents");
    let source = cluster.server().url(publisher.name());
    db.admin().run(&format!(
        "CREATE SUBSCRIPTION feed CONNECTION '{source}' PUBLICATION feed
         WITH (create_slot = false, enabled = false, slot_name = NONE)"
    ));
    assert_mentions(&findings(&Cli::new(&db, LINK), 0, "warning"), &["parents", "logical replication"]);
}

#[test]
fn a_name_in_two_databases_needs_tables_to_settle_it() {
    let (main, ci) = (usual(""), Db::new(CHILDREN));
    let cli = Cli::across(&[("main", &main), ("ci", &ci)], LINK);
    assert_mentions(&findings(&cli, 2, "error"), &["children", "main", "ci", "tables"]);
    cli.configure(&format!(
        "{LINK}databases: {{main: {{url: '{}'}}, ci: {{url: '{}', tables: [child*]}}}}",
        main.url(),
        ci.url()
    ));
    cli.ok("install");
    main.run("DELETE FROM parents");
    cli.drain();
    assert_eq!((main.count("children"), ci.count("children")), (12, 0));
}
