//! `delete`: some rows and the tree below them.

mod count;
mod gaps;
mod holders;
mod keyless;
mod links;
mod owed;
mod prepare;
mod preview;
mod protected;
mod receipt;
mod roots_left;
mod shown;
mod steps;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use gaps::{Coverage, Survivors};
pub use gaps::{Gap, GapKind};
use holders::Recheck;
pub use prepare::prepare;
pub use preview::{Preview, TreeEdge};
pub use receipt::{DatabaseIdentity, Receipt};
use roots_left::RootsLeft;
use steps::{Findings, advance};
pub use steps::{advance_unwatched, forget_if_asked};

use super::requests::wait::{Awaited, Seen};
use super::requests::{self, Ending, Progress, Submission};
use super::undo::unkept::Unkept;
use crate::config::{self, Choices, Keyless, Setting, Task};
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::job::tally::{ByTable, all_rows, sum_tables};
use crate::pg::Database;
use crate::plan::{Rule, Tree};
use crate::store::requests::Request;
use crate::text::plural;

/// A request to delete some rows and all that is below them.
#[derive(Clone, Debug)]
pub struct Delete {
    table: String,
    condition: String,
    choices: Choices,
    also: Vec<String>,
    ignore: Vec<String>,
    is_strict: bool,
    skips_delay: bool,
    batch_size: Option<i64>,
    undo: Setting<Duration>,
    reason: Option<String>,
}

impl Delete {
    /// The rows of `table` that meet `condition`, which is SQL.
    pub fn new(table: impl Into<String>, condition: impl Into<String>) -> Self {
        Self {
            table: table.into(),
            condition: condition.into(),
            choices: Choices::default(),
            also: Vec::new(),
            ignore: Vec::new(),
            is_strict: false,
            skips_delay: false,
            batch_size: None,
            undo: Setting::Unset,
            reason: None,
        }
    }

    /// Delete the rows that a `NO ACTION` or `RESTRICT` key holds: `child.column`, or `all`.
    #[must_use]
    pub fn follow(mut self, key: impl Into<String>) -> Self {
        self.choices.follow.push(key.into());
        self
    }

    /// Set such a key to NULL instead.
    #[must_use]
    pub fn nullify(mut self, key: impl Into<String>) -> Self {
        self.choices.nullify.push(key.into());
        self
    }

    /// Delete the rows that hold a doomed key in a column with no key: `child.column`, or `all` that hold one.
    #[must_use]
    pub fn also(mut self, column: impl Into<String>) -> Self {
        self.also.push(column.into());
        self
    }

    /// Neither search such a column nor delete by it: `child.column`, or `child.*`.
    #[must_use]
    pub fn ignore(mut self, column: impl Into<String>) -> Self {
        self.ignore.push(column.into());
        self
    }

    /// Refuse to start if no row meets the condition, or if rows that refer to doomed ones would stay, or might.
    #[must_use]
    pub fn strict(self, is_strict: bool) -> Self {
        Self { is_strict, ..self }
    }

    /// Do not wait out the links' `delay` for the keys that this deletes.
    #[must_use]
    pub fn no_delay(self, skips_delay: bool) -> Self {
        Self { skips_delay, ..self }
    }

    /// Keep its rows for this long, below links too, whatever the config says. Zero keeps nothing, and
    /// forgets what was kept of these rows before.
    #[must_use]
    pub fn undo(self, window: Duration) -> Self {
        Self { undo: if window.is_zero() { Setting::Off } else { Setting::On(window) }, ..self }
    }

    /// Why, for the history.
    #[must_use]
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// The most rows in one transaction, cascaded rows included.
    #[must_use]
    pub fn batch_size(self, rows: u32) -> Self {
        Self { batch_size: Some(i64::from(rows).clamp(1, config::MAX_BATCH)), ..self }
    }

    fn also_named(&self) -> impl Iterator<Item = &String> {
        self.also.iter().filter(|&column| column != "all")
    }

    fn follows_all_columns(&self) -> bool {
        self.also.iter().any(|column| column == "all")
    }

    /// Whether every column that may hold a doomed key is to be read, whatever that costs.
    fn is_thorough(&self) -> bool {
        self.is_strict || self.follows_all_columns()
    }
}

/// A tree delete that has been counted, and has changed nothing yet.
pub struct PendingDelete {
    engine: Arc<Engine>,
    survey: Survey,
    request: Delete,
    preview: Preview,
    shards: Vec<Shard>,
    coverage: Coverage,
    /// The columns that `--also all` took.
    taken: Vec<Keyless>,
    /// Those that an earlier attempt saw under rows which it then deleted. No search can find them again.
    out_of_reach: Survivors,
    /// The real keys of this attempt's preview, and of earlier ones.
    keys: shown::ShownKeys,
    unkept: Option<Unkept>,
    done_earlier: ByTable,
}

struct Shard {
    rule: Arc<Rule>,
    tree: Arc<Tree>,
    /// As the preview counted them.
    survivors: Survivors,
    links: Recheck,
    keyless: Recheck,
}

impl PendingDelete {
    /// What it would do.
    pub fn preview(&self) -> &Preview {
        &self.preview
    }

    /// Deletes the tree, or takes up the run that was begun for it. Fails if the preview has refusals.
    pub async fn run(self, mut progress: impl FnMut(&Progress), stop: impl Future<Output = ()>) -> Result<Receipt> {
        if !self.preview.refusals.is_empty() {
            return Err(Error::invalid(self.preview.refusals.join("\n")));
        }
        for shard in &self.shards {
            shown::require_same_table(&self.engine, &shard.rule).await?;
        }
        let request = Box::pin(self.submit()).await?;
        let engine = Arc::new(self.engine.with_config(self.engine.config.without_purges()));
        let links = request.links.clone();
        let awaited = Awaited::new(&engine, request, advance, links);
        let (seen, gaps) = match awaited.unless_stopped(self.see_through(&awaited, &mut progress), stop).await? {
            Some(seen) => seen,
            None => {
                let seen = awaited.seen(Ending::Interrupted).await?;
                let gaps = self.not_covered(&seen, None).await?;
                (seen, gaps)
            }
        };
        Box::pin(self.receipt(&awaited.request, seen, gaps)).await
    }

    /// The request ends only after the last checks, so that the history says what they have found.
    async fn see_through(
        &self,
        awaited: &Awaited<'_>,
        progress: &mut impl FnMut(&Progress),
    ) -> Result<(Seen, Vec<Gap>)> {
        let mut seen = awaited.work(&mut *progress).await?;
        if seen.ending == Ending::Blocked && !awaited.request.links.is_empty() {
            steps::retry_links(awaited.engine, &awaited.request).await?;
            seen = awaited.work(&mut *progress).await?;
        }
        if seen.ending == Ending::Done {
            Box::pin(self.check_links(awaited.engine, &mut seen, progress)).await?;
        }
        let mut survivors = None;
        if seen.ending == Ending::Done {
            self.count_roots_left(&mut seen).await?;
            survivors = Some(Box::pin(self.count_survivors(&mut seen)).await?);
        }
        forget_if_asked(&self.engine, &self.survey, &awaited.request).await?;
        let gaps = Box::pin(self.not_covered(&seen, survivors.as_ref())).await?;
        let notes: Vec<String> = seen.notes.iter().cloned().chain(gaps::in_doubt(&gaps)).collect();
        awaited.end_with_notes(&seen, &notes).await?;
        Ok((Seen { entries: awaited.seen(seen.ending).await?.entries, ..seen }, gaps))
    }

    /// Those in which it may change rows.
    fn databases(&self) -> Result<Vec<&Database>> {
        let levels = self.shards.iter().flat_map(|shard| &shard.tree.reach.levels).filter(|level| level.changed);
        let names: BTreeSet<&str> = levels.map(|level| level.database.as_str()).collect();
        names.into_iter().map(|name| self.engine.databases.get(name)).collect()
    }

    async fn submit(&self) -> Result<Request> {
        let (name, Delete { undo, skips_delay, reason, .. }) = (&self.preview.name, &self.request);
        let shards: Vec<Arc<Rule>> = self.shards.iter().map(|shard| Arc::clone(&shard.rule)).collect();
        let mut databases: Vec<String> = shards.iter().map(|rule| rule.database.clone()).collect();
        let below = self.databases()?.into_iter().map(|database| database.name().to_owned());
        databases.extend(Vec::from_iter(below.filter(|name| !databases.contains(name))));
        let changed_links = self.shards.iter().flat_map(|shard| shard.tree.link_cascades.keys());
        let mut asked = requests::asked_for(&self.engine, &shards, |rows| rows.map(Task::Tree)).await?;
        for shard in &self.shards {
            shown::tie_to_followed_columns(&self.engine, &shard.tree.reach, &mut asked).await?;
        }
        let foreseen = sum_tables([&self.done_earlier, &self.preview.by_table]);
        let request = Request {
            plans_own_rule: true,
            databases,
            links: self.links().into_iter().map(str::to_owned).collect(),
            changed_links: changed_links.map(|(_, link)| link.clone()).collect(),
            skips_delay: *skips_delay,
            estimated_rows: all_rows(&foreseen),
            reason: reason.clone(),
            ..Request::new(name, asked, *undo)
        };
        let words = ("tree", shards.first().map_or("", |rule| rule.definition.as_str()));
        let submission = Submission { request, shards: &shards, words, ..Submission::default() };
        // What is forgotten cannot be had back.
        submission.check(&self.survey).await?;
        let unkept = self.begin_forgetting().await?;
        let findings = Findings {
            taken: self.taken.clone(),
            survivors: self.foreseen_survivors(),
            keys: self.keys.clone(),
            unchecked: self.unchecked(),
            is_strict: self.request.is_strict,
            foreseen,
            unkept,
        };
        requests::submit(&self.survey, Submission { findings: Some(serde_json::json!(findings)), ..submission }).await
    }

    /// `None` unless undo is turned off. An earlier attempt has the listing from before any row went.
    async fn begin_forgetting(&self) -> Result<Option<Unkept>> {
        let (Delete { table, condition, undo: Setting::Off, .. }, None) = (&self.request, &self.unkept) else {
            return Ok(self.unkept.clone());
        };
        let reach: Vec<_> = self.shards.iter().map(|shard| &*shard.tree.reach).collect();
        Unkept::begin(&self.engine, &self.survey, &reach, table, condition).await.map(Some)
    }

    async fn count_roots_left(&self, seen: &mut Seen) -> Result<()> {
        let Preview { by_table: foreseen, resumes, .. } = &self.preview;
        for Shard { rule, .. } in &self.shards {
            match roots_left::find(&self.engine, rule, foreseen, &seen.tables(), *resumes).await? {
                Some(RootsLeft::Missed(cause)) => {
                    seen.ending = Ending::Blocked;
                    seen.causes.push(cause);
                }
                Some(RootsLeft::PerhapsNew(note)) => seen.notes.push(note),
                None => {}
            }
        }
        Ok(())
    }

    fn foreseen_survivors(&self) -> Survivors {
        let mut survivors = self.out_of_reach.clone();
        self.shards.iter().for_each(|shard| add_survivors(&mut survivors, &shard.survivors));
        survivors
    }

    /// The last check for columns with no key. Nothing kept the application, or a trigger, from writing to them.
    async fn count_survivors(&self, seen: &mut Seen) -> Result<Survivors> {
        let mut survivors = Survivors::new();
        for shard in &self.shards {
            let mut found = shard.keyless.survivors(&self.engine, &shard.tree.reach).await?;
            for (column, &foreseen) in shard.survivors.iter().filter(|_| shard.keyless.is_partial) {
                found.entry(column.clone()).and_modify(|rows| *rows = foreseen.max(*rows)).or_insert(foreseen);
            }
            add_survivors(&mut survivors, &found);
        }
        for (column, &rows) in survivors.iter().filter(|(column, _)| self.coverage.follows(column)) {
            seen.ending = Ending::Blocked;
            seen.causes.push(format!(
                "{column} was given {} with a deleted key meanwhile; delete those by that column",
                plural(rows, "row")
            ));
        }
        add_survivors(&mut survivors, &self.out_of_reach);
        Ok(survivors)
    }
}

fn add_survivors(total: &mut Survivors, more: &Survivors) {
    for (column, rows) in more {
        *total.entry(column.clone()).or_default() += rows;
    }
}

impl std::fmt::Debug for PendingDelete {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("PendingDelete").field("preview", &self.preview).finish_non_exhaustive()
    }
}
