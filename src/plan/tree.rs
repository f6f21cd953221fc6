//! Makes a tree delete out of a purge.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cascade::{Cascade, Edge};
use super::finding::Notes;
use super::holds;
use super::key_graph::{self, Reach, Request};
use super::protection::Protections;
use super::real_keys::require_acting_keys;
use super::rule::{Kind, Rule, Tree};
use super::schemas::Schema;
use super::{selection, ties, triggers, unreferenced};
use crate::config::{Choices, suggestion};
use crate::pg::catalog::{self, ForeignKey, Sources};

pub fn plan(
    roots: Rule,
    choices: &Choices,
    read: &BTreeMap<String, Schema>,
    links: &[Rule],
    notes: &mut Notes<'_>,
) -> Option<Rule> {
    let request = Request { schemas: read, choices, links, reach: Reach::RealKeys };
    let cascade = ties::add(key_graph::build(&request, &roots, notes)?, &roots, read);
    let reach = Arc::new(key_graph::build(&Request { reach: Reach::Links, ..request }, &roots, notes)?);
    key_graph::check_access(&cascade, notes)?;
    require_acting_keys(&roots, Some(&cascade), notes)?;
    key_graph::warn_of_publications(&cascade, notes);
    check_names(choices, read, &reach, notes)?;
    require_parents_of_keyless(choices, read, notes)?;
    if let Some((Edge { name, .. }, code)) = ties::keyless_in_sight(&reach, read) {
        return notes.error(format!(
            "{code} may use the rows that --also {name} would delete ahead of it; \
             leave them to it with --ignore {name}, or give the column a key with ON DELETE CASCADE"
        ));
    }
    let link_cascades = link_cascades(&request, &reach, notes)?;
    let mut rule = Rule { cascade: (!cascade.edges.is_empty()).then(|| Arc::new(cascade)), ..roots.clone() };
    if let Some(key) = selection::lasting_identity(&rule, read.get(&rule.database)?) {
        selection::freeze(&mut rule, key);
        rule = Rule { sources: Sources::OwnRow, source_stamps: None, ..rule.without_condition() };
    }
    if let Kind::Purge(purge) = &mut rule.kind {
        purge.tree = Some(Arc::new(Tree { reach, link_cascades }));
    }
    if rule.is_frozen() {
        rule.retest = selection::retest(&rule, read.get(&rule.database)?);
    }
    Some(rule)
}

/// Otherwise a request would go on without its `--also` once their table has been renamed.
fn require_parents_of_keyless(choices: &Choices, read: &BTreeMap<String, Schema>, notes: &mut Notes<'_>) -> Option<()> {
    for keyless in choices.keyless.iter().filter(|keyless| keyless.is_followed) {
        let is_gone = read.get(&keyless.parent_database).is_some_and(|it| !it.tables.contains_key(&keyless.parent));
        notes
            .require(!is_gone, || format!("{} has changed meanwhile; run the command again", keyless.parent.short()))?;
    }
    Some(())
}

/// The keys may be in any database, since a link leads there.
fn check_names(
    choices: &Choices,
    read: &BTreeMap<String, Schema>,
    reach: &Cascade,
    notes: &mut Notes<'_>,
) -> Option<()> {
    for choice in choices.named() {
        let keys = read.values().flat_map(|schema| &schema.foreign_keys);
        let Some(key) = keys.filter(|key| key.is_named(choice)).min_by_key(|key| !key.on_delete.blocks()) else {
            let real_edges = reach.edges.iter().filter(|edge| edge.declared.is_some());
            let hint = suggestion(choice, real_edges.map(|edge| reach.label(edge)));
            return notes.error(format!(
                "there is no foreign key {choice}; name one as child.column or schema.child.column, or give a column with no key to --also{hint}"
            ));
        };
        notes.require(!key.period, || {
            format!("{choice} is a PERIOD key, which no flag follows; remove its rows first")
        })?;
        let overrides = choices.nullify.contains(choice) && key.on_delete == catalog::KeyAction::Cascade;
        notes.require(!overrides, || {
            format!("{choice} is ON DELETE CASCADE; --nullify is for NO ACTION and RESTRICT keys")
        })?;
        let both = choices.follow.contains(choice) && choices.nullify.contains(choice);
        notes.require(!both, || format!("{choice} is given to both --follow and --nullify; choose one"))?;
    }
    Some(())
}

/// The cascades of those links in `reach` below which the command names a key or a column.
fn link_cascades(
    request: &Request<'_>,
    reach: &Cascade,
    notes: &mut Notes<'_>,
) -> Option<BTreeMap<(String, String), Arc<Cascade>>> {
    let is_reached = |link: &&Rule| reach.edges.iter().any(|edge| edge.is_link() && edge.name == link.name);
    let is_named =
        |key: &&ForeignKey| key.on_delete.blocks() && request.choices.named().any(|choice| key.is_named(choice));
    let mut cascades = BTreeMap::new();
    for link in request.links.iter().filter(is_reached).filter(|link| link.change.deletes()) {
        let choices = &request.choices.past_link(&link.options.choices());
        let cascade = key_graph::build(&Request { choices, ..*request }, link, notes)?;
        let named: Vec<&ForeignKey> =
            request.schemas.get(&link.database)?.foreign_keys.iter().filter(is_named).collect();
        let is_chosen = |edge: &Edge| {
            let child = cascade.levels[edge.child].table.oid;
            edge.keyless || named.iter().any(|key| key.name == edge.name && key.child == child)
        };
        if cascade.edges.iter().any(is_chosen) {
            key_graph::check_access(&cascade, notes)?;
            require_acting_keys(link, Some(&cascade), notes)?;
            cascades.insert(
                (link.database.clone(), link.name.clone()),
                Arc::new(ties::add(cascade, link, request.schemas)),
            );
        }
    }
    Some(cascades)
}

/// The links as they run for the keys of the tree deletes among `rules`, where those make them differ.
pub fn link_variants(
    rules: &[Rule],
    read: &BTreeMap<String, Schema>,
    protections: &BTreeMap<String, Protections>,
    notes: &mut Notes<'_>,
) -> Vec<Arc<Rule>> {
    let cascades: BTreeMap<_, _> = rules.iter().filter_map(Rule::tree).flat_map(|tree| &tree.link_cascades).collect();
    let variant = |link: &Rule| {
        let mut variant = link_with(link, cascades.get(&(link.database.clone(), link.name.clone()))?);
        // Its cascade reaches more tables, and so perhaps more triggers and holds.
        let schema = read.get(&link.database)?;
        variant.triggers = triggers::needs(&variant, schema);
        if let Some(protections) = protections.get(&link.database) {
            holds::apply(&mut variant, protections, &schema.foreign_keys, notes)?;
        }
        Some(Arc::new(variant))
    };
    rules.iter().filter_map(variant).collect()
}

fn link_with(link: &Rule, cascade: &Arc<Cascade>) -> Rule {
    // A cascade that leads back into the table may take the rows that hold others.
    let self_references = if cascade.levels[0].shared { Vec::new() } else { link.self_references.clone() };
    let unreferenced = link.options.skip_referenced.then(|| unreferenced::filter(cascade)).flatten();
    Rule { cascade: Some(Arc::clone(cascade)), self_references, unreferenced, blind_cascade: None, ..link.clone() }
}
