//! About how many rows there are, from a sample of pages. Statistics may be stale or missing, and know
//! little of an arbitrary condition.

use super::begin_read_only;
use crate::error::Result;
use crate::pg::{Database, catalog};
use crate::plan::Rule;
use crate::sql::crawl;

const SAMPLED_PAGES: i64 = 1000;

/// Of a rule with no key. It is exact for a table of no more pages than are sampled.
pub async fn rule_rows(database: &Database, rule: &Rule) -> Result<i64> {
    let tx = begin_read_only(database).await?;
    let leaves = catalog::leaves(&tx, &rule.table).await?;
    let pages: i64 = leaves.iter().map(|leaf| leaf.pages).sum();
    let share = (SAMPLED_PAGES as f64 / pages.max(1) as f64).min(1.0);
    let percent = share * 100.0;
    let mut found = 0;
    if rule.table.is_wide() {
        for leaf in leaves.iter().filter(|leaf| leaf.pages > 0) {
            found += tx.rehearse(tx.value::<i64>(crawl::count_sample(rule, Some(leaf)), &[&percent])).await?;
        }
    } else {
        found = tx.value(crawl::count_sample(rule, None), &[&percent]).await?;
    }
    Ok((found as f64 / share) as i64)
}

/// Of the rule's whole table.
pub async fn table_rows(database: &Database, rule: &Rule) -> Result<i64> {
    rule_rows(database, &rule.for_every_row()).await
}
