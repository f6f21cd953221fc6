//! Looks for what would keep rows from returning, and changes nothing.

use super::selection::{self, Rows, Selection};
use super::store::{Layout, Store};
use crate::error::Result;
use crate::pg::catalog::{self, Column, Constraints};
use crate::pg::{Keys, Sql, SqlContext};
use crate::plan::Mapping;
use crate::sql::kept::Positions;
use crate::sql::kept::checks::{self, Check};

/// Testing each row against more bounds would take longer than trying it.
const MOST_BOUNDS: usize = 500;
/// Values that cannot be read are found by halving. After so many, a whole share counts as unreadable.
const MOST_UNREADABLE: u64 = 200;

/// Rows that cannot return, and why.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Obstructed {
    pub cause: String,
    pub rows: Selection,
}

impl Obstructed {
    pub fn new(cause: String, layout: &Layout, rows: Rows) -> Option<Self> {
        (!rows.is_empty()).then(|| Self { cause, rows: Selection::of(&layout.id, rows) })
    }
}

/// What one layout's rows fail by themselves, or beside the rows that are in the table.
pub struct Inspection<'a> {
    pub layout: &'a Layout,
    pub mapping: &'a Mapping,
    /// Those that would be written, and whose values can be read.
    pub rows: Rows,
    pub found: Vec<Obstructed>,
}

impl<'a> Inspection<'a> {
    pub async fn of(layout: &'a Layout, mapping: &'a Mapping, rows: &Rows) -> Result<Self> {
        let mut inspection = Self { layout, mapping, rows: rows.clone(), found: Vec::new() };
        for (array, column) in mapping.written() {
            inspection.check_fit(array, column).await?;
        }
        if !mapping.shape.deletes() {
            inspection.rows = inspection.unchanged().await?;
            for hold in layout.holds.on(&mapping.table) {
                let (held, untold) =
                    inspection.find_by_halving(&checks::protected(mapping, hold), Some(&hold.context)).await?;
                inspection.found.extend(Obstructed::new(hold.cause(), layout, held | untold));
            }
        }
        let constraints = catalog::constraints(&layout.begin().await?, &mapping.table).await?;
        let checks = inspection.checks(&constraints);
        for (check, rows) in checks.iter().zip(inspection.failing(&checks).await?) {
            inspection.found.extend(Obstructed::new(check.cause.clone(), layout, rows));
        }
        Ok(inspection)
    }

    /// The others will be left alone, so nothing can be in their way.
    async fn unchanged(&self) -> Result<Rows> {
        let statement = checks::unchanged(self.mapping);
        Ok(self.find_by_halving(&statement, None).await?.0)
    }

    async fn check_fit(&mut self, array: usize, column: &Column) -> Result<()> {
        let Some(statement) = checks::misfits(self.mapping, array, column) else { return Ok(()) };
        let (altered, unreadable) = self.find_by_halving(&statement, None).await?;
        let rows = altered | unreadable;
        self.rows -= &rows;
        let cause = format!("their value no longer fits column {} ({})", column.name, column.full_type());
        self.found.extend(Obstructed::new(cause, self.layout, rows));
        Ok(())
    }

    /// The rows that the statement returns, and those on which it fails.
    async fn find_by_halving(&self, statement: &Sql, context: Option<&SqlContext>) -> Result<(Rows, Rows)> {
        let (mut found, mut failed) = (Rows::new(), Rows::new());
        let mut untried = selection::shares(&self.rows);
        while let Some(rows) = untried.pop() {
            match self.layout.find_under(context, statement, &selection::all_at_once(&rows)).await {
                Ok(more) => found |= more,
                Err(error) if !error.is_rejection() => return Err(error),
                Err(_) if rows.len() == 1 || failed.len() >= MOST_UNREADABLE => {
                    // A statement that fails with no rows at all is at fault itself.
                    self.layout.find_under(context, statement, &Positions::default()).await?;
                    failed |= rows;
                }
                Err(_) => {
                    let half: Rows = rows.iter().take(rows.len() as usize / 2).collect();
                    untried.extend([&rows - &half, half]);
                }
            }
        }
        Ok((found, failed))
    }

    fn checks(&self, constraints: &Constraints) -> Vec<Check> {
        let table = &self.mapping.table;
        // Under `NOT NULL ... NOT VALID`, only old rows may have NULLs.
        let is_required = |column: &&Column| column.not_null || (column.refuses_null && table.members.len() == 1);
        let not_null = table.columns.iter().filter(is_required).filter(|column| !column.generated).map(Check::not_null);
        let others =
            constraints.all.iter().enumerate().map(|(number, constraint)| Check::constraint(constraint, number));
        let is_created = self.mapping.shape.partition.as_ref().is_some_and(|partition| partition.bound.is_some());
        let has_bounds =
            table.kind == catalog::Kind::Partitioned && !is_created && constraints.bounds.len() <= MOST_BOUNDS;
        let partition = has_bounds.then(|| Check::no_partition(&constraints.bounds, &table.partition_columns()));
        not_null.chain(others).chain(partition).filter(|check| self.can_tell(&check.columns)).collect()
    }

    /// Whether a test of these columns says anything: their values are known, and the restore writes one.
    pub fn can_tell(&self, columns: &[String]) -> bool {
        let is_unknown = |column: &Column| {
            (column.has_default || column.generated || !self.mapping.shape.deletes()) && columns.contains(&column.name)
        };
        let is_written = self.mapping.shape.deletes()
            || self.mapping.written().iter().any(|(_, column)| columns.contains(&column.name));
        is_written && !self.mapping.added().any(is_unknown)
    }

    /// For each check, the rows that fail it. One that cannot be run, as for want of a privilege, is left to PostgreSQL.
    pub async fn failing(&self, checks: &[Check]) -> Result<Vec<Rows>> {
        let mut failing = vec![Rows::new(); checks.len()];
        for slice in selection::slices(&self.rows).iter().filter(|_| !checks.is_empty()) {
            let mut found = self.try_checks(&Vec::from_iter(checks), slice).await?;
            if found.is_empty() {
                for check in checks {
                    found.push(self.try_checks(&[check], slice).await?.pop().unwrap_or_default());
                }
            }
            failing.iter_mut().zip(found).for_each(|(all, more)| *all |= more);
        }
        Ok(failing)
    }

    /// Empty if the statement is refused.
    async fn try_checks(&self, checks: &[&Check], rows: &Positions) -> Result<Vec<Rows>> {
        let arrays = match self
            .layout
            .begin()
            .await?
            .value::<Vec<String>>(checks::failing(self.mapping, checks), &rows.params())
            .await
        {
            Err(error) if error.is_rejection() => Vec::new(),
            arrays => arrays?,
        };
        let read = |array: String| {
            Keys(vec![array]).rows().iter().filter_map(|row| row.first()?.parse::<u64>().ok()).collect()
        };
        Ok(arrays.into_iter().map(read).collect())
    }
}

/// What the rows of a table that is gone, or closed to this role, have in their way.
pub fn unwritable(store: &Store, rows: &Selection) -> Vec<Obstructed> {
    let cause = |layout: &Layout| {
        let Some(root) = layout.table().and_then(|table| table.members.first()) else {
            return Some("the table is gone; create it again".to_owned());
        };
        let privilege = if layout.shape.deletes() { "INSERT" } else { "UPDATE" };
        (!root.may(privilege)).then(|| format!("missing privileges: GRANT {privilege} ON {} to this role", root.sql()))
    };
    store
        .resolve(rows)
        .into_iter()
        .filter_map(|(layout, rows)| Obstructed::new(cause(layout)?, layout, rows.clone()))
        .collect()
}
