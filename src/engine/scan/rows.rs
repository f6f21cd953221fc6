//! Lists or counts the rows of a rule with no key, and changes nothing.

use std::sync::Arc;

use super::access::Access;
use super::groups::Groups;
use super::listing::{Listing, Row};
use super::{READ_ONLY, Walk, begin_read_only, by_index};
use crate::engine::Pacer;
use crate::error::Result;
use crate::pg::{Sql, Tx, sql};
use crate::plan::Rule;
use crate::sql::{cascade, crawl};

const MOST_BY_INDEX: i64 = 20_000;
/// Every row of a slice passes through memory.
const MOST_LISTED_PAGES: i64 = 512;

pub enum Rows {
    /// An index has found them all, in one snapshot.
    Few(Vec<Row>),
    Many(Box<Walk>),
    /// For `keep_newest`.
    Ranked(Box<Groups>),
}

impl Rows {
    /// `outputs` are the columns to list, here and in [`Self::next`].
    pub async fn find(pacer: &Pacer, rule: &Rule, outputs: &[Sql]) -> Result<Self> {
        let access = Access::of(rule, None);
        if let Access::Groups(ranking) = access {
            return Ok(Self::Ranked(Box::new(Groups::new(pacer, rule, ranking))));
        }
        if matches!(access, Access::Index) && !rule.table.is_wide() {
            let turn = pacer.own_turn().await;
            let tx = begin_read_only(pacer.database()).await?;
            tx.queue("SET LOCAL statement_timeout = '1s'");
            let listing = Listing::read(&tx, cascade::rows_by_index(rule, MOST_BY_INDEX, outputs), &[]);
            if let Ok(few) = turn.run(tx.attempt(rule.rewrites.around(&tx, by_index(&tx, listing)))).await?
                && (few.rows.len() as i64) < MOST_BY_INDEX
            {
                return Ok(Self::Few(few.rows));
            }
        }
        Ok(Self::Many(Box::new(Walk::new(pacer, rule).await?)))
    }

    /// Some more of the rows, or `None` at the end.
    pub async fn next(&mut self, outputs: &[Sql]) -> Result<Option<Vec<Row>>> {
        match self {
            Self::Few(rows) => Ok(Some(std::mem::take(rows)).filter(|rows| !rows.is_empty())),
            Self::Many(walk) => {
                walk.limit_slices(MOST_LISTED_PAGES);
                let listing = walk.next(|slice| async move {
                    let statement = cascade::rows_on_pages(&slice.rule, &slice.leaf, &slice.range, outputs);
                    Listing::read(&slice.tx, statement, &[]).await
                });
                Ok(listing.await?.map(|listing| listing.rows))
            }
            Self::Ranked(groups) => {
                let every_row = &groups.rule.for_every_row();
                let listing = groups.next(|tx, doomed| async move {
                    let rule = every_row.narrowed(sql!("(tableoid, ctid) IN ({doomed})", doomed));
                    Listing::read(&tx, cascade::rows_by_index(&rule, i64::MAX, outputs), &[]).await
                });
                Ok(listing.await?.map(|listing| listing.rows))
            }
        }
    }

    /// Counts those that have not been listed.
    pub async fn count(&mut self) -> Result<i64> {
        let mut rows = 0;
        while let Some(found) = self.count_next().await? {
            rows += found;
        }
        Ok(rows)
    }

    async fn count_next(&mut self) -> Result<Option<i64>> {
        let count_slice = |slice: super::Slice| async move {
            slice.tx.queue(READ_ONLY);
            slice.tx.value(crawl::count_slice(&slice.rule, &slice.leaf, &slice.range), &[]).await
        };
        let count_share = |tx: Arc<Tx>, doomed| async move { tx.value(crawl::count_all(&doomed), &[]).await };
        match self {
            Self::Few(_) => Ok(self.next(&[]).await?.map(|rows| rows.len() as i64)),
            Self::Many(walk) => walk.next(count_slice).await,
            Self::Ranked(groups) => groups.next(count_share).await,
        }
    }

    /// Those that may have escaped this reading, once it is at its end. Some may have been seen already.
    pub async fn moved(&self) -> Result<Option<Self>> {
        match self {
            Self::Few(_) | Self::Ranked(_) => Ok(None),
            Self::Many(walk) => Ok(walk.of_moved_rows().await?.map(|walk| Self::Many(Box::new(walk)))),
        }
    }
}
