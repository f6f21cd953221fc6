//! `uninstall` and `untrack`: take pgsweep, or one table's triggers, out again.

use std::collections::BTreeMap;

use super::Script;
use crate::config::suggestion;
use crate::engine::Engine;
use crate::engine::survey::{Site, Survey};
use crate::engine::upkeep::partitions;
use crate::error::{Error, Result};
use crate::pg::{Sql, TableName, catalog};
use crate::sql::capture;
use crate::store::schema::{self, Version};
use crate::store::sources::{self, OwnTrigger, Purpose};
use crate::store::{backlog, gaps, kept};

pub async fn uninstall(engine: &Engine, force: bool) -> Result<()> {
    let survey = engine.survey().await?;
    survey.require_reachable()?;
    survey.require_paired()?;
    require_drained(&survey, force).await?;
    partitions::put_back_all(&survey).await?;
    for site in survey.sites.values() {
        let triggers = sources::triggers(&site.database.begin().await?, Purpose::CaptureKeys).await?;
        drop_triggers(site, &triggers).run(&site.database).await?;
    }
    // Deletes may have been captured while the triggers were going.
    let drained = require_drained(&survey, force).await;
    drained.map_err(|error| error.context("the triggers are gone (`pgsweep install` puts them back)"))?;
    for site in survey.sites.values() {
        let mut script = Script::new(&site.database);
        script.push([schema::remove()]);
        script.run(&site.database).await?;
    }
    Ok(())
}

/// Covers what is installed and what the config would install, so that it can be written before either.
pub async fn scripts(engine: &Engine) -> Result<Vec<Script>> {
    let survey = engine.survey().await?;
    survey.require_reachable()?;
    let mut scripts = Vec::new();
    for (name, site) in &survey.sites {
        let mut triggers = sources::triggers(&site.database.begin().await?, Purpose::CaptureKeys).await?;
        for table in survey.plan.triggered().filter(|tracked| tracked.database == *name).map(|tracked| &tracked.table) {
            for member in
                table.members.iter().filter(|member| member.triggers.iter().all(|trigger| trigger.function.is_none()))
            {
                triggers.extend(capture::events(table, member).into_iter().map(|event| OwnTrigger {
                    name: capture::trigger_name(table, event),
                    table: member.full_name(),
                    oid: member.oid,
                    ..OwnTrigger::default()
                }));
            }
        }
        let mut script = drop_triggers(site, &triggers);
        script.push([schema::remove()]);
        scripts.push(script);
    }
    Ok(scripts)
}

fn drop_triggers(site: &Site, triggers: &[OwnTrigger]) -> Script {
    let mut by_table: BTreeMap<i64, Vec<Sql>> = BTreeMap::new();
    triggers.iter().for_each(|trigger| by_table.entry(trigger.oid).or_default().push(trigger.final_drop_statement()));
    let mut script = Script::new(&site.database);
    by_table.into_values().for_each(|drops| script.push(drops));
    script
}

async fn require_drained(survey: &Survey, force: bool) -> Result<()> {
    for (name, site) in survey.sites.iter().filter(|(_, site)| !force && site.version != Version::Missing) {
        if let Some(hold) = site.holds.first() {
            return Err(Error::failed(format!(
                "database {name} has the legal hold {}. Lift it with `pgsweep install`, or pass --force to discard it",
                hold.name
            )));
        }
        let rules: Vec<String> = site.rules.iter().map(|rule| rule.name.clone()).collect();
        let sources: Vec<String> = site.sources.iter().map(|source| source.name.clone()).collect();
        let pending = backlog::pending(&site.database.begin().await?, &rules, &sources).await?;
        if !pending.is_empty() {
            return Err(Error::failed(format!(
                "database {name} still has pending work for {}. Let `pgsweep run` finish it, or pass --force to discard it",
                pending.join(", ")
            )));
        }
        let tx = site.database.begin().await?;
        if schema::has_table(&tx, "kept").await? && kept::has_restorable(&tx).await? {
            return Err(Error::failed(format!(
                "database {name} still keeps rows for `undo`. Let them expire, or pass --force to discard them"
            )));
        }
    }
    Ok(())
}

/// Works in every database that answers, and whatever is wrong with the rules: it is for emergencies.
pub async fn untrack(engine: &Engine, table: &str, run: bool) -> Result<Vec<Script>> {
    let name = TableName::parse(table).map_err(Error::invalid)?;
    let survey = engine.survey().await?;
    let mut scripts = Vec::new();
    for site in survey.installed() {
        let tx = site.database.begin().await?;
        let Some(table) = catalog::tables(&tx, std::slice::from_ref(&name)).await?.remove(&name) else { continue };
        let mut triggers = sources::triggers(&tx, Purpose::CaptureKeys).await?;
        let mut keeping = sources::triggers(&tx, Purpose::KeepRows).await?;
        keeping.retain(|trigger| table.has_member(trigger.oid));
        tx.rollback();
        let own: Vec<_> =
            site.sources.iter().filter(|source| source.parent == table.oid && !source.is_gitlab()).collect();
        let mut functions: Vec<String> = own.iter().map(|source| source.function.clone()).collect();
        let on_table = triggers.iter().filter(|trigger| own.is_empty() && table.has_member(trigger.oid));
        functions.extend(on_table.map(|trigger| trigger.function.clone()));
        if functions.is_empty() && keeping.is_empty() {
            continue;
        }
        triggers.retain(|trigger| functions.contains(&trigger.function));
        let mut script = drop_triggers(site, &triggers);
        // Only its table's owner may drop one alone. `status` tells of the others that go with it.
        script.push(keeping.iter().map(OwnTrigger::final_drop_statement));
        let reason = format!("{} was untracked", table.label());
        script.push(own.iter().map(|source| gaps::record(&source.name, &reason)));
        if run {
            script.run(&site.database).await?;
        }
        scripts.push(script);
    }
    if scripts.is_empty() {
        survey.require_reachable()?;
        let tracked = survey.plan.tracked.iter().map(|tracked| tracked.table.label()).filter(|label| label != table);
        return Err(Error::invalid(format!("pgsweep does not track a table {name}{}", suggestion(table, tracked))));
    }
    for error in survey.unreachable.values() {
        tracing::warn!(cause = %error, "any trigger that is there stays");
    }
    Ok(scripts)
}
