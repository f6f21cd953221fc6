//! `orphans`: finding and fixing what no trigger saw.

use serde_json::json;

use crate::support::*;

/// Children 13 and 14 have no parent, and 15 has no key.
fn with_orphans() -> String {
    format!("{CHILDREN} INSERT INTO children VALUES (13, 8), (14, 9), (15, NULL);")
}

#[test]
fn orphans_are_counted_sampled_and_fixed_and_null_keys_are_none() {
    for family in Family::both(PARENTS, &with_orphans(), LINK) {
        let found = family.run("orphans --json").exits(3).json();
        let link = &found["links"][0];
        assert_eq!((&link["children"], &link["orphans"]), (&json!(14), &json!(2)), "{found:#}");
        family.run("orphans children").exits(3).says(&[RULE, "8; 9", "2 orphans"]);
        assert_ne!(family.run("orphans --fix").says(&["--yes"]).code, Some(0));
        assert_eq!(family.child.count("children"), 15);

        assert_eq!(family.ok("orphans --fix --yes --json").json()["rows"], 2);
        assert_eq!(family.census(), "1:4 2:4 3:4 null:1");
        family.ok("orphans");
        family.drain();
        family.assert_idle();
    }
}

#[test]
fn a_fix_accounts_for_the_orphans_that_pending_deletes_take() {
    for family in Family::both(PARENTS, &with_orphans(), LINK) {
        family.parent.run("DELETE FROM parents WHERE id = 1");
        let fixed = family.ok("orphans --fix --yes --json").json();
        assert_eq!(fixed["rows"].as_i64().unwrap() + fixed["cleared_meanwhile"].as_i64().unwrap(), 6, "{fixed:#}");
        assert_eq!(family.census(), "2:4 3:4 null:1");
    }
}

#[test]
fn a_fix_of_two_links_reports_both_and_their_shared_orphan_once() {
    let db = Db::new(
        "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1); CREATE TABLE mail (sender int, reader int);
         INSERT INTO mail VALUES (2, 1), (1, 2), (2, 2), (1, 1), (1, 1), (1, 1)",
    );
    let link = |column| format!("{{table: users, column: {column}, on_delete: async_delete}}");
    let cli = Cli::new(&db, &format!("loose_foreign_keys: {{mail: [{}, {}]}}", link("sender"), link("reader")));
    cli.ok("install");
    cli.ok("orphans --fix --yes").says(&["changed 3 rows", "1 other orphan needed no change"]);
    let history = cli.ok("history --json").json();
    assert_mentions(&history["runs"][0]["definition"].to_string(), &["where sender is gone", "where reader is gone"]);
}

#[test]
fn a_fix_names_the_hold_that_keeps_an_orphan() {
    let db = Db::new(&format!("{PARENTS} {}", with_orphans()));
    let cli = Cli::new(&db, &format!("{LINK}\nprotect: {{case: {{table: children, where: id = 13}}}}"));
    cli.ok("install");
    cli.run("orphans --fix --yes").exits(3).says(&["1 orphan left: rows of children are under the legal hold case"]);
}

#[test]
fn it_searches_before_install_and_fixes_only_after() {
    let db = Db::new(&format!("{PARENTS} {}", with_orphans()));
    let cli = Cli::new(&db, LINK);
    cli.run("orphans").exits(3);
    cli.run("orphans --fix --yes").exits(2).says(&["install"]);
    cli.run("orphans childern").exits(2).says(&["children"]);
    assert_eq!(db.count("children"), 15);
}

#[test]
fn a_fix_that_looks_like_a_wrong_config_takes_force() {
    for (keep, objection, census) in [("id = 1", "more than half", "1:4"), ("false", "empty", "")] {
        let parents = format!("{PARENTS} DELETE FROM parents WHERE NOT ({keep});");
        for family in Family::both(&parents, CHILDREN, LINK) {
            family.run("orphans --fix --yes").exits(1).says(&[objection, "--force"]);
            assert_eq!(family.child.count("children"), 12);
            family.ok("orphans --fix --yes --force");
            assert_eq!(family.census(), census);
        }
    }
}

#[test]
fn only_a_clean_search_closes_a_gap() {
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        family.parent.run("TRUNCATE parents; INSERT INTO parents VALUES (1), (2)");
        family.run("orphans").exits(3);
        family.assert_unhealthy(&["TRUNCATE"]);
        family.ok("orphans --fix --yes");
        family.drain();
        family.assert_idle();
        family.parent.run("TRUNCATE parents");
        family.assert_unhealthy(&["TRUNCATE"]);
    }
}

#[test]
fn conditions_and_applied_actions_are_respected() {
    let children = format!(
        "{CHILDREN} INSERT INTO children VALUES (13, 8, 'a'), (14, 8, 'b'); UPDATE children SET note = 'a' WHERE id < 13"
    );
    let config = link("on_delete: async_nullify, conditions: [{column: note, value: a}]");
    let family = Family::apart(PARENTS, &children, &config);
    family.ok("orphans --fix --yes");
    assert_eq!(family.child.text("SELECT id, parent_id FROM children WHERE id > 12 ORDER BY 1"), "13:null 14:8");

    let config = link("on_delete: update_column_to, target_column: note, target_value: gone");
    let family = Family::apart(PARENTS, &with_orphans(), &config);
    family.ok("orphans --fix --yes");
    assert_eq!(family.child.ids("children WHERE note = 'gone'"), "13 14");
}

#[test]
fn awkward_composite_keys_stay_apart() {
    let parents = r#"CREATE TABLE parents (a text, b text, PRIMARY KEY (a, b));
        INSERT INTO parents VALUES ('a,b', 'c'), ('NULL', ''), ('"', '\')"#;
    let children = r#"CREATE TABLE children (id int, a text, b text);
        INSERT INTO children VALUES (1, 'a,b', 'c'), (2, 'NULL', ''), (3, '"', '\'), (4, 'a', 'b,c'), (5, '', 'NULL'), (6, 'x', NULL)"#;
    for family in Family::both(parents, children, &LINK.replace("parent_id", "[a, b]")) {
        assert_eq!(family.ok("orphans --fix --yes --json").json()["rows"], 2);
        assert_eq!(family.child.ids("children"), "1 2 3 6");
    }
}

#[test]
fn every_page_of_every_partition_is_read() {
    let children = "CREATE TABLE children (id int, parent_id bigint, note char(1000)) PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF children FOR VALUES WITH (MODULUS 2, REMAINDER 0) WITH (fillfactor = 10);
        CREATE TABLE odd PARTITION OF children FOR VALUES WITH (MODULUS 2, REMAINDER 1) WITH (fillfactor = 10);
        INSERT INTO children SELECT n, CASE WHEN n % 10 = 0 THEN 3000000000 + n % 7 ELSE 1 END, '' FROM generate_series(1, 2500) n";
    let family = Family::apart(PARENTS, children, LINK);
    assert_eq!(family.run("orphans --json").exits(3).json()["orphans"], 250);
    family.ok("orphans --fix --yes");
    assert_eq!(family.census(), "1:2250");
}

#[test]
fn a_parent_that_cannot_be_seen_is_an_error_and_not_a_count() {
    let family = Family::apart(PARENTS, CHILDREN, LINK);
    family.parent.run("ALTER TABLE parents ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    family.run("orphans --fix --yes --force").exits(2).says(&["row-level security"]);
    family.parent.allow_connections(false);
    family.run("orphans --fix --yes --force").exits(1).says(&["main"]);
    assert_eq!(family.child.count("children"), 12);
}

#[test]
fn a_fix_ends_when_rows_resist_or_the_link_is_paused() {
    let family = Family::together(PARENTS, &with_orphans(), LINK);
    family.ok("pause");
    family.run("orphans --fix --yes").exits(3).says(&["2 orphans left"]);
    family.child.before_delete("children", "IF OLD.id = 13 THEN RAISE 'legal hold'; END IF");
    family.ok("resume");
    family.run("orphans --fix --yes").exits(3).says(&["1 orphan left"]);
    family.assert_unhealthy(&["legal hold"]);
}

#[test]
fn a_fix_leaves_a_recent_delete_its_delay_wherever_its_key_waits() {
    // The link with no delay takes the key out of the inbox, and into a delayed job of the other.
    let children = format!("{} CREATE TABLE others (parent_id int)", with_orphans());
    let config = format!(
        "{}  others: [{{table: parents, column: parent_id, on_delete: async_delete}}]",
        link("on_delete: async_delete, delay: 1h")
    );
    for handed_on in [false, true] {
        let family = Family::apart(PARENTS, &children, &config);
        family.delete_parent(1);
        if handed_on {
            family.drain();
        }
        family.run("orphans --fix --yes").exits(3).says(&["4 orphans left"]);
        assert_eq!(family.census(), "1:4 2:4 3:4 null:1");
    }
}

#[test]
fn more_recent_deletes_than_fit_in_memory_keep_their_delay_too() {
    let parents = format!("{PARENTS} INSERT INTO parents SELECT generate_series(100, 160000)");
    let family = Family::together(&parents, CHILDREN, &format!("{LINK}delay: 1h"));
    family.delete_parent(1);
    family.parent.run("DELETE FROM parents WHERE id >= 100");
    family.run("orphans --fix --yes").exits(3);
    assert_eq!(family.census(), "1:4 2:4 3:4");
}

#[test]
fn a_text_key_that_reads_as_a_live_parent_is_no_orphan() {
    let uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let loose_uuids = [uuid.to_uppercase(), format!("{{{uuid}}}"), uuid.replace('-', "")];
    for (kind, key, spellings) in [("int", "7", ["007", " 7", "+7"].map(String::from)), ("uuid", uuid, loose_uuids)] {
        let parents =
            format!("CREATE TABLE parents AS SELECT '{key}'::{kind} AS id; ALTER TABLE parents ADD PRIMARY KEY (id)");
        let children =
            format!("CREATE TABLE children AS SELECT unnest(ARRAY['{}', 'junk']) AS parent_id", spellings.join("', '"));
        let family = Family::apart(&parents, &children, LINK);
        family.ok("orphans --fix --yes");
        assert_eq!((family.child.count("children"), family.child.count("children WHERE parent_id = 'junk'")), (3, 0));
    }
}

#[test]
fn both_halves_of_a_partitioned_child_are_searched() {
    let children = "CREATE TABLE children (id int, parent_id int) PARTITION BY RANGE (id);
        CREATE TABLE small PARTITION OF children FOR VALUES FROM (0) TO (300);
        CREATE TABLE large PARTITION OF children FOR VALUES FROM (300) TO (4000);
        CREATE TABLE none PARTITION OF children FOR VALUES FROM (-9) TO (0);
        CREATE TABLE rest PARTITION OF children DEFAULT;
        INSERT INTO children SELECT n, n % 4 FROM generate_series(0, 4999) n";
    let found = Family::apart(PARENTS, children, LINK).run("orphans --json").exits(3).json();
    assert_eq!((&found["links"][0]["children"], &found["orphans"]), (&5000.into(), &1250.into()));
}
