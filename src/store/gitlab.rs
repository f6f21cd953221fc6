//! GitLab's queue. A record is not written to until it is done, so that GitLab's own worker goes on
//! undisturbed; `pgsweep.borrowed` remembers which records are in a sweep.
//!
//! A partition's record can serve several sources: the partition's own, and those of the tables above it.
//! Each gets a sweep of the same keys. These **siblings** have the runs `R`, `R/1`, `R/2` and so on, and
//! the last one to finish marks the records.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::error::Result;
use crate::pg::{Keys, Sql, TableName, Tx, record, sql};
use crate::plan::Queue;

/// Records per transaction when they are marked as processed.
const MARKED_AT_ONCE: i64 = 10_000;

record! {
    /// The pending records of one table in one partition of one queue: a run of GitLab's index.
    #[derive(Clone, Debug, PartialEq, Eq, Hash)]
    pub struct Stream {
        pub queue: i64,
        pub partition: i64,
        pub table: String,
    }
}

/// A place in a stream: `consume_after` and `id`.
pub type Position = (Timestamp, String);

record! {
    pub struct Chunk {
        pub read: i64,
        pub last_at: Option<Timestamp>,
        pub last_id: Option<String>,
        pub size: i64,
        pub keys: Option<String>,
        pub oldest: Option<Timestamp>,
        pub newest: Option<Timestamp>,
    }
}

record! {
    /// A sweep that every link has been handed.
    pub struct Handed {
        pub run: String,
        pub source: String,
        pub handed: Vec<String>,
        pub shards: Vec<String>,
    }
}

/// Every stream that has a pending record, by skipping through the index.
pub async fn streams(tx: &Tx, queues: &[Queue]) -> Result<Vec<Stream>> {
    let of = |(number, queue): (usize, &Queue)| {
        sql!(
            "(WITH RECURSIVE stream AS ( \
               (SELECT partition, fully_qualified_table_name AS name FROM {table} WHERE status = 1 ORDER BY 1, 2 LIMIT 1) \
               UNION ALL SELECT next.* FROM stream, LATERAL ( \
                 SELECT partition, fully_qualified_table_name FROM {table} \
                 WHERE status = 1 AND (partition, fully_qualified_table_name) > (stream.partition, stream.name) \
                 ORDER BY 1, 2 LIMIT 1) next) \
             SELECT {number}::int8 AS queue, partition::int8, name::text AS table FROM stream)",
            table = queue.table,
            number
        )
    };
    tx.all(Sql::join(queues.iter().enumerate().map(of), " UNION ALL "), &[]).await
}

/// The sources that the records of each table serve. It asks the database rather than the plan, which
/// lacks a link that is broken or whose database is down.
pub async fn sources_by_table(tx: &Tx) -> Result<BTreeMap<String, Vec<String>>> {
    let parents = sql!("SELECT name, parent::oid FROM pgsweep.sources WHERE function = ''");
    Ok(tx.all::<(String, Vec<String>)>(tables_below(parents), &[]).await?.into_iter().collect())
}

/// The names that GitLab may record the deletes from these tables under.
pub async fn recorded_names_of(tx: &Tx, tables: &[&TableName]) -> Result<Vec<String>> {
    let schemas: Vec<&str> = tables.iter().map(|table| table.schema.as_deref().unwrap_or_default()).collect();
    let names: Vec<&str> = tables.iter().map(|table| table.name.as_str()).collect();
    let tops = sql!(
        "SELECT wanted.name, c.oid FROM unnest($1, $2) wanted (schema, name) \
         JOIN pg_class c ON relname = wanted.name::name JOIN pg_namespace n ON n.oid = relnamespace \
         WHERE wanted.schema IN ('', nspname::text)"
    );
    let found: Vec<(String, Vec<String>)> = tx.all(tables_below(tops), &[&schemas, &names]).await?;
    Ok(found.into_iter().map(|(table, _)| table).collect())
}

/// `tops` selects labels and tables. This lists those tables and all below them, each with the labels above it.
fn tables_below(tops: Sql) -> Sql {
    sql!(
        "WITH RECURSIVE below (label, member) AS ( \
           {tops} UNION SELECT label, inhrelid FROM below JOIN pg_inherits ON inhparent = member) \
         SELECT nspname::text || '.' || relname::text, array_agg(label ORDER BY label) \
         FROM below JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace GROUP BY 1",
        tops
    )
}

/// Starts an empty sweep. `None` while another process is cutting one from any of the same sources.
pub async fn open_sweep(tx: &Tx, sources: &[String]) -> Result<Option<String>> {
    let lock = "SELECT FROM pgsweep.sources WHERE name = ANY ($1) FOR NO KEY UPDATE SKIP LOCKED";
    if tx.execute(lock, &[&sources]).await? < sources.len() as i64 {
        return Ok(None);
    }
    tx.run("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off").await?;
    tx.value("SELECT gen_random_uuid()::text", &[]).await.map(Some)
}

/// Reads up to `limit` due records past `after`, and borrows for `run` those that no sweep has.
pub async fn borrow(
    tx: &Tx,
    run: &str,
    queue: &Queue,
    stream: &Stream,
    after: Option<&Position>,
    delay: f64,
    limit: i64,
) -> Result<Chunk> {
    let past = after.map(|_| sql!("AND (consume_after, id) > ($7, $8::{id})", id = queue.id_type)).unwrap_or_default();
    let statement = sql!(include_str!("borrow.sql"), past, id_type = queue.id_type, queue = queue.table);
    let (at, id) = after.cloned().unzip();
    let name = queue.table.as_str();
    tx.one(statement, &[&run, &name, &stream.partition, &stream.table, &delay, &limit, &at, &id, &MARKED_AT_ONCE]).await
}

/// Gives each source a sweep of the chunks' keys.
pub async fn close_sweep(tx: &Tx, run: &str, sources: &[String], chunks: &[Chunk]) -> Result<()> {
    let lists: Vec<&str> = chunks.iter().filter_map(|chunk| chunk.keys.as_deref()).collect();
    let keys = Keys::from_rows(1, lists.iter().map(|list| [list.trim_matches(['{', '}'])]));
    let size: i64 = chunks.iter().map(|chunk| chunk.size).sum();
    let (oldest, newest) =
        (chunks.iter().filter_map(|chunk| chunk.oldest).min(), chunks.iter().filter_map(|chunk| chunk.newest).max());
    let statement = "INSERT INTO pgsweep.sweeps (run, source, oldest, newest, size, keys, borrowed) \
                     SELECT concat_ws('/', $1, nullif(position - 1, 0)), source, \
                       coalesce($3, now()), least($4, now()), $5, $6, true \
                     FROM unnest($2) WITH ORDINALITY s (source, position)";
    tx.execute(statement, &[&run, &sources, &oldest, &newest, &size, &keys.0]).await.map(drop)
}

pub async fn handed(tx: &Tx) -> Result<Vec<Handed>> {
    let statement = "SELECT run, source, handed, links.shards FROM pgsweep.sweeps s, LATERAL ( \
           SELECT array_agg(name || '@' || shard) AS marks, array_agg(DISTINCT shard) AS shards \
           FROM pgsweep.rules r, unnest(shards) shard WHERE r.source = s.source) links \
         WHERE borrowed AND handed @> marks ORDER BY oldest";
    tx.all(statement, &[]).await
}

/// What the config leaves to GitLab's worker, which needs the records to stay pending.
pub struct LeftToGitlab<'a> {
    pub whole_sweep: bool,
    /// As they are recorded.
    pub tables: &'a [String],
}

/// Marks some of a finished sweep's records as processed, or ends the sweep if it has none to mark.
/// Returns whether there may be more, or `None` if the sweep is not ready after all.
pub async fn give_back(tx: &Tx, sweep: &Handed, queues: &[Queue], left: &LeftToGitlab<'_>) -> Result<Option<bool>> {
    let siblings = lock_siblings(tx, &sweep.run).await?;
    let Some(keep_pending) = claim(tx, sweep, left.whole_sweep).await? else { return Ok(None) };
    if !siblings.is_empty() {
        pass_on(tx, &sweep.run, &siblings, keep_pending).await?;
    } else if !keep_pending && mark_some(tx, &sweep.run, queues, left.tables).await? {
        return Ok(Some(true));
    }
    // What stays in `borrowed` keeps those records from being swept again.
    tx.execute("DELETE FROM pgsweep.sweeps WHERE run = $1", &[&sweep.run]).await?;
    Ok(Some(false))
}

/// Locks `run` with them and in one order, so that two which finish together do not each leave the records to the other.
async fn lock_siblings(tx: &Tx, run: &str) -> Result<Vec<String>> {
    let statement = "WITH family AS (SELECT run FROM pgsweep.sweeps WHERE split_part(run, '/', 1) = split_part($1, '/', 1)) \
         SELECT run FROM pgsweep.sweeps WHERE run IN (SELECT run FROM family) AND (SELECT count(*) FROM family) > 1 \
         ORDER BY run FOR NO KEY UPDATE";
    let family: Vec<String> = tx.column(statement, &[&run]).await?;
    Ok(family.into_iter().filter(|other| other != run).collect())
}

/// Returns whether the records must stay pending, or `None` if the sweep is taken or not finished.
async fn claim(tx: &Tx, sweep: &Handed, keep: bool) -> Result<Option<bool>> {
    // A link that was registered since the jobs were counted has yet to be done.
    let statement = "SELECT $3 OR s.keep_pending OR o.keep_pending FROM pgsweep.sweeps s JOIN pgsweep.sources o ON o.name = s.source \
         WHERE run = $1 AND handed = $2 AND handed @> ( \
           SELECT array_agg(name || '@' || shard) FROM pgsweep.rules r, unnest(shards) shard WHERE r.source = s.source) \
         FOR NO KEY UPDATE OF s SKIP LOCKED";
    Ok(tx.column(statement, &[&sweep.run, &sweep.handed, &keep]).await?.pop())
}

/// Leaves the records to the siblings, and with them any reason not to mark them.
async fn pass_on(tx: &Tx, run: &str, siblings: &[String], must_stay_pending: bool) -> Result<()> {
    tx.execute("UPDATE pgsweep.borrowed SET run = ($2)[1] WHERE run = $1", &[&run, &siblings]).await?;
    if must_stay_pending { keep_pending(tx, siblings).await } else { Ok(()) }
}

/// Returns whether there were any to mark.
async fn mark_some(tx: &Tx, run: &str, queues: &[Queue], except_tables: &[String]) -> Result<bool> {
    let statement = "DELETE FROM pgsweep.borrowed \
         WHERE id = (SELECT min(id) FROM pgsweep.borrowed WHERE run = $1 AND parent <> ALL ($2)) \
         RETURNING queue, partition, ids";
    let Some((name, partition, ids)) = tx.first::<(String, i64, String)>(statement, &[&run, &except_tables]).await?
    else {
        return Ok(false);
    };
    for queue in queues.iter().filter(|queue| queue.table.as_str() == name) {
        // The fence keeps the planner off the index of all pending records.
        let statement = sql!(
            "UPDATE {table} SET status = 2 WHERE partition = $1 AND id = ANY ((SELECT $2::{id}[])::{id}[]) AND {is_pending}",
            is_pending = sql!("status = 1").fenced(),
            table = queue.table,
            id = queue.id_type
        );
        tx.execute(statement, &[&partition, &ids]).await?;
    }
    Ok(true)
}

/// GitLab must not be told that records are done whose work was discarded.
pub async fn keep_pending(tx: &Tx, runs: &[String]) -> Result<()> {
    tx.execute("UPDATE pgsweep.sweeps SET keep_pending = true WHERE run = ANY ($1)", &[&runs]).await.map(drop)
}

/// Forgets records that were left pending, once GitLab has dealt with them.
pub async fn forget_processed(tx: &Tx, queue: &Queue) -> Result<()> {
    let statement = sql!(
        "DELETE FROM pgsweep.borrowed WHERE id IN ( \
           SELECT id FROM pgsweep.borrowed b WHERE queue = $1 AND NOT EXISTS (SELECT FROM pgsweep.sweeps WHERE run = b.run) \
             AND (SELECT 1 FROM {table} WHERE status = 1 AND partition = b.partition AND fully_qualified_table_name = b.parent \
                  AND consume_after BETWEEN b.first_at AND b.last_at LIMIT 1) IS NULL \
           LIMIT 1000 FOR UPDATE SKIP LOCKED)",
        table = queue.table
    );
    tx.execute(statement, &[&queue.table.as_str()]).await.map(drop)
}

/// For one table's due records that no sweep has: their number, whether it is an estimate, and the oldest's age.
pub async fn backlog(tx: &Tx, queue: &Queue, streams: &[&Stream], most: i64) -> Result<(i64, bool, f64)> {
    let partitions: Vec<i64> = streams.iter().map(|stream| stream.partition).collect();
    let name = streams.first().map(|stream| stream.table.as_str());
    let due = sql!(
        "FROM {table} WHERE status = 1 AND partition = ANY ($1) AND fully_qualified_table_name = $2 AND consume_after <= now()",
        table = queue.table
    );
    // A full join cannot be a nested loop, whatever the planner guesses about the arrays.
    let statement = sql!(
        "WITH due AS MATERIALIZED (SELECT partition, id, consume_after {due} LIMIT $3), \
           own AS NOT MATERIALIZED (SELECT * FROM pgsweep.borrowed WHERE queue = $4 AND partition = ANY ($1) AND parent = $2), \
           taken AS (SELECT partition, unnest(ids::{id}[]) AS id FROM own WHERE EXISTS ( \
             SELECT FROM (SELECT partition, min(consume_after) AS low, max(consume_after) AS high FROM due GROUP BY 1) span \
             WHERE span.partition = own.partition AND first_at <= high AND last_at >= low)) \
         SELECT count(*), count(*) FILTER (WHERE taken.id IS NULL), \
           coalesce(extract(epoch FROM now() - min(consume_after) FILTER (WHERE taken.id IS NULL)), 0)::float8, \
           (SELECT coalesce(sum(size), 0)::int8 FROM own) \
         FROM due FULL JOIN taken USING (partition, id) WHERE {is_due}",
        is_due = sql!("due.id IS NOT NULL").fenced(),
        due,
        id = queue.id_type
    );
    let (counted, fresh, age, borrowed): (i64, i64, f64, i64) =
        tx.one(statement, &[&partitions, &name, &most, &queue.table.as_str()]).await?;
    if counted < most {
        return Ok((fresh, false, age));
    }
    let plan: Value = tx.value(sql!("EXPLAIN (FORMAT JSON) SELECT {due}", due), &[&partitions, &name]).await?;
    let estimate = plan[0]["Plan"]["Plan Rows"].as_f64().unwrap_or_default() as i64;
    Ok(((estimate - borrowed).max(fresh), true, age))
}
