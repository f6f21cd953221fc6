//! Jobs: one rule, run once. Every statement that writes a job's row is here, and a job's state is only ever
//! written by [`create`] and [`save`], as `job::transition` has left it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::sweeps::Origin;
use crate::config::Safeguards;
use crate::error::Result;
use crate::job::Job;
use crate::job::tally::all_rows;
use crate::pg::{Param, Sql, Tx, sql};
use crate::plan::Rule;

/// The `run` of every job that has no sweep, so that a rule has one such job at most.
pub const ONLY_RUN: &str = "purge";

/// The columns that a [`Job`] has.
const JOB_COLUMNS: &str = "state, pass, rows_done, tables, notes, passes, failures, hold, cause, awaiting, \
     blocked_keysets, refused, facts, writers, pass_started_at, settle_from";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRow {
    pub id: i64,
    pub fingerprint: String,
    pub keyset: Option<String>,
    /// The job whose crawl takes this one's keys too.
    pub leader: Option<i64>,
    pub oldest: Timestamp,
    pub newest: Timestamp,
    pub due_at: Timestamp,
    /// It is of a tree delete, a fix or a restore, which a person has agreed to with all that follows.
    is_agreed: bool,
    approved: bool,
    /// If a person was shown an exact count: the total of rows up to which their approval holds.
    approved_total: Option<i64>,
    #[serde(flatten)]
    pub job: Job,
    /// The rule's, as installed.
    pub safeguards: Safeguards,
    /// The database's clock when the job was read.
    pub now: Timestamp,
}

/// How much of a job's work a person has agreed to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Approval {
    /// So many more rows, which may be none.
    Rows(i64),
    All,
}

impl JobRow {
    pub fn approval(&self) -> Approval {
        match (self.approved || self.is_agreed, self.approved_total) {
            (false, _) => Approval::Rows(0),
            (true, Some(total)) => Approval::Rows((total - all_rows(&self.job.history.tables)).max(0)),
            (true, None) => Approval::All,
        }
    }

    pub fn approve(&mut self, approval: Approval) {
        self.approved = true;
        self.approved_total = match approval {
            Approval::Rows(rows) => Some(rows + all_rows(&self.job.history.tables)),
            Approval::All => None,
        };
        self.due_at = self.now;
        self.job.tell(crate::job::Event::Approved);
    }
}

/// What some jobs that are created together have in common.
#[derive(Default)]
pub struct New<'a> {
    /// A rule has one job for each.
    pub run: &'a str,
    pub keyset: Option<&'a str>,
    pub origin: Origin,
    pub estimated_rows: Option<i64>,
    pub job: Job,
}

/// Gives each rule a job, unless it has one for this run. Returns the ids of those that are new.
pub async fn create<'a>(tx: &Tx, rules: impl IntoIterator<Item = &'a Rule>, new: &New<'_>) -> Result<Vec<i64>> {
    let (names, fingerprints, ranks): (Vec<&str>, Vec<&str>, Vec<i64>) =
        rules.into_iter().map(|rule| (rule.name.as_str(), rule.fingerprint.as_str(), rule.rank)).collect();
    let statement = sql!(
        "INSERT INTO pgsweep.jobs (rule, fingerprint, table_height, run, keyset, oldest, newest, request, asked_by, \
           estimated_rows, {columns}) \
         SELECT rules.*, $4, $5, now() - $6 * interval '1 s', now() - $7 * interval '1 s', $8, $9, $10, {columns} \
         FROM unnest($1, $2, $3) rules, jsonb_populate_record(NULL::pgsweep.jobs, $11) job \
         ON CONFLICT DO NOTHING RETURNING id",
        columns = Sql::from(JOB_COLUMNS)
    );
    let New { run, keyset, origin, estimated_rows, job } = new;
    let Origin { oldest_age, newest_age, request, asked_by } = origin;
    let job = &serde_json::json!(job);
    let params: [&dyn Param; 11] =
        [&names, &fingerprints, &ranks, run, keyset, oldest_age, newest_age, request, asked_by, estimated_rows, job];
    tx.column(statement, &params).await
}

/// Creates a job per rule over the stored keyset of that `run`. Repeating it changes nothing.
pub async fn create_for_sweep(tx: &Tx, rules: &[Arc<Rule>], run: &str, origin: &Origin) -> Result<()> {
    let new = New { run, keyset: Some(run), origin: origin.clone(), ..New::default() };
    create(tx, rules.iter().map(AsRef::as_ref), &new).await.map(drop)
}

/// `clauses` pick among the jobs `j` of the rules `r`, and may lock them.
pub(super) async fn read(tx: &Tx, clauses: impl Into<Sql>, params: &[&dyn Param]) -> Result<Vec<JobRow>> {
    let statement = sql!(
        "SELECT to_jsonb(j) - 'merged_runs' || jsonb_build_object('now', clock_timestamp(), 'safeguards', safeguards, \
           'is_agreed', j.request IS NOT NULL AND j.request NOT LIKE '%:withdrawn' AND kind <> 'purge') \
         FROM pgsweep.jobs j JOIN pgsweep.rules r ON r.name = j.rule {clauses}",
        clauses = clauses.into()
    );
    tx.documents(statement, params).await
}

pub async fn peek(tx: &Tx, job: i64) -> Result<Option<JobRow>> {
    Ok(read(tx, "WHERE j.id = $1", &[&job]).await?.pop())
}

/// For jobs that this transaction has locked.
pub async fn save(tx: &Tx, jobs: &[JobRow]) -> Result<()> {
    let statement = sql!(
        "UPDATE pgsweep.jobs j SET served_at = clock_timestamp(), (collected_at, {columns}) = ( \
           SELECT CASE WHEN j.rows_done < new.rows_done THEN now() ELSE j.collected_at END, {columns} \
           FROM jsonb_populate_record(NULL::pgsweep.jobs, $2 -> (array_position($1, j.id) - 1)) new) \
         WHERE id = ANY ($1)",
        columns = sql!(
            "fingerprint, keyset, leader, oldest, newest, due_at, approved, approved_total, {job}",
            job = Sql::from(JOB_COLUMNS)
        )
    );
    let ids: Vec<i64> = jobs.iter().map(|row| row.id).collect();
    tx.execute(statement, &[&ids, &serde_json::json!(jobs)]).await.map(drop)
}

/// Locks the jobs that meet `condition`, changes each, and returns how many they are.
pub(super) async fn change(
    tx: &Tx,
    condition: &'static str,
    params: &[&dyn Param],
    change: impl FnMut(&mut JobRow),
) -> Result<i64> {
    wait_for_steps(tx);
    let clauses = sql!("WHERE {condition} ORDER BY j.id FOR NO KEY UPDATE OF j", condition = Sql::from(condition));
    let mut jobs = read(tx, clauses, params).await?;
    jobs.iter_mut().for_each(change);
    save(tx, &jobs).await.map(|()| jobs.len() as i64)
}

/// A crawl step may have to end first, and only pgsweep ever waits for these rows.
fn wait_for_steps(tx: &Tx) {
    tx.queue("SET LOCAL lock_timeout = '5s'");
}

/// Removes the jobs that were merged into `heir`, which stands for their sweeps from now on.
pub(super) async fn remove_merged(tx: &Tx, heir: i64, merged: &[i64]) -> Result<()> {
    let statement = "WITH gone AS (DELETE FROM pgsweep.jobs WHERE id = ANY ($2) RETURNING run || merged_runs AS runs) \
         UPDATE pgsweep.jobs SET merged_runs = merged_runs || ARRAY(SELECT unnest(runs) FROM gone) WHERE id = $1";
    tx.execute(statement, &[&heir, &merged]).await.map(drop)
}

/// Ends the back-off of the rules' blocked jobs, and returns how many there were.
pub async fn retry(tx: &Tx, rules: &[String]) -> Result<i64> {
    let statement = "UPDATE pgsweep.jobs SET due_at = now(), failures = 0 WHERE rule = ANY ($1) AND cause IS NOT NULL";
    tx.execute(statement, &[&rules]).await
}

/// Ends every job of these rules, once those who work on them have committed.
pub async fn end_all(tx: &Tx, rules: &[String], outcome: &str) -> Result<()> {
    end(tx, &lock_all(tx, rules, None).await?, outcome, None).await
}

/// Gives a request's jobs another tag. Those with rows left start over, and so meet their guard and their delay.
pub(super) async fn withdraw(tx: &Tx, tag: &str, new_tag: &str) -> Result<()> {
    let jobs = lock_with_batches(tx, "request = $1", &[&tag]).await?;
    let statement = "UPDATE pgsweep.jobs SET request = $2, fingerprint = CASE state WHEN 'settling' THEN fingerprint ELSE '' END \
                     WHERE id = ANY ($1)";
    tx.execute(statement, &[&jobs, &new_tag]).await.map(drop)
}

/// A command has taken up the purge's run, and means the rows that have come since that began too.
pub async fn ask_again(tx: &Tx, rule: &str) -> Result<()> {
    let statement =
        "UPDATE pgsweep.jobs SET facts = facts || '{asked_again}' WHERE rule = $1 AND 'asked_again' <> ALL (facts)";
    tx.execute(statement, &[&rule]).await.map(drop)
}

/// Ends the waits for other transactions, which may be over by now. A request that is stuck has no such wait.
pub async fn end_waits(tx: &Tx) -> Result<()> {
    let statement = "UPDATE pgsweep.jobs SET due_at = now() WHERE id IN (SELECT id FROM pgsweep.jobs \
           WHERE due_at > now() AND due_at < now() + interval '1 d' \
             AND (state = 'settling' OR hold IN ('lock', 'guard', 'protected')) FOR NO KEY UPDATE SKIP LOCKED)";
    tx.execute(statement, &[]).await.map(drop)
}

/// For the script that lifts a legal hold.
pub const RETRY_PROTECTED: &str = "UPDATE pgsweep.jobs SET due_at = now() WHERE hold = 'protected';";

/// Makes the jobs that meet `condition` start over at their next step. No batch of theirs is claimed until then.
pub fn outdate(condition: Sql) -> Sql {
    sql!("UPDATE pgsweep.jobs j SET fingerprint = '' WHERE {condition};", condition)
}

/// For a script: jobs start over if their rule has another definition, and no approval passes to that.
pub const OUTDATE_REDEFINED: &str = "UPDATE pgsweep.jobs j SET fingerprint = '', approved = false FROM pgsweep.rules r\n  \
     WHERE r.name = j.rule AND j.fingerprint NOT IN ('', r.fingerprint);";

/// Locks the jobs that a person or a schedule started as this run of the history, for removal.
pub async fn lock_run(tx: &Tx, run: &str) -> Result<Vec<i64>> {
    lock_with_batches(tx, "asked_by IS NOT NULL AND pgsweep.run_id(j) = $1", &[&run]).await
}

/// Locks the rules' jobs for removal: those with staged batches, those without, or all.
pub async fn lock_all(tx: &Tx, rules: &[String], staged: Option<bool>) -> Result<Vec<i64>> {
    let condition = "rule = ANY ($1) \
         AND coalesce($2 = EXISTS (SELECT FROM pgsweep.batches WHERE job = j.id AND state <> 'done'), true)";
    lock_with_batches(tx, condition, &[&rules, &staged]).await
}

async fn lock_with_batches(tx: &Tx, condition: &'static str, params: &[&dyn Param]) -> Result<Vec<i64>> {
    wait_for_steps(tx);
    let statement = sql!(
        "SELECT id FROM pgsweep.jobs j WHERE {condition} ORDER BY id FOR UPDATE",
        condition = Sql::from(condition)
    );
    let jobs = tx.column(statement, params).await?;
    tx.execute("SELECT FROM pgsweep.batches WHERE job = ANY ($1) FOR UPDATE", &[&jobs]).await.map(|_| jobs)
}

/// Removes jobs of any kind, adds them to their rules' totals, and puts them in the history.
pub async fn end(tx: &Tx, jobs: &[i64], outcome: &str, cutoff: Option<Timestamp>) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    tx.execute(ending(sql!("$1"), sql!("$2"), sql!("$3")), &[&jobs, &outcome, &cutoff]).await.map(drop)
}

/// [`end`] for a script. `jobs` is an array.
pub fn end_statement(jobs: Sql, outcome: &str) -> Sql {
    ending(jobs, Sql::literal(outcome), sql!("NULL::timestamptz"))
}

fn ending(jobs: Sql, outcome: Sql, cutoff: Sql) -> Sql {
    sql!(include_str!("end_jobs.sql"), jobs, outcome, cutoff)
}

/// One name for each job.
pub async fn rules_of(tx: &Tx, jobs: &[i64]) -> Result<Vec<String>> {
    tx.column("SELECT rule FROM pgsweep.jobs WHERE id = ANY ($1)", &[&jobs]).await
}

/// The sweeps that these jobs belong to.
pub async fn sweeps_of(tx: &Tx, jobs: &[i64]) -> Result<Vec<String>> {
    tx.column(
        "SELECT DISTINCT unnest(run || merged_runs) FROM pgsweep.jobs WHERE id = ANY ($1) AND keyset IS NOT NULL",
        &[&jobs],
    )
    .await
}

/// Those of `runs` that still have a job here.
pub async fn runs_among(tx: &Tx, runs: &[&str]) -> Result<Vec<String>> {
    tx.column("SELECT unnest(run || merged_runs) FROM pgsweep.jobs INTERSECT SELECT unnest($1)", &[&runs]).await
}
