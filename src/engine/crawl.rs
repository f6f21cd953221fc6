//! Stage 1: moves each due job on by one bounded step.

use std::time::{Duration, Instant};

use super::verdict::{self, History, Verdict};
use super::{Engine, Round, Stage, keys, partitions, scan, vacuum, writers};
use crate::error::Result;
use crate::pg::{Bounds, Database, Fault, Keys, Tx};
use crate::plan::Rule;
use crate::store::jobs::{self, Due, Job, State};
use crate::store::progress::{Manner, Obstacle, Pass, Progress, add_tables};
use crate::store::{batches, gaps, pools, roots, runs, sweeps};

/// How often a settling job looks whether the writers it waits for have ended.
const WRITER_POLL: Duration = Duration::from_millis(500);

pub async fn run_once(engine: &Engine, database: &Database, round: &mut Round) -> Result<()> {
    let (mut rules, settle) = (engine.rules_in(database), engine.config.settle);
    if rules.is_empty() || !jobs::any_may_be_due(&database.session(Bounds::USUAL.statement).await?, settle).await? {
        return Ok(());
    }
    let tx = database.begin().await?;
    let due = jobs::due(&tx, &rules, settle).await?;
    tx.rollback().await?;
    rules.retain(|rule| due.iter().any(|due| due.rule == rule.name));
    if !rules.is_empty() {
        engine.release(database, &mut rules, round).await?;
    }
    let mut any_finished = false;
    for due in &due {
        let Some(rule) = rules.iter().find(|rule| rule.name == due.rule) else { continue };
        let step = step(engine, database, rule, due).await.map_err(|error| error.context(&rule.name));
        match round.absorb(step) {
            Some(Step::Taken) => round.waiting = true,
            Some(Step::Moved) => round.worked = true,
            Some(Step::Finished) => (round.worked, any_finished) = (true, true),
            Some(Step::Waits) | None => {}
        }
    }
    if any_finished {
        let tx = database.begin().await?;
        sweeps::drop_unused_keysets(&tx).await?;
        tx.commit().await?;
    }
    Ok(())
}

enum Step {
    /// Another worker has the job.
    Taken,
    Waits,
    Moved,
    Finished,
}

async fn step(engine: &Engine, database: &Database, rule: &Rule, due: &Due) -> Result<Step> {
    // A step that is lost in a crash is simply taken again.
    let mut tx = database.begin_with(Bounds { durable: false, ..Bounds::USUAL }).await?;
    tx.allow(scan::LONGEST);
    // Before the claim: a process that froze while reading this much must hold no lock.
    let keys = match &due.keyset {
        Some(run) if due.state != "deleting" => sweeps::keyset(&tx, run).await?,
        _ => None,
    };
    let Some(mut job) = jobs::claim(&tx, due, rule).await? else { return tx.rollback().await.map(|()| Step::Taken) };
    let open = collect(&tx, &mut job).await?;
    let rule = &*rule.as_of(job.newest);
    let step = if job.fingerprint != rule.fingerprint {
        batches::discard(&tx, job.id).await?;
        pools::dissolve(&tx, job.id, false).await?;
        let (fingerprint, progress) = (rule.fingerprint.clone(), Progress::default());
        job = Job { fingerprint, progress, pass_started_at: None, settle_from: None, ..job };
        job.set_obstacle(None);
        job.wait(State::Crawling, Duration::ZERO);
        Step::Moved
    } else {
        advance(engine, &tx, rule, &mut job, &keys.unwrap_or_default(), open).await?
    };
    let finished = matches!(step, Step::Finished);
    let wants_vacuum = finished && vacuum::review(&tx, rule, &mut job).await?;
    jobs::save(&tx, &job).await?;
    if finished {
        let applied_until = rule.purge().map(|_| rule.age().map_or(job.newest, |age| age.cutoff(job.newest)));
        runs::end(&tx, &[job.id], "done", applied_until).await?;
    }
    if job.state != State::Crawling && job.rows_done > 0 {
        // Flushing this flushes the batches' commits too, before anyone is told that they are done.
        tx.run("SET LOCAL synchronous_commit = on").await?;
    }
    tx.commit().await?;
    if wants_vacuum {
        engine.start_vacuum(rule);
    }
    Ok(step)
}

/// Adds finished batches to the job's tally, and returns whether others remain.
async fn collect(tx: &Tx, job: &mut Job) -> Result<bool> {
    let (tallies, open) = batches::collect(tx, job.id).await?;
    for mut tally in tallies {
        job.rows_done += tally.changed;
        add_tables(&mut job.progress.tables, &std::mem::take(&mut tally.tables));
        job.progress.revived |= tally.spared > 0;
        job.progress.emptied |= tally.emptied;
        job.progress.pass.get_or_insert_default().tally.add(tally);
    }
    Ok(open)
}

async fn advance(engine: &Engine, tx: &Tx, rule: &Rule, job: &mut Job, keys: &Keys, mut open: bool) -> Result<Step> {
    if job.state != State::Deleting {
        let mut pass = match job.progress.pass.take() {
            Some(pass) => pass,
            None => match begin_pass(engine, tx, rule, job).await? {
                Some(pass) => pass,
                None => return Ok(Step::Waits),
            },
        };
        let mut more = false;
        if !pass.tally.halted {
            let crawl = async {
                match partitions::step(tx, rule, job).await? {
                    true => Ok(scan::Scanned { staged: 0, more: true }),
                    false => scan::step(engine, tx, rule, job, &mut pass, keys).await,
                }
            };
            let started = Instant::now();
            let scanned = tx.attempt(crawl).await?;
            engine.observe(rule, Stage::Crawl, scanned.as_ref().map_or(0, |scanned| scanned.staged), started);
            match scanned {
                Ok(scanned) => (open, more) = (open || scanned.staged > 0, scanned.more),
                Err(error) if error.is(Fault::TooSlow) && scan::ease(&mut pass) => more = true,
                Err(error)
                    if error.is(Fault::Data) && rule.link().is_some() && !job.progress.stale_keys && !pass.leads =>
                {
                    (job.progress.stale_keys, more) = (true, true);
                    if keys::refitting(tx, &rule.key, keys).await?.count() < keys.count() {
                        gaps::record_for_rule(tx, &rule.name, gaps::STALE_KEYS).await?;
                    }
                }
                Err(error) => {
                    pass.tally.halted = true;
                    pass.tally.resist(0, Obstacle::from(&error));
                }
            }
        }
        job.progress.pass = Some(pass);
        job.wait(if more { State::Crawling } else { State::Deleting }, Duration::ZERO);
    }
    if job.state == State::Deleting && !open { conclude(engine, tx, rule, job).await } else { Ok(Step::Moved) }
}

/// `None` if the job is settling and has to go on waiting.
async fn begin_pass(engine: &Engine, tx: &Tx, rule: &Rule, job: &mut Job) -> Result<Option<Pass>> {
    let writers = match &job.progress.writers {
        _ if rule.link().is_none() => Vec::new(),
        None => writers::current(tx, &rule.table).await?,
        Some(known) => writers::remaining(tx, known).await?,
    };
    let waited = job.now.duration_since(job.settle_from.unwrap_or(job.now)).unsigned_abs();
    let settled = rule.link().is_none() || (writers.is_empty() && waited >= engine.config.settle);
    job.progress.writers = Some(writers);
    if job.state == State::Settling && !settled {
        job.wait(State::Settling, WRITER_POLL);
        return Ok(None);
    }
    job.pass_started_at = Some(job.now);
    Ok(Some(Pass { manner: job.progress.next, settled, ..Pass::default() }))
}

async fn conclude(engine: &Engine, tx: &Tx, rule: &Rule, job: &mut Job) -> Result<Step> {
    let mut pass = job.progress.pass.take().unwrap_or_default();
    if scan::was_rewritten(tx, &pass).await? {
        pass.tally.missed += 1;
    }
    if pass.leads {
        job.progress.pooled = true;
        pools::dissolve(tx, job.id, !pass.tally.halted && pass.tally.missed + pass.tally.resisted == 0).await?;
    }
    if pass.tally.changed > 0 {
        jobs::note_change(tx, rule).await?;
        tracing::info!(rule = rule.name, database = rule.database, rows = pass.tally.changed, "swept");
    }
    let history = History {
        passes: job.progress.passes,
        rows_done: job.rows_done,
        must_settle: !rule.key.is_empty(),
        was_too_slow: job.progress.was_too_slow,
    };
    job.progress.was_too_slow |= pass.too_slow;
    job.progress.passes += i64::from(!pass.partial && pass.tally.cascaded == 0);
    let verdict = verdict::decide(&pass, &history);
    let has_more_roots = verdict == Verdict::Done && rule.tree().is_some() && roots::advance(tx, job.id).await?;
    match verdict {
        Verdict::Done if !has_more_roots => return Ok(Step::Finished),
        // A tree ends each set of roots on an empty crawl, but has no writers to wait for.
        Verdict::Done | Verdict::Settle if rule.link().is_none() => {
            job.set_obstacle(None);
            job.progress.next = Manner::default();
            job.progress.passes *= i64::from(!has_more_roots);
            job.wait(State::Crawling, Duration::ZERO);
        }
        Verdict::Done | Verdict::Settle => {
            job.set_obstacle(None);
            job.settle_from.get_or_insert(job.now);
            job.progress.next = Manner::default();
            job.wait(State::Settling, Duration::ZERO);
        }
        Verdict::Again(manner) => {
            job.progress.next = manner;
            job.wait(State::Crawling, Duration::ZERO);
        }
        Verdict::Blocked(mut obstacle, manner) => {
            if job.progress.emptied {
                obstacle.cause += "; a row that stays may have lost descendants, which go first if they fill a batch";
            }
            if job.cause.as_ref() != Some(&obstacle.cause) {
                tracing::warn!(rule = rule.name, database = rule.database, cause = obstacle.cause, "blocked");
                engine.doubt.notify_one();
            }
            (job.progress.next, job.progress.passes) = (manner, 0);
            job.now = tx.value("SELECT clock_timestamp()", &[]).await?;
            job.wait(State::Blocked, verdict::backoff(obstacle.hold, job.strikes));
            job.set_obstacle(Some(obstacle));
        }
    }
    Ok(Step::Moved)
}
