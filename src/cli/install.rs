//! `pgsweep install`, `uninstall` and `untrack`

use clap::Args;
use serde_json::json;

use super::output::{self, Exit, Output, plural};
use super::{check, confirm};
use crate::error::Result;
use crate::{ChangeKind, Install, RuleChange, Script, Sweeper};

#[derive(Args)]
pub struct SqlArgs {
    /// Print the SQL instead of running it
    #[arg(long)]
    pub sql: bool,
    /// With --sql: only this database's script
    #[arg(long, value_name = "NAME", requires = "sql")]
    database: Option<String>,
}

#[derive(Args)]
pub struct InstallArgs {
    #[command(flatten)]
    script: SqlArgs,
    /// Retire rules that the config no longer has, even if they have pending work
    #[arg(long)]
    force: bool,
    /// Accept that these databases belong together, although one is a copy or a restore
    #[arg(long)]
    adopt: bool,
    /// Agree that this legal hold is lifted or changed, as the config has it
    #[arg(long, value_name = "NAME")]
    lift: Vec<String>,
    /// Show the rules that would change and the rows that each such purge would take, and change nothing
    #[arg(long, conflicts_with = "sql")]
    dry_run: bool,
    /// On a terminal, neither count nor ask
    #[arg(long, short)]
    yes: bool,
}

#[derive(Args)]
pub struct UninstallArgs {
    #[command(flatten)]
    script: SqlArgs,
    /// Discard pending work, the legal holds, and the rows that `undo` keeps
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub struct UntrackArgs {
    /// The parent table
    table: String,
    #[command(flatten)]
    script: SqlArgs,
}

impl SqlArgs {
    pub fn print(&self, sweeper: &Sweeper, mut scripts: Vec<Script>, output: Output) -> Result<Exit> {
        if let Some(name) = &self.database {
            sweeper.engine.databases.get(name)?;
            scripts.retain(|script| script.database == *name);
        }
        Ok(print_scripts(&scripts, output))
    }
}

fn print_scripts(scripts: &[Script], output: Output) -> Exit {
    if output.json {
        output.report(&json!({ "scripts": scripts }), |_| Vec::new());
    } else {
        scripts.iter().for_each(output::verbatim);
    }
    Exit::Done
}

pub fn subscriber_sql(output: Output) -> Exit {
    print_scripts(&[Script::for_subscriber()], output)
}

pub async fn install(sweeper: &Sweeper, args: InstallArgs, output: Output) -> Result<Exit> {
    let mut request = args.lift.iter().fold(Install::default().force(args.force).adopt(args.adopt), Install::lift);
    if args.script.sql {
        output::note("This is the up script; `pgsweep uninstall --sql` prints the down script.");
        return args.script.print(sweeper, sweeper.install_sql(request).await?, output);
    }
    if args.dry_run {
        let plan = sweeper.install_dry_run(request).await?;
        plan.warnings.iter().map(check::line).for_each(output::note);
        let summary = format!("dry run: {} would change, and nothing was", plural(plan.changes.len(), "rule"));
        output.report(&plan, |plan| plan.changes.iter().flat_map(change_lines).chain([summary]).collect());
        return Ok(Exit::Done);
    }
    let is_watched = !args.yes && confirm::is_watched();
    if is_watched {
        let plan = sweeper.install_dry_run(request.clone()).await?;
        plan.changes.iter().flat_map(change_lines).for_each(output::note);
        confirm::confirm("Install these changes?", !plan.changes.iter().any(RuleChange::is_risky))?;
        let agreed = plan.changes.iter().filter(|change| change.is_hold() && change.is_risky());
        request = agreed.map(|change| &change.rule).fold(request, Install::lift).as_shown(&plan);
    }
    let installed = sweeper.install(request).await?;
    installed.warnings.iter().map(check::line).for_each(output::note);
    output.report(&installed, |installed| {
        let summary = format!(
            "installed {}, tracking {}",
            plural(installed.rules.len(), "rule"),
            plural(installed.tracked.len(), "table")
        );
        installed.changes.iter().filter(|_| !is_watched).flat_map(change_lines).chain([summary]).collect()
    });
    Ok(Exit::Done)
}

fn change_lines(change: &RuleChange) -> Vec<String> {
    let (old, new) = if change.change == ChangeKind::Changed { ("old: ", "new: ") } else { ("", "") };
    let details = [
        change.old.as_ref().map(|words| format!("{old}{words}")),
        change.new.as_ref().map(|words| format!("{new}{words}")),
        change.rows.map(|rows| format!("it would take {} now", plural(rows, "row"))),
    ];
    [change.heading()].into_iter().chain(details.into_iter().flatten().map(|line| format!("    {line}"))).collect()
}

pub async fn uninstall(sweeper: &Sweeper, args: UninstallArgs, output: Output) -> Result<Exit> {
    if args.script.sql {
        return args.script.print(sweeper, sweeper.uninstall_sql().await?, output);
    }
    sweeper.uninstall(args.force).await?;
    output.report(&json!({ "uninstalled": true }), |_| vec!["uninstalled".into()]);
    Ok(Exit::Done)
}

pub async fn untrack(sweeper: &Sweeper, args: UntrackArgs, output: Output) -> Result<Exit> {
    if args.script.sql {
        return args.script.print(sweeper, sweeper.untrack_sql(&args.table).await?, output);
    }
    sweeper.untrack(&args.table).await?;
    output.report(&json!({ "untracked": args.table }), |_| {
        vec![format!("untracked {}: its queue stays, and its deletes go unseen until `pgsweep install`", args.table)]
    });
    Ok(Exit::Done)
}
