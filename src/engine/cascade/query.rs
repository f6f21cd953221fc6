//! One statement of a walk: which rows refer to these, along this edge?

use std::collections::BTreeMap;

use crate::engine::keys;
pub use crate::engine::scan::{Listing, Row};
use crate::error::Result;
use crate::pg::catalog::{Kind, Portion, portions};
use crate::pg::{Address, Keys, Sql, Tx, with_keys};
use crate::plan::Cascade;
use crate::sql::cascade::{self as statements, Scope};

pub fn by_leaf<'a>(rows: impl Iterator<Item = &'a Row>) -> BTreeMap<i64, Vec<Address>> {
    let mut leaves = BTreeMap::<i64, Vec<Address>>::new();
    rows.for_each(|row| leaves.entry(row.leaf).or_default().push(row.address));
    leaves
}

#[derive(Clone)]
pub struct ChildQuery {
    pub level: usize,
    pub edge: usize,
    pub parents: Vec<Row>,
}

pub struct Answer {
    pub count: i64,
    /// Empty if they were only counted.
    pub listing: Listing,
}

impl ChildQuery {
    /// About those of `rows` that the edge can refer to.
    pub fn new(cascade: &Cascade, level: usize, edge: usize, rows: &[Row]) -> Self {
        let leaves = &cascade.edges[edge].parent_leaves;
        Self { level, edge, parents: rows.iter().filter(|row| leaves.contains(&row.leaf)).cloned().collect() }
    }

    /// The parents' values that the edge refers to.
    pub fn keys(&self, cascade: &Cascade) -> Keys {
        let carried = &cascade.levels[self.level].carried;
        let references = &cascade.edges[self.edge].references;
        let columns: Vec<usize> = references.iter().filter_map(|name| carried.binary_search(name).ok()).collect();
        let key = |row: &'_ Row| -> Vec<Box<str>> {
            columns.iter().filter_map(|&column| row.cells.get(column).cloned()).collect()
        };
        Keys::from_rows(columns.len(), self.parents.iter().map(key))
    }

    /// Lists the children's `outputs`, or with none only counts them, which an index alone can do.
    pub async fn ask(&self, tx: &Tx, cascade: &Cascade, scope: &Scope<'_>, outputs: Option<&[Sql]>) -> Result<Answer> {
        let answer = Box::pin(self.read(tx, cascade, scope, outputs));
        match &cascade.edges[self.edge].context {
            Some(context) => context.apply(tx, answer).await,
            None => answer.await,
        }
    }

    async fn read(&self, tx: &Tx, cascade: &Cascade, scope: &Scope<'_>, outputs: Option<&[Sql]>) -> Result<Answer> {
        let (edge, keys) = (&cascade.edges[self.edge], &self.keys(cascade));
        let fitting = match edge.declared {
            Some(_) => None,
            // With no real key, the two sides may differ in type.
            None => {
                let columns: Vec<_> = edge.key.iter().map(|pair| pair.0.clone()).collect();
                Some(keys::fitting(tx, &columns, keys).await?)
            }
        };
        let keys = fitting.as_ref().map_or(keys, |subset| &subset.keys).literals();
        let mut params = with_keys(&[], &keys);
        if let Scope::Addresses { addresses, .. } = scope {
            params.push(addresses);
        }
        let table = &cascade.levels[edge.child].table;
        let portions = match scope {
            // Rows that are to be locked need their tables' locks too. A real key does not reach inheritance children.
            Scope::Anywhere { lock: false, .. } if table.kind == Kind::Partitioned => portions(tx, table).await?,
            _ => vec![Portion::Whole],
        };
        let mut answer = Answer { count: 0, listing: Listing::default() };
        for portion in &portions {
            match outputs {
                Some(outputs) => {
                    let statement = statements::children(cascade, edge, portion, scope, outputs);
                    answer.add(portion.read(tx, Listing::read(tx, statement, &params)).await?);
                }
                None => {
                    let statement = statements::count_children(cascade, edge, portion, scope);
                    answer.count += portion.read(tx, tx.value::<i64>(statement, &params)).await?;
                }
            }
            if matches!(scope, Scope::Anywhere { limit, .. } if answer.count >= *limit) {
                break;
            }
        }
        if let Some(subset) = fitting {
            for parent in &mut answer.listing.parents {
                *parent = subset.original(*parent).unwrap_or(usize::MAX);
            }
        }
        Ok(answer)
    }
}

impl Answer {
    fn add(&mut self, mut listing: Listing) {
        self.count += listing.rows.len() as i64;
        self.listing.rows.append(&mut listing.rows);
        self.listing.parents.append(&mut listing.parents);
    }
}
