//! How many rows a rule with no key would change.

use crate::engine::cascade::{Census, Order};
use crate::engine::scan::{self, Rows};
use crate::engine::{Engine, Pacer};
use crate::error::{Fault, Result};
use crate::job::tally::{ByTable, Counts};
use crate::plan::Rule;

/// It is zero only if no row can have escaped the count by moving.
pub async fn exactly(pacer: &Pacer, rule: &Rule) -> Result<i64> {
    let mut rows = Rows::find(pacer, rule, &[]).await?;
    let count = rows.count().await?;
    if count > 0 {
        return Ok(count);
    }
    match rows.moved().await? {
        Some(mut moved) => moved.count().await,
        None => Ok(0),
    }
}

/// The rule's own rows, and all that would change by table, real cascades included.
pub async fn by_table(engine: &Engine, rule: &Rule) -> Result<(i64, ByTable)> {
    let pacer = &engine.pacer(&engine.database_of(rule)?);
    let Some(cascade) = &rule.cascade else {
        let rows = exactly(pacer, rule).await?;
        let counts = if rule.change.deletes() { Counts::new(rows, 0) } else { Counts::new(0, rows) };
        return Ok((rows, ByTable::from_iter((rows > 0).then(|| (rule.table.label(), counts)))));
    };
    let mut census = Census::new(cascade);
    let outputs = census.outputs[0].clone();
    let mut rows = Rows::find(pacer, rule, &outputs).await?;
    let mut own = 0;
    while let Some(roots) = rows.next(&outputs).await? {
        own += roots.len() as i64;
        census.add_roots(&roots);
        while census.paced_step(engine, Order::OnlyFull).await?.is_some() {}
    }
    while census.paced_step(engine, Order::TopFirst).await?.is_some() {}
    Ok((own, census.tables()))
}

pub async fn roughly(pacer: &Pacer, rule: &Rule) -> Result<i64> {
    match Rows::find(pacer, rule, &[]).await? {
        Rows::Few(rows) => return Ok(rows.len() as i64),
        // A sample of pages says nothing of a row's rank.
        Rows::Ranked(_) => return Ok(0),
        Rows::Many(_) => {}
    }
    match pacer.own_turn().await.run(scan::rule_rows(pacer.database(), rule)).await {
        // The run itself will meet the same trouble, and knows how to get around it or report it.
        Err(error) if !error.is(Fault::Unavailable) => Ok(0),
        rows => rows,
    }
}
