//! The status as text: a summary, the problems, the rules, and then what holds for whole databases.

use crate::cli::output::{Detail, by_table, plural, table};
use crate::config::units::{describe, thousands};
use crate::overview::{self, Overview};
use crate::text::size;
use crate::{RuleStatus, Status};

const HEADER: &[&str] =
    &["RULE", "DATABASE", "STATE", "KEYS", "OLDEST", "TO CRAWL", "STAGED ROWS", "SETTLING", "BLOCKED", "ROWS DONE"];
const RUNS_SHOWN: usize = 3;

pub fn lines(status: &Status, detail: Detail) -> Vec<String> {
    let overview = match detail {
        Detail::Folded => Overview::folded(status),
        Detail::Full => Overview::whole(status),
    };
    let mut sections = vec![
        vec![format!("{}: {}", overview::health(status), overview::summary(status))],
        problems(&overview),
        rules(&overview),
    ];
    match detail {
        Detail::Folded => sections.push(overview.rules.iter().filter_map(|rule| outlook(rule)).collect()),
        Detail::Full => sections.extend(overview.rules.iter().map(|rule| details(rule))),
    }
    sections.push(databases(status));
    sections.retain(|section| !section.is_empty());
    sections.join(&String::new())
}

fn problems(overview: &Overview<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    for problem in &overview.problems {
        lines.push(format!("- {}", problem.message));
        lines.extend(overview::fix(problem).map(|fix| format!("  fix: {fix}")));
    }
    if overview.folded_problems > 0 {
        lines.push(format!(
            "- and {} of these kinds; --all shows them",
            plural(overview.folded_problems, "more problem")
        ));
    }
    lines
}

fn rules(overview: &Overview<'_>) -> Vec<String> {
    let rows = overview.rules.iter().map(|rule| row(rule));
    let mut lines = if overview.rules.is_empty() { Vec::new() } else { table(HEADER, 3, rows) };
    lines.extend(overview.other_rules().map(|others| format!("{others}; --all or a rule's name shows more")));
    lines
}

fn row(rule: &RuleStatus) -> Vec<String> {
    let counts = [
        rule.crawling_jobs + rule.delayed_jobs,
        rule.staged_rows,
        rule.settling_jobs,
        rule.blocked_jobs,
        rule.rows_done,
    ];
    let keys = format!("{}{}", if rule.estimated { "~" } else { "" }, thousands(rule.waiting_keys));
    let first = [
        rule.name.clone(),
        rule.database.clone(),
        rule.state.clone(),
        keys,
        rule.oldest_seconds.map_or("-".into(), describe),
    ];
    first.into_iter().chain(counts.map(thousands)).collect()
}

fn outlook(rule: &RuleStatus) -> Option<String> {
    let facts = overview::outlook(rule);
    (!facts.is_empty()).then(|| format!("{} in {}: {}", rule.name, rule.database, facts.join("; ")))
}

fn details(rule: &RuleStatus) -> Vec<String> {
    let mut lines = Vec::from_iter(outlook(rule));
    for (index, run) in rule.runs.iter().take(RUNS_SHOWN).enumerate() {
        let took = describe(run.finished_at.duration_since(run.started_at).as_secs_f64());
        lines.push(format!("  {:.0}  {}, {} in {took}", run.started_at, run.outcome, plural(run.rows, "row")));
        lines.extend(run.notes.iter().filter(|_| index == 0).map(|note| format!("    {note}")));
    }
    let tables = by_table(rule.rows_done, &rule.tables);
    if !tables.is_empty() {
        lines.push(format!("{} in {}: {} done", rule.name, rule.database, plural(rule.rows_done, "row")));
    }
    [lines, tables].concat()
}

fn databases(status: &Status) -> Vec<String> {
    let mut lines = Vec::new();
    for hold in &status.holds {
        lines.push(format!("hold {} in {} protects {}", hold.name, hold.database, overview::protected_rows(hold)));
    }
    for held in &status.unlinked {
        let keys = plural(held.keys, "deleted key");
        lines.push(format!("{keys} of {} in {} have no link, and are left alone", held.table, held.database));
    }
    for (database, bytes) in status.kept_bytes.iter().filter(|(_, bytes)| **bytes > 0) {
        lines.push(format!("undo keeps {} in database {database}", size(*bytes)));
    }
    for share in status.brakes.iter().filter(|brake| brake.is_time_share()) {
        lines.push(format!("in database {}, {}", share.database, share.message));
    }
    for brake in status.brakes.iter().filter(|brake| brake.holding == brake.readable && !brake.is_time_share()) {
        let verb = if brake.holding { "holds" } else { "warns" };
        lines.push(format!("brake {} {verb} in database {}: {}", brake.name, brake.database, brake.message));
    }
    lines
}
