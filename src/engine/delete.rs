//! Stage 2: claims batches, one transaction each. The claim and the change commit together.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::batch::Worker;
use super::{Engine, Round, Stage};
use crate::error::Result;
use crate::pg::{Bounds, Database, Fault, sql};
use crate::plan::Rule;
use crate::store::batches::{self, Next, Ready};
use crate::store::progress::{Obstacle, Tally};
use crate::store::rules;

/// Gives each rule that has batches one turn.
pub async fn run_once(engine: &Engine, database: &Database, round: &mut Round) -> Result<()> {
    let mut rules = engine.rules_in(database);
    if rules.is_empty() || !batches::any_open(&database.session(Bounds::USUAL.statement).await?).await? {
        return Ok(());
    }
    let tx = database.begin().await?;
    let ready = batches::ready(&tx, &rules).await?;
    tx.rollback().await?;
    rules.retain(|rule| ready.iter().any(|ready| ready.rule == rule.name));
    let mut had_turn = BTreeSet::new();
    for ready in &ready {
        // Before each batch, since a round over many rules can outlast a reading.
        engine.release(database, &mut rules, round).await?;
        let Some(rule) = rules.iter().find(|rule| rule.name == ready.rule && !had_turn.contains(&ready.rule)) else {
            continue;
        };
        if rule.interval.is_some_and(|interval| ready.wait > 0.0 && ready.wait <= interval.as_secs_f64()) {
            round.come_back_in(Duration::try_from_secs_f64(ready.wait).unwrap_or_default());
            continue;
        }
        let most = match engine.pay(database, 0).await? {
            Ok(most) => most,
            Err(wait) => {
                round.come_back_in(wait);
                break;
            }
        };
        let started = Instant::now();
        match take(engine, database, rule, ready, most).await {
            Ok(Some((rows, cascaded))) => {
                engine.observe(rule, Stage::Delete, rows, started);
                (round.worked, round.rows) = (true, round.rows + rows);
                let _next_batch = engine.pay(database, rows + cascaded).await?;
            }
            Ok(None) => {
                round.waiting = true;
                continue;
            }
            // Another worker finished the batch between this one's snapshot and its claim.
            Err(error) if error.is(Fault::Conflict) => round.worked = true,
            Err(error) => round.errors.push(error.context(&rule.name)),
        }
        had_turn.insert(&ready.rule);
    }
    Ok(())
}

/// The rows changed and the rows below them, or `None` if other workers have all of the job's batches.
async fn take(
    engine: &Engine,
    database: &Database,
    rule: &Rule,
    ready: &Ready,
    most: i64,
) -> Result<Option<(i64, i64)>> {
    // At READ COMMITTED, a statement that waited for a row does not test subqueries again. A chase
    // needs that level to follow a row as it moves, so it locks in one statement and changes in the next.
    let bounds = Bounds { one_snapshot: !ready.chasing, durable: rule.change.archive.is_some(), ..Bounds::USUAL };
    let mut tx = database.begin_with(bounds).await?;
    let statement_bound = (engine.config.batch_time * 20).clamp(Duration::from_secs(2), Duration::from_secs(120));
    tx.allow(statement_bound.max(super::batch::SINGLE_ROW_BOUND));
    // A deferred constraint would fail at COMMIT, outside every bound, and undo the claim.
    tx.run(sql!("SET CONSTRAINTS ALL IMMEDIATE")).await?;
    let has_turn = match rule.interval {
        Some(interval) => rules::take_turn(&tx, rule, interval).await?,
        None => true,
    };
    let batch = if has_turn { batches::claim(&tx, ready, rule).await? } else { None };
    let Some(mut batch) = batch else { return tx.rollback().await.map(|()| None) };
    let rule = &*rule.as_of(batch.as_of);
    let most = most.min(engine.sizes.get(rule));
    let before = std::mem::take(&mut batch.tally.0);
    batch.tally.0.missed = before.missed;
    let next = match Worker::open(engine, &tx, rule, batch.leaf, statement_bound, most, ready.chasing).await? {
        Ok(Some(worker)) if ready.chasing => worker.chase(&mut batch).await?,
        Ok(Some(worker)) => match batch.path.take() {
            Some(path) => Ok(worker.work_branch(&mut batch, &path.0).await?),
            None => worker.work(&mut batch).await?,
        },
        Ok(None) => {
            batch.tally.0.missed += batch.size - batch.taken;
            Ok(Next::Done)
        }
        Err(error) => Err(error),
    };
    let next = match next {
        Ok(next) => next,
        Err(error) => {
            batch.tally.0.halted = true;
            batch.tally.0.resist(batch.size - batch.taken, Obstacle::from(&error));
            batches::abandon(&tx, batch.job).await?;
            Next::Done
        }
    };
    let tally = &mut batch.tally.0;
    // A tree's work is all its rows. Any other rule counts only its own, and needs no receipt.
    let (changed, cascaded) =
        if rule.tree().is_some() { (tally.changed + tally.cascaded, 0) } else { (tally.changed, tally.cascaded) };
    tally.changed = changed;
    tally.tables.retain(|_, _| rule.tree().is_some());
    tally.add(Tally { missed: 0, ..before });
    batches::save(&tx, &batch, next).await?;
    if let Some(interval) = rule.interval.filter(|_| changed + cascaded > 0) {
        rules::end_turn(&tx, rule, interval).await?;
    }
    tx.commit().await?;
    Ok(Some((changed, cascaded)))
}
