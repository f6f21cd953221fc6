//! Reads the table of a `keep_newest` a share of its groups at a time.

use std::sync::Arc;
use std::time::Instant;

use super::step_size::shorten;
use super::witnesses::{Cutter, Ranked};
use super::{LONGEST_STATEMENT, begin_read_only};
use crate::engine::Pacer;
use crate::error::{Fault, Result};
use crate::job::progress::GroupCursor;
use crate::pg::{Address, Sql, Tx, sql};
use crate::plan::{Ranking, Rule};
use crate::sql::ranking::{self as statements, Share};
use crate::store::batches;

/// If even a share this small runs out of time, one group is to blame.
pub const FEWEST_RANKED: i64 = 5000;
/// A share's addresses pass through memory.
const MOST_RANKED: i64 = 1_250_000;

pub fn first_cursor(ranking: &Ranking, is_busy: bool) -> GroupCursor {
    let stride = match ranking.has_group_index {
        true if is_busy => 25_000,
        true => 250_000,
        // Each share reads the whole table.
        false => 1_000_000,
    };
    GroupCursor { after: None, stride }
}

async fn next_share(tx: &Tx, rule: &Rule, ranking: &Ranking, cursor: &GroupCursor) -> Result<Share> {
    let Some(column) = ranking.per.first() else { return Ok(Share::default()) };
    let end = statements::end_of_share(rule, column, cursor.after.as_deref(), cursor.stride);
    Ok(Share { after: cursor.after.clone(), through: tx.column(end, &[]).await?.pop() })
}

/// The one that a crawl would begin with.
pub async fn first_statement(tx: &Tx, rule: &Rule, ranking: &Ranking) -> Result<Sql> {
    let share = next_share(tx, rule, ranking, &first_cursor(ranking, false)).await?;
    Ok(statements::witnesses_and_doomed(rule, ranking, &share, MOST_RANKED))
}

/// Stages the next share. Returns its doomed rows, and whether they are all that it has.
pub async fn stage_share(tx: &Tx, rule: &Rule, job: i64, cursor: &mut GroupCursor) -> Result<(i64, bool)> {
    let Some(ranking) = &rule.ranking else { return Ok((0, true)) };
    let share = next_share(tx, rule, ranking, cursor).await?;
    let (leaves, addresses, positions): (Vec<u32>, Vec<Address>, Vec<i32>) =
        tx.one(statements::witnesses_and_doomed(rule, ranking, &share, MOST_RANKED), &[]).await?;
    let is_whole = (addresses.len() as i64) < MOST_RANKED;
    let ranked = leaves.into_iter().zip(addresses).zip(positions);
    let ranked =
        ranked.map(|((leaf, address), position)| Ranked { leaf: leaf.into(), address, position: position.into() });
    let mut rows = 0;
    for batch in Cutter::new(ranked, ranking.kept, rule.batch_size) {
        rows += batch.addresses.len() as i64;
        batches::stage_with_witnesses(tx, job, batch.leaf, &batch.addresses, &batch.witnesses).await?;
    }
    cursor.after = share.through;
    Ok((rows, is_whole))
}

/// For a reading that changes nothing.
pub struct Groups {
    pacer: Pacer,
    pub rule: Rule,
    /// `None` at the end.
    cursor: Option<GroupCursor>,
}

impl Groups {
    pub fn new(pacer: &Pacer, rule: &Rule, ranking: &Ranking) -> Self {
        Self {
            pacer: pacer.clone(),
            rule: rule.clone(),
            cursor: Some(first_cursor(ranking, pacer.short_turn().is_some())),
        }
    }

    /// Gives `read` a query for the leaves and addresses of the next share's doomed rows. `None` at the end.
    pub async fn next<T, Work: Future<Output = Result<T>>>(
        &mut self,
        read: impl Fn(Arc<Tx>, Sql) -> Work,
    ) -> Result<Option<T>> {
        let first_try = Instant::now();
        while let (Some(cursor), Some(ranking)) = (&mut self.cursor, &self.rule.ranking) {
            let read_share = async {
                let mut tx = begin_read_only(self.pacer.database()).await?;
                tx.allow(LONGEST_STATEMENT);
                tx.queue(sql!("SET LOCAL statement_timeout = {bound}", bound = LONGEST_STATEMENT.as_millis()));
                let tx = Arc::new(tx);
                self.rule.rewrites.watch(&tx).await?;
                let share = next_share(&tx, &self.rule, ranking, cursor).await?;
                let found = read(Arc::clone(&tx), statements::doomed(&self.rule, ranking, &share)).await?;
                self.rule.rewrites.verify(&tx).await.map(|()| (found, share.through))
            };
            match self.pacer.own_turn().await.run(read_share).await {
                Ok((found, through)) => {
                    self.cursor = through.map(|last| GroupCursor { after: Some(last), stride: cursor.stride });
                    return Ok(Some(found));
                }
                Err(error) if error.is(Fault::TooSlow) && shorten(&mut cursor.stride, FEWEST_RANKED) => {}
                Err(error) if error.is(Fault::Conflict) && first_try.elapsed() < LONGEST_STATEMENT => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}
