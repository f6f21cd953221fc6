//! What checking a config against the schemas can find.

use std::fmt;

use serde::Serialize;

use crate::error::{Error, Result};

/// One thing that is wrong with a rule or a database, and how to fix it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Whether it stops the rule.
    pub severity: Severity,
    /// The rule that it is about, if it is about one.
    pub rule: Option<String>,
    /// Where that rule stands in the config, as `file:line:column`.
    pub place: Option<String>,
    /// The cause and the fix.
    pub message: String,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The rule cannot run.
    Error,
    /// The rule runs, but may be slow or surprising.
    Warning,
}

impl Finding {
    pub(crate) fn general(severity: Severity, message: impl fmt::Display) -> Self {
        Self { severity, rule: None, place: None, message: message.to_string() }
    }

    pub(crate) fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub(crate) fn is_about(&self, rule: &str) -> bool {
        self.rule.as_deref() == Some(rule)
    }

    /// Fails with all the errors among `findings`, one on each line.
    pub(crate) fn require_no_errors<'a>(findings: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        let errors: Vec<String> = findings.into_iter().filter(|it| it.is_error()).map(Self::to_string).collect();
        if errors.is_empty() { Ok(()) } else { Err(Error::invalid(errors.join("\n"))) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for prefix in [&self.place, &self.rule].into_iter().flatten() {
            write!(formatter, "{prefix}: ")?;
        }
        formatter.write_str(&self.message)
    }
}

/// Collects the findings about one rule.
pub struct Notes<'a> {
    pub rule: Option<&'a str>,
    pub place: Option<String>,
    pub findings: &'a mut Vec<Finding>,
}

impl Notes<'_> {
    /// Returns `None`, so that a check can end with `return notes.error(…)`.
    pub fn error<T>(&mut self, message: impl fmt::Display) -> Option<T> {
        self.add(Severity::Error, message);
        None
    }

    pub fn require(&mut self, holds: bool, message: impl FnOnce() -> String) -> Option<()> {
        if holds { Some(()) } else { self.error(message()) }
    }

    pub fn warn(&mut self, message: impl fmt::Display) {
        self.add(Severity::Warning, message);
    }

    fn add(&mut self, severity: Severity, message: impl fmt::Display) {
        let (rule, place) = (self.rule.map(str::to_owned), self.place.clone());
        let finding = Finding { severity, rule, place, message: message.to_string() };
        // Shards often share a fault.
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }
}
