//! Statements that put rows into the undo store, and the trigger that does so for the application's deletes.

use std::time::Duration;

use jiff::Timestamp;

use crate::pg::catalog::{Event, Kind, Member, PlainColumn, Table};
use crate::pg::{Sql, in_own_styles, sql, stem_before};
use crate::plan::{Assignment, Rule, Shape};

/// A position in a chunk has to fit an address.
pub const MOST_ROWS: usize = 50_000;
pub const FUNCTION: &str = include_str!("keep_deleted.sql");
/// Types whose arrays are written as those of text are, which saves a conversion of each value.
const SIMPLE: [&str; 15] = [
    "int2",
    "int4",
    "int8",
    "numeric",
    "float4",
    "float8",
    "bool",
    "text",
    "varchar",
    "uuid",
    "date",
    "timestamp",
    "timestamptz",
    "json",
    "jsonb",
];

/// What all chunks of one batch share.
pub struct Label {
    pub run: String,
    pub window: Duration,
    pub parents_went: Option<(Timestamp, Timestamp)>,
}

/// One chunk that is to be kept.
pub struct Chunk<'a> {
    pub label: &'a Label,
    pub shape: Shape,
    /// For the arrays after those of `shape.columns`: each row's value, from the same source.
    pub others: Vec<Sql>,
}

impl<'a> Chunk<'a> {
    pub fn of_own_rows(rule: &Rule, leaf: i64, label: &'a Label) -> Self {
        let table = &rule.table;
        let mut shape = Shape::new(rule, table, leaf, &rule.change.assignments).caused_by_link(rule);
        if !shape.deletes() && table.identity().is_none() && table.triggers_on(Event::Update).next().is_some() {
            let names = shape.columns.iter().map(|column| column.name.clone());
            shape.touched = names.filter(|name| !shape.changed.contains(name)).collect();
        }
        let others = (0..shape.changed.len() + shape.touched.len()).map(returned).collect();
        Self { label, shape, others }
    }

    pub fn columns(&self) -> Sql {
        Sql::idents(self.shape.columns.iter().map(|column| &column.name))
    }

    /// As [`Self::insert_from`], inside the statement that changes the rows and so fires their `BEFORE` triggers.
    pub fn insert_changed(&self, source: &Sql) -> Sql {
        self.insert_from(&sql!("{source} WHERE {styled}", source, styled = in_own_styles()))
    }

    /// `source` has [`Self::columns`].
    pub fn insert_from(&self, source: &Sql) -> Sql {
        let Self { label, shape, others } = self;
        let other = |value: &Sql| sql!("array_agg({text})::text", text = as_text(value));
        let marked = shape.marked_array().and_then(|array| shape.columns.get(array));
        let marks = marked.and_then(|column| mark(&Sql::ident(&column.name), &column.type_name));
        let went = label.parents_went.map(|(oldest, newest)| format!("[{},{newest}]", oldest.min(newest)));
        sql!(
            "INSERT INTO pgsweep.kept (shape, target, run, parents_went, keep_for, size, marks, columns)\n  \
             SELECT {shape}, {oid}::oid, {run}, {went}, {window} * interval '1 ms', count(*), {marks}, ARRAY[{arrays}]\n  \
             FROM {source} HAVING count(*) > 0",
            shape = Sql::literal(&serde_json::json!(shape).to_string()),
            oid = shape.oid,
            run = Sql::literal(&label.run),
            went = Sql::optional(went.as_deref()),
            window = label.window.as_millis(),
            marks = marks.map_or_else(|| sql!("NULL"), |mark| sql!("array_agg({mark})", mark)),
            arrays = Sql::list(shape.columns.iter().map(array_of).chain(others.iter().map(other))),
            source
        )
    }
}

/// The name under which an update returns the new value for a chunk's `others`.
pub fn returned(index: usize) -> Sql {
    sql!("pgsweep_new_{index}", index)
}

/// What an assignment leaves in its column.
pub fn new_value(table: &Table, assignment: &Assignment) -> Sql {
    let Some(column) = table.column(&assignment.column) else { return sql!("NULL") };
    let value = if assignment.is_default() { column.default_value() } else { assignment.value.clone() };
    sql!("({value})::{full}", value, full = column.full_type())
}

/// A hash of a key that is the same for any width of integer. `None` for a type whose equal values may be spelled apart.
pub fn mark(value: &Sql, type_name: &str) -> Option<Sql> {
    match type_name {
        "int2" | "int4" | "int8" => Some(sql!("hashint8({value}::int8)", value)),
        "uuid" => Some(sql!("uuid_hash({value}::uuid)", value)),
        _ => None,
    }
}

pub fn is_simple(type_name: &str) -> bool {
    SIMPLE.contains(&type_name)
}

pub fn array_of(column: &PlainColumn) -> Sql {
    let name = Sql::ident(&column.name);
    let value = if is_simple(&column.type_name) { name } else { as_text(&name) };
    sql!("array_agg({value})::text", value)
}

/// By the type's own output, which a cast is not. `IS NULL` would also be true of a row of NULLs.
pub fn as_text(value: &Sql) -> Sql {
    sql!("CASE num_nulls({value}) WHEN 0 THEN concat({value}) END", value)
}

/// It sorts after the trigger that captures keys, and so fires after it.
pub fn trigger_name(table: &Table) -> String {
    format!("{}_loose_fk_undo", stem_before(&table.name, "_loose_fk_trigger"))
}

/// A statement's rows come in the form of the table that it names, which for inheritance would lose columns.
pub fn is_per_row(table: &Table) -> bool {
    table.has_ancestor || (table.kind == Kind::Plain && table.members.len() > 1)
}

/// The members of `table` that need a trigger of their own. A row trigger reaches partitions by itself.
pub fn triggered(table: &Table) -> impl Iterator<Item = &Member> {
    let is_cloned = table.kind == Kind::Partitioned && is_per_row(table);
    table.members.iter().filter(move |member| !is_cloned || member.oid == table.oid)
}

pub fn arguments(table: &Table, window: Duration) -> [String; 2] {
    [format!("{} ms", window.as_millis()), table.lineage.clone()]
}

pub fn create_trigger(name: &str, table: &Table, member: &Member, window: Duration) -> Sql {
    sql!(
        "CREATE OR REPLACE TRIGGER {name} AFTER DELETE ON {on} {level} EXECUTE FUNCTION pgsweep.keep_deleted({arguments});",
        name = Sql::ident(name),
        on = member.sql(),
        level = Sql::from(if is_per_row(table) {
            "FOR EACH ROW"
        } else {
            "REFERENCING OLD TABLE AS old_rows FOR EACH STATEMENT"
        }),
        arguments = Sql::list(arguments(table, window).iter().map(|argument| Sql::literal(argument)))
    )
}
