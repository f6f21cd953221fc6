//! What `restore` and `forget` report.

use std::collections::BTreeMap;

use serde::Serialize;

use super::conflicts::Obstructed;
use super::family::ParentKeys;
use super::selection::{self, Rows, Selection};
use super::store::{Layout, Store};
use crate::error::Result;
use crate::ops::requests::Ending;
use crate::pg::keys::SAMPLED_KEYS;
use crate::sql::kept::search;

/// Kept rows of one table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KeptRows {
    /// Its database.
    pub database: String,
    /// The table.
    pub table: String,
    /// Rows that were deleted from it.
    pub deleted: i64,
    /// Rows of it that were updated.
    pub updated: i64,
}

/// Kept rows that cannot return. Neither can those that went because of them.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Conflict {
    /// Their database.
    pub database: String,
    /// Their table.
    pub table: String,
    /// What is in the way.
    pub cause: String,
    /// How many they are.
    pub rows: i64,
    /// A few of their keys.
    pub sample: Vec<String>,
}

/// What a restore would do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RestorePreview {
    /// How many kept rows would return.
    pub rows: i64,
    /// The same by table.
    pub tables: Vec<KeptRows>,
    /// Whether an earlier restore has put some of them back already.
    pub resumes: bool,
    /// What is in the way of others.
    pub conflicts: Vec<Conflict>,
    /// The purges that would take the rows again, and are paused first.
    pub pauses: Vec<String>,
    /// What will not be as it was.
    pub notes: Vec<String>,
}

/// What a restore did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// Its id in the history.
    pub id: String,
    /// The name that `status`, `resume` and `cancel` know it by until it ends.
    pub name: String,
    /// `blocked` if there were conflicts, even skipped ones.
    pub ending: Ending,
    /// How many rows it inserted or gave their old values.
    pub rows: i64,
    /// The same by table.
    pub tables: Vec<RestoredTable>,
    /// What is in the way of others.
    pub conflicts: Vec<Conflict>,
    /// The purges that it paused.
    pub paused: Vec<String>,
    /// What else stopped it.
    pub causes: Vec<String>,
    /// What is not as it was.
    pub notes: Vec<String>,
}

/// What a restore did to one table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RestoredTable {
    /// The table.
    pub table: String,
    /// Rows that are back in it.
    pub inserted: i64,
    /// Rows that have their old values again.
    pub updated: i64,
}

impl KeptRows {
    pub(super) fn list(store: &Store, selection: &Selection) -> Vec<Self> {
        let mut counts = BTreeMap::<(String, String), [i64; 2]>::new();
        for (layout, rows) in store.resolve(selection) {
            counts.entry((layout.id.0.clone(), layout.label())).or_default()[usize::from(!layout.shape.deletes())] +=
                rows.len() as i64;
        }
        counts
            .into_iter()
            .map(|((database, table), [deleted, updated])| Self { database, table, deleted, updated })
            .collect()
    }
}

impl Conflict {
    pub(super) async fn list(store: &Store, found: &[Obstructed]) -> Result<Vec<Self>> {
        let mut conflicts = BTreeMap::<_, Self>::new();
        for Obstructed { cause, rows } in found {
            for (layout, rows) in store.resolve(rows) {
                let (database, table) = (layout.id.0.clone(), layout.label());
                let new = Self {
                    database: database.clone(),
                    table: table.clone(),
                    cause: cause.clone(),
                    rows: 0,
                    sample: Vec::new(),
                };
                let conflict = conflicts.entry((database, table, cause)).or_insert(new);
                conflict.rows += rows.len() as i64;
                conflict.sample.extend(sample(layout, rows, SAMPLED_KEYS - conflict.sample.len()).await?);
            }
        }
        Ok(conflicts.into_values().collect())
    }
}

async fn sample(layout: &Layout, rows: &Rows, most: usize) -> Result<Vec<String>> {
    let Some(arrays) = layout.identity().and_then(|key| layout.present_arrays(&key)).filter(|_| most > 0) else {
        return Ok(Vec::new());
    };
    let first = selection::all_at_once(&rows.iter().take(most).collect());
    let Some(found) = ParentKeys::read(&layout.database, &search::keys(&arrays), &first).await? else {
        return Ok(Vec::new());
    };
    Ok(found.keys.spelled(most))
}
