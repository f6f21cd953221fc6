//! Work that one version of the schema left in flight is finished by this one. `scripts/fixture` makes the dumps.

mod copies;
mod driver;
pub mod fixture;
mod in_place;
mod more_states;
mod snapshot;
mod states;

use crate::support::*;

#[test]
fn a_newer_schema_is_refused_and_left_alone() {
    let family = Family::usual();
    family.parent.run("CREATE OR REPLACE FUNCTION pgsweep.schema_version() RETURNS int LANGUAGE sql AS 'SELECT 999'");
    family.delete_parent(1);
    for command in [
        "check",
        "install",
        "run --until-idle",
        "status",
        "pause",
        "cancel",
        "uninstall --force",
        "purge --table children --where true",
        "delete children --where true --yes",
        "orphans --fix --yes",
    ] {
        let output = family.run(command).says(&["version 999", "upgrade pgsweep"]);
        assert_ne!(output.code, Some(0), "{command}: {output}");
    }
    assert_eq!(family.census(), "1:4 2:4 3:4");
    assert_eq!(family.parent.count("pgsweep.deleted"), 1);
}
