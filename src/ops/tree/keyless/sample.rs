//! Tells from some of a table's rows which of its text columns hold identifiers like uuids.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::LARGE_PAGES;
use super::candidates::{Doomed, Match, Shape};
use crate::engine::{Engine, Pacer};
use crate::error::{Fault, Result};
use crate::pg::catalog::{Column, Table};
use crate::sql::sample;

const USUAL_PAGES: i64 = 256;
/// Statistics may be far behind, so the rows are limited too.
const ROWS_PER_PAGE: i64 = 100;
/// Of a key's values. A few may be written by hand, as a `system` account's is.
const LEAST_RANDOM_SHARE: f64 = 0.8;

/// By column: the share of its values that have some shape.
type Shares = BTreeMap<String, f64>;

pub struct Samples {
    pages: i64,
    /// By database, table and shape. `None` if the table was too slow to read.
    taken: Mutex<BTreeMap<(String, i64, Shape), Option<Shares>>>,
}

impl Samples {
    pub fn new(is_thorough: bool) -> Self {
        Self { pages: if is_thorough { LARGE_PAGES } else { USUAL_PAGES }, taken: Mutex::default() }
    }

    pub async fn random_keys<'a>(&self, engine: &Engine, root: &Doomed<'a>) -> Result<Vec<(&'a Column, Shape)>> {
        let (database, table) = (&root.level.database, &root.level.table);
        let mut random = Vec::new();
        for &key in &root.own_keys {
            if key.type_name == "uuid" {
                random.push((key, Shape::Uuid));
            }
            for shape in [Shape::Uuid, Shape::Token].into_iter().filter(|_| key.category == 'S') {
                if self.share(engine, database, table, 0, shape, &key.name).await? >= Some(LEAST_RANDOM_SHARE) {
                    random.push((key, shape));
                    break;
                }
            }
        }
        Ok(random)
    }

    /// Whether a text column has any value that looks like the key's.
    pub async fn may_hold(&self, engine: &Engine, table: &Table, found: &Match<'_>) -> Result<bool> {
        let Some(&(_, shape)) = found.parent.random_keys.iter().find(|(key, _)| key.name == found.key.name) else {
            return Ok(false);
        };
        let share = self.share(engine, &found.table.database, table, found.table.pages, shape, &found.column.name);
        Ok(share.await?.is_none_or(|share| share > 0.0))
    }

    /// With no `pages`, the sample is the table's first rows.
    async fn share(
        &self,
        engine: &Engine,
        database: &str,
        table: &Table,
        pages: i64,
        shape: Shape,
        column: &str,
    ) -> Result<Option<f64>> {
        let identity = (database.to_owned(), table.oid, shape);
        if !self.taken.lock().contains_key(&identity) {
            let shares = self.take(&engine.pacer(engine.databases.get(database)?), table, pages, shape).await?;
            self.taken.lock().insert(identity.clone(), shares);
        }
        Ok(self.taken.lock().get(&identity).and_then(|shares| shares.as_ref()?.get(column).copied()))
    }

    async fn take(&self, pacer: &Pacer, table: &Table, pages: i64, shape: Shape) -> Result<Option<Shares>> {
        let columns: Vec<&Column> = table.columns.iter().filter(|column| column.category == 'S').collect();
        let statement = &sample::shares(table, &columns, self.pages * ROWS_PER_PAGE);
        let percent = (100.0 * self.pages as f64 / pages.max(1) as f64).min(100.0);
        let read =
            pacer.reading(|tx| async move { tx.value::<Vec<f64>>(statement, &[&shape.pattern(), &percent]).await });
        match read.await {
            Err(error) if error.is(Fault::TooSlow) => Ok(None),
            shares => Ok(Some(columns.iter().map(|column| column.name.clone()).zip(shares?).collect())),
        }
    }
}

impl Shape {
    fn pattern(self) -> &'static str {
        match self {
            Self::Uuid => "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$",
            Self::Token => "^[A-Za-z_-]*[0-9][0-9A-Za-z_-]*$",
        }
    }
}
