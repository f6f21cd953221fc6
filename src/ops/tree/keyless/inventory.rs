//! Every table of the application, with the columns that neither a key nor a link is on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use super::names::{Fit, Reading, TableWords, spellings};
use crate::engine::Engine;
use crate::engine::survey::{Site, Survey};
use crate::error::Result;
use crate::ops::inflect::words;
use crate::pg::catalog::{self, Table};
use crate::pg::{TableName, inventory};
use crate::plan::Rule;
use crate::store::rules::Registered;

const DESCRIBED_AT_ONCE: usize = 200;

pub struct Inventory {
    pub tables: Vec<AppTable>,
    /// The tables that a column could mean by each spelling.
    by_spelling: BTreeMap<String, Vec<usize>>,
}

pub struct AppTable {
    pub database: String,
    pub oid: i64,
    pub name: TableName,
    /// Its name means it with no schema.
    pub owns_name: bool,
    pub words: TableWords,
    /// By its statistics.
    pub pages: i64,
    pub columns: Vec<FreeColumn>,
    /// Its other columns.
    pub covered: Vec<String>,
}

#[derive(Deserialize)]
pub struct FreeColumn {
    pub name: String,
    pub type_name: String,
    category: char,
    /// The databases and oids of the parents of its links, each of which is for only some of its rows.
    #[serde(skip)]
    pub linked_to: Vec<(String, i64)>,
    pub unenforced: Vec<UnenforcedKey>,
}

/// A foreign key that is `NOT ENFORCED`. It says what a column refers to, and does nothing.
#[derive(Deserialize)]
pub struct UnenforcedKey {
    pub parent: i64,
    pub references: Vec<String>,
    /// The column's, in the key.
    pub position: usize,
}

/// A table that a column is named after, and how the name was read.
pub struct Namesake<'a> {
    pub table: &'a AppTable,
    pub reading: Reading,
}

/// What [`inventory::tables`] returns.
#[derive(Deserialize)]
struct Listed {
    oid: i64,
    name: TableName,
    owns_name: bool,
    pages: i64,
    columns: Vec<FreeColumn>,
    keyed: Vec<String>,
}

impl Inventory {
    pub async fn read(engine: &Engine, survey: &Survey) -> Result<Self> {
        let mut listed = Vec::new();
        for site in survey.sites.values() {
            let pacer = engine.pacer(&site.database);
            let tables: Vec<Listed> = pacer.reading(|tx| async move { inventory::tables(&tx).await }).await?;
            listed.extend(tables.into_iter().map(|table| (site, table)));
        }
        let names: BTreeSet<_> = listed.iter().flat_map(|(_, table)| spellings(&words(&table.name.name))).collect();
        let tables: Vec<_> =
            listed.into_iter().map(|(site, table)| AppTable::new(survey, site, table, &names)).collect();
        let mut by_spelling = BTreeMap::<String, Vec<usize>>::new();
        for (index, table) in tables.iter().enumerate() {
            table.words.spellings().for_each(|spelling| by_spelling.entry(spelling.clone()).or_default().push(index));
        }
        Ok(Self { tables, by_spelling })
    }

    pub fn columns(&self) -> impl Iterator<Item = (&AppTable, &FreeColumn)> {
        self.tables.iter().flat_map(|table| table.columns.iter().map(move |column| (table, column)))
    }

    /// The tables that the column's name fits best, and among those the nearest to its own.
    /// `names_key` says whether a reading's suffix is the name of a key of the table.
    pub fn namesakes(
        &self,
        own: &AppTable,
        column: &FreeColumn,
        names_key: impl Fn(&AppTable, &Reading) -> bool,
    ) -> Vec<Namesake<'_>> {
        let mut scored = Vec::<((Fit, [bool; 3]), Namesake<'_>)>::new();
        for reading in Reading::all(&column.name) {
            for table in self.by_spelling.get(reading.stem()).into_iter().flatten().map(|&index| &self.tables[index]) {
                let refers = match column.is_array() {
                    true => reading.means_several_rows(),
                    false => reading.means_a_row_of(&table.words) || names_key(table, &reading),
                };
                let fit = table.words.fit(&reading).filter(|_| refers);
                let namesake = Namesake { table, reading: reading.clone() };
                scored.extend(fit.map(|fit| ((fit, own.nearness(table)), namesake)));
            }
        }
        let best = scored.iter().map(|entry| entry.0).max();
        scored.into_iter().filter(|entry| Some(entry.0) == best).map(|entry| entry.1).collect()
    }

    /// The label of one such table.
    pub fn namesake(&self, own: &AppTable, column: &FreeColumn) -> Option<String> {
        self.namesakes(own, column, |_, _| false).first().map(|namesake| namesake.table.own_label())
    }

    pub fn has_table(&self, database: &str, name: &TableName) -> bool {
        self.tables.iter().any(|table| table.database == database && table.name == *name)
    }
}

/// All that the catalog says of these, by database and oid.
pub async fn describe<'a>(
    engine: &Engine,
    tables: impl Iterator<Item = &'a AppTable>,
) -> Result<BTreeMap<(&'a str, i64), Arc<Table>>> {
    let mut wanted = BTreeMap::<&str, BTreeSet<TableName>>::new();
    for table in tables {
        wanted.entry(&table.database).or_default().insert(table.name.clone());
    }
    let mut described = BTreeMap::new();
    for (name, tables) in wanted {
        let pacer = engine.pacer(engine.databases.get(name)?);
        for tables in Vec::from_iter(tables).chunks(DESCRIBED_AT_ONCE) {
            let read = pacer.reading(|tx| async move { catalog::tables(&tx, tables).await }).await?;
            described.extend(read.into_values().map(|table| ((name, table.oid), table)));
        }
    }
    Ok(described)
}

impl AppTable {
    /// `names` are the spellings of all tables.
    fn new(survey: &Survey, site: &Site, listed: Listed, names: &BTreeSet<String>) -> Self {
        let Listed { oid, name, owns_name, pages, mut columns, keyed } = listed;
        for column in &mut columns {
            let parents = links_on(survey, site, oid, &column.name).flat_map(Rule::parents);
            column.linked_to = parents.map(|parent| (parent.database.clone(), parent.table.oid)).collect();
        }
        let is_archive = is_archive(survey, site, &name);
        let is_covered =
            |column: &FreeColumn| is_archive || keyed.contains(&column.name) || has_link(survey, site, oid, column);
        let (covered, columns): (Vec<_>, Vec<_>) = columns.into_iter().partition(is_covered);
        Self {
            database: site.database.name().to_owned(),
            oid,
            words: TableWords::new(&name.name, |name| names.contains(name)),
            name,
            owns_name,
            pages,
            columns,
            covered: covered.into_iter().map(|column| column.name).collect(),
        }
    }

    pub fn own_label(&self) -> String {
        self.name.label(!self.owns_name)
    }

    /// `child.column`, as `--also` takes it.
    pub fn label(&self, column: &str) -> String {
        format!("{}.{column}", self.own_label())
    }

    /// With or without its schema, and with or without the quotes that SQL would need.
    pub fn is_named(&self, column: &str, text: &str) -> bool {
        let bare = self.owns_name.then(|| TableName { schema: None, ..self.name.clone() });
        let mut labels = [&self.name].into_iter().chain(&bare).map(|table| format!("{table}.{column}"));
        labels.any(|label| label == text || label == text.replace('"', ""))
    }

    fn nearness(&self, other: &Self) -> [bool; 3] {
        [self.database == other.database, self.name.schema == other.name.schema, self.words.has_prefix_of(&other.words)]
    }
}

impl FreeColumn {
    pub fn is_uuid(&self) -> bool {
        self.type_name == "uuid"
    }

    pub fn is_text(&self) -> bool {
        self.category == 'S'
    }

    pub fn is_array(&self) -> bool {
        self.category == 'A'
    }
}

/// Installed links count too, so that `--also all` deletes no row which one of them would only update.
fn has_link(survey: &Survey, site: &Site, table: i64, column: &FreeColumn) -> bool {
    let planned: Vec<&Rule> = links_on(survey, site, table, &column.name).collect();
    let mut installed = site.rules.iter().filter(|rule| rule.kind == "link" && rule.target == Some(table));
    let is_unknown = |link: &Registered| !planned.iter().any(|known| known.name == link.name);
    // A polymorphic column may have a kind of parent that no link is for, and a uuid shows that.
    let covers_all = |link: &&Rule| link.filters.is_empty() || !column.is_uuid();
    planned.iter().any(covers_all) || installed.any(|link| link.columns.contains(&column.name) && is_unknown(link))
}

fn links_on<'a>(survey: &'a Survey, site: &Site, table: i64, column: &str) -> impl Iterator<Item = &'a Rule> {
    links(survey, site).filter(move |link| link.table.oid == table && link.key.iter().any(|key| key.name == column))
}

/// An archive is meant to keep its rows. The receipt names it as such.
fn is_archive(survey: &Survey, site: &Site, table: &TableName) -> bool {
    links(survey, site).filter_map(|link| link.change.archive.as_ref()).any(|archive| archive.table == table.sql())
}

fn links<'a>(survey: &'a Survey, site: &Site) -> impl Iterator<Item = &'a Rule> {
    let rules = survey.plan.rules.iter().map(|rule| &**rule);
    rules.filter(|rule| rule.link().is_some() && rule.database == site.database.name())
}
