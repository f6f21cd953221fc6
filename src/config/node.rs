//! A config value with its place in the file, and the ways to read one.

use std::fmt::{self, Display};
use std::sync::Arc;

use crate::error::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub(super) file: Arc<str>,
    /// From 1; 0 when unknown.
    pub(super) line: u64,
    pub(super) column: u64,
}

impl Place {
    pub fn file(name: &str) -> Self {
        Self { file: name.into(), line: 0, column: 0 }
    }

    pub fn error(&self, message: impl Display) -> Error {
        Error::invalid(format!("{self}: {}", hide_secrets(&message.to_string())))
    }
}

impl Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => formatter.write_str(&self.file),
            line => write!(formatter, "{}:{line}:{}", self.file, self.column),
        }
    }
}

/// A connection string typed in the wrong place must not come back in a message.
pub fn hide_secrets(message: &str) -> String {
    let login = message
        .find("://")
        .filter(|&start| message[start + 3..].split('@').next().is_some_and(|login| login.contains(':')));
    let pair = message.find("password").filter(|&start| message[start + 8..].trim_start().starts_with('='));
    match login.into_iter().chain(pair).min() {
        Some(start) => format!("{}… (a connection string belongs after `url: `)", &message[..start]),
        None => message.to_owned(),
    }
}

/// "; did you mean …?", if one of `known` is close to `wrong`.
pub fn suggestion<T: AsRef<str>>(wrong: &str, known: impl IntoIterator<Item = T>) -> String {
    let wrong = wrong.to_lowercase();
    let scored = known.into_iter().map(|name| {
        let lower = name.as_ref().to_lowercase();
        let distance = strsim::damerau_levenshtein(&lower, &wrong);
        let close = distance <= (wrong.len() / 3).clamp(1, 3) || (wrong.len() > 3 && lower.ends_with(&wrong));
        (close, distance, name)
    });
    let best = scored.filter(|entry| entry.0).min_by_key(|entry| entry.1);
    best.map_or_else(String::new, |(_, _, name)| format!("; did you mean `{}`?", name.as_ref()))
}

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub fn text(&self) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            Value::Null => Err(self.place.error("a value is missing here")),
            _ => Err(self.place.error("expected a single value here; put quotes around one that starts with [ or {")),
        }
    }

    pub fn nullable_text(&self) -> Result<Option<String>> {
        if matches!(self.value, Value::Null) { Ok(None) } else { Ok(Some(self.text()?.to_owned())) }
    }

    pub fn parse<T>(&self, parser: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
        parser(self.text()?).map_err(|message| self.place.error(message))
    }

    /// A list. One item may stand for a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::Null => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> Result<&[(Node, Node)]> {
        match &self.value {
            Value::Null => Ok(&[]),
            Value::Map(entries) => Ok(entries),
            _ => Err(self
                .place
                .error("expected `key: value` lines here; check the indentation and the space after the colon")),
        }
    }

    /// A mapping with only `known` keys. Those that start with `x-` or `.` are for holding anchors.
    pub fn fields(&self, known: &[&str]) -> Result<Fields<'_>> {
        let mut fields = Fields { place: &self.place, entries: Vec::new() };
        for (key, value) in self.entries()? {
            let name = key.text()?.trim_start_matches(':');
            if fields.entries.iter().any(|entry| entry.0 == name) {
                return Err(key.place.error(format!("duplicate key `{name}`; remove one")));
            } else if known.contains(&name) {
                fields.entries.push((name, value));
            } else if !name.starts_with("x-") && !name.starts_with('.') {
                let hint = Some(suggestion(name, known)).filter(|hint| !hint.is_empty());
                let hint = hint.unwrap_or_else(|| format!("; the keys here are {}", known.join(", ")));
                return Err(key.place.error(format!("unknown key `{name}`{hint}")));
            }
        }
        Ok(fields)
    }

    /// One of a few words, in any letter case, with or without Ruby's leading colon.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let word = self.text()?.trim().trim_start_matches(':');
        choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(word)).map(|choice| choice.1).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
            self.place.error(format!("`{word}` is not one of {}{}", names.join(", "), suggestion(word, &names)))
        })
    }

    pub fn flag(&self) -> Result<bool> {
        self.choice(&[("true", true), ("false", false), ("yes", true), ("no", false), ("on", true), ("off", false)])
    }
}

pub struct Fields<'a> {
    place: &'a Place,
    entries: Vec<(&'a str, &'a Node)>,
}

impl<'a> Fields<'a> {
    /// The key's value, even a null one.
    pub fn written(&self, key: &str) -> Option<&'a Node> {
        self.entries.iter().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.written(key).filter(|node| !matches!(node.value, Value::Null))
    }

    pub fn require(&self, key: &str) -> Result<&'a Node> {
        self.written(key).ok_or_else(|| self.place.error(format!("`{key}` is missing from this entry")))
    }

    /// A key that is written with no value is an error: a forgotten one must not widen a rule.
    pub fn parse<T>(&self, key: &str, parser: impl FnOnce(&str) -> Result<T, String>) -> Result<Option<T>> {
        self.written(key).map(|node| node.parse(parser)).transpose()
    }
}
