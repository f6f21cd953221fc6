//! Tells a purge or a link about the real keys that refer to its table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::cascade::Cascade;
use super::finding::{Finding, Notes};
use super::key_graph::{self, Reach, Request};
use super::rule::{Rule, SelfReference};
use super::schemas::Schema;
use super::{ties, unreferenced};
use crate::config::{Options, suggestion};
use crate::pg::catalog::{ForeignKey, KeyAction};

/// Gives a delete its cascade. `links` are those whose archives that may have to fill.
pub fn follow(
    rule: &mut Rule,
    schemas: &BTreeMap<String, Schema>,
    links: &[Rule],
    notes: &mut Notes<'_>,
) -> Option<()> {
    let Some(schema) = schemas.get(&rule.database).filter(|_| rule.change.deletes()) else { return Some(()) };
    let choices = rule.options.choices();
    let request = Request { schemas, choices: &choices, links, reach: Reach::RealKeys };
    if rule.options.handles_blocking_keys() {
        let cascade = build(&request, rule, notes)?;
        check_names(&rule.options, &cascade, schema, notes)?;
        if choices.follows_all() {
            let labels: BTreeSet<String> = cascade
                .followed_keys()
                .map(|(table, key)| format!("{}.{}.{}", table.schema, table.name, key.columns.join(",")))
                .collect();
            rule.definition.extend(labels.iter().map(|label| format!("; all includes {label}")));
        }
        rule.unreferenced = unreferenced::filter(&cascade).filter(|_| rule.options.skip_referenced);
        rule.cascade = (!cascade.is_bottom(0)).then(|| Arc::new(cascade));
    } else if schema.foreign_keys.iter().any(|key| !key.on_delete.blocks() && key.points_at(&rule.table)) {
        bound_if_possible(rule, &request, notes);
    }
    if let Some(cascade) = &rule.cascade {
        key_graph::warn_of_publications(cascade, notes);
    }
    require_archive_unreached(rule, notes)?;
    rule.self_references = self_references(rule, schema);
    require_acting_keys(rule, rule.cascade.as_deref(), notes)
}

fn require_archive_unreached(rule: &Rule, notes: &mut Notes<'_>) -> Option<()> {
    let (Some(cascade), Some(archive)) = (&rule.cascade, &rule.change.archive) else { return Some(()) };
    match cascade.edges.iter().find(|edge| !edge.blocks() && cascade.levels[edge.child].table.label() == archive.label)
    {
        Some(edge) => notes.error(format!(
            "the key {} would delete or change rows of the archive table {} as others go; drop that key",
            edge.name, archive.label
        )),
        None => Some(()),
    }
}

/// A key whose triggers are off would leave its rows behind, and they would be counted as deleted.
pub fn require_acting_keys(rule: &Rule, cascade: Option<&Cascade>, notes: &mut Notes<'_>) -> Option<()> {
    let below = cascade.into_iter().flat_map(|cascade| &cascade.levels).filter(|level| level.doomed);
    for leaf in below.map(|level| &level.table).chain([&rule.table]).flat_map(|table| table.leaves()) {
        if let Some(key) = leaf.disabled_keys.first() {
            return notes.error(format!(
                "the real key {key} does not act, since its triggers on {} are off, so a delete would leave orphans; \
                 run ALTER TABLE {} ENABLE TRIGGER ALL",
                leaf.label(),
                leaf.sql()
            ));
        }
    }
    Some(())
}

fn build(request: &Request<'_>, rule: &Rule, notes: &mut Notes<'_>) -> Option<Cascade> {
    let cascade = key_graph::build(request, rule, notes)?;
    key_graph::check_access(&cascade, notes).map(|()| ties::add(cascade, rule, request.schemas))
}

/// Without a cascade of its own, a rule still deletes correctly, but PostgreSQL's is unbounded.
fn bound_if_possible(rule: &mut Rule, request: &Request<'_>, notes: &mut Notes<'_>) {
    let mut obstacles = Vec::new();
    rule.cascade = build(request, rule, &mut Notes { rule: None, place: None, findings: &mut obstacles }).map(Arc::new);
    rule.blind_cascade = obstacles.first().filter(|_| rule.cascade.is_none()).map(Finding::to_string);
    for obstacle in obstacles {
        notes.warn(format!("its real cascades are neither bounded by `batch_size` nor counted: {obstacle}"));
    }
}

/// Each name in `follow` and `nullify` has to be that of a key which the delete meets.
fn check_names(options: &Options, cascade: &Cascade, schema: &Schema, notes: &mut Notes<'_>) -> Option<()> {
    let is_met = |key: &&ForeignKey| cascade.levels.iter().any(|level| level.doomed && key.points_at(&level.table));
    let met: Vec<&ForeignKey> = schema.foreign_keys.iter().filter(is_met).collect();
    for name in options.follow.iter().filter(|&name| name != "all").chain(&options.nullify) {
        let Some(key) = met.iter().filter(|key| key.is_named(name)).min_by_key(|key| !key.on_delete.blocks()) else {
            return notes.error(match schema.foreign_keys.iter().find(|key| key.is_named(name)) {
                Some(key) => format!(
                    "{name} refers to {}, from which this rule deletes nothing; follow the keys that lead there, or remove it",
                    key.parent_name.short()
                ),
                None => format!(
                    "there is no foreign key {name} below {}; name one as child.column or schema.child.column{}",
                    cascade.levels[0].table.label(),
                    suggestion(name, met.iter().map(|key| key.label()))
                ),
            });
        };
        notes.require(!key.period, || format!("{name} is a PERIOD key, which cannot be followed or nullified"))?;
        let agrees = if options.nullify.contains(name) { KeyAction::SetNull } else { KeyAction::Cascade };
        notes.require(key.on_delete.blocks() || key.on_delete == agrees, || {
            format!("{name} is ON DELETE {}, and acts by itself; remove it from the rule", key.on_delete.words())
        })?;
    }
    Some(())
}

/// The `NO ACTION` and `RESTRICT` keys by which the rule's rows hold each other. If a cascade leads
/// back into the table, it may take the holders, so PostgreSQL is left to judge.
fn self_references(rule: &Rule, schema: &Schema) -> Vec<SelfReference> {
    if rule.cascade.as_ref().is_some_and(|cascade| cascade.levels[0].shared) {
        return Vec::new();
    }
    let table = &rule.table;
    let is_own =
        |key: &&ForeignKey| key.on_delete.blocks() && !key.period && key.child == table.oid && key.parent == table.oid;
    let describe = |key: &ForeignKey| {
        let pair = |(own, referenced): (&String, &String)| {
            Some((table.column(own)?.clone(), table.column(referenced)?.clone()))
        };
        let pairs = key.columns.iter().zip(&key.references).map(pair).collect::<Option<_>>()?;
        Some(SelfReference { name: key.name.clone(), pairs })
    };
    schema.foreign_keys.iter().filter(is_own).filter_map(describe).collect()
}
