//! An update has to take effect, although a trigger may skip it, or put the old values back.
//!
//! A trigger may also alter a new value, as long as the rule is then done with the row.

use std::collections::BTreeMap;

use super::Executor;
use crate::error::Result;
use crate::pg::catalog::Event;
use crate::pg::{Address, Keys, Param, Sql, sql, with_keys};
use crate::sql::change::Part;
use crate::sql::effects;

/// For each row, a digest of each value that an update is to replace.
pub type Replaced = Vec<(Address, Vec<String>)>;

impl Executor<'_> {
    /// Those of the rule's rows whose update has not taken effect.
    pub(super) async fn undone_own(
        &self,
        addresses: &[Address],
        keys: &Keys,
        replaced: Replaced,
    ) -> Result<Vec<Address>> {
        let rule = self.full_rule;
        let statement =
            effects::after_update(&rule.table, self.leaf.oid, &rule.change.assignments, &effects::is_due(rule));
        self.undone(statement, &with_keys(&[&addresses], &keys.literals()), replaced).await
    }

    /// Comes before the part is changed. Empty unless it is an update that triggers can alter.
    pub(super) async fn before_update(&self, part: &Part<'_>) -> Result<Replaced> {
        if part.assignments.is_empty() || !part.table.runs_code_on(Event::Update) {
            return Ok(Replaced::new());
        }
        self.tx.all(effects::before_update(part), &[&part.addresses]).await
    }

    pub(super) async fn undone_in(&self, part: &Part<'_>, replaced: Replaced) -> Result<Vec<Address>> {
        if replaced.is_empty() {
            return Ok(Vec::new());
        }
        let statement = effects::after_update(part.table, part.leaf, &part.assignments, &sql!("false"));
        self.undone(statement, &[&part.addresses], replaced).await
    }

    /// The rows that are due again, or still have a value that was to be replaced.
    async fn undone(&self, after_update: Sql, params: &[&dyn Param], replaced: Replaced) -> Result<Vec<Address>> {
        let replaced = BTreeMap::from_iter(replaced);
        let mut rows: Vec<(Address, Vec<String>, bool)> = self.tx.all(after_update, params).await?;
        rows.retain(|(address, digests, is_due)| {
            *is_due || replaced.get(address).into_iter().flatten().zip(digests).any(|(old, new)| old == new)
        });
        Ok(rows.into_iter().map(|(address, ..)| address).collect())
    }
}
