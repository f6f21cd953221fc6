//! Stages one step of a restore as a job in each database, and sees those through.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::order::{Group, GroupKind};
use super::selection::{self, Rows};
use super::store::{Layout, PATIENT};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::job::{Job, Pass, State};
use crate::ops::Script;
use crate::ops::foreground::{self, Progress, Seen};
use crate::pg::{Address, Database, Sql, Tx, sql};
use crate::plan::{Restore, Rule};
use crate::store::batches::{self, BatchState};
use crate::store::history::who;
use crate::store::sweeps::Origin;
use crate::store::{controls, jobs, kept, rules, runs};

/// What all jobs of one restore share.
pub struct Jobs {
    pub engine: Arc<Engine>,
    pub name: String,
    pub definition: String,
    /// Its id in the history.
    pub request: String,
}

impl Jobs {
    /// Whatever is left of the jobs afterwards is removed: the store itself says where to resume.
    pub async fn run(
        &self,
        step: &[Group<'_>],
        report: impl FnMut(&Progress),
        stop: impl Future<Output = ()>,
    ) -> Result<Seen> {
        let mut by_database = BTreeMap::<&str, Vec<&Group<'_>>>::new();
        for group in step {
            let Some((first, _)) = group.layouts.first() else { continue };
            by_database.entry(first.database.name()).or_default().push(group);
        }
        let mut rules = Vec::new();
        for (name, groups) in by_database {
            rules.extend(self.start(self.engine.databases.get(name)?, &groups).await?);
        }
        self.engine.serve_also(&rules);
        let seen = foreground::see_through(&self.engine, &rules, report, stop).await;
        let outcome = seen.as_ref().map_or("failed", |seen| seen.ending.name());
        for rule in &rules {
            let end = |tx: Arc<Tx>| async move {
                runs::end(&tx, &jobs::lock_all(&tx, std::slice::from_ref(&rule.name), None).await?, outcome, None)
                    .await?;
                rules::remove(&tx, rule).await
            };
            self.engine.databases.get(&rule.database)?.retrying(end).await?;
        }
        seen
    }

    async fn start(&self, database: &Database, groups: &[&Group<'_>]) -> Result<Option<Arc<Rule>>> {
        let layouts = || groups.iter().flat_map(|group| &group.layouts);
        let mappings: BTreeMap<_, _> =
            layouts().filter_map(|(layout, _)| Some((layout.id.1, layout.mapping.clone()?))).collect();
        let Some(table) = mappings.values().next().map(|mapping| Arc::clone(&mapping.table)) else { return Ok(None) };
        let rule =
            Rule::for_restore(&self.name, database.name(), &table, Restore { mappings }, self.engine.config.batch_size);
        let holds = layouts().next().map(|(layout, _)| layout.holds.clone()).unwrap_or_default();
        let rule = &Rule { definition: self.definition.clone(), holds, ..rule };
        let mut script = Script::new(database);
        script.push([rules::register(rule, true, None)]);
        script.run(database).await?;
        let rows = layouts().map(|(_, rows)| rows.len() as i64).sum();
        let stage = |tx: Arc<Tx>| async move {
            // Pausing everything is the first thing to do after a mistake, and must not hold up its repair.
            controls::set_paused(&tx, std::slice::from_ref(&rule.name), &["crawl", "delete"], false, false).await?;
            let origin = Origin { request: Some(self.request.clone()), asked_by: Some(who()), ..Origin::default() };
            let job = Job { state: State::Deleting(Pass::default()), ..Job::default() };
            let new = jobs::New { run: jobs::ONLY_RUN, keyset: None, origin, estimated_rows: Some(rows), job };
            let job = jobs::create(&tx, [rule], &new).await?.pop().ok_or_else(|| Error::failed("it is under way"))?;
            for group in groups {
                Stager { tx: &tx, job, size: rule.batch_size as usize }.stage(group).await?;
            }
            Ok(())
        };
        database.retrying_with(PATIENT, stage).await?;
        Ok(Some(Arc::new(rule.clone())))
    }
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
        let create = &sql!(
            "CREATE TABLE {name} PARTITION OF {table} {bound}",
            name,
            table = table.sql(),
            bound = Sql::trusted(bound)
        );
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
