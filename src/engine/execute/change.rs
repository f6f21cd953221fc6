//! The one place where a user's row is changed, and counted.

use std::ops::Range;

use super::keeping::Kept;
use super::parts::count;
use super::survivors::suppressed;
use super::updates::Replaced;
use super::{Executor, Locking};
use crate::config::ColumnValue;
use crate::error::{Error, Fault, Result};
use crate::job::tally::{ByTable, Counts, all_rows};
use crate::pg::catalog::{Event, Table};
use crate::pg::{Address, Keys, Param, Sql, with_keys};
use crate::plan::Shape;
use crate::sql::change::{self as statements, Part, table};
use crate::sql::kept::{self, Returning};
use crate::store::detached;

pub enum Change<'a> {
    /// The rule's own rows. The statement tests the rule again, so it may change fewer.
    Own { addresses: &'a [Address], keys: &'a Keys, below: Below<'a> },
    /// All of the rule's rows on some pages. Nothing is below them.
    OnPages { pages: &'a Range<i64> },
    /// Rows of any tables that this transaction has found below a row that meets the rule, or that row itself.
    Listed { parts: &'a [Part<'a>], below: Below<'a> },
    /// A partition that has wholly expired.
    Partition { name: &'a Sql, shape: &'a Shape },
    /// Kept rows, which go back into their tables.
    Restored { rows: &'a [Returning<'a>] },
}

impl Change<'_> {
    fn has_cascade(&self) -> bool {
        matches!(self, Self::Own { below, .. } | Self::Listed { below, .. } if !below.cascaded.is_empty())
    }
}

/// What was found out about a change by listing its rows.
#[derive(Default)]
pub struct Below<'a> {
    /// The rows that PostgreSQL's own cascade takes along. Since they are known only in sum, the rows above
    /// them have to go all or none.
    pub cascaded: ByTable,
    /// Every listed row that changes, if undo is on.
    pub kept: Vec<Kept<'a>>,
    /// The cascaded rows themselves, if the rule has to look at them.
    pub listed: Vec<Part<'a>>,
}

/// Rows of one leaf that a change may reach.
pub struct Touched<'a> {
    pub table: &'a Table,
    pub leaf: i64,
    pub addresses: &'a [Address],
    pub is_deleted: bool,
}

impl Executor<'_> {
    /// Returns the rows changed, by table.
    pub(super) async fn apply(&self, change: Change<'_>) -> Result<ByTable> {
        let touched = self.touched_by(&change);
        self.require_unprotected(&touched).await?;
        let objects = self.large_objects_of(&touched).await?;
        let is_watched = self.rule.sets_off_code() && !matches!(change, Change::Partition { .. });
        let due = if let Change::Listed { parts, .. } = &change { Some(self.due_from(parts).await?) } else { None };
        let counts_cascade = change.has_cascade() && self.tx.counts_rows();
        let made = Box::pin(self.make(change));
        let (tables, written) = match (is_watched, counts_cascade) {
            (true, _) => self.counting_truly(made).await?,
            (false, true) => (self.taking_all_listed(made).await?, Vec::new()),
            (false, false) => (made.await?, Vec::new()),
        };
        let due = due.unwrap_or_else(|| self.due_from_own(&tables));
        for (archive, rows) in due.into_values().filter(|&(_, rows)| is_watched && rows > 0) {
            self.require_archived(archive, rows, &written).await?;
        }
        self.unlink(objects).await.map(|()| tables)
    }

    /// Complete if the rule must list its rows. Such a rule takes no ranges of pages, and searches a partition first.
    fn touched_by<'b>(&'b self, change: &'b Change<'_>) -> Vec<Touched<'b>> {
        let of_part = |part: &'b Part<'b>| Touched {
            table: part.table,
            leaf: part.leaf,
            addresses: &part.addresses,
            is_deleted: part.assignments.is_empty(),
        };
        match change {
            Change::Own { addresses, below, .. } => {
                let own = Touched {
                    table: &self.rule.table,
                    leaf: self.leaf.oid,
                    addresses,
                    is_deleted: self.rule.change.deletes(),
                };
                [own].into_iter().chain(below.listed.iter().map(of_part)).collect()
            }
            Change::Listed { parts, below } => parts.iter().chain(&below.listed).map(of_part).collect(),
            Change::OnPages { .. } | Change::Partition { .. } | Change::Restored { .. } => Vec::new(),
        }
    }

    /// Returns the counts of the statement and the listing, which are true unless a trigger or rule had a say.
    async fn make(&self, change: Change<'_>) -> Result<ByTable> {
        match change {
            Change::Own { addresses, keys, below: Below { mut cascaded, kept, .. } } => {
                self.keep_rows(&kept).await?;
                let rows = self.change_own(addresses, keys).await?;
                self.require_own_gone(addresses, rows, all_rows(&cascaded) > 0).await?;
                count(&mut cascaded, self.rule.table.label(), self.rule.change.deletes(), rows);
                Ok(cascaded)
            }
            Change::OnPages { pages } => {
                let statement = statements::on_pages(self.rule, self.leaf, pages, self.own_chunk().as_ref());
                let rows = self.changing(self.tx.execute(statement, &[])).await?;
                let mut tables = ByTable::new();
                count(&mut tables, self.rule.table.label(), self.rule.change.deletes(), rows);
                Ok(tables)
            }
            Change::Listed { parts, below: Below { mut cascaded, kept, .. } } => {
                self.keep_rows(&kept).await?;
                for (part, rows) in parts.iter().zip(self.change_parts(parts).await?) {
                    count(&mut cascaded, part.table.label(), part.assignments.is_empty(), rows);
                }
                Ok(cascaded)
            }
            Change::Partition { name, shape } => {
                match &self.job.undo {
                    Some(label) => detached::keep(self.tx, self.leaf.oid, shape, label).await?,
                    None => self.tx.run(table::drop(name)).await?,
                }
                // To count its rows would take a read of them all, which a drop is there to avoid.
                Ok([(self.rule.table.label(), Counts { dropped_partitions: 1, ..Counts::default() })].into())
            }
            Change::Restored { rows } => self.put_back(rows).await,
        }
    }

    async fn change_own(&self, addresses: &[Address], keys: &Keys) -> Result<i64> {
        let statement = statements::at_addresses(self.rule, self.leaf, self.own_chunk().as_ref());
        let literals = keys.literals();
        let params = with_keys(&[&addresses], &literals);
        if !self.rule.updates_under_triggers() {
            return self.changing(self.tx.execute(statement, &params)).await;
        }
        let replaced: Replaced = self.changing(self.tx.all(statement, &params)).await?;
        let rows = replaced.len() as i64;
        if replaced.len() < addresses.len() && self.locking == Locking::Optimistic {
            // The others may just be contested. The next try locks them first.
            return Err(Error::database(Fault::Conflict, suppressed(&self.rule.table), None));
        }
        let undone = self.undone_own(addresses, keys, replaced).await?;
        if undone.is_empty() {
            return Ok(rows);
        }
        let error = suppressed(&self.rule.table);
        let advice = "or it changes what the value is computed from: then add a plain value, as in `done_at: now`";
        let mut values = self.rule.purge().into_iter().flat_map(|purge| &purge.config.set);
        let is_computed = values.any(|(_, value)| matches!(value, ColumnValue::Computed { .. }));
        Err(if is_computed { error.advise(advice) } else { error }.about(undone))
    }

    /// Returns how many rows of each part changed.
    async fn change_parts(&self, parts: &[Part<'_>]) -> Result<Vec<i64>> {
        let mut replaced = Vec::new();
        for part in parts {
            replaced.push(self.before_update(part).await?);
        }
        let params: Vec<&dyn Param> = parts.iter().map(|part| &part.addresses as &dyn Param).collect();
        let counts: Vec<i64> = self.changing(self.tx.value(statements::parts(parts), &params)).await?;
        for ((part, &rows), replaced) in parts.iter().zip(&counts).zip(replaced) {
            self.require_part_changed(part, rows).await?;
            if !self.undone_in(part, replaced).await?.is_empty() {
                return Err(suppressed(part.table));
            }
        }
        Ok(counts)
    }

    /// Some of the rule's rows may simply have moved, unless their cascade was counted or a trigger may have kept them.
    async fn require_own_gone(&self, addresses: &[Address], deleted: i64, has_cascade: bool) -> Result<()> {
        let table = &self.rule.table;
        let may_keep_rows = self.rule.change.deletes() && table.may_skip_rows_on(Event::Delete);
        if !may_keep_rows && !has_cascade {
            return Ok(());
        }
        let is_short = deleted < addresses.len() as i64;
        if is_short && self.locking == Locking::Optimistic {
            // Someone else may have taken them. The next try locks them first.
            return Err(Error::database(Fault::Conflict, suppressed(table), None));
        }
        // A rule can make a statement count rows that it did not delete.
        if is_short || table.has_rule_on(Event::Delete) {
            let survivors = self.surviving(table, self.leaf.oid, addresses).await?;
            if is_short || !survivors.is_empty() {
                return Err(suppressed(table).about(survivors));
            }
        }
        Ok(())
    }

    /// Otherwise a row would stay, and its descendants go.
    async fn require_part_changed(&self, part: &Part<'_>, changed: i64) -> Result<()> {
        let may_be_faked = part.assignments.is_empty() && part.table.has_rule_on(Event::Delete);
        let is_short = changed < part.addresses.len() as i64
            || (may_be_faked && !self.surviving(part.table, part.leaf, &part.addresses).await?.is_empty());
        if is_short { Err(suppressed(part.table)) } else { Ok(()) }
    }

    async fn put_back(&self, rows: &[Returning<'_>]) -> Result<ByTable> {
        self.require_unprotected_return(rows).await?;
        let mut least = Vec::new();
        for rows in rows {
            least.push(self.must_return(rows).await?);
        }
        let params: Vec<&dyn Param> = rows.iter().flat_map(|rows| rows.positions.params()).collect();
        let counts: Vec<i64> = self.changing(self.tx.value(kept::put_back(rows), &params)).await?;
        let mut tables = ByTable::new();
        for ((Returning { mapping, .. }, changed), least) in rows.iter().zip(counts).zip(least) {
            if changed < least {
                return Err(suppressed(&mapping.table));
            }
            count(&mut tables, mapping.table.label(), mapping.shape.deletes(), changed);
        }
        Ok(tables)
    }

    /// If fewer of the rows do, a trigger has refused some. Values that have changed since are rightly left alone.
    async fn must_return(&self, Returning { mapping, positions }: &Returning<'_>) -> Result<i64> {
        if mapping.shape.deletes() {
            Ok(positions.rows)
        } else if mapping.table.may_skip_rows_on(Event::Update) {
            self.tx.value(kept::count_revertible(mapping), &positions.params()).await
        } else {
            Ok(0)
        }
    }

    /// Fails if the rows' `BEFORE DELETE` triggers would not let them go. It changes nothing, and starts no cascade.
    pub(super) async fn try_before_triggers(&self, part: &Part<'_>) -> Result<()> {
        let params: [&dyn Param; 1] = [&part.addresses];
        let delete = self.changing(self.tx.execute(statements::until_cascade(part), &params));
        let error = self.tx.rehearse(delete).await.err().unwrap_or_else(|| suppressed(part.table));
        match error.to_string().split_once(statements::REHEARSED) {
            Some((_, rows)) if rows.starts_with(&format!("{};", part.addresses.len())) => Ok(()),
            Some(_) => Err(suppressed(part.table)),
            None => Err(error),
        }
    }
}
