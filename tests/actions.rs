//! What a link does to the children of a deleted parent.

use crate::support::*;

#[test]
fn each_action_changes_the_children_of_the_deleted_parent_and_no_others() {
    let update = "on_delete: update_column_to, target_column: note, target_value";
    for (action, expected) in [
        ("on_delete: async_delete".to_owned(), "2:null:4 3:null:4"),
        ("on_delete: async_nullify".to_owned(), "2:null:4 3:null:4 null:null:4"),
        (format!(r#"{update}: "it's $1 \\ '); --""#), r"1:it's $1 \ '); --:4 2:null:4 3:null:4"),
    ] {
        let config = link(&format!("{action}, delete_limit: 3, worker_class: Some::Worker"));
        for family in Family::both(PARENTS, CHILDREN, &config) {
            family.delete_parent(1);
            assert_eq!(family.census(), "1:4 2:4 3:4");
            family.drain();
            let rows = family.child.text("SELECT parent_id, note, count(*) FROM children GROUP BY 1, 2 ORDER BY 1");
            assert_eq!(rows, expected);
            family.assert_idle();
        }
    }
}

#[test]
fn an_update_ends_whatever_the_type_of_its_target() {
    let targets = [
        ("int", "7", "4", "4"),
        ("numeric(4,1)", "0", "1.25", "1.3"),
        ("json", "'[]'", r#"'{"a": 1}'"#, r#"{"a": 1}"#),
        ("boolean", "false", "true", "t"),
        ("char(5)", "'x'", "ab", "ab   "),
        ("timestamp(0)", "now()", "'2020-01-01 10:00:00.6'", "2020-01-01 10:00:01"),
        ("text", "'x'", "null", "null"),
    ];
    let (mut children, mut config) = (String::new(), "loose_foreign_keys:\n".to_owned());
    for (i, (kind, before, value, _)) in targets.iter().enumerate() {
        children += &format!("CREATE TABLE c{i} (p int, t {kind}); INSERT INTO c{i} VALUES (1, NULL), (1, {before});");
        config += &format!(
            "  c{i}: [{{table: parents, column: p, on_delete: update_column_to, target_column: t, target_value: {value}}}]\n"
        );
    }
    let family = Family::together(PARENTS, &children, &config);
    family.delete_parent(1);
    family.drain();
    for (i, (kind, _, _, stored)) in targets.into_iter().enumerate() {
        assert_eq!(family.child.rows(&format!("SELECT t FROM c{i}")), [stored; 2], "{kind}");
    }
    family.assert_idle();
}

#[test]
fn conditions_send_a_polymorphic_column_to_the_right_parent() {
    let db = Db::new(
        "CREATE TABLE projects (id int PRIMARY KEY); INSERT INTO projects VALUES (1), (2);
         CREATE TABLE groups (id int PRIMARY KEY); INSERT INTO groups VALUES (1), (2);
         CREATE TABLE notes (id int, owner_id int, kind text, pinned bool);
         INSERT INTO notes VALUES (1, 1, 'Project', false), (2, 1, 'O''Group', false), (3, 1, NULL, false),
           (4, 2, 'Project', false), (5, 2, 'O''Group', false), (6, 2, 'O''Group', true)",
    );
    let cli = Cli::new(
        &db,
        "loose_foreign_keys:
          notes:
            - {table: projects, column: owner_id, on_delete: async_delete, conditions: [{column: kind, value: Project}]}
            - table: groups
              column: owner_id
              on_delete: async_delete
              conditions: [{column: kind, value: O'Group}, {column: pinned, value: false}]",
    );
    cli.ok("install");
    db.run("DELETE FROM projects WHERE id = 1; DELETE FROM groups WHERE id = 2");
    cli.drain();
    assert_eq!(db.ids("notes"), "2 3 4 6");
}

#[test]
fn links_can_reference_different_unique_columns_of_one_parent() {
    let parents = "CREATE TABLE parents (id int PRIMARY KEY, code int UNIQUE);
        INSERT INTO parents VALUES (1, 2), (2, 1), (3, NULL)";
    let children =
        format!("{CHILDREN} CREATE TABLE coded (id int, code int); INSERT INTO coded VALUES (1, 1), (2, 2), (3, NULL)");
    let config =
        format!("{LINK}  coded: [{{table: parents, column: code, references: code, on_delete: async_delete}}]");
    for family in Family::both(parents, &children, &config) {
        family.parent.run("DELETE FROM parents WHERE id IN (1, 3)");
        family.drain();
        assert_eq!((family.census(), family.child.ids("coded")), ("2:4".into(), "1 3".into()));
    }
}

#[test]
fn a_child_needs_no_key_and_may_hold_identical_rows() {
    let children = "CREATE TABLE children (parent_id int); INSERT INTO children VALUES (1), (1), (2), (2), (NULL)";
    let family = Family::apart(PARENTS, children, LINK);
    family.delete_parent(1);
    family.drain();
    assert_eq!(family.census(), "2:2 null:1");
}

#[test]
fn one_run_follows_a_chain_back_and_forth_between_databases() {
    let toys = "CREATE TABLE toys (id int, child_id int); INSERT INTO toys VALUES (1, 1), (2, 4), (3, 5)";
    let config = format!("{LINK}  toys: [{{table: children, column: child_id, on_delete: async_delete}}]");
    for family in Family::both(&format!("{PARENTS} {toys}"), CHILDREN, &config) {
        family.delete_parent(1);
        family.drain();
        assert_eq!(family.parent.ids("toys"), "3");
        family.assert_idle();
    }
}

#[test]
fn a_self_reference_is_followed_to_the_leaves() {
    let db = Db::new(
        "CREATE TABLE nodes (id int PRIMARY KEY, up int); INSERT INTO nodes SELECT n, n / 2 FROM generate_series(1, 31) n",
    );
    let cli = Cli::new(&db, "loose_foreign_keys: {nodes: [{table: nodes, column: up, on_delete: async_delete}]}");
    cli.ok("install");
    db.run("DELETE FROM nodes WHERE id IN (2, 6)");
    cli.drain();
    assert_eq!(db.ids("nodes"), "1 3 7 14 15 28 29 30 31");
}

#[test]
fn a_cycle_of_links_ends() {
    let parents =
        "CREATE TABLE parents (id int PRIMARY KEY, pet int); INSERT INTO parents VALUES (1, 5), (2, 1), (3, 9)";
    let config = format!("{LINK}  parents: [{{table: children, column: pet, on_delete: async_delete}}]");
    for family in Family::both(parents, CHILDREN, &config) {
        family.delete_parent(1);
        family.drain();
        assert_eq!((family.parent.ids("parents"), family.census()), ("3".into(), "3:4".into()));
        family.assert_idle();
    }
}

#[test]
fn a_delay_leaves_time_to_put_a_parent_back() {
    for delayed in [format!("{LINK}delay: 1h"), link("on_delete: async_delete, delay: 1h")] {
        let family = Family::apart(PARENTS, CHILDREN, &delayed);
        family.parent.run("DELETE FROM parents WHERE id < 3");
        family.drain();
        assert_eq!(family.census(), "1:4 2:4 3:4");
        assert!(!family.is_idle());

        family.parent.run("INSERT INTO parents VALUES (1)");
        family.configure(LINK);
        family.drain();
        assert_eq!(family.census(), "1:4 3:4");
    }
}

#[test]
fn a_links_own_delay_overrides_the_general_one() {
    let config = format!("{}delay: 1h", link("on_delete: async_delete, delay: 0s"));
    let family = Family::together(PARENTS, CHILDREN, &config);
    family.delete_parent(1);
    family.drain();
    assert_eq!(family.census(), "2:4 3:4");
}

#[test]
fn a_tracked_table_keeps_its_deletes_for_a_link_that_comes_later() {
    for family in Family::both(PARENTS, CHILDREN, "track: [parents]") {
        family.delete_parent(1);
        family.drain();
        family.configure(LINK);
        family.ok("install");
        family.drain();
        assert_eq!(family.census(), "2:4 3:4");
    }
}

#[test]
fn an_archive_that_would_round_a_value_is_refused() {
    let db = Db::new("CREATE TABLE sales (amount numeric(10, 2), at timestamptz); CREATE TABLE past (LIKE sales)");
    let cli = Cli::new(&db, "purges: {old: {table: sales, where: 'true', archive_to: past}}");
    let narrow =
        ["amount TYPE numeric(12, 1)", "amount TYPE int", "amount TYPE real", "at TYPE date", "at TYPE timestamptz(0)"];
    for change in narrow {
        db.run(&format!("ALTER TABLE past ALTER {change}"));
        let refusal = cli.run("check").exits(2).text();
        db.run(&refusal[refusal.find("ALTER TABLE").unwrap()..=refusal.find(';').unwrap()]);
        cli.ok("check");
    }
    db.run("ALTER TABLE past ALTER amount TYPE numeric, ALTER at TYPE timestamptz(6)");
    cli.ok("check");
    db.run("CREATE DOMAIN cents AS numeric(12, 2)");
    for (ours, theirs, code) in [
        ("numeric(12, 4)", "cents", 2),
        ("numeric(5, 1)", "cents", 0),
        ("numeric", "money", 2),
        ("numeric[]", "int[]", 2),
        ("numeric[]", "cents[]", 2),
        ("int[]", "bigint[]", 0),
        ("interval", "interval day", 2),
        ("float8", "numeric", 2),
    ] {
        db.run(&format!(
            "ALTER TABLE sales DROP amount, ADD amount {ours}; ALTER TABLE past DROP amount, ADD amount {theirs}"
        ));
        cli.run("check").exits(code);
    }
}
