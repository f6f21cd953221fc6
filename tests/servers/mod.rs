//! Servers as people have them: replicated, managed, tuned, and with very many partitions.

mod advice;
mod hosts;
mod idle;
mod newer;
mod publications;
mod settings;
mod storage;
mod wide;

use crate::support::*;

fn family_on(cluster: &Cluster, config: &str) -> Family {
    let db = cluster.database(&format!("{PARENTS} {CHILDREN}"));
    Family::install(db.session(), db, config)
}

#[track_caller]
fn assert_sweeps(family: &Family) {
    family.delete_parent(1);
    family.drain();
    assert_eq!(family.census(), "2:4 3:4");
}

fn has_version(db: &Db, major: i64) -> bool {
    db.number("SHOW server_version_num") >= major * 10_000
}
