//! `drop_partitions`: the part of a purge's crawl that takes wholly expired partitions.

use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::pg::{Bounds, Database, Fault, Sql, TableName, Tx, record, sql};
use crate::plan::{Age, Rule};
use crate::store::jobs::Job;

/// A concurrent detach waits for older transactions, which holds up no one but the crawl.
const DETACH_PATIENCE: Duration = Duration::from_secs(2);
const WATCH_EVERY: Duration = Duration::from_millis(50);

record! {
    struct Expired {
        oid: i64,
        schema: String,
        name: String,
        attached: bool,
        pending: bool,
        /// PostgreSQL allows no concurrent detach beside a default partition.
        concurrently: bool,
        objection: Option<String>,
    }
}

/// Drops one partition, and returns whether there may be more. `watch` holds the job, and must
/// not have touched the table: a concurrent detach would wait for it.
pub async fn step(watch: &Tx, rule: &Rule, job: &mut Job) -> Result<bool> {
    let Some(purge) = rule.purge().filter(|purge| purge.config.drop_partitions && !job.progress.partitions_done) else {
        return Ok(false);
    };
    let database = watch.database();
    let mut notes = Vec::new();
    match &purge.age {
        _ if purge.config.condition.is_some() => notes.push("the purge has a `where`".to_owned()),
        _ if rule.change.archive.is_some() => notes.push("`archive_to` needs every row".to_owned()),
        Some(age) if is_range_key(database, rule, age).await? => {
            for partition in expired(database, rule, age, job).await? {
                let name = TableName { schema: Some(partition.schema.clone()), name: partition.name.clone() };
                if let Some(objection) = &partition.objection {
                    notes.push(format!("{} {objection}", name.short()));
                    continue;
                }
                remove(watch, rule, &partition, &name.sql()).await?;
                tracing::info!(rule = rule.name, partition = name.short().to_string(), "dropped");
                job.progress.notes.push(format!("dropped partition {}", name.short()));
                return Ok(true);
            }
        }
        _ => notes.push(format!("{} is not partitioned by range on the `older_than` column alone", rule.table.label())),
    }
    for note in notes {
        tracing::info!(rule = rule.name, reason = note, "deleting by row instead of dropping partitions");
        job.progress.notes.push(format!("deleted by row instead of dropping partitions: {note}"));
    }
    job.progress.partitions_done = true;
    Ok(false)
}

async fn is_range_key(database: &Database, rule: &Rule, age: &Age) -> Result<bool> {
    let statement = "SELECT EXISTS (SELECT FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid \
                     WHERE partrelid = $1::oid AND partstrat = 'r' AND partnatts = 1 AND attnum = partattrs[0] AND attname = $2)";
    database.begin().await?.value(statement, &[&rule.table.oid, &age.column]).await
}

async fn expired(database: &Database, rule: &Rule, age: &Age, job: &Job) -> Result<Vec<Expired>> {
    let statement = include_str!("expired_partitions.sql");
    let statement = Sql::trusted(
        statement.replace(":type", age.type_sql().as_str()).replace(":cutoff", age.bound(job.newest).as_str()),
    );
    let tx = database.begin().await?;
    let expired = tx.all(statement, &[&rule.table.oid, &rule.name]).await?;
    tx.rollback().await.map(|()| expired)
}

async fn remove(watch: &Tx, rule: &Rule, partition: &Expired, name: &Sql) -> Result<()> {
    let (database, table) = (watch.database(), rule.table.sql());
    let remember = "UPDATE pgsweep.rules SET detaching = $2::oid WHERE name = $1";
    let mut pending = partition.pending;
    if partition.attached && !pending && partition.concurrently {
        // Once it is detached, only this note says that the table is ours to drop.
        let tx = database.begin().await?;
        tx.execute(remember, &[&rule.name, &partition.oid]).await?;
        tx.commit().await?;
        if let Err(error) = detach_concurrently(watch, &table, name).await {
            // Left in place, the note could claim a partition that someone later detaches to keep.
            let tx = database.begin().await?;
            let forget = "UPDATE pgsweep.rules SET detaching = NULL WHERE name = $1 \
                          AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = detaching)";
            tx.execute(forget, &[&rule.name]).await?;
            return tx.commit().await.and(Err(error));
        }
        pending = false;
    }
    let tx = database.begin().await?;
    if pending {
        tx.run(sql!("ALTER TABLE {table} DETACH PARTITION {name} FINALIZE", table, name)).await?;
    }
    tx.run(sql!("DROP TABLE {name}", name)).await?;
    tx.execute(remember, &[&rule.name, &None::<i64>]).await?;
    tx.commit().await
}

/// It cannot run in a transaction, and a session's `lock_timeout` would leak through a pooler,
/// so another connection watches and cancels it.
async fn detach_concurrently(watch: &Tx, table: &Sql, name: &Sql) -> Result<()> {
    let marker = sql!("/* pgsweep {number} */", number = fastrand::i64(0..));
    let session = watch.database().session(Bounds::USUAL.statement).await?;
    let mut detach = std::pin::pin!(session.run(sql!(
        "{marker} ALTER TABLE {table} DETACH PARTITION {name} CONCURRENTLY",
        marker,
        table,
        name
    )));
    let started = Instant::now();
    let result = loop {
        if let Ok(result) = tokio::time::timeout(WATCH_EVERY, &mut detach).await {
            break result;
        }
        let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity a WHERE starts_with(query, $1) AND state = 'active' \
             AND ($2 OR EXISTS (SELECT FROM pg_locks l WHERE l.pid = a.pid AND locktype = 'relation' \
                                AND waitstart < clock_timestamp() - interval '150 ms'))";
        watch.execute(cancel, &[&marker.as_str(), &(started.elapsed() > DETACH_PATIENCE)]).await?;
        watch.run("SELECT pg_stat_clear_snapshot()").await?;
    };
    result.map_err(|error| match error.is(Fault::TooSlow) {
        true => Error::database(Fault::Locked, format!("detaching {name} has to wait"), None),
        false => error,
    })
}
