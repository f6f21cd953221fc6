//! A copy of one database never drives deletes in the original of another.

use crate::support::*;

fn restore(original: &Db, options: &[&str]) -> Db {
    let (cluster, copy) = (Cluster::shared(), Db::new(""));
    let (server, file) = (cluster.server(), format!("{}.dump", copy.name()));
    succeed(server.command("pg_dump").args(options).args(["--format=custom", "--file", &file, original.name()]));
    succeed(server.command("pg_restore").args(["--exit-on-error", "--dbname", copy.name(), &file]));
    copy
}

#[test]
fn a_template_copy_is_refused_beside_an_original_until_it_is_adopted() {
    let family = Family::apart(PARENTS, CHILDREN, LINK);
    let (admin, original) = (Cluster::shared().admin("postgres"), family.parent.name());
    family.parent.allow_connections(false);
    admin.run(&format!("CREATE DATABASE {original}_staging TEMPLATE {original} OWNER owner"));
    family.parent.allow_connections(true);
    let staging = format!("{}_staging", family.parent.url());
    Session::connect(&staging).run("DELETE FROM parents WHERE id = 1");

    for name in ["main", "renamed"] {
        family.configure(&format!("{LINK}databases: {{{name}: '{staging}', ci: '{}'}}", family.child.url()));
        for command in ["install", "run", "run --until-idle", "uninstall --force", "cancel", "resume"] {
            family.run(command).exits(2).says(&[name, "copy", "--adopt"]);
        }
    }
    assert_eq!(family.census(), "1:4 2:4 3:4");
    family.ok("install --adopt");
    family.drain();
    assert_eq!(family.census(), "2:4 3:4");

    // The one that was replaced is a stranger now.
    family.configure(LINK);
    family.run("install").exits(2).says(&["--adopt"]);
}

#[test]
fn a_restore_drops_staged_addresses_and_loses_no_key() {
    let family = Family::apart(PARENTS, CHILDREN, LINK);
    // The hole closes in the restore, so every address shifts.
    family.child.run("DELETE FROM children WHERE id <= 2");
    family.delete_parent(1);
    family.stage();
    family.delete_parent(3);
    let (main, ci) = (restore(&family.parent, &[]), restore(&family.child, &[]));

    Cli::across(&[("main", &family.parent), ("ci", &ci)], LINK).run("run --until-idle").exits(2).says(&["--adopt"]);
    let cli = Cli::across(&[("main", &main), ("ci", &ci)], LINK);
    cli.ok("install");
    assert_eq!(cli.total("staged_batches"), 0);
    cli.drain();
    assert_eq!(ci.ids("children"), "5 6 7 8");
    cli.assert_idle();
    assert_eq!(family.census(), "1:2 2:4 3:4");
}

#[test]
fn capture_works_after_a_schema_only_restore() {
    let db = restore(&Family::usual().parent, &["--schema-only"]);
    db.run("INSERT INTO parents VALUES (1), (2); INSERT INTO children VALUES (1, 1), (2, 2)");
    db.run("DELETE FROM parents WHERE id = 1");
    let cli = Cli::new(&db, LINK);
    cli.run("run --until-idle").exits(2).says(&["pgsweep install"]);
    cli.ok("install");
    cli.drain();
    assert_eq!(db.ids("children"), "2");
}
