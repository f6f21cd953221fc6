//! `NO ACTION` and `RESTRICT` keys below a rule: which are in its way, and the config that deals with them.

use super::finding::Notes;
use crate::config::Options;
use crate::pg::catalog::{ForeignKey, KeyAction, Table};

/// What would let a table's rows go. A key that can be NULL is nullified, since that loses no row.
#[derive(Default)]
pub struct Proposal<'a> {
    pub follow: Vec<&'a ForeignKey>,
    pub nullify: Vec<&'a ForeignKey>,
    /// `PERIOD` keys, and those that lead back to the table itself, where they would take rows that are to stay.
    pub neither: Vec<&'a ForeignKey>,
}

impl<'a> Proposal<'a> {
    /// For the keys that `options` leave open below `relations`, which are a table and its partitions.
    pub fn new(relations: Vec<i64>, keys: &'a [ForeignKey], options: &Options) -> Self {
        let (mut proposal, top) = (Self::default(), relations.clone());
        ForeignKey::walk(keys.iter().filter(|key| key.owns_rows()), relations, |key| proposal.add(key, options, &top));
        proposal
    }

    /// Returns whether the key's rows would be deleted.
    fn add(&mut self, key: &'a ForeignKey, options: &Options, top: &[i64]) -> bool {
        if key.on_delete == KeyAction::Cascade {
            true
        } else if key.period {
            self.neither.push(key);
            false
        } else if options.nullify.iter().any(|name| key.is_named(name)) {
            false
        } else if options.choices().follows(key) {
            true
        } else if key.nullable {
            self.nullify.push(key);
            false
        } else if top.contains(&key.child) {
            self.neither.push(key);
            false
        } else {
            self.follow.push(key);
            true
        }
    }

    /// The lines of YAML that a rule with `options` should have.
    pub fn lines(&self, options: &Options) -> Vec<String> {
        let line = |name: &str, listed: &[String], keys: &[&ForeignKey]| {
            let names = listed.iter().cloned().chain(keys.iter().map(|key| key.label()));
            let names: Vec<String> = names.map(|name| yaml_item(&name)).collect();
            (!keys.is_empty()).then(|| format!("{name}: [{}]", names.join(", ")))
        };
        let lines = [line("follow", &options.follow, &self.follow), line("nullify", &options.nullify, &self.nullify)];
        lines.into_iter().flatten().collect()
    }
}

fn yaml_item(name: &str) -> String {
    let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.".contains(letter));
    if is_plain { name.to_owned() } else { serde_json::json!(name).to_string() }
}

pub fn warn(table: &Table, keys: &[ForeignKey], options: &Options, notes: &mut Notes<'_>) {
    if options.skip_referenced {
        return;
    }
    let proposal = Proposal::new(table.relations(), keys, options);
    for key in &proposal.neither {
        notes.warn(format!(
            "{} can block the delete; remove those rows first, or add `skip_referenced: true`",
            describe(key)
        ));
    }
    let subject = match [proposal.follow.as_slice(), &proposal.nullify].concat().as_slice() {
        [] => return,
        [only] => describe(only),
        several => format!("{} real keys", several.len()),
    };
    let lines: Vec<String> = proposal.lines(options).iter().map(|line| format!("`{line}`")).collect();
    notes.warn(format!(
        "{subject} can block the delete; add {} to the rule, or `skip_referenced: true` to leave the rows that are referred to",
        lines.join(" and ")
    ));
}

fn describe(key: &ForeignKey) -> String {
    format!("the real key {} on {} (ON DELETE {})", key.name, key.child_label(), key.on_delete.words())
}
