//! Rows as a statement has listed them.

use std::sync::Arc;

use crate::error::Result;
use crate::pg::{Address, Keys, Param, Sql, Tx};

#[derive(Clone, Debug)]
pub struct Row {
    pub leaf: i64,
    pub address: Address,
    /// The columns that were listed, as array cells. Its level's carried columns come first.
    pub cells: Arc<[Box<str>]>,
}

/// What the statements of [`crate::sql::cascade`] return.
#[derive(Default)]
pub struct Listing {
    pub rows: Vec<Row>,
    /// For each row, the index of its parent among those that were asked about.
    pub parents: Vec<usize>,
}

impl Listing {
    pub async fn read(tx: &Tx, statement: Sql, params: &[&dyn Param]) -> Result<Self> {
        let (parents, leaves, addresses, cells): (Vec<i64>, Vec<i64>, Vec<Address>, _) =
            tx.one(statement, params).await?;
        let cells = Keys(cells);
        let cells = cells.rows();
        let row = |(index, (leaf, address))| Row {
            leaf,
            address,
            cells: cells.get(index).iter().map(|&cell| cell.into()).collect(),
        };
        Ok(Self {
            rows: leaves.into_iter().zip(addresses).enumerate().map(row).collect(),
            parents: parents.into_iter().map(|position| (position - 1) as usize).collect(),
        })
    }
}
