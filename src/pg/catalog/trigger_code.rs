//! Which tables the application's triggers and rules may use. It goes by the names in their code.

use std::collections::BTreeMap;

use super::sources::{Code, Sources};
use super::triggers::Event;
use crate::error::Result;
use crate::pg::{Tx, record};

/// One trigger or rule, with all the code that it calls or fires.
pub struct TriggerCode {
    /// Those that it is on.
    pub relations: Vec<i64>,
    pub event: Event,
    /// Such as `trigger refund`.
    pub name: String,
    /// The tables that it may read or write.
    pub uses: Sources,
    /// The same, but for those that it only updates as a counter does, with no other effect.
    pub reads: Sources,
    /// What it does may depend on other rows. One that only inserts and counts does the same whatever is there.
    pub looks_at_rows: bool,
    /// It may call `pg_trigger_depth()`, and so tell a cascade from a direct change.
    pub tests_depth: bool,
    /// `None` if it builds statements as it runs.
    words: Option<Vec<String>>,
    set_columns: Vec<String>,
    updated_tables: Vec<String>,
    new_fields: Vec<String>,
    /// `None` if it may read all of `OLD`.
    old_fields: Option<Vec<String>>,
}

impl TriggerCode {
    pub fn may_name(&self, column: &str) -> bool {
        may_be_among(column, self.words.as_deref())
    }

    /// Whether it has an `UPDATE` that is seen to set a column of this name.
    pub fn sets(&self, column: &str) -> bool {
        self.set_columns.contains(&column.to_lowercase())
    }

    /// Whether it is seen to update a table of this name.
    pub fn updates(&self, table: &str) -> bool {
        may_be_among(table, Some(&self.updated_tables))
    }

    /// Whether it is seen to assign to this column of the row that fires it.
    pub fn assigns_new(&self, column: &str) -> bool {
        may_be_among(column, Some(&self.new_fields))
    }

    /// Of the row that fires it.
    pub fn may_read_old(&self, column: &str) -> bool {
        may_be_among(column, self.old_fields.as_deref())
    }
}

/// A quoted name can have several words.
fn may_be_among(name: &str, words: Option<&[String]>) -> bool {
    words.is_none_or(|words| {
        let is_word = |part: &str| words.iter().any(|word| word == part);
        name.to_lowercase().split(|character: char| !character.is_alphanumeric() && character != '_').any(is_word)
    })
}

record! {
    struct Text {
        relations: Vec<i64>,
        deletes: bool,
        name: String,
        text: String,
        text_without_counters: String,
        text_without_inserts: String,
        /// It selects from a table whose name it builds as it runs.
        computes_names: bool,
        words: Option<Vec<String>>,
        set_columns: Vec<String>,
        updated_tables: Vec<String>,
        new_fields: Vec<String>,
        old_fields: Option<Vec<String>>,
    }
}

/// The code that a delete or an update of `relations` runs.
pub async fn trigger_code(tx: &Tx, relations: &[i64]) -> Result<Vec<TriggerCode>> {
    if relations.is_empty() {
        return Ok(Vec::new());
    }
    let texts: Vec<Text> = tx.all(include_str!("trigger_code.sql"), &[&relations]).await?;
    let mut named = BTreeMap::new();
    for text in texts.iter().flat_map(|code| [&code.text, &code.text_without_counters, &code.text_without_inserts]) {
        if !named.contains_key(text) {
            named.insert(text, Code::read(tx, text, &[]).await?);
        }
    }
    let describe = |code: &Text| {
        let tables = |text| named.get(text).filter(|_| !code.computes_names).map_or(Sources::Unknown, Code::sources);
        TriggerCode {
            relations: code.relations.clone(),
            event: Event::of_change(code.deletes),
            name: code.name.clone(),
            uses: tables(&code.text),
            reads: tables(&code.text_without_counters),
            looks_at_rows: !tables(&code.text_without_inserts).is_empty(),
            tests_depth: named.get(&code.text).is_some_and(Code::tests_depth),
            words: code.words.clone(),
            set_columns: code.set_columns.clone(),
            updated_tables: code.updated_tables.clone(),
            new_fields: code.new_fields.clone(),
            old_fields: code.old_fields.clone(),
        }
    };
    Ok(texts.iter().map(describe).collect())
}
