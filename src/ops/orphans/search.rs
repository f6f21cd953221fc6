//! Reads a link's children page by page, and asks the parent about each key it has not just seen.

use std::hash::{BuildHasher, RandomState};

use foldhash::HashSet;
use parking_lot::Mutex;

use crate::engine::Engine;
use crate::error::Result;
use crate::ops::pages::{Slice, Walk};
use crate::pg::Keys;
use crate::plan::Rule;
use crate::sql::crawl;

/// Keeps the cache, and so the process, at a fixed size.
const MOST_REMEMBERED: usize = 450_000;
/// Every key of a slice passes through memory.
const MOST_PAGES: i64 = 1024;

pub struct Found {
    pub children: i64,
    pub orphans: i64,
    pub missing: Keys,
}

pub struct Search<'a> {
    /// Two halves of the table, so that the server reads one while this process works on the other.
    walks: [Walk<'a>; 2],
    judge: Judge<'a>,
}

struct Judge<'a> {
    engine: &'a Engine,
    rule: &'a Rule,
    /// Digests of keys whose parents were there. One that goes later is the trigger's to catch.
    present: Mutex<HashSet<u128>>,
    hashers: [RandomState; 2],
}

impl<'a> Search<'a> {
    pub async fn new(engine: &'a Engine, rule: &'a Rule) -> Result<Self> {
        let mut walk = Walk::new(engine.databases.get(&rule.database)?, &rule.table).await?.at_most(MOST_PAGES);
        let later = walk.split_off();
        Ok(Self {
            walks: [walk, later],
            judge: Judge { engine, rule, present: Mutex::default(), hashers: Default::default() },
        })
    }

    /// The pages read so far, and all pages.
    pub fn progress(&self) -> (i64, i64) {
        (self.walks.iter().map(|walk| walk.pages_read).sum(), self.walks.iter().map(|walk| walk.pages).sum())
    }

    /// Empty at the end.
    pub async fn next(&mut self) -> Result<Vec<Found>> {
        let judge = &self.judge;
        let slices = self.walks.iter_mut().map(|walk| walk.next(move |slice| judge.read(slice)));
        Ok(futures_util::future::try_join_all(slices).await?.into_iter().flatten().collect())
    }
}

impl Judge<'_> {
    async fn read(&self, slice: Slice) -> Result<Found> {
        let Self { engine, rule, present, hashers } = self;
        let keys = Keys(slice.tx.value(crawl::keys_on_pages(rule, &slice.leaf, &slice.range), &[]).await?);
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
        Ok(Found { children: rows.iter().len() as i64, orphans, missing: Keys::from_rows(rule.key.len(), missing) })
    }
}

/// A short key is its own digest, which is both exact and quick.
fn digest(hashers: &[RandomState; 2], key: &[&str]) -> u128 {
    match key {
        [short] if short.len() < 16 => short.bytes().fold(0, |digest, byte| digest << 8 | u128::from(byte)),
        _ => u128::from(hashers[0].hash_one(key) | 1 << 63) << 64 | u128::from(hashers[1].hash_one(key)),
    }
}
