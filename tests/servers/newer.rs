//! What PostgreSQL 17, 18 and 19 have added, and the like on older servers.

use super::*;

/// `None` on an older server.
fn database_since(major: i64, schema: &str) -> Option<Db> {
    Some(Db::new("")).filter(|db| has_version(db, major)).inspect(|db| db.run(schema))
}

const VIRTUAL: &str = "ALTER TABLE parents ADD doubled bigint GENERATED ALWAYS AS (id * 2) VIRTUAL NOT NULL;
    ALTER TABLE children ADD tripled bigint GENERATED ALWAYS AS (id * 3) VIRTUAL CHECK (tripled > 0);";

#[test]
fn rows_with_virtual_columns_are_captured_kept_archived_and_restored() {
    let archive = "CREATE TABLE old_children (id int, tripled bigint)";
    let Some(db) = database_since(18, &format!("{PARENTS} {CHILDREN} {VIRTUAL} {archive}")) else { return };
    let before = db.text("SELECT * FROM children ORDER BY id");
    let link = "{table: parents, column: parent_id, on_delete: async_delete, archive_to: old_children}";
    let family = Family::install(db.session(), db, &format!("loose_foreign_keys: {{children: [{link}]}}\nundo: 1d"));
    assert_sweeps(&family);
    assert_eq!(family.child.count("old_children WHERE tripled = id * 3"), 4);
    family.ok("restore parents --where doubled=2 --yes");
    assert_eq!(family.child.text("SELECT * FROM children ORDER BY id"), before);
}

#[test]
fn transaction_timeout_ends_neither_a_batch_nor_a_vacuum() {
    let slow = "CREATE FUNCTION slow(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS
                  'BEGIN PERFORM pg_sleep(0.7); RETURN $1; END';
                CREATE TABLE logs (id int); INSERT INTO logs VALUES (1), (2); CREATE STATISTICS ON (slow(id)) FROM logs";
    let Some(db) = database_since(17, slow) else { return };
    db.before_delete("logs", "PERFORM pg_sleep(0.7)");
    let cli = Cli::new(&db, "purges: {it: {table: logs, where: id = 1, vacuum: true}}");
    cli.ok("install");
    db.run(&format!("ALTER DATABASE {} SET transaction_timeout = '500ms'", db.name()));
    cli.ok("purge it");
    assert_eq!(db.ids("logs"), "2");
    db.wait_for("pg_stat_get_analyze_count('logs'::regclass) = 1");
}

#[test]
fn what_is_not_enforced_neither_cascades_nor_stands_in_the_way_of_a_restore() {
    let schema =
        "CREATE TABLE users (id int PRIMARY KEY CHECK (id > 5) NOT ENFORCED); INSERT INTO users VALUES (1), (2);
        CREATE TABLE posts (id int, user_id int REFERENCES users ON DELETE CASCADE NOT ENFORCED);
        INSERT INTO posts VALUES (1, 1), (2, 2)";
    let Some(db) = database_since(18, schema) else { return };
    let cli = Cli::new(&db, "undo: 1d");
    cli.run("delete users --where id=1 --yes --strict").exits(3).says(&["posts.user_id"]);
    cli.ok("delete users --where id=1 --yes --also posts.user_id");
    assert_eq!([db.ids("users"), db.ids("posts")], ["2", "2"]);
    cli.ok("restore users --where id=1 --yes");
    assert_eq!([db.ids("users"), db.ids("posts")], ["1 2", "1 2"]);
}

#[test]
fn a_root_with_a_null_under_a_constraint_that_is_not_valid_is_deleted() {
    let schema =
        "CREATE TABLE users (id int, code text UNIQUE); INSERT INTO users VALUES (1, 'a'), (2, NULL), (3, NULL);
        ALTER TABLE users ADD CONSTRAINT has_code NOT NULL code NOT VALID";
    let Some(db) = database_since(18, schema) else { return };
    Cli::new(&db, "").ok("delete users --where id<3 --yes");
    assert_eq!(db.ids("users"), "3");
}

#[test]
fn the_column_of_a_key_that_is_not_enforced_is_searched_whatever_its_name() {
    let schema = "CREATE TABLE users (id int PRIMARY KEY, code text UNIQUE, a int, b int, UNIQUE (a, b));
        INSERT INTO users VALUES (1, 'x', 1, 1), (2, 'y', 1, 2);
        CREATE TABLE posts (id int, author int REFERENCES users NOT ENFORCED, editor text REFERENCES users (code) NOT ENFORCED);
        INSERT INTO posts VALUES (1, 1, NULL), (2, 2, 'x'), (3, 2, 'y');
        CREATE TABLE pairs (x int, y int, FOREIGN KEY (x, y) REFERENCES users (a, b) NOT ENFORCED)";
    let Some(db) = database_since(18, schema) else { return };
    let cli = Cli::new(&db, "");
    let strict = "delete users --where id=1 --yes --strict";
    cli.run(strict).exits(3).says(&["posts.author", "posts.editor", "pairs.y", "several columns"]);
    cli.run(&format!("{strict} --also all")).exits(3);
    cli.ok(&format!("{strict} --also all --ignore pairs.y"));
    assert_eq!([db.ids("users"), db.ids("posts")], ["2", "3"]);
}

#[test]
fn a_virtual_column_that_raises_is_not_read_for_undo() {
    let schema = "CREATE TABLE users (id int PRIMARY KEY, n int, ratio int GENERATED ALWAYS AS (1 / (id - id)));
        CREATE TABLE posts (id int REFERENCES users ON DELETE CASCADE, ratio text GENERATED ALWAYS AS ((1 / (id - id))::text));
        INSERT INTO users (id) VALUES (1), (2); INSERT INTO posts (id) VALUES (1), (2)";
    let Some(db) = database_since(18, schema) else { return };
    let cli = Cli::new(&db, "undo: 1d\npurges: {mark: {table: users, where: id = 2, set: {n: 1}}}");
    cli.ok("purge mark");
    cli.ok("purge --table users --where id=1");
    assert_eq!([db.ids("users WHERE n = 1"), db.ids("posts")], ["2", "2"]);
    cli.ok("restore users --yes");
    assert_eq!([db.ids("users WHERE n IS NULL"), db.ids("posts")], ["1 2", "1 2"]);
}

#[test]
fn a_column_that_only_some_partitions_need_may_be_null_in_the_others() {
    let db = Db::new(
        "CREATE TABLE users (id int, part int NOT NULL, code text, UNIQUE (part, code)) PARTITION BY LIST (part);
        CREATE TABLE coded PARTITION OF users (code NOT NULL) FOR VALUES IN (1); CREATE TABLE rest PARTITION OF users DEFAULT;
        INSERT INTO users VALUES (1, 1, 'a'), (2, 2, NULL), (3, 2, NULL)",
    );
    let cli = Cli::new(&db, "undo: 1d");
    cli.ok("delete users --where id<3 --yes");
    assert_eq!(db.ids("users"), "3");
    cli.ok("restore users --yes");
    assert_eq!(db.ids("users"), "1 2 3");
}

#[test]
fn a_null_cannot_be_set_under_a_constraint_that_is_not_valid() {
    let schema = "CREATE TABLE users (id int, code text); ALTER TABLE users ADD NOT NULL code NOT VALID";
    let Some(db) = database_since(18, schema) else { return };
    let cli = Cli::new(&db, "purges: {it: {table: users, where: id = 1, set: {code: null}}}");
    cli.run("check").exits(2).says(&["users.code cannot be null"]);
}

#[test]
fn nor_can_one_return() {
    let schema = "CREATE TABLE users (id int PRIMARY KEY, code text); INSERT INTO users VALUES (1, 'a'), (2, NULL);
        ALTER TABLE users ADD NOT NULL code NOT VALID";
    let Some(db) = database_since(18, schema) else { return };
    let cli = Cli::new(&db, "undo: 1d");
    cli.ok("delete users --where true --yes");
    cli.run("restore users --where true --dry-run").exits(3).says(&["code is NOT NULL"]);
}

#[test]
fn a_full_replica_identity_needs_its_generated_columns_published() {
    let schema = "CREATE TABLE logs (id int, doubled int GENERATED ALWAYS AS (id * 2) STORED);
        INSERT INTO logs VALUES (1), (2), (3); ALTER TABLE logs REPLICA IDENTITY FULL; CREATE PUBLICATION feed FOR TABLE logs";
    let Some(db) = database_since(18, schema) else { return };
    let cli = Cli::new(&db, "purges: {first: {table: logs, where: id = 1}, second: {table: logs, where: id = 2}}");
    cli.run("check").exits(2).says(&["feed", "REPLICA IDENTITY DEFAULT"]);
    db.run("ALTER PUBLICATION feed SET (publish_generated_columns = stored)");
    cli.ok("purge first");
    db.run("ALTER TABLE logs ADD tripled int GENERATED ALWAYS AS (id * 3) VIRTUAL");
    cli.run("check").exits(2).says(&["feed", "REPLICA IDENTITY DEFAULT"]);
    db.run("ALTER TABLE logs ADD PRIMARY KEY (id), REPLICA IDENTITY DEFAULT");
    cli.ok("purge second");
    assert_eq!(db.ids("logs"), "3");
}

#[test]
fn a_vacuum_takes_the_owner_or_the_maintain_privilege() {
    let db = Db::new(
        "CREATE TABLE logs (id int); INSERT INTO logs VALUES (1); GRANT SELECT, UPDATE, DELETE ON logs TO sweeper",
    );
    db.admin().run("CREATE SCHEMA pgsweep AUTHORIZATION sweeper");
    let cli = Cli::new(&db.as_role("sweeper"), "purges: {it: {table: logs, where: id = 1, vacuum: true}}");
    cli.ok("purge it").says(&["logs was not vacuumed"]);
    if has_version(&db, 17) {
        db.run("INSERT INTO logs VALUES (1); GRANT MAINTAIN ON logs TO sweeper");
        cli.ok("purge it");
        db.wait_for("pg_stat_get_vacuum_count('logs'::regclass) = 1");
    }
}

#[test]
fn a_slot_that_the_server_has_given_up_holds_no_work() {
    let cluster = Cluster::start(&[("wal_level", "logical")]);
    let family = family_on(&cluster, &format!("{LINK}throttle: {{max_slot_lag: 1MB, max_replica_lag: 1h}}"));
    let admin = family.child.admin();
    admin.run("SELECT pg_create_physical_replication_slot('standby', true)");
    admin.run("SELECT pg_create_logical_replication_slot('consumer', 'pgoutput')");
    admin.run("CREATE TABLE noise AS SELECT generate_series(1, 50000)");
    family.assert_unhealthy(&["standby"]);
    admin.run(match admin.number("SHOW server_version_num") >= 180_000 {
        true => "ALTER SYSTEM SET idle_replication_slot_timeout = '1s'",
        false => "ALTER SYSTEM SET max_slot_wal_keep_size = 0",
    });
    admin.run("SELECT pg_reload_conf()");
    wait_until("both slots are lost", || {
        admin.run("SELECT pg_switch_wal(); CHECKPOINT");
        admin.count("pg_replication_slots WHERE wal_status = 'lost'") == 2
    });
    assert_sweeps(&family);
}

/// PostgreSQL 19 is imitated: there, a logical slot raises the level of a server whose `wal_level` is `replica`.
#[test]
fn a_publication_is_an_obstacle_by_the_effective_wal_level() {
    let db = Db::new(&format!("{PARENTS} {CHILDREN}"));
    db.admin().run("CREATE PUBLICATION everything FOR ALL TABLES; REVOKE ALL ON pg_replication_slots FROM PUBLIC");
    let cli = Cli::new(&db, LINK);
    cli.ok("install");
    cli.ok("uninstall");
    db.admin().run(
        "ALTER FUNCTION current_setting(text, bool) RENAME TO real_setting;
         CREATE FUNCTION pg_catalog.current_setting(text, bool) RETURNS text LANGUAGE sql STABLE AS
           $$ SELECT CASE $1 WHEN 'effective_wal_level' THEN 'logical' ELSE real_setting($1, $2) END $$",
    );
    cli.run("install").exits(2).says(&["everything", "--subscribers-ready"]);
}
