//! Unlinks the large objects of deleted rows: with the rows, or once `undo` no longer keeps those.

use super::Executor;
use super::change::Touched;
use crate::error::Result;
use crate::pg::{Database, Sql};
use crate::sql::large_objects::{at_addresses, unlink_unused};
use crate::store::large_objects;

impl Executor<'_> {
    /// One too many does no harm, since its row still refers to it.
    pub(super) async fn large_objects_of(&self, touched: &[Touched<'_>]) -> Result<Vec<i64>> {
        let mut objects = Vec::new();
        for rows in touched.iter().filter(|rows| rows.is_deleted) {
            for column in self.rule.large_objects.iter().filter(|column| column.table.oid == rows.table.oid) {
                objects.extend(self.tx.column::<i64>(at_addresses(column, rows.leaf), &[&rows.addresses]).await?);
            }
        }
        Ok(objects)
    }

    /// Comes after the delete.
    pub(super) async fn unlink(&self, mut objects: Vec<i64>) -> Result<()> {
        if objects.is_empty() {
            return Ok(());
        }
        let (columns, is_kept) =
            (&[&*self.rule.large_objects, &self.rule.held_objects].concat(), self.job.undo.is_some());
        if !is_kept {
            let referrers: Vec<(Sql, Sql)> = columns.iter().map(|it| (it.table.sql(), Sql::ident(&it.name))).collect();
            // The other row of a shared object may be going in another batch just now, so that needs a second look.
            objects = self.tx.column(unlink_unused(&referrers), &[&objects]).await?;
        }
        if objects.is_empty() { Ok(()) } else { large_objects::defer(self.tx, &objects, columns, is_kept).await }
    }
}

/// Unlinks the objects that have waited long enough.
pub async fn unlink_released(database: &Database) -> Result<()> {
    let unlink_some = || {
        database.retrying(|tx| async move {
            let released = large_objects::release(&tx).await?;
            for alike in &released {
                tx.execute(unlink_unused(&alike.referrers()), &[&alike.objects]).await?;
            }
            Ok(!released.is_empty())
        })
    };
    while unlink_some().await? {}
    Ok(())
}
