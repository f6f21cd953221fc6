//! One huge parent at two sizes, in one run.

use pgsweep::cli::throwaway::Server;

use crate::report::{megabytes, ratio, seconds};
use crate::study::{Scratch, Study, Table};
use crate::trial::Trial;
use crate::{Options, Result, links};

pub const STUDY: Study = Study { name: "growth", run };

fn run(server: &Server, options: &Options) -> Result<Table> {
    let (mut lines, mut small_times) = (Vec::new(), [None; 2]);
    for rows in [options.scale.of(4_000_000), options.scale.of(40_000_000)] {
        // Every fourth row is doomed, which scatters them without a sort.
        let setup = format!(
            "CREATE TABLE parents (id bigint PRIMARY KEY); INSERT INTO parents SELECT generate_series(1, 1000);
             CREATE TABLE children AS
             SELECT n AS id, CASE WHEN n % 4 = 0 THEN 1 ELSE n % 999 + 2 END AS parent_id, now() AS created_at,
               rpad(n::text, 100, '.') AS payload
             FROM (SELECT generate_series(1::bigint, {rows}) n) series;
             CREATE INDEX ON children (parent_id)"
        );
        let original = Scratch::filled(server, "original", &setup)?;
        for (old_snapshot, small_time) in [false, true].into_iter().zip(&mut small_times) {
            let copy = original.copy(server, "trial")?;
            let trial = Trial::open(&copy.url)?;
            let pgsweep = trial.install(links::CONFIG)?;
            let _reader = old_snapshot.then(|| trial.hold_snapshot()).transpose()?;
            links::delete_parents(&trial.sql, 1)?;
            let sample = trial.measure_command(&pgsweep, &["run", "--until-idle"])?;
            // A backend reports its counts as it exits.
            while trial.sql.value::<u64>("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgsweep'")?
                > 0
            {}
            // Counting the rows that are left would take longer than deleting the others did.
            trial.sql.require(&format!(
                "SELECT n_tup_del = {rows} / 4 FROM pg_stat_user_tables WHERE relname = 'children'"
            ))?;
            let time = sample.work.seconds;
            eprintln!("growth: {rows} rows: {time:.2} s");
            lines.push(vec![
                rows.to_string(),
                if old_snapshot { "open" } else { "none" }.to_owned(),
                seconds(time),
                ratio(time, *small_time.get_or_insert(time)),
                megabytes(sample.peak_memory_bytes.unwrap_or_default() as f64),
            ]);
        }
    }
    Ok(Table {
        description: "A quarter of the rows, scattered, under one parent. One round.".to_owned(),
        columns: &["Rows in the table", "Old snapshot", "Time", "Ratio", "Peak memory"],
        rows: lines,
    })
}
