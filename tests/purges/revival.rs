//! A row that no longer meets its purge survives, however late it changes.

use super::*;
use crate::support::wait_until;

/// Logs 6 to 10 are doomed. Among so many, the planner joins rather than hashes them for each batch.
const DOOMED: &str = "CREATE TABLE doomed (id int PRIMARY KEY);
    INSERT INTO doomed SELECT generate_series(6, 250000); ANALYZE";
const SMALL: &str = "where: id IN (SELECT id FROM doomed WHERE id <= 10)";
const LARGE: &str = "where: id IN (SELECT id FROM doomed)";
const BY_SUBQUERY: &str = "DELETE FROM doomed WHERE id = 6; UPDATE logs SET note = 'keep' WHERE id = 6";

#[test]
fn a_row_revived_while_its_batch_waits_on_it_survives() {
    for (keys, revive) in [
        (AGE, "UPDATE logs SET at = now() WHERE id = 6"),
        (SMALL, BY_SUBQUERY),
        (LARGE, BY_SUBQUERY),
        (SMALL, "DELETE FROM doomed WHERE id = 6; SELECT FROM logs WHERE id = 6 FOR UPDATE"),
    ] {
        let (db, cli) = scene(&format!("{LOGS} {DOOMED}"), keys);
        let reviver = db.begin(revive);
        let purge = cli.spawn("purge old");
        db.wait_until_empty("logs WHERE id > 6");
        db.wait_for_session("wait_event_type = 'Lock'");
        reviver.commit();
        purge.finish().exits(0).says(&["deleted 4 rows"]);
        assert_eq!(db.ids("logs"), "1 2 3 4 5 6", "{keys}: {revive}");
    }
}

#[test]
fn a_row_revived_between_the_stages_survives() {
    for keys in [SMALL, LARGE] {
        let (db, cli) = scene(&format!("{LOGS} {DOOMED}"), &format!("{keys}, every: 1d"));
        cli.ok("install");
        cli.stage();
        db.run("DELETE FROM doomed WHERE id = 6");
        cli.drain();
        assert_eq!(db.ids("logs"), "1 2 3 4 5 6");
        cli.assert_idle();
    }
}

#[test]
fn work_staged_under_one_definition_never_runs_under_another() {
    let (db, cli) = scene(LOGS, &format!("{AGE}, every: 1d"));
    cli.ok("install");
    cli.stage();
    cli.configure(&config("where: id = 10, every: 1d"));
    cli.ok("purge old");
    wait_until("the purge is idle", || cli.is_idle());
    assert_eq!(db.ids("logs"), "1 2 3 4 5 6 7 8 9");
}
