//! `install`: makes the schema, the triggers and the registered rules match the config.

mod capture;
mod changes;
mod fates;
mod holds;
mod keepers;

use std::collections::{BTreeMap, BTreeSet};

use capture::Captures;
pub use changes::{ChangeKind, RuleChange};
use fates::{Fates, registrations};
use serde::Serialize;

use super::{Script, check};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::engine::upkeep::{audit, partitions};
use crate::error::{Error, Result};
use crate::pg::Sql;
use crate::plan::{Finding, fingerprint};
use crate::store::history::Event;
use crate::store::rules;
use crate::store::schema::{self, Version};
use crate::store::sources::Purpose;
use crate::store::{backlog, sources};

/// A request to install.
#[derive(Clone, Debug, Default)]
pub struct Install {
    force: bool,
    adopt: bool,
    lifted: Vec<String>,
    /// The fingerprint of the plan that was agreed to.
    shown: Option<String>,
}

impl Install {
    /// Retire rules that the config no longer has, even if that discards their pending work, and change links that
    /// a request is waiting for.
    #[must_use]
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Accept that these databases belong together, although some are copies or strangers.
    #[must_use]
    pub fn adopt(self, adopt: bool) -> Self {
        Self { adopt, ..self }
    }

    /// Agree that the legal hold of this name is lifted or changed, as the config has it.
    #[must_use]
    pub fn lift(mut self, name: impl Into<String>) -> Self {
        self.lifted.push(name.into());
        self
    }

    /// Fail if a migration has given the rules another meaning since this dry run.
    #[must_use]
    pub fn as_shown(self, plan: &InstallPlan) -> Self {
        Self { shown: Some(plan.fingerprint.clone()), ..self }
    }
}

/// What is installed now.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Installed {
    /// The names of the rules.
    pub rules: Vec<String>,
    /// The tables whose deletes are captured.
    pub tracked: Vec<String>,
    /// The rules that were removed.
    pub retired: Vec<String>,
    /// The rules that were added, changed or retired.
    pub changes: Vec<RuleChange>,
    /// What `check` would warn of.
    pub warnings: Vec<Finding>,
}

/// What `install` would change.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InstallPlan {
    /// The rules that would be added, changed or retired. Each purge has its rows.
    pub changes: Vec<RuleChange>,
    /// What `check` would warn of.
    pub warnings: Vec<Finding>,
    /// Of all that it would store.
    #[serde(skip)]
    fingerprint: String,
}

struct Prepared {
    scripts: Vec<Script>,
    retired: BTreeSet<String>,
    changes: Vec<RuleChange>,
}

pub async fn dry_run(engine: &Engine, request: &Install) -> Result<InstallPlan> {
    let survey = engine.survey_config().await?;
    let Prepared { mut changes, scripts, .. } = prepare(&survey, request).await?;
    changes::count_purges(engine, &survey, &mut changes).await?;
    Ok(InstallPlan { changes, warnings: survey.plan.findings, fingerprint: fingerprint(&scripts) })
}

/// `None` if nothing changes.
fn event(changes: &[RuleChange]) -> Option<Event> {
    let words: Vec<String> = changes.iter().map(RuleChange::words).collect();
    (!words.is_empty()).then(|| Event::new("install", words.join("; ")))
}

pub async fn install(engine: &Engine, request: &Install) -> Result<Installed> {
    let survey = engine.survey_config().await?;
    let Prepared { scripts, retired, changes } = prepare(&survey, request).await?;
    if request.shown.as_ref().is_some_and(|shown| *shown != fingerprint(&scripts)) {
        return Err(Error::invalid("the database has changed since the rules were shown; run `pgsweep install` again"));
    }
    holds::require_named(&survey, &request.lifted)?;
    survey.require_unpublished(survey.sites.values().collect()).await?;
    if !changes.is_empty() {
        partitions::put_back_all(&survey).await?;
    }
    // Before, because repairing a trigger would hide that it was off.
    audit::audit(&survey).await;
    for script in &scripts {
        script.run(engine.databases.get(&script.database)?).await?;
    }
    let event = event(&changes).unwrap_or_else(|| Event::new("install", "no rule changed"));
    for site in survey.sites.values() {
        event.record(&site.database, &[]).await?;
    }
    holds::await_older_batches(&survey).await?;
    let after = engine.survey().await?;
    after.require_reachable()?;
    after.pair().await?;
    audit::audit(&after).await;
    let rules: BTreeSet<String> = survey.plan.rules.iter().map(|rule| rule.name.clone()).collect();
    let tracked: BTreeSet<String> = survey.plan.tracked.iter().map(|tracked| tracked.table.label()).collect();
    Ok(Installed {
        rules: rules.into_iter().collect(),
        tracked: tracked.into_iter().collect(),
        retired: retired.into_iter().collect(),
        changes,
        warnings: survey.plan.findings,
    })
}

pub async fn scripts(engine: &Engine, request: &Install) -> Result<Vec<Script>> {
    let survey = engine.survey_config().await?;
    let Prepared { mut scripts, changes, .. } = prepare(&survey, request).await?;
    holds::require_named(&survey, &request.lifted)?;
    for script in scripts.iter_mut().take(1) {
        script.push(event(&changes).map(|event| event.statement()));
    }
    Ok(scripts)
}

/// Nothing is changed unless all of it can be.
async fn prepare(survey: &Survey, request: &Install) -> Result<Prepared> {
    survey.require_reachable()?;
    Finding::require_no_errors(&check::findings(survey))?;
    if !request.adopt {
        survey.require_paired()?;
    }
    if !request.force {
        changes::require_no_request_overruled(survey)?;
    }
    let mut captures = BTreeMap::new();
    for (name, site) in &survey.sites {
        let triggers = sources::triggers(&site.database.begin().await?, Purpose::CaptureKeys).await?;
        captures.insert(name.as_str(), Captures::plan(site, &survey.plan.tracked, triggers));
    }
    let fates = Fates::decide(survey, &captures);
    let (mut scripts, mut retired, mut losses) = (Vec::new(), BTreeSet::new(), Vec::new());
    for (site, captures) in survey.sites.values().zip(captures.values()) {
        let here = registrations(survey, site, captures);
        let leaving = site.rules.iter().filter(|old| !old.adhoc && fates.retires(old, &here));
        let leaving: Vec<String> = leaving.map(|old| old.name.clone()).collect();
        let tx = site.database.begin().await?;
        if site.version != Version::Missing && !request.force {
            let pending = backlog::pending(&tx, &leaving, &captures.retired).await?;
            losses.extend(pending.into_iter().map(|name| format!("{name} in database {}", site.database.name())));
        }
        let mut script = Script::new(&site.database);
        script.push([schema::migrate(survey.subscribers)]);
        script.push(holds::statements(survey, site));
        // Before the others, so that no parent's children are swept while its own row is not kept.
        keepers::add_to(&mut script, site, &survey.plan.keepers, &sources::triggers(&tx, Purpose::KeepRows).await?);
        captures.add_to(&mut script);
        // One transaction, so that no sweep is finished with only some of its links registered.
        let retired_sources = captures.retired.iter().map(|name| sources::retire(name));
        script.push(fates.statements(site, &here, &leaving).into_iter().chain(retired_sources));
        script.push([rules::drop_stale_work(), Sql::from(sources::RECONSIDER_BORROWED)]);
        scripts.push(script);
        retired.extend(leaving);
    }
    if !losses.is_empty() {
        return Err(Error::failed(format!(
            "this config retires work that is still pending: {}. Let it finish under the old config, or pass --force to discard it",
            losses.join(", ")
        )));
    }
    let changes = [holds::changes(survey), changes::list(survey, &fates.renamed, &retired)].concat();
    Ok(Prepared { scripts, changes, retired })
}
