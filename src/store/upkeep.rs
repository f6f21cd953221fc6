//! What vacuums ask of pgsweep's tables, and do to them.

use crate::error::Result;
use crate::pg::Tx;

/// Of the tables that keys pass through. Truncating a file would lock the application's triggers out.
pub const VACUUM_INBOX: &str = "VACUUM (SKIP_LOCKED, TRUNCATE false) pgsweep.deleted, pgsweep.sweeps, pgsweep.batches";

/// The name of some rule's table that is among `relations`.
pub async fn table_with_a_rule(session: &Tx, relations: &[i64]) -> Result<Option<String>> {
    let statement = "SELECT target::text FROM pgsweep.rules, unnest($1) relation \
                     WHERE target IN (relation::oid, pg_partition_root(relation::oid)) LIMIT 1";
    Ok(session.column(statement, &[&relations]).await?.pop())
}
