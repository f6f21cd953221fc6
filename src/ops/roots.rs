//! The rows that a purge or a tree delete begins with: lists them in bounded pieces, freezes their keys, and starts its job.

use std::sync::Arc;

use crate::engine::cascade::{Listing, Row};
use crate::engine::scan::Rows;
use crate::engine::survey::Survey;
use crate::engine::{Engine, Pacer};
use crate::error::Result;
use crate::pg::{Database, Keys, Sql, Tx, with_keys};
use crate::plan::Rule;
use crate::sql::cascade as statements;
use crate::store::requests::{self, Request};
use crate::store::sweeps::{self, KeyBuffer};
use crate::store::{jobs, roots, runs};

pub enum RootRows {
    /// The keysets of a run that is being resumed.
    Frozen(Vec<String>),
    Matching(Rows),
}

impl RootRows {
    /// Those of the `frozen` keysets, or else those that meet the condition.
    pub async fn find(pacer: &Pacer, rule: &Rule, frozen: Option<Vec<String>>, outputs: &[Sql]) -> Result<Self> {
        match frozen {
            Some(keysets) => Ok(Self::Frozen(keysets)),
            None => Rows::find(pacer, rule.chooser(), outputs).await.map(Self::Matching),
        }
    }

    pub async fn next(&mut self, pacer: &Pacer, rule: &Rule, outputs: &[Sql]) -> Result<Option<Vec<Row>>> {
        let run = match self {
            Self::Matching(rows) => return rows.next(outputs).await,
            Self::Frozen(runs) => runs.pop(),
        };
        let Some(run) = run else { return Ok(None) };
        let tx = pacer.database().begin().await?;
        let Some(keys) = sweeps::keyset(&tx, &run).await? else { return Ok(Some(Vec::new())) };
        let statement = statements::rows_by_index(rule, i64::MAX, outputs);
        Ok(Some(Listing::read(&tx, statement, &with_keys(&[], &keys.literals())).await?.rows))
    }
}

/// The keysets that an earlier attempt has yet to finish, which may be none. `None` unless it has chosen its rows.
pub async fn frozen_earlier(engine: &Engine, survey: &Survey, rule: &Rule) -> Result<Option<Vec<String>>> {
    if !survey.is_installed(rule) {
        return Ok(None);
    }
    keysets_left(engine.databases.get(&rule.database)?, rule).await
}

async fn keysets_left(database: &Database, rule: &Rule) -> Result<Option<Vec<String>>> {
    if !rule.chooses_once() {
        return Ok(None);
    }
    let tx = &database.begin().await?;
    let keysets = roots::remaining(tx, rule).await?;
    let has_chosen = !keysets.is_empty() || requests::own_outcome(tx, &rule.name).await?.is_some();
    Ok(has_chosen.then_some(keysets))
}

/// Makes the request's job in the rule's database, or takes up the one that is there, and runs `then` in the same
/// transaction. Returns `false` if another process has been quicker.
pub async fn start<F: Future<Output = Result<()>>>(
    engine: &Engine,
    request: &Request,
    rule: &Rule,
    then: impl Fn(Arc<Tx>) -> F,
) -> Result<bool> {
    let database = engine.database_of(rule)?;
    let resumes = keysets_left(&database, rule).await?.is_some();
    // The job is made only once every key is stored, so a kill leaves either all of them or no run.
    let first = if rule.is_frozen() && !resumes { Some(freeze(&engine.pacer(&database), rule).await?) } else { None };
    let (first, then) = (first.as_deref(), &then);
    let start = |tx: Arc<Tx>| async move {
        if !requests::start(&tx, request).await? {
            return Ok(false);
        }
        if resumes {
            jobs::retry(&tx, std::slice::from_ref(&rule.name)).await?;
        } else if !runs::start(&tx, rule, request.first_job(first)).await? {
            jobs::ask_again(&tx, &rule.name).await?;
        }
        then(tx).await.map(|()| true)
    };
    database.retrying(start).await
}

/// Returns the first of the keysets.
async fn freeze(pacer: &Pacer, rule: &Rule) -> Result<String> {
    let database = pacer.database();
    let outputs: Vec<Sql> = rule.key.iter().map(|column| column.sql()).collect();
    let mut buffer = KeyBuffer::new(outputs.len());
    let mut head = None::<String>;
    // First the whole table, and then the rows that moved while it was read.
    let mut reading = Some(Rows::find(pacer, rule.chooser(), &outputs).await?);
    while let Some(mut rows) = reading {
        while let Some(found) = rows.next(&outputs).await? {
            if let Some(keys) = buffer.push(Keys::from_rows(outputs.len(), found.iter().map(|row| &*row.cells))) {
                let tx = database.begin().await?;
                head = Some(roots::freeze(&tx, rule, &keys, head.as_deref()).await?);
                tx.commit().await?;
            }
        }
        reading = rows.moved().await?;
    }
    let tx = database.begin().await?;
    rule.verify_names(&tx).await?;
    let first = roots::freeze(&tx, rule, &buffer.take(), head.as_deref()).await?;
    tx.commit().await.map(|()| first)
}
