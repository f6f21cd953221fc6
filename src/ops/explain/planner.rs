//! Asks the server for one statement's plan, and reads it as a reviewer would.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Statement;
use crate::Stage;
use crate::config::units::thousands;
use crate::error::Result;
use crate::pg::{Param, Sql, Tx, inventory, trial};

const LARGE_PAGES: i64 = 1000;
const LARGE_ROWS: i64 = 50_000;
const LONGEST_ARRAY: usize = 60;

pub fn is_large(pages: i64, rows: i64) -> bool {
    pages >= LARGE_PAGES || rows >= LARGE_ROWS
}

pub struct Question<'a> {
    pub stage: Stage,
    pub purpose: &'a str,
    pub shown: Sql,
    /// `shown`, or as much of it as can be planned.
    pub planned: Sql,
    pub parameters: Vec<String>,
}

impl Question<'_> {
    /// Takes the transaction, so that nothing can commit it.
    pub async fn ask(self, tx: Tx, params: &[&dyn Param], analyze: bool) -> Result<Statement> {
        let explain = |options| self.planned.explained(options);
        let tree: Value = tx.value(explain("VERBOSE, FORMAT JSON"), params).await?;
        let mut warnings = large_scans(&tx, &tree[0]["Plan"]).await?;
        let mut plan: Vec<String> = tx.column(explain("BUFFERS"), params).await?;
        let mut analyzed = false;
        if analyze {
            match tx.attempt(tx.column(explain("ANALYZE, BUFFERS, WAL"), params)).await? {
                Ok(measured) => (plan, analyzed) = (measured, true),
                Err(error) => warnings.push(format!("it failed on the sample, so the plan is an estimate: {error}")),
            }
        }
        let database = tx.database().name().to_owned();
        tx.rollback();
        Ok(Statement {
            stage: self.stage,
            purpose: self.purpose.to_owned(),
            database,
            sql: self.shown.to_string(),
            parameters: self.parameters,
            plan: without_long_arrays(&plan.join("\n")),
            analyzed,
            warnings,
        })
    }
}

async fn large_scans(tx: &Tx, plan: &Value) -> Result<Vec<String>> {
    let scans = trial::nodes(plan).into_iter().filter(|node| node["Node Type"] == "Seq Scan");
    let scanned: BTreeSet<_> =
        scans.filter_map(|node| node["Schema"].as_str().zip(node["Relation Name"].as_str())).collect();
    let sizes = inventory::sizes(tx, scanned).await?;
    let large = sizes.into_iter().filter(|&(_, pages, rows)| is_large(pages, rows));
    Ok(large.map(|(table, pages, _)| format!("sequential scan on {table} ({} pages)", thousands(pages))).collect())
}

/// A plan quotes its parameters, and a thousand keys would bury it.
fn without_long_arrays(mut plan: &str) -> String {
    let mut short = String::new();
    while let Some((before, rest)) = plan.split_once("'{") {
        // Within the literal, quotes come in pairs.
        let mut inside = true;
        let end = rest.find(|character| {
            inside ^= character == '\'';
            !inside && character != '\''
        });
        let (array, after) = rest.split_at(end.unwrap_or(rest.len()));
        short.extend([before, "'{", if array.len() > LONGEST_ARRAY { "...}'" } else { array }]);
        plan = after;
    }
    short + plan
}

#[test]
fn only_long_arrays_are_left_out() {
    let plan = format!("a = ANY ('{{{}z}}'::text[]) AND b = ANY ('{{1,2}}'::int[])", r#""it''s}''","#.repeat(20));
    assert_eq!(without_long_arrays(&plan), "a = ANY ('{...}'::text[]) AND b = ANY ('{1,2}'::int[])");
}
