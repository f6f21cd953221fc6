//! Counts by table, as reports give them.

use serde::Serialize;

use crate::job::tally::{ByTable, Counts, Writes, of_restore};

/// What happened to the rows of one table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TableChange {
    /// The table.
    pub table: String,
    /// Rows deleted from it.
    pub deleted: i64,
    /// Rows of it that were updated.
    pub updated: i64,
    /// Rows that a restore put back into it, or that a trigger or rule inserted.
    #[serde(skip_serializing_if = "is_zero")]
    pub inserted: i64,
    /// The part of those three that the application's triggers and rules wrote.
    #[serde(skip_serializing_if = "Writes::is_none")]
    pub by_triggers: Writes,
    /// Partitions that were dropped whole. Their rows are not counted in `deleted`.
    #[serde(skip_serializing_if = "is_zero")]
    pub dropped_partitions: i64,
}

impl TableChange {
    pub(crate) fn list(tables: ByTable) -> Vec<Self> {
        let change = |(table, Counts { deleted, updated, inserted, by_triggers, dropped_partitions })| Self {
            table,
            deleted: deleted + by_triggers.deleted,
            updated: updated + by_triggers.updated,
            inserted: inserted + by_triggers.inserted,
            by_triggers,
            dropped_partitions,
        };
        tables.into_iter().map(change).collect()
    }

    /// From what a rule of this kind has stored.
    pub(crate) fn of_kind(kind: &str, tables: ByTable) -> Vec<Self> {
        Self::list(if kind == "restore" { of_restore(&tables) } else { tables })
    }

    #[cfg(feature = "cli")]
    pub(crate) fn counts(&self) -> Counts {
        let Self { deleted, updated, inserted, by_triggers, dropped_partitions, .. } = *self;
        Counts {
            deleted: deleted - by_triggers.deleted,
            updated: updated - by_triggers.updated,
            inserted: inserted - by_triggers.inserted,
            by_triggers,
            dropped_partitions,
        }
    }
}

pub(super) fn is_zero(count: &i64) -> bool {
    *count == 0
}
