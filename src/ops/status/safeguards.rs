//! The part of `status` that is about guards and undo.

use super::{ProblemKind, Status};
use crate::engine::survey::{Site, Survey};
use crate::error::Result;
use crate::ops::approve::Held;
use crate::pg::Tx;
use crate::sql::keep;
use crate::store::allowances::{self, Awaiting};
use crate::store::kept;
use crate::text::shell_word;

pub struct Reading {
    awaiting: Vec<Awaiting>,
    kept_bytes: i64,
}

pub async fn read(tx: &Tx) -> Result<Reading> {
    Ok(Reading { awaiting: allowances::awaiting(tx).await?, kept_bytes: kept::bytes(tx).await? })
}

pub fn describe(survey: &Survey, site: &Site, reading: &Reading, status: &mut Status) {
    let database = site.database.name();
    status.kept_bytes.insert(database.to_owned(), reading.kept_bytes);
    for awaiting in &reading.awaiting {
        let held = Held::new(site, awaiting);
        let approve = match survey.request(&held.rule).is_some_and(|request| request.asked.is_none()) {
            true => "Its command with --yes lets it go on".to_owned(),
            false => format!("`pgsweep approve {}` lets it go on", shell_word(&held.rule)),
        };
        let message = format!("{}. {approve}; {}", held.summary(), way_back(survey, &held));
        status.complain(ProblemKind::Guard, Some(database), Some(&held.rule), message);
        if let Some(rule) = status.rules.iter_mut().find(|rule| rule.name == held.rule && rule.database == database) {
            rule.awaiting_approval = Some(held);
        }
    }
    let keepers = survey.plan.keepers.iter().filter(|keeper| keeper.database == database);
    for member in keepers.flat_map(|keeper| keep::triggered(&keeper.table)).filter(|member| !member.keeps_deletes) {
        let message =
            format!("the application's deletes from {} are not kept for `undo`; run `pgsweep install`", member.label());
        status.complain(ProblemKind::Trigger, Some(database), None, message);
    }
}

/// What to do if it is a mistake.
fn way_back(survey: &Survey, held: &Held) -> String {
    let rule = survey.plan.rules.iter().find(|rule| rule.name == held.rule);
    match rule.and_then(|rule| Some((rule, rule.parents().first()?))) {
        Some((rule, parent)) if rule.safeguards.undo.value().is_some() => {
            let minutes = (held.oldest_seconds / 60.0).ceil() + 1.0;
            format!("`pgsweep restore {} --since {minutes}m` puts the parents back", shell_word(&parent.table.label()))
        }
        Some((_, parent)) => format!("it ends by itself if the rows of {} are put back", parent.table.label()),
        None => format!(
            "if it is a mistake, correct the rule and install it, or run `pgsweep cancel {}`",
            shell_word(&held.rule)
        ),
    }
}
