//! Guesses links for polymorphic keys, where one column holds the parent's id and another says which table it is in.

mod distinct;
mod django;
mod rails;

use super::{Guesses, Listed, Tables, first_parent};
use crate::error::Result;
use crate::ops::adopt::entry::{BareNames, Condition, Entry};
use crate::pg::Database;
use crate::pg::catalog::{Column, Table};
use crate::plan::KeyColumn;

/// How many types with no table are named for one column.
const MOST_NAMED: usize = 10;

pub struct Polymorphic<'t> {
    child: &'t Table,
    id: &'t Column,
    type_column: &'t Column,
    framework: Framework<'t>,
}

enum Framework<'t> {
    /// The type is the id of a row of this table.
    Django { content_types: &'t Table },
    /// The type is a class's name.
    Rails,
}

/// A type that the data holds.
struct ParentType {
    /// As the framework spells it.
    label: String,
    /// Best first.
    likely_tables: Vec<String>,
    /// The YAML that a condition compares the type column with.
    value: String,
}

impl<'t> Polymorphic<'t> {
    /// The key that `id` is a half of, if any.
    pub fn find(tables: &'t Tables, child: &'t Table, id: &'t Column) -> Option<Self> {
        let (type_column, framework) = match django::type_column(child, id).zip(django::content_types(tables, child)) {
            Some((column, content_types)) => (column, Framework::Django { content_types }),
            None => (rails::type_column(child, id)?, Framework::Rails),
        };
        Some(Self { child, id, type_column, framework })
    }

    /// Adds a link for each type in the data, and a hint for whatever that leaves out.
    pub(super) async fn guess(&self, database: &Database, tables: &Tables, names: &BareNames, guesses: &mut Guesses) {
        let column = format!("{}.{}", names.shorten(&self.child.full_name()), self.id.name);
        let advice = format!("{column}: give each {} a link with `conditions`", self.type_column.name);
        let (types, is_complete) = match self.read_types(database).await {
            Ok(found) => found,
            Err(cause) => {
                guesses.unmatched.push(format!("{advice}; its values could not be read: {cause}"));
                return;
            }
        };
        let mut tableless = Vec::new();
        // The id column may hold the key as text.
        let fits = |key: &Column| KeyColumn::new(self.id, key).is_some();
        for parent_type in &types {
            match first_parent(tables, self.child, &parent_type.likely_tables, fits) {
                Some(parent) => guesses.links.push(self.link(parent, parent_type, names)),
                None => tableless.push(parent_type.label.as_str()),
            }
        }
        if !tableless.is_empty() {
            let more = if tableless.len() > MOST_NAMED { " and more" } else { "" };
            tableless.truncate(MOST_NAMED);
            guesses.unmatched.push(format!("{advice}; no table was found for {}{more}", tableless.join(", ")));
        }
        if !is_complete {
            guesses.unmatched.push(format!("{advice}; only a sample was read, so rare ones may be missing"));
        } else if types.is_empty() {
            guesses.unmatched.push(format!("{advice}; the table holds none yet"));
        }
    }

    /// The types, and whether they are all that the table holds.
    async fn read_types(&self, database: &Database) -> Result<(Vec<ParentType>, bool)> {
        let found = distinct::read(database, self.child, self.type_column).await?;
        let types = match self.framework {
            Framework::Django { content_types } => django::parent_types(database, content_types, &found.values).await?,
            Framework::Rails => found.values.iter().map(|class| rails::parent_type(class)).collect(),
        };
        Ok((types, found.is_complete))
    }

    fn link(&self, parent: &Table, parent_type: &ParentType, names: &BareNames) -> Listed {
        let condition = Some(Condition { column: self.type_column.name.clone(), value: parent_type.value.clone() });
        let mut entry = Entry { condition, ..Entry::guessed(self.child, self.id, parent, names) };
        let kind = match self.framework {
            Framework::Django { .. } => "A generic key",
            Framework::Rails => "A polymorphic key",
        };
        let mut notes =
            vec![format!("{kind}, to {}. Guessed from the data: check the table and the action.", parent_type.label)];
        if self.child.name == django::ADMIN_LOG {
            entry.action = None;
            notes.push("Django's admin log is meant to outlive its objects, so you probably want no link here.".into());
        }
        Listed::guessed(entry, notes, self.child)
    }
}
