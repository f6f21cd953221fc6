//! `protect`

use super::*;
use crate::support::wait_until;

/// Each of 4 accounts has 10 messages, and each message a flag. Message 15 belongs to account 2.
const ACCOUNTS: &str = "CREATE TABLE accounts (id int PRIMARY KEY, org int); INSERT INTO accounts SELECT n, 1 FROM generate_series(1, 4) n;
    CREATE TABLE messages (id int PRIMARY KEY, account int REFERENCES accounts ON DELETE CASCADE, body text);
    INSERT INTO messages SELECT n, (n - 1) / 10 + 1, 'hello' FROM generate_series(1, 40) n;
    CREATE TABLE flags (id int PRIMARY KEY, message int REFERENCES messages ON DELETE SET NULL);
    INSERT INTO flags SELECT id, id FROM messages;
    CREATE TABLE cases (message int); INSERT INTO cases VALUES (15);";
const HOLD: &str = "protect:\n  case_118: {table: messages, where: 'messages.id IN (SELECT message FROM cases)'}\n";
const ALL_ACCOUNTS: &str = "table: accounts, where: 'true'";

fn protected(db: &Db, hold: &str, rules: &str) -> Cli {
    let cli = Cli::new(db, &format!("{hold}{rules}"));
    cli.ok("install");
    cli
}

#[test]
fn a_protected_row_holds_the_rows_whose_delete_would_reach_it() {
    let on_flag = "protect:\n  case_118: {table: flags, where: id = 15}\n";
    for (hold, batch_size) in [(HOLD, 1000), (HOLD, 4), (on_flag, 1000), (on_flag, 4)] {
        let db = Db::new(ACCOUNTS);
        let cli = protected(&db, hold, &config(&format!("{ALL_ACCOUNTS}, batch_size: {batch_size}")));
        cli.ok("purge it").says(&["protected", "case_118"]);
        assert_eq!(db.ids("accounts"), "2");
        assert_eq!((db.count("messages"), db.count("flags WHERE message IS NOT NULL")), (10, 10));
        assert_eq!(cli.rule("it")["state"], "protected");
        cli.ok("status").says(&["hold case_118", "protects 1 row of"]);
    }
}

#[test]
fn it_is_not_updated_either_and_a_guard_does_not_count_it() {
    let db = Db::new(ACCOUNTS);
    let purges = config("table: messages, where: 'true', set: {body: null}, guard: {max_rows: 39}");
    protected(&db, HOLD, &purges).ok("purge it");
    assert_eq!(db.ids("messages WHERE body IS NOT NULL"), "15");
}

#[test]
fn a_link_goes_on_when_the_hold_is_lifted() {
    let db = Db::new(&format!("{ACCOUNTS} CREATE TABLE orgs (id int PRIMARY KEY); INSERT INTO orgs VALUES (1)"));
    let link = "loose_foreign_keys:\n  accounts: [{table: orgs, column: org, on_delete: async_delete}]\n";
    let cli = protected(&db, HOLD, link);
    db.run("DELETE FROM orgs");
    cli.ok("run --until-idle");
    assert_eq!((db.ids("accounts"), cli.rule("accounts.org:orgs")["state"].clone()), ("2".into(), "protected".into()));
    cli.run("install --lift case_118").exits(2).says(&["still has the hold"]);

    cli.configure(link);
    cli.ok("run --until-idle");
    cli.ok("install --dry-run").says(&["lifted the hold case_118"]);
    cli.run("install --yes --force").exits(2).says(&["--lift case_118"]);
    cli.run("install --sql").exits(2);
    cli.run("uninstall").exits(1).says(&["legal hold case_118"]);
    assert_eq!(db.ids("accounts"), "2");
    cli.ok("install --lift case_118");
    cli.drain();
    assert_eq!(db.count("accounts"), 0);
    cli.ok("history").says(&["placed the hold case_118", "lifted the hold case_118"]);
}

#[test]
fn a_hold_binds_work_that_was_planned_and_staged_before_it() {
    let db = Db::new(ACCOUNTS);
    let purges = config(&format!("{ALL_ACCOUNTS}, every: 1d"));
    let cli = protected(&db, "", &purges);
    cli.stage();
    cli.ok("pause");
    let worker = cli.spawn("run");
    wait_until("it has its plan", || worker.log().contains("running"));
    protected(&db, HOLD, &purges).ok("resume");
    db.wait_for("EXISTS (SELECT FROM pgsweep.jobs WHERE hold = 'protected')");
    worker.terminate();
    assert_eq!(db.ids("accounts"), "2");
}

#[test]
fn a_hold_binds_commands_with_no_config_and_follows_its_table() {
    let db = Db::new(ACCOUNTS);
    protected(&db, HOLD, "").run("check").exits(0);
    let bare = Cli::new(&db, "");
    let before = db.contents();
    bare.run("delete accounts --where id=2 --yes").exits(3).says(&["case_118"]);
    assert_eq!(db.contents(), before);
    bare.ok("purge --table messages --where id>10 --yes");
    assert_eq!(db.ids("messages WHERE id > 10"), "15");
    // Its condition knows the table by its old name.
    db.run("ALTER TABLE messages RENAME TO posts");
    bare.ok("purge --table posts --where true --yes");
    assert_eq!(db.ids("posts"), "15");
    db.run("ALTER TABLE cases RENAME TO lawsuits; INSERT INTO posts VALUES (1, 1)");
    bare.ok("purge --table posts --where true --yes");
    assert_eq!(db.ids("posts"), "1 15");
    bare.assert_unhealthy(&["case_118 cannot be evaluated", "holds all of posts"]);
}

#[test]
fn a_tree_delete_that_would_reach_a_protected_row_changes_nothing() {
    let link = "loose_foreign_keys:\n  accounts: [{table: orgs, column: org, on_delete: async_delete}]\n";
    for held in
        ["orgs, where: id = 1", "messages, where: id = 15", "flags, where: id = 15", "flags, where: 1 / (id - 15) = 7"]
    {
        let db =
            Db::new(&format!("{ACCOUNTS} CREATE TABLE orgs (id int PRIMARY KEY); INSERT INTO orgs VALUES (1), (2)"));
        let cli = protected(&db, &format!("protect:\n  case_118: {{table: {held}}}\n"), link);
        let before = db.contents();
        cli.run("delete orgs --where true --yes").exits(3).says(&["nothing was changed", "case_118"]);
        assert_eq!(db.contents(), before);
        cli.ok("delete orgs --where id=2 --yes");
        assert_eq!(db.ids("orgs"), "1");
    }
}

#[test]
fn a_condition_that_raises_protects() {
    let db = Db::new(ACCOUNTS);
    let hold = "protect:\n  case_118: {table: messages, where: '1 / (id - 15) > 5'}\n";
    let cli = protected(&db, hold, &config("table: messages, where: 'id = 15'"));
    cli.ok("purge it").says(&["cannot be evaluated", "division by zero"]);
    assert_eq!(db.count("messages"), 40);
}

#[test]
fn a_partition_with_a_protected_row_is_not_dropped() {
    for table in ["logs", "second"] {
        let db = Db::new(
            "CREATE TABLE logs (id int, at date) PARTITION BY RANGE (at);
             CREATE TABLE first PARTITION OF logs FOR VALUES FROM ('2001-01-01') TO ('2002-01-01');
             CREATE TABLE second PARTITION OF logs FOR VALUES FROM ('2002-01-01') TO ('2003-01-01');
             INSERT INTO logs VALUES (1, '2001-05-05'), (2, '2002-05-05'), (3, '2002-05-05')",
        );
        let purges = config("table: logs, older_than: {column: at, age: 1y}, drop_partitions: true");
        protected(&db, &format!("protect:\n  case_118: {{table: {table}, where: id = 2}}\n"), &purges).ok("purge it");
        assert_eq!(
            (db.ids("logs"), db.text("SELECT inhrelid::regclass FROM pg_inherits")),
            ("2".into(), "second".into())
        );
    }
}

#[test]
fn a_purge_that_comes_after_does_not_wait() {
    let db = Db::new(ACCOUNTS);
    let purges = format!(
        "{}  next: {{table: flags, where: message IS NULL, after: it}}\n",
        config("table: messages, where: 'true', every: 1d")
    );
    protected(&db, HOLD, &purges).ok("run --until-idle");
    assert_eq!(db.ids("flags"), "15");
}

#[test]
fn a_restore_does_not_change_it() {
    let db = Db::new(ACCOUNTS);
    let purges = config("table: messages, where: 'true', set: {body: null}, undo: 1d");
    protected(&db, "", &purges).ok("purge it");
    let cli = protected(&db, HOLD, &purges);
    cli.run("restore messages --yes").exits(3).says(&["case_118"]);
    cli.run("restore messages --yes --skip-conflicts").exits(3);
    assert_eq!(db.ids("messages WHERE body IS NULL"), "15");
}

#[test]
fn a_rule_that_could_reach_it_unseen_is_refused() {
    let db = Db::new(
        "CREATE TABLE people (id int PRIMARY KEY, email text UNIQUE);
         CREATE TABLE messages (id int, email text REFERENCES people (email) ON UPDATE CASCADE); CREATE TABLE cases (message int)",
    );
    let purges = config("table: people, where: 'true', set: {email: null}");
    Cli::new(&db, &format!("{HOLD}{purges}")).run("check").exits(2).says(&["case_118", "messages_email_fkey"]);
}

#[test]
fn mistakes_are_named() {
    let db = Db::new(ACCOUNTS);
    let cases = [
        ("{table: message, where: 'true'}", "did you mean `messages`"),
        ("{table: messages, where: acount = 1}", "acount"),
        ("{table: messages, where: id}", "boolean"),
        ("{table: messages, where: ''}", "condition is empty"),
        ("{where: 'true'}", "`table` is missing"),
        ("{table: messages, when: 'true'}", "unknown key"),
    ];
    for (hold, words) in cases {
        Cli::new(&db, &format!("protect:\n  case_118: {hold}\n")).run("install").exits(2).says(&[words]);
    }
}

/// Messages 1 and 2 are protected, through two rows of `cases` and one. No message depends on case 4.
const CASES: &str = "CREATE TABLE messages (id int PRIMARY KEY, account int, flagged bool DEFAULT false);
    INSERT INTO messages SELECT n, n FROM generate_series(1, 3) n;
    CREATE TABLE courts (id int PRIMARY KEY); INSERT INTO courts SELECT generate_series(1, 4);
    CREATE TABLE cases (id int PRIMARY KEY, account int); INSERT INTO cases VALUES (1, 1), (2, 1), (3, 2), (4, 9);
    CREATE VIEW open_cases AS TABLE cases;
    CREATE FUNCTION is_sued(int) RETURNS bool LANGUAGE plpgsql AS
      'BEGIN RETURN $1 IN (SELECT account FROM open_cases); END';";
const SUED: &str = "account IN (SELECT account FROM cases)";
const CASCADE: &str = "ALTER TABLE cases ADD FOREIGN KEY (id) REFERENCES courts ON DELETE CASCADE";

fn hold_on_messages(condition: &str) -> String {
    format!("protect:\n  case_118: {{table: messages, where: \"{condition}\"}}\n")
}

#[test]
fn no_change_lifts_a_hold() {
    let trigger = "CREATE FUNCTION close() RETURNS trigger LANGUAGE plpgsql AS
          'BEGIN DELETE FROM cases WHERE id = OLD.id; RETURN NULL; END';
        CREATE TRIGGER close AFTER DELETE ON courts FOR EACH ROW EXECUTE FUNCTION close()";
    for (setup, condition, purge) in [
        ("", SUED, "table: cases, batch_size: 1"),
        ("", "is_sued(account)", "table: cases, set: {account: null}"),
        (CASCADE, SUED, "table: courts"),
        (trigger, "is_sued(account)", "table: courts"),
    ] {
        let db = Db::new(&format!("{CASES} {setup}"));
        let cli = protected(&db, &hold_on_messages(condition), &config(&format!("{purge}, where: 'true'")));
        cli.ok("purge it").says(&["protected", "case_118"]);
        assert_eq!(db.text("SELECT account FROM cases WHERE account > 0 ORDER BY 1"), "1 2", "{purge}");
    }
}

#[test]
fn a_name_that_is_too_long_or_has_a_quote_does_not_hide_what_a_hold_reads() {
    for name in ["x".repeat(70), "é".repeat(40), r#""a""b""#.into()] {
        let db = Db::new(&format!(
            "{CASES} CREATE VIEW {name} AS TABLE cases;
             CREATE FUNCTION {name}(int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN $1 IN (SELECT account FROM {name}); END';
             CREATE FUNCTION is_held(int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RETURN {name}($1); END'"
        ));
        protected(&db, &hold_on_messages("is_held(account)"), "").ok("purge --table cases --where id>2");
        assert_eq!(db.ids("cases"), "1 2 3", "{name}");
    }
}

#[test]
fn no_trigger_lifts_a_hold_that_reads_the_catalog() {
    for (condition, body) in [
        ("account = get_byte(lo_get(77), 0)", "PERFORM lo_put(77, 0, int2send(0::int2))"),
        ("account = 1 AND EXISTS (SELECT FROM pg_largeobject_metadata)", "PERFORM lo_unlink(77)"),
    ] {
        let db = Db::new(&format!("{CASES} SELECT lo_from_bytea(77, int2send(256::int2))"));
        db.before_delete("courts", body);
        protected(&db, &hold_on_messages(condition), "").ok("purge --table courts --where id=1").says(&["case_118"]);
        assert_eq!((db.count("courts"), db.count(&format!("messages WHERE {condition}"))), (4, 1));
    }
}

#[test]
fn a_hold_that_reads_the_catalog_stays_guarded_after_a_swap() {
    let db = Db::new(&format!("{CASES} SELECT lo_from_bytea(77, int2send(256::int2))"));
    db.before_delete("courts", "PERFORM lo_put(77, 0, int2send(0::int2))");
    let condition = "account = get_byte(lo_get(77), 0) AND NOT EXISTS (SELECT FROM released)";
    db.run("CREATE TABLE released (account int)");
    let app = protected(&db, &hold_on_messages(condition), "");
    db.run("ALTER TABLE released RENAME TO released_old; CREATE TABLE released (account int)");
    app.ok("purge --table courts --where id=1").says(&["case_118"]);
    assert_eq!((db.count("courts"), db.count(&format!("messages WHERE {condition}"))), (4, 1));
}

#[test]
fn a_hold_is_not_lifted_through_its_own_table() {
    let db = Db::new(&format!("{CASES} INSERT INTO messages VALUES (4, 1, true)"));
    let hold = hold_on_messages("NOT flagged AND account IN (SELECT account FROM messages WHERE flagged)");
    protected(&db, &hold, &config("table: messages, where: 'true'")).ok("purge it");
    assert_eq!(db.ids("messages"), "1 4");
}

#[test]
fn a_partition_that_a_hold_reads_is_not_dropped() {
    let db = Db::new(&format!(
        "{CASES} CREATE TABLE notices (account int, at date NOT NULL) PARTITION BY RANGE (at);
         CREATE TABLE old PARTITION OF notices FOR VALUES FROM ('2001-01-01') TO ('2002-01-01');
         INSERT INTO notices VALUES (1, '2001-05-01'), (9, '2001-05-01')"
    ));
    let purge = config("table: notices, older_than: {column: at, age: 1d}, drop_partitions: true");
    protected(&db, &hold_on_messages("account IN (SELECT account FROM notices)"), &purge).ok("purge it");
    assert_eq!(db.text("SELECT account FROM notices"), "1");
}

#[test]
fn a_tree_that_would_lift_a_hold_is_refused_whole() {
    let db = Db::new(&format!("{CASES} {CASCADE}"));
    let cli = protected(&db, &hold_on_messages(SUED), "");
    cli.run("delete courts --where id>2 --yes").exits(3).says(&["no longer be under the legal hold case_118"]);
    assert_eq!(db.count("courts"), 4);
    cli.ok("delete courts --where id=4 --yes");
    assert_eq!(db.ids("cases"), "1 2 3");
}

#[test]
fn a_hold_keeps_its_time_zone_and_search_path() {
    let db = Db::new(
        "CREATE TABLE messages (id int PRIMARY KEY, at timestamptz);
         INSERT INTO messages VALUES (1, '2024-02-29 12:00Z'), (2, '2024-02-29 18:00Z'), (3, '2024-01-01Z');
         CREATE TABLE cases AS SELECT 3 AS id;
         CREATE SCHEMA other; CREATE TABLE other.cases (id int)",
    );
    let hold = hold_on_messages("at >= '2024-03-01' OR id IN (TABLE cases)");
    let cli = protected(&db, &hold, "timezone: Asia/Tokyo");
    db.run(&format!("ALTER DATABASE {} SET search_path = other, public", db.name()));
    cli.configure(&format!("{hold}timezone: America/Lima"));
    cli.run("install").exits(2).says(&["--lift case_118"]);
    cli.configure(&hold);
    cli.ok("install");
    cli.configure("");
    assert_eq!(cli.status()["holds"][0]["rows"], 2);
    cli.ok("purge --table messages --where true");
    assert_eq!(db.ids("messages"), "2 3");
}

#[test]
fn a_hold_keeps_its_order_of_dates() {
    let db = Db::new(
        "CREATE TABLE messages (id int, at date); INSERT INTO messages VALUES (1, '2024-01-02'), (2, '2024-02-01')",
    );
    let cli = protected(&db, &hold_on_messages("at = '01/02/24'"), "");
    db.run(&format!("ALTER DATABASE {} SET DateStyle = DMY", db.name()));
    cli.ok("purge --table messages --where true");
    assert_eq!(db.ids("messages"), "1");
}

/// [`CASES`], and an empty schema `app` that is searched first.
fn cases_behind_a_schema() -> Db {
    let db = Db::new(&format!("{CASES} CREATE SCHEMA app"));
    db.run(&format!("ALTER DATABASE {} SET search_path = app, public", db.name()));
    db
}

#[test]
fn a_hold_whose_name_has_passed_to_a_namesake_holds_its_table() {
    for (condition, namesake) in [(SUED, "app.cases"), ("is_sued(account)", "app.open_cases")] {
        let db = cases_behind_a_schema();
        let cli = protected(&db, &hold_on_messages(condition), "");
        db.run(&format!("CREATE TABLE {namesake} (account int)"));
        cli.ok("purge --table messages --where true");
        assert_eq!(db.count("messages"), 3);
        cli.assert_unhealthy(&["case_118", &format!("now means {namesake}")]);
        db.run(&format!("DROP TABLE {namesake}"));
        cli.ok("purge --table messages --where true");
        assert_eq!(db.ids("messages"), "1 2");
    }
}

#[test]
fn a_namesake_that_is_newer_than_the_plan_lifts_no_hold() {
    let db = cases_behind_a_schema();
    let cli = protected(&db, &hold_on_messages(SUED), &config("table: messages, where: 'true', batch_size: 1"));
    db.run("INSERT INTO messages VALUES (0, 0), (4, 1)");
    db.before_delete("messages", "CREATE TABLE IF NOT EXISTS app.cases (account int)");
    cli.run("purge it");
    assert_eq!(db.count("app.cases"), 0);
    assert_eq!(db.ids("messages WHERE account IN (1, 2)"), "1 2 4");
}

#[test]
fn what_an_update_sets_off_unseen_is_counted_and_bound_by_holds() {
    let generated = "CREATE TABLE people (id int, state int, key int GENERATED ALWAYS AS (state * id) STORED UNIQUE);
        INSERT INTO people VALUES (1, 1), (3, 1); CREATE TABLE messages (id int REFERENCES people (key) ON UPDATE CASCADE)";
    let moving = "CREATE TABLE people (id int, state int) PARTITION BY LIST (state);
        CREATE TABLE active PARTITION OF people (UNIQUE (id)) FOR VALUES IN (1); CREATE TABLE others PARTITION OF people DEFAULT;
        INSERT INTO people VALUES (1, 1), (3, 1); CREATE TABLE messages (id int REFERENCES active (id) ON DELETE CASCADE)";
    let checked = "CREATE TABLE messages (id int);
        CREATE FUNCTION tidy(int) RETURNS bool LANGUAGE sql AS 'DELETE FROM messages WHERE id = $1; SELECT true';
        CREATE TABLE people (id int CHECK (tidy(id)), state int); INSERT INTO people VALUES (1, 1), (3, 1)";
    let purge = config("table: people, where: 'true', set: {state: 2}");
    for (schema, left) in [(generated, "1 6"), (moving, "1"), (checked, "1")] {
        let db = Db::new(&format!("{schema}; INSERT INTO messages VALUES (1), (3)"));
        if schema == moving {
            Cli::new(&db, &format!("undo: 1d\n{purge}")).run("check").exits(2).says(&["another partition"]);
        }
        protected(&db, &hold_on_messages("id = 1"), &purge).ok("purge it").says(&["legal hold", "messages: 1 row"]);
        assert_eq!(db.ids("messages"), left, "{schema}");
    }
}

#[test]
fn a_hold_whose_function_could_keep_an_old_result_is_refused() {
    let db = Db::new(&format!(
        "{CASES} CREATE FUNCTION sued() RETURNS int[] IMMUTABLE LANGUAGE sql AS 'SELECT ARRAY(SELECT account FROM cases)';
         CREATE FUNCTION has_case(int) RETURNS bool STABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 = ANY (sued()); END'"
    ));
    Cli::new(&db, &hold_on_messages("account = ANY (sued())")).ok("check");
    let cli = Cli::new(&db, &hold_on_messages("has_case(account)"));
    cli.run("check").exits(2).says(&["sued is marked IMMUTABLE although it reads cases"]);
    db.run("ALTER FUNCTION sued STABLE");
    cli.ok("check");
}

#[test]
fn a_hold_whose_function_could_miss_hidden_rows_is_refused() {
    let db = Db::new(&format!("{CASES} ALTER FUNCTION is_sued SET row_security = on"));
    let cli = Cli::new(&db, &hold_on_messages("is_sued(account)"));
    cli.run("check").exits(2).says(&["is_sued turns row_security on"]);
    db.run("ALTER FUNCTION is_sued SET row_security = off");
    cli.ok("check");
}

#[test]
fn sql_that_would_take_a_lock_timeout_for_an_answer_is_refused() {
    let catching = |name: &str, body: &str| {
        format!(
            "CREATE FUNCTION {name}(int) RETURNS bool LANGUAGE plpgsql AS $$
             BEGIN RETURN {body}; EXCEPTION WHEN OTHERS THEN RETURN false; END $$"
        )
    };
    let (reading, computing) = (catching("has_case", "EXISTS (TABLE cases)"), catching("is_small", "10 / $1 > 5"));
    let db = Db::new(&format!("{CASES}; {reading}; {computing}"));
    Cli::new(&db, &hold_on_messages("is_small(account)")).ok("check");
    Cli::new(&db, &hold_on_messages("has_case(account)")).run("check").exits(2).says(&["has_case catches every error"]);
    Cli::new(&db, "").run("purge --table messages --where NOT(has_case(account))").exits(2).says(&["lock on cases"]);
}

#[test]
fn a_hold_that_depends_on_its_session_is_refused() {
    let db = Db::new(&format!(
        "{CASES}; CREATE FUNCTION who() RETURNS text LANGUAGE sql AS 'SELECT session_user';
         CREATE VIEW mine AS SELECT current_setting('app.held', true)::int; CREATE VIEW me AS SELECT current_user::text;
         CREATE FUNCTION my_name() RETURNS text RETURN (TABLE me); CREATE VIEW asked AS SELECT who();
         CREATE SCHEMA api; CREATE VIEW api.cases AS TABLE mine; CREATE FUNCTION account() RETURNS text RETURN who()"
    ));
    // Namesakes that it does not reach are no reason.
    Cli::new(&db, &hold_on_messages(SUED)).ok("check");
    for condition in [
        "account = current_setting('app.held', true)::int",
        "account::text = USER",
        "who() = 'app'",
        "account IN (TABLE mine)",
        "my_name() = 'app'",
        "'app' IN (TABLE asked)",
        "has_table_privilege('cases', 'SELECT')",
    ] {
        Cli::new(&db, &hold_on_messages(condition)).run("check").exits(2).says(&["each role", "keep it in a table"]);
    }
    db.run("ALTER TABLE messages ADD \"user\" text");
    Cli::new(&db, &hold_on_messages("messages.user = 'current_user'")).ok("check");
}

#[test]
fn a_hold_with_no_context_holds_its_table_until_install() {
    let db = Db::new(CASES);
    let cli = protected(&db, &hold_on_messages(SUED), "");
    db.run("UPDATE pgsweep.holds SET context = NULL");
    db.run(&format!("ALTER DATABASE {} SET timezone = 'Asia/Tokyo'", db.name()));
    cli.ok("purge --table messages --where true");
    assert_eq!(db.count("messages"), 3);
    cli.assert_unhealthy(&["case_118", "pgsweep install"]);
    cli.ok("install");
    assert_eq!(db.text("SELECT context ->> 'timezone' FROM pgsweep.holds"), "UTC");
    cli.ok("purge --table messages --where true");
    assert_eq!(db.ids("messages"), "1 2");
}

#[test]
fn a_restore_does_not_lift_a_hold() {
    let db = Db::new(CASES);
    let cli = Cli::new(&db, "undo: 7d");
    cli.ok("install");
    cli.ok("delete cases --where id=3 --yes");
    let hold = hold_on_messages("account NOT IN (SELECT account FROM cases)");
    cli.configure(&format!("{hold}undo: 7d"));
    cli.ok("install");
    cli.run("restore cases --where id=3 --yes").exits(3).says(&["case_118"]);
    assert_eq!(db.ids("cases"), "1 2 4");
}

#[test]
fn a_role_that_cannot_see_a_hold_s_schema_takes_no_namesake() {
    let db = Db::new(&format!("{CASES} CREATE SCHEMA legal; CREATE TABLE legal.cases AS SELECT 3 AS account"));
    db.run(&format!("ALTER DATABASE {} SET search_path = legal, public", db.name()));
    let cli = protected(&db, &hold_on_messages(SUED), "");
    db.admin().run("ALTER SCHEMA legal OWNER TO postgres");
    cli.ok("purge --table messages --where true");
    assert_eq!(db.ids("messages"), "1 2 3");
    cli.assert_unhealthy(&["case_118", "USAGE on the schema legal"]);
}

#[test]
fn a_locked_table_behind_a_hold_s_view_stops_no_other_rule() {
    let db = Db::new(CASES);
    let cli = protected(&db, &hold_on_messages("account IN (SELECT account FROM open_cases)"), "");
    let _migration = db.begin("LOCK cases");
    cli.ok("purge --table courts --where id=1");
    assert_eq!(db.ids("courts"), "2 3 4");
}

#[test]
fn no_refresh_lifts_a_hold_after_a_change() {
    let db = Db::new(&format!("{CASES} CREATE MATERIALIZED VIEW sued AS SELECT account FROM open_cases"));
    db.before_delete("courts", "DELETE FROM cases WHERE id = OLD.id AND id = 3");
    let cli = protected(&db, &hold_on_messages("account IN (TABLE sued)"), "");
    cli.ok("purge --table cases --where true").says(&["case_118", "materialized view"]);
    cli.run("delete cases --where id=3 --yes").exits(3).says(&["nothing was changed", "materialized view"]);
    cli.ok("purge --table courts --where true").says(&["case_118", "materialized view"]);
    db.run("REFRESH MATERIALIZED VIEW sued");
    cli.ok("purge --table messages --where true");
    assert_eq!([db.ids("messages"), db.ids("courts"), db.ids("cases")], ["1 2", "3", "1 2 3 4"]);
}

#[test]
fn no_change_lifts_a_hold_as_time_passes() {
    let views = "ALTER TABLE cases ADD until timestamptz DEFAULT now() + interval '1 day';
        CREATE VIEW today AS SELECT account FROM cases WHERE until > CURRENT_DATE;
        CREATE VIEW just_now AS SELECT account FROM cases WHERE until > now()";
    for source in ["SELECT account FROM cases WHERE until > now()", "TABLE today", "TABLE just_now"] {
        let db = Db::new(&format!("{CASES} {views}"));
        db.before_delete("courts", "UPDATE cases SET until = clock_timestamp() WHERE id = OLD.id AND id = 3");
        let cli = protected(&db, &hold_on_messages(&format!("account IN ({source})")), "");
        cli.ok("purge --table cases --where id=2").says(&["case_118", "the clock"]);
        cli.ok("purge --table courts --where true").says(&["case_118", "the clock"]);
        cli.ok("purge --table messages --where true");
        assert_eq!([db.ids("messages"), db.ids("courts"), db.ids("cases")], ["1 2", "3", "1 2 3 4"]);
    }
}

#[test]
fn a_hold_that_reads_a_sequence_is_refused() {
    let db = Db::new(&format!("{CASES} CREATE SEQUENCE mark"));
    let hold = hold_on_messages("id >= (SELECT last_value FROM mark)");
    Cli::new(&db, &hold).run("check").exits(2).says(&["sequence", "keep it in a table"]);
    Cli::new(&db, &hold_on_messages("id IN (SELECT last_value(id) OVER () FROM cases)")).ok("check");
}

#[test]
fn so_is_one_that_a_crash_would_lift() {
    let db = Db::new(&format!("{CASES} CREATE UNLOGGED TABLE marks (id int)"));
    Cli::new(&db, &hold_on_messages("id IN (TABLE marks)")).run("check").exits(2).says(&["unlogged table marks"]);
    Cli::new(&db, &config("table: messages, where: id IN (TABLE marks)")).ok("check").says(&["unlogged table marks"]);
}

#[test]
fn code_that_cannot_be_read_may_read_any_table() {
    let dynamic = "CREATE FUNCTION sued() RETURNS SETOF int LANGUAGE plpgsql
        AS $$ BEGIN RETURN QUERY EXECUTE 'SELECT account FROM ca' || 'ses'; END $$";
    let in_c = "CREATE FUNCTION pivot(text) RETURNS TABLE (id int, account int) LANGUAGE c STABLE AS '$libdir/tablefunc', 'crosstab';
        CREATE VIEW sued AS SELECT account FROM pivot('SELECT id, 0, account FROM ca' || 'ses')";
    let built_in = "CREATE VIEW sued AS SELECT unnest(xpath('//account/text()',
        query_to_xml('TABLE ca' || 'ses', false, false, '')))::text::int; ";
    for (setup, source) in [(dynamic, "sued()"), (in_c, "sued"), (built_in, "sued")] {
        let db = Db::new(CASES);
        db.admin().run(&format!("{setup}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO PUBLIC"));
        let cli = protected(&db, &hold_on_messages(&format!("account IN (SELECT * FROM {source})")), "");
        cli.ok("purge --table cases --where id>2").says(&["case_118"]);
        assert_eq!(db.ids("cases"), "1 2 3", "{setup}");
    }
}

#[test]
fn a_large_row_whose_delete_would_lift_a_hold_loses_nothing() {
    let files = "CREATE TABLE files (court int REFERENCES courts ON DELETE CASCADE);
        INSERT INTO files SELECT 3 FROM generate_series(1, 20); CREATE INDEX ON files (court); CREATE INDEX ON cases (account); ";
    let by_key = |action| format!("ALTER TABLE cases ADD FOREIGN KEY (account) REFERENCES courts ON DELETE {action}");
    let by_trigger = "CREATE TABLE clerks (court int REFERENCES courts ON DELETE SET NULL); INSERT INTO clerks VALUES (3);
        CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE messages SET flagged = true; RETURN NULL; END';
        CREATE TRIGGER touch AFTER UPDATE ON clerks FOR EACH ROW EXECUTE FUNCTION touch()";
    for (setup, condition) in [
        (by_key("SET NULL"), SUED),
        (by_key("SET NULL"), "is_sued(account)"),
        (by_key("CASCADE"), "is_sued(account)"),
        (by_trigger.to_owned(), "id = 1"),
    ] {
        let db = Db::new(&format!("{CASES} UPDATE cases SET account = 3 WHERE id = 4; {files} {setup}"));
        let cli = protected(&db, &hold_on_messages(condition), "");
        let before = db.contents();
        cli.run("delete courts --where id=3 --batch-size 4 --yes").exits(3).says(&["case_118"]);
        cli.ok("purge --table courts --where id=3 --batch-size 4").says(&["case_118"]);
        assert_eq!(db.contents(), before, "{setup}; {condition}");
    }
}

const SWAP: &str =
    "CREATE TABLE copy AS TABLE messages; ALTER TABLE messages RENAME TO old; ALTER TABLE copy RENAME TO messages;";

#[test]
fn a_hold_follows_the_table_that_took_its_name() {
    for seen_by in ["install", "run --until-idle", "purge --table courts --where false"] {
        let db = Db::new(CASES);
        let cli = protected(&db, &hold_on_messages("account = 1"), "");
        db.run(SWAP);
        cli.ok(seen_by);
        db.run("ALTER TABLE messages RENAME TO chat");
        for table in ["chat", "old"] {
            Cli::new(&db, "").ok(&format!("purge --table {table} --where true"));
            assert_eq!(db.ids(table), "1", "{seen_by}");
        }
    }
}

#[test]
fn a_hold_covers_the_name_that_its_table_had_at_the_last_install() {
    let db = Db::new(CASES);
    let cli = protected(&db, &hold_on_messages("account = 1"), "");
    db.run("ALTER TABLE messages RENAME TO chat");
    cli.configure(&hold_on_messages("account = 1").replace("messages", "chat"));
    cli.ok("install");
    db.run(&SWAP.replace("messages", "chat"));
    Cli::new(&db, "").ok("purge --table chat --where true");
    assert_eq!(db.ids("chat"), "1");
}

#[test]
fn a_hold_whose_name_has_passed_to_a_view_holds_the_tables_below_it() {
    for retirement in ["DROP TABLE messages", "ALTER TABLE messages RENAME TO old"] {
        let db = Db::new(CASES);
        protected(&db, &hold_on_messages("account = 1"), "");
        db.run(&format!("CREATE TABLE chat AS TABLE messages; {retirement}; CREATE VIEW messages AS TABLE chat"));
        let bare = Cli::new(&db, "");
        bare.ok("purge --table chat --where true").says(&["case_118"]);
        assert_eq!(db.count("chat"), 3, "{retirement}");
        bare.ok("purge --table courts --where true");
        assert_eq!(db.count("courts"), 0, "{retirement}");
    }
}

#[test]
fn a_view_of_a_hold_s_renamed_table_holds_no_more() {
    let db = Db::new(CASES);
    protected(&db, &hold_on_messages("account = 1"), "");
    db.run("ALTER TABLE messages RENAME TO chat; CREATE VIEW messages AS TABLE chat");
    Cli::new(&db, "").ok("purge --table chat --where true");
    assert_eq!(db.ids("chat"), "1");
}

#[test]
fn a_hold_that_has_lost_its_table_and_its_name_holds_every_table() {
    let db = Db::new(CASES);
    protected(&db, &hold_on_messages("account = 1"), "");
    db.run("CREATE TABLE chat AS TABLE messages; DROP TABLE messages");
    let bare = Cli::new(&db, "");
    bare.ok("purge --table chat --where true").says(&["case_118"]);
    assert_eq!(db.count("chat"), 3);
    bare.assert_unhealthy(&["case_118 is gone"]);
    bare.ok("install --lift case_118");
    bare.ok("purge --table chat --where true");
    assert_eq!(db.count("chat"), 0);
}

#[test]
fn a_dry_run_counts_what_the_holds_let_go() {
    let on_flag = "protect:\n  case_118: {table: flags, where: id = 15}\n";
    let purges = [
        (HOLD, "table: messages, where: 'true'", 39),
        (HOLD, "table: messages, where: 'true', set: {body: null}", 39),
        (HOLD, "table: cases, where: 'true'", 1),
        (HOLD, ALL_ACCOUNTS, 3),
        (on_flag, ALL_ACCOUNTS, 3),
    ];
    for (hold, keys, rows) in purges {
        let db = Db::new(&format!("{ACCOUNTS} INSERT INTO cases VALUES (99)"));
        let cli = protected(&db, hold, &config(keys));
        cli.ok("purge it --dry-run").says(&["protected", "case_118"]);
        let (foretold, done) = (cli.ok("purge it --dry-run --json").json(), cli.ok("purge it --json").json());
        assert_eq!(foretold["rows"], rows, "{keys}");
        assert_eq!([&foretold["rows"], &foretold["tables"]], [&done["rows"], &done["tables"]], "{keys}");
    }
}

#[test]
fn a_hold_whose_name_has_passed_to_another_column_holds_its_table() {
    let db = Db::new(&format!("{CASES} CREATE TABLE parties AS SELECT 1 AS party"));
    let cli = protected(&db, &hold_on_messages("EXISTS (SELECT FROM parties WHERE party = account)"), "");
    db.run("ALTER TABLE parties ADD note text");
    cli.ok("status");
    db.run("ALTER TABLE parties ADD account int DEFAULT 1");
    cli.assert_unhealthy(&["case_118", "now means the column account of public.parties"]);
    db.run("UPDATE parties SET account = NULL");
    cli.ok("purge --table messages --where true");
    assert_eq!(db.count("messages"), 3);
    cli.run("install").exits(2).says(&["--lift case_118"]);
    cli.ok("install --lift case_118");
    cli.ok("purge --table messages --where true");
    assert_eq!(db.count("messages"), 0);
}

#[test]
fn a_hold_whose_column_was_replaced_holds_its_table() {
    for (table, change) in
        [("messages", "RENAME account TO legacy"), ("cases", "RENAME account TO legacy"), ("messages", "DROP account")]
    {
        let db = Db::new(CASES);
        let cli = protected(&db, &hold_on_messages(SUED), "");
        db.run(&format!("ALTER TABLE {table} {change}; ALTER TABLE {table} ADD account int"));
        cli.ok("purge --table messages --where true").says(&["case_118"]);
        assert_eq!(db.count("messages"), 3);
        cli.assert_unhealthy(&["case_118", &format!("the new column account of {table}")]);
        cli.run("install").exits(2).says(&["--lift case_118"]);
        cli.ok("install --lift case_118");
        cli.ok("purge --table messages --where true");
        assert_eq!(db.count("messages"), 0);
    }
}

#[test]
fn a_hold_takes_a_copy_s_columns_by_name_and_minds_no_others() {
    let db = Db::new(CASES);
    let cli = protected(&db, &hold_on_messages("account = 1"), "");
    db.run(&SWAP.replace("TABLE messages;", "SELECT account, flagged, id FROM messages;"));
    cli.ok("purge --table messages --where id=3");
    db.run("ALTER TABLE messages RENAME flagged TO legacy; ALTER TABLE messages ADD flagged bool");
    cli.ok("purge --table messages --where true");
    assert_eq!(db.ids("messages"), "1");
    db.run("ALTER TABLE messages RENAME account TO owner; ALTER TABLE messages ADD account int");
    cli.assert_unhealthy(&["the new column account"]);
}

#[test]
fn a_dump_that_renumbers_columns_stops_no_hold() {
    let db = Db::new(&format!("{CASES} ALTER TABLE messages DROP flagged, ADD held bool DEFAULT false"));
    db.run("UPDATE messages SET held = id = 1");
    protected(&db, &hold_on_messages("held"), "");
    let copy = Db::new("");
    copy.session().run(&crate::upgrades::fixture::pg_dump(&db, &[]));
    let cli = Cli::new(&copy, &hold_on_messages("held"));
    cli.ok("purge --table messages --where true");
    assert_eq!(copy.ids("messages"), "1");
    copy.run("ALTER TABLE messages RENAME held TO legacy; ALTER TABLE messages ADD held bool");
    cli.assert_unhealthy(&["the new column held"]);
}

#[test]
fn a_hold_follows_a_table_that_is_detached() {
    let partition = ("PARTITION BY LIST (id)", "PARTITION OF messages DEFAULT", "messages DETACH PARTITION part");
    for (layout, joining, leaving) in [partition, ("", "() INHERITS (messages)", "part NO INHERIT messages")] {
        let db = Db::new(&format!("CREATE TABLE messages (id int) {layout}"));
        let cli = protected(&db, &hold_on_messages("messages.id = 1"), "");
        db.run(&format!("CREATE TABLE part {joining}; INSERT INTO part VALUES (1), (2)"));
        cli.ok("run --until-idle");
        db.run(&format!("ALTER TABLE {leaving}"));
        cli.ok("install");
        cli.ok("purge --table part --where true").says(&["case_118"]);
        assert_eq!(db.ids("part"), "1");
        cli.ok("status");
        db.run("DROP TABLE part");
        cli.ok("status");
    }
}

#[test]
fn a_column_that_is_newer_than_the_batch_s_snapshot_lifts_no_hold() {
    let db = Db::new(&format!("{CASES} CREATE TABLE parties AS SELECT 1 AS party"));
    let hold = hold_on_messages("EXISTS (SELECT FROM parties WHERE party = account)");
    let cli = protected(&db, &hold, &config("table: messages, where: 'true'"));
    cli.ok("pause --stage delete");
    let _purge = cli.spawn("purge it");
    db.wait_for("EXISTS (SELECT FROM pgsweep.batches)");
    // The batch takes its snapshot, and then waits for this.
    let migration = db.begin("ALTER TABLE parties ADD account int");
    db.run("UPDATE pgsweep.rules SET paused = '{}'; UPDATE pgsweep.controls SET paused = '{}'");
    db.wait_for_session("wait_event = 'relation' AND query LIKE 'SELECT ctid%'");
    migration.commit();
    db.wait_for("NOT EXISTS (SELECT FROM pgsweep.requests)");
    assert_eq!(db.count("messages"), 3);
}

#[test]
fn a_hold_keeps_the_settings_that_its_condition_depends_on() {
    let conditions = [
        ("to_tsvector('mergers') @@ to_tsquery('merger')", "default_text_search_config = simple"),
        ("similarity('merger', 'mergers') > 0 AND 'merger' % 'mergers'", "pg_trgm.similarity_threshold = 0.9"),
        ("'12:00 IST'::timetz = '12:00+02'", "timezone_abbreviations = 'India'"),
        ("(account = NULL) IS NULL", "transform_null_equals = on"),
        ("'a'::bytea::text <> 'a'", "bytea_output = escape"),
        ("length('\\\\n') = 2", "standard_conforming_strings = off"),
    ];
    let db = Db::new(CASES);
    db.admin().run("CREATE EXTENSION pg_trgm");
    let hold =
        |(id, (condition, _))| format!("  case_{id}: {{table: messages, where: \"id = {id} AND {condition}\"}}\n");
    protected(&db, &format!("protect:\n{}", (11..).zip(conditions).map(hold).collect::<String>()), "");
    db.run("INSERT INTO messages SELECT n, n FROM generate_series(11, 16) n");
    for (_, setting) in conditions {
        db.admin().run(&format!("ALTER DATABASE {} SET {setting}", db.name()));
    }
    Cli::new(&db, "").ok("purge --table messages --where true");
    assert_eq!(db.ids("messages"), "11 12 13 14 15 16");
}

#[test]
fn a_hold_s_tables_are_found_however_strings_are_read() {
    let db = Db::new(CASES);
    db.run(&format!("ALTER DATABASE {} SET standard_conforming_strings = off", db.name()));
    protected(&db, &hold_on_messages(SUED), "").ok("purge --table cases --where id>2");
    assert_eq!(db.ids("cases"), "1 2 3");
}

#[test]
fn a_table_that_it_reads_stays_guarded_under_another_name() {
    let function = "CREATE FUNCTION is_held(int) RETURNS bool STABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN $1 IN (SELECT message FROM cases); END'";
    let by_function = "protect:\n  case_118: {table: messages, where: is_held(id)}\n";
    for (hold, is_swapped) in [(HOLD, false), (by_function, false), (HOLD, true)] {
        let db = Db::new(&format!("{ACCOUNTS} CREATE TABLE logs AS SELECT 1 AS id; {function}"));
        let cli = protected(&db, hold, "");
        cli.configure("");
        if is_swapped {
            db.run("CREATE TABLE copy AS TABLE cases; DROP TABLE cases; ALTER TABLE copy RENAME TO cases");
            cli.ok("purge --table logs --where false");
        }
        db.run("ALTER TABLE cases RENAME TO lawsuits");
        cli.ok("purge --table lawsuits --where true").says(&["case_118"]);
        cli.ok("purge --table logs --where true");
        assert_eq!((db.count("lawsuits"), db.count("logs")), (1, 0), "{hold}");
    }
}

#[test]
fn a_function_in_a_rule_changes_no_protected_row() {
    let scrub = "ALTER TABLE accounts ADD done bool; CREATE FUNCTION scrub(int) RETURNS int LANGUAGE sql
        AS 'UPDATE messages SET body = NULL WHERE account = $1; SELECT 0'";
    let db = Db::new(&format!("{ACCOUNTS} {scrub}"));
    let cli = protected(&db, HOLD, &config(&format!("{ALL_ACCOUNTS}, set: {{org: {{sql: scrub(id)}}, done: true}}")));
    cli.run("purge --table accounts --where scrub(id)=0").exits(3).says(&["writes to messages"]);
    assert_eq!(db.count("messages WHERE body IS NULL"), 0);
    cli.ok("purge it").says(&["case_118", "messages: 30 rows updated"]);
    assert_eq!(db.count("messages WHERE account = 2 AND body = 'hello'"), 10);
}

#[test]
fn a_large_object_that_a_held_table_names_stays() {
    let files = "CREATE TABLE files AS SELECT lo_from_bytea(0, 'x') AS body; CREATE TABLE evidence AS TABLE files";
    let db = Db::new(files);
    let purge = config("table: files, where: 'true', large_objects: [body]");
    protected(&db, "protect: {case_118: {table: evidence}}\n", &purge).ok("purge it");
    assert_eq!([db.count("files"), db.count("pg_largeobject_metadata")], [0, 1]);
}

#[test]
fn neither_an_archive_s_default_nor_an_event_trigger_deletes_a_protected_row() {
    let logs = "CREATE TABLE logs (id int, at date) PARTITION BY RANGE (at);
        CREATE TABLE older PARTITION OF logs FOR VALUES FROM ('2020-01-01') TO ('2021-01-01'); INSERT INTO logs VALUES (1, '2020-06-01');
        CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM public.messages; SELECT 1';
        CREATE TABLE old_logs (id int, wiped int DEFAULT wipe())";
    let on_drop =
        "CREATE FUNCTION on_drop() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.wipe(); END';
        CREATE EVENT TRIGGER on_drop ON sql_drop EXECUTE FUNCTION on_drop()";
    for how in ["archive_to: old_logs", "drop_partitions: true"] {
        let db = Db::new(&format!("{ACCOUNTS} {logs}"));
        let cli = protected(&db, HOLD, &config(&format!("table: logs, older_than: {{column: at, age: 1d}}, {how}")));
        db.admin().run(on_drop);
        cli.ok("purge it");
        assert_eq!(db.count("messages WHERE id = 15"), 1, "{how}");
    }
}

#[test]
fn a_hold_binds_a_rule_on_another_parent_of_its_rows() {
    let db = Db::new(
        "CREATE TABLE evidence (id int); CREATE TABLE files (id int); CREATE TABLE scans () INHERITS (evidence, files);
         INSERT INTO scans VALUES (1), (2); INSERT INTO files VALUES (3)",
    );
    let cli = Cli::new(&db, "protect: {case_118: {table: evidence, where: id <> 2}}");
    cli.ok("install");
    cli.ok("purge --table files --where true").says(&["case_118"]);
    assert_eq!(db.ids("files"), "1");
}

#[test]
fn a_dry_run_lets_a_row_go_that_only_updates_one_which_has_to_stay() {
    let db = Db::new(
        "CREATE TABLE users (id int PRIMARY KEY, invited_by int REFERENCES users ON DELETE SET NULL);
         INSERT INTO users SELECT n, nullif(n - 1, 0) FROM generate_series(1, 10) n",
    );
    let cli = protected(&db, "protect: {case_118: {table: users, where: id = 8}}", "");
    assert_eq!(cli.ok("purge --table users --where true --dry-run --json").json()["rows"], 8);
    cli.ok("purge --table users --where true");
    assert_eq!(db.ids("users"), "7 8");
}

#[test]
fn a_row_does_not_come_under_a_hold_by_losing_its_descendants() {
    let touch = "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
          AS $$ BEGIN UPDATE accounts SET org = 2 WHERE id = OLD.account AND org = 1; RETURN NULL; END $$;
        CREATE TRIGGER touch AFTER DELETE ON messages FOR EACH ROW EXECUTE FUNCTION touch();";
    let orgs = "CREATE TABLE orgs (id int PRIMARY KEY); INSERT INTO orgs VALUES (1), (2);
        ALTER TABLE accounts ADD owner int DEFAULT 1 REFERENCES orgs ON DELETE CASCADE;";
    let lacks =
        |id: i32| format!("NOT EXISTS (SELECT FROM messages m WHERE m.account = accounts.id AND m.id % 10 = {id})");
    for (more, condition) in [(touch, "org = 2".to_owned()), ("", lacks(1)), ("", lacks(7))] {
        for command in ["delete accounts", "purge --table accounts", "delete orgs"] {
            let db = Db::new(&format!("{ACCOUNTS} {orgs} {more}"));
            let cli = protected(&db, &format!("protect: {{odd: {{table: accounts, where: '{condition}'}}}}"), "");
            cli.ok(&format!("{command} --where true --batch-size 4 --yes"));
            assert_eq!(db.count("accounts"), 0, "{command}: {condition}");
        }
    }
}

#[test]
fn a_cascade_is_followed_under_its_parent_s_collation() {
    let db = Db::new("CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)");
    // From 18 on, both sides must have it.
    let is_newer = db.number("SELECT current_setting('server_version_num')::int") >= 180_000;
    db.run(&format!(
        "CREATE TABLE users (email text COLLATE caseless PRIMARY KEY); INSERT INTO users VALUES ('a'), ('b');
         CREATE TABLE orders (id serial, email text {} REFERENCES users ON DELETE CASCADE); CREATE INDEX ON orders (email);
         INSERT INTO orders (email) VALUES ('a'), ('A'), ('b'), ('B')",
        if is_newer { "COLLATE caseless" } else { "" }
    ));
    let cli = protected(&db, "protect: {case_118: {table: orders, where: id = 2}}\n", "undo: 1d");
    cli.ok("purge --table users --where true").says(&["case_118", "orders: 2 rows deleted"]);
    assert_eq!(db.ids("orders"), "1 2");
    cli.ok("restore users --where true --yes");
    assert_eq!(db.ids("orders"), "1 2 3 4");
}
