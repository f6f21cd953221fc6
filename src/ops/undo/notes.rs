//! What a person should know before a restore: all that will not be as it was.

use std::collections::BTreeSet;

use super::draft::Draft;
use super::report::KeptRows;
use super::selection::{self, Rows};
use super::store::{Layout, Store};
use crate::config::safeguards::exactly;
use crate::engine::survey::Survey;
use crate::error::Result;
use crate::ops::history;
use crate::pg::catalog::Event;
use crate::plan::{Mapping, unkept_cascades};
use crate::store::kept;
use crate::text::plural;

pub async fn gather(survey: &Survey, store: &Store, draft: &Draft) -> Result<Vec<String>> {
    let mut notes = BTreeSet::new();
    for (layout, rows) in store.resolve(&draft.pending) {
        let Some(mapping) = &layout.mapping else { continue };
        notes.extend(about_table(mapping));
        if layout.shape.deletes() {
            notes.extend(about_links(store, layout, rows).await?);
        }
        if layout.shape.rule.is_none() {
            let keepers =
                survey.plan.keepers.iter().filter(|keeper| keeper.database == layout.id.0).map(|keeper| &*keeper.table);
            let stored = store.layouts.values().filter(|other| other.id.0 == layout.id.0 && other.shape.rule.is_none());
            let kept: Vec<_> = keepers.chain(stored.filter_map(Layout::table)).collect();
            notes.extend(unkept_cascades(&mapping.table, store.keys(layout), |oid| {
                kept.iter().any(|table| table.has_member(oid))
            }));
        }
    }
    for KeptRows { table, deleted, updated, .. } in KeptRows::list(store, &draft.earlier) {
        let rows = plural(deleted + updated, "kept row");
        notes.insert(format!("{rows} of {table} went before their parent did, for another reason, and stay gone"));
    }
    for (layout, rows) in store.resolve(&draft.deleted_since) {
        notes.insert(format!(
            "{} of {table} were updated and then deleted; their old values stay kept, for a restore of {table}",
            plural(rows.len(), "row"),
            table = layout.label()
        ));
    }
    if draft.outranked > 0 {
        notes
            .insert(format!("{} stay gone, because a newer one has the same key", plural(draft.outranked, "kept row")));
    }
    let undone = survey.stored_requests().filter(|request| draft.subject.run.as_ref() == Some(&request.id));
    notes.extend(undone.map(|request| format!("{} has not ended, and is cancelled first", request.name)));
    if draft.subject.run.is_none() {
        notes.extend(about_half_done_runs(survey, store).await?);
    }
    Ok(notes.into_iter().collect())
}

/// No kept row leads to the rows that went ahead of one which is still there.
async fn about_half_done_runs(survey: &Survey, store: &Store) -> Result<Vec<String>> {
    let ahead = store.layouts.values().filter(|layout| layout.shape.ahead);
    let rules: Vec<String> = ahead.filter_map(|layout| layout.shape.rule.clone()).collect();
    let note = |id| {
        format!(
            "run {id} has stopped halfway below rows that are still there; `pgsweep restore --run {id}` undoes all of it"
        )
    };
    Ok(history::half_done(survey, &rules).await?.into_iter().map(note).collect())
}

fn about_table(mapping: &Mapping) -> Vec<String> {
    let table = mapping.table.label();
    let dropped =
        mapping.dropped().map(|name| format!("column {table}.{name} was dropped, so its values do not return"));
    let triggers = mapping.table.members.iter().flat_map(|member| &member.triggers);
    // PostgreSQL's own, for a deferrable unique key, have no effect to tell of.
    let triggers = triggers.filter(|trigger| {
        trigger.fires() && trigger.function.is_none() && !trigger.name.contains("_ConstraintTrigger_")
    });
    let triggers = triggers.flat_map(|trigger| {
        let (name, deletes) = (&trigger.name, mapping.shape.deletes());
        let fires = trigger.is_on(if deletes { Event::Insert } else { Event::Update });
        let now = fires.then(|| format!("trigger {name} on {table} fires for the rows that return"));
        let then = (deletes && trigger.on_delete())
            .then(|| format!("what trigger {name} on {table} did as the rows went is not undone"));
        now.into_iter().chain(then)
    });
    let partition =
        mapping.shape.partition.iter().map(|dropped| format!("partition {} is created again", dropped.name.short()));
    let passed_on = mapping.table.members.iter().flat_map(|member| &member.cascading_columns);
    let passed_on = passed_on.filter(|name| mapping.shape.changed.contains(name)).map(|name| {
        format!("if an ON UPDATE action set values to NULL when {table}.{name} changed, those were not kept, and do not return")
    });
    dropped.chain(triggers).chain(partition).chain(passed_on).collect()
}

/// The links below the rows that have kept nothing, or not for as long.
async fn about_links(store: &Store, layout: &Layout, rows: &Rows) -> Result<Vec<String>> {
    let is_own = |parent: &crate::plan::Parent| {
        parent.database == layout.id.0 && layout.table().is_some_and(|table| table.overlaps(&parent.table))
    };
    let links: Vec<_> = store.links.iter().filter(|link| link.parents().iter().any(is_own)).collect();
    if links.is_empty() {
        return Ok(Vec::new());
    }
    let age = kept::oldest_age(&layout.begin().await?, &selection::all_at_once(rows)).await?;
    let note = |link: &&std::sync::Arc<crate::plan::Rule>| match link.safeguards.undo.value() {
        // A command's own `--undo` may have made it keep them.
        None if store.layouts.values().any(|kept| kept.shape.rule.as_ref() == Some(&link.name)) => None,
        None => Some(format!("link {} has no `undo`, so what it changed does not return", link.name)),
        Some(window) if window.as_secs_f64() < age => {
            Some(format!("link {} keeps its rows for {}, so some may have expired", link.name, exactly(window)))
        }
        Some(_) => None,
    };
    Ok(links.iter().filter_map(note).collect())
}
