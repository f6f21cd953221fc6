//! Partitions and inheritance, on either side.

use crate::support::*;

const SPLIT_PARENTS: &str = "CREATE TABLE parents (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF parents FOR VALUES FROM (0) TO (2);
    CREATE TABLE high PARTITION OF parents FOR VALUES FROM (2) TO (10) PARTITION BY HASH (id);
    CREATE TABLE deep PARTITION OF high FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    INSERT INTO parents VALUES (1), (2), (3);";
/// Each leaf has rows at the same addresses, and the second lays its columns out differently.
const SPLIT_CHILDREN: &str = "CREATE TABLE children (id int, parent_id int) PARTITION BY RANGE (id);
    CREATE TABLE early PARTITION OF children FOR VALUES FROM (0) TO (10);
    CREATE SCHEMA attic; CREATE TABLE attic.late (parent_id int, id int);
    ALTER TABLE children ATTACH PARTITION attic.late FOR VALUES FROM (10) TO (20);
    INSERT INTO children VALUES (1, 1), (2, 2), (11, 2), (12, 1);";

#[test]
fn an_address_in_one_leaf_does_not_hit_the_same_address_in_another() {
    let inherited = "CREATE TABLE children (id int, parent_id int); CREATE TABLE heir () INHERITS (children);
        INSERT INTO children VALUES (1, 1), (2, 2); INSERT INTO heir VALUES (11, 2), (12, 1)";
    for children in [SPLIT_CHILDREN, inherited] {
        for family in Family::both(PARENTS, children, LINK) {
            family.delete_parent(1);
            family.drain();
            assert_eq!(family.child.ids("children"), "2 11");
        }
    }
}

#[test]
fn a_leaf_that_leaves_after_the_crawl_is_left_alone() {
    for (leave, kept) in [
        ("ALTER TABLE children DETACH PARTITION early", "1 2"),
        ("DROP TABLE early; CREATE TABLE early AS SELECT 1 id, 1 parent_id", "1"),
    ] {
        let family = Family::together(PARENTS, SPLIT_CHILDREN, LINK);
        family.delete_parent(1);
        family.stage();
        family.child.run(leave);
        family.drain();
        assert_eq!((family.child.ids("children"), family.child.ids("early")), ("11".into(), kept.into()));
        family.assert_idle();
    }
}

#[test]
fn a_running_process_finds_children_in_a_new_partition() {
    let family = Family::apart(PARENTS, SPLIT_CHILDREN, LINK);
    let _run = family.spawn("run");
    family.delete_parent(1);
    family.child.wait_until_empty("children WHERE parent_id = 1");
    family.child.run("CREATE TABLE fresh PARTITION OF children DEFAULT; INSERT INTO children VALUES (50, 2), (51, 3)");
    family.delete_parent(2);
    family.child.wait_until_empty("children WHERE parent_id = 2");
    assert_eq!(family.child.ids("children"), "51");
}

#[test]
fn nullifying_a_partition_key_moves_the_row() {
    let children = "CREATE TABLE children (parent_id int) PARTITION BY LIST (parent_id);
        CREATE TABLE owned PARTITION OF children FOR VALUES IN (1, 2); CREATE TABLE strays PARTITION OF children DEFAULT;
        INSERT INTO children VALUES (1), (2)";
    let family = Family::together(PARENTS, children, &link("on_delete: async_nullify"));
    family.delete_parent(1);
    family.drain();
    assert_eq!(family.census(), "2:1 null:1");
}

#[test]
fn deletes_aimed_at_any_partition_of_the_parent_are_acted_on() {
    for family in Family::both(SPLIT_PARENTS, CHILDREN, LINK) {
        family.child.run("INSERT INTO children VALUES (20, 20), (30, 30), (31, 31)");
        family.parent.run(
            "DELETE FROM parents WHERE id = 1; DELETE FROM high WHERE id = 2; DELETE FROM deep;
             CREATE TABLE made PARTITION OF parents FOR VALUES FROM (20) TO (30);
             INSERT INTO made VALUES (20); DELETE FROM made;
             CREATE TABLE joined (junk int, id int NOT NULL); ALTER TABLE joined DROP junk;
             INSERT INTO joined VALUES (30), (31);
             ALTER TABLE parents ATTACH PARTITION joined DEFAULT; DELETE FROM joined WHERE id = 30",
        );
        family.drain();
        assert_eq!(family.census(), "31:1");
    }
}

#[test]
fn a_parent_that_moves_to_another_partition_and_back_keeps_its_children() {
    for family in Family::both(SPLIT_PARENTS, CHILDREN, LINK) {
        family.parent.run("UPDATE parents SET id = 9 WHERE id = 1; UPDATE parents SET id = 1 WHERE id = 9");
        family.delete_parent(2);
        family.drain();
        assert_eq!(family.census(), "1:4 3:4");
    }
}

#[test]
fn a_parent_partition_that_goes_without_a_delete_is_a_known_gap() {
    for gap in ["DROP TABLE low", "ALTER TABLE parents DETACH PARTITION high", "TRUNCATE deep", "TRUNCATE parents"] {
        let family = Family::together(SPLIT_PARENTS, CHILDREN, LINK);
        family.assert_idle();
        family.parent.run(gap);
        family.assert_unhealthy(&["parents"]);
        family.ok("install");
        family.assert_unhealthy(&["orphans"]);
    }
}

#[test]
fn a_trigger_turned_off_on_one_partition_shows_in_status() {
    let family = Family::together(SPLIT_PARENTS, CHILDREN, LINK);
    family.parent.run("ALTER TABLE deep DISABLE TRIGGER USER");
    family.assert_unhealthy(&["parents"]);
}

#[test]
fn deletes_aimed_at_an_inheritance_child_of_the_parent_are_acted_on() {
    let parents = "CREATE TABLE parents (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (parents);
        INSERT INTO heir VALUES (1), (2), (3)";
    let family = Family::together(parents, CHILDREN, LINK);
    family.parent.run("DELETE FROM heir WHERE id = 1; DELETE FROM parents WHERE id = 2");
    family.drain();
    assert_eq!(family.census(), "3:4");
    // A later heir inherits no trigger.
    family.parent.run("CREATE TABLE latecomer () INHERITS (parents)");
    family.assert_unhealthy(&["parents"]);
}

#[test]
fn a_parent_that_is_itself_a_partition_sees_deletes_aimed_at_its_root() {
    let family = Family::together(SPLIT_PARENTS, CHILDREN, &LINK.replace("parents", "deep"));
    family.delete_parent(2);
    family.drain();
    assert_eq!(family.census(), "1:4 3:4");
}

#[test]
fn a_tracked_parent_can_become_the_first_partition_of_its_successor() {
    let family = Family::usual();
    family.delete_parent(1);
    family.parent.run(
        "ALTER TABLE parents RENAME TO first; CREATE TABLE parents (id int PRIMARY KEY) PARTITION BY RANGE (id);
         ALTER TABLE parents ATTACH PARTITION first FOR VALUES FROM (0) TO (100)",
    );
    family.ok("install");
    family.delete_parent(2);
    family.run("run --until-idle");
    assert_eq!(family.census(), "3:4");
}
