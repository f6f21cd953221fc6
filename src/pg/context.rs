//! What a user's SQL means depends on the session that reads it. Whoever stores such SQL stores this with it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Database, Sql, Tx, sql};
use crate::error::Result;

// Neither returns a row, so that they can be queued.
const SAVE: &str = "SELECT WHERE set_config('pgsweep.timezone', current_setting('TimeZone'), true) \
                    || set_config('pgsweep.search_path', current_setting('search_path'), true) IS NULL";
const RESTORE: &str = "SELECT WHERE set_config('TimeZone', current_setting('pgsweep.timezone'), true) \
                       || set_config('search_path', current_setting('pgsweep.search_path'), true) IS NULL";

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

    /// Puts it in force for `work` alone. If that fails, the rollback of a savepoint has to undo it.
    pub async fn apply<T>(&self, tx: &Tx, work: impl Future<Output = Result<T>>) -> Result<T> {
        tx.between(sql!("{save}; {set}", save = Sql::from(SAVE), set = self.set()), work, RESTORE).await
    }

    /// One of its schemas that this role may not use, and that has something which `text` names. PostgreSQL would
    /// pass over it in silence, and take a namesake from the next.
    pub async fn closed_schema(&self, tx: &Tx, text: &str) -> Result<Option<String>> {
        let statement = "SELECT nspname::text FROM pg_namespace n \
             WHERE nspname = ANY ($1) AND NOT has_schema_privilege(oid, 'USAGE') AND EXISTS ( \
               SELECT FROM pg_class WHERE relnamespace = n.oid AND strpos(lower($2), lower(relname)) > 0 UNION ALL \
               SELECT FROM pg_proc WHERE pronamespace = n.oid AND strpos(lower($2), lower(proname)) > 0)";
        let schemas: Vec<&str> = self.search_path.iter().map(String::as_str).collect();
        Ok(tx.column(statement, &[&schemas, &text]).await?.pop())
    }

    /// Whether `zone` is its time zone.
    pub fn is_in(&self, zone: &str) -> bool {
        self.timezone.trim_start_matches("Etc/").eq_ignore_ascii_case(zone.trim_start_matches("Etc/"))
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

impl Database {
    /// The same connections. With a `context`, their transactions read SQL under that.
    pub fn within(&self, context: Option<&SqlContext>) -> Self {
        Self(Arc::clone(&self.0), context.map(|context| Arc::new(context.set())).or_else(|| self.1.clone()))
    }
}
