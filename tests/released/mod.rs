//! What the last release documented is still offered. Additions pass these tests; removals and renames do not.

mod commands;
mod config;
mod library;
mod listener;
mod pins;
mod program;
mod reports;

pub use program::Program;
