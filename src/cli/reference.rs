//! `pgsweep completions`, `pgsweep man` and `pgsweep schema`: pgsweep described to other programs.

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::Cli;
use super::output::{self, Exit};
use crate::error::{Error, Result};

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell that will load them
    shell: Shell,
}

#[derive(Args)]
pub struct ManArgs {
    /// Write a page for pgsweep and one for each command into this directory
    #[arg(long, value_name = "DIR")]
    output: Option<std::path::PathBuf>,
}

pub fn completions(args: &CompletionsArgs) -> Result<Exit> {
    // Given stdout itself, the generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "pgsweep", &mut script);
    print(&script)
}

pub fn man(args: &ManArgs) -> Result<Exit> {
    let command = Cli::command().disable_help_subcommand(true);
    let Some(directory) = &args.output else {
        let mut page = Vec::new();
        Man::new(command).render(&mut page).map_err(Error::failed)?;
        return print(&page);
    };
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(command, directory))
        .map_err(|error| Error::failed(format!("cannot write to {}: {error}", directory.display())))?;
    Ok(Exit::Done)
}

pub fn schema() -> Result<Exit> {
    print(include_bytes!("../../pgsweep.schema.json"))
}

fn print(text: &[u8]) -> Result<Exit> {
    output::verbatim(String::from_utf8_lossy(text).trim_end());
    Ok(Exit::Done)
}
