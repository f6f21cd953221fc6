//! Checks that a rule can be guarded and undone, and finds the tables whose deletes a trigger has to keep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::change;
use super::finding::Notes;
use super::holds::StoredHold;
use super::homes::Schemas;
use super::rule::Rule;
use crate::config::{Config, NamedKeys, Safeguards};
use crate::pg::catalog::{ForeignKey, KeyAction, Table};
use crate::pg::{Bindings, SqlContext};

/// What binds the rules although the config may be silent on it.
#[derive(Default)]
pub struct Installed {
    /// By database and rule.
    pub safeguards: BTreeMap<(String, String), Safeguards>,
    /// By database.
    pub holds: BTreeMap<String, Vec<StoredHold>>,
    /// By database and rule.
    pub meanings: BTreeMap<(String, String), InstalledMeaning>,
    /// The plan is for `install`, so the meanings are only there to be compared.
    pub is_replaced: bool,
}

/// What `install` stored of the same fields of a [`Rule`].
pub struct InstalledMeaning {
    pub fingerprint: String,
    /// Schema version 2 stored none.
    pub context: Option<SqlContext>,
    pub named_keys: NamedKeys,
    pub bindings: Bindings,
}

/// A table whose deletes by the application are kept.
#[derive(Clone)]
pub struct Keeper {
    pub database: String,
    pub table: Arc<Table>,
    pub window: Duration,
}

/// `own` are those on the rule in the config.
pub fn apply(rule: &mut Rule, own: Safeguards, config: &Config, installed: &Installed) {
    rule.installed_safeguards =
        installed.safeguards.get(&(rule.database.clone(), rule.name.clone())).copied().unwrap_or_default();
    rule.safeguards = own.or(config.safeguards);
    if !rule.is_adhoc() {
        rule.safeguards = rule.safeguards.or(rule.installed_safeguards);
    }
}

/// Comes once the rule has its cascade.
pub fn check(rule: &Rule, notes: &mut Notes<'_>) -> Option<()> {
    let keeps = rule.safeguards.undo.value().is_some();
    let counts = rule.guard().is_some_and(|guard| guard.max_rows.is_some());
    if let Some(obstacle) = rule.blind_cascade.as_ref().filter(|_| keeps || counts) {
        let key = if keeps { "undo" } else { "guard" };
        return notes.error(format!("`{key}` has to see the rows that real cascades take: {obstacle}"));
    }
    if let Some(key) = super::triggers::key_fired_by_moves(rule).filter(|_| keeps) {
        return notes.error(format!(
            "its update may move rows to another partition, and `undo` cannot keep what the real key {key} then changes; \
             point that key at the whole table, or set `undo: off`"
        ));
    }
    if keeps && rule.change.deletes() {
        change::require_no_rule(&rule.table, &rule.change, "a delete that `undo` keeps", notes)?;
    }
    for cascade in rule.cascade.iter().chain(rule.tree().into_iter().flat_map(|tree| tree.link_cascades.values())) {
        change::require_no_rule_below(cascade, notes)?;
    }
    for parent in rule.parents().iter().filter(|parent| keeps && parent.gitlab) {
        notes.warn(format!(
            "pgsweep has no trigger on {0}, so `restore` cannot bring back its rows; add {0} to `undo_tables`",
            parent.table.label()
        ));
    }
    Some(())
}

/// Each gets the longest window that any of its rules has.
pub fn keepers(config: &Config, rules: &[Rule], schemas: &Schemas<'_>, notes: &mut Notes<'_>) -> Vec<Keeper> {
    let mut keepers = BTreeMap::<(String, i64), Keeper>::new();
    let mut add = |database: &str, table: &Arc<Table>, window: Duration| {
        let new = Keeper { database: database.to_owned(), table: Arc::clone(table), window };
        let keeper = keepers.entry((database.to_owned(), table.oid)).or_insert(new);
        keeper.window = keeper.window.max(window);
    };
    for rule in rules {
        let Some(window) = rule.safeguards.undo.value() else { continue };
        rule.parents()
            .iter()
            .filter(|parent| !parent.gitlab)
            .for_each(|parent| add(&parent.database, &parent.table, window));
    }
    for (name, place) in &config.undo_tables {
        notes.place = Some(place.to_string());
        for home in schemas.homes(name, notes).unwrap_or_default() {
            let Some((_, table)) = home.found else { continue };
            if change::check_access(table, &["SELECT"], false, notes).is_some() {
                add(home.database, table, config.safeguards.undo.value().unwrap_or_default());
            }
        }
    }
    notes.place = None;
    let keepers: Vec<Keeper> = keepers.into_values().collect();
    for keeper in &keepers {
        warn_of_unkept_cascades(keeper, &keepers, schemas, notes);
    }
    keepers
}

fn warn_of_unkept_cascades(keeper: &Keeper, keepers: &[Keeper], schemas: &Schemas<'_>, notes: &mut Notes<'_>) {
    let Some(schema) = schemas.read.get(&keeper.database) else { return };
    let is_kept = |oid| keepers.iter().any(|other| other.database == keeper.database && other.table.has_member(oid));
    if let Some(warning) = unkept_cascades(&keeper.table, &schema.foreign_keys, is_kept) {
        notes.warn(warning);
    }
}

/// Names what the application's own delete from `table` changes through real keys, with nothing to keep it.
pub fn unkept_cascades(table: &Table, keys: &[ForeignKey], is_kept: impl Fn(i64) -> bool) -> Option<String> {
    let mut lost = BTreeSet::new();

    ForeignKey::walk(keys.iter().filter(|key| !key.on_delete.blocks()), table.relations(), |key| {
        let (child, deletes) = (key.child_label(), key.on_delete == KeyAction::Cascade);
        lost.extend(match deletes {
            true => (!is_kept(key.child)).then(|| child.to_string()),
            false => Some(format!("the old values of {child}.{}", key.set_columns.join(","))),
        });
        deletes
    });
    (!lost.is_empty()).then(|| {
        format!(
            "when the application deletes from {}, its real keys take what undo does not keep: {}; `undo_tables` keeps a \
             table's deleted rows, and a link in place of the key keeps all",
            table.label(),
            Vec::from_iter(lost).join(", ")
        )
    })
}
