//! A tree delete's receipt, as text.

use super::preview::by_table;
use crate::cli::purge;
use crate::config::units::describe;
use crate::overview::runs::changes;
use crate::{DatabaseIdentity, Ending, Receipt};

pub fn text(receipt: &Receipt) -> Vec<String> {
    let mut lines = vec![String::new()];
    if receipt.matched {
        lines.extend(by_table(&receipt.tables));
        let written = receipt.tables.iter().filter(|table| !table.by_triggers.is_none());
        lines.extend(written.map(|it| format!("{}: {}", it.table, changes(it.by_triggers, it.by_triggers, 0))));
    }
    let took = describe(receipt.finished_at.duration_since(receipt.started_at).as_secs_f64());
    let Receipt { id, started_at, finished_at, .. } = receipt;
    lines.push(format!("run {id}: started {started_at:.0}, finished {finished_at:.0} ({took})"));
    lines.push(format!("subject: {} where {}", receipt.table, receipt.condition));
    lines.extend(receipt.databases.iter().map(database));
    lines.push(format!("by: {}", receipt.by));
    lines.extend(receipt.reason.iter().map(|reason| format!("reason: {reason}")));
    lines.extend(receipt.verified.iter().map(|check| format!("verified: {check}")));
    lines.extend(receipt.not_covered.iter().map(|gap| format!("not covered: {}", gap.message)));
    lines.extend(receipt.matched.then(|| undo(receipt)));
    lines.push(verdict(receipt));
    lines.extend(receipt.notes.iter().cloned());
    lines.extend(purge::ending(&receipt.name, receipt.ending, &receipt.causes));
    lines
}

fn database(DatabaseIdentity { name, database, identity, role }: &DatabaseIdentity) -> String {
    format!("database: {name} ({database}, identity {identity}), as role {role}")
}

fn undo(receipt: &Receipt) -> String {
    match (receipt.kept_until, receipt.undo_keeps_copy) {
        (Some(time), _) if receipt.ending == Ending::Interrupted => {
            format!(
                "undo: keeps a copy until {time:.0} or later, since it is unfinished; `pgsweep forget` erases it sooner"
            )
        }
        (Some(time), _) => format!("undo: keeps a copy until {time:.0}; `pgsweep forget` erases it sooner"),
        (None, true) => "undo: keeps a copy of the rows of the tables named above".into(),
        (None, false) => "undo: keeps no copy of these rows".into(),
    }
}

fn verdict(receipt: &Receipt) -> String {
    match (receipt.ending, receipt.matched, receipt.nothing_left) {
        (Ending::Done, false, _) => {
            format!("no match: no row of {} meets the condition, so nothing was deleted", receipt.table)
        }
        (_, _, true) => "last check: nothing reachable is left".into(),
        (Ending::Done, ..) => "last check: incomplete; rows are left, or may be, in what is not covered".into(),
        _ => "last check: some rows are left".into(),
    }
}
