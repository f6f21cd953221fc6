use super::{CASCADE, PARTITIONED, keys, scene, statements};
use crate::support::{CHILDREN, Cli, Db, Family, LINK, PARENTS, link};

#[test]
fn the_link_takes_over_from_the_key() {
    let (db, cli) = scene(&CASCADE.replace(';', " ON UPDATE CASCADE"));
    cli.run("loosen children").exits(2).says(&["drop fk on children", "--yes"]);
    assert_eq!((keys(&db).len(), db.count("pg_namespace WHERE nspname = 'pgsweep'")), (1, 0));
    let output = cli.ok("loosen children.parent_id --yes").says(&["ON UPDATE CASCADE", "lost", "dropped fk"]);
    assert!(!output.text().contains("acts first"), "{output}");
    db.run("DELETE FROM parents WHERE id = 1");
    assert_eq!(db.count("children"), 12);
    cli.drain();
    assert_eq!(db.count("children"), 8);
    cli.ok("loosen children").says(&["no real key"]);
    cli.assert_idle();
}

#[test]
fn a_missing_link_is_printed_ready_to_add() {
    let (db, cli) = scene(CASCADE);
    cli.configure("");
    cli.run("loosen nothing --yes").exits(2).says(&["no rule is named nothing"]);
    let output = cli.run("loosen children.parent_id --yes").exits(2).says(&["not in the config"]);
    let entry = output.stderr.lines().last().unwrap().trim_start_matches("error:");
    cli.configure(&format!("loose_foreign_keys:\n{entry}"));
    cli.run("loosen fk --yes").exits(2).says(&["name its link instead: children.parent_id:parents"]);
    cli.ok("loosen children.parent_id --yes");
    assert!(keys(&db).is_empty());
}

#[test]
fn a_link_that_differs_from_the_key_is_refused() {
    let (db, cli) = scene(CASCADE);
    cli.configure(&link("on_delete: async_nullify"));
    cli.run("loosen children --yes").exits(2).says(&["differs", "ON DELETE CASCADE", "async_delete"]);
    cli.configure(&link("on_delete: async_delete, conditions: [{column: note, value: x}]"));
    for command in ["loosen", "tighten"] {
        cli.run(&format!("{command} children --yes")).exits(2).says(&["`conditions`"]);
    }
    cli.configure(LINK);
    db.run("ALTER TABLE children ADD CONSTRAINT strict FOREIGN KEY (parent_id) REFERENCES parents");
    cli.run("loosen children --yes").exits(2).says(&["strict", "NO ACTION"]);
    assert_eq!((keys(&db).len(), db.count("pg_namespace WHERE nspname = 'pgsweep'")), (2, 0));
}

#[test]
fn a_link_across_databases_is_refused() {
    let family = Family::apart(PARENTS, CHILDREN, LINK);
    for command in ["loosen", "tighten"] {
        family.run(&format!("{command} children --yes")).exits(2).says(&["different databases"]);
    }
}

#[test]
fn a_partition_cannot_leave_its_tables_key() {
    let db = Db::new(&format!("{PARENTS} {PARTITIONED} {CASCADE}"));
    Cli::new(&db, &LINK.replace("children", "low")).run("loosen low --yes").exits(2).says(&["all of children"]);
}

#[test]
fn a_key_to_another_parent_stays() {
    let (db, cli) = scene(&format!(
        "{CASCADE} CREATE TABLE others AS TABLE parents; ALTER TABLE others ADD PRIMARY KEY (id);
         ALTER TABLE children ADD CONSTRAINT other FOREIGN KEY (parent_id) REFERENCES others"
    ));
    cli.ok("loosen children --yes");
    assert_eq!(
        db.text("SELECT conname FROM pg_constraint WHERE contype = 'f' AND conrelid = 'children'::regclass"),
        "other"
    );
}

#[test]
fn a_trigger_that_is_off_is_repaired_first() {
    let (db, cli) = scene(CASCADE);
    cli.ok("install");
    db.run("ALTER TABLE parents DISABLE TRIGGER parents_loose_fk_trigger");
    cli.ok("loosen children --yes");
    db.run("DELETE FROM parents WHERE id = 1");
    cli.run("run --until-idle");
    assert_eq!(db.count("children"), 8);
}

#[test]
fn other_rules_are_not_retired_on_the_way() {
    let (db, cli) = scene(CASCADE);
    cli.configure("purges: {old: {table: children, where: id < 0}}");
    cli.ok("install");
    cli.configure(LINK);
    cli.run("loosen children --yes").exits(2).says(&["old is installed but not in this config"]);
    assert_eq!(keys(&db).len(), 1);
}

#[test]
fn the_application_works_while_the_drop_waits_and_a_kill_loses_nothing() {
    let (db, cli) = scene(CASCADE);
    let (before, reader) = (keys(&db), db.begin("SELECT FROM children"));
    let waiting = cli.spawn("loosen children --yes");
    db.wait_for_session("wait_event_type = 'Lock' AND query LIKE '%DROP CONSTRAINT%'");
    db.run("SET statement_timeout = '30s'; INSERT INTO children VALUES (13, 1)");
    assert_eq!(db.count("pg_trigger WHERE tgname = 'parents_loose_fk_trigger'"), 1);
    drop(waiting);
    db.wait_until_empty("pg_locks WHERE NOT granted AND relation = 'children'::regclass");
    reader.commit();
    cli.ok("loosen children --yes");
    assert!(keys(&db).is_empty());
    cli.ok("tighten children --yes");
    assert_eq!(keys(&db), before);
}

#[test]
fn it_can_be_repeated_after_any_statement() {
    let script = statements(&scene(CASCADE).1, "loosen children");
    for done in 1..=script.len() {
        let (db, cli) = scene(CASCADE);
        let before = keys(&db);
        script[..done].iter().for_each(|statement| db.run(statement));
        assert_eq!(keys(&db).is_empty(), done == script.len());
        db.run("DELETE FROM parents WHERE id = 1");
        cli.ok("loosen children --yes");
        cli.drain();
        assert_eq!((keys(&db).len(), db.count("children")), (0, 8));
        cli.ok("tighten children --yes");
        assert_eq!(keys(&db), before);
    }
}
