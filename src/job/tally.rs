//! What became of some rows.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Fault};
use crate::pg::Address;

pub type ByTable = BTreeMap<String, Counts>;

/// What happened in one table. It is stored as an array, which `pgsweep.add_counts` sums by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<i64>", into = "Vec<i64>")]
pub struct Counts {
    /// By pgsweep and by real keys. A restore stores the rows that it inserted here; reports call [`of_restore`].
    pub deleted: i64,
    /// The same.
    pub updated: i64,
    /// By a restore. Only reports have it.
    pub inserted: i64,
    /// What the application's triggers and rules wrote besides.
    pub by_triggers: Writes,
    /// Their rows are not counted.
    pub dropped_partitions: i64,
}

/// Rows that were written in one table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Writes {
    /// Rows inserted.
    pub inserted: i64,
    /// Rows updated. One that was updated twice counts twice.
    pub updated: i64,
    /// Rows deleted.
    pub deleted: i64,
    /// More may have been written, by a `TRUNCATE` or in a foreign table, where PostgreSQL counts no rows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uncounted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// The rule's own rows. For a tree, all rows.
    pub changed: i64,
    /// Rows below those, through real keys.
    pub cascaded: i64,
    pub tables: ByTable,
    /// Descendants went ahead of their row.
    pub descendants_deleted: bool,
    /// Their parents exist again.
    pub spared: i64,
    /// Not at their addresses, or skipped.
    pub missed: i64,
    /// Those of the missed that are as they were staged, and no longer meet the condition. Few rules count them.
    pub unmatched: i64,
    pub resisted: i64,
    /// The trouble is with the table or the rule, so trying more rows is useless.
    pub halted: bool,
    pub obstacle: Option<Obstacle>,
    /// Partitions that were dropped whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
    /// Kept rows that PostgreSQL would not take back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<Address>,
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
    /// They are more than the rule's guard lets through.
    Guard,
    /// A legal hold keeps them, or rows that would go with them. That is no failure.
    Protected,
    /// A key holds them, and the rule has `skip_referenced`. No job waits for this.
    Skipped,
}

impl From<&Error> for Obstacle {
    fn from(error: &Error) -> Self {
        match error.fault() {
            Some(Fault::Locked | Fault::Conflict) => {
                Self { hold: Hold::Lock, cause: format!("locked by another transaction ({error})") }
            }
            Some(Fault::Referenced) => Self { hold: Hold::Key, cause: error.to_string() },
            Some(Fault::Protected) => Self { hold: Hold::Protected, cause: error.to_string() },
            _ => Self { hold: Hold::Error, cause: error.to_string() },
        }
    }
}

impl Tally {
    /// Whether some rows were found and not dealt with.
    pub fn left_rows(&self) -> bool {
        self.missed + self.resisted > 0
    }

    pub fn halt(&mut self, rows: i64, error: &Error) {
        self.halted = true;
        self.resist(rows, error.into());
    }

    /// Keeps the most fleeting obstacle, so that the job is retried as soon as any row may go.
    pub fn resist(&mut self, rows: i64, obstacle: Obstacle) {
        self.resisted += rows;
        self.obstacle = Some(match self.obstacle.take() {
            Some(known) if obstacle.hold > Hold::Guard && known.hold < obstacle.hold => known,
            Some(known) if known.hold == Hold::Lock && obstacle.hold != Hold::Lock => {
                Obstacle { hold: known.hold, ..obstacle }
            }
            Some(known) if known.hold > Hold::Guard && obstacle.hold < known.hold => obstacle,
            Some(known) => Obstacle { hold: known.hold.min(obstacle.hold), ..known },
            None => obstacle,
        });
    }

    pub fn add(&mut self, other: Self) {
        self.changed += other.changed;
        self.cascaded += other.cascaded;
        add_tables(&mut self.tables, &other.tables);
        self.dropped.extend(other.dropped);
        self.refused.extend(other.refused);
        self.spared += other.spared;
        self.missed += other.missed;
        self.unmatched += other.unmatched;
        self.halted |= other.halted;
        self.descendants_deleted |= other.descendants_deleted;
        if let Some(obstacle) = other.obstacle {
            self.resist(other.resisted, obstacle);
        }
    }
}

impl Counts {
    pub(crate) fn new(deleted: i64, updated: i64) -> Self {
        Self { deleted, updated, ..Self::default() }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.deleted += more.deleted;
        self.updated += more.updated;
        self.inserted += more.inserted;
        self.by_triggers += more.by_triggers;
        self.dropped_partitions += more.dropped_partitions;
    }
}

impl From<Vec<i64>> for Counts {
    fn from(stored: Vec<i64>) -> Self {
        let at = |position: usize| stored.get(position).copied().unwrap_or_default();
        let by_triggers = Writes { inserted: at(2), updated: at(3), deleted: at(4), uncounted: at(6) > 0 };
        Self { deleted: at(0), updated: at(1), inserted: 0, by_triggers, dropped_partitions: at(5) }
    }
}

impl From<Counts> for Vec<i64> {
    fn from(counts: Counts) -> Self {
        let Counts { deleted, updated, by_triggers: more, dropped_partitions, .. } = counts;
        if counts == Counts::new(deleted, updated) {
            return vec![deleted, updated];
        }
        vec![deleted, updated, more.inserted, more.updated, more.deleted, dropped_partitions, more.uncounted.into()]
    }
}

impl Writes {
    pub(crate) fn new(inserted: i64, updated: i64, deleted: i64) -> Self {
        Self { inserted, updated, deleted, uncounted: false }
    }

    /// What is left without `part`.
    pub(crate) fn beyond(self, part: Self) -> Self {
        Self {
            inserted: (self.inserted - part.inserted).max(0),
            updated: (self.updated - part.updated).max(0),
            deleted: (self.deleted - part.deleted).max(0),
            uncounted: self.uncounted && !part.uncounted,
        }
    }

    pub(crate) fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

impl AddAssign for Writes {
    fn add_assign(&mut self, more: Self) {
        self.inserted += more.inserted;
        self.updated += more.updated;
        self.deleted += more.deleted;
        self.uncounted |= more.uncounted;
    }
}

pub fn add_tables(total: &mut ByTable, more: &ByTable) {
    for (table, counts) in more {
        *total.entry(table.clone()).or_default() += *counts;
    }
}

pub fn sum_tables<'a>(parts: impl IntoIterator<Item = &'a ByTable>) -> ByTable {
    let mut total = ByTable::new();
    parts.into_iter().for_each(|part| add_tables(&mut total, part));
    total
}

/// What a restore's stored counts mean.
pub fn of_restore(tables: &ByTable) -> ByTable {
    let turned = |counts: &Counts| Counts { inserted: counts.deleted, deleted: 0, ..*counts };
    tables.iter().map(|(table, counts)| (table.clone(), turned(counts))).collect()
}

/// Without what triggers wrote.
pub fn all_rows(tables: &ByTable) -> i64 {
    tables.values().map(|counts| counts.deleted + counts.updated).sum()
}
