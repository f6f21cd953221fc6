//! How kept rows fit their table as it is now.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::shape::Shape;
use crate::pg::Sql;
use crate::pg::catalog::{Column, Table};

/// What a restore's batches need, by the id of each shape.
#[derive(Debug, Default)]
pub struct Restore {
    pub mappings: BTreeMap<i64, Arc<Mapping>>,
}

#[derive(Debug)]
pub struct Mapping {
    pub shape: Shape,
    pub table: Arc<Table>,
    /// The expression of each virtual column, whose values no trigger can keep.
    pub virtuals: BTreeMap<String, Sql>,
    /// For each kept column: the index of the table's column that takes its values.
    targets: Vec<Option<usize>>,
}

impl Mapping {
    /// A column is followed through a rename by its number. One that was replaced is known by its name.
    pub fn new(shape: Shape, table: Arc<Table>, virtuals: BTreeMap<String, Sql>) -> Self {
        let find = |is_it: &dyn Fn(&Column) -> bool| table.columns.iter().position(is_it);
        let by_number = |number| find(&|column| shape.oid == table.oid && column.number == number);
        let mut targets: Vec<Option<usize>> = shape.columns.iter().map(|kept| by_number(kept.number)).collect();
        for (index, kept) in shape.columns.iter().enumerate() {
            let namesake = find(&|column| column.name == kept.name).filter(|found| !targets.contains(&Some(*found)));
            targets[index] = targets[index].or(namesake);
        }
        Self { shape, table, virtuals, targets }
    }

    /// The table's column that takes the array's values.
    pub fn target(&self, array: usize) -> Option<&Column> {
        self.table.columns.get((*self.targets.get(array)?)?)
    }

    /// The array that holds the values of the table's column.
    pub fn array(&self, name: &str) -> Option<usize> {
        self.pairs().find(|(_, column)| column.name == name).map(|(array, _)| array)
    }

    /// The array of the column that had this name, or has it now.
    pub fn array_by_any_name(&self, name: &str) -> Option<usize> {
        self.shape.columns.iter().position(|kept| kept.name == name).or_else(|| self.array(name))
    }

    /// Each array that has a column, with that column.
    pub fn pairs(&self) -> impl Iterator<Item = (usize, &Column)> {
        (0..self.targets.len()).filter_map(|array| Some((array, self.target(array)?)))
    }

    /// For updated rows: each column that was set, with the arrays of its old values and of its new ones.
    pub fn changes(&self) -> Vec<(&Column, usize, usize)> {
        self.old_and_new(&self.shape.changed, self.shape.columns.len())
    }

    /// The same for the columns that a trigger may have changed.
    pub fn touched(&self) -> Vec<(&Column, usize, usize)> {
        self.old_and_new(&self.shape.touched, self.shape.columns.len() + self.shape.changed.len())
    }

    fn old_and_new(&self, names: &[String], first_new: usize) -> Vec<(&Column, usize, usize)> {
        let arrays = |(name, new): (&String, usize)| {
            let old = self.shape.columns.iter().position(|kept| kept.name == *name)?;
            Some((self.target(old)?, old, new))
        };
        names.iter().zip(first_new..).filter_map(arrays).collect()
    }

    /// The columns that a restore writes.
    pub fn written(&self) -> Vec<(usize, &Column)> {
        match self.shape.deletes() {
            true => self.pairs().filter(|(_, column)| !column.generated).collect(),
            false => self.changes().into_iter().map(|(column, old, _)| (old, column)).collect(),
        }
    }

    /// The kept columns whose values have nowhere to go.
    pub fn dropped(&self) -> impl Iterator<Item = &str> {
        let lost = self.shape.columns.iter().zip(&self.targets).filter(|(_, target)| target.is_none());
        lost.map(|(kept, _)| kept.name.as_str())
            .filter(|name| self.shape.deletes() || self.shape.changed.iter().any(|it| it == name))
    }

    /// The columns that are newer than the rows.
    pub fn added(&self) -> impl Iterator<Item = &Column> {
        self.table.columns.iter().filter(|column| !column.is_virtual && self.array(&column.name).is_none())
    }
}
