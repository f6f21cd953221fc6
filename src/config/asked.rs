//! What a one-off command asked for, with all that it takes to mean the same in another process.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Choices, Keyless, Purge, Safeguards, Setting};
use crate::error::Result;
use crate::pg::{Database, Identity, SqlContext, TableName};

/// What the command left unset must not be filled in by a worker's config.
const OFF: Safeguards = Safeguards { undo: Setting::Off, guard: Setting::Off };

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Asked {
    pub task: Task,
    pub sessions: Vec<Session>,
    /// What only the command's config gave its rule. A process whose config lacks one leaves the request alone.
    pub needs: BTreeSet<String>,
}

/// How the command read SQL in one database.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub database: String,
    pub context: SqlContext,
    pub identity: Identity,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// One run of a purge: of the config's, if it has no `rows`.
    Purge {
        rows: Option<Rows>,
        approved: bool,
    },
    Tree(Rows),
    /// Acts on the orphans of some links. More than these suggest that something else has gone wrong since.
    Fix {
        most_orphans: BTreeMap<String, i64>,
    },
    /// Its rows are among the request's findings.
    Restore,
}

/// Some rows of a table, and how to delete them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rows {
    pub table: TableName,
    condition: Option<String>,
    choices: Option<Choices>,
    batch_size: Option<i64>,
    interval: Option<Duration>,
    safeguards: Safeguards,
}

impl Session {
    /// For work with no SQL of the user's.
    pub async fn read(database: &Database) -> Result<Self> {
        let context = SqlContext::read(&database.begin().await?).await?;
        Ok(Self { database: database.name().to_owned(), context, identity: Identity::default() })
    }

    pub fn reads_like(&self, other: &Self) -> bool {
        self.identity == other.identity && self.context.differences(&other.context).is_empty()
    }
}

impl Rows {
    /// `table` is the one that the purge's name was found to mean, and `safeguards` are those in force.
    pub fn new(purge: &Purge, table: TableName, batch_size: i64, safeguards: Safeguards) -> Self {
        let Purge { condition, tree, interval, .. } = purge.clone();
        Self { table, condition, choices: tree, batch_size: Some(batch_size), interval, safeguards: safeguards.or(OFF) }
    }

    pub fn condition(&self) -> &str {
        self.condition.as_deref().unwrap_or_default()
    }

    /// What it has in `follow`, in `nullify` and in `--also`.
    pub fn named_keys(&self) -> Option<[BTreeSet<String>; 3]> {
        let Choices { follow, nullify, keyless, .. } = self.choices.as_ref()?;
        let also = keyless.iter().filter(|column| column.is_followed).map(Keyless::label);
        Some([follow.iter().cloned().collect(), nullify.iter().cloned().collect(), also.collect()])
    }

    pub fn undo(&self) -> Option<Duration> {
        self.safeguards.undo.value()
    }

    pub fn purge(&self, name: &str) -> Purge {
        let Self { table, condition, choices: tree, batch_size, interval, safeguards } = self.clone();
        let name = name.to_owned();
        Purge { name, table, condition, tree, batch_size, interval, safeguards, adhoc: true, ..Purge::default() }
    }
}

impl Asked {
    pub fn new(task: Task) -> Self {
        Self { task, sessions: Vec::new(), needs: BTreeSet::new() }
    }

    pub fn rows(&self) -> Option<&Rows> {
        match &self.task {
            Task::Purge { rows, .. } => rows.as_ref(),
            Task::Tree(rows) => Some(rows),
            Task::Fix { .. } | Task::Restore => None,
        }
    }

    pub fn context(&self, database: &str) -> Option<&SqlContext> {
        self.sessions.iter().find(|session| session.database == database).map(|session| &session.context)
    }
}
