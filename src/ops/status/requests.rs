//! The requests that nothing will finish unless someone acts.

use std::collections::BTreeSet;

use super::{ProblemKind, Status};
use crate::config::Task;
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::store::requests::Request;

pub async fn describe(engine: &Engine, survey: &Survey, status: &mut Status) {
    let mut seen = BTreeSet::new();
    for site in survey.installed() {
        for request in site.requests.iter().filter(|request| !request.is_attended && seen.insert(&request.id)) {
            if let Some((kind, message)) = problem(engine, survey, request).await {
                status.complain(kind, Some(site.database.name()), Some(&request.name), message);
            }
        }
    }
}

async fn problem(engine: &Engine, survey: &Survey, request: &Request) -> Option<(ProblemKind, String)> {
    let (name, asked) = (&request.name, request.asked.as_ref()?);
    if request.paused {
        let advice = "repeat its command to see which, or cancel it. Its rows do not expire until then";
        let is_halted = request.stuck.is_some() && matches!(asked.task, Task::Restore);
        return is_halted.then(|| (ProblemKind::Blocked, format!("{name}: some rows cannot return; {advice}")));
    }
    let lacks = |what: String| (ProblemKind::Broken, format!("{name}: it needs {what}, which this config lacks"));
    if let Some(database) = survey.unknown_database(request) {
        return Some(lacks(format!("the database {database}")));
    }
    let is_installed = |link: &String| survey.installed().any(|site| site.registered(link).is_some());
    let is_missing = |link: &&String| is_installed(link) && survey.plan.rules.iter().all(|rule| rule.name != **link);
    if let Some(link) = request.links.iter().find(is_missing).filter(|_| survey.unreachable.is_empty()) {
        return Some(lacks(format!("the link {link}")));
    }
    let planned = survey.requests().find(|known| known.id == request.id)?;
    Some((ProblemKind::Broken, engine.plan_request(survey, planned).await.rules.err()?.to_string()))
}
