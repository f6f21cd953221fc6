//! pgsweep's own tables. The same schema is in every database.

pub mod allowances;
pub mod backlog;
pub mod batches;
pub mod controls;
pub mod detached;
pub mod due;
pub mod gaps;
pub mod gitlab;
pub mod history;
pub mod holds;
pub mod jobs;
pub mod keepers;
pub mod kept;
pub mod large_objects;
pub mod merge;
pub mod pairing;
pub mod partitions;
pub mod pending;
pub mod pools;
pub mod queues;
pub mod requests;
pub mod roots;
pub mod rules;
pub mod runs;
pub mod schema;
pub mod sources;
pub mod sweeps;
pub mod time_share;
pub mod upkeep;
pub mod windows;

pub use crate::job::tally;
