//! How many rows a rule with no key would change.

use super::pages::Walk;
use crate::error::Result;
use crate::pg::{Database, Fault};
use crate::plan::Rule;
use crate::sql::crawl;

const MOST_BY_INDEX: i64 = 20_000;
const SAMPLED_PAGES: i64 = 1000;
/// A condition may call a function that writes, and a rollback does not undo everything.
const READ_ONLY: &str = "SET TRANSACTION READ ONLY";

pub async fn exactly(database: &Database, rule: &Rule) -> Result<i64> {
    if let Some(few) = by_index(database, rule).await? {
        return Ok(few);
    }
    let (mut walk, mut rows) = (Walk::new(database, &rule.table).await?, 0);
    while let Some(found) = walk
        .next(|slice| async move {
            slice.tx.run(READ_ONLY).await?;
            slice.tx.value::<i64>(crawl::count_slice(rule, &slice.leaf, &slice.range), &[]).await
        })
        .await?
    {
        rows += found;
    }
    Ok(rows)
}

/// From a sample of pages, since the planner knows little about an arbitrary condition.
pub async fn roughly(database: &Database, rule: &Rule) -> Result<i64> {
    if let Some(few) = by_index(database, rule).await? {
        return Ok(few);
    }
    let share = (SAMPLED_PAGES as f64 / Walk::new(database, &rule.table).await?.pages.max(1) as f64).min(1.0);
    let tx = database.begin().await?;
    tx.run(READ_ONLY).await?;
    match tx.value::<i64>(crawl::count_sample(rule), &[&(share * 100.0)]).await {
        Ok(found) => Ok((found as f64 / share) as i64),
        // The run itself will meet the same trouble, and knows how to get around it or report it.
        Err(error) if !error.is(Fault::Unavailable) => Ok(0),
        Err(error) => Err(error),
    }
}

/// The count, if an index shows quickly that it is small.
async fn by_index(database: &Database, rule: &Rule) -> Result<Option<i64>> {
    if !rule.indexed {
        return Ok(None);
    }
    let tx = database.begin().await?;
    tx.run(READ_ONLY).await?;
    tx.run("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL statement_timeout = '1s'")
        .await?;
    let found = tx.attempt(tx.value::<i64>(crawl::count(rule, MOST_BY_INDEX), &[])).await?;
    Ok(found.ok().filter(|&rows| rows < MOST_BY_INDEX))
}
