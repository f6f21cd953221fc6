//! Where jobs come from. Deleted keys are cut into sweeps, and each sweep is handed off as a job for
//! each of its links that may have rows. A purge's job comes from its schedule.

pub(super) mod gitlab;
mod hand_off;
mod inbox;
mod look;
pub mod schedule;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Engine, Round};
use crate::engine::background::Background;
use crate::error::Result;
use crate::pg::Database;

/// What cutting sweeps has left in one database.
#[derive(Default)]
struct Cut {
    /// More keys may be due at once.
    has_more: bool,
    /// The sources that have at least another sweep's worth.
    backlogged: BTreeSet<String>,
    has_sweeps: bool,
}

/// Takes in the keys that were deleted in `database`. Returns whether more may be due at once.
pub(super) async fn run_once(
    engine: &Arc<Engine>,
    database: &Database,
    background: &mut Background,
    round: &mut Round,
) -> Result<bool> {
    let served = engine.served();
    let Some(feeds) = served.feeds.get(database.name()) else { return Ok(false) };
    let queues = served.queues.get(database.name());
    let mut cut = inbox::cut_sweeps(engine, database, feeds, round).await?;
    if let Some(queues) = queues {
        cut.backlogged.extend(gitlab::cut_sweeps(engine, database, queues, feeds, round).await?);
        cut.has_more |= !cut.backlogged.is_empty();
    }
    if cut.has_sweeps || round.worked {
        hand_off::to_each_database(engine, database, feeds, &cut.backlogged, background, round).await;
        if let Some(queues) = queues {
            cut.has_more |= gitlab::mark_done(engine, database, queues, round).await?;
        }
    }
    Ok(cut.has_more)
}
