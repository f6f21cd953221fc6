//! A purge's expired partitions, and its note of the one that it is detaching.

use jiff::Timestamp;

use crate::error::Result;
use crate::pg::{IS_SHADOWED, Sql, TableName, Tx, record, sql};
use crate::plan::{Age, DroppedPartition, Rule};
use crate::sql::change::table;

record! {
    pub struct Partition {
        pub oid: i64,
        schema: String,
        name: String,
        is_shadowed: bool,
        pub attached: bool,
        /// A concurrent detach has begun.
        pub pending: bool,
        /// PostgreSQL allows no concurrent detach beside a default partition.
        pub concurrently: bool,
        /// Its range takes in values that say nothing of a row's age.
        pub may_have_undated: bool,
        /// A reason to delete its rows instead.
        pub objection: Option<String>,
    }
}

impl Partition {
    pub fn name(&self) -> TableName {
        TableName { schema: Some(self.schema.clone()), name: self.name.clone() }
    }

    pub fn label(&self) -> String {
        self.name().label(self.is_shadowed)
    }
}

record! {
    /// A partition whose rows the application cannot see, since its drop is half done.
    pub struct Missing {
        pub rule: String,
        pub oid: i64,
        /// As SQL, like `table` and `bound`.
        pub name: String,
        pub table: String,
        bound: String,
        pending: bool,
        /// A job that is not paused is going to drop it.
        pub is_awaited: bool,
    }
}

pub async fn missing(tx: &Tx) -> Result<Vec<Missing>> {
    tx.all(include_str!("missing_partitions.sql"), &[]).await
}

/// Attaches it again. PostgreSQL cannot call off a detach, so that has to end first.
pub async fn put_back(tx: &Tx, partition: &Missing) -> Result<()> {
    let (table, name) = (Sql::trusted(&partition.table), Sql::trusted(&partition.name));
    if partition.pending {
        tx.run(table::detach(&table, &name, " FINALIZE")).await?;
    }
    tx.run(table::attach(&table, &name, &Sql::trusted(&partition.bound))).await?;
    tx.execute("UPDATE pgsweep.rules SET detaching = NULL WHERE name = $1", &[&partition.rule]).await.map(drop)
}

pub async fn is_range_key(tx: &Tx, rule: &Rule, age: &Age) -> Result<bool> {
    let statement = "SELECT EXISTS (SELECT FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid \
                     WHERE partrelid = to_regclass($1) AND partstrat = 'r' AND partnatts = 1 AND attnum = partattrs[0] AND attname = $2)";
    tx.value(statement, &[&rule.table.sql().as_str(), &age.column.name]).await
}

/// Those that end at or before the cutoff, and the one that the rule has detached and not yet dropped.
pub async fn past_cutoff(tx: &Tx, rule: &Rule, age: &Age, as_of: Timestamp) -> Result<Vec<Partition>> {
    let (kind, cutoff, last_undated) = (age.type_sql(), age.bound(as_of), age.last_undated());
    let is_shadowed = Sql::from(IS_SHADOWED);
    let statement = sql!(include_str!("expired_partitions.sql"), kind, cutoff, last_undated, is_shadowed);
    let is_kept = rule.safeguards.undo.value().is_some();
    tx.all(statement, &[&rule.table.sql().as_str(), &rule.name, &is_kept]).await
}

/// With no `oid`, it clears the note.
pub async fn note_detaching(
    tx: &Tx,
    rule: &Rule,
    oid: Option<i64>,
    definition: Option<DroppedPartition>,
) -> Result<()> {
    // The rule may have another table by the time that the note is read.
    let statement = "UPDATE pgsweep.rules SET detaching = $2::oid, \
                       detaching_definition = nullif($3, 'null'::jsonb) || jsonb_build_object('table', $4::text) WHERE name = $1";
    let table = rule.table.sql();
    tx.execute(statement, &[&rule.name, &oid, &serde_json::json!(definition), &table.as_str()]).await.map(drop)
}

pub async fn noted_definition(tx: &Tx, rule: &Rule) -> Result<Option<DroppedPartition>> {
    let statement = "SELECT coalesce(detaching_definition, 'null') FROM pgsweep.rules WHERE name = $1";
    Ok(tx.documents(statement, &[&rule.name]).await?.pop().flatten())
}

pub async fn forget_unless_detached(tx: &Tx, rule: &Rule) -> Result<()> {
    let statement = "UPDATE pgsweep.rules SET detaching = NULL WHERE name = $1 \
                     AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = detaching AND NOT inhdetachpending)";
    tx.execute(statement, &[&rule.name]).await.map(drop)
}
