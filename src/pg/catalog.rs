//! What the catalog says about tables. The number of statements does not grow with their number.

mod constraint;
mod foreign_key;
mod leaf;
mod portion;
mod rewrites;
mod sources;
mod stamp;
mod storage;
mod trigger_code;
mod triggers;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use constraint::{Constraint, Constraints, KeyPart, constraints};
pub use foreign_key::{ExpectedKey, ForeignKey, KeyAction, KeyMap, foreign_keys, foreign_keys_numbered, lost_keys};
pub use leaf::{Leaf, leaves, lock_leaf};
pub use portion::{Portion, portions};
pub use rewrites::Rewrites;
use serde::Deserialize;
pub use sources::{Code, Sources, first_written, with_ancestors};
pub use stamp::{
    CodeStamp, Stamp, definitions, lock_definitions, lock_with_partitions, outdated, stamps_of_plain_tables, verify,
};
pub use storage::require_addressable;
use tokio_postgres::types::Json;
pub use trigger_code::{TriggerCode, trigger_code};
pub use triggers::{Event, RewriteRule, Trigger};

use super::{IS_SHADOWED, Sql, TableName, Tx, pipeline, sql};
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
    /// The search path finds another table by its name.
    is_shadowed: bool,
    pub kind: Kind,
    /// It is a partition or an inheritance child.
    pub has_ancestor: bool,
    /// Its name, or for a partition that of its whole table.
    pub lineage: String,
    pub columns: Vec<Column>,
    /// The table itself, then its partitions or inheritance children at every depth.
    pub members: Vec<Member>,
    /// How many locks all sessions of the server can hold together.
    lock_table_size: i64,
    /// An extension is here that can take its rows' addresses away.
    #[serde(skip)]
    has_storage_extension: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Column {
    pub name: String,
    pub number: i64,
    /// No row of the table has a NULL in it.
    pub not_null: bool,
    /// A NULL cannot be written to it, at least in some partition.
    pub refuses_null: bool,
    pub generated: bool,
    /// Generated whenever it is read, which may raise an error.
    pub is_virtual: bool,
    pub has_default: bool,
    default: Option<String>,
    /// Set if texts that differ can be equal under it.
    loose_collation: Option<String>,
    pub may_update: bool,
    full_type: String,
    base_type: String,
    /// The base type with its modifier, which may be a domain's.
    pub stored_type: String,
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
    /// The search path finds another table by its name.
    is_shadowed: bool,
    pub kind: Kind,
    pub rows: i64,
    pub filenode: i64,
    pub row_security: bool,
    pub subscribed: bool,
    pub has_rules: bool,
    digest: String,
    pub privileges: Vec<String>,
    pub partition_columns: Vec<String>,
    pub indexes: Vec<Index>,
    pub triggers: Vec<Trigger>,
    /// It has the trigger that keeps the application's deletes, which is not among `triggers`.
    pub keeps_deletes: bool,
    /// Only for an inheritance child, which may have more than its table.
    pub own_columns: Vec<PlainColumn>,
    /// How many locks a statement takes on it and its indexes.
    locks: i64,
    /// This role has its owner's privileges.
    pub owned: bool,
    pub may_vacuum: bool,
    /// It is partitioned by ranges of plain columns.
    pub by_range: bool,
    /// Why a `ctid` does not lead to its rows.
    pub unaddressable: Option<String>,
    pub rules: Vec<RewriteRule>,
    /// The columns that real keys with an `ON UPDATE` action refer to, and those that they are generated from.
    pub cascading_columns: Vec<String>,
    /// A real key whose `ON DELETE` action fires when an update moves a row out of this partition.
    pub key_of_partition: Option<String>,
    /// A `CHECK` calls a volatile function.
    pub has_writing_check: bool,
    /// The real keys to it that neither act nor object at a delete, since their triggers are off.
    pub disabled_keys: Vec<String>,
    /// The publications that it is in, if it has no replica identity that they can use.
    pub needs_identity: Vec<Publication>,
    /// A publication has a row filter or a column list for it, which may not fit its replica identity.
    pub is_published_in_part: bool,
}

/// What it takes to keep a column's values as text.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub struct PlainColumn {
    pub name: String,
    pub number: i64,
    /// The bare name, such as `int8`.
    #[serde(rename = "type")]
    pub type_name: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Publication {
    pub name: String,
    pub deletes: bool,
    pub updates: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Index {
    pub unique: bool,
    pub primary: bool,
    /// An expression is an empty name.
    pub columns: Vec<String>,
    pub predicate_columns: Option<Vec<String>>,
    /// The nullable ones that its predicate tests with `IS NULL`.
    pub null_columns: Vec<String>,
}

impl Table {
    pub fn sql(&self) -> Sql {
        Sql::qualified(&self.schema, &self.name)
    }

    pub fn full_name(&self) -> TableName {
        TableName { schema: Some(self.schema.clone()), name: self.name.clone() }
    }

    pub fn label(&self) -> String {
        self.full_name().label(self.is_shadowed)
    }

    /// Whether an update of some columns may put a row into another partition.
    pub fn moves_rows(&self, is_set: impl Fn(&String) -> bool) -> bool {
        self.members.iter().flat_map(|member| &member.partition_columns).any(is_set)
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn member(&self, oid: i64) -> Option<&Member> {
        self.members.iter().find(|member| member.oid == oid)
    }

    /// Whether the two have rows in common, as a table and one of its partitions do.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.has_member(other.oid) || other.has_member(self.oid)
    }

    /// Also true of two tables that a third inherits from.
    pub fn shares_rows_with(&self, other: &Self) -> bool {
        let may_share_heir = self.kind == Kind::Plain && other.kind == Kind::Plain;
        self.overlaps(other) || (may_share_heir && self.members.iter().any(|member| other.has_member(member.oid)))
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

    /// Columns that tell each row from every other of the same relation.
    pub fn identity(&self) -> Option<Vec<&Column>> {
        let mut keys: Vec<&Index> = self.unique_keys().collect();
        keys.sort_by_key(|index| !index.primary);
        let column = |name: &String| self.column(name).filter(|column| column.not_null && column.has_equality());
        keys.iter().find_map(|index| index.columns.iter().map(column).collect())
    }

    pub fn is_virtual(&self, name: &str) -> bool {
        self.column(name).is_some_and(|column| column.is_virtual)
    }

    /// Those that decide a row's partition, at any depth.
    pub fn partition_columns(&self) -> Vec<String> {
        let names = self.members.iter().flat_map(|member| &member.partition_columns);
        std::collections::BTreeSet::from_iter(names.cloned()).into_iter().collect()
    }

    pub fn primary_key(&self) -> Option<&[String]> {
        self.unique_keys().find(|index| index.primary).map(|index| index.columns.as_slice())
    }
}

impl Column {
    pub fn sql(&self) -> Sql {
        Sql::ident(&self.name)
    }

    pub fn plain(&self) -> PlainColumn {
        PlainColumn { name: self.name.clone(), number: self.number, type_name: self.type_name.clone() }
    }

    pub fn default_value(&self) -> Sql {
        Sql::trusted(self.default.as_deref().unwrap_or("NULL"))
    }

    /// True unless it has just this `value`. Its own `=` may take two spellings for one, or may not exist.
    pub fn differs_from(&self, value: &Sql) -> Sql {
        let is_loose = matches!(self.type_name.as_str(), "citext" | "interval") || self.loose_collation.is_some();
        let is_exact = self.has_equality() && !is_loose;
        let cast = Sql::from(if is_exact { "" } else { "::text COLLATE \"C\"" });
        sql!("{name}{cast} IS DISTINCT FROM {value}{cast}", name = self.sql(), cast, value)
    }

    /// `IS NOT NULL` would be false of a composite value that has a NULL field.
    pub fn has_value(&self, value: &Sql) -> Sql {
        let test = Sql::from(if self.category == 'C' { "IS DISTINCT FROM NULL" } else { "IS NOT NULL" });
        sql!("{value} {test}", value, test)
    }

    pub fn loose_collation(&self) -> Option<Sql> {
        self.loose_collation.as_ref().map(Sql::trusted)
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
        self.operator("=")
    }

    /// A comparison that the type has beside its `=`.
    pub fn operator(&self, name: &'static str) -> Sql {
        let name = Sql::from(name);
        match self.equality_schema.as_deref() {
            None | Some("pg_catalog") => name,
            Some(schema) => sql!("OPERATOR({schema}.{name})", schema = Sql::trusted(schema), name),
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

    pub fn full_name(&self) -> TableName {
        TableName { schema: Some(self.schema.clone()), name: self.name.clone() }
    }

    pub fn label(&self) -> String {
        self.full_name().label(self.is_shadowed)
    }

    /// Whether rows can be found by `key` when the `fixed` columns are given too.
    pub fn is_indexed(&self, key: &[String], fixed: &[String]) -> bool {
        self.indexes.iter().any(|index: &Index| {
            let first_free = index.columns.iter().find(|name| !fixed.contains(name));
            first_free.is_some_and(|name| key.contains(name))
                && index.predicate_columns.iter().flatten().all(|name| key.contains(name) || fixed.contains(name))
        })
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { oid: self.oid, name: self.sql(), digest: self.digest.clone() }
    }

    pub fn may(&self, privilege: &str) -> bool {
        self.privileges.iter().any(|held| held == privilege)
    }
}

/// The tables that exist, under the names they were asked for by.
pub async fn tables(tx: &Tx, names: &[TableName]) -> Result<BTreeMap<TableName, Arc<Table>>> {
    if names.is_empty() {
        return Ok(BTreeMap::new());
    }
    let schemas: Vec<&str> = names.iter().map(|table| table.schema.as_deref().unwrap_or_default()).collect();
    let bare: Vec<&str> = names.iter().map(|table| table.name.as_str()).collect();
    let statement = sql!(
        include_str!("catalog/tables.sql"),
        digest = Sql::from(stamp::DIGEST),
        is_shadowed = Sql::from(IS_SHADOWED)
    );
    let (mut found, extensions): (Vec<(i64, Json<Table>)>, _) =
        pipeline(tx.all(statement, &[&schemas, &bare]), storage::extensions(tx)).await?;
    storage::describe(tx, &extensions, found.iter_mut().map(|(_, table)| &mut table.0).collect()).await?;
    let name = |position: i64| names.get(usize::try_from(position - 1).ok()?).cloned();
    Ok(found.into_iter().filter_map(|(position, table)| Some((name(position)?, Arc::new(table.0)))).collect())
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
