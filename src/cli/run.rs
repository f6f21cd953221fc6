//! `pgsweep run`

use clap::Args;

use super::output::{self, Exit, Output, plural};
use super::{Global, signals};
use crate::error::Result;
use crate::{Run, Stage};

#[derive(Args)]
pub struct RunArgs {
    /// Run one stage, and leave the other to another process
    #[arg(long, value_name = "STAGE")]
    only: Option<Stage>,
    /// Do what is due without waiting for ticks, then exit
    #[arg(long)]
    until_idle: bool,
}

pub async fn run(global: &Global, args: RunArgs, output: Output) -> Result<Exit> {
    let stop = signals::stop()?;
    let request = args.only.map_or_else(Run::default, |stage| Run::default().only(stage));
    let request = if args.until_idle { request.until_idle() } else { request };
    let ran = global.configured()?.run(request, stop).await?;
    ran.problems.iter().for_each(|problem| output::note(&problem.message));
    output.report(&ran, |ran| vec![format!("changed {}", plural(ran.rows, "row"))]);
    Ok(Exit::healthy_if(ran.problems.is_empty()))
}
