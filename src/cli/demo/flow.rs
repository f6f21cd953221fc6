//! `demo --keep`: an application that goes on making and deleting rows, and workers that follow it.

use std::convert::Infallible;
use std::time::Duration;

use super::sample::{self, Sample};
use crate::cli::throwaway::Server;
use crate::error::Result;
use crate::pg::sql;
use crate::web::Listener;
use crate::{Config, Install, Run, Sweeper};

const TICK: Duration = Duration::from_secs(2);
/// The first id that the loaded sample leaves free in every table.
const FIRST_ID: i64 = 10_000_000;
/// Continues the purge's entry. The rate is low enough for work to be seen at each stage.
const LIVE_YAML: &str = "    every: 1m\nthrottle: {rows_per_second: 5000}\n";

/// Returns only if it fails.
pub async fn run(server: &Server, sample: &Sample, listener: &Listener) -> Result<()> {
    let sweeper = Sweeper::new(Config::from_yaml(&(sample::config_yaml(server) + LIVE_YAML))?)?;
    sweeper.install(Install::default()).await?;
    listener.follow(&sweeper);
    tokio::select! {
        ran = sweeper.run(Run::default(), std::future::pending()) => ran.map(drop),
        Err(error) = churn(sample) => Err(error),
    }
}

async fn churn(sample: &Sample) -> Result<Infallible> {
    let mut first = FIRST_ID;
    loop {
        let builds = fastrand::i64(2_000..14_000);
        add_and_delete_namespace(sample, first, builds).await?;
        first += builds;
        tokio::time::sleep(TICK).await;
    }
}

/// Ids start at `first` in every table.
async fn add_and_delete_namespace(sample: &Sample, first: i64, builds: i64) -> Result<()> {
    let statements = [
        ("namespaces", sql!("INSERT INTO namespaces VALUES ($1, 'group-' || $2, true)")),
        ("projects", sql!("INSERT INTO projects SELECT $1 + n, $1, 'project-' || $2 FROM generate_series(0, 4) n")),
        ("ci_pipelines", sql!("INSERT INTO ci_pipelines SELECT $1 + n, $1 + n % 5 FROM generate_series(0, 49) n")),
        ("ci_builds", sql!("INSERT INTO ci_builds SELECT $1 + n, $1 + n % 50 FROM generate_series(0, $2 - 1) n")),
        (
            "web_hook_logs",
            sql!("INSERT INTO web_hook_logs SELECT $1 + n, now() - interval '40 d' FROM generate_series(1, $2 / 2) n"),
        ),
        ("namespaces", sql!("DELETE FROM namespaces WHERE id = $1")),
    ];
    for (table, statement) in statements {
        let tx = sample.begin_at(table).await?;
        tx.execute(statement, &[&first, &builds]).await?;
        tx.commit().await?;
    }
    Ok(())
}
