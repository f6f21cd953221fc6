//! How `status` and the dashboard answer "is anything wrong?": a summary, the problems, and the rules worth a look.

pub mod runs;

use std::collections::BTreeMap;

use crate::config::units::{describe, thousands};
use crate::text::{plural, shell_word};
use crate::{HoldStatus, Problem, ProblemKind, RuleStatus, Status};

/// These keep hundreds of rules within one screen.
const MOST_ACTIVE: usize = 10;
const MOST_OF_A_KIND: usize = 5;
/// The most pressing first.
const ACTIVE_STATES: [&str; 10] = [
    "awaiting_approval",
    "blocked",
    "held",
    "paused",
    "braked",
    "working",
    "waiting",
    "delayed",
    "protected",
    "settling",
];

pub struct Overview<'a> {
    pub problems: Vec<&'a Problem>,
    /// How many more problems there are, of the same kinds.
    pub folded_problems: usize,
    pub rules: Vec<&'a RuleStatus>,
    folded_rules: Vec<&'a RuleStatus>,
}

impl<'a> Overview<'a> {
    pub fn whole(status: &'a Status) -> Self {
        let mut rules: Vec<_> = status.rules.iter().collect();
        rules.sort_by_key(|rule| urgency(rule));
        Self { problems: status.problems.iter().collect(), folded_problems: 0, rules, folded_rules: Vec::new() }
    }

    pub fn folded(status: &'a Status) -> Self {
        let mut rules = Self::whole(status).rules;
        let active = rules.iter().filter(|rule| is_active(rule)).count();
        let folded_rules = rules.split_off(active.min(MOST_ACTIVE));
        let mut problems = Vec::<&Problem>::new();
        for problem in &status.problems {
            if problems.iter().filter(|shown| shown.kind == problem.kind).count() < MOST_OF_A_KIND {
                problems.push(problem);
            }
        }
        Self { folded_problems: status.problems.len() - problems.len(), problems, rules, folded_rules }
    }

    /// Such as `341 rules: 194 idle, 147 settling`, or their names if they are few.
    pub fn other_rules(&self) -> Option<String> {
        let mut by_state = BTreeMap::<&str, i64>::new();
        self.folded_rules.iter().for_each(|rule| *by_state.entry(&rule.state).or_default() += 1);
        let count = self.folded_rules.len();
        match Vec::from_iter(by_state).as_slice() {
            [] => None,
            [("idle", ..=3)] => {
                let names: Vec<&str> = self.folded_rules.iter().map(|rule| rule.name.as_str()).collect();
                Some(format!("{}: {}", plural(count, "idle rule"), names.join(", ")))
            }
            [("idle", _)] => Some(plural(count, "idle rule")),
            states => {
                let states: Vec<_> =
                    states.iter().map(|(state, rules)| format!("{} {state}", thousands(*rules))).collect();
                Some(format!("{}: {}", plural(count, "more rule"), states.join(", ")))
            }
        }
    }
}

/// What follows the word `healthy` or `unhealthy`.
pub fn summary(status: &Status) -> String {
    let problems = if status.healthy { "nothing needs you".into() } else { plural(status.problems.len(), "problem") };
    let active = status.rules.iter().filter(|rule| is_active(rule)).count();
    let rows = status.rules.iter().map(|rule| rule.rows_done).fold(0, i64::saturating_add);
    format!(
        "{problems}; {active} of {} active; {} changed so far",
        plural(status.rules.len(), "rule"),
        plural(rows, "row")
    )
}

pub fn health(status: &Status) -> &'static str {
    if status.healthy { "healthy" } else { "unhealthy" }
}

/// What to run, unless the problem's message says so itself. A command stands between backticks.
pub fn fix(problem: &Problem) -> Option<String> {
    let rule = problem.rule.as_deref().map(|rule| format!(" {}", shell_word(rule))).unwrap_or_default();
    Some(match problem.kind {
        _ if problem.message.contains("`pgsweep ") => return None,
        ProblemKind::Unreachable => "bring it back or correct its URL; `pgsweep check` tries it".into(),
        ProblemKind::Broken => "correct that, then run `pgsweep check` and `pgsweep install`".into(),
        ProblemKind::Trigger => "run `pgsweep install`".into(),
        ProblemKind::Gap => format!("run `pgsweep orphans{rule}`"),
        ProblemKind::Blocked => format!("remove the cause; `pgsweep retry{rule}` then tries it again at once"),
        ProblemKind::Held => "mend the purge that it waits for, and run `pgsweep retry`".into(),
        ProblemKind::Stalled => format!("`pgsweep cancel{rule}` ends it"),
        ProblemKind::Brake => {
            "make its signal readable, or turn it off under `throttle`; `pgsweep check` reads it".into()
        }
        ProblemKind::Guard => format!("run `pgsweep approve{rule}`"),
    })
}

/// Only what concerns the rules with these names. A problem of no one rule may concern any.
pub fn narrowed(status: &Status, names: &[String]) -> Status {
    let mut status = status.clone();
    status.rules.retain(|rule| names.contains(&rule.name));
    status.problems.retain(|problem| problem.rule.as_ref().is_none_or(|rule| names.contains(rule)));
    status.healthy = status.problems.is_empty();
    status
}

/// Where a purge, a tree delete or a restore stands.
pub fn outlook(rule: &RuleStatus) -> Vec<String> {
    let applied =
        rule.applied_until.map_or("not yet fully applied".into(), |until| format!("fully applied up to {until:.0}"));
    let overrun =
        |seconds| format!("cannot keep up with its schedule: a run has outlasted `every` by {}", describe(seconds));
    let facts = [
        (rule.kind == "purge").then_some(applied),
        rule.run_rows.map(|rows| format!("{} so far in this run", plural(rows, "row"))),
        rule.seconds_left.map(|seconds| format!("about {} left", describe(seconds))),
        rule.held_by.as_ref().map(|earlier| format!("waits for {earlier}")),
        rule.next_run.map(|next| format!("next run at {next:.0}")),
        rule.overrun_seconds.map(overrun),
    ];
    facts.into_iter().flatten().collect()
}

pub fn protected_rows(hold: &HoldStatus) -> String {
    let rows = match hold.rows {
        Some(rows) if hold.exact => plural(rows, "row"),
        Some(rows) => format!("at least {}", plural(rows, "row")),
        None => "the rows".into(),
    };
    format!("{rows} of {} where {}", hold.table, hold.condition)
}

fn is_active(rule: &RuleStatus) -> bool {
    urgency(rule) <= ACTIVE_STATES.len()
}

fn urgency(rule: &RuleStatus) -> usize {
    let idle = ACTIVE_STATES.len() + usize::from(rule.overrun_seconds.is_none());
    ACTIVE_STATES.iter().position(|state| *state == rule.state).unwrap_or(idle)
}
