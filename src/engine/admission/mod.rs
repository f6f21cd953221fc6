//! Whether work that is due may run now. Each crawl step and each batch asks here first.

mod brake;
mod brakes;
mod rates;
mod replicas;
mod share;
mod signals;

use std::time::Duration;

pub use brake::{Brake, Release};
pub use brakes::Brakes;
use rates::Rate;
use share::NextTurn;
pub use share::{Ledgers, Pacer, Turn};

use super::Engine;
use crate::error::Result;
use crate::pg::Database;
use crate::plan::Rule;

/// What is asked for.
pub enum Work<'a> {
    /// One step of a job.
    Crawl { rule: &'a Rule, paused: bool },
    /// One batch, which the rule's `interval` allows after `interval_left`.
    Batch { rule: &'a Rule, paused: bool, interval_left: Duration },
    /// Marking GitLab's records as processed.
    Marking,
}

pub enum Admission {
    /// It may run now, in this turn, and change up to so many rows.
    Granted {
        turn: Turn,
        row_limit: i64,
    },
    Wait(Wait),
}

#[derive(Clone, Copy, Debug)]
pub enum Wait {
    Paused,
    /// A link cannot ask whether its parents exist.
    ParentDown,
    /// The rule's tables have changed, and it is being planned again.
    NewPlan,
    Brake(Release),
    /// Its `interval`, a rate or the time share allows it after this long.
    Pace(Duration),
}

impl Engine {
    /// Another process may pause the rule or take its turn right afterwards, so a claim tests both again.
    pub(super) async fn admit(&self, database: &Database, work: Work<'_>) -> Result<Admission> {
        let rule = match work {
            Work::Crawl { paused: true, .. } | Work::Batch { paused: true, .. } => {
                return Ok(Admission::Wait(Wait::Paused));
            }
            Work::Crawl { rule, .. } | Work::Batch { rule, .. } => Some(rule),
            Work::Marking => None,
        };
        if let Some(wait) = rule.and_then(|rule| self.lacks(rule)) {
            return Ok(Admission::Wait(wait));
        }
        if let Some(release) = self.holding_brake(database, rule).await? {
            return Ok(Admission::Wait(Wait::Brake(release)));
        }
        let rate = match work {
            // A wait that is longer than the interval was set under another.
            Work::Batch { rule, interval_left, .. }
                if !interval_left.is_zero() && Some(interval_left) <= rule.interval =>
            {
                Rate::Spent(interval_left)
            }
            Work::Batch { .. } => self.rate(database).await?,
            Work::Crawl { .. } | Work::Marking => Rate::UNLIMITED,
        };
        Ok(match rate {
            Rate::Spent(wait) => Admission::Wait(Wait::Pace(wait)),
            Rate::Allows { row_limit } => match self.pacer(database).shared_turn().await? {
                NextTurn::Now(turn) => Admission::Granted { turn, row_limit },
                NextTurn::After(rest) => Admission::Wait(Wait::Pace(rest)),
            },
        })
    }

    /// What the rule needs and does not have now.
    fn lacks(&self, rule: &Rule) -> Option<Wait> {
        if rule.parents().iter().any(|parent| parent.database != rule.database && self.is_down(&parent.database)) {
            return Some(Wait::ParentDown);
        }
        self.served().is_outdated(rule).then_some(Wait::NewPlan)
    }

    pub(super) fn is_down(&self, database: &str) -> bool {
        self.databases.get(database).ok().is_none_or(Database::is_down)
    }
}
