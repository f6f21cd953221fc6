//! Migrations that leave stored SQL valid, and give it another meaning.

use crate::support::*;

/// Row 1 is held, and row 2 is not.
const NOTES: &str = "CREATE EXTENSION citext; CREATE TYPE state AS ENUM ('held', 'free');
    CREATE TYPE pair AS (x int, y int);
    CREATE TABLE notes (id int PRIMARY KEY, tag citext, state state, at timestamp, kept bool, rank int, name text COLLATE \"C\", pair pair);
    INSERT INTO notes VALUES (1, 'Held', 'held', '2020-01-01 10:00', true, 3, 'Z', (1, 2)),
        (2, 'free', 'free', '2021-01-01', false, 9, 'x', (2, 1));
    CREATE DOMAIN word AS text; CREATE SCHEMA legal; CREATE TABLE legal.listed AS SELECT 1 AS id;
    CREATE FUNCTION is_listed(int) RETURNS bool STABLE LANGUAGE sql SET search_path = public, legal
        AS 'SELECT EXISTS (SELECT FROM listed WHERE listed.id = $1)';
    CREATE TABLE noted AS TABLE legal.listed;
    CREATE FUNCTION is_noted(int) RETURNS bool STABLE LANGUAGE plpgsql SET search_path = \"$user\", public
        AS $$ DECLARE found bool; BEGIN EXECUTE 'SELECT $1 IN (TABLE noted)' INTO found USING $1; RETURN found; END $$;
    CREATE FUNCTION is_known(int) RETURNS bool STABLE LANGUAGE sql SET search_path = legal
        AS $$ SELECT $1 = 1 AND to_regclass('listed') IS NOT NULL $$;
    CREATE FUNCTION is_first(bigint) RETURNS bool LANGUAGE sql AS 'SELECT $1 = 1';
    CREATE FUNCTION first(notes) RETURNS bool LANGUAGE sql AS 'SELECT $1.id = 1';";

/// Each condition is true of row 1 alone, until its migration.
const MIGRATIONS: [(&str, &str); 16] = [
    (
        "is_noted(id)",
        "DO $$ DECLARE role name := pg_get_userbyid(datdba) FROM pg_database WHERE datname = current_database(); BEGIN
           EXECUTE format('CREATE SCHEMA AUTHORIZATION %I CREATE TABLE noted (id int)', role); END $$",
    ),
    ("is_known(id)", "ALTER SCHEMA legal OWNER TO CURRENT_USER"),
    ("is_listed(id)", "CREATE TABLE public.listed (id int); GRANT SELECT ON public.listed TO PUBLIC"),
    ("tag::word = 'Held'", "DROP DOMAIN word; CREATE DOMAIN word AS varchar(2)"),
    ("state::text = 'held'", "ALTER TYPE state RENAME VALUE 'held' TO 'legal'"),
    ("rank / 2 = 1", "ALTER TABLE notes ALTER rank TYPE numeric"),
    (
        "name < 'm'",
        "CREATE COLLATION words (provider = icu, locale = 'und'); ALTER TABLE notes ALTER name TYPE text COLLATE words",
    ),
    ("(pair).x IS NOT DISTINCT FROM 1", "ALTER TYPE pair RENAME ATTRIBUTE x TO z; ALTER TYPE pair ADD ATTRIBUTE x int"),
    (
        "state < 'free'",
        "ALTER TYPE state RENAME TO was; CREATE TYPE state AS ENUM ('free', 'held');
        ALTER TABLE notes ALTER state TYPE state USING state::text::state",
    ),
    ("tag = 'held'", "CREATE SCHEMA ext; ALTER EXTENSION citext SET SCHEMA ext"),
    ("tag = 'held'", "ALTER TABLE notes ALTER tag TYPE text"),
    ("at = '2020-01-01 10:00'", "SET TimeZone = 'Asia/Tokyo'; ALTER TABLE notes ALTER at TYPE timestamptz"),
    ("state = 'held'", "ALTER TYPE state RENAME VALUE 'held' TO 'legal'; ALTER TYPE state ADD VALUE 'held'"),
    ("is_first(id)", "CREATE FUNCTION is_first(int) RETURNS bool LANGUAGE sql AS 'SELECT false'"),
    ("notes.first", "ALTER TABLE notes ADD first bool DEFAULT false"),
    ("kept", "ALTER TABLE notes RENAME kept TO was_kept; ALTER TABLE notes ADD kept bool DEFAULT false"),
];

#[test]
fn a_hold_keeps_its_table_and_a_purge_stops_until_the_new_meaning_is_accepted() {
    for (condition, migration) in MIGRATIONS {
        let db = Db::new(NOTES);
        let purging = Cli::new(&db, &format!("purges: {{rest: {{table: notes, where: \"NOT {condition}\"}}}}"));
        purging.ok("install");
        let other = Db::new(NOTES);
        let holding = Cli::new(&other, &format!("protect: {{case_118: {{table: notes, where: \"{condition}\"}}}}"));
        holding.ok("install");
        for db in [&db, &other] {
            db.admin().run(migration);
        }
        purging.run("purge rest").exits(2).says(&["pgsweep install"]);
        holding.ok("purge --table notes --where true").says(&["case_118"]);
        assert_eq!([db.ids("notes"), other.ids("notes")], ["1 2", "1 2"], "{migration}");

        purging.ok("install");
        purging.ok("purge rest");
        holding.ok("install --lift case_118");
        holding.ok("purge --table notes --where true");
        assert_eq!([db.ids("notes"), other.ids("notes")], ["", ""], "{migration}");
    }
}

#[test]
fn a_wider_number_or_text_changes_no_meaning() {
    let db = Db::new("CREATE TABLE notes (id int, tag varchar(5)); INSERT INTO notes VALUES (1, 'a'), (2, 'b')");
    let cli = Cli::new(&db, "purges: {it: {table: notes, where: id > 1 AND tag > 'a'}}");
    cli.ok("install");
    db.run("ALTER TABLE notes ALTER id TYPE bigint, ALTER tag TYPE text");
    cli.ok("purge it");
    assert_eq!(db.ids("notes"), "1");
}

#[test]
fn a_hold_keeps_its_table_from_a_role_that_cannot_see_its_operator() {
    let db = Db::new(&format!(
        "CREATE SCHEMA ext; SET search_path = public, ext; {}",
        NOTES.replace("citext;", "citext SCHEMA ext;")
    ));
    db.run(&format!("ALTER DATABASE {} SET search_path = public, ext", db.name()));
    Cli::new(&db, "protect: {case_118: {table: notes, where: tag = 'held'}}").ok("install");
    db.run("GRANT ALL ON SCHEMA pgsweep TO sweeper; GRANT ALL ON ALL TABLES IN SCHEMA pgsweep, public TO sweeper");
    Cli::new(&db.as_role("sweeper"), "").ok("purge --table notes --where true").says(&["case_118"]);
    assert_eq!(db.ids("notes"), "1 2");
}

#[test]
fn a_hold_guards_what_it_reads_through_a_default_argument() {
    let db = Db::new(&format!(
        "{NOTES} CREATE TABLE cases AS SELECT 1 AS note;
         CREATE FUNCTION listed() RETURNS int[] STABLE LANGUAGE sql AS 'SELECT array_agg(note) FROM cases';
         CREATE FUNCTION is_held(int, int[] DEFAULT listed()) RETURNS bool LANGUAGE sql AS 'SELECT $1 = ANY ($2)'"
    ));
    let cli = Cli::new(&db, "protect: {case_118: {table: notes, where: is_held(id)}}");
    cli.ok("install");
    cli.ok("purge --table cases --where true").says(&["case_118"]);
    assert_eq!(db.count("cases"), 1);
}

#[test]
fn a_condition_reads_another_server_only_through_a_materialized_view() {
    let db = Db::new(&format!("{NOTES} CREATE TABLE cases AS SELECT 1 AS note"));
    db.admin().run(
        "CREATE EXTENSION postgres_fdw;
         DO $$ BEGIN EXECUTE format('CREATE SERVER own FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host %L, port %L, dbname %L)',
           trim(current_setting('unix_socket_directories'), '\"'), current_setting('port'), current_database()); END $$;
         CREATE USER MAPPING FOR PUBLIC SERVER own OPTIONS (user 'postgres', password_required 'false');
         CREATE FOREIGN TABLE far (note int) SERVER own OPTIONS (table_name 'cases'); GRANT ALL ON far TO PUBLIC",
    );
    db.run("CREATE VIEW shown AS TABLE far; CREATE MATERIALIZED VIEW copied AS TABLE far");
    for kind in ["protect", "purges"] {
        let cli = |source| Cli::new(&db, &format!("{kind}: {{it: {{table: notes, where: id IN (TABLE {source})}}}}"));
        cli("far").run("check").exits(2).says(&["foreign table far", "materialized view"]);
        cli("shown").run("check").exits(2).says(&["foreign table far"]);
        cli("copied").ok("check");
    }
}

#[test]
fn a_hold_guards_a_table_from_the_moment_that_its_view_reads_it() {
    let db = Db::new(&format!(
        "{NOTES} CREATE TABLE cases (note int); CREATE VIEW listed AS SELECT 0 AS note;
         CREATE TABLE parents (id int PRIMARY KEY); INSERT INTO parents VALUES (1), (2); INSERT INTO cases VALUES (1), (2)"
    ));
    let link = "loose_foreign_keys: {cases: [{table: parents, column: note, on_delete: async_delete}]}";
    let cli = Cli::new(&db, &format!("protect: {{case_118: {{table: notes, where: id IN (TABLE listed)}}}}\n{link}"));
    cli.ok("install");
    let _workers = cli.spawn("run");
    db.run("DELETE FROM parents WHERE id = 2");
    db.wait_until_empty("cases WHERE note = 2");
    db.run("CREATE OR REPLACE VIEW listed AS TABLE cases; DELETE FROM parents");
    db.wait_for("EXISTS (SELECT FROM pgsweep.jobs WHERE hold = 'protected') OR NOT EXISTS (TABLE cases)");
    assert_eq!(db.count("cases"), 1);
}

#[test]
fn values_become_text_as_in_psql_or_the_condition_is_refused() {
    let db = Db::new(
        "CREATE TABLE notes (id int, day date, span interval); INSERT INTO notes VALUES (1, now(), '1 day'), (2, now(), '2 days')",
    );
    let cli = Cli::new(&db, "");
    let purge = |condition| cli.with(&["purge", "--table", "notes", "--where", condition]);
    purge("span::text <> '1 day'").exits(0);
    for (setting, condition) in [
        ("DateStyle = German", "day::text NOT LIKE '%.%'"),
        ("IntervalStyle = iso_8601", "span::text NOT LIKE 'P%'"),
        ("array_nulls = off", "array_position('{NULL}'::text[], NULL) = 1"),
    ] {
        db.run(&format!("ALTER DATABASE {} SET {setting}", db.name()));
        purge(condition).exits(2).says(&[setting.split(' ').next().unwrap()]);
    }
    assert_eq!(db.ids("notes"), "1");
}

#[test]
fn a_rule_stops_when_a_column_of_its_config_becomes_another() {
    let swap = |column: &str, definition: &str| {
        format!("ALTER TABLE notes RENAME {column} TO former; ALTER TABLE notes ADD {column} {definition}")
    };
    let purge = |keys: &str| format!("purges: {{it: {{table: notes, every: 1d, {keys}}}}}");
    let link = "loose_foreign_keys: {notes: [{table: owners, column: id, on_delete: async_delete, conditions: [{column: state, value: free}]}]}";
    for (config, migration) in [
        (purge("keep_newest: {rows: 1, per: [kept], by: id}"), swap("kept", "bool")),
        (purge("older_than: {column: at, age: 100y}"), swap("at", "timestamp DEFAULT '1800-01-01'")),
        (purge("where: id < 3, set: {kept: true}"), swap("kept", "bool")),
        (
            link.into(),
            "ALTER TYPE state RENAME VALUE 'free' TO 'open'; ALTER TYPE state RENAME VALUE 'held' TO 'free'".into(),
        ),
    ] {
        let db = Db::new(&format!("{NOTES} CREATE TABLE owners (id int PRIMARY KEY); INSERT INTO owners VALUES (1)"));
        let cli = Cli::new(&db, &config);
        cli.ok("install");
        db.run(&format!("{migration}; DELETE FROM owners"));
        let before = db.contents();
        cli.run("run --until-idle").exits(2).says(&["pgsweep install"]);
        assert_eq!(db.contents(), before, "{migration}");
        cli.ok("install");
        cli.drain();
        assert_ne!(db.contents(), before, "{migration}");
    }
}

#[test]
fn a_purge_by_name_takes_no_namesake_of_its_table() {
    let db = Db::new("CREATE TABLE notes AS SELECT 1 AS id; CREATE SCHEMA app; CREATE TABLE app.notes AS TABLE notes");
    let cli = Cli::new(&db, "purges: {it: {table: notes, where: id = 1}}");
    cli.ok("install");
    db.run(&format!("ALTER DATABASE {} SET search_path = app", db.name()));
    cli.run("purge it").exits(2).says(&["was installed on"]);
    assert_eq!(db.count("app.notes"), 1);
}

#[test]
fn a_hold_knows_the_columns_of_a_partition_that_leaves_with_a_migration() {
    let db = Db::new(
        "CREATE TABLE notes (id int, kept bool) PARTITION BY RANGE (id);
         CREATE TABLE early PARTITION OF notes FOR VALUES FROM (1) TO (9); INSERT INTO notes VALUES (1, true)",
    );
    let cli = Cli::new(&db, "protect: {case_118: {table: notes, where: kept}}");
    cli.ok("install");
    db.run("ALTER TABLE notes DETACH PARTITION early; ALTER TABLE early RENAME kept TO was; ALTER TABLE early ADD kept bool");
    cli.ok("purge --table early --where true").says(&["case_118"]);
    assert_eq!(db.ids("early"), "1");
}

#[test]
fn a_purge_that_reads_another_tables_local_times_stops_when_the_database_moves() {
    let db = Db::new("CREATE TABLE users (id int); INSERT INTO users VALUES (1); CREATE TABLE visits (ends timestamp)");
    let cli =
        Cli::new(&db, "purges: {idle: {table: users, where: NOT EXISTS (SELECT FROM visits WHERE ends > now())}}");
    cli.ok("install");
    db.run(&format!("ALTER DATABASE {} SET TimeZone = 'America/Los_Angeles'", db.name()));
    db.run("INSERT INTO visits VALUES ((now() + '1h') AT TIME ZONE 'America/Los_Angeles')");
    cli.run("purge idle").exits(2).says(&["America/Los_Angeles"]);
    assert_eq!(db.ids("users"), "1");
}

#[test]
fn a_float_is_not_spelled_in_other_digits_than_its_owner_sees() {
    let db = Db::new("CREATE TABLE notes (share float8); INSERT INTO notes VALUES (0.1::float8 + 0.2::float8)");
    let cli = Cli::new(&db, "protect: {case_118: {table: notes, where: share::text = '0.3'}}");
    cli.ok("check");
    db.run(&format!("ALTER DATABASE {} SET extra_float_digits = 0", db.name()));
    cli.run("install").exits(2).says(&["extra_float_digits"]);
}

#[test]
fn a_purge_stops_when_its_archive_no_longer_takes_a_column_that_is_still_there() {
    let migrations = [
        ("ALTER TABLE notes RENAME body TO content", "1"),
        ("ALTER TABLE old_notes RENAME body TO content", "1"),
        ("ALTER TABLE notes DROP body", ""),
    ];
    for (migration, left) in migrations {
        let db = Db::new("CREATE TABLE notes AS SELECT 1 AS id, 'kept' AS body; CREATE TABLE old_notes (LIKE notes)");
        let cli = Cli::new(&db, "purges: {old: {table: notes, where: id = 1, archive_to: old_notes}}");
        cli.ok("install");
        db.run(migration);
        cli.run("purge old").exits(if left.is_empty() { 0 } else { 2 });
        assert_eq!(db.ids("notes"), left, "{migration}");
        cli.ok("install");
        cli.ok("purge old");
    }
}

#[test]
fn a_whole_row_has_its_table_s_columns_in_every_leaf() {
    let partition = "CREATE TABLE gifts (id int, giver text, taker text) PARTITION BY LIST (id);
        CREATE TABLE old (taker text, giver text, id int); ALTER TABLE gifts ATTACH PARTITION old DEFAULT;";
    let heir = "CREATE TABLE gifts (id int, giver text, taker text); CREATE TABLE old (more int) INHERITS (gifts);";
    let rows = "INSERT INTO old (id, giver, taker) VALUES (1, 'a', 'b'), (2, 'b', 'a'), (3, 'c', 'c')";
    for tables in [partition, heir] {
        let db = Db::new(&format!("{tables} {rows}"));
        let cli = Cli::new(
            &db,
            "protect: {first: {table: gifts, where: \"gifts::text = '(1,a,b)'\"}}
purges: {rest: {table: gifts, where: \"ROW(gifts.*) <> (3, 'c'::text, 'c'::text)\"}}",
        );
        cli.ok("install");
        cli.ok("purge rest").says(&["deleted 1 row"]);
        assert_eq!(db.ids("gifts"), "1 3");
    }
}

#[test]
fn stored_sql_may_not_depend_on_what_a_role_sees() {
    let db =
        Db::new(&format!("{NOTES} CREATE VIEW tenants AS SELECT schema_name::text FROM information_schema.schemata"));
    for kind in ["protect", "purges"] {
        for condition in ["name IN (TABLE tenants)", "name = current_user"] {
            let cli = Cli::new(&db, &format!("{kind}: {{it: {{table: notes, where: {condition}}}}}"));
            cli.run("check").exits(2).says(&["each role"]);
        }
    }
}
