//! `status`: gathers what waits, what was done and what is wrong, from every database.

mod gitlab;
mod holds;
mod purges;
mod report;
mod requests;
mod safeguards;
mod stalls;

use futures_util::future::{BoxFuture, join_all};
pub use report::{HoldStatus, Problem, ProblemKind, RuleStatus, Status, Unlinked};

use super::tables::TableChange;
use crate::engine::survey::{Site, Survey};
use crate::engine::upkeep::audit;
use crate::engine::{Brake, Engine, Stage};
use crate::error::Result;
use crate::job::tally::sum_tables;
use crate::pg::Bounds;
use crate::store::backlog::{self, Inbox, RuleWork, Unhanded};
use crate::store::gaps::{self, Gap};
use crate::store::partitions::{self, Missing};

struct Reading {
    inboxes: Vec<Inbox>,
    unhanded: Vec<Unhanded>,
    work: Vec<RuleWork>,
    gaps: Vec<Gap>,
    partitions: Vec<Missing>,
    brakes: Vec<Brake>,
    bytes: i64,
    purges: purges::Reading,
    safeguards: safeguards::Reading,
}

pub fn status(engine: &Engine) -> BoxFuture<'_, Result<Status>> {
    Box::pin(gather(engine))
}

async fn gather(engine: &Engine) -> Result<Status> {
    let survey = engine.survey_current().await?;
    if survey.sites.is_empty() {
        survey.require_reachable()?;
    }
    let mut status = Status::default();
    describe_setup(&survey, &mut status).await;
    requests::describe(engine, &survey, &mut status).await;
    let mut readings = Vec::new();
    for (site, reading) in
        survey.installed().zip(join_all(survey.installed().map(|site| read(engine, &survey, site))).await)
    {
        match reading.map_err(|error| site.database.blame(error)) {
            Ok(reading) => readings.push((site, reading)),
            Err(error) => {
                status.complain(ProblemKind::Unreachable, Some(site.database.name()), None, error.to_string())
            }
        }
    }
    readings.iter().for_each(|(site, reading)| describe_work(site, reading, &mut status));
    readings.iter().for_each(|(site, reading)| describe_partitions(site, reading, &mut status));
    readings.iter().for_each(|(site, reading)| describe_inboxes(&survey, site, reading, &mut status));
    readings.iter().for_each(|(_, reading)| describe_sweeps(engine, &survey, reading, &mut status));
    readings
        .iter()
        .for_each(|(site, reading)| purges::describe(engine, site.database.name(), &reading.purges, &mut status));
    readings.iter().for_each(|(site, reading)| safeguards::describe(&survey, site, &reading.safeguards, &mut status));
    for site in survey.sites.values() {
        holds::describe(&survey, site, &mut status).await;
    }
    purges::describe_followers(engine, &mut status);
    stalls::describe_all(engine, &mut status);
    for rule in &mut status.rules {
        let braked =
            status.brakes.iter().any(|brake| brake.database == rule.database && brake.holding && !brake.is_rate());
        let is_its_fault =
            |problem: &Problem| problem.kind == ProblemKind::Broken && problem.rule.as_ref() == Some(&rule.name);
        let is_broken = status.problems.iter().any(is_its_fault);
        rule.state = match rule.summary(delay(&survey, &rule.name), braked) {
            "working" if is_broken => "blocked".to_owned(),
            state => state.to_owned(),
        };
        rule.seconds_left = rule.seconds_left.filter(|_| !is_broken);
    }
    status.rules.sort_by(|left, right| (&left.name, &left.database).cmp(&(&right.name, &right.database)));
    status.healthy = status.problems.is_empty();
    Ok(status)
}

fn delay(survey: &Survey, rule: &str) -> f64 {
    survey.plan.rules.iter().find(|planned| planned.name == rule).map_or(0.0, |planned| planned.delay().as_secs_f64())
}

pub fn brake_problem(brake: &Brake) -> Problem {
    let message = format!("brake {} in database {}: {}", brake.name, brake.database, brake.message);
    Problem { kind: ProblemKind::Brake, database: Some(brake.database.clone()), rule: None, message }
}

async fn read(engine: &Engine, survey: &Survey, site: &Site) -> Result<Reading> {
    let (names, delays): (Vec<_>, Vec<_>) = survey
        .plan
        .rules
        .iter()
        .filter(|rule| rule.database == site.database.name())
        .map(|rule| (rule.name.as_str(), rule.delay().as_secs_f64()))
        .unzip();
    let brakes = engine.read_brakes(&site.database).await?;
    let tx = site.database.begin_with(Bounds { one_snapshot: true, ..Bounds::USUAL }).await?;
    Ok(Reading {
        inboxes: backlog::inboxes(&tx).await?.into_iter().chain(gitlab::inboxes(&tx, survey, site).await?).collect(),
        unhanded: backlog::unhanded(&tx).await?,
        work: backlog::work(&tx, &names, &delays, engine.config.settle.as_secs_f64()).await?,
        brakes,
        bytes: backlog::bytes(&tx).await?,
        gaps: gaps::open(&tx).await?,
        partitions: partitions::missing(&tx).await?,
        purges: purges::read(&tx).await?,
        safeguards: safeguards::read(&tx).await?,
    })
}

async fn describe_setup(survey: &Survey, status: &mut Status) {
    for (name, error) in &survey.unreachable {
        status.complain(ProblemKind::Unreachable, Some(name), None, error.to_string());
    }
    if let Err(error) = survey.require_paired() {
        status.complain(ProblemKind::Broken, None, None, error.to_string());
    }
    for (rule, message) in survey.complaints() {
        status.complain(ProblemKind::Broken, None, rule.as_deref(), message);
    }
    if survey.installed().next().is_none() && status.problems.is_empty() {
        status.complain(ProblemKind::Broken, None, None, "pgsweep is not installed here; run `pgsweep install`".into());
    }
    let audit = audit::audit(survey).await;
    for (kind, found) in [(ProblemKind::Trigger, audit.faults), (ProblemKind::Gap, audit.unrecorded)] {
        found.into_iter().for_each(|(database, message)| status.complain(kind, Some(&database), None, message));
    }
}

fn paused_stages(site: &Site, rule: &str) -> Vec<String> {
    match site.requests.iter().any(|request| request.name == rule && request.is_stopped()) {
        true => Stage::BOTH.map(|stage| stage.name().to_owned()).into(),
        false => site.registered(rule).map(|rule| rule.paused.clone()).unwrap_or_default(),
    }
}

fn describe_work(site: &Site, reading: &Reading, status: &mut Status) {
    let database = site.database.name();
    status.brakes.extend(reading.brakes.iter().cloned());
    status.problems.extend(reading.brakes.iter().filter(|brake| brake.holding && !brake.readable).map(brake_problem));
    status.staging_bytes.insert(database.to_owned(), reading.bytes);
    for work in &reading.work {
        for cause in &work.causes {
            let message = format!("{} is blocked: {cause}", work.name);
            status.complain(ProblemKind::Blocked, Some(database), Some(&work.name), message);
        }
        let kind = site.registered(&work.name).map_or("", |rule| &rule.kind);
        status.rules.push(RuleStatus {
            name: work.name.clone(),
            kind: kind.to_owned(),
            database: database.to_owned(),
            paused: paused_stages(site, &work.name),
            waits: report::Waits {
                crawl_due: work.crawl_due,
                crawl_served: work.crawl_served,
                delete_idle: work.delete_idle,
                interrupted_jobs: work.interrupted,
            },
            waiting_keys: work.keys,
            oldest_seconds: work.oldest_seconds,
            delayed_jobs: work.delayed,
            crawling_jobs: work.crawling,
            deleting_jobs: work.deleting,
            settling_jobs: work.settling,
            blocked_jobs: work.blocked,
            awaiting_jobs: work.awaiting,
            protected_jobs: work.protected,
            protections: work.protections.clone(),
            staged_batches: work.staged_batches,
            staged_rows: work.staged_rows,
            rows_done: work.rows_done,
            tables: TableChange::of_kind(kind, sum_tables(&work.tables.0)),
            jobs_done: work.jobs_done,
            causes: work.causes.clone(),
            ..RuleStatus::default()
        });
    }
    for Gap { reason, at, rules } in &reading.gaps {
        let (only, affected) = match rules.as_slice() {
            [only] => (Some(only.as_str()), only.clone()),
            several => (None, format!("{} links", several.len())),
        };
        let message = format!("known gap at {at:.0}: {reason}, so {affected} may have orphans; run `pgsweep orphans`");
        status.complain(ProblemKind::Gap, Some(database), only, message);
    }
}

fn describe_partitions(site: &Site, reading: &Reading, status: &mut Status) {
    for Missing { rule, name, table, .. } in reading.partitions.iter().filter(|partition| !partition.is_awaited) {
        let message = format!(
            "the rows of {name} are missing from {table}, since {rule} was stopped halfway through its drop; \
             `pgsweep run` puts it back once older transactions have ended"
        );
        status.complain(ProblemKind::Blocked, Some(site.database.name()), Some(rule), message);
    }
}

/// Keys that are still in the parent's database count towards each link that will get them.
fn describe_inboxes(survey: &Survey, site: &Site, reading: &Reading, status: &mut Status) {
    for inbox in &reading.inboxes {
        let links: Vec<_> = site.rules.iter().filter(|rule| rule.source.as_ref() == Some(&inbox.source)).collect();
        if links.is_empty() {
            status.unlinked.push(Unlinked {
                database: site.database.name().to_owned(),
                table: inbox.source.clone(),
                keys: inbox.keys,
            });
        }
        for (link, shard) in links.iter().flat_map(|link| link.shards.iter().map(move |shard| (link, shard))) {
            let rule = link_status(status, &link.name, shard);
            rule.add_waiting(inbox.keys, inbox.oldest_seconds);
            rule.waits.crawl_has_been_due(inbox.oldest_seconds - delay(survey, &link.name));
            rule.estimated |= inbox.estimated;
        }
    }
}

/// A sweep that is settling for a link counts as one of its jobs, since it stands in for one.
fn describe_sweeps(engine: &Engine, survey: &Survey, reading: &Reading, status: &mut Status) {
    for sweeps in &reading.unhanded {
        let rule = link_status(status, &sweeps.rule, &sweeps.shard);
        if let Some(age) = sweeps.oldest_seconds {
            rule.add_waiting(sweeps.keys, age);
            rule.waits.crawl_has_been_due(age - delay(survey, &sweeps.rule));
        }
        if let Some(age) = sweeps.settling_seconds {
            rule.settling_jobs += sweeps.settling;
            rule.waits.crawl_has_been_due(age - engine.config.settle.as_secs_f64());
        }
    }
}

/// There is no entry yet for a child whose database is down.
fn link_status<'a>(status: &'a mut Status, name: &str, database: &str) -> &'a mut RuleStatus {
    let index =
        status.rules.iter().position(|rule| rule.name == name && rule.database == database).unwrap_or_else(|| {
            status.rules.push(RuleStatus {
                name: name.into(),
                kind: "link".into(),
                database: database.into(),
                ..RuleStatus::default()
            });
            status.rules.len() - 1
        });
    &mut status.rules[index]
}
