//! SQL text as a type, so that unquoted text cannot reach a statement.

use std::fmt::{self, Display};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sql(String);

/// What `sql!` accepts as an argument.
pub trait Fragment: Display {}
impl Fragment for Sql {}
impl Fragment for i64 {}
impl Fragment for u128 {}
impl Fragment for usize {}
impl<T: Fragment> Fragment for &T {}

/// Like `format!`, but every argument is named and is a [`Fragment`]. The text may come from `include_str!`.
macro_rules! sql {
    ($text:expr $(, $name:ident $(= $value:expr)?)* $(,)?) => {
        // `concat!` turns off the implicit capture of variables.
        $crate::pg::Sql::trusted(format!(
            concat!($text) $(, $name = &$crate::pg::sql!(@value $name $($value)?) as &dyn $crate::pg::Fragment)*
        ))
    };
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
}
pub(crate) use sql;

impl Sql {
    /// Text that is SQL already: ours, the server's, or a validated `where`.
    pub fn trusted(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// This condition, hidden from the planner. `COALESCE` would not do: from PostgreSQL 19 on, it is dropped around
    /// whatever cannot be NULL.
    pub fn fenced(&self) -> Self {
        Self(format!("CASE WHEN {self} THEN true ELSE false END"))
    }

    pub fn ident(name: &str) -> Self {
        Self(format!("\"{}\"", name.replace('"', "\"\"")))
    }

    pub fn qualified(schema: &str, name: &str) -> Self {
        Self(format!("{}.{}", Self::ident(schema), Self::ident(name)))
    }

    /// Reads the same whatever `standard_conforming_strings` is.
    pub fn literal(text: &str) -> Self {
        let prefix = if text.contains('\\') { "E" } else { "" };
        Self(format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''")))
    }

    pub fn optional(text: Option<&str>) -> Self {
        text.map_or_else(|| sql!("NULL"), Self::literal)
    }

    pub fn text_array<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> Self {
        let items = Self::list(items.into_iter().map(|item| Self::literal(item.as_ref())));
        sql!("ARRAY[{items}]::text[]", items)
    }

    pub fn idents<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> Self {
        Self::list(names.into_iter().map(|name| Self::ident(name.as_ref())))
    }

    /// Quotes a function body with a tag that the body does not hold.
    pub fn dollar_quoted(&self) -> Self {
        let mut tag = String::from("$body");
        while self.0.contains(&tag) {
            tag.push('_');
        }
        Self(format!("{tag}$\n{self}\n{tag}$"))
    }

    /// Asks for this statement's plan.
    pub fn explained(&self, options: &'static str) -> Self {
        Self(format!("EXPLAIN ({options}) {self}"))
    }

    pub fn join(parts: impl IntoIterator<Item = Self>, separator: &'static str) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect::<Vec<_>>().join(separator))
    }

    pub fn list(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::join(parts, ", ")
    }

    pub fn all(conditions: impl IntoIterator<Item = Self>) -> Self {
        let joined = Self::join(conditions, " AND ");
        if joined.0.is_empty() { sql!("true") } else { joined }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&'static str> for Sql {
    fn from(text: &'static str) -> Self {
        Self::trusted(text)
    }
}

impl From<&Sql> for Sql {
    fn from(text: &Sql) -> Self {
        text.clone()
    }
}

impl Display for Sql {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_leave_its_quotes() {
        assert_eq!(Sql::ident("a\"b").as_str(), "\"a\"\"b\"");
        assert_eq!(Sql::literal("it's \\").as_str(), "E'it''s \\\\'");
        assert_eq!(sql!("$body$").dollar_quoted().as_str(), "$body_$\n$body$\n$body_$");
    }
}
