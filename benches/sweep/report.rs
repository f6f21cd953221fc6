//! Medians and ratios, as Markdown.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::meter::SAMPLE_EVERY;
use crate::scenario::Method;
use crate::study::Table;
use crate::trial::Sample;

#[derive(Serialize)]
pub struct Report {
    pub postgres: String,
    pub cores: usize,
    pub optimized: bool,
    pub rounds: u16,
    pub scenarios: Vec<Outcome>,
    pub studies: BTreeMap<&'static str, Table>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub name: &'static str,
    pub description: String,
    pub comparison: Comparison,
    pub methods: Vec<Series>,
}

/// Which of pgsweep's figures is set against the baselines'.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Total,
    /// What a method adds to the first one.
    Added,
}

/// One method's rounds.
#[derive(Serialize)]
pub struct Series {
    name: &'static str,
    pub samples: Vec<Sample>,
}

impl Report {
    pub fn heading(&self) -> String {
        let Self { postgres, cores, rounds, .. } = self;
        let build = if self.optimized { "an optimized" } else { "a debug" };
        format!(
            "PostgreSQL {postgres} with default settings, {cores} cores, {build} build. Medians of {rounds} \
             round(s). Transactions are sampled every {SAMPLE_EVERY:?}."
        )
    }
}

impl Outcome {
    pub fn markdown(&self) -> String {
        let Some(reference) = self.methods.first() else { return String::new() };
        let rows: Vec<_> = self.methods.iter().map(|series| series.cells(reference)).collect();
        let shown = || (0..COLUMNS.len()).filter(|&column| rows.iter().any(|row| row[column].is_some()));
        let line = |cells: Vec<&str>| format!("| {} |", cells.join(" | "));

        let mut lines = vec![format!("### {}\n\n{}\n", self.name, self.description)];
        lines.push(line(shown().map(|column| COLUMNS[column]).collect()));
        lines.push(line(shown().map(|column| if column == 0 { "---" } else { "---:" }).collect()));
        lines.extend(rows.iter().map(|row| line(shown().map(|column| row[column].as_deref().unwrap_or("")).collect())));
        lines.push(String::new());
        lines.extend(self.comparisons(reference));
        lines.join("\n")
    }

    fn comparisons(&self, reference: &Series) -> Vec<String> {
        let Some(ours) = self.methods.iter().find(|series| series.name == Method::PGSWEEP) else { return Vec::new() };
        let (verb, skipped, base_time, base_wal) = match self.comparison {
            Comparison::Total => ("takes", 0, 0.0, 0.0),
            Comparison::Added => ("adds", 1, reference.time(), reference.wal()),
        };
        let compare = |other: &Series| {
            let time = ratio(ours.time() - base_time, other.time() - base_time);
            let wal = ratio(ours.wal() - base_wal, other.wal() - base_wal);
            let wal = if other.wal() > base_wal { format!(" and {wal} the WAL") } else { String::new() };
            format!("- pgsweep {verb} {time} the time{wal} that {} {verb}.", other.name)
        };
        self.methods.iter().skip(skipped).filter(|series| series.name != ours.name).map(compare).collect()
    }
}

const COLUMNS: [&str; 12] = [
    "Method",
    "Time",
    "Range",
    "Time ratio",
    "WAL",
    "WAL ratio",
    "Longest transaction",
    "Peak memory",
    "Settling crawl",
    "First tenth",
    "Last tenth",
    "Last to first",
];

impl Series {
    pub fn new(name: &'static str) -> Self {
        Self { name, samples: Vec::new() }
    }

    fn cells(&self, reference: &Self) -> [Option<String>; COLUMNS.len()] {
        let times = self.sorted(|sample| Some(sample.work.seconds));
        let settling_time = self.median(|sample| Some(sample.settling.as_ref()?.seconds));
        let settling_wal = self.median(|sample| Some(sample.settling.as_ref()?.wal_bytes as f64));
        let first_tenth = self.median(|sample| Some(sample.tenths.as_ref()?.first_seconds));
        let last_tenth = self.median(|sample| Some(sample.tenths.as_ref()?.last_seconds));
        let longest = self.median(|sample| Some(sample.work.longest_transaction_seconds));
        [
            Some(self.name.to_owned()),
            Some(seconds(self.time())),
            if let [fastest, .., slowest] = times[..] { Some(format!("{fastest:.2}-{slowest:.2} s")) } else { None },
            Some(ratio(self.time(), reference.time())),
            Some(megabytes(self.wal())),
            Some(ratio(self.wal(), reference.wal())),
            longest.map(seconds),
            self.median(|sample| Some(sample.peak_memory_bytes? as f64)).map(megabytes),
            settling_time.zip(settling_wal).map(|(time, wal)| format!("+{}, +{}", seconds(time), megabytes(wal))),
            first_tenth.map(seconds),
            last_tenth.map(seconds),
            last_tenth.zip(first_tenth).map(|(last, first)| ratio(last, first)),
        ]
    }

    fn time(&self) -> f64 {
        self.median(|sample| Some(sample.work.seconds)).unwrap_or(f64::NAN)
    }

    fn wal(&self) -> f64 {
        self.median(|sample| Some(sample.work.wal_bytes as f64)).unwrap_or(f64::NAN)
    }

    fn median(&self, figure: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        median(self.sorted(figure))
    }

    fn sorted(&self, figure: impl Fn(&Sample) -> Option<f64>) -> Vec<f64> {
        let mut values: Vec<_> = self.samples.iter().filter_map(figure).collect();
        values.sort_by(f64::total_cmp);
        values
    }
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

pub fn seconds(value: f64) -> String {
    if value < 1.0 { format!("{:.0} ms", value * 1e3) } else { format!("{value:.2} s") }
}

pub fn megabytes(bytes: f64) -> String {
    format!("{:.1} MB", bytes / 1e6)
}

pub fn ratio(value: f64, reference: f64) -> String {
    if reference > 0.0 { format!("{:.2}×", value / reference) } else { "-".into() }
}
