//! The keys and columns that a preview has shown. A migration may drop or replace them while the delete runs.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::gaps::{Gap, GapKind};
use crate::config::{Asked, Session};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::pg::catalog::{self, ExpectedKey, Kind};
use crate::pg::inventory;
use crate::plan::{Cascade, Level, Rule};

pub type ShownKeys = BTreeSet<RealKey>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RealKey {
    /// The store goes by this field's name when a config calls the database otherwise.
    database: String,
    key: ExpectedKey,
}

pub fn add_real_keys(keys: &mut ShownKeys, reach: &Cascade) {
    for edge in reach.edges.iter().filter(|edge| edge.declared.is_some()) {
        let Level { database, table, .. } = &reach.levels[edge.child];
        let key = ExpectedKey {
            name: edge.name.clone(),
            members: if table.kind == Kind::Partitioned { table.relations() } else { vec![table.oid] },
            child_name: table.full_name(),
            columns: edge.columns.clone(),
            validated: edge.is_validated,
        };
        keys.insert(RealKey { database: database.clone(), key });
    }
}

/// Fails if the roots' table has lost its name since the preview.
pub async fn require_same_table(engine: &Engine, rule: &Rule) -> Result<()> {
    if inventory::oid_of(&engine.databases.get(&rule.database)?.begin().await?, &rule.table.sql()).await?
        == Some(rule.table.oid)
    {
        return Ok(());
    }
    Err(Error::invalid(format!("{} is no longer the table that was shown; run the command again", rule.table.label())))
}

/// For those that PostgreSQL enforces no longer.
pub async fn lost_keys(engine: &Engine, keys: &ShownKeys) -> Result<Vec<Gap>> {
    let mut gaps = Vec::new();
    for database in BTreeSet::from_iter(keys.iter().map(|shown| &shown.database)) {
        let keys: &Vec<_> = &keys.iter().filter(|shown| shown.database == *database).map(|shown| &shown.key).collect();
        for (key, column) in catalog::lost_keys(&engine.databases.get(database)?.begin().await?, keys).await? {
            let message = format!("{column} lost its key {key} meanwhile, so it may hold a deleted key");
            gaps.push(Gap::new(GapKind::Unsearched, key, message));
        }
    }
    Ok(gaps)
}

/// So that the request stops if another column takes the name of one in `--also`, or of the one that it refers to.
pub async fn tie_to_followed_columns(engine: &Engine, reach: &Cascade, asked: &mut Asked) -> Result<()> {
    let edges = (0..reach.levels.len()).flat_map(|level| reach.edges_of(level).map(move |edge| (level, edge)));
    let followed = edges.filter(|(_, edge)| edge.keyless && edge.deletes());
    let ends: Vec<_> = followed.flat_map(|(level, it)| [(level, &it.references), (it.child, &it.columns)]).collect();
    for (level, columns) in ends {
        let Level { database: name, table, .. } = &reach.levels[level];
        let database = engine.databases.get(name)?;
        if asked.context(name).is_none() {
            asked.sessions.push(Session::read(database).await?);
        }
        for session in asked.sessions.iter_mut().filter(|session| session.database == *name) {
            columns.iter().for_each(|column| session.context.tie_to_column(database, table, column));
        }
    }
    Ok(())
}
