//! How many rows a rule with no key would change.

use super::protected::Forecast;
use super::roots::RootRows;
use crate::engine::Pacer;
use crate::engine::cascade::{Census, Order};
use crate::engine::scan::{self, Rows};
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

/// The rule's own rows that no hold keeps, and all that would change by table, real cascades included.
/// `frozen` are the keysets of a run that is being resumed.
pub async fn by_table(forecast: &mut Forecast<'_>, frozen: Option<Vec<String>>) -> Result<(i64, ByTable)> {
    let Forecast { engine, rule, .. } = *forecast;
    let pacer = &engine.pacer(&engine.database_of(rule)?);
    let alone = |rows: i64| {
        let counts = if rule.change.deletes() { Counts::new(rows, 0) } else { Counts::new(0, rows) };
        (rows, ByTable::from_iter((rows > 0).then(|| (rule.table.label(), counts))))
    };
    if rule.cascade.is_none() && rule.holds.in_force.is_empty() && frozen.is_none() {
        return exactly(pacer, rule.chooser()).await.map(alone);
    }
    let mut census = rule.cascade.as_ref().map(Census::new);
    let outputs = census.as_ref().map(|census| census.outputs[0].clone()).unwrap_or_default();
    let mut rows = RootRows::find(pacer, rule, frozen, &outputs).await?;
    let mut own = 0;
    while let Some(roots) = rows.next(pacer, rule, &outputs).await? {
        let roots = forecast.free(roots).await?;
        own += roots.len() as i64;
        if let Some(census) = &mut census {
            census.add_roots(&roots);
            while census.paced_step(engine, Order::OnlyFull).await?.is_some() {}
        }
    }
    let Some(mut census) = census else { return Ok(alone(own)) };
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
