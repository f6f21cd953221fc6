//! pgsweep beside its baselines, in one run, on a throwaway server with default settings.
//!
//! `cargo bench -- [FILTER] [--rounds N] [--scale F] [--json FILE]`

mod backlog;
mod capture;
mod connection;
mod gitlab;
mod links;
mod meter;
mod orphans;
mod process;
mod purges;
mod report;
mod scenario;
mod tenths;
mod trees;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use pgsweep::cli::throwaway::Server;

use connection::Connection;
use report::Report;
use scenario::Scale;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
#[command(bin_name = "cargo bench --")]
struct Options {
    /// Run only the scenarios whose names hold this text
    filter: Option<String>,
    /// How often each method runs; the report gives medians
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Multiplies every table's size
    #[arg(long, default_value = "1")]
    scale: Scale,
    /// Also write every round's figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    match process::act_as_wrapper().unwrap_or_else(|| run(&Options::parse())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    let filter = options.filter.as_deref().unwrap_or_default();
    let all = [
        links::scenarios,
        purges::scenarios,
        trees::scenarios,
        backlog::scenarios,
        orphans::scenarios,
        capture::scenarios,
    ]
    .into_iter()
    .flat_map(|scenarios| scenarios(options.scale));
    let (chosen, others): (Vec<_>, Vec<_>) = all.partition(|scenario| scenario.name.contains(filter));
    if chosen.is_empty() {
        let names: Vec<_> = others.iter().map(|scenario| scenario.name).collect();
        return Err(format!("no scenario matches {filter:?}; there are: {}", names.join(", ")).into());
    }

    let server = Server::start(&[])?;
    let mut report = Report {
        postgres: Connection::open(&server.url("postgres"))?.value("SHOW server_version")?,
        cores: std::thread::available_parallelism()?.get(),
        optimized: !cfg!(debug_assertions),
        rounds: options.rounds,
        scenarios: Vec::new(),
    };
    println!("{}", report.heading());
    for scenario in &chosen {
        let outcome = scenario.run(&server, options.rounds)?;
        println!("\n{}", outcome.markdown());
        report.scenarios.push(outcome);
        // Written as it grows, so that a late failure does not lose a long run.
        if let Some(path) = &options.json {
            let json = serde_json::to_string_pretty(&report)?;
            std::fs::write(path, json).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
    }
    Ok(())
}
