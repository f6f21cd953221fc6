//! The real binary against real PostgreSQL, with a database per test.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a helper fails its test by panicking")]

mod support;

mod actions;
mod adoption;
mod bad_input;
mod batches;
mod blocked;
mod brakes;
mod capture;
mod chaos;
mod check;
mod connections;
mod controls;
mod copies;
mod crashes;
mod deadlocks;
mod defaults;
mod explain;
mod fleets;
mod gitlab;
mod guarantees;
mod guard;
mod history;
mod install;
mod key_status;
mod keys;
mod library;
mod merging;
mod missed_rows;
mod moving_children;
mod moving_rows;
mod oracle;
mod orphans;
mod panics;
mod partitions;
mod pools;
mod processes;
mod purges;
mod redefinition;
mod reference;
mod released;
mod reports;
mod requests;
mod retention;
mod retired_links;
mod schema_changes;
mod servers;
#[cfg(feature = "sidekiq")]
mod sidekiq;
mod stalls;
mod status;
mod structure;
mod tls;
mod trees;
mod trickle;
mod triggers;
mod undo;
mod upgrades;
mod web;
mod wrong_rows;
