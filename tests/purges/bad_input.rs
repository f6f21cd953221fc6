//! Mistakes get exit 2 and their cause, before anything changes.

use super::*;
use crate::support::Process;

#[test]
fn a_where_must_be_one_boolean_expression() {
    let (db, cli) = scene(LOGS, AGE);
    for (condition, cause) in [
        ("true; DELETE FROM logs", "at character 5"),
        ("true); DELETE FROM logs; SELECT (true", "one boolean expression"),
        ("id = 1) OR (true", "at character 7"),
        ("(id = 1", "at character 8"),
        ("note = 'é' AND AND", "at character 16"),
        ("id = 1 /* open", "at character 8"),
        ("note = 'open", "at character 8"),
        ("true, true", "boolean"),
        ("id", "boolean"),
        ("nope = 1", "nope"),
        ("id = $1", "$1"),
        ("SELECT true", "at character 1"),
        ("id > 1 LIMIT 1", "at character 8"),
        ("-- nothing", "syntax error"),
        (" ", "empty"),
    ] {
        Process::start(&mut cli.command(["purge", "--table", "logs", "--where", condition]))
            .finish()
            .exits(2)
            .says(&[cause]);
        cli.configure(&config(&format!("where: \"{condition}\"")));
        cli.run("install").exits(2).says(&[cause]);
    }
    assert_eq!(db.ids("logs"), ALL);
    assert_eq!(db.count("pg_namespace WHERE nspname = 'pgsweep'"), 0);
}

#[test]
fn a_bad_purge_is_refused() {
    let (db, cli) = scene(LOGS, AGE);
    for (keys, cause) in [
        ("every: 1d", "no condition"),
        ("older_than: {column: at, age: 0d}", "zero"),
        ("older_than: {column: at, age: -5d}", "negative"),
        ("older_than: {column: at, age: 5 days ago}", "ago"),
        ("older_than: {column: at, age: 90}", "unit"),
        ("older_than: {column: at, age: 9000y}", "too long"),
        ("older_than: {column: id, age: 5d}", "timestamptz"),
        ("older_than: {column: when, age: 5d}", "when"),
        ("older_than: {column: at, age: 5d}, where: ", "missing"),
        ("older_than: , where: id = 1", "pgsweep.yml:2"),
        ("where: id = 1, set: ", "pgsweep.yml:2"),
        ("where: id = 1, set: {}", "empty"),
        ("where: id = 1, set: {id: many}", "many"),
        ("where: id = 1, archive_to: ", "missing"),
        ("where: id = 1, archive_to: nowhere", "nowhere"),
        ("where: id = 1, archive_to: logs", "another table"),
        ("where: id = 1, every: '61 * * * *'", "cron"),
        ("where: id = 1, after: old", "cycle"),
        ("where: id = 1, after: older", "no such purge"),
        ("where: id = 1, batch_size: 0", "whole number"),
    ] {
        cli.configure(&config(keys));
        cli.run("purge old").exits(2).says(&[cause]);
    }
    cli.configure(&config(AGE));
    cli.run("purge olf").exits(2).says(&["old"]);
    cli.run("purge --table log --where true").exits(2).says(&["logs"]);
    assert_eq!(db.ids("logs"), ALL);
}

#[test]
fn a_column_of_a_partitioned_table_takes_no_schema() {
    let db = Db::new(
        "CREATE TABLE events (id int) PARTITION BY HASH (id); CREATE TABLE only_one PARTITION OF events FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO events VALUES (1)",
    );
    let cli = Cli::new(&db, "");
    cli.run("purge --table events --where public.events.id=1").exits(2).says(&["at character 1"]);
    cli.ok("purge --table events --where events.id=1");
    assert_eq!(db.count("events"), 0);
}
