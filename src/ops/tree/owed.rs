//! What a resumed delete still has to do below the rows that are gone. No census can reach those from its roots.

use super::Preview;
use crate::config::units::thousands;
use crate::engine::Engine;
use crate::error::Result;
use crate::job::tally::{ByTable, Counts, all_rows};
use crate::ops::requests::{self, Look};
use crate::plan::Level;
use crate::store::requests::Request;

#[derive(Default)]
pub struct Owed {
    /// What the earlier attempts have changed.
    pub done: ByTable,
    /// All that their last preview counted, if their links have work left.
    foreseen: ByTable,
    /// Their links have work left, and an older version began them, which stored no count.
    is_uncounted: bool,
}

impl Owed {
    pub async fn read(engine: &Engine, earlier: &Request, foreseen: &ByTable) -> Result<Self> {
        let has_link_work =
            |look: Look| look.has_queued_keys || look.jobs.iter().any(|(_, it)| it.rule != earlier.name);
        let is_owing = Look::take(engine, earlier).await?.is_some_and(has_link_work);
        let done = requests::tables_so_far(engine, earlier).await?;
        let foreseen = if is_owing { foreseen.clone() } else { ByTable::new() };
        Ok(Self { done, is_uncounted: is_owing && earlier.asked.is_none(), foreseen })
    }

    /// Comes once the preview has counted all that is below the roots which are left.
    pub fn add_to<'a>(&self, preview: &mut Preview, levels: impl Iterator<Item = &'a Level>) {
        if self.is_uncounted {
            preview.warnings.push(
                "its links will also change rows below those that have gone already, which are not counted here".into(),
            );
        }
        let mut owed = ByTable::new();
        for table in levels.filter(|level| level.linked).map(|level| level.table.label()) {
            let [foreseen, done, counted] =
                [&self.foreseen, &self.done, &preview.by_table].map(|it| it.get(&table).copied().unwrap_or_default());
            let deleted = (foreseen.deleted - done.deleted - counted.deleted).max(0);
            let updated = (foreseen.updated - done.updated - counted.updated).max(0);
            owed.extend((deleted + updated > 0).then(|| (table, Counts::new(deleted, updated))));
        }
        if !owed.is_empty() {
            preview.add_tables(&owed);
            preview.warnings.push(format!(
                "{} of these are below rows that have gone already, by the count from before those went",
                thousands(all_rows(&owed))
            ));
        }
    }
}
