//! Asks a link's parent which keys it has.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Engine, keys};
use crate::error::{Fault, Result};
use crate::pg::catalog::Rewrites;
use crate::pg::{Bounds, Keys, Param, Tx, catalog, failpoint, pipeline, with_keys};
use crate::plan::{Parent, Rule};
use crate::sql::probe;

const REMOTE: Bounds = Bounds { statement: Duration::from_secs(5), ..Bounds::USUAL };

impl Engine {
    /// The positions of the keys that some shard of the rule's parent has.
    ///
    /// `tx` must have its view of the children already: a snapshot, or locks on the rows. A child
    /// that it can see was then there before the probe, so its parent cannot come back unnoticed.
    pub async fn present(&self, tx: &Tx, rule: &Rule, keys: &Keys) -> Result<BTreeSet<usize>> {
        let mut present = BTreeSet::new();
        for parent in rule.parents().iter().filter(|_| !failpoint::skips_recheck()) {
            present.extend(match parent.is_probed_in(tx.database().name()) {
                true => present_in(tx, parent, keys).await?,
                false => self.probe_apart(parent, keys).await?,
            });
        }
        Ok(present)
    }

    /// In a transaction of its own. A single statement takes its locks before its snapshot.
    async fn probe_apart(&self, parent: &Parent, keys: &Keys) -> Result<Vec<usize>> {
        let database = self.databases.get(&parent.database)?;
        if !parent.table.is_wide() {
            return present_in(&database.begin_promptly(REMOTE).await?, parent, keys).await;
        }
        let (rewrites, started) = (Rewrites::default(), Instant::now());
        loop {
            // One snapshot, so that a parent cannot slip from one portion of the table to another.
            let tx = database.begin_promptly(Bounds { one_snapshot: true, ..REMOTE }).await?;
            tx.run(catalog::lock_with_partitions(&parent.table)).await?;
            match rewrites.around(&tx, present_in(&tx, parent, keys)).await {
                Err(error) if error.is(Fault::Conflict) && started.elapsed() < REMOTE.statement => {}
                positions => return positions,
            }
        }
    }

    /// The keys that no shard of the parent has.
    pub async fn absent(&self, tx: &Tx, rule: &Rule, keys: &Keys) -> Result<Keys> {
        let present = self.present(tx, rule, keys).await?;
        let rows = keys.rows();
        let absent = rows.iter().enumerate().filter(|(position, _)| !present.contains(position));
        Ok(Keys::from_rows(keys.width(), absent.map(|(_, row)| row)))
    }
}

async fn present_in(tx: &Tx, parent: &Parent, keys: &Keys) -> Result<Vec<usize>> {
    let subset = keys::fitting_loosely(tx, &parent.key, keys).await?;
    let literals = subset.keys.literals();
    let params = with_keys(&[], &literals);
    // Nearly always it has none or all, and finding that out is several times cheaper.
    let count: Option<i64> = match probe::count_present(parent) {
        Some(statement) => Some(of_same_parent(tx, parent, tx.value(statement, &params)).await?),
        None => None,
    };
    let found: Vec<i64> = match count {
        Some(count) if count == 0 || count == subset.keys.count() as i64 => (1..=count).collect(),
        _ => positions(tx, parent, &params).await?,
    };
    Ok(found.into_iter().filter_map(|position| subset.original(usize::try_from(position - 1).ok()?)).collect())
}

async fn positions(tx: &Tx, parent: &Parent, keys: &[&dyn Param]) -> Result<Vec<i64>> {
    let mut found = Vec::new();
    for portion in catalog::portions(tx, &parent.table).await? {
        let question = of_same_parent(tx, parent, tx.value::<Vec<i64>>(probe::present(parent, &portion), keys));
        found.extend(portion.read(tx, question).await?);
    }
    Ok(found)
}

/// The answer to `question`, unless it came from another table or column that has taken the parent's name.
/// The question's own lock keeps the names as they are until they have been checked.
async fn of_same_parent<T>(tx: &Tx, parent: &Parent, question: impl Future<Output = Result<T>>) -> Result<T> {
    let (answer, is_same) = pipeline(question, tx.value(probe::is_same_parent(parent), &[])).await?;
    if is_same { Ok(answer) } else { Err(catalog::outdated(parent.table.label())) }
}
