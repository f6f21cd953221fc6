//! `init`: a first config, from a live schema.

mod guess;
mod polymorphic;
mod purges;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::below::KeysBelow;
use super::entry::{BareNames, Entry, clause};
use crate::config::{Config, table_matches};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::ops::check;
use crate::pg::catalog::{self, Column, ForeignKey, Kind, Table};
use crate::pg::{Bounds, TableName};
use crate::plan::Finding;

/// A config that was written from a schema.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Starter {
    /// The file's text. It holds no connection string.
    #[serde(skip)]
    pub yaml: String,
    /// The links that are in force.
    pub links: Vec<String>,
    /// The links that stand for real keys, and are commented out.
    pub commented: Vec<String>,
    /// The links that were guessed from columns' names and types in the data, and are commented out.
    pub suggested: Vec<String>,
    /// The purges that are proposed for large tables with a time column, and are commented out.
    pub purges: Vec<String>,
    /// What `check` will object to although no link is at fault, such as a missing privilege.
    pub errors: Vec<Finding>,
}

struct Listed {
    entry: Entry,
    notes: Vec<String>,
    active: bool,
    /// The entry's child and its partitions.
    relations: Vec<i64>,
}

impl Listed {
    fn guessed(entry: Entry, notes: Vec<String>, child: &Table) -> Self {
        Self { entry, notes, active: false, relations: child.relations() }
    }

    fn keys_below(&self, keys: &[ForeignKey]) -> KeysBelow {
        KeysBelow::of(&self.entry, self.relations.clone(), keys)
    }
}

#[derive(Default)]
struct Guesses {
    links: Vec<Listed>,
    /// The columns with no likely parent, each with any hint.
    unmatched: Vec<String>,
}

type Tables = BTreeMap<TableName, Arc<Table>>;

pub async fn init(engine: &Engine, split: &[String]) -> Result<Starter> {
    let [database] = engine.databases.iter().collect::<Vec<_>>()[..] else {
        return Err(Error::invalid("`init` reads one database, and this config has several"));
    };
    let tx = database.begin_with(Bounds { statement: std::time::Duration::from_secs(120), ..Bounds::USUAL }).await?;
    let tables = catalog::tables(&tx, &catalog::table_names(&tx).await?).await?;
    let (keys, names) = (catalog::foreign_keys(&tx).await?, BareNames::read(&tx).await?);
    tx.rollback();

    let purges = purges::propose(database, &tables, &keys, &names).await?;
    let mut guesses = Guesses::default();
    // The keys to list as links, and those that stay real and so can block a link.
    let (mut linkable, staying): (Vec<_>, Vec<_>) = if split.is_empty() {
        guesses = guess::guess(database, &tables, &keys, &names).await;
        (keys.clone(), keys)
    } else {
        let moving = moving(&tables, split)?;
        keys.into_iter().partition(|key| moving.contains(&key.child) != moving.contains(&key.parent))
    };
    // A link matches by equality.
    linkable.retain(|key| !key.period);
    let mut real = list(&linkable, &tables, &names, !split.is_empty());

    // A real key can be one that no link can stand for, such as SET NULL on a NOT NULL column.
    for finding in errors(engine, &text::config(split, &real, &guesses, &staying)).await? {
        for listed in real.iter_mut().filter(|listed| finding.rule == Some(listed.entry.name())) {
            listed.active = false;
            listed.notes.push(format!("Cannot run yet: {}", finding.message));
        }
    }
    let yaml = text::config(split, &real, &guesses, &staying) + &text::purges(&purges);
    let names = |all: &[Listed], active| {
        all.iter().filter(|listed| listed.active == active).map(|listed| listed.entry.name()).collect()
    };
    Ok(Starter {
        links: names(&real, true),
        commented: names(&real, false),
        suggested: names(&guesses.links, false),
        purges: purges.into_iter().map(|purge| purge.name).collect(),
        errors: errors(engine, &yaml).await?,
        yaml,
    })
}

async fn errors(engine: &Engine, yaml: &str) -> Result<Vec<Finding>> {
    let survey = engine.with_config(Config::from_yaml(yaml)?).survey().await?;
    survey.require_reachable()?;
    Ok(check::findings(&survey).into_iter().filter(Finding::is_error).collect())
}

/// The relations that the patterns send to the other database. A partition goes with its table.
fn moving(tables: &Tables, patterns: &[String]) -> Result<BTreeSet<i64>> {
    let mut moving = BTreeSet::new();
    for pattern in patterns {
        TableName::parse(pattern).map_err(|cause| Error::invalid(format!("--split: {cause}")))?;
        let mut matched = tables.iter().filter(|(name, _)| table_matches(pattern, name)).peekable();
        if matched.peek().is_none() {
            return Err(Error::invalid(format!(
                "--split: no table matches {pattern}; `*` and `?` are wildcards, and a partition goes with its table"
            )));
        }
        for (_, table) in matched {
            let goes = |oid: &i64| table.kind == Kind::Partitioned || *oid == table.oid;
            moving.extend(table.members.iter().map(|member| member.oid).filter(goes));
        }
    }
    Ok(moving)
}

/// Keys that would give links of the same name share an entry.
fn list(keys: &[ForeignKey], tables: &Tables, names: &BareNames, activate: bool) -> Vec<Listed> {
    let mut all = BTreeMap::<String, Listed>::new();
    for key in keys {
        let entry = Entry::of(key, tables.get(&key.parent_name).map(Arc::as_ref), names);
        let mut note = format!("Real key {}, {}.", key.name, clause(key));
        if entry.action.is_none() {
            note += " No link equals it: choose async_delete or async_nullify.";
        }
        if !key.on_update.blocks() {
            note += &format!(" A link has no ON UPDATE {}.", key.on_update.words());
        }
        let (action, references) = (entry.action.clone(), entry.references.clone());
        let relations = key.child_leaves.clone();
        let listed =
            all.entry(entry.name()).or_insert(Listed { entry, notes: Vec::new(), active: activate, relations });
        if (&listed.entry.action, &listed.entry.references) != (&action, &references) {
            note += " It differs from the key above, so choose between them.";
            listed.entry.action = None;
        }
        listed.active &= listed.entry.action.is_some();
        listed.notes.push(note);
    }
    all.into_values().collect()
}

/// The first table of one of these names whose primary key is one column, which `fits`.
fn first_parent<'t>(
    tables: &'t Tables,
    child: &Table,
    names: &[String],
    fits: impl Fn(&Column) -> bool,
) -> Option<&'t Table> {
    let has_key =
        |parent: &&Table| matches!(parent.primary_key(), Some([key]) if parent.column(key).is_some_and(&fits));
    names.iter().find_map(|name| tables_named(tables, child, name).find(has_key))
}

/// In the child's schema, and then in `public`.
fn tables_named<'t>(tables: &'t Tables, child: &Table, name: &str) -> impl Iterator<Item = &'t Table> + use<'t> {
    let find = |schema: &str| tables.get(&TableName { schema: Some(schema.to_owned()), name: name.to_owned() });
    [find(&child.schema), find("public")].into_iter().flatten().map(AsRef::as_ref)
}
