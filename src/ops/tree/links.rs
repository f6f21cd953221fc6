//! Waits for the links below a tree, doing their work meanwhile.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::engine::survey::Survey;
use crate::engine::workers::{self, Until};
use crate::engine::{Engine, Stage};
use crate::error::Result;
use crate::ops::status::{self, RuleStatus};

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A link that stays blocked for this long is given up on.
const BLOCKED_PATIENCE: Duration = Duration::from_secs(3);

pub async fn statuses(engine: &Engine, links: &[&str]) -> Result<Vec<RuleStatus>> {
    if links.is_empty() {
        return Ok(Vec::new());
    }
    Ok(status::status(engine).await?.rules.into_iter().filter(|rule| links.contains(&rule.name.as_str())).collect())
}

/// Returns when the keys that were pending at the start are done, or with the causes that block them.
/// The application may go on deleting, so it does not wait for newer ones.
pub async fn drain(
    engine: &Arc<Engine>,
    survey: &Survey,
    links: &[&str],
    report: &mut impl FnMut(Option<String>),
) -> Result<Vec<String>> {
    engine.serve_only(survey, links);
    let (started, mut blocked_since) = (Instant::now(), None);
    let work = async {
        loop {
            if let Some(error) =
                workers::run(engine, &Stage::BOTH, Until::Idle, std::future::pending()).await.errors.pop()
            {
                return Err(error);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    let watch = async {
        loop {
            let (asked_at, mut behind) = (started.elapsed().as_secs_f64(), statuses(engine, links).await?);
            behind.retain(|link| link.oldest_seconds.is_some_and(|age| age >= asked_at));
            let only_blocked =
                behind.iter().all(|link| link.state == "blocked" && link.crawling_jobs + link.deleting_jobs == 0);
            blocked_since = blocked_since.or(Some(Instant::now())).filter(|_| only_blocked);
            match behind.first() {
                Some(link) if blocked_since.is_none_or(|since| since.elapsed() < BLOCKED_PATIENCE) => {
                    report(Some(format!("link {} is {}", link.name, link.state)));
                }
                _ => return Ok(behind.into_iter().flat_map(|link| link.causes).collect()),
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    tokio::select! {
        failed = work => failed,
        causes = watch => causes,
    }
}
