//! A census as a tree for people to read, with what they should know before they agree to it.

use std::collections::BTreeSet;

use serde::Serialize;

use super::count::TreeCount;
use super::gaps::{Coverage, Gap, GapKind, Survivors};
use crate::config::units::thousands;
use crate::engine::cascade::MOST_ROWS;
use crate::job::tally::{ByTable, add_tables};
use crate::ops::tables::TableChange;
use crate::pg::Sql;
use crate::pg::catalog::{Event, KeyAction, Table};
use crate::plan::{Cascade, Edge, Effect};

/// What a tree delete would do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Preview {
    /// The name that `status`, `pause` and `cancel` know it by.
    pub name: String,
    /// The root table.
    pub table: String,
    /// The rows of it that meet the condition, or that remain of an earlier run.
    pub roots: i64,
    /// Whether it takes up an earlier run.
    pub resumes: bool,
    /// All rows that would be deleted, each counted once.
    pub deleted: i64,
    /// The rows that would stay and be updated, by `SET NULL`, `SET DEFAULT` and links.
    pub updated: i64,
    /// The same by table.
    pub tables: Vec<TableChange>,
    /// Depth first. What is below a table is listed where the table first appears with rows.
    pub edges: Vec<TreeEdge>,
    /// What a careful engineer would want to know.
    pub warnings: Vec<String>,
    /// Why the delete would not start.
    pub refusals: Vec<String>,
    /// What would stay, or might. Unless it is ignored, each is among the warnings or the refusals too.
    pub not_covered: Vec<Gap>,
    #[serde(skip)]
    pub(super) by_table: ByTable,
    /// The warnings of a missing index, each after the label of its edge.
    #[serde(skip)]
    pub(crate) index_warnings: Vec<(String, String)>,
}

/// One foreign key or link in a [`Preview`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TreeEdge {
    /// 1 for the edges of the root table.
    pub depth: usize,
    /// The table that it refers to.
    pub parent: String,
    /// The table that it is on.
    pub child: String,
    /// The child's columns.
    pub columns: Vec<String>,
    /// The child's database.
    pub database: String,
    /// The constraint's name, or the link's.
    pub key: String,
    /// Its `ON DELETE` action, `link`, or `no key`.
    pub declared: String,
    /// `delete`, `set null`, `set default`, `update` or `block`.
    pub action: String,
    /// The child's rows that refer to doomed ones.
    pub rows: i64,
}

impl Preview {
    pub(super) fn add(&mut self, reach: &Cascade, count: &TreeCount) {
        self.roots += count.roots;
        self.add_tables(&count.census.tables());
        self.refusals.extend(count.protected.refusals());
        self.add_edges(reach, count);
        self.check_cycles(reach, count);
    }

    pub(super) fn add_tables(&mut self, more: &ByTable) {
        add_tables(&mut self.by_table, more);
        self.tables = TableChange::list(self.by_table.clone());
        self.deleted = self.tables.iter().map(|table| table.deleted).sum();
        self.updated = self.tables.iter().map(|table| table.updated).sum();
    }

    fn add_edges(&mut self, reach: &Cascade, count: &TreeCount) {
        let (mut shown, mut expanded) = (BTreeSet::new(), BTreeSet::from([0]));
        let below =
            |level: usize, depth: usize| reach.levels[level].edges.iter().rev().map(move |&edge| (level, edge, depth));
        let mut stack: Vec<_> = below(0, 1).collect();
        while let Some((level, index, depth)) = stack.pop() {
            let (edge, rows) = (&reach.edges[index], count.census.rows[index]);
            if edge.only_watches() || !shown.insert(index) {
                continue;
            }
            let parent = reach.levels[level].table.label();
            self.advise(reach, count, index, &reach.levels[level].table);
            self.edges.push(TreeEdge {
                depth,
                parent,
                child: reach.levels[edge.child].table.label(),
                columns: edge.columns.clone(),
                database: reach.levels[edge.child].database.clone(),
                key: edge.name.clone(),
                declared: edge
                    .declared
                    .map_or(if edge.keyless { "no key" } else { "link" }, KeyAction::words)
                    .to_owned(),
                action: action(edge).to_owned(),
                rows,
            });
            if edge.deletes() && rows > 0 && expanded.insert(edge.child) {
                stack.extend(below(edge.child, depth + 1));
            }
        }
    }

    fn check_cycles(&mut self, reach: &Cascade, count: &TreeCount) {
        if count.has_too_many_to_find_cycles() {
            let most = thousands(MOST_ROWS as i64);
            self.warnings.push(format!("too many rows refer to others of their table to look for cycles; one of more than {most} rows would block the delete"));
        }
        if let Some(leaves) = count.oversized_cycle() {
            let leaves: BTreeSet<i64> = leaves.into_iter().collect();
            let within = reach
                .levels
                .iter()
                .filter(|level| level.table.members.iter().any(|member| leaves.contains(&member.oid)));
            self.refusals.push(format!(
                "rows of {} form a cycle of more than {} rows, which no bounded transaction can delete; break it with --nullify, or an UPDATE if its keys cascade",
                within.map(|level| level.table.label()).collect::<Vec<_>>().join(" and "),
                thousands(MOST_ROWS as i64)
            ));
        }
    }

    /// Whether there is anything to delete, or to finish.
    pub(crate) fn matches(&self) -> bool {
        self.roots > 0 || self.resumes
    }

    /// Comes once every shard has been added.
    pub(super) fn add_gaps(&mut self, coverage: &Coverage, survivors: &Survivors, is_strict: bool) {
        if !self.matches() {
            let remarks = if is_strict { &mut self.refusals } else { &mut self.warnings };
            return remarks.push(format!("no row of {} meets the condition; is it mistyped?", self.table));
        }
        self.not_covered.extend(coverage.gaps(survivors, &self.by_table));
        for gap in self.not_covered.iter().filter(|gap| gap.kind != GapKind::Ignored) {
            let remarks = if is_strict && gap.kind.leaves_rows() { &mut self.refusals } else { &mut self.warnings };
            remarks.push(format!("{}{}", gap.message, coverage.remedy(gap)));
        }
        let unused: Vec<String> = coverage.unused_namesakes(survivors).collect();
        if !unused.is_empty() {
            let columns = unused.join(", ");
            self.warnings.push(format!("no key is on {columns}, but no row that stays has a doomed key there now"));
        }
    }

    fn advise(&mut self, reach: &Cascade, count: &TreeCount, index: usize, above: &Table) {
        let (edge, parent) = (&reach.edges[index], above.label());
        let (label, child) = (reach.label(edge), &reach.levels[edge.child]);
        let rows = count.census.rows[index];
        // A link runs after the real keys, and tries again when another has taken the rows in its way.
        let holders = if child.linked { count.holders.staying(&count.census, index) } else { rows };
        if edge.blocks() && holders > 0 && child.may_hold {
            let message = format!(
                "{label} holds rows ({}), so a link with `skip_referenced` leaves some rows of {parent} that are counted here",
                thousands(holders)
            );
            self.not_covered.push(Gap::new(GapKind::Referenced, &label, message));
        } else if edge.blocks() && holders > 0 {
            let holds = format!("{label} holds rows ({}) through the key {}", thousands(holders), edge.name);
            let place = if child.linked { ", below a link, where `all` does not reach" } else { "" };
            self.refusals.push(format!("{holds}{place}; {}{}", remedy(edge, &child.table, &label), caution(above)));
        }
        if !edge.indexed {
            let reader = if edge.keyless { "each batch" } else { "each deleted row" };
            let warning = format!(
                "no index on {label}, so {reader} of {parent} reads the whole table: CREATE INDEX CONCURRENTLY ON {} ({});",
                child.table.sql(),
                Sql::idents(&edge.columns)
            );
            self.index_warnings.push((label.clone(), warning.clone()));
            self.warnings.push(warning);
        }
        // These go by another edge, although this one ties them to a parent that stays.
        let is_same_key = |other: &Edge| other.name == edge.name && other.child == edge.child;
        let by_key = reach.edges.iter().zip(&count.census.rows).filter(|(other, _)| is_same_key(other));
        let shared = count.pointing[index] - by_key.map(|(_, rows)| rows).sum::<i64>();
        if shared > 0 && !edge.keyless {
            let (count, table) = (thousands(shared), child.table.label());
            self.warnings.push(format!("shared rows: {count} of the doomed rows of {table} also belong, by {label}, to a row of {parent} that stays"));
        }
    }
}

fn remedy(edge: &Edge, child: &Table, label: &str) -> String {
    let may_be_null = |name: &String| child.column(name).is_some_and(|column| !column.refuses_null);
    let can_nullify =
        if edge.match_full { edge.columns.iter().all(may_be_null) } else { edge.columns.iter().any(may_be_null) };
    match (edge.overlaps, can_nullify) {
        (true, _) => "no flag follows a PERIOD key, so remove them first".into(),
        (false, true) => format!("pass --follow {label} to delete them, or --nullify {label}"),
        (false, false) => format!("pass --follow {label} to delete them"),
    }
}

/// A flag would take the rows before the parent's own code has seen them.
fn caution(parent: &Table) -> String {
    let triggers = parent.triggers_on(Event::Delete).filter(|trigger| trigger.is_before());
    let rules = parent.members.iter().filter_map(|member| member.rule_on(Event::Delete));
    let triggers = triggers.map(|trigger| format!("trigger {}", trigger.name));
    let names: BTreeSet<String> = triggers.chain(rules.map(|rule| format!("rule {}", rule.name))).collect();
    if names.is_empty() {
        return String::new();
    }
    format!(
        ". But {} on {} may deal with those rows, and a flag would take them first; to let it, use `pgsweep purge --table`",
        Vec::from_iter(names).join(" or "),
        parent.label()
    )
}

fn action(edge: &Edge) -> &'static str {
    match &edge.effect {
        Effect::Delete => "delete",
        Effect::Block => "block",
        Effect::Set(_) if edge.declared == Some(KeyAction::SetDefault) => "set default",
        Effect::Set(assignments) if assignments.iter().all(|set| set.value.as_str() == "NULL") => "set null",
        Effect::Set(_) => "update",
    }
}
