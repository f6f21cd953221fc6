//! Drops one expired partition. It is detached first where it can be, which does not lock the application out.

use std::time::{Duration, Instant};

use super::Executor;
use super::change::Change;
use crate::engine::scan::partitions;
use crate::error::{Error, Fault, Result};
use crate::job::tally::Tally;
use crate::pg::{Bounds, Sql, Tx, sql, stats};
use crate::plan::{DroppedPartition, Shape};
use crate::sql::change::table::{self, Lock};
use crate::store::batches::Batch;
use crate::store::detached;
use crate::store::partitions::{Partition, forget_unless_detached, note_detaching, noted_definition};

/// A concurrent detach waits for older transactions, which holds up no one but this worker.
const DETACH_PATIENCE: Duration = Duration::from_secs(2);
const WATCH_EVERY: Duration = Duration::from_millis(50);

/// Does nothing if the partition can no longer be dropped: the next pass then takes its rows, if they are the rule's.
pub async fn drop(executor: &Executor<'_>, batch: &mut Batch) -> Result<()> {
    let Executor { tx, rule, .. } = *executor;
    let Some(partition) = find(executor, batch).await? else { return Ok(()) };
    let (table, name) = (rule.table.sql(), partition.name().sql());
    let may_have_exceptions = !partitions::exceptions(rule, &partition).is_empty();
    if may_have_exceptions {
        // Only its own writers wait while it is read. A concurrent detach would wait for this lock.
        tx.run(table::lock(&name, Lock::Share)).await?;
        if partitions::row_that_stays(tx, rule, &partition).await?.is_some() {
            return Ok(());
        }
    }
    if partition.attached && !partition.pending && partition.concurrently && !may_have_exceptions {
        detach(executor, &partition).await?;
    } else if partition.attached {
        // A drop takes this lock anyway, except after a detach that was begun.
        let mode = if partition.pending { Lock::ShareUpdateExclusive } else { Lock::AccessExclusive };
        tx.run(table::lock(&sql!("ONLY {table}", table), mode)).await?;
    }
    tx.run(table::lock(&name, Lock::AccessExclusive)).await?;
    // Under these locks, what was found stays true.
    let Some(partition) = find(executor, batch).await?.filter(|locked| locked.name().sql() == name) else {
        return Ok(());
    };
    let shape = Shape {
        partition: definition(executor, &partition).await?,
        ..Shape::new(rule, &rule.table, partition.oid, &[])
    };
    if partition.attached && (partition.pending || executor.job.undo.is_some()) {
        tx.run(table::detach(&table, &name, if partition.pending { " FINALIZE" } else { "" })).await?;
    }
    let tables = executor.apply(Change::Partition { name: &name, shape: &shape }).await?;
    note_detaching(tx, rule, None, None).await?;
    let label = partition.label();
    tracing::info!(rule = rule.name, partition = label, "dropped");
    batch.tally.0.add(Tally { tables, dropped: vec![label], ..Tally::default() });
    Ok(())
}

async fn definition(executor: &Executor<'_>, partition: &Partition) -> Result<Option<DroppedPartition>> {
    if partition.attached {
        return detached::describe(executor.tx, partition.oid).await;
    }
    noted_definition(executor.tx, executor.rule).await
}

async fn find(executor: &Executor<'_>, batch: &Batch) -> Result<Option<Partition>> {
    executor.footprint.verify(executor.tx, executor.rule).await?;
    let expired = partitions::expired(executor.tx, executor.rule, batch.as_of).await?;
    Ok(expired.droppable.into_iter().find(|partition| partition.oid == batch.leaf))
}

async fn detach(executor: &Executor<'_>, partition: &Partition) -> Result<()> {
    let Executor { tx: watch, rule, .. } = *executor;
    // Once it is detached, only this note says that the table is ours to drop.
    let tx = watch.database().begin().await?;
    note_detaching(&tx, rule, Some(partition.oid), detached::describe(&tx, partition.oid).await?).await?;
    tx.commit().await?;
    let Err(error) = detach_concurrently(watch, &rule.table.sql(), &partition.name().sql()).await else {
        return Ok(());
    };
    // Left in place, the note could claim a partition that someone later detaches to keep.
    let tx = watch.database().begin().await?;
    forget_unless_detached(&tx, rule).await?;
    tx.commit().await.and(Err(error))
}

/// It cannot run in a transaction, and a session's `lock_timeout` would leak through a pooler,
/// so another connection watches and cancels it.
async fn detach_concurrently(watch: &Tx, table: &Sql, name: &Sql) -> Result<()> {
    let marker = sql!("/* pgsweep {number} */", number = fastrand::i64(0..));
    let session = watch.database().session(Bounds::USUAL.statement).await?;
    let statement = sql!("{marker} {detach}", marker, detach = table::detach(table, name, " CONCURRENTLY"));
    let mut detach = std::pin::pin!(session.run(statement));
    let started = Instant::now();
    let result = loop {
        if let Ok(result) = tokio::time::timeout(WATCH_EVERY, &mut detach).await {
            break result;
        }
        stats::cancel_if_waiting(watch, marker.as_str(), started.elapsed() > DETACH_PATIENCE).await?;
    };
    result.map_err(|error| match error.is(Fault::TooSlow) {
        true => Error::database(Fault::Locked, format!("detaching {name} has to wait"), None),
        false => error,
    })
}
