//! Loose foreign keys, in GitLab's format.

use std::time::Duration;

use serde::Serialize;

use super::node::{Fields, Node, Place, Value};
use super::options::SHARED_KEYS;
use super::{ColumnValue, MAX_BATCH, Options, Safeguards, units};
use crate::error::Result;
use crate::pg::{TableName, parse_column};

const KEYS: &[&str] = &[
    "table",
    "column",
    "on_delete",
    "references",
    "conditions",
    "target_column",
    "target_value",
    "delete_limit",
    "delay",
    "archive_to",
    "worker_class",
    "cleaner_class",
];

/// The serialized fields are the link's definition: a change to one retires its staged work.
#[derive(Clone, Debug, Serialize)]
pub struct Link {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub place: Place,
    pub child: TableName,
    pub columns: Vec<String>,
    pub parent: TableName,
    pub references: Option<Vec<String>>,
    pub on_delete: OnDelete,
    pub conditions: Vec<Condition>,
    pub archive_to: Option<TableName>,
    #[serde(flatten)]
    pub options: Options,
    #[serde(skip)]
    pub delete_limit: Option<i64>,
    #[serde(skip)]
    pub delay: Option<Duration>,
    #[serde(skip)]
    pub safeguards: Safeguards,
    /// GitLab removes these children with Ruby code, which also removes their stored files.
    #[serde(skip)]
    pub has_cleaner: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum OnDelete {
    Delete,
    Nullify,
    Update { column: String, value: Option<String> },
}

/// The column equals one of the values.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Condition {
    pub column: String,
    pub values: Vec<ColumnValue>,
}

pub fn link_name(child: &TableName, columns: &[String], parent: &TableName) -> String {
    format!("{child}.{}:{parent}", columns.join(","))
}

pub fn parse_all(children: &Node) -> Result<Vec<Link>> {
    let mut links: Vec<Link> = Vec::new();
    for (child, entries) in children.entries()? {
        let child = child.parse(TableName::parse)?;
        for entry in entries.items() {
            links.push(parse(&child, entry)?);
        }
    }
    // Links that differ only in their conditions are told apart by them.
    let mut uses = std::collections::BTreeMap::<String, usize>::new();
    links.iter().for_each(|link| *uses.entry(link.name.clone()).or_default() += 1);
    let mut first_places = std::collections::BTreeMap::new();
    for link in &mut links {
        if uses.get(&link.name) > Some(&1) && !link.conditions.is_empty() {
            link.name = format!("{}[{}]", link.name, describe(&link.conditions));
        }
        if let Some(first) = first_places.insert(link.name.clone(), link.place.clone()) {
            return Err(link
                .place
                .error(format!("duplicate link {}; it is also at {first}, so remove one", link.name)));
        }
    }
    Ok(links)
}

/// Splits off the links that the top-level `cleaner_class` says not to run.
pub fn skipped(links: &mut Vec<Link>, cleaner_class: Option<&Node>) -> Result<Vec<Link>> {
    let skip = cleaner_class.map(|choice| choice.choice(&[("delete", false), ("skip", true)])).transpose()?;
    match links.iter().find(|link| link.has_cleaner) {
        Some(link) if skip.is_none() => Err(link.place.error(format!(
            "{} has a `cleaner_class`, which also removes stored files, and SQL cannot. At the top of the config, add \
             `cleaner_class: skip` to leave such links to GitLab, or `cleaner_class: delete` to delete only their rows",
            link.name
        ))),
        _ => Ok(links.extract_if(.., |link| link.has_cleaner && skip == Some(true)).collect()),
    }
}

pub fn describe(conditions: &[Condition]) -> String {
    let describe = |condition: &Condition| {
        let values: Vec<String> = condition.values.iter().map(ColumnValue::to_string).collect();
        format!("{}={}", condition.column, values.join("|"))
    };
    conditions.iter().map(describe).collect::<Vec<_>>().join(",")
}

fn parse(child: &TableName, entry: &Node) -> Result<Link> {
    let fields = entry.fields(&[KEYS, SHARED_KEYS].concat())?;
    let parent = fields.require("table")?.parse(TableName::parse)?;
    let columns = column_list(fields.require("column")?)?;
    let conditions = match fields.written("conditions") {
        Some(Node { value: Value::Null, place }) => {
            return Err(place.error("`conditions` is empty; indent its entries under it, or remove it"));
        }
        Some(list) => list.items().iter().map(condition).collect::<Result<_>>()?,
        None => Vec::new(),
    };
    let (on_delete, archive_to) = (on_delete(&fields)?, fields.parse("archive_to", TableName::parse)?);
    if archive_to.is_some() && on_delete != OnDelete::Delete {
        return Err(entry
            .place
            .error("`archive_to` keeps removed rows, so it goes only with `on_delete: async_delete`"));
    }
    Ok(Link {
        name: link_name(child, &columns, &parent),
        place: entry.place.clone(),
        child: child.clone(),
        columns,
        parent,
        references: fields.written("references").map(column_list).transpose()?,
        options: Options::parse(&fields, on_delete == OnDelete::Delete)?,
        on_delete,
        archive_to,
        conditions,
        delete_limit: fields.parse("delete_limit", units::count(1, MAX_BATCH))?,
        delay: fields.parse("delay", units::duration)?,
        safeguards: Safeguards::parse(&fields)?,
        has_cleaner: fields.get("cleaner_class").is_some(),
    })
}

fn on_delete(fields: &Fields<'_>) -> Result<OnDelete> {
    let choices = [
        ("async_delete", Some(&OnDelete::Delete)),
        ("async_nullify", Some(&OnDelete::Nullify)),
        ("update_column_to", None),
    ];
    match (
        fields.require("on_delete")?.choice(&choices)?,
        fields.written("target_column").or(fields.written("target_value")),
    ) {
        (Some(_), Some(stray)) => {
            Err(stray.place.error("`target_column` and `target_value` go only with `on_delete: update_column_to`"))
        }
        (Some(action), None) => Ok(action.clone()),
        (None, _) => Ok(OnDelete::Update {
            column: fields.require("target_column")?.parse(parse_column)?,
            value: fields.require("target_value")?.nullable_text()?,
        }),
    }
}

pub(super) fn column_list(node: &Node) -> Result<Vec<String>> {
    let columns: Vec<String> = node.items().iter().map(|item| item.parse(parse_column)).collect::<Result<_>>()?;
    let distinct: std::collections::BTreeSet<_> = columns.iter().collect();
    if columns.is_empty() || distinct.len() < columns.len() {
        return Err(node.place.error("expected a column, or a list of different columns"));
    }
    Ok(columns)
}

fn condition(node: &Node) -> Result<Condition> {
    let fields = node.fields(&["column", "value"])?;
    let value = fields.require("value")?;
    let values = match &value.value {
        Value::List(items) if items.is_empty() => return Err(value.place.error("no row can match an empty list")),
        Value::List(items) => items.iter().map(ColumnValue::parse).collect::<Result<_>>()?,
        _ => vec![ColumnValue::parse(value)?],
    };
    Ok(Condition { column: fields.require("column")?.parse(parse_column)?, values })
}
