//! `restore` and `forget`. Both pick kept rows and follow them downwards; a restore then stages them as jobs.
//!
//! | File | Job |
//! | --- | --- |
//! | `store` | what the undo stores hold, and how that fits the tables of today |
//! | `selection` | a set of kept rows |
//! | `roots`, `edges`, `family` | the rows that were asked for, and those that went because of them |
//! | `conflicts`, `parents`, `repeats` | what is in the way |
//! | `draft`, `notes`, `purges` | all that a restore is about to do |
//! | `order`, `jobs`, `rounds` | in which order the rows return, the jobs that return them, and what comes between those |
//! | `restore`, `forget`, `unkept` | the commands, and `delete --undo off` |

mod conflicts;
mod draft;
mod edges;
mod family;
pub mod forget;
mod jobs;
mod notes;
mod order;
mod parents;
mod purges;
mod repeats;
pub mod report;
pub mod restore;
mod roots;
mod rounds;
mod selection;
mod store;
pub mod unkept;

pub use rounds::advance_unwatched;
