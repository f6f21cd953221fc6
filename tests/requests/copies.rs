//! An open request in a database that was dumped and loaded.

use super::*;
use crate::upgrades::fixture::pg_dump;

fn loaded(db: &Db) -> (Db, Cli) {
    let copy = Db::new("");
    copy.session().run(&pg_dump(db, &[]));
    let cli = Cli::new(&copy, "");
    lift_the_brake(&copy, &cli, "");
    (copy, cli)
}

#[test]
fn a_root_that_no_longer_meets_the_condition_stays_on_a_younger_server() {
    let db = Db::new(&format!("{TENANTS} ALTER TABLE tenants ADD closed bool DEFAULT true"));
    let command = DELETE.replace("id=1", "closed");
    begun(&db, &Cli::new(&db, SLOW), &command).terminate().exits(1);
    db.run("UPDATE tenants SET closed = false WHERE id = 2; INSERT INTO docs VALUES (99, 2)");
    // As if the server of the dump had run many more transactions.
    db.run("UPDATE pgsweep.requests SET oldest_xid = oldest_xid + 1e8, next_xid = next_xid + 1e8");
    let (copy, cli) = loaded(&db);
    cli.run(&command).exits(3).says(&["do not meet the condition now: 1"]);
    assert_eq!((copy.ids("tenants"), copy.count("docs WHERE id = 99")), ("2".into(), 1));
}

#[test]
fn rows_that_were_chosen_by_address_are_not_chosen_again() {
    let db = Db::new("CREATE TABLE docs AS SELECT generate_series(1, 40) AS id");
    let command = "purge --table docs --where (id)IN(SELECT(id)FROM/**/docs/**/ORDER/**/BY(1)LIMIT(20)) --batch-size 5";
    drop(begun(&db, &Cli::new(&db, SLOW), command));
    let (copy, cli) = loaded(&db);
    cli.run("run --until-idle").exits(3).says(&["no lasting unique key"]);
    assert_eq!(copy.count("docs WHERE id > 20"), 20);
}
