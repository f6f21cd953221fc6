//! What the words of some SQL stood for when it was stored: the types of its columns, the overloads of its functions,
//! and the very columns and enum labels. A migration can change each of those, and leave the SQL valid.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::catalog::ForeignKey;
use super::{Database, TableName, Tx, pipeline};
use crate::error::Result;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Bindings {
    tables: BTreeSet<TableName>,
    words: BTreeSet<String>,
    /// Each column and function in words, with what it is.
    kinds: BTreeMap<String, String>,
    numbered: Vec<Numbered>,
    /// The columns that a rule's archive takes, with their numbers.
    pub archived: BTreeMap<String, i64>,
}

const WHOLE_TABLE: i64 = -1;

/// A column by its table and number, a [`WHOLE_TABLE`], or with the number 0 an enum label by its oid.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Numbered {
    relation: i64,
    number: i64,
    name: String,
    /// The database's identity, since a dump keeps no number.
    seen_in: Option<String>,
}

impl Bindings {
    /// All in `text` that may be a name or a label.
    pub fn words_of(text: &str) -> impl Iterator<Item = String> {
        let is_apart = |character: char| !character.is_alphanumeric() && !"_$".contains(character);
        let quoted = ['"', '\''].into_iter().flat_map(|quote| text.split(quote).skip(1).step_by(2));
        quoted.chain(text.split(is_apart)).flat_map(|word| [word.to_owned(), word.to_lowercase()])
    }

    /// `text` reads `tables`. `more_words` are those of the views and functions that it uses.
    pub async fn read(
        tx: &Tx,
        text: &str,
        more_words: impl Iterator<Item = String>,
        tables: BTreeSet<TableName>,
        search_path: &[String],
    ) -> Result<Self> {
        let all = Self { tables, words: Self::words_of(text).chain(more_words).collect(), ..Self::default() };
        let (kinds, mut numbered) = pipeline(all.find_kinds(tx, search_path), all.find_numbers(tx)).await?;
        numbered.iter_mut().for_each(|it| it.seen_in = tx.database().identity());
        let (words, kinds) = kinds.into_iter().map(|(word, what, kind)| (word, (what, kind))).unzip();
        Ok(Self { words, kinds, numbered, ..all })
    }

    /// Adds a column that is meant although no word names it.
    pub fn add_column(&mut self, database: &Database, relation: i64, number: i64, name: &str) {
        self.numbered.push(Numbered { relation, number, name: name.to_owned(), seen_in: database.identity() });
    }

    /// Adds the table and the columns by which a key is named. One on a partition goes by its whole table.
    pub fn add_key(&mut self, database: &Database, key: &ForeignKey) {
        for (name, &number) in key.columns.iter().zip(&key.numbers) {
            self.add_column(database, key.child, number, name);
        }
        if let (TableName { schema: Some(schema), name }, None) = (&key.child_name, &key.child_root) {
            self.add_column(database, key.child, WHOLE_TABLE, &format!("{schema}.{name}"));
        }
    }

    /// What the same words stand for now.
    pub async fn look_up(&self, tx: &Tx, search_path: &[String]) -> Result<Self> {
        if self.kinds.is_empty() {
            return Ok(self.clone());
        }
        let kinds = self.find_kinds(tx, search_path).await?.into_iter().map(|(_, what, kind)| (what, kind));
        Ok(Self { kinds: kinds.collect(), ..self.clone() })
    }

    async fn find_kinds(&self, tx: &Tx, search_path: &[String]) -> Result<Vec<(String, String, String)>> {
        let (tables, words) = (serde_json::json!(self.tables), Vec::from_iter(self.words.iter().cloned()));
        tx.all(include_str!("kinds_of_words.sql"), &[&tables, &words, &search_path.to_vec()]).await
    }

    async fn find_numbers(&self, tx: &Tx) -> Result<Vec<Numbered>> {
        let (tables, words) = (serde_json::json!(self.tables), Vec::from_iter(self.words.iter().cloned()));
        tx.documents(include_str!("numbers_of_words.sql"), &[&tables, &words]).await
    }

    /// The types of its columns, among other things.
    pub fn kinds(&self) -> Vec<&str> {
        self.kinds.values().map(String::as_str).collect()
    }

    /// Those that are of another kind `now`: each as it was and as it is, in words.
    pub fn shifts(&self, now: &Self) -> Vec<(String, String)> {
        let shift = |(what, old): (&String, &String)| {
            let new = now.kinds.get(what).filter(|&new| new != old)?;
            Some((format!("{what} as {old}"), format!("{what} as {new}")))
        };
        self.kinds.iter().filter_map(shift).collect()
    }

    /// A table, a column or an enum label that has taken the name of another, in words.
    pub async fn replaced(&self, tx: &Tx) -> Result<Option<String>> {
        let here = tx.database().identity();
        let numbered = Vec::from_iter(self.numbered.iter().filter(|it| it.seen_in.is_none() || it.seen_in == here));
        if numbered.is_empty() {
            return Ok(None);
        }
        Ok(tx.column(include_str!("replaced_names.sql"), &[&serde_json::json!(numbered)]).await?.pop())
    }
}
