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

#[test]
fn follow_all_keeps_the_keys_that_it_had_at_the_upgrade() {
    let db = Db::new("");
    db.session().run(&fixture::read("schema", 2));
    db.run(
        "UPDATE pgsweep.rules SET definition = 'delete from logs where stale; every 1d; following all' WHERE name = 'stale_logs';
         CREATE UNIQUE INDEX ON logs (id);
         CREATE TABLE lines (id int PRIMARY KEY, log int REFERENCES logs (id)); CREATE TABLE words (line int REFERENCES lines)",
    );
    let cli = Cli::new(&db, "purges: {stale_logs: {table: logs, where: stale, follow: all, every: 1d}}");
    cli.ok("pause");
    let stored = "SELECT definition, all_tables, all_keys FROM pgsweep.rules WHERE name = 'stale_logs'";
    let converted = db.text(stored);
    assert_mentions(&converted, &["{lines,words}", "words_line_fkey", "all includes public.lines.log"]);
    cli.ok("install --yes --force");
    assert_eq!(db.text(stored), converted);
}
