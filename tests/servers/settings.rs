//! What a server, a database or a role may have set.

use super::*;

fn set(db: &Db, setting: &str) {
    db.admin().run(&format!("ALTER DATABASE {} SET {setting}", db.name()));
}

#[test]
fn a_frozen_database_is_not_written_and_work_resumes_by_itself() {
    let family = Family::usual();
    let admin = family.child.admin();
    let run = family.spawn("run");
    family.delete_parent(3);
    family.child.wait_until_empty("children WHERE parent_id = 3");

    // Its open sessions would not notice by themselves.
    family.ok("pause");
    family.delete_parent(1);
    family.child.wait_for("EXISTS (SELECT FROM pgsweep.jobs WHERE pass_started_at IS NULL)");
    set(&family.child, "default_transaction_read_only = on");
    let before = admin.text("SELECT now()");
    admin.wait_for(&format!(
        "NOT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database()
                     AND application_name = 'pgsweep' AND backend_start < '{before}' AND state_change > now() - interval '1 s')"
    ));
    admin.run("UPDATE pgsweep.rules SET paused = '{}'");
    wait_until("the log says why", || run.log().contains("read_only"));
    family.ok("status").says(&["brake read_only holds", "default_transaction_read_only"]);
    assert_eq!(family.census(), "1:4 2:4");

    admin.run(&format!("ALTER DATABASE {} RESET ALL", family.child.name()));
    family.child.wait_until_empty("children WHERE parent_id = 1");
}

#[test]
fn commands_say_that_the_database_is_read_only() {
    let family = Family::usual();
    family.delete_parent(1);
    set(&family.child, "default_transaction_read_only = on");
    family.run("run --until-idle").exits(3).says(&["read-only"]);
    family.run("purge --table children --where true").exits(1).says(&["read-only"]);
    family.ok("check");
    assert_eq!(family.census(), "1:4 2:4 3:4");
}

#[test]
fn no_commit_waits_for_a_standby_that_the_user_does_not_wait_for() {
    for level in ["local", "off"] {
        let cluster = Cluster::start(&[("synchronous_standby_names", "absent"), ("synchronous_commit", level)]);
        assert_sweeps(&family_on(&cluster, LINK));
    }
}

#[test]
fn a_commit_that_must_last_keeps_a_higher_level() {
    let family = Family::usual();
    set(&family.child, "synchronous_commit = remote_apply");
    family.child.run(
        "CREATE TABLE levels (level text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN INSERT INTO public.levels VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER note AFTER INSERT ON pgsweep.sweeps INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()",
    );
    assert_sweeps(&family);
    assert_eq!(family.child.text("SELECT DISTINCT level FROM levels"), "remote_apply");
}

#[test]
fn settings_that_would_change_a_result_or_a_plan_do_not() {
    let parents = "CREATE TABLE parents (id int PRIMARY KEY); INSERT INTO parents VALUES (1), (2), (3);";
    let below =
        "CREATE TABLE notes (child_id int REFERENCES children ON DELETE CASCADE); INSERT INTO notes VALUES (1), (5);
                 CREATE TABLE seen (settings text); CREATE TABLE pins (id int REFERENCES children)";
    let db = Db::new(&format!("{parents} {CHILDREN} {below}"));
    let hostile = "plan_cache_mode = force_generic_plan, enable_tidscan = off, array_nulls = off, exit_on_error = on, \
        quote_all_identifiers = on, standard_conforming_strings = off, transform_null_equals = on, bytea_output = escape, \
        default_transaction_isolation = serializable, default_transaction_deferrable = on, gin_fuzzy_search_limit = 1, \
        xmloption = document, enable_indexscan = off, work_mem = 64, client_min_messages = debug1, \
        client_encoding = LATIN1, lock_timeout = 1, DateStyle = German";
    hostile.split(", ").for_each(|setting| set(&db, setting));
    db.before_delete(
        "children",
        "INSERT INTO seen VALUES (current_setting('plan_cache_mode') || current_setting('enable_tidscan'))",
    );
    db.run("INSERT INTO pins VALUES (2)");
    let family = Family::install(db.session(), db, LINK);
    family.delete_parent(1);
    family.run("run --until-idle").exits(3).says(&["pins"]);
    assert_eq!(family.census(), "1:1 2:4 3:4");
    assert_eq!(family.child.text("SELECT child_id FROM notes"), "5");
    assert_eq!(family.child.text("SELECT DISTINCT settings FROM seen"), "autoon");
}

#[test]
fn rows_do_not_go_while_real_keys_are_switched_off() {
    let family = Family::usual();
    family.delete_parent(1);
    set(&family.child, "session_replication_role = replica");
    family.run("run --until-idle").exits(3).says(&["session_replication_role"]);
    assert_eq!(family.census(), "1:4 2:4 3:4");
}
