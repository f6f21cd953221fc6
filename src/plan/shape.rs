//! What a chunk of kept rows holds, and why they went. It is stored as JSON, which the trigger writes too.

use serde::{Deserialize, Serialize};

use crate::pg::TableName;
use crate::pg::catalog::PlainColumn;

/// A chunk has an array for each of `columns`, then for each of `changed`, then for each of `root_key` or `touched`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub table: TableName,
    /// In a restored dump it is another, and then the columns' numbers mean nothing either.
    pub oid: i64,
    pub lineage: String,
    pub columns: Vec<PlainColumn>,
    /// The columns that an update set. Empty for deleted rows.
    pub changed: Vec<String>,
    /// Other columns, whose values after the update are kept too: a row with no key is known by all its values,
    /// and a trigger may have changed any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub touched: Vec<String>,
    /// The link's key of the large row that these rows went ahead of.
    pub root_key: Vec<PlainColumn>,
    /// `None` if the application deleted them.
    pub rule: Option<String>,
    /// For a link's rows and those below them: the lineage of its parent.
    pub source: Option<String>,
    /// They went in an earlier transaction than the row above them, which may have stayed after all.
    pub ahead: bool,
    pub causes: Vec<Cause>,
    /// The partition that they were in, if it was dropped whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<DroppedPartition>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DroppedPartition {
    pub name: TableName,
    /// `FOR VALUES ...`
    pub bound: Option<String>,
    /// What gives it its own indexes, constraints, triggers and grants again.
    pub statements: Vec<String>,
}

/// A key by which the rows went with a parent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    /// The parent's, for a link. A real key stays within its database.
    #[serde(default)]
    pub database: Option<String>,
    pub table: TableName,
    pub oid: i64,
    pub references: Vec<String>,
    /// The chunk's arrays that hold the key, from 0.
    pub arrays: Vec<usize>,
}

impl Shape {
    pub fn deletes(&self) -> bool {
        self.changed.is_empty()
    }

    pub fn is_of_partition(&self) -> bool {
        self.partition.is_some()
    }

    /// The array that a chunk's `marks` are made from.
    pub fn marked_array(&self) -> Option<usize> {
        let first = *self.causes.first()?.arrays.first()?;
        (self.rule.is_some() && first < self.columns.len()).then_some(first)
    }
}
