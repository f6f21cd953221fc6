//! The triggers in a cascade see what they would under a plain `DELETE`, and so do the keys' own.

use super::{delete, tenants};
use crate::support::{Cli, Db};

/// `on` is such as `AFTER DELETE ON notes`.
fn trigger(on: &str, arguments: &str, body: &str) -> String {
    let name = on.to_lowercase().replace(' ', "_");
    format!(
        "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SET search_path = public
           AS $$ BEGIN {body}; RETURN coalesce(NEW, OLD); END $$;
         CREATE TRIGGER {name} {on} FOR EACH ROW EXECUTE FUNCTION {name}({arguments});"
    )
}

#[test]
fn rows_that_a_trigger_lets_go_only_together_go_together() {
    let balanced = "IF (SELECT sum(amount) FROM entries WHERE pair = OLD.pair) <> 0 THEN RAISE 'unbalanced'; END IF";
    let balanced = trigger("AFTER DELETE ON entries", "", balanced)
        .replace("CREATE TRIGGER", "CREATE CONSTRAINT TRIGGER")
        .replace("FOR EACH", "INITIALLY DEFERRED FOR EACH");
    for below in ["", "CREATE TABLE memos (id int PRIMARY KEY REFERENCES entries ON DELETE CASCADE)"] {
        let db = Db::new(&format!(
            "CREATE TABLE entries (id int PRIMARY KEY, pair int, amount int); CREATE INDEX ON entries (pair);
             INSERT INTO entries SELECT n, n % 1500, sign(n - 1500.5) FROM generate_series(1, 3000) n; {balanced} {below}"
        ));
        Cli::new(&db, "").ok("purge --table entries --where true").says(&["deleted 3,000 rows"]);
        assert_eq!(db.count("entries"), 0);
    }
}

#[test]
fn a_refusal_names_the_trigger_that_may_move_the_rows_in_the_way() {
    let bills = "CREATE TABLE bills (id int REFERENCES tenants); INSERT INTO bills VALUES (1);";
    let hand_over = trigger("BEFORE DELETE ON tenants", "", "UPDATE bills SET id = 2");
    let (db, cli) = tenants(&format!("{bills} {hand_over}"), "");
    delete(&cli, "tenants", "closed", "--yes")
        .says(&["--follow bills.id", "trigger before_delete_on_tenants on tenants"]);
    cli.ok("purge --table tenants --where closed");
    assert_eq!((db.ids("tenants"), db.ids("bills")), ("2".into(), "2".into()));
}
