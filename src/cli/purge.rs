//! `pgsweep purge`

use std::time::Duration;

use clap::Args;
use jiff::Timestamp;

use super::output::{self, Exit, Output, plural};
use super::progress::meter;
use super::{approve, confirm, signals};
use crate::config::units::{self, describe};
use crate::error::Result;
use crate::{Ending, Purge, PurgePlan, Purged, Sweeper};

#[derive(Args)]
pub struct PurgeArgs {
    /// A purge in the config
    #[arg(required_unless_present = "table", conflicts_with_all = ["table", "condition"])]
    pub name: Option<String>,
    /// Delete from this table instead; needs no config
    #[arg(long, requires = "condition")]
    table: Option<String>,
    /// The rows to delete from --table, as one SQL condition
    #[arg(long = "where", value_name = "SQL", requires = "table", allow_hyphen_values = true)]
    condition: Option<String>,
    /// The most rows in one transaction
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    batch_size: Option<u32>,
    /// The time from one batch to the next, such as 2s
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    interval: Option<Duration>,
    /// Count the rows exactly, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on without asking, even past the limit of its guard
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(sweeper: &Sweeper, args: PurgeArgs, output: Output) -> Result<Exit> {
    let mut request = match args.name {
        Some(name) => Purge::named(name),
        None => Purge::rows(args.table.unwrap_or_default(), args.condition.unwrap_or_default()),
    };
    request = args.batch_size.into_iter().fold(request, Purge::batch_size);
    request = args.interval.into_iter().fold(request, Purge::interval);
    if args.dry_run {
        let plan = sweeper.purge_dry_run(request).await?;
        output.report(&plan, |plan| {
            [lines(plan), output::by_table(plan.rows, &plan.tables), vec!["dry run: nothing was changed".into()]]
                .concat()
        });
        return Ok(Exit::Done);
    }
    let mut purged = see_through(sweeper, request.clone().approved(args.yes)).await?;
    if !purged.awaiting_approval.is_empty() && confirm::is_watched() {
        let pending = sweeper.prepare_approval(Some(&purged.plan.name)).await?;
        approve::lines(pending.held()).into_iter().for_each(output::note);
        if agrees(approve::question(pending.held())).await? {
            pending.approve().await?;
            purged = see_through(sweeper, request).await?;
        }
    }
    output.report(&purged, |purged| {
        // Where the table cascades to itself, it is chance which rows go in the cascade of another.
        let own = purged.tables.iter().find(|counts| counts.table == purged.plan.table);
        let rows = own.map_or(0, |own| own.deleted - own.by_triggers.deleted).max(purged.rows);
        let summary = format!("{}d {} in {}", purged.plan.action, plural(rows, "row"), purged.plan.table);
        [
            vec![summary],
            output::by_table(purged.rows, &purged.tables),
            purged.notes.clone(),
            match purged.awaiting_approval.as_slice() {
                [] => ending(&purged.plan.name, purged.ending, &purged.causes),
                held => [approve::lines(held), vec![how_to_approve(&purged.plan.name)]].concat(),
            },
        ]
        .concat()
    });
    // A purge takes what it may. A `delete` or a `restore` was asked for certain rows.
    Ok(if purged.ending == Ending::Protected { Exit::Done } else { exit(purged.ending) })
}

/// Signals are being caught by now, so Ctrl-C would not end a question that blocks.
async fn agrees(question: String) -> Result<bool> {
    let (answer, answered) = tokio::sync::oneshot::channel();
    let stop = signals::stop()?;
    std::thread::spawn(move || answer.send(confirm::confirm(&question, false).is_ok()));
    Ok(tokio::select! {
        agrees = answered => agrees.unwrap_or_default(),
        () = stop => false,
    })
}

async fn see_through(sweeper: &Sweeper, request: Purge) -> Result<Purged> {
    let planned = |plan: &PurgePlan| lines(plan).into_iter().for_each(output::note);
    sweeper.purge(request, planned, meter("rows"), signals::stop()?).await
}

pub fn lines(plan: &PurgePlan) -> Vec<String> {
    let (rows, size) = (plural(plan.rows, "row"), plural(plan.batch_size, "row"));
    let pace = plan
        .interval_seconds
        .map_or("as fast as the brakes allow".into(), |seconds| format!("one batch every {}", describe(seconds)));
    let left = describe(plan.expected_finish.duration_since(Timestamp::now()).as_secs_f64());
    let mut lines = vec![
        format!("{}{}: {} in {}", if plan.resumes { "resuming " } else { "" }, plan.name, plan.action, plan.table),
        format!("  rows:    {rows}{}", if plan.exact { "" } else { ", estimated" }),
        format!("  batches: {} of up to {size}", plural(plan.batches, "batch")),
        format!("  pace:    {pace}"),
        format!("  finish:  expected in {left}, at {:.0}", plan.expected_finish),
    ];
    lines.extend(ending(&plan.name, Ending::Protected, &plan.protected));
    lines.extend(plan.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines
}

pub fn ending(name: &str, ending: Ending, causes: &[String]) -> Vec<String> {
    match ending {
        Ending::Done => Vec::new(),
        Ending::Protected => causes.iter().map(|cause| format!("protected: {cause}")).collect(),
        Ending::Blocked => causes.iter().map(|cause| format!("blocked: {cause}")).collect(),
        Ending::Interrupted => {
            let name = crate::text::shell_word(name);
            vec![format!(
                "interrupted, and paused in every process: the same command or `pgsweep resume {name}` goes on"
            )]
        }
        Ending::Cancelled => vec!["cancelled".into()],
    }
}

pub fn exit(ending: Ending) -> Exit {
    match ending {
        Ending::Done => Exit::Done,
        Ending::Protected | Ending::Blocked => Exit::Unhealthy,
        Ending::Interrupted | Ending::Cancelled => Exit::Failed,
    }
}

fn how_to_approve(purge: &str) -> String {
    format!("repeat it with --yes to approve that, or end it with `pgsweep cancel {}`", crate::text::shell_word(purge))
}
