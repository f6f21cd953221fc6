//! `pgsweep restore` and `forget`

use clap::Args;

use super::confirm::{Asking, confirm};
use super::output::{self, Exit, Output, plural, table};
use super::progress::meter;
use super::{history, purge, signals};
use crate::config::units::{thousands, time_ago};
use crate::error::Result;
use crate::ops::undo::forget::BEING_SWEPT;
use crate::{Conflict, Forgotten, KeptRows, Restore, RestorePreview, Restored, Sweeper};

const NOTHING: &str = "nothing to restore: no such rows are kept. Was `undo` on, and has its window not ended? \
                       `pgsweep history` shows what can be restored";

#[derive(Args)]
pub struct RestoreArgs {
    /// The table whose kept rows are to return
    #[arg(required_unless_present = "run", conflicts_with = "run")]
    table: Option<String>,
    /// Only its rows whose kept values meet this SQL condition
    #[arg(long = "where", value_name = "SQL", requires = "table", conflicts_with = "run", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Only rows that went since this timestamp, or this long ago
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Undo this run of `history`
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Restore the rest if some rows cannot return
    #[arg(long)]
    skip_conflicts: bool,
    #[command(flatten)]
    asking: Asking,
}

#[derive(Args)]
pub struct ForgetArgs {
    /// The table whose kept rows are to be erased
    table: String,
    /// Those rows, as one SQL condition on their kept values
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    condition: String,
    #[command(flatten)]
    asking: Asking,
}

pub async fn restore(sweeper: &Sweeper, args: RestoreArgs, output: Output) -> Result<Exit> {
    let request = args.run.map_or_else(|| Restore::table(args.table.unwrap_or_default()), Restore::run);
    let request = args.condition.into_iter().fold(request, Restore::condition);
    let request = match args.since.as_deref().and_then(time_ago) {
        Some(time) => request.within(time),
        None => history::moment(sweeper, args.since.as_deref()).await?.into_iter().fold(request, Restore::since),
    };
    if args.asking.dry_run {
        sweeper.require_current().await?;
    }
    let pending = sweeper.prepare_restore(request.skip_conflicts(args.skip_conflicts)).await?;
    let preview = pending.preview();
    let has_work = preview.rows > 0 || preview.resumes;
    let goes_on = has_work && (args.skip_conflicts || preview.conflicts.is_empty());
    args.asking.show(output, goes_on, preview, preview_lines);
    if !has_work && preview.conflicts.is_empty() {
        output::note(NOTHING);
    } else if !goes_on {
        output::note("nothing was changed: resolve the conflicts, or pass --skip-conflicts to restore the rest");
    }
    if !goes_on || args.asking.dry_run {
        return Ok(Exit::healthy_if(goes_on && preview.conflicts.is_empty()));
    }
    confirm(&format!("Restore {}?", plural(preview.rows, "row")), args.asking.yes)?;
    let restored = pending.run(meter("rows"), signals::stop()?).await?;
    output.report(&restored, lines);
    Ok(purge::exit(restored.ending))
}

pub async fn forget(sweeper: &Sweeper, args: ForgetArgs, output: Output) -> Result<Exit> {
    if args.asking.dry_run {
        sweeper.require_current().await?;
    }
    let pending = sweeper.prepare_forget(&args.table, &args.condition).await?;
    let rows = pending.preview().rows;
    let describe = |found: &Forgotten| match rows {
        0 => vec!["no such rows are kept".to_owned()],
        _ => kept_table(&found.tables, ["DELETED ROWS", "UPDATED ROWS"]),
    };
    let being_swept = pending.preview().being_swept;
    args.asking.show(output, rows > 0 && !being_swept, pending.preview(), describe);
    if being_swept {
        output::note(BEING_SWEPT);
        return Ok(Exit::Unhealthy);
    }
    if rows > 0 && !args.asking.dry_run {
        confirm(&format!("Erase {} for good?", plural(rows, "kept row")), args.asking.yes)?;
        output.report(&pending.run().await?, |_| vec![format!("erased {}", plural(rows, "kept row"))]);
    }
    Ok(Exit::Done)
}

fn kept_table(tables: &[KeptRows], [deleted, updated]: [&str; 2]) -> Vec<String> {
    let row = |rows: &KeptRows| {
        vec![rows.database.clone(), rows.table.clone(), thousands(rows.deleted), thousands(rows.updated)]
    };
    if tables.is_empty() {
        Vec::new()
    } else {
        table(&["DATABASE", "TABLE", deleted, updated], 2, tables.iter().map(row))
    }
}

pub fn preview_lines(preview: &RestorePreview) -> Vec<String> {
    let mut lines = kept_table(&preview.tables, ["TO INSERT", "TO UPDATE"]);
    lines.extend(preview.resumes.then(|| "an earlier restore has put back the others".to_owned()));
    lines
        .extend(preview.pauses.iter().map(|purge| format!("{purge} may take these rows again, so it is paused first")));
    lines.extend(preview.notes.iter().map(|note| format!("note: {note}")));
    lines.extend(preview.conflicts.iter().map(conflict_line));
    lines
}

fn conflict_line(Conflict { table, cause, rows, sample, .. }: &Conflict) -> String {
    let sample = if sample.is_empty() { String::new() } else { format!(" (keys include {})", sample.join("; ")) };
    format!("conflict: {} of {table}{sample}: {cause}", plural(*rows, "row"))
}

/// A request, whose name has its verb and a colon, cannot be corrected.
fn paused_line(purge: &str) -> String {
    let word = crate::text::shell_word(purge);
    match purge.starts_with("purge:") || purge.starts_with("delete:") {
        true => format!("{purge} is paused, since it may take these rows again: end it with `pgsweep cancel {word}`"),
        false => format!("purge {purge} is paused: correct it, and run `pgsweep resume {word}`"),
    }
}

fn lines(restored: &Restored) -> Vec<String> {
    let mut lines =
        vec![format!("restored {} in {}", plural(restored.rows, "row"), plural(restored.tables.len(), "table"))];
    lines.extend(restored.paused.iter().map(|purge| paused_line(purge)));
    lines.extend(restored.notes.iter().map(|note| format!("note: {note}")));
    lines.extend(restored.conflicts.iter().map(conflict_line));
    if !restored.conflicts.is_empty() {
        lines.push("those rows and all below them are still kept; the same command tries them again".into());
    }
    [lines, purge::ending(&restored.name, restored.ending, &restored.causes)].concat()
}
