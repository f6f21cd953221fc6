//! Keeps a rule meaning what it meant at `install`, whichever role runs it, and whatever namesakes have come since.

use std::collections::{BTreeMap, BTreeSet};

use super::finding::Notes;
use super::rule::Rule;
use super::safeguards::{Installed, InstalledMeaning};
use super::schemas::Schema;
use super::trial::Draft;
use crate::config::Config;
use crate::error::Result;
use crate::pg::trial::Trial;
use crate::pg::{Databases, SqlContext};

pub struct Meanings<'a> {
    pub config: &'a Config,
    pub schemas: &'a BTreeMap<String, Schema>,
    pub installed: &'a Installed,
    pub connections: &'a Databases,
}

impl Meanings<'_> {
    /// Gives the rule its context and its keys' schemas. `None` if the installed ones cannot be kept.
    pub async fn settle(&self, draft: &mut Draft, notes: &mut Notes<'_>) -> Result<Option<()>> {
        let Draft { rule, trials } = draft;
        let old = self.installed.meanings.get(&(rule.database.clone(), rule.name.clone()));
        // A command means what it says now. Whoever takes up its request compares.
        let old = old.filter(|old| old.fingerprint == rule.fingerprint && !rule.is_adhoc());
        rule.key_schemas = key_schemas(rule, self.schemas);
        rule.shifts = old.map(|old| moved_names(&old.key_schemas, &rule.key_schemas)).unwrap_or_default();
        if let Some((then, now)) = rule.shifts.first().filter(|_| !self.installed.is_replaced) {
            return Ok(notes.error(format!("it was installed with {then}, and now finds {now}; {FIX}")));
        }
        let texts: Vec<String> = trials.iter().filter_map(Trial::users_text).collect();
        if texts.is_empty() && rule.purge().is_none_or(|purge| purge.config.set.is_empty()) {
            return Ok(Some(()));
        }
        let fault = self.choose_context(rule, old, &texts.join("\n")).await?;
        Ok(fault.map_or(Some(()), |fault| notes.error(format!("{fault}; {FIX}"))))
    }

    /// Returns why the installed context does not work here, if it is the one to take.
    async fn choose_context(
        &self,
        rule: &mut Rule,
        old: Option<&InstalledMeaning>,
        text: &str,
    ) -> Result<Option<String>> {
        let tx = self.connections.get(&rule.database)?.begin().await?;
        let Some(old) = old else {
            rule.context = Some(SqlContext::read_for(&tx, text).await?);
            return Ok(None);
        };
        let mut then = match &old.context {
            Some(context) => context.clone(),
            None => SqlContext::read_for(&tx, text).await?.of_version_2(self.config.timezone_name()),
        };
        if !self.installed.is_replaced && self.config.sql_timezone().is_none_or(|zone| then.is_in(zone)) {
            return rule.context.insert(then).fault(&tx, text).await;
        }
        let own = SqlContext::read_for(&tx, text).await?;
        // Hardly any database has the order of version 2, so an upgrade would show each rule as changed.
        if old.context.is_none()
            && !has_date_in_doubt(&rule.purge().map_or(text.into(), |it| it.config.words(rule.safeguards)))
        {
            then.date_order.clone_from(&own.date_order);
        }
        rule.shifts.extend(differences(&then, &own));
        rule.context = Some(own);
        Ok(None)
    }
}

const FIX: &str = "put that right, or run `pgsweep install` to take the rule as it reads now";

/// The schema of the table of each key that `follow` or `nullify` names.
fn key_schemas(rule: &Rule, schemas: &BTreeMap<String, Schema>) -> BTreeMap<String, String> {
    let of_tree = rule.purge().and_then(|purge| purge.config.tree.clone());
    // A tree delete's choices reach past links, into any database.
    let reached = schemas.iter().filter(|(database, _)| of_tree.is_some() || **database == rule.database);
    let schema_of = |name: &String| {
        let keys = reached.clone().filter_map(|(_, schema)| schema.foreign_keys.iter().find(|key| key.is_named(name)));
        let found: BTreeSet<_> =
            keys.filter_map(|key| key.child_root.as_ref().unwrap_or(&key.child_name).schema.clone()).collect();
        (!found.is_empty()).then(|| (name.clone(), Vec::from_iter(found).join(" and ")))
    };
    of_tree.clone().unwrap_or_else(|| rule.options.choices()).named().filter_map(schema_of).collect()
}

fn moved_names(then: &BTreeMap<String, String>, now: &BTreeMap<String, String>) -> Vec<(String, String)> {
    let moved = |(name, old): (&String, &String)| {
        let new = now.get(name).filter(|&new| new != old)?;
        Some((format!("{name} in the schema {old}"), format!("{name} in the schema {new}")))
    };
    then.iter().filter_map(moved).collect()
}

fn differences(then: &SqlContext, now: &SqlContext) -> Vec<(String, String)> {
    let mut found = moved_names(&then.names, &now.names);
    let mut note = |what: &str, then: &str, now: &str| found.push((format!("{what} {then}"), format!("{what} {now}")));
    if !then.is_in(&now.timezone) {
        note("the time zone", &then.timezone, &now.timezone);
    }
    if then.date_order != now.date_order {
        note("the date order", &then.date_order, &now.date_order);
    }
    if then.search_path != now.search_path {
        note("the search path", &then.search_path.join(", "), &now.search_path.join(", "));
    }
    found
}

/// Whether `text` has a date such as `01/02/24`, which does not begin with a whole year.
fn has_date_in_doubt(text: &str) -> bool {
    let is_in_doubt = |run: &str| {
        let fields: Vec<&str> = run.split(['/', '-', '.']).filter(|field| !field.is_empty()).collect();
        matches!(fields[..], [first, _, _] if first.len() <= 2)
    };
    text.split(|character: char| !character.is_ascii_digit() && !"/-.".contains(character)).any(is_in_doubt)
}
