use super::{CASCADE, PARTITIONED, keys, scene, statements};
use crate::support::{CHILDREN, Cli, Db, Family, LINK, PARENTS, assert_mentions, link};

/// Loosens, orphans the children of parent 1, and tightens twice.
#[track_caller]
fn round_trip(schema: &str, config: &str) -> Db {
    let db = Db::new(schema);
    let (cli, before) = (Cli::new(&db, config), keys(&db));
    cli.ok("loosen children --yes");
    assert!(keys(&db).is_empty() && !before.is_empty());
    db.run("DELETE FROM parents WHERE id = 1");
    cli.ok("tighten children --yes");
    assert_eq!(keys(&db), before);
    cli.ok("tighten children");
    assert_eq!(keys(&db), before);
    assert_eq!((db.count("children WHERE parent_id = 1"), db.count("children WHERE parent_id > 1")), (0, 8));
    db
}

#[test]
fn every_part_of_every_key_comes_back() {
    let keys = r#"ALTER TABLE children ADD CONSTRAINT "it's $body$" FOREIGN KEY (parent_id) REFERENCES parents
            MATCH FULL ON UPDATE SET NULL ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED;
        COMMENT ON CONSTRAINT "it's $body$" ON children IS 'a ''b'' \ 100%';"#;
    round_trip(&format!("{PARENTS} {CHILDREN} {keys} {CASCADE}"), LINK);
}

#[test]
fn a_composite_key_keeps_its_order() {
    let schema = format!(
        "{PARENTS} {CHILDREN} ALTER TABLE parents ADD shop int DEFAULT 7, ADD UNIQUE (shop, id);
         ALTER TABLE children ADD shop int DEFAULT 7,
           ADD FOREIGN KEY (shop, parent_id) REFERENCES parents (shop, id) ON DELETE SET NULL"
    );
    let config =
        |action| link(action).replace("column: parent_id, on", "column: [parent_id, shop], references: [id, shop], on");
    let db = round_trip(&schema, &config("on_delete: async_nullify"));
    assert_eq!(db.count("children WHERE shop IS NULL"), 4);
    if db.number("SHOW server_version_num") >= 150_000 {
        let action = "on_delete: update_column_to, target_column: parent_id, target_value: null";
        assert_eq!(round_trip(&format!("{schema} (parent_id)"), &config(action)).count("children WHERE shop = 7"), 12);
    }
}

#[test]
fn partitioned_tables_get_their_keys_where_they_were() {
    round_trip(&format!("{PARENTS} {PARTITIONED} {CASCADE} COMMENT ON CONSTRAINT fk ON children IS 'why'"), LINK);
    let (low, high) = (CASCADE.replace("children", "low"), CASCADE.replace("children", "high"));
    round_trip(&format!("{PARENTS} {PARTITIONED} {low} {high}"), LINK);
    let parents = "CREATE TABLE parents (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE second PARTITION OF parents FOR VALUES IN (2);
        CREATE TABLE rest PARTITION OF parents DEFAULT; INSERT INTO parents VALUES (1), (2), (3);";
    for children in [CHILDREN, PARTITIONED] {
        let db = round_trip(&format!("{parents} {children} {CASCADE}"), LINK);
        db.run("INSERT INTO children VALUES (13, 3); DELETE FROM parents WHERE id = 2");
        assert_eq!(db.count("children"), 5);
    }
}

#[test]
fn either_command_can_follow_any_statement() {
    let loose = || {
        let db = Db::new(&format!("{PARENTS} {PARTITIONED} {CASCADE}"));
        let (cli, before) = (Cli::new(&db, LINK), keys(&db));
        cli.ok("loosen children --yes");
        (db, cli, before)
    };
    let script = statements(&loose().1, "tighten children");
    for (done, turn_back) in (1..=script.len()).flat_map(|done| [(done, false), (done, true)]) {
        let (db, cli, before) = loose();
        script[..done].iter().chain(&script[..done]).for_each(|statement| db.run(statement));
        assert_eq!(keys(&db) == before, done == script.len());
        if turn_back {
            cli.ok("loosen children --yes");
            assert!(keys(&db).is_empty());
        }
        cli.ok("tighten children --yes");
        assert_eq!(keys(&db), before, "after {done} statements");
    }
}

#[test]
fn a_link_that_never_had_a_key_gets_one_after_asking() {
    let family = Family::usual();
    family.add_children("9", 2);
    family.run("tighten children").exits(2).says(&["2 orphans", "--yes"]);
    assert_eq!((keys(&family.child).len(), family.child.count("children")), (0, 14));
    assert_eq!(family.ok("tighten children --yes --json").json()["rows"], 2);
    let key =
        "children:children_parent_id_fkey:FOREIGN KEY (parent_id) REFERENCES parents(id) ON DELETE CASCADE:f:null";
    assert_eq!(keys(&family.child), [key]);
}

#[test]
fn too_many_orphans_stop_it_before_the_key_is_added() {
    let family = Family::usual();
    family.add_children("9", 20);
    family.run("tighten children --yes").exits(1).says(&["more than half", "--force"]);
    assert!(keys(&family.child).is_empty());
    family.ok("tighten children --yes --force");
    assert_eq!(family.census(), "1:4 2:4 3:4");
}

#[test]
fn a_parent_keeps_its_delay_and_the_key_waits() {
    let family = Family::together(PARENTS, CHILDREN, &format!("{LINK}delay: 1h"));
    family.delete_parent(1);
    family.run("tighten children --yes").exits(3).says(&["4 orphans left", "NOT VALID"]);
    assert_mentions(&keys(&family.child)[0], &["NOT VALID"]);
    family.parent.run("INSERT INTO parents VALUES (1)");
    family.ok("tighten children --yes");
    assert!(!keys(&family.child)[0].contains("NOT VALID"));
    assert_eq!(family.census(), "1:4 2:4 3:4");
}

#[test]
fn a_key_follows_a_renamed_table() {
    let (db, cli) = scene(CASCADE);
    cli.ok("loosen children --yes");
    db.run("ALTER TABLE children RENAME TO kids");
    cli.configure(&LINK.replace("children", "kids"));
    cli.ok("install");
    cli.ok("tighten kids --yes").says(&["validated fk on kids"]);
}

#[test]
fn validation_waits_out_a_lock_and_can_be_interrupted() {
    let (db, cli) = scene(&CASCADE.replace(';', " NOT VALID"));
    let vacuum = db.begin("LOCK children IN SHARE UPDATE EXCLUSIVE MODE");
    let waiting = cli.spawn("tighten children --yes");
    db.wait_for_session("wait_event_type = 'Lock' AND query LIKE '%VALIDATE%'");
    waiting.terminate().exits(1).says(&["interrupted"]);
    let again = cli.spawn("tighten children --yes");
    vacuum.commit();
    again.finish().exits(0).says(&["validated fk"]);
}

#[test]
fn an_action_that_no_key_has_is_refused() {
    let (db, cli) = scene("");
    cli.configure(&link("on_delete: update_column_to, target_column: note, target_value: gone"));
    cli.run("tighten children --yes").exits(2).says(&["update_column_to"]);
    assert!(keys(&db).is_empty());
}
