//! Conditions that read other tables, which a delete may change: a purge's, a hold's and a link's.

use super::{census, tenants};
use crate::support::{Cli, Db};

/// Enough notes that several workers share a tenant.
const MORE_NOTES: &str = "INSERT INTO notes SELECT n, n % 24 FROM generate_series(120, 2399) n;";
/// The pause lets workers overlap, each seeing the notes that the others are deleting.
const READERS: &str = "CREATE VIEW sizes AS
      SELECT tenant_id, count(*) AS notes
      FROM notes JOIN issues ON issues.id = issue_id JOIN projects ON projects.id = project_id GROUP BY 1;
    CREATE FUNCTION size_of(tenant int) RETURNS bigint LANGUAGE plpgsql STABLE AS $$ BEGIN
      PERFORM pg_sleep(0.02); RETURN (SELECT notes FROM public.sizes WHERE tenant_id = tenant);
    END $$;
    CREATE FUNCTION is_large(tenants) RETURNS bool LANGUAGE sql STABLE AS 'SELECT public.size_of($1.id) > 600';
    CREATE VIEW large AS SELECT id FROM tenants WHERE closed AND size_of(id) > 600;";

#[track_caller]
fn assert_goes_whole(condition: &str) {
    let config = format!(
        "purges: {{large: {{table: tenants, where: 'closed AND {condition}'}}}}
delete: {{batch_size: 50, workers: 8}}"
    );
    let (db, cli) = tenants(&format!("{MORE_NOTES} {READERS}"), &config);
    let output = cli.run("purge large");
    assert_eq!(census(&db), [1, 3, 12, 1200], "{condition}\n{output}");
    output.exits(0);
}

#[test]
fn a_row_whose_condition_reads_its_descendants_through_a_function_goes_whole() {
    assert_goes_whole("size_of(id) > 600");
    // A function that takes the row can be spelled like a column.
    assert_goes_whole("tenants.is_large");
}

#[test]
fn a_row_whose_condition_reads_its_descendants_through_a_view_goes_whole() {
    assert_goes_whole("id IN (TABLE large)");
    assert_goes_whole("EXISTS (SELECT FROM sizes WHERE tenant_id = tenants.id AND notes > 600)");
}

#[test]
fn a_tree_whose_update_would_lift_a_hold_is_refused_whole() {
    let hold = "protect: {case_118: {table: messages, where: id IN (SELECT court FROM cases)}}";
    let link = "loose_foreign_keys: {cases: [{table: courts, column: court, on_delete: async_nullify}]}";
    for (key, rules) in
        [("REFERENCES courts ON DELETE SET NULL", ""), ("REFERENCES courts ON DELETE SET DEFAULT", ""), ("", link)]
    {
        let db = Db::new(&format!(
            "CREATE TABLE courts (id int PRIMARY KEY); INSERT INTO courts VALUES (1), (2);
             CREATE TABLE cases (id int PRIMARY KEY, court int {key}); INSERT INTO cases VALUES (1, 1), (2, 2);
             CREATE TABLE messages AS SELECT 1 AS id"
        ));
        let cli = Cli::new(&db, &format!("{hold}\n{rules}"));
        cli.ok("install");
        let before = db.contents();
        cli.run("delete courts --where true --yes").exits(3).says(&["nothing was changed", "case_118"]);
        assert_eq!(db.contents(), before, "{key}");
        cli.ok("delete courts --where id=2 --yes");
        assert_eq!(db.ids("cases WHERE court IS NULL"), "2");
    }
}

#[test]
fn a_preview_reads_a_link_s_value_under_the_link_s_search_path() {
    let db = Db::new(
        "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1);
         CREATE TABLE notes (id int PRIMARY KEY, owner int); INSERT INTO notes VALUES (1, 1), (2, 1);
         CREATE TABLE pins (note int REFERENCES notes); INSERT INTO pins VALUES (2);
         CREATE TABLE kinds AS SELECT 1 AS id; CREATE SCHEMA other; CREATE TABLE other.kinds AS SELECT 2 AS id",
    );
    let link = "{table: users, column: owner, on_delete: async_delete, conditions: [{column: id, value: {sql: SELECT id FROM kinds}}]}";
    let cli = Cli::new(&db, &format!("loose_foreign_keys: {{notes: [{link}]}}"));
    cli.ok("install");
    // Under this one, the link would reach the note that a pin holds.
    db.run(&format!("ALTER DATABASE {} SET search_path = other, public", db.name()));
    cli.ok("delete users --where true --yes");
    assert_eq!(db.ids("notes"), "2");
}
