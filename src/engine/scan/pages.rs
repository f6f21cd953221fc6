//! A crawl that reads every page, behind a saved cursor.

use std::time::{Duration, Instant};

use super::{FIRST_STRIDE, Scanned};
use crate::error::Result;
use crate::pg::catalog::Leaf;
use crate::pg::{Literal, Tx, with_keys};
use crate::plan::Rule;
use crate::sql::crawl;
use crate::store::jobs::Job;
use crate::store::progress::{Cursor, Pass};

const LONGEST_STRIDE: i64 = 16_384;
/// Each statement hashes all the keys anew, so a pool's statements read this many times more pages.
const POOL_FACTOR: u32 = 6;

/// Reads from the cursor on, across small leaves, until a stride's worth of pages is spent.
pub async fn step(
    tx: &Tx,
    rule: &Rule,
    job: &Job,
    pass: &mut Pass,
    leaves: &[Leaf],
    keys: &[Literal],
    target: Duration,
) -> Result<Scanned> {
    let files = leaves.iter().map(|leaf| (leaf.oid, leaf.filenode)).collect();
    let (slice, factor): (fn(&_, &_, &_) -> _, _) =
        if pass.leads { (crawl::pooled_slice, POOL_FACTOR) } else { (crawl::slice, 1) };
    let (target, first, longest) =
        (target * factor, FIRST_STRIDE * i64::from(factor), LONGEST_STRIDE * i64::from(factor));
    let cursor = pass.cursor.get_or_insert(Cursor { leaf: 0, page: 0, stride: first, files });
    let (started, mut staged, mut budget) = (Instant::now(), 0, cursor.stride);
    // The cursor moves only on success, since a failure undoes all that this step staged.
    let (mut at_leaf, mut at_page) = (cursor.leaf, cursor.page);
    let mut more = false;
    for leaf in leaves.iter().filter(|leaf| leaf.oid >= cursor.leaf) {
        let start = if leaf.oid == cursor.leaf { cursor.page } else { 0 };
        if start < leaf.pages && budget > 0 && (budget == cursor.stride || started.elapsed() < target) {
            let range = start..leaf.pages.min(start + budget);
            staged += tx.value::<i64>(slice(rule, leaf, &range), &with_keys(&[&job.id], keys)).await?;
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
    cursor.stride = ((cursor.stride as f64 * ratio) as i64).clamp(cursor.stride.min(first), longest);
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
