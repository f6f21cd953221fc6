//! `pgsweep delete`

mod preview;
mod receipt;

use std::time::Duration;

use clap::{Args, ValueEnum};

use super::confirm::confirm;
use super::output::{self, Detail, Exit, Output, plural};
use super::progress::meter;
use super::{purge, signals};
use crate::config::units::thousands;
use crate::config::{Setting, safeguards};
use crate::error::Result;
use crate::{Delete, Ending, Sweeper};

#[derive(Args)]
pub struct DeleteArgs {
    /// The table at the top of the tree
    table: String,
    /// Its rows to delete, as one SQL condition
    #[arg(long = "where", value_name = "SQL", allow_hyphen_values = true)]
    condition: String,
    /// Delete the rows that this NO ACTION or RESTRICT key holds; `all` for every such key
    #[arg(long, value_name = "CHILD.COLUMN")]
    follow: Vec<String>,
    /// Set this NO ACTION or RESTRICT key to NULL instead
    #[arg(long, value_name = "CHILD.COLUMN")]
    nullify: Vec<String>,
    /// Delete the rows that hold a doomed key in this column, which has no key; `all` for each such column
    #[arg(long, value_name = "CHILD.COLUMN")]
    also: Vec<String>,
    /// Neither search this column, which has no key, nor delete by it; CHILD.* for a whole table
    #[arg(long, value_name = "CHILD.COLUMN")]
    ignore: Vec<String>,
    /// Exit 3 before any change if no row matches, or if a column with no key is in neither --also nor --ignore
    #[arg(long)]
    strict: bool,
    /// Do not wait out the links' delay for the keys that this command deletes
    #[arg(long)]
    no_delay: bool,
    /// The most rows in one transaction, cascaded rows included
    #[arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    batch_size: Option<u32>,
    /// Keep the rows for this long, or with `off` keep none and forget those kept before [default: the config's]
    #[arg(long, value_name = "TIME|off", value_parser = safeguards::window)]
    undo: Option<Setting<Duration>>,
    /// Why, for the receipt and the history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Show the preview, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Show the edges with no rows too, and each missing index
    #[arg(long)]
    full: bool,
    /// How to draw the preview
    #[arg(long, default_value = "tree", conflicts_with = "json")]
    format: Format,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Tree,
    Mermaid,
}

impl DeleteArgs {
    fn request(&self) -> Delete {
        let request = Delete::new(&self.table, &self.condition).strict(self.strict).no_delay(self.no_delay);
        let request = self.follow.iter().fold(request, Delete::follow);
        let request = self.nullify.iter().fold(request, Delete::nullify);
        let request = self.also.iter().fold(request, Delete::also);
        let request = self.ignore.iter().fold(request, Delete::ignore);
        let request = self.undo.map(|undo| undo.value().unwrap_or_default()).into_iter().fold(request, Delete::undo);
        let request = self.reason.iter().fold(request, Delete::reason);
        self.batch_size.into_iter().fold(request, Delete::batch_size)
    }
}

pub async fn run(sweeper: &Sweeper, args: DeleteArgs, output: Output) -> Result<Exit> {
    if args.dry_run {
        sweeper.require_current().await?;
    }
    let pending = sweeper.prepare_delete(args.request()).await?;
    let preview = pending.preview().clone();
    let detail = if args.full { Detail::Full } else { Detail::Folded };
    let goes_on = !args.dry_run && preview.refusals.is_empty();
    // With --json, stdout holds one document: the receipt if there is to be one.
    if goes_on && output.json && args.yes {
        preview::text(&preview, detail).into_iter().for_each(output::note);
    } else {
        output.report(&preview, |preview| match args.format {
            Format::Tree => preview::text(preview, detail),
            Format::Mermaid => preview::mermaid(preview),
        });
    }
    if args.dry_run {
        return Ok(if args.strict && !preview.refusals.is_empty() { Exit::Unhealthy } else { Exit::Done });
    } else if let [first, others @ ..] = preview.refusals.as_slice() {
        let more = if others.is_empty() { String::new() } else { format!(" (and {} more, above)", others.len()) };
        output::note(format_args!("error: nothing was changed: {first}{more}"));
        return Ok(Exit::Unhealthy);
    }
    confirm(
        &format!("Delete {} and update {}?", plural(preview.deleted, "row"), thousands(preview.updated)),
        args.yes,
    )?;
    let receipt = pending.run(meter("rows"), signals::stop()?).await?;
    output.report(&receipt, receipt::text);
    let is_incomplete = receipt.ending == Ending::Done && !receipt.nothing_left;
    Ok(if args.strict && is_incomplete { Exit::Unhealthy } else { purge::exit(receipt.ending) })
}
