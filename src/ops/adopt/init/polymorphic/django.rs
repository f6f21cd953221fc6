//! Django's generic keys: `object_id` beside `content_type_id`.

use super::ParentType;
use crate::error::Result;
use crate::ops::adopt::entry::scalar;
use crate::ops::adopt::init::{Tables, tables_named};
use crate::pg::catalog::{Column, Table};
use crate::pg::{Database, Sql};
use crate::sql::sample;

pub const ADMIN_LOG: &str = "django_admin_log";
const CONTENT_TYPES: &str = "django_content_type";

/// The content type that goes with `object_id`, `object_pk`, `actor_object_id` or `target_id`.
pub fn type_column<'t>(child: &'t Table, id: &Column) -> Option<&'t Column> {
    // A bare `id` is the row's own.
    if id.name == "id" {
        return None;
    }
    let prefix = ["object_id", "object_pk", "id"].iter().find_map(|ending| id.name.strip_suffix(ending))?;
    ["content_type_id", "ct_id"].iter().find_map(|ending| child.column(&format!("{prefix}{ending}")))
}

pub fn content_types<'t>(tables: &'t Tables, child: &Table) -> Option<&'t Table> {
    tables_named(tables, child, CONTENT_TYPES).next()
}

/// The models that have these content type ids.
pub async fn parent_types(database: &Database, content_types: &Table, ids: &[String]) -> Result<Vec<ParentType>> {
    let tx = database.begin().await?;
    let models: Vec<(String, String)> = tx.all(sample::django_models(content_types, ids), &[]).await?;
    tx.rollback();
    Ok(models.iter().map(|(app, model)| parent_type(content_types, app, model)).collect())
}

/// The condition looks the id up by name, since each environment numbers its content types in its own way.
fn parent_type(content_types: &Table, app: &str, model: &str) -> ParentType {
    let table = if content_types.schema == "public" { Sql::trusted(CONTENT_TYPES) } else { content_types.sql() };
    let query = sample::django_content_type(&table, app, model);
    ParentType {
        label: format!("{app}.{model}"),
        likely_tables: vec![format!("{app}_{model}")],
        value: format!("{{sql: {}}}", scalar(query.as_str())),
    }
}
