//! A link as it is written in a config.

use std::collections::BTreeSet;

use crate::config::{OnDelete, link_name};
use crate::error::Result;
use crate::pg::catalog::{Column, ForeignKey, KeyAction, Table};
use crate::pg::{Sql, TableName, Tx, inventory};

pub struct Entry {
    pub child: TableName,
    pub columns: Vec<String>,
    pub parent: TableName,
    /// `None` for the parent's primary key.
    pub references: Option<Vec<String>>,
    /// `None` if the user must choose.
    pub action: Option<OnDelete>,
    pub condition: Option<Condition>,
}

pub struct Condition {
    pub column: String,
    /// As YAML.
    pub value: String,
}

/// The tables of `public` that their bare names find.
pub struct BareNames(BTreeSet<String>);

impl BareNames {
    pub async fn read(tx: &Tx) -> Result<Self> {
        inventory::bare_names(tx).await.map(|names| Self(names.into_iter().collect()))
    }

    pub fn shorten(&self, table: &TableName) -> TableName {
        if self.0.contains(&table.name) { table.short() } else { table.clone() }
    }
}

/// The action that leaves the same rows behind as the key does, if a link has one.
pub fn equal_action(key: &ForeignKey) -> Option<OnDelete> {
    match (key.on_delete, key.set_columns.as_slice()) {
        (KeyAction::Cascade, _) => Some(OnDelete::Delete),
        (KeyAction::SetNull, all) if all.len() == key.columns.len() => Some(OnDelete::Nullify),
        (KeyAction::SetNull, [column]) => Some(OnDelete::Update { column: column.clone(), value: None }),
        _ => None,
    }
}

/// The key's `ON DELETE` clause, for a message.
pub fn clause(key: &ForeignKey) -> String {
    match key.set_columns.len() == key.columns.len() {
        true => format!("ON DELETE {}", key.on_delete.words()),
        false => format!("ON DELETE {} ({})", key.on_delete.words(), key.set_columns.join(", ")),
    }
}

impl Entry {
    pub fn of(key: &ForeignKey, parent: Option<&Table>, names: &BareNames) -> Self {
        let is_primary = parent.and_then(Table::primary_key) == Some(&key.references);
        Self {
            child: names.shorten(&key.child_name),
            columns: key.columns.clone(),
            parent: names.shorten(&key.parent_name),
            references: (!is_primary).then(|| key.references.clone()),
            action: equal_action(key),
            condition: None,
        }
    }

    /// For a column with no key. A row that can do without its parent is kept.
    pub fn guessed(child: &Table, column: &Column, parent: &Table, names: &BareNames) -> Self {
        Self {
            child: names.shorten(&child.full_name()),
            columns: vec![column.name.clone()],
            parent: names.shorten(&parent.full_name()),
            references: None,
            action: Some(if column.not_null { OnDelete::Delete } else { OnDelete::Nullify }),
            condition: None,
        }
    }

    pub fn name(&self) -> String {
        link_name(&self.child, &self.columns, &self.parent)
    }

    /// Each as `key: value`.
    pub fn fields(&self) -> Vec<String> {
        let mut fields = vec![format!("table: {}", table(&self.parent)), format!("column: {}", columns(&self.columns))];
        fields.extend(self.references.iter().map(|names| format!("references: {}", columns(names))));
        fields.extend(action_fields(self.action.as_ref()));
        if let Some(Condition { column, value }) = &self.condition {
            fields.push(format!("conditions: [{{column: {}, value: {value}}}]", columns(std::slice::from_ref(column))));
        }
        fields
    }

    pub fn on_one_line(&self, more_fields: &[String]) -> String {
        format!("{}: [{{{}}}]", table(&self.child), [&self.fields(), more_fields].concat().join(", "))
    }
}

pub fn action_fields(action: Option<&OnDelete>) -> Vec<String> {
    match action {
        // No valid word, so that nobody gets an action by uncommenting alone.
        None => vec!["on_delete: CHOOSE".into()],
        Some(OnDelete::Delete) => vec!["on_delete: async_delete".into()],
        Some(OnDelete::Nullify) => vec!["on_delete: async_nullify".into()],
        Some(OnDelete::Update { column, value }) => vec![
            "on_delete: update_column_to".into(),
            format!("target_column: {}", columns(std::slice::from_ref(column))),
            format!("target_value: {}", value.as_deref().map_or("null".into(), scalar)),
        ],
    }
}

pub fn table(name: &TableName) -> String {
    scalar(&name.to_string())
}

pub fn columns(names: &[String]) -> String {
    // The config drops double quotes around a column's name.
    let column = |name: &String| if name.starts_with('"') { scalar(Sql::ident(name).as_str()) } else { scalar(name) };
    match names {
        [name] => column(name),
        _ => format!("[{}]", names.iter().map(column).collect::<Vec<_>>().join(", ")),
    }
}

/// YAML that reads back as this very text.
pub fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.'));
    let is_reserved = ["null", "true", "false", "yes", "no", "on", "off", "y", "n", "nan", "inf", "infinity"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(text));
    match is_word && !is_reserved {
        true => text.to_owned(),
        false => format!("\"{}\"", one_line(&text.replace('\\', "\\\\").replace('"', "\\\""))),
    }
}

/// Escapes whatever could end a line, or that YAML does not allow in a file.
pub fn one_line(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    text.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_name_reads_back(name in "[^\\x00]{1,6}|[\"'.#:<~ \\\\\n\u{85}\u{2028}a1]{1,5}|null|No|<<|_1") {
            let table = TableName { schema: Some(name.clone()), name: name.clone() };
            let entry = Entry {
                child: TableName { schema: None, name: name.clone() },
                columns: vec![name.clone()],
                parent: table.clone(),
                references: None,
                action: Some(OnDelete::Delete),
                condition: None,
            };
            let text = format!("loose_foreign_keys:\n  {} # {}", entry.on_one_line(&[]), one_line(&name));
            let link = crate::Config::from_yaml(&text).unwrap().links.remove(0);
            prop_assert_eq!((link.child, link.columns, link.parent), (entry.child, entry.columns, table));
        }
    }
}
