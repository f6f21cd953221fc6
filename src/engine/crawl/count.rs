//! Counts what a guarded pass has staged, before any of it goes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::engine::cascade::{Census, Listing, Order};
use crate::engine::guard::Limits;
use crate::engine::{Engine, scan};
use crate::error::Result;
use crate::job::State;
use crate::job::progress::Count;
use crate::job::tally::all_rows;
use crate::pg::catalog::{self, Leaf};
use crate::pg::keys::SAMPLED_KEYS;
use crate::pg::{Address, Database, Keys, Sql, Tx, inventory, with_keys};
use crate::plan::Rule;
use crate::sql::cascade::rows_at_addresses;
use crate::sql::change::table;
use crate::store::batches::{self, Uncounted};
use crate::store::due::Due;
use crate::store::jobs::{self, Approval};

/// Once the limit is passed, counting on only makes the report more exact.
const PATIENCE_PAST_LIMIT: Duration = Duration::from_secs(2);
/// While the crawl goes on, so many batches are worth holding against the limit.
const MANY_BATCHES: usize = 100;

pub struct Counted {
    pub count: Count,
    pub limits: Limits,
    /// Why some rows could not be counted.
    pub failure: Option<String>,
}

struct Counter<'a> {
    engine: &'a Engine,
    database: &'a Database,
    rule: &'a Rule,
    job: i64,
    batches: &'a [Uncounted],
}

/// Comes before the job is claimed, since it may take long. `None` if there is nothing to decide yet.
pub async fn of_job(engine: &Engine, database: &Database, rule: &Rule, due: &Due) -> Result<Option<Counted>> {
    let tx = database.begin().await?;
    let (Some(row), batches) = (jobs::peek(&tx, due.id).await?, batches::uncounted(&tx, due.id).await?) else {
        return Ok(None);
    };
    drop(tx);
    let has_all = matches!(row.job.state, State::Deleting(_));
    match row.approval() {
        Approval::Rows(approved) if has_all || batches.len() >= MANY_BATCHES => {
            staged(engine, &rule.as_of(row.newest).without_ranking(), due.id, &batches, has_all, approved).await
        }
        _ => Ok(None),
    }
}

/// Without `in_full`, only the rule's own rows are counted. It takes no lock, and each statement is bounded.
async fn staged(
    engine: &Engine,
    rule: &Rule,
    job: i64,
    batches: &[Uncounted],
    in_full: bool,
    approved: i64,
) -> Result<Option<Counted>> {
    let Some(guard) = rule.guard() else { return Ok(None) };
    let counter = Counter { engine, database: &engine.database_of(rule)?, rule, job, batches };
    let mut count = Count { is_exact: in_full, ..Count::default() };
    let mut outcome = counter.count_own(&mut count).await;
    let limits = Limits::read(engine, rule, guard, count.own_rows, approved).await?;
    if outcome.is_ok() && in_full && (guard.max_rows.is_some() || approved > 0 || limits.passed_by(&count).is_some()) {
        outcome = counter.count_below(&mut count, &limits).await;
    }
    let failure = match outcome {
        Err(error) if error.ends_transaction() => return Err(error),
        outcome => outcome.err().map(|error| error.to_string()),
    };
    count.is_exact &= failure.is_none();
    if failure.is_some() || limits.passed_by(&count).is_some() {
        count.sample = counter.sample().await.unwrap_or_default();
    }
    Ok(Some(Counted { count, limits, failure }))
}

impl Counter<'_> {
    async fn count_own(&self, count: &mut Count) -> Result<()> {
        for batch in self.batches {
            count.own_rows += if batch.is_partition {
                self.partition_rows(batch.leaf).await?
            } else if self.rule.holds.covers(&self.rule.table) {
                self.list(batch, &[]).await?.rows.len() as i64
            } else {
                batch.size
            };
            count.rows = count.own_rows;
        }
        Ok(())
    }

    async fn partition_rows(&self, oid: i64) -> Result<i64> {
        let tx = self.database.begin().await?;
        tx.value(table::count(&inventory::name_of(&tx, oid).await?), &[]).await
    }

    async fn count_below(&self, count: &mut Count, limits: &Limits) -> Result<()> {
        let Some(cascade) = &self.rule.cascade else { return Ok(()) };
        let mut census = Census::new(cascade);
        let outputs = census.outputs[0].clone();
        let started = Instant::now();
        for (batch, position) in self.batches.iter().zip(1..) {
            census.add_roots(&self.list(batch, &outputs).await?.rows);
            let order = if position == self.batches.len() { Order::TopFirst } else { Order::OnlyFull };
            while census.step(&self.engine.databases, order).await?.is_some() {
                if started.elapsed() < PATIENCE_PAST_LIMIT {
                    continue;
                }
                count.rows = count.rows.max(all_rows(&census.tables()));
                if limits.passed_by(count).is_some() {
                    count.is_exact = false;
                    return Ok(());
                }
            }
        }
        count.rows = count.rows.max(all_rows(&census.tables()));
        Ok(())
    }

    /// Those of the batch's rows that are still where they were.
    async fn list(&self, batch: &Uncounted, outputs: &[Sql]) -> Result<Listing> {
        let list = |tx: Arc<Tx>| async move {
            let leaf: Option<Leaf> = catalog::lock_leaf(&tx, &self.rule.table, batch.leaf).await?;
            let (addresses, keys) = batches::contents(&tx, self.job, batch.id).await?;
            match leaf.filter(|_| !addresses.is_empty()) {
                Some(leaf) => {
                    let statement = rows_at_addresses(self.rule, &leaf, outputs);
                    let keys = keys.literals();
                    let params = with_keys(&[&addresses], &keys);
                    let listing = scan::testing_many(&tx, self.rule, Listing::read(&tx, statement, &params)).await?;
                    self.without_protected(&tx, leaf.oid, &addresses, listing).await
                }
                None => Ok(Listing::default()),
            }
        };
        self.database.reading(list).await
    }

    async fn without_protected(&self, tx: &Tx, leaf: i64, among: &[Address], mut listing: Listing) -> Result<Listing> {
        let found = scan::holds::protected_at(tx, &self.rule.holds, &self.rule.table, leaf, among).await?;
        let protected: foldhash::HashSet<Address> = found.into_iter().flat_map(|(_, addresses)| addresses).collect();
        listing.rows.retain(|row| !protected.contains(&row.address));
        Ok(listing)
    }

    async fn sample(&self) -> Result<Vec<String>> {
        let Some(first) = self.batches.first() else { return Ok(Vec::new()) };
        let table = &self.rule.table;
        if first.is_partition {
            let partitions = self.batches.iter().filter_map(|batch| table.member(batch.leaf));
            return Ok(partitions.take(SAMPLED_KEYS).map(|partition| partition.label()).collect());
        }
        let columns: Vec<Sql> = match self.rule.link() {
            Some(_) => self.rule.key.iter().map(|column| column.sql()).collect(),
            None => table.identity().unwrap_or_default().iter().map(|column| column.sql()).collect(),
        };
        let rows = self.list(first, &columns).await?.rows;
        let keys = Keys::from_rows(columns.len(), rows.iter().map(|row| &*row.cells));
        Ok(Keys::distinct(keys.width(), keys.rows().iter()).spelled(SAMPLED_KEYS))
    }
}
