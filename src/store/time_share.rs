//! The time share of one database, over all processes.

use std::collections::BTreeMap;

use tokio_postgres::types::Json;

use crate::error::Result;
use crate::pg::{Tx, record};

pub struct Charge {
    /// Seconds of work since this process's last charge.
    pub work: f64,
    pub share: f64,
    /// The debt by this process's own count.
    pub least_debt: f64,
    pub most_debt: f64,
    pub reason: String,
    /// By rule: seconds of work for each row.
    pub row_costs: BTreeMap<String, f64>,
}

record! {
    pub struct InForce {
        pub share: f64,
        pub reason: String,
        pub row_costs: Json<BTreeMap<String, f64>>,
    }
}

/// Returns the seconds of work that rest still has to make up for.
pub async fn charge(tx: &Tx, charge: &Charge) -> Result<f64> {
    let statement = "INSERT INTO pgsweep.controls AS c (time_debt, time_at, time_share, time_reason, time_row_costs) \
         VALUES ($3, clock_timestamp(), $2, $5, $6) \
         ON CONFLICT (singleton) DO UPDATE SET \
           time_debt = least($4, greatest($3, c.time_debt + $1 - $2 * extract(epoch FROM excluded.time_at - c.time_at)::float8)), \
           time_at = excluded.time_at, time_share = $2, time_reason = $5, time_row_costs = $6 \
         RETURNING time_debt";
    let Charge { work, share, least_debt, most_debt, reason, row_costs } = charge;
    tx.value(statement, &[work, share, least_debt, most_debt, reason, &serde_json::json!(row_costs)]).await
}

/// `None` unless some process is keeping to a share now.
pub async fn in_force(tx: &Tx) -> Result<Option<InForce>> {
    let statement = "SELECT time_share AS share, time_reason AS reason, time_row_costs AS row_costs FROM pgsweep.controls \
         WHERE clock_timestamp() < time_at + (3 + greatest(time_debt + 0.02, 0) / time_share) * interval '1 s'";
    tx.first(statement, &[]).await
}
