//! Holds `stored_as` against a sample of the column. Too small a unit would make every row old.

use std::collections::BTreeSet;
use std::ops::Range;

use tokio_postgres::types::FromSqlOwned;

use super::age::{Age, PLAUSIBLE};
use super::finding::Notes;
use crate::config::StoredAs;
use crate::error::Result;
use crate::pg::catalog::{self, Table};
use crate::pg::{Sql, Tx, sql, trial};

/// How uuids begin whose first 36 bits count seconds, from 2012 to 2106. As milliseconds, those are centuries ahead.
const DRAFT_LAYOUT: Range<&str> = "05".."10";
/// So many version digits may be seen in uuids of no standard variant, which people make up for special rows.
const MOST_MADE_UP: usize = 3;
const EPOCH_UNITS: [StoredAs; 3] = [StoredAs::EpochSeconds, StoredAs::EpochMilliseconds, StoredAs::EpochMicroseconds];

pub async fn check(tx: &Tx, table: &Table, age: &Age, notes: &mut Notes<'_>) -> Result<Option<()>> {
    let (name, column) = (&age.column.name, age.column.sql());
    let numbers = || sample::<f64>(tx, table, sql!("{column}::float8", column));
    let fix = match age.stored_as {
        None if age.holds_times() => return Ok(Some(())),
        Some(StoredAs::UuidV7) => {
            return Ok(check_uuids(name, &sample(tx, table, sql!("{column}::text", column)).await?, notes));
        }
        Some(unit) => return Ok(check_unit(name, unit, positive(&numbers().await?), notes)),
        None if age.holds_uuids() => "if its uuids are of version 7, add `stored_as: uuidv7`".into(),
        None => match fitting_unit(positive(&numbers().await?)) {
            Some(unit) => format!("its values look like times, so add `stored_as: {}`", unit.name()),
            None => "add `stored_as` with epoch_seconds, epoch_ms or epoch_us, or use `where`".into(),
        },
    };
    let kind = age.column.full_type();
    Ok(notes.error(format!("`older_than` needs a timestamptz, timestamp or date column, and {name} is {kind}; {fix}")))
}

impl Age {
    /// Fails if the column's values no longer pass [`check`]. The table may have been empty when the rule was planned.
    pub async fn verify_sample(&self, tx: &Tx, table: &Table) -> Result<()> {
        let mut notes = Notes { rule: None, place: None, findings: &mut Vec::new() };
        check(tx, table, self, &mut notes).await?.ok_or_else(|| catalog::outdated(&self.column.name))
    }
}

async fn sample<T: FromSqlOwned>(tx: &Tx, table: &Table, value: Sql) -> Result<Vec<T>> {
    // A table that is locked just now says no more than an empty one.
    Ok(tx.attempt(trial::sample(tx, table, value)).await?.unwrap_or_default())
}

fn check_uuids(name: &str, sample: &[String], notes: &mut Notes<'_>) -> Option<()> {
    let version = |uuid: &str| uuid.chars().nth(14);
    let is_standard = |uuid: &&str| matches!(uuid.chars().nth(19), Some('8' | '9' | 'a' | 'b'));
    let uuids = sample.iter().map(String::as_str).filter(|uuid| !uuid.starts_with("00000000"));
    let (standard, irregular): (Vec<&str>, Vec<&str>) = uuids.partition(is_standard);
    let (timed, others): (Vec<&str>, Vec<&str>) = standard.into_iter().partition(|uuid| version(uuid) == Some('7'));
    let is_draft = |uuid: &&str| DRAFT_LAYOUT.contains(uuid);
    let has_hashes = irregular.iter().map(|uuid| version(uuid)).collect::<BTreeSet<_>>().len() > MOST_MADE_UP
        || timed.iter().any(|uuid| *uuid >= DRAFT_LAYOUT.end);
    notes.require(!has_hashes, || {
        format!("{name} has hashes or other random values, some of which would pass for version 7; use a time column")
    })?;
    notes.require(!timed.iter().any(is_draft), || {
        format!(
            "{name} has uuids in the draft layout of version 7, which counts seconds, so they would never expire; \
             use a time column, or `where`"
        )
    })?;
    if !others.is_empty() || !irregular.is_empty() {
        notes.require(!timed.is_empty(), || {
            format!("no uuid in a sample of {name} is of version 7, so they hold no time; use a time column")
        })?;
        notes.warn(format!("some uuids in {name} are not of version 7; they hold no time, so their rows stay"));
    }
    Some(())
}

fn check_unit(name: &str, unit: StoredAs, times: &[f64], notes: &mut Notes<'_>) -> Option<()> {
    let seconds = |value: f64| value / unit.units_per_second() as f64;
    let when = match (times.first(), median(times)) {
        (_, Some(usual)) if seconds(usual) < PLAUSIBLE.start => Some("around 1970, and all would go"),
        (Some(&oldest), _) if seconds(oldest) > PLAUSIBLE.end => Some("the far future, and none would go"),
        _ => None,
    };
    if let Some(when) = when {
        let fix = fitting_unit(times)
            .map_or("is it the right column?".into(), |unit| format!("write `stored_as: {}`", unit.name()));
        return notes.error(format!("as {}, the values of {name} date its rows to {when}; {fix}", unit.name()));
    }
    if let Some(lowest) = times.first().filter(|&&lowest| lowest < PLAUSIBLE.start) {
        notes.warn(format!(
            "{name} has values such as {lowest}, which count as very old; if those rows are to stay, add `where: {name} > {}`",
            PLAUSIBLE.start * unit.units_per_second() as f64
        ));
    }
    let is_in_larger_unit = |&time: &f64| time >= PLAUSIBLE.start && seconds(time) * 1000.0 <= PLAUSIBLE.end;
    if let Some(time) = times.iter().find(|time| is_in_larger_unit(time)) {
        notes.warn(format!("{name} has values such as {time}, which seem to be in a larger unit; their rows stay"));
    }
    Some(())
}

fn fitting_unit(times: &[f64]) -> Option<StoredAs> {
    let usual = median(times)?;
    EPOCH_UNITS.into_iter().find(|unit| PLAUSIBLE.contains(&(usual / unit.units_per_second() as f64)))
}

/// Applications write 0 or -1 for "not yet".
fn positive(sorted: &[f64]) -> &[f64] {
    &sorted[sorted.partition_point(|&value| value <= 0.0)..]
}

fn median(sorted: &[f64]) -> Option<f64> {
    sorted.get(sorted.len() / 2).copied()
}
