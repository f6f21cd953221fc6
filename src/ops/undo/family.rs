//! Follows edges from some kept rows to those below them.

use jiff::Timestamp;

use super::edges::Edge;
use super::roots::unpack_partitions;
use super::selection::{self, Rows, Selection};
use super::store::{self, Layout, Store};
use crate::engine::keys;
use crate::error::Result;
use crate::pg::catalog::Column;
use crate::pg::{Database, Keys, Sql, with_keys};
use crate::plan::KeyColumn;
use crate::sql::kept::Positions;
use crate::sql::kept::search::{self, Join, Timing};
use crate::store::kept::{Filter, Scope};

/// A link's rows that went this many seconds before their parent are still noticed, in case a clock was wrong.
const EARLIER: f64 = 3600.0;

#[derive(Default)]
pub struct Family {
    /// The roots too.
    pub rows: Selection,
    /// The other rows that have the key of a link's parent here. They went before it did.
    pub earlier: Selection,
}

/// Some parents' keys, with when and in which transaction each went.
pub struct ParentKeys {
    pub keys: Keys,
    times: Vec<f64>,
    transactions: Vec<String>,
}

/// Where to look for children.
#[derive(Clone, Copy)]
pub enum Among<'a> {
    /// All kept rows, except that those which are known need not be found again.
    Store(Scope, Option<&'a Rows>),
    These(&'a Rows),
}

/// The child's side of a key.
struct ChildKey<'a> {
    layout: &'a Layout,
    arrays: &'a [usize],
    key: Vec<KeyColumn>,
    collations: Vec<Option<Sql>>,
    timing: Timing,
}

impl Store {
    pub async fn family(&self, roots: &Selection, edges: &[Edge<'_>], scope: Scope) -> Result<Family> {
        let mut family = Family { rows: roots.clone(), ..Family::default() };
        let mut unvisited = roots.clone();
        while let Some((id, parents)) = unvisited.pop() {
            for edge in edges.iter().filter(|edge| edge.parent.id == id) {
                let (rows, others) =
                    self.children(edge, &parents, Among::Store(scope, family.rows.get(&edge.child.id))).await?;
                let new = Selection::of(&edge.child.id, rows).without(&family.rows);
                family.rows.add(&new);
                unvisited.add(&new);
                if edge.timing == Timing::NotEarlier {
                    family.earlier.add(&Selection::of(&edge.child.id, others));
                }
            }
        }
        family.earlier = family.earlier.without(&family.rows);
        Ok(family)
    }

    /// The children of `parents`, and the rows that have their keys but not the edge's timing.
    pub async fn children(&self, edge: &Edge<'_>, parents: &Rows, among: Among<'_>) -> Result<(Rows, Rows)> {
        let columns = edge.references.iter().map(|&array| edge.parent.mapping.as_ref()?.target(array));
        let child = ChildKey::new(edge.child, &edge.arrays, columns.collect(), edge.timing);
        let shift = self.clock_shift(&edge.parent.database, &edge.child.database);
        let (mut children, mut others) = (Rows::new(), Rows::new());
        for slice in selection::slices(parents) {
            let statement = search::keys(&edge.references);
            let Some(mut keys) = ParentKeys::read(&edge.parent.database, &statement, &slice).await? else { continue };
            keys.times.iter_mut().for_each(|time| *time += shift);
            let (rows, more) = child.matching(&keys, among).await?;
            children |= rows;
            others |= more;
        }
        let (Some(filter), Some(mapping)) = (&edge.filter, &edge.child.mapping) else { return Ok((children, others)) };
        let mut meeting = Rows::new();
        for slice in selection::slices(&children) {
            meeting |= edge.child.find(&search::meeting(mapping, filter), &slice).await?;
        }
        Ok((meeting, others))
    }
}

impl ParentKeys {
    pub async fn read(database: &Database, statement: &Sql, rows: &Positions) -> Result<Option<Self>> {
        let found = store::begin(database).await?.first(statement, &rows.params()).await?;
        Ok(found.map(|(keys, times, transactions)| Self { keys: Keys(keys), times, transactions }))
    }
}

impl<'a> ChildKey<'a> {
    /// A column that is gone is compared as the other side's, or else as text.
    fn new(layout: &'a Layout, arrays: &'a [usize], parent: Vec<Option<&Column>>, timing: Timing) -> Self {
        let mut child = Self { layout, arrays, key: Vec::new(), collations: Vec::new(), timing };
        for (&array, theirs) in arrays.iter().zip(parent) {
            let own = layout.mapping.as_ref().and_then(|mapping| mapping.target(array));
            let column = own.or(theirs).zip(theirs.or(own)).and_then(|(own, theirs)| KeyColumn::new(own, theirs));
            child.key.push(column.unwrap_or_else(KeyColumn::of_text));
            child.collations.push(own.into_iter().chain(theirs).find_map(Column::loose_collation));
        }
        child
    }

    async fn matching(&self, parents: &ParentKeys, among: Among<'_>) -> Result<(Rows, Rows)> {
        let (mut rows, mut others) = (Rows::new(), Rows::new());
        let slices = self.candidates(parents, among).await?;
        if slices.is_empty() {
            return Ok((rows, others));
        }
        let fitting = keys::fitting(&self.layout.begin().await?, &self.key, &parents.keys).await?;
        let originals: Vec<usize> = (0..fitting.keys.count()).filter_map(|index| fitting.original(index)).collect();
        let times: Vec<f64> = originals.iter().filter_map(|&index| parents.times.get(index).copied()).collect();
        let transactions: Vec<&str> =
            originals.iter().filter_map(|&index| Some(parents.transactions.get(index)?.as_str())).collect();
        let Self { layout, arrays, key, collations, timing } = self;
        let statement =
            search::children(&Join { shape: &layout.shape, arrays, key, collations, timing: *timing }, times.len());
        let literals = fitting.keys.literals();
        for slice in slices {
            let tx = layout.begin().await?;
            // The planner takes each chunk for a few rows.
            tx.queue("SET LOCAL enable_nestloop = off");
            let [chunks, ranges] = slice.params();
            let (found, more): (Vec<i64>, Vec<i64>) =
                tx.one(&statement, &with_keys(&[chunks, ranges, &times, &transactions], &literals)).await?;
            rows |= selection::from_numbers(found);
            others |= selection::from_numbers(more);
        }
        Ok((rows, others))
    }

    async fn candidates(&self, parents: &ParentKeys, among: Among<'_>) -> Result<Vec<Positions>> {
        let (scope, known) = match among {
            Among::These(rows) => return Ok(selection::slices(rows)),
            Among::Store(scope, known) => (scope, known),
        };
        let mut transactions = parents.transactions.clone();
        transactions.dedup();
        let first = parents.times.iter().copied().fold(f64::MAX, f64::min);
        let filter = Filter {
            scope,
            since: Timestamp::from_second((first - EARLIER) as i64).ok().filter(|_| self.timing == Timing::NotEarlier),
            run: None,
            transactions: (self.timing == Timing::Together).then_some(&transactions),
        };
        unpack_partitions(self.layout, filter).await?;
        self.layout.slices(filter, known).await
    }
}
