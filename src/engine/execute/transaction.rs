//! The transaction of one batch: lock the tables' definitions, claim, work, verify the definitions, commit.

use std::time::Duration;

use super::locking::{self, Locking, SINGLE_ROW_BOUND};
use super::{ClaimedJob, Executor, Footprint, keeping, partitions};
use crate::engine::{Engine, scan};
use crate::error::{Error, Result};
use crate::job::State;
use crate::job::progress::Origin;
use crate::job::tally::Tally;
use crate::pg::{Bounds, Database, Tx, catalog, pipeline, sql};
use crate::plan::{Rule, Triggers};
use crate::sql::written_since;
use crate::store::batches::{self, Batch, BatchState, Ready};
use crate::store::{jobs, rules};

const SKIPS_TRIGGERS: &str = "pgsweep's sessions have session_replication_role = replica, under which no real key or \
                              trigger would act; set it to origin for pgsweep's role";

/// Returns what this transaction did, or `None` if it found no batch to claim.
pub async fn run(
    engine: &Engine,
    database: &Database,
    rule: &Rule,
    ready: &Ready,
    row_limit: i64,
) -> Result<Option<Tally>> {
    let tx = begin(engine, database, rule, ready.state).await?;
    // A partition is dropped whole only if it has no row that a hold reads.
    let is_drop = ready.state == BatchState::Dropping;
    // Its concurrent detach would wait for the lock that a rule takes on a table which it has seen change.
    let rule = if is_drop { &Rule { rewrites: catalog::Rewrites::default(), ..rule.clone() } } else { rule };
    let footprint = &if is_drop { Footprint::default() } else { Footprint::new(rule) };
    let goes_alone = (rule.triggers != Triggers::Simple && !is_drop) || !footprint.holds_at_stake.is_empty();
    if goes_alone && !batches::go_alone(&tx).await? {
        return Ok(None);
    }
    // A concurrent detach would wait for this lock, so a drop takes its own later.
    let locked = if is_drop { Ok(()) } else { Footprint::lock(&tx, rule).await };
    if let Some(error) = locked.as_ref().err().filter(|error| error.ends_transaction()) {
        return Err(error.clone());
    }
    Footprint::watch_reads(&tx, rule).await?;
    let Some(mut batch) = claim(&tx, rule, ready).await? else { return Ok(None) };
    if batch.safeguards.0 != rule.installed_safeguards || batch.holds != rule.holds.installed {
        return Err(catalog::outdated(&rule.name));
    }
    // Before any change, since what this transaction's own triggers redefine would be rolled back with it.
    rule.holds.code.verify(&tx).await?;
    let rule = &*rule.as_of(batch.as_of);
    let rule =
        if rule.takes_one_pass() && locked.is_ok() { &for_rows_as_staged(&tx, rule, &batch).await? } else { rule };
    let claimed = Claimed { engine, tx: &tx, rule, footprint, row_limit, has_resisted: batch.tally.0.resisted > 0 };
    // The batch keeps its count of missed rows, which a chase works down. The rest is this transaction's alone.
    let earlier = std::mem::take(&mut batch.tally.0);
    batch.tally.0.missed = earlier.missed;
    let worked = match locked {
        Ok(()) => claimed.work(&mut batch, ready.state).await,
        Err(error) => Err(error),
    };
    let next = claimed.conclude(&mut batch, worked).await?;
    let done = batch.tally.0.clone();
    batch.tally.0.add(Tally { missed: 0, ..earlier });
    let writes = async { if is_drop { Ok(()) } else { footprint.verify_writes(&tx, rule).await } };
    let verified = pipeline(footprint.verify(&tx, rule), pipeline(Footprint::verify_reads(&tx, rule), writes));
    pipeline(verified, batches::save(&tx, &batch, next)).await.inspect_err(|_| engine.prechecks.forget(rule))?;
    if batch.is_guarded && rule.cascade.is_some() {
        engine.spend(rule, batch.job, done.changed + done.cascaded).await?;
    }
    if let Some(interval) = rule.interval.filter(|_| done.changed + done.cascaded > 0) {
        rules::end_turn(&tx, rule, interval).await?;
    }
    tx.commit().await.map(|()| Some(done))
}

/// The rule for only the very rows that were staged. Others may have their addresses by now.
pub(super) async fn for_rows_as_staged(tx: &Tx, rule: &Rule, batch: &Batch) -> Result<Rule> {
    let origin = match jobs::peek(tx, batch.job).await?.map(|row| row.job.state) {
        Some(State::Crawling(pass) | State::Deleting(pass)) => pass.origin.unwrap_or_default(),
        _ => Origin::default(),
    };
    let leaves = catalog::leaves(tx, &rule.table).await?;
    let is_same_file =
        leaves.iter().any(|leaf| leaf.oid == batch.leaf && origin.files.contains(&(leaf.oid, leaf.filenode)));
    Ok(rule.narrowed(if is_same_file {
        sql!("NOT {is_new}", is_new = written_since(origin.next_xid))
    } else {
        sql!("false")
    }))
}

/// Takes no snapshot yet.
async fn begin(engine: &Engine, database: &Database, rule: &Rule, state: BatchState) -> Result<Tx> {
    // At READ COMMITTED, a statement that waited for a row does not test subqueries again. A chase
    // needs that level to follow a row as it moves, so it locks in one statement and changes in the next.
    // So does a trigger that takes a lock and then looks: an older snapshot would hide what the last holder did.
    let one_snapshot = state == BatchState::Range || (state == BatchState::Staged && rule.triggers == Triggers::Simple);
    let durable = rule.change.archive.is_some() || state == BatchState::Dropping;
    let mut tx = database.begin_with(Bounds { one_snapshot, durable, ..Bounds::USUAL }).await?;
    tx.allow(statement_bound(engine, rule).max(SINGLE_ROW_BOUND));
    // A deferred constraint would fail at COMMIT, outside every bound, and undo the claim.
    tx.queue("SET CONSTRAINTS ALL IMMEDIATE");
    Ok(tx)
}

async fn claim(tx: &Tx, rule: &Rule, ready: &Ready) -> Result<Option<Batch>> {
    match rule.interval {
        // A drop changes no rows one by one, and has to write to the rule from another connection.
        Some(interval) if ready.state != BatchState::Dropping && !rules::take_turn(tx, rule, interval).await? => {
            Ok(None)
        }
        _ => batches::claim(tx, ready, rule).await,
    }
}

fn statement_bound(engine: &Engine, rule: &Rule) -> Duration {
    let least = if rule.has_fixed_cost { scan::LONGEST_STATEMENT } else { Duration::from_secs(2) };
    (engine.config.batch_time * 20).clamp(least, Duration::from_secs(120))
}

struct Claimed<'a> {
    engine: &'a Engine,
    tx: &'a Tx,
    rule: &'a Rule,
    footprint: &'a Footprint,
    row_limit: i64,
    /// Some row of the batch has, in an earlier transaction.
    has_resisted: bool,
}

impl Claimed<'_> {
    /// Completes the tally, and returns the batch's next state. Trouble with the whole table ends all the job's batches.
    async fn conclude(&self, batch: &mut Batch, worked: Result<BatchState>) -> Result<BatchState> {
        let Self { tx, rule, footprint, .. } = *self;
        tx.queue(locking::set_timeouts(Bounds::USUAL.statement, Bounds::USUAL.lock));
        let next = match worked {
            Err(error) if !error.ends_transaction() => {
                batch.tally.0.halt(batch.size - batch.taken, &error);
                batches::abandon(tx, batch.job).await?;
                BatchState::Done
            }
            next => next?,
        };
        if let (Some(cascade), Some(_)) = (&rule.cascade, &batch.tally.0.obstacle) {
            // No row is called blocked for what may be the plan's fault.
            footprint.add_all(cascade);
        }
        // A tree's work is all its rows. Any other rule counts only its own.
        if rule.tree().is_some() {
            batch.tally.0.changed += batch.tally.0.cascaded;
        }
        Ok(next)
    }

    async fn make_settings(&self) -> Result<()> {
        let tx = self.tx;
        if tx.skips_triggers() {
            let reset = tx.attempt(tx.run("SET LOCAL session_replication_role = origin")).await?;
            reset.map_err(|_| Error::rejected(SKIPS_TRIGGERS))?;
        }
        for (name, value) in &self.rule.options.settings {
            tx.savepoint(tx.set(name, value)).await?;
        }
        Ok(())
    }

    /// Returns the batch's next state. An error is trouble with the whole table or rule.
    async fn work(&self, batch: &mut Batch, state: BatchState) -> Result<BatchState> {
        let Self { engine, tx, rule, footprint, row_limit, has_resisted } = *self;
        self.make_settings().await?;
        let leaf = match state {
            BatchState::Dropping => Some(catalog::Leaf { oid: batch.leaf, ..catalog::Leaf::default() }),
            BatchState::Restoring | BatchState::RestoringTogether => Some(catalog::Leaf::of_plain(&rule.table)),
            // The footprint has locked it, and will verify it.
            _ if batch.leaf == rule.table.oid => Some(catalog::Leaf::of_plain(&rule.table)),
            _ => tx.savepoint(catalog::lock_leaf(tx, &rule.table, batch.leaf)).await?,
        };
        let Some(leaf) = &leaf else {
            // It no longer belongs to the rule's table.
            batch.tally.0.missed += batch.size - batch.taken;
            return Ok(BatchState::Done);
        };
        let job = ClaimedJob {
            id: batch.job,
            keyset: batch.keyset.take(),
            descendants_deleted: batch.descendants_deleted,
            undo: keeping::begin(tx, rule, batch)?,
        };
        // With one snapshot, a row that has moved is a conflict. In a cascade, only the row counters show it.
        let notices_moves = tx.has_one_snapshot() && (rule.cascade.is_none() || tx.counts_rows());
        let executor = Executor {
            engine,
            tx,
            rule,
            full_rule: rule,
            leaf,
            job: &job,
            admitted_rows: row_limit.min(rule.batch_size),
            row_limit: row_limit.min(engine.sizes.get(rule)),
            batch_time: engine.config.batch_time,
            statement_bound: statement_bound(engine, rule),
            locking: match state == BatchState::Staged && !notices_moves {
                // Only a lock keeps a row where it was found.
                true => Locking::NoWait,
                false => Locking::to_begin_with(engine.sizes.last_took(rule), tx.deadlock_timeout()),
            },
            is_single_row: false,
            footprint,
            large_row_key: None,
        };
        if state == BatchState::Dropping {
            return tx.savepoint(partitions::drop(&executor, batch)).await.map(|()| BatchState::Done);
        }
        footprint.add(0, leaf.oid);
        match (state, batch.path.take()) {
            (BatchState::Restoring | BatchState::RestoringTogether, _) => executor.restore(batch, state).await,
            (BatchState::Range, _) => executor.work_on_range(batch).await,
            (BatchState::Chasing, _) => executor.chase(batch).await,
            (_, Some(path)) => executor.work_on_branch(batch, &path.0).await,
            (_, None) => executor.work_on_rows(batch, has_resisted).await,
        }
    }
}
