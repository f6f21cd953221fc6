//! The `databases` section.

use wildmatch::WildMatch;

use super::node::{Node, Place, Value};
use crate::error::Result;
use crate::pg::{ConnInfo, TableName};

/// The name of the only database when the config lists none.
const DEFAULT_NAME: &str = "main";

#[derive(Clone, Debug)]
pub struct DatabaseConfig {
    pub name: String,
    pub connection: ConnInfo,
    /// Deletes come from GitLab's queue, and pgsweep installs no trigger.
    pub gitlab: bool,
    tables: Vec<String>,
}

impl DatabaseConfig {
    /// Whether `tables` names this table.
    pub fn lists(&self, table: &TableName) -> bool {
        self.tables.iter().any(|pattern| table_matches(pattern, table))
    }

    pub fn lists_exactly(&self, table: &TableName) -> bool {
        self.tables.iter().any(|pattern| TableName::parse(pattern).as_ref() == Ok(table))
    }

    /// From `url`, or else `DATABASE_URL`, or else the `PG*` variables.
    pub fn unnamed(url: Option<&str>) -> Result<Self> {
        let (origin, url) = match (url, environment("DATABASE_URL")) {
            (Some(url), _) => ("--url", url.to_owned()),
            (None, Some(url)) => ("DATABASE_URL", url),
            (None, None) => ("the PG* variables", String::new()),
        };
        let connection = connection(DEFAULT_NAME, &url, &Place::file(origin))?;
        Ok(Self { name: DEFAULT_NAME.into(), connection, gitlab: false, tables: Vec::new() })
    }

    pub fn parse(name: &Node, entry: &Node) -> Result<Self> {
        let name = name.text()?.to_owned();
        let (url, tables, capture) = if matches!(entry.value, Value::Text(_)) {
            (entry, None, None)
        } else {
            let fields = entry.fields(&["url", "tables", "capture"])?;
            (fields.require("url")?, fields.get("tables"), fields.written("capture"))
        };
        let tables = tables.map_or(&[][..], Node::items).iter().map(|table| table.text().map(str::to_owned));
        let connection = connection(&name, &url.parse(expand)?, &url.place)?;
        let gitlab = capture.map_or(Ok(false), |capture| capture.choice(&[("trigger", false), ("gitlab", true)]))?;
        Ok(Self { name, connection, gitlab, tables: tables.collect::<Result<_>>()? })
    }
}

/// `*` and `?` are wildcards. A pattern with no schema matches in any.
pub fn table_matches(pattern: &str, table: &TableName) -> bool {
    TableName::parse(pattern).is_ok_and(|pattern| {
        let schema = table.schema.as_deref().unwrap_or("public");
        WildMatch::new(&pattern.name).matches(&table.name)
            && pattern.schema.is_none_or(|wanted| WildMatch::new(&wanted).matches(schema))
    })
}

fn environment(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn connection(name: &str, url: &str, place: &Place) -> Result<ConnInfo> {
    ConnInfo::parse(url, &environment)
        .map_err(|cause| place.error(format!("bad connection string for database {name}: {cause}")))
}

fn expand(mut text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let (name, after) =
            rest.split_once('}').filter(|(name, _)| is_name(name)).ok_or("write a variable as ${NAME}")?;
        // An empty url would silently mean the local server.
        let value =
            environment(name).ok_or_else(|| format!("the environment variable {name} is not set; export it"))?;
        expanded.extend([before, &value]);
        text = after;
    }
    match expanded + text {
        empty if empty.trim().is_empty() => Err("the url is empty".into()),
        url => Ok(url),
    }
}
