//! Keys that were deleted less than `delay` ago. Each reading stops once it has a sweep's worth.

use std::time::Duration;

use super::sweeps::MOST_KEYS;
use crate::error::Result;
use crate::pg::{Keys, Sql, Tx, sql};
use crate::plan::Queue;

pub async fn in_inbox(tx: &Tx, source: &str, delay: Duration) -> Result<Vec<Keys>> {
    let rows =
        "SELECT coalesce(keys, ARRAY[ARRAY[key]::text]) AS keys, size, at FROM pgsweep.deleted WHERE source = $1";
    read(tx, rows, source, delay).await
}

pub async fn in_sweeps(tx: &Tx, source: &str, delay: Duration) -> Result<Vec<Keys>> {
    read(tx, "SELECT keys, size, newest AS at FROM pgsweep.sweeps WHERE source = $1", source, delay).await
}

pub async fn in_jobs(tx: &Tx, rule: &str, delay: Duration) -> Result<Vec<Keys>> {
    let rows = "SELECT keys, size, newest AS at FROM pgsweep.jobs j JOIN pgsweep.keysets k ON k.run = j.keyset WHERE rule = $1";
    read(tx, rows, rule, delay).await
}

pub async fn in_gitlab_queue(tx: &Tx, queue: &Queue, tables: &[String], delay: Duration) -> Result<Vec<Keys>> {
    let statement = sql!(
        "SELECT ARRAY[array_agg(primary_key_value)::text] FROM ( \
           SELECT primary_key_value FROM {table} WHERE status = 1 AND fully_qualified_table_name = ANY ($1) \
             AND consume_after > now() - $2 * interval '1 s' LIMIT $3) recent HAVING count(*) > 0",
        table = queue.table
    );
    Ok(tx.column(statement, &[&tables, &delay.as_secs_f64(), &MOST_KEYS]).await?.into_iter().map(Keys).collect())
}

async fn read(tx: &Tx, rows: &'static str, name: &str, delay: Duration) -> Result<Vec<Keys>> {
    let statement = sql!(
        "SELECT keys FROM ( \
           SELECT keys, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM ({rows}) waiting \
           WHERE at > now() - $2 * interval '1 s' LIMIT $3) recent WHERE before < $3",
        rows = Sql::from(rows)
    );
    Ok(tx.column(statement, &[&name, &delay.as_secs_f64(), &MOST_KEYS]).await?.into_iter().map(Keys).collect())
}
