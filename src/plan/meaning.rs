//! Keeps a rule meaning what it meant at `install`, whichever role runs it, and whatever namesakes have come since.

use std::collections::BTreeMap;

use super::age::Age;
use super::finding::Notes;
use super::key::KeyColumn;
use super::rule::{Kind, Rule};
use super::safeguards::{Installed, InstalledMeaning};
use super::schemas::Schema;
use super::selection;
use super::trial::Draft;
use crate::config::{Config, Link, NamedKeys};
use crate::error::Result;
use crate::pg::catalog::{Column, ForeignKey};
use crate::pg::trial::Trial;
use crate::pg::{Bindings, Databases, Sql, SqlContext, Tx};

pub struct Meanings<'a> {
    pub config: &'a Config,
    pub schemas: &'a BTreeMap<String, Schema>,
    pub installed: &'a Installed,
    pub connections: &'a Databases,
}

impl Meanings<'_> {
    /// Gives the rule its context and its named keys. `None` if the installed ones cannot be kept.
    pub async fn settle(&self, draft: &mut Draft, notes: &mut Notes<'_>) -> Result<Option<()>> {
        let Draft { rule, trials } = draft;
        let old = self.installed.meanings.get(&(rule.database.clone(), rule.name.clone()));
        // A command means what it says now. Whoever takes up its request compares.
        let old = old.filter(|old| old.fingerprint == rule.fingerprint && !rule.is_adhoc());
        rule.named_keys = named_keys(rule, self.schemas);
        rule.shifts = old.map(|old| old.named_keys.shifts(&rule.named_keys)).unwrap_or_default();
        self.bind_columns(rule, old).await?;
        bind_archive(rule, old);
        if let Some((then, now)) = rule.shifts.first().filter(|_| !self.installed.is_replaced) {
            return Ok(notes.error(format!("it was installed with {then}, and now finds {now}; {FIX}")));
        }
        let texts: Vec<String> = trials.iter().filter_map(Trial::users_text).collect();
        let has_values = rule.purge().is_some_and(|purge| !purge.config.set.is_empty());
        if texts.is_empty() && !has_values && !rule.age().is_some_and(Age::has_zone_in_doubt) {
            return self.choose_trigger_context(rule, old).await.map(Some);
        }
        let text = texts.join("\n");
        trials.extend(Trial::of_styles(&rule.table, &text));
        if let Some(fault) = self.choose_context(rule, old, &text).await? {
            return Ok(notes.error(format!("{fault}; {FIX}")));
        }
        self.warn_of_local_times(rule, notes);
        let Kind::Purge(purge) = &mut rule.kind else { return Ok(Some(())) };
        let Some(age) = &mut purge.age else { return Ok(Some(())) };
        age.read_zones(&self.connections.get(&rule.database)?.within(rule.context.as_ref()).begin().await?, notes).await
    }

    /// For the columns and keys that the config names outside any SQL. A link's key is meant to be followed by its name.
    async fn bind_columns(&self, rule: &mut Rule, old: Option<&InstalledMeaning>) -> Result<()> {
        let names = match rule.purge() {
            Some(purge) => purge.config.named_columns(),
            None => {
                self.config.links.iter().filter(|link| link.name == rule.name).flat_map(Link::named_columns).collect()
            }
        };
        let keys = self.schemas.get(&rule.database).into_iter().flat_map(|schema| &schema.foreign_keys);
        let is_named = |key: &&ForeignKey| rule.named_keys.0.keys().any(|name| key.is_named(name) && *name != key.name);
        let keys: Vec<&ForeignKey> = keys.filter(|key| key.on_delete.blocks()).filter(is_named).collect();
        if names.is_empty() && keys.is_empty() {
            return Ok(());
        }
        let tx = self.connections.get(&rule.database)?.begin().await?;
        rule.bindings = Bindings::read(&tx, "", names.into_iter(), [rule.table.full_name()].into(), &[]).await?;
        keys.into_iter().for_each(|key| rule.bindings.add_key(tx.database(), key));
        if let Some(old) = old {
            rule.shifts.extend(old.bindings.shifts(&rule.bindings));
            rule.shifts.extend(old.bindings.replaced(&tx).await?.map(replacement));
        }
        Ok(())
    }

    /// Returns why the installed context does not work here, if it is the one to take.
    async fn choose_context(
        &self,
        rule: &mut Rule,
        old: Option<&InstalledMeaning>,
        text: &str,
    ) -> Result<Option<String>> {
        let tx = self.connections.get(&rule.database)?.begin().await?;
        let Some(old) = old else {
            rule.context = Some(self.own_context(&tx, rule, text).await?);
            return Ok(None);
        };
        let mut then = match &old.context {
            Some(context) => context.clone(),
            None => SqlContext::read_for(&tx, &rule.table, text).await?.of_version_2(self.config.timezone_name()),
        };
        if self.keeps(&then) {
            return rule.context.insert(then).fault(&tx, text).await;
        }
        let own = self.own_context(&tx, rule, text).await?;
        // Hardly any database has the order of version 2, so an upgrade would show each rule as changed.
        if old.context.is_none()
            && !has_date_in_doubt(&rule.purge().map_or(text.into(), |it| it.config.words(rule.safeguards)))
        {
            then.date_order.clone_from(&own.date_order);
        }
        rule.shifts.extend(then.differences(&own));
        rule.shifts.extend(then.replaced_name(&tx).await?.map(replacement));
        rule.context = Some(own);
        Ok(None)
    }

    /// A rule with no trigger gets one too, since a migration may add one.
    async fn choose_trigger_context(&self, rule: &mut Rule, old: Option<&InstalledMeaning>) -> Result<()> {
        let installed = old.and_then(|old| old.context.as_ref()).filter(|then| self.keeps(then));
        rule.trigger_context = Some(match installed {
            Some(then) => then.clone(),
            None => SqlContext::read(&self.connections.get(&rule.database)?.begin().await?).await?,
        });
        Ok(())
    }

    /// Whether an installed context stays in force.
    fn keeps(&self, then: &SqlContext) -> bool {
        !self.installed.is_replaced && self.config.sql_timezone().is_none_or(|zone| then.is_in(zone))
    }

    async fn own_context(&self, tx: &Tx, rule: &Rule, text: &str) -> Result<SqlContext> {
        // A command may come to know its rows by these.
        let key = selection::identity(&rule.table).filter(|_| rule.is_adhoc()).unwrap_or_default();
        let with_key = format!("{text}\n{}", Sql::list(key.iter().map(KeyColumn::sql)));
        let mut context = SqlContext::read_for(tx, &rule.table, &with_key).await?;
        if !rule.is_adhoc() {
            context.tie_to_settings(tx, text).await?;
        }
        if !rule.is_adhoc() && rule.purge().is_some() && self.config.sql_timezone().is_none() {
            context.tie_to_database_zone(tx).await?;
        }
        Ok(context)
    }

    /// A column with no time zone that a purge's `text` names, unless the config says which zone it is in.
    fn local_time<'a>(&self, rule: &'a Rule, text: &str) -> Option<&'a Column> {
        rule.purge().filter(|_| self.config.sql_timezone().is_none())?;
        let is_named = |name: &str| Bindings::words_of(text).any(|word| word == name);
        rule.table.columns.iter().find(|column| column.type_name == "timestamp" && is_named(&column.name))
    }

    fn warn_of_local_times(&self, rule: &Rule, notes: &mut Notes<'_>) {
        let column = rule.purge().and_then(|purge| self.local_time(rule, purge.config.condition.as_ref()?));
        if let Some((column, context)) = column.zip(rule.context.as_ref().filter(|context| !context.is_in("UTC"))) {
            notes.warn(format!(
                "{} has no time zone, so `where` reads it in {}; \
                 if the application writes UTC there, as most ORMs do, set `timezone: UTC`",
                column.name, context.timezone
            ));
        }
    }
}

const FIX: &str = "put that right, or run `pgsweep install` to take the rule as it reads now";

/// An archive takes columns by name, so a rename on either side would lose a column's values in silence.
fn bind_archive(rule: &mut Rule, old: Option<&InstalledMeaning>) {
    let Some(archive) = &rule.change.archive else { return };
    let (taken, left): (Vec<&Column>, Vec<&Column>) =
        rule.table.columns.iter().partition(|column| archive.names.contains(&column.name));
    rule.bindings.archived = taken.iter().map(|column| (column.name.clone(), column.number)).collect();
    for (name, &number) in old.iter().flat_map(|old| &old.bindings.archived).filter(|it| !archive.names.contains(it.0))
    {
        if let Some(column) = left.iter().find(|column| column.name == *name || column.number == number) {
            let label = &archive.label;
            rule.shifts.push((format!("{name} archived in {label}"), format!("no column there for {}", column.name)));
        }
    }
}

fn replacement(now: String) -> (String, String) {
    ("the one that had that name".to_owned(), now)
}

fn named_keys(rule: &Rule, schemas: &BTreeMap<String, Schema>) -> NamedKeys {
    let of_tree = rule.purge().and_then(|purge| purge.config.tree.clone());
    // A tree delete's choices reach past links, into any database.
    let reached = schemas.iter().filter(|(database, _)| of_tree.is_some() || **database == rule.database);
    let blocking = reached.flat_map(|(_, schema)| &schema.foreign_keys).filter(|key| key.on_delete.blocks());
    let words = |key: &ForeignKey| {
        let schema = key.child_root.as_ref().unwrap_or(&key.child_name).schema.as_deref().unwrap_or_default();
        let (columns, parent, action) = (key.columns.join(", "), key.parent_name.short(), key.on_delete.words());
        format!("in the schema {schema}, from ({columns}) to {parent} with {action}")
    };
    let keys = |name: &String| (name.clone(), blocking.clone().filter(|key| key.is_named(name)).map(words).collect());
    NamedKeys(of_tree.clone().unwrap_or_else(|| rule.options.choices()).named().map(keys).collect())
}

/// Whether `text` has a date such as `01/02/24`, which does not begin with a whole year.
fn has_date_in_doubt(text: &str) -> bool {
    let is_in_doubt = |run: &str| {
        let fields: Vec<&str> = run.split(['/', '-', '.']).filter(|field| !field.is_empty()).collect();
        matches!(fields[..], [first, _, _] if first.len() <= 2)
    };
    text.split(|character: char| !character.is_ascii_digit() && !"/-.".contains(character)).any(is_in_doubt)
}
