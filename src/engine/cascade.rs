//! Keeps a delete's cascade within one batch. Each transaction looks afresh at what is below its
//! rows, so a descendant goes only while it still belongs to a row that is still doomed.

mod forest;

use std::collections::{BTreeMap, HashSet};

pub use forest::{Forest, Id, Row};

use crate::error::{Error, Result};
use crate::pg::{Address, Fault, Keys, Literal, Param, Sql, Tx, with_keys};
use crate::plan::{Cascade, Edge, Effect, Rule};
use crate::sql::cascade::{self as statements, Part, Scope};
use crate::store::progress::Tally;

/// The most rows that are held in memory, and so the largest cycle that can be deleted.
pub const MOST_ROWS: usize = 100_000;
/// A skewed table tempts the planner into scanning it once for each key.
pub const BY_INDEX: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off";
const AS_USUAL: &str = "SET LOCAL enable_seqscan TO DEFAULT; SET LOCAL enable_bitmapscan TO DEFAULT";

/// What the statements of [`crate::sql::cascade`] return.
pub struct Listing {
    pub parents: Vec<i64>,
    pub leaves: Vec<i64>,
    pub addresses: Vec<Address>,
    pub outputs: Keys,
}

impl Listing {
    pub async fn read(tx: &Tx, statement: Sql, params: &[&dyn Param]) -> Result<Self> {
        let (parents, leaves, addresses, outputs) = tx.one(statement, params).await?;
        Ok(Self { parents, leaves, addresses, outputs: Keys(outputs) })
    }
}

pub struct Feller<'a> {
    pub tx: &'a Tx,
    pub rule: &'a Rule,
    pub cascade: &'a Cascade,
    /// At READ COMMITTED, only a lock keeps a row where it was found.
    pub lock: bool,
}

impl Feller<'_> {
    /// Adds the listed rows, as children of `parents` if there are any. `edge` is how they were found.
    pub fn plant(&self, forest: &mut Forest, listing: &Listing, edge: Option<usize>, parents: &[Id]) -> Vec<Id> {
        let level = edge.map_or(0, |edge| self.cascade.edges[edge].child);
        let set_by = edge.filter(|&edge| !self.cascade.edges[edge].deletes());
        let known = set_by.is_some() || self.cascade.is_bottom(level);
        let cells = listing.outputs.rows();
        let rows = listing.parents.iter().zip(&listing.leaves).zip(&listing.addresses).enumerate();
        rows.map(|(index, ((&parent, &leaf), &address))| {
            let cells = cells.get(index).iter().map(|&cell| cell.into()).collect();
            forest.add(parents.get((parent - 1) as usize).copied(), Row { level, leaf, address, set_by, cells, known })
        })
        .collect()
    }

    /// The children of `parents`, which are of one level, and those of `parents` that the edge refers to.
    pub async fn list(
        &self,
        forest: &Forest,
        parents: &[Id],
        edge: usize,
        scope: &Scope<'_>,
        at: Option<&[Address]>,
    ) -> Result<(Listing, Vec<Id>)> {
        let edge = &self.cascade.edges[edge];
        let (keys, parents) = self.keys(forest, parents, edge);
        let outputs = if edge.deletes() { statements::carried(&self.cascade.levels[edge.child]) } else { Vec::new() };
        let mut params = with_keys(&[], &keys);
        params.extend(at.as_ref().map(|addresses| addresses as &dyn Param));
        Ok((Listing::read(self.tx, statements::children(self.cascade, edge, scope, &outputs), &params).await?, parents))
    }

    fn keys(&self, forest: &Forest, parents: &[Id], edge: &Edge) -> (Vec<Literal>, Vec<Id>) {
        let parents: Vec<Id> =
            parents.iter().copied().filter(|&id| edge.parent_leaves.contains(&forest.row(id).leaf)).collect();
        let key = |&id: &Id| {
            let (row, carried) = (forest.row(id), &self.cascade.levels[forest.row(id).level].carried);
            let cell = |name| {
                carried.binary_search(name).ok().and_then(|index| row.cells.get(index)).map_or("NULL", AsRef::as_ref)
            };
            edge.references.iter().map(cell).collect::<Vec<_>>()
        };
        (Keys::from_rows(edge.references.len(), parents.iter().map(key)).literals(), parents)
    }

    /// Whether PostgreSQL's own cascade can take all that is below, and reaches each row once.
    pub fn may_count(&self) -> bool {
        let is_plain = |edge: &Edge| edge.blocks() || (edge.is_native() && edge.deletes());
        !self.lock && self.cascade.has_single_paths() && self.cascade.edges.iter().all(is_plain)
    }

    /// Lists children, up to `limit` per statement, until there are no more or `enough` says so.
    /// With `count`, rows that can have none of their own are only counted, which an index alone can do.
    pub async fn grow(
        &self,
        forest: &mut Forest,
        limit: usize,
        count: bool,
        enough: impl Fn(&Forest) -> bool,
    ) -> Result<()> {
        let scope = Scope::Anywhere { limit: limit as i64 + 1, lock: self.lock };
        self.tx.run(BY_INDEX).await?;
        while !enough(forest)
            && let Some((level, group)) = forest.next_open(limit)
        {
            let mut known = true;
            for &index in self.cascade.levels[level].edges.iter().filter(|&&edge| !self.cascade.edges[edge].blocks()) {
                known &= !enough(forest);
                if !known {
                    break;
                }
                let edge = &self.cascade.edges[index];
                let found = if count && self.cascade.is_bottom(edge.child) {
                    let (statement, keys) =
                        (statements::count_children(self.cascade, edge, &scope), self.keys(forest, &group, edge).0);
                    let found = self.tx.value::<i64>(statement, &with_keys(&[], &keys)).await? as usize;
                    *forest.counted.entry(edge.child).or_default() += found;
                    found
                } else {
                    let (listing, parents) = self.list(forest, &group, index, &scope, None).await?;
                    self.plant(forest, &listing, Some(index), &parents).len()
                };
                known = found <= limit;
                forest.needs_help |= found > 0 && !edge.is_native();
            }
            if known {
                forest.mark_known(&group);
            }
        }
        self.tx.run(AS_USUAL).await
    }

    /// For the one row at the top, with too much below it: up to `most` rows from the bottom.
    pub async fn bite(&self, forest: &mut Forest, seed: Id, most: usize) -> Result<Vec<Id>> {
        self.require_unblocked(forest, seed).await?;
        if !forest.counted.is_empty() {
            forest.start_over(seed);
        }
        self.grow(forest, most, false, |forest| forest.childless >= most || forest.len() > MOST_ROWS).await?;
        let mut chosen = forest.bottom(most);
        if chosen.is_empty() {
            // All that was found leads back into a cycle, so see all of it.
            forest.start_over(seed);
            self.grow(forest, MOST_ROWS, false, |forest| forest.len() > MOST_ROWS).await?;
            chosen = forest.bottom(most);
        }
        match chosen.is_empty() {
            true => Err(Error::database(
                Fault::Rejected,
                format!("a cycle or chain of real keys has more than {MOST_ROWS} rows; null one of its edges"),
                None,
            )),
            false => Ok(chosen),
        }
    }

    /// Nothing is taken from under a row that could not be deleted afterwards.
    async fn require_unblocked(&self, forest: &Forest, seed: Id) -> Result<()> {
        for &index in &self.cascade.levels[forest.row(seed).level].edges {
            let (edge, scope) = (&self.cascade.edges[index], Scope::Anywhere { limit: 1, lock: false });
            let child = &self.cascade.levels[edge.child];
            if edge.blocks()
                && !child.doomed
                && !self.list(forest, &[seed], index, &scope, None).await?.0.addresses.is_empty()
            {
                let message =
                    format!("rows of {} hold it through foreign key constraint \"{}\"", child.table.label(), edge.name);
                return Err(Error::database(Fault::Referenced, message, None));
            }
        }
        Ok(())
    }

    /// Fails if updated rows refer to their doomed parents still, as after a default that names one
    /// or a trigger that undoes the update. Updating them again and again would never end.
    pub async fn require_let_go(&self, forest: &Forest, chosen: &[Id]) -> Result<()> {
        let firsts: BTreeMap<usize, Id> =
            chosen.iter().filter_map(|&id| Some((forest.row(id).set_by?, forest.parent(id)?))).collect();
        for (index, parent) in firsts {
            let edge = &self.cascade.edges[index];
            let (listing, _) = self.list(forest, &[parent], index, &Scope::JustUpdated, None).await?;
            if !listing.addresses.is_empty() {
                let message =
                    format!("rows refer to it again after the action of foreign key constraint \"{}\"", edge.name);
                return Err(Error::database(Fault::Rejected, message, None));
            }
        }
        Ok(())
    }

    /// Whether deleting only the rows at the top does all that has to be done.
    pub fn can_leave_to_postgres(&self, forest: &Forest, seeds: usize) -> bool {
        let must_archive = |id| self.rule.change.archive.is_some() && self.rule.table.has_member(forest.row(id).leaf);
        // PostgreSQL checks all keys of a row that it updates twice, even those it has yet to get to.
        let setters: HashSet<usize> = forest.ids().filter_map(|id| forest.row(id).set_by).collect();
        // Its cascade passes in silence over a row that another worker has just taken, which a receipt would count twice.
        let may_miscount = self.rule.tree().is_some() && !self.cascade.has_single_paths();
        !forest.needs_help && !may_miscount && setters.len() < 2 && !forest.ids().skip(seeds).any(must_archive)
    }

    /// Changes `chosen` by address, and returns how many rows that was. The first `own` rows of the
    /// forest are the rule's own, and are counted apart.
    pub async fn change(&self, forest: &Forest, chosen: &[Id], own: usize) -> Result<(i64, i64)> {
        let mut groups = BTreeMap::<_, Vec<Address>>::new();
        for ((level, leaf, address), edges) in self.fates(forest, chosen) {
            let is_own =
                edges.is_empty() && own > 0 && forest.deleted_at(leaf, address).is_some_and(|id| id.index() < own);
            groups.entry((is_own, level, leaf, edges)).or_default().push(address);
        }
        let part = |(_, level, leaf, edges): &(bool, usize, i64, Vec<usize>)| {
            let mut assignments: Vec<_> = edges
                .iter()
                .filter_map(|&edge| match &self.cascade.edges[edge].effect {
                    Effect::Set(assignments) => Some(assignments.clone()),
                    _ => None,
                })
                .flatten()
                .collect();
            assignments.sort_by(|left, right| left.column.cmp(&right.column));
            assignments.dedup_by(|left, right| left.column == right.column);
            let archive =
                self.rule.change.archive.as_ref().filter(|_| edges.is_empty() && self.rule.table.has_member(*leaf));
            Part { level: &self.cascade.levels[*level], leaf: *leaf, assignments, archive }
        };
        if groups.is_empty() {
            return Ok((0, 0));
        }
        let statement = statements::change(&groups.keys().map(part).collect::<Vec<_>>());
        let counts: Vec<i64> = self
            .tx
            .value(statement, &groups.values().map(|addresses| addresses as &dyn Param).collect::<Vec<_>>())
            .await?;
        let own = groups.keys().zip(&counts).filter(|(group, _)| group.0).map(|(_, count)| count).sum();
        Ok((own, counts.iter().sum::<i64>() - own))
    }

    /// Each row once, with the edges that update it; none if it is deleted.
    fn fates(&self, forest: &Forest, chosen: &[Id]) -> Vec<((usize, i64, Address), Vec<usize>)> {
        let rows = || chosen.iter().map(|&id| forest.row(id));
        let mut updated = BTreeMap::<(i64, Address), (usize, Vec<usize>)>::new();
        for (row, edge) in rows().filter_map(|row| Some((row, row.set_by?))) {
            updated.entry((row.leaf, row.address)).or_insert((row.level, Vec::new())).1.push(edge);
        }
        let deleted = rows().filter(|row| row.set_by.is_none());
        let gone: HashSet<_> =
            deleted.clone().filter(|_| !updated.is_empty()).map(|row| (row.leaf, row.address)).collect();
        let updated = updated
            .into_iter()
            .filter(|(at, _)| !gone.contains(at))
            .map(|((leaf, address), (level, edges))| ((level, leaf, address), edges));
        deleted.map(|row| ((row.level, row.leaf, row.address), Vec::new())).chain(updated).collect()
    }

    /// What changing `chosen` amounts to, for a receipt.
    pub fn tally(&self, forest: &Forest, chosen: &[Id], own: i64) -> Tally {
        let counted = forest.counted.iter().filter(|(_, rows)| **rows > 0);
        let mut by_level: BTreeMap<usize, [i64; 2]> =
            counted.map(|(&level, &rows)| (level, [rows as i64, 0])).collect();
        for ((level, ..), edges) in self.fates(forest, chosen) {
            by_level.entry(level).or_default()[usize::from(!edges.is_empty())] += 1;
        }
        let mut tally =
            Tally { changed: own, cascaded: by_level.values().flatten().sum::<i64>() - own, ..Tally::default() };
        tally.tables =
            by_level.into_iter().map(|(level, counts)| (self.cascade.levels[level].table.label(), counts)).collect();
        tally
    }
}
