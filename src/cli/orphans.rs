//! `pgsweep orphans`

use clap::Args;

use super::confirm::confirm;
use super::control::RuleArg;
use super::output::{self, Exit, Output, plural, table};
use super::progress::meter;
use super::signals;
use crate::config::units::thousands;
use crate::error::Result;
use crate::{Orphans, Sweeper};

#[derive(Args)]
pub struct OrphansArgs {
    #[command(flatten)]
    scope: RuleArg,
    /// Apply each link's action to its orphans
    #[arg(long)]
    fix: bool,
    /// Fix even if the parent is empty, or most children look orphaned
    #[arg(long, requires = "fix")]
    force: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(sweeper: &Sweeper, args: OrphansArgs, output: Output) -> Result<Exit> {
    let found = sweeper.orphans(args.scope.rule.as_deref(), meter("pages")).await?;
    if !args.fix {
        output.report(&found, lines);
        return Ok(Exit::healthy_if(found.orphans == 0));
    }
    lines(&found).into_iter().for_each(output::note);
    if !args.force {
        found.require_plausible()?;
    }
    confirm(
        &format!("Apply the links' actions to {}?", plural(found.orphans, "orphan")),
        args.yes || found.orphans == 0,
    )?;
    let fixed = sweeper.fix_orphans(&found, args.force, meter("rows"), signals::stop()?).await?;
    output.report(&fixed, |fixed| {
        let left = match fixed.remaining.orphans {
            0 => "no orphan is left".to_owned(),
            left if !fixed.causes.is_empty() => format!("{} left: {}", plural(left, "orphan"), fixed.causes.join("; ")),
            left => format!("{} left: blocked, paused or within `delay`; see `pgsweep status`", plural(left, "orphan")),
        };
        [
            vec![format!("changed {}; {left}", plural(fixed.rows, "row"))],
            super::output::by_table(fixed.rows, &fixed.tables),
            Vec::from_iter((fixed.cleared_meanwhile > 0).then(|| {
                let others = plural(fixed.cleared_meanwhile, "other orphan");
                format!("{others} needed no change, as when a row is an orphan of two links or goes with a link's pending deletes")
            })),
        ]
        .concat()
    });
    Ok(Exit::healthy_if(fixed.remaining.orphans == 0))
}

fn lines(found: &Orphans) -> Vec<String> {
    let rows = found
        .links
        .iter()
        .map(|link| vec![link.name.clone(), link.database.clone(), thousands(link.children), thousands(link.orphans)]);
    let mut lines = table(&["LINK", "DATABASE", "CHILDREN", "ORPHANS"], 2, rows);
    lines.push(String::new());
    for link in found.links.iter().filter(|link| link.orphans > 0) {
        lines.push(format!("{}: missing keys include {}", link.name, link.sample.join("; ")));
    }
    lines.push(plural(found.orphans, "orphan"));
    lines
}
