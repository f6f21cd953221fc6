//! `check`: the config against the live schemas.

use serde::Serialize;

use crate::engine::Engine;
use crate::engine::survey::{Site, Survey};
use crate::error::Result;
use crate::pg::stats;
use crate::plan::{Finding, Severity};
use crate::sql::{capture, keep};
use crate::store::schema::Version;

/// What [`Sweeper::check`](crate::Sweeper::check) found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// Whether there is no error. There may be warnings.
    pub ok: bool,
    /// How many rules can run.
    pub rules: usize,
    /// Errors first.
    pub findings: Vec<Finding>,
}

pub async fn check(engine: &Engine) -> Result<Check> {
    let survey = engine.survey().await?;
    survey.require_reachable()?;
    let mut findings = findings(&survey);
    findings.extend(survey.require_paired().err().map(|error| Finding::general(Severity::Error, error)));
    for site in survey.sites.values() {
        let published = survey.require_unpublished(vec![site]).await.err();
        findings.extend(published.map(|error| Finding::general(Severity::Warning, error)));
        findings.extend(uncountable_rules(&survey, site).await?);
        let unreadable = engine.read_signals(&site.database).await?.into_iter().filter(|brake| !brake.readable);
        findings.extend(
            unreadable.map(|brake| Finding::general(Severity::Warning, super::status::brake_problem(&brake).message)),
        );
    }
    findings.sort_by_key(|finding| finding.severity);
    let names: std::collections::BTreeSet<_> = survey.plan.rules.iter().map(|rule| &rule.name).collect();
    Ok(Check { ok: !findings.iter().any(Finding::is_error), rules: names.len(), findings })
}

/// Each change of these would be blocked.
async fn uncountable_rules(survey: &Survey, site: &Site) -> Result<Vec<Finding>> {
    if stats::tracks_counts(&site.database.begin().await?).await? {
        return Ok(Vec::new());
    }
    let rules = survey.plan.rules.iter().filter(|rule| rule.database == site.database.name() && rule.sets_off_code());
    let messages = rules.map(|rule| format!("{} would be blocked: {}", rule.name, stats::NOT_COUNTING));
    Ok(messages.map(|message| Finding::general(Severity::Error, message)).collect())
}

/// The rules' findings, and what would stop `install` but not `run`.
pub fn findings(survey: &Survey) -> Vec<Finding> {
    let mut errors = Vec::new();
    for (name, _) in survey.sites.iter().filter(|(_, site)| site.version != Version::Current && !site.may_create) {
        errors.push(format!(
            "missing privileges in database {name}: GRANT CREATE on it to this role, or CREATE SCHEMA pgsweep AUTHORIZATION this role"
        ));
    }
    for table in survey.plan.triggered().map(|tracked| &tracked.table) {
        for member in &table.members {
            let name = member.label();
            let is_own = |trigger: &&crate::pg::catalog::Trigger| trigger.function.is_some();
            let wanted = [capture::delete_event(table), capture::Event::Truncate]
                .map(|event| capture::trigger_name(table, event));
            if let Some(other) =
                member.triggers.iter().find(|trigger| !is_own(trigger) && wanted.contains(&trigger.name))
            {
                errors.push(format!(
                    "{name} has a trigger {} that is not pgsweep's; rename it, or if it is GitLab's, set `capture: gitlab` on the database",
                    other.name
                ));
            } else if !member.may("TRIGGER") && !member.triggers.iter().any(|trigger| is_own(&trigger)) {
                errors.push(format!(
                    "missing privileges on {name}: GRANT TRIGGER ON {} to this role, or install as its owner",
                    member.sql()
                ));
            }
        }
    }
    let kept = survey.plan.keepers.iter().flat_map(|keeper| keep::triggered(&keeper.table));
    for member in kept.filter(|member| !member.keeps_deletes && !member.may("TRIGGER")) {
        errors.push(format!(
            "missing privileges on {} for `undo`: GRANT TRIGGER ON {} to this role",
            member.label(),
            member.sql()
        ));
    }
    let errors = errors.into_iter().map(|message| Finding::general(Severity::Error, message));
    survey.plan.findings.iter().cloned().chain(errors).collect()
}
