//! pgbench as the application.

use std::fs;
use std::process::{Output, Stdio};
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::sys::signal::Signal;
use pgsweep::cli::throwaway::Server;

use crate::{Result, process};

pub const CLIENTS: u32 = 4;
const WARM_UP: Duration = Duration::from_secs(1);

pub fn initialize(server: &Server, database: &str) -> Result<()> {
    succeeded(&server.command("pgbench").args(["--initialize", &format!("--scale={CLIENTS}"), database]).output()?)
}

/// Returns how long `work` took, and the latency of every transaction that overlapped it, in seconds.
pub fn during(server: &Server, database: &str, work: impl FnOnce() -> Result<()>) -> Result<(f64, Vec<f64>)> {
    let pgbench = server
        .command("pgbench")
        .args(["--no-vacuum", "--log", "--time=3600", &format!("--client={CLIENTS}"), database])
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let log = server.directory().join(format!("pgbench_log.{}", pgbench.id()));
    sleep(WARM_UP);
    let (from, worked, until) = (now(), work(), now());
    // This is how pgbench learns that its time is up, so it ends cleanly and flushes its log.
    process::signal(&pgbench, Signal::SIGALRM)?;
    succeeded(&pgbench.wait_with_output()?)?;
    worked?;

    let mut latencies = Vec::new();
    for line in fs::read_to_string(log)?.lines() {
        let fields = line.split(' ').map(str::parse).collect::<std::result::Result<Vec<f64>, _>>()?;
        let [_client, _number, latency, _script, seconds, microseconds] = fields[..] else {
            return Err(format!("pgbench logged {line:?}").into());
        };
        let (latency, ended) = (latency / 1e6, seconds + microseconds / 1e6);
        if ended > from && ended - latency < until {
            latencies.push(latency);
        }
    }
    Ok((until - from, latencies))
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

fn succeeded(output: &Output) -> Result<()> {
    if output.status.success() {
        return Ok(());
    }
    Err(format!("pgbench: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr)).into())
}
