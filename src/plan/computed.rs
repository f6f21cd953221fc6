//! `sql` values: what `set` writes, and what a link's condition compares with.

use serde_json::Value;

use super::action::Assignment;
use super::finding::Notes;
use super::rule::Rule;
use crate::config::ColumnValue;
use crate::error::Result;
use crate::pg::catalog::{Code, Column, Table};
use crate::pg::trial::Trial;
use crate::pg::{Bindings, Sql, Tx, sql, trial};

/// PostgreSQL calls these stable, yet they differ in each transaction.
const CLOCKS: [&str; 8] = [
    "now()",
    "CURRENT_DATE",
    "CURRENT_TIME",
    "LOCALTIME",
    "_timestamp()",
    "txid_current",
    "pg_current_xact_id",
    "age(",
];

/// As if it gave the same value each time. [`settle`] finds out whether it does.
pub fn assignment(table: &Table, column: &Column, text: &str, trials: &mut Vec<Trial>) -> Assignment {
    let subject = format!("the `sql` value of {}", column.name);
    let value = Trial::value_of_row(table, text, &subject, trials);
    trials.push(Trial::update(table, column, &value, format!("{subject} does not fit")));
    let pending = column.differs_from(&sql!("{value}::{full}", value, full = column.full_type()));
    Assignment { column: column.name.clone(), value, pending }
}

/// A value that differs each time cannot tell whether a row is done. So the plain values beside it have to.
pub async fn settle(tx: &Tx, rule: &mut Rule, notes: &mut Notes<'_>) -> Result<Option<()>> {
    let set = rule.purge().map(|purge| purge.config.set.clone()).unwrap_or_default();
    let is_plain = |value: &ColumnValue| matches!(value, ColumnValue::Plain(_));
    let plain = rule.change.assignments.iter().zip(&set).filter(|(_, (_, value))| is_plain(value));
    let lasting = plain.map(|(assignment, _)| assignment).filter(|it| !moves_with_the_clock(&rule.table, it));
    let marks: Vec<Sql> = lasting.map(|assignment| assignment.pending.clone()).collect();
    let changed: Vec<&String> = set.iter().map(|(name, _)| name).collect();
    for (assignment, _) in rule.change.assignments.iter_mut().zip(&set).filter(|(_, (_, value))| !is_plain(value)) {
        let Some(reason) = why_it_varies(tx, &rule.table, &assignment.value, &changed).await? else { continue };
        let Some(column) = rule.table.column(&assignment.column).filter(|_| !marks.is_empty()) else {
            return Ok(notes.error(format!(
                "the `sql` value of {} {reason}, so each run would change the row again; \
                 set a plain value beside it to mark the row as done, such as `anonymised_at: now`",
                assignment.column
            )));
        };
        assignment.pending = sql!("false");
        assignment.value = sql!(
            "CASE WHEN {is_unmarked} THEN {value}::{base} ELSE {name} END",
            is_unmarked = Sql::join(marks.iter().cloned(), " OR "),
            value = assignment.value,
            base = column.base_type(),
            name = column.sql()
        );
    }
    if set.is_empty() { Ok(Some(())) } else { require_unmarked_rows(tx, rule, notes).await }
}

/// Such as `today` or `[now,)`, which is pending again later. A bare `now` is set once.
fn moves_with_the_clock(table: &Table, plain: &Assignment) -> bool {
    let may_hold_times = table.column(&plain.column).is_some_and(|column| "DRAC".contains(column.category));
    let is_clock = |word: String| ["now", "today", "tomorrow", "yesterday"].contains(&word.as_str());
    may_hold_times && plain.value.as_str() != "'now'" && Bindings::words_of(plain.value.as_str()).any(is_clock)
}

/// `now` is set only where there is no time yet, so on a column that always has one it marks every row as done.
async fn require_unmarked_rows(tx: &Tx, rule: &Rule, notes: &mut Notes<'_>) -> Result<Option<()>> {
    let mut names = Vec::new();
    for mark in rule.change.assignments.iter().filter(|assignment| assignment.pending.as_str() != "false") {
        let is_timed = |column: &&Column| column.not_null && column.category == 'D' && mark.value.as_str() == "'now'";
        match rule.table.column(&mark.column).filter(is_timed) {
            Some(column) if trial::default_fails(tx, column, &mark.pending).await? => names.push(column.name.as_str()),
            _ => return Ok(Some(())),
        }
    }
    Ok(notes.error(format!(
        "`now` counts as set once a column has a time, and each row has one in {}, so no row would change; \
         add a mark that starts out unset, such as `anonymised_at: now` on a column that is NULL until then",
        names.join(" and ")
    )))
}

/// Plans the value over a row that lacks the `changed` columns, and those that may be generated from them.
async fn why_it_varies(tx: &Tx, table: &Table, value: &Sql, changed: &[&String]) -> Result<Option<&'static str>> {
    let (moving, others): (Vec<&Column>, Vec<&Column>) =
        table.columns.iter().partition(|column| column.generated || changed.contains(&&column.name));
    let plan = match tx.attempt(trial::plan_of_value(tx, table, others, value)).await? {
        Ok(plan) => plan,
        Err(error) if error.is_rejection() => return Ok(Some("reads a column that is being set")),
        Err(error) => return Err(error),
    };
    let nodes = trial::nodes(&plan);
    let text = nodes.iter().flat_map(|node| expressions(node, table)).collect::<Vec<_>>().join("\n");
    let mut aliases = nodes.iter().filter(|node| scans(node, table)).filter_map(|node| node["Alias"].as_str());
    let is_reread = |alias: &str| moving.iter().any(|column| mentions(&text, alias, &column.name));
    Ok(if nodes.iter().any(|node| node["CTE Name"] == "pgsweep_value") {
        Some("is volatile")
    } else if CLOCKS.iter().any(|clock| text.contains(clock)) {
        Some("depends on the time")
    } else if [".*", "ROW("].iter().any(|whole_row| text.contains(whole_row)) {
        Some("reads the whole row")
    } else if aliases.any(is_reread) {
        Some("has a subquery that reads a column that is being set")
    } else if nodes.iter().any(|node| node["Relation Name"].is_string()) && is_carried_by_a_key(table, changed) {
        Some("has a subquery that may read what an ON UPDATE action copies")
    } else if Code::read(tx, &text, &[]).await?.sources().overlap(table) {
        Some("calls a function that may read a column that is being set")
    } else {
        None
    })
}

fn is_carried_by_a_key(table: &Table, changed: &[&String]) -> bool {
    table.members.iter().flat_map(|member| &member.cascading_columns).any(|name| changed.contains(&name))
}

fn scans(node: &Value, table: &Table) -> bool {
    table.members.iter().any(|member| node["Schema"] == member.schema && node["Relation Name"] == member.name)
}

/// Every text of the node, apart from the output of a scan that hands up whole rows. The node above says what it uses.
fn expressions<'a>(node: &'a Value, table: &Table) -> Vec<&'a str> {
    let is_input = matches!(node["Parent Relationship"].as_str(), Some("Outer" | "Inner"));
    let is_plain = |output: &Value| output.as_str().is_some_and(|output| !output.contains('('));
    let is_whole = |outputs: &Vec<Value>| outputs.len() == table.columns.len() && outputs.iter().all(is_plain);
    let hands_up_rows = is_input && scans(node, table) && node["Output"].as_array().is_some_and(is_whole);
    let fields = node.as_object().into_iter().flatten().filter(|(name, _)| !(hands_up_rows && *name == "Output"));
    let values = fields.flat_map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    values.filter_map(Value::as_str).collect()
}

fn mentions(text: &str, alias: &str, column: &str) -> bool {
    let (text, name) = (text.replace('"', ""), format!("{alias}.{column}").replace('"', ""));
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    text.match_indices(&name)
        .any(|(at, _)| !text[..at].ends_with(is_in_word) && !text[at + name.len()..].starts_with(is_in_word))
}

/// For a link's condition. No row or NULL fails the statement, by a cast that cannot succeed: to match
/// nothing would leave the children behind in silence.
pub fn comparand(column: &Column, text: &str, trials: &mut Vec<Trial>) -> Sql {
    let subject = format!("the `sql` value of {}", column.name);
    let value = Trial::expression(&Sql::default(), text, &subject, trials);
    let value = trial::unless_rounded(column, &value);
    let failure = format!(
        "{subject} gives no row or NULL, or a value that the column would round; correct it, or add the row that it looks for"
    );
    trials.push(Trial::test(&sql!("{value} IS NOT NULL", value), subject, failure.clone()));
    trial::value_or_failure(&value, &failure)
}
