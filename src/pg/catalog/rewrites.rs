//! After a `TRUNCATE` or a rewriting `ALTER TABLE`, a table looks empty to an older snapshot. So may one that has
//! taken another's place, or whose columns or partitions have changed.
//!
//! No plan can list what a function or a trigger will read. So a transaction asks at its end whether that has
//! happened to anything that it did read. If so its results are void, and the next one locks those tables first.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::stamp::{SUPERSEDED, lock_definitions};
use crate::error::{Error, Fault, Result};
use crate::pg::{Sql, Tx, sql};

fn rewritten() -> Sql {
    sql!(include_str!("rewritten.sql"), superseded = Sql::from(SUPERSEDED))
}

/// Clones share what they have learnt.
#[derive(Clone, Debug, Default)]
pub struct Rewrites {
    /// The tables that have been rewritten under an earlier transaction.
    seen: Arc<Mutex<BTreeSet<String>>>,
}

impl Rewrites {
    /// Comes before the snapshot that is to be verified.
    pub async fn watch(&self, tx: &Tx) -> Result<()> {
        let seen = self.seen.lock().clone();
        if !seen.is_empty() {
            let locked = tx.attempt(tx.run(lock_definitions(seen.into_iter().map(Sql::trusted)))).await?;
            // One may have been dropped. The locks only save another try, so the transaction can do without them.
            if locked.is_err_and(|error| error.is_rejection()) {
                self.seen.lock().clear();
            }
        }
        if !tx.has_one_snapshot() {
            // A stable function reads with its statement's snapshot, and locks later. A cursor keeps the snapshot
            // of this moment, and runs when it is fetched.
            tx.queue(sql!("DECLARE pgsweep_rewritten NO SCROLL CURSOR FOR {query}", query = rewritten()));
        }
        Ok(())
    }

    /// Fails with [`Fault::Conflict`] if the transaction may have misread a table. At READ COMMITTED it ends the watch.
    pub async fn verify(&self, tx: &Tx) -> Result<()> {
        let statement = match tx.has_one_snapshot() {
            true => rewritten(),
            false => sql!("FETCH ALL FROM pgsweep_rewritten"),
        };
        let found: Vec<(String, Vec<String>)> = tx.all(statement, &[]).await?;
        if !tx.has_one_snapshot() {
            tx.queue("CLOSE pgsweep_rewritten");
        }
        let Some((name, _)) = found.first() else { return Ok(()) };
        self.seen.lock().extend(found.iter().flat_map(|(_, lockable)| lockable.clone()));
        Err(Error::database(Fault::Conflict, format!("{name} was rewritten while it was read; try again"), None))
    }

    /// Watches `read` alone.
    pub async fn around<T>(&self, tx: &Tx, read: impl Future<Output = Result<T>>) -> Result<T> {
        self.watch(tx).await?;
        let value = read.await?;
        self.verify(tx).await.map(|()| value)
    }
}
