//! The tables that hold rows, as they are at this moment.

use super::{Kind, Table};
use crate::error::Result;
use crate::pg::{Sql, Tx, record, sql};

record! {
    #[derive(Clone, Debug, Default)]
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
    /// A table that holds its rows itself. Its size is not read.
    pub fn of_plain(table: &Table) -> Self {
        Self { oid: table.oid, schema: table.schema.clone(), name: table.name.clone(), ..Self::default() }
    }

    pub fn sql(&self) -> Sql {
        Sql::qualified(&self.schema, &self.name)
    }
}

impl Table {
    /// The oids of all its members.
    pub fn relations(&self) -> Vec<i64> {
        self.members.iter().map(|member| member.oid).collect()
    }

    /// For a `FROM` clause that reaches as far as a real key does: to partitions, but not to inheritance children.
    pub fn without_heirs(&self) -> Sql {
        if self.kind == Kind::Partitioned { self.sql() } else { sql!("ONLY {table}", table = self.sql()) }
    }

    /// Whether every leaf can find its rows by `key`.
    pub fn is_indexed(&self, key: &[String]) -> bool {
        self.leaves().all(|leaf| leaf.is_indexed(key, &[]))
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
