//! `pgsweep history`

use std::collections::BTreeSet;

use clap::Args;
use jiff::Timestamp;

use super::control::RuleArg;
use super::output::{Exit, Output};
use crate::config::units;
use crate::error::{Error, Result};
use crate::overview::runs;
use crate::{History, HistoryFilter, HistoryRun, Sweeper};

#[derive(Args)]
pub struct HistoryArgs {
    #[command(flatten)]
    scope: RuleArg,
    /// Only what ran since this timestamp, or this long ago
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Only the newest so many [default: 100, or all with --since]
    #[arg(long, value_name = "RUNS")]
    limit: Option<u32>,
}

pub async fn moment(sweeper: &Sweeper, text: Option<&str>) -> Result<Option<Timestamp>> {
    let Some(text) = text else { return Ok(None) };
    let mut moments = BTreeSet::new();
    for zone in sweeper.sql_zones().await? {
        moments.insert(units::moment(text, &zone).map_err(|cause| Error::invalid(format!("--since: {cause}")))?);
    }
    if moments.len() > 1 && units::time_ago(text).is_none() {
        return Err(Error::invalid("--since: the databases are in different time zones; add an offset, such as Z"));
    }
    Ok(moments.pop_first())
}

pub async fn run(sweeper: &Sweeper, args: HistoryArgs, output: Output) -> Result<Exit> {
    let filter = args.scope.rule.into_iter().fold(HistoryFilter::default(), HistoryFilter::rule);
    let filter = moment(sweeper, args.since.as_deref()).await?.into_iter().fold(filter, HistoryFilter::since);
    output.report(&sweeper.history(args.limit.into_iter().fold(filter, HistoryFilter::limit)).await?, lines);
    Ok(Exit::Done)
}

fn lines(history: &History) -> Vec<String> {
    let mut lines: Vec<String> = history.runs.iter().flat_map(run_lines).collect();
    lines.extend(history.runs.is_empty().then(|| "nothing has run".to_owned()));
    lines.extend(history.has_more.then(|| "there are older ones; see --since and --limit".to_owned()));
    lines
}

fn run_lines(run: &HistoryRun) -> Vec<String> {
    let by = run.by.as_ref().map(|person| format!(", by {person}")).unwrap_or_default();
    let heading =
        format!("{}  {:.0}  {} in {}: {}{by}", run.id, run.started_at, runs::title(run), run.database, run.outcome);
    [heading].into_iter().chain(runs::details(run).iter().map(|line| format!("    {line}"))).collect()
}
