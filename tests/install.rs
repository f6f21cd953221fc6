//! `install`, `uninstall` and `untrack`, as a table owner with no superuser.

use crate::support::*;

const SPLIT: &str = "CREATE TABLE split (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE leaf PARTITION OF split DEFAULT;";

/// Every schema, relation, function, type and trigger that is not built in.
fn objects(db: &Db) -> Vec<String> {
    db.rows(
        "SELECT name FROM (
           SELECT oid, nspname FROM pg_namespace UNION ALL SELECT oid, relname FROM pg_class WHERE relname !~ '^pg_toast'
           UNION ALL SELECT oid, proname FROM pg_proc UNION ALL SELECT oid, typname FROM pg_type
           UNION ALL SELECT oid, tgname FROM pg_trigger WHERE NOT tgisinternal
         ) objects (oid, name) WHERE oid >= 16384 ORDER BY 1",
    )
}

fn triggers(db: &Db) -> i64 {
    db.count("pg_trigger WHERE tgrelid = 'parents'::regclass")
}

#[test]
fn installing_again_keeps_the_backlog_and_takes_no_lock_on_the_parent() {
    let family = Family::apart(PARENTS, CHILDREN, LINK);
    family.delete_parent(1);
    family.stage();
    family.delete_parent(2);
    let before = objects(&family.parent);
    assert!(before.contains(&"parents_loose_fk_trigger".to_owned()));
    let writer = family.parent.begin("INSERT INTO parents VALUES (9)");
    family.ok("install");
    writer.commit();
    assert_eq!((objects(&family.parent), family.total("staged_rows")), (before, 4));
    family.drain();
    assert_eq!(family.census(), "3:4");
    family.assert_idle();
}

#[test]
fn several_installs_at_once_all_succeed() {
    let db = Db::new(&format!("{PARENTS} {CHILDREN}"));
    let cli = Cli::new(&db, LINK);
    for install in [(); 4].map(|()| cli.spawn("install")) {
        install.finish().exits(0);
    }
    cli.assert_idle();
}

#[test]
fn uninstall_leaves_nothing_behind_and_can_be_repeated() {
    let (main, ci) = (Db::new(&format!("{PARENTS} {SPLIT}")), Db::new(CHILDREN));
    let before = (objects(&main), objects(&ci));
    let family = Family::install(main, ci, &format!("{LINK}track: [split]"));
    family.delete_parent(1);
    family.drain();
    for _ in 0..2 {
        family.ok("uninstall");
        assert_eq!((objects(&family.parent), objects(&family.child)), before);
    }
    family.delete_parent(2);
}

#[test]
fn uninstall_discards_pending_work_only_by_force() {
    for staged in [false, true] {
        let family = Family::apart(PARENTS, CHILDREN, LINK);
        family.delete_parent(1);
        if staged {
            family.stage();
        }
        let before = (objects(&family.parent), objects(&family.child));
        family.run("uninstall").exits(1).says(&["--force"]);
        assert_eq!((objects(&family.parent), objects(&family.child)), before);
        family.ok("uninstall --force");
        assert_eq!((triggers(&family.parent), family.census()), (0, "1:4 2:4 3:4".into()));
    }
}

#[test]
fn uninstall_does_not_take_the_users_objects_with_it() {
    let family = Family::usual();
    let table =
        family.parent.text("SELECT relid::regclass FROM pg_stat_user_tables WHERE schemaname = 'pgsweep' LIMIT 1");
    family.parent.run(&format!("CREATE VIEW dashboard AS SELECT count(*) FROM {table}"));
    family.run("uninstall").exits(1);
    assert_eq!(family.parent.count("dashboard"), 1);
}

#[test]
fn the_printed_scripts_do_what_the_commands_do() {
    let (main, ci) = (Db::new(&format!("{PARENTS} {SPLIT}")), Db::new(CHILDREN));
    let databases = [("main", &main), ("ci", &ci)];
    let cli = Cli::across(&databases, &format!("{LINK}track: [split]"));
    let before = databases.map(|(_, db)| objects(db));
    let scripts =
        |command: &str| databases.map(|(name, db)| (db, cli.ok(&format!("{command} --sql --database {name}")).stdout));

    let up = scripts("install");
    assert_eq!(databases.map(|(_, db)| objects(db)), before);
    up.iter().chain(&up).for_each(|(db, script)| db.run(script));
    main.run("DELETE FROM parents WHERE id = 1");
    cli.drain();
    assert_eq!(ci.count("children"), 8);
    cli.assert_idle();

    let down = scripts("uninstall");
    assert_ne!(triggers(&main), 0);
    down.iter().for_each(|(db, script)| db.run(script));
    assert_eq!(databases.map(|(_, db)| objects(db)), before);
}

#[test]
fn the_application_never_queues_behind_a_command_that_waits_for_its_lock() {
    let db = Db::new(&format!("{PARENTS} {CHILDREN}"));
    let cli = Cli::new(&db, LINK);
    let application = db.session();
    application.run("SET lock_timeout = '1s'");
    for (command, tracked) in [("install", true), ("untrack parents", false), ("install", true), ("uninstall", false)] {
        let long_transaction = db.begin("LOCK parents IN ROW EXCLUSIVE MODE");
        let waiting = cli.spawn(command);
        db.wait_for_session("wait_event = 'relation'");
        application.run("DELETE FROM parents WHERE id = 99");
        long_transaction.commit();
        waiting.finish().exits(0);
        assert_eq!(triggers(&db) > 0, tracked, "{command}");
    }
}

#[test]
fn untrack_drops_the_triggers_keeps_the_queue_and_shows_the_gap() {
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        family.delete_parent(1);
        family.ok("untrack parents");
        family.ok("untrack parents");
        assert_eq!(triggers(&family.parent), 0);
        family.delete_parent(2);
        family.assert_unhealthy(&["parents"]);
        family.run("run --until-idle");
        assert_eq!(family.census(), "2:4 3:4");

        family.ok("install");
        family.delete_parent(3);
        family.run("run --until-idle");
        assert_eq!(family.census(), "2:4");
        family.assert_unhealthy(&["orphans"]);
        family.run("untrack parnets").exits(2).says(&["parnets"]);
    }
}

#[test]
fn a_trigger_that_pgsweep_did_not_create_is_never_replaced_or_dropped() {
    let db = Db::new(&format!(
        "{PARENTS} {CHILDREN} CREATE FUNCTION theirs() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
         CREATE TRIGGER parents_loose_fk_trigger AFTER DELETE ON parents EXECUTE FUNCTION theirs()"
    ));
    let cli = Cli::new(&db, LINK);
    assert_ne!(cli.run("install").says(&["parents_loose_fk_trigger"]).code, Some(0));
    cli.run("untrack parents");
    cli.run("uninstall --force");
    assert_eq!(db.count("pg_trigger WHERE tgfoid = 'theirs'::regproc"), 1);
}

#[test]
fn a_role_that_owns_no_table_can_take_its_triggers_out_again() {
    let db = Db::new(&format!(
        "{PARENTS} {CHILDREN} GRANT SELECT, TRIGGER ON parents TO sweeper; GRANT SELECT, UPDATE, DELETE ON children TO sweeper"
    ));
    db.admin().run("CREATE SCHEMA pgsweep AUTHORIZATION sweeper");
    let cli = Cli::new(&db.as_role("sweeper"), LINK);
    for command in ["untrack parents", "uninstall"] {
        cli.ok("install");
        assert_eq!(db.count("pg_trigger WHERE tgrelid = 'parents'::regclass"), 2);
        cli.ok(command);
        assert_eq!(db.count("pg_trigger WHERE tgrelid = 'parents'::regclass"), 0);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_script_that_cannot_be_written_is_a_failure() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let family = Family::usual();
    let output = family.command(["install", "--sql"]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write to stdout"));
}
