//! What a delete does with the keys, and the columns with no key, that refer to its rows.

use serde::{Deserialize, Serialize};

use crate::pg::TableName;
use crate::pg::catalog::ForeignKey;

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
}

/// A column that may refer to a parent's rows, although no key or link says so.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keyless {
    pub database: String,
    pub table: TableName,
    pub column: String,
    pub parent_database: String,
    /// The parent's oid.
    pub parent: i64,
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
    /// Its name outlasts a column's, and its columns outlast a migration that makes it anew.
    fn is(&self, key: &ForeignKey) -> bool {
        self.table == key.child && (self.name == key.name || self.columns == key.columns)
    }
}

impl Keyless {
    /// `child.column`, as `--also` takes it.
    pub fn label(&self) -> String {
        format!("{}.{}", self.table.short(), self.column)
    }
}
