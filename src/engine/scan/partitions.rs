//! `drop_partitions`: finds the partitions that have wholly expired.

use jiff::Timestamp;

use crate::error::Result;
use crate::pg::{Sql, SqlContext, TableName, Tx, record, sql};
use crate::plan::{Age, Rule};
use crate::sql::holds;

record! {
    pub struct Partition {
        pub oid: i64,
        schema: String,
        name: String,
        pub attached: bool,
        /// A concurrent detach has begun.
        pub pending: bool,
        /// PostgreSQL allows no concurrent detach beside a default partition.
        pub concurrently: bool,
        /// Its range takes in values that say nothing of a row's age.
        may_have_undated: bool,
        objection: Option<String>,
    }
}

#[derive(Default)]
pub struct Expired {
    /// One that is half detached first, and then the oldest.
    pub droppable: Vec<Partition>,
    /// Why other rows have to go one by one.
    pub objections: Vec<String>,
}

impl Partition {
    pub fn name(&self) -> TableName {
        TableName { schema: Some(self.schema.clone()), name: self.name.clone() }
    }
}

/// Keeps no lock, since a concurrent detach would wait for it.
pub async fn expired(tx: &Tx, rule: &Rule, as_of: Timestamp) -> Result<Expired> {
    let objection = match rule.age() {
        _ if let Some(reason) = rule.purge().and_then(|purge| purge.config.goes_by_row()) => reason.to_owned(),
        Some(age) if is_range_key(tx, rule, age).await? => return tx.rehearse(by_bounds(tx, rule, age, as_of)).await,
        _ => format!("{} is not partitioned by range on the `older_than` column alone", rule.table.label()),
    };
    Ok(Expired { droppable: Vec::new(), objections: vec![objection] })
}

/// As [`expired`], but it also reads the partitions that could hold a row which has to stay.
pub async fn expired_in_full(tx: &Tx, rule: &Rule, as_of: Timestamp) -> Result<Expired> {
    let Expired { droppable, objections } = expired(tx, rule, as_of).await?;
    let mut checked = Expired { droppable: Vec::new(), objections };
    for partition in droppable {
        match tx.rehearse(row_that_stays(tx, rule, &partition)).await? {
            Some(objection) => checked.objections.push(format!("{} {objection}", partition.name().short())),
            None => checked.droppable.push(partition),
        }
    }
    Ok(checked)
}

/// A kind of row that keeps an expired partition from being dropped whole.
pub struct Exception<'a> {
    /// In words.
    rows: String,
    query: Sql,
    context: Option<&'a SqlContext>,
}

pub fn exceptions<'a>(rule: &'a Rule, partition: &Partition) -> Vec<Exception<'a>> {
    let name = partition.name().sql();
    let held = rule.holds.on(&rule.table).map(|hold| Exception {
        rows: format!("rows under the legal hold {}", hold.name),
        query: holds::in_partition(hold, &rule.table, partition.oid, &name),
        context: Some(&hold.context),
    });
    let read = rule.holds.reading(&rule.table).map(|hold| Exception {
        rows: format!("rows that the legal hold {} reads", hold.name),
        query: sql!("SELECT FROM {name}", name),
        context: None,
    });
    let undated = rule.age().filter(|_| partition.may_have_undated).map(|age| {
        let rows =
            if age.holds_uuids() { "uuids that are not of version 7" } else { "times that stand for \"not yet\"" };
        let query = sql!("SELECT FROM {name} WHERE {undated}", name, undated = age.undated());
        Exception { rows: rows.to_owned(), query, context: None }
    });
    held.chain(read).chain(undated).collect()
}

/// Says what the partition holds that forbids its drop. To be unable to find out forbids it too.
pub async fn row_that_stays(tx: &Tx, rule: &Rule, partition: &Partition) -> Result<Option<String>> {
    for Exception { rows, query, context } in exceptions(rule, partition) {
        let exists = tx.value(sql!("SELECT EXISTS ({query})", query), &[]);
        let found = match context {
            Some(context) => tx.attempt(context.apply(tx, exists)).await?,
            None => tx.attempt(exists).await?,
        };
        match found {
            Ok(false) => {}
            Ok(true) => return Ok(Some(format!("has {rows}"))),
            Err(error) => return Ok(Some(format!("may have {rows} ({error})"))),
        }
    }
    Ok(None)
}

async fn is_range_key(tx: &Tx, rule: &Rule, age: &Age) -> Result<bool> {
    let statement = "SELECT EXISTS (SELECT FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid \
                     WHERE partrelid = to_regclass($1) AND partstrat = 'r' AND partnatts = 1 AND attnum = partattrs[0] AND attname = $2)";
    tx.value(statement, &[&rule.table.sql().as_str(), &age.column.name]).await
}

async fn by_bounds(tx: &Tx, rule: &Rule, age: &Age, as_of: Timestamp) -> Result<Expired> {
    let (kind, cutoff, last_undated) = (age.type_sql(), age.bound(as_of), age.last_undated());
    let statement = Sql::trusted(format!(
        include_str!("expired_partitions.sql"),
        kind = kind,
        cutoff = cutoff,
        last_undated = last_undated
    ));
    let is_kept = rule.safeguards.undo.value().is_some();
    let mut expired = Expired::default();
    for partition in tx.all::<Partition>(statement, &[&rule.table.sql().as_str(), &rule.name, &is_kept]).await? {
        match &partition.objection {
            Some(objection) => expired.objections.push(format!("{} {objection}", partition.name().short())),
            None => expired.droppable.push(partition),
        }
    }
    Ok(expired)
}
