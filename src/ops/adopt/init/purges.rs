//! Proposes a purge for each of the largest tables that have a time column.

use std::collections::BTreeSet;

use super::Tables;
use crate::config::Options;
use crate::error::Result;
use crate::ops::adopt::entry::BareNames;
use crate::pg::catalog::{self, Column, ForeignKey, Table};
use crate::pg::{Database, TableName, stats};
use crate::plan::Proposal;
use crate::sql::sample;

pub const DAYS: i64 = 90;
const LEAST_ROWS: i64 = 10_000;
const MOST_PURGES: usize = 10;
const SAMPLED_PAGES: f64 = 2000.0;
/// What the name of a column holds, the best first. A row that has ended is safer to lose than one that is only old.
const TIME_WORDS: [&str; 8] = ["delet", "expir", "finish", "creat", "insert", "occur", "time", "updat"];

pub struct ProposedPurge {
    pub name: String,
    pub table: TableName,
    pub column: String,
    /// `None` if the table could not be sampled.
    pub yields: Option<Yield>,
    /// The tables whose rows a real key would delete or change with it.
    pub cascades_to: BTreeSet<String>,
    /// The `follow` and `nullify` lines that would let it pass the keys in its way.
    pub keys_below: Vec<String>,
}

/// What a purge would free now, by a sample.
pub struct Yield {
    pub rows: i64,
    pub of_rows: i64,
    /// Of the table, its TOAST and its indexes.
    pub bytes: i64,
}

pub async fn propose(
    database: &Database,
    tables: &Tables,
    keys: &[ForeignKey],
    names: &BareNames,
) -> Result<Vec<ProposedPurge>> {
    let mut purges = Vec::<ProposedPurge>::new();
    for (table, column) in largest(database, tables).await? {
        let short = names.shorten(&table.full_name());
        let mut name = purge_name(&short.to_string());
        if purges.iter().any(|purge| purge.name == name) {
            name += &format!("_{}", purges.len() + 1);
        }
        let acting = keys.iter().filter(|key| key.points_at(table) && !key.on_delete.blocks());

        purges.push(ProposedPurge {
            name,
            table: short,
            column: column.name.clone(),
            yields: estimate(database, table, column).await.ok(),
            cascades_to: acting.map(ForeignKey::label).collect(),
            keys_below: Proposal::new(table.relations(), keys, &Options::default()).lines(&Options::default()),
        });
    }
    Ok(purges)
}

/// By the statistics, which take no lock.
async fn largest<'a>(database: &Database, tables: &'a Tables) -> Result<Vec<(&'a Table, &'a Column)>> {
    let rows = stats::live_rows(&database.begin().await?).await?;
    let rows_of = |table: &Table| table.members.iter().filter_map(|member| rows.get(&member.oid)).sum::<i64>();
    let large = tables.values().filter(|table| !table.has_ancestor && rows_of(table) >= LEAST_ROWS);
    let mut dated: Vec<_> = large.filter_map(|table| Some((&**table, time_column(table)?))).collect();
    dated.sort_by_key(|(table, _)| std::cmp::Reverse(rows_of(table)));
    dated.truncate(MOST_PURGES);
    Ok(dated)
}

fn time_column(table: &Table) -> Option<&Column> {
    let partition_columns = table.partition_columns();
    let rank = |column: &&Column| {
        let name = column.name.to_lowercase();
        let word = TIME_WORDS.iter().position(|word| name.contains(word));
        (!partition_columns.contains(&column.name), word.unwrap_or(TIME_WORDS.len()))
    };
    let is_time = |column: &&Column| matches!(column.type_name.as_str(), "timestamptz" | "timestamp" | "date");
    table.columns.iter().filter(is_time).min_by_key(rank)
}

/// A transaction for each leaf, so that thousands of partitions are never locked together.
async fn estimate(database: &Database, table: &Table, column: &Column) -> Result<Yield> {
    let leaves = catalog::leaves(&database.begin().await?, table).await?;
    let pages: i64 = leaves.iter().map(|leaf| leaf.pages).sum();
    let part = (SAMPLED_PAGES / pages.max(1) as f64).min(1.0);
    let [mut old, mut all, mut bytes] = [0; 3];
    for leaf in leaves.iter().filter(|leaf| leaf.pages > 0) {
        let statement = sample::older_than(leaf, column, DAYS);
        let found: (i64, i64, i64) = database.begin().await?.one(statement, &[&(100.0 * part)]).await?;
        old += found.0;
        all += found.1;
        bytes += found.2;
    }
    Ok(Yield {
        rows: (old as f64 / part) as i64,
        of_rows: (all as f64 / part) as i64,
        bytes: (bytes as f64 * old as f64 / all.max(1) as f64) as i64,
    })
}

/// A name that needs no quoting in YAML or a shell.
fn purge_name(table: &str) -> String {
    let words = table.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = std::iter::once("old").chain(words).collect::<Vec<_>>().join("_");
    name.to_lowercase().chars().take(44).collect()
}
