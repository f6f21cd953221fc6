//! How far behind the physical replicas are. Logical consumers are for `max_slot_lag`.

use std::collections::VecDeque;
use std::time::Instant;

use crate::error::{Error, Result};
use crate::pg::{Tx, stats};

const MOST_POSITIONS: usize = 2000;
pub const GRANT: &str = "GRANT pg_monitor to this role";

/// When this process saw the primary at WAL positions that a replica has yet to replay. The
/// server's own figure stands still while a replica sends no replies.
#[derive(Clone, Default)]
pub struct Positions(VecDeque<(f64, Instant)>);

/// In seconds.
pub async fn lag(tx: &Tx, is_aurora: bool, positions: &mut Positions) -> Result<f64> {
    if is_aurora {
        return stats::aurora_lag(tx).await;
    }
    let replicas = stats::replicas(tx).await?;
    if replicas.iter().any(|replica| replica.hidden) {
        return Err(Error::failed(format!("the replicas' positions are hidden; {GRANT}")));
    }
    let Some(replayed) = replicas.iter().filter_map(|replica| replica.replayed).reduce(f64::min) else {
        positions.0.clear();
        return Ok(0.0);
    };
    let flushed = stats::wal_flushed(tx).await?;
    // The server's figure lingers after a replica has caught up, so it counts only while that one is behind.
    let behind = replicas.iter().filter(|replica| replica.replayed.is_some_and(|position| position < flushed));
    Ok(behind.map(|replica| replica.lag).fold(positions.lag(flushed, replayed), f64::max))
}

/// Fails if a replica with a slot is not connected. Where the slots are hidden, it cannot be told.
pub async fn require_connected(tx: &Tx) -> Result<()> {
    match tx.attempt(stats::absent_replica(tx)).await?.unwrap_or_default() {
        Some(slot) => Err(Error::failed(format!("the replica of slot {slot} is not connected"))),
        None => Ok(()),
    }
}

impl Positions {
    fn lag(&mut self, flushed: f64, replayed: f64) -> f64 {
        if self.0.len() < MOST_POSITIONS {
            self.0.push_back((flushed, Instant::now()));
        }
        self.0.retain(|&(position, _)| position > replayed);
        self.0.front().map_or(0.0, |(_, seen)| seen.elapsed().as_secs_f64())
    }
}
