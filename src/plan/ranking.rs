//! A purge's `keep_newest`.

use super::finding::Notes;
use super::schemas::{column, columns};
use crate::config::KeepNewest;
use crate::pg::Sql;
use crate::pg::catalog::{Column, Index, Member, Table};
use crate::pg::trial::Trial;

/// A row goes only if its group has `kept` newer ones.
#[derive(Debug)]
pub struct Ranking {
    pub kept: i64,
    pub per: Vec<Column>,
    pub by: Column,
    /// The primary key, if there is one. Otherwise rows that tie stay or go together.
    pub tie_breakers: Vec<Column>,
    /// The purge's `where`. Only the rows that meet it are ranked.
    pub scope: Option<Sql>,
    /// Whether an index starts with the first of `per`, and so can read some of the groups alone.
    pub has_group_index: bool,
}

impl Ranking {
    pub(super) fn plan(
        table: &Table,
        keep: &KeepNewest,
        scope: Option<Sql>,
        trials: &mut Vec<Trial>,
        notes: &mut Notes<'_>,
    ) -> Option<Self> {
        let (mut per, by) = (columns(table, &keep.per, notes)?, column(table, &keep.by, notes)?);
        let leads_index = |column: &Column| table.is_indexed(std::slice::from_ref(&column.name));
        per.sort_by_key(|column| !leads_index(column));
        let key = table.primary_key().unwrap_or_default().iter();
        let tie_breakers =
            key.filter(|&name| *name != keep.by && !keep.per.contains(name)).filter_map(|name| table.column(name));
        let order = Sql::list(per.iter().chain([&by]).map(|column| column.sql()));
        trials.push(Trial::sort(table, &order, "`keep_newest` needs columns that can be sorted".into()));
        warn_of_missing_index(table, keep, notes);
        Some(Self {
            kept: keep.rows,
            has_group_index: per.first().is_some_and(|column| leads_index(column)),
            per: per.into_iter().cloned().collect(),
            by: by.clone(),
            tie_breakers: tie_breakers.cloned().collect(),
            scope,
        })
    }

    /// A row is newer than another if these are greater.
    pub fn order(&self) -> impl Iterator<Item = &Column> {
        [&self.by].into_iter().chain(&self.tie_breakers)
    }
}

fn warn_of_missing_index(table: &Table, keep: &KeepNewest, notes: &mut Notes<'_>) {
    let wanted = [keep.per.as_slice(), std::slice::from_ref(&keep.by)].concat();
    let serves = |index: &Index| {
        let leading = index.columns.get(..wanted.len()).unwrap_or_default();
        leading.last() == Some(&keep.by) && keep.per.iter().all(|name| leading.contains(name))
    };
    if !table.leaves().all(|leaf: &Member| leaf.indexes.iter().any(serves)) {
        notes.warn(format!(
            "no index serves `keep_newest`, so a large table is read many times over: CREATE INDEX ON {} ({});",
            table.sql(),
            Sql::idents(&wanted)
        ));
    }
}
