//! Requests: the one-off commands that have not ended. Each has a row, and a rule of its name, in every database
//! that it reaches. The row in the first of those, its home, says that it exists.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_postgres::types::Json;

use super::jobs::{New, ONLY_RUN};
use super::{history, kept, sweeps};
use crate::config::{Asked, Setting};
use crate::error::{Error, Result};
use crate::pg::{Address, Param, Sql, Tx, failpoint, record, sql};

/// For so long after it has last shown itself, whoever attends a request is taken to be alive.
const ATTENDED: Duration = Duration::from_secs(2);

static THIS_PROCESS: LazyLock<String> = LazyLock::new(history::new_id);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    /// In the history.
    pub id: String,
    /// It comes from what was asked, so the same command finds the same request again.
    pub name: String,
    /// A [`Tag`].
    pub tag: String,
    /// Stands for `asked`. A job is only worked on by a process that has planned this one.
    pub revision: String,
    /// `None` if it was begun under schema version 2, which did not store that. The same command gives it.
    pub asked: Option<Asked>,
    /// Whether its rule comes from `asked`, rather than from a config.
    pub plans_own_rule: bool,
    pub databases: Vec<String>,
    /// The links whose work it waits for.
    pub links: Vec<String>,
    /// Those below which its choices hold.
    pub changed_links: Vec<String>,
    pub skips_delay: bool,
    pub estimated_rows: i64,
    pub asked_by: Option<String>,
    pub reason: Option<String>,
    pub paused: bool,
    /// Its outcome so far, if all its work waited for a person at its last step.
    pub stuck: Option<String>,
    /// Its first jobs in this database have been made.
    pub started: bool,
    /// The oldest transaction that was running in this database when it was first stored.
    pub oldest_xid: i64,
    /// The first that had yet to begin then. A copy of the database, which `stored_in` tells from it, has other
    /// transactions. There both are 0, so that every row is newer.
    pub next_xid: i64,
    pub attended_at: Option<Timestamp>,
    /// A command, or another process, has shown in the last seconds that it is seeing to it.
    #[serde(default)]
    pub is_attended: bool,
}

/// It travels with the keys that a request deletes, as `ID` or `ID:SECONDS`, so that their children are counted and
/// kept as its own even if it has ended by then. Zero seconds is `--undo off`. A third field marks the keys of one that
/// was [withdrawn](withdraw).
pub struct Tag {
    pub id: String,
    pub undo: Setting<Duration>,
}

impl Tag {
    pub fn parse(text: &str) -> Self {
        let mut fields = text.split(':');
        let (id, seconds) = (fields.next().unwrap_or_default(), fields.next().unwrap_or_default());
        let undo = match seconds.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
            None => Setting::Unset,
            Some(Duration::ZERO) => Setting::Off,
            Some(window) => Setting::On(window),
        };
        Self { id: id.to_owned(), undo }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.undo {
            Setting::Unset => formatter.write_str(&self.id),
            undo => write!(formatter, "{}:{}", self.id, undo.value().unwrap_or_default().as_secs_f64()),
        }
    }
}

impl Request {
    pub fn new(name: &str, asked: Asked, undo: Setting<Duration>) -> Self {
        let tag = Tag { id: history::new_id(), undo };
        Self {
            name: name.to_owned(),
            tag: tag.to_string(),
            id: tag.id,
            asked: Some(asked),
            asked_by: Some(history::who()),
            ..Self::default()
        }
    }

    /// Whether it goes on only if a person acts.
    pub fn is_stopped(&self) -> bool {
        self.paused || self.asked.is_none()
    }

    pub fn home(&self) -> &str {
        self.databases.first().map_or("", String::as_str)
    }

    /// For its own rule in one database.
    pub fn first_job<'a>(&self, keyset: Option<&'a str>) -> New<'a> {
        let estimated_rows = Some(self.estimated_rows / self.databases.len().max(1) as i64);
        New { run: ONLY_RUN, keyset, origin: self.origin(), estimated_rows, job: Default::default() }
    }

    /// For the jobs that it makes.
    pub fn origin(&self) -> sweeps::Origin {
        sweeps::Origin { request: Some(self.tag.clone()), asked_by: self.asked_by.clone(), ..Default::default() }
    }
}

/// All, or the one of this name.
pub async fn read(tx: &Tx, name: Option<&str>) -> Result<Vec<Request>> {
    let statement = "SELECT to_jsonb(open) FROM ( \
           SELECT id, name, tag, revision, asked, plans_own_rule, databases, links, changed_links, skips_delay, estimated_rows, \
             asked_by, reason, paused, stuck, started, attended_at, \
             CASE WHEN stored_in <> $4 THEN 0 ELSE oldest_xid END AS oldest_xid, \
             CASE WHEN stored_in <> $4 THEN 0 ELSE next_xid END AS next_xid, \
             coalesce(attended_at > now() - $3 * interval '1 s', false) AND attended_by IS DISTINCT FROM $2 AS is_attended \
           FROM pgsweep.requests WHERE coalesce(name = $1, true) ORDER BY created_at) open";
    let (attended, here) = (failpoint::limit("ATTENDED", ATTENDED).as_secs_f64(), tx.database().identity());
    let stored: Vec<Value> = tx.documents(statement, &[&name, &*THIS_PROCESS, &attended, &here]).await?;
    stored.into_iter().map(|request| in_own_names(tx, request["databases"].clone(), request)).collect()
}

/// A config may give the only database of a request another name than its command did.
fn in_own_names<T: DeserializeOwned>(tx: &Tx, databases: Value, mut stored: Value) -> Result<T> {
    fn rename(value: &mut Value, is_name: bool, from: &Value, to: &str) {
        match value {
            _ if is_name && value == from => *value = to.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| rename(item, is_name, from, to)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    rename(field, matches!(key.as_str(), "database" | "databases" | "parent_database"), from, to);
                }
            }
            _ => {}
        }
    }
    if let Some([only]) = databases.as_array().map(Vec::as_slice) {
        rename(&mut stored, false, only, tx.database().name());
    }
    serde_json::from_value(stored).map_err(|error| Error::failed(format!("a stored request cannot be read: {error}")))
}

/// Stores the request, or takes up the one of its name unless that has the id `replaced`. Returns the tag that it has
/// then. The caller attends it.
pub async fn store(tx: &Tx, request: &Request, replaced: Option<&str>) -> Result<Tag> {
    let statement = sql!(
        "INSERT INTO pgsweep.requests AS q (id, name, tag, asked_by, reason, attended_at, stored_in, {given}) \
         SELECT id, name, tag, asked_by, reason, now(), $2, {given} FROM jsonb_populate_record(NULL::pgsweep.requests, $1) \
         ON CONFLICT (name) DO UPDATE SET (reason, submitted_at, attended_at, attended_by, {given}) = ( \
           SELECT coalesce(reason, q.reason), now(), now(), NULL, {given} FROM (SELECT excluded.*) new) \
         RETURNING tag",
        given = sql!(
            "revision, asked, plans_own_rule, databases, links, changed_links, skips_delay, estimated_rows, paused, stuck, started"
        )
    );
    tx.execute("DELETE FROM pgsweep.requests WHERE id = $1", &[&replaced]).await?;
    Ok(Tag::parse(&tx.value::<String>(statement, &[&serde_json::json!(request), &tx.database().identity()]).await?))
}

/// Comes in the transaction that makes its first jobs here. Returns `false` if another process has been quicker.
pub async fn start(tx: &Tx, request: &Request) -> Result<bool> {
    let statement = "UPDATE pgsweep.requests SET started = true WHERE id = $1 AND revision = $2 AND NOT started";
    Ok(tx.execute(statement, &[&request.id, &request.revision]).await? > 0)
}

pub async fn start_again(tx: &Tx, request: &Request) -> Result<()> {
    tx.execute("UPDATE pgsweep.requests SET started = false WHERE id = $1", &[&request.id]).await.map(drop)
}

/// Who shows that they are seeing to a request. That only spares others the same work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attendant {
    Command,
    Worker,
    Nobody,
}

pub async fn attend(tx: &Tx, request: &Request, attendant: Attendant) -> Result<()> {
    let statement =
        "UPDATE pgsweep.requests SET attended_at = CASE WHEN $2 THEN now() END, attended_by = $3 WHERE id = $1";
    let worker = (attendant == Attendant::Worker).then_some(THIS_PROCESS.as_str());
    tx.execute(statement, &[&request.id, &(attendant != Attendant::Nobody), &worker]).await.map(drop)
}

pub async fn set_paused(tx: &Tx, names: &[String], paused: bool) -> Result<()> {
    tx.execute("UPDATE pgsweep.requests SET paused = $2 WHERE name = ANY ($1)", &[&names, &paused]).await.map(drop)
}

pub async fn set_stuck(tx: &Tx, request: &Request, outcome: Option<&str>) -> Result<()> {
    tx.execute("UPDATE pgsweep.requests SET stuck = $2 WHERE id = $1", &[&request.id, &outcome]).await.map(drop)
}

/// What its command and its workers have found out so far, and how often that has been saved.
pub async fn findings<T: DeserializeOwned>(tx: &Tx, name: &str) -> Result<Option<(T, i64)>> {
    let statement = "SELECT findings, saves FROM pgsweep.requests WHERE name = $1 AND findings IS NOT NULL";
    let Some((mut stored, saves)) = tx.first::<(Value, i64)>(statement, &[&name]).await? else { return Ok(None) };
    Ok(Some((in_own_names(tx, stored["databases"].take(), stored["found"].take())?, saves)))
}

/// With `seen`, it returns `false` and saves nothing if someone else has saved since.
pub async fn save_findings(tx: &Tx, request: &Request, found: &Value, seen: Option<i64>) -> Result<bool> {
    let statement = "UPDATE pgsweep.requests SET saves = saves + 1, findings = jsonb_build_object('databases', $3, 'found', $2) \
         WHERE name = $1 AND coalesce(saves = $4, true)";
    Ok(tx.execute(statement, &[&request.name, found, &request.databases, &seen]).await? > 0)
}

/// Keeps these chunks of the undo store from expiring until the request ends. Returns how many are gone already.
pub async fn pin(tx: &Tx, request: &Request, chunks: &[i64]) -> Result<i64> {
    kept::lock_expiry(tx).await?;
    let statement = "UPDATE pgsweep.requests SET chunks = ARRAY(SELECT unnest(chunks) UNION SELECT unnest($2)) WHERE id = $1 \
         RETURNING cardinality($2) - (SELECT count(*) FROM pgsweep.kept WHERE id = ANY ($2))";
    Ok(tx.column(statement, &[&request.id, &chunks]).await?.pop().unwrap_or_default())
}

/// Removes the request, and its rule unless that is the config's. With an `outcome`, its entry in the history says so.
pub async fn remove(tx: &Tx, id: &str, outcome: Option<&str>, notes: &[String]) -> Result<()> {
    tx.execute(include_str!("end_request.sql"), &[&id, &outcome, &notes]).await.map(drop)
}

/// Removes the row of a request that has none at home, unless its command may be about to store that.
pub async fn remove_stray(tx: &Tx, id: &str) -> Result<()> {
    let statement = "SELECT FROM pgsweep.requests WHERE id = $1 AND attended_at > now() - interval '2 min'";
    if tx.execute(statement, &[&id]).await? == 0 { remove(tx, id, None, &[]).await } else { Ok(()) }
}

record! {
    /// Jobs of a request that are alike. Those that are only settling do not count.
    pub struct Jobs {
        pub rule: String,
        /// They go on only if someone acts, or after a back-off.
        pub is_stuck: bool,
        pub is_protected: bool,
        pub cause: Option<String>,
        pub paused: bool,
        /// Of the oldest, in seconds.
        pub age: f64,
        pub staged_rows: i64,
        pub refused: Json<Vec<Address>>,
    }
}

pub async fn jobs(tx: &Tx, request: &Request) -> Result<Vec<Jobs>> {
    let statement = sql!(include_str!("request_jobs.sql"), is_due = Sql::from(super::due::BLOCKED_IS_DUE));
    let params: [&dyn Param; 4] = [&request.name, &request.tag, &request.links, &crate::job::LOCK_TRIES];
    tx.all(statement, &params).await
}

/// Whether keys that the request has deleted here have yet to become jobs of its links.
pub async fn has_queued_keys(tx: &Tx, request: &Request) -> Result<bool> {
    let statement = sql!(
        "{unhanded} SELECT EXISTS (SELECT FROM pgsweep.requests q, pgsweep.deleted d WHERE q.tag = $1 AND d.request = $1 \
             AND d.source = ANY (ARRAY(SELECT source FROM pgsweep.rules WHERE name = ANY ($2))) AND d.at >= q.created_at) \
           OR EXISTS (SELECT FROM unhanded JOIN pgsweep.sweeps USING (run) \
             WHERE request = $1 AND rule = ANY ($2) AND settling_since IS NULL)",
        unhanded = Sql::from(sweeps::WITH_UNHANDED)
    );
    tx.value(statement, &[&request.tag, &request.links]).await
}

/// One of its links that has lost work to `cancel` since the request began, and has not been verified since.
pub async fn cancelled_link(tx: &Tx, request: &Request) -> Result<Option<String>> {
    let statement = "SELECT r.name FROM pgsweep.requests q, pgsweep.gaps g JOIN pgsweep.rules r ON r.name = g.rule \
         WHERE q.id = $1 AND r.name = ANY ($2) AND g.reason = $3 AND g.at > greatest(q.created_at, r.verified_at) LIMIT 1";
    Ok(tx.column(statement, &[&request.id, &request.links, &super::gaps::CANCELLED]).await?.pop())
}

/// How a request's own job ran to its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OwnOutcome {
    Done,
    /// Some rows that it chose have stayed.
    Incomplete,
}

/// `None` unless the open request of this name has had such a job here.
pub async fn own_outcome(tx: &Tx, name: &str) -> Result<Option<OwnOutcome>> {
    let statement = "SELECT outcome = 'done' FROM pgsweep.requests q JOIN pgsweep.history h ON (h.id, h.rule) = (q.id, q.name) \
                     WHERE name = $1 AND outcome IN ('done', 'incomplete')";
    let is_done: Option<bool> = tx.column(statement, &[&name]).await?.pop();
    Ok(is_done.map(|is_done| if is_done { OwnOutcome::Done } else { OwnOutcome::Incomplete }))
}

/// For a request whose own job has ended, and has turned out to leave rows.
pub async fn note_incomplete(tx: &Tx, request: &Request, cause: &str) -> Result<()> {
    let statement = "UPDATE pgsweep.history SET outcome = 'incomplete', notes = notes || $3::text \
                     WHERE id = $1 AND rule = $2 AND outcome = 'done'";
    tx.execute(statement, &[&request.id, &request.name, &cause]).await.map(drop)
}

/// Whether the run of the open request of this name has given way here.
pub async fn was_superseded(tx: &Tx, name: &str) -> Result<bool> {
    let statement = "SELECT EXISTS (SELECT FROM pgsweep.requests q JOIN pgsweep.history h ON (h.id, h.rule) = (q.id, q.name) \
                     WHERE name = $1 AND outcome = 'superseded')";
    tx.value(statement, &[&name]).await
}

/// Whether a restore has put rows into the table with this label since the request was made.
pub async fn precedes_restore(tx: &Tx, name: &str, table: &str) -> Result<bool> {
    let statement = "SELECT EXISTS (SELECT FROM pgsweep.requests q JOIN pgsweep.history h ON h.started_at > q.created_at \
                     WHERE q.name = $1 AND h.kind = 'restore' AND h.tables ? $2)";
    tx.value(statement, &[&name, &table]).await
}

/// What is left of its links' work goes on as those are configured, but for a window of its own.
pub async fn withdraw(tx: &Tx, request: &Request) -> Result<()> {
    let Tag { id, undo } = Tag::parse(&request.tag);
    let seconds = undo.value().map(|window| window.as_secs_f64().to_string()).unwrap_or_default();
    let tag = format!("{id}:{seconds}:withdrawn");
    let statement = "WITH queued AS (UPDATE pgsweep.deleted SET request = $2 WHERE request = $1) \
                     UPDATE pgsweep.sweeps SET request = $2 WHERE request = $1";
    tx.execute(statement, &[&request.tag, &tag]).await?;
    super::jobs::withdraw(tx, &request.tag, &tag).await
}
