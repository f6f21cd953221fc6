//! Which tables the application's triggers and rules may use. It goes by the names in their code.

use std::collections::BTreeMap;

use super::Table;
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
    /// Those whose rows decide what it does. One that only inserts and counts does the same whatever is there.
    pub looks_at: Sources,
    /// Those that it may write to.
    pub writes: Sources,
    /// All that it uses, but for those to which it only adds rows, as to a log.
    pub depends_on: Sources,
    changes_settings: bool,
    reads_settings: bool,
    updates_view: bool,
    /// It may ask for its depth or its callers, and so tell a cascade from a direct change.
    pub tests_depth: bool,
    /// It inserts a summary of all of a statement's rows, which it has in a transition table.
    pub summarises: bool,
    /// Among them a lock timeout, or a serialization failure.
    pub catches_errors: bool,
    /// `None` if it builds statements as it runs, or updates a view.
    words: Option<Vec<String>>,
    set_columns: Vec<String>,
    updated_tables: Vec<String>,
    new_fields: Vec<String>,
    /// `None` if it may read all of `OLD`.
    old_fields: Option<Vec<String>>,
}

impl TriggerCode {
    pub fn is_on(&self, table: &Table) -> bool {
        self.relations.iter().any(|&relation| table.has_member(relation))
    }

    pub fn may_name(&self, column: &str) -> bool {
        may_be_among(column, self.words.as_deref())
    }

    /// Whether it has an `UPDATE` that is seen to set a column of this name, or one that a view may give any name.
    pub fn sets(&self, column: &str) -> bool {
        self.updates_view || may_be_among(column, Some(&self.set_columns))
    }

    /// Whether it is seen to update this table, by its name or through a view.
    pub fn updates(&self, table: &Table) -> bool {
        table.members.iter().any(|member| may_be_among(&member.name, Some(&self.updated_tables)))
            || (self.updates_view && self.writes.overlap(table))
    }

    /// Whether it leaves something in a table or a setting that makes it matter which of the two runs first.
    pub fn affects(&self, other: &Self) -> bool {
        // Counts add up in any order.
        let needed = if std::ptr::eq(self, other) { &other.looks_at } else { &other.depends_on };
        (!needed.is_empty() && self.writes.intersect(needed)) || (self.changes_settings && other.reads_settings)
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

/// A quoted name can have several words, and one that PostgreSQL has cut short is longer in the code.
fn may_be_among(name: &str, words: Option<&[String]>) -> bool {
    words.is_none_or(|words| {
        let is_word =
            |part: &str| words.iter().any(|word| word == part || (name.len() >= 60 && word.starts_with(part)));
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
        text_without_appends: String,
        text_of_writes: String,
        updates_view: bool,
        summarises: bool,
        changes_settings: bool,
        reads_settings: bool,
        /// It selects from a table whose name it builds as it runs.
        computes_names: bool,
        words: Option<Vec<String>>,
        set_columns: Vec<String>,
        updated_tables: Vec<String>,
        new_fields: Vec<String>,
        old_fields: Option<Vec<String>>,
    }
}

impl Text {
    fn forms(&self) -> [&String; 5] {
        [
            &self.text,
            &self.text_without_counters,
            &self.text_without_inserts,
            &self.text_without_appends,
            &self.text_of_writes,
        ]
    }
}

/// The code that a delete or an update of `relations` runs.
pub async fn trigger_code(tx: &Tx, relations: &[i64]) -> Result<Vec<TriggerCode>> {
    if relations.is_empty() {
        return Ok(Vec::new());
    }
    let texts: Vec<Text> = tx.all(include_str!("trigger_code.sql"), &[&relations]).await?;
    let mut named = BTreeMap::new();
    for text in texts.iter().flat_map(Text::forms) {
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
            looks_at: tables(&code.text_without_inserts),
            writes: tables(&code.text_of_writes),
            depends_on: tables(&code.text_without_appends),
            changes_settings: code.changes_settings,
            reads_settings: code.reads_settings,
            updates_view: code.updates_view,
            summarises: code.summarises,
            tests_depth: named.get(&code.text).is_some_and(Code::tests_depth),
            catches_errors: named.get(&code.text).is_some_and(Code::catches_errors),
            words: code.words.clone(),
            set_columns: code.set_columns.clone(),
            updated_tables: code.updated_tables.clone(),
            new_fields: code.new_fields.clone(),
            old_fields: code.old_fields.clone(),
        }
    };
    Ok(texts.iter().map(describe).collect())
}
