//! Bounds the WAL of one batch. Each page that it changes may be logged whole, and so may each page of a
//! value that is stored out of line, in the table's TOAST relation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::Executor;
use crate::engine::cascade::{RowGraph, RowId};
use crate::error::Result;
use crate::pg::catalog::Table;
use crate::pg::{Address, stats};
use crate::plan::Cascade;
use crate::sql::change::sizes_at;

pub const MOST_BYTES: i64 = 32 << 20;
const PAGE_BYTES: i64 = 8192;
/// A leaf with less TOAST data than this cannot add much to a batch, so its rows are not measured.
const LITTLE_TOAST: i64 = MOST_BYTES / 8;

impl Executor<'_> {
    /// How many of the rule's rows, from the front, fit in a batch. The first always does.
    pub(super) async fn rows_that_fit(&self, addresses: &[Address]) -> Result<usize> {
        let by_pages = count_fitting(costs(addresses, &HashMap::default()));
        if by_pages <= 1 || !self.toasted_leaves().await?.contains(&self.leaf.oid) {
            return Ok(by_pages);
        }
        let addresses = &addresses[..by_pages];
        Ok(match self.tx.attempt(self.measure(&self.rule.table, self.leaf.oid, addresses)).await? {
            Ok(sizes) => count_fitting(costs(addresses, &sizes)),
            // One row needs no measuring, and its change will show what is wrong.
            Err(_) => 1,
        })
    }

    /// The size of each of the rows, or zero where its leaf has little TOAST data.
    pub(super) async fn listed_sizes(&self, cascade: &Cascade, graph: &RowGraph, ids: &[RowId]) -> Result<Vec<i64>> {
        let toasted = self.toasted_leaves().await?;
        let mut groups = BTreeMap::<(usize, i64), Vec<Address>>::new();
        for node in ids.iter().map(|&id| graph.node(id)).filter(|node| toasted.contains(&node.row.leaf)) {
            groups.entry((node.level, node.row.leaf)).or_default().push(node.row.address);
        }
        let mut by_leaf = BTreeMap::<i64, HashMap<Address, i64>>::new();
        for ((level, leaf), addresses) in groups {
            let sizes = self.measure(&cascade.levels[level].table, leaf, &addresses).await?;
            by_leaf.entry(leaf).or_default().extend(sizes);
        }
        let size = |&id: &RowId| {
            let row = &graph.node(id).row;
            by_leaf.get(&row.leaf).and_then(|sizes| sizes.get(&row.address)).copied().unwrap_or_default()
        };
        Ok(ids.iter().map(size).collect())
    }

    /// The leaves that the rule can change and that have much TOAST data.
    pub(super) async fn toasted_leaves(&self) -> Result<Arc<BTreeSet<i64>>> {
        if let Some(known) = self.engine.sizes.toasted_leaves(self.rule) {
            return Ok(known);
        }
        let leaves: Vec<i64> = self.rule.changed_tables().flat_map(Table::leaves).map(|leaf| leaf.oid).collect();
        // If one of them is locked, any may have much.
        let toasted = self.tx.attempt(stats::toasted(self.tx, &leaves, LITTLE_TOAST)).await?.unwrap_or(leaves);
        let toasted = Arc::new(BTreeSet::from_iter(toasted));
        self.engine.sizes.note_toasted_leaves(self.rule, Arc::clone(&toasted));
        Ok(toasted)
    }

    async fn measure(&self, table: &Table, leaf: i64, addresses: &[Address]) -> Result<HashMap<Address, i64>> {
        let (found, sizes): (Vec<Address>, Vec<i64>) = self.tx.one(sizes_at(table, leaf), &[&addresses]).await?;
        Ok(found.into_iter().zip(sizes).collect())
    }
}

/// How many of the first rows, with these costs in bytes, fit in a batch. The first always does.
pub fn count_fitting(costs: impl IntoIterator<Item = i64>) -> usize {
    let mut total = 0;
    let fits = |&(index, cost): &(usize, i64)| {
        total += cost;
        index == 0 || total <= MOST_BYTES
    };
    costs.into_iter().enumerate().take_while(fits).count()
}

/// What each row adds to the rows before it. They are in page order, or else the costs are too high.
fn costs(addresses: &[Address], sizes: &HashMap<Address, i64>) -> impl Iterator<Item = i64> {
    let mut last_page = None;
    addresses.iter().map(move |address| {
        let is_new_page = last_page.replace(address.page) != Some(address.page);
        sizes.get(address).copied().unwrap_or_default() + if is_new_page { PAGE_BYTES } else { 0 }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_counts_once() {
        let addresses: Vec<Address> = (0..20_000).map(|row| Address { page: row / 3, slot: 1 }).collect();
        assert_eq!(count_fitting(costs(&addresses, &HashMap::default())), 3 * 4096);
    }

    #[test]
    fn a_row_over_the_bound_goes_alone() {
        assert_eq!(count_fitting([2 * MOST_BYTES, 1]), 1);
        assert_eq!(count_fitting([1, 2 * MOST_BYTES, 1]), 1);
        assert_eq!(count_fitting([]), 0);
    }
}
