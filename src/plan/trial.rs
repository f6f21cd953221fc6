//! Checks that only the server can make.

use jiff::Timestamp;
use serde_json::Value;

use super::rule::Rule;
use crate::error::Result;
use crate::pg::catalog::{self, Column, Sources, Table};
use crate::pg::{Fault, Sql, Tx, sql};

/// Planner cost at which building a subquery's hash for each batch outweighs probing per row.
const COSTLY_SUBQUERY: f64 = 3000.0;

/// A rule that only the server can still fault.
pub struct Draft {
    pub rule: Rule,
    pub trials: Vec<Trial>,
}

/// A statement that changes nothing, and must neither be rejected nor return false.
pub struct Trial {
    query: Sql,
    /// What a rejection is about.
    subject: String,
    if_false: String,
    /// Where a user's text starts in the query, and its length, in characters.
    quoted: Option<(usize, usize)>,
}

impl Trial {
    pub fn value(column: &Column, text: &str, test: &Sql) -> Self {
        let subject = format!("{text:?} does not fit column {} ({})", column.name, column.full_type());
        Self::test(test, subject.clone(), subject)
    }

    pub fn test(test: &Sql, subject: String, if_false: String) -> Self {
        Self { query: sql!("SELECT {test}", test), subject, if_false, quoted: None }
    }

    pub fn statement(statement: &Sql, subject: String) -> Self {
        Self { query: sql!("EXPLAIN {statement}", statement), subject, if_false: String::new(), quoted: None }
    }

    pub fn setting(name: &str, value: &str) -> Self {
        let subject = format!("the setting {name} cannot be made");
        let set = sql!(
            "set_config({name}, {value}, true) IS NOT NULL",
            name = Sql::literal(name),
            value = Sql::literal(value)
        );
        Self::test(&set, subject.clone(), subject)
    }

    /// The table as a rule's statements name it. A leaf is read under the table's name, which leaves no schema
    /// to qualify a column with.
    pub fn source(table: &Table) -> Sql {
        let alias = (table.members.len() > 1).then(|| sql!(" AS {name}", name = Sql::ident(&table.name)));
        sql!("ONLY {table}{alias}", table = table.sql(), alias = alias.unwrap_or_default())
    }

    /// Returns the condition, ready to stand beside others. Text that parses both in parentheses
    /// and in brackets cannot close either, so it is one expression.
    pub fn condition(table: &Table, text: &str, trials: &mut Vec<Self>) -> Sql {
        Self::condition_on(&Self::source(table), text, trials)
    }

    /// As [`Self::condition`], for anything that can follow `FROM`.
    pub fn condition_on(table: &Sql, text: &str, trials: &mut Vec<Self>) -> Sql {
        let before = sql!("SELECT FROM {table} WHERE", table);
        Self::enclosed(&before, text, &Sql::default(), "`where` must be one boolean expression", trials)
    }

    /// As [`Self::condition`], for a value of any type. `from` may be empty.
    pub fn expression(from: &Sql, text: &str, subject: &str, trials: &mut Vec<Self>) -> Sql {
        Self::enclosed(&sql!("SELECT"), text, from, &format!("{subject} must be one expression"), trials)
    }

    fn enclosed(before: &Sql, text: &str, after: &Sql, subject: &str, trials: &mut Vec<Self>) -> Sql {
        let user = Sql::trusted(text);
        for (open, close) in [("(", ")"), ("ARRAY[", "] IS NULL")] {
            let before = sql!("EXPLAIN {before} {open}", before, open = Sql::from(open));
            trials.push(Self {
                query: sql!("{before}{user}\n{close} {after}", before, user, close = Sql::from(close), after),
                subject: subject.into(),
                if_false: String::new(),
                quoted: Some((before.as_str().chars().count(), text.chars().count())),
            });
        }
        // The line break ends a trailing comment.
        sql!("({user}\n)", user)
    }

    /// Syntax is checked before any lock is taken, so a locked table cannot hide a bad text.
    pub async fn complaint(&self, tx: &Tx) -> Result<Option<String>> {
        let outcome = match self.query.as_str().starts_with("EXPLAIN") {
            true => tx.attempt(tx.execute(&self.query, &[])).await?.map(|_| true),
            false => match tx.rehearse(read_only(tx, &self.query)).await {
                Err(error) if error.is(Fault::Unavailable) => return Err(error),
                outcome => outcome,
            },
        };
        Ok(match outcome {
            Ok(holds) => (!holds).then(|| self.if_false.clone()),
            Err(error) if error.is_rejection() || error.is(Fault::ReadOnly) => {
                let position = self.quoted.zip(error.position()).map(|((start, length), position)| {
                    format!(" (at character {})", (position as usize).saturating_sub(start).clamp(1, length + 1))
                });
                Some(format!("{}: {error}{}", self.subject, position.unwrap_or_default()))
            }
            Err(_) => None,
        })
    }
}

async fn read_only(tx: &Tx, test: &Sql) -> Result<bool> {
    tx.queue("SET LOCAL transaction_read_only = on");
    tx.value(test, &[]).await
}

pub async fn has_queries(tx: &Tx, rule: &Rule) -> Result<bool> {
    let values = rule.change.assignments.iter().map(|assignment| assignment.value.clone());
    let expressions = Sql::list(rule.filters.iter().cloned().chain(values));
    Ok(rule.may_raise() && catalog::sources(tx, expressions.as_str()).await? != Sources::OwnRow)
}

/// Asks the planner how the rows of a rule with no key are best found and tested.
pub async fn consult_planner(tx: &Tx, rule: &mut Rule) -> Result<()> {
    let condition = Sql::all(rule.as_of(Timestamp::now()).filters.iter().cloned().chain(rule.unreferenced.clone()));
    // Planning for all leaves of a wide table would take too many locks, so the largest stands for them.
    let table = match rule.table.leaves().max_by_key(|leaf| leaf.rows).filter(|_| rule.table.is_wide()) {
        Some(leaf) => sql!("ONLY {leaf} {name}", leaf = leaf.sql(), name = Sql::ident(&rule.table.name)),
        None => rule.table.sql(),
    };
    let planner = Planner { tx, table, condition };
    // A locked table leaves the cautious answers in place.
    let Ok((testing, plan)) = tx.attempt(planner.consult()).await? else { return Ok(()) };
    rule.indexed = !scans_sequentially(&plan, &rule.table);
    rule.joins = testing != Testing::Cheap;
    rule.has_fixed_cost = testing == Testing::FixedCost;
    if let Some(purge) = rule.purge().filter(|_| rule.has_fixed_cost) {
        rule.batch_size = purge.fixed_cost_batch_size;
    }
    Ok(())
}

/// What it takes to test a condition on rows that were found by address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Testing {
    Cheap,
    /// It is cheap only if the planner may join its subquery.
    Join,
    FixedCost,
}

struct Planner<'a> {
    tx: &'a Tx,
    table: Sql,
    condition: Sql,
}

impl Planner<'_> {
    /// Also returns the plan by which the rows would be found.
    async fn consult(&self) -> Result<(Testing, Value)> {
        let testing = self.testing().await?;
        // Forced on a costly subquery, an index would only be a slower way to read everything.
        if testing != Testing::FixedCost {
            self.tx.queue("SET LOCAL enable_seqscan = off");
        }
        Ok((testing, self.plan(self.condition.clone()).await?))
    }

    async fn testing(&self) -> Result<Testing> {
        // The planner takes a hidden array for ten rows.
        let (fenced, joined) = self.costs("ctid = ANY ((SELECT ARRAY['(0,1)'::tid])::tid[])").await?;
        let ten_rows = fenced.min(joined);
        if ten_rows > COSTLY_SUBQUERY {
            let (fenced, joined) = self.costs("ctid = '(0,1)'").await?;
            // A subquery that is run for each row would cost a tenth.
            if fenced.min(joined) > COSTLY_SUBQUERY.max(ten_rows / 4.0) {
                return Ok(Testing::FixedCost);
            }
        }
        Ok(if fenced > joined + COSTLY_SUBQUERY { Testing::Join } else { Testing::Cheap })
    }

    /// Of testing the rows `at` some addresses: with the condition hidden from the planner, and in its sight.
    async fn costs(&self, at: &'static str) -> Result<(f64, f64)> {
        let (at, condition) = (Sql::from(at), &self.condition);
        let cost = |plan: Value| plan["Total Cost"].as_f64().unwrap_or_default();
        let fenced = self.plan(sql!("{at} AND COALESCE({condition}, false)", at, condition)).await?;
        let joined = self.plan(sql!("{at} AND {condition}", at, condition)).await?;
        Ok((cost(fenced), cost(joined)))
    }

    async fn plan(&self, condition: Sql) -> Result<Value> {
        let statement =
            sql!("EXPLAIN (FORMAT JSON) SELECT ctid FROM {table} WHERE {condition}", table = self.table, condition);
        self.tx.value(statement, &[]).await.map(|plans: Value| plans[0]["Plan"].clone())
    }
}

fn scans_sequentially(plan: &Value, table: &Table) -> bool {
    let is_own = table.members.iter().any(|member| plan["Relation Name"] == member.name);
    (is_own && plan["Node Type"] == "Seq Scan")
        || plan["Plans"].as_array().into_iter().flatten().any(|child| scans_sequentially(child, table))
}
