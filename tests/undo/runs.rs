//! `restore --run`, for each kind of run.

use super::*;

const MONTHS: &str = "CREATE TABLE owners (id int PRIMARY KEY); INSERT INTO owners VALUES (1);
    CREATE TABLE events (id serial, at timestamptz, owner int REFERENCES owners, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
    CREATE TABLE ancient PARTITION OF events FOR VALUES FROM ('2001-01-01') TO ('2002-01-01');
    CREATE TABLE recent PARTITION OF events FOR VALUES FROM ('2002-01-01') TO (MAXVALUE);
    CREATE INDEX own_index ON ancient (owner); GRANT SELECT ON ancient TO app;
    INSERT INTO events (at, owner) SELECT '2001-06-01', 1 FROM generate_series(1, 30000);";

pub fn with_dropped_partition(window: &str) -> (Db, Cli, Vec<String>) {
    let db = Db::new(MONTHS);
    let cli = Cli::new(&db, &OLD.replace("10d}", "10d}, drop_partitions: true").replace("1d", window));
    let before = db.contents();
    cli.ok("purge old").says(&["dropped partition ancient"]);
    (db, cli, before)
}

#[test]
fn a_purge_is_undone_and_paused_so_that_it_does_not_run_again() {
    for config in [OLD.to_owned(), OLD.replace("10d}", "10d}, set: {note: gone}")] {
        let db = Db::new(EVENTS);
        let before = db.contents();
        let cli = Cli::new(&db, &config.replace("table:", "every: 1ms, table:"));
        cli.ok("install");
        cli.drain();
        assert_ne!(db.contents(), before);
        undo_last(&cli, "purge").exits(0).says(&["purge old is paused"]);
        cli.drain();
        assert_eq!(db.contents(), before);
    }
}

#[test]
fn a_purge_that_was_corrected_is_not_paused() {
    let db = Db::new(EVENTS);
    let cli = Cli::new(&db, OLD);
    cli.ok("purge old");
    cli.configure(&OLD.replace("10d", "200d"));
    cli.ok("install");
    undo_last(&cli, "purge").exits(0);
    assert_eq!((db.count("events"), &cli.rule("old")["state"]), (100, &"idle".into()));
}

#[test]
fn a_dropped_partition_holds_nothing_back_and_returns_as_it_was() {
    let (db, cli, before) = with_dropped_partition("1d");
    assert_eq!(db.text("SELECT to_regclass('ancient')"), "null");
    db.run("DELETE FROM owners; INSERT INTO owners VALUES (1)");
    assert!(cli.status()["kept_bytes"]["main"].as_i64().unwrap() > 1_000_000);
    restore(&cli, "events", "id = 7").exits(0).says(&["partition ancient is created again"]);
    assert_eq!(db.ids("ancient"), "7");
    undo_last(&cli, "purge").exits(0);
    assert_eq!(db.contents(), before);
    assert_eq!(
        db.text("SELECT to_regclass('own_index'), has_table_privilege('app', 'ancient', 'SELECT')"),
        "own_index:t"
    );
}

#[test]
fn a_tree_delete_is_undone_through_cycles_and_links() {
    let parents = "CREATE TABLE parents (id int PRIMARY KEY, boss int NOT NULL, above int REFERENCES parents);
        CREATE TABLE people (id int PRIMARY KEY, parent_id int NOT NULL REFERENCES parents, mentor int REFERENCES people ON DELETE SET NULL);
        INSERT INTO parents VALUES (1, 1, NULL), (2, 2, 1), (3, 3, NULL);
        INSERT INTO people SELECT n, (n - 1) % 3 + 1, nullif(n - 1, 0) FROM generate_series(1, 30) n;
        ALTER TABLE parents ADD FOREIGN KEY (boss) REFERENCES people";
    let family = Family::apart(parents, CHILDREN, LINK);
    let before = contents(&family);
    family
        .with(&[
            "delete",
            "parents",
            "--where",
            "id = 1",
            "--follow",
            "all",
            "--undo",
            "1h",
            "--batch-size",
            "8",
            "--yes",
        ])
        .exits(0);
    assert_eq!(family.census(), "3:4");
    undo_last(&family, "tree").exits(0);
    family.drain();
    assert_eq!(contents(&family), before);
}

#[test]
fn a_fix_of_orphans_is_undone() {
    let family = with_builds("");
    family.child.run("UPDATE children SET parent_id = 9 WHERE id = 1");
    let before = contents(&family);
    family.ok("orphans --fix --yes");
    undo_last(&family, "fix").exits(0);
    family.drain();
    assert_eq!(contents(&family), before);
}

#[test]
fn an_unknown_run_is_refused_and_one_that_kept_nothing_is_told() {
    let db = Db::new(EVENTS);
    let cli = Cli::new(&db, &OLD.replace("table:", "undo: off, table:"));
    cli.ok("purge old");
    cli.run("restore --run 123 --yes").exits(2).says(&["no run 123"]);
    undo_last(&cli, "purge").exits(3).says(&["nothing to restore"]);
}

#[test]
fn what_a_purge_takes_until_it_is_paused_returns_too() {
    let db = Db::new(EVENTS);
    let cli = Cli::new(&db, OLD);
    cli.ok("install");
    cli.ok("purge old");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let sweeper = pgsweep::Sweeper::new(pgsweep::Config::load(cli.path("pgsweep.yml")).unwrap()).unwrap();
    let pending = runtime.block_on(sweeper.prepare_restore(pgsweep::Restore::table("events"))).unwrap();
    db.run("UPDATE events SET at = '2020-01-01' WHERE id = 1");
    cli.ok("purge old");
    let restored = runtime.block_on(pending.run(|_| {}, std::future::pending())).unwrap();
    assert_eq!((restored.rows, db.count("events")), (91, 100));
}
