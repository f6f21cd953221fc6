//! Columns that refer to doomed rows with no key or link to say so, and what a delete does about each.

mod candidates;
mod inventory;
mod names;
mod sample;

use std::collections::BTreeMap;

use candidates::{Doomed, Evidence, Match};
use inventory::{AppTable, FreeColumn, Inventory};
use sample::Samples;

use super::Delete;
use crate::config::{Keyless, suggestion};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::pg::catalog::{Kind, Table};
use crate::plan::{Cascade, Level};

/// With no index, a table of more pages (64 MB) is read only on good evidence, or on request.
const LARGE_PAGES: i64 = 8192;

#[derive(Clone, Debug)]
pub struct Candidate {
    pub keyless: Keyless,
    pub treatment: Treatment,
    /// The label of the table that it refers to.
    pub parent: String,
    pub is_named_after_root: bool,
    /// Another table that its name fits as well. Its values cannot tell the two apart.
    pub rival: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Treatment {
    Followed,
    /// Its rows are counted, and stay.
    Watched,
    Ignored,
    /// With the reason.
    Unsearched(String),
}

impl Candidate {
    pub fn is_searched(&self) -> bool {
        matches!(self.treatment, Treatment::Followed | Treatment::Watched)
    }

    /// Only a link can reach it, since one transaction stays within one database.
    pub fn is_elsewhere(&self) -> bool {
        self.keyless.database != self.keyless.parent_database
    }
}

/// Whether the table has a key that a single column could hold.
pub fn has_key_to_search(root: &Level) -> bool {
    !Doomed::new(root).keys.is_empty()
}

pub struct Search<'a> {
    request: &'a Delete,
    inventory: Inventory,
    samples: Samples,
    /// Those that `--also all` has taken so far.
    pub taken: Vec<Keyless>,
}

impl<'a> Search<'a> {
    /// Fails if a flag names a column that it cannot apply to.
    pub async fn new(engine: &Engine, survey: &Survey, request: &'a Delete) -> Result<Self> {
        let inventory = Inventory::read(engine, survey).await?;
        request.also_named().try_for_each(|name| require_column(&inventory, "--also", name))?;
        request.ignore.iter().try_for_each(|name| require_column(&inventory, "--ignore", name))?;
        let search = Self { request, inventory, samples: Samples::new(request.is_thorough()), taken: Vec::new() };
        let is_in_both = |&(table, column): &_| search.is_named(table, column) && search.is_ignored(table, column);
        if let Some((table, column)) = search.inventory.columns().find(is_in_both) {
            let label = table.label(&column.name);
            return Err(Error::invalid(format!("{label} is given to both --also and --ignore; choose one")));
        }
        Ok(search)
    }

    /// For all that the shards' trees delete from. Following a column can add to those, and so to these.
    pub async fn candidates(&mut self, engine: &Engine, trees: &[&Cascade]) -> Result<Vec<Candidate>> {
        let mut doomed = Doomed::list(trees, &self.inventory);
        for root in doomed.iter_mut().filter(|parent| parent.is_root) {
            root.random_keys = self.samples.random_keys(engine, root).await?;
        }
        let is_named = |table: &AppTable, column: &FreeColumn| self.is_named(table, column);
        let matches = candidates::find(&self.inventory, &doomed, is_named);
        let tables = inventory::describe(engine, matches.iter().map(|found| found.table)).await?;
        let mut candidates = Vec::new();
        for found in &matches {
            let Some(table) = tables.get(&(found.table.database.as_str(), found.table.oid)) else { continue };
            let is_told_by_sample = found.evidence == Evidence::Value && found.column.is_text();
            if !found.evidence.is_declared() && !found.has_comparable_types(table) {
                continue;
            }
            if is_told_by_sample
                && (unreadable(table).is_some() || !self.samples.may_hold(engine, table, found).await?)
            {
                continue;
            }
            candidates.push(self.judge(found, table));
        }
        Ok(candidates)
    }

    fn judge(&self, found: &Match<'_>, table: &Table) -> Candidate {
        let mut keyless = Keyless { is_followed: true, ..found.keyless() };
        let is_indexed = table.is_indexed(std::slice::from_ref(&keyless.column));
        let is_named_after_root = matches!(found.evidence, Evidence::Name | Evidence::Key) && found.parent.is_root;
        let is_worth_reading =
            is_indexed || is_named_after_root || found.table.pages <= LARGE_PAGES || self.request.is_thorough();
        let treatment = if self.is_ignored(found.table, found.column) {
            Treatment::Ignored
        } else if found.column.is_array() {
            Treatment::Unsearched("it is an array".into())
        } else if found.evidence == Evidence::PartOfKey {
            Treatment::Unsearched("its NOT ENFORCED key has several columns".into())
        } else if !found.has_comparable_types(table) {
            Treatment::Unsearched(format!("its NOT ENFORCED key is of type {}", found.column.type_name))
        } else if let Some(reason) = unreadable(table) {
            Treatment::Unsearched(reason)
        } else if self.is_named(found.table, found.column) || self.taken.contains(&keyless) {
            Treatment::Followed
        } else if is_worth_reading {
            Treatment::Watched
        } else {
            Treatment::Unsearched("its table is large and has no index on it, so only --strict reads it".into())
        };
        keyless.is_followed = treatment == Treatment::Followed && keyless.database == keyless.parent_database;
        let (parent, rival) = (found.parent.level.table.label(), found.rival.clone());
        Candidate { keyless, treatment, parent, is_named_after_root, rival }
    }

    /// For `--also all`. Returns whether it took any more of the candidates, which hold doomed keys.
    pub fn take<'c>(&mut self, holding: impl Iterator<Item = &'c Candidate>) -> bool {
        let before = self.taken.len();
        let certain = holding.filter(|candidate| candidate.rival.is_none() && !candidate.is_elsewhere());
        self.taken.extend(certain.map(|candidate| Keyless { is_followed: true, ..candidate.keyless.clone() }));
        self.taken.len() > before
    }

    /// Fails unless each column that `--also` names is followed, and it is clear from where.
    pub fn require_followed(&self, candidates: &[Candidate]) -> Result<()> {
        let mut own = BTreeMap::<String, Vec<&Candidate>>::new();
        for candidate in candidates {
            own.entry(candidate.keyless.label()).or_default().push(candidate);
        }
        for (table, column) in self.inventory.columns().filter(|(table, column)| self.is_named(table, column)) {
            let label = table.label(&column.name);
            let objection = match own.get(&label) {
                Some(own) => objection(own),
                None => Some(match self.inventory.namesake(table, column) {
                    Some(other) => format!(
                        "it is named after {other}, and fits no key of a table that this command deletes from; \
                         follow the keys that lead there, or leave it out"
                    ),
                    None => format!(
                        "its type, {}, fits no single-column key of the table; is it the right column?",
                        column.type_name
                    ),
                }),
            };
            if let Some(objection) = objection {
                return Err(Error::invalid(format!("--also cannot follow {label}: {objection}")));
            }
        }
        Ok(())
    }

    fn is_named(&self, table: &AppTable, column: &FreeColumn) -> bool {
        self.request.also_named().any(|name| table.is_named(&column.name, name))
    }

    fn is_ignored(&self, table: &AppTable, column: &FreeColumn) -> bool {
        self.request.ignore.iter().any(|name| table.is_named(&column.name, name) || table.is_named("*", name))
    }
}

/// To following one column, which has these candidates.
fn objection(candidates: &[&Candidate]) -> Option<String> {
    let is_followed = |table: &String| candidates.iter().any(|other| other.parent == *table);
    for candidate in candidates {
        if let Treatment::Unsearched(reason) = &candidate.treatment {
            return Some(reason.clone());
        }
        if let Some(rival) = candidate.rival.as_ref().filter(|rival| is_followed(rival)) {
            return Some(format!("it may refer to {} or to {rival}; add a link that says which", candidate.parent));
        }
    }
    let first = candidates.first().filter(|_| candidates.iter().all(|candidate| candidate.is_elsewhere()))?;
    Some(format!("it is in another database than {}; add a link for it to the config", first.parent))
}

fn require_column(inventory: &Inventory, flag: &str, name: &str) -> Result<()> {
    let is_whole_table = flag == "--ignore" && inventory.tables.iter().any(|table| table.is_named("*", name));
    if is_whole_table || inventory.columns().any(|(table, column)| table.is_named(&column.name, name)) {
        return Ok(());
    }
    let is_covered = |table: &AppTable| table.covered.iter().any(|column| table.is_named(column, name));
    Err(Error::invalid(if inventory.tables.iter().any(is_covered) {
        format!(
            "{name} has a foreign key or a link, or is in a link's archive, so {flag} does not apply to it; \
             leave it out, or give a NO ACTION key to --follow"
        )
    } else {
        let hint = suggestion(name, inventory.columns().map(|(table, column)| table.label(&column.name)));
        format!("there is no column {name}; give {flag} one as child.column or schema.child.column{hint}")
    }))
}

/// Why not all of the table's rows can be listed.
fn unreadable(table: &Table) -> Option<String> {
    table.members.iter().find_map(|member| {
        let name = member.label();
        match member.kind {
            Kind::Foreign => Some(format!("{name} is a foreign table")),
            Kind::View => Some(format!("{name} is a materialized view, which keeps its rows until it is refreshed")),
            _ if !member.may("SELECT") => Some(format!("this role may not SELECT from {name}")),
            _ if member.row_security => Some(format!("row-level security hides rows of {name} from this role")),
            _ => member.unaddressable.as_ref().map(|reason| format!("{name} {reason}")),
        }
    })
}
