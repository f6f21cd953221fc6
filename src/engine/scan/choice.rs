//! Chooses how a pass finds its rows.

use super::access::Access;
use super::staging::{KEYS_PER_RUN, Staging};
use super::{MOST_BY_INDEX, by_index, groups, most_by_index, partitions};
use crate::error::Result;
use crate::job::progress::{Clearance, KeyCursor};
use crate::job::verdict::is_dense;
use crate::job::{Fact, PagesBecause, Pass, Scan};
use crate::pg::{Keys, with_keys};
use crate::plan::Fit;
use crate::sql::crawl;
use crate::store::partitions::{missing as missing_partitions, put_back};
use crate::store::{batches, pools};

const SAMPLED_RUNS: usize = 10;
const FIRST_KEYS: usize = 2000;

impl Staging<'_> {
    pub(super) async fn choose(&mut self, pass: &Pass, keys: &Keys) -> Result<Scan> {
        let has_index = match Access::of(self.rule, Some(pass.table_pages)) {
            Access::Groups(ranking) => {
                return Ok(Scan::ByGroups(groups::first_cursor(ranking, self.short_turn().is_some())));
            }
            Access::Whole => return Ok(Scan::OneStatement),
            Access::Index => true,
            Access::Pages => false,
        };
        if self.may_be_last(pass) {
            return Ok(self.last_scan());
        }
        let is_first = self.history.is_first_pass();
        let (followers, their_keys) = match is_first && self.can_pool() && pass.clearance == Clearance::Free {
            true => pools::candidates(self.tx, self.rule, self.job).await?,
            false => (Vec::new(), 0),
        };
        if has_index && !(is_first && self.are_everywhere(keys, their_keys, pass.table_pages).await?) {
            let has_many_keys = is_first && keys.count() > FIRST_KEYS;
            return Ok(if has_many_keys {
                Scan::ByKeys(KeyCursor { done: 0, stride: FIRST_KEYS })
            } else {
                Scan::OneStatement
            });
        }
        if is_first && self.rule.link().is_some() {
            self.history.facts.insert(Fact::PagesToPrune);
        }
        if followers.is_empty() {
            return Ok(Scan::ByPages(PagesBecause::Cheapest, None));
        }
        pools::form(self.tx, self.job, &followers).await?;
        Ok(Scan::ByPages(PagesBecause::Pooled, None))
    }

    /// The first to read a page of dead rows prunes it, which for a whole table takes seconds. So a link that changed
    /// very many rows does that in short steps, ahead of its last statement.
    fn last_scan(&mut self) -> Scan {
        match self.history.facts.remove(&Fact::PagesToPrune) && self.history.rows_done > MOST_BY_INDEX {
            true => Scan::ByPages(PagesBecause::Cheapest, None),
            false => Scan::OneStatement,
        }
    }

    /// Whether this pass could end a link or a tree, for which it has to be one statement.
    pub(super) fn may_be_last(&self, pass: &Pass) -> bool {
        !self.rule.key.is_empty() && pass.settled && !self.history.is_first_pass()
    }

    /// Stages the partitions that can be dropped whole, and returns whether there were any.
    pub(super) async fn stage_partitions(&mut self) -> Result<bool> {
        let wants_drops = self.rule.purge().is_some_and(|purge| purge.config.drop_partitions);
        if !wants_drops || self.history.knows(Fact::NoPartitionLeft) {
            return Ok(false);
        }
        let expired = partitions::expired_in_full(self.tx, self.rule, self.as_of).await?;
        let droppable: Vec<i64> = expired.droppable.iter().map(|partition| partition.oid).collect();
        let missing = missing_partitions(self.tx).await?;
        if let Some(partition) = missing.iter().find(|it| it.rule == self.rule.name && !droppable.contains(&it.oid)) {
            return put_back(self.tx, partition).await.map(|()| true);
        }
        if !droppable.is_empty() {
            return batches::stage_partitions(self.tx, self.job, &droppable).await.map(|()| true);
        }
        for reason in expired.objections {
            tracing::info!(rule = self.rule.name, reason, "deleting by row instead of dropping partitions");
            self.history.notes.push(format!("deleted by row instead of dropping partitions: {reason}"));
        }
        self.history.facts.insert(Fact::NoPartitionLeft);
        Ok(false)
    }

    /// A pool's keys stay on the server, so none may need respelling.
    fn can_pool(&self) -> bool {
        let has_plain_key = matches!(self.rule.key.as_slice(), [only] if only.fit == Fit::Always && !only.padded);
        self.rule.link().is_some() && has_plain_key && !self.history.knows(Fact::StaleKeys)
    }

    /// Whether an index would lead to about as many pages as the table has, for these keys and so many
    /// `others` like them, judged by a sample. Statistics would not know about one huge parent.
    async fn are_everywhere(&self, keys: &Keys, others: i64, pages: i64) -> Result<bool> {
        if self.rule.table.is_wide() {
            // A pass that turns out to find very many makes the next one read pages.
            return Ok(false);
        }
        let rows = keys.rows();
        let period = (rows.iter().len() / SAMPLED_RUNS).max(KEYS_PER_RUN);
        let sample = rows.iter().enumerate().filter(|(position, _)| position % period < KEYS_PER_RUN);
        let sample = Keys::from_rows(keys.width(), sample.map(|(_, key)| key)).literals();
        let scale = (period / KEYS_PER_RUN) as i64 + others / (SAMPLED_RUNS * KEYS_PER_RUN) as i64;
        let most = most_by_index(self.rule);
        let limit = (most.max(pages / 4) / scale).clamp(most / 5, MOST_BY_INDEX);
        let params = with_keys(&[], &sample);
        let (found, visited): (i64, i64) =
            by_index(self.tx, self.tx.one(crawl::spread(self.rule, limit, scale > 1), &params)).await?;
        Ok(if found == limit { is_dense(found * scale, pages) } else { visited * scale * 2 >= pages })
    }
}
