//! Reads a link's children page by page, and asks the parent about each key it has not just seen.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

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
    engine: &'a Engine,
    rule: &'a Rule,
    pub walk: Walk<'a>,
    /// Digests of keys whose parents were there. One that goes later is the trigger's to catch.
    present: Mutex<HashSet<u128>>,
    hashers: [RandomState; 2],
}

impl<'a> Search<'a> {
    pub async fn new(engine: &'a Engine, rule: &'a Rule) -> Result<Self> {
        let walk = Walk::new(engine.databases.get(&rule.database)?, &rule.table).await?.at_most(MOST_PAGES);
        Ok(Self { engine, rule, walk, present: Mutex::default(), hashers: Default::default() })
    }

    pub async fn next(&mut self) -> Result<Option<Found>> {
        let Self { engine, rule, walk, present, hashers } = self;
        let (engine, rule, present, hashers) = (*engine, *rule, &*present, &*hashers);
        walk.next(|slice: Slice| async move {
            let keys = Keys(slice.tx.value(crawl::keys_on_pages(rule, &slice.leaf, &slice.range), &[]).await?);
            let rows = keys.rows();
            let unknown: Vec<&[&str]> = {
                let present = present.lock();
                rows.iter().filter(|row| !present.contains(&digest(hashers, row))).collect()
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
        })
        .await
    }
}

/// A short key is its own digest, which is both exact and quick.
fn digest(hashers: &[RandomState; 2], key: &[&str]) -> u128 {
    match key {
        [short] if short.len() < 16 => short.bytes().fold(0, |digest, byte| digest << 8 | u128::from(byte)),
        _ => u128::from(hashers[0].hash_one(key) | 1 << 63) << 64 | u128::from(hashers[1].hash_one(key)),
    }
}
