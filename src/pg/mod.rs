//! Connections, SQL text, the catalog and error classes. Knows no rule.

pub mod activity;
pub mod archive;
mod begin;
mod bindings;
pub mod busy;
pub mod catalog;
mod connect;
mod conninfo;
mod context;
mod database;
pub mod failpoint;
mod fault;
mod fragment;
mod identity;
pub mod inventory;
pub mod keys;
mod name;
mod passfile;
mod settings;
pub mod stats;
mod tls;
mod transaction;
pub mod trial;
mod value;
mod whole_row;
pub mod writers;

#[cfg(feature = "cli")]
pub use begin::session_zone;
pub use begin::{is_zone_hidden, local_zone, local_zones, zone_named};
pub use bindings::Bindings;
pub use conninfo::ConnInfo;
pub use context::SqlContext;
pub use database::{Database, Databases, FROZEN};
pub(crate) use fragment::sql;
pub use fragment::{Fragment, Sql};
pub use identity::Identity;
pub use keys::Keys;
pub use name::{IS_SHADOWED, TableName, parse_column, stem_before};
pub use settings::{Bounds, in_own_styles};
#[cfg(feature = "cli")]
pub use transaction::finish_rollbacks;
pub use transaction::{Tx, before_exit, pipeline};
pub(crate) use value::record;
pub use value::{Address, FromRow, Literal, Param, Row, with_keys};
