//! `pgsweep loosen` and `tighten`

use clap::Args;

use super::confirm::confirm;
use super::install::SqlArgs;
use super::output::{self, Exit, Output, plural};
use super::progress::meter;
use super::signals;
use crate::Sweeper;
use crate::error::Result;

#[derive(Args)]
pub struct KeyArgs {
    /// The link: `child.column:parent`, `child.column`, or `child` for all of its links
    rule: String,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    script: SqlArgs,
}

#[derive(Args)]
pub struct TightenArgs {
    #[command(flatten)]
    key: KeyArgs,
    /// Go on even if the parent is empty, or most children look orphaned
    #[arg(long)]
    force: bool,
}

pub async fn loosen(sweeper: &Sweeper, args: KeyArgs, output: Output) -> Result<Exit> {
    let plan = sweeper.loosen_plan(&args.rule).await?;
    warn(&plan.warnings);
    if args.script.sql {
        return args.script.print(sweeper, sweeper.loosen_sql(&plan).await?, output);
    }
    if plan.installs {
        output::note("to do: install this config, as `pgsweep install` does");
    }
    plan.keys.iter().for_each(|key| output::note(format_args!("to do: drop {key}")));
    confirm("Go ahead?", args.yes || (plan.keys.is_empty() && !plan.installs))?;
    sweeper.loosen(&plan).await?;
    output.report(&plan, |plan| {
        let state = if plan.keys.is_empty() { "has no real key to drop" } else { "is loose; keep `pgsweep run` going" };
        let links = plan.links.iter().map(|link| format!("{link} {state}"));
        plan.keys.iter().map(|key| format!("dropped {key}")).chain(links).collect()
    });
    Ok(Exit::Done)
}

pub async fn tighten(sweeper: &Sweeper, TightenArgs { key: args, force }: TightenArgs, output: Output) -> Result<Exit> {
    if args.script.sql {
        return args.script.print(sweeper, sweeper.tighten_sql(&args.rule).await?, output);
    }
    let plan = sweeper.tighten_plan(&args.rule, meter("pages")).await?;
    warn(&plan.warnings);
    if !force {
        plan.require_plausible()?;
    }
    if plan.orphans > 0 {
        output::note(format_args!("to do: apply the link's action to {}", plural(plan.orphans, "orphan")));
    }
    plan.keys.iter().for_each(|key| output::note(format_args!("to do: add and validate {key}")));
    confirm("Go ahead?", args.yes || plan.keys.is_empty())?;
    let done = sweeper.tighten(&plan, force, meter("rows"), signals::stop()?).await?;
    output.report(&done, |done| {
        let mut lines = Vec::from_iter((done.rows > 0).then(|| format!("changed {}", plural(done.rows, "row"))));
        lines.extend(done.keys.iter().map(|key| format!("validated {key}")));
        lines.push(match done.orphans {
            0 => format!("a real key does the work of {}, which can now leave the config", plan.links.join(" and ")),
            left => format!(
                "{} left: blocked, paused or within `delay`. The key is NOT VALID; see `pgsweep status`, and repeat this",
                plural(left, "orphan")
            ),
        });
        lines
    });
    Ok(Exit::healthy_if(done.orphans == 0))
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
}
