//! `tighten`: a link gets a real key, and writes are never held up for a scan.

mod steps;

use std::time::Duration;

use serde::Serialize;
use steps::Steps;

use super::pair::pairs;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::ops::Script;
use crate::ops::orphans::{self, Orphans};
use crate::ops::requests::Progress;
use crate::pg::{Bounds, Sql};

/// Validation is one scan of the child, and cannot be split.
const VALIDATION: Bounds = Bounds { statement: Duration::from_secs(24 * 60 * 60), ..Bounds::USUAL };

/// What giving links their real keys takes.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tightening {
    /// The links' names.
    pub links: Vec<String>,
    /// The real keys to add or validate, as `name on table`. None if the links are tight already.
    pub keys: Vec<String>,
    /// The children that get their link's action first.
    pub orphans: i64,
    /// What the links do that the keys will not.
    pub warnings: Vec<String>,
    #[serde(skip)]
    work: Vec<Work>,
}

/// What tightening did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Tightened {
    /// The real keys that became valid, as `name on table`.
    pub keys: Vec<String>,
    /// The rows that were deleted or updated on the way.
    pub rows: i64,
    /// Orphans that are blocked, paused or within `delay`. Their keys stay `NOT VALID` until the next try.
    pub orphans: i64,
}

#[derive(Clone, Debug)]
struct Work {
    link: String,
    steps: Steps,
    found: Orphans,
}

pub async fn plan(engine: &Engine, selector: &str, mut report: impl FnMut(&Progress)) -> Result<Tightening> {
    let survey = engine.survey().await?;
    let mut plan = Tightening { links: vec![], keys: vec![], orphans: 0, warnings: vec![], work: vec![] };
    for pair in pairs(engine, &survey, selector).await? {
        let (steps, link) = (Steps::plan(&pair)?, pair.link.name);
        plan.links.push(link.clone());
        if steps.keys.is_empty() {
            continue;
        }
        let found = orphans::find(engine, Some(&link), &mut report).await?;
        if found.orphans > 0 && !survey.is_installed(&pair.rule) {
            return Err(Error::invalid(format!(
                "{link} has orphans to fix and is not installed; run `pgsweep install`"
            )));
        }
        if let Some(archive) = &pair.link.archive_to {
            plan.warnings.push(format!("{link}: the rows that a real key deletes do not go to {archive}"));
        }
        plan.keys.extend(steps.keys.clone());
        plan.orphans += found.orphans;
        plan.work.push(Work { link, steps, found });
    }
    Ok(plan)
}

impl Tightening {
    /// Fails if the counts suggest a wrong link rather than orphans.
    pub(crate) fn require_plausible(&self) -> Result<()> {
        self.work.iter().try_for_each(|work| work.found.require_plausible())
    }
}

pub async fn tighten(
    engine: &Engine,
    plan: &Tightening,
    force: bool,
    mut report: impl FnMut(&Progress),
    stop: impl Future<Output = ()>,
) -> Result<Tightened> {
    if !force {
        plan.require_plausible()?;
    }
    let work = async {
        let mut done = Tightened::default();
        for Work { link, steps, .. } in &plan.work {
            let database = engine.databases.get(&steps.add.database)?;
            steps.add.run(database).await.map_err(|error| error.context(link))?;
            // Orphans could appear until the key was there, so the plan's count is not the last word.
            let found = orphans::find(engine, Some(link), |_| {}).await?;
            let fixed = orphans::fix(engine, &found, force, &mut report, std::future::pending()).await?;
            done.rows += fixed.rows;
            done.orphans += fixed.remaining.orphans;
            if fixed.remaining.orphans == 0 {
                validate(engine, &steps.validate)
                    .await
                    .map_err(|error| error.context(format_args!("{link}: the key stays NOT VALID")))?;
                steps.attach.run(database).await.map_err(|error| error.context(link))?;
                done.keys.extend(steps.keys.clone());
            }
        }
        Ok(done)
    };
    tokio::select! {
        done = Box::pin(work) => done,
        () = stop => Err(Error::failed("interrupted; the same command goes on from here")),
    }
}

async fn validate(engine: &Engine, script: &Script) -> Result<()> {
    for statement in &script.statements {
        let run = engine.databases.get(&script.database)?.retrying_with(VALIDATION, |tx| async move {
            // Ends the scan if this process goes. Not every platform has the setting.
            let _ = tx.attempt(tx.run("SET LOCAL client_connection_check_interval = '1s'")).await?;
            tx.run(Sql::trusted(statement)).await
        });
        run.await?;
    }
    Ok(())
}

pub async fn scripts(engine: &Engine, selector: &str) -> Result<Vec<Script>> {
    let mut scripts = Vec::new();
    for pair in pairs(engine, &engine.survey().await?, selector).await? {
        let Steps { add: mut script, mut validate, attach, .. } = Steps::plan(&pair)?;
        if let Some(first) = validate.statements.first_mut() {
            first.insert_str(0, "-- Run `pgsweep orphans --fix` here. What follows needs a long statement_timeout.\n");
        }
        script.statements.extend(validate.statements.into_iter().chain(attach.statements));
        scripts.push(script);
    }
    Ok(scripts)
}
