//! Checks one purge against the schemas.

use std::sync::Arc;

use super::age::Age;
use super::finding::Notes;
use super::homes::Schemas;
use super::ranking::Ranking;
use super::rule::{Kind, Purge, Rule, Selection, fingerprint};
use super::schemas::Schema;
use super::trial::Draft;
use super::{blocking, change};
use crate::config::{self, Config, OlderThan};
use crate::pg::catalog::Table;
use crate::pg::trial::Trial;

/// Each batch pays a fixed cost anew, so fewer are better.
const FIXED_COST_BATCH: i64 = 100_000;

/// One draft per shard that can be reached.
pub fn plan(
    config: &Config,
    purge: &config::Purge,
    schemas: &Schemas<'_>,
    notes: &mut Notes<'_>,
) -> Option<Vec<Draft>> {
    let homes = schemas.homes(&purge.table, notes)?;
    let shards: Vec<String> = homes.iter().map(|home| home.database.to_owned()).collect();
    let batch_size = purge.batch_size.unwrap_or(config.batch_size);
    // With an `interval`, the size is part of the pace.
    let size_is_chosen = purge.batch_size.is_some() || config.batch_size_is_set || purge.interval.is_some();
    let fixed_cost_batch_size = if size_is_chosen || purge.tree.is_some() { batch_size } else { FIXED_COST_BATCH };
    let mut drafts = Vec::new();
    for (database, (schema, table)) in homes.iter().filter_map(|home| Some((home.database, home.found?))) {
        let fingerprint = fingerprint(&(purge, config.timezone_name()));
        let mut trials = Vec::new();
        let mut change = change::plan(table, &purge.set, &mut trials, notes)?;
        if let Some(name) = &purge.archive_to {
            change.archive = Some(change::archive(schema, table, name, &mut trials, notes)?);
        }
        let age = match &purge.older_than {
            Some(older_than) => Some(Age::plan(table, older_than, config, notes)?),
            None => None,
        };
        if change.deletes() && purge.tree.is_none() {
            blocking::warn(table, &schema.foreign_keys, &purge.options, notes);
        }
        if let Some(reason) = never_drops(purge, schema, table).filter(|_| purge.drop_partitions) {
            notes.warn(format!("`drop_partitions` can never drop one, so the rows go one by one: {reason}"));
        }
        let condition = purge.condition.as_ref().map(|text| Trial::condition(table, text, &mut trials));
        let ranking = match &purge.keep_newest {
            Some(keep) => Some(Arc::new(Ranking::plan(table, keep, condition.clone(), &mut trials, notes)?)),
            None => None,
        };
        let rule = Rule {
            filters: Vec::from_iter(condition),
            ranking,
            options: purge.options.clone(),
            batch_size,
            interval: purge.interval,
            shards: shards.clone(),
            ..Rule::new(
                &purge.name,
                &fingerprint,
                database,
                table,
                change,
                Kind::Purge(Box::new(Purge {
                    config: purge.clone(),
                    age,
                    tree: None,
                    selection: Selection::Live,
                    fixed_cost_batch_size,
                })),
            )
        };
        drafts.push(Draft { rule, trials });
    }
    Some(drafts)
}

/// What stands in the way of dropping any of the table's partitions.
fn never_drops(purge: &config::Purge, schema: &Schema, table: &Table) -> Option<String> {
    let (root, label) = (table.members.first()?, table.label());
    let is_key = |older_than: &OlderThan| root.by_range && root.partition_columns == [older_than.column.as_str()];
    if let Some(reason) = purge.goes_by_row() {
        Some(reason.into())
    } else if !purge.older_than.as_ref().is_some_and(is_key) {
        Some(format!("{label} is not partitioned by range on the `older_than` column alone"))
    } else if let Some(key) = schema.foreign_keys.iter().find(|key| key.parent_leaves.contains(&table.oid)) {
        Some(format!("{label} is referenced by constraint {}", key.name))
    } else if let Some(trigger) = root.triggers.iter().find(|trigger| trigger.on_delete()) {
        Some(format!("{label} has trigger {}, which must see its deletes", trigger.name))
    } else {
        (!root.owned).then(|| format!("{label} belongs to another role"))
    }
}
