//! What commands that look over a whole schema ask of it.

use std::collections::BTreeMap;

use super::catalog::{ForeignKey, Table};
use super::name::OWNS_NAME;
use super::{Sql, Tx, sql};
use crate::error::Result;

/// The tables of `public` that their bare names find.
pub async fn bare_names(tx: &Tx) -> Result<Vec<String>> {
    let statement = "SELECT relname::text FROM pg_class \
         WHERE relnamespace = to_regnamespace('public') AND relkind IN ('r', 'p') AND pg_table_is_visible(oid)";
    tx.column(statement, &[]).await
}

/// The key's comment, and whether it was written `SET NULL (columns)`.
pub async fn key_remarks(tx: &Tx, key: &ForeignKey) -> Result<(Option<String>, bool)> {
    let statement = "SELECT obj_description(oid, 'pg_constraint'), to_jsonb(k) ->> 'confdelsetcols' IS NOT NULL \
                     FROM pg_constraint k WHERE conrelid = $1::oid AND conname = $2";
    tx.one(statement, &[&key.child, &key.name]).await
}

/// The label, pages and rows of each table, which is given by its schema and name.
pub async fn sizes<'a>(
    tx: &Tx,
    tables: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Result<Vec<(String, i64, i64)>> {
    let (schemas, names): (Vec<&str>, Vec<&str>) = tables.into_iter().unzip();
    let statement = "SELECT c.oid::regclass::text, pg_relation_size(c.oid) / current_setting('block_size')::int8, \
           reltuples::int8 \
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE (nspname, relname) IN (SELECT * FROM unnest($1::name[], $2::name[])) ORDER BY 1";
    tx.all(statement, &[&schemas, &names]).await
}

/// Every table of the application, with its columns and which of them a real key is on.
pub async fn tables<T: serde::de::DeserializeOwned>(tx: &Tx) -> Result<Vec<T>> {
    tx.documents(sql!(include_str!("inventory.sql"), owns_name = Sql::from(OWNS_NAME)), &[]).await
}

/// By column. It is no part of a [`Table`], because reading it needs a lock.
pub async fn virtual_expressions(tx: &Tx, table: &Table) -> Result<BTreeMap<String, Sql>> {
    if !table.columns.iter().any(|column| column.is_virtual) {
        return Ok(BTreeMap::new());
    }
    let statement = "SELECT attname::text, pg_get_expr(adbin, adrelid) FROM pg_attrdef \
         JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE adrelid = $1::oid AND attgenerated = 'v'";
    let found: Vec<(String, String)> = tx.all(statement, &[&table.oid]).await?;
    Ok(found.into_iter().map(|(name, expression)| (name, Sql::trusted(expression))).collect())
}

pub async fn name_of(tx: &Tx, oid: i64) -> Result<Sql> {
    tx.value::<String>("SELECT $1::oid::regclass::text", &[&oid]).await.map(Sql::trusted)
}

pub async fn database_and_role(tx: &Tx) -> Result<(String, String)> {
    tx.one("SELECT current_database()::text, session_user::text", &[]).await
}

/// The schema of each table that the search path finds by one of these names, and its oid with those of its heirs.
pub async fn found_by_names(tx: &Tx, names: &[&str]) -> Result<BTreeMap<String, (String, Vec<i64>)>> {
    let statement = "SELECT relname::text, nspname::text, ARRAY( \
           WITH RECURSIVE family AS (SELECT c.oid UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = oid) \
           SELECT oid::int8 FROM family) \
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE relname = ANY ($1::name[]) AND relkind IN ('r', 'p') AND pg_table_is_visible(c.oid)";
    let found: Vec<(String, String, Vec<i64>)> = tx.all(statement, &[&names.to_vec()]).await?;
    Ok(found.into_iter().map(|(name, schema, family)| (name, (schema, family))).collect())
}

pub async fn oid_of(tx: &Tx, name: &Sql) -> Result<Option<i64>> {
    tx.value("SELECT to_regclass($1)::oid::int8", &[&name.as_str()]).await
}
