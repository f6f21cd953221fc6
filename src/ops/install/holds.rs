//! What `install` does to the legal holds.

use std::collections::BTreeMap;

use super::changes::{ChangeKind, RuleChange};
use crate::engine::survey::{Site, Survey};
use crate::error::{Error, Result};
use crate::pg::{Sql, SqlContext};
use crate::plan::{Protection, StoredHold};
use crate::store::{controls, holds};

const KIND: &str = "hold";

/// The config's holds in one database.
fn wanted<'a>(survey: &'a Survey, site: &Site) -> impl Iterator<Item = &'a Protection> + use<'a> {
    survey.plan.holds.get(site.database.name()).into_iter().flat_map(|holds| &holds.in_force).map(AsRef::as_ref)
}

fn is_same(old: &StoredHold, new: &Protection) -> bool {
    // A config that names no zone leaves the hold in its own.
    let is_in_zone = old.context.as_ref().zip(new.named_zone.as_ref()).is_none_or(|(old, zone)| old.is_in(zone));
    let has_same_text = old.name == new.name && old.condition == new.text;
    has_same_text && old.tables.contains(&new.table.full_name()) && is_in_zone && new_meaning(old, new).is_none()
}

/// What one of its names has come to mean, in words.
fn new_meaning(old: &StoredHold, new: &Protection) -> Option<String> {
    let shifted = old.context.as_ref()?.rebindings(&new.context).pop().map(|(_, now)| now);
    shifted.or_else(|| old.replaced_name.clone())
}

/// The stored holds that the config lacks, or has in another form.
fn leaving<'a>(survey: &'a Survey, site: &'a Site) -> impl Iterator<Item = &'a StoredHold> {
    site.holds.iter().filter(move |old| !wanted(survey, site).any(|new| is_same(old, new)))
}

pub fn changes(survey: &Survey) -> Vec<RuleChange> {
    let words = |table: String, condition: &str| format!("protect {table} where {condition}");
    let mut forms = BTreeMap::<&str, (Option<String>, Option<String>)>::new();
    for site in survey.sites.values() {
        for old in leaving(survey, site) {
            let tables: Vec<String> =
                old.tables.iter().chain(&old.detached).map(|table| table.short().to_string()).collect();
            forms.entry(&old.name).or_default().0 = Some(words(tables.join(" and "), &old.condition));
        }
        for new in wanted(survey, site).filter(|new| !site.holds.iter().any(|old| is_same(old, new))) {
            let (old, new_words) = forms.entry(&new.name).or_default();
            let mut form = words(new.table.label(), &new.text);
            if old.as_ref() == Some(&form) {
                let mut namesakes = site.holds.iter().filter(|old| old.name == new.name);
                form += &match namesakes.find_map(|old| new_meaning(old, new)) {
                    Some(now) => format!(", in which a name now means {now}"),
                    None => format!(", in the time zone {}", new.context.timezone),
                };
            }
            *new_words = Some(form);
        }
    }
    let describe = |(name, (old, new)): (&str, (Option<String>, Option<String>))| {
        let change = match (&old, &new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Retired,
            _ => ChangeKind::Changed,
        };
        RuleChange { rule: name.to_owned(), kind: KIND.into(), change, old, new, rows: None }
    };
    forms.into_iter().map(describe).collect()
}

/// Fails unless each hold that would be lifted or changed is among `named`.
pub fn require_named(survey: &Survey, named: &[String]) -> Result<()> {
    let leaving: Vec<&String> =
        survey.sites.values().flat_map(|site| leaving(survey, site)).map(|old| &old.name).collect();
    if let Some(name) = leaving.iter().find(|name| !named.contains(name)) {
        return Err(Error::invalid(format!(
            "this config lifts or changes the legal hold {name}. If that is meant, pass `--lift {name}`; if not, put it back under `protect`"
        )));
    }
    let mut staying = survey.sites.values().flat_map(|site| &site.holds).filter(|old| !leaving.contains(&&old.name));
    match staying.find(|old| named.contains(&old.name)) {
        Some(old) => Err(Error::invalid(format!(
            "the config still has the hold {}; remove it from `protect` to lift it",
            old.name
        ))),
        None => Ok(()),
    }
}

/// For one transaction, so that a hold which is changed never lapses.
pub fn statements(survey: &Survey, site: &Site) -> Vec<Sql> {
    let lifted = leaving(survey, site).map(|old| holds::lift(&old.name));
    let bound = (!site.holds.is_empty()).then(|| Sql::from(holds::BIND_SUCCESSORS));
    let placed = wanted(survey, site).map(|new| holds::place(new, &context(site, new)));
    let parts = wanted(survey, site).next().map(|_| holds::bind_parts());
    lifted.chain(bound).chain(placed).chain(parts).collect()
}

/// A hold of schema version 2 keeps its meaning, which was in UTC unless the config named a zone.
fn context(site: &Site, new: &Protection) -> SqlContext {
    match site.holds.iter().any(|old| old.context.is_none() && is_same(old, new)) {
        true => new.context.clone().of_version_2(new.named_zone.as_deref().unwrap_or("UTC")),
        false => new.context.clone(),
    }
}

/// Returns once no batch is under way that began before the holds were placed.
pub async fn await_older_batches(survey: &Survey) -> Result<()> {
    for site in survey.installed() {
        if wanted(survey, site).all(|new| site.holds.iter().any(|old| is_same(old, new))) {
            continue;
        }
        let names: Vec<String> = site.rules.iter().map(|rule| rule.name.clone()).collect();
        if let Err(error) = controls::await_batches(&site.database.begin().await?, &names).await {
            return Err(error.context("the holds are placed, but a batch that began before them may still commit"));
        }
    }
    Ok(())
}

impl RuleChange {
    /// Whether it is about a legal hold, and not about a rule.
    pub fn is_hold(&self) -> bool {
        self.kind == KIND
    }
}
