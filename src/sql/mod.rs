//! Rules become statements. Every function here is pure.

pub mod capture;
pub mod cascade;
pub mod change;
mod condition;
pub mod crawl;
pub mod probe;
pub mod sample;
