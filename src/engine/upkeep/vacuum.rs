//! Vacuums: of a table after a large purge, if its rule asks, and of the tables that keys pass through.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio_util::task::TaskTracker;

use crate::engine::Engine;
use crate::error::Result;
use crate::job::History;
use crate::pg::{Bounds, Database, Tx, stats};
use crate::plan::Rule;
use crate::sql::change::table;
use crate::store::upkeep::VACUUM_INBOX;

const LARGE: i64 = 10_000;
const KEYS_PER_INBOX_VACUUM: i64 = 20_000;
const PATIENCE: Duration = Duration::from_secs(12 * 3600);

#[derive(Default)]
pub struct Vacuums {
    tasks: TaskTracker,
    /// One at a time, so that they take one connection.
    turn: Arc<tokio::sync::Mutex<()>>,
    /// By database: the keys taken from the inbox since its last vacuum.
    keys_taken: parking_lot::Mutex<BTreeMap<String, i64>>,
}

/// Adds the notes to the job, and returns whether to vacuum.
pub async fn review(tx: &Tx, rule: &Rule, history: &mut History, started_at: Timestamp) -> Result<bool> {
    let Some(purge) = rule.purge().filter(|purge| purge.tree.is_none()) else { return Ok(false) };
    let table_rows: i64 = rule.table.leaves().map(|leaf| leaf.rows).sum();
    if history.rows_done < LARGE.min(table_rows / 10).max(1) {
        return Ok(false);
    }
    // Some hosts hide these.
    let sessions = tx.attempt(stats::sessions_holding_vacuum(tx, started_at)).await?;
    let slots = tx.attempt(stats::slots_holding_vacuum(tx)).await?;
    let holders: Vec<String> = [&sessions, &slots].into_iter().flatten().flatten().cloned().collect();
    let table = rule.table.label();
    history.notes.extend([
        format!(
            "once vacuumed, the space in {table} is reused for new rows; it is not returned to the operating system"
        ),
        match holders.is_empty() {
            true if sessions.and(slots).is_err() => "this role cannot see all that may hold vacuum back".into(),
            true => "nothing is holding vacuum back".into(),
            false => format!("vacuum is held back by {}", holders.join("; ")),
        },
    ]);
    // The server would only warn, and report success.
    let may_vacuum = rule.table.leaves().all(|leaf| leaf.may_vacuum);
    if purge.config.vacuum && !may_vacuum {
        history
            .notes
            .push(format!("{table} was not vacuumed: that takes its owner, or MAINTAIN from PostgreSQL 17 on"));
    }
    Ok(purge.config.vacuum && may_vacuum)
}

impl Engine {
    /// Runs beside the stages, since it can take hours. If it is lost, autovacuum does the same later.
    pub(in crate::engine) fn start_vacuum(&self, rule: &Rule) {
        let Ok(database) = self.databases.get(&rule.database).cloned() else { return };
        let statement = table::vacuum(&rule.table);
        let (table, turn) = (rule.table.label(), self.vacuums.turn.clone());
        self.vacuums.tasks.spawn(async move {
            let _one_connection = turn.lock().await;
            match async { database.session(PATIENCE).await?.run(statement).await }.await {
                Ok(()) => tracing::info!(table, "vacuumed"),
                Err(error) => tracing::warn!(table, cause = error.to_string(), "vacuum failed"),
            }
        });
    }

    /// Autovacuum comes by once a minute, and a busy inbox would grow all that time. With a backlog
    /// the table is large for good reason, and each vacuum would read its whole index.
    pub(in crate::engine) fn vacuum_inbox(&self, database: &Database, keys_taken: i64, has_backlog: bool) {
        let mut since_vacuum = self.vacuums.keys_taken.lock();
        let keys = since_vacuum.entry(database.name().to_owned()).or_default();
        *keys += keys_taken;
        if *keys < KEYS_PER_INBOX_VACUUM || has_backlog {
            return;
        }
        let Ok(turn) = self.vacuums.turn.clone().try_lock_owned() else { return };
        *keys = 0;
        let database = database.clone();
        self.vacuums.tasks.spawn(async move {
            let vacuum = async { database.session(Bounds::USUAL.statement * 6).await?.run(VACUUM_INBOX).await };
            let _left_to_autovacuum = vacuum.await;
            drop(turn);
        });
    }

    pub async fn finish_vacuums(&self) {
        self.vacuums.tasks.close();
        self.vacuums.tasks.wait().await;
    }
}
