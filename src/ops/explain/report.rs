//! What `explain` reports.

use serde::Serialize;

use crate::Stage;

/// What [`Sweeper::explain`](crate::Sweeper::explain) found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explained {
    /// One entry per rule and shard.
    pub rules: Vec<ExplainedRule>,
}

/// One rule in one database.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ExplainedRule {
    /// The rule's name.
    pub name: String,
    /// Where its rows are.
    pub database: String,
    /// Their table.
    pub table: String,
    /// How to read the plans.
    pub notes: Vec<String>,
    /// What a reviewer would object to in the rule as a whole.
    pub warnings: Vec<String>,
    /// In the order that a job runs them.
    pub statements: Vec<Statement>,
}

/// One statement and its plan.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Statement {
    /// The stage that runs it.
    pub stage: Stage,
    /// What it is for.
    pub purpose: String,
    /// Where it runs.
    pub database: String,
    /// Its text, as the engine sends it.
    pub sql: String,
    /// What `$1`, `$2` and so on stand for.
    pub parameters: Vec<String>,
    /// The server's plan, with long arrays left out.
    pub plan: String,
    /// Whether it was run, and then rolled back.
    pub analyzed: bool,
    /// Sequential scans on large tables, and why it could not be run.
    pub warnings: Vec<String>,
}
