//! The parts that the pages are made of.

use maud::{Markup, html};

use crate::config::units::{describe, thousands};
use crate::overview::{self, Overview, runs};
use crate::text::{plural, size};
use crate::web::monitor::Runs;
use crate::{HistoryRun, Problem, ProblemKind, RuleStatus, Status};

pub fn badge(state: &str) -> Markup {
    html! { span.badge data-state=(state) { (state) } }
}

fn rule_link(name: &str, label: &str) -> Markup {
    let name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
    html! { a href={ "rule?name=" (name) } { (label) } }
}

/// A command in a message stands between backticks.
fn with_commands(message: &str) -> Markup {
    html! {
        @for (index, part) in message.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn problems(overview: &Overview<'_>) -> Markup {
    let (waiting, errors): (Vec<&Problem>, Vec<&Problem>) =
        overview.problems.iter().partition(|problem| problem.kind == ProblemKind::Guard);
    html! {
        (problem_list("Waiting for approval", &waiting))
        (problem_list("Problems", &errors))
        @if overview.folded_problems > 0 {
            p { a href="rules#all-problems" { "And " (plural(overview.folded_problems, "more problem")) " of these kinds" } }
        }
    }
}

fn problem_list(heading: &str, problems: &[&Problem]) -> Markup {
    html! {
        @if !problems.is_empty() {
            section.problems {
                h2 { (heading) }
                ul { @for problem in problems { li {
                    (with_commands(&problem.message))
                    @if let Some(rule) = &problem.rule { " " (rule_link(rule, "Details")) }
                    @if let Some(fix) = overview::fix(problem) { p { "Fix: " (with_commands(&fix)) } }
                } } }
            }
        }
    }
}

pub fn rule_table(rules: &[&RuleStatus]) -> Markup {
    if rules.is_empty() {
        return html! { p.empty { "None" } };
    }
    html! {
        table.rules {
            thead { tr {
                @for name in ["Rule", "State", "Keys", "Staged", "Blocked", "Oldest", "Rows done"] { th { (name) } }
            } }
            tbody { @for rule in rules { tr {
                td {
                    (rule_link(&rule.name, &rule.name)) " " small { (rule.database) }
                    p { small { (with_commands(&[overview::outlook(rule), rule.protections.clone()].concat().join(" · "))) } }
                }
                td { (badge(&rule.state)) }
                td { @if rule.estimated { "~" } (thousands(rule.waiting_keys)) }
                td { (thousands(rule.staged_rows)) }
                td { (thousands(rule.blocked_jobs)) }
                td { (rule.oldest_seconds.map_or("–".into(), describe)) }
                td { (thousands(rule.rows_done)) }
            } } }
        }
    }
}

pub fn tables(shards: &[&RuleStatus]) -> Markup {
    html! {
        @if shards.iter().all(|shard| shard.tables.is_empty()) { p.empty { "None yet" } }
        @for shard in shards { @for table in &shard.tables {
            div.entry {
                p { (table.table) " " small { (shard.database) } }
                p {
                    (thousands(table.deleted)) " deleted, " (thousands(table.updated)) " updated"
                    @if table.inserted > 0 { ", " (thousands(table.inserted)) " inserted" }
                }
            }
        } }
    }
}

pub fn runs(history: &Runs, most: usize) -> Markup {
    html! {
        @match history {
            Err(cause) => p.empty { "It cannot be read: " (with_commands(cause)) },
            Ok(history) => {
                @if history.runs.is_empty() { p.empty { "Nothing has run" } }
                @for entry in history.runs.iter().take(most) { (run(entry)) }
                @if history.has_more && most >= history.runs.len() {
                    p.folded { (with_commands("`pgsweep history --since` lists older ones")) }
                }
            }
        }
    }
}

fn run(run: &HistoryRun) -> Markup {
    html! {
        div.entry {
            p {
                (runs::title(run)) " "
                small { (run.database) " · " (format!("{:.0}", run.started_at)) @if let Some(person) = &run.by { " · " (person) } }
            }
            p { @if run.restorable_until.is_some() { (badge("restorable")) " " } (badge(&run.outcome)) }
            @for detail in runs::details(run) { small { (with_commands(&detail)) } }
        }
    }
}

pub fn safeguards(status: &Status) -> Markup {
    let kept: Vec<_> = status.kept_bytes.iter().filter(|(_, bytes)| **bytes > 0).collect();
    html! {
        @if !kept.is_empty() || !status.holds.is_empty() {
            section {
                h2 { "Undo and legal holds" }
                @for (database, bytes) in kept {
                    div.entry { p { "Kept rows " small { (database) } } p { (size(*bytes)) } }
                }
                @for hold in &status.holds {
                    div.entry {
                        p { (hold.name) " " small { (hold.database) } }
                        (badge("protected"))
                        small { (overview::protected_rows(hold)) }
                    }
                }
            }
        }
    }
}

pub fn pipeline(status: &Status) -> Markup {
    let total = |read: fn(&RuleStatus) -> i64| status.rules.iter().map(read).fold(0, i64::saturating_add);
    let oldest = status.rules.iter().filter_map(|rule| rule.oldest_seconds).reduce(f64::max);
    let oldest = oldest.map_or("nothing pending".into(), |seconds| format!("oldest work {}", describe(seconds)));
    let stages = [
        ("Queue", total(|rule| rule.waiting_keys), "key", oldest),
        ("Crawl", total(|rule| rule.crawling_jobs), "job", thousands(total(|rule| rule.delayed_jobs)) + " delayed"),
        ("Delete", total(|rule| rule.staged_rows), "row", plural(total(|rule| rule.staged_batches), "batch")),
        ("Settle", total(|rule| rule.settling_jobs), "job", "waiting for a last crawl".into()),
        ("Done", total(|rule| rule.rows_done), "row", plural(total(|rule| rule.jobs_done), "job")),
    ];
    html! {
        ol.pipeline {
            @for (name, count, noun, detail) in stages {
                li {
                    h2 { (name) }
                    p { b { (thousands(count)) } " " (noun) @if count != 1 { "s" } }
                    small { (detail) }
                }
            }
        }
    }
}

pub fn brakes(status: &Status) -> Markup {
    // With no replica and no archive, the default brakes would fill the page with zeros.
    let (quiet, active): (Vec<_>, Vec<_>) =
        status.brakes.iter().partition(|brake| !brake.holding && brake.readable && brake.reading.unwrap_or(0.0) == 0.0);
    let mut quiet: Vec<_> = quiet.iter().map(|brake| brake.name.as_str()).collect();
    quiet.sort_unstable();
    quiet.dedup();
    html! {
        section {
            h2 { "Brakes" }
            @if status.brakes.is_empty() { p.empty { "None" } }
            @for brake in active {
                div.entry {
                    p { (brake.name) " " small { (brake.database) } }
                    (badge(if brake.holding { "holding" } else if brake.readable { "released" } else { "unreadable" }))
                    small { (brake.message) }
                }
            }
            @if !quiet.is_empty() {
                div.entry { small { "The rest are released and at zero: " (quiet.join(", ")) } }
            }
        }
    }
}
