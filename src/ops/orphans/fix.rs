//! `orphans --fix`: the missing keys become ordinary jobs.

use std::sync::Arc;

use super::delayed::Delayed;
use super::search::Search;
use super::{LinkOrphans, Orphans};
use crate::engine::Engine;
use crate::engine::runner::Outcome;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::ops::foreground::Progress;
use crate::pg::Keys;
use crate::plan::Rule;
use crate::store::sweeps::{self, KeyBuffer, Origin};
use crate::store::{history, jobs};

/// Why the counts look more like a wrong config than like orphans.
pub fn objection(link: &LinkOrphans) -> Option<String> {
    let why = match link {
        LinkOrphans { orphans: 0, .. } => return None,
        LinkOrphans { parent_empty: true, .. } => "the parent table is empty".to_owned(),
        LinkOrphans { orphans, children, .. } if orphans * 2 > *children => {
            format!("more than half of the children ({orphans} of {children}) look orphaned")
        }
        _ => return None,
    };
    Some(format!("{}: {why}. Is it the right database and column? Pass --force if so", link.name))
}

/// Returns what was changed, or `None` if it was stopped first.
pub async fn fix(
    engine: &Engine,
    found: &Orphans,
    report: &mut impl FnMut(&Progress),
    stop: impl Future<Output = ()>,
) -> Result<Option<Outcome>> {
    // All links, since these children may be parents too. No purges: nobody asked for those.
    let engine = Arc::new(engine.with_config(engine.config.without_purges()));
    let survey = engine.survey_upgraded().await?;
    let has_orphans = |rule: &&Arc<Rule>| {
        found.links.iter().any(|link| link.orphans > 0 && (&link.name, &link.database) == (&rule.name, &rule.database))
    };
    let rules: Vec<Arc<Rule>> = survey.plan.rules.iter().filter(has_orphans).cloned().collect();
    if let Some(rule) = rules.iter().find(|rule| !survey.is_installed(rule)) {
        return Err(Error::invalid(format!(
            "{} is not installed as the config defines it; run `pgsweep install` first",
            rule.name
        )));
    }
    let fixer = Fixer { engine: &engine, survey: &survey, request: history::new_id() };
    let work = async {
        for rule in &rules {
            fixer.submit(rule).await?;
        }
        super::drain::drain_links(&engine, &survey, &rules, found.links.iter().map(|link| link.orphans).sum(), report)
            .await
    };
    tokio::select! {
        rows = work => rows.map(Some),
        () = stop => Ok(None),
    }
}

struct Fixer<'a> {
    engine: &'a Engine,
    survey: &'a Survey,
    /// Its id in the history. A person has agreed to it, so no guard holds it.
    request: String,
}

impl Fixer<'_> {
    async fn submit(&self, rule: &Arc<Rule>) -> Result<()> {
        let mut search = Search::new(self.engine, rule).await?;
        self.submit_rest(rule, &mut search).await?;
        if search.turn_to_moved_rows().await? {
            self.submit_rest(rule, &mut search).await?;
        }
        Ok(())
    }

    async fn submit_rest(&self, rule: &Arc<Rule>, search: &mut Search<'_>) -> Result<()> {
        let mut buffer = KeyBuffer::new(rule.key.len());
        while let Some(found) = search.next().await? {
            if let Some(keys) = buffer.push(found.missing) {
                self.create_job(rule, &keys).await?;
            }
        }
        let rest = buffer.take();
        if rest.count() > 0 { self.create_job(rule, &rest).await } else { Ok(()) }
    }

    async fn create_job(&self, rule: &Arc<Rule>, missing: &Keys) -> Result<()> {
        let delayed = Delayed::read(self.engine, self.survey, rule).await?;
        let is_due = |key: &&[&str]| !delayed.as_ref().is_some_and(|delayed| delayed.holds(key));
        let keys = Keys::distinct(rule.key.len(), missing.rows().iter().filter(is_due));
        // If recent deletes cannot be told from old ones, they all wait.
        let age = if delayed.is_some() { rule.delay().as_secs_f64() } else { 0.0 };
        let origin = Origin {
            oldest_age: age,
            newest_age: age,
            request: Some(self.request.clone()),
            asked_by: Some(history::who()),
        };
        let run = format!("orphans-{:016x}", fastrand::u64(..));
        let tx = self.engine.databases.get(&rule.database)?.begin().await?;
        sweeps::store_keyset(&tx, &run, &keys).await?;
        jobs::create_for_sweep(&tx, std::slice::from_ref(rule), &run, &origin).await?;
        tx.commit().await
    }
}
