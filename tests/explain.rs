//! `explain` shows the engine's statements and plans, and changes nothing.

use serde_json::Value;

use crate::support::{CHILDREN, Cli, Db, Family, LINK, PARENTS, assert_mentions, link};

fn statements(cli: &Cli, arguments: &str) -> Vec<Value> {
    let report = cli.ok(&format!("explain --json {arguments}")).json();
    let rules = report["rules"].as_array().unwrap();
    rules.iter().flat_map(|rule| rule["statements"].as_array().unwrap().clone()).collect()
}

fn plan(statement: &Value) -> &str {
    statement["plan"].as_str().unwrap()
}

#[test]
fn the_statements_of_each_kind_of_rule() {
    let db = Db::new(&format!(
        "{PARENTS}; {CHILDREN}; CREATE TABLE archive (id int);
         CREATE TABLE pairs (a int, b text, PRIMARY KEY (a, b));
         CREATE TABLE pair_notes (a int, b text, kind text); CREATE INDEX ON pair_notes (a, b)"
    ));
    let config = "  pair_notes: [{table: pairs, column: [a, b], on_delete: async_nullify, conditions: [{column: kind, value: x}]}]
purges:
  archived: {table: children, where: id < 3 OR note = 'old', archive_to: archive}
  marked: {table: children, where: note IS NULL, set: {note: gone}}";
    let cli = Cli::new(&db, &format!("{LINK}{config}"));
    let describe = |statement: &Value| format!("-- {}\n{}", statement["purpose"], statement["sql"].as_str().unwrap());
    let mut text = statements(&cli, "--analyze").iter().map(describe).collect::<Vec<_>>().join("\n\n");
    for table in ["children", "pair_notes"] {
        text = text.replace(&db.text(&format!("SELECT '{table}'::regclass::oid")), "<oid>");
    }
    insta::assert_snapshot!(text);
}

#[test]
fn analyze_runs_every_statement_and_rolls_it_back() {
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        family.child.run("CREATE SEQUENCE fired");
        family.child.before_delete("children", "PERFORM nextval('fired')");
        assert!(statements(&family, "").iter().all(|statement| !plan(statement).contains("actual")));
        assert_eq!(family.child.text("SELECT is_called FROM fired"), "f");

        let found = statements(&family, "children --analyze");
        assert_eq!(found.len(), 4);
        found.iter().for_each(|statement| assert_mentions(plan(statement), &["actual", "Buffers"]));
        assert_mentions(plan(&found[0]), &["Insert on batches"]);
        assert_eq!(found[2]["database"], "main");
        assert_eq!(family.child.number("SELECT last_value FROM fired"), 12);
        assert_eq!(family.census(), "1:4 2:4 3:4");
        assert_eq!(family.child.count("pgsweep.jobs") + family.child.count("pgsweep.batches"), 0);
    }
}

#[test]
fn it_works_before_install_and_installs_nothing() {
    let db = Db::new(&format!("{PARENTS}; {CHILDREN}"));
    let cli = Cli::new(&db, &link("on_delete: async_nullify"));
    cli.ok("explain --analyze").says(&["not installed", "INSERT INTO pgsweep.batches", "Update on children", "actual"]);
    assert_eq!(db.count("pg_namespace WHERE nspname = 'pgsweep'") + db.count("children WHERE parent_id IS NULL"), 0);
}

#[test]
fn a_sequential_scan_is_flagged_only_on_a_large_table() {
    let family = Family::together(PARENTS, "CREATE TABLE children (id int, parent_id int)", LINK);
    let is_flagged = || family.ok("explain").stdout.contains("sequential scan on children");
    assert!(!is_flagged());
    family.add_children("n", 60_000);
    family.child.run("ANALYZE children");
    assert!(is_flagged());
    assert_mentions(&statements(&family, "")[0]["warnings"].to_string(), &["sequential scan on children"]);
    family.child.run("CREATE INDEX ON children (parent_id)");
    assert!(!is_flagged());
    let found = statements(&family, "--analyze");
    assert_mentions(plan(&found[0]), &["children_parent_id_idx", "'{...}'"]);
    assert_mentions(plan(&found[3]), &["Tid Scan", "rows=1000"]);
}

#[test]
fn a_purge_is_sampled_from_the_partition_that_has_its_rows() {
    let db = Db::new(
        "CREATE TABLE logs (at date) PARTITION BY RANGE (at);
         CREATE TABLE logs_new PARTITION OF logs DEFAULT;
         CREATE TABLE logs_old PARTITION OF logs FOR VALUES FROM (MINVALUE) TO ('2001-01-01');
         INSERT INTO logs SELECT current_date FROM generate_series(1, 1000); INSERT INTO logs VALUES ('2000-01-01')",
    );
    let cli = Cli::new(&db, "purges: {old: {table: logs, older_than: {column: at, age: 90d}}}");
    cli.ok("explain old --analyze").says(&["DELETE FROM ONLY \"public\".\"logs_old\"", "Delete on logs_old"]);
    assert_eq!(db.count("logs"), 1001);
}

#[test]
fn a_batch_that_fails_still_gets_its_plan() {
    let family = Family::usual();
    family.child.before_delete("children", "RAISE 'not today'");
    let change = statements(&family, "--analyze").pop().unwrap();
    assert_eq!(change["analyzed"], false);
    assert_mentions(&change.to_string(), &["not today", "Delete on children"]);
}

#[test]
fn markdown_keeps_a_users_text_as_text() {
    let db = Db::new(CHILDREN);
    let cli = Cli::new(&db, "purges: {'<b>': {table: children, where: \"note = '```'\"}}");
    cli.ok("explain --markdown").says(&["## \\<b\\> (table children", "\n````sql\n", "\n````\n"]);
}

#[test]
fn an_unknown_or_broken_rule_is_refused_and_spoils_no_other() {
    let db = Db::new(&format!("{PARENTS}; {CHILDREN}"));
    let cli = Cli::new(&db, &format!("{LINK}purges: {{broken: {{table: children, where: nope}}}}"));
    cli.run("explain childern").exits(2).says(&["did you mean `children`"]);
    cli.run("explain broken").exits(2).says(&["nope"]);
    cli.ok("explain children.parent_id");
}
