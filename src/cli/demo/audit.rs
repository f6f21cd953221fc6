//! Plain SQL that says what should go, and afterwards what did. It takes nothing from pgsweep's own records.

use std::collections::HashMap;

use super::sample::{LINKS, Link, Sample};
use crate::error::Result;
use crate::pg::{Sql, sql};

/// One link's child table before the sweep.
pub struct Forecast {
    pub link: &'static Link,
    pub rows: i64,
    pub doomed: i64,
}

/// The same table after it.
pub struct Finding {
    pub rows: i64,
    pub nulls: i64,
    pub orphans: i64,
}

/// Follows the links down from the deleted namespaces.
pub async fn forecast(sample: &Sample, namespaces: Vec<i64>) -> Result<Vec<Forecast>> {
    let mut gone = HashMap::from([("namespaces", namespaces)]);
    let mut forecasts = Vec::new();
    for link in &LINKS {
        let (child, column) = (Sql::ident(link.child), Sql::ident(link.column));
        let parents = gone.get(link.parent).cloned().unwrap_or_default();
        let is_doomed = sql!("{column} IN (SELECT unnest($1))", column);
        let tx = sample.begin_at(link.child).await?;
        let counts = sql!("SELECT count(*), count(*) FILTER (WHERE {is_doomed}) FROM {child}", is_doomed, child);
        let (rows, doomed) = tx.one(counts, &[&parents]).await?;
        if LINKS.iter().any(|other| other.parent == link.child) {
            let keys = sql!("SELECT id FROM {child} WHERE {is_doomed}", child, is_doomed);
            gone.insert(link.child, tx.column(keys, &[&parents]).await?);
        }
        tx.commit().await?;
        forecasts.push(Forecast { link, rows, doomed });
    }
    Ok(forecasts)
}

pub async fn inspect(sample: &Sample, link: &Link) -> Result<Finding> {
    let tx = sample.begin_at(link.parent).await?;
    let living: Vec<i64> = tx.column(sql!("SELECT id FROM {parent}", parent = Sql::ident(link.parent)), &[]).await?;
    tx.commit().await?;

    let tx = sample.begin_at(link.child).await?;
    let counts = sql!(
        "SELECT count(*), count(*) - count({column}), count(*) FILTER (WHERE {column} NOT IN (SELECT unnest($1))) \
         FROM {child}",
        column = Sql::ident(link.column),
        child = Sql::ident(link.child),
    );
    let (rows, nulls, orphans) = tx.one(counts, &[&living]).await?;
    tx.commit().await?;
    Ok(Finding { rows, nulls, orphans })
}

impl Forecast {
    /// With no orphan left, equal counts mean that exactly the doomed rows changed.
    pub fn is_met_by(&self, finding: &Finding) -> bool {
        let (deleted, nullified) = if self.link.nullifies { (0, self.doomed) } else { (self.doomed, 0) };
        finding.orphans == 0 && finding.rows == self.rows - deleted && finding.nulls == nullified
    }
}
