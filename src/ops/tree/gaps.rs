//! What a tree delete does not cover.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;

use super::keyless::{Candidate, Treatment};
use crate::config::Link;
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::job::tally::ByTable;
use crate::ops::unknown_links::{self, UnknownLink};
use crate::pg::catalog::Column;
use crate::plan::{Cascade, Level, Rule};
use crate::text::plural;

/// Rows that hold a doomed key and stay, by the label of their column.
pub type Survivors = BTreeMap<String, i64>;

/// Something of the deleted rows that stays, or may.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Gap {
    /// What kind of thing.
    pub kind: GapKind,
    /// A column as `child.column`, or the name of a table, a link or a database.
    pub name: String,
    /// How many rows, if they were counted.
    pub rows: Option<i64>,
    /// The cause and the fix.
    pub message: String,
}

/// What kind of thing a [`Gap`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum GapKind {
    /// Rows that hold a deleted key, in a column that no key or link is on.
    Survivors,
    /// A column that may hold one, and was not read.
    Unsearched,
    /// A link that is installed, but not in the config.
    UnknownLink,
    /// Rows that a key holds, and that a link with `skip_referenced` leaves.
    Referenced,
    /// A column that the command was told to leave alone.
    Ignored,
    /// A column of large objects, which outlive their rows.
    LargeObjects,
    /// A link's archive, which gets the deleted rows.
    Archive,
    /// A table whose own trigger keeps the deleted rows for undo.
    UndoTrigger,
}

impl GapKind {
    /// Whether rows may be left that nobody has chosen to leave.
    pub(super) fn leaves_rows(self) -> bool {
        matches!(self, Self::Survivors | Self::Unsearched | Self::UnknownLink | Self::Referenced)
    }
}

impl Gap {
    /// For survivors that were only foreseen: their parents may not have gone.
    pub(super) fn doubt(&mut self) {
        let (name, rows) = (&self.name, plural(self.rows.unwrap_or_default(), "row"));
        let message = format!(
            "{name} has no key, and had {rows} with the key of a row that was to go; \
             it was not searched again, since the delete did not finish"
        );
        *self = Self::new(GapKind::Unsearched, name, message);
    }

    pub(super) fn new(kind: GapKind, name: impl Into<String>, message: String) -> Self {
        Self { kind, name: name.into(), rows: None, message }
    }
}

/// The messages of those that may leave rows.
pub fn in_doubt(gaps: &[Gap]) -> impl Iterator<Item = String> {
    gaps.iter().filter(|gap| gap.kind.leaves_rows()).map(|gap| gap.message.clone())
}

pub struct Coverage {
    pub candidates: Vec<Candidate>,
    /// Each applies only if rows go from the table that it is filed under.
    by_table: Vec<(String, Gap)>,
}

impl Coverage {
    pub fn new(engine: &Engine, survey: &Survey, trees: &[&Cascade], candidates: Vec<Candidate>) -> Self {
        let doomed: Vec<&Level> = trees.iter().flat_map(|tree| &tree.levels).filter(|level| level.doomed).collect();
        let tables = doomed.iter().map(|level| (level.database.as_str(), &*level.table));
        let unknown = unknown_links::find(&engine.config, survey, tables);
        let mut by_table: Vec<_> = unknown.iter().map(unknown_link).collect();
        by_table.extend(candidates.iter().filter_map(unsearched));
        by_table.extend(doomed.iter().flat_map(|level| large_objects(level, survey)));
        by_table.extend(archives(engine, trees));
        let root = doomed.first().map(|root| root.table.label()).unwrap_or_default();
        for (name, error) in &survey.unreachable {
            let message = format!("database {name} cannot be reached, so none of its columns is searched: {error}");
            by_table.push((root.clone(), Gap::new(GapKind::Unsearched, name, message)));
        }
        Self { candidates, by_table }
    }

    /// `changed` are the rows that go.
    pub fn gaps(&self, survivors: &Survivors, changed: &ByTable) -> Vec<Gap> {
        let loses_rows = |table: &String| changed.get(table).is_some_and(|counts| counts.deleted > 0);
        let others = self.by_table.iter().filter(|(table, _)| loses_rows(table)).map(|(_, gap)| gap.clone());
        let mut gaps: Vec<Gap> = survivors.iter().map(|(column, &rows)| self.survivors(column, rows)).collect();
        gaps.extend(others);
        gaps.sort_by(|left, right| (left.kind, &left.name).cmp(&(right.kind, &right.name)));
        gaps.dedup_by(|left, right| (left.kind, &left.name) == (right.kind, &right.name));
        gaps
    }

    /// What a preview adds to the message of a gap, since nothing has gone yet.
    pub fn remedy(&self, gap: &Gap) -> String {
        let name = &gap.name;
        match (gap.kind, self.candidate(name)) {
            (GapKind::Survivors, Some(candidate)) if candidate.is_elsewhere() => {
                format!(
                    "; it is in database {}, so add a link for it, or pass --ignore {name}",
                    candidate.keyless.database
                )
            }
            (GapKind::Survivors, _) => format!("; pass --also {name} to delete them, or --ignore {name}"),
            (GapKind::Referenced, _) => format!("; pass --follow {name} to delete them"),
            (GapKind::Unsearched, Some(_)) => format!("; --ignore {name} accepts that"),
            (GapKind::UnknownLink, _) => "; pass the config, and this command does that work and checks it".into(),
            _ => String::new(),
        }
    }

    pub fn follows(&self, label: &str) -> bool {
        self.candidates.iter().any(|candidate| candidate.keyless.is_followed && candidate.keyless.label() == label)
    }

    /// The labels of the columns that are searched.
    pub fn searched(&self) -> BTreeSet<String> {
        self.candidates.iter().filter(|found| found.is_searched()).map(|found| found.keyless.label()).collect()
    }

    /// Such a column is harmless now, and would not be for another root.
    pub fn unused_namesakes<'a>(&'a self, survivors: &'a Survivors) -> impl Iterator<Item = String> {
        let named = self.candidates.iter().filter(|found| found.is_named_after_root);
        let labels = named.filter(|found| found.treatment == Treatment::Watched).map(|found| found.keyless.label());
        BTreeSet::from_iter(labels).into_iter().filter(|label| !survivors.contains_key(label))
    }

    fn survivors(&self, column: &str, rows: i64) -> Gap {
        let candidate = self.candidate(column);
        let parent = candidate.map_or("another table", |candidate| &candidate.parent);
        let doubt = candidate.and_then(|candidate| candidate.rival.as_ref());
        let doubt = doubt.map(|rival| format!(" (or of {rival}, so `--also all` passes it over)")).unwrap_or_default();
        let count = plural(rows, "row");
        let message =
            format!("{column} has no key, and keeps {count} with the key of a deleted row of {parent}{doubt}");
        Gap { rows: Some(rows), ..Gap::new(GapKind::Survivors, column, message) }
    }

    fn candidate(&self, label: &str) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.keyless.label() == label)
    }
}

fn unknown_link(link: &UnknownLink) -> (String, Gap) {
    (link.parent.clone(), Gap::new(GapKind::UnknownLink, &link.name, link.warning()))
}

fn unsearched(candidate: &Candidate) -> Option<(String, Gap)> {
    let (label, parent) = (candidate.keyless.label(), &candidate.parent);
    let (kind, reason) = match &candidate.treatment {
        Treatment::Followed | Treatment::Watched => return None,
        Treatment::Ignored => (GapKind::Ignored, "--ignore names it"),
        Treatment::Unsearched(reason) => (GapKind::Unsearched, reason.as_str()),
    };
    let message = format!("{label} may hold keys of {parent}, and is not searched: {reason}");
    Some((parent.clone(), Gap::new(kind, label, message)))
}

fn large_objects(level: &Level, survey: &Survey) -> impl Iterator<Item = (String, Gap)> {
    let is_left = move |column: &&Column| column.type_name == "oid" && !is_unlinked(level, column, survey);
    level.table.columns.iter().filter(is_left).map(|column| {
        let label = format!("{}.{}", level.table.label(), column.name);
        let message =
            format!("the large objects that {label} points to stay; `vacuumlo` removes those that no row has");
        (level.table.label(), Gap::new(GapKind::LargeObjects, label, message))
    })
}

/// Whether every link that may delete the level's rows has the column in its `large_objects`.
fn is_unlinked(level: &Level, column: &Column, survey: &Survey) -> bool {
    let deletes_there = |link: &&Arc<Rule>| {
        link.database == level.database && link.deleted_tables().any(|table| table.oid == level.table.oid)
    };
    let lists_it = |link: &&Arc<Rule>| {
        link.large_objects.iter().any(|listed| listed.table.oid == level.table.oid && listed.name == column.name)
    };
    let links: Vec<_> = survey.plan.rules.iter().filter(|rule| rule.link().is_some()).filter(deletes_there).collect();
    level.linked && !links.is_empty() && links.iter().all(lists_it)
}

fn archives(engine: &Engine, trees: &[&Cascade]) -> Vec<(String, Gap)> {
    let mut gaps = Vec::new();
    for tree in trees {
        for edge in tree.edges.iter().filter(|edge| edge.deletes()) {
            let child = &tree.levels[edge.child].table;
            let is_its_link = |link: &&Link| match edge.is_link() {
                true => link.name == edge.name,
                false => edge.archive.is_some() && link.child.name == child.name && link.columns == edge.columns,
            };
            for archive in engine.config.links.iter().filter(is_its_link).flat_map(|link| &link.archive_to) {
                let message = format!("{archive} keeps a copy of the rows that go from {}", child.label());
                gaps.push((child.label(), Gap::new(GapKind::Archive, archive.to_string(), message)));
            }
        }
    }
    gaps
}
