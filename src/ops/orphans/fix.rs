//! `orphans --fix`: the missing keys become ordinary jobs.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::delayed::Delayed;
use super::search::Search;
use super::{LinkOrphans, Orphans};
use crate::config::{Asked, Setting, Task};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::ops::requests::wait::{Awaited, Seen};
use crate::ops::requests::{self, Ending, Look, Progress, Standing, Submission};
use crate::pg::Keys;
use crate::plan::Rule;
use crate::store::jobs;
use crate::store::requests::{self as stored, Jobs, Request};
use crate::store::sweeps::{self, KeyBuffer, Origin};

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

/// `None` if there is nothing to do.
pub async fn fix(
    engine: &Engine,
    found: &Orphans,
    force: bool,
    report: &mut impl FnMut(&Progress),
    stop: impl Future<Output = ()>,
) -> Result<Option<Seen>> {
    // All links, since these children may be parents too. No purges: nobody asked for those.
    let engine = Arc::new(engine.with_config(engine.config.without_purges()));
    let survey = engine.survey_upgraded().await?;
    let name = format!("fix:{}", found.selector.as_deref().unwrap_or("all"));
    let request = match survey.request(&name) {
        _ if found.orphans > 0 => submit(&survey, &name, found, force).await?,
        // It was cut off after its last row.
        Some(earlier) => requests::set_paused(&engine, earlier, false).await.map(|()| earlier.clone())?,
        None => return Ok(None),
    };
    let links = request.links.clone();
    let seen = Awaited::new(&engine, request, advance, links).see_through(report, stop).await?;
    match seen.ending {
        Ending::Done => Ok(Some(seen)),
        Ending::Interrupted => {
            Err(Error::failed(format!("interrupted and paused; `pgsweep resume {name}` lets it go on")))
        }
        Ending::Cancelled => Err(Error::failed("it was cancelled")),
        Ending::Blocked | Ending::Protected => Err(Error::failed(seen.notes.join("; "))),
    }
}

async fn submit(survey: &Survey, name: &str, found: &Orphans, force: bool) -> Result<Request> {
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
    let first =
        rules.first().ok_or_else(|| Error::failed("the links with orphans cannot be planned; run `pgsweep check`"))?;
    let mut most_orphans = BTreeMap::new();
    for link in found.links.iter().filter(|link| rules.iter().any(|rule| rule.name == link.name)) {
        *most_orphans.entry(link.name.clone()).or_default() += if force { link.children } else { link.children / 2 };
    }
    let words = format!("act on the orphans of {}", Vec::from_iter(most_orphans.keys().cloned()).join(", "));
    let others = survey.installed().map(|site| site.database.name().to_owned()).filter(|name| *name != first.database);
    let request = Request {
        databases: [first.database.clone()].into_iter().chain(others).collect(),
        links: survey.runnable().map(|link| link.name.clone()).collect(),
        estimated_rows: found.orphans,
        ..Request::new(name, Asked::new(Task::Fix { most_orphans }), Setting::Unset)
    };
    let tables = [(first.database.as_str(), &*first.table)].into();
    requests::submit(survey, Submission { request, words: ("fix", &words), tables, ..Submission::default() }).await
}

pub fn advance<'a>(engine: &'a Arc<Engine>, look: &'a Look) -> BoxFuture<'a, Result<Standing>> {
    Box::pin(async move {
        let (served, request) = (engine.served(), &look.request);
        if let (Some(Asked { task: Task::Fix { most_orphans }, .. }), [home]) =
            (&request.asked, look.unstarted.as_slice())
        {
            let fixer = Fixer { engine, survey: served.survey()?, request };
            for rule in served.rules.iter().filter(|rule| most_orphans.contains_key(&rule.name)) {
                if !fixer.submit(rule, most_orphans[&rule.name]).await? {
                    let note = format!("{} has far more orphans than when it was asked for; look again", rule.name);
                    return Ok(Standing::Finished(Ending::Blocked, vec![note]));
                }
            }
            engine.databases.get(home)?.retrying(|tx| async move { stored::start(&tx, request).await }).await?;
            return Ok(Standing::Moved);
        }
        // Jobs that wait for a `delay`, a pause or a person are their links' from then on.
        let is_due = |(database, jobs): &(String, Jobs)| {
            let is_ripe = |link: Arc<Rule>| jobs.age >= link.delay().as_secs_f64();
            !jobs.is_stuck && !jobs.paused && served.rule(database, &jobs.rule).is_ok_and(is_ripe)
        };
        Ok(if look.jobs.iter().any(is_due) { Standing::Working } else { Standing::Finished(Ending::Done, Vec::new()) })
    })
}

struct Fixer<'a> {
    engine: &'a Engine,
    survey: &'a Survey,
    request: &'a Request,
}

impl Fixer<'_> {
    /// Gives up, and returns `false`, once it has found more than `most` orphans.
    async fn submit(&self, rule: &Arc<Rule>, most: i64) -> Result<bool> {
        let mut search = Search::new(self.engine, rule).await?;
        Ok(self.submit_rest(rule, &mut search, most).await?
            && (!search.turn_to_moved_rows().await? || self.submit_rest(rule, &mut search, most).await?))
    }

    async fn submit_rest(&self, rule: &Arc<Rule>, search: &mut Search<'_>, most: i64) -> Result<bool> {
        let (mut buffer, mut orphans) = (KeyBuffer::new(rule.key.len()), 0);
        while let Some(found) = search.next().await? {
            orphans += found.orphans;
            if orphans > most {
                return Ok(false);
            }
            if let Some(keys) = buffer.push(found.missing) {
                self.create_job(rule, &keys).await?;
            }
        }
        let rest = buffer.take();
        if rest.count() > 0 {
            self.create_job(rule, &rest).await?;
        }
        Ok(true)
    }

    async fn create_job(&self, rule: &Arc<Rule>, missing: &Keys) -> Result<()> {
        let delayed = Delayed::read(self.engine, self.survey, rule).await?;
        let is_due = |key: &&[&str]| !delayed.as_ref().is_some_and(|delayed| delayed.holds(key));
        let keys = Keys::distinct(rule.key.len(), missing.rows().iter().filter(is_due));
        // If recent deletes cannot be told from old ones, they all wait.
        let age = if delayed.is_some() { rule.delay().as_secs_f64() } else { 0.0 };
        let origin = Origin { oldest_age: age, newest_age: age, ..self.request.origin() };
        let run = format!("orphans-{:016x}", fastrand::u64(..));
        let tx = self.engine.databases.get(&rule.database)?.begin().await?;
        sweeps::store_keyset(&tx, &run, &keys).await?;
        jobs::create_for_sweep(&tx, std::slice::from_ref(rule), &run, &origin).await?;
        tx.commit().await
    }
}
