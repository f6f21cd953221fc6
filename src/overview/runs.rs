//! A run of the history in words, for `history` and the dashboard.

use crate::text::plural;
use crate::{HistoryRun, HistoryTable, Writes};

/// An install of hundreds of links is one line.
const LONGEST_DEFINITION: usize = 300;

/// Such as `3 rows deleted, 1 row updated; 3 rows inserted by triggers or rules`.
pub fn changes(all: Writes, by_triggers: Writes, dropped_partitions: i64) -> String {
    let words = |Writes { inserted, updated, deleted, .. }| {
        let counts = [("deleted", deleted), ("inserted", inserted), ("updated", updated)];
        let counts = counts.into_iter().filter(|count| count.1 > 0);
        counts.map(|(action, rows)| format!("{} {action}", plural(rows, "row"))).collect::<Vec<_>>().join(", ")
    };
    let (own, counted) = (all.beyond(by_triggers), words(by_triggers));
    let parts = [
        (!own.is_none()).then(|| words(own)),
        (!counted.is_empty()).then(|| format!("{counted} by triggers or rules")),
        by_triggers.uncounted.then(|| "written by triggers or rules in a way that counts no rows".into()),
        (dropped_partitions > 0)
            .then(|| format!("{} dropped, whose rows are not counted", plural(dropped_partitions, "partition"))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn table_line(table: &HistoryTable) -> String {
    let all = Writes::new(table.inserted, table.updated, table.deleted);
    format!("{}: {}", table.table, changes(all, table.by_triggers, table.dropped_partitions))
}

/// Such as `purge old_logs`. A one-off run's name is a hash, and its definition says more.
pub fn title(run: &HistoryRun) -> String {
    let is_named = |rule: &&String| {
        matches!(run.kind.as_str(), "link" | "fix") || (run.kind == "purge" && !rule.starts_with("purge:"))
    };
    run.rule.as_ref().filter(is_named).map_or(run.kind.clone(), |rule| format!("{} {rule}", run.kind))
}

/// What there is to say of a run. A command stands between backticks.
pub fn details(run: &HistoryRun) -> Vec<String> {
    let mut details: Vec<String> = run.definition.iter().map(|words| shortened(words)).collect();
    details.extend(run.reason.iter().map(|reason| format!("reason: {reason}")));
    details.extend(run.tables.iter().map(table_line));
    details.extend(run.notes.iter().map(|note| shortened(note)));
    details.extend(
        run.restorable_until
            .map(|until| format!("`pgsweep restore --run {}` puts back what it kept, until {until:.0}", run.id)),
    );
    details
}

fn shortened(words: &str) -> String {
    match words.char_indices().nth(LONGEST_DEFINITION) {
        Some((end, _)) => format!("{}... (`history --json` has all of it)", &words[..end]),
        None => words.to_owned(),
    }
}
