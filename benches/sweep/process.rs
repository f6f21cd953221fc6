//! The real pgsweep binary, and its peak memory.
//!
//! Safe Rust can ask the kernel only for the peak over all of a process's children. So each command runs under a
//! fresh copy of this program, whose only child it is.

use std::env;
use std::process::{Command, Stdio};

use nix::sys::resource::{UsageWho, getrusage};
use tempfile::NamedTempFile;

use crate::Result;

const WRAP: &str = "--wrap-pgsweep";
const BYTES_PER_RSS_UNIT: i64 = if cfg!(target_os = "macos") { 1 } else { 1024 };

pub struct Pgsweep {
    config: NamedTempFile,
}

impl Pgsweep {
    pub fn new(url: &str, database_keys: &str, config: &str) -> Result<Self> {
        let file = NamedTempFile::new()?;
        std::fs::write(&file, format!("databases: {{main: {{url: '{url}', {database_keys}}}}}\n{config}\n"))?;
        Ok(Self { config: file })
    }

    /// Runs a command to a successful end, and returns its peak resident memory in bytes.
    pub fn run(&self, arguments: &[&str]) -> Result<u64> {
        let output =
            Command::new(env::current_exe()?).args([WRAP, "-c"]).arg(self.config.path()).args(arguments).output()?;
        if !output.status.success() {
            return Err(format!("pgsweep {}:\n{}", arguments.join(" "), String::from_utf8_lossy(&output.stderr)).into());
        }
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    }
}

/// Does the wrapper's job, if that is why this process was started.
pub fn act_as_wrapper() -> Option<Result<()>> {
    (env::args_os().nth(1)? == WRAP).then(|| {
        let status = Command::new(env!("CARGO_BIN_EXE_pgsweep"))
            .args(env::args_os().skip(2))
            .stdout(Stdio::from(std::io::stderr()))
            .status()?;
        println!("{}", getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() * BYTES_PER_RSS_UNIT);
        if status.success() { Ok(()) } else { Err(status.to_string().into()) }
    })
}
