//! Transactions that may be about to commit a child of a parent that is already gone.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::pg::catalog::Table;
use crate::pg::{Sql, Tx, sql};

/// Stands for the restores that are under way, which looked for their rows' parents when they began.
const RESTORES: &str = "SELECT 'restore' AS id FROM pgsweep.requests WHERE chunks <> '{}' AND NOT paused";

/// Those that are writing to `table` now, apart from pgsweep's own. A snapshot would not do: it
/// misses the newest transaction, and other databases pin its horizon. Each is listed by its
/// virtual id and by its real one, because preparing a transaction changes the first.
pub async fn current(tx: &Tx, table: &Table) -> Result<Vec<String>> {
    Ok(by_table(tx, &[table.oid]).await?.remove(&table.oid).unwrap_or_default())
}

/// [`current`] for many tables, by oid.
pub async fn by_table(tx: &Tx, tables: &[i64]) -> Result<BTreeMap<i64, Vec<String>>> {
    let statement = sql!(
        "WITH RECURSIVE family AS ( \
           SELECT root, root::oid AS oid FROM unnest($1) root \
           UNION SELECT root, inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid \
         ), locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted), here AS ( \
           SELECT * FROM locks WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) \
         ), writers AS ( \
           SELECT root, virtualtransaction FROM here JOIN family ON relation = family.oid \
           WHERE mode = 'RowExclusiveLock' AND virtualtransaction NOT IN ( \
             SELECT virtualtransaction FROM here WHERE relation = 'pgsweep.batches'::regclass AND mode <> 'AccessShareLock')) \
         SELECT root, array_agg(id) FROM ( \
           SELECT root, virtualtransaction AS id FROM writers \
           UNION SELECT root, transactionid::text FROM locks JOIN writers USING (virtualtransaction) \
           WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' \
           UNION SELECT root, id FROM unnest($1) root, ({restores}) restores) ids GROUP BY root",
        restores = Sql::from(RESTORES)
    );
    Ok(tx.all::<(i64, Vec<String>)>(statement, &[&tables]).await?.into_iter().collect())
}

/// Those of `writers` that have not ended.
pub async fn remaining(tx: &Tx, writers: &[String]) -> Result<Vec<String>> {
    if writers.is_empty() {
        return Ok(Vec::new());
    }
    let statement = sql!(
        "SELECT unnest($1) INTERSECT \
         (SELECT unnest(ARRAY[virtualtransaction, transactionid::text]) FROM pg_locks UNION ALL {restores})",
        restores = Sql::from(RESTORES)
    );
    tx.column(statement, &[&writers]).await
}
