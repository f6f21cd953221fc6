//! The disk space that pgsweep's own tables take.

use std::thread::sleep;
use std::time::{Duration, Instant};

use pgsweep::cli::throwaway::Server;

use crate::connection::Connection;
use crate::process::Pgsweep;
use crate::report::{megabytes, seconds};
use crate::study::{Scratch, Study, Table};
use crate::{Options, Result, capture, links};

pub const STAGING: Study = Study { name: "footprint/staging", run: staging };
pub const CHURN: Study = Study { name: "footprint/churn", run: churn };

const ALL_TABLES: &str = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relnamespace = 'pgsweep'::regnamespace AND relkind = 'r'";
const PATIENCE: Duration = Duration::from_secs(120);

fn staging(server: &Server, options: &Options) -> Result<Table> {
    let family = links::Family::new(options.scale.of(20_000));
    let database = Scratch::filled(server, "trial", &family.scattered())?;
    let (pgsweep, sql) = (Pgsweep::new(&database.url, "", links::CONFIG)?, Connection::open(&database.url)?);
    pgsweep.run(&["install"])?;
    let sizes = || -> Result<[f64; 2]> {
        Ok([sql.value("SELECT pg_total_relation_size('pgsweep.batches')")?, sql.value(ALL_TABLES)?])
    };
    let empty = sizes()?;
    links::delete_parents(&sql, family.doomed_parents)?;
    pgsweep.run(&["run", "--only", "crawl", "--until-idle"])?;
    let (full, staged) = (sizes()?, sql.value::<f64>("SELECT sum(size) FROM pgsweep.batches")?);

    let row = |name: &str, bytes: f64| vec![name.to_owned(), megabytes(bytes), format!("{:.1}", bytes / staged)];
    Ok(Table {
        description: format!(
            "Growth on disk, with indexes and TOAST, once {staged} scattered children of {} parents are staged.",
            family.doomed_parents
        ),
        columns: &["Tables", "Growth", "Bytes per doomed row"],
        rows: vec![row("`batches`", full[0] - empty[0]), row("all of pgsweep's", full[1] - empty[1])],
    })
}

fn churn(server: &Server, options: &Options) -> Result<Table> {
    let tenth = options.scale.of(100_000);
    let setup = format!(
        "CREATE TABLE parents AS SELECT generate_series(1::bigint, 10 * {tenth}) id;
         ALTER TABLE parents ADD PRIMARY KEY (id);
         CREATE TABLE children AS SELECT id AS parent_id FROM parents;
         CREATE INDEX ON children (parent_id)"
    );
    let database = Scratch::filled(server, "trial", &setup)?;
    let (pgsweep, sql) = (Pgsweep::new(&database.url, "", links::CONFIG)?, Connection::open(&database.url)?);
    pgsweep.run(&["install"])?;
    let (workers, started) = (pgsweep.start(&["run"])?, Instant::now());
    let row = |moment: String| -> Result<Vec<String>> {
        Ok(vec![
            moment,
            seconds(started.elapsed().as_secs_f64()),
            sql.value("SELECT count(*) FROM pgsweep.deleted")?,
            megabytes(sql.value("SELECT pg_total_relation_size('pgsweep.deleted')")?),
            megabytes(sql.value(ALL_TABLES)?),
        ])
    };
    let mut rows = Vec::new();
    for last in (1..=10).map(|part| part * tenth) {
        sql.execute(&capture::one_by_one(last - tenth + 1, last))?;
        rows.push(row(format!("{last} deletes"))?);
    }
    let deadline = Instant::now() + PATIENCE;
    while sql.value("SELECT EXISTS (SELECT FROM children)::text")? {
        if Instant::now() > deadline {
            return Err(format!("children are left after {PATIENCE:?}").into());
        }
        sleep(Duration::from_millis(200));
    }
    rows.push(row("the last child".to_owned())?);
    workers.stop_within(Duration::ZERO)?;
    Ok(Table {
        description: "Parents with one child each are deleted one to a transaction, as fast as the server can, while \
                      `pgsweep run` works. Sizes are on disk, with indexes, TOAST and dead rows."
            .to_owned(),
        columns: &["After", "Time", "Rows in the inbox", "The inbox", "All of pgsweep's tables"],
        rows,
    })
}
