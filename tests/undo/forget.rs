//! `forget` and `delete --undo off` leave no copy.

use super::*;

fn copies(db: &Db, text: &str) -> i64 {
    db.count(&format!("pgsweep.kept WHERE columns::text LIKE '%{text}%'"))
}

#[test]
fn forget_erases_a_family_and_leaves_its_neighbours_restorable() {
    let family = with_builds("");
    family.child.run("UPDATE children SET note = 'secret ' || parent_id");
    family.with(&["purge", "--table", "children", "--where", "id = 1"]).exits(0);
    family.parent.run("DELETE FROM parents WHERE id < 3");
    family.drain();
    family.with(&["forget", "parents", "--where", "id = 1", "--dry-run"]).exits(0);
    assert!(copies(&family.child, "secret 1") > 0);
    family.with(&["forget", "parents", "--where", "id = 1", "--yes"]).exits(0).says(&["erased 205 kept rows"]);
    assert_eq!(copies(&family.child, "secret 1"), 0);
    family.ok("restore parents --yes");
    assert_eq!((family.census(), family.child.count("builds")), ("2:4 3:4".into(), 400));
}

#[test]
fn a_delete_with_undo_off_keeps_nothing_and_forgets_what_was_kept() {
    let family = with_builds("");
    family.with(&["purge", "--table", "children", "--where", "id = 1"]).exits(0);
    family.with(&["purge", "--table", "builds", "--where", "child_id IN (2, 5)"]).exits(0);
    family.with(&["delete", "parents", "--where", "id = 1", "--undo", "off", "--yes"]).exits(0);
    assert_eq!(family.census(), "2:4 3:4");
    assert_eq!(family.parent.count("pgsweep.kept"), 0);
    family.run("restore children --yes").exits(3).says(&["nothing to restore"]);
    family.ok("restore builds --yes").says(&["restored 50 rows"]);
}

#[test]
fn forget_waits_for_the_sweep_that_would_keep_more() {
    let family = with_builds("");
    family.delete_parent(1);
    family.run("forget parents --where id=1 --yes").exits(3).says(&["have not finished"]);
    family.drain();
    family.ok("forget parents --where id=1 --yes");
    assert_eq!([&family.parent, &family.child].map(|db| db.count("pgsweep.kept")), [0, 0]);
}

#[test]
fn a_bare_name_means_the_table_that_the_search_path_finds() {
    let db = Db::new(
        "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users SELECT generate_series(1, 3);
         CREATE SCHEMA app; CREATE TABLE app.users (id int PRIMARY KEY); INSERT INTO app.users TABLE users",
    );
    db.run(&format!("ALTER DATABASE {} SET search_path = app, public", db.name()));
    let cli = Cli::new(&db, "undo: 7d");
    cli.ok("delete public.users --where true --yes").says(&["subject: public.users"]);
    cli.run("forget users --where id=1 --yes").exits(2).says(&["public.users"]);
    cli.ok("delete users --where id=3 --yes --undo off");
    cli.ok("delete users --where id<3 --yes");
    cli.ok("forget users --where id=1 --yes");
    cli.ok("restore users --where true --yes");
    assert_eq!([db.ids("app.users"), db.ids("public.users")], ["2", ""]);
    cli.ok("restore public.users --where true --yes");
    assert_eq!([db.ids("app.users"), db.ids("public.users")], ["2", "1 2 3"]);
}
