//! A purge's `older_than`.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use super::finding::Notes;
use super::schemas::column;
use crate::config::{Config, OlderThan, StoredAs};
use crate::error::Result;
use crate::pg::catalog::{self, Column, Table};
use crate::pg::{Sql, Tx, is_zone_hidden, local_zones, sql, zone_named};

const TIME_TYPES: [&str; 3] = ["timestamptz", "timestamp", "date"];
const NUMBER_TYPES: [&str; 4] = ["int4", "int8", "numeric", "float8"];
/// From 1975 to 2200, in seconds. Each unit is a thousand times the next, so a value fits at most one.
pub(super) const PLAUSIBLE: Range<f64> = 1.6e8..7.3e9;
/// Go, .NET and Python write the year 1 for "not yet".
const AFTER_YEAR_ONE: &str = "0002-01-01";
/// Others write the epoch, which is somewhere between these on any clock.
const AROUND_EPOCH: [&str; 2] = ["1969-12-31 10:00:00+00", "1970-01-01 14:00:01+00"];
/// The first that is dated later than that.
const FIRST_DATED_UUID: &str = "00000526-5c00-0000-0000-000000000000";

/// Which rows are old enough, as of some moment.
#[derive(Clone, Debug)]
pub struct Age {
    pub column: Column,
    pub stored_as: Option<StoredAs>,
    span: Span,
    zone: TimeZone,
    /// By name: the database's zones, for a column with none that may hold their times just as well as those of `zone`.
    /// `None` if the column or the config leaves no doubt.
    other_zones: Option<BTreeMap<String, TimeZone>>,
}

impl Age {
    /// A number or uuid with no `stored_as` is refused later, when a sample can name the right one.
    pub(super) fn plan(table: &Table, older_than: &OlderThan, config: &Config, notes: &mut Notes<'_>) -> Option<Self> {
        let column = column(table, &older_than.column, notes)?;
        let other_zones = (has_no_zone(column) && config.sql_timezone().is_none()).then(BTreeMap::new);
        let (stored_as, span) = (older_than.stored_as, older_than.age);
        let age = Self { column: column.clone(), stored_as, span, zone: config.timezone.clone(), other_zones };
        let is = format!("{} is {}", column.name, column.full_type());
        match age.stored_as {
            None if age.holds_times() || age.holds_numbers() || age.holds_uuids() => Some(age),
            None => notes
                .error(format!("`older_than` needs a timestamptz, timestamp or date column, and {is}; use `where`")),
            Some(_) if age.holds_times() => notes.error(format!("{is}, which needs no `stored_as`; remove it")),
            Some(StoredAs::UuidV7) if age.holds_uuids() => Some(age),
            Some(StoredAs::UuidV7) => notes.error(format!("`stored_as: uuidv7` needs a uuid column, and {is}")),
            Some(_) if age.holds_numbers() => Some(age),
            Some(unit) => notes.error(format!(
                "`stored_as: {}` needs an integer, bigint, numeric or double precision column, and {is}",
                unit.name()
            )),
        }
    }

    pub(super) fn has_zone_in_doubt(&self) -> bool {
        self.other_zones.is_some()
    }

    pub(super) async fn read_zones(&mut self, tx: &Tx, notes: &mut Notes<'_>) -> Result<Option<()>> {
        let Some(zones) = &mut self.other_zones else { return Ok(Some(())) };
        for name in local_zones(tx).await? {
            match zone_named(&name) {
                Ok(zone) => zones.insert(name, zone),
                Err(error) => return Ok(notes.error(error.to_string())),
            };
        }
        if is_zone_hidden(tx).await? {
            zones.insert("the last on Earth".into(), TimeZone::fixed(jiff::tz::offset(-12)));
            notes.warn(format!(
                "{} has no time zone, and this session's own hides the server's, so a row must be old in every zone, \
                 which can take 12 hours longer than in UTC; set `timezone`",
                self.column.name
            ));
        }
        Ok(Some(()))
    }

    /// Fails if the database has moved to another zone since the plan.
    pub async fn verify_zones(&self, tx: &Tx) -> Result<()> {
        let Some(zones) = &self.other_zones else { return Ok(()) };
        let are_known = local_zones(tx).await?.iter().all(|name| zones.contains_key(name));
        if are_known { Ok(()) } else { Err(catalog::outdated("the database's time zone")) }
    }

    pub fn holds_times(&self) -> bool {
        TIME_TYPES.contains(&self.column.type_name.as_str())
    }

    fn holds_numbers(&self) -> bool {
        NUMBER_TYPES.contains(&self.column.type_name.as_str())
    }

    pub fn holds_uuids(&self) -> bool {
        self.column.type_name == "uuid"
    }

    /// Every row from before this moment is old.
    pub fn cutoff(&self, as_of: Timestamp) -> Timestamp {
        if !has_no_zone(&self.column) {
            return self.back_from(as_of, &self.zone);
        }
        let clock = self.clock_cutoff(as_of);
        let moment = |zone: &TimeZone| zone.to_ambiguous_timestamp(clock).earlier().unwrap_or(Timestamp::MIN);
        self.zones().map(moment).min().unwrap_or(Timestamp::MIN)
    }

    /// For a column with no zone: the earliest time that any of its clocks has shown since the cutoff.
    fn clock_cutoff(&self, as_of: Timestamp) -> DateTime {
        // A clock that is put back shows the same hour twice, and the rows of the second one are young.
        let readings = |zone: &TimeZone| {
            [zone.to_datetime(self.back_from(as_of, zone)), zone.to_datetime(as_of).saturating_sub(self.span)]
        };
        self.zones().flat_map(readings).min().unwrap_or(DateTime::MIN)
    }

    fn back_from(&self, as_of: Timestamp, zone: &TimeZone) -> Timestamp {
        as_of.to_zoned_datetime(zone.clone()).checked_sub(self.span).map_or(Timestamp::MIN, |then| then.timestamp())
    }

    fn zones(&self) -> impl Iterator<Item = &TimeZone> {
        [&self.zone].into_iter().chain(self.other_zones.iter().flat_map(BTreeMap::values))
    }

    /// The cutoff as a constant that the column's index can take. A date is old only once all of its day is.
    pub fn bound(&self, as_of: Timestamp) -> Sql {
        let cutoff = self.cutoff(as_of);
        let text = match (self.stored_as, self.column.type_name.as_str()) {
            (Some(StoredAs::UuidV7), _) => format!("{:012x}{:020x}", cutoff.as_millisecond().max(0), 0),
            (Some(unit), _) => cutoff.as_microsecond().div_euclid(1_000_000 / unit.units_per_second()).to_string(),
            (None, "date") => self.clock_cutoff(as_of).date().to_string(),
            (None, "timestamp") => self.clock_cutoff(as_of).to_string(),
            (None, _) => cutoff.to_string(),
        };
        sql!("{text}::{name}", text = Sql::literal(&text), name = self.type_sql())
    }

    /// That of [`Self::bound`].
    pub fn type_sql(&self) -> Sql {
        match self.column.type_name.as_str() {
            "int4" => sql!("int8"),
            name => Sql::trusted(name),
        }
    }

    pub fn filter(&self, as_of: Timestamp) -> Sql {
        let is_old = sql!("{column} < {bound}", column = self.column.sql(), bound = self.bound(as_of));
        sql!("{is_old} AND NOT {undated}", is_old, undated = self.undated())
    }

    /// True of a row whose value says nothing of its age, however it sorts: one that stands for "not yet", a time in a
    /// larger unit, or a uuid of another version or variant.
    pub fn undated(&self) -> Sql {
        let column = self.column.sql();
        if let Some(Range { start, end }) = self.larger_units() {
            return sql!("({column} <= 0 OR {column} BETWEEN {start} AND {end})", column, start, end);
        }
        Self::not_yet(&self.column).unwrap_or_else(|| {
            let other_kind = sql!("substr({column}::text, 15, 6) !~ '^7...-[89ab]'", column);
            sql!("({column} < {first} OR {other_kind})", column, first = Sql::literal(FIRST_DATED_UUID), other_kind)
        })
    }

    /// True of a time, or a number, that stands for "not yet". `None` for a column of any other type.
    pub fn not_yet(column: &Column) -> Option<Sql> {
        let (name, type_name) = (column.sql(), column.type_name.as_str());
        if TIME_TYPES.contains(&type_name) {
            let ([from, to], first) = (AROUND_EPOCH.map(Sql::literal), Sql::literal(AFTER_YEAR_ONE));
            return Some(sql!("({name} < {first} OR {name} BETWEEN {from} AND {to})", name, first, from, to));
        }
        NUMBER_TYPES.contains(&type_name).then(|| sql!("({name} <= 0)", name))
    }

    /// The numbers that are plausible times in a larger unit. In this one they are all in early 1970.
    fn larger_units(&self) -> Option<Range<i64>> {
        let next = self.stored_as.filter(|_| self.holds_numbers())?.units_per_second() / 1000;
        (next > 0).then(|| PLAUSIBLE.start as i64..PLAUSIBLE.end as i64 * next)
    }

    /// No value above it is [undated](Self::undated).
    pub fn last_undated(&self) -> Sql {
        if let Some(Range { end, .. }) = self.larger_units() {
            return sql!("{end}", end);
        }
        Sql::literal(match self {
            _ if self.holds_uuids() => "ffffffff-ffff-ffff-ffff-ffffffffffff",
            _ if self.holds_times() => AROUND_EPOCH[1],
            _ => "0",
        })
    }
}

fn has_no_zone(column: &Column) -> bool {
    matches!(column.type_name.as_str(), "timestamp" | "date")
}
