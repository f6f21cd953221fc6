//! A blocking connection, so that a method reads as a plain script.

use std::error::Error;
use std::str::FromStr;

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::Result;

pub struct Connection {
    client: Client,
    runtime: Runtime,
}

impl Connection {
    pub fn open(url: &str) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (client, socket) = runtime.block_on(tokio_postgres::connect(url, NoTls)).map_err(with_cause)?;
        runtime.spawn(socket);
        Ok(Self { client, runtime })
    }

    /// Returns how many rows the last statement changed.
    pub fn execute(&self, statements: &str) -> Result<u64> {
        match self.send(statements)?.last() {
            Some(SimpleQueryMessage::CommandComplete(rows)) => Ok(*rows),
            _ => Ok(0),
        }
    }

    pub fn column<T: FromStr>(&self, query: &str) -> Result<Vec<T>> {
        let replies = self.send(query)?;
        let cells = replies.iter().filter_map(|reply| match reply {
            SimpleQueryMessage::Row(row) => Some(row.get(0)),
            _ => None,
        });
        cells
            .map(|cell| cell.and_then(|text| text.parse().ok()).ok_or_else(|| format!("{query} gave {cell:?}").into()))
            .collect()
    }

    pub fn value<T: FromStr>(&self, query: &str) -> Result<T> {
        self.column(query)?.pop().ok_or_else(|| format!("{query} gave no row").into())
    }

    /// Fails unless the SQL condition is true.
    pub fn require(&self, condition: &str) -> Result<()> {
        match self.value(&format!("SELECT (({condition}) IS TRUE)::text"))? {
            true => Ok(()),
            false => Err(format!("wrong end state; this is not true: {condition}").into()),
        }
    }

    fn send(&self, statements: &str) -> Result<Vec<SimpleQueryMessage>> {
        Ok(self.runtime.block_on(self.client.simple_query(statements)).map_err(with_cause)?)
    }
}

/// The driver prints a server's error as just "db error".
fn with_cause(error: tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}
