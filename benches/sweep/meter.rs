//! What a piece of work costs the server.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::Result;
use crate::connection::Connection;

/// The longest transaction is understated by up to this much.
pub const SAMPLE_EVERY: Duration = Duration::from_millis(20);

/// The function behind `pg_stat_activity`, without the view's joins.
const PREPARE_OLDEST_TRANSACTION: &str = "
    PREPARE oldest_transaction AS
    SELECT coalesce(extract(epoch FROM max(clock_timestamp() - xact_start)), 0) FROM pg_stat_get_activity(NULL)
    WHERE backend_type = 'client backend' AND application_name <> 'observer'";

#[derive(Serialize)]
pub struct Cost {
    pub seconds: f64,
    /// Everything that the server logged meanwhile, autovacuum included.
    pub wal_bytes: u64,
    pub longest_transaction_seconds: f64,
}

/// A connection whose transactions are not counted.
pub fn observer(url: &str) -> Result<Connection> {
    Connection::open(&format!("{url}?application_name=observer"))
}

pub fn measure(url: &str, work: impl FnOnce() -> Result<()>) -> Result<Cost> {
    let (wal, activity) = (observer(url)?, observer(url)?);
    let wal_position = || wal.value::<u64>("SELECT pg_current_wal_insert_lsn() - '0/0'");
    activity.execute(PREPARE_OLDEST_TRANSACTION)?;
    let (working, stop) = mpsc::channel();
    let sampler = thread::spawn(move || longest_transaction(&activity, &stop));

    let first_byte = wal_position()?;
    let started = Instant::now();
    work()?;
    let seconds = started.elapsed().as_secs_f64();
    let wal_bytes = wal_position()? - first_byte;

    drop(working);
    let longest_transaction_seconds = sampler.join().map_err(|_| "the sampler panicked")??;
    Ok(Cost { seconds, wal_bytes, longest_transaction_seconds })
}

fn longest_transaction(activity: &Connection, stop: &Receiver<()>) -> Result<f64> {
    let mut longest = 0.0_f64;
    while stop.recv_timeout(SAMPLE_EVERY) == Err(RecvTimeoutError::Timeout) {
        longest = longest.max(activity.value("EXECUTE oldest_transaction")?);
    }
    Ok(longest)
}
