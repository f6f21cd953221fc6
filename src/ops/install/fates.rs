//! Which rules each database registers, and what becomes of those that it has now.

use std::collections::{BTreeMap, BTreeSet};

use super::capture::Captures;
use crate::engine::survey::{Site, Survey};
use crate::pg::Sql;
use crate::plan::Rule;
use crate::store::rules::{self, Registered};

pub struct Registration<'a> {
    rule: &'a Rule,
    holds_target: bool,
    source: Option<&'a str>,
}

/// The rules that have their own table or their parent in this database.
pub fn registrations<'a>(
    survey: &'a Survey,
    site: &Site,
    captures: &'a Captures<'_>,
) -> BTreeMap<&'a str, Registration<'a>> {
    let mut here = BTreeMap::new();
    for rule in &survey.plan.rules {
        let source = rule.parents().iter().find(|parent| parent.database == site.database.name());
        let source = source.and_then(|parent| captures.source_of(parent));
        let holds_target = rule.database == site.database.name();
        if holds_target || (source.is_some() && !here.contains_key(rule.name.as_str())) {
            here.insert(rule.name.as_str(), Registration { rule, holds_target, source });
        }
    }
    here
}

/// What becomes of the rules that are registered now.
#[derive(Default)]
pub struct Fates {
    /// The same link under a new name, because a table was renamed.
    pub renamed: BTreeMap<String, String>,
    /// The same name for a link to another key, which the old keys do not belong to.
    rekeyed: BTreeSet<String>,
}

impl Fates {
    pub fn decide(survey: &Survey, captures: &BTreeMap<&str, Captures<'_>>) -> Self {
        let mut fates = Self::default();
        let in_config = |name: &str| survey.plan.rules.iter().any(|rule| rule.name == name);
        for rule in &survey.plan.rules {
            let (Some(home), Some(parent)) = (survey.sites.get(&rule.database), rule.parents().first()) else {
                continue;
            };
            let old_source = |name: &str| survey.sites.get(&parent.database)?.registered(name)?.source.as_deref();
            let source = captures.get(parent.database.as_str()).and_then(|captures| captures.source_of(parent));
            if home.registered(&rule.name).is_some() {
                if old_source(&rule.name).is_some_and(|old| Some(old) != source) {
                    fates.rekeyed.insert(rule.name.clone());
                }
                continue;
            }
            let same_columns = |old: &Registered| {
                let same = |(old, new): (&String, &crate::plan::KeyColumn)| {
                    *old == new.name || rule.table.column(old).is_none()
                };
                old.columns.len() == rule.key.len() && old.columns.iter().zip(&rule.key).all(same)
            };
            let mut orphaned =
                home.rules.iter().filter(|old| !in_config(&old.name) && !fates.renamed.contains_key(&old.name));
            let former = orphaned
                .find(|old| old.target == Some(rule.table.oid) && same_columns(old) && old_source(&old.name) == source);
            if let Some(old) = former.filter(|_| !fates.renamed.values().any(|new| *new == rule.name)) {
                fates.renamed.insert(old.name.clone(), rule.name.clone());
            }
        }
        fates
    }

    /// Those that make one database's registered rules match the config's.
    pub fn statements(&self, site: &Site, here: &BTreeMap<&str, Registration<'_>>, leaving: &[String]) -> Vec<Sql> {
        let remember =
            leaving.iter().filter(|name| !self.rekeyed.contains(*name)).map(|name| rules::remember_retired(name));
        let retire = leaving.iter().map(|name| rules::retire(name));
        let renamed = self.renamed.iter().filter(|(old, _)| site.registered(old).is_some());
        let rename = renamed.map(|(old, new)| rules::rename(old, new));
        let register = here.values().map(|entry| rules::register(entry.rule, entry.holds_target, entry.source));
        let is_new =
            |rule: &Rule| site.registered(&rule.name).is_none() && !self.renamed.values().any(|new| *new == rule.name);
        let new_links =
            here.values().filter(|entry| entry.holds_target && entry.rule.link().is_some() && is_new(entry.rule));
        let note_returns = new_links.map(|entry| rules::note_return(entry.rule));
        remember.chain(retire).chain(rename).chain(register).chain(note_returns).collect()
    }

    pub fn retires(&self, old: &Registered, here: &BTreeMap<&str, Registration<'_>>) -> bool {
        let successor = here.get(self.renamed.get(&old.name).unwrap_or(&old.name).as_str());
        self.rekeyed.contains(&old.name) || successor.is_none_or(|new| old.target.is_some() && !new.holds_target)
    }
}
