//! Rules become statements. Every function here is pure.

pub mod capture;
pub mod cascade;
pub mod chain;
pub mod change;
pub mod condition;
pub mod crawl;
pub mod effects;
pub mod holds;
pub mod keep;
pub mod kept;
pub mod large_objects;
pub mod probe;
pub mod ranking;
pub mod sample;

pub use condition::written_since;
