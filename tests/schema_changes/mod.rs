//! The schema changes under a running process, which has made its plans already.
//!
//! Each change commits together with the work that it bears on, so no periodic look at the catalog can come between.

mod cascades;
mod meanings;
mod parents;
mod partitions;
mod rewrites;
