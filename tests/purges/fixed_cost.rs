//! A condition that costs as much for one row as for all.

use super::*;

/// 60,000 rows in 100 groups. `tested` counts how often a condition that calls `counted` is evaluated.
const GROUPS: &str = "CREATE TABLE logs AS SELECT id, id % 100 AS g, 1 AS divisor FROM generate_series(1, 60000) id;
    ALTER TABLE logs ADD PRIMARY KEY (id); ANALYZE logs; CREATE SEQUENCE tested;
    CREATE FUNCTION counted() RETURNS int LANGUAGE sql AS $$ SELECT setval('tested', last_value + 1)::int * 0 FROM tested $$;";
const NOT_NEWEST: &str = "id IN (SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY g ORDER BY id DESC) n \
                          FROM logs) ranked WHERE n > 5 + (SELECT counted()))";
const NEWEST: &str = "500:59501";

fn left(db: &Db) -> String {
    db.text("SELECT count(*), min(id) FROM logs")
}

#[test]
fn it_is_tested_a_few_times_however_small_the_first_batches_are() {
    let (db, cli) = scene(GROUPS, &format!("where: \"{NOT_NEWEST}\""));
    assert_eq!(cli.ok("purge old --json").json()["rows"], 59_500);
    assert_eq!(left(&db), NEWEST);
    let tests = db.number("SELECT last_value FROM tested");
    assert!(tests <= 15, "{tests}");
}

#[test]
fn a_batch_size_that_is_set_still_holds() {
    let db = Db::new(GROUPS);
    let cli = Cli::new(&db, &format!("{}delete: {{batch_size: 10000}}", config(&format!("where: \"{NOT_NEWEST}\""))));
    db.audit("logs");
    cli.ok("purge old");
    assert_eq!(left(&db), NEWEST);
    assert!(db.number("SELECT count(*) FROM audit GROUP BY xid ORDER BY 1 DESC LIMIT 1") <= 10_000);
}

#[test]
fn rows_that_have_become_the_newest_since_the_crawl_survive() {
    let lines = "CREATE TABLE lines (log_id int PRIMARY KEY REFERENCES logs ON DELETE CASCADE);
        INSERT INTO lines VALUES (1), (59001);";
    let (db, cli) = scene(&format!("{GROUPS} {lines}"), &format!("where: \"id > 58000 AND {NOT_NEWEST}\", every: 1d"));
    cli.ok("install");
    cli.ok("explain old").says(&["tests it once"]);
    cli.stage();
    db.run("DELETE FROM logs WHERE id > 59500");
    cli.drain();
    assert_eq!(db.text("SELECT count(*), min(id), max(id) FROM logs WHERE id > 58000"), "500:59001:59500");
    assert_eq!(db.count("lines"), 2);
    cli.assert_idle();
}

#[test]
fn a_row_on_which_it_raises_blocks_only_itself() {
    let (db, cli) = scene(GROUPS, &format!("where: \"id > 59480 AND id / divisor > 0 AND {NOT_NEWEST}\", every: 1d"));
    cli.ok("install");
    cli.stage();
    db.run("DELETE FROM logs WHERE id <= 59000; UPDATE logs SET divisor = 0 WHERE id = 59490");
    cli.run("run --until-idle");
    assert_eq!(db.ids("logs WHERE id BETWEEN 59481 AND 59500"), "59490");
    cli.assert_unhealthy(&["division by zero"]);
}

#[test]
fn a_subquery_that_is_run_for_each_row_has_no_fixed_cost() {
    let (_db, cli) = scene(GROUPS, "where: \"id < (SELECT avg(id) FROM logs peer WHERE peer.g = logs.g)\"");
    assert!(!cli.ok("explain old").text().contains("tests it once"));
}
