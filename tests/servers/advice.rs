//! `check` finds what would block later, and advises only what works.

use super::*;

fn check(more: &str, config: &str) -> Output {
    let db = Db::new(&format!("{PARENTS} {CHILDREN} {more}"));
    Cli::new(&db, config).run("check")
}

#[test]
fn a_published_table_needs_a_replica_identity_for_what_is_published() {
    let keyless = "ALTER TABLE children DROP CONSTRAINT children_pkey; CREATE PUBLICATION feed FOR TABLE children";
    let nullify = link("on_delete: async_nullify");
    check(keyless, LINK).exits(2).says(&["feed", "replica identity"]);
    check(keyless, &nullify).exits(2).says(&["replica identity"]);
    check(&format!("{keyless} WITH (publish = 'insert, delete')"), &nullify).exits(0);
    check(&format!("{keyless}; ALTER TABLE children REPLICA IDENTITY FULL"), LINK).exits(0);
    check("CREATE PUBLICATION feed FOR TABLE children", LINK).exits(0);
    let partitioned =
        "CREATE TABLE logs (at date) PARTITION BY RANGE (at); CREATE TABLE rest PARTITION OF logs DEFAULT;
                       CREATE PUBLICATION feed FOR TABLE logs";
    check(partitioned, "purges: {p: {table: logs, where: 'true'}}").exits(2).says(&["rest", "replica identity"]);
}

#[test]
fn an_update_or_an_archive_beside_a_do_also_rule_is_an_error() {
    let rule =
        |event| format!("CREATE TABLE old (id int); CREATE RULE echo AS ON {event} TO children DO ALSO NOTIFY x");
    let set = "purges: {p: {table: children, where: 'true', set: {note: x}}}";
    check(&rule("UPDATE"), set).exits(2).says(&["rewrite rule echo"]);
    check(&rule("DELETE"), &link("on_delete: async_delete, archive_to: old")).exits(2).says(&["echo"]);
    check(&rule("DELETE"), set).exits(0);
    check(&rule("DELETE"), LINK).exits(0);
}

#[test]
fn partitions_that_can_never_be_dropped_are_a_warning() {
    let logs = "CREATE TABLE logs (at date PRIMARY KEY, seen date) PARTITION BY RANGE (at);";
    let purge = |column, more| {
        format!(
            "purges: {{p: {{table: logs, older_than: {{column: {column}, age: 1d}}, drop_partitions: true, {more}}}}}"
        )
    };
    check(logs, &purge("at", "")).exits(0).says(&["0 warnings"]);
    check(logs, &purge("seen", "")).exits(0).says(&["never drop", "not partitioned by range"]);
    check(logs, &purge("at", "where: 'true'")).exits(0).says(&["never drop", "`where`"]);
    let referenced = format!("{logs} CREATE TABLE tags (at date REFERENCES logs ON DELETE CASCADE)");
    check(&referenced, &purge("at", "")).exits(0).says(&["never drop", "tags_at_fkey"]);
}

#[test]
fn no_cascade_is_advised_that_could_reach_rows_which_stay() {
    let mutual = "CREATE TABLE pins (id int PRIMARY KEY, child int REFERENCES children); ALTER TABLE children ADD pin int REFERENCES pins";
    for keys in ["ALTER TABLE children ADD previous int REFERENCES children", mutual] {
        let output = check(keys, LINK).exits(0).says(&["can block", "nullify: ["]);
        assert!(!output.text().contains("cascade") && !output.text().contains("follow"), "{output}");
    }
}

#[test]
fn nullify_is_advised_only_for_a_column_that_may_be_null() {
    for (constraint, is_advised) in [("", true), ("NOT NULL", false)] {
        let db = Db::new(&format!(
            "{PARENTS} CREATE TABLE pins (id int {constraint} REFERENCES parents); INSERT INTO pins VALUES (1)"
        ));
        let output = Cli::new(&db, "").ok("delete parents --where true --dry-run").says(&["--follow pins.id"]);
        assert_eq!(output.text().contains("--nullify"), is_advised, "{output}");
    }
}
