//! The one error type.

use std::fmt;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. The message names the cause and never holds a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    fault: Option<Fault>,
    position: Option<u32>,
    rows: Box<[u64]>,
}

/// Whose move it is after an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The config or the request is wrong, and repeating it will not help.
    Invalid,
    /// A database or the machine failed, or the operation declined to go on.
    Failed,
}

/// What the caller should do next about an error in a database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The server is gone or out of resources. Try again later.
    Unavailable,
    /// Another transaction holds a lock.
    Locked,
    /// A row changed after this transaction's snapshot.
    Conflict,
    /// The statement hit its time bound, or the server's budget or lock table. A smaller one may do.
    TooSlow,
    /// A value does not fit its type or the database's encoding.
    Data,
    /// A real foreign key objects.
    Referenced,
    /// A legal hold objects.
    Protected,
    /// A table is no longer what the plan took it for. Plan again.
    Outdated,
    /// The change is more than a guard allows.
    OverLimit,
    /// The database is frozen, as for a cutover. Wait.
    ReadOnly,
    /// Any other refusal of the statement or of a row.
    Rejected,
}

impl Error {
    /// Whose move it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self { kind: ErrorKind::Invalid, ..Self::failed(message) }
    }

    pub(crate) fn failed(message: impl fmt::Display) -> Self {
        Self {
            kind: ErrorKind::Failed,
            message: message.to_string(),
            fault: None,
            position: None,
            rows: Box::default(),
        }
    }

    pub(crate) fn database(fault: Fault, message: impl fmt::Display, position: Option<u32>) -> Self {
        Self { fault: Some(fault), position, ..Self::failed(message) }
    }

    /// A row cannot be changed, although the server raised no error.
    pub(crate) fn rejected(message: impl fmt::Display) -> Self {
        Self::database(Fault::Rejected, message, None)
    }

    /// A legal hold stands in the way.
    pub(crate) fn protected(message: impl fmt::Display) -> Self {
        Self::database(Fault::Protected, message, None)
    }

    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// Names the rows that it is about, by their addresses' numbers. That saves halving the batch to find them.
    pub(crate) fn about(self, rows: Vec<impl Into<u64>>) -> Self {
        Self { rows: rows.into_iter().map(Into::into).collect(), ..self }
    }

    pub(crate) fn rows(&self) -> &[u64] {
        &self.rows
    }

    pub(crate) fn advise(mut self, advice: impl fmt::Display) -> Self {
        self.message = format!("{}; {advice}", self.message);
        self
    }

    pub(crate) fn fault(&self) -> Option<Fault> {
        self.fault
    }

    pub(crate) fn is(&self, fault: Fault) -> bool {
        self.fault == Some(fault)
    }

    /// Whether the statement itself was at fault, rather than the moment it ran.
    pub(crate) fn is_rejection(&self) -> bool {
        matches!(self.fault, Some(Fault::Data | Fault::Referenced | Fault::Protected | Fault::Rejected))
    }

    /// Whether the whole transaction has to be given up, and not just a savepoint.
    pub(crate) fn ends_transaction(&self) -> bool {
        matches!(self.fault, Some(Fault::Unavailable | Fault::Outdated | Fault::ReadOnly))
    }

    /// The character of the statement that the server pointed at, from 1.
    pub(crate) fn position(&self) -> Option<u32> {
        self.position
    }
}
