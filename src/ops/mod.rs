//! One-off operations.

pub mod check;
pub mod control;
pub mod install;
pub mod run;
mod script;
pub mod status;
pub mod uninstall;

pub use script::Script;
