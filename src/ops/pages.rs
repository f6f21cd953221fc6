//! Reads a table in bounded slices, each in a transaction of its own that changes nothing.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::error::Result;
use crate::pg::catalog::{self, Leaf, Table};
use crate::pg::{Bounds, Database, Fault, Tx};

const FIRST_STRIDE: i64 = 1024;
const LONGEST_STRIDE: i64 = 8192;
const TARGET: Duration = Duration::from_millis(250);
/// A slice that is locked is tried again for about this long.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

pub struct Slice {
    pub tx: Tx,
    pub leaf: Leaf,
    pub range: Range<i64>,
}

pub struct Walk<'a> {
    database: &'a Database,
    /// Last first.
    leaves: Vec<Leaf>,
    page: i64,
    stride: i64,
    longest_stride: i64,
    pub pages: i64,
}

impl<'a> Walk<'a> {
    pub async fn new(database: &'a Database, table: &Table) -> Result<Self> {
        let mut leaves = database.retrying(|tx| async move { catalog::leaves(&tx, table).await }).await?;
        leaves.retain(|leaf| leaf.pages > 0);
        leaves.reverse();
        Ok(Self {
            database,
            pages: leaves.iter().map(|leaf| leaf.pages).sum(),
            leaves,
            page: 0,
            stride: FIRST_STRIDE,
            longest_stride: LONGEST_STRIDE,
        })
    }

    pub fn at_most(self, pages: i64) -> Self {
        Self { stride: self.stride.min(pages), longest_stride: pages, ..self }
    }

    /// Takes the later half of the pages, to be read alongside. Call it before reading any.
    pub fn split_off(&mut self) -> Self {
        let (mut later, mut wanted) = (Self { leaves: Vec::new(), pages: self.pages / 2, ..*self }, self.pages / 2);
        self.pages -= wanted;
        for leaf in &mut self.leaves {
            let taken = wanted.min(leaf.pages);
            if taken > 0 {
                later.leaves.push(leaf.clone());
                (leaf.pages, wanted) = (leaf.pages - taken, wanted - taken);
                later.page = leaf.pages;
            }
        }
        self.leaves.retain(|leaf| leaf.pages > 0);
        later
    }

    /// What `read` makes of the next slice, or `None` at the end. A slice that is too slow is cut down.
    pub async fn next<T, F: Future<Output = Result<T>>>(&mut self, read: impl Fn(Slice) -> F) -> Result<Option<T>> {
        let first_try = Instant::now();
        while let Some(leaf) = self.leaves.last().cloned() {
            let (range, started) = (self.page..leaf.pages.min(self.page + self.stride), Instant::now());
            let tx = self.database.begin_with(Bounds { one_snapshot: true, ..Bounds::USUAL }).await?;
            match read(Slice { tx, leaf: leaf.clone(), range: range.clone() }).await {
                Ok(value) => {
                    self.page = if range.end < leaf.pages { range.end } else { self.leaves.pop().map_or(0, |_| 0) };
                    if started.elapsed() < TARGET / 2 {
                        self.stride = (self.stride * 2).min(self.longest_stride);
                    }
                    return Ok(Some(value));
                }
                Err(error) if error.is(Fault::TooSlow) && self.stride > 1 => self.stride = (self.stride / 8).max(1),
                Err(error) if error.is(Fault::Locked) && first_try.elapsed() < LOCK_PATIENCE => {
                    tokio::time::sleep(TARGET).await
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}
