//! What a job does after a pass. Pure.

use super::tally::{Hold, Obstacle};
use super::{Coverage, Fact, History, NextPass, OnMiss, PagesBecause, Pass, Scan};

/// More passes than this that all find rows mean that something keeps making them.
pub(super) const MOST_PASSES: i64 = 20;
const KEEPS_RETURNING: &str = "rows keep moving or coming back: is a trigger or the application re-creating them?";
const LOST_TRACK: &str = "some of the chosen rows were changed or locked meanwhile, or stopped meeting the condition, and \
                          the table has no lasting unique key by which to find them; the same command chooses anew";
const NO_LAST_CHECK: &str = "no rows are left on any page, but the last check needs one snapshot of the table and \
                             ran out of time; add the index that `pgsweep check` names, or vacuum the table";

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Done,
    /// Rows are left, or may be.
    Again(NextPass),
    /// A tree's roots went. One more pass has to find none.
    Confirm,
    /// A link's rows went. Late ones may yet be committed.
    Settle,
    /// This set of a tree's roots is gone, and another follows.
    NextKeyset,
    /// Some of this set resist, so the other sets go first.
    SkipKeyset(Obstacle),
    Blocked(Obstacle, NextPass),
}

/// What it takes for a job to be done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// A purge: one pass that leaves nothing, and that no moved row escaped.
    CleanPass,
    /// A purge that must not look again: its first pass leaves nothing.
    FirstChoice,
    /// A link: one statement that finds nothing, after it has settled.
    SettledAndEmpty,
    /// A tree: one statement that finds nothing, for each of so many sets of roots.
    Empty { keysets: i64 },
}

/// Which rows may have moved behind a page cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moved {
    None,
    /// Those that this transaction or a later one wrote.
    Since(i64),
    /// The table was rewritten.
    Any,
}

pub fn decide(pass: &Pass, history: &History, goal: Goal, moved: Moved) -> Verdict {
    if goal == Goal::FirstChoice {
        return after_only_pass(pass);
    }
    let verdict = unfinished(pass, history, moved).unwrap_or_else(|| finished(pass, history, goal, moved));
    match (verdict, goal) {
        (Verdict::Done, Goal::Empty { keysets: 2.. }) => Verdict::NextKeyset,
        (Verdict::Blocked(obstacle, _), Goal::Empty { keysets }) if history.blocked_keysets + 1 < keysets => {
            Verdict::SkipKeyset(obstacle)
        }
        (verdict, _) => verdict,
    }
}

/// For an only pass that has changed some rows, and whose other addresses mean nothing any more.
pub fn lost_track() -> Verdict {
    Verdict::Blocked(lasting(LOST_TRACK), NextPass::default())
}

/// Another pass could find rows that meet the condition only because of this one, so a person has to ask for it.
fn after_only_pass(pass: &Pass) -> Verdict {
    let obstacle = match pass.tally.obstacle.clone() {
        Some(Obstacle { hold: Hold::Lock, cause }) => lasting(&cause),
        Some(obstacle) if obstacle.hold != Hold::Skipped => obstacle,
        _ if pass.tally.missed > 0 => lasting(LOST_TRACK),
        _ => return Verdict::Done,
    };
    Verdict::Blocked(obstacle, NextPass::default())
}

/// `None` if the pass dealt with every row that it could find.
fn unfinished(pass: &Pass, history: &History, moved: Moved) -> Option<Verdict> {
    let tally = &pass.tally;
    let has_skipped = tally.obstacle.as_ref().is_some_and(|obstacle| obstacle.hold == Hold::Skipped);
    // While other rows go, they may be the ones that hold the skipped.
    if has_skipped && made_no_headway(pass) && tally.missed == 0 && moved != Moved::Any {
        return None;
    }
    let left_rows = tally.left_rows() || moved == Moved::Any;
    let next = next_pass(pass, history);
    let obstacle = tally.obstacle.clone().filter(|_| !has_skipped);
    if let Some(obstacle) = obstacle.clone().filter(|_| tally.halted || made_no_headway(pass)) {
        return Some(Verdict::Blocked(obstacle, next));
    }
    if history.passes >= MOST_PASSES && (left_rows || tally.changed > 0) {
        return Some(Verdict::Blocked(obstacle.unwrap_or_else(|| lasting(KEEPS_RETURNING)), next));
    }
    (left_rows || pass.coverage == Coverage::Partial || pass.scan == Scan::Partitions).then_some(Verdict::Again(next))
}

/// Rows that were skipped get one pass that looks for them before the job rests.
fn made_no_headway(pass: &Pass) -> bool {
    let tally = &pass.tally;
    let has_tried_all = pass.coverage == Coverage::Whole && (tally.missed == 0 || pass.on_miss == OnMiss::Chase);
    tally.changed + tally.cascaded == 0 && has_tried_all
}

fn finished(pass: &Pass, history: &History, goal: Goal, moved: Moved) -> Verdict {
    let found_rows = pass.tally.changed > 0;
    match (goal, &pass.scan, moved) {
        (Goal::CleanPass, ..) if history.knows(Fact::AskedAgain) => Verdict::Again(NextPass::default()),
        (Goal::CleanPass, _, Moved::Since(xid)) => {
            Verdict::Again(NextPass { scan: Scan::MovedSince(xid), ..NextPass::default() })
        }
        (Goal::CleanPass, ..) => Verdict::Done,
        (Goal::SettledAndEmpty, ..) if found_rows || !pass.settled => Verdict::Settle,
        (Goal::Empty { .. }, ..) if found_rows => Verdict::Confirm,
        // The first reading of every page pruned the dead rows, so those are not what slows the statement.
        (_, Scan::ByPages(PagesBecause::TimedOut, _), _) if history.knows(Fact::TimedOut) => {
            Verdict::Blocked(lasting(NO_LAST_CHECK), NextPass::default())
        }
        // A row can move behind a cursor, so only a single statement is proof.
        (_, Scan::ByPages(..) | Scan::ByKeys(_), _) => Verdict::Again(NextPass::default()),
        _ => Verdict::Done,
    }
}

fn next_pass(pass: &Pass, history: &History) -> NextPass {
    let tally = &pass.tally;
    // A bounded index crawl starts from the top each time, so it must not meet the same rows
    // again, nor wade through more dead ones than reading the table would.
    let meets_the_same = tally.resisted > 0 || tally.changed + tally.spared == 0;
    let wades = !matches!(pass.scan, Scan::ByGroups(_)) && is_dense(history.rows_done, pass.table_pages);
    let by_pages = pass.coverage == Coverage::Partial && (meets_the_same || wades);
    let chases = tally.missed > 0 || (tally.left_rows() && pass.on_miss == OnMiss::Chase);
    NextPass {
        scan: if by_pages { Scan::ByPages(PagesBecause::Cheapest, None) } else { Scan::Undecided },
        on_miss: if chases { OnMiss::Chase } else { OnMiss::Leave },
    }
}

/// Whether reading every page costs about as much as finding `rows` by index.
pub fn is_dense(rows: i64, pages: i64) -> bool {
    rows.saturating_mul(4) >= pages
}

fn lasting(cause: &str) -> Obstacle {
    Obstacle { hold: Hold::Error, cause: cause.into() }
}
