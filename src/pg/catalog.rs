//! What the catalog says about tables. The number of statements does not grow with their number.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use tokio_postgres::types::Json;

use super::{Sql, TableName, Tx, record, sql};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Kind {
    #[serde(rename = "r")]
    Plain,
    #[serde(rename = "p")]
    Partitioned,
    #[serde(rename = "f")]
    Foreign,
    #[serde(other)]
    View,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Table {
    pub oid: i64,
    pub schema: String,
    pub name: String,
    pub kind: Kind,
    /// It is a partition or an inheritance child.
    pub has_ancestor: bool,
    pub columns: Vec<Column>,
    /// The table itself, then its partitions or inheritance children at every depth.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Column {
    pub name: String,
    pub number: i64,
    pub not_null: bool,
    pub generated: bool,
    pub has_default: bool,
    pub may_update: bool,
    full_type: String,
    base_type: String,
    /// The base type's bare name, such as `int8`.
    pub type_name: String,
    pub category: char,
    equality_schema: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Member {
    pub oid: i64,
    pub schema: String,
    pub name: String,
    pub kind: Kind,
    pub rows: i64,
    pub filenode: i64,
    pub row_security: bool,
    pub subscribed: bool,
    pub privileges: Vec<String>,
    pub partition_columns: Vec<String>,
    pub indexes: Vec<Index>,
    pub triggers: Vec<Trigger>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Index {
    pub unique: bool,
    pub primary: bool,
    /// An expression is an empty name.
    pub columns: Vec<String>,
    pub predicate_columns: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Trigger {
    pub name: String,
    pub oid: i64,
    /// Changes whenever the trigger is altered, even if it is put back as it was.
    pub version: String,
    /// Its function's name, if that is in pgsweep's schema.
    pub function: Option<String>,
    bits: u8,
    enabled: char,
}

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

impl Table {
    pub fn sql(&self) -> Sql {
        Sql::qualified(&self.schema, &self.name)
    }

    pub fn full_name(&self) -> TableName {
        TableName { schema: Some(self.schema.clone()), name: self.name.clone() }
    }

    pub fn label(&self) -> String {
        self.full_name().short().to_string()
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn has_member(&self, oid: i64) -> bool {
        self.members.iter().any(|member| member.oid == oid)
    }

    /// The members that can hold rows.
    pub fn leaves(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.kind == Kind::Plain)
    }

    /// Its own unique indexes on plain columns and over all rows.
    pub fn unique_keys(&self) -> impl Iterator<Item = &Index> {
        let whole = |index: &&Index| index.predicate_columns.is_none() && !index.columns.contains(&String::new());
        self.members.iter().take(1).flat_map(|own| &own.indexes).filter(|index| index.unique).filter(whole)
    }

    pub fn primary_key(&self) -> Option<&[String]> {
        self.unique_keys().find(|index| index.primary).map(|index| index.columns.as_slice())
    }
}

impl Column {
    pub fn sql(&self) -> Sql {
        Sql::ident(&self.name)
    }

    pub fn full_type(&self) -> Sql {
        Sql::trusted(&self.full_type)
    }

    /// With no domain, length or scale, so that a cast to it never narrows a value.
    pub fn base_type(&self) -> Sql {
        Sql::trusted(&self.base_type)
    }

    /// The type's own `=`. Unqualified, an extension's could silently resolve to that of `text`.
    pub fn equals(&self) -> Sql {
        match self.equality_schema.as_deref() {
            None | Some("pg_catalog") => sql!("="),
            Some(schema) => sql!("OPERATOR({schema}.=)", schema = Sql::trusted(schema)),
        }
    }

    pub fn has_equality(&self) -> bool {
        self.equality_schema.is_some() || matches!(self.category, 'E' | 'S' | 'I' | 'R')
    }
}

impl Member {
    pub fn sql(&self) -> Sql {
        Sql::qualified(&self.schema, &self.name)
    }

    pub fn label(&self) -> String {
        TableName { schema: Some(self.schema.clone()), name: self.name.clone() }.short().to_string()
    }

    pub fn may(&self, privilege: &str) -> bool {
        self.privileges.iter().any(|held| held == privilege)
    }
}

impl Trigger {
    pub fn per_row(&self) -> bool {
        self.bits & 1 != 0
    }

    pub fn on_delete(&self) -> bool {
        self.bits & 8 != 0
    }

    pub fn on_update(&self) -> bool {
        self.bits & 16 != 0
    }

    pub fn on_truncate(&self) -> bool {
        self.bits & 32 != 0
    }

    pub fn fires(&self) -> bool {
        matches!(self.enabled, 'O' | 'A')
    }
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

/// The tables that exist, under the names they were asked for by.
pub async fn tables(tx: &Tx, names: &[TableName]) -> Result<BTreeMap<TableName, Arc<Table>>> {
    let schemas: Vec<&str> = names.iter().map(|table| table.schema.as_deref().unwrap_or_default()).collect();
    let bare: Vec<&str> = names.iter().map(|table| table.name.as_str()).collect();
    let found: Vec<(i64, Json<Table>)> = tx.all(include_str!("catalog.sql"), &[&schemas, &bare]).await?;
    let name = |position: i64| names.get(usize::try_from(position - 1).ok()?).cloned();
    Ok(found.into_iter().filter_map(|(position, table)| Some((name(position)?, Arc::new(table.0)))).collect())
}

/// The real keys from or to the given relations, or all of them.
pub async fn foreign_keys(tx: &Tx, near: Option<Vec<i64>>) -> Result<Vec<ForeignKey>> {
    let mut keys: Vec<ForeignKey> = tx.documents(include_str!("foreign_keys.sql"), &[]).await?;
    keys.retain(|key| {
        near.as_ref().is_none_or(|near| key.parent_leaves.iter().chain(&key.child_leaves).any(|oid| near.contains(oid)))
    });
    Ok(keys)
}

/// Whether the server, this database or some role defaults to `session_replication_role = replica`.
pub async fn skips_triggers(tx: &Tx) -> Result<bool> {
    let statement = "SELECT current_setting('session_replication_role') = 'replica' OR EXISTS ( \
           SELECT FROM pg_db_role_setting, unnest(setconfig) setting \
           WHERE lower(setting) = 'session_replication_role=replica' \
             AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())))";
    tx.value(statement, &[]).await
}

/// Every table of the application that is not a partition.
pub async fn table_names(tx: &Tx) -> Result<Vec<TableName>> {
    let statement = "SELECT jsonb_build_object('schema', nspname, 'name', relname) \
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|pgsweep$|information_schema$)' \
         ORDER BY nspname, relname";
    tx.documents(statement, &[]).await
}

record! {
    /// A table that holds rows, as it is at this moment.
    #[derive(Clone, Debug)]
    pub struct Leaf {
        pub oid: i64,
        pub schema: String,
        pub name: String,
        /// Changes when the table is rewritten, which moves every row.
        pub filenode: i64,
        pub pages: i64,
    }
}

impl Leaf {
    pub fn sql(&self) -> Sql {
        Sql::qualified(&self.schema, &self.name)
    }
}

/// The leaves of `table` in oid order. Reading their sizes locks them against rewrites.
pub async fn leaves(tx: &Tx, table: &Table) -> Result<Vec<Leaf>> {
    let statement = "WITH RECURSIVE family AS ( \
           SELECT $1::regclass::oid AS oid \
           UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid AND NOT inhdetachpending) \
         SELECT c.oid::int8, nspname::text AS schema, relname::text AS name, \
                coalesce(pg_relation_size(c.oid), 0) / current_setting('block_size')::int8 AS pages, \
                coalesce(pg_relation_filenode(c.oid)::int8, 0) AS filenode \
         FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relkind = 'r' AND relpersistence <> 't' ORDER BY c.oid";
    tx.all(statement, &[&table.sql().as_str()]).await
}

/// Locks one leaf against being detached or rewritten, if it still belongs to `table`.
pub async fn lock_leaf(tx: &Tx, table: &Table, oid: i64) -> Result<Option<Leaf>> {
    let statement = "WITH RECURSIVE ancestry AS ( \
           SELECT $2::oid AS oid \
           UNION SELECT inhparent FROM ancestry JOIN pg_inherits ON inhrelid = ancestry.oid AND NOT inhdetachpending) \
         SELECT c.oid::int8, nspname::text AS schema, relname::text AS name, relpages::int8 AS pages, \
                relfilenode::int8 AS filenode \
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE c.oid = $2::oid AND relkind = 'r' AND $1::regclass::oid IN (SELECT oid FROM ancestry)";
    let root = table.sql();
    let Some(leaf) = tx.first::<Leaf>(statement, &[&root.as_str(), &oid]).await? else { return Ok(None) };
    tx.run(sql!("LOCK TABLE ONLY {leaf} IN ACCESS SHARE MODE", leaf = leaf.sql())).await?;
    // The query above may have seen an older snapshot. These functions see this moment.
    let statement = "SELECT $2::regclass::oid::int8 = $3 AND (NOT $4 OR $1::regclass IN (SELECT pg_partition_ancestors($2::regclass)))";
    let partitioned = table.kind == Kind::Partitioned;
    let attached: bool = tx.value(statement, &[&root.as_str(), &leaf.sql().as_str(), &oid, &partitioned]).await?;
    Ok(attached.then_some(leaf))
}
