//! `keep_newest`: proves in the transaction's own snapshot that its rows have enough newer ones.

use std::collections::BTreeMap;

use super::Executor;
use super::staged::{Staged, leave_only};
use crate::engine::scan;
use crate::error::Result;
use crate::pg::{Address, Param};
use crate::plan::Rule;
use crate::sql::ranking::outranked_among;
use crate::store::batches::Batch;

impl<'a> Executor<'a> {
    /// Takes their addresses from the rows that lack the proof, and returns an executor for `unranked`.
    /// `None` if there is no proof to be had, so that each statement has to look for the newer rows itself.
    pub(super) async fn rank_once(
        &self,
        rows: &mut [Staged<'_>],
        batch: &Batch,
        unranked: &'a Rule,
    ) -> Result<Option<Self>> {
        let (Some(ranking), Some(witnesses)) = (&self.rule.ranking, &batch.witnesses) else { return Ok(None) };
        let mut elsewhere = BTreeMap::<i64, Vec<Address>>::new();
        for (&leaf, &address) in batch.witness_leaves.iter().flatten().zip(witnesses) {
            elsewhere.entry(leaf).or_default().push(address);
        }
        let mut here = elsewhere.remove(&self.leaf.oid).unwrap_or_default();
        here.extend(rows.iter().map(|row| row.0));
        let leaves: Vec<i64> = [self.leaf.oid].into_iter().chain(elsewhere.keys().copied()).collect();
        let params: Vec<&dyn Param> =
            [&here].into_iter().chain(elsewhere.values()).map(|rows| rows as &dyn Param).collect();
        // A partition that has been detached since is no witness.
        leaves.iter().for_each(|&leaf| self.footprint.add(0, leaf));
        self.tx.queue(self.usual_timeouts());
        let rank = self.tx.value::<Vec<Address>>(outranked_among(self.rule, ranking, &leaves), &params);
        let Ok(outranked) = self.tx.attempt(scan::testing_many(self.tx, self.rule, rank)).await? else {
            return Ok(None);
        };
        leave_only(rows, outranked);
        Ok(Some(Self { rule: unranked, ..*self }))
    }
}
