//! Guesses the parents of `*_id` columns that have no real key.

use std::collections::BTreeSet;

use super::{Listed, Tables};
use crate::config::OnDelete;
use crate::ops::adopt::entry::{BareNames, Entry};
use crate::pg::TableName;
use crate::pg::catalog::{Column, ForeignKey, Table};
use crate::plan::KeyColumn;

#[derive(Default)]
pub struct Guesses {
    pub links: Vec<Listed>,
    /// The columns with no likely parent, each with any hint.
    pub unmatched: Vec<String>,
}

pub fn guess(tables: &Tables, keys: &[ForeignKey], names: &BareNames) -> Guesses {
    let keyed: BTreeSet<(i64, &String)> =
        keys.iter().flat_map(|key| key.columns.iter().map(|column| (key.child, column))).collect();
    let mut guesses = Guesses::default();
    for (name, table) in tables {
        let has_key = |column: &Column| table.members.iter().any(|member| keyed.contains(&(member.oid, &column.name)));
        for column in table.columns.iter().filter(|column| !has_key(column)) {
            let Some(stem) = column.name.strip_suffix("_id") else { continue };
            let child = names.shorten(name);
            let is_own_key = table.primary_key().is_some_and(|key| key.contains(&column.name));
            if table.column(&format!("{stem}_type")).is_some() {
                guesses
                    .unmatched
                    .push(format!("{child}.{}: give each {stem}_type a link with `conditions`", column.name));
                continue;
            }
            match parent(tables, table, column, stem) {
                Some(parent) if parent.oid == table.oid && is_own_key => {}
                Some(parent) => guesses.links.push(Listed {
                    entry: Entry {
                        child,
                        columns: vec![column.name.clone()],
                        parent: names.shorten(&parent.full_name()),
                        references: None,
                        action: Some(if column.not_null { OnDelete::Delete } else { OnDelete::Nullify }),
                    },
                    notes: vec!["No real key. Guessed from the column's name: check the table and the action.".into()],
                    active: false,
                }),
                None if is_own_key => {}
                None => guesses.unmatched.push(format!("{child}.{}", column.name)),
            }
        }
    }
    guesses
}

/// The first table of a likely name whose primary key the column could hold.
fn parent<'t>(tables: &'t Tables, child: &Table, column: &Column, stem: &str) -> Option<&'t Table> {
    let fits = |parent: &&Table| match parent.primary_key() {
        Some([key]) => parent
            .column(key)
            .is_some_and(|key| key.category == column.category && KeyColumn::new(column, key).is_some()),
        _ => false,
    };
    likely_names(&child.name, stem).into_iter().find_map(|name| {
        let find = |schema: &str| tables.get(&TableName { schema: Some(schema.to_owned()), name: name.clone() });
        [child.schema.as_str(), "public"].into_iter().filter_map(find).map(AsRef::as_ref).find(fits)
    })
}

/// Best first: `source_job_id` in `ci_logs` may mean `ci_source_jobs`, `source_jobs`, `ci_jobs` or `jobs`.
fn likely_names(child: &str, stem: &str) -> Vec<String> {
    let prefix = child.split_inclusive('_').next().filter(|prefix| prefix.ends_with('_'));
    let mut names = Vec::new();
    for word in std::iter::successors(Some(stem), |stem| Some(stem.split_once('_')?.1)) {
        let irregular = [("y", "ies"), ("person", "people"), ("child", "children")]
            .into_iter()
            .filter_map(|(one, many)| Some(format!("{}{many}", word.strip_suffix(one)?)));
        let forms: Vec<String> = ["s", "es", ""].iter().map(|end| format!("{word}{end}")).chain(irregular).collect();
        for prefix in prefix.into_iter().chain([""]) {
            names.extend(forms.iter().map(|form| format!("{prefix}{form}")));
        }
    }
    names.extend((stem == "parent").then(|| child.to_owned()));
    names
}
