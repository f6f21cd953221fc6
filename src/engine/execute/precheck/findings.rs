//! Prechecks that are under way or done. They are kept in memory only: another process makes its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Finding;
use super::walk::Walk;
use crate::engine::cascade::Row;
use crate::engine::execute::Executor;
use crate::plan::{Cascade, Rule};

/// A finding that no batch has used for this long is made afresh, since the data may have changed.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Prechecks(Mutex<HashMap<Subject, (Instant, Progress)>>);

/// A database, a rule, the digest of its cascade, and a row's leaf and key. An update changes none of them.
pub type Subject = (String, String, String, i64, Arc<[Box<str>]>);

pub enum Progress {
    Walking(Box<Walk>),
    Found(Finding),
}

impl Prechecks {
    /// After a transaction that may have misread a table.
    pub fn forget(&self, rule: &Rule) {
        self.0.lock().retain(|(database, name, ..), _| *database != rule.database || *name != rule.name);
    }
}

impl Executor<'_> {
    pub(in crate::engine::execute) fn is_being_checked(&self, cascade: &Cascade, row: &Row) -> bool {
        matches!(self.engine.prechecks.0.lock().get(&self.subject(cascade, row)), Some((_, Progress::Walking(_))))
    }

    /// For a branch, which relies on the finding as the row's own batch does.
    pub(in crate::engine::execute) fn renew_check(&self, cascade: &Cascade, row: &Row) {
        if let Some((used_at, _)) = self.engine.prechecks.0.lock().get_mut(&self.subject(cascade, row)) {
            *used_at = Instant::now();
        }
    }

    pub(in crate::engine::execute) fn forget_check(&self, cascade: &Cascade, row: &Row) {
        self.engine.prechecks.0.lock().remove(&self.subject(cascade, row));
    }

    pub(super) fn subject(&self, cascade: &Cascade, row: &Row) -> Subject {
        (self.rule.database.clone(), self.rule.name.clone(), cascade.digest.clone(), row.leaf, Arc::clone(&row.cells))
    }

    pub(super) fn take_progress(&self, subject: &Subject) -> Option<Progress> {
        let mut prechecks = self.engine.prechecks.0.lock();
        let trusted_for = TRUSTED_FOR.max(self.rule.interval.unwrap_or_default() * 3);
        prechecks.retain(|(_, rule, ..), (used_at, _)| *rule != self.rule.name || used_at.elapsed() < trusted_for);
        prechecks.remove(subject).map(|entry| entry.1)
    }

    pub(super) fn keep_finding(&self, subject: Subject, finding: Finding) -> Finding {
        self.keep(subject, Progress::Found(finding.clone()));
        finding
    }

    pub(super) fn keep(&self, subject: Subject, progress: Progress) {
        self.engine.prechecks.0.lock().insert(subject, (Instant::now(), progress));
    }
}
