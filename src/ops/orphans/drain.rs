//! Sees the jobs of `orphans --fix` through.

use std::sync::Arc;

use crate::engine::survey::Survey;
use crate::engine::workers::{self, Until};
use crate::engine::{Engine, Stage};
use crate::error::Result;
use crate::ops::foreground::{Progress, REPORT_EVERY};
use crate::plan::Rule;
use crate::store::{backlog, rules};

/// Runs the engine's links until none of `rules` has a job that is due, and returns the rows changed.
pub async fn drain_links(
    engine: &Arc<Engine>,
    survey: &Survey,
    rules: &[Arc<Rule>],
    expected_rows: i64,
    report: &mut impl FnMut(&Progress),
) -> Result<i64> {
    engine.serve(survey);
    let (before, _) = link_work(engine, rules).await?;
    let work = async {
        let mut rows = 0;
        loop {
            let outcome = workers::run(engine, &Stage::BOTH, Until::Idle, std::future::pending()).await;
            rows += outcome.rows;
            match (link_work(engine, rules).await?, outcome.errors.into_iter().next()) {
                ((_, false), _) => return Ok(rows),
                (_, Some(error)) => return Err(error),
                (_, None) => tokio::time::sleep(REPORT_EVERY).await,
            }
        }
    };
    let watch = async {
        loop {
            tokio::time::sleep(REPORT_EVERY).await;
            if let Ok((done, _)) = link_work(engine, rules).await {
                report(&Progress { done: done - before, total: expected_rows.max(done - before), note: None });
            }
        }
    };
    tokio::select! {
        rows = work => rows,
        never = watch => never,
    }
}

/// The rows that the links have ever changed, and whether one that is not paused has a job under way.
async fn link_work(engine: &Engine, rules: &[Arc<Rule>]) -> Result<(i64, bool)> {
    let (mut rows, mut busy) = (0, false);
    for database in engine.databases.iter() {
        let own = rules.iter().filter(|rule| rule.database == database.name());
        let (names, delays): (Vec<&str>, Vec<f64>) =
            own.map(|rule| (rule.name.as_str(), rule.delay().as_secs_f64())).unzip();
        if names.is_empty() {
            continue;
        }
        let tx = database.begin().await?;
        let registered = rules::all(&tx).await?;
        for work in
            backlog::work(&tx, &names, &delays, 0.0).await?.iter().filter(|work| names.contains(&work.name.as_str()))
        {
            rows += work.rows_done;
            busy |= work.crawling + work.deleting > 0
                && registered.iter().any(|rule| rule.name == work.name && rule.paused.is_empty());
        }
    }
    Ok((rows, busy))
}
