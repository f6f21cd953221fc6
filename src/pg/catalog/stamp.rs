//! Tells whether a table is still what it was when a plan was made from it.

use super::Table;
use crate::error::{Error, Fault, Result};
use crate::pg::{Sql, Tx, sql};

/// A digest of what a change to the relation `m` rests on: its columns, its parents, its rules and its
/// triggers. Each real key from or to it is among those triggers, and has another for each action.
pub(super) const DIGEST: &str = "md5(concat_ws('|', m.relhasrules, m.relam, \
    ARRAY(SELECT concat_ws(' ', attnum, attname, atttypid, atttypmod, attnotnull) FROM pg_attribute \
          WHERE attrelid = m.oid AND attnum > 0 ORDER BY attnum), \
    ARRAY(SELECT concat_ws(' ', oid, ev_type, ev_enabled) FROM pg_rewrite WHERE ev_class = m.oid ORDER BY oid), \
    ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = m.oid ORDER BY inhseqno), \
    ARRAY(SELECT concat_ws(' ', oid, tgfoid, tgtype, tgenabled) FROM pg_trigger WHERE tgrelid = m.oid ORDER BY oid)))";

/// Whether a row of the catalog has been changed by a transaction that committed after the snapshot.
pub(super) const SUPERSEDED: &str = "xmax <> '0' AND ( \
    SELECT pg_xact_status((oldest::text::int8 + age(oldest::xid) - age(xmax))::text::xid8) = 'committed' \
    FROM pg_snapshot_xmin(pg_current_snapshot()) oldest WHERE age(xmax) <= age(oldest::xid))";

/// One relation as a plan knows it.
#[derive(Clone, Debug)]
pub struct Stamp {
    pub oid: i64,
    pub name: Sql,
    pub digest: String,
}

/// The tables, views and functions of some names, as a plan knows them.
#[derive(Clone, Debug, Default)]
pub struct CodeStamp {
    names: Vec<String>,
    versions: Vec<String>,
}

impl CodeStamp {
    pub async fn read(tx: &Tx, names: Vec<String>) -> Result<Self> {
        let statement = "SELECT concat_ws(' ', oid, xmin) FROM pg_proc WHERE proname = ANY ($1::name[]) AND oid >= 16384 \
             UNION ALL SELECT concat_ws(' ', oid, ARRAY(SELECT xmin FROM pg_rewrite WHERE ev_class = c.oid ORDER BY oid), \
               ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid ORDER BY 1)) \
             FROM pg_class c WHERE relname = ANY ($1::name[]) AND relpersistence <> 't' ORDER BY 1";
        let versions = if names.is_empty() { Vec::new() } else { tx.column(statement, &[&names]).await? };
        Ok(Self { names, versions })
    }

    /// Whether one has been redefined or replaced, or has other partitions.
    pub async fn is_redefined(&self, tx: &Tx) -> Result<bool> {
        let now = Self::read(tx, self.names.clone()).await?.versions;
        Ok(self.versions.iter().any(|version| !now.contains(version)))
    }

    /// Fails with [`Fault::Outdated`] in that case, and if one has a new namesake.
    pub async fn verify(&self, tx: &Tx) -> Result<()> {
        let is_same = Self::read(tx, self.names.clone()).await?.versions == self.versions;
        if is_same { Ok(()) } else { Err(outdated("something that a legal hold reads")) }
    }
}

/// Keeps other transactions from renaming the tables, or from dropping their columns or keys. It takes
/// no snapshot, so one that is taken afterwards shows the catalog as it will stay.
pub fn lock_definitions(tables: impl IntoIterator<Item = Sql>) -> Sql {
    let tables = Sql::list(tables.into_iter().map(|table| sql!("ONLY {table}", table)));
    sql!("LOCK TABLE {tables} IN ACCESS SHARE MODE", tables)
}

/// As [`lock_definitions`], and none of its rows can be rewritten either. The partitions of a wide table are too many.
pub fn lock_with_partitions(table: &Table) -> Sql {
    let only = Sql::from(if table.is_wide() { "ONLY " } else { "" });
    sql!("LOCK TABLE {only}{table} IN ACCESS SHARE MODE", only, table = table.sql())
}

/// Fails with [`Fault::Outdated`] unless each name still leads to its relation, and that is unchanged.
pub async fn verify(tx: &Tx, stamps: &[Stamp]) -> Result<()> {
    let oids: Vec<i64> = stamps.iter().map(|stamp| stamp.oid).collect();
    let names: Vec<&str> = stamps.iter().map(|stamp| stamp.name.as_str()).collect();
    let digests: Vec<&str> = stamps.iter().map(|stamp| stamp.digest.as_str()).collect();
    // Renaming a schema locks no table. This function sees the names of this moment, whatever the snapshot.
    // Nor does the lock on a definition keep its triggers from being disabled.
    let statement = sql!(
        "SELECT name FROM unnest($1, $2, $3) known (oid, name, digest) \
         WHERE to_regclass(name)::oid::int8 IS DISTINCT FROM known.oid \
            OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = known.oid::oid AND {superseded}) \
            OR digest IS DISTINCT FROM (SELECT {digest} FROM pg_class m WHERE m.oid = known.oid::oid) LIMIT 1",
        digest = Sql::from(DIGEST),
        superseded = Sql::from(SUPERSEDED)
    );
    match tx.column::<String>(statement, &[&oids, &names, &digests]).await?.pop() {
        Some(name) => Err(outdated(name)),
        None => Ok(()),
    }
}

/// Under their shortest names, so that a namesake which comes to hide one is noticed. `None` unless each is a plain
/// table that this role may lock.
pub async fn stamps_of_plain_tables(tx: &Tx, relations: &[i64]) -> Result<Option<Vec<Stamp>>> {
    let statement = sql!(
        "SELECT oid::int8, oid::regclass::text AS name, {digest} FROM pg_class m WHERE oid = ANY ($1::oid[]) \
           AND relkind = 'r' AND NOT relhassubclass AND has_table_privilege(oid, 'SELECT') \
           AND has_schema_privilege(relnamespace, 'USAGE')",
        digest = Sql::from(DIGEST)
    );
    let found: Vec<(i64, String, String)> = tx.all(statement, &[&relations]).await?;
    let stamp = |(oid, name, digest)| Stamp { oid, name: Sql::trusted(name), digest };
    Ok((found.len() == relations.len()).then(|| found.into_iter().map(stamp).collect()))
}

/// Changes whenever one of the relations is altered.
pub async fn definitions(tx: &Tx, relations: &[i64]) -> Result<Vec<String>> {
    let statement = sql!(
        "SELECT m.xmin::text || {digest} FROM pg_class m WHERE m.oid = ANY ($1::oid[]) ORDER BY m.oid",
        digest = Sql::from(DIGEST)
    );
    tx.column(statement, &[&relations]).await
}

pub fn outdated(table: impl std::fmt::Display) -> Error {
    Error::database(Fault::Outdated, format!("the definition of {table} changed meanwhile; try again"), None)
}
