//! The command line. Each command parses its arguments, calls the [`Sweeper`] and prints.

mod approve;
mod check;
mod confirm;
mod control;
mod delete;
mod demo;
mod explain;
mod help;
mod history;
mod init;
mod install;
mod key_status;
mod keys;
mod orphans;
mod output;
mod progress;
mod purge;
mod reference;
mod restore;
mod run;
#[cfg(feature = "sidekiq")]
mod sidekiq;
mod signals;
mod status;
pub mod throwaway;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use output::{Exit, Output};

use crate::config::hide_secrets;
use crate::error::{Error, Result};
use crate::{Config, ErrorKind, Sweeper};

const DEFAULT_CONFIG: &str = "pgsweep.yml";

/// Deletes PostgreSQL data at scale, safely
#[derive(Parser)]
#[command(
    name = "pgsweep",
    version,
    after_help = "Exit codes: 0 done or healthy; 1 failed; 2 bad usage or config; \
    3 something is blocked, unhealthy or orphaned."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// The config file [default: pgsweep.yml]
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The only database, if the config lists none [default: DATABASE_URL, or the PG* variables]
    #[arg(long, global = true)]
    url: Option<String>,
    /// Create or upgrade pgsweep's tables although they are published; see `subscriber-sql`
    #[arg(long, global = true)]
    subscribers_ready: bool,
    /// Print the report as JSON
    #[arg(long, global = true)]
    json: bool,
    /// How to write the log on stderr
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: output::LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// See it work, on a throwaway PostgreSQL with two databases
    Demo(demo::DemoArgs),
    /// Check the config against the live schemas; changes nothing
    Check,
    /// Show the statements of each stage, with their plans
    Explain(explain::ExplainArgs),
    /// Create or update pgsweep's schema, rules and triggers
    Install(install::InstallArgs),
    /// Remove pgsweep's schema, rules and triggers
    Uninstall(install::UninstallArgs),
    /// Drop one table's triggers now and keep its queue
    Untrack(install::UntrackArgs),
    /// Print the SQL that readies a logical subscriber for pgsweep's tables
    SubscriberSql,
    /// Run the workers
    Run(run::RunArgs),
    /// Take the stages' work as Sidekiq jobs
    #[cfg(feature = "sidekiq")]
    Sidekiq(sidekiq::SidekiqArgs),
    /// Show whether anything is wrong, and what is pending
    Status(status::StatusArgs),
    /// Try blocked jobs again now
    Retry(control::RuleArg),
    /// End a purge's run, or discard a link's pending work
    Cancel(control::StageArgs),
    /// Stop work in every process, until `resume`
    Pause(control::StageArgs),
    /// Undo `pause`
    Resume(control::StageArgs),
    /// Run one purge now, in the foreground
    Purge(purge::PurgeArgs),
    /// Delete some rows and the tree below them, in bounded transactions
    Delete(delete::DeleteArgs),
    /// Count the children whose parent is missing, and fix them on request
    Orphans(orphans::OrphansArgs),
    /// Let the work that waits at a guard go on
    Approve(approve::ApproveArgs),
    /// Put kept rows back, with all that went because of them
    Restore(restore::RestoreArgs),
    /// Erase kept rows, and the kept rows below them, for good
    Forget(restore::ForgetArgs),
    /// Show what ran, who asked, and what it changed
    History(history::HistoryArgs),
    /// Write a first config from a live schema
    Init(init::InitArgs),
    /// Replace a real foreign key with its link
    Loosen(keys::KeyArgs),
    /// Give a link its real foreign key back
    Tighten(keys::TightenArgs),
    /// Print a shell's completion script
    Completions(reference::CompletionsArgs),
    /// Print the man page
    Man(reference::ManArgs),
    /// Print the config's JSON Schema
    Schema,
}

/// Errors quote the names that they are given, so a connection string must not pass for one.
fn refuse_misplaced_url(matches: &ArgMatches) -> Result<(), clap::Error> {
    const MAY_HOLD_ONE: [&str; 6] = ["url", "redis", "listen", "condition", "reason", "key"];
    let ids = matches.ids().filter(|id| !MAY_HOLD_ONE.contains(&id.as_str()));
    let values = ids.filter_map(|id| matches.get_raw(id.as_str())).flatten();
    if values.map(OsStr::to_string_lossy).any(|value| hide_secrets(&value) != value) {
        let message = "a connection string was given in place of a name; pass it with --url";
        return Err(clap::Error::raw(clap::error::ErrorKind::InvalidValue, message));
    }
    matches.subcommand().map_or(Ok(()), |(_, matches)| refuse_misplaced_url(matches))
}

fn parse() -> Result<Cli, clap::Error> {
    let matches = help::grouped(Cli::command()).try_get_matches()?;
    refuse_misplaced_url(&matches)?;
    Cli::from_arg_matches(&matches)
}

pub fn main() -> ExitCode {
    let cli = match parse() {
        Ok(cli) => cli,
        Err(error) => return output::usage(&error),
    };
    // The demo tells each step itself.
    if !matches!(cli.command, Command::Demo(_)) {
        output::start_log(cli.global.log_format);
    }
    // Unoptimised, the futures of a precheck under a hold outgrow the usual 2 MB.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_stack_size(16 << 20).enable_all().build();
    let result = runtime.map_err(Error::failed).and_then(|runtime| {
        let result = runtime.block_on(dispatch(cli.command, &cli.global));
        runtime.block_on(crate::pg::finish_rollbacks());
        // A name lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    let exit = result.unwrap_or_else(|error| {
        error.to_string().lines().for_each(|line| output::note(format_args!("error: {line}")));
        if error.kind() == ErrorKind::Invalid { Exit::Invalid } else { Exit::Failed }
    });
    ExitCode::from(output::unless_output_was_lost(exit) as u8)
}

async fn dispatch(command: Command, global: &Global) -> Result<Exit> {
    let output = Output { json: global.json };
    match command {
        Command::Demo(args) => demo::run(args, output).await,
        Command::Check => check::run(&global.configured()?, output).await,
        Command::Explain(args) => explain::run(&global.configured()?, args, output).await,
        Command::Install(args) => install::install(&global.configured()?, args, output).await,
        Command::Uninstall(args) => install::uninstall(&global.sweeper()?, args, output).await,
        Command::Untrack(args) => install::untrack(&global.sweeper()?, args, output).await,
        Command::SubscriberSql => Ok(install::subscriber_sql(output)),
        Command::Run(args) => run::run(global, args, output).await,
        #[cfg(feature = "sidekiq")]
        Command::Sidekiq(args) => sidekiq::run(&global.configured()?, args).await,
        Command::Pause(args) => control::set_paused(&global.sweeper()?, args, true, output).await,
        Command::Resume(args) => control::set_paused(&global.sweeper()?, args, false, output).await,
        Command::Orphans(args) => orphans::run(&global.configured()?, args, output).await,
        Command::Delete(args) => delete::run(&global.sweeper()?, args, output).await,
        Command::Approve(args) => approve::run(&global.sweeper()?, args, output).await,
        Command::Restore(args) => Box::pin(restore::restore(&global.sweeper()?, args, output)).await,
        Command::Forget(args) => restore::forget(&global.sweeper()?, args, output).await,
        Command::History(args) => history::run(&global.sweeper()?, args, output).await,
        Command::Init(args) => {
            let path = global.config.as_deref().unwrap_or(Path::new(DEFAULT_CONFIG));
            init::run(&global.connect(Config::default())?, path, args, output).await
        }
        Command::Loosen(args) => keys::loosen(&global.sweeper()?, args, output).await,
        Command::Tighten(args) => keys::tighten(&global.configured()?, args, output).await,
        Command::Cancel(args) => control::cancel(&global.sweeper()?, args, output).await,
        Command::Purge(args) if args.name.is_some() => purge::run(&global.configured()?, args, output).await,
        Command::Purge(args) => purge::run(&global.sweeper()?, args, output).await,
        Command::Status(status::StatusArgs { key: Some(key), .. }) => {
            key_status::run(&global.configured()?, &key, output).await
        }
        Command::Status(args) => status::run(&global.sweeper()?, &args, output).await,
        Command::Completions(args) => reference::completions(&args),
        Command::Man(args) => reference::man(&args),
        Command::Schema => reference::schema(),
        Command::Retry(args) => control::retry(&global.sweeper()?, args, output).await,
    }
}

impl Global {
    fn path(&self) -> Option<&Path> {
        self.config.as_deref().or(Some(Path::new(DEFAULT_CONFIG)).filter(|path| path.exists()))
    }

    /// For a command that can do without a config file.
    fn sweeper(&self) -> Result<Sweeper> {
        self.connect(self.path().map_or_else(|| Ok(Config::default()), Config::load)?)
    }

    fn connect(&self, config: Config) -> Result<Sweeper> {
        let config = config.subscribers_ready(self.subscribers_ready);
        Sweeper::new(match &self.url {
            Some(url) => config.with_url(url)?,
            None => config,
        })
    }

    fn configured(&self) -> Result<Sweeper> {
        match self.path() {
            Some(_) => self.sweeper(),
            None => {
                Err(Error::invalid(format!("there is no {DEFAULT_CONFIG} here; write one, or name yours with -c FILE")))
            }
        }
    }
}
