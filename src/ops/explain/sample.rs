//! Real addresses and keys to plan with, since a plan depends on its parameters.

use std::ops::Range;

use crate::engine::scan::FIRST_STRIDE;
use crate::error::Result;
use crate::pg::catalog::Leaf;
use crate::pg::{Address, Keys, Tx};
use crate::plan::Rule;
use crate::sql::sample;

/// An analyzed batch locks these rows, and the application may want them.
const MOST_ROWS: i64 = 1000;

pub struct Sample {
    pub leaf: Leaf,
    pub pages: Range<i64>,
    pub addresses: Vec<Address>,
    pub keys: Keys,
}

impl Sample {
    /// `None` if the table has no leaf. A search that fails or runs out of time gives no rows.
    pub async fn take(tx: &Tx, rule: &Rule, leaves: &[Leaf]) -> Result<Option<Self>> {
        let found = tx.attempt(tx.first::<(i64, Address)>(sample::any_row(rule), &[])).await?.ok().flatten();
        let at_row = found.and_then(|(oid, at)| Some((leaves.iter().find(|leaf| leaf.oid == oid)?, at.page.into())));
        let largest = leaves.iter().max_by_key(|leaf| leaf.pages).map(|leaf| (leaf, 0));
        let Some((leaf, start)) = at_row.or(largest) else { return Ok(None) };
        let pages = start..leaf.pages.min(start + FIRST_STRIDE).max(start + 1);
        let statement = sample::rows(rule, leaf, &pages, rule.batch_size.min(MOST_ROWS));
        let (addresses, keys) = tx.attempt(tx.one(statement, &[])).await?.unwrap_or_default();
        let keys = Keys::distinct(rule.key.len(), Keys(keys).rows().iter());
        Ok(Some(Self { leaf: leaf.clone(), pages, addresses, keys }))
    }
}
