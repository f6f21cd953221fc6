//! The demo's purge, checked with plain SQL.

use std::time::Instant;

use serde::Serialize;

use super::sample::Sample;
use crate::cli::output::{note, plural};
use crate::cli::progress::meter;
use crate::cli::purge::lines;
use crate::error::Result;
use crate::{Purge, PurgePlan, Sweeper};

const TABLE: &str = "web_hook_logs";

#[derive(Serialize)]
pub struct Outcome {
    pub table: &'static str,
    rows_before: i64,
    expired: i64,
    deleted: i64,
    seconds: f64,
    pub verified: bool,
}

pub async fn run(sweeper: &Sweeper, sample: &Sample) -> Result<Outcome> {
    let (rows_before, expired) = census(sample).await?;
    let started = Instant::now();
    let planned = |plan: &PurgePlan| lines(plan).iter().for_each(|line| note(format_args!("  {line}")));
    let request = Purge::named("old_logs");
    sweeper.purge(request, planned, meter("rows"), std::future::pending()).await?;
    let seconds = started.elapsed().as_secs_f64();
    let (rows, missed) = census(sample).await?;
    let deleted = rows_before - rows;
    Ok(Outcome { table: TABLE, rows_before, expired, deleted, seconds, verified: missed == 0 && deleted == expired })
}

/// All rows, and the expired ones.
async fn census(sample: &Sample) -> Result<(i64, i64)> {
    let statement = "SELECT count(*), count(*) FILTER (WHERE created_at < now() - interval '30 d') FROM web_hook_logs";
    sample.begin_at(TABLE).await?.one(statement, &[]).await
}

impl Outcome {
    pub fn verdict(&self) -> String {
        let Self { table, seconds, .. } = self;
        let (deleted, kept) = (plural(self.deleted, "expired row"), plural(self.rows_before - self.deleted, "row"));
        format!("Verified: {deleted} purged from {table} in {seconds:.1} s, and the other {kept} kept.")
    }
}
