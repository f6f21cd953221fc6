//! `drop_partitions`: finds the partitions that have wholly expired.

use jiff::Timestamp;

use crate::error::Result;
use crate::pg::{Sql, SqlContext, Tx};
use crate::plan::{Age, Rule};
use crate::sql::change::table;
use crate::sql::holds;
use crate::store::partitions::{self, Partition};

#[derive(Default)]
pub struct Expired {
    /// One that is half detached first, and then the oldest.
    pub droppable: Vec<Partition>,
    /// Why other rows have to go one by one.
    pub objections: Vec<String>,
}

/// Keeps no lock, since a concurrent detach would wait for it.
pub async fn expired(tx: &Tx, rule: &Rule, as_of: Timestamp) -> Result<Expired> {
    let objection = match rule.age() {
        _ if let Some(reason) = rule.purge().and_then(|purge| purge.config.goes_by_row()) => reason.to_owned(),
        Some(age) if partitions::is_range_key(tx, rule, age).await? => {
            return tx.rehearse(by_bounds(tx, rule, age, as_of)).await;
        }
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
            Some(objection) => checked.objections.push(format!("{} {objection}", partition.label())),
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
        query: table::rows(&name),
        context: None,
    });
    let undated = rule.age().filter(|_| partition.may_have_undated).map(|age| {
        let rows =
            if age.holds_uuids() { "uuids that are not of version 7" } else { "times that stand for \"not yet\"" };
        let query = table::rows_where(&name, &age.undated());
        Exception { rows: rows.to_owned(), query, context: None }
    });
    held.chain(read).chain(undated).collect()
}

/// Says what the partition holds that forbids its drop. To be unable to find out forbids it too.
pub async fn row_that_stays(tx: &Tx, rule: &Rule, partition: &Partition) -> Result<Option<String>> {
    for Exception { rows, query, context } in exceptions(rule, partition) {
        let exists = tx.value(table::exists(&query), &[]);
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

async fn by_bounds(tx: &Tx, rule: &Rule, age: &Age, as_of: Timestamp) -> Result<Expired> {
    let mut expired = Expired::default();
    for partition in partitions::past_cutoff(tx, rule, age, as_of).await? {
        match &partition.objection {
            Some(objection) => expired.objections.push(format!("{} {objection}", partition.label())),
            None => expired.droppable.push(partition),
        }
    }
    Ok(expired)
}
