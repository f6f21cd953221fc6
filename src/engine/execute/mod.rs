//! Stage 2: claims batches, one transaction each. The claim, the change and the count commit together.
//!
//! Every change to a user's row is a [`change::Change`], and only [`Executor::apply`] commits to one.
//! The other files decide which change to make:
//!
//! | File | Decides |
//! | --- | --- |
//! | `batch` | how many of the batch's rows to try, and what to do when they fail |
//! | `ranges` | whether a batch of pages can go without addresses |
//! | `fixed_cost`, `ranks` | how to test a costly condition only once |
//! | `chase` | how to find rows that have moved since they were staged |
//! | `attempt` | what one try does, for either of those |
//! | `chains` | which rows have to wait for others of the same table |
//! | `cascades` | how to delete rows whose cascade fits in the batch |
//! | `large_rows`, `precheck`, `branches` | how to delete a row whose cascade does not |
//! | `whole_rows` | which rows below it have triggers that need their children |
//! | `effects`, `survivors` | what the application's triggers and rules made of a change |
//! | `keeping`, `restoring` | what goes into the undo store, and how it comes back |
//! | `holds` | which rows a legal hold protects |
//! | `large_objects` | which large objects go with the rows |
//! | `chosen` | which of the rows that were chosen first have gone, and which stay |
//! | `partitions` | how to detach an expired partition before its drop |
//! | `transaction`, `footprint`, `locking` | what a batch's transaction locks, verifies and waits for |
//! | `parts`, `sizes`, `bytes` | how rows are grouped in a statement, and how many make a batch |

mod archives;
mod attempt;
mod batch;
mod branches;
mod bytes;
mod cascades;
mod chains;
mod change;
mod chase;
mod chosen;
mod effects;
mod fixed_cost;
mod footprint;
mod holds;
mod keeping;
mod large_objects;
mod large_rows;
mod locking;
mod partitions;
mod parts;
mod precheck;
mod ranges;
mod ranks;
mod restoring;
mod sizes;
mod staged;
mod survivors;
mod transaction;
mod updates;
mod whole_rows;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use footprint::Footprint;
pub use large_objects::unlink_released;
use locking::Locking;
pub use precheck::Prechecks;
pub use sizes::BatchSizes;

use super::admission::{Admission, Work};
use super::{Engine, Round, Stage};
use crate::error::{Fault, Result};
use crate::job::tally::{Tally, add_tables, all_rows, of_restore};
use crate::pg::catalog::Leaf;
use crate::pg::{Bounds, Database, Keys, Tx, failpoint};
use crate::plan::Rule;
use crate::sql::keep::Label;
use crate::store::batches::{self, Ready};
use crate::store::queues::Queue;

/// Works on the rows of one claimed batch.
#[derive(Clone, Copy)]
struct Executor<'a> {
    engine: &'a Engine,
    tx: &'a Tx,
    /// It lacks its condition once the transaction has tested that for all its rows.
    rule: &'a Rule,
    full_rule: &'a Rule,
    /// Where the batch's rows are.
    leaf: &'a Leaf,
    job: &'a ClaimedJob,
    /// The most rows that this transaction may change, cascaded ones included.
    admitted_rows: i64,
    /// How many of those are likely to go within `batch_time`.
    row_limit: i64,
    /// How long the changes should take.
    batch_time: Duration,
    statement_bound: Duration,
    locking: Locking,
    /// The attempt is on one of the rule's rows, and so cannot be made smaller.
    is_single_row: bool,
    footprint: &'a Footprint,
    /// Set while descendants go ahead of one of the rule's rows, to that row's key.
    large_row_key: Option<&'a Keys>,
}

struct ClaimedJob {
    id: i64,
    keyset: Option<String>,
    descendants_deleted: bool,
    /// Set if its rows are to be kept.
    undo: Option<Label>,
}

/// Gives each rule that has batches one turn.
pub async fn run_once(engine: &Engine, database: &Database, round: &mut Round) -> Result<()> {
    let rules = engine.rules_in(database);
    if rules.is_empty() || !any_open(engine, database).await? {
        return Ok(());
    }
    let tx = database.begin().await?;
    let ready = batches::ready(&tx, &rules, &engine.served().revisions()).await?;
    tx.rollback();
    let mut had_turn = BTreeSet::new();
    for ready in &ready {
        let rule = engine.served().rule_for(database, &ready.rule, ready.revision.as_ref());
        let Some(rule) = &rule.filter(|_| !had_turn.contains(&ready.rule)) else { continue };
        failpoint::panic_once(Stage::Delete.name());
        if take_turn(engine, rule, ready, round).await? != Try::AllTaken {
            had_turn.insert(&ready.rule);
        }
    }
    Ok(())
}

/// What came of trying a batch.
#[derive(PartialEq, Eq)]
enum Try {
    Committed,
    /// Other workers have all of the job's batches, so another job may have the turn.
    AllTaken,
    /// It has to wait, or has failed.
    Stopped,
}

/// Quick batches follow each other for one `batch_time`, since listing the jobs again costs a tenth of one.
async fn take_turn(engine: &Engine, rule: &Rule, ready: &Ready, round: &mut Round) -> Result<Try> {
    let (database, started) = (&engine.database_of(rule)?, Instant::now());
    let own_share = if rule.interval.is_some() { 1 } else { ready.batches / engine.config.delete.count.max(1) };
    let mut last = try_batch(engine, database, rule, ready, round).await?;
    for _ in 1..own_share {
        if last != Try::Committed || started.elapsed() > engine.config.batch_time {
            break;
        }
        last = try_batch(engine, database, rule, ready, round).await?;
    }
    Ok(last)
}

async fn try_batch(engine: &Engine, database: &Database, rule: &Rule, ready: &Ready, round: &mut Round) -> Result<Try> {
    let interval_left = Duration::try_from_secs_f64(ready.wait).unwrap_or_default();
    match engine.admit(database, Work::Batch { rule, paused: ready.paused, interval_left }).await? {
        Admission::Wait(wait) => {
            round.wait(wait);
            Ok(Try::Stopped)
        }
        Admission::Granted { turn, row_limit } => {
            let row_limit = row_limit.min(engine.sizes.rows_within(rule, engine.pacer(database).short_turn()));
            let started = Instant::now();
            let batch = transaction::run(engine, database, rule, ready, row_limit);
            let result = turn.run_for(Some(&rule.name), batch, rows_changed).await;
            note_result(engine, rule, ready, result, started, round).await
        }
    }
}

async fn any_open(engine: &Engine, database: &Database) -> Result<bool> {
    let session = database.session(Bounds::USUAL.statement).await?;
    let look = async { Ok(batches::any_open(&session).await?.then_some(())) };
    Ok(engine.served().quiet.poll(&session, Queue::Batches, &[], look).await?.is_some())
}

fn rows_changed(result: &Result<Option<Tally>>) -> i64 {
    if let Ok(Some(done)) = result { done.changed } else { 0 }
}

async fn note_result(
    engine: &Engine,
    rule: &Rule,
    ready: &Ready,
    result: Result<Option<Tally>>,
    started: Instant,
    round: &mut Round,
) -> Result<Try> {
    let database = engine.databases.get(&rule.database)?;
    match result {
        Ok(Some(done)) => {
            let rows = all_rows(&done.tables);
            let tables = if rule.restore().is_some() { of_restore(&done.tables) } else { done.tables };
            engine.observe(rule, Stage::Delete, done.changed, &tables, started);
            round.worked = true;
            round.rows += done.changed;
            add_tables(&mut round.tables, &tables);
            engine.charge(database, rows).await?;
            return Ok(Try::Committed);
        }
        Ok(None) => {
            round.waiting = true;
            return Ok(Try::AllTaken);
        }
        // Another worker finished the batch between this one's snapshot and its claim.
        Err(error) if error.is(Fault::Conflict) => round.worked = true,
        Err(error) if error.is(Fault::OverLimit) => {
            // The next pass counts its rows again.
            database.retrying(|tx| async move { batches::give_back(&tx, ready.job).await }).await?;
            round.worked = true;
        }
        Err(error) if error.is(Fault::Outdated) => {
            engine.plan_again(rule);
            round.waiting = true;
        }
        Err(error) => round.errors.push(error.context(&rule.name)),
    }
    Ok(Try::Stopped)
}
