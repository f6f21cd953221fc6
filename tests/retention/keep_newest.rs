//! `keep_newest`

use super::*;

/// Ties, NULLs in both columns, and groups of many sizes.
const ROWS: &str = "INSERT INTO versions SELECT n, nullif(n % 7 + n % 5, 3), n % 2 = 0, \
    CASE WHEN n % 41 > 0 THEN now() - (n * 37 % 50) * interval '1 day' + interval '12 h' END FROM generate_series(1, 600) n";
const PLAIN: &str = "CREATE TABLE versions (id int PRIMARY KEY, doc int, draft bool, at timestamptz);";
const PARTITIONED: &str =
    "CREATE TABLE versions (id int PRIMARY KEY, doc int, draft bool, at timestamptz) PARTITION BY HASH (id);
    CREATE TABLE even PARTITION OF versions FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE odd PARTITION OF versions FOR VALUES WITH (MODULUS 2, REMAINDER 1);";
const KEEP: &str = "table: versions, keep_newest: {rows: 3, per: [doc], by: at}";

/// What a window function leaves.
fn survivors(db: &Db, per: &str, scope: &str, is_old: &str) -> String {
    db.ids(&format!(
        "versions WHERE id NOT IN (SELECT id FROM (SELECT id, at, row_number() OVER (PARTITION BY {per} ORDER BY at DESC, id DESC) \
         FROM versions WHERE at IS NOT NULL AND {scope}) ranked WHERE row_number > 3 AND {is_old})"
    ))
}

#[test]
fn it_leaves_what_a_window_function_does() {
    let cases = [
        ("[doc]", "", "doc", "true", "true"),
        ("[doc, draft]", ", batch_size: 7", "doc, draft", "true", "true"),
        ("[doc]", ", where: versions.draft", "doc", "draft", "true"),
        ("[doc]", ", older_than: {column: at, age: 10d}", "doc", "true", "at < now() - interval '10 d'"),
    ];
    for schema in [PLAIN, PARTITIONED] {
        for (per, more, columns, scope, is_old) in cases {
            let db = Db::new(&format!("{schema} {ROWS}"));
            let expected = survivors(&db, columns, scope, is_old);
            let cli = installed(&db, &format!("table: versions, keep_newest: {{rows: 3, per: {per}, by: at}}{more}"));
            let counted = cli.ok("purge it --dry-run --json").json()["rows"].clone();
            cli.ok("purge it");
            assert_eq!(db.ids("versions"), expected, "{per}{more}");
            assert_eq!(counted, 600 - db.count("versions"));
        }
    }
}

#[test]
fn rows_that_have_become_the_newest_since_the_crawl_stay() {
    let db = Db::new(&format!(
        "{PLAIN} INSERT INTO versions SELECT n, 1, false, to_timestamp(1e9 + n) FROM generate_series(1, 10) n"
    ));
    let cli = installed(&db, &format!("{KEEP}, every: 1d, batch_size: 2"));
    cli.stage();
    db.run("DELETE FROM versions WHERE id = 10; UPDATE versions SET doc = 2 WHERE id = 9; UPDATE versions SET draft = true WHERE id = 8");
    cli.drain();
    assert_eq!(db.ids("versions"), "6 7 8 9");
    cli.assert_idle();
}

#[test]
fn values_that_stand_for_not_yet_are_not_ranked() {
    let times = "'epoch', '0001-01-01', '-infinity', '1960-01-01', '1961-01-01', '1962-01-01'";
    let floats = "'NaN', 'Infinity', 0, 1, 2, 3";
    let numbers = [("int8", "0, -1, 0, 1, 2, 3"), ("float8", floats), ("numeric", floats)];
    for (kind, values) in [("timestamptz", times), ("date", times)].into_iter().chain(numbers) {
        let db = Db::new(&format!(
            "CREATE TABLE jobs AS SELECT id, at FROM unnest(ARRAY[{values}]::{kind}[]) WITH ORDINALITY listed (at, id)"
        ));
        let cli = installed(&db, "table: jobs, keep_newest: {rows: 2, by: at}");
        assert_eq!(cli.ok("purge it --dry-run --json").json()["rows"], 1, "{kind}");
        cli.ok("purge it");
        assert_eq!(db.ids("jobs"), "1 2 3 5 6", "{kind}");
    }
}

#[test]
fn with_no_key_rows_that_tie_stay_together() {
    let db =
        Db::new("CREATE TABLE scores (id int, points int); INSERT INTO scores VALUES (1, 9), (2, 5), (3, 5), (4, 1)");
    purge(&db, "table: scores, keep_newest: {rows: 2, by: points}");
    assert_eq!(db.ids("scores"), "1 2 3");
}

#[test]
fn many_shares_of_groups_miss_none() {
    let db = Db::new(&format!(
        "{PLAIN} INSERT INTO versions SELECT n, nullif(n % 65000, 0), false, to_timestamp(1e9 + n) FROM generate_series(1, 260000) n;
         CREATE INDEX ON versions (doc, at); ANALYZE"
    ));
    purge(&db, KEEP);
    assert_eq!(db.text("SELECT count(*), min(id) FROM versions"), "195000:65001");
}

#[test]
fn cascades_guards_and_undo_apply() {
    let db = Db::new(&format!(
        "{PLAIN} {ROWS}; CREATE TABLE files (id int PRIMARY KEY REFERENCES versions); INSERT INTO files SELECT id FROM versions"
    ));
    let (before, expected) = (db.contents(), survivors(&db, "doc", "true", "true"));
    let cli = installed(&db, &format!("{KEEP}, follow: all, undo: 1d, guard: {{max_rows: 600}}"));
    let doomed = 600 - expected.split(' ').count();
    cli.ok("purge it --dry-run").says(&[&doomed.to_string(), "files"]);
    cli.run("purge it").exits(3);
    assert_eq!(db.contents(), before);
    cli.ok("purge it --yes");
    assert_eq!(db.ids("files"), expected);
    cli.ok("restore versions --yes");
    assert_eq!(db.contents(), before);
}

#[test]
fn mistakes_are_named() {
    let db = Db::new(&format!("{PLAIN} ALTER TABLE versions ADD body json"));
    let cases = [
        ("keep_newest: 5", "write it as"),
        ("keep_newest: {rows: 0, by: at}", "from 1"),
        ("keep_newest: {rows: 3, per: [doc]}", "`by` is missing"),
        ("keep_newest: {rows: 3, per: [docs], by: at}", "did you mean `doc`"),
        ("keep_newest: {rows: 3, per: [], by: at}", "expected a column"),
        ("keep_newest: {rows: 3, per: [at], by: at}", "in `per` too"),
        ("keep_newest: {rows: 3, per: [doc], by: body}", "can be sorted"),
    ];
    assert_refused(&db, "table: versions", &cases);
    installed(&db, KEEP).ok("explain --analyze").says(&["rank a share of the groups", "WindowAgg"]);
    check(&db, KEEP).exits(0).says(&["CREATE INDEX", r#"("doc", "at")"#]);
}

#[test]
fn neither_a_cascade_nor_a_time_that_stands_for_never_takes_the_newest() {
    let db = Db::new(
        "CREATE TABLE versions (id int PRIMARY KEY, at date, previous int CONSTRAINT chain REFERENCES versions ON DELETE CASCADE);
         INSERT INTO versions VALUES (1, '2020-01-01', NULL), (2, '2021-01-01', 1), (3, '9999-12-31', NULL)",
    );
    let cli = Cli::new(&db, "purges: {it: {table: versions, keep_newest: {rows: 1, by: at}}}");
    cli.run("purge it").exits(2).says(&["by the key chain"]);
    db.run("ALTER TABLE versions DROP CONSTRAINT chain");
    cli.ok("purge it");
    assert_eq!(db.ids("versions"), "2 3");
}

#[test]
fn a_purge_whose_updates_would_make_old_rows_the_newest_is_refused() {
    let db = Db::new(
        "CREATE TABLE versions (id int PRIMARY KEY, at date, body text, previous int);
         INSERT INTO versions VALUES (1, '2020-01-01', 'a', NULL), (2, '2021-01-01', 'b', 1), (3, '2022-01-01', 'c', 2);
         CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN IF NEW.id = 0 THEN END IF; NEW.at = now(); RETURN NEW; END';
         CREATE TRIGGER touch BEFORE UPDATE ON versions FOR EACH ROW EXECUTE FUNCTION touch()",
    );
    let purge = |by: &str, more: &str| {
        Cli::new(&db, &format!("purges: {{it: {{table: versions, keep_newest: {{rows: 1, by: {by}}}{more}}}}}"))
    };
    purge("at", "").ok("check");
    purge("at", ", set: {body: null}").run("purge it").exits(2).says(&["trigger touch changes at"]);
    purge("body", ", set: {body: z}").run("purge it").exits(2).says(&["`set` changes body"]);
    db.run("ALTER TABLE versions ADD FOREIGN KEY (previous) REFERENCES versions ON DELETE SET NULL");
    purge("at", "").run("purge it").exits(2).says(&["trigger touch changes at"]);
    purge("id", "").ok("purge it");
    assert_eq!(db.ids("versions"), "3");
}

#[test]
fn no_link_key_or_trigger_leads_back_to_the_newest_rows() {
    const VERSIONS: &str = "CREATE TABLE versions (id int PRIMARY KEY, doc int, previous int);
        INSERT INTO versions VALUES (1, 1, NULL), (2, 1, 1), (3, 1, 2); CREATE TABLE drafts (id int PRIMARY KEY, version int);";
    let link = |child: &str, parent: &str, column: &str, action: &str| {
        format!("{child}: [{{table: {parent}, column: {column}, on_delete: async_{action}}}]")
    };
    let by_drafts = [link("drafts", "versions", "version", "delete"), link("versions", "drafts", "previous", "delete")];
    let purge = "purges: {it: {table: versions, keep_newest: {rows: 1, per: [doc], by: id}}}";
    for (more, links, cause) in [
        ("", link("versions", "versions", "previous", "delete"), "would take newer ones"),
        ("", by_drafts.join(", "), "would take newer ones"),
        ("", link("versions", "versions", "doc", "nullify"), "changes doc"),
        (
            "ALTER TABLE versions ADD FOREIGN KEY (previous) REFERENCES versions ON DELETE CASCADE",
            String::new(),
            "would take newer ones",
        ),
        (
            "ALTER TABLE versions ADD FOREIGN KEY (doc) REFERENCES versions ON DELETE SET NULL",
            String::new(),
            "changes doc",
        ),
    ] {
        let db = Db::new(&format!("{VERSIONS} {more}"));
        let cli = Cli::new(&db, &format!("{purge}\nloose_foreign_keys: {{{links}}}"));
        cli.run("install").exits(2).says(&[cause]);
        cli.run("purge it").exits(2).says(&[cause]);
    }
    let db = Db::new(VERSIONS);
    db.run(
        "CREATE FUNCTION later() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM versions WHERE previous = OLD.id; RETURN NULL; END';
         CREATE TRIGGER later AFTER DELETE ON versions FOR EACH ROW EXECUTE FUNCTION later()",
    );
    Cli::new(&db, purge).run("purge it").exits(3).says(&["among the newest"]);
    assert_eq!(db.ids("versions"), "1 2 3");
}
