//! A link that `install` retires, and that comes back later, has missed the deletes between.

use crate::support::*;

/// With the first, the parent loses its triggers. With the second it keeps them, for another link.
const MEANWHILE: [&str; 2] = [
    "purges: {none: {table: children, where: 'false'}}",
    "loose_foreign_keys: {others: [{table: parents, column: parent_id, on_delete: async_delete}]}",
];

fn retire_and_return(meanwhile: &str, missed: &str) -> [Family; 2] {
    let families = Family::both(PARENTS, &format!("{CHILDREN} CREATE TABLE others (parent_id int)"), LINK);
    for family in &families {
        family.configure(meanwhile);
        family.ok("install");
        family.parent.run(&format!("DELETE FROM parents WHERE {missed}"));
        family.drain();
        family.assert_idle();
        family.configure(LINK);
        family.ok("install");
    }
    families
}

#[test]
fn its_gap_lasts_until_the_orphans_are_fixed() {
    for family in MEANWHILE.into_iter().flat_map(|meanwhile| retire_and_return(meanwhile, "id = 1")) {
        family.assert_unhealthy(&["gap", RULE, "orphans"]);
        family.run("orphans").exits(3);
        family.assert_unhealthy(&["gap"]);
        family.ok("orphans --fix --yes");
        assert_eq!(family.census(), "2:4 3:4");
        family.drain();
        family.assert_idle();
    }
}

#[test]
fn a_clean_search_closes_its_gap_for_good() {
    for family in retire_and_return(MEANWHILE[0], "false") {
        family.assert_unhealthy(&["gap", RULE]);
        family.ok("orphans");
        family.ok("install");
        family.assert_idle();
    }
}
