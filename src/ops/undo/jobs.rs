//! Stages one step of a restore as a job in each database.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::order::{Group, GroupKind};
use super::selection::{self, Rows};
use super::store::{Layout, PATIENT};
use crate::engine::Engine;
use crate::error::Result;
use crate::job::{Job, Pass, State};
use crate::pg::{Address, Sql, Tx};
use crate::sql::change::table::create_partition;
use crate::store::batches::{self, BatchState};
use crate::store::requests::Request;
use crate::store::{jobs, kept};

/// Does nothing in a database where another process has been quicker.
pub async fn stage(engine: &Engine, request: &Request, step: &[Group<'_>]) -> Result<()> {
    let mut by_database = BTreeMap::<&str, Vec<&Group<'_>>>::new();
    for group in step {
        let Some((first, _)) = group.layouts.first() else { continue };
        by_database.entry(first.database.name()).or_default().push(group);
    }
    for (database, groups) in &by_database {
        let rule = &*engine.served().rule(database, &request.name)?;
        let stage = |tx: Arc<Tx>| async move {
            let job = Job { state: State::Deleting(Pass::default()), ..Job::default() };
            for job in jobs::create(&tx, [rule], &jobs::New { job, ..request.first_job(None) }).await? {
                for group in groups {
                    Stager { tx: &tx, job, size: rule.batch_size as usize }.stage(group).await?;
                }
            }
            Ok(())
        };
        engine.databases.get(database)?.retrying_with(PATIENT, stage).await?;
    }
    Ok(())
}

struct Stager<'a> {
    tx: &'a Tx,
    job: i64,
    size: usize,
}

impl Stager<'_> {
    async fn stage(&self, group: &Group<'_>) -> Result<()> {
        match group.kind {
            GroupKind::Independent => self.in_any_order(&group.layouts).await,
            GroupKind::Cyclic => {
                self.newest_first(self.by_transaction(group).await?, BatchState::RestoringTogether).await
            }
            GroupKind::Updated => self.newest_first(self.by_layout(group), BatchState::Restoring).await,
        }
    }

    /// Whole chunks, so that no two workers want the same one.
    async fn in_any_order(&self, layouts: &[(&Layout, &Rows)]) -> Result<()> {
        for (_, rows) in layouts {
            let mut chunks = selection::by_chunk(rows.iter()).peekable();
            while let Some(mut batch) = chunks.next() {
                while let Some(more) = chunks.next_if(|more| batch.len() + more.len() <= self.size) {
                    batch.extend(more);
                }
                batches::stage_kept(self.tx, self.job, BatchState::Restoring, &batch, None).await?;
            }
        }
        Ok(())
    }

    /// `oldest_first` are the batches' rows. Each batch waits for the one after it.
    async fn newest_first(&self, oldest_first: Vec<Rows>, state: BatchState) -> Result<()> {
        let mut waiting = None;
        for rows in oldest_first {
            let addresses: Vec<Address> = rows.iter().rev().map(Address::from_number).collect();
            waiting = Some(batches::stage_kept(self.tx, self.job, state, &addresses, waiting).await?);
        }
        Ok(())
    }

    /// What one transaction deleted could only refer to what was deleted with it or later.
    async fn by_transaction(&self, group: &Group<'_>) -> Result<Vec<Rows>> {
        let rows = group.layouts.iter().fold(Rows::new(), |all, (_, rows)| all | *rows);
        let transactions: BTreeMap<i64, String> =
            kept::transactions(self.tx, &selection::all_at_once(&rows)).await?.into_iter().collect();
        let mut by_transaction = BTreeMap::<_, Rows>::new();
        for chunk in selection::by_chunk(rows.iter()) {
            let transaction = chunk.first().and_then(|first| transactions.get(&first.page.into()));
            by_transaction.entry(transaction).or_default().extend(chunk.into_iter().map(Address::number));
        }
        let mut parts: Vec<Rows> = by_transaction.into_values().collect();
        parts.sort_by_key(Rows::max);
        Ok(self.merge(parts.into_iter().map(|rows| (0, rows))))
    }

    /// One statement can update a row only once, so a batch has one layout.
    fn by_layout(&self, group: &Group<'_>) -> Vec<Rows> {
        let mut chunks = Vec::new();
        for (layout, rows) in &group.layouts {
            chunks.extend(
                selection::by_chunk(rows.iter())
                    .map(|chunk| (layout.id.1, Rows::from_iter(chunk.into_iter().map(Address::number)))),
            );
        }
        chunks.sort_by_key(|(_, rows)| rows.max());
        self.merge(chunks)
    }

    /// Joins neighbours that have the same tag, while they fit a batch.
    fn merge(&self, parts: impl IntoIterator<Item = (i64, Rows)>) -> Vec<Rows> {
        let mut merged: Vec<(i64, Rows)> = Vec::new();
        for (tag, rows) in parts {
            match merged.last_mut() {
                Some(last) if last.0 == tag && last.1.len() + rows.len() <= self.size as u64 => last.1 |= rows,
                _ => merged.push((tag, rows)),
            }
        }
        merged.into_iter().map(|(_, rows)| rows).collect()
    }
}

/// Creates the dropped partitions that the rows were in. Returns what could not be made as it was.
pub async fn create_partitions(layouts: &[(&Layout, &Rows)]) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let mut seen = BTreeSet::new();
    for (layout, _) in layouts {
        let (Some(partition), Some(table)) = (&layout.shape.partition, layout.table()) else { continue };
        let exists = table.members.iter().any(|member| member.full_name() == partition.name);
        let Some(bound) = partition.bound.as_ref().filter(|_| !exists && seen.insert((&layout.id.0, &partition.name)))
        else {
            continue;
        };
        let name = partition.name.sql();
        let create = &create_partition(&name, &table.sql(), &Sql::trusted(bound));
        let create = layout.database.retrying(|tx| async move {
            tx.run(create).await?;
            let mut failures = Vec::new();
            for statement in &partition.statements {
                failures.extend(
                    tx.attempt(tx.run(Sql::trusted(statement)))
                        .await?
                        .err()
                        .map(|error| format!("{statement}: {error}")),
                );
            }
            Ok(failures)
        });
        let failures = match create.await {
            // Another partition may have its range by now, and take the rows.
            Err(error) if error.is_rejection() => vec![error.to_string()],
            failures => failures?,
        };
        notes.extend(
            failures
                .into_iter()
                .map(|cause| format!("partition {} is not made as it was: {cause}", partition.name.short())),
        );
    }
    Ok(notes)
}
