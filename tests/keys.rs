//! Key types, and the names of things.

use crate::support::*;

/// The parent's type and its two keys, then the child's type and its two values. The first parent is deleted,
/// and only the first child may go.
type Case<'a> = (&'a str, [&'a str; 2], &'a str, [&'a str; 2]);

const TYPES: &str = "CREATE TYPE mood AS ENUM ('sad', 'so, so'); CREATE DOMAIN small AS int CHECK (VALUE < 10);
    CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions;";
const UUIDS: [&str; 2] = ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"];

const fn same<'a>(kind: &'a str, keys: [&'a str; 2]) -> Case<'a> {
    (kind, keys, kind, keys)
}

/// Runs every case side by side, with the parents deleted under `settings`.
fn sweep(cases: &[Case<'_>], settings: &str, survivors: &str) {
    let (mut parents, mut children, mut config) = (String::new(), String::new(), "loose_foreign_keys:\n".to_owned());
    let table = |name: String, kind: &str, [first, second]: [&str; 2]| {
        format!(
            "CREATE TABLE {name} (id int, key {kind} PRIMARY KEY);
             INSERT INTO {name} VALUES (1, $k${first}$k$), (2, $k${second}$k$);"
        )
    };
    for (i, &(parent_type, keys, child_type, values)) in cases.iter().enumerate() {
        parents += &table(format!("p{i}"), parent_type, keys);
        children += &table(format!("c{i}"), child_type, values);
        config += &format!("  c{i}: [{{table: p{i}, column: key, on_delete: async_delete}}]\n");
    }
    let parents = format!("{TYPES} {parents}");
    for family in [
        Family::together(&parents, &children, &config),
        Family::apart(&parents, &format!("{TYPES} {children}"), &config),
    ] {
        family.parent.run(settings);
        (0..cases.len()).for_each(|i| family.parent.run(&format!("DELETE FROM p{i} WHERE id = 1")));
        family.drain();
        let wrong = cases.iter().enumerate().filter(|(i, _)| family.child.ids(&format!("c{i}")) != survivors);
        assert_eq!(wrong.map(|(_, case)| *case).collect::<Vec<_>>(), []);
        family.assert_idle();
    }
}

#[test]
fn keys_of_every_usual_type_find_their_children() {
    let cases = [
        same("smallint", ["-32768", "0"]),
        same("bigint", ["9223372036854775807", "9223372036854775806"]),
        same("numeric", ["1.5", "2"]),
        same("uuid", UUIDS),
        same("text", ["a,\"b\" {c} \\ 'd'\n日本", "a"]),
        same("text", ["NULL", "null"]),
        same("text", ["", " "]),
        same("text", ["%", "_"]),
        same("char(3)", ["abc", "a"]),
        same("bytea", ["\\x00ff", "\\x00"]),
        same("date", ["infinity", "2024-01-01"]),
        same("mood", ["so, so", "sad"]),
        same("small", ["1", "2"]),
        same("inet", ["192.0.2.1", "192.0.2.1/24"]),
    ];
    sweep(&cases, "", "2");
}

#[test]
fn the_two_sides_may_differ_in_type() {
    let cases = [
        ("int", ["1", "2"], "bigint", ["1", "4294967297"]),
        ("bigint", ["1", "2"], "smallint", ["1", "2"]),
        ("numeric", ["1.00", "2"], "int", ["1", "2"]),
        ("int", ["1", "2"], "numeric", ["1.0", "1.4"]),
        ("text", ["abc", "ab"], "varchar(3)", ["abc", "ab"]),
        ("bigint", ["7", "8"], "text", ["7", "junk"]),
        ("text", ["7", "junk"], "bigint", ["7", "8"]),
        ("uuid", UUIDS, "text", [UUIDS[0], "junk"]),
        ("text", [UUIDS[0], "junk"], "uuid", UUIDS),
        ("mood", ["sad", "so, so"], "text", ["sad", "glad"]),
        ("extensions.citext", ["Ann", "Bob"], "extensions.citext", ["aNN", "bob"]),
    ];
    sweep(&cases, "", "2");
}

#[test]
fn a_key_that_does_not_fit_the_child_matches_nothing() {
    let cases = [
        ("text", ["abcdef", "x"], "varchar(3)", ["abc", "x"]),
        ("text", ["abc", "x"], "char(1)", ["a", "x"]),
        ("numeric", ["1.5", "9"], "int", ["1", "2"]),
        ("numeric", ["1.25", "9"], "numeric(4,1)", ["1.3", "1.2"]),
        ("bigint", ["4294967297", "9"], "int", ["1", "2147483647"]),
        ("int", ["11", "9"], "small", ["1", "9"]),
        ("text", ["junk", "x"], "uuid", UUIDS),
        ("text", ["007", "x"], "int", ["7", "0"]),
        ("text", ["glad", "x"], "mood", ["sad", "so, so"]),
        ("timestamp", ["2024-01-01 10:00", "2024-01-03"], "date", ["2024-01-01", "2024-01-02"]),
    ];
    sweep(&cases, "", "1 2");
}

#[test]
fn the_deleting_sessions_settings_do_not_change_a_key() {
    let cases = [
        same("date", ["2024-02-03", "2024-03-02"]),
        same("timestamp", ["2024-02-03 10:00:00.123456", "2024-03-02 10:00:00.123456"]),
        same("timestamptz", ["2024-02-03 10:00+00", "2024-02-03 13:30+00"]),
        same("interval", ["-1 day -2 hours", "-1 day +2 hours"]),
        same("float8", ["0.30000000000000004", "0.3"]),
        same("bytea", ["\\x5c00", "\\x5c"]),
        ("date", ["2024-02-03", "2024-03-02"], "text", ["2024-02-03", "03/02/2024"]),
    ];
    let settings = "SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'; SET IntervalStyle = sql_standard;
        SET extra_float_digits = -3; SET bytea_output = escape";
    sweep(&cases, settings, "2");
}

#[test]
fn one_unfit_key_does_not_poison_its_sweep() {
    for (parent_type, unfit, fit, child_type) in
        [("bigint", "3000000000", "1", "int"), ("text", "junk", UUIDS[0], "uuid"), ("text", "日本", "café", "text")]
    {
        let parent = Db::new(&format!(
            "CREATE TABLE parents (id {parent_type} PRIMARY KEY); INSERT INTO parents VALUES ('{unfit}'), ('{fit}')"
        ));
        let children =
            format!("CREATE TABLE children (parent_id {child_type}); INSERT INTO children VALUES ('{fit}'), (NULL)");
        let child = Cluster::shared().database_with("ENCODING LATIN1 LOCALE 'C'", &children);
        let family = Family::install(parent, child, LINK);
        family.parent.run("DELETE FROM parents");
        family.drain();
        assert_eq!(family.census(), "null:1", "{unfit}");
        family.assert_idle();
    }
}

#[test]
fn a_composite_key_matches_as_a_whole() {
    let parents = "CREATE TABLE parents (region text, n int, PRIMARY KEY (region, n));
        INSERT INTO parents VALUES ('a,\"', 1), ('a,\"', 2), ('b', 1), ('b', 2)";
    let children = "CREATE TABLE children (id int, n bigint, region text);
        INSERT INTO children VALUES (1, 1, 'a,\"'), (2, 2, 'a,\"'), (3, 1, 'b'), (4, 2, 'b'), (5, NULL, 'b')";
    for (keys, untouched, nulled) in [
        ("column: [region, n], on_delete: async_delete", "2 3", "5"),
        ("column: [n, region], references: [n, region], on_delete: async_nullify", "2 3", "1 4 5"),
    ] {
        let config = format!("loose_foreign_keys: {{children: [{{table: parents, {keys}}}]}}");
        for family in Family::both(parents, children, &config) {
            family.parent.run("DELETE FROM parents WHERE (region = 'b') = (n = 2)");
            family.drain();
            assert_eq!(family.child.ids("children WHERE n IS NOT NULL"), untouched);
            assert_eq!(family.child.ids("children WHERE n IS NULL"), nulled);
        }
    }
}

#[test]
fn names_may_hold_capitals_spaces_quotes_and_non_ascii() {
    let long = "é".repeat(31);
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let yaml = |name: &str| serde_json::to_string(name).unwrap();
    // The schema, the parent, how the config spells the two, and the column on both sides.
    for (schema, table, spelling, column) in [
        ("My Schema", "Order", "My Schema.Order", "User ID"),
        ("public", "it's \"x\" $$ %s \\; --", "it's \"x\" $$ %s \\; --", "a\"b'c %I $1 $$"),
        ("日本", "a.b", "日本.\"a.b\"", "select"),
        ("public", &long, &long, &long),
    ] {
        let (parent, key) = (format!("{}.{}", quoted(schema), quoted(table)), quoted(column));
        let child = quoted(&format!("Kid's {column:.20}"));
        let parents = format!(
            "CREATE SCHEMA IF NOT EXISTS {}; CREATE TABLE {parent} ({key} int PRIMARY KEY);
             INSERT INTO {parent} VALUES (1), (2)",
            quoted(schema)
        );
        let children = format!("CREATE TABLE {child} (id int, {key} int); INSERT INTO {child} VALUES (1, 1), (2, 2)");
        let (child_name, spelling, column) = (yaml(&child), yaml(spelling), yaml(column));
        let config = format!(
            "loose_foreign_keys:\n  {child_name}: [{{table: {spelling}, column: {column}, on_delete: async_delete}}]"
        );
        let family = Family::together(&parents, &children, &config);
        family.ok("install");
        family.parent.run(&format!("DELETE FROM {parent} WHERE {key} = 1"));
        family.drain();
        assert_eq!(family.child.ids(&child), "2", "{table}");
        family.assert_idle();
        family.ok("uninstall");
    }
}

#[test]
fn tables_of_one_name_in_two_schemas_stay_apart() {
    let config =
        format!("{LINK}  other.children: [{{table: other.parents, column: parent_id, on_delete: async_delete}}]");
    let other = format!("CREATE SCHEMA other; SET search_path = other; {PARENTS} {CHILDREN} RESET search_path");
    let family = Family::together(&format!("{PARENTS} {other}"), CHILDREN, &config);
    family.parent.run("DELETE FROM parents WHERE id = 1; DELETE FROM other.parents WHERE id > 1");
    family.drain();
    assert_eq!((family.census(), family.child.ids("other.children")), ("2:4 3:4".into(), "1 2 3 4".into()));
}

#[test]
fn a_key_from_before_a_change_of_type_is_a_gap_and_holds_up_no_other() {
    for new in ["md5({}::text)::uuid", "date '2020-01-01' + {}"] {
        let (family, to) = (Family::usual(), |column| new.replace("{}", column));
        family.delete_parent(1);
        for (table, column) in [("parents", "id"), ("children", "parent_id")] {
            let kind = family.child.text(&format!("SELECT pg_typeof({})", to("1")));
            family.child.run(&format!("ALTER TABLE {table} ALTER {column} TYPE {kind} USING {}", to(column)));
        }
        family.parent.run(&format!("DELETE FROM parents WHERE id = {}", to("2")));
        family.ok("install");
        family.ok("run --until-idle");
        assert_eq!(family.child.ids("children"), "1 2 3 4 9 10 11 12");
        family.assert_unhealthy(&["changed type"]);
        family.ok("orphans --fix --yes");
        family.drain();
        family.assert_idle();
    }
}
