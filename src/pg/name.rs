//! Table and column names as users write them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Sql;

/// True if the name of the relation `c` means it alone, when it has no schema. Reports leave `public` out, so a table
/// there counts like the one that the search path finds. With neither of those, it must be the only one of its name.
pub const OWNS_NAME: &str = "NOT EXISTS (SELECT FROM pg_class rival \
    WHERE rival.relname = c.relname AND rival.oid <> c.oid AND rival.relkind IN ('r', 'p', 'f', 'm') \
      AND rival.relpersistence <> 't' \
      AND (pg_table_is_visible(rival.oid) OR rival.relnamespace IS NOT DISTINCT FROM to_regnamespace('public')) \
          >= (pg_table_is_visible(c.oid) OR c.relnamespace IS NOT DISTINCT FROM to_regnamespace('public')))";

/// True if the search path finds another relation by the name of `c`.
pub const IS_SHADOWED: &str =
    "coalesce(NOT pg_table_is_visible(c.oid) AND to_regclass(quote_ident(c.relname)) IS NOT NULL, false)";

/// `name` or `schema.name`, spelled as in the catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: Option<String>,
    pub name: String,
}

impl TableName {
    pub fn parse(text: &str) -> Result<Self, String> {
        match split(text)?.as_slice() {
            [name] => Ok(Self { schema: None, name: name.clone() }),
            [schema, name] => Ok(Self { schema: Some(schema.clone()), name: name.clone() }),
            _ => Err(format!("{text:?} has too many dots; put double quotes around a name that holds one")),
        }
    }

    pub fn sql(&self) -> Sql {
        self.schema.as_ref().map_or_else(|| Sql::ident(&self.name), |schema| Sql::qualified(schema, &self.name))
    }

    /// Whether `table`, which has its schema, may be the one that this names.
    pub fn may_mean(&self, table: &Self) -> bool {
        self.name == table.name && (self.schema.is_none() || self.schema == table.schema)
    }

    /// For reports. It is [short](Self::short), unless that would mean another table.
    pub fn label(&self, is_shadowed: bool) -> String {
        if is_shadowed { self.to_string() } else { self.short().to_string() }
    }

    /// Without the schema when it is `public`.
    pub fn short(&self) -> Self {
        Self { schema: self.schema.clone().filter(|schema| schema != "public"), name: self.name.clone() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |part: &str| match part.contains('.') || part.starts_with('"') {
            true => Sql::ident(part).to_string(),
            false => part.to_owned(),
        };
        match &self.schema {
            Some(schema) => write!(formatter, "{}.{}", part(schema), part(&self.name)),
            None => formatter.write_str(&part(&self.name)),
        }
    }
}

/// A column's name. A dot is part of it, and double quotes around it are dropped.
pub fn parse_column(text: &str) -> Result<String, String> {
    match quoted(text, '"') {
        Some((name, "")) if !name.is_empty() => Ok(name),
        _ if text.is_empty() => Err("a name cannot be empty".into()),
        _ => Ok(text.to_owned()),
    }
}

fn split(mut text: &str) -> Result<Vec<String>, String> {
    let mut parts = Vec::new();
    loop {
        let (part, rest) =
            quoted(text, '"').filter(|(_, rest)| rest.is_empty() || rest.starts_with('.')).unwrap_or_else(|| {
                let (part, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
                (part.to_owned(), rest)
            });
        if part.is_empty() && !(parts.is_empty() && rest.is_empty()) {
            return Err("a dot needs a schema before it and a table after it; remove the stray one".into());
        }
        if part.is_empty() || part.contains('\0') {
            return Err("a name cannot be empty or hold a NUL character".into());
        }
        parts.push(part);
        match rest.strip_prefix('.') {
            Some(rest) => text = rest,
            None => return Ok(parts),
        }
    }
}

/// The name inside leading quotes, in which a doubled one stands for itself, and what follows them.
pub(super) fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut name, mut rest) = (String::new(), text.strip_prefix(quote)?);
    loop {
        let (part, after) = rest.split_once(quote)?;
        name.push_str(part);
        let Some(after_doubled) = after.strip_prefix(quote) else { return Some((name, after)) };
        name.push(quote);
        rest = after_doubled;
    }
}

/// As much of `stem` as leaves room for `suffix` in a name, which PostgreSQL would otherwise cut at the end.
pub fn stem_before<'a>(stem: &'a str, suffix: &str) -> &'a str {
    const LONGEST_NAME: usize = 63;
    &stem[..stem.floor_char_boundary(LONGEST_NAME - suffix.len())]
}
#[test]
fn quotes_are_needed_only_around_a_dot() {
    let parts = |text| TableName::parse(text).map(|table| (table.schema, table.name));
    assert_eq!(parts("My \"big\" table"), Ok((None, "My \"big\" table".into())));
    assert_eq!(parts("\"a.b\".\"c\"\"d\""), Ok((Some("a.b".into()), "c\"d".into())));
    assert!(parts("a.b.c").is_err() && parts("a.").is_err_and(|cause| cause.contains("stray")));
}
