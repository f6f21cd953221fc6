//! A one-off command takes no row that meets its condition only because of the command's own changes.

use super::{SLOW, begun, lift_the_brake};
use crate::support::*;

const DOCS: &str = "CREATE TABLE docs (id int PRIMARY KEY, parent_id int, rank int);
    INSERT INTO docs SELECT n, nullif(greatest(n - 10, 0), 0), n FROM generate_series(1, 40) n;";
const NO_KEY: &str = "ALTER TABLE docs DROP CONSTRAINT docs_pkey;";
const BEHIND_A_FUNCTION: &str = "CREATE TABLE log (id int);
    CREATE FUNCTION note(int) RETURNS void LANGUAGE sql AS 'INSERT INTO log VALUES ($1)';
    CREATE FUNCTION promote() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE docs SET rank = 1 WHERE parent_id = NEW.id; RETURN NULL; END';
    CREATE TRIGGER promote AFTER INSERT ON log FOR EACH ROW EXECUTE FUNCTION promote();";
const FIRST_TEN: &str = "id IN (SELECT id FROM docs ORDER BY id LIMIT 10)";

fn purge(condition: &str) -> [&str; 7] {
    ["purge", "--table", "docs", "--where", condition, "--batch-size", "3"]
}

fn trigger(body: &str) -> String {
    format!(
        "CREATE FUNCTION react() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NULL; END $$;
         CREATE TRIGGER react AFTER DELETE ON docs FOR EACH ROW EXECUTE FUNCTION react();"
    )
}

#[test]
fn it_takes_what_one_delete_would() {
    let promote = trigger("UPDATE docs SET rank = 1 WHERE parent_id = OLD.id");
    let mark = trigger("INSERT INTO docs SELECT OLD.id + 100, NULL, 1 WHERE OLD.id < 100");
    for (setup, condition) in [
        (String::new(), FIRST_TEN),
        (NO_KEY.into(), FIRST_TEN),
        ("ALTER TABLE docs ADD FOREIGN KEY (parent_id) REFERENCES docs ON DELETE SET NULL".into(), "parent_id IS NULL"),
        (String::new(), "NOT EXISTS (SELECT FROM docs child WHERE child.parent_id = docs.id)"),
        (promote, "rank <= 10"),
        (format!("{BEHIND_A_FUNCTION} {}", trigger("PERFORM note(OLD.id)")), "rank <= 10"),
        (mark.clone(), "rank <= 10"),
        (format!("{NO_KEY} {mark}"), "rank <= 10"),
    ] {
        let db = Db::new(&format!("{DOCS} {setup}"));
        let expected = db.begin(&format!("DELETE FROM docs WHERE {condition}")).ids("docs");
        Cli::new(&db, "").with(&purge(condition)).exits(0).says(&["deleted 10 rows"]);
        assert_eq!(db.ids("docs"), expected, "{setup} {condition}");
    }
}

#[test]
fn it_keeps_to_its_rows_when_one_moves_and_when_it_is_resumed() {
    let db = Db::new(DOCS);
    let cli = Cli::new(&db, SLOW);
    let command = "purge --table docs --where id=ANY(SELECT(id)FROM/**/docs/**/ORDER/**/BY(1)LIMIT(10)) --batch-size 3";
    begun(&db, &cli, command).terminate().exits(1);
    db.run("UPDATE docs SET rank = 0");
    lift_the_brake(&db, &cli, "");
    assert_eq!(cli.ok(&format!("{command} --dry-run --json")).json()["rows"], db.count("docs WHERE id <= 10"));
    cli.ok(command).says(&["deleted 10 rows", "only rows that it chose"]);
    assert_eq!(db.text("SELECT min(id), count(*) FROM docs"), "11:30");
}

#[test]
fn a_chosen_row_that_no_longer_meets_the_condition_stays() {
    let db = Db::new(DOCS);
    let cli = Cli::new(&db, SLOW);
    let command = "purge --table docs --where rank=ANY(SELECT(id)FROM/**/docs/**/WHERE(id<=10)) --batch-size 3";
    begun(&db, &cli, command).terminate().exits(1);
    let spared = db.number("SELECT max(id) FROM docs WHERE id <= 10");
    db.run(&format!("UPDATE docs SET rank = 99 WHERE id = {spared}"));
    lift_the_brake(&db, &cli, "");
    cli.run(command).exits(3).says(&["deleted 9 rows", "no longer meet the condition"]);
    assert_eq!(db.text("SELECT outcome FROM pgsweep.history"), "incomplete");
    assert_eq!(db.ids("docs WHERE id <= 10"), spared.to_string());
}

#[test]
fn it_stops_when_it_loses_track_of_its_rows() {
    let new_key = "ALTER TABLE docs DROP id; ALTER TABLE docs ADD id serial PRIMARY KEY";
    for (setup, migration) in [(NO_KEY, "UPDATE docs SET id = id"), (NO_KEY, "VACUUM FULL docs"), ("", new_key)] {
        let db = Db::new(&format!("{DOCS} {setup}"));
        let cli = Cli::new(&db, SLOW);
        let first_ten = "rank=ANY(SELECT(rank)FROM/**/docs/**/ORDER/**/BY(1)LIMIT(10))";
        drop(begun(&db, &cli, &format!("purge --table docs --where {first_ten} --batch-size 3")));
        db.run(migration);
        lift_the_brake(&db, &cli, "");
        cli.run("run --until-idle").exits(3);
        assert_eq!(db.count("docs WHERE rank > 10"), 30, "{migration}");
    }
}

#[test]
fn rows_that_fit_a_batch_go_together() {
    let db = Db::new(
        "CREATE TABLE docs (id int PRIMARY KEY, folder int); INSERT INTO docs SELECT generate_series(1, 900), 1",
    );
    let cli = Cli::new(&db, "");
    cli.with(&["purge", "--table", "docs", "--where", "folder IN (SELECT folder FROM docs WHERE id = 1)"]).exits(0);
    assert_eq!(db.count("docs"), 0);
}

#[test]
fn a_key_that_a_trigger_renumbers_is_no_key() {
    let db = Db::new(&format!(
        "{DOCS} {}",
        trigger("UPDATE docs SET id = id - 3 WHERE id > 3").replace("EACH ROW", "EACH STATEMENT")
    ));
    Cli::new(&db, "").run("delete docs --where id<=10 --batch-size 3 --yes").exits(3);
    assert_eq!(db.count("docs WHERE rank > 10"), 30);
}

#[test]
fn a_random_condition_is_refused_unless_it_is_drawn_once() {
    let db = Db::new(DOCS);
    let cli = Cli::new(&db, "");
    for condition in ["random() < 0.5", "id IN (SELECT id FROM docs TABLESAMPLE BERNOULLI (50))"] {
        cli.with(&purge(condition)).exits(2).says(&["random"]);
    }
    cli.with(&["delete", "docs", "--where", "id IN (SELECT id FROM docs ORDER BY random() LIMIT 10)", "--yes"])
        .exits(0);
    assert_eq!(db.count("docs"), 30);
}

#[test]
fn it_keeps_to_its_rows_when_a_link_empties_what_its_condition_reads() {
    let db = Db::new(&format!("{DOCS} CREATE TABLE queue AS SELECT id AS doc FROM docs"));
    let link = "loose_foreign_keys: {queue: [{table: docs, column: doc, on_delete: async_delete}]}";
    let cli = Cli::new(&db, &format!("{SLOW}\n{link}"));
    cli.ok("install");
    let command =
        "purge --table docs --where id=ANY(SELECT(doc)FROM/**/queue/**/ORDER/**/BY(1)LIMIT(10)) --batch-size 3";
    begun(&db, &cli, command).terminate().exits(1);
    lift_the_brake(&db, &cli, link);
    cli.ok("run --until-idle");
    assert!(db.count("queue") < 40);
    cli.ok(command).says(&["deleted 10 rows"]);
    assert_eq!(db.text("SELECT min(id), count(*) FROM docs"), "11:30");
}
