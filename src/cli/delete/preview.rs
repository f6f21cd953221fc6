//! A tree delete's preview, as text and as a flowchart.

use std::collections::BTreeMap;

use crate::cli::output::{Detail, plural, table};
use crate::config::units::thousands;
use crate::{Preview, TableChange, TreeEdge};

/// More warnings of a missing index than this are folded into one.
const MOST_INDEX_WARNINGS: usize = 3;

pub fn text(preview: &Preview, detail: Detail) -> Vec<String> {
    let mut lines = Vec::new();
    if !preview.tables.is_empty() {
        lines.extend(by_table(&preview.tables));
        lines.push(String::new());
    }
    let resuming = if preview.resumes { " (resuming an earlier run)" } else { "" };
    lines.push(format!("{}: delete {}{resuming}", preview.table, plural(preview.roots, "row")));
    let shown: Vec<&TreeEdge> = preview.edges.iter().filter(|edge| edge.rows > 0 || detail == Detail::Full).collect();
    lines.extend(tree(&shown));
    let folded = preview.edges.len() - shown.len();
    lines.extend((folded > 0).then(|| format!("and {} with no rows; --full shows all", plural(folded, "edge"))));
    lines.push(format!("in all: delete {}, update {}", plural(preview.deleted, "row"), thousands(preview.updated)));
    lines.extend(warnings(preview, detail).iter().map(|warning| format!("warning: {warning}")));
    lines.extend(preview.refusals.iter().map(|refusal| format!("blocked: {refusal}")));
    lines
}

pub fn by_table(tables: &[TableChange]) -> Vec<String> {
    let row = |change: &TableChange| vec![change.table.clone(), thousands(change.deleted), thousands(change.updated)];
    table(&["TABLE", "DELETED", "UPDATED"], 1, tables.iter().map(row))
}

fn warnings(preview: &Preview, detail: Detail) -> Vec<String> {
    let (labels, folded): (Vec<String>, Vec<String>) = preview.index_warnings.iter().cloned().unzip();
    if detail == Detail::Full || folded.len() <= MOST_INDEX_WARNINGS {
        return preview.warnings.clone();
    }
    let summary = format!(
        "no index on {} and {} more, so deletes read those tables whole; --full shows each, with its CREATE INDEX",
        labels[..MOST_INDEX_WARNINGS].join(", "),
        labels.len() - MOST_INDEX_WARNINGS
    );
    [summary].into_iter().chain(preview.warnings.iter().filter(|warning| !folded.contains(warning)).cloned()).collect()
}

fn tree(edges: &[&TreeEdge]) -> Vec<String> {
    let mut lines = Vec::new();
    // For each depth above, whether a later sibling needs its line drawn on.
    let mut goes_on = Vec::new();
    for (index, edge) in edges.iter().enumerate() {
        let mut later = edges[index + 1..].iter().take_while(|later| later.depth >= edge.depth);
        let has_sibling = later.any(|later| later.depth == edge.depth);
        goes_on.truncate(edge.depth - 1);
        let indent: String = goes_on.iter().map(|&drawn| if drawn { "│  " } else { "   " }).collect();
        lines.push(format!(
            "{indent}{} {}.{}: {}",
            if has_sibling { "├─" } else { "└─" },
            edge.child,
            edge.columns.join(","),
            effect(edge)
        ));
        goes_on.push(has_sibling);
    }
    lines
}

fn effect(edge: &TreeEdge) -> String {
    let how = if edge.declared == "link" { format!("link, in {}", edge.database) } else { edge.declared.clone() };
    let verb = if edge.action == "block" { "held by" } else { &edge.action };
    format!("{verb} {} ({how})", plural(edge.rows, "row"))
}

pub fn mermaid(preview: &Preview) -> Vec<String> {
    let escape = |text: &str| -> String {
        text.chars()
            .map(|c| {
                if c.is_alphanumeric() || " _.,:()".contains(c) { c.to_string() } else { format!("#{};", u32::from(c)) }
            })
            .collect()
    };
    let mut lines = vec![
        "flowchart TD".to_owned(),
        format!("  t0[\"{}: delete {}\"]", escape(&preview.table), plural(preview.roots, "row")),
    ];
    let mut nodes = BTreeMap::from([(preview.table.as_str(), 0)]);
    for edge in &preview.edges {
        let [parent, child] = [&edge.parent, &edge.child].map(|table| {
            let next = nodes.len();
            *nodes.entry(table).or_insert_with(|| {
                lines.push(format!("  t{next}[\"{}\"]", escape(table)));
                next
            })
        });
        lines.push(format!(
            "  t{parent} -->|\"{}: {}\"| t{child}",
            escape(&edge.columns.join(",")),
            escape(&effect(edge))
        ));
    }
    lines.extend(preview.warnings.iter().chain(&preview.refusals).map(|remark| format!("  %% {remark}")));
    lines
}
