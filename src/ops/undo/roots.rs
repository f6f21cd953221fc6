//! The kept rows that a command names.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::selection::{self, Selection};
use super::store::{Layout, PATIENT, Store};
use crate::config::{self, suggestion};
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::pg::trial::Trial;
use crate::pg::{Sql, TableName, catalog};
use crate::sql::kept::search;
use crate::store::detached;
use crate::store::kept::{self, Filter, Scope};

/// What is left out picks all.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Subject {
    pub table: Option<String>,
    pub condition: Option<String>,
    pub since: Option<Timestamp>,
    pub run: Option<String>,
}

impl Subject {
    pub fn rows(table: &str, condition: &str) -> Self {
        Self { table: Some(table.to_owned()), condition: Some(condition.to_owned()), ..Self::default() }
    }

    pub fn words(&self) -> String {
        let parts = [
            self.table.clone(),
            self.run.as_ref().map(|run| format!("run {run}")),
            self.condition.as_ref().map(|condition| format!("where {condition}")),
            self.since.map(|since| format!("since {since:.0}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    pub async fn find(&self, store: &Store, scope: Scope) -> Result<Selection> {
        self.find_in(self.layouts(store)?, scope).await
    }

    pub async fn find_in(&self, layouts: Vec<&Layout>, scope: Scope) -> Result<Selection> {
        let filter = Filter { scope, since: self.since, run: self.run.as_deref(), transactions: None };
        let mut found = Selection::default();
        for layout in layouts {
            let statement = self.statement(layout).await?;
            unpack_partitions(layout, filter).await?;
            for slice in layout.slices(filter, None).await? {
                let rows = match &statement {
                    Some(statement) => {
                        layout.find(statement, &slice).await.map_err(|error| error.context("--where"))?
                    }
                    None => selection::from_ranges(&kept::ranges(&layout.begin().await?, &slice).await?),
                };
                found.add(&Selection::of(&layout.id, rows));
            }
        }
        Ok(found)
    }

    /// A mistyped table or condition is a mistake of another kind than finding nothing.
    pub async fn check(&self, survey: &Survey, store: &Store) -> Result<()> {
        let Some(text) = &self.table else { return Ok(()) };
        if !self.layouts(store)?.is_empty() {
            return Ok(());
        }
        let name = TableName::parse(text).map_err(Error::invalid)?;
        if let Some(other) = namesakes(store, &name).first().filter(|_| name.schema.is_none()) {
            return Err(Error::invalid(format!(
                "no rows are kept of the table {name} that the search path finds; if you mean {}, give its schema",
                other.name()
            )));
        }
        for site in survey.sites.values() {
            let tx = site.database.begin().await?;
            if let Some(table) = catalog::tables(&tx, std::slice::from_ref(&name)).await?.remove(&name) {
                return self.condition_on(&tx, &table.sql()).await.map(drop);
            }
        }
        let hint = suggestion(text, store.layouts.values().map(Layout::label));
        Err(Error::invalid(format!("there is no table {name}, and no rows of one are kept{hint}")))
    }

    pub fn layouts<'a>(&self, store: &'a Store) -> Result<Vec<&'a Layout>> {
        let all = store.layouts.values();
        let Some(table) = &self.table else { return Ok(all.collect()) };
        let wanted = TableName::parse(table).map_err(Error::invalid)?;
        let named = namesakes(store, &wanted);
        let unfound = named.iter().filter(|layout| store.is_meant(layout, &wanted).is_none());
        let schemas: BTreeSet<_> = unfound.filter_map(|layout| layout.name().schema).collect();
        if schemas.len() > 1 && !schemas.contains("public") {
            return Err(Error::invalid(format!("several schemas have kept rows of a table {wanted}; name one")));
        }
        let is_nearest = |layout: &Layout| schemas.len() == 1 || layout.name().short().schema.is_none();
        Ok(named.into_iter().filter(|it| store.is_meant(it, &wanted).unwrap_or_else(|| is_nearest(it))).collect())
    }

    /// `None` if there is no condition.
    async fn statement(&self, layout: &Layout) -> Result<Option<Sql>> {
        let stand_in = search::stand_in(&layout.shape, layout.mapping.as_deref());
        let Some(condition) = self.condition_on(&layout.begin().await?, &stand_in).await? else { return Ok(None) };
        Ok(Some(match &layout.mapping {
            Some(mapping) => search::meeting(mapping, &condition),
            None => search::meeting_as_text(&layout.shape, &condition),
        }))
    }

    pub async fn condition_on(&self, tx: &crate::pg::Tx, table: &Sql) -> Result<Option<Sql>> {
        let Some(text) = &self.condition else { return Ok(None) };
        let mut trials = Vec::new();
        let condition = Trial::condition_on(table, &config::condition(text).map_err(Error::invalid)?, &mut trials);
        for trial in trials {
            if let Some(complaint) = trial.complaint(tx).await? {
                return Err(Error::invalid(complaint));
            }
        }
        Ok(Some(condition))
    }
}

fn namesakes<'a>(store: &'a Store, name: &TableName) -> Vec<&'a Layout> {
    store.layouts.values().filter(|layout| layout.bare_names().contains(&name.name.as_str())).collect()
}

pub async fn unpack_partitions(layout: &Layout, filter: Filter<'_>) -> Result<()> {
    if !layout.shape.is_of_partition() {
        return Ok(());
    }
    let partitions = detached::list(&layout.begin().await?, layout.id.1, filter.since, filter.run).await?;
    for partition in &partitions {
        while layout
            .database
            .retrying_with(PATIENT, |tx| async move { detached::unpack_some(&tx, partition).await })
            .await?
        {}
    }
    Ok(())
}
