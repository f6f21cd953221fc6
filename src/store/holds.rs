//! The legal holds that `install` has stored.

use crate::error::Result;
use crate::pg::{Sql, SqlContext, Tx, sql};
use crate::plan::{Protection, StoredHold};

/// Makes each hold follow the table that has taken its table's name.
pub const BIND_SUCCESSORS: &str = "UPDATE pgsweep.holds SET successors = successors || c.oid::regclass\n  \
     FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace\n  \
     WHERE nspname = target_name ->> 'schema' AND relname = target_name ->> 'name'\n    \
     AND relkind IN ('r', 'p') AND c.oid <> ALL (target || successors);";

/// The relations that now have the names which a hold's condition read at `install`.
const NAMED_SOURCES: &str = "SELECT c.oid::regclass FROM jsonb_each(context -> 'columns') schemas, jsonb_object_keys(value) source, \
     pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = key::name AND relname = source::name";

/// The tables that have left one that a hold covers.
const DETACHED: &str = "SELECT oid::regclass FROM pg_class WHERE oid = ANY (members) AND relkind IN ('r', 'p') \
     AND relpersistence <> 't' AND relnamespace <> 'pgsweep'::regnamespace AND oid <> ALL (target || successors) \
     AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = oid AND inhparent = ANY (target || successors || members))";

/// The tables that a hold's condition is read on by their own columns.
fn read_tables() -> Sql {
    sql!("target || successors || sources || ARRAY({detached})", detached = Sql::from(DETACHED))
}

/// The columns of `tables` that a hold names and has not recorded. A dump and restore renumbers them, and changes the `origin`.
fn new_columns(tables: &Sql) -> Sql {
    sql!(
        "SELECT entry || jsonb_build_object('number', attnum) FROM pg_attribute, \
           jsonb_build_object('origin', holds.tableoid::int8, 'relation', attrelid::int8, 'name', attname) entry \
         WHERE attrelid = ANY ({tables}) AND attnum > 0 \
           AND (attname::text = ANY (regexp_split_to_array(lower(condition), '[^[:alnum:]_$]+')) \
             OR strpos(condition, '\"' || attname || '\"') > 0 OR context -> 'words' ? attname::text) \
           AND entry NOT IN (SELECT value - 'number' FROM jsonb_array_elements(named_columns))",
        tables
    )
}

/// Records each hold's sources, partitions and columns, so that it knows them after a migration.
pub fn bind_parts() -> Sql {
    sql!(
        "UPDATE pgsweep.holds SET sources = ARRAY(SELECT unnest(sources) UNION\n  {named}),\n  \
         members = ARRAY(WITH RECURSIVE tree AS (SELECT oid FROM pg_class WHERE oid = ANY (target || successors || members)\n    \
           UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = oid) SELECT oid::regclass FROM tree);\n\
         UPDATE pgsweep.holds SET named_columns = named_columns || to_jsonb(ARRAY(\n  {columns}));",
        named = Sql::from(NAMED_SOURCES),
        columns = new_columns(&sql!("members || sources"))
    )
}

pub async fn all(tx: &Tx) -> Result<Vec<StoredHold>> {
    // The statement below takes long to plan.
    if !tx.value::<bool>("SELECT EXISTS (SELECT FROM pgsweep.holds)", &[]).await? {
        return Ok(Vec::new());
    }
    // The outer query supplies the columns that schema version 2 lacks.
    let statement = sql!(
        "SELECT hold FROM (SELECT NULL::jsonb, ARRAY[]::regclass[], ARRAY[]::regclass[], ARRAY[]::regclass[], '[]'::jsonb) \
           missing (context, successors, sources, members, named_columns), LATERAL ( \
           SELECT jsonb_build_object('id', id, 'name', name, 'condition', condition, 'written_for', target_name ->> 'name', \
             'context', jsonb_set(context, '{{bindings,numbered}}', coalesce(context #> '{{bindings,numbered}}', '[]') || to_jsonb(ARRAY( \
               SELECT value FROM jsonb_array_elements(named_columns) WHERE value ->> 'origin' = holds.tableoid::text \
                 AND (value ->> 'relation')::oid = ANY (({tables})::oid[])))), \
             'detached', ARRAY(SELECT jsonb_build_object('schema', nspname, 'name', relname) \
               FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY (ARRAY({detached}))), \
             'has_unbound_part', NOT ARRAY({named}) <@ sources OR EXISTS ({columns}), \
             'renamed_sources', ARRAY(SELECT unnest(sources) EXCEPT {named})::text[], \
             'bound', (target || successors || members)::oid[]::int8[], 'tables', ARRAY( \
               SELECT target_name UNION SELECT jsonb_build_object('schema', nspname, 'name', relname) \
               FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY (target || successors))), id \
           FROM pgsweep.holds) stored (hold, id) ORDER BY id",
        named = Sql::from(NAMED_SOURCES),
        detached = Sql::from(DETACHED),
        tables = read_tables(),
        columns = new_columns(&read_tables())
    );
    let mut holds: Vec<StoredHold> = tx.documents(statement, &[]).await?;
    for hold in &mut holds {
        if let Some(context) = &hold.context {
            hold.replaced_name = context.replaced_name(tx).await?;
        }
    }
    Ok(holds)
}

/// A hold of that name stays as it is, so that no script changes one unasked. It only gets a context if it has none,
/// and the present name of a table that it follows.
pub fn place(hold: &Protection, context: &SqlContext) -> Sql {
    sql!(
        "INSERT INTO pgsweep.holds (name, target, target_name, condition, context)\n  \
         VALUES ({name}, {target}, {target_name}, {condition}, {context})\n  \
         ON CONFLICT (name) DO UPDATE SET context = coalesce(holds.context, excluded.context), target_name = excluded.target_name\n  \
         WHERE excluded.target = ANY (holds.target || holds.successors);",
        name = Sql::literal(&hold.name),
        target = Sql::literal(hold.table.sql().as_str()),
        target_name = Sql::literal(&serde_json::json!(hold.table.full_name()).to_string()),
        condition = Sql::literal(&hold.text),
        context = Sql::literal(&serde_json::json!(context).to_string())
    )
}

/// The work that waited tries again at once.
pub fn lift(name: &str) -> Sql {
    sql!(
        "DELETE FROM pgsweep.holds WHERE name = {name};\n{retry}",
        retry = Sql::from(super::jobs::RETRY_PROTECTED),
        name = Sql::literal(name)
    )
}
