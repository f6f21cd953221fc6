//! Finds the purges that would take restored rows again.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::selection::{self, Rows, Selection};
use super::store::{Layout, Store};
use crate::engine::survey::Survey;
use crate::error::Result;
use crate::plan::Rule;
use crate::sql::condition;
use crate::sql::kept::search;

/// By name. `run` is being undone, and so is about to be cancelled.
pub async fn threatening(
    survey: &Survey,
    store: &Store,
    pending: &Selection,
    run: Option<&str>,
) -> Result<Vec<String>> {
    let mut names = BTreeSet::new();
    for (layout, rows) in store.resolve(pending) {
        let Some(site) = survey.sites.get(&layout.id.0) else { continue };
        for installed in site.rules.iter().filter(|rule| matches!(rule.kind.as_str(), "purge" | "tree")) {
            let is_on_table =
                layout.table().zip(installed.target).is_some_and(|(table, target)| table.has_member(target));
            let took_them = layout.shape.rule.as_ref() == Some(&installed.name);
            let planned =
                survey.plan.rules.iter().find(|rule| rule.name == installed.name && rule.database == layout.id.0);
            let is_threat = match planned.filter(|rule| survey.is_installed(rule)) {
                _ if names.contains(&installed.name) => false,
                Some(rule) => {
                    layout.table().is_some_and(|table| table.overlaps(&rule.table)) && meets(layout, rows, rule).await?
                }
                // Its condition is not known here.
                None if !installed.adhoc => is_on_table,
                // A request, which `run` would go on with. It may be between two of its jobs.
                None => {
                    let is_undone =
                        site.requests.iter().any(|it| it.name == installed.name && Some(it.id.as_str()) == run);
                    (took_them || is_on_table) && !is_undone
                }
            };
            names.extend(is_threat.then(|| installed.name.clone()));
        }
    }
    Ok(names.into_iter().collect())
}

/// A condition that cannot be tested on the kept rows may be met.
async fn meets(layout: &Layout, rows: &Rows, purge: &Rule) -> Result<bool> {
    let Some(mapping) = &layout.mapping else { return Ok(false) };
    let statement = search::meeting(mapping, &condition::searchable(&purge.as_of(Timestamp::now()), 3));
    for slice in selection::slices(rows) {
        match layout.find(&statement, &slice).await {
            Ok(found) if found.is_empty() => {}
            Err(error) if !error.is_rejection() => return Err(error),
            _ => return Ok(true),
        }
    }
    Ok(false)
}
