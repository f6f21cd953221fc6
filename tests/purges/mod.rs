//! Purges. Most tests use the table `logs` and a purge named `old`.

mod archive;
mod bad_input;
mod bytes;
mod chains;
mod command;
mod cost;
mod examples;
mod fixed_cost;
mod meaning;
mod partitions;
mod raising;
mod ranges;
mod revival;
mod rules;
mod schedule;
mod time_zones;

use crate::support::{Cli, Db};

/// Log `n` is `n` days old, less half a day.
const LOGS: &str = "CREATE TABLE logs (id int PRIMARY KEY, at timestamptz, note text);
    INSERT INTO logs SELECT n, now() - n * interval '1 day' + interval '12 h' FROM generate_series(1, 10) n;";
/// Takes logs 6 to 10.
const AGE: &str = "older_than: {column: at, age: 5d}";
const ALL: &str = "1 2 3 4 5 6 7 8 9 10";
const YOUNG: &str = "1 2 3 4 5";

/// A config whose purge `old` of `logs` has these keys. More purges can follow on indented lines.
fn config(keys: &str) -> String {
    format!("purges:\n  old: {{table: logs, {keys}}}\n")
}

/// A database and a config, not yet installed.
fn scene(schema: &str, keys: &str) -> (Db, Cli) {
    let db = Db::new(schema);
    let cli = Cli::new(&db, &config(keys));
    (db, cli)
}

/// A snapshot from before the purge, in which each deleted row shows the statement that took it.
struct Before(Db);

impl Before {
    fn new(db: &Db) -> Self {
        Self(db.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT"))
    }

    /// The most rows that went together.
    fn largest_batch(&self, table: &str) -> i64 {
        self.0.number(&format!(
            "SELECT count(*) FROM {table} WHERE xmax <> '0' GROUP BY xmax::text ORDER BY 1 DESC LIMIT 1"
        ))
    }
}

/// The outcome and rows of a purge's past runs, newest first, as in `done:0 done:5`.
#[track_caller]
fn runs(cli: &Cli, name: &str) -> String {
    let rule = cli.rule(name);
    let runs = rule["runs"].as_array().unwrap().iter();
    runs.map(|run| format!("{}:{}", run["outcome"].as_str().unwrap(), run["rows"])).collect::<Vec<_>>().join(" ")
}
