//! Reads a table in bounded slices, each in a transaction of its own that changes nothing.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::step_size::{Strides, shorten};
use super::{FIXED_COST_FACTOR, moves};
use crate::engine::Pacer;
use crate::error::{Fault, Result};
use crate::job::progress::PageCursor;
use crate::job::verdict::Moved;
use crate::pg::catalog::{self, Leaf};
use crate::pg::{Bounds, Tx};
use crate::plan::Rule;
use crate::sql::written_since;

const STRIDES: Strides = Strides { first: 1024, longest: 8192, target: Duration::from_millis(250), growth: 2.0 };
const ONE_SNAPSHOT: Bounds = Bounds { one_snapshot: true, ..Bounds::USUAL };
/// A table that is locked is tried again for about this long.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

pub struct Slice {
    pub tx: Arc<Tx>,
    /// Whose rows to read there.
    pub rule: Arc<Rule>,
    pub leaf: Leaf,
    pub range: Range<i64>,
}

impl Slice {
    /// A tree's roots are never tested again, so a slice must not have misread a table of the condition's.
    async fn verified<T, F: Future<Output = Result<T>>>(self, read: impl Fn(Self) -> F) -> Result<T> {
        let (tx, rule) = (Arc::clone(&self.tx), Arc::clone(&self.rule));
        let value = read(self).await?;
        if rule.has_queries() {
            rule.rewrites.verify(&tx).await?;
        }
        Ok(value)
    }
}

#[derive(Clone)]
pub struct Walk {
    pacer: Pacer,
    rule: Arc<Rule>,
    leaves: Vec<Leaf>,
    cursor: PageCursor,
    strides: Strides,
    /// The transaction of all slices, if they share one.
    snapshot: Option<Arc<Tx>>,
}

impl Walk {
    pub async fn new(pacer: &Pacer, rule: &Rule) -> Result<Self> {
        let strides = STRIDES.times(if rule.has_fixed_cost { FIXED_COST_FACTOR } else { 1 });
        let start = |tx: Arc<Tx>| async move {
            let leaves = catalog::leaves(&tx, &rule.table).await?;
            let mut cursor = PageCursor::at_start(&leaves, strides);
            moves::begin_span(&tx, &mut cursor).await.map(|()| (leaves, cursor))
        };
        let (leaves, cursor) = pacer.database().reading(start).await?;
        let rule = Arc::new(rule.clone());
        Ok(Self { pacer: pacer.clone(), rule, leaves, cursor, strides, snapshot: None })
    }

    pub fn pages(&self) -> i64 {
        self.leaves.iter().map(|leaf| leaf.pages).sum()
    }

    /// No slice gets more than so many pages.
    pub fn limit_slices(&mut self, pages: i64) {
        self.strides = Strides { first: STRIDES.first.min(pages), longest: pages, ..STRIDES };
        self.cursor.stride = self.cursor.stride.min(pages);
    }

    /// Two walks that can be read side by side. Call it before reading any slice.
    pub fn halves(&self) -> [Self; 2] {
        let mut earlier = self.clone();
        let mut later = self.clone();
        let mut pages_left = self.pages() / 2;
        for leaf in &mut earlier.leaves {
            leaf.pages = leaf.pages.min(pages_left);
            pages_left -= leaf.pages;
            if leaf.pages > 0 {
                later.cursor.move_past(leaf, &(0..leaf.pages));
            }
        }
        [earlier, later]
    }

    /// What `read` makes of the next slice, or `None` at the end. A slice that is too slow is cut down.
    pub async fn next<T, F: Future<Output = Result<T>>>(&mut self, read: impl Fn(Slice) -> F) -> Result<Option<T>> {
        let first_try = Instant::now();
        while self.cursor.has_more(&self.leaves) {
            // A rest within a snapshot would hold back vacuum and DDL, which does more harm than the reading.
            let turn = if self.snapshot.is_some() { self.pacer.turn_on_credit() } else { self.pacer.own_turn().await };
            let started = Instant::now();
            let tx = match &self.snapshot {
                Some(tx) => Arc::clone(tx),
                None => {
                    let tx = Arc::new(self.pacer.database().begin_with(ONE_SNAPSHOT).await?);
                    self.rule.rewrites.watch(&tx).await.map(|()| tx)?
                }
            };
            let (rule, stride) = (Arc::clone(&self.rule), self.cursor.stride);
            let slice = self.cursor.read(&self.leaves, stride, |leaf, range| {
                Slice { tx, rule, leaf: leaf.clone(), range }.verified(&read)
            });
            let result = match &self.snapshot {
                Some(tx) => turn.run(tx.rehearse(slice)).await,
                None => turn.run(slice).await,
            };
            match result {
                Ok(value) => {
                    let turn = self.pacer.short_turn().filter(|_| !self.rule.has_fixed_cost);
                    self.cursor.stride = self.strides.within(turn).after(stride, started.elapsed());
                    return Ok(value);
                }
                Err(error) if error.is(Fault::TooSlow) && shorten(&mut self.cursor.stride, 1) => {}
                Err(error) if error.is(Fault::Locked) && first_try.elapsed() < LOCK_PATIENCE => {
                    tokio::time::sleep(STRIDES.target).await;
                }
                Err(error) if error.is(Fault::Conflict) && first_try.elapsed() < LOCK_PATIENCE => {
                    if self.snapshot.take().is_some() {
                        self.start_again().await?;
                    }
                }
                Err(error) => return Err(error),
            }
        }
        self.require_not_rewritten().await.map(|()| None)
    }

    /// In a new snapshot for all slices.
    async fn start_again(&mut self) -> Result<()> {
        let tx = self.lock_and_snapshot().await?;
        self.leaves = catalog::leaves(&tx, &self.rule.table).await?;
        self.cursor = PageCursor { span: self.cursor.span.clone(), ..PageCursor::at_start(&self.leaves, self.strides) };
        self.snapshot = Some(Arc::new(tx));
        Ok(())
    }

    /// The leaves of a wide table are too many to keep locked for the length of a snapshot.
    async fn require_not_rewritten(&self) -> Result<()> {
        match &self.snapshot {
            Some(tx) if self.rule.table.is_wide() && moves::during_walk(tx, &self.cursor).await? == Moved::Any => {
                Err(catalog::outdated(self.rule.table.label()))
            }
            _ => Ok(()),
        }
    }

    /// A second walk for the rows that may have escaped this one, if any could. No row escapes that one,
    /// because all its slices share one snapshot. It is quick, since it tests only rows written meanwhile.
    pub async fn of_moved_rows(&self) -> Result<Option<Self>> {
        if self.snapshot.is_some() {
            return Ok(None);
        }
        let tx = self.lock_and_snapshot().await?;
        let leaves = catalog::leaves(&tx, &self.rule.table).await?;
        let rule = match moves::during_walk(&tx, &self.cursor).await? {
            Moved::None => return Ok(None),
            Moved::Since(xid) => Arc::new(self.rule.narrowed(written_since(xid))),
            Moved::Any => Arc::clone(&self.rule),
        };
        let cursor = PageCursor { span: self.cursor.span.clone(), ..PageCursor::at_start(&leaves, self.strides) };
        Ok(Some(Self { rule, leaves, cursor, snapshot: Some(Arc::new(tx)), ..self.clone() }))
    }

    /// In that order, because a table that is rewritten after a snapshot can look empty to it.
    async fn lock_and_snapshot(&self) -> Result<Tx> {
        let first_try = Instant::now();
        loop {
            let tx = self.pacer.database().begin_with(ONE_SNAPSHOT).await?;
            match tx.run(catalog::lock_with_partitions(&self.rule.table)).await {
                Err(error) if error.is(Fault::Locked) && first_try.elapsed() < LOCK_PATIENCE => drop(tx),
                Err(error) => return Err(error),
                Ok(()) => return self.rule.rewrites.watch(&tx).await.map(|()| tx),
            }
            tokio::time::sleep(STRIDES.target).await;
        }
    }
}
