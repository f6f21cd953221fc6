//! What a user's SQL means depends on the session that reads it. Whoever stores such SQL stores this with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::catalog::{self, Code};
use super::{Database, Sql, Tx, sql};
use crate::error::Result;

// Neither returns a row, so that they can be queued.
const SAVE: &str = "SELECT WHERE set_config('pgsweep.timezone', current_setting('TimeZone'), true) \
                    || set_config('pgsweep.date_style', current_setting('DateStyle'), true) \
                    || set_config('pgsweep.search_path', current_setting('search_path'), true) IS NULL";
const RESTORE: &str = "SELECT WHERE set_config('TimeZone', current_setting('pgsweep.timezone'), true) \
                       || set_config('DateStyle', current_setting('pgsweep.date_style'), true) \
                       || set_config('search_path', current_setting('pgsweep.search_path'), true) IS NULL";

/// The settings that give a meaning to times with no offset, to dates such as `01/02/24`, and to names with no schema.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SqlContext {
    pub timezone: String,
    /// `MDY`, `DMY` or `YMD`.
    #[serde(default = "year_first")]
    pub date_order: String,
    /// The schemas themselves, since `$user` is another one for each role.
    pub search_path: Vec<String>,
    /// The schema in which each table and function was found that the SQL names without one.
    #[serde(default)]
    pub names: BTreeMap<String, String>,
}

fn year_first() -> String {
    "YMD".into()
}

impl SqlContext {
    /// The one that is in force in `tx`.
    pub async fn read(tx: &Tx) -> Result<Self> {
        let statement = "SELECT current_setting('TimeZone'), right(current_setting('DateStyle'), 3), current_schemas(false)::text[]";
        let (timezone, date_order, search_path) = tx.one(statement, &[]).await?;
        Ok(Self { timezone, date_order, search_path, names: BTreeMap::new() })
    }

    /// The same, with what the names in `text` stand for now.
    pub async fn read_for(tx: &Tx, text: &str) -> Result<Self> {
        let context = Self::read(tx).await?;
        let statement = context.resolve(Code::read(tx, text, &[]).await?.bare_names());
        let names = tx.all::<(String, String)>(statement, &[]).await?.into_iter().collect();
        Ok(Self { names, ..context })
    }

    /// Schema version 2 stored none. It read SQL in the config's `zone`, and dates with the year first.
    pub fn of_version_2(self, zone: &str) -> Self {
        Self { timezone: zone.into(), date_order: year_first(), ..self }
    }

    /// Puts it in force for `work` alone. If that fails, the rollback of a savepoint has to undo it.
    pub async fn apply<T>(&self, tx: &Tx, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut before = vec![Sql::from(SAVE), self.set()];
        if !self.names.is_empty() {
            // A namesake may be newer than the plan. The cast cannot succeed.
            before.push(sql!("SELECT FROM ({shifts}) shifts WHERE cause::bool", shifts = self.shifts()));
        }
        tx.between(Sql::join(before, "; "), work, RESTORE).await
    }

    /// Why `text` would not mean in `tx` what it meant where this was read.
    pub async fn fault(&self, tx: &Tx, text: &str) -> Result<Option<String>> {
        if let Some(schema) = self.closed_schema(tx, text).await? {
            return Ok(Some(format!("this role lacks USAGE on the schema {schema}")));
        }
        if let Some(cause) = tx.column(self.shifts(), &[]).await?.pop() {
            return Ok(Some(cause));
        }
        match tx.rehearse(tx.run(self.set())).await {
            Err(error) if error.is_rejection() => Ok(Some(error.to_string())),
            set => set.map(|()| None),
        }
    }

    /// Fails if a namesake that is newer than the plan has taken one of its names.
    pub async fn verify_names(&self, tx: &Tx) -> Result<()> {
        let shifts = if self.names.is_empty() { Vec::new() } else { tx.column::<String>(self.shifts(), &[]).await? };
        if shifts.is_empty() { Ok(()) } else { Err(catalog::outdated("a name in the rule's SQL")) }
    }

    /// One of its schemas that this role may not use, and that has something which `text` names. PostgreSQL would
    /// pass over it in silence, and take a namesake from the next.
    async fn closed_schema(&self, tx: &Tx, text: &str) -> Result<Option<String>> {
        let statement = "SELECT nspname::text FROM pg_namespace n \
             WHERE nspname = ANY ($1) AND NOT has_schema_privilege(oid, 'USAGE') AND EXISTS ( \
               SELECT FROM pg_class WHERE relnamespace = n.oid AND strpos(lower($2), lower(relname)) > 0 UNION ALL \
               SELECT FROM pg_proc WHERE pronamespace = n.oid AND strpos(lower($2), lower(proname)) > 0)";
        let schemas: Vec<&str> = self.search_path.iter().map(String::as_str).collect();
        Ok(tx.column(statement, &[&schemas, &text]).await?.pop())
    }

    /// A query for the first of its schemas that has a table or a function for each of `names`.
    fn resolve<'a>(&self, names: impl Iterator<Item = &'a String>) -> Sql {
        sql!(
            "SELECT DISTINCT ON (name) name::text, nspname::text AS schema FROM ( \
               SELECT relname, relnamespace FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') \
               UNION ALL SELECT proname, pronamespace FROM pg_proc) named (name, namespace) \
             JOIN pg_namespace n ON n.oid = namespace \
             WHERE name = ANY ({names}::name[]) AND nspname = ANY ({path}::name[]) \
             ORDER BY name, array_position({path}::name[], nspname)",
            names = Sql::text_array(names),
            path = Sql::text_array(&self.search_path)
        )
    }

    /// A query for its names that have passed to another schema, in words.
    fn shifts(&self) -> Sql {
        sql!(
            "SELECT format('%1$s meant %2$s.%1$s, and now means %3$s.%1$s', name, value, schema) AS cause \
             FROM ({now}) now JOIN jsonb_each_text({then}) ON key = name WHERE value <> schema OFFSET 0",
            now = self.resolve(self.names.keys()),
            then = Sql::literal(&serde_json::json!(self.names).to_string())
        )
    }

    /// Whether `zone` is its time zone.
    pub fn is_in(&self, zone: &str) -> bool {
        let plain = |zone: &str| match zone.trim_start_matches("Etc/").to_uppercase() {
            name if name == "GMT" => "UTC".to_owned(),
            name => name,
        };
        plain(&self.timezone) == plain(zone)
    }

    /// Puts it in force until the end of the transaction. It takes no snapshot.
    pub fn set(&self) -> Sql {
        let schemas = if self.search_path.is_empty() { sql!("''") } else { Sql::idents(&self.search_path) };
        sql!(
            "SET LOCAL TimeZone = {timezone}; SET LOCAL DateStyle = {order}; SET LOCAL search_path = {schemas}",
            timezone = Sql::literal(&self.timezone),
            order = Sql::literal(&self.date_order),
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
