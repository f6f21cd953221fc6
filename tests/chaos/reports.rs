//! Holds the totals of `status` and `history` against the ledgers. The application deletes from none of these tables.

use crate::oracle::counts::{joined, reported};
use crate::support::{Cli, Session};

/// Describes each count that is wrong.
pub fn miscounts(cli: &Cli, main: &Session, ci: &Session) -> Vec<String> {
    let lost = |db: &Session, table| db.count(&format!("{table}_ledger")) - db.count(table);
    // A table is reported under each name that it has had.
    let real: [(&[&str], &str, i64); 8] = [
        (&["issues"], "deleted", lost(main, "issues")),
        (&["pipelines"], "deleted", lost(ci, "pipelines")),
        (&["builds"], "deleted", lost(ci, "builds")),
        (&["files", "uploads"], "deleted", lost(ci, "artifacts")),
        (&["logs"], "deleted", lost(ci, "logs")),
        (&["mail"], "deleted", lost(ci, "mail")),
        (&["attachments"], "deleted", lost(ci, "attachments")),
        (&["receipts"], "inserted", ci.count("receipts")),
    ];
    let history = cli.ok("history --limit 1000000 --json").json();
    let mut miscounts = Vec::new();
    for (command, entries) in [("status", &cli.status()["rules"]), ("history", &history["runs"])] {
        let report = joined(entries.as_array().unwrap());
        for (names, counter, real) in real {
            let said: i64 = names.iter().map(|name| reported(&report, name, counter)).sum();
            miscounts
                .extend((said != real).then(|| format!("`{command}` has {said} {counter} in {names:?}, for {real}")));
        }
    }
    miscounts
}
