//! The undo store: which chunks it has, and which of their rows are back or erased.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use tokio_postgres::types::Json;

use crate::error::Result;
use crate::pg::{Param, Sql, TableName, Tx, record, sql};
use crate::pg::{catalog, inventory};
use crate::plan::{Mapping, Shape};
use crate::sql::kept::Positions;

/// The chunks that a restore has yet to finish with. Their windows do not end meanwhile.
pub const PINNED: &str = "(SELECT unnest(chunks) FROM pgsweep.requests)";
const CHUNKS_PER_PAGE: i64 = 2000;
const CHOSEN: &str =
    "(SELECT chunk, ranges::int4multirange AS wanted FROM unnest($1, $2) given (chunk, ranges)) chosen";

record! {
    pub struct StoredShape {
        pub id: i64,
        pub shape: Json<Shape>,
        /// The present name of its table, unless that was dropped.
        pub table: Option<Json<TableName>>,
    }
}

record! {
    pub struct Chunk {
        pub id: i64,
        pub size: i64,
        /// The positions that the listing is about, as an `int4multirange`.
        pub positions: String,
    }
}

/// Which rows count.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Scope {
    /// Those within their window whose restore, if any, has not ended.
    #[default]
    Restorable,
    /// All whose values are still stored.
    Stored,
}

#[derive(Clone, Copy, Default)]
pub struct Filter<'a> {
    pub scope: Scope,
    pub since: Option<Timestamp>,
    pub run: Option<&'a str>,
    pub transactions: Option<&'a [String]>,
}

/// Each shape by its id, with how it fits its table of today, unless that is gone.
pub async fn mapped_shapes(tx: &Tx) -> Result<Vec<(i64, Shape, Option<Arc<Mapping>>)>> {
    let shapes = shapes(tx).await?;
    let name = |stored: &StoredShape| stored.table.as_ref().map_or(&stored.shape.0.table, |name| &name.0).clone();
    let tables = catalog::tables(tx, &Vec::from_iter(BTreeSet::from_iter(shapes.iter().map(name)))).await?;
    let mut mapped = Vec::new();
    for stored in shapes {
        let mut mapping = None;
        if let Some(table) = tables.get(&name(&stored)) {
            let virtuals = inventory::virtual_expressions(tx, table).await?;
            mapping = Some(Arc::new(Mapping::new(stored.shape.0.clone(), Arc::clone(table), virtuals)));
        }
        mapped.push((stored.id, stored.shape.0, mapping));
    }
    Ok(mapped)
}

/// Makes those who pin chunks and those who remove them take turns, until the end of the transaction.
pub async fn lock_expiry(tx: &Tx) -> Result<()> {
    tx.execute("SELECT pg_advisory_xact_lock('pgsweep.kept'::regclass::oid::int4, 0)", &[]).await.map(drop)
}

/// For how many more seconds all of the chunks are sure to be kept.
pub async fn seconds_left(tx: &Tx, chunks: &[i64]) -> Result<Option<f64>> {
    let statement = "SELECT extract(epoch FROM min(coalesce(ends_at - now(), keep_for)))::float8 FROM pgsweep.kept WHERE id = ANY ($1)";
    tx.value(statement, &[&chunks]).await
}

/// One index lookup for each.
async fn shapes(tx: &Tx) -> Result<Vec<StoredShape>> {
    let statement = "WITH RECURSIVE shape AS ( \
           (SELECT shape_id, shape, target FROM pgsweep.kept ORDER BY shape_id, id LIMIT 1) \
           UNION ALL SELECT next.* FROM shape, LATERAL (SELECT shape_id, shape, target FROM pgsweep.kept \
             WHERE shape_id > shape.shape_id ORDER BY shape_id, id LIMIT 1) next) \
         SELECT shape_id AS id, shape, (SELECT jsonb_build_object('schema', nspname, 'name', relname) \
           FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = target) AS table FROM shape";
    tx.all(statement, &[]).await
}

/// The next few chunks of a shape, in the order of their ids.
pub async fn chunks(tx: &Tx, shape: i64, filter: Filter<'_>, after: i64) -> Result<Vec<Chunk>> {
    let statement = sql!(
        "SELECT id::int8, size::int8, positions::text FROM pgsweep.kept, LATERAL ( \
           SELECT int4multirange(int4range(1, size + 1)) - erased - CASE WHEN $4 THEN '{{}}' ELSE closed END AS positions) open \
         WHERE shape_id = $1 AND id > $2 AND NOT isempty(positions) AND ($4 OR coalesce(ends_at > now(), true) OR id IN {pinned}) \
           AND ($5 IS NULL OR at >= $5) AND ($6 IS NULL OR run = $6) AND ($7 OR transaction::text = ANY ($8)) \
         ORDER BY kept.id LIMIT $3",
        pinned = Sql::from(PINNED)
    );
    let Filter { scope, since, run, transactions } = filter;
    let params: [&dyn Param; 8] = [
        &shape,
        &after,
        &CHUNKS_PER_PAGE,
        &(scope == Scope::Stored),
        &since,
        &run,
        &transactions.is_none(),
        &transactions.unwrap_or_default(),
    ];
    tx.all(statement, &params).await
}

/// The rows as ranges of addresses, each without its end.
pub async fn ranges(tx: &Tx, rows: &Positions) -> Result<Vec<(i64, i64)>> {
    as_ranges(tx, rows, "wanted").await
}

/// As [`ranges`], for those of the rows that are not back yet.
pub async fn unrestored(tx: &Tx, rows: &Positions) -> Result<Vec<(i64, i64)>> {
    as_ranges(tx, rows, "wanted - restored - erased").await
}

async fn as_ranges(tx: &Tx, rows: &Positions, positions: &'static str) -> Result<Vec<(i64, i64)>> {
    let statement = sql!(
        "SELECT (chunk << 16) + lower(range), (chunk << 16) + upper(range) \
         FROM {chosen} JOIN pgsweep.kept ON id = chunk, unnest({positions}) range",
        chosen = Sql::from(CHOSEN),
        positions = Sql::from(positions)
    );
    tx.all(statement, &rows.params()).await
}

/// Each of the rows' chunks, with the transaction that kept it.
pub async fn transactions(tx: &Tx, rows: &Positions) -> Result<Vec<(i64, String)>> {
    tx.all("SELECT id::int8, transaction::text FROM pgsweep.kept WHERE id = ANY ($1)", &rows.params()).await
}

/// How many seconds ago the first of the rows was kept.
pub async fn oldest_age(tx: &Tx, rows: &Positions) -> Result<f64> {
    let statement =
        "SELECT coalesce(extract(epoch FROM now() - min(at)), 0)::float8 FROM pgsweep.kept WHERE id = ANY ($1)";
    tx.value(statement, &rows.params()).await
}

/// Whether the window of some of the rows has yet to start.
pub async fn has_unstarted(tx: &Tx, rows: &Positions) -> Result<bool> {
    tx.value("SELECT EXISTS (SELECT FROM pgsweep.kept WHERE id = ANY ($1) AND ends_at IS NULL)", &rows.params()).await
}

/// Marks the rows as restored, and returns those that were not yet, by shape. The caller puts them back.
pub async fn take(tx: &Tx, rows: &Positions) -> Result<BTreeMap<i64, Positions>> {
    let statement = sql!(
        "WITH locked AS MATERIALIZED ( \
           SELECT id, wanted - restored - erased AS taken FROM {chosen} JOIN pgsweep.kept ON id = chunk ORDER BY id FOR NO KEY UPDATE OF kept) \
         UPDATE pgsweep.kept SET restored = restored + taken FROM locked WHERE kept.id = locked.id AND NOT isempty(taken) \
         RETURNING shape_id, kept.id::int8, taken::text, (SELECT sum(upper(range) - lower(range)) FROM unnest(taken) range)",
        chosen = Sql::from(CHOSEN)
    );
    let mut taken = BTreeMap::<i64, Positions>::new();
    for (shape, chunk, ranges, rows) in tx.all(statement, &rows.params()).await? {
        taken.entry(shape).or_default().push(chunk, ranges, rows);
    }
    Ok(taken)
}

/// Notes that the rows' restore has ended, so that it is not resumed.
pub async fn close(tx: &Tx, rows: &Positions) -> Result<()> {
    let statement = sql!(
        "UPDATE pgsweep.kept SET closed = closed + wanted FROM {chosen} WHERE id = chunk",
        chosen = Sql::from(CHOSEN)
    );
    tx.execute(statement, &rows.params()).await?;
    drop_spent(tx, rows).await
}

/// Overwrites the rows' values with NULL.
pub async fn erase(tx: &Tx, rows: &Positions) -> Result<()> {
    let statement = sql!(
        "UPDATE pgsweep.kept SET erased = erased + wanted, columns = ARRAY( \
             SELECT (SELECT array_agg(CASE WHEN NOT position::int <@ wanted THEN value END ORDER BY position)::text \
                     FROM unnest(literal::text[]) WITH ORDINALITY cells (value, position)) \
             FROM unnest(columns) WITH ORDINALITY arrays (literal, number) ORDER BY number), \
           marks = (SELECT array_agg(CASE WHEN NOT position::int <@ wanted THEN mark END ORDER BY position) \
                    FROM unnest(marks) WITH ORDINALITY cells (mark, position)) \
         FROM {chosen} WHERE id = chunk",
        chosen = Sql::from(CHOSEN)
    );
    tx.execute(statement, &rows.params()).await?;
    super::large_objects::forget(tx, rows).await?;
    drop_spent(tx, rows).await
}

async fn drop_spent(tx: &Tx, rows: &Positions) -> Result<()> {
    let statement = "DELETE FROM pgsweep.kept WHERE id = ANY ($1) AND closed + erased @> int4range(1, size + 1)";
    tx.execute(statement, &rows.params()).await.map(drop)
}

/// Zero while it holds nothing, and for a role that may not read it.
pub async fn bytes(tx: &Tx) -> Result<i64> {
    let statement = "SELECT CASE WHEN EXISTS (SELECT FROM pgsweep.kept) THEN sum(pg_total_relation_size(oid)) ELSE 0 END::int8 \
                     FROM pg_class WHERE relnamespace = 'pgsweep'::regnamespace AND relkind = 'r' AND starts_with(relname, 'kept')";
    if is_readable(tx).await? { tx.value(statement, &[]).await } else { Ok(0) }
}

pub async fn is_readable(tx: &Tx) -> Result<bool> {
    tx.value("SELECT coalesce(has_table_privilege(to_regclass('pgsweep.kept'), 'SELECT'), false)", &[]).await
}

pub async fn has_restorable(tx: &Tx) -> Result<bool> {
    tx.value("SELECT EXISTS (SELECT FROM pgsweep.kept WHERE ends_at IS NULL OR ends_at > now())", &[]).await
}

/// Those of the runs that have kept rows, each with the time until which all are sure to be kept.
pub async fn restorable_until(tx: &Tx, runs: &[String]) -> Result<Vec<(String, Timestamp)>> {
    let statement = "SELECT run, min(coalesce(ends_at, now() + keep_for)) FROM pgsweep.kept \
                     WHERE run = ANY ($1) AND coalesce(ends_at > now(), true) GROUP BY run";
    if is_readable(tx).await? { tx.all(statement, &[&runs]).await } else { Ok(Vec::new()) }
}

/// When the last of the runs' rows expires, if any are kept.
pub async fn kept_until(tx: &Tx, runs: &[String]) -> Result<Option<Timestamp>> {
    let statement = "SELECT max(coalesce(ends_at, now() + keep_for)) FROM pgsweep.kept WHERE run = ANY ($1)";
    if is_readable(tx).await? { tx.value(statement, &[&runs]).await } else { Ok(None) }
}

/// Lets the chunks outlast the moment in which they pass from one restore to another.
pub async fn prolong(tx: &Tx, chunks: &[i64]) -> Result<()> {
    let statement = "UPDATE pgsweep.kept SET ends_at = now() + interval '1 min' \
                     WHERE id = ANY ($1) AND ends_at < now() + interval '1 min'";
    tx.execute(statement, &[&chunks]).await.map(drop)
}
