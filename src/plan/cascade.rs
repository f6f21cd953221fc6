//! What deleting a table's rows sets off: the graph of keys below it. Its size follows the number
//! of keys, however many paths they make.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::action::{Archive, Assignment};
use super::key::KeyColumn;
use crate::pg::catalog::{Event, KeyAction, Table};
use crate::pg::{Sql, SqlContext};

#[derive(Debug, Default)]
pub struct Cascade {
    /// The first is the table at the top.
    pub levels: Vec<Level>,
    pub edges: Vec<Edge>,
    /// Changes with the definition of any of its tables.
    pub digest: String,
    /// By level: the trigger or rule that uses two tables at or below it, so that its rows go whole.
    pub ties: BTreeMap<usize, String>,
}

#[derive(Debug)]
pub struct Level {
    pub database: String,
    pub table: Arc<Table>,
    /// Whether its rows are deleted, rather than only updated or in the way.
    pub doomed: bool,
    /// It is reached through a link, whose own jobs do the work.
    pub linked: bool,
    /// Its rows may hold others with no failure, under `skip_referenced`.
    pub may_hold: bool,
    /// Whether some of its rows may be deleted or updated, by any edge.
    pub changed: bool,
    /// Whether one of its rows can be reached in more than one way.
    pub shared: bool,
    /// How many levels of real keys are below it. The tables of a cycle share a height.
    pub height: i64,
    /// The edges that its rows set off, those to the tables that nothing refers to first, and those that update last.
    pub edges: Vec<usize>,
    /// The columns that those edges refer to.
    pub carried: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Edge {
    /// The constraint's name, or the link's.
    pub name: String,
    pub child: usize,
    pub columns: Vec<String>,
    pub references: Vec<String>,
    /// The relations whose rows it refers to.
    pub parent_leaves: Vec<i64>,
    /// How the parent's keys are read, and what each is compared with in `pgsweep_child`.
    pub key: Vec<(KeyColumn, Sql)>,
    pub filters: Vec<Sql>,
    /// What a link's filters are read under, if they have a user's SQL.
    pub context: Option<SqlContext>,
    pub indexed: bool,
    pub effect: Effect,
    /// `None` for a link, and for a column with no key.
    pub declared: Option<KeyAction>,
    /// It stands for a column that no key or link is on.
    pub keyless: bool,
    /// It is a real key, and not `NOT VALID`.
    pub is_validated: bool,
    pub match_full: bool,
    /// It is a `PERIOD` key, whose last column matches by overlap.
    pub overlaps: bool,
    /// That of a link on the same columns, which would find the rows gone.
    pub archive: Option<Archive>,
}

#[derive(Clone, Debug, Default)]
pub enum Effect {
    Delete,
    Set(Vec<Assignment>),
    #[default]
    Block,
}

impl Level {
    pub fn has_triggers(&self) -> bool {
        let has_rules = self.table.members.iter().any(|member| member.has_rules);
        let mut triggers = self.table.triggers_on(Event::Delete).chain(self.table.triggers_on(Event::Update));
        self.changed && (has_rules || triggers.next().is_some())
    }

    pub fn has_before_delete_trigger(&self) -> bool {
        self.table.triggers_on(Event::Delete).any(|trigger| trigger.is_before())
    }
}

impl Edge {
    /// Whether PostgreSQL would do the same by itself.
    pub fn is_native(&self) -> bool {
        self.declared.is_some_and(|declared| !declared.blocks())
    }

    pub fn is_link(&self) -> bool {
        self.declared.is_none() && !self.keyless
    }

    /// Whether it only counts the rows of a column with no key. They neither go nor hold anything.
    pub fn only_watches(&self) -> bool {
        self.keyless && self.blocks()
    }

    pub fn deletes(&self) -> bool {
        matches!(self.effect, Effect::Delete)
    }

    /// Empty unless it updates the child's rows.
    pub fn assignments(&self) -> &[Assignment] {
        if let Effect::Set(assignments) = &self.effect { assignments } else { &[] }
    }

    /// What it does to the child's rows, unless it blocks.
    pub fn event(&self) -> Event {
        Event::of_change(self.deletes())
    }

    pub fn blocks(&self) -> bool {
        matches!(self.effect, Effect::Block)
    }
}

impl Cascade {
    /// Those that the level's rows set off.
    pub fn edges_of(&self, level: usize) -> impl Iterator<Item = &Edge> {
        self.levels[level].edges.iter().map(|&edge| &self.edges[edge])
    }

    /// Whether no row can be reached in two ways.
    pub fn has_single_paths(&self) -> bool {
        !self.levels.iter().any(|level| level.shared)
    }

    /// Whether PostgreSQL's own cascade would do all that has to be done.
    pub fn is_native(&self) -> bool {
        self.edges.iter().all(|edge| edge.blocks() || (edge.is_native() && edge.archive.is_none()))
    }

    /// Whether the application's code runs when its rows change, and so may refuse.
    pub fn has_triggers(&self) -> bool {
        self.levels.iter().any(Level::has_triggers)
    }

    /// Whether a row may be held by one that goes too. Then the order of the deletes matters.
    pub fn holds_itself(&self) -> bool {
        self.edges.iter().any(|edge| edge.blocks() && self.levels[edge.child].changed)
    }

    /// Whether deleting the level's rows changes no others.
    pub fn is_bottom(&self, level: usize) -> bool {
        self.edges_of(level).all(Edge::blocks)
    }

    /// Whether some key sets a column of the level's rows.
    pub fn is_updated(&self, level: usize) -> bool {
        self.edges.iter().any(|edge| edge.child == level && !edge.assignments().is_empty())
    }

    /// A table has several levels if links lead to it too.
    pub fn first_level_of_table(&self, level: usize) -> usize {
        let Level { database, table, .. } = &self.levels[level];
        let first = self.levels.iter().position(|other| other.database == *database && other.table.oid == table.oid);
        first.unwrap_or(level)
    }

    /// `child.column`, as `--follow` takes it.
    pub fn label(&self, edge: &Edge) -> String {
        format!("{}.{}", self.levels[edge.child].table.label(), edge.columns.join(","))
    }
}
