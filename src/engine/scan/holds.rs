//! Tests legal holds, for the executor and for whatever foretells it.

use crate::engine::cascade::Row;
use crate::error::{Error, Fault, Result};
use crate::pg::catalog::{self, Table};
use crate::pg::{Address, Tx};
use crate::plan::{Assignment, Protection, Protections};
use crate::sql::holds;

/// Their addresses pass through memory.
const MOST_COMPARED: i64 = 2_000_000;

/// For each hold that protects some of the rows: why, and which. One that raises an error protects them all.
pub async fn protected_at(
    tx: &Tx,
    holds: &Protections,
    table: &Table,
    leaf: i64,
    addresses: &[Address],
) -> Result<Vec<(String, Vec<Address>)>> {
    let lapses = holds.in_force.iter().filter_map(|hold| hold.lapse(&table.label(), |sources| sources.overlap(table)));
    let mut found: Vec<_> = lapses.map(|cause| (cause, addresses.to_vec())).collect();
    // A leaf that the plan lacks is a new partition, which the statement finds through its table.
    let is_known = table.has_member(leaf);
    for hold in holds.on(table).filter(|hold| !is_known || hold.table.has_member(leaf)) {
        match tx.savepoint(hold.context.apply(tx, tx.column(holds::at_addresses(hold, leaf), &[&addresses]))).await {
            Ok(held) => found.push((hold.cause(), held)),
            Err(error) if error.is_rejection() => {
                found.push((format!("{}, which cannot be evaluated: {error}", hold.cause()), addresses.to_vec()));
            }
            Err(error) => return Err(error),
        }
    }
    found.retain(|(_, held)| !held.is_empty());
    Ok(found)
}

/// Why these rows cannot get the `assignments`, or with none be deleted, if a hold is known to depend on them.
/// It changes nothing, and so sees only what the condition itself reads by the table's bare name.
pub async fn depending_on(
    tx: &Tx,
    holds: &Protections,
    table: &Table,
    rows: &[Row],
    assignments: &[Assignment],
) -> Result<Option<String>> {
    let (leaves, addresses): (Vec<i64>, Vec<Address>) = rows.iter().map(|row| (row.leaf, row.address)).unzip();
    for hold in holds.reading(table).filter(|_| !rows.is_empty()) {
        let statement = holds::lifted_by(hold, table, assignments);
        if let Ok(true) = tx.attempt(hold.context.apply(tx, tx.value(statement, &[&leaves, &addresses]))).await? {
            return Ok(Some(hold.dependence()));
        }
    }
    Ok(None)
}

/// All that a hold protects at one moment.
pub struct ProtectedRows<'a> {
    hold: &'a Protection,
    by_leaf: Vec<(i64, Vec<Address>)>,
    /// Those leaves, and all that they belong to.
    relations: Vec<i64>,
    definitions: Vec<String>,
}

impl<'a> ProtectedRows<'a> {
    pub async fn list(tx: &Tx, hold: &'a Protection) -> Result<Self> {
        if let Some(fault) = &hold.fault {
            return Err(cannot_tell(hold, fault));
        }
        let list = tx.all::<(i64, Vec<Address>)>(holds::addresses(hold, MOST_COMPARED + 1), &[]);
        let by_leaf = ask(tx, hold, list).await?;
        if by_leaf.iter().map(|(_, addresses)| addresses.len() as i64).sum::<i64>() > MOST_COMPARED {
            return Err(cannot_tell(hold, format!("it protects more than {MOST_COMPARED} rows")));
        }
        let leaves: Vec<i64> = by_leaf.iter().map(|(leaf, _)| *leaf).collect();
        let relations = catalog::with_ancestors(tx, &leaves).await?;
        Ok(Self { hold, by_leaf, definitions: catalog::definitions(tx, &relations).await?, relations })
    }

    /// A row that was deleted or updated is no longer at its address.
    pub async fn require_still_protected(&self, tx: &Tx) -> Result<()> {
        if catalog::definitions(tx, &self.relations).await? != self.definitions {
            return Err(Error::protected(format!("{}, and a trigger would alter their table", self.hold.cause())));
        }
        for (leaf, addresses) in &self.by_leaf {
            let counted = ask(tx, self.hold, tx.one(holds::count_at(self.hold, *leaf), &[addresses])).await;
            // The rollback undoes a trigger's own migration, so a new plan would fare no better.
            let (present, protected): (i64, i64) = counted.map_err(|error| match error.is(Fault::Outdated) {
                true => cannot_tell(self.hold, "a trigger may change what its names mean"),
                false => error,
            })?;
            if present < addresses.len() as i64 {
                let cause = format!("{}, and a trigger or rule would change them", self.hold.cause());
                return Err(Error::protected(cause));
            }
            if protected < present {
                return Err(Error::protected(self.hold.dependence()));
            }
        }
        Ok(())
    }
}

async fn ask<T>(tx: &Tx, hold: &Protection, question: impl Future<Output = Result<T>>) -> Result<T> {
    hold.context.apply(tx, question).await.map_err(|error| match error.is_rejection() {
        true => cannot_tell(hold, error),
        false => error,
    })
}

fn cannot_tell(hold: &Protection, why: impl std::fmt::Display) -> Error {
    let message = format!("the legal hold {} may protect or depend on rows that this changes: {why}", hold.name);
    Error::protected(message)
}
