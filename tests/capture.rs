//! The application's DELETE stays cheap, needs no grant, and never fails because of pgsweep.

use crate::support::*;

const PARTITIONED: &str = "CREATE TABLE parents (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE leaf PARTITION OF parents DEFAULT; INSERT INTO parents VALUES (1), (2), (3);";

/// A parent for each kind of trigger: by statement, and by row.
fn families() -> [Family; 2] {
    [PARENTS, PARTITIONED].map(|parents| Family::together(parents, CHILDREN, LINK))
}

#[test]
fn the_application_needs_no_new_grant() {
    for family in families() {
        family.parent.run("GRANT DELETE ON parents TO app");
        family.parent.as_role("app").run("SET search_path = ''; DELETE FROM public.parents");
        family.drain();
        assert_eq!(family.census(), "");
    }
}

#[test]
fn a_delete_of_no_rows_writes_nothing() {
    for family in families() {
        let session = family.parent.begin("DELETE FROM parents WHERE id = 99");
        assert_eq!(session.text("SELECT txid_current_if_assigned()"), "null");
    }
}

#[test]
fn a_bulk_delete_queues_few_rows_and_opens_no_subtransaction() {
    let family = Family::usual();
    family.parent.run("INSERT INTO parents SELECT generate_series(4, 20000)");
    let session = family.parent.begin("DELETE FROM parents");
    let queued = session.number("SELECT sum(n_tup_ins) FROM pg_stat_xact_user_tables WHERE schemaname = 'pgsweep'");
    assert!((1..=100).contains(&queued), "{queued} rows");
    // A row written in a subtransaction carries that one's id.
    for table in session.rows("SELECT relid::regclass FROM pg_stat_xact_user_tables WHERE n_tup_ins > 0") {
        assert_eq!(session.count(&format!("{table} WHERE xmin = pg_current_xact_id()::xid")), queued);
    }
    session.commit();
    assert_eq!(family.total("waiting_keys"), 20_000);
}

#[test]
fn concurrent_deletes_do_not_wait_for_each_other() {
    for family in families() {
        let serializable =
            "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SET LOCAL lock_timeout = 1; SET enable_seqscan = off";
        let sessions =
            [1, 2].map(|id| family.parent.begin(&format!("{serializable}; DELETE FROM parents WHERE id = {id}")));
        sessions.iter().for_each(|session| session.commit());
        family.drain();
        assert_eq!(family.census(), "3:4");
    }
}

#[test]
fn an_open_connection_keeps_deleting_after_the_key_is_widened() {
    // A partition key cannot change type, so inheritance is what brings the row-level trigger here.
    for parents in [PARENTS, &format!("{PARENTS} CREATE TABLE heir () INHERITS (parents)")] {
        let family = Family::together(parents, CHILDREN, LINK);
        let _run = family.spawn("run");
        family.delete_parent(1);
        family.child.wait_until_empty("children WHERE parent_id = 1");
        family.child.run("ALTER TABLE parents ALTER id TYPE bigint");
        family.child.run("ALTER TABLE children ALTER parent_id TYPE bigint");
        family.child.run("INSERT INTO parents VALUES (3000000000); INSERT INTO children VALUES (99, 3000000000)");
        family.parent.run("DELETE FROM parents WHERE id <> 3");
        family.child.wait_until_empty("children WHERE parent_id <> 3");
        assert_eq!(family.census(), "3:4");
    }
}

#[test]
fn a_delete_survives_the_loss_of_its_key_column_and_status_says_so() {
    let family = Family::usual();
    family.parent.session().run("ALTER TABLE parents DROP id");
    family.parent.run("DELETE FROM parents");
    // With the column back the link is sound, so only the lost deletes can be the problem.
    family.parent.run("ALTER TABLE parents ADD id int PRIMARY KEY");
    family.ok("install");
    family.assert_unhealthy(&["known gap", "while its key column was gone"]);
    assert_eq!(family.census(), "1:4 2:4 3:4");
}

#[test]
fn a_delete_is_captured_while_its_key_column_has_another_name() {
    for parents in [PARENTS, PARTITIONED] {
        let family = Family::together(parents, CHILDREN, LINK);
        family.delete_parent(1);
        family.parent.session().run("ALTER TABLE parents RENAME id TO key");
        family.parent.run("DELETE FROM parents WHERE key = 2");
        family.run("run --until-idle");
        family.parent.session().run("ALTER TABLE parents RENAME key TO id");
        family.drain();
        assert_eq!(family.census(), "3:4");
    }
}

#[test]
fn capture_depends_on_no_row_of_pgsweeps_tables() {
    for family in families() {
        let tables = family.parent.rows("SELECT relid::regclass FROM pg_stat_user_tables WHERE schemaname = 'pgsweep'");
        // This is what a schema-only restore leaves.
        family.parent.run(&format!("TRUNCATE {} RESTART IDENTITY", tables.join(", ")));
        family.delete_parent(1);
        family.ok("install");
        family.run("run --until-idle");
        assert_eq!(family.census(), "2:4 3:4");
    }
}

#[test]
fn the_trigger_runs_no_cast_of_the_applications() {
    let parents = "CREATE TYPE mood AS ENUM ('1', '2'); CREATE TABLE parents (id mood PRIMARY KEY);
        INSERT INTO parents VALUES ('1'), ('2');
        CREATE FUNCTION spell(mood) RETURNS text LANGUAGE plpgsql AS $$ BEGIN RAISE 'the cast ran'; END $$;
        CREATE CAST (mood AS text) WITH FUNCTION spell";
    let family = Family::together(parents, "CREATE TABLE children AS SELECT id parent_id FROM parents", LINK);
    family.parent.run("DELETE FROM parents WHERE id = '1'");
    family.drain();
    assert_eq!(family.census(), "2:1");
}

#[test]
fn privileged_functions_pin_their_search_path_and_are_closed_to_others() {
    for family in families() {
        let definers = "pg_proc WHERE prosecdef AND proowner = 'owner'::regrole";
        let safe = "proconfig::text LIKE '%search_path=%' AND NOT has_function_privilege('app', oid, 'EXECUTE')";
        assert_eq!(family.parent.text(&format!("SELECT bool_and(({safe}) IS TRUE) FROM {definers}")), "t");
    }
}

#[test]
fn everything_works_in_a_database_that_publishes_all_its_tables() {
    for family in Family::both(PARENTS, CHILDREN, LINK) {
        family.parent.admin().run("CREATE PUBLICATION one FOR ALL TABLES");
        family.child.admin().run("CREATE PUBLICATION two FOR ALL TABLES");
        family.delete_parent(1);
        family.drain();
        assert_eq!(family.census(), "2:4 3:4");
        let keyless = "pg_stat_user_tables WHERE relid NOT IN (SELECT indrelid FROM pg_index WHERE indisprimary)";
        assert_eq!(family.parent.text(&format!("SELECT relname FROM {keyless}")), "");
    }
}

#[test]
fn the_key_is_followed_by_name_when_another_column_takes_its_place() {
    for name in ["id", "found"] {
        let parents =
            format!("CREATE TABLE parents ({name} int PRIMARY KEY); INSERT INTO parents VALUES (1), (2), (3)");
        let family = Family::together(&parents, CHILDREN, LINK);
        family.parent.run(&format!("DELETE FROM parents WHERE {name} = 1"));
        family.child.run(&format!(
            "ALTER TABLE parents ADD wide bigint; UPDATE parents SET wide = {name};
             ALTER TABLE parents DROP CONSTRAINT parents_pkey, ALTER {name} DROP NOT NULL; UPDATE parents SET {name} = NULL;
             ALTER TABLE parents RENAME {name} TO narrow; ALTER TABLE parents RENAME wide TO {name};
             ALTER TABLE parents ADD PRIMARY KEY ({name})"
        ));
        family.parent.run(&format!("DELETE FROM parents WHERE {name} = 2"));
        family.drain();
        assert_eq!(family.census(), "3:4");
    }
}
