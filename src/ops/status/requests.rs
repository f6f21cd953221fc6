//! The requests that nothing will finish unless someone acts.

use std::collections::BTreeSet;

use super::{ProblemKind, Status};
use crate::engine::Engine;
use crate::engine::survey::{Site, Survey};
use crate::store::requests::Request;
use crate::text::shell_word;

pub async fn describe(engine: &Engine, survey: &Survey, status: &mut Status) {
    let mut seen = BTreeSet::new();
    for site in survey.installed() {
        let left_alone = site.requests.iter().filter(|request| request.paused || !request.is_attended);
        for request in left_alone.filter(|request| seen.insert(&request.id)) {
            if let Some((kind, message)) = problem(engine, survey, site, request).await {
                status.complain(kind, Some(site.database.name()), Some(&request.name), message);
            }
        }
    }
}

async fn problem(engine: &Engine, survey: &Survey, site: &Site, request: &Request) -> Option<(ProblemKind, String)> {
    let (name, word) = (&request.name, shell_word(&request.name));
    if request.is_stopped() {
        let is_restore = site.registered(name).is_some_and(|rule| rule.kind == "restore");
        let cause = match (&request.asked, &request.stuck) {
            (None, _) if is_restore || !request.changed_links.is_empty() => "it was cut off before the upgrade",
            (Some(_), Some(_)) if is_restore => "some rows cannot return",
            (Some(_), Some(_)) => "it has left rows, as `pgsweep history` shows",
            _ => return None,
        };
        let until_then = if is_restore { ". Its rows do not expire until then" } else { "" };
        let advice = format!("repeat its command, or run `pgsweep cancel {word}`{until_then}");
        return Some((ProblemKind::Blocked, format!("{name}: {cause}; {advice}")));
    }
    if let Err(error) = survey.require_config_of(request) {
        return Some((ProblemKind::Broken, error.to_string()));
    }
    let planned = survey.requests().find(|known| known.id == request.id)?;
    let error = engine.plan_request(survey, planned).await.rules.err()?;
    Some((ProblemKind::Broken, format!("{error}; `pgsweep cancel {word}` ends it")))
}
