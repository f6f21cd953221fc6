//! Real foreign keys.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, Walker};
use serde::Deserialize;

use super::Table;
use crate::error::Result;
use crate::pg::name::OWNS_NAME;
use crate::pg::{Sql, TableName, Tx, pipeline, sql};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, Deserialize)]
pub enum KeyAction {
    #[serde(rename = "c")]
    Cascade,
    #[serde(rename = "n")]
    SetNull,
    #[serde(rename = "d")]
    SetDefault,
    #[serde(rename = "r")]
    Restrict,
    #[default]
    #[serde(other)]
    NoAction,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub child: i64,
    pub child_name: TableName,
    pub columns: Vec<String>,
    /// Those of the columns.
    pub numbers: Vec<i64>,
    pub parent: i64,
    pub parent_name: TableName,
    /// The parent and its partitions.
    pub parent_leaves: Vec<i64>,
    pub child_leaves: Vec<i64>,
    /// The partitioned table's name, if the key is declared on one of its partitions.
    pub child_root: Option<TableName>,
    /// The names of those two, where they mean them with no schema.
    bare_names: Vec<String>,
    /// No other key in the database has its name.
    has_unique_name: bool,
    pub references: Vec<String>,
    pub on_delete: KeyAction,
    pub on_update: KeyAction,
    /// The columns that `SET NULL` or `SET DEFAULT` changes.
    pub set_columns: Vec<String>,
    pub validated: bool,
    pub deferrable: bool,
    pub deferred: bool,
    pub match_full: bool,
    /// NULLs in its columns can free a row from its parent.
    pub nullable: bool,
    /// Its last column matches by overlap.
    pub period: bool,
}

impl KeyAction {
    pub fn blocks(self) -> bool {
        matches!(self, Self::NoAction | Self::Restrict)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Cascade => "CASCADE",
            Self::SetNull => "SET NULL",
            Self::SetDefault => "SET DEFAULT",
            Self::Restrict => "RESTRICT",
            Self::NoAction => "NO ACTION",
        }
    }
}

impl ForeignKey {
    /// Visits each key that a change to `relations` sets off, once. `visit` says whether the change goes on to its child.
    pub fn walk<'k>(
        keys: impl IntoIterator<Item = &'k Self>,
        mut relations: Vec<i64>,
        mut visit: impl FnMut(&'k Self) -> bool,
    ) {
        let mut by_parent = BTreeMap::<i64, Vec<(usize, &Self)>>::new();
        for (index, key) in keys.into_iter().enumerate() {
            key.parent_leaves.iter().for_each(|&leaf| by_parent.entry(leaf).or_default().push((index, key)));
        }
        let mut visited = BTreeSet::new();
        while let Some(relation) = relations.pop() {
            for (index, key) in by_parent.remove(&relation).unwrap_or_default() {
                if visited.insert(index) && visit(key) {
                    relations.extend(&key.child_leaves);
                }
            }
        }
    }

    pub fn child_label(&self) -> String {
        self.child_name.label(!self.bare_names.contains(&self.child_name.name))
    }

    /// `child.column`, as a config or a flag names it.
    pub fn label(&self) -> String {
        format!("{}.{}", self.child_label(), self.columns.join(","))
    }

    /// By `child.column`, with the partitioned table's name for a key on a partition too, or by its own name.
    pub fn is_named(&self, text: &str) -> bool {
        let qualified = [&self.child_name].into_iter().chain(&self.child_root).map(TableName::to_string);
        let bare = self.bare_names.iter().map(|name| TableName { schema: None, name: name.clone() }.to_string());
        let mut tables = qualified.chain(bare).chain(self.bare_names.clone());
        let names_columns =
            |columns: &str| columns == self.columns.join(",") || self.columns.iter().any(|column| column == columns);
        (text == self.name && self.has_unique_name)
            || tables.any(|table| {
                text.strip_prefix(&table).and_then(|rest| rest.strip_prefix('.')).is_some_and(names_columns)
            })
    }

    /// Whether the parent's delete would take the child too, or need it gone.
    pub fn owns_rows(&self) -> bool {
        self.on_delete == KeyAction::Cascade || self.on_delete.blocks()
    }

    /// Whether deleting a row of `table` can set this key off.
    pub fn points_at(&self, table: &Table) -> bool {
        self.parent_leaves.iter().any(|&leaf| table.has_member(leaf))
    }
}

/// Which tables all the keys connect. It is quick to read, and tells which keys are worth reading in full.
pub struct KeyMap {
    /// Each key's oid, parent and child. Clones on partitions are left out.
    keys: Vec<(i64, i64, i64)>,
    /// Each partition or inheritance child, after its parent.
    members: Vec<(i64, i64)>,
}

impl KeyMap {
    pub async fn read(tx: &Tx) -> Result<Self> {
        let keys = "SELECT oid::int8, confrelid::int8, conrelid::int8 FROM pg_constraint WHERE contype = 'f' AND conparentid = 0";
        let members = "SELECT inhparent::int8, inhrelid::int8 FROM pg_inherits";
        let (keys, members) = pipeline(tx.all(keys, &[]), tx.all(members, &[])).await?;
        Ok(Self { keys, members })
    }

    pub fn all(&self) -> Vec<i64> {
        self.keys.iter().map(|key| key.0).collect()
    }

    /// The keys from or to these relations, and from or to any that is below them.
    pub fn around(&self, relations: Vec<i64>) -> Vec<i64> {
        let downwards = self.keys.iter().map(|&(_, parent, child)| (parent, child));
        let within_tables = self.members.iter().flat_map(|&(parent, member)| [(parent, member), (member, parent)]);
        let graph = DiGraphMap::<i64, ()>::from_edges(downwards.chain(within_tables));
        let reached: BTreeSet<i64> = Dfs::from_parts(relations, Default::default()).iter(&graph).collect();
        self.keys.iter().filter(|(_, _, child)| reached.contains(child)).map(|key| key.0).collect()
    }
}

/// Every key of the database.
pub async fn foreign_keys(tx: &Tx) -> Result<Vec<ForeignKey>> {
    foreign_keys_numbered(tx, &KeyMap::read(tx).await?.all()).await
}

pub async fn foreign_keys_numbered(tx: &Tx, oids: &[i64]) -> Result<Vec<ForeignKey>> {
    if oids.is_empty() {
        return Ok(Vec::new());
    }
    tx.documents(sql!(include_str!("foreign_keys.sql"), owns_name = Sql::from(OWNS_NAME)), &[&oids]).await
}

/// Enough to find a key again after a rename, a copy and swap or a dump.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, Deserialize)]
pub struct ExpectedKey {
    pub name: String,
    /// The child, and its partitions.
    pub members: Vec<i64>,
    pub child_name: TableName,
    pub columns: Vec<String>,
    pub validated: bool,
}

/// The name and `child.column` of each whose table is there, but has no such key that is as firm.
pub async fn lost_keys(tx: &Tx, keys: &[&ExpectedKey]) -> Result<Vec<(String, String)>> {
    tx.all(include_str!("lost_keys.sql"), &[&serde_json::json!(keys)]).await
}
