mod config;
mod error;
mod pg;
pub use config::Config;
pub use error::*;
