//! What is remembered of a real key, and the statements that bring it back.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::pg::catalog::{ForeignKey, KeyAction};
use crate::pg::{Sql, TableName, Tx, inventory, sql};

/// The tables and the `ON DELETE` action come from the link, so that they follow a rename or a new choice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RealKey {
    pub name: String,
    /// The partition or inheritance child that it was declared on. `None` is the link's own table.
    pub member: Option<TableName>,
    /// In the key's order, which may not be the link's.
    pub columns: Vec<String>,
    pub on_update: KeyAction,
    /// It was written `SET NULL (columns)`.
    pub lists_columns: bool,
    pub match_full: bool,
    pub deferrable: bool,
    pub deferred: bool,
    pub comment: Option<String>,
}

impl RealKey {
    /// `table` is the oid of the link's own table.
    pub async fn read(tx: &Tx, key: &ForeignKey, table: i64) -> Result<Self> {
        let (comment, lists_columns) = inventory::key_remarks(tx, key).await?;
        Ok(Self {
            name: key.name.clone(),
            member: (key.child != table).then(|| key.child_name.clone()),
            columns: key.columns.clone(),
            on_update: key.on_update,
            lists_columns,
            match_full: key.match_full,
            deferrable: key.deferrable,
            deferred: key.deferred,
            comment,
        })
    }

    /// All that follows the referenced columns.
    pub fn options(&self, on_delete: &Sql) -> Sql {
        let options = [
            self.match_full.then(|| sql!("MATCH FULL")),
            Some(sql!("ON UPDATE {action}", action = Sql::from(self.on_update.words()))),
            Some(sql!("ON DELETE {on_delete}", on_delete)),
            self.deferrable.then(|| sql!("DEFERRABLE")),
            self.deferred.then(|| sql!("INITIALLY DEFERRED")),
        ];
        Sql::join(options.into_iter().flatten(), " ")
    }
}
