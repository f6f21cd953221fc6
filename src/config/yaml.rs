//! YAML text to a tree that remembers where each value stood. The only module that knows the parser.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

use super::node::{Node, Place, Value, hide_secrets};
use crate::error::{Error, Result};

const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 200_000;

pub fn read(path: &Path) -> Result<Node> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::invalid(hide_secrets(&format!("cannot read {name}: {error}"))))?;
    check_size(bytes.len(), &name)?;
    // Windows editors save UTF-16, and say so with a byte order mark.
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count() + 1;
        return Err(Error::invalid(format!("{name}:{line}: this line is not UTF-8; save the file as UTF-8")));
    }
    parse(&text, &name)
}

pub fn parse(text: &str, name: &str) -> Result<Node> {
    check_size(text.len(), name)?;
    let text = text.trim_start_matches('\u{feff}');
    let file: Arc<str> = name.into();
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_nodes = MAX_VALUES;
    budget.max_total_scalar_bytes = 8 * MAX_BYTES;
    // One anchor that hundreds of links share is an honest file.
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_VALUES;
    options.strict_booleans = true;
    // A snippet could show a password.
    options.with_snippet = false;
    match serde_saphyr::from_str_with_options::<Spanned<Raw>>(text, options) {
        Ok(raw) => resolve(raw, text, &file),
        Err(error) => {
            let place = error.location().map_or(Place::file(&file), |location| place(&file, location));
            if let Some((line, cause)) = pasted(text, place.line) {
                return Err(Place { line, column: 1, ..place }.error(format!("not valid YAML: {cause}")));
            }
            let message = explain(&error);
            // The parser blames the value before a line that is indented with a tab.
            let mut later_lines = text.lines().zip(1..).skip_while(|&(_, line)| line < place.line);
            match later_lines.find(|(written, _)| written.trim_start_matches(' ').starts_with('\t')) {
                Some((_, line)) if message.contains("tab") => {
                    Err(Place { line, column: 1, ..place }.error("not valid YAML: indent with spaces, not tabs"))
                }
                _ => Err(place.error(message)),
            }
        }
    }
}

/// What pasting from a web page leaves behind, on the line that the parser blames or the one before.
fn pasted(text: &str, blamed: u64) -> Option<(u64, &'static str)> {
    let mut near = text.lines().zip(1..).filter(|&(_, line)| line == blamed || line + 1 == blamed);
    near.find_map(|(written, line)| {
        if written.starts_with("```") {
            return Some((line, "remove this Markdown fence"));
        }
        let has_no_break = written.contains(":\u{a0}") || written.trim_start_matches([' ', '-']).starts_with('\u{a0}');
        has_no_break.then_some((line, "this line has a no-break space; type an ordinary one in its place"))
    })
}

fn check_size(bytes: usize, name: &str) -> Result<()> {
    match bytes > MAX_BYTES {
        true => Err(Error::invalid(format!("{name} is larger than the limit of 1 MiB; is it the right file?"))),
        false => Ok(()),
    }
}

fn explain(error: &serde_saphyr::Error) -> String {
    let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let message = message.lines().next().unwrap_or_default();
    let message = message.rsplit_once(" at line ").map_or(message, |(message, _)| message);
    if ["limit", "budget", "too complex"].iter().any(|word| message.contains(word)) {
        format!(
            "too complex; the limits are {MAX_DEPTH} levels of nesting and {MAX_VALUES} values with aliases expanded"
        )
    } else if message.contains("duplicate") {
        format!("{message}; merge the two entries or remove one")
    } else {
        format!("not valid YAML: {message}")
    }
}

fn place(file: &Arc<str>, location: Location) -> Place {
    Place { file: Arc::clone(file), line: location.line(), column: location.column() }
}

fn resolve(raw: Spanned<Raw>, text: &str, file: &Arc<str>) -> Result<Node> {
    let place = place(file, raw.defined);
    let value = match raw.value {
        Raw::Null => Value::Null,
        Raw::Text(text) if text.contains('\0') => return Err(place.error("a value cannot hold a NUL character")),
        Raw::Text(text) => Value::Text(text),
        // `007` and `1.10` reach the database as they were written.
        Raw::Typed(parsed) => Value::Text(source(raw.defined, text).map_or(parsed, str::to_owned)),
        Raw::List(items) => {
            Value::List(items.into_iter().map(|item| resolve(item, text, file)).collect::<Result<_>>()?)
        }
        Raw::Map(entries) => {
            let entry = |(key, value)| Ok((resolve(key, text, file)?, resolve(value, text, file)?));
            Value::Map(entries.into_iter().map(entry).collect::<Result<_>>()?)
        }
    };
    Ok(Node { value, place })
}

fn source(location: Location, text: &str) -> Option<&str> {
    let start = usize::try_from(location.span().byte_offset()?).ok()?;
    let written = text.get(start..start + usize::try_from(location.span().byte_len()?).ok()?)?;
    Some(written).filter(|written| !written.is_empty() && !written.starts_with(['"', '\'', '!', '&', '*']))
}

enum Raw {
    Null,
    Text(String),
    Typed(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<Raw>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! typed {
    ($($method:ident $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Typed(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value, a list or a mapping")
    }

    typed!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_i128 i128, visit_u128 u128, visit_f64 f64);

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_none<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_str<E>(self, value: &str) -> Result<Raw, E> {
        Ok(Raw::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Raw::Map)
    }
}

#[test]
fn what_pasting_leaves_behind_is_named() {
    for (text, message) in [
        ("```yaml\ndelay: 5m\n```\n", "f:1:1: not valid YAML: remove this Markdown fence"),
        ("crawl:\n  workers:\u{a0}2\n  every: 1s\n", "f:2:1: not valid YAML: this line has a no-break space"),
    ] {
        let error = parse(text, "f").unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}
