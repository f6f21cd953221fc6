//! The undo stores of all databases, and how their rows fit the tables as they are now.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::selection::{self, CHUNKS_PER_STATEMENT, LayoutId, ROWS_PER_STATEMENT, Rows, Selection};
use crate::engine::survey::{Site, Survey};
use crate::error::{Error, Result};
use crate::pg::catalog::{self, ForeignKey, KeyMap, Table};
use crate::pg::{Address, Bounds, Database, Sql, SqlContext, TableName, Tx, inventory, pipeline, stats};
use crate::plan::{Mapping, Protections, Rule, Shape};
use crate::sql::kept::Positions;
use crate::store::kept::{self, Filter};

/// A statement reads a bounded number of rows, but they may be wide.
pub const PATIENT: Bounds = Bounds { statement: Duration::from_secs(300), ..Bounds::USUAL };

/// The kept rows of one shape in one database.
pub struct Layout {
    pub id: LayoutId,
    pub database: Database,
    pub shape: Shape,
    /// `None` if the table is gone.
    pub mapping: Option<Arc<Mapping>>,
    /// All of its database.
    pub holds: Protections,
}

#[derive(Default)]
pub struct Store {
    pub layouts: BTreeMap<LayoutId, Layout>,
    /// By database: the real keys from and to the layouts' tables.
    keys: BTreeMap<String, Vec<ForeignKey>>,
    /// By database and by a layout's bare name: the schema of the table that it finds there, and that table's family.
    found: BTreeMap<String, BTreeMap<String, (String, Vec<i64>)>>,
    /// By database: how many seconds its clock is ahead of this machine's, and how far that may be off.
    clocks: BTreeMap<String, (f64, f64)>,
    /// The config's.
    pub links: Vec<Arc<Rule>>,
}

impl Store {
    pub async fn read(survey: &Survey) -> Result<Self> {
        survey.require_reachable()?;
        survey.require_paired()?;
        let links = survey.plan.rules.iter().filter(|rule| rule.link().is_some()).cloned().collect();
        let mut store = Self { links, ..Self::default() };
        for site in survey.installed() {
            let holds = survey.plan.holds.get(site.database.name()).cloned().unwrap_or_default();
            store.read_site(site, &holds).await.map_err(|error| site.database.blame(error))?;
        }
        Ok(store)
    }

    async fn read_site(&mut self, site: &Site, holds: &Protections) -> Result<()> {
        let (database, tx) = (&site.database, site.database.begin().await?);
        let (shapes, map) = pipeline(kept::mapped_shapes(&tx), KeyMap::read(&tx)).await?;
        let keys = map.around(shapes.iter().filter_map(|(.., mapping)| Some(mapping.as_ref()?.table.oid)).collect());
        self.keys.insert(database.name().to_owned(), catalog::foreign_keys_numbered(&tx, &keys).await?);
        self.clocks.insert(database.name().to_owned(), read_clock(&tx).await?);
        for (id, shape, mapping) in shapes {
            let id = (database.name().to_owned(), id);
            self.layouts
                .insert(id.clone(), Layout { id, database: database.clone(), shape, mapping, holds: holds.clone() });
        }
        let names: Vec<&str> = self.layouts.values().flat_map(Layout::bare_names).collect();
        let found = inventory::found_by_names(&tx, &names).await?;
        self.found.insert(database.name().to_owned(), found);
        Ok(())
    }

    /// Whether the name means the layout's table, as it would to `delete`. `None` if it has no schema, and finds no table.
    pub fn is_meant(&self, layout: &Layout, name: &TableName) -> Option<bool> {
        let found = self.found.get(&layout.id.0).and_then(|found| found.get(&name.name));
        let schema = name.schema.as_ref().or(found.map(|(schema, _)| schema))?;
        let family = found.filter(|(own, _)| own == schema).map_or(&[][..], |(_, family)| family);
        let is_heir = layout.table().is_some_and(|table| family.contains(&table.oid));
        Some(is_heir || layout.name().schema.as_ref() == Some(schema))
    }

    pub fn keys(&self, layout: &Layout) -> &[ForeignKey] {
        self.keys.get(&layout.id.0).map_or(&[], Vec::as_slice)
    }

    pub fn has_database(&self, name: &str) -> bool {
        self.clocks.contains_key(name)
    }

    /// What to add to a time in one database, to get the earliest that it can have been in another.
    pub fn clock_shift(&self, from: &Database, to: &Database) -> f64 {
        let server = |database: &Database| Some(database.identity()?.split('/').next()?.to_owned());
        match (self.clocks.get(from.name()), self.clocks.get(to.name())) {
            (Some(from_clock), Some(to_clock)) if server(from) != server(to) => {
                to_clock.0 - from_clock.0 - to_clock.1 - from_clock.1
            }
            _ => 0.0,
        }
    }

    /// The selection's rows with their layouts. A layout may have expired since they were selected.
    pub fn resolve<'a>(&'a self, selection: &'a Selection) -> Vec<(&'a Layout, &'a Rows)> {
        selection.iter().filter_map(|(id, rows)| Some((self.layouts.get(id)?, rows))).collect()
    }

    /// Those of the rows that are not back in their tables.
    pub async fn unrestored(&self, selection: &Selection) -> Result<Selection> {
        let mut unrestored = Selection::default();
        for (layout, rows) in self.resolve(selection) {
            for slice in selection::slices(rows) {
                let ranges = kept::unrestored(&layout.begin().await?, &slice).await?;
                unrestored.add(&Selection::of(&layout.id, selection::from_ranges(&ranges)));
            }
        }
        Ok(unrestored)
    }
}

/// Read-only, since it may run a user's condition.
pub async fn begin(database: &Database) -> Result<Tx> {
    let tx = database.begin_with(PATIENT).await?;
    tx.queue("SET TRANSACTION READ ONLY; SET LOCAL lock_timeout = '5s'");
    Ok(tx)
}

async fn read_clock(tx: &Tx) -> Result<(f64, f64)> {
    let (asked_at, started) = (jiff::Timestamp::now(), Instant::now());
    let theirs = stats::clock(tx).await?;
    let half = started.elapsed().as_secs_f64() / 2.0;
    Ok((theirs.duration_since(asked_at).as_secs_f64() - half, half))
}

impl Layout {
    pub fn table(&self) -> Option<&Table> {
        self.mapping.as_deref().map(|mapping| &*mapping.table)
    }

    /// Its table's, or the last that it had.
    pub fn name(&self) -> TableName {
        self.table().map_or_else(|| self.shape.table.clone(), Table::full_name)
    }

    /// An inheritance child's rows are its table's too.
    pub fn bare_names(&self) -> [&str; 2] {
        [self.table().map_or(&self.shape.table.name, |table| &table.name), &self.shape.lineage]
    }

    pub fn label(&self) -> String {
        self.table().map_or_else(|| self.shape.table.short().to_string(), Table::label)
    }

    pub fn has_same_table(&self, other: &Self) -> bool {
        self.id.0 == other.id.0 && self.label() == other.label()
    }

    /// The arrays that hold these columns, by their former names or their present ones.
    pub fn arrays(&self, names: &[String]) -> Option<Vec<usize>> {
        let array = |name: &String| match &self.mapping {
            Some(mapping) => mapping.array_by_any_name(name),
            None => self.shape.columns.iter().position(|column| column.name == *name),
        };
        names.iter().map(array).collect()
    }

    pub fn present_arrays(&self, names: &[String]) -> Option<Vec<usize>> {
        names.iter().map(|name| self.mapping.as_ref()?.array(name)).collect()
    }

    /// The columns that tell its rows apart.
    pub fn identity(&self) -> Option<Vec<String>> {
        Some(self.table()?.identity()?.iter().map(|column| column.name.clone()).collect())
    }

    pub async fn begin(&self) -> Result<Tx> {
        begin(&self.database).await
    }

    /// The rows that a statement returns as one array.
    pub async fn find(&self, statement: &Sql, among: &Positions) -> Result<Rows> {
        self.find_under(None, statement, among).await
    }

    pub async fn find_under(&self, context: Option<&SqlContext>, statement: &Sql, among: &Positions) -> Result<Rows> {
        let tx = self.begin().await?;
        if let Some(context) = context {
            tx.queue(context.set());
        }
        Ok(selection::from_numbers(tx.value(statement, &among.params()).await?))
    }

    /// Its chunks that meet the filter, in shares for one statement each. Chunks that are wholly `known` are left out.
    pub async fn slices(&self, filter: Filter<'_>, known: Option<&Rows>) -> Result<Vec<Positions>> {
        let mut slices = vec![Positions::default()];
        let mut after = 0;
        loop {
            let chunks = kept::chunks(&self.begin().await?, self.id.1, filter, after).await?;
            let Some(last) = chunks.last() else { break };
            after = last.id;
            for chunk in chunks {
                let number = |slot: i64| Address { page: chunk.id as u32, slot: slot as u16 }.number();
                if known.is_some_and(|known| (1..=chunk.size).all(|slot| known.contains(number(slot)))) {
                    continue;
                }
                let is_full =
                    |slice: &Positions| slice.rows >= ROWS_PER_STATEMENT || slice.chunks() >= CHUNKS_PER_STATEMENT;
                slices.extend(slices.last().is_some_and(is_full).then(Positions::default));
                slices
                    .last_mut()
                    .into_iter()
                    .for_each(|slice| slice.push(chunk.id, chunk.positions.clone(), chunk.size));
            }
        }
        slices.retain(|slice| slice.rows > 0);
        Ok(slices)
    }
}

/// Rows in a database that this process does not know would be left out in silence.
pub fn require_all_databases(survey: &Survey) -> Result<()> {
    let is_listed = |identity: &String| survey.sites.values().any(|site| site.identity == *identity);
    for site in survey.sites.values() {
        let peers =
            site.pairing.iter().filter(|pairing| pairing.identity == site.identity).flat_map(|pairing| &pairing.peers);
        let has_children_there =
            |name: &String| site.rules.iter().any(|rule| rule.source.is_some() && rule.shards.contains(name));
        if let Some((name, _)) =
            peers.into_iter().find(|(name, identity)| !is_listed(identity) && has_children_there(name))
        {
            return Err(Error::invalid(format!(
                "links lead from here to database {name}, which may keep rows too; name the config that lists it with -c"
            )));
        }
    }
    Ok(())
}
