//! Real foreign keys.

use serde::Deserialize;

use super::Table;
use crate::error::Result;
use crate::pg::{TableName, Tx};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub enum KeyAction {
    #[serde(rename = "c")]
    Cascade,
    #[serde(rename = "n")]
    SetNull,
    #[serde(rename = "d")]
    SetDefault,
    #[serde(rename = "r")]
    Restrict,
    #[serde(other)]
    NoAction,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub child: i64,
    pub child_name: TableName,
    pub columns: Vec<String>,
    pub parent: i64,
    pub parent_name: TableName,
    /// The parent and its partitions.
    pub parent_leaves: Vec<i64>,
    pub child_leaves: Vec<i64>,
    /// The partitioned table's name, if the key is declared on one of its partitions.
    child_root: Option<String>,
    pub references: Vec<String>,
    pub on_delete: KeyAction,
    pub on_update: KeyAction,
    /// The columns that `SET NULL` or `SET DEFAULT` changes.
    pub set_columns: Vec<String>,
    pub validated: bool,
    pub deferrable: bool,
    pub deferred: bool,
    pub match_full: bool,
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
    /// By `child.column`, with the partitioned table's name for a key on a partition too, or by its own name.
    pub fn is_named(&self, text: &str) -> bool {
        let tables = [
            Some(self.child_name.to_string()),
            Some(self.child_name.short().to_string()),
            Some(self.child_name.name.clone()),
            self.child_root.clone(),
        ];
        let names_columns =
            |columns: &str| columns == self.columns.join(",") || self.columns.iter().any(|column| column == columns);
        text == self.name
            || tables.iter().flatten().any(|table| {
                text.strip_prefix(table).and_then(|rest| rest.strip_prefix('.')).is_some_and(names_columns)
            })
    }

    /// Whether deleting a row of `table` can set this key off.
    pub fn points_at(&self, table: &Table) -> bool {
        self.parent_leaves.iter().any(|&leaf| table.has_member(leaf))
    }
}

pub async fn foreign_keys(tx: &Tx) -> Result<Vec<ForeignKey>> {
    tx.documents(include_str!("foreign_keys.sql"), &[]).await
}
