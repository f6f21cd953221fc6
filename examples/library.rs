//! pgsweep inside a service: the workers are one task among the others.
//!
//! `cargo run --example library -- pgsweep.yml`, and Ctrl-C to stop.

use std::error::Error;
use std::time::Duration;

use pgsweep::{Config, Install, Run, Sweeper};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("give the path of a pgsweep.yml")?;
    let sweeper = Sweeper::new(Config::load(path)?)?;
    sweeper.install(Install::default()).await?;

    // Clones share their connections.
    let health = tokio::spawn(report_health(sweeper.clone()));
    let workers = tokio::spawn(async move { sweeper.run(Run::default(), interrupted()).await });

    let ran = workers.await??;
    health.abort();
    println!("changed {} rows", ran.rows);
    Ok(())
}

async fn report_health(sweeper: Sweeper) {
    loop {
        match sweeper.status().await {
            Ok(status) if status.healthy => println!("healthy"),
            Ok(status) => status.problems.iter().for_each(|problem| eprintln!("{}", problem.message)),
            Err(error) => eprintln!("no status: {error}"),
        }
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}

async fn interrupted() {
    if let Err(error) = tokio::signal::ctrl_c().await {
        eprintln!("stopping, because Ctrl-C cannot be caught: {error}");
    }
}
