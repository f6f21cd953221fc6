//! Plans the rules of a stored request, which every process does in the same way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Engine;
use super::survey::{Site, Survey};
use crate::config::ShownKey;
use crate::config::{Asked, Rows, Task};
use crate::error::{Error, Result};
use crate::pg::Identity;
use crate::plan::{Restore, Rule};
use crate::store::kept;
use crate::store::requests::Request;

pub struct Planned {
    pub request: Request,
    /// Its own rule in each database, and the links that its choices change. Each has its revision.
    pub rules: Result<Vec<Arc<Rule>>>,
}

impl Engine {
    pub async fn plan_request(&self, survey: &Survey, request: &Request) -> Planned {
        let rules = match &request.asked {
            Some(asked) => Box::pin(self.rules_of(survey, request, asked)).await,
            None => Err(Error::invalid("it was begun before the upgrade; repeat its command, or cancel it")),
        };
        Planned { request: request.clone(), rules: rules.map_err(|error| error.context(&request.name)) }
    }

    async fn rules_of(&self, survey: &Survey, request: &Request, asked: &Asked) -> Result<Vec<Arc<Rule>>> {
        let mut rules = Vec::new();
        if let Some(rows) = asked.rows() {
            rules = self.deleting_rules(request, asked, rows).await?;
        } else if matches!(asked.task, Task::Restore) {
            for site in request.databases.iter().filter_map(|name| survey.sites.get(name)) {
                rules.extend(self.restoring_rule(survey, site, request).await?);
            }
        }
        let present: BTreeSet<String> = rules.iter().flat_map(Rule::protections).map(|(name, _)| name).collect();
        if let Some(missing) = asked.needs.difference(&present).next() {
            return Err(Error::invalid(format!("it was asked for with {missing}, which this config lacks")));
        }
        Ok(rules.into_iter().map(|rule| Arc::new(Rule { revision: Some(request.revision.clone()), ..rule })).collect())
    }

    async fn deleting_rules(&self, request: &Request, asked: &Asked, rows: &Rows) -> Result<Vec<Rule>> {
        let mut purge = rows.purge(&request.name);
        if let Some(choices) = purge.tree.as_mut().filter(|choices| choices.follows_all()) {
            choices.all = Some(self.shown_keys(request).await?);
        }
        let mut engine = self.with_config(self.config.with_one_off(purge));
        for (name, database) in &mut engine.databases.0 {
            *database = database.within(asked.context(name));
        }
        let survey = engine.survey().await?;
        require_same_meaning(&survey, asked, rows).await?;
        let mut rules = Vec::new();
        for rule in survey.checked(&request.name)?.iter().filter(|rule| request.databases.contains(&rule.database)) {
            let Some(registered) = survey.sites.get(&rule.database).and_then(|site| site.registered(&rule.name)) else {
                continue;
            };
            if !registered.is_on_table_of(rule) {
                return Err(Error::invalid(format!(
                    "{} is another table now, or a new key or trigger changes how its rows are chosen; repeat its command",
                    rule.table.label()
                )));
            }
            if let Some((then, now)) = registered.named_keys.shifts(&rule.named_keys).first() {
                return Err(Error::invalid(format!(
                    "it meant {then}, and now means {now}; repeat its command, or cancel it"
                )));
            }
            if let Some(now) = registered.bindings.replaced(&self.databases.get(&rule.database)?.begin().await?).await?
            {
                return Err(Error::invalid(format!("a name now means {now}; repeat its command, or cancel it")));
            }
            // The fingerprint is that of the table's name as it was typed.
            let (fingerprint, context) = (registered.fingerprint.clone(), asked.context(&rule.database).cloned());
            rules.push(Rule { fingerprint, context, ..survey.as_begun(rule) });
        }
        for link in survey.runnable().filter(|link| request.changed_links.contains(&link.name)) {
            let is_its_variant = |variant: &&Arc<Rule>| variant.database == link.database && variant.name == link.name;
            rules.push(Rule::clone(survey.plan.link_variants.iter().find(is_its_variant).unwrap_or(link)));
        }
        Ok(rules)
    }

    /// From the request's rule, since the oids in what was asked do not survive a dump.
    async fn shown_keys(&self, request: &Request) -> Result<Vec<ShownKey>> {
        let mut keys = Vec::new();
        for database in &request.databases {
            let tx = self.databases.get(database)?.begin().await?;
            keys.extend(crate::store::rules::all_keys(&tx).await?.remove(&request.name).unwrap_or_default());
        }
        Ok(keys)
    }

    /// `None` if the database keeps no rows of any table that it still has.
    async fn restoring_rule(&self, survey: &Survey, site: &Site, request: &Request) -> Result<Option<Rule>> {
        let (database, tx) = (site.database.name(), site.database.begin().await?);
        let shapes = kept::mapped_shapes(&tx).await?.into_iter();
        let mappings: BTreeMap<_, _> = shapes.filter_map(|(id, _, mapping)| Some((id, mapping?))).collect();
        let Some(registered) = site.registered(&request.name) else { return Ok(None) };
        let tables = || mappings.values().map(|mapping| Arc::clone(&mapping.table));
        let own = tables().find(|table| Some(table.oid) == registered.target).or_else(|| tables().next());
        Ok(own.map(|table| Rule {
            fingerprint: registered.fingerprint.clone(),
            holds: survey.plan.holds.get(database).cloned().unwrap_or_default(),
            trigger_context: request.asked.as_ref().and_then(|asked| asked.context(database)).cloned(),
            ..Rule::for_restore(&request.name, database, &table, Restore { mappings }, self.config.batch_size)
        }))
    }
}

async fn require_same_meaning(survey: &Survey, asked: &Asked, rows: &Rows) -> Result<()> {
    for session in &asked.sessions {
        let Some(site) = survey.sites.get(&session.database) else { continue };
        let tx = site.database.begin().await?;
        if let Some(fault) = session.context.fault(&tx, rows.condition()).await? {
            return Err(Error::invalid(format!("{fault}; put that right, or cancel it")));
        }
        if session.identity.is_empty() {
            continue;
        }
        let own = Identity::read(&tx, rows.condition()).await?;
        if let Some(name) = session.identity.difference(&own) {
            return Err(Error::invalid(format!(
                "its condition asks for the session's {name}, which is another here; repeat its command, or cancel it"
            )));
        }
    }
    Ok(())
}
