//! Each kind of work with the timings that a user gets. Most other tests turn `time_share` and `settle` off.

use crate::support::*;

const TREE: &str =
    "CREATE TABLE parents AS SELECT generate_series(1, 4) AS id; ALTER TABLE parents ADD PRIMARY KEY (id);
    CREATE TABLE children AS SELECT id, 1 + id % 4 AS parent_id FROM generate_series(1, 12000) id;
    CREATE INDEX ON children (parent_id); ANALYZE;";

fn scene(more: &str, config: &str) -> (Db, Cli) {
    // The time share yields to the other tests on the shared server.
    allow_more_time();
    let db = Db::new(&format!("{TREE} {more}"));
    let cli = Cli::new(&db, "");
    cli.configure_with_defaults(config);
    cli.ok("install");
    (db, cli)
}

fn census(db: &Db) -> String {
    db.text("SELECT parent_id, count(*) FROM children GROUP BY 1 ORDER BY 1")
}

#[test]
fn a_link_takes_the_children_at_once_and_late_ones_when_it_has_settled() {
    let (db, cli) = scene("", LINK);
    db.run("DELETE FROM parents WHERE id = 1");
    cli.drain();
    assert_eq!((census(&db), cli.total("settling_jobs")), ("2:3000 3:3000 4:3000".into(), 1));

    db.run("INSERT INTO children VALUES (0, 1)");
    cli.configure_with_defaults(&format!("{LINK}settle: 0s"));
    cli.drain();
    assert_eq!((census(&db), cli.total("rows_done")), ("2:3000 3:3000 4:3000".into(), 3001));
    cli.assert_idle();
}

#[test]
fn a_scheduled_purge_takes_its_rows_and_no_others() {
    let (db, cli) = scene("", "purges: {even: {table: children, where: parent_id % 2 = 0, every: 1d}}");
    cli.drain();
    assert_eq!((census(&db), cli.total("rows_done")), ("1:3000 3:3000".into(), 6000));
    cli.assert_idle();
}

#[test]
fn a_tree_is_deleted_and_restored() {
    let (db, cli) =
        scene("ALTER TABLE children ADD FOREIGN KEY (parent_id) REFERENCES parents ON DELETE CASCADE", "undo: 1d");
    let before = db.contents();
    let receipt = cli.ok("delete parents --where id<3 --yes --json").json();
    assert_eq!((db.ids("parents"), census(&db)), ("3 4".into(), "3:3000 4:3000".into()));
    cli.ok(&format!("restore --run {} --yes", receipt["id"].as_str().unwrap()));
    assert_eq!(db.contents(), before);
}
