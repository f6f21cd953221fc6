//! The files of `tests/fixtures`: one of each kind for each version of the schema.

use std::fs;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::support::*;

/// The files of this version and of those before it are never made again.
const LAST_RELEASED: i64 = 2;

static CURRENT: LazyLock<i64> = LazyLock::new(|| version_of(&Family::usual().parent));

pub fn version_of(db: &Db) -> i64 {
    db.number("SELECT pgsweep.schema_version()")
}

pub fn current_version() -> i64 {
    *CURRENT
}

pub fn versions() -> RangeInclusive<i64> {
    1..=LAST_RELEASED
}

fn path(kind: &str, version: i64) -> PathBuf {
    format!("{}/tests/fixtures/{kind}_{version}.sql", env!("CARGO_MANIFEST_DIR")).into()
}

pub fn read(kind: &str, version: i64) -> String {
    println!("loading {kind}_{version}.sql");
    fs::read_to_string(path(kind, version)).expect("each version of the schema needs a dump; run scripts/fixture")
}

/// Files `text` under the version that `db` has.
pub fn write(kind: &str, db: &Db, text: &str) {
    let version = version_of(db);
    let path = path(kind, version);
    if version <= LAST_RELEASED && path.exists() {
        println!("{} is released, so it stays as it is", path.display());
    } else {
        fs::write(path, format!("-- Made by scripts/fixture.\n{text}")).unwrap();
    }
}

pub fn pg_dump(db: &Db, options: &[&str]) -> String {
    let mut command = Cluster::shared().server().command("pg_dump");
    command.args(["--no-owner", "--no-privileges", "--column-inserts"]).args(options).arg(db.name());
    let dump = command.output().unwrap();
    assert!(dump.status.success(), "{}", String::from_utf8_lossy(&dump.stderr));
    // Comments, and what only psql or a newer server understands.
    let dropped = ["--", "\\restrict", "\\unrestrict", "SET transaction_timeout"];
    let dump = String::from_utf8(dump.stdout).unwrap();
    let lines = dump.lines().filter(|line| !line.is_empty() && !dropped.iter().any(|start| line.starts_with(start)));
    // Some servers are built without it.
    let lines = lines.filter(|line| !line.ends_with("SET COMPRESSION lz4;"));
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// So that the work is due on a machine whose clock is behind. Four years keep a leap day valid.
pub fn aged(db: &Db, dump: &str) -> String {
    let year = db.number("SELECT extract(year FROM now())");
    let age = |text: String, quote| text.replace(&format!("{quote}{year}-"), &format!("{quote}{}-", year - 4));
    ['\'', '"'].into_iter().fold(dump.to_owned(), age)
}
