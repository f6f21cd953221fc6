//! What a job does after a pass. Pure.

use std::time::Duration;

use crate::error::Error;
use crate::pg::Fault;
use crate::store::progress::{Hold, Manner, Obstacle, Pass};

/// More passes than this that all find rows mean that something keeps making them.
const MOST_PASSES: i64 = 20;
const LONGEST_BACKOFF: Duration = Duration::from_secs(600);

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    Settle,
    Again(Manner),
    Blocked(Obstacle, Manner),
}

pub struct History {
    /// Earlier passes since the job was last blocked, not counting those that hit their row bound.
    pub passes: i64,
    pub rows_done: i64,
    /// A rule with keys ends only on proof. Any other catches stragglers on its next run.
    pub must_settle: bool,
    /// An earlier pass ran out of time. Reading every page since has pruned the dead rows that slowed it.
    pub was_too_slow: bool,
}

pub fn decide(pass: &Pass, history: &History) -> Verdict {
    let tally = &pass.tally;
    let left_behind = tally.missed + tally.resisted > 0;
    // A bounded index crawl starts from the top each time, so it must not meet the same rows
    // again, nor wade through more dead ones than reading the table would.
    let by_pages = pass.partial
        && (tally.resisted > 0
            || tally.changed == 0 && tally.spared == 0
            || is_dense(history.rows_done, pass.table_pages));
    let next = Manner { by_pages, chase: left_behind && (tally.missed > 0 || pass.manner.chase) };
    match &tally.obstacle {
        Some(obstacle) if tally.halted => return Verdict::Blocked(obstacle.clone(), next),
        // Rows that were skipped get one pass that looks for them before the job rests.
        Some(obstacle)
            if tally.changed + tally.cascaded == 0 && !pass.partial && (tally.missed == 0 || pass.manner.chase) =>
        {
            return Verdict::Blocked(obstacle.clone(), next);
        }
        _ => {}
    }
    if history.passes >= MOST_PASSES && (left_behind || tally.changed > 0) {
        let cause = "rows keep moving or coming back: is a trigger or the application re-creating them?";
        return Verdict::Blocked(
            tally.obstacle.clone().unwrap_or(Obstacle { hold: Hold::Error, cause: cause.into() }),
            next,
        );
    }
    if left_behind || pass.partial {
        Verdict::Again(next)
    } else if !history.must_settle {
        Verdict::Done
    } else if tally.changed > 0 || !pass.settled {
        Verdict::Settle
    } else if pass.too_slow && history.was_too_slow {
        let cause = "no rows are left on any page, but the last check needs one snapshot of the table and ran out of time; \
                     add the index that `pgsweep check` names, or vacuum the table";
        Verdict::Blocked(Obstacle { hold: Hold::Error, cause: cause.into() }, next)
    } else if pass.manner.by_pages || pass.key_cursor.is_some() {
        // A row can move behind a cursor, so only a single statement is proof.
        Verdict::Again(next)
    } else {
        Verdict::Done
    }
}

/// Whether reading every page costs about as much as finding `rows` by index.
pub fn is_dense(rows: i64, pages: i64) -> bool {
    rows.saturating_mul(4) >= pages
}

pub fn backoff(hold: Hold, strikes: i64) -> Duration {
    let (first, longest) = match hold {
        Hold::Lock => (Duration::from_millis(500), Duration::from_secs(10)),
        Hold::Key | Hold::Error => (Duration::from_secs(5), LONGEST_BACKOFF),
    };
    (first * (1 << strikes.clamp(0, 10))).min(longest)
}

impl From<&Error> for Obstacle {
    fn from(error: &Error) -> Self {
        let (hold, cause) = match error.fault() {
            Some(Fault::Locked | Fault::Conflict) => (Hold::Lock, format!("locked by another transaction ({error})")),
            Some(Fault::Referenced) => (Hold::Key, error.to_string()),
            _ => (Hold::Error, error.to_string()),
        };
        Self { hold, cause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::progress::Tally;

    const LINK: History = History { passes: 0, rows_done: 0, must_settle: true, was_too_slow: false };

    fn pass(changed: i64, missed: i64) -> Pass {
        Pass {
            settled: true,
            table_pages: 1_000_000,
            tally: Tally { changed, missed, ..Tally::default() },
            ..Pass::default()
        }
    }

    #[test]
    fn a_link_ends_only_on_an_empty_settled_crawl_in_one_snapshot() {
        assert_eq!(decide(&pass(0, 0), &LINK), Verdict::Done);
        assert_eq!(decide(&pass(5, 0), &LINK), Verdict::Settle);
        assert_eq!(decide(&Pass { settled: false, ..pass(0, 0) }, &LINK), Verdict::Settle);
        let paged = Pass { manner: Manner { by_pages: true, chase: false }, ..pass(0, 0) };
        assert_eq!(decide(&paged, &LINK), Verdict::Again(Manner::default()));
        let slow = Pass { too_slow: true, ..paged };
        assert_eq!(decide(&slow, &LINK), Verdict::Again(Manner::default()));
        assert!(matches!(decide(&slow, &History { was_too_slow: true, ..LINK }), Verdict::Blocked(..)));
    }

    #[test]
    fn missed_rows_are_chased_but_not_for_ever() {
        assert_eq!(decide(&pass(5, 1), &LINK), Verdict::Again(Manner { by_pages: false, chase: true }));
        assert!(matches!(decide(&pass(5, 1), &History { passes: MOST_PASSES, ..LINK }), Verdict::Blocked(..)));
    }

    #[test]
    fn bad_rows_that_fill_a_bounded_crawl_do_not_hide_the_rest() {
        let mut stuck = pass(0, 0);
        stuck.tally.resist(9, Obstacle { hold: Hold::Key, cause: String::new() });
        assert!(matches!(decide(&stuck, &LINK), Verdict::Blocked(..)));
        assert_eq!(
            decide(&Pass { partial: true, ..stuck }, &LINK),
            Verdict::Again(Manner { by_pages: true, chase: false })
        );
    }
}
