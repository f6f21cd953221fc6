//! Which sources, functions and triggers one database needs, given those that it has.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::survey::Site;
use crate::ops::Script;
use crate::pg::Sql;
use crate::pg::catalog::{Kind, Member, Table};
use crate::plan::{Parent, Tracked, fingerprint};
use crate::sql::capture::{self, Event};
use crate::store::sources::{self, OwnTrigger, Source};

pub struct Captures<'a> {
    tables: Vec<Capture<'a>>,
    triggers: Vec<OwnTrigger>,
    /// Sources that the config no longer needs.
    pub retired: Vec<String>,
    unused_functions: BTreeSet<String>,
}

struct Capture<'a> {
    table: &'a Table,
    /// Empty if GitLab captures the deletes.
    function: String,
    keep_pending: bool,
    /// Each key's source name.
    sources: BTreeMap<&'a [String], String>,
}

impl<'a> Captures<'a> {
    pub fn plan(site: &Site, tracked: &'a [Tracked], triggers: Vec<OwnTrigger>) -> Self {
        let tracked: Vec<&Tracked> =
            tracked.iter().filter(|tracked| tracked.database == site.database.name()).collect();
        let is_tracked = |oid| tracked.iter().any(|tracked| tracked.table.oid == oid);
        let mut names: BTreeSet<String> = site.sources.iter().map(|source| source.name.clone()).collect();
        let mut tables: Vec<Capture<'a>> = Vec::new();
        for Tracked { table, keys, gitlab, keep_pending, .. } in tracked.iter().copied() {
            let mut sources = BTreeMap::new();
            for key in keys {
                let natural =
                    format!("{}{}({})", if *gitlab { "gitlab:" } else { "" }, table.full_name().short(), key.join(","));
                // A table that took another's name takes over its queue.
                let replaced = |source: &&Source| source.name == natural && !is_tracked(source.parent);
                let known = site
                    .sources
                    .iter()
                    .find(|source| source.captures(table, key, *gitlab))
                    .or_else(|| site.sources.iter().find(replaced));
                let name =
                    known.map_or_else(|| unused(&natural, |name| names.contains(name)), |source| source.name.clone());
                names.insert(name.clone());
                sources.insert(key.as_slice(), name);
            }
            let by_source = site
                .sources
                .iter()
                .find(|source| source.parent == table.oid && !source.is_gitlab())
                .map(|source| &source.function);
            let by_trigger = || {
                triggers
                    .iter()
                    .find(|trigger| trigger.oid == table.oid && !table.has_ancestor)
                    .map(|trigger| &trigger.function)
            };
            let function = by_source.or_else(by_trigger).cloned().unwrap_or_else(|| {
                let taken = |name: &str| {
                    let mut in_use = triggers
                        .iter()
                        .map(|trigger| &trigger.function)
                        .chain(site.sources.iter().map(|source| &source.function));
                    in_use.any(|function| function == name)
                };
                unused(&format!("capture_{}", &fingerprint(&table.full_name())[..12]), taken)
            });
            let function = if *gitlab { String::new() } else { function };
            tables.push(Capture { table, function, keep_pending: *keep_pending, sources });
        }
        let is_kept =
            |name: &String| tables.iter().flat_map(|capture| capture.sources.values()).any(|kept| kept == name);
        let retired = site.sources.iter().map(|source| source.name.clone()).filter(|name| !is_kept(name)).collect();
        let functions =
            site.sources.iter().map(|source| &source.function).chain(triggers.iter().map(|trigger| &trigger.function));
        let unused_functions = functions
            .filter(|&name| !name.is_empty() && tables.iter().all(|capture| capture.function != *name))
            .cloned()
            .collect();
        Self { tables, triggers, retired, unused_functions }
    }

    pub fn source_of(&self, parent: &Parent) -> Option<&str> {
        let capture = self.tables.iter().find(|capture| capture.table.oid == parent.table.oid)?;
        capture.sources.get(parent.columns().as_slice()).map(String::as_str)
    }

    /// One statement per table, so that no lock is held while another is awaited.
    pub fn add_to(&self, script: &mut Script) {
        let mut stale: BTreeMap<i64, Vec<Sql>> = BTreeMap::new();
        for trigger in self.triggers.iter().filter(|trigger| !self.tables.iter().any(|capture| capture.wants(trigger)))
        {
            let is_last = self.unused_functions.contains(&trigger.function);
            let statement = if is_last { trigger.final_drop_statement() } else { trigger.drop_statement() };
            // A partitioned table's trigger is cloned to its partitions, so theirs must make way first.
            let root =
                self.tables.iter().map(|capture| capture.table).find(|table| {
                    table.kind == Kind::Partitioned && table.has_member(trigger.oid) && !trigger.on_truncate
                });
            stale.entry(root.map_or(trigger.oid, |table| table.oid)).or_default().push(statement);
        }
        for capture in &self.tables {
            // Replaced in one transaction, so that no delete slips between the old and the new.
            let mut replace =
                |member: &Member| stale.remove(&member.oid).into_iter().flatten().chain(capture.triggers(member));
            let members = capture.table.members.iter().filter(|_| !capture.function.is_empty());
            let (root, others): (Vec<_>, Vec<_>) = members.partition(|member| member.oid == capture.table.oid);
            // Together, or an interrupted install would leave a source with no trigger, which reads as a gap.
            script.push(capture.definitions().into_iter().chain(root.into_iter().flat_map(&mut replace)));
            others.into_iter().for_each(|member| script.push(replace(member)));
        }
        stale.into_values().for_each(|drops| script.push(drops));
        script.push(self.unused_functions.iter().map(|name| sources::drop_function(name, false)));
    }
}

impl Capture<'_> {
    fn wants(&self, trigger: &OwnTrigger) -> bool {
        let event = match (trigger.on_truncate, trigger.per_row) {
            (true, _) => Event::Truncate,
            (false, true) => Event::DeleteRow,
            (false, false) => Event::DeleteStatement,
        };
        let needs = |member: &Member| member.oid == trigger.oid && capture::events(self.table, member).contains(&event);
        trigger.function == self.function && self.table.members.iter().any(needs)
    }

    fn definitions(&self) -> Vec<Sql> {
        let columns = |key: &[String]| key.iter().filter_map(|name| self.table.column(name)).collect();
        let captured: Vec<_> =
            self.sources.iter().map(|(key, name)| capture::Source { name, columns: columns(key) }).collect();
        let register = self
            .sources
            .iter()
            .map(|(key, name)| sources::register(name, self.table, key, &self.function, self.keep_pending));
        register.chain((!self.function.is_empty()).then(|| capture::function(&self.function, &captured))).collect()
    }

    fn triggers(&self, member: &Member) -> Vec<Sql> {
        let events = capture::events(self.table, member).into_iter();
        let create = events.map(|event| capture::create_trigger(self.table, member, event, &self.function));
        let disabled = member
            .triggers
            .iter()
            .filter(|trigger| trigger.function.as_ref() == Some(&self.function) && !trigger.fires());
        let enable = disabled.map(|trigger| capture::enable_trigger(member, &trigger.name));
        create.chain(enable).collect()
    }
}

fn unused(wanted: &str, taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2_u64..).map(|number| format!("{wanted}_{number}"));
    std::iter::once(wanted.to_owned()).chain(numbered).find(|name| !taken(name)).unwrap_or_default()
}
