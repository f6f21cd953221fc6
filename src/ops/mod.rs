//! One-off operations.

pub mod adopt;
pub mod approve;
pub mod check;
pub mod control;
mod count;
pub mod explain;
pub mod foreground;
pub mod history;
mod inflect;
pub mod install;
pub mod key_status;
pub mod orphans;
pub mod purge;
pub mod run;
mod script;
pub mod status;
pub mod tables;
pub mod tree;
pub mod undo;
pub mod uninstall;
mod unknown_links;

pub use script::Script;
