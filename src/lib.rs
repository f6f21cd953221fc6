//! Deletes PostgreSQL rows in the background, in small transactions.
//!
//! Read a [`Config`], make a [`Sweeper`] from it, and call what the command line would:
//!
//! ```no_run
//! # async fn example() -> Result<(), pgsweep::Error> {
//! use pgsweep::{Config, Install, Run, Sweeper};
//!
//! let sweeper = Sweeper::new(Config::load("pgsweep.yml")?)?;
//! sweeper.install(Install::default()).await?;
//! let ran = sweeper.run(Run::default().until_idle(), std::future::pending()).await?;
//! println!("{} rows", ran.rows);
//! # Ok(())
//! # }
//! ```
//!
//! It needs a Tokio runtime, prints nothing, and logs through `tracing`.

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod config;
mod engine;
mod error;
#[cfg(test)]
mod fuzz;
mod job;
mod ops;
#[cfg(feature = "cli")]
mod overview;
mod pg;
mod plan;
#[cfg(feature = "sidekiq")]
mod sidekiq;
mod sql;
mod store;
mod sweeper;
mod text;
#[cfg(feature = "cli")]
mod web;

pub use config::Config;
pub use engine::{Brake, Stage};
pub use error::{Error, ErrorKind};
pub use job::tally::Writes;
pub use ops::Script;
pub use ops::adopt::init::Starter;
pub use ops::adopt::loosen::Loosening;
pub use ops::adopt::tighten::{Tightened, Tightening};
pub use ops::approve::{Held, PendingApproval};
pub use ops::check::Check;
pub use ops::explain::{Explain, Explained, ExplainedRule, Statement};
pub use ops::history::{History, HistoryFilter, HistoryRun, HistoryTable};
pub use ops::install::{ChangeKind, Install, InstallPlan, Installed, RuleChange};
pub use ops::key_status::{KeyLink, KeyStatus};
pub use ops::orphans::{Fixed, LinkOrphans, Orphans};
pub use ops::purge::{Purge, PurgePlan, Purged};
pub use ops::requests::{Ending, Progress};
pub use ops::run::{Ran, Run};
pub use ops::status::{HoldStatus, Problem, ProblemKind, RuleStatus, Status, Unlinked};
pub use ops::tables::TableChange;
pub use ops::tree::{DatabaseIdentity, Delete, Gap, GapKind, PendingDelete, Preview, Receipt, TreeEdge};
pub use ops::undo::forget::{Forgotten, PendingForget};
pub use ops::undo::report::{Conflict, KeptRows, RestorePreview, Restored, RestoredTable};
pub use ops::undo::restore::{PendingRestore, Restore};
pub use plan::{Finding, Severity};
pub use store::runs::PastRun;
pub use sweeper::Sweeper;
