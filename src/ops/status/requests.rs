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
        for request in site.requests.iter().filter(|request| !request.is_attended && seen.insert(&request.id)) {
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
        let cause =
            if request.asked.is_some() { "some rows cannot return" } else { "it was cut off before the upgrade" };
        let advice = format!("repeat its command, or run `pgsweep cancel {word}`. Its rows do not expire until then");
        return (is_restore && request.stuck.is_some())
            .then(|| (ProblemKind::Blocked, format!("{name}: {cause}; {advice}")));
    }
    if let Err(error) = survey.require_config_of(request) {
        return Some((ProblemKind::Broken, error.to_string()));
    }
    let planned = survey.requests().find(|known| known.id == request.id)?;
    let error = engine.plan_request(survey, planned).await.rules.err()?;
    Some((ProblemKind::Broken, format!("{error}; `pgsweep cancel {word}` ends it")))
}
