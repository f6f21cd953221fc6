//! Links that are installed on a table which a command deletes from, but are not in its config.

use crate::config::Config;
use crate::engine::survey::Survey;
use crate::pg::catalog::Table;
use crate::plan::Rule;
use crate::store::sources::Source;

pub struct UnknownLink {
    pub name: String,
    /// The label of the table whose deletes set it off.
    pub parent: String,
    /// In words.
    definition: String,
}

impl UnknownLink {
    pub fn warning(&self) -> String {
        let work = &self.definition;
        format!("link {} is installed, but not in this command's config: later, `pgsweep run` will {work}", self.name)
    }
}

/// `doomed` are tables, each after its database.
pub fn find<'a>(
    config: &Config,
    survey: &Survey,
    doomed: impl IntoIterator<Item = (&'a str, &'a Table)>,
) -> Vec<UnknownLink> {
    let mut found = Vec::<UnknownLink>::new();
    for (database, table) in doomed {
        let Some(site) = survey.sites.get(database) else { continue };
        for rule in site.rules.iter().filter(|rule| !config.links.iter().any(|link| link.name == rule.name)) {
            let source = site.sources.iter().find(|source| rule.source.as_ref() == Some(&source.name));
            if source.is_some_and(|source| is_fed_by(source, table)) && !found.iter().any(|link| link.name == rule.name)
            {
                let definition = rule.definition.clone();
                found.push(UnknownLink { name: rule.name.clone(), parent: table.label(), definition });
            }
        }
    }
    found
}

/// For a purge's shards, with what their real cascades reach.
pub fn warnings<'a>(config: &Config, survey: &Survey, shards: impl IntoIterator<Item = &'a Rule>) -> Vec<String> {
    let doomed = |rule: &'a Rule| rule.deleted_tables().map(|table| (rule.database.as_str(), &**table));
    find(config, survey, shards.into_iter().flat_map(doomed)).iter().map(UnknownLink::warning).collect()
}

/// A partition has its table's trigger, without being the source's parent.
fn is_fed_by(source: &Source, table: &Table) -> bool {
    let mut triggers = table.members.iter().flat_map(|member| &member.triggers);
    table.has_member(source.parent) || triggers.any(|trigger| trigger.function.as_ref() == Some(&source.function))
}
