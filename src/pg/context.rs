//! What a user's SQL means depends on the session that reads it. Whoever stores such SQL stores this with it.

use serde::{Deserialize, Serialize};

use super::{Sql, Tx, sql};
use crate::error::Result;

/// The settings that give a meaning to times with no offset, and to names with no schema.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SqlContext {
    pub timezone: String,
    /// The schemas themselves, since `$user` is another one for each role.
    pub search_path: Vec<String>,
}

impl SqlContext {
    /// The one that is in force in `tx`.
    pub async fn read(tx: &Tx) -> Result<Self> {
        let statement = "SELECT current_setting('TimeZone'), current_schemas(false)::text[]";
        let (timezone, search_path) = tx.one(statement, &[]).await?;
        Ok(Self { timezone, search_path })
    }

    /// Puts it in force until the end of the transaction. It takes no snapshot.
    pub fn set(&self) -> Sql {
        let schemas = if self.search_path.is_empty() { sql!("''") } else { Sql::idents(&self.search_path) };
        sql!(
            "SET LOCAL TimeZone = {timezone}; SET LOCAL search_path = {schemas}",
            timezone = Sql::literal(&self.timezone),
            schemas
        )
    }
}
