//! When a purge chooses its rows. One `DELETE` tests its condition before any row goes. Batches test it in between, so
//! where their own changes can alter which rows meet it, the rows have to be chosen first.

use std::sync::Arc;

use super::finding::Notes;
use super::key::KeyColumn;
use super::rule::{Kind, Retest, Rule, Selection};
use super::schemas::Schema;
use super::triggers::fired;
use crate::pg::Sql;
use crate::pg::catalog::{self, Column, Event, Table, Trigger, TriggerCode};

/// Comes once the rule has its cascade and its holds.
pub fn settle(rule: &mut Rule, schema: &Schema) {
    if rule.is_frozen() {
        return;
    }
    // A purge of the config may take the rows that come to meet its condition: its next run would anyway.
    if !rule.is_adhoc() {
        if rule.has_queries() && may_alter_its_sources(rule, schema) {
            set(rule, Selection::StagedFirst);
        }
        return;
    }
    if !may_alter_its_condition(rule, schema) {
        return;
    }
    match lasting_identity(rule, schema) {
        Some(key) => freeze(rule, key),
        None => set(rule, Selection::OnePass),
    }
}

/// From here on, the rule takes only rows that have one of its job's keys.
pub fn freeze(rule: &mut Rule, key: Vec<KeyColumn>) {
    let chooser = Arc::new(rule.clone());
    set(rule, Selection::Frozen(chooser));
    (rule.key, rule.indexed) = (key, true);
}

fn set(rule: &mut Rule, selection: Selection) {
    if let Kind::Purge(purge) = &mut rule.kind {
        purge.selection = selection;
    }
}

/// Fails for a random condition that is tested again. Each pass would draw more rows, until none were left.
pub fn require_repeatable(rule: &Rule, notes: &mut Notes<'_>) -> Option<()> {
    notes.require(!rule.is_random || rule.live_condition().is_none(), || {
        "`where` is random, and each batch tests it again; pick rows by a hash, as in `hashtext(id::text) % 2 = 0`, \
         or store their keys in a table first"
            .into()
    })
}

/// Fails for a `keep_newest` whose own changes would make old rows the newest.
pub fn require_stable_ranks(rule: &Rule, schema: &Schema, notes: &mut Notes<'_>) -> Option<()> {
    let Some(by) = rule.ranking.as_ref().map(|ranking| &ranking.by.name) else { return Some(()) };
    let assigned = rule.change.assignments.iter().map(|assignment| &assignment.column);
    let set: Vec<&String> = assigned.chain(set_by_cascade(rule)).collect();
    let updates_table = |code: &&TriggerCode| code.updates(&rule.table);
    let on_delete = |code: &&TriggerCode| code.event == Event::Delete;
    let is_updated = !set.is_empty() || fired(rule, schema).filter(on_delete).any(|code| updates_table(&code));
    let changes_rank = |code: &&TriggerCode| {
        let is_own = code.is_on(&rule.table);
        (is_own && !on_delete(code) && code.assigns_new(by)) || (updates_table(code) && code.sets(by))
    };
    let cause = match fired(rule, schema).find(changes_rank).filter(|_| is_updated) {
        Some(code) => &code.name,
        None if rule.change.assignments.iter().any(|assignment| assignment.column == *by) => "`set`",
        None => return Some(()),
    };
    notes.error(format!(
        "{cause} changes {by} as the purge updates rows, so `keep_newest` would take old rows for the newest; \
         rank by a column that stays, such as the id"
    ))
}

/// The table's identity, unless the rule's own triggers may renumber it.
pub fn lasting_identity(rule: &Rule, schema: &Schema) -> Option<Vec<KeyColumn>> {
    let writers = || fired(rule, schema).filter(|code| code.uses.overlap(&rule.table));
    identity(&rule.table).filter(|key| !key.iter().any(|column| writers().any(|code| code.sets(&column.name))))
}

/// Columns that tell each row from every other. Under inheritance, no index does.
pub fn identity(table: &Table) -> Option<Vec<KeyColumn>> {
    let columns = table.identity().filter(|_| table.kind == catalog::Kind::Partitioned || table.members.len() == 1)?;
    columns.into_iter().map(|column| KeyColumn::new(column, column)).collect()
}

/// For a tree whose roots are frozen.
pub fn retest(rule: &Rule, schema: &Schema) -> Retest {
    let text = Sql::all(rule.chooser().filters.iter().cloned()).as_str().to_lowercase();
    let is_tested = |name: &String| text.contains(&name.to_lowercase()) && rule.key.iter().all(|key| key.name != *name);
    let mut tested = rule.table.columns.iter().filter(|column| is_tested(&column.name));
    let may_be_set = |column: &Column| {
        let mut writers = fired(rule, schema).filter(|code| code.uses.overlap(&rule.table));
        set_by_cascade(rule).any(|name| column.generated || *name == column.name)
            || writers.any(|code| column.generated || code.may_name(&column.name))
    };
    match may_alter_its_sources(rule, schema) {
        _ if rule.is_random || tested.any(may_be_set) => Retest::Never,
        true if may_write_own_table(rule, schema) => Retest::Never,
        true => Retest::SurelyNewer,
        false => Retest::PossiblyNewer,
    }
}

fn may_alter_its_condition(rule: &Rule, schema: &Schema) -> bool {
    may_alter_its_sources(rule, schema) || may_write_own_table(rule, schema) || may_alter_them_by_links(rule)
}

/// The links may not be in this config, so any table may be below them.
fn may_alter_them_by_links(rule: &Rule) -> bool {
    let mut triggers = rule.deleted_tables().flat_map(|table| &table.members).flat_map(|member| &member.triggers);
    !rule.sources.is_empty() && triggers.any(Trigger::feeds_links)
}

fn may_write_own_table(rule: &Rule, schema: &Schema) -> bool {
    set_by_cascade(rule).next().is_some() || fired(rule, schema).any(|code| code.uses.overlap(&rule.table))
}

fn may_alter_its_sources(rule: &Rule, schema: &Schema) -> bool {
    let sources = &rule.chooser().sources;
    // A tree's links change rows too.
    let linked = rule.tree().into_iter().flat_map(|tree| &tree.reach.levels).filter(|level| level.changed);
    rule.changed_tables().chain(linked.map(|level| &*level.table)).any(|table| sources.overlap(table))
        || rule.blind_cascade.is_some()
        || fired(rule, schema).any(|code| code.uses.intersect(sources))
}

/// The columns of the rule's own table that keys below it set.
fn set_by_cascade(rule: &Rule) -> impl Iterator<Item = &String> {
    let cascade = rule.tree().map(|tree| &tree.reach).or(rule.cascade.as_ref());
    cascade.into_iter().flat_map(|cascade| {
        let own = cascade.edges.iter().filter(|edge| cascade.levels[edge.child].table.overlaps(&rule.table));
        own.flat_map(|edge| edge.assignments()).map(|set| &set.column)
    })
}
