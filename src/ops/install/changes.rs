//! How the config's rules differ from those that are installed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::ops::count;
use crate::store::rules::Registered;

/// What `install` does to one rule.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RuleChange {
    /// The rule's name.
    pub rule: String,
    /// `link`, `purge` or `hold`.
    pub kind: String,
    /// What happens to it.
    pub change: ChangeKind,
    /// The installed definition, in words.
    pub old: Option<String>,
    /// The config's.
    pub new: Option<String>,
    /// The rows that a purge would take now, if they were counted.
    pub rows: Option<i64>,
}

/// The sorts of [`RuleChange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It is new.
    Added,
    /// It has another definition.
    Changed,
    /// The config no longer has it.
    Retired,
}

impl RuleChange {
    /// Whether a person should agree to it first.
    pub fn is_risky(&self) -> bool {
        self.change == ChangeKind::Retired || (self.change == ChangeKind::Changed && self.kind != "link")
    }

    pub(crate) fn heading(&self) -> String {
        let verb = match (self.change, self.is_hold()) {
            (ChangeKind::Added, false) => "added",
            (ChangeKind::Changed, false) => "changed",
            (ChangeKind::Retired, false) => "retired",
            (ChangeKind::Added, true) => "placed the hold",
            (ChangeKind::Changed, true) => "changed the hold",
            (ChangeKind::Retired, true) => "lifted the hold",
        };
        format!("{verb} {}", self.rule)
    }

    pub(super) fn words(&self) -> String {
        let (heading, Self { old, new, .. }) = (self.heading(), self);
        let (old, new) = (old.as_deref().unwrap_or_default(), new.as_deref().unwrap_or_default());
        match self.change {
            ChangeKind::Added => format!("{heading} ({new})"),
            ChangeKind::Changed => format!("{heading} (from: {old}) (to: {new})"),
            ChangeKind::Retired => format!("{heading} ({old})"),
        }
    }
}

/// `renamed` has the new name of each link whose table was renamed.
pub fn list(survey: &Survey, renamed: &BTreeMap<String, String>, retired: &BTreeSet<String>) -> Vec<RuleChange> {
    let words = |old: &Registered| Some(old.definition.clone());
    let mut changes = BTreeMap::new();
    for rule in &survey.plan.rules {
        let former = renamed.iter().find(|(_, new)| **new == rule.name).map_or(&rule.name, |(old, _)| old);
        let old = survey.sites.get(&rule.database).and_then(|site| site.registered(former));
        let is_same = |old: &Registered| {
            old.fingerprint == rule.fingerprint
                && old.safeguards == rule.safeguards
                && old.definition == rule.definition
                && rule.shifts.is_empty()
        };
        if !old.is_some_and(is_same) {
            let change = if old.is_some() { ChangeKind::Changed } else { ChangeKind::Added };
            let (mut old, mut new) = (old.and_then(words), rule.definition.clone());
            for (then, now) in &rule.shifts {
                old = old.map(|old| format!("{old}; with {then}"));
                new = format!("{new}; with {now}");
            }
            let new = Some(new);
            changes.insert(
                &rule.name,
                RuleChange { rule: rule.name.clone(), kind: rule.kind_name().into(), change, old, new, rows: None },
            );
        }
    }
    let is_gone =
        |old: &&Registered| retired.contains(&old.name) && survey.plan.rules.iter().all(|rule| rule.name != old.name);
    for old in survey.installed().flat_map(|site| &site.rules).filter(is_gone) {
        let (rule, kind) = (old.name.clone(), old.kind.clone());
        changes.insert(
            &old.name,
            RuleChange { rule, kind, change: ChangeKind::Retired, old: words(old), new: None, rows: None },
        );
    }
    changes.into_values().collect()
}

/// A person has agreed to what the request's links would do, and to how long that could be undone.
pub fn require_no_request_overruled(survey: &Survey) -> Result<()> {
    let action = |definition: &str| definition.split(" where ").next().map(str::to_owned);
    for rule in &survey.plan.rules {
        let Some(old) = survey.sites.get(&rule.database).and_then(|site| site.registered(&rule.name)) else { continue };
        let Some(request) = survey.stored_requests().find(|request| request.links.contains(&rule.name)) else {
            continue;
        };
        if action(&old.definition) != action(&rule.definition)
            || rule.safeguards.undo.value() < old.safeguards.undo.value()
        {
            return Err(Error::failed(format!(
                "this config changes what {} does or how long its rows are kept, and {} has not finished with it. \
                 Let that finish under the old config, or pass --force to let it go on under this one",
                rule.name, request.name
            )));
        }
    }
    Ok(())
}

pub async fn count_purges(engine: &Engine, survey: &Survey, changes: &mut [RuleChange]) -> Result<()> {
    for change in changes.iter_mut().filter(|change| !change.is_hold()) {
        for rule in survey.plan.rules.iter().filter(|rule| rule.name == change.rule && rule.purge().is_some()) {
            let rows = count::exactly(&engine.pacer(&engine.database_of(rule)?), &rule.as_of(Timestamp::now())).await;
            *change.rows.get_or_insert(0) +=
                rows.map_err(|error| error.context(format_args!("counting {}", rule.name)))?;
        }
    }
    Ok(())
}
