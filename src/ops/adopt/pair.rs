//! A link beside the real keys that say the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::real_key::RealKey;
use crate::config::{self, OnDelete};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::ops::control::select_among;
use crate::pg::catalog::{self, ForeignKey, Kind, Table};
use crate::pg::{Database, TableName, stem_before};
use crate::plan::{Parent, Rule};
use crate::store::rules;

pub struct Pair {
    pub link: config::Link,
    pub rule: Arc<Rule>,
    pub parent: Parent,
    pub database: Database,
    /// The keys between the link's columns, on its table or on that table's members.
    pub keys: Vec<ForeignKey>,
    /// The keys that `loosen` dropped, on tables that are still there.
    pub remembered: Vec<RealKey>,
    /// The link's table, and the members that remembered keys were declared on.
    pub tables: BTreeMap<TableName, Arc<Table>>,
    /// The names of the table's other keys.
    taken: Vec<String>,
}

/// Fails unless a real key could stand for each link that `selector` picks.
pub async fn pairs(engine: &Engine, survey: &Survey, selector: &str) -> Result<Vec<Pair>> {
    let links = &engine.config.links;
    let names = select_among(&links.iter().map(|link| link.name.as_str()).collect(), Some(selector))?;
    survey.require_reachable()?;
    let mut pairs = Vec::new();
    for link in links.iter().filter(|link| names.contains(&link.name)) {
        pairs.push(Pair::read(engine, survey, link).await?);
    }
    Ok(pairs)
}

impl Pair {
    async fn read(engine: &Engine, survey: &Survey, link: &config::Link) -> Result<Self> {
        let refuse = |why: &str| Error::invalid(format!("{}: {why}", link.name));
        let Some(rule) = survey.plan.rules.iter().find(|rule| rule.name == link.name) else {
            let cause = survey.plan.error_of(&link.name);
            return Err(cause.map_or_else(|| refuse("it cannot run; see `pgsweep check`"), Error::invalid));
        };
        let parent = match rule.parents() {
            [parent] if parent.database == rule.database && rule.shards.len() == 1 => parent.clone(),
            _ => return Err(refuse("its tables are in different databases, and a real key works only within one")),
        };
        if !link.conditions.is_empty() {
            return Err(refuse(
                "it has `conditions`, and a real key covers every row; only a link with none equals one",
            ));
        }
        let database = engine.databases.get(&rule.database)?.clone();
        let tx = database.begin().await?;
        let mut near = catalog::foreign_keys(&tx).await?;
        near.retain(|key| key.parent_leaves.iter().chain(&key.child_leaves).any(|&oid| rule.table.has_member(oid)));
        let is_installed = survey.installed().any(|site| site.database.name() == rule.database);
        let mut remembered: Vec<RealKey> = if is_installed { rules::real_keys(&tx, rule).await? } else { Vec::new() };
        remembered.retain(|key| key.member.as_ref().is_none_or(|name| members(rule).any(|member| member == *name)));
        let declared_on: Vec<TableName> = remembered.iter().filter_map(|key| key.member.clone()).collect();
        let mut tables = catalog::tables(&tx, &declared_on).await?;
        tables.insert(rule.table.full_name(), Arc::clone(&rule.table));
        tx.rollback();

        let references = parent.columns();
        let columns: BTreeSet<_> = link.columns.iter().zip(&references).collect();
        let (keys, others): (Vec<_>, Vec<_>) = near.into_iter().partition(|key| {
            key.parent == parent.table.oid
                && key.columns.iter().zip(&key.references).collect::<BTreeSet<_>>() == columns
        });
        let (keys, outside): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| rule.table.has_member(key.child));
        if let Some(key) = outside.first().filter(|_| rule.table.has_ancestor) {
            let table = key.child_name.short();
            return Err(refuse(&format!(
                "the real key {} belongs to all of {table}; link that table instead",
                key.name
            )));
        }
        let taken = others.into_iter().filter(|key| rule.table.has_member(key.child)).map(|key| key.name).collect();
        Ok(Self { link: link.clone(), rule: Arc::clone(rule), parent, database, keys, remembered, tables, taken })
    }

    /// The link's action, with two spellings of the same one made alike.
    pub fn action(&self) -> OnDelete {
        match &self.link.on_delete {
            OnDelete::Update { column, value: None } if self.link.columns == [column.clone()] => OnDelete::Nullify,
            action => action.clone(),
        }
    }

    /// The keys that there are when the link is tight.
    pub fn wanted(&self) -> Vec<RealKey> {
        if !self.remembered.is_empty() {
            return self.remembered.clone();
        }
        // A partition takes its table's key, and an inheritance child does not.
        let heirs = members(&self.rule).skip(1).filter(|_| self.rule.table.kind == Kind::Plain);
        let plain = |member| RealKey { name: self.free_name(), member, ..RealKey::default() };
        [None].into_iter().chain(heirs.map(Some)).map(plain).collect()
    }

    pub fn table_of(&self, key: &RealKey) -> TableName {
        key.member.clone().unwrap_or_else(|| self.rule.table.full_name())
    }

    /// In PostgreSQL's own style.
    fn free_name(&self) -> String {
        let stem = format!("{}_{}", self.rule.table.name, self.link.columns.join("_"));
        let endings = std::iter::once("_fkey".to_owned()).chain((1_u64..).map(|number| format!("_fkey{number}")));
        let mut names = endings.map(|end| format!("{}{end}", stem_before(&stem, &end)));
        names.find(|name| !self.taken.contains(name)).unwrap_or_default()
    }
}

fn members(rule: &Rule) -> impl Iterator<Item = TableName> {
    rule.table.members.iter().map(|member| member.full_name())
}
