//! What each method does to an application that shares the server.

use std::thread::sleep;
use std::time::{Duration, Instant};

use pgsweep::cli::throwaway::Server;

use crate::connection::Connection;
use crate::pgbench::{self, CLIENTS};
use crate::process::Pgsweep;
use crate::report::ratio;
use crate::study::{Scratch, Study, Table, percentile};
use crate::{Options, Result, gitlab, links};

pub const STUDY: Study = Study { name: "harm", run };

const CUT_OFF: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Neighbour {
    Nothing,
    /// With this much more config.
    Pgsweep(&'static str),
    Gitlab,
    Unbounded,
}

const NEIGHBOURS: [(&str, Neighbour); 5] = [
    ("nothing", Neighbour::Nothing),
    ("pgsweep", Neighbour::Pgsweep("")),
    ("pgsweep, `rows_per_second: 10000`", Neighbour::Pgsweep("throttle: {rows_per_second: 10000}")),
    ("GitLab's method", Neighbour::Gitlab),
    ("one unbounded `DELETE`", Neighbour::Unbounded),
];

fn run(server: &Server, options: &Options) -> Result<Table> {
    let family = links::Family::new(options.scale.of(50_000));
    let original = Scratch::filled(server, "original", &family.scattered())?;
    pgbench::initialize(server, "original")?;

    let (mut rows, mut alone) = (Vec::new(), None);
    for (name, neighbour) in NEIGHBOURS {
        if !matches!(neighbour, Neighbour::Nothing) && !options.wants_method(name) {
            continue;
        }
        eprintln!("harm: beside {name}");
        let trial = original.copy(server, "trial")?;
        let sql = Connection::open(&trial.url)?;
        let (elapsed, mut latencies) = beside(server, &trial, &sql, neighbour, family.doomed_parents)?;
        sql.require(&format!(
            "SELECT count(*) = {} FROM children WHERE parent_id > {}",
            family.rows - family.doomed,
            family.doomed_parents
        ))?;
        let deleted = family.rows - sql.value::<u64>("SELECT count(*) FROM children")?;
        let (rate, p99) = (latencies.len() as f64 / elapsed, percentile(&mut latencies, 99)?);
        let (rate_alone, p99_alone) = *alone.get_or_insert((rate, p99));
        rows.push(vec![
            name.to_owned(),
            format!("{elapsed:.1} s"),
            deleted.to_string(),
            format!("{rate:.0}"),
            ratio(rate, rate_alone),
            format!("{:.1} ms", p99 * 1e3),
            ratio(p99, p99_alone),
            format!("{:.0} ms", percentile(&mut latencies, 100)? * 1e3),
        ]);
    }
    Ok(Table {
        description: format!(
            "pgbench's default script with {CLIENTS} clients, on tables of its own, while {} of {} scattered rows are \
             deleted. One round. A method that works in batches is cut off after {CUT_OFF:?}.",
            family.doomed, family.rows
        ),
        columns: &["Beside", "For", "Rows deleted", "Transactions a second", "Ratio", "p99", "Ratio", "Slowest"],
        rows,
    })
}

/// How long the neighbour worked, and the latencies of the transactions that overlapped it.
fn beside(
    server: &Server,
    trial: &Scratch,
    sql: &Connection,
    neighbour: Neighbour,
    last: u64,
) -> Result<(f64, Vec<f64>)> {
    let observe = |work: &dyn Fn(&[i64]) -> Result<()>| {
        let keys = links::delete_parents(sql, last)?;
        sql.execute("CHECKPOINT")?;
        pgbench::during(server, "trial", || work(&keys))
    };
    match neighbour {
        Neighbour::Nothing => observe(&|_| {
            sleep(CUT_OFF / 2);
            Ok(())
        }),
        Neighbour::Pgsweep(more) => {
            let pgsweep = Pgsweep::new(&trial.url, "", &format!("{}\n{more}", links::CONFIG))?;
            pgsweep.run(&["install"])?;
            observe(&|_| pgsweep.start(&["run", "--until-idle"])?.stop_within(CUT_OFF))
        }
        Neighbour::Gitlab => observe(&|keys| {
            let started = Instant::now();
            let mut groups = keys.chunks(gitlab::PARENTS_AT_A_TIME).take_while(|_| started.elapsed() < CUT_OFF);
            groups.try_for_each(|keys| gitlab::delete_children(sql, keys))
        }),
        Neighbour::Unbounded => observe(&|keys| sql.execute(&links::unbounded_statement(keys)).map(drop)),
    }
}
