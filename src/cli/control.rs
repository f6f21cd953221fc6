//! `pgsweep pause`, `resume`, `retry` and `cancel`

use clap::Args;
use serde_json::json;

use super::output::{Exit, Output, plural};
use crate::error::Result;
use crate::{Stage, Sweeper};

#[derive(Args)]
pub struct RuleArg {
    /// A rule's name, or a link's `child` or `child.column` [default: all rules]
    pub rule: Option<String>,
}

#[derive(Args)]
pub struct StageArgs {
    #[command(flatten)]
    scope: RuleArg,
    /// Only this stage [default: both]
    #[arg(long)]
    stage: Option<Stage>,
}

pub async fn set_paused(sweeper: &Sweeper, args: StageArgs, paused: bool, output: Output) -> Result<Exit> {
    let (rule, stage) = (args.scope.rule.as_deref(), args.stage);
    let rules = if paused { sweeper.pause(rule, stage).await? } else { sweeper.resume(rule, stage).await? };
    output.report(&json!({ "rules": rules }), |_| {
        let stage = stage.map(|stage| format!("the {} stage of ", stage.name())).unwrap_or_default();
        let which = if rule.is_some() { rules.join(", ") } else { "all rules".into() };
        vec![format!("{} {stage}{which}", if paused { "paused" } else { "resumed" })]
    });
    Ok(Exit::Done)
}

pub async fn retry(sweeper: &Sweeper, args: RuleArg, output: Output) -> Result<Exit> {
    let jobs = sweeper.retry(args.rule.as_deref()).await?;
    output.report(&json!({ "jobs": jobs }), |_| vec![format!("{} due again", plural(jobs, "blocked job"))]);
    Ok(Exit::Done)
}

pub async fn cancel(sweeper: &Sweeper, args: StageArgs, output: Output) -> Result<Exit> {
    let jobs = sweeper.cancel(args.scope.rule.as_deref(), args.stage).await?;
    output.report(&json!({ "jobs": jobs }), |_| vec![format!("cancelled {}", plural(jobs, "job"))]);
    Ok(Exit::Done)
}
