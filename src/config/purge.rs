//! The `purges` section.

use std::time::Duration;

use serde::Serialize;

use super::node::{Node, Place, suggestion};
use super::options::SHARED_KEYS;
use super::schedule::Schedule;
use super::{Choices, ColumnValue, KeepNewest, MAX_BATCH, OlderThan, Options, Safeguards, units};
use crate::error::Result;
use crate::pg::{TableName, parse_column};

const KEYS: &[&str] = &[
    "table",
    "older_than",
    "where",
    "keep_newest",
    "set",
    "every",
    "after",
    "batch_size",
    "interval",
    "archive_to",
    "drop_partitions",
    "vacuum",
];

/// The serialized fields are the purge's definition: a change to one ends a run that is under way.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Purge {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub place: Place,
    pub table: TableName,
    pub older_than: Option<OlderThan>,
    pub condition: Option<String>,
    pub keep_newest: Option<KeepNewest>,
    /// Empty for a delete.
    pub set: Vec<(String, ColumnValue)>,
    pub archive_to: Option<TableName>,
    pub drop_partitions: bool,
    #[serde(flatten)]
    pub options: Options,
    #[serde(skip)]
    pub every: Option<Schedule>,
    #[serde(skip)]
    pub after: Option<String>,
    #[serde(skip)]
    pub batch_size: Option<i64>,
    #[serde(skip)]
    pub interval: Option<Duration>,
    #[serde(skip)]
    pub vacuum: bool,
    #[serde(skip)]
    pub safeguards: Safeguards,
    /// It comes from the command line, so `install` neither adds nor retires it.
    #[serde(skip)]
    pub adhoc: bool,
    /// Set for a tree delete. Resuming it with other choices keeps its frozen roots.
    #[serde(skip)]
    pub tree: Option<Choices>,
}

impl Purge {
    /// Why it cannot drop a partition whole, whatever the table is like.
    pub fn goes_by_row(&self) -> Option<&'static str> {
        let reasons = [
            (self.condition.is_some(), "the purge has a `where`"),
            (self.archive_to.is_some(), "`archive_to` needs every row"),
            (self.keep_newest.is_some(), "`keep_newest` may keep rows of any age"),
            (!self.options.large_objects.is_empty(), "`large_objects` needs every row"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }
}

pub fn parse_all(section: &Node) -> Result<Vec<Purge>> {
    let purges: Vec<Purge> =
        section.entries()?.iter().map(|(name, entry)| parse(name, entry)).collect::<Result<_>>()?;
    let find = |name: &String| purges.iter().find(|purge| purge.name == *name);
    for purge in &purges {
        let Some(after) = &purge.after else { continue };
        if find(after).is_none() {
            let hint = suggestion(after, purges.iter().map(|purge| &purge.name));
            return Err(purge.place.error(format!("`after` names {after}, and there is no such purge{hint}")));
        }
        let mut predecessors =
            std::iter::successors(find(after), |earlier| find(earlier.after.as_ref()?)).take(purges.len());
        if predecessors.any(|earlier| earlier.name == purge.name) {
            return Err(purge.place.error(format!("{} waits for itself through `after`; break the cycle", purge.name)));
        }
    }
    Ok(purges)
}

fn parse(name: &Node, entry: &Node) -> Result<Purge> {
    let fields = entry.fields(&[KEYS, SHARED_KEYS].concat())?;
    let flag = |key| fields.written(key).map_or(Ok(false), Node::flag);
    let purge = Purge {
        name: name.parse(purge_name)?,
        place: name.place.clone(),
        table: fields.require("table")?.parse(TableName::parse)?,
        older_than: fields.written("older_than").map(OlderThan::parse).transpose()?,
        condition: fields.parse("where", condition)?,
        keep_newest: fields.written("keep_newest").map(KeepNewest::parse).transpose()?,
        set: fields.written("set").map(assignments).transpose()?.unwrap_or_default(),
        archive_to: fields.parse("archive_to", TableName::parse)?,
        drop_partitions: flag("drop_partitions")?,
        options: Options::parse(&fields, fields.written("set").is_none())?,
        every: fields.parse("every", Schedule::parse)?,
        after: fields.parse("after", purge_name)?,
        batch_size: fields.parse("batch_size", units::count(1, MAX_BATCH))?,
        interval: fields.parse("interval", units::duration)?.filter(|interval| !interval.is_zero()),
        vacuum: flag("vacuum")?,
        safeguards: Safeguards::parse(&fields)?,
        adhoc: false,
        tree: None,
    };
    if purge.older_than.is_none() && purge.condition.is_none() && purge.keep_newest.is_none() {
        return Err(name
            .place
            .error(format!("purge {} has no condition; give it `older_than`, `where` or `keep_newest`", purge.name)));
    }
    if !purge.set.is_empty() && (purge.archive_to.is_some() || purge.drop_partitions) {
        return Err(name.place.error("`set` removes no rows, so it cannot go with `archive_to` or `drop_partitions`"));
    }
    Ok(purge)
}

/// A colon marks the names of links and of requests from the command line.
fn purge_name(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains(':') {
        Err("a purge's name cannot be empty or hold a colon".into())
    } else {
        Ok(text.into())
    }
}

pub fn condition(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("the condition is empty; write `true` if you do mean every row".into()),
        text if text.contains('\0') => Err("the condition holds a NUL character".into()),
        _ => Ok(text.trim_end().to_owned()),
    }
}

/// An empty `set` must not turn a mark into a delete.
fn assignments(node: &Node) -> Result<Vec<(String, ColumnValue)>> {
    match node.entries()? {
        [] => Err(node
            .place
            .error("`set` is empty; indent `column: value` lines under it, or remove it to delete the rows")),
        entries => entries
            .iter()
            .map(|(column, value)| Ok((column.parse(parse_column)?, ColumnValue::parse(value)?)))
            .collect(),
    }
}
