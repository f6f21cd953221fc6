//! The library's one handle.

use std::fmt;
use std::future::Future;
use std::sync::Arc;

use crate::engine::Engine;
use crate::error::Result;
use crate::ops::adopt::init::{self, Starter};
use crate::ops::adopt::loosen::{self, Loosening};
use crate::ops::adopt::tighten::{self, Tightened, Tightening};
use crate::ops::explain::{self, Explain, Explained};
use crate::ops::key_status::{self, KeyStatus};
use crate::ops::undo::{forget, restore};
use crate::ops::{approve, cancel, check, control, history, install, orphans, purge, run, status, tree, uninstall};
use crate::{
    Check, Config, Delete, Fixed, History, HistoryFilter, Install, InstallPlan, Installed, Orphans, PendingApproval,
    PendingDelete, PendingForget, PendingRestore, Progress, Purge, PurgePlan, Purged, Ran, Restore, Run, Script, Stage,
    Status,
};

/// Everything that pgsweep can do, for one config. Clones share their connections.
#[derive(Clone)]
pub struct Sweeper {
    pub(crate) engine: Arc<Engine>,
}

impl Sweeper {
    /// Connects only when a method needs to.
    pub fn new(config: Config) -> Result<Self> {
        Ok(Self { engine: Arc::new(Engine::new(config)?) })
    }

    /// For a dry run of a command that would upgrade the schema.
    #[cfg(feature = "cli")]
    pub(crate) async fn require_current(&self) -> Result<()> {
        self.engine.with_config(self.engine.config.without_rules()).survey_current().await.map(drop)
    }

    /// Those in which the databases read a time with no offset.
    #[cfg(feature = "cli")]
    pub(crate) async fn sql_zones(&self) -> Result<Vec<jiff::tz::TimeZone>> {
        let mut zones = Vec::new();
        for database in self.engine.databases.iter() {
            zones.push(crate::pg::session_zone(&database.begin().await?).await?);
        }
        Ok(zones)
    }

    /// Checks the config against the live schemas, and changes nothing.
    pub async fn check(&self) -> Result<Check> {
        check::check(&self.engine).await
    }

    /// The statements of each stage, with their plans. It commits nothing.
    pub async fn explain(&self, request: Explain) -> Result<Explained> {
        explain::explain(&self.engine, &request).await
    }

    /// Creates or updates pgsweep's schema, rules and triggers. Safe to repeat.
    pub async fn install(&self, request: Install) -> Result<Installed> {
        install::install(&self.engine, &request).await
    }

    /// The rules that [`Self::install`] would add, change and retire, and the rows that those purges would take now.
    pub async fn install_dry_run(&self, request: Install) -> Result<InstallPlan> {
        install::dry_run(&self.engine, &request).await
    }

    /// What [`Self::install`] would run.
    pub async fn install_sql(&self, request: Install) -> Result<Vec<Script>> {
        install::scripts(&self.engine, &request).await
    }

    /// Removes all that [`Self::install`] made. Discarding pending work or kept rows takes `force`.
    pub async fn uninstall(&self, force: bool) -> Result<()> {
        uninstall::uninstall(&self.engine, force).await
    }

    /// What [`Self::uninstall`] would run.
    pub async fn uninstall_sql(&self) -> Result<Vec<Script>> {
        uninstall::scripts(&self.engine).await
    }

    /// Drops one table's triggers and keeps its queue. [`Self::install`] puts them back.
    pub async fn untrack(&self, table: &str) -> Result<()> {
        uninstall::untrack(&self.engine, table, true).await.map(drop)
    }

    /// What [`Self::untrack`] would run.
    pub async fn untrack_sql(&self, table: &str) -> Result<Vec<Script>> {
        uninstall::untrack(&self.engine, table, false).await
    }

    /// Runs the workers until `stop` completes, or until idle if the request says so.
    pub async fn run(&self, request: Run, stop: impl Future<Output = ()>) -> Result<Ran> {
        run::run(&self.engine, &request, stop).await
    }

    /// Runs one purge now, or takes up its run. `planned` is called before any row changes.
    pub async fn purge(
        &self,
        request: Purge,
        planned: impl FnOnce(&PurgePlan),
        progress: impl FnMut(&Progress),
        stop: impl Future<Output = ()>,
    ) -> Result<Purged> {
        purge::purge(&self.engine, &request, planned, progress, stop).await
    }

    /// Counts a purge's rows exactly, and changes nothing.
    pub async fn purge_dry_run(&self, request: Purge) -> Result<PurgePlan> {
        purge::dry_run(&self.engine, &request).await
    }

    /// Stops one rule or all, in one stage or both, in every process, and returns the rules' names.
    /// Once it returns, no more of their rows change.
    pub async fn pause(&self, rule: Option<&str>, stage: Option<Stage>) -> Result<Vec<String>> {
        control::set_paused(&self.engine, rule, stage, true).await
    }

    /// Undoes [`Self::pause`].
    pub async fn resume(&self, rule: Option<&str>, stage: Option<Stage>) -> Result<Vec<String>> {
        control::set_paused(&self.engine, rule, stage, false).await
    }

    /// Discards the work of one rule or all that waits for one stage or either, and returns how
    /// many jobs that was. A link that loses keys has a known gap afterwards.
    pub async fn cancel(&self, rule: Option<&str>, stage: Option<Stage>) -> Result<i64> {
        cancel::cancel(&self.engine, rule, stage).await
    }

    /// Counts the children of one link, or of all, whose parent is missing. A link with none has
    /// its known gaps closed. Progress is in pages.
    pub async fn orphans(&self, rule: Option<&str>, progress: impl FnMut(&Progress)) -> Result<Orphans> {
        orphans::find(&self.engine, rule, progress).await
    }

    /// Applies each link's action to its orphans, and searches again. It takes `force` if a parent
    /// is empty, or more than half of a link's children look orphaned.
    pub async fn fix_orphans(
        &self,
        found: &Orphans,
        force: bool,
        progress: impl FnMut(&Progress),
        stop: impl Future<Output = ()>,
    ) -> Result<Fixed> {
        orphans::fix(&self.engine, found, force, progress, stop).await
    }

    /// Counts a tree delete and changes no row. [`PendingDelete::run`] carries it out.
    pub async fn prepare_delete(&self, request: Delete) -> Result<PendingDelete> {
        tree::prepare(&self.engine, &request).await
    }

    /// Finds kept rows and what is in their way, and changes none. [`PendingRestore::run`] puts them back.
    pub async fn prepare_restore(&self, request: Restore) -> Result<PendingRestore> {
        Box::pin(restore::prepare(&self.engine, request)).await
    }

    /// Finds the kept rows of `table` that meet `condition`, and those below them. [`PendingForget::run`] erases them.
    pub async fn prepare_forget(&self, table: &str, condition: &str) -> Result<PendingForget> {
        Box::pin(forget::prepare(&self.engine, table, condition)).await
    }

    /// Finds the work of one rule, or of all, that waits at a guard. [`PendingApproval::approve`] lets it go on.
    pub async fn prepare_approval(&self, rule: Option<&str>) -> Result<PendingApproval> {
        approve::prepare(&self.engine, rule).await
    }

    /// What ran, who asked, and what it changed.
    pub async fn history(&self, filter: HistoryFilter) -> Result<History> {
        history::history(&self.engine, &filter).await
    }

    /// Writes a config's text from the only database's schema. With `split`, the patterns of tables
    /// that are to move, its links are the real keys that would cross the two databases.
    pub async fn init(&self, split: &[String]) -> Result<Starter> {
        init::init(&self.engine, split).await
    }

    /// Finds the real keys that a link can replace, and changes nothing.
    pub async fn loosen_plan(&self, rule: &str) -> Result<Loosening> {
        loosen::plan(&self.engine, rule).await
    }

    /// Installs the config if the links need that, and then drops their real keys.
    pub async fn loosen(&self, plan: &Loosening) -> Result<()> {
        loosen::loosen(&self.engine, plan).await
    }

    /// What [`Self::loosen`] would run where nothing is installed yet.
    pub async fn loosen_sql(&self, plan: &Loosening) -> Result<Vec<Script>> {
        loosen::scripts(&self.engine, plan).await
    }

    /// Finds the real keys that a link lacks, and counts its orphans. Progress is in pages.
    pub async fn tighten_plan(&self, rule: &str, progress: impl FnMut(&Progress)) -> Result<Tightening> {
        tighten::plan(&self.engine, rule, progress).await
    }

    /// Adds the keys `NOT VALID`, fixes orphans and validates. `force` is that of [`Self::fix_orphans`].
    pub async fn tighten(
        &self,
        plan: &Tightening,
        force: bool,
        progress: impl FnMut(&Progress),
        stop: impl Future<Output = ()>,
    ) -> Result<Tightened> {
        tighten::tighten(&self.engine, plan, force, progress, stop).await
    }

    /// The schema changes of [`Self::tighten`]. They leave orphans to [`Self::fix_orphans`].
    pub async fn tighten_sql(&self, rule: &str) -> Result<Vec<Script>> {
        tighten::scripts(&self.engine, rule).await
    }

    /// What waits, what was done and what is wrong.
    pub async fn status(&self) -> Result<Status> {
        status::status(&self.engine).await
    }

    /// Where the cleanup after one key of the parent `table` stands. A composite key has commas
    /// between its values, and double quotes around a value that holds one.
    pub async fn key_status(&self, table: &str, key: &str) -> Result<KeyStatus> {
        key_status::key_status(&self.engine, table, key).await
    }

    /// Ends the back-off of one rule's blocked jobs, or of all, and returns how many there were.
    pub async fn retry(&self, rule: Option<&str>) -> Result<i64> {
        control::retry(&self.engine, rule).await
    }
}

impl fmt::Debug for Sweeper {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Sweeper").field("config", &self.engine.config).finish()
    }
}
