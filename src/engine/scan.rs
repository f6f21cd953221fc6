//! Finds a job's rows and stages them: by index where that reads fewer pages, and page by page where it does not.

mod pages;

use std::borrow::Cow;
use std::time::{Duration, Instant};

pub use pages::was_rewritten;

use super::verdict::is_dense;
use super::{Engine, keys};
use crate::error::Result;
use crate::pg::{Keys, Tx, catalog, sql, with_keys};
use crate::plan::{Fit, Rule};
use crate::sql::crawl;
use crate::store::jobs::Job;
use crate::store::pools;
use crate::store::progress::{KeyCursor, Pass};

const USUAL: Duration = Duration::from_secs(3);
/// For the one statement that ends a link's job, which cannot be cut into slices.
pub const LONGEST: Duration = Duration::from_secs(15);
const MOST_BY_INDEX: i64 = 100_000;
/// Runs of neighbouring keys, because their children may share pages.
const SAMPLED_RUNS: usize = 10;
const KEYS_PER_RUN: usize = 50;
const FIRST_KEYS: usize = 2000;
/// A table of no more pages than this is read in one statement.
pub const FIRST_STRIDE: i64 = 2048;
/// With many keys and a LIMIT, the planner would gamble on a sequential scan.
pub const PREFER_INDEX: &str = "SET LOCAL enable_seqscan = off";

pub struct Scanned {
    pub staged: i64,
    pub more: bool,
}

pub async fn step(engine: &Engine, tx: &Tx, rule: &Rule, job: &Job, pass: &mut Pass, keys: &Keys) -> Result<Scanned> {
    let keys = match job.progress.stale_keys {
        true => Cow::Owned(keys::refitting(tx, &rule.key, keys).await?),
        false => keys::fitting(tx, &rule.key, keys).await?.keys,
    };
    let leaves = catalog::leaves(tx, &rule.table).await?;
    pass.table_pages = leaves.iter().map(|leaf| leaf.pages).sum();
    let is_first_pass = job.progress.passes == 0 && job.rows_done == 0 && job.strikes == 0;
    let may_be_last = !rule.key.is_empty() && pass.settled && !is_first_pass && !pass.manner.by_pages;
    tx.run(sql!("SET LOCAL statement_timeout = {ms}", ms = if may_be_last { LONGEST } else { USUAL }.as_millis()))
        .await?;
    if !pass.manner.by_pages && pass.key_cursor.is_none() && !may_be_last && pass.table_pages > FIRST_STRIDE {
        let (followers, their_keys) = if is_first_pass && can_pool(rule) && !job.progress.stale_keys {
            pools::candidates(tx, rule, job.id).await?
        } else {
            Default::default()
        };
        pass.manner.by_pages =
            !rule.indexed || (is_first_pass && are_everywhere(tx, rule, &keys, their_keys, pass.table_pages).await?);
        if pass.manner.by_pages && !followers.is_empty() {
            pools::form(tx, job.id, &followers).await?;
            // The pool is committed before any page is read, so that a slow slice cannot undo it.
            pass.leads = true;
            return Ok(Scanned { staged: 0, more: true });
        }
        if !pass.manner.by_pages && is_first_pass && keys.count() > FIRST_KEYS {
            pass.key_cursor = Some(KeyCursor { done: 0, stride: FIRST_KEYS });
        }
    }
    let target = engine.config.batch_time * 2;
    if pass.leads {
        return pages::step(tx, rule, job, pass, &leaves, &[], target).await;
    }
    let share = pass
        .key_cursor
        .map(|cursor| Keys::from_rows(keys.width(), keys.rows().iter().skip(cursor.done).take(cursor.stride)));
    let wanted = share.as_ref().unwrap_or(&keys);
    let wanted =
        if job.progress.revived { engine.absent(tx, rule, wanted).await?.literals() } else { wanted.literals() };
    let started = Instant::now();
    if pass.manner.by_pages {
        return pages::step(tx, rule, job, pass, &leaves, &wanted, target).await;
    }
    if rule.indexed {
        tx.run(PREFER_INDEX).await?;
    }
    if (job.rows_done > MOST_BY_INDEX || job.progress.pooled) && job.strikes == 0 && !rule.key.is_empty() {
        // The index still points at every dead row. A bitmap visits each of their pages once.
        tx.run("SET LOCAL enable_indexscan = off").await?;
    }
    let limit = most_by_index(rule);
    let staged = tx.value(crawl::whole(rule, limit), &with_keys(&[&job.id], &wanted)).await?;
    tx.run("SET LOCAL enable_seqscan TO DEFAULT; SET LOCAL enable_indexscan TO DEFAULT").await?;
    pass.partial |= staged >= limit;
    let Some(cursor) = &mut pass.key_cursor else { return Ok(Scanned { staged, more: false }) };
    cursor.done += cursor.stride;
    let ratio =
        (target.as_secs_f64() / started.elapsed().as_secs_f64()).min(0.7 * limit as f64 / staged as f64).min(4.0);
    cursor.stride = ((cursor.stride as f64 * ratio) as usize).max(cursor.stride.min(KEYS_PER_RUN));
    Ok(Scanned { staged, more: cursor.done < keys.count() })
}

/// Makes the next step smaller after one ran out of time, if it can be.
pub fn ease(pass: &mut Pass) -> bool {
    if let Some(cursor) = pass.key_cursor.as_mut().filter(|cursor| cursor.stride > 1) {
        cursor.stride = cursor.stride.div_ceil(8);
    } else if !pass.manner.by_pages {
        (pass.manner.by_pages, pass.too_slow, pass.key_cursor) = (true, true, None);
    } else if let Some(cursor) = pass.cursor.as_mut().filter(|cursor| cursor.stride > 1) {
        cursor.stride = (cursor.stride / 8).max(1);
    } else {
        return false;
    }
    true
}

/// Cutting one array into very many batches costs more than crawling again.
pub fn most_by_index(rule: &Rule) -> i64 {
    (rule.batch_size * 5000).min(MOST_BY_INDEX)
}

/// A pool's keys stay on the server, so none may need respelling.
fn can_pool(rule: &Rule) -> bool {
    rule.link().is_some() && matches!(rule.key.as_slice(), [only] if only.fit == Fit::Always && !only.padded)
}

/// Whether an index would lead to about as many pages as the table has, for these keys and so many
/// `others` like them, judged by a sample. Statistics would not know about one huge parent.
async fn are_everywhere(tx: &Tx, rule: &Rule, keys: &Keys, others: i64, pages: i64) -> Result<bool> {
    let rows = keys.rows();
    let period = (rows.iter().len() / SAMPLED_RUNS).max(KEYS_PER_RUN);
    let sample = rows.iter().enumerate().filter(|(position, _)| position % period < KEYS_PER_RUN);
    let sample = Keys::from_rows(keys.width(), sample.map(|(_, key)| key));
    let scale = (period / KEYS_PER_RUN) as i64 + others / (SAMPLED_RUNS * KEYS_PER_RUN) as i64;
    let limit = (most_by_index(rule).max(pages / 4) / scale).clamp(most_by_index(rule) / 5, MOST_BY_INDEX);
    // A bitmap scan would read all its index entries before the LIMIT could stop it.
    tx.run("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off").await?;
    let (found, visited): (i64, i64) =
        tx.one(crawl::spread(rule, limit, scale > 1), &with_keys(&[], &sample.literals())).await?;
    tx.run("SET LOCAL enable_seqscan TO DEFAULT; SET LOCAL enable_bitmapscan TO DEFAULT").await?;
    Ok(if found == limit { is_dense(found * scale, pages) } else { visited * scale * 2 >= pages })
}
