//! Requests: one command that a person has agreed to, over all the times that it is resumed and all the links
//! that it reaches. No guard holds its work.
//!
//! `pgsweep.requests` has a row with each request's counts. Beside it, `ID/notes` holds what an earlier attempt
//! found, and `REQUEST/LINK` says that only the command itself may work on that link's jobs for it.

use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::sweeps;
use super::tally::{ByTable, sum_tables};
use crate::config::Setting;
use crate::error::Result;
use crate::pg::{Sql, Tx, sql};
use crate::plan::Rule;

/// It travels with the deleted keys, as `ID` or `ID:SECONDS`. Zero seconds is `--undo off`.
pub struct Request {
    pub id: String,
    pub undo: Setting<Duration>,
}

/// The requests of the tree delete in this process. Any other process has none.
#[derive(Clone, Default)]
pub struct OwnWork {
    pub requests: Vec<String>,
    pub skips_delay: bool,
}

impl OwnWork {
    /// The requests whose keys wait for no `delay`.
    pub fn undelayed(&self) -> &[String] {
        if self.skips_delay { &self.requests } else { &[] }
    }
}

impl Request {
    pub fn new(undo: Setting<Duration>) -> Self {
        Self { id: super::history::new_id(), undo }
    }

    pub fn parse(text: &str) -> Self {
        let (id, seconds) = text.split_once(':').unwrap_or((text, ""));
        let undo = match seconds.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
            None => Setting::Unset,
            Some(Duration::ZERO) => Setting::Off,
            Some(window) => Setting::On(window),
        };
        Self { id: id.to_owned(), undo }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.undo {
            Setting::Unset => formatter.write_str(&self.id),
            undo => write!(formatter, "{}:{}", self.id, undo.value().unwrap_or_default().as_secs_f64()),
        }
    }
}

/// The rule's unfinished request, which is `new` if it has none.
pub async fn open(tx: &Tx, rule: &Rule, new: &Request, reason: Option<&str>) -> Result<Request> {
    let statement = "UPDATE pgsweep.rules SET request = coalesce(request, $2), \
                     request_reason = coalesce($3, CASE WHEN request IS NOT NULL THEN request_reason END) WHERE name = $1 RETURNING request";
    let request: String = tx.value(statement, &[&rule.name, &new.to_string(), &reason]).await?;
    // A job from schema version 1 has none.
    tx.execute("UPDATE pgsweep.jobs SET request = $2 WHERE rule = $1 AND request IS NULL", &[&rule.name, &request])
        .await?;
    Ok(Request::parse(&request))
}

/// The rule's unfinished request.
pub async fn current(tx: &Tx, rule: &Rule) -> Result<Option<Request>> {
    let statement = "SELECT request FROM pgsweep.rules WHERE name = $1 AND request IS NOT NULL";
    Ok(tx.column::<String>(statement, &[&rule.name]).await?.first().map(|text| Request::parse(text)))
}

/// Stores what a later attempt at the request could not find out again.
pub async fn save_notes(tx: &Tx, request: &Request, notes: &serde_json::Value) -> Result<()> {
    let statement = "INSERT INTO pgsweep.requests (id, tables) VALUES ($1 || '/notes', $2) \
                     ON CONFLICT (id) DO UPDATE SET tables = excluded.tables, changed_at = now()";
    tx.execute(statement, &[&request.id, notes]).await.map(drop)
}

pub async fn notes<T: DeserializeOwned>(tx: &Tx, request: &Request) -> Result<Option<T>> {
    Ok(tx.documents("SELECT tables FROM pgsweep.requests WHERE id = $1 || '/notes'", &[&request.id]).await?.pop())
}

/// Keeps other processes off the jobs that `links` get for `requests`, since they do not know the choices of
/// the tree delete `owner`. It replaces what that had reserved before, so with no links it releases all.
pub async fn reserve(tx: &Tx, owner: &str, requests: &[String], links: &[String]) -> Result<()> {
    tx.execute("DELETE FROM pgsweep.requests WHERE tables ->> 'owner' = $1", &[&owner]).await?;
    let statement = "INSERT INTO pgsweep.requests (id, tables) \
         SELECT request || '/' || link, jsonb_build_object('owner', $1) FROM unnest($2) request, unnest($3) link \
         ON CONFLICT DO NOTHING";
    tx.execute(statement, &[&owner, &requests, &links]).await.map(drop)
}

/// Whether this database has keys of the requests that one of `links` has yet to act on.
pub async fn has_link_work(tx: &Tx, requests: &[String], links: &[&str]) -> Result<bool> {
    let statement = sql!(
        "{unhanded} SELECT EXISTS (SELECT FROM pgsweep.deleted WHERE request = ANY ($1) \
                                   AND source IN (SELECT source FROM pgsweep.rules WHERE name = ANY ($2))) \
           OR EXISTS (SELECT FROM unhanded JOIN pgsweep.sweeps USING (run) \
                      WHERE request = ANY ($1) AND rule = ANY ($2) AND settling_since IS NULL) \
           OR EXISTS (SELECT FROM pgsweep.jobs WHERE request = ANY ($1) AND rule = ANY ($2) AND state <> 'settling' \
                      AND (state, hold) IS DISTINCT FROM ('blocked', 'protected'))",
        unhanded = Sql::from(sweeps::WITH_UNHANDED)
    );
    tx.value(statement, &[&requests, &links]).await
}

/// Why those of the requests' jobs that wait at a legal hold do so.
pub async fn protections(tx: &Tx, requests: &[String]) -> Result<Vec<String>> {
    let statement =
        "SELECT DISTINCT cause FROM pgsweep.jobs WHERE request = ANY ($1) AND hold = 'protected' AND cause IS NOT NULL";
    tx.column(statement, &[&requests]).await
}

pub async fn close(tx: &Tx, rule: &Rule) -> Result<()> {
    tx.execute("UPDATE pgsweep.rules SET request = NULL WHERE name = $1", &[&rule.name]).await.map(drop)
}

/// What the requests have changed in this database so far.
pub async fn changes(tx: &Tx, requests: &[String]) -> Result<ByTable> {
    let statement = "SELECT tables FROM pgsweep.requests WHERE id = ANY ($1) \
         UNION ALL SELECT tables FROM pgsweep.jobs WHERE request = ANY ($1) \
         UNION ALL SELECT coalesce(tally -> 'tables', '{}') FROM pgsweep.batches b JOIN pgsweep.jobs j ON j.id = b.job \
                   WHERE request = ANY ($1)";
    Ok(sum_tables(&tx.documents::<ByTable>(statement, &[&requests]).await?))
}
