//! Finds a link's pending keys. They travel from the inbox through sweeps to jobs, so a search goes in that order.

use std::time::Duration;

use jiff::Timestamp;

use super::sweeps::{self, MOST_KEYS};
use crate::error::Result;
use crate::pg::{Database, Keys, Param, Sql, Tx, record, sql, with_keys};
use crate::plan::{Parent, Queue, Rule};
use crate::sql::condition::{key_names, key_table};

const RECORDS_PER_PAGE: i64 = 20_000;
const KEYS_PER_PAGE: i64 = 500_000;

record! {
    pub struct Pending {
        pub run: String,
        pub state: String,
        pub cause: Option<String>,
    }
}

record! {
    /// A link's job, as far as it takes to tell its keys from others.
    pub struct Job {
        id: i64,
        runs: Vec<String>,
        request: Option<String>,
    }
}

impl Job {
    pub async fn read(tx: &Tx, id: i64) -> Result<Option<Self>> {
        tx.first("SELECT id, run || merged_runs AS runs, request FROM pgsweep.jobs WHERE id = $1", &[&id]).await
    }
}

record! {
    struct Page {
        last_at: Timestamp,
        last_id: i64,
        found_age: Option<f64>,
    }
}

/// Where keys are once they have left the inbox.
#[derive(Clone, Copy)]
pub enum Waiting<'a> {
    InSweeps { source: &'a str },
    InJobs,
}

impl Waiting<'_> {
    /// The sets of keys there that the link is not done with.
    pub async fn sets(self, tx: &Tx, link: &Rule) -> Result<Vec<Pending>> {
        let delay = link.delay().as_secs_f64();
        if let Self::InSweeps { source } = self {
            let statement = "SELECT run, NULL::text AS cause, CASE WHEN settling #> ARRAY[$4, 'links'] ? $5 THEN 'settling' \
                   WHEN newest + $3 * interval '1 s' > now() THEN 'delayed' ELSE 'queued' END AS state \
                 FROM pgsweep.sweeps WHERE source = $1 AND $2 <> ALL (handed) ORDER BY settling ? $4, oldest";
            let mark = sweeps::mark(&link.name, &link.database);
            return tx.all(statement, &[&source, &mark, &delay, &link.database, &link.name]).await;
        }
        let statement = "SELECT keyset AS run, cause, CASE WHEN hold = 'guard' THEN 'blocked' \
               WHEN hold IS NULL AND newest + $2 * interval '1 s' > now() THEN 'delayed' ELSE pgsweep.job_state(j) END AS state \
             FROM pgsweep.jobs j WHERE rule = $1 AND keyset IS NOT NULL ORDER BY cause IS NULL, j.state = 'settling', id";
        tx.all(statement, &[&link.name, &delay]).await
    }

    /// `None` if the set has moved on.
    pub async fn keys(self, tx: &Tx, run: &str) -> Result<Option<Keys>> {
        let statement = match self {
            Self::InSweeps { .. } => "SELECT keys FROM pgsweep.sweeps WHERE run = $1",
            Self::InJobs => "SELECT keys FROM pgsweep.keysets WHERE run = $1",
        };
        Ok(tx.column(statement, &[&run]).await?.pop().map(Keys))
    }

    pub async fn recent(self, tx: &Tx, link: &Rule) -> Result<Vec<Keys>> {
        let (rows, name) = match self {
            Self::InSweeps { source } => {
                ("SELECT keys, size, newest AS at FROM pgsweep.sweeps WHERE source = $1", source)
            }
            Self::InJobs => (
                "SELECT keys, size, newest AS at FROM pgsweep.jobs j JOIN pgsweep.keysets k ON k.run = j.keyset WHERE rule = $1",
                link.name.as_str(),
            ),
        };
        recent(tx, rows, name, link.delay()).await
    }
}

pub async fn recent_in_inbox(tx: &Tx, source: &str, delay: Duration) -> Result<Vec<Keys>> {
    let rows =
        "SELECT coalesce(keys, ARRAY[ARRAY[key]::text]) AS keys, size, at FROM pgsweep.deleted WHERE source = $1";
    recent(tx, rows, source, delay).await
}

pub async fn recent_in_gitlab_queue(tx: &Tx, queue: &Queue, tables: &[String], delay: Duration) -> Result<Vec<Keys>> {
    let statement = sql!(
        "SELECT ARRAY[array_agg(primary_key_value)::text] FROM ( \
           SELECT primary_key_value FROM {table} WHERE status = 1 AND fully_qualified_table_name = ANY ($1) \
             AND consume_after > now() - $2 * interval '1 s' LIMIT $3) recent HAVING count(*) > 0",
        table = queue.table
    );
    Ok(tx.column(statement, &[&tables, &delay.as_secs_f64(), &MOST_KEYS]).await?.into_iter().map(Keys).collect())
}

/// The keys in the parent's database that the link has yet to get, and that are not of the job or its request.
pub async fn others_on_their_way(tx: &Tx, source: &str, link: &Rule, job: &Job) -> Result<Vec<Keys>> {
    let rows = sql!(
        "SELECT coalesce(keys, ARRAY[ARRAY[key]::text]) AS keys, size FROM pgsweep.deleted \
           WHERE source = $1 AND (request = $2) IS NOT TRUE \
         UNION ALL SELECT keys, size FROM pgsweep.sweeps WHERE source = $1 AND (request = $2) IS NOT TRUE \
           AND run <> ALL ($3) AND $4 <> ALL (handed) AND NOT settling ? $5"
    );
    let mark = sweeps::mark(&link.name, &link.database);
    a_sweep_s_worth(tx, rows, &[&source, &job.request, &job.runs, &mark, &link.database]).await
}

pub async fn others_in_later_jobs(tx: &Tx, link: &Rule, job: &Job) -> Result<Vec<Keys>> {
    let rows = sql!(
        "SELECT keys, size FROM pgsweep.jobs j JOIN pgsweep.keysets k ON k.run = j.keyset \
         WHERE rule = $1 AND id > $2 AND (request = $3) IS NOT TRUE"
    );
    a_sweep_s_worth(tx, rows, &[&link.name, &job.id, &job.request]).await
}

/// Keys that were deleted less than `delay` ago.
async fn recent(tx: &Tx, rows: &'static str, name: &str, delay: Duration) -> Result<Vec<Keys>> {
    let rows = sql!("SELECT * FROM ({rows}) waiting WHERE at > now() - $2 * interval '1 s'", rows = Sql::from(rows));
    a_sweep_s_worth(tx, rows, &[&name, &delay.as_secs_f64()]).await
}

/// The `keys` of `rows`, until their `size` adds up to that.
async fn a_sweep_s_worth(tx: &Tx, rows: Sql, params: &[&dyn Param]) -> Result<Vec<Keys>> {
    let statement = sql!(
        "SELECT keys FROM ( \
           SELECT keys, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before FROM ({rows}) sets LIMIT {most}) first \
         WHERE before < {most}",
        rows,
        most = MOST_KEYS
    );
    Ok(tx.column(statement, params).await?.into_iter().map(Keys).collect())
}

/// Compares as the parent's types, so `tx` is in its database.
pub async fn is_among(tx: &Tx, parent: &Parent, key: &Keys, all: &Keys) -> Result<bool> {
    let (keys, same) = (key_table(&parent.key, parent.key.len() + 1, false), is_the_key(parent, 1));
    let literals = [key.literals(), all.literals()].concat();
    tx.value(sql!("SELECT EXISTS (SELECT FROM {keys} WHERE {same})", keys, same), &with_keys(&[], &literals)).await
}

/// The age of the oldest record that holds `key`, read a page at a time.
pub async fn age_in_inbox(home: &Database, source: &str, parent: &Parent, key: &Keys) -> Result<Option<f64>> {
    let statement = inbox_page(parent);
    let (literals, mut at, mut id) = (key.literals(), Timestamp::UNIX_EPOCH, 0_i64);
    loop {
        let page = home.begin().await?.first(&statement, &with_keys(&[&source, &at, &id], &literals)).await?;
        match page {
            Some(Page { found_age: None, last_at, last_id }) => (at, id) = (last_at, last_id),
            last => return Ok(last.and_then(|page| page.found_age)),
        }
    }
}

/// Searches the records of source `$1` after the time `$2` and id `$3` for the key from `$4`.
fn inbox_page(parent: &Parent) -> Sql {
    let arrays = parent.key.iter().zip(1_usize..).map(|(column, number)| {
        sql!("coalesce(keys[{number}], ARRAY[key]::text)::{element}[]", number, element = column.element)
    });
    sql!(
        "WITH page AS MATERIALIZED (SELECT * FROM ( \
           SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS keys_before FROM ( \
             SELECT at, id, size, keys, key FROM pgsweep.deleted WHERE source = $1 AND (at, id) > ($2, $3) \
             ORDER BY at, id LIMIT {records}) next) counted WHERE keys_before < {most}) \
         SELECT at AS last_at, id AS last_id, ( \
           SELECT extract(epoch FROM now() - min(at))::float8 FROM page \
           WHERE EXISTS (SELECT FROM unnest({arrays}) AS pgsweep_keys ({names}) WHERE {same})) AS found_age \
         FROM page ORDER BY at DESC, id DESC LIMIT 1",
        records = RECORDS_PER_PAGE,
        most = KEYS_PER_PAGE,
        arrays = Sql::list(arrays),
        names = Sql::list(key_names(parent.key.len())),
        same = is_the_key(parent, 4)
    )
}

/// Whether a row of keys is the one in the parameters from `first`.
fn is_the_key(parent: &Parent, first: usize) -> Sql {
    Sql::all(parent.key.iter().zip(key_names(parent.key.len())).zip(first..).map(|((column, name), number)| {
        sql!(
            "{name} {equals} (${number}::{element}[])[1]",
            name,
            equals = column.equals,
            number,
            element = column.element
        )
    }))
}
