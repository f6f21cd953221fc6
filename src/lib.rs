#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod config;
mod error;
mod pg;
pub use config::Config;
pub use error::*;
