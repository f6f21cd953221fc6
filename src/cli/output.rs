//! Results go to stdout, and everything else to stderr. A closed pipe is not an error.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;
use std::sync::{LazyLock, OnceLock};

use comfy_table::{CellAlignment, Table, presets};
use indicatif::MultiProgress;
use serde::Serialize;

use crate::TableChange;
use crate::Writes;
use crate::config::hide_secrets;
use crate::overview::runs::changes;
pub use crate::text::{plural, printable};

static LOST_OUTPUT: OnceLock<std::io::Error> = OnceLock::new();

#[derive(Clone, Copy)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Invalid = 2,
    Unhealthy = 3,
}

impl Exit {
    pub fn healthy_if(healthy: bool) -> Self {
        if healthy { Self::Done } else { Self::Unhealthy }
    }
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints the report as JSON, or else the lines that `text` makes of it.
    pub fn report<T: Serialize>(self, report: &T, text: impl FnOnce(&T) -> Vec<String>) {
        if self.json {
            verbatim(serde_json::to_string_pretty(report).unwrap_or_default());
        } else {
            text(report).iter().for_each(|line| verbatim(printable(line)));
        }
    }
}

pub fn verbatim(text: impl Display) {
    if let Err(error) = writeln!(std::io::stdout(), "{text}") {
        let _only_the_first = LOST_OUTPUT.set(error);
    }
}

pub fn is_closed() -> bool {
    LOST_OUTPUT.get().is_some()
}

/// A script or report that was cut short must not pass for a whole one.
pub fn unless_output_was_lost(exit: Exit) -> Exit {
    let Some(error) = LOST_OUTPUT.get().filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe) else {
        return exit;
    };
    note(format!("error: cannot write to stdout: {error}"));
    Exit::Failed
}

/// The progress bars that are on the terminal.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes above the progress bars.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        BARS.suspend(|| std::io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// With a JSON log, stderr holds nothing else.
pub fn note(line: impl Display) {
    if JSON_LOG.get().is_some() {
        let line = line.to_string();
        return match line.strip_prefix("error: ") {
            Some(error) => tracing::error!("{error}"),
            None => tracing::info!("{line}"),
        };
    }
    let _ = Stderr.write_all((printable(&line.to_string()) + "\n").as_bytes());
}

/// Columns from `numbers_from` on are right-aligned.
pub fn table(header: &[&str], numbers_from: usize, rows: impl IntoIterator<Item = Vec<String>>) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= numbers_from {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.lines().map(|line| line.trim_end().to_owned()).collect()
}

/// Clap quotes a stray argument, and that may be a connection string.
pub fn usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    error.to_string().lines().for_each(|line| note(hide_secrets(line)));
    ExitCode::from(Exit::Invalid as u8)
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

static JSON_LOG: OnceLock<()> = OnceLock::new();

pub fn start_log(format: LogFormat) {
    let log =
        tracing_subscriber::fmt().with_writer(|| Stderr).with_target(false).with_ansi(false).log_internal_errors(false);
    match format {
        LogFormat::Text => log.init(),
        LogFormat::Json => *JSON_LOG.get_or_init(|| log.json().flatten_event(true).init()),
    }
}

/// Whether a report folds its long lists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Folded,
    Full,
}

/// A line for each table, unless `rows` says it all.
pub fn by_table(rows: i64, tables: &[TableChange]) -> Vec<String> {
    let has_triggers = tables.iter().any(|table| !table.by_triggers.is_none());
    let has_more = tables.iter().map(|table| table.deleted + table.updated + table.inserted).sum::<i64>() > rows;
    let heading = match (has_triggers, has_more) {
        (true, _) => "  with real cascades and triggers:",
        (false, true) => "  with real cascades:",
        (false, false) if tables.iter().any(|table| table.dropped_partitions > 0) => "  with dropped partitions:",
        (false, false) => return Vec::new(),
    };
    let line = |table: &TableChange| {
        let all = Writes::new(table.inserted, table.updated, table.deleted);
        format!("    {}: {}", table.table, changes(all, table.by_triggers, table.dropped_partitions))
    };
    [heading.to_owned()].into_iter().chain(tables.iter().map(line)).collect()
}
