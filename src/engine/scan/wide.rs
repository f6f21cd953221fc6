//! Stands in for one statement, where that would lock too many partitions.

use std::time::Instant;

use super::staging::Staging;
use super::{LONGEST_STATEMENT, PREFER_INDEX};
use crate::error::{Error, Fault, Result};
use crate::pg::{Address, Bounds, Keys, Literal, Param, catalog, with_keys};
use crate::plan::Rule;
use crate::sql::crawl;

impl Staging<'_> {
    /// Only a rollback gives locks back, so the rows are read in a second transaction, and staged in this one.
    pub(super) async fn in_one_snapshot(&self, rule: &Rule, keys: &[Literal], limit: i64) -> Result<i64> {
        let reader = self.tx.database().begin_with(Bounds { one_snapshot: true, ..Bounds::USUAL }).await?;
        rule.rewrites.watch(&reader).await?;
        if rule.indexed {
            reader.queue(PREFER_INDEX);
        }
        let started = Instant::now();
        let params = with_keys(&[&self.job], keys);
        let mut rows = 0;
        for portion in catalog::portions(&reader, &rule.table).await? {
            if started.elapsed() > LONGEST_STATEMENT {
                return Err(Error::database(Fault::TooSlow, "reading all partitions took too long", None));
            }
            let found = reader.all(crawl::list(rule, &portion, limit - rows), &params);
            rows += self.stage_listed(rule, portion.read(&reader, found).await?).await?;
            if rows >= limit {
                break;
            }
        }
        rule.rewrites.verify(&reader).await.map(|()| rows)
    }

    async fn stage_listed(&self, rule: &Rule, found: Vec<(i64, Vec<Address>, Vec<String>)>) -> Result<i64> {
        // Or the server would end this transaction as idle.
        self.tx.run("SELECT").await?;
        let mut rows = 0;
        for (leaf, addresses, keys) in found {
            let keys = Keys(keys).literals();
            let mut params = with_keys(&[&self.job], &keys);
            params.extend([&leaf as &dyn Param, &addresses]);
            rows += self.tx.value::<i64>(crawl::listed(rule), &params).await?;
        }
        Ok(rows)
    }
}
