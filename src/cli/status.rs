//! `pgsweep status`

mod text;

use std::io::IsTerminal;
use std::time::Duration;

use clap::Args;

use super::output::{self, Detail, Exit, Output};
use super::signals;
use crate::error::Result;
use crate::ops::control::select_among;
use crate::{ErrorKind, Status, Sweeper, overview};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
pub struct StatusArgs {
    /// Show this rule in full: its name, or a link's `child` or `child.column`
    rule: Option<String>,
    /// Show every rule and problem in full, idle rules too
    #[arg(long)]
    all: bool,
    /// Show it again every two seconds, until interrupted
    #[arg(long)]
    watch: bool,
    /// Show the cleanup after one parent, as in projects=42, or t=1,a for a composite key
    #[arg(long, value_name = "TABLE=KEY", conflicts_with_all = ["rule", "all", "watch"])]
    pub key: Option<String>,
}

pub async fn run(sweeper: &Sweeper, args: &StatusArgs, output: Output) -> Result<Exit> {
    if args.watch {
        let stop = signals::stop()?;
        return tokio::select! {
            result = watch(sweeper, args, output) => result,
            () = stop => Ok(Exit::Done),
        };
    }
    let status = read(sweeper, args).await?;
    show(&status, args, output);
    Ok(Exit::healthy_if(status.healthy))
}

/// It outlasts an outage, which is when people watch. It ends when nobody reads its output any more.
async fn watch(sweeper: &Sweeper, args: &StatusArgs, output: Output) -> Result<Exit> {
    let clear = if std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    while !output::is_closed() {
        let status = match read(sweeper, args).await {
            Err(error) if error.kind() == ErrorKind::Invalid => return Err(error),
            status => status.unwrap_or_else(|error| Status::unreadable(error.to_string())),
        };
        if !output.json {
            output::verbatim(format_args!("{clear}{:.0}", jiff::Timestamp::now()));
        }
        show(&status, args, output);
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
    Ok(Exit::Done)
}

async fn read(sweeper: &Sweeper, args: &StatusArgs) -> Result<Status> {
    let status = sweeper.status().await?;
    let Some(selector) = &args.rule else { return Ok(status) };
    // A rule that is broken, or whose database is down, may be known only to the config.
    let config = &sweeper.engine.config;
    let configured = config.links.iter().map(|link| &link.name).chain(config.purges.iter().map(|purge| &purge.name));
    let names = status.rules.iter().map(|rule| &rule.name).chain(configured).map(String::as_str).collect();
    Ok(overview::narrowed(&status, &select_among(&names, Some(selector))?))
}

fn show(status: &Status, args: &StatusArgs, output: Output) {
    let detail = if args.all || args.rule.is_some() { Detail::Full } else { Detail::Folded };
    output.report(status, |status| text::lines(status, detail));
}
