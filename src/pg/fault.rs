//! Sorts driver errors by what the caller should do next.

use std::error::Error as _;

use tokio_postgres::error::{DbError, ErrorPosition, Severity};

use crate::error::{Error, Fault};

impl Fault {
    fn of(error: &DbError) -> Self {
        let code = error.code().code();
        // A trigger that calls out, as through dblink, can raise any code while this server is well.
        let is_from_a_function = error.where_().is_some() && error.parsed_severity() == Some(Severity::Error);
        match (code.get(..2).unwrap_or_default(), code) {
            (_, "55P03" | "40P01") => Self::Locked,
            (_, "40001") => Self::Conflict,
            (_, "57014" | "53000" | "53200") => Self::TooSlow,
            // RESTRICT raises 23001 from PostgreSQL 18 on.
            (_, "23503" | "23001") => Self::Referenced,
            (_, "25006") => Self::ReadOnly,
            ("22", _) => Self::Data,
            _ if is_from_a_function => Self::Rejected,
            ("08" | "53" | "57" | "58", _) | (_, "25P03" | "25P04") => Self::Unavailable,
            _ => Self::Rejected,
        }
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(server) = error.as_db_error() else {
            let message = match error.source() {
                Some(source) => format!("{error}: {source}"),
                None => error.to_string(),
            };
            return Self::database(Fault::Unavailable, message, None);
        };
        let position = match server.position() {
            Some(ErrorPosition::Original(position)) => Some(*position),
            _ => None,
        };
        // A stray `$1` in a condition is reported in the class of connection failures.
        if server.routine() == Some("exec_bind_message") {
            let message = format!("{}; write a value in place of a parameter such as $1", describe(server));
            return Self::database(Fault::Rejected, message, position);
        }
        Self::database(Fault::of(server), describe(server), position)
    }
}

// The server's DETAIL is left out: it can quote a whole row.
fn describe(error: &DbError) -> String {
    match error.constraint() {
        Some(name) if !error.message().contains(name) => format!("{} (constraint \"{name}\")", error.message()),
        _ => error.message().to_owned(),
    }
}
