//! What the rules need to know of one database's catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use petgraph::prelude::DiGraphMap;

use super::finding::Notes;
use crate::config::{Config, suggestion};
use crate::error::Result;
use crate::pg::catalog::{self, Code, Column, Event, ForeignKey, KeyAction, KeyMap, Sources, Table, TriggerCode};
use crate::pg::{Sql, TableName, Tx, local_zone, pipeline, trial};

pub struct Schema {
    pub tables: BTreeMap<TableName, Arc<Table>>,
    pub foreign_keys: Vec<ForeignKey>,
    /// How many levels of real keys are below each table.
    pub heights: BTreeMap<i64, i64>,
    pub trigger_code: Vec<TriggerCode>,
    /// By child and name: what the defaults of each `SET DEFAULT` key read.
    pub default_sources: BTreeMap<(i64, String), Sources>,
    pub all_names: Vec<TableName>,
    /// Whether some sessions start with `session_replication_role = replica`.
    pub skips_triggers: bool,
    /// The one that SQL runs in, unless that is UTC by any name.
    pub local_zone: Option<String>,
}

/// Which real keys the rules may follow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeysWanted {
    Cascading,
    /// For a tree delete.
    BlockingToo,
    /// For a tree delete that names keys, which may be any.
    All,
}

impl Schema {
    /// The database's time zone, if SQL runs in it only because the config names none, and it is not UTC.
    pub fn implied_zone(&self, config: &Config) -> Option<&str> {
        self.local_zone.as_deref().filter(|_| config.sql_timezone().is_none())
    }

    /// Reads the wanted tables, and those that deleting from them can reach.
    pub async fn read(tx: &Tx, wanted: &[TableName], keys: KeysWanted) -> Result<Self> {
        // A name that the database's encoding cannot hold fails the statement, and is not there.
        let mut names = Vec::new();
        for name in wanted {
            if trial::can_hold(tx, &name.to_string()).await? {
                names.push(name.clone());
            }
        }
        let others = pipeline(KeyMap::read(tx), pipeline(catalog::skips_triggers(tx), local_zone(tx)));
        let (mut tables, (map, (skips_triggers, local_zone))) = pipeline(catalog::tables(tx, &names), others).await?;
        // They are only for suggesting a name.
        let all_names = if tables.len() < wanted.len() { catalog::table_names(tx).await? } else { Vec::new() };
        let oids = match keys {
            KeysWanted::All => map.all(),
            _ => map.around(tables.values().map(|table| table.oid).collect()),
        };
        let foreign_keys = catalog::foreign_keys_numbered(tx, &oids).await?;
        let lower = below(&tables, &foreign_keys, keys != KeysWanted::Cascading);
        add_tables(tx, &mut tables, lower).await?;
        let trigger_code = catalog::trigger_code(tx, &with_code(&tables)).await?;
        Ok(Self {
            default_sources: default_sources(tx, &tables, &foreign_keys).await?,
            tables,
            heights: heights(&foreign_keys),
            foreign_keys,
            trigger_code,
            all_names,
            skips_triggers,
            local_zone,
        })
    }
}

/// Some may have been read already, under a shorter name.
async fn add_tables(tx: &Tx, tables: &mut BTreeMap<TableName, Arc<Table>>, mut names: Vec<TableName>) -> Result<()> {
    let known: BTreeMap<_, _> = tables.values().map(|table| (table.full_name(), Arc::clone(table))).collect();
    tables.extend(names.iter().filter_map(|name| Some((name.clone(), Arc::clone(known.get(name)?)))));
    names.retain(|name| !known.contains_key(name));
    tables.extend(catalog::tables(tx, &names).await?);
    Ok(())
}

fn below(tables: &BTreeMap<TableName, Arc<Table>>, keys: &[ForeignKey], past_blocking_keys: bool) -> Vec<TableName> {
    let relations = tables.values().flat_map(|table| &table.members).map(|member| member.oid).collect();
    let mut names = BTreeSet::new();
    ForeignKey::walk(keys, relations, |key| {
        names.insert(key.child_name.clone());
        past_blocking_keys || !key.on_delete.blocks()
    });
    names.into_iter().collect()
}

async fn default_sources(
    tx: &Tx,
    tables: &BTreeMap<TableName, Arc<Table>>,
    keys: &[ForeignKey],
) -> Result<BTreeMap<(i64, String), Sources>> {
    let mut sources = BTreeMap::new();
    for key in keys.iter().filter(|key| key.on_delete == KeyAction::SetDefault) {
        let Some(child) = tables.get(&key.child_name) else { continue };
        let defaults =
            Sql::list(key.set_columns.iter().filter_map(|name| child.column(name)).map(Column::default_value));
        sources.insert((key.child, key.name.clone()), Code::read(tx, defaults.as_str(), &[]).await?.sources());
    }
    Ok(sources)
}

/// The relations that have triggers or rules.
fn with_code(tables: &BTreeMap<TableName, Arc<Table>>) -> Vec<i64> {
    let coded = tables.values().filter(|table| table.runs_code_on(Event::Delete) || table.runs_code_on(Event::Update));
    coded.flat_map(|table| &table.members).map(|member| member.oid).collect()
}

pub fn column<'t>(table: &'t Table, name: &str, notes: &mut Notes<'_>) -> Option<&'t Column> {
    table.column(name).or_else(|| {
        let hint = suggestion(name, table.columns.iter().map(|column| &column.name));
        notes.error(format!("column {name} does not exist in table {}{hint}", table.label()))
    })
}

pub fn columns<'t>(table: &'t Table, names: &[String], notes: &mut Notes<'_>) -> Option<Vec<&'t Column>> {
    names.iter().map(|name| column(table, name, notes)).collect()
}

/// How many levels of real keys are below each table. The tables of a cycle share a height.
fn heights(keys: &[ForeignKey]) -> BTreeMap<i64, i64> {
    let graph = DiGraphMap::<i64, ()>::from_edges(keys.iter().map(|key| (key.parent, key.child)));
    let mut heights = BTreeMap::new();
    // Components come children first.
    for component in petgraph::algo::kosaraju_scc(&graph) {
        let below = component.iter().flat_map(|&table| graph.neighbors(table)).filter_map(|child| heights.get(&child));
        let height: i64 = below.max().map_or(0, |height| height + 1);
        heights.extend(component.into_iter().map(|table| (table, height)));
    }
    heights
}
