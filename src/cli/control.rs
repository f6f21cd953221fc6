//! `pgsweep retry` and `cancel`

use clap::Args;
use serde_json::json;

use super::output::{Exit, Output, plural};
use crate::Sweeper;
use crate::error::Result;

#[derive(Args)]
pub struct RuleArg {
    /// A rule's name, or a link's `child` or `child.column` [default: all rules]
    pub rule: Option<String>,
}

pub async fn retry(sweeper: &Sweeper, args: RuleArg, output: Output) -> Result<Exit> {
    let jobs = sweeper.retry(args.rule.as_deref()).await?;
    output.report(&json!({ "jobs": jobs }), |_| vec![format!("{} due again", plural(jobs, "blocked job"))]);
    Ok(Exit::Done)
}

pub async fn cancel(sweeper: &Sweeper, args: RuleArg, output: Output) -> Result<Exit> {
    let jobs = sweeper.cancel(args.rule.as_deref()).await?;
    output.report(&json!({ "jobs": jobs }), |_| vec![format!("cancelled {}", plural(jobs, "job"))]);
    Ok(Exit::Done)
}
