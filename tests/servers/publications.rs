//! pgsweep's own tables never stop a logical subscriber.

use super::*;
use crate::upgrades::fixture;

/// A publisher of all its tables, and a real subscriber to them on the same server.
struct Pair {
    source: Db,
    target: Db,
}

impl Pair {
    fn new(schema: &str) -> Self {
        let cluster = Cluster::start(&[("wal_level", "logical"), ("wal_retrieve_retry_interval", "50ms")]);
        let [source, target] = [(); 2].map(|()| cluster.database(""));
        for db in [&source, &target] {
            db.session().run(schema);
        }
        source.admin().run("CREATE PUBLICATION everything FOR ALL TABLES");
        source.admin().run("SELECT pg_create_logical_replication_slot('follower', 'pgoutput')");
        target.admin().run(&format!(
            "CREATE SUBSCRIPTION follower CONNECTION '{}' PUBLICATION everything WITH (create_slot = false, copy_data = false)",
            cluster.server().url(source.name())
        ));
        Self { source, target }
    }

    #[track_caller]
    fn assert_follows(&self) {
        let id = self.source.number("INSERT INTO parents SELECT max(id) + 1000 FROM parents RETURNING id");
        self.target.wait_for(&format!("EXISTS (SELECT FROM parents WHERE id = {id})"));
    }
}

#[test]
fn nothing_is_created_until_the_subscriber_is_ready() {
    let pair = Pair::new(&format!("{PARENTS} {CHILDREN}"));
    let cli = Cli::new(&pair.source, LINK);
    for command in ["install", "purge --table children --where true", "delete children --where true --yes"] {
        cli.run(command).exits(2).says(&["everything", "subscriber-sql", "--subscribers-ready"]);
    }
    cli.ok("check").says(&["warning", "everything"]);
    assert_eq!(pair.source.count("pg_namespace WHERE nspname = 'pgsweep'"), 0);
    pair.assert_follows();

    pair.target.run(&cli.ok("subscriber-sql").stdout);
    cli.ok("install --subscribers-ready");
    pair.source.run("DELETE FROM parents WHERE id = 1");
    cli.drain();
    pair.target.wait_until_empty("children WHERE parent_id = 1");
    pair.assert_follows();
}

#[test]
fn a_subscriber_takes_kept_rows_with_or_without_generated_columns() {
    let pair = Pair::new(&format!("{PARENTS} {CHILDREN}"));
    let cli = Cli::new(&pair.source, &format!("{LINK}undo: 1d"));
    pair.target.run(&cli.ok("subscriber-sql").stdout);
    cli.ok("install --subscribers-ready");
    pair.target.admin().run("ALTER SUBSCRIPTION follower REFRESH PUBLICATION WITH (copy_data = false)");
    pair.source.run("DELETE FROM parents WHERE id = 1");
    if has_version(&pair.source, 18) {
        pair.source.admin().run("ALTER PUBLICATION everything SET (publish_generated_columns = stored)");
    }
    pair.source.run("DELETE FROM parents WHERE id = 2");
    pair.assert_follows();
    let shapes = "SELECT id, shape_id FROM pgsweep.kept ORDER BY id";
    assert_eq!((pair.target.count("pgsweep.kept"), pair.target.text(shapes)), (2, pair.source.text(shapes)));
}

#[test]
fn a_printed_script_holds_back_too() {
    let pair = Pair::new(&format!("{PARENTS} {CHILDREN}"));
    let script = Cli::new(&pair.source, LINK).ok("install --sql").stdout;
    let refusal = postgres::Client::connect(&pair.source.url(), postgres::NoTls).unwrap().batch_execute(&script);
    assert_mentions(&format!("{:?}", refusal.unwrap_err()), &["everything"]);
    pair.assert_follows();
}

#[test]
fn an_upgrade_waits_and_loses_no_key() {
    let pair = Pair::new(&fixture::read("schema", 1));
    let config = format!("{LINK}  notes: [{{table: parents, column: parent_id, on_delete: async_nullify}}]");
    let cli = Cli::new(&pair.source, &config);
    cli.run("run --until-idle").exits(2).says(&["everything"]);
    cli.run("install --force").exits(2).says(&["everything"]);

    // The subscriber is upgraded first, and has to go on taking the old version's rows.
    pair.target.run(&cli.ok("subscriber-sql").stdout);
    pair.source.run("UPDATE pgsweep.jobs SET rank = rank; UPDATE pgsweep.batches SET step = step");
    pair.assert_follows();
    pair.source.run("DELETE FROM parents WHERE id = 6");

    cli.ok("run --until-idle --subscribers-ready");
    assert_eq!(pair.source.count("children"), 0);
    pair.assert_follows();
}

#[test]
fn a_publication_that_nothing_can_be_reading_is_no_obstacle() {
    let cluster = Cluster::start(&[("wal_level", "logical")]);
    let [unread, listed, hidden] = [(); 3].map(|()| cluster.database(&format!("{PARENTS} {CHILDREN}")));
    unread.admin().run("CREATE PUBLICATION everything FOR ALL TABLES");
    listed.admin().run("CREATE PUBLICATION few FOR TABLE parents");
    listed.admin().run("SELECT pg_create_logical_replication_slot('few', 'pgoutput')");
    hidden.admin().run("CREATE PUBLICATION everything FOR ALL TABLES; REVOKE ALL ON pg_replication_slots FROM PUBLIC");
    for (db, code) in [(unread, 0), (listed, 0), (hidden, 2)] {
        Cli::new(&db, LINK).run("install").exits(code);
    }
}
