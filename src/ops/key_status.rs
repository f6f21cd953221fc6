//! `status --key`: where the cleanup after one parent stands.

mod search;

use std::time::Duration;

use search::Search;
use serde::Serialize;

use crate::config::suggestion;
use crate::engine::survey::Survey;
use crate::engine::{Engine, keys};
use crate::error::{Error, Fault, Result};
use crate::pg::keys::{quote, unquote};
use crate::pg::{Bounds, Keys, TableName, Tx, catalog, with_keys};
use crate::plan::{Parent, Rule};
use crate::sql::{crawl, probe};

const MOST_CHILDREN: i64 = 100_000;
const COUNT_BOUND: Duration = Duration::from_secs(2);

/// One parent key, as each of its links sees it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KeyStatus {
    /// Whether no link is blocked on it or has orphans of it.
    pub healthy: bool,
    /// One entry per link and shard.
    pub links: Vec<KeyLink>,
}

/// One parent key under one link in one database.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KeyLink {
    /// The link's name.
    pub rule: String,
    /// Where the children are.
    pub database: String,
    /// Whether some shard of the parent has the key now.
    pub parent_exists: bool,
    /// `queued`, `delayed`, its job's `crawling`, `deleting`, `settling` or `blocked`, or `not_pending`.
    pub state: String,
    /// Why its job is blocked. The rows that resist may be another key's.
    pub cause: Option<String>,
    /// The link's stages that are paused.
    pub paused: Vec<String>,
    /// The rows that the link would change, or `None` if counting them takes too long.
    pub children: Option<i64>,
    /// Whether the count stopped at its bound.
    pub more_children: bool,
    /// The parent is gone, children remain, and no work is pending for them.
    pub orphaned: bool,
}

pub async fn key_status(engine: &Engine, table: &str, key: &str) -> Result<KeyStatus> {
    let name = TableName::parse(table).map_err(Error::invalid)?;
    let survey = engine.survey_current().await?;
    survey.require_reachable()?;
    survey.require_paired()?;
    let (mut links, mut misfit, mut search) = (Vec::new(), None, Search::default());
    for rule in &survey.plan.rules {
        let Some(parent) = rule.parents().iter().find(|parent| name.may_mean(&parent.table.full_name())) else {
            continue;
        };
        // Links may refer to different keys of one parent, and the value need fit only some.
        let typed = read_key(&engine.databases.get(&parent.database)?.begin().await?, parent, key).await?;
        match typed {
            Ok(key) => links.push(follow(engine, &survey, rule, &key, &mut search).await?),
            Err(cause) => misfit = Some(cause),
        }
    }
    if links.is_empty() {
        return Err(Error::invalid(misfit.unwrap_or_else(|| no_such_parent(&survey, table))));
    }
    Ok(KeyStatus { healthy: links.iter().all(|link| !link.orphaned && link.cause.is_none()), links })
}

fn no_such_parent(survey: &Survey, table: &str) -> String {
    let parents = survey.plan.rules.iter().flat_map(|rule| rule.parents());
    let labels: Vec<String> = parents.map(|parent| parent.table.label()).collect();
    format!(
        "no working link in the config has the parent {table}{}",
        suggestion(table, labels.iter().map(String::as_str))
    )
}

/// The key as the parent's types print it, or why it is not one of this parent's.
async fn read_key(tx: &Tx, parent: &Parent, text: &str) -> Result<Result<Keys, String>> {
    let width = parent.key.len();
    let cells: Vec<String> = match width {
        1 => vec![quote(text)],
        // Inside quotes, `""` is a quote, as in SQL and CSV.
        _ => Keys(vec![format!("{{{text}}}")])
            .rows()
            .iter()
            .flatten()
            .map(|cell| quote(&unquote(cell).replace("\"\"", "\"")))
            .collect(),
    };
    let key = format!("the key of {} is ({})", parent.table.label(), parent.columns().join(", "));
    if cells.len() != width {
        return Ok(Err(format!("{key}; give {width} values, with commas between them")));
    }
    match tx.value(probe::printed(&parent.key), &with_keys(&[], &Keys::from_rows(width, [cells]).literals())).await {
        Ok(printed) => Ok(Ok(Keys(printed))),
        Err(error) if error.is(Fault::Data) => Ok(Err(format!("{key}: {error}"))),
        Err(error) => Err(error),
    }
}

/// The order of the three questions keeps work that ends meanwhile from looking like orphans.
async fn follow(engine: &Engine, survey: &Survey, rule: &Rule, key: &Keys, search: &mut Search) -> Result<KeyLink> {
    let database = engine.database_of(rule)?;
    let parent_exists = !engine.present(&database.begin().await?, rule, key).await?.is_empty();
    let pending = search.find(engine, survey, rule, key).await?;
    let children =
        count(&database.begin_with(Bounds { statement: COUNT_BOUND, ..Bounds::USUAL }).await?, rule, key).await?;
    let registered = survey.sites.get(&rule.database).and_then(|site| site.registered(&rule.name));
    Ok(KeyLink {
        rule: rule.name.clone(),
        database: rule.database.clone(),
        parent_exists,
        orphaned: !parent_exists && pending.is_none() && children > Some(0),
        state: pending.as_ref().map_or("not_pending", |pending| &pending.state).to_owned(),
        cause: pending.and_then(|pending| pending.cause),
        paused: registered.map(|registered| registered.paused.clone()).unwrap_or_default(),
        children: children.map(|rows| rows.min(MOST_CHILDREN)),
        more_children: children > Some(MOST_CHILDREN),
    })
}

async fn count(tx: &Tx, rule: &Rule, key: &Keys) -> Result<Option<i64>> {
    let key = keys::fitting(tx, &rule.key, key).await?.keys.literals();
    let mut rows = 0;
    for portion in catalog::portions(tx, &rule.table).await? {
        let params = with_keys(&[], &key);
        match portion.read(tx, tx.value::<i64>(crawl::count(rule, &portion, MOST_CHILDREN + 1), &params)).await {
            Ok(found) => rows += found,
            Err(error) if error.is(Fault::TooSlow) || error.is(Fault::Locked) => return Ok(None),
            Err(error) => return Err(error),
        }
    }
    Ok(Some(rows))
}
