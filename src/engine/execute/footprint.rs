//! What a batch has relied on in the catalog.
//!
//! A plan is made ahead of time, and a migration may have changed a key or renamed a table since. So the
//! tables' definitions are locked before the batch takes its snapshot, and compared with the plan's
//! before it commits. If one differs, the batch is rolled back and the rule is planned again.
//!
//! Any other table that it reads may have been rewritten since the snapshot. Then it is rolled back, and tried again.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use super::locking;
use crate::error::{Error, Fault, Result};
use crate::pg::catalog::{self, Sources, Table};
use crate::pg::{Bounds, Sql, Tx, pipeline};
use crate::plan::{Cascade, Parent, Protection, Rule};

#[derive(Default)]
pub struct Footprint {
    /// Levels of the rule's cascade, each with a relation of it that was read or changed.
    relations: Mutex<BTreeSet<(usize, i64)>>,
    /// When the transaction first locked a user's row.
    pub first_lock: OnceLock<Instant>,
    /// The leaves in which triggers or rules may have deleted or updated rows.
    pub changed_by_triggers: Mutex<BTreeSet<i64>>,
    /// Each change is checked for whether it lifts one of these, or touches its rows.
    pub holds_at_stake: Vec<Arc<Protection>>,
    /// That check has just refused one.
    pub has_undone_change: AtomicBool,
}

impl Footprint {
    pub fn new(rule: &Rule) -> Self {
        let names = rule.holds.at_stake.lock();
        let holds_at_stake = rule.holds.in_force.iter().filter(|hold| names.contains(&hold.name)).cloned().collect();
        Self { holds_at_stake, ..Self::default() }
    }

    pub async fn lock(tx: &Tx, rule: &Rule) -> Result<()> {
        let below = rule.cascade.iter().flat_map(|cascade| &cascade.levels).skip(1).map(|level| level.table.sql());
        let read = rule.source_stamps.iter().flatten().map(|stamp| stamp.name.clone());
        let lock = catalog::lock_definitions([rule.table.sql()].into_iter().chain(below).chain(read));
        let usual = Bounds::USUAL;
        let timeouts = locking::set_timeouts(usual.statement, usual.lock.min(tx.deadlock_timeout() / 4));
        let parents = local_parents(rule).filter(|parent| may_lock(parent));
        let parents = parents.map(|parent| catalog::lock_with_partitions(&parent.table));
        tx.savepoint(tx.run(Sql::join([timeouts, lock].into_iter().chain(parents), "; "))).await
    }

    /// Comes before the snapshot, if [`Self::verify_reads`] is to follow.
    pub async fn watch_reads(tx: &Tx, rule: &Rule) -> Result<()> {
        if reads_unlocked_tables(rule) { rule.rewrites.watch(tx).await } else { Ok(()) }
    }

    pub async fn verify_reads(tx: &Tx, rule: &Rule) -> Result<()> {
        let rewrites = async { if reads_unlocked_tables(rule) { rule.rewrites.verify(tx).await } else { Ok(()) } };
        let names = async { if rule.source_stamps.is_some() { Ok(()) } else { rule.verify_names(tx).await } };
        pipeline(names, rewrites).await.map(drop)
    }

    /// That check is costly, so it is made only once a batch has turned out to write to what a hold reads, or its
    /// triggers to change the hold's own table. That batch fails with [`Fault::Conflict`].
    pub async fn verify_writes(&self, tx: &Tx, rule: &Rule) -> Result<()> {
        self.note_writes(tx, rule).await?;
        if self.unchecked(rule).any(|hold| rule.holds.at_stake.lock().contains(&hold.name)) {
            return Err(Error::database(
                Fault::Conflict,
                "it changed a table that a legal hold reads or protects",
                None,
            ));
        }
        Ok(())
    }

    /// Finds the holds that are at stake. A rehearsal has to, before its rollback hides what it wrote.
    pub async fn note_writes(&self, tx: &Tx, rule: &Rule) -> Result<()> {
        if self.unchecked(rule).next().is_none() {
            return Ok(());
        }
        let (written, altered) = Sources::written(tx).await?;
        let changed: Vec<i64> = self.changed_by_triggers.lock().iter().copied().chain(altered).collect();
        // A partition may be newer than the plan.
        let changed = if changed.is_empty() { changed } else { catalog::with_ancestors(tx, &changed).await? };
        let is_redefined = rule.sets_off_code() && rule.holds.code.is_redefined(tx).await?;
        let reached = self.unchecked(rule).filter(|hold| {
            is_redefined
                || written.iter().any(|&relation| hold.sources.include(relation))
                || changed.iter().any(|&relation| hold.table.has_member(relation))
        });
        rule.holds.at_stake.lock().extend(reached.map(|hold| hold.name.clone()));
        Ok(())
    }

    /// The holds that the batch may reach, and does not check its changes for.
    fn unchecked<'a>(&'a self, rule: &'a Rule) -> impl Iterator<Item = &'a Arc<Protection>> {
        let reachable =
            rule.holds.in_force.iter().filter(|hold| hold.sources != Sources::OwnRow || rule.sets_off_code());
        reachable.filter(|hold| !self.holds_at_stake.iter().any(|it| Arc::ptr_eq(it, hold)))
    }

    pub fn add(&self, level: usize, relation: i64) {
        self.relations.lock().insert((level, relation));
    }

    /// For a conclusion that rests on there being no other keys or triggers anywhere below.
    pub fn add_all(&self, cascade: &Cascade) {
        for (index, level) in cascade.levels.iter().enumerate() {
            self.relations.lock().extend(level.table.members.iter().map(|member| (index, member.oid)));
        }
    }

    pub async fn verify(&self, tx: &Tx, rule: &Rule) -> Result<()> {
        self.add(0, rule.table.oid);
        let table = |level: usize| -> &Table {
            rule.cascade.as_ref().map_or(&rule.table, |cascade| &cascade.levels[level].table)
        };
        let mut stamps = Vec::new();
        for (level, relation) in self.relations.lock().clone() {
            // One that the plan lacks is a new partition.
            let member = table(level).member(relation).ok_or_else(|| catalog::outdated(table(level).label()))?;
            stamps.push(member.stamp());
        }
        stamps.extend(rule.archives().filter_map(|archive| archive.stamp.clone()));
        stamps.extend(rule.source_stamps.iter().flatten().cloned());
        catalog::verify(tx, &stamps).await
    }
}

/// Those that the batch's own transaction probes.
fn local_parents(rule: &Rule) -> impl Iterator<Item = &Parent> {
    rule.parents().iter().filter(|parent| parent.is_probed_in(&rule.database))
}

/// A grant on its key alone is enough for a probe, but not for a lock.
fn may_lock(parent: &Parent) -> bool {
    parent.table.members.first().is_some_and(|root| root.may("SELECT"))
}

/// To ask what it has read takes a look at all the server's locks, which a plain batch is spared.
fn reads_unlocked_tables(rule: &Rule) -> bool {
    let has_unknown_reads = rule.has_queries() && rule.source_stamps.is_none();
    has_unknown_reads || rule.sets_off_code() || !rule.holds.in_force.is_empty() || !local_parents(rule).all(may_lock)
}
