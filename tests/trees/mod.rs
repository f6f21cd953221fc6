//! Tree deletes, and the bound on real cascades.

mod cascades;
mod conditions;
mod edges;
mod keyless;
mod many_roots;
mod past_links;
mod preview;
mod random;
mod refusals;
mod runs;
mod triggers;

use crate::support::{Cli, Db, Output, Process};

/// Two tenants, each with 3 projects, 12 issues and 60 notes.
pub const TENANTS: &str = "
    CREATE TABLE tenants (id int PRIMARY KEY, closed bool);
    CREATE TABLE projects (id int PRIMARY KEY, tenant_id int REFERENCES tenants ON DELETE CASCADE);
    CREATE TABLE issues (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE);
    CREATE TABLE notes (id int, issue_id int REFERENCES issues ON DELETE CASCADE);
    CREATE INDEX ON projects (tenant_id); CREATE INDEX ON issues (project_id); CREATE INDEX ON notes (issue_id);
    INSERT INTO tenants VALUES (1, true), (2, false);
    INSERT INTO projects SELECT n, n / 3 + 1 FROM generate_series(0, 5) n;
    INSERT INTO issues SELECT n, n / 4 FROM generate_series(0, 23) n;
    INSERT INTO notes SELECT n, n / 5 FROM generate_series(0, 119) n;";

pub fn tenants(more: &str, config: &str) -> (Db, Cli) {
    let db = Db::new(&format!("{TENANTS} {more}"));
    let cli = Cli::new(&db, config);
    (db, cli)
}

pub fn census(db: &Db) -> [i64; 4] {
    ["tenants", "projects", "issues", "notes"].map(|table| db.count(table))
}

pub fn start(cli: &Cli, table: &str, condition: &str, flags: &str) -> Process {
    Process::start(
        &mut cli.command(["delete", table, "--where", condition].into_iter().chain(flags.split_whitespace())),
    )
}

pub fn delete(cli: &Cli, table: &str, condition: &str, flags: &str) -> Output {
    start(cli, table, condition, flags).finish()
}

fn audit_all(db: &Db) {
    ["tenants", "projects", "issues", "notes"].into_iter().for_each(|table| db.audit(table));
}

pub fn largest_transaction(db: &Db) -> i64 {
    db.number("SELECT coalesce(max(rows), 0) FROM (SELECT count(*) AS rows FROM audit GROUP BY xid) each")
}
