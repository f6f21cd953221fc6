//! What only the server can say of a rule: whether it is sound, and how its rows are best found.

use jiff::Timestamp;
use serde_json::Value;

use super::finding::Notes;
use super::rule::Rule;
use crate::error::{Fault, Result};
use crate::pg::catalog::{Code, Table, stamps_of_plain_tables};
use crate::pg::trial::Trial;
use crate::pg::{Sql, Tx, sql, trial};

/// Planner cost at which building a subquery's hash for each batch outweighs probing per row.
const COSTLY_SUBQUERY: f64 = 3000.0;

/// A rule that only the server can still fault.
pub struct Draft {
    pub rule: Rule,
    pub trials: Vec<Trial>,
}

/// Finds what the rule's condition and its computed values may read.
pub async fn find_sources(tx: &Tx, rule: &mut Rule, notes: &mut Notes<'_>) -> Result<Option<()>> {
    if let Some(archive) = &mut rule.change.archive {
        archive.runs_code |= Code::read(tx, archive.defaults.as_str(), &[]).await?.may_write();
    }
    if !rule.may_raise() {
        return Ok(Some(()));
    }
    let values = rule.change.assignments.iter().map(|assignment| assignment.value.clone());
    let expressions = Sql::list(rule.filters.iter().cloned().chain(values));
    let code = Code::read(tx, expressions.as_str(), &[]).await?;
    if let Some(fault) = code.hidden_failure() {
        return Ok(notes.error(fault));
    }
    if let Some(name) = code.unlogged_table(&rule.table).filter(|_| !rule.is_adhoc()) {
        notes.warn(format!("it reads the unlogged table {name}, which is empty after a crash or a failover"));
    }
    (rule.sources, rule.may_write) = (code.sources(), code.may_write());
    if code.is_random() {
        rule.is_random = Code::read(tx, rule.live_condition().unwrap_or_default(), &[]).await?.is_random();
    }
    if let Some(relations) = code.only_relations().filter(|_| rule.has_queries()) {
        let stamps = stamps_of_plain_tables(tx, &relations).await?;
        // They stand in for this test from now on, so they must not be newer than it.
        rule.source_stamps = match rule.verify_names(tx).await {
            Err(error) if error.is(Fault::Outdated) => None,
            verified => verified.map(|()| stamps)?,
        };
    }
    Ok(Some(()))
}

/// A request is exempt, since it stores its role and waits for a process that has it.
pub async fn require_same_for_each_role(tx: &Tx, rule: &Rule, notes: &mut Notes<'_>) -> Result<Option<()>> {
    if rule.is_adhoc() || rule.context.is_none() {
        return Ok(Some(()));
    }
    let condition = Code::read(tx, Sql::list(rule.filters.iter().cloned()).as_str(), &[]).await?;
    let Some(word) = condition.role_word() else { return Ok(Some(())) };
    Ok(notes.error(format!(
        "a condition that uses {word} would take other rows for each role; \
         write the value itself, keep it in a table, or read pg_catalog"
    )))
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
        let fenced = self.plan(sql!("{at} AND {condition}", at, condition = condition.fenced())).await?;
        let joined = self.plan(sql!("{at} AND {condition}", at, condition)).await?;
        Ok((cost(fenced), cost(joined)))
    }

    async fn plan(&self, condition: Sql) -> Result<Value> {
        trial::plan_of_search(self.tx, &self.table, &condition).await
    }
}

fn scans_sequentially(plan: &Value, table: &Table) -> bool {
    let is_own = |node: &Value| table.members.iter().any(|member| node["Relation Name"] == member.name);
    trial::nodes(plan).into_iter().any(|node| is_own(node) && node["Node Type"] == "Seq Scan")
}
