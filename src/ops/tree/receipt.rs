//! The evidence of a tree delete: what went, what was checked, and what was not.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::PendingDelete;
use super::gaps::{Gap, GapKind, Survivors, in_doubt};
use super::{keyless, shown};
use crate::config::Setting;
use crate::error::Result;
use crate::job::tally::{ByTable, Counts, add_tables, all_rows};
use crate::ops::requests::Ending;
use crate::ops::requests::wait::Seen;
use crate::ops::tables::TableChange;
use crate::pg::catalog::Table;
use crate::pg::{Database, inventory};
use crate::plan::Selection;
use crate::store::requests::Request;
use crate::store::{history, kept};
use crate::text::plural;

/// What a tree delete did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Receipt {
    /// Its id in the history.
    pub id: String,
    /// The name that `status`, `resume` and `cancel` know it by until it ends.
    pub name: String,
    /// The root table.
    pub table: String,
    /// The condition that picked its rows.
    pub condition: String,
    /// Whether any row met the condition.
    pub matched: bool,
    /// Those in which it could change rows.
    pub databases: Vec<DatabaseIdentity>,
    /// Who asked, as `user@host`.
    pub by: String,
    /// Why, if they said.
    pub reason: Option<String>,
    /// How it ended.
    pub ending: Ending,
    /// When its roots were frozen, by the database's clock.
    pub started_at: Timestamp,
    /// When it ended.
    pub finished_at: Timestamp,
    /// The rows changed, by table.
    pub tables: Vec<TableChange>,
    /// Whether the last checks found no root left and no row that refers to one, and no gap leaves that in doubt.
    pub nothing_left: bool,
    /// What the last checks found, and how. Empty unless it is done.
    pub verified: Vec<String>,
    /// What stays, or may.
    pub not_covered: Vec<Gap>,
    /// Whether undo has a copy of any of the rows.
    pub undo_keeps_copy: bool,
    /// When the last of the copies that this run made expires.
    pub kept_until: Option<Timestamp>,
    /// Why rows resist.
    pub causes: Vec<String>,
    /// What else it noticed.
    pub notes: Vec<String>,
}

/// Tells a database from its namesakes on other servers.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DatabaseIdentity {
    /// Its name in the config.
    pub name: String,
    /// Its name on the server.
    pub database: String,
    /// The server's system identifier and the database's oid.
    pub identity: String,
    /// The role that pgsweep connected as.
    pub role: String,
}

impl PendingDelete {
    pub(super) async fn receipt(&self, request: &Request, seen: Seen, not_covered: Vec<Gap>) -> Result<Receipt> {
        let ids = [request.id.clone()];
        let mut tables = seen.tables();
        if tables.is_empty() {
            tables.insert(self.preview.table.clone(), Counts::default());
        }
        let mut databases = Vec::new();
        let mut kept_until = None;
        for database in self.databases()? {
            databases.push(identify(database).await?);
            kept_until = kept_until.max(kept::kept_until(&database.begin().await?, &ids).await?);
        }
        let entry = seen.entries.iter().filter(|entry| entry.rule == request.name).min_by_key(|entry| entry.started_at);
        let matched = self.preview.matches() || all_rows(&tables) > 0;
        let is_done = seen.ending == Ending::Done;
        let finished_at = Timestamp::now();
        Ok(Receipt {
            id: request.id.clone(),
            name: request.name.clone(),
            table: self.preview.table.clone(),
            condition: self.request.condition.clone(),
            matched,
            databases,
            by: entry.and_then(|entry| entry.asked_by.clone()).unwrap_or_else(history::who),
            reason: self.request.reason.clone().or(entry.and_then(|entry| entry.reason.clone())),
            ending: seen.ending,
            started_at: seen.started_at().unwrap_or(finished_at).min(finished_at),
            finished_at,
            tables: TableChange::list(tables),
            nothing_left: is_done && !not_covered.iter().any(|gap| gap.kind.leaves_rows()),
            verified: if is_done && matched { self.verified(&seen, &not_covered) } else { Vec::new() },
            undo_keeps_copy: kept_until.is_some() || not_covered.iter().any(|gap| gap.kind == GapKind::UndoTrigger),
            not_covered,
            kept_until,
            causes: seen.causes,
            notes: seen
                .notes
                .into_iter()
                .chain(self.gitlab_links().into_iter().map(uncounted))
                .chain(self.unsought())
                .collect(),
        })
    }

    /// There are no `survivors` unless the last check has counted them.
    pub(super) async fn not_covered(&self, seen: &Seen, survivors: Option<&Survivors>) -> Result<Vec<Gap>> {
        // GitLab's links are not counted, so the preview may know of more tables.
        let mut reached = seen.tables();
        add_tables(&mut reached, &self.preview.by_table);
        let mut gaps = self.coverage.gaps(survivors.unwrap_or(&self.foreseen_survivors()), &reached);
        gaps.iter_mut().filter(|gap| gap.kind == GapKind::Survivors && survivors.is_none()).for_each(Gap::doubt);
        if seen.ending == Ending::Done {
            gaps.extend(self.skipped_rows().await?);
            gaps.extend(shown::lost_keys(&self.engine, &self.keys).await?);
            gaps.extend(self.below_triggered_deletes(&seen.tables()));
            gaps.extend(self.searched_in_part().into_iter().filter(|_| self.preview.resumes));
        }
        gaps.extend(self.kept_by_triggers(&reached));
        Ok(gaps)
    }

    /// What is in doubt if `run` finishes it.
    pub(super) fn unchecked(&self) -> Vec<String> {
        let foreseen = self.coverage.gaps(&self.foreseen_survivors(), &self.preview.by_table);
        in_doubt(&[foreseen, self.searched_in_part()].concat()).collect()
    }

    /// No listing has the keys of the rows that triggers deleted.
    fn below_triggered_deletes(&self, changed: &ByTable) -> Vec<Gap> {
        let lost_rows =
            |table: &Table| changed.get(&table.label()).is_some_and(|counts| counts.by_triggers.deleted > 0);
        let mut unsearched = BTreeMap::new();
        for reach in self.shards.iter().map(|shard| &shard.tree.reach) {
            for (index, level) in reach.levels.iter().enumerate().filter(|(_, level)| lost_rows(&level.table)) {
                let columns = reach.edges_of(index).filter(|edge| edge.keyless);
                unsearched.extend(columns.map(|edge| (edge.name.clone(), level.table.label())));
            }
        }
        let awaited = self.links();
        for link in self.survey.plan.rules.iter().filter(|link| !awaited.contains(&link.name.as_str())) {
            let parents = link.parents().iter().filter(|parent| lost_rows(&parent.table));
            unsearched.extend(parents.map(|parent| (link.name.clone(), parent.table.label())));
        }
        let gap = |(name, table): (String, String)| {
            let message = format!("{name} was not searched for the rows that triggers or rules deleted from {table}");
            Gap::new(GapKind::Unsearched, name, message)
        };
        unsearched.into_iter().map(gap).collect()
    }

    /// The keys of the rows that an earlier attempt deleted are known no longer.
    fn searched_in_part(&self) -> Vec<Gap> {
        let mut columns = Vec::from_iter(self.coverage.searched());
        columns.retain(|column| self.coverage.follows(column));
        let gap = |column| {
            let message =
                format!("{column} was not searched again for the keys that went before the command was resumed");
            Gap::new(GapKind::Unsearched, column, message)
        };
        columns.into_iter().map(gap).collect()
    }

    fn verified(&self, seen: &Seen, gaps: &[Gap]) -> Vec<String> {
        let is_clean = |name: &str| !gaps.iter().any(|gap| gap.kind.leaves_rows() && gap.name == name);
        let table = &self.preview.table;
        let mut notes = seen.entries.iter().filter(|entry| entry.rule == self.preview.name).flat_map(|it| &it.notes);
        let has_spared = notes.any(|note| gaps.iter().all(|gap| gap.message != *note));
        let or_spared = if has_spared { ", but as noted" } else { "" };
        let mut checks = vec![match self.shards.first().map(|shard| shard.rule.selection()) {
            Some(Selection::Frozen(_)) => {
                format!("each row of {table} that met the condition was deleted, or is not found by its key{or_spared}")
            }
            Some(Selection::OnePass) => format!("each row of {table} that was chosen was deleted"),
            _ => format!("no row of {table} meets the condition, by a count"),
        }];
        let edges = self.shards.iter().flat_map(|shard| &shard.tree.reach.edges);
        let enforced = edges.filter(|edge| edge.declared.is_some() && is_clean(&edge.name));
        let keys: BTreeSet<_> = enforced.map(|edge| (&edge.name, &edge.columns)).collect();
        if !keys.is_empty() {
            let keys = plural(keys.len(), "foreign key");
            checks.push(format!("no row refers to a deleted one by {keys}, which PostgreSQL enforces"));
        }
        let links = self.links().into_iter().filter(|link| is_clean(link)).count();
        if links > 0 {
            let how = self.how(self.shards.iter().any(|shard| shard.links.is_partial));
            checks.push(format!("the jobs of {} have ended with no rows left, {how}", plural(links, "link")));
        }
        let clean = self.coverage.searched().iter().filter(|column| is_clean(column)).count();
        if clean > 0 {
            let how = self.how(self.shards.iter().any(|shard| shard.keyless.is_partial));
            checks.push(format!("no deleted key is in {} with no foreign key, {how}", plural(clean, "other column")));
        }
        checks
    }

    fn unsought(&self) -> Option<String> {
        let has_key = self.shards.iter().all(|shard| keyless::has_key_to_search(&shard.tree.reach.levels[0]));
        let table = &self.preview.table;
        (!has_key)
            .then(|| format!("{table} has no key of one column that can be searched for, so only real keys and links were followed from it"))
    }

    fn how(&self, is_partial: bool) -> &'static str {
        match (is_partial, self.preview.resumes) {
            (true, _) => "by a search for all keys before the delete, and for a part of them after it",
            (false, true) => "by a search before the delete, and after it for the keys that were left when it resumed",
            (false, false) => "by a search for the keys after the delete",
        }
    }

    /// A command with no undo of its own deletes as the application does, and so the same triggers keep its rows.
    fn kept_by_triggers(&self, changed: &ByTable) -> Vec<Gap> {
        let has_own_undo = self.shards.iter().all(|shard| shard.rule.safeguards.undo.value().is_some());
        if has_own_undo || self.request.undo == Setting::Off {
            return Vec::new();
        }
        let levels = self.shards.iter().flat_map(|shard| &shard.tree.reach.levels).filter(|level| level.doomed);
        let keeping = levels.filter(|level| level.table.members.iter().any(|member| member.keeps_deletes));
        let tables: BTreeSet<String> = keeping.map(|level| level.table.label()).collect();
        let gap = |table: String| {
            let message = format!("undo keeps all rows that go from {table}; `pgsweep forget {table}` erases these");
            Gap::new(GapKind::UndoTrigger, table, message)
        };
        tables
            .into_iter()
            .filter(|table| changed.get(table).is_some_and(|counts| counts.deleted > 0))
            .map(gap)
            .collect()
    }
}

async fn identify(database: &Database) -> Result<DatabaseIdentity> {
    let tx = database.begin().await?;
    let (own_name, role) = inventory::database_and_role(&tx).await?;
    let identity = database.identity().unwrap_or_default();
    Ok(DatabaseIdentity { name: database.name().to_owned(), database: own_name, identity, role })
}

fn uncounted(link: &str) -> String {
    format!("the rows of link {link} are not counted: GitLab's queue does not say who deleted a parent")
}
