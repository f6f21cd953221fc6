//! Finds a job's rows and stages them: by index where they are few, page by page where they are many.

use std::time::{Duration, Instant};

use super::verdict::is_dense;
use super::{Engine, keys};
use crate::error::Result;
use crate::pg::catalog::{self, Leaf};
use crate::pg::{Keys, Literal, Tx, sql, with_keys};
use crate::plan::Rule;
use crate::sql::crawl;
use crate::store::jobs::Job;
use crate::store::progress::{Cursor, Pass};

const USUAL: Duration = Duration::from_secs(3);
/// For the one statement that ends a link's job, which cannot be cut into slices.
pub const LONGEST: Duration = Duration::from_secs(15);
const MOST_BY_INDEX: i64 = 100_000;
const SAMPLED_KEYS: usize = 500;
/// A table of no more pages than this is read in one statement.
pub const FIRST_STRIDE: i64 = 2048;
const LONGEST_STRIDE: i64 = 16_384;
/// With many keys and a LIMIT, the planner would gamble on a sequential scan.
pub const PREFER_INDEX: &str = "SET LOCAL enable_seqscan = off";

pub struct Scanned {
    pub staged: i64,
    pub more: bool,
}

pub async fn step(engine: &Engine, tx: &Tx, rule: &Rule, job: &Job, pass: &mut Pass, keys: &Keys) -> Result<Scanned> {
    let mut keys = keys::fitting(tx, &rule.key, keys).await?.keys.into_owned();
    if job.progress.revived {
        keys = engine.absent(tx, rule, &keys).await?;
    }
    let leaves = catalog::leaves(tx, &rule.table).await?;
    pass.table_pages = leaves.iter().map(|leaf| leaf.pages).sum();
    let is_last_check = pass.settled && job.settle_from.is_some() && !pass.manner.by_pages;
    tx.run(sql!("SET LOCAL statement_timeout = {ms}", ms = if is_last_check { LONGEST } else { USUAL }.as_millis()))
        .await?;
    if !pass.manner.by_pages && !is_last_check && pass.table_pages > FIRST_STRIDE {
        let is_first_pass = job.progress.passes == 0 && job.rows_done == 0;
        pass.manner.by_pages = !rule.indexed || (is_first_pass && are_many(tx, rule, &keys, pass.table_pages).await?);
    }
    if pass.manner.by_pages {
        return by_pages(tx, rule, job, pass, &leaves, &keys.literals(), engine.config.batch_time * 2).await;
    }
    if rule.indexed {
        tx.run(PREFER_INDEX).await?;
    }
    let limit = most_by_index(rule);
    let staged = tx.value(crawl::whole(rule, limit), &with_keys(&[&job.id], &keys.literals())).await?;
    tx.run("SET LOCAL enable_seqscan TO DEFAULT").await?;
    pass.partial = staged >= limit;
    Ok(Scanned { staged, more: false })
}

/// Makes the next step smaller after one ran out of time, if it can be.
pub fn ease(pass: &mut Pass) -> bool {
    if !pass.manner.by_pages {
        (pass.manner.by_pages, pass.too_slow) = (true, true);
        return true;
    }
    let Some(cursor) = pass.cursor.as_mut().filter(|cursor| cursor.stride > 1) else { return false };
    cursor.stride = (cursor.stride / 8).max(1);
    true
}

/// Cutting one array into very many batches costs more than crawling again.
pub fn most_by_index(rule: &Rule) -> i64 {
    (rule.batch_size * 5000).min(MOST_BY_INDEX)
}

/// Counts rows for a sample of the keys. Statistics would not know about one huge parent.
async fn are_many(tx: &Tx, rule: &Rule, keys: &Keys, pages: i64) -> Result<bool> {
    let rows = keys.rows();
    let spacing = rows.iter().len().div_ceil(SAMPLED_KEYS).max(1);
    let sample = Keys::from_rows(keys.width(), rows.iter().step_by(spacing));
    let limit = (most_by_index(rule).max(pages / 4) / spacing as i64 + 1).min(MOST_BY_INDEX);
    // A bitmap scan would read all its index entries before the LIMIT could stop it.
    tx.run("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off").await?;
    let found: i64 = tx.value(crawl::count(rule, limit), &with_keys(&[], &sample.literals())).await?;
    tx.run("SET LOCAL enable_seqscan TO DEFAULT; SET LOCAL enable_bitmapscan TO DEFAULT").await?;
    Ok(found == limit && is_dense(found * spacing as i64, pages))
}

/// Reads from the cursor on, across small leaves, until a stride's worth of pages is spent.
async fn by_pages(
    tx: &Tx,
    rule: &Rule,
    job: &Job,
    pass: &mut Pass,
    leaves: &[Leaf],
    keys: &[Literal],
    target: Duration,
) -> Result<Scanned> {
    let files = leaves.iter().map(|leaf| (leaf.oid, leaf.filenode)).collect();
    let cursor = pass.cursor.get_or_insert(Cursor { leaf: 0, page: 0, stride: FIRST_STRIDE, files });
    let (started, mut staged, mut budget) = (Instant::now(), 0, cursor.stride);
    // The cursor moves only on success, since a failure undoes all that this step staged.
    let (mut at_leaf, mut at_page) = (cursor.leaf, cursor.page);
    let mut more = false;
    for leaf in leaves.iter().filter(|leaf| leaf.oid >= cursor.leaf) {
        let start = if leaf.oid == cursor.leaf { cursor.page } else { 0 };
        if start < leaf.pages && budget > 0 && (budget == cursor.stride || started.elapsed() < target) {
            let range = start..leaf.pages.min(start + budget);
            staged += tx.value::<i64>(crawl::slice(rule, leaf, &range), &with_keys(&[&job.id], keys)).await?;
            budget -= range.end - start;
            (at_leaf, at_page) = (leaf.oid, range.end);
        }
        more = leaf.pages > if leaf.oid == at_leaf { at_page } else { start };
        if more {
            break;
        }
    }
    (cursor.leaf, cursor.page) = (at_leaf, at_page);
    // Not below the first stride: a statement's fixed cost would otherwise shrink it to nothing.
    let ratio = (target.as_secs_f64() / started.elapsed().as_secs_f64()).min(2.0);
    cursor.stride = ((cursor.stride as f64 * ratio) as i64).clamp(cursor.stride.min(FIRST_STRIDE), LONGEST_STRIDE);
    Ok(Scanned { staged, more })
}

/// Whether `VACUUM FULL` or the like has moved rows behind the page cursor since the pass began.
pub async fn was_rewritten(tx: &Tx, pass: &Pass) -> Result<bool> {
    let Some(cursor) = &pass.cursor else { return Ok(false) };
    let (leaves, filenodes): (Vec<i64>, Vec<i64>) = cursor.files.iter().copied().unzip();
    let statement = "SELECT EXISTS (SELECT FROM unnest($1, $2) f (leaf, filenode) \
                     WHERE pg_relation_filenode(leaf::oid)::int8 <> filenode)";
    tx.value(statement, &[&leaves, &filenodes]).await
}
