//! `pgsweep run`

use clap::Args;
use tokio::signal::unix::Signal;

use super::output::{self, Exit, Output, plural};
use super::{Global, signals};
use crate::error::Result;
use crate::job::tally::ByTable;
use crate::web::Listener;
use crate::{Ran, Run, Stage, Sweeper, TableChange};

#[derive(Args)]
pub struct RunArgs {
    /// Run one stage, and leave the other to another process
    #[arg(long, value_name = "STAGE")]
    only: Option<Stage>,
    /// Do what is due without waiting for ticks, then exit
    #[arg(long)]
    until_idle: bool,
    /// Serve a dashboard, /metrics, /healthz and /status.json at HOST:PORT
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
}

pub async fn run(global: &Global, args: RunArgs, output: Output) -> Result<Exit> {
    let (stop, mut hangups) = (signals::stop()?, signals::hangups()?);
    let request = args.only.map_or_else(Run::default, |stage| Run::default().only(stage));
    let (sweeper, has_config) = match global.configured() {
        Err(error) if global.path().is_none() => (with_open_requests(global).await.ok_or(error)?, false),
        configured => (configured?, true),
    };
    // With no rules it must not pass for a worker.
    let request = if args.until_idle || !has_config { request.until_idle() } else { request };
    let listener = match &args.listen {
        Some(address) => Some(Listener::start(address, &sweeper).await?),
        None => None,
    };
    if let Some(listener) = &listener {
        tracing::info!(url = format!("http://{}/", listener.address), "listening");
    }
    let ran = run_and_reload(global, sweeper, listener.as_ref(), &request, stop, &mut hangups).await?;
    ran.problems.iter().for_each(|problem| output::note(&problem.message));
    output.report(&ran, |ran| {
        [vec![format!("changed {}", plural(ran.rows, "row"))], output::by_table(ran.rows, &ran.tables)].concat()
    });
    Ok(Exit::healthy_if(ran.problems.is_empty()))
}

/// A one-off command needs no config, and so neither does its request.
async fn with_open_requests(global: &Global) -> Option<Sweeper> {
    let sweeper = global.sweeper().ok()?;
    let survey = sweeper.engine.survey().await.ok()?;
    let has_requests = survey.stored_requests().next().is_some();
    has_requests.then_some(sweeper)
}

/// The old workers go on until a new config has passed its checks.
async fn run_and_reload(
    global: &Global,
    mut sweeper: Sweeper,
    listener: Option<&Listener>,
    request: &Run,
    stop: impl Future<Output = ()>,
    hangups: &mut Signal,
) -> Result<Ran> {
    let mut stop = std::pin::pin!(stop);
    let mut rows = 0;
    let mut tables = ByTable::new();
    loop {
        let mut next = None;
        let stop_or_reload = async {
            tokio::select! {
                () = &mut stop => {}
                reloaded = reload(global, &sweeper, hangups) => next = Some(reloaded),
            }
        };
        let ran = sweeper.run(request.clone(), stop_or_reload).await?;
        rows += ran.rows;
        for change in &ran.tables {
            *tables.entry(change.table.clone()).or_default() += change.counts();
        }
        match next {
            Some(reloaded) => {
                listener.inspect(|listener| listener.follow(&reloaded));
                sweeper = reloaded;
            }
            None => return Ok(Ran { rows, tables: TableChange::list(tables), ..ran }),
        }
    }
}

/// Completes at the first SIGHUP that finds a good config.
async fn reload(global: &Global, running: &Sweeper, hangups: &mut Signal) -> Sweeper {
    loop {
        hangups.recv().await;
        let next = async {
            let next = global.configured()?;
            crate::ops::run::may_replace(&running.engine, &next.engine).await.map(|()| next)
        };
        match next.await {
            Ok(next) => {
                tracing::info!("config reloaded");
                return next;
            }
            Err(error) => tracing::error!(cause = error.to_string(), "config refused; the old one stays"),
        }
    }
}
