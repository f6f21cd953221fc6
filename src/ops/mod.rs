//! One-off operations.

pub mod adopt;
pub mod approve;
pub mod cancel;
pub mod check;
pub mod control;
mod count;
pub mod explain;
pub mod history;
mod inflect;
pub mod install;
pub mod key_status;
pub mod orphans;
mod protected;
pub mod purge;
pub mod requests;
mod roots;
pub mod run;
mod script;
pub mod status;
pub mod tables;
mod tend;
pub mod tree;
pub mod undo;
pub mod uninstall;
mod unknown_links;

pub use script::Script;
