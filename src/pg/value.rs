//! Parameters going out and rows coming back.

use std::error::Error as StdError;

use bytes::{BufMut, BytesMut};
use jiff::Timestamp;
use tokio_postgres::types::{Format, FromSql, FromSqlOwned, IsNull, ToSql, Type, to_sql_checked};

use crate::error::{Error, Result};

type Codec<T> = std::result::Result<T, Box<dyn StdError + Sync + Send>>;

/// A value that knows its PostgreSQL type, as unnamed statements need.
pub trait Param: Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

macro_rules! params {
    ($($rust:ty => $postgres:ident),* $(,)?) => {$(
        impl Param for $rust {
            fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
                (self, Type::$postgres)
            }
        }
    )*};
}

params! {
    bool => BOOL, i64 => INT8, f64 => FLOAT8, String => TEXT, &str => TEXT, Timestamp => TIMESTAMPTZ,
    Option<bool> => BOOL, Option<i64> => INT8, Option<f64> => FLOAT8, Option<String> => TEXT, Option<&str> => TEXT,
    Option<Timestamp> => TIMESTAMPTZ, serde_json::Value => JSONB,
    Vec<i64> => INT8_ARRAY, &[i64] => INT8_ARRAY, &[f64] => FLOAT8_ARRAY, &[&str] => TEXT_ARRAY,
    Vec<f64> => FLOAT8_ARRAY, Vec<String> => TEXT_ARRAY, &[String] => TEXT_ARRAY,
    Vec<&str> => TEXT_ARRAY, Vec<Timestamp> => TIMESTAMPTZ_ARRAY, Vec<Address> => TID_ARRAY, &[Address] => TID_ARRAY, Literal => UNKNOWN,
}

/// Text for the server to read as whatever type the statement gives it. The planner sees a
/// constant, which is what makes `= ANY` hashed.
#[derive(Clone, Debug)]
pub struct Literal(pub String);

impl ToSql for Literal {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Codec<IsNull> {
        out.put_slice(self.0.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// A `ctid`. It means something only within one leaf table, and only as a hint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Address {
    pub page: u32,
    pub slot: u16,
}

impl Address {
    /// In the same order.
    pub fn number(self) -> u64 {
        u64::from(self.page) << 16 | u64::from(self.slot)
    }

    pub fn from_number(number: u64) -> Self {
        Self { page: (number >> 16) as u32, slot: number as u16 }
    }
}

impl From<Address> for u64 {
    fn from(address: Address) -> Self {
        address.number()
    }
}

impl ToSql for Address {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Codec<IsNull> {
        out.put_u32(self.page);
        out.put_u16(self.slot);
        Ok(IsNull::No)
    }

    fn accepts(postgres: &Type) -> bool {
        *postgres == Type::TID
    }

    to_sql_checked!();
}

impl FromSql<'_> for Address {
    fn from_sql(_: &Type, raw: &[u8]) -> Codec<Self> {
        let [a, b, c, d, e, f] = <[u8; 6]>::try_from(raw)?;
        Ok(Self { page: u32::from_be_bytes([a, b, c, d]), slot: u16::from_be_bytes([e, f]) })
    }

    fn accepts(postgres: &Type) -> bool {
        *postgres == Type::TID
    }
}

pub struct Row(pub(super) tokio_postgres::Row);

impl Row {
    pub fn named<T: FromSqlOwned>(&self, column: &str) -> Result<T> {
        self.0.try_get(column).map_err(unreadable)
    }

    pub fn at<T: FromSqlOwned>(&self, column: usize) -> Result<T> {
        self.0.try_get(column).map_err(unreadable)
    }
}

fn unreadable(error: tokio_postgres::Error) -> Error {
    Error::failed(Error::from(error)).context("unexpected reply from the server")
}

pub trait FromRow: Sized {
    fn from_row(row: Row) -> Result<Self>;
}

macro_rules! tuples {
    ($(($($name:ident $index:literal),+)),*) => {$(
        impl<$($name: FromSqlOwned),+> FromRow for ($($name,)+) {
            fn from_row(row: Row) -> Result<Self> {
                Ok(($(row.at::<$name>($index)?,)+))
            }
        }
    )*};
}

tuples!((A 0), (A 0, B 1), (A 0, B 1, C 2), (A 0, B 1, C 2, D 3));

/// Declares a struct whose fields are read from the columns of the same names.
macro_rules! record {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_visibility:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        $visibility struct $name {
            $($(#[$field_meta])* $field_visibility $field: $type,)*
        }

        impl $crate::pg::FromRow for $name {
            fn from_row(row: $crate::pg::Row) -> $crate::error::Result<Self> {
                Ok(Self { $($field: row.named(stringify!($field))?,)* })
            }
        }
    };
}
pub(crate) use record;

/// The parameters `before`, then one per key column.
pub fn with_keys<'a>(before: &[&'a dyn Param], keys: &'a [Literal]) -> Vec<&'a dyn Param> {
    before.iter().copied().chain(keys.iter().map(|key| key as &dyn Param)).collect()
}
