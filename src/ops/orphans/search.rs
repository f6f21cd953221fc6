//! Reads a link's children page by page, and asks the parent about each key it has not just seen.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use foldhash::HashSet;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use parking_lot::Mutex;

use crate::engine::Engine;
use crate::engine::scan::{Slice, Walk};
use crate::error::Result;
use crate::pg::Keys;
use crate::plan::Rule;
use crate::sql::crawl;

/// Keeps the cache, and so the process, at a fixed size.
const MOST_REMEMBERED: usize = 450_000;
/// Every key of a slice passes through memory.
const MOST_PAGES: i64 = 1024;

pub struct Found {
    pub pages: i64,
    pub children: i64,
    pub orphans: i64,
    pub missing: Keys,
}

pub struct Search<'a> {
    walk: Walk,
    judge: Arc<Judge<'a>>,
    slices: SelectAll<BoxStream<'a, Result<Found>>>,
}

struct Judge<'a> {
    engine: &'a Engine,
    rule: &'a Rule,
    /// Digests of keys whose parents were there. One that goes later is the trigger's to catch.
    present: Mutex<HashSet<u128>>,
    hashers: [RandomState; 2],
}

impl<'a> Search<'a> {
    /// Reads two halves of the table at once, so that the server is on one while this process is on the other.
    pub async fn new(engine: &'a Engine, rule: &'a Rule) -> Result<Self> {
        let mut walk = Walk::new(&engine.pacer(&engine.database_of(rule)?), rule).await?;
        walk.limit_slices(MOST_PAGES);
        let judge = Arc::new(Judge { engine, rule, present: Mutex::default(), hashers: Default::default() });
        let mut search = Self { walk, judge, slices: SelectAll::new() };
        search.walk.halves().into_iter().for_each(|half| search.read(half));
        Ok(search)
    }

    pub fn pages(&self) -> i64 {
        self.walk.pages()
    }

    /// At the end of the table: goes on with the rows that may have escaped by moving, and returns whether any can have.
    pub async fn turn_to_moved_rows(&mut self) -> Result<bool> {
        let Some(moved) = self.walk.of_moved_rows().await? else { return Ok(false) };
        self.read(moved);
        Ok(true)
    }

    fn read(&mut self, walk: Walk) {
        self.slices.push(stream::try_unfold((walk, Arc::clone(&self.judge)), advance).boxed());
    }

    pub async fn next(&mut self) -> Result<Option<Found>> {
        self.slices.next().await.transpose()
    }
}

type Half<'a> = (Walk, Arc<Judge<'a>>);

async fn advance((mut walk, judge): Half<'_>) -> Result<Option<(Found, Half<'_>)>> {
    let found = walk.next(|slice| judge.read(slice)).await?;
    Ok(found.map(|found| (found, (walk, judge))))
}

impl Judge<'_> {
    async fn read(&self, slice: Slice) -> Result<Found> {
        let Self { engine, rule, present, hashers } = self;
        let keys = Keys(slice.tx.value(crawl::keys_on_pages(&slice.rule, &slice.leaf, &slice.range), &[]).await?);
        let rows = keys.rows();
        let digests: Vec<u128> = rows.iter().map(|row| digest(hashers, row)).collect();
        let unknown: Vec<&[&str]> = {
            let present = present.lock();
            rows.iter().zip(&digests).filter(|(_, digest)| !present.contains(digest)).map(|(row, _)| row).collect()
        };
        let asked = Keys::distinct(rule.key.len(), unknown.iter().copied());
        let found =
            if unknown.is_empty() { Default::default() } else { engine.present(&slice.tx, rule, &asked).await? };
        let (asked, mut missing, mut present) = (asked.rows(), Vec::new(), present.lock());
        for (position, row) in asked.iter().enumerate() {
            if !found.contains(&position) {
                missing.push(row);
            } else if present.len() < MOST_REMEMBERED {
                present.insert(digest(hashers, row));
            }
        }
        let is_missing: HashSet<&[&str]> = missing.iter().copied().collect();
        let orphans = unknown.iter().filter(|&row| is_missing.contains(row)).count() as i64;
        let pages = slice.range.end - slice.range.start;
        Ok(Found {
            pages,
            children: rows.iter().len() as i64,
            orphans,
            missing: Keys::from_rows(rule.key.len(), missing),
        })
    }
}

/// A short key is its own digest, which is both exact and quick.
fn digest(hashers: &[RandomState; 2], key: &[&str]) -> u128 {
    match key {
        [short] if short.len() < 16 => short.bytes().fold(0, |digest, byte| digest << 8 | u128::from(byte)),
        _ => u128::from(hashers[0].hash_one(key) | 1 << 63) << 64 | u128::from(hashers[1].hash_one(key)),
    }
}
