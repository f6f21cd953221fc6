//! Which columns may refer to which doomed tables, by their names and types. Pure.

use super::inventory::{AppTable, FreeColumn, Inventory, Namesake, UnenforcedKey};
use super::names::{Reading, TableWords, ends_like_a_key, names_another_row};
use crate::config::Keyless;
use crate::ops::inflect::words;
use crate::pg::catalog::{Column, Table};
use crate::plan::{Cascade, KeyColumn, Level, prints_plainly};

/// What a random key looks like.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    Uuid,
    /// A ULID, a CUID or the like.
    Token,
}

/// A table that loses rows.
pub struct Doomed<'a> {
    pub level: &'a Level,
    pub is_root: bool,
    /// Its unique columns, the primary key first.
    pub keys: Vec<&'a Column>,
    /// Those of a root's keys that identify it, and not a row that it refers to.
    pub own_keys: Vec<&'a Column>,
    /// Those of them whose values turn up nowhere by chance.
    pub random_keys: Vec<(&'a Column, Shape)>,
    /// What else the schema calls a root's first key, in words.
    aliases: Vec<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// A key that is not enforced.
    Key,
    /// Such a key, none of whose columns identifies the parent alone.
    PartOfKey,
    Name,
    /// Only its values can tell.
    Value,
    /// `--also` names it.
    Flag,
}

pub struct Match<'a> {
    pub table: &'a AppTable,
    pub column: &'a FreeColumn,
    pub parent: &'a Doomed<'a>,
    pub key: &'a Column,
    pub evidence: Evidence,
    pub rival: Option<String>,
}

impl Evidence {
    pub fn is_declared(self) -> bool {
        matches!(self, Self::Key | Self::PartOfKey)
    }
}

impl<'a> Doomed<'a> {
    pub fn list(trees: &[&'a Cascade], inventory: &Inventory) -> Vec<Self> {
        let roots = trees.iter().map(|tree| Self::root(tree, inventory));
        let others = trees.iter().flat_map(|tree| &tree.levels).filter(|level| level.doomed).map(Self::new);
        let mut list = Vec::<Self>::new();
        for doomed in roots.chain(others) {
            let Level { database, table, .. } = doomed.level;
            if !list.iter().any(|known| known.level.database == *database && known.level.table.oid == table.oid) {
                list.push(doomed);
            }
        }
        list
    }

    pub fn new(level: &'a Level) -> Self {
        let mut indexes: Vec<_> = level.table.unique_keys().filter(|index| index.columns.len() == 1).collect();
        indexes.sort_by_key(|index| !index.primary);
        let columns = indexes.iter().flat_map(|index| &index.columns).filter_map(|name| level.table.column(name));
        let keys = columns.filter(|column| can_be_key(column) && (column.not_null || column.type_name == "uuid"));
        let mut keys: Vec<&Column> = keys.collect();
        // A partitioned table's primary key has to hold the partition's column too, but a uuid is unique anyway.
        keys.extend(level.table.column("id").filter(|id| keys.is_empty() && id.type_name == "uuid"));
        Self { level, is_root: false, keys, own_keys: Vec::new(), random_keys: Vec::new(), aliases: Vec::new() }
    }

    fn root(tree: &'a Cascade, inventory: &Inventory) -> Self {
        let mut root = Self { is_root: true, ..Self::new(&tree.levels[0]) };
        root.own_keys = root.keys.iter().copied().filter(|key| root.is_own_key(key, inventory)).collect();
        let Some(key) = root.keys.first() else { return root };
        let table = TableWords::new(&root.level.table.lineage, |_| false);
        let declared = tree.edges_of(0).filter(|edge| !edge.keyless && edge.references == [key.name.as_str()]);
        let declared = declared.flat_map(|edge| &edge.columns).filter(|column| table.is_hinted_by(column));
        let own = Some(&key.name).filter(|name| ends_like_a_key(name) && root.is_own_key(key, inventory));
        Self { aliases: declared.chain(own).map(|name| words(name)).collect(), ..root }
    }

    /// A unique `owner_id` is no such key: wherever its values are, they refer to the owner.
    fn is_own_key(&self, key: &Column, inventory: &Inventory) -> bool {
        let Some(table) = inventory.tables.iter().find(|table| self.is(table)) else { return false };
        let Some(column) = table.columns.iter().find(|column| column.name == key.name) else { return false };
        match inventory.namesakes(table, column, |_, _| false).first() {
            Some(namesake) => self.is(namesake.table),
            None => self.keys.first().is_some_and(|first| first.name == key.name) || !names_another_row(&key.name),
        }
    }

    /// A partition counts as its table.
    fn is(&self, table: &AppTable) -> bool {
        let own = &self.level.table;
        let is_partition = own.lineage != own.name && own.lineage == table.name.name;
        self.level.database == table.database && (own.oid == table.oid || is_partition)
    }

    /// The keys that a column which is read so may hold.
    fn keys_meant_by(&self, reading: &Reading, column: &FreeColumn) -> Vec<&'a Column> {
        let is_meant = |&(position, key): &(usize, &&Column)| {
            let is_uuid = key.type_name == "uuid";
            if column.is_array() {
                position == 0 && self.is_root
            } else if reading.is_bare() {
                // A bare name is as often a quantity or a kind, so further down only a uuid is trusted.
                (self.is_root && (position == 0 || (column.is_text() && key.category == 'S'))) || is_uuid
            } else {
                reading.means_column(&key.name) || (reading.means_a_row() && (position == 0 || is_uuid))
            }
        };
        self.keys.iter().enumerate().filter(is_meant).map(|(_, &key)| key).collect()
    }
}

fn can_be_key(column: &Column) -> bool {
    prints_plainly(column) && column.category != 'E'
}

/// `is_flagged` says whether `--also` names a column.
pub fn find<'a>(
    inventory: &'a Inventory,
    doomed: &'a [Doomed<'a>],
    is_flagged: impl Fn(&AppTable, &FreeColumn) -> bool,
) -> Vec<Match<'a>> {
    let names_key = |table: &AppTable, reading: &Reading| {
        let keys = doomed.iter().filter(|parent| parent.is(table)).flat_map(|parent| &parent.keys);
        keys.into_iter().any(|key| reading.means_column(&key.name))
    };
    let mut all = Vec::new();
    for (table, column) in inventory.columns() {
        let namesakes = inventory.namesakes(table, column, names_key);
        let mut found = ColumnMatches { table, column, matches: Vec::new() };
        for parent in doomed.iter().filter(|parent| parent.level.database == table.database) {
            column.unenforced.iter().for_each(|key| found.add_by_key(key, parent));
        }
        found.add_by_name(&namesakes, doomed);
        let is_nameless = namesakes.is_empty() && column.unenforced.is_empty();
        for root in doomed.iter().filter(|parent| parent.is_root) {
            // Another shard's columns refer to that shard's rows.
            let name = root.level.table.full_name();
            if root.level.database == table.database || !inventory.has_table(&table.database, &name) {
                found.add_for_root(root, is_nameless, is_flagged(table, column));
            }
        }
        all.extend(found.matches);
    }
    all
}

struct ColumnMatches<'a> {
    table: &'a AppTable,
    column: &'a FreeColumn,
    matches: Vec<Match<'a>>,
}

impl<'a> ColumnMatches<'a> {
    fn add_by_key(&mut self, key: &UnenforcedKey, parent: &'a Doomed<'a>) {
        let table = &parent.level.table;
        let referenced = key.references.get(key.position).and_then(|name| table.column(name));
        let Some(referenced) = referenced.filter(|_| table.has_member(key.parent)) else { return };
        let is_unique = |name: &String| key.references.len() == 1 || parent.keys.iter().any(|it| it.name == *name);
        if is_unique(&referenced.name) {
            self.add(parent, referenced, Evidence::Key, None);
        } else if !key.references.iter().any(is_unique) && key.position + 1 == key.references.len() {
            self.add(parent, referenced, Evidence::PartOfKey, None);
        }
    }

    fn add_by_name(&mut self, namesakes: &[Namesake<'_>], doomed: &'a [Doomed<'a>]) {
        for Namesake { table, reading } in namesakes {
            let rival = namesakes.iter().map(|other| other.table).find(|other| other.name != table.name);
            for parent in doomed.iter().filter(|parent| parent.is(table)) {
                for key in parent.keys_meant_by(reading, self.column) {
                    let rival = rival.filter(|_| key.type_name != "uuid").map(AppTable::own_label);
                    self.add(parent, key, Evidence::Name, rival);
                }
            }
        }
    }

    /// `is_nameless` if the column is named after no table at all.
    fn add_for_root(&mut self, root: &'a Doomed<'a>, is_nameless: bool, is_flagged: bool) {
        if let Some(key) = root.keys.first().filter(|_| is_nameless) {
            if root.aliases.contains(&words(&self.column.name)) {
                self.add(root, key, Evidence::Name, None);
            } else if is_flagged {
                self.add(root, key, Evidence::Flag, None);
            }
        }
        for &(key, shape) in &root.random_keys {
            if self.column.is_text() || (self.column.is_uuid() && shape == Shape::Uuid) {
                self.add(root, key, if is_flagged { Evidence::Flag } else { Evidence::Value }, None);
            }
        }
    }

    fn add(&mut self, parent: &'a Doomed<'a>, key: &'a Column, evidence: Evidence, rival: Option<String>) {
        let is_own_key = parent.is(self.table) && parent.keys.iter().any(|key| key.name == self.column.name);
        let is_known =
            self.matches.iter().any(|known| std::ptr::eq(known.parent, parent) && known.key.name == key.name);
        let has_link = self.column.linked_to.contains(&(parent.level.database.clone(), parent.level.table.oid));
        if (!is_own_key || evidence.is_declared()) && !is_known && !has_link {
            self.matches.push(Match { table: self.table, column: self.column, parent, key, evidence, rival });
        }
    }
}

impl Match<'_> {
    /// `table` is the column's own. An array passes, so that it is reported.
    pub fn has_comparable_types(&self, table: &Table) -> bool {
        let own = table.column(&self.column.name);
        self.column.is_array() || own.is_some_and(|own| can_be_key(own) && KeyColumn::new(own, self.key).is_some())
    }

    pub fn keyless(&self) -> Keyless {
        Keyless {
            database: self.table.database.clone(),
            table: self.table.name.clone(),
            has_namesake: !self.table.owns_name,
            column: self.column.name.clone(),
            parent_database: self.parent.level.database.clone(),
            parent: self.parent.level.table.full_name(),
            reference: self.key.name.clone(),
            is_followed: false,
        }
    }
}
