//! Legal holds, as the statements need them.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::pg::catalog::{CodeStamp, Sources, Table};
use crate::pg::{Sql, SqlContext};

/// One hold on one table.
#[derive(Debug)]
pub struct Protection {
    pub name: String,
    pub table: Arc<Table>,
    /// As it was written.
    pub text: String,
    /// True of a protected row. It is true of all if there is a `fault`.
    pub condition: Sql,
    /// Every statement that has the condition runs under this.
    pub context: SqlContext,
    /// The `timezone` of the config that it comes from.
    pub named_zone: Option<String>,
    /// A change to these tables may lift it.
    pub sources: Sources,
    /// A change to these may lift it at a refresh, which no test can foresee.
    pub materialized_sources: Sources,
    /// Nor can one foresee what a change to these does as time passes.
    pub timed_sources: Sources,
    /// The tables, views and functions that it reaches.
    pub reached: Vec<String>,
    /// Why the text cannot be evaluated.
    pub fault: Option<String>,
    /// Otherwise only the config has it.
    pub is_installed: bool,
}

/// The holds of one database: the installed ones and the config's.
#[derive(Clone, Debug, Default)]
pub struct Protections {
    pub in_force: Vec<Arc<Protection>>,
    /// A batch that finds other ids has an outdated plan.
    pub installed: Vec<i64>,
    /// What their conditions reach. A batch that finds it redefined has an outdated plan.
    pub code: CodeStamp,
    /// An installed one covers some table by its name alone, and would lose it in a rename.
    pub has_unbound_table: bool,
    /// The names of those whose sources a batch of the rule has been seen to change. Clones share it.
    pub at_stake: Arc<Mutex<BTreeSet<String>>>,
}

impl Protections {
    /// Those that may hold rows of `table`.
    pub fn on<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a Arc<Protection>> {
        self.in_force.iter().filter(|hold| hold.table.shares_rows_with(table))
    }

    /// Those whose conditions may read other rows in `table` than the one that they are about.
    pub fn reading<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a Arc<Protection>> {
        self.in_force.iter().filter(|hold| hold.reads(table))
    }

    /// Each in words, with whether it is installed.
    pub fn names(&self) -> impl Iterator<Item = (String, bool)> {
        self.in_force.iter().map(|hold| (format!("the legal hold {}", hold.name), hold.is_installed))
    }

    /// Whether one may object to a change of `table`.
    pub fn covers(&self, table: &Table) -> bool {
        self.on(table).chain(self.reading(table)).next().is_some()
    }
}

impl Protection {
    pub fn reads(&self, table: &Table) -> bool {
        self.sources.overlap(table)
    }

    /// Why the rows that it reads stay, in words.
    pub fn dependence(&self) -> String {
        format!("rows of {} would no longer be under the legal hold {}", self.table.label(), self.name)
    }

    /// Whether a change to some table could lift it later, although every test after that change passes.
    pub fn may_lapse(&self) -> bool {
        !self.materialized_sources.is_empty() || !self.timed_sources.is_empty()
    }

    /// Why no row of `table` may change, if that is such a one. `is_among` tells whether some sources have it.
    pub fn lapse(&self, table: &str, is_among: impl Fn(&Sources) -> bool) -> Option<String> {
        let (how, remedy) = if is_among(&self.materialized_sources) {
            ("through a materialized view", "let it read tables or plain views")
        } else if is_among(&self.timed_sources) {
            ("and the clock", "let it test a flag or a fixed date")
        } else {
            return None;
        };
        Some(format!(
            "a change could later lift the legal hold {}, which reads {table} {how} \
             ({remedy}, and only the rows that it depends on will wait)",
            self.name
        ))
    }

    /// Why its rows stay, in words.
    pub fn cause(&self) -> String {
        let everything = self.fault.as_ref().map(|_| ", which cannot be evaluated and so holds them all");
        format!(
            "rows of {} are under the legal hold {}{}",
            self.table.label(),
            self.name,
            everything.unwrap_or_default()
        )
    }
}
