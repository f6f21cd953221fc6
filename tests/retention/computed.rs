//! `sql` values, and `settings`

use super::*;

const PEOPLE: &str = "CREATE TABLE people (id int PRIMARY KEY, email text, done bool, seen timestamptz);
    INSERT INTO people VALUES (1, 'a'), (2, 'b'), (3, 'c');";
const TWO: &str = "table: people, where: 'id <= 2'";
const EMAILS: &str = "SELECT email FROM people ORDER BY id";

#[test]
fn a_value_that_never_varies_needs_no_mark() {
    let db = Db::new(PEOPLE);
    let cli = purge(&db, &format!("{TWO}, set: {{email: {{sql: \"'gone-' || people.id\"}}}}"));
    assert_eq!(db.text(EMAILS), "gone-1 gone-2 c");
    assert_eq!(cli.ok("purge it --json").json()["rows"], 0);
}

#[test]
fn no_row_is_hashed_twice_and_undo_brings_it_back() {
    let db = Db::new(PEOPLE);
    let set = "{email: {sql: md5(email)}, seen: {sql: to_timestamp(id)}, done: true}";
    let cli = purge(&db, &format!("{TWO}, undo: 1d, set: {set}"));
    let hashed = db.text("SELECT md5('a') UNION ALL SELECT md5('b') UNION ALL SELECT 'c'");
    assert_eq!(db.text(EMAILS), hashed);
    cli.ok("restore people --where id=2 --yes");
    assert_eq!(db.text("SELECT email FROM people WHERE id = 2"), "b");
    // Another value is pending again, and the mark stands.
    db.run("UPDATE people SET seen = NULL");
    cli.ok("resume");
    cli.ok("purge it");
    assert_eq!((db.text(EMAILS), db.count("people WHERE seen IS NOT NULL")), (hashed, 2));
}

#[test]
fn a_value_that_fails_for_one_row_holds_up_no_other() {
    let db = Db::new(PEOPLE);
    let cli = installed(&db, "table: people, where: 'true', set: {email: {sql: '6 / (id - 2)'}}");
    cli.run("purge it").exits(3).says(&["division by zero"]);
    assert_eq!(db.text(EMAILS), "-6 b 6");
}

#[test]
fn values_that_cannot_work_are_refused() {
    let cases = [
        ("set: {email: {sql: md5(email)}}", "reads a column that is being set"),
        ("set: {email: {sql: gen_random_uuid()}}", "is volatile"),
        ("set: {seen: {sql: now()}}", "depends on the time"),
        ("set: {email: {sql: md5(people::text)}}", "reads the whole row"),
        ("set: {email: {sql: (SELECT md5(x.email) FROM people x WHERE x.id = people.id)}}", "has a subquery"),
        ("set: {email: {sql: (SELECT max(email) || 'x' FROM everyone)}}", "has a subquery"),
        ("set: {email: {sql: (SELECT count(*) FROM people x WHERE x.email > 'a')}}", "has a subquery"),
        ("set: {email: {sql: hashed(id)}}", "calls a function"),
        ("set: {done: {sql: id}}", "does not fit"),
        ("set: {email: {sql: emial}}", "emial"),
        ("set: {email: {sql: '1) WHERE (true'}}", "one expression"),
        ("set: {email: {sql: ''}}", "`sql` is empty"),
        ("set: {email: {sqll: id}}", "{sql: EXPRESSION}"),
    ];
    assert_refused(&Db::new(&format!("{PEOPLE} {READERS}")), TWO, &cases);
}

const READERS: &str = "CREATE VIEW everyone AS TABLE people;
    CREATE FUNCTION email_of(int) RETURNS text LANGUAGE sql STABLE RETURN (SELECT email FROM everyone WHERE id = $1);
    CREATE FUNCTION hashed(int) RETURNS text LANGUAGE plpgsql STABLE AS 'BEGIN RETURN md5(email_of($1)); END';
    CREATE FUNCTION alias(int) RETURNS text LANGUAGE plpgsql STABLE AS 'BEGIN RETURN $1 * 2; END';";

#[test]
fn a_value_that_reads_other_columns_needs_no_mark_and_one_that_reads_its_own_is_applied_once() {
    let db = Db::new(&format!("{PEOPLE} {READERS}"));
    let value = "(SELECT alias(max(x.id + y.id)) FROM people x, people y WHERE x.seen IS NULL)";
    purge(&db, &format!("{TWO}, set: {{email: {{sql: '{value}'}}}}"));
    assert_eq!(db.text(EMAILS), "12 12 c");

    let db = Db::new(&format!("{PEOPLE} {READERS}"));
    purge(&db, &format!("{TWO}, set: {{email: {{sql: hashed(id)}}, done: true}}")).ok("purge it");
    assert_eq!(db.ids("people WHERE email IN (md5('a'), md5('b'))"), "1 2");
}

const COMMENTS: &str = "CREATE TABLE projects (id int PRIMARY KEY); INSERT INTO projects VALUES (1), (2);
    CREATE TABLE types (id serial, model text); INSERT INTO types (model) VALUES ('issue'), ('project');
    CREATE TABLE comments (id int, type int, object int); INSERT INTO comments VALUES (1, 1, 1), (2, 2, 1), (3, 2, 2);";

fn link(query: &str) -> String {
    format!(
        "loose_foreign_keys:\n  comments:\n    - {{table: projects, column: object, on_delete: async_delete, \
         conditions: [{{column: type, value: {{sql: \"{query}\"}}}}]}}\n"
    )
}

#[test]
fn a_condition_that_finds_no_value_loses_no_key() {
    let db = Db::new(COMMENTS);
    // It gives `check` a row, and at first no batch.
    let found = "model = 'project' AND (ready OR current_setting('transaction_read_only')::bool)";
    db.run("ALTER TABLE types ADD ready bool");
    let cli = Cli::new(&db, &link(&format!("SELECT id FROM types WHERE {found};")));
    cli.ok("install");
    db.run("DELETE FROM projects WHERE id = 1");
    cli.run("run --until-idle").exits(3);
    cli.assert_unhealthy(&["no row or NULL"]);
    db.run("UPDATE types SET ready = true; UPDATE pgsweep.jobs SET due_at = now()");
    cli.drain();
    assert_eq!(db.ids("comments"), "1 3");
}

#[test]
fn a_condition_takes_a_value_of_another_type_only_if_it_stays_the_same() {
    for (kind, stored, same, rounded) in
        [("int", "2", "2.0", "1.6"), ("date", "'2024-01-01'", "timestamp '2024-01-01'", "timestamp '2024-01-01 12:00'")]
    {
        let db = Db::new(&format!("{COMMENTS} ALTER TABLE comments ALTER type TYPE {kind} USING {stored}"));
        Cli::new(&db, &link(rounded)).run("check").exits(2).says(&["would round"]);
        let cli = Cli::new(&db, &link(same));
        cli.ok("install");
        db.run("DELETE FROM projects WHERE id = 1");
        cli.drain();
        assert_eq!(db.ids("comments"), "3");
    }
}

#[test]
fn a_condition_must_read_one_value() {
    let db = Db::new(COMMENTS);
    let cases = [
        ("SELECT id FROM types", "more than one row"),
        ("SELECT NULL", "no row or NULL"),
        ("SELECT 1.6", "would round"),
        ("SELECT model FROM types WHERE id = 1", "invalid input"),
        ("SELECT object FROM types LIMIT 1", "does not exist"),
        ("SELECT nextval('types_id_seq')", "read-only"),
    ];
    for (query, words) in cases {
        Cli::new(&db, &link(query)).run("check").exits(2).says(&["the `sql` value of type", words]);
    }
}

#[test]
fn a_trigger_yields_to_a_setting() {
    let db = Db::new(PEOPLE);
    db.before_delete(
        "people",
        "IF current_setting('app.purging', true) IS DISTINCT FROM 'it''s on' THEN RAISE 'append only'; END IF",
    );
    purge(&db, &format!("{TWO}, settings: {{app.purging: \"it's on\"}}"));
    assert_eq!(db.ids("people"), "3");
}

#[test]
fn a_setting_that_a_promise_rests_on_is_refused() {
    let cases = [
        ("settings: {session_replication_role: replica}", "promises rest"),
        ("settings: {Statement_Timeout: 0}", "promises rest"),
        ("settings: {search_path: other}", "promises rest"),
        ("settings: {pgsweep.request: x}", "pgsweep's own"),
        ("settings: {work_mem: plenty}", "cannot be made"),
        ("settings: {app.purging: ~}", "value is missing"),
    ];
    assert_refused(&Db::new(PEOPLE), TWO, &cases);
}

#[test]
fn a_time_that_stands_for_not_yet_is_no_mark() {
    let db = Db::new(
        "CREATE TABLE people (id serial, email text DEFAULT 'a', done timestamptz);
         INSERT INTO people (done) VALUES ('2020-01-01'), (NULL), ('0001-01-01Z'), ('epoch'), ('-infinity'), ('infinity')",
    );
    let keys = "table: people, where: 'true', set: {email: {sql: email || 'b'}, done: now}";
    purge(&db, keys).ok("purge it");
    assert_eq!(db.text("SELECT email FROM people ORDER BY id"), "a ab ab ab ab ab");

    db.run("CREATE INDEX unmarked ON people (id) WHERE done IS NULL");
    assert!(!installed(&db, keys).ok("explain it").text().contains("9999-01-01"), "the index cannot find the rows");
}

#[test]
fn a_time_that_every_row_has_is_no_mark() {
    let db = Db::new(&format!(
        "{PEOPLE} ALTER TABLE people ADD updated_at timestamptz NOT NULL DEFAULT now(),
           ADD erased_at timestamp NOT NULL DEFAULT 'epoch'"
    ));
    let cases = [
        ("set: {updated_at: now}", "no row would change"),
        ("set: {email: {sql: md5(email)}, updated_at: now}", "add a mark that starts out unset"),
    ];
    assert_refused(&db, TWO, &cases);
    for other in ["email: null", "done: true", "email: {sql: id}", "seen: now", "erased_at: now"] {
        check(&db, &format!("{TWO}, set: {{{other}, updated_at: now}}")).exits(0);
    }
}

#[test]
fn a_value_that_differs_only_in_case_is_set() {
    let db = Db::new(
        "CREATE EXTENSION citext; CREATE TABLE people (id int PRIMARY KEY, email citext, state citext);
         INSERT INTO people VALUES (1, 'A@B', 'gone'), (2, 'a@b', 'GONE'), (3, 'a@b', 'gone')",
    );
    let cli = Cli::new(&db, "purges: {it: {table: people, where: 'true', set: {state: gone}}}");
    cli.ok("purge it").says(&["updated 1 row"]);
    assert_eq!(db.count("people WHERE state::text = 'gone'"), 3);
}

#[test]
fn so_is_an_interval_that_only_compares_equal() {
    let db = Db::new(
        "CREATE TABLE plans (period interval, notice interval day); INSERT INTO plans VALUES ('30 days', '1 day'), ('1 month', '1 day')",
    );
    let cli =
        Cli::new(&db, "purges: {it: {table: plans, where: 'true', set: {period: 1 month, notice: 1 day 2 hours}}}");
    cli.ok("purge it").says(&["updated 1 row"]);
    assert_eq!(db.count("plans WHERE period::text = '1 mon'"), 2);
}

#[test]
fn a_value_that_moves_with_the_clock_is_no_mark() {
    let db = Db::new("CREATE TABLE people (email text, day date, span tstzrange, times timestamptz[])");
    for mark in ["day: today", "span: '[now,)'", "times: '{Now}'"] {
        let config =
            format!("purges: {{it: {{table: people, where: 'true', set: {{email: {{sql: md5(email)}}, {mark}}}}}}}");
        Cli::new(&db, &config).run("check").exits(2).says(&["mark the row as done"]);
    }
}

#[test]
fn a_link_does_not_run_under_another_role_s_answers() {
    let db = Db::new(COMMENTS);
    let set_type = |id: i32| db.admin().run(&format!("ALTER DATABASE {} SET app.type = {id}", db.name()));
    Cli::new(&db, &link("SELECT length(current_user)")).run("check").exits(2).says(&["other rows for each role"]);
    set_type(2);
    let cli = Cli::new(&db, &link("SELECT current_setting('app.type')::int"));
    cli.ok("install");
    set_type(1);
    db.run("DELETE FROM projects WHERE id = 1");
    cli.run("run --until-idle").says(&["the setting app.type"]);
    assert_eq!(db.ids("comments"), "1 2 3");
    set_type(2);
    cli.drain();
    assert_eq!(db.ids("comments"), "1 3");
}
