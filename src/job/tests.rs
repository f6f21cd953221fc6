//! The state machine and the verdicts, as tables.

use super::verdict::{Goal, MOST_PASSES, Moved, decide};
use super::*;

const AT: Timestamp = Timestamp::UNIX_EPOCH;
const LINK: Goal = Goal::SettledAndEmpty;
const PAGES: Scan = Scan::ByPages(PagesBecause::Cheapest, None);

fn pass(scan: Scan, changed: i64, missed: i64) -> Pass {
    let tally = Tally { changed, missed, ..Tally::default() };
    Pass { scan, settled: true, table_pages: 1_000_000, tally, ..Pass::default() }
}

fn obstacle() -> Obstacle {
    Obstacle { hold: Hold::Key, cause: "held".into() }
}

fn resisting() -> Pass {
    let mut pass = pass(Scan::OneStatement, 0, 0);
    pass.tally.resist(9, obstacle());
    pass
}

fn again(scan: Scan, on_miss: OnMiss) -> Verdict {
    Verdict::Again(NextPass { scan, on_miss })
}

#[test]
fn each_event_leads_where_the_diagram_says() {
    let began = |settled| Event::PassBegan { at: AT, settled, clearance: Clearance::Free };
    let ended = |verdict| Event::PassEnded { at: AT, verdict };
    let fresh = || pass(Scan::Undecided, 0, 0);
    let crawling = || State::Crawling(Pass { table_pages: 0, ..fresh() });
    let blocked = || State::Blocked(NextPass::default());
    let table = [
        (State::default(), began(true), crawling()),
        (blocked(), began(true), crawling()),
        (State::Settling, began(true), crawling()),
        (State::Settling, began(false), State::Settling),
        (State::Crawling(fresh()), Event::CrawlEnded, State::Deleting(fresh())),
        (State::Crawling(fresh()), ended(Verdict::Done), State::Crawling(fresh())),
        (State::Deleting(fresh()), ended(Verdict::Done), State::Done),
        (State::Deleting(fresh()), ended(Verdict::Settle), State::Settling),
        (State::Deleting(fresh()), ended(Verdict::Confirm), State::default()),
        (State::Deleting(fresh()), ended(Verdict::NextKeyset), State::default()),
        (State::Deleting(fresh()), ended(Verdict::SkipKeyset(obstacle())), State::default()),
        (State::Deleting(fresh()), ended(Verdict::Again(NextPass::default())), State::default()),
        (State::Deleting(fresh()), ended(Verdict::Blocked(obstacle(), NextPass::default())), blocked()),
        (State::Deleting(fresh()), Event::Redefined, State::default()),
    ];
    for (state, event, expected) in table {
        let described = format!("{state:?} at {event:?}");
        assert_eq!(transition(Job { state, ..Job::default() }, event).state, expected, "{described}");
    }
}

#[test]
fn a_pass_that_leaves_nothing_ends_only_on_the_proof_that_its_goal_needs() {
    let once_more = again(Scan::Undecided, OnMiss::Leave);
    let table = [
        (LINK, pass(Scan::OneStatement, 0, 0), Moved::None, Verdict::Done),
        (LINK, pass(Scan::OneStatement, 5, 0), Moved::None, Verdict::Settle),
        (LINK, Pass { settled: false, ..pass(Scan::OneStatement, 0, 0) }, Moved::None, Verdict::Settle),
        (LINK, pass(PAGES, 0, 0), Moved::None, once_more.clone()),
        (Goal::CleanPass, pass(PAGES, 5, 0), Moved::None, Verdict::Done),
        (Goal::CleanPass, pass(PAGES, 5, 0), Moved::Since(7), again(Scan::MovedSince(7), OnMiss::Leave)),
        (Goal::CleanPass, pass(PAGES, 5, 0), Moved::Any, once_more.clone()),
        (Goal::CleanPass, pass(Scan::MovedSince(7), 5, 0), Moved::None, Verdict::Done),
        (Goal::CleanPass, pass(Scan::Partitions, 0, 0), Moved::None, once_more),
        (Goal::Empty { keysets: 1 }, pass(Scan::OneStatement, 5, 0), Moved::None, Verdict::Confirm),
        (Goal::Empty { keysets: 1 }, pass(Scan::OneStatement, 0, 0), Moved::None, Verdict::Done),
        (Goal::Empty { keysets: 2 }, pass(Scan::OneStatement, 0, 0), Moved::None, Verdict::NextKeyset),
    ];
    for (goal, pass, moved, expected) in table {
        assert_eq!(decide(&pass, &History::default(), goal, moved), expected, "{goal:?} {moved:?} {pass:?}");
    }
}

#[test]
fn a_cause_ends_with_the_pass_that_leaves_nothing() {
    let partial = Pass { coverage: Coverage::Partial, ..pass(Scan::OneStatement, 5, 0) };
    let table =
        [(pass(Scan::Partitions, 0, 0), false), (pass(PAGES, 5, 0), false), (pass(PAGES, 5, 1), true), (partial, true)];
    for (pass, stays) in table {
        let history = History { obstacle: Some(obstacle()), ..History::default() };
        let ended = Event::PassEnded { at: AT, verdict: Verdict::Again(NextPass::default()) };
        let job = transition(Job { state: State::Deleting(pass.clone()), history }, ended);
        assert_eq!(job.history.obstacle.is_some(), stays, "{pass:?}");
    }
}

#[test]
fn a_last_check_may_run_out_of_time_once() {
    let slow = pass(Scan::ByPages(PagesBecause::TimedOut, None), 0, 0);
    assert_eq!(decide(&slow, &History::default(), LINK, Moved::None), again(Scan::Undecided, OnMiss::Leave));
    let history = History { facts: [Fact::TimedOut].into(), ..History::default() };
    assert!(matches!(decide(&slow, &history, LINK, Moved::None), Verdict::Blocked(..)));
}

#[test]
fn missed_rows_are_chased_but_not_for_ever() {
    let missing = pass(Scan::OneStatement, 5, 1);
    assert_eq!(decide(&missing, &History::default(), LINK, Moved::None), again(Scan::Undecided, OnMiss::Chase));
    let weary = History { passes: MOST_PASSES, ..History::default() };
    assert!(matches!(decide(&missing, &weary, LINK, Moved::None), Verdict::Blocked(..)));
}

#[test]
fn rows_that_resist_hide_no_others() {
    let decide = |pass: &Pass, blocked_keysets, goal| {
        decide(pass, &History { blocked_keysets, ..History::default() }, goal, Moved::None)
    };
    let blocked = Verdict::Blocked(obstacle(), NextPass::default());
    assert_eq!(decide(&resisting(), 0, LINK), blocked);
    assert_eq!(decide(&Pass { coverage: Coverage::Partial, ..resisting() }, 0, LINK), again(PAGES, OnMiss::Leave));
    assert_eq!(decide(&resisting(), 0, Goal::Empty { keysets: 2 }), Verdict::SkipKeyset(obstacle()));
    assert_eq!(decide(&resisting(), 1, Goal::Empty { keysets: 2 }), blocked);
}

#[test]
fn every_state_survives_being_stored() {
    let cursor = Some(PageCursor { leaf: 1, page: 2, stride: 3, ..PageCursor::default() });
    let scans = [
        Scan::Undecided,
        Scan::Partitions,
        Scan::MovedSince(7),
        Scan::ByKeys(KeyCursor { done: 1, stride: 2 }),
        Scan::ByPages(PagesBecause::Pooled, cursor.clone()),
        Scan::ByPages(PagesBecause::TimedOut, cursor),
    ];
    let next = NextPass { scan: PAGES, on_miss: OnMiss::Chase };
    let passes = scans.into_iter().map(|scan| pass(scan, 5, 1));
    let states = passes.flat_map(|pass| [State::Crawling(pass.clone()), State::Deleting(pass)]);
    let history =
        History { obstacle: Some(obstacle()), facts: [Fact::StaleKeys].into(), passes: 2, ..History::default() };
    for state in states.chain([State::Ready(next.clone()), State::Blocked(next), State::Settling]) {
        let job = Job { state, history: history.clone() };
        assert_eq!(serde_json::from_value::<Job>(serde_json::json!(job)).unwrap(), job);
    }
}
