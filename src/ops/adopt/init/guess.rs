//! Guesses the parents of `*_id` columns that have no real key.

use std::collections::BTreeSet;

use super::polymorphic::Polymorphic;
use super::{Guesses, Listed, Tables, first_parent};
use crate::ops::adopt::entry::{BareNames, Entry};
use crate::ops::inflect::plurals;
use crate::pg::Database;
use crate::pg::catalog::{Column, ForeignKey, Table};
use crate::plan::KeyColumn;

pub(super) async fn guess(database: &Database, tables: &Tables, keys: &[ForeignKey], names: &BareNames) -> Guesses {
    let keyed: BTreeSet<(i64, &String)> =
        keys.iter().flat_map(|key| key.columns.iter().map(|column| (key.child, column))).collect();
    let mut guesses = Guesses::default();
    for table in tables.values() {
        let has_key = |column: &Column| table.members.iter().any(|member| keyed.contains(&(member.oid, &column.name)));
        let keyless: Vec<&Column> = table.columns.iter().filter(|column| !has_key(column)).collect();
        for column in keyless {
            match Polymorphic::find(tables, table, column) {
                Some(key) => key.guess(database, tables, names, &mut guesses).await,
                None => guess_by_name(tables, table, column, names, &mut guesses),
            }
        }
    }
    guesses
}

fn guess_by_name(tables: &Tables, table: &Table, column: &Column, names: &BareNames, guesses: &mut Guesses) {
    let Some(stem) = column.name.strip_suffix("_id") else { return };
    let child = names.shorten(&table.full_name());
    let is_own_key = table.primary_key().is_some_and(|key| key.contains(&column.name));
    let fits = |key: &Column| key.category == column.category && KeyColumn::new(column, key).is_some();
    match first_parent(tables, table, &likely_names(&table.name, stem), fits) {
        Some(parent) if parent.oid == table.oid && is_own_key => {}
        Some(parent) => {
            let entry = Entry::guessed(table, column, parent, names);
            let note = "No real key. Guessed from the column's name: check the table and the action.";
            guesses.links.push(Listed::guessed(entry, vec![note.into()], table));
        }
        None if is_own_key => {}
        None => guesses.unmatched.push(format!("{child}.{}", column.name)),
    }
}

/// Best first: `source_job_id` in `ci_logs` may mean `ci_source_jobs`, `source_jobs`, `ci_jobs` or `jobs`.
fn likely_names(child: &str, stem: &str) -> Vec<String> {
    let prefix = child.split_inclusive('_').next().filter(|prefix| prefix.ends_with('_'));
    let mut names = Vec::new();
    for word in std::iter::successors(Some(stem), |stem| Some(stem.split_once('_')?.1)) {
        for prefix in prefix.into_iter().chain([""]) {
            names.extend(plurals(word).map(|form| format!("{prefix}{form}")));
        }
    }
    names.extend((stem == "parent").then(|| child.to_owned()));
    names
}
