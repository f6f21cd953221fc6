//! Facts about the interface, one to a line. Those in `pins/` were taken from the released binary.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

#[derive(Default)]
pub struct Facts(BTreeSet<String>);

impl Facts {
    pub fn add(&mut self, fact: String) {
        self.0.insert(fact);
    }

    /// Adds the path and type of every field. Of a `null`, only the path is known.
    pub fn add_fields(&mut self, path: &str, value: &Value) {
        let kind = match value {
            Value::Null => return self.add(path.to_owned()),
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_f64() => "number",
            Value::Number(_) => "integer",
            Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => "time",
            Value::String(_) => "string",
            Value::Array(items) => {
                items.iter().for_each(|item| self.add_fields(&format!("{path}[]"), item));
                "array"
            }
            Value::Object(fields) => {
                fields.iter().for_each(|(name, field)| self.add_fields(&format!("{path}.{name}"), field));
                "object"
            }
        };
        self.add(format!("{path} is {kind}"));
    }

    fn has_type_of(&self, path: &str) -> bool {
        self.0.iter().any(|fact| fact.strip_prefix(path).is_some_and(|rest| rest.starts_with(" is ")))
    }

    /// Asserts that every line of `pins/{name}.txt` is among these facts.
    #[track_caller]
    pub fn assert_include(mut self, name: &str) {
        let path = format!("{}/tests/released/pins/{name}.txt", env!("CARGO_MANIFEST_DIR"));
        let pinned = fs::read_to_string(&path).unwrap_or_default();
        let is_built = |line: &&str| cfg!(feature = "sidekiq") || !line.contains("sidekiq");
        let is_lost = |line: &&str| !self.0.contains(*line) && !self.has_type_of(line);
        let lost: Vec<_> = pinned.lines().filter(is_built).filter(is_lost).collect();
        assert!(lost.is_empty(), "these were released, and are gone:\n{}", lost.join("\n"));
        if std::env::var_os("PGSWEEP_WRITE_PINS").is_none() {
            return assert!(!pinned.is_empty(), "{path} pins nothing");
        }
        self.0.retain(|fact| is_documented(fact));
        self.0.extend(pinned.lines().map(str::to_owned));
        let lines: String =
            self.0.iter().filter(|fact| !self.has_type_of(fact)).flat_map(|fact| [fact, "\n"]).collect();
        fs::write(path, lines).unwrap();
    }
}

/// False for a report's field that the manual does not name, since no program may rely on it.
fn is_documented(fact: &str) -> bool {
    let manual = include_str!("../../docs/commands.md");
    let mut fields = fact.split(' ').next().unwrap().split('.').skip(1);
    fields.all(|field| manual.contains(&format!("`{}`", field.trim_end_matches("[]"))))
}
