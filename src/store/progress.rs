//! What a job and its batches remember between steps. Stored as JSON, so every field has a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::pg::Address;

/// Rows deleted and rows updated, by table.
pub type ByTable = BTreeMap<String, [i64; 2]>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Transactions that were writing to the table at the first crawl, and were still when last seen.
    pub writers: Option<Vec<String>>,
    pub pass: Option<Pass>,
    /// Passes finished since the job was last blocked.
    pub passes: i64,
    /// Some parents have come back, so the job's keys are probed before a crawl.
    pub revived: bool,
    /// Its first crawl was shared with other jobs.
    pub pooled: bool,
    /// How the next pass goes.
    pub next: Manner,
    /// Some row was too large for a batch, so its descendants went ahead of it.
    pub emptied: bool,
    /// Some keys are of a type that the column has since lost.
    pub stale_keys: bool,
    pub was_too_slow: bool,
    pub partitions_done: bool,
    /// For the history of a purge.
    pub notes: Vec<String>,
    pub tables: ByTable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manner {
    /// Read the table page by page, whatever indexes it has.
    pub by_pages: bool,
    /// Rows that are not at their addresses are looked for and locked.
    pub chase: bool,
}

/// One crawl of all the job's rows, and what became of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pass {
    pub manner: Manner,
    /// It began after `settle`, and after the first crawl's writers had ended.
    pub settled: bool,
    /// It stopped at its row bound.
    pub partial: bool,
    /// Reading the table in one statement ran out of time.
    pub too_slow: bool,
    /// It takes the keys of the job's followers too.
    pub leads: bool,
    pub table_pages: i64,
    pub cursor: Option<Cursor>,
    pub key_cursor: Option<KeyCursor>,
    pub tally: Tally,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    pub leaf: i64,
    pub page: i64,
    /// Pages per statement.
    pub stride: i64,
    /// Each leaf's oid and filenode when the pass began.
    pub files: Vec<(i64, i64)>,
}

/// For a pass that goes through the job's keys a share at a time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KeyCursor {
    pub done: usize,
    pub stride: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub changed: i64,
    /// Rows below those, through real keys.
    pub cascaded: i64,
    pub tables: ByTable,
    /// Descendants went ahead of their row.
    pub emptied: bool,
    /// Their parents exist again.
    pub spared: i64,
    /// Not at their addresses, or skipped.
    pub missed: i64,
    pub resisted: i64,
    /// The trouble is with the table or the rule, so trying more rows is useless.
    pub halted: bool,
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    pub hold: Hold,
    pub cause: String,
}

/// What holds rows back, from the most fleeting to the most lasting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hold {
    Lock,
    Key,
    Error,
}

impl Hold {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lock => "lock",
            Self::Key => "key",
            Self::Error => "error",
        }
    }
}

impl Tally {
    /// Keeps the most fleeting obstacle, so that the job is retried as soon as any row may go.
    pub fn resist(&mut self, rows: i64, obstacle: Obstacle) {
        self.resisted += rows;
        self.obstacle = Some(match self.obstacle.take() {
            Some(known) if known.hold == Hold::Lock && obstacle.hold != Hold::Lock => {
                Obstacle { hold: known.hold, ..obstacle }
            }
            Some(known) => Obstacle { hold: known.hold.min(obstacle.hold), ..known },
            None => obstacle,
        });
    }

    pub fn add(&mut self, other: Self) {
        self.changed += other.changed;
        self.cascaded += other.cascaded;
        add_tables(&mut self.tables, &other.tables);
        self.spared += other.spared;
        self.missed += other.missed;
        self.halted |= other.halted;
        self.emptied |= other.emptied;
        if let Some(obstacle) = other.obstacle {
            self.resist(other.resisted, obstacle);
        }
    }
}

pub fn add_tables(total: &mut ByTable, more: &ByTable) {
    for (table, [deleted, updated]) in more {
        let counts = total.entry(table.clone()).or_default();
        *counts = [counts[0] + deleted, counts[1] + updated];
    }
}

/// The way from a doomed row, at `top`, down to a branch's rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Path {
    pub top: Address,
    pub turns: Vec<Turn>,
}

/// A real key, by its table and name, and a row that it leads to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub child: i64,
    pub key: String,
    pub leaf: i64,
    pub address: Address,
}
