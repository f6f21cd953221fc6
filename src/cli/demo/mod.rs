//! `pgsweep demo`: loose foreign keys across two databases and a purge, on a throwaway PostgreSQL.

mod audit;
mod progress;
mod purge;
mod report;
mod sample;

use std::time::{Duration, Instant};

use self::audit::Forecast;
use self::progress::Progress;
use self::report::Report;
use self::sample::Sample;
use super::output::{Exit, Output, note, plural};
use super::signals;
use super::throwaway::Server;
use crate::error::{Error, Result};
use crate::{Config, Install, Run, Sweeper};

pub async fn run(output: Output) -> Result<Exit> {
    let stop = signals::stop()?;
    note("Starting a throwaway PostgreSQL");
    let server = tokio::task::spawn_blocking(|| Server::start(&[])).await.map_err(Error::failed)?;
    let server = server.map_err(Error::failed)?;
    let result = tokio::select! {
        result = tour(&server, output) => result,
        () = stop => Err(Error::failed("interrupted")),
    };
    drop(server);
    note("Stopped the server and removed its files");
    result
}

async fn tour(server: &Server, output: Output) -> Result<Exit> {
    note("Loading 2.6 million rows into the databases main and ci");
    let sample = Sample::load(server).await?;

    note("Installing these rules:");
    sample::rules_yaml().lines().for_each(|line| note(format_args!("  {line}")));
    let sweeper = Sweeper::new(Config::from_yaml(&sample::config_yaml(server))?)?;
    sweeper.install(Install::default()).await?;

    note(format_args!("The application runs: {}", sample::DELETE));
    let started = Instant::now();
    let namespaces = sample.delete_namespaces().await?;
    note(format_args!("  {} in {} ms", plural(namespaces.len(), "row"), started.elapsed().as_millis()));
    let forecasts = audit::forecast(&sample, namespaces).await?;

    note("pgsweep follows the links:");
    let elapsed = sweep(&sweeper, &forecasts).await?;

    note("pgsweep purges the old logs:");
    let purged = purge::run(&sweeper, &sample).await?;

    note("Checking every table with SQL");
    let report = Report::gather(&sample, &forecasts, elapsed, purged).await?;
    output.report(&report, Report::lines);
    Ok(if report.verified { Exit::Done } else { Exit::Failed })
}

async fn sweep(sweeper: &Sweeper, forecasts: &[Forecast]) -> Result<Duration> {
    let progress = Progress::new(forecasts)?;
    let started = Instant::now();
    tokio::select! {
        result = sweeper.run(Run::default().until_idle(), std::future::pending()) => result?,
        Err(error) = progress.follow(sweeper) => return Err(error),
    };
    let elapsed = started.elapsed();
    progress.show(sweeper).await?;
    Ok(elapsed)
}
