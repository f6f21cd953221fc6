//! Checks one purge against the schemas.

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use super::finding::Notes;
use super::rule::{Kind, Purge, Rule, fingerprint};
use super::schemas::{Schemas, column};
use super::trial::Trial;
use super::{Draft, change};
use crate::config::{self, Config, OlderThan};
use crate::pg::catalog::Table;
use crate::pg::{Sql, sql};

/// Which rows are old enough, as of some moment.
#[derive(Clone, Debug)]
pub struct Age {
    pub column: String,
    type_name: String,
    span: Span,
    zone: TimeZone,
}

impl Age {
    pub fn cutoff(&self, as_of: Timestamp) -> Timestamp {
        as_of
            .to_zoned_datetime(self.zone.clone())
            .checked_sub(self.span)
            .map_or(Timestamp::MIN, |then| then.timestamp())
    }

    /// The cutoff as a constant of the column's type. A date is old only once all of its day is.
    pub fn bound(&self, as_of: Timestamp) -> Sql {
        let cutoff = self.cutoff(as_of);
        let text = match self.type_name.as_str() {
            "date" => self.zone.to_datetime(cutoff).date().to_string(),
            "timestamp" => self.zone.to_datetime(cutoff).to_string(),
            _ => cutoff.to_string(),
        };
        sql!("{text}::{name}", text = Sql::literal(&text), name = self.type_sql())
    }

    pub fn type_sql(&self) -> Sql {
        Sql::trusted(&self.type_name)
    }

    pub fn filter(&self, as_of: Timestamp) -> Sql {
        sql!("{column} < {bound}", column = Sql::ident(&self.column), bound = self.bound(as_of))
    }
}

/// One draft per shard that can be reached.
pub fn plan(
    config: &Config,
    purge: &config::Purge,
    schemas: &Schemas<'_>,
    notes: &mut Notes<'_>,
) -> Option<Vec<Draft>> {
    let homes = schemas.homes(&purge.table, notes)?;
    let shards: Vec<String> = homes.iter().map(|home| home.database.to_owned()).collect();
    let fingerprint = fingerprint(&(purge, config.timezone_name()));
    let mut drafts = Vec::new();
    for (database, (schema, table)) in homes.iter().filter_map(|home| Some((home.database, home.found?))) {
        let mut trials = Vec::new();
        let mut change = change::plan(table, &purge.set, &mut trials, notes)?;
        if let Some(name) = &purge.archive_to {
            change.archive = Some(change::archive(schema, table, name, &mut trials, notes)?);
        }
        let age = match &purge.older_than {
            Some(older_than) => Some(age(table, older_than, &config.timezone, notes)?),
            None => None,
        };
        if change.deletes() {
            change::warn_of_blocking_keys(schema, table, notes);
        }
        let filters = purge.condition.iter().map(|text| Trial::condition(table, text, &mut trials)).collect();
        let rule = Rule {
            filters,
            batch_size: purge.batch_size.unwrap_or(config.batch_size),
            interval: purge.interval,
            shards: shards.clone(),
            ..Rule::new(
                &purge.name,
                &fingerprint,
                database,
                table,
                change,
                Kind::Purge(Box::new(Purge { config: purge.clone(), age, tree: None })),
            )
        };
        drafts.push(Draft { rule, trials });
    }
    Some(drafts)
}

fn age(table: &Table, older_than: &OlderThan, zone: &TimeZone, notes: &mut Notes<'_>) -> Option<Age> {
    let column = column(table, &older_than.column, notes)?;
    notes.require(["timestamptz", "timestamp", "date"].contains(&column.type_name.as_str()), || {
        format!(
            "`older_than` needs a timestamptz, timestamp or date column, and {} is {}; use `where`",
            column.name,
            column.full_type()
        )
    })?;
    Some(Age {
        column: column.name.clone(),
        type_name: column.type_name.clone(),
        span: older_than.age,
        zone: zone.clone(),
    })
}
