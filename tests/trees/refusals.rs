//! A row that is too large for a batch ends as PostgreSQL's own cascade would leave it: gone, or whole.

use super::{census, delete, tenants};
use crate::support::{Db, Output};

const ACCOUNTS: &str = "CREATE TABLE accounts (id int PRIMARY KEY); INSERT INTO accounts VALUES (1), (2);";
const CONFIG: &str = "delete: {batch_size: 8}
purges: {closed: {table: tenants, where: closed}}
loose_foreign_keys: {tenants: [{table: accounts, column: id, on_delete: async_delete}]}";

#[derive(Clone, Copy, Debug)]
enum Way {
    Purge,
    Link,
    Tree,
}

const EVERY_WAY: [Way; 3] = [Way::Purge, Way::Link, Way::Tree];

fn remove_first_tenant(way: Way, more: &str) -> (Db, Output) {
    let (db, cli) = tenants(&format!("{ACCOUNTS} {more}"), CONFIG);
    let output = match way {
        Way::Purge => cli.run("purge closed"),
        Way::Tree => delete(&cli, "tenants", "closed", "--yes"),
        Way::Link => {
            cli.ok("install");
            db.run("DELETE FROM accounts WHERE id = 1");
            cli.run("run --until-idle")
        }
    };
    (db, output)
}

/// The tenants that PostgreSQL's own cascade leaves.
fn left_by_postgres(more: &str) -> String {
    let (db, _) = tenants(more, "");
    db.run(
        "DO $$ BEGIN DELETE FROM tenants WHERE id = 1; SET CONSTRAINTS ALL IMMEDIATE;
         EXCEPTION WHEN integrity_constraint_violation OR raise_exception OR object_not_in_prerequisite_state
           OR invalid_column_reference THEN NULL; END $$",
    );
    db.ids("tenants")
}

#[track_caller]
fn assert_stays_whole(more: &str, cause: &str) {
    assert_eq!(left_by_postgres(more), "1 2", "{more}");
    for way in EVERY_WAY {
        let (db, output) = remove_first_tenant(way, more);
        assert_eq!(census(&db), [2, 6, 24, 120], "{way:?} with {more}\n{output}");
        output.exits(3).says(&[cause]);
    }
}

#[track_caller]
fn assert_goes(ways: &[Way], more: &str) {
    assert_eq!(left_by_postgres(more), "2", "{more}");
    for &way in ways {
        let (db, output) = remove_first_tenant(way, more);
        assert_eq!(census(&db), [1, 3, 12, 60], "{way:?} with {more}\n{output}");
        output.exits(0);
    }
}

/// A trigger that raises "legal hold" if `condition` is true. `timing` is `BEFORE`, `AFTER` or `DEFERRED`.
fn guard(timing: &str, table: &str, condition: &str) -> String {
    let trigger = match timing {
        "DEFERRED" => format!("CONSTRAINT TRIGGER guard AFTER DELETE ON {table} INITIALLY DEFERRED"),
        _ => format!("TRIGGER guard {timing} DELETE ON {table}"),
    };
    format!(
        "CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql SET search_path = public AS
           $$ BEGIN IF {condition} THEN RAISE 'legal hold'; END IF; RETURN OLD; END $$;
         CREATE {trigger} FOR EACH ROW EXECUTE FUNCTION guard()"
    )
}

#[test]
fn a_key_that_holds_at_any_depth_keeps_the_row_whole() {
    for (parent, id) in [("projects", 2), ("issues ON DELETE RESTRICT", 6), ("notes (id) INITIALLY DEFERRED", 59)] {
        let holds = format!(
            "ALTER TABLE notes ADD UNIQUE (id);
             CREATE TABLE holds (id int REFERENCES {parent}); INSERT INTO holds VALUES ({id})"
        );
        assert_stays_whole(&holds, "holds");
    }
}

#[test]
fn a_set_null_that_a_constraint_forbids_keeps_the_row_whole() {
    for (column, id) in [
        ("NOT NULL REFERENCES tenants", 1),
        ("CHECK (target IS NOT NULL) REFERENCES projects", 2),
        ("CHECK (target IS NOT NULL) REFERENCES issues", 11),
    ] {
        let pins =
            format!("CREATE TABLE pins (target int {column} ON DELETE SET NULL); INSERT INTO pins VALUES ({id})");
        assert_stays_whole(&pins, "pins");
    }
}

#[test]
fn nulls_that_collide_only_across_batches_keep_the_row_whole() {
    let docs = "CREATE TABLE docs (tenant int REFERENCES tenants ON DELETE SET NULL, name int); CREATE INDEX ON docs (tenant);
        CREATE UNIQUE INDEX names ON docs (name) WHERE tenant IS NULL; INSERT INTO docs SELECT 1, n % 29 FROM generate_series(1, 30) n";
    assert_stays_whole(docs, "names");
}

#[test]
fn a_publication_that_forbids_the_delete_keeps_the_row_whole() {
    let members =
        "CREATE TABLE members (tenant int REFERENCES tenants ON DELETE CASCADE); CREATE INDEX ON members (tenant);
        INSERT INTO members VALUES (1); CREATE PUBLICATION cdc FOR TABLE members";
    assert_stays_whole(members, "members");
    if Db::new("").number("SELECT current_setting('server_version_num')::int") >= 150_000 {
        assert_stays_whole("CREATE PUBLICATION cdc FOR TABLE tenants WHERE (closed)", "tenants");
    }
}

#[test]
fn a_trigger_that_sums_up_a_statement_gets_all_its_rows() {
    let outbox = "CREATE TABLE outbox (topic int PRIMARY KEY);
        CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql
          AS $$ BEGIN INSERT INTO outbox SELECT DISTINCT issue_id / 12 FROM gone; RETURN NULL; END $$;
        CREATE TRIGGER announce AFTER DELETE ON notes REFERENCING OLD TABLE AS gone EXECUTE FUNCTION announce()";
    assert_goes(&EVERY_WAY, outbox);
}

#[test]
fn a_set_default_that_a_constraint_forbids_keeps_the_row_whole() {
    // The default is missing; is doomed too; is free for only one of the two rows.
    for column in ["DEFAULT 99", "DEFAULT 5", "DEFAULT 20 UNIQUE"] {
        let pins = format!(
            "CREATE TABLE pins (target int {column} REFERENCES issues ON DELETE SET DEFAULT);
             INSERT INTO pins VALUES (0), (11)"
        );
        assert_stays_whole(&pins, "pins");
    }
}

#[test]
fn a_before_trigger_that_defends_a_descendant_keeps_the_row_whole() {
    assert_stays_whole(&guard("BEFORE", "notes", "OLD.id = 31"), "legal hold");
    assert_stays_whole(&guard("BEFORE", "projects", "OLD.id = 2"), "legal hold");
}

#[test]
fn an_after_trigger_that_refuses_keeps_the_row_whole() {
    assert_stays_whole(&guard("AFTER", "tenants", "true"), "legal hold");
    assert_stays_whole(&guard("AFTER", "issues", "OLD.id = 6"), "legal hold");
}

#[test]
fn a_deferred_trigger_that_refuses_keeps_the_row_whole() {
    assert_stays_whole(&guard("DEFERRED", "tenants", "true"), "legal hold");
    assert_stays_whole(&guard("DEFERRED", "notes", "OLD.id = 31"), "legal hold");
}

#[test]
fn a_trigger_that_guards_the_last_member_keeps_the_row_whole() {
    for (timing, table, is_last) in [
        ("BEFORE", "projects", "(SELECT count(*) FROM projects WHERE tenant_id = OLD.tenant_id) = 1"),
        ("AFTER", "notes", "NOT EXISTS (SELECT FROM notes WHERE id < 60)"),
        ("DEFERRED", "issues", "NOT EXISTS (SELECT FROM issues WHERE project_id = OLD.project_id)"),
    ] {
        assert_stays_whole(&guard(timing, table, is_last), "legal hold");
    }
}

#[test]
fn descendants_that_refuse_only_while_their_parent_exists_go_with_it() {
    let has_tenant = "EXISTS (SELECT FROM tenants WHERE id = OLD.tenant_id)";
    let is_last = "NOT EXISTS (SELECT FROM projects WHERE tenant_id = OLD.tenant_id)";
    for trigger in [
        guard("BEFORE", "projects", has_tenant),
        guard("BEFORE", "notes", "EXISTS (SELECT FROM issues WHERE id = OLD.issue_id)"),
        guard("AFTER", "projects", &format!("{has_tenant} AND {is_last}")),
    ] {
        assert_goes(&EVERY_WAY, &trigger);
    }
}

/// Members and tasks cascade from their tenant, and each task names a member through `key`.
fn members_and_tasks(key: &str, tables: [&str; 2]) -> String {
    let cascades = tables
        .map(|table| format!("ALTER TABLE {table} ADD FOREIGN KEY (tenant_id) REFERENCES tenants ON DELETE CASCADE;"));
    format!(
        "CREATE TABLE members (id int PRIMARY KEY, tenant_id int, UNIQUE (tenant_id, id));
         CREATE TABLE tasks (id int PRIMARY KEY, tenant_id int, member_id int, FOREIGN KEY {key});
         INSERT INTO members SELECT n, n / 20 + 1 FROM generate_series(0, 39) n;
         INSERT INTO tasks SELECT n, n / 40 + 1, n / 2 FROM generate_series(0, 79) n; {}",
        cascades.concat()
    )
}

#[test]
fn keys_between_rows_that_all_go_hold_nothing() {
    for (key, tables) in [
        ("(member_id) REFERENCES members", ["members", "tasks"]),
        ("(member_id) REFERENCES members", ["tasks", "members"]),
        ("(tenant_id, member_id) REFERENCES members (tenant_id, id)", ["members", "tasks"]),
    ] {
        // A tree delete asks for `--follow` instead.
        assert_goes(&[Way::Purge, Way::Link], &members_and_tasks(key, tables));
    }
}

#[test]
fn such_a_key_does_hold_from_a_row_that_stays() {
    let schema = members_and_tasks("(member_id) REFERENCES members", ["members", "tasks"]);
    assert_stays_whole(&format!("{schema} UPDATE tasks SET member_id = 19 WHERE id = 79"), "tasks");
}

#[test]
fn an_archive_that_refuses_the_row_keeps_it_whole() {
    for notes in [0, 110_000] {
        let more = format!(
            "CREATE TABLE old_tenants (id int CHECK (id <> 1), closed bool);
             INSERT INTO notes SELECT -n, 0 FROM generate_series(1, {notes}) n"
        );
        let config =
            "delete: {batch_size: 50}\npurges: {closed: {table: tenants, where: closed, archive_to: old_tenants}}";
        let (db, cli) = tenants(&more, config);
        cli.run("purge closed").exits(3).says(&["old_tenants_id_check"]);
        assert_eq!(census(&db), [2, 6, 24, 120 + notes]);
    }
}

#[test]
fn a_row_whose_own_delete_always_runs_out_of_time_stays_whole() {
    let trigger = guard("AFTER", "tenants", "true").replace("'legal hold'", "query_canceled");
    // The trigger stands for a timeout, and takes long enough that the descendants cannot be to blame.
    let trigger = trigger.replace("RAISE", "PERFORM pg_sleep(1); RAISE");
    let (db, output) = remove_first_tenant(Way::Purge, &trigger);
    output.exits(3).says(&["statement timeout"]);
    assert_eq!(census(&db), [2, 6, 24, 120]);
}
