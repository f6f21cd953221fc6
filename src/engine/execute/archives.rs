//! An archive's own trigger or rule may pass a row on to a table that inherits from it, but must not drop it.

use std::collections::BTreeMap;

use super::Executor;
use super::effects::Written;
use crate::error::{Error, Result};
use crate::job::tally::ByTable;
use crate::plan::Archive;
use crate::sql::change::{Part, count_for_archive};

/// The archives that may drop a row, each with the number of rows that it is given, by label.
pub type Due<'a> = BTreeMap<&'a str, (&'a Archive, i64)>;

impl Executor<'_> {
    /// Comes before the rows go.
    pub(super) async fn due_from<'a>(&self, parts: &[Part<'a>]) -> Result<Due<'a>> {
        let mut due = Due::new();
        for part in parts {
            let Some(archive) = part.archive.filter(|archive| archive.runs_code) else { continue };
            let rows: i64 = self.tx.value(count_for_archive(part, archive), &[&part.addresses]).await?;
            due.entry(&archive.label).or_insert((archive, 0)).1 += rows;
        }
        Ok(due)
    }

    /// Of a change of the rule's own rows, whose true counts are `tables`.
    pub(super) fn due_from_own(&self, tables: &ByTable) -> Due<'_> {
        let rows = tables.get(&self.rule.table.label()).map_or(0, |counts| counts.deleted);
        let archive = self.rule.change.archive.iter().filter(|archive| archive.runs_code);
        archive.map(|archive| (archive.label.as_str(), (archive, rows))).collect()
    }

    /// Writes to other tables do not count, since they may be an audit's.
    pub(super) async fn require_archived(&self, archive: &Archive, due: i64, written: &[Written]) -> Result<()> {
        let members = archive.members(self.tx).await?;
        let own = || written.iter().filter(|leaf| members.contains(&leaf.leaf)).map(|leaf| leaf.rows);
        if own().map(|rows| rows.inserted + rows.updated).sum::<i64>() >= due || own().any(|rows| rows.uncounted) {
            return Ok(());
        }
        Err(Error::rejected(format!("a trigger or rule on the archive {} drops the row", archive.label)))
    }
}
