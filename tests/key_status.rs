//! `status --key` follows one parent from its delete to its last child.

use crate::support::*;

/// The first link's parent, state and children.
#[track_caller]
fn standing(cli: &Cli, key: &str) -> String {
    let report = Process::start(&mut cli.command(["status", "--json", "--key", key])).finish().json();
    let link = &report["links"][0];
    let parent = if link["parent_exists"] == true { "exists" } else { "gone" };
    format!("{parent} {} {}", link["state"].as_str().unwrap(), link["children"])
}

#[test]
fn a_key_is_followed_through_every_stage() {
    for family in Family::both(PARENTS, CHILDREN, &format!("{LINK}settle: 1h")) {
        assert_eq!(standing(&family, "parents=1"), "exists not_pending 4");
        family.delete_parent(1);
        assert_eq!(standing(&family, "public.parents=01"), "gone queued 4");
        family.stage();
        assert_eq!(standing(&family, "parents=1"), "gone deleting 4");
        assert_eq!(standing(&family, "parents=2"), "exists not_pending 4");
        family.drain();
        family.ok("status --key parents=1").says(&[RULE, "gone", "settling"]);
        family.configure(LINK);
        family.drain();
        assert_eq!(standing(&family, "parents=1"), "gone not_pending 0");
    }
}

#[test]
fn a_key_is_found_deep_in_a_long_queue_and_its_count_is_bounded() {
    let family = Family::apart(PARENTS, CHILDREN, &format!("{LINK}delay: 1h"));
    family.parent.run("INSERT INTO parents SELECT generate_series(4, 520000); DELETE FROM parents WHERE id > 3");
    family.add_children("519999", 100_001);
    assert_eq!(standing(&family, "parents=519999"), "gone delayed 100000");
    family.ok("status --key parents=519999").says(&["over 100,000"]);
    assert_eq!(standing(&family, "parents=520001"), "gone not_pending 0");
}

#[test]
fn blocked_and_orphaned_children_exit_3() {
    let family = Family::usual();
    family.child.before_delete("children", "RAISE 'legal hold'");
    family.delete_parent(1);
    family.run("run --until-idle").exits(3);
    family.run("status --key parents=1").exits(3).says(&["blocked", "legal hold"]);
    family.add_children("77", 2);
    family.run("status --key parents=77").exits(3).says(&["not pending", "pgsweep orphans"]);
}

#[test]
fn a_composite_key_is_compared_by_type() {
    let family = Family::apart(
        "CREATE TABLE parents (a numeric, b text, PRIMARY KEY (a, b));
         INSERT INTO parents VALUES (1.50, 'x,y'), (2, 'z'), (3, 'z=')",
        "CREATE TABLE children (a numeric, b text); INSERT INTO children VALUES (1.5, 'x,y'), (2, 'z')",
        &LINK.replace("parent_id", "[a, b]"),
    );
    family.parent.run("DELETE FROM parents");
    for state in ["queued", "deleting"] {
        assert_eq!(standing(&family, "parents=1.5,\"x,y\""), format!("gone {state} 1"));
        assert_eq!(standing(&family, "parents=3,z="), format!("gone {state} 0"));
        assert_eq!(standing(&family, "parents=1.5,z"), "gone not_pending 0");
        family.stage();
    }
    family.run("status --key parents=1").exits(2).says(&["(a, b)", "2 values"]);
    family.run("status --key parents=one,z").exits(2).says(&["numeric", "one"]);
    family.run("status --key parent=1,z").exits(2).says(&["did you mean", "parents"]);
    family.run("status --key parents").exits(2).says(&["TABLE=KEY"]);
}
