//! Servers as people have them: replicated, managed, tuned, and with very many partitions.

mod advice;
mod hosts;
mod idle;
mod newer;
mod publications;
mod settings;
mod storage;
mod wide;

use std::io::{self, Write};
use std::thread;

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

/// Every test that needs a newer server lives in this module, which `scripts/test` runs on the newest too.
fn has_version(db: &Db, major: i64) -> bool {
    let has_it = db.number("SHOW server_version_num") >= major * 10_000;
    if !has_it {
        // The harness would hide what `eprintln!` writes.
        let note =
            format!("{} needs PostgreSQL {major}, and is skipped on this server\n", thread::current().name().unwrap());
        io::stderr().write_all(note.as_bytes()).unwrap();
    }
    has_it
}
