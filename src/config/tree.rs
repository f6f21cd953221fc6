//! What a delete does with the keys, and the columns with no key, that refer to its rows.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::pg::TableName;
use crate::pg::catalog::{ForeignKey, KeyAction};

/// What a delete does with `NO ACTION` and `RESTRICT` keys, each named as `child.column`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choices {
    pub follow: Vec<String>,
    /// The keys that `all` in `follow` stands for. `None` until an install or a preview has shown them.
    pub all: Option<Vec<ShownKey>>,
    pub nullify: Vec<String>,
    /// A row that any other key holds stays, and that is no failure.
    pub skips_referenced: bool,
    /// Only a tree delete has any.
    pub keyless: Vec<Keyless>,
}

/// One of the keys that `all` stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShownKey {
    /// The child's oid. It is stored as a `regclass`, which survives both a rename and a dump.
    pub table: i64,
    pub name: String,
    pub columns: Vec<String>,
    /// Those of the columns.
    pub numbers: Vec<i64>,
    pub on_delete: Option<KeyAction>,
}

/// The `NO ACTION` and `RESTRICT` keys that each name in `follow` and `nullify` stands for, in words.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NamedKeys(pub BTreeMap<String, BTreeSet<String>>);

impl NamedKeys {
    /// The names that stand for some other key `now`, each as it was and as it is.
    pub fn shifts(&self, now: &Self) -> Vec<(String, String)> {
        let words = |name: &str, keys: &BTreeSet<String>| match keys.is_empty() {
            true => format!("{name} as no key that blocks"),
            false => format!("{name} {}", Vec::from_iter(keys.iter().cloned()).join(" and ")),
        };
        let grown = |(name, old): (&String, _)| {
            let new = now.0.get(name).filter(|new| !new.is_subset(old))?;
            Some((words(name, old), words(name, new)))
        };
        self.0.iter().filter_map(grown).collect()
    }
}

/// A column that may refer to a parent's rows, although no key or link says so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyless {
    pub database: String,
    pub table: TableName,
    /// With no schema, the table's name could mean another.
    #[serde(default)]
    pub has_namesake: bool,
    pub column: String,
    pub parent_database: String,
    /// By name, since a stored request outlives a dump.
    pub parent: TableName,
    pub reference: String,
    /// Its rows go with their parent. Otherwise they are only counted.
    pub is_followed: bool,
}

impl Choices {
    pub fn follows_all(&self) -> bool {
        self.follow.iter().any(|choice| choice == "all")
    }

    pub fn follows(&self, key: &ForeignKey) -> bool {
        let is_among_all =
            self.follows_all() && self.all.as_ref().is_none_or(|keys| keys.iter().any(|shown| shown.is(key)));
        is_among_all || self.follow.iter().any(|choice| key.is_named(choice))
    }

    /// The keys that are named one by one.
    pub fn named(&self) -> impl Iterator<Item = &String> {
        self.follow.iter().filter(|&choice| choice != "all").chain(&self.nullify)
    }

    /// What holds below a link that has the choices `own`. A command's `all` stops at the link.
    pub fn past_link(&self, own: &Self) -> Self {
        let follow = self.follow.iter().filter(|&choice| choice != "all").chain(&own.follow);
        let nullify = own.nullify.iter().filter(|&choice| !self.follow.contains(choice)).chain(&self.nullify);
        Self {
            follow: follow.cloned().collect(),
            all: own.all.clone(),
            nullify: nullify.cloned().collect(),
            skips_referenced: own.skips_referenced,
            keyless: self.keyless.clone(),
        }
    }
}

impl ShownKey {
    /// Its name outlasts a column's, and its columns outlast a migration that makes it anew with the same action.
    fn is(&self, key: &ForeignKey) -> bool {
        let has_its_columns = self.columns == key.columns || (self.name == key.name && self.numbers == key.numbers);
        self.table == key.child && has_its_columns && self.on_delete == Some(key.on_delete)
    }
}

impl Keyless {
    /// `child.column`, as `--also` takes it.
    pub fn label(&self) -> String {
        format!("{}.{}", self.table.label(self.has_namesake), self.column)
    }
}
