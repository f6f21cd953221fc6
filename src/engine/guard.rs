//! A rule's guard: no more than its limit goes without approval.
//!
//! A pass's batches wait until their rows have been counted. If those fit, the job gets an allowance for them,
//! which counts as used from then on. So all processes together cannot pass the limit.

use crate::config::Guard;
use crate::config::safeguards::{exactly, percent};
use crate::config::units::thousands;
use crate::engine::{Engine, scan};
use crate::error::{Error, Fault, Result};
use crate::job::progress::Count;
use crate::pg::{Bounds, Tx};
use crate::plan::Rule;
use crate::store::allowances::{self, Used};

/// Below this, a share says little.
const FEWEST_FOR_SHARE: i64 = 100;

/// What a count is held against.
pub struct Limits {
    guard: Guard,
    used: Used,
    /// So many of the rows have been approved, and do not count.
    approved: i64,
    /// The rows of the rule's table at the start of the period, if its share matters.
    table_rows: Option<i64>,
}

impl Limits {
    /// `own_rows` are those that are about to be held against it.
    pub async fn read(engine: &Engine, rule: &Rule, guard: Guard, own_rows: i64, approved: i64) -> Result<Self> {
        let database = engine.databases.get(&rule.database)?;
        let used = allowances::used(&database.begin().await?, &rule.name, guard.per).await?;
        let mut limits = Self { guard, used, approved, table_rows: None };
        if guard.max_share.is_some() && used.own_rows + own_rows >= FEWEST_FOR_SHARE {
            let gone = if rule.change.deletes() { used.own_rows_done } else { 0 };
            limits.table_rows = Some(scan::table_rows(database, rule).await? + gone);
        }
        Ok(limits)
    }

    /// Which limit these rows would pass, in words.
    pub fn passed_by(&self, count: &Count) -> Option<String> {
        let Self { guard, used, table_rows, .. } = self;
        let count = self.unapproved(count);
        if self.approved > 0 && count.rows == 0 {
            return None;
        }
        if let Some(most) = guard.max_rows.filter(|&most| used.rows + count.rows > most) {
            return Some(format!("that would pass its guard of {} rows per {}", thousands(most), exactly(guard.per)));
        }
        let own_rows = used.own_rows + count.own_rows;
        let share = guard.max_share.filter(|_| own_rows >= FEWEST_FOR_SHARE)?;
        // Others have used some since the table was to be measured, and an unknown share is over the limit.
        let table_rows = table_rows.unwrap_or_default();
        (i128::from(own_rows) * 1_000_000 > i128::from(share) * i128::from(table_rows))
            .then(|| format!("that would pass its guard of {} of the table per {}", percent(share), exactly(guard.per)))
    }

    fn unapproved(&self, count: &Count) -> Count {
        let rows = (count.rows - self.approved).max(0);
        Count { rows, own_rows: count.own_rows.min(rows), ..Count::default() }
    }

    /// Gives the job an allowance, or returns the limit that stands in the way.
    pub async fn grant(mut self, tx: &Tx, rule: &Rule, job: i64, count: &Count) -> Result<Option<String>> {
        allowances::lock(tx, &rule.name).await?;
        self.used = allowances::used(tx, &rule.name, self.guard.per).await?;
        let passed = self.passed_by(count);
        if passed.is_none() {
            allowances::grant(tx, &rule.name, job, &self.unapproved(count), self.guard.per).await?;
        }
        Ok(passed)
    }
}

impl Engine {
    /// For a batch that is about to commit. Its cascade may have grown since it was counted.
    /// This takes a transaction of its own, since the batch's snapshot would hide the other batches.
    pub(super) async fn spend(&self, rule: &Rule, job: i64, rows: i64) -> Result<()> {
        let Some((Guard { per, .. }, most)) = rule.guard().and_then(|guard| Some((guard, guard.max_rows?))) else {
            return Ok(());
        };
        let tx = self.databases.get(&rule.database)?.begin_with(Bounds { durable: false, ..Bounds::USUAL }).await?;
        allowances::lock(&tx, &rule.name).await?;
        if allowances::spend(&tx, job, rows).await? > 0 && allowances::used(&tx, &rule.name, per).await?.rows > most {
            return Err(Error::database(Fault::OverLimit, "its cascade has outgrown the guard", None));
        }
        tx.commit().await
    }
}
