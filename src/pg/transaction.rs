//! A bounded transaction. Every setting is `SET LOCAL`, so nothing leaks through a pooler.
//!
//! Statements with no result to wait for, such as `BEGIN`, `SET` and `SAVEPOINT`, are queued and travel with
//! the next one that has. So they cost no round trip.

use std::future::Future;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

use deadpool::managed::Object;
use futures_util::FutureExt;
use futures_util::future::join;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio_postgres::Client;
use tokio_postgres::types::{FromSqlOwned, Json, ToSql, Type};
use tokio_util::task::TaskTracker;

use super::connect::Connection;
use super::database::{Connector, Database, SILENT};
use super::failpoint::{self, Boundary};
use super::settings::{Bounds, Inherited};
use super::{FromRow, Param, Row, Sql, busy};
use crate::error::{Error, Fault, Result};

/// How long past the server's own time bound a reply may be before the server counts as gone.
const GRACE: Duration = Duration::from_secs(5);

const UNDO: &str = "ROLLBACK TO attempt; RELEASE attempt";

static ROLLBACKS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// Lets dropped transactions end before the process does. A pooler discards a server connection
/// whose client leaves inside one.
#[cfg(feature = "cli")]
pub async fn finish_rollbacks() {
    ROLLBACKS.close();
    let _ = tokio::time::timeout(Duration::from_secs(1), ROLLBACKS.wait()).await;
}

/// For a background task's statement, which the process should not leave half-way either. Once the process is
/// ending, it is never sent.
pub async fn before_exit<T>(statement: impl Future<Output = T>) -> T {
    let under_way = ROLLBACKS.token();
    if ROLLBACKS.is_closed() {
        drop(under_way);
        return std::future::pending().await;
    }
    statement.await
}

enum OnSuccess {
    Keep,
    Undo,
}

pub struct Tx {
    database: Database,
    client: Option<Object<Connector>>,
    patience: Duration,
    open: bool,
    durable: AtomicBool,
    one_snapshot: bool,
    queued: Mutex<Vec<Sql>>,
    /// Requests whose replies nobody has waited for to the end.
    unanswered: AtomicUsize,
    /// When the first of those was sent.
    busy_since: Mutex<Instant>,
    /// Known once the server has answered the prologue.
    inherited: OnceLock<Inherited>,
}

impl Tx {
    /// Each statement commits by itself until [`Self::begin`].
    pub(super) fn new(database: Database, client: Object<Connector>, statement: Duration) -> Self {
        Self {
            database,
            client: Some(client),
            patience: statement + GRACE,
            open: false,
            durable: AtomicBool::new(true),
            one_snapshot: false,
            queued: Mutex::default(),
            unanswered: AtomicUsize::new(0),
            busy_since: Mutex::new(Instant::now()),
            inherited: OnceLock::new(),
        }
    }

    pub(super) fn begin(&mut self, prologue: Sql, bounds: Bounds) {
        self.open = true;
        self.durable = AtomicBool::new(bounds.durable);
        self.one_snapshot = bounds.one_snapshot;
        self.queue(prologue);
    }

    /// For statements that cannot fail on a sound connection, such as `SET LOCAL`.
    pub fn queue(&self, statements: impl Into<Sql>) {
        self.queued.lock().push(statements.into());
    }

    /// Sends what is queued. The transaction cannot go on if that fails, since a savepoint may be missing.
    pub(super) async fn flush(&self) -> Result<()> {
        let queued = Sql::join(std::mem::take(&mut *self.queued.lock()), "; ");
        if queued.as_str().is_empty() {
            return Ok(());
        }
        let replies = match self.bounded(self.client()?.simple_query(queued.as_str())).await {
            Err(error) if !error.is(Fault::Unavailable) => return Err(self.give_up(error)),
            replies => replies?,
        };
        match Inherited::read(&replies) {
            // A pooler may have moved on to one, and its stale rows must never answer a probe.
            Some(Inherited { on_standby: true, .. }) => Err(self.give_up(Error::failed("it has become a standby"))),
            Some(inherited) => {
                self.inherited.get_or_init(|| inherited);
                Ok(())
            }
            None => Ok(()),
        }
    }

    /// Whether `session_replication_role` turns triggers and real keys off. Known after the first statement.
    pub fn skips_triggers(&self) -> bool {
        self.inherited.get().is_some_and(|inherited| inherited.skips_triggers)
    }

    /// Whether the server's row counters work. Known after the first statement.
    pub fn counts_rows(&self) -> bool {
        self.inherited.get().is_some_and(|inherited| inherited.counts_rows)
    }

    pub fn has_one_snapshot(&self) -> bool {
        self.one_snapshot
    }

    /// Makes the commit wait for the disk after all.
    pub fn make_durable(&self) {
        self.durable.store(true, Ordering::Relaxed);
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    pub(super) fn connection(&self) -> Option<Arc<Connection>> {
        self.client.as_deref().cloned()
    }

    /// Gives up on the connection, whose server may never answer.
    fn close(&self) {
        if let Some(connection) = &self.client {
            connection.close();
        }
    }

    /// Lets the client wait for statements that the caller gives a longer time bound.
    pub fn allow(&mut self, statement: Duration) {
        self.patience = self.patience.max(statement + GRACE);
    }

    /// Statements with no parameters and no result. Never give it a user's SQL: it accepts `;`.
    pub async fn run(&self, statements: impl Into<Sql>) -> Result<()> {
        self.send(self.client()?.batch_execute(statements.into().as_str())).await
    }

    pub async fn execute(&self, statement: impl Into<Sql>, params: &[&dyn Param]) -> Result<i64> {
        let rows = self.send(self.client()?.execute_typed(statement.into().as_str(), &typed(params))).await?;
        Ok(i64::try_from(rows).unwrap_or(i64::MAX))
    }

    /// Until the transaction ends. Unlike `SET LOCAL`, it takes the name as a value.
    pub async fn set(&self, name: &str, value: &str) -> Result<()> {
        self.execute("SELECT set_config($1, $2, true)", &[&name, &value]).await.map(drop)
    }

    pub async fn all<T: FromRow>(&self, statement: impl Into<Sql>, params: &[&dyn Param]) -> Result<Vec<T>> {
        let rows = self.send(self.client()?.query_typed(statement.into().as_str(), &typed(params))).await?;
        rows.into_iter().map(|row| T::from_row(Row(row))).collect()
    }

    pub async fn first<T: FromRow>(&self, statement: impl Into<Sql>, params: &[&dyn Param]) -> Result<Option<T>> {
        Ok(self.all(statement, params).await?.into_iter().next())
    }

    pub async fn one<T: FromRow>(&self, statement: impl Into<Sql>, params: &[&dyn Param]) -> Result<T> {
        self.first(statement, params)
            .await?
            .ok_or_else(|| Error::failed("the server returned no row where one was due"))
    }

    pub async fn value<T: FromSqlOwned>(&self, statement: impl Into<Sql>, params: &[&dyn Param]) -> Result<T> {
        Ok(self.one::<(T,)>(statement, params).await?.0)
    }

    pub async fn column<T: FromSqlOwned>(&self, statement: impl Into<Sql>, params: &[&dyn Param]) -> Result<Vec<T>> {
        Ok(self.all::<(T,)>(statement, params).await?.into_iter().map(|row| row.0).collect())
    }

    /// Reads a column of JSON documents.
    pub async fn documents<T: DeserializeOwned>(
        &self,
        statement: impl Into<Sql>,
        params: &[&dyn Param],
    ) -> Result<Vec<T>> {
        Ok(self.column::<Json<T>>(statement, params).await?.into_iter().map(|json| json.0).collect())
    }

    /// Runs `work` under a savepoint, and undoes it if it fails. The transaction can go on
    /// afterwards, unless the error [ends it](Error::ends_transaction).
    pub fn savepoint<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        // Boxed, because savepoints nest, and each level would otherwise double the future's size.
        self.under_savepoint(Box::pin(work), OnSuccess::Keep)
    }

    /// Runs `work` to see whether it fails, and undoes it either way.
    pub fn rehearse<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        self.under_savepoint(Box::pin(work), OnSuccess::Undo)
    }

    /// As [`Self::savepoint`], with the errors that end the transaction on the outside.
    pub fn attempt<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<Result<T>>> {
        self.savepoint(work).map(|result| match result {
            Err(error) if error.ends_transaction() => Err(error),
            result => Ok(result),
        })
    }

    async fn under_savepoint<T>(&self, work: impl Future<Output = Result<T>>, on_success: OnSuccess) -> Result<T> {
        self.queue("SAVEPOINT attempt");
        match (work.await, on_success) {
            (Ok(value), OnSuccess::Keep) => {
                self.queue("RELEASE attempt");
                Ok(value)
            }
            (Err(error), _) if error.is(Fault::Unavailable) => Err(error),
            (result, _) => self.run(UNDO).await.and(result),
        }
    }

    /// Runs `work` between two sets of settings. If it fails, the rollback of a savepoint has to undo the first.
    pub async fn between<T>(
        &self,
        before: impl Into<Sql>,
        work: impl Future<Output = Result<T>>,
        after: impl Into<Sql>,
    ) -> Result<T> {
        self.queue(before);
        let value = work.await?;
        self.queue(after);
        Ok(value)
    }

    /// How long the server lets a transaction wait for a lock before it looks for a deadlock.
    pub fn deadlock_timeout(&self) -> Duration {
        self.client.as_deref().map_or(Duration::ZERO, |connection| connection.deadlock_timeout)
    }

    #[track_caller]
    pub fn commit(self) -> impl Future<Output = Result<()>> {
        self.commit_at(Location::caller())
    }

    pub(super) async fn commit_at(mut self, boundary: Boundary) -> Result<()> {
        if self.inherited.get().is_none() {
            // Nothing has been sent.
            return Ok(());
        }
        failpoint::pass("before", boundary);
        let is_asynchronous = self.inherited.get().is_some_and(|inherited| inherited.commits_asynchronously);
        match (self.durable.load(Ordering::Relaxed), is_asynchronous) {
            (false, _) => self.queue("SET LOCAL synchronous_commit = off"),
            // Any higher level would wait for standbys that the user has chosen not to wait for.
            (true, true) => self.queue("SET LOCAL synchronous_commit = local"),
            (true, false) => {}
        }
        self.run("COMMIT").await?;
        failpoint::pass("after", boundary);
        self.open = false;
        Ok(())
    }

    /// Does not wait for the reply: the connection's next statement queues behind it.
    pub fn rollback(self) {
        drop(self);
    }

    fn client(&self) -> Result<&Client> {
        self.client.as_deref().map(|connection| &connection.client).ok_or_else(|| Error::failed("no connection"))
    }

    /// Sends a request together with what is queued.
    fn send<T>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> impl Future<Output = Result<T>> {
        // Boxed, because its size would be in every future above it, and a debug build copies those on the stack.
        Box::pin(self.send_unboxed(request))
    }

    async fn send_unboxed<T>(&self, request: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let (flushed, reply) = join(self.flush(), self.bounded(request)).await;
        flushed?;
        reply.map_err(|error| match self.inherited.get() {
            _ if !error.is(Fault::ReadOnly) => error,
            // It was pgsweep that made this transaction read-only.
            Some(Inherited { read_only: false, .. }) => Error::rejected(error),
            _ => self.database.frozen(),
        })
    }

    async fn bounded<T>(&self, reply: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let sent_at = Instant::now();
        if self.unanswered.fetch_add(1, Ordering::Relaxed) == 0 {
            *self.busy_since.lock() = sent_at;
        }
        let reply = tokio::time::timeout(self.patience, reply).await;
        self.database.note_reply(sent_at.elapsed());
        if self.unanswered.fetch_sub(1, Ordering::Relaxed) == 1 {
            busy::add(self.busy_since.lock().elapsed().saturating_sub(self.database.round_trip()));
        }
        let error = match reply {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => Error::from(error),
            Err(_) => Error::database(Fault::Unavailable, SILENT, None),
        };
        Err(if error.is(Fault::Unavailable) { self.give_up(error) } else { error })
    }

    fn give_up(&self, error: Error) -> Error {
        self.close();
        self.database.lost(error)
    }
}

impl Drop for Tx {
    fn drop(&mut self) {
        let Some(pooled) = self.client.take().filter(|_| self.open) else { return };
        let is_busy = self.unanswered.load(Ordering::Relaxed) > 0;
        if self.inherited.get().is_none() && !is_busy {
            // Nothing has been sent.
            return;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return pooled.close() };
        let connection = Arc::clone(&pooled);
        // Nobody must queue behind a statement that was given up on, and may run for long yet.
        let (withheld, _lent_after_sending) = if is_busy { (Some(pooled), None) } else { (None, Some(pooled)) };
        let mut rollback = Box::pin(async move {
            if !matches!(tokio::time::timeout(GRACE, connection.client.batch_execute("ROLLBACK")).await, Ok(Ok(()))) {
                connection.close();
            }
            drop(withheld);
        });
        // The first poll sends it, which has to come before the pool lends the connection again.
        if tokio::task::unconstrained(&mut rollback).now_or_never().is_none() {
            runtime.spawn(ROLLBACKS.track_future(rollback));
        }
    }
}

/// Sends two statements of one transaction in one round trip. The first one's error is the cause of any other.
pub async fn pipeline<A, B>(
    first: impl Future<Output = Result<A>>,
    second: impl Future<Output = Result<B>>,
) -> Result<(A, B)> {
    let (first, second) = join(first, second).await;
    Ok((first?, second?))
}

fn typed<'a>(params: &[&'a dyn Param]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    params.iter().map(|param| param.typed()).collect()
}
