//! Asks the server about a user's text, before there is a rule. Nothing here changes a row.

use serde_json::Value;
use tokio_postgres::types::FromSqlOwned;

use super::catalog::{self, Column, Table};
use super::{Sql, Tx, settings, sql, whole_row};
use crate::error::{Fault, Result};

const SAMPLED_PAGES: f64 = 100.0;
const SIGN_IN_DOUBT: &str = "pgsweep does not read intervals by this session's `IntervalStyle`, sql_standard; \
    give each field of a negative interval its own sign, as in '-1 -2:03:04'";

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

    /// For one that runs inside `WITH`, where most rewrite rules are refused.
    pub fn substatement(statement: &Sql, subject: String) -> Self {
        Self::statement(&sql!("WITH part AS ({statement}) SELECT", statement), subject)
    }

    pub fn update(table: &Table, column: &Column, value: &Sql, subject: String) -> Self {
        let (source, name) = (Self::source(table), column.sql());
        Self::statement(&sql!("UPDATE {source} SET {name} = {value}", source, name, value), subject)
    }

    pub fn sort(table: &Table, order: &Sql, subject: String) -> Self {
        Self::statement(&sql!("SELECT FROM {source} ORDER BY {order}", source = Self::source(table), order), subject)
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
        whole_row::as_in_table(table, Self::condition_on(&Self::source(table), text, trials))
    }

    /// As [`Self::condition`], for anything that can follow `FROM`.
    pub fn condition_on(table: &Sql, text: &str, trials: &mut Vec<Self>) -> Sql {
        let before = sql!("SELECT FROM {table} WHERE", table);
        Self::enclosed(
            &before,
            text,
            &Sql::default(),
            "`where` must be one boolean expression that this role can run",
            trials,
        )
    }

    /// As [`Self::condition`], for a value of any type.
    pub fn value_of_row(table: &Table, text: &str, subject: &str, trials: &mut Vec<Self>) -> Sql {
        let from = sql!("FROM {source}", source = Self::source(table));
        whole_row::as_in_table(table, Self::expression(&from, text, subject, trials))
    }

    /// The same, from anything. `from` may be empty.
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
        if text.split('\'').skip(1).step_by(2).any(has_sign_in_doubt) {
            let is_read_alike = sql!("reset_val <> 'sql_standard' FROM pg_settings WHERE name = 'IntervalStyle'");
            trials.push(Self::test(&is_read_alike, subject.into(), SIGN_IN_DOUBT.into()));
        }
        // The line break ends a trailing comment.
        sql!("({user}\n)", user)
    }

    /// For settings that pgsweep has to pin, where `text` may depend on them.
    pub fn of_styles(table: &Table, text: &str) -> Vec<Self> {
        let text = text.to_lowercase();
        let makes_text = ["::text", "::varchar", "as text", "as varchar", "||", "concat", "format("];
        let spells = |is_of_kind: fn(&&Column) -> bool| {
            let mut columns = table.columns.iter().filter(is_of_kind);
            makes_text.iter().any(|word| text.contains(word))
                && columns.any(|it| text.contains(&it.name.to_lowercase()))
        };
        let has_null_element = text.split('\'').skip(1).step_by(2).any(|it| it.contains('{') && it.contains("null"));
        let styles = [
            (spells(|it| it.category == 'D'), "DateStyle", "turn a time into text with to_char"),
            (spells(|it| it.category == 'T'), "IntervalStyle", "turn an interval into text with to_char"),
            (spells(|it| it.type_name.starts_with("float")), "extra_float_digits", "round a float as numeric"),
            (has_null_element, "array_nulls", "write the array as ARRAY[...]"),
        ];
        let trial = |(_, name, fix): (bool, &str, &str)| {
            let pinned = settings::pinned(name);
            let is_alike = sql!(
                // Each positive number of digits means the same.
                "split_part(reset_val, ',', 1) = {pinned} OR reset_val ~ '^[1-9]' FROM pg_settings WHERE name = {name}",
                pinned = Sql::literal(pinned),
                name = Sql::literal(name)
            );
            let failure = format!("pgsweep runs SQL with `{name} = {pinned}`, and this session has another; {fix}");
            Self::test(&is_alike, failure.clone(), failure)
        };
        styles.into_iter().filter(|(applies, ..)| *applies).map(trial).collect()
    }

    /// The user's text that it quotes.
    pub fn users_text(&self) -> Option<String> {
        self.quoted.map(|(start, length)| self.query.as_str().chars().skip(start).take(length).collect())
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

/// As in `-1 2:03:04`, where only `IntervalStyle = sql_standard` gives the first sign to the other fields.
fn has_sign_in_doubt(literal: &str) -> bool {
    let Some(rest) = literal.trim_start().strip_prefix('-') else { return false };
    let has_sign = |field: &str| field.starts_with(['+', '-']);
    let is_number = |field: &&str| field.starts_with(|first: char| first.is_ascii_digit());
    rest.split_whitespace().filter(is_number).count() > 1 && !rest.split_whitespace().any(has_sign)
}

async fn read_only(tx: &Tx, test: &Sql) -> Result<bool> {
    tx.queue("SET LOCAL transaction_read_only = on");
    tx.value(test, &[]).await
}

/// Whether `test` is known to be false of a row that has the column's default.
pub async fn default_fails(tx: &Tx, column: &Column, test: &Sql) -> Result<bool> {
    let (value, full, name) = (column.default_value(), column.full_type(), column.sql());
    let query = sql!("SELECT {test} FROM (SELECT ({value})::{full} AS {name}) fresh", test, value, full, name);
    Ok(matches!(tx.attempt(tx.rehearse(read_only(tx, &query))).await?, Ok(false)))
}

/// Whether the database's encoding can hold the text.
pub async fn can_hold(tx: &Tx, text: &str) -> Result<bool> {
    Ok(text.is_ascii() || tx.attempt(tx.execute("SELECT $1", &[&text])).await?.is_ok())
}

pub async fn plan_of_search(tx: &Tx, table: &Sql, condition: &Sql) -> Result<Value> {
    let search = sql!("SELECT ctid FROM {table} WHERE {condition}", table, condition);
    tx.value(search.explained("FORMAT JSON"), &[]).await.map(|plans: Value| plans[0]["Plan"].clone())
}

/// Over a row that has only these `columns`. A volatile value shows as a scan of `pgsweep_value`.
pub async fn plan_of_value(tx: &Tx, table: &Table, columns: Vec<&Column>, value: &Sql) -> Result<serde_json::Value> {
    let blank = |column: &Column| sql!("NULL::{full} AS {name}", full = column.full_type(), name = column.sql());
    // The planner merges a WITH query into its reader, unless it is volatile.
    let statement = sql!(
        "EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) WITH pgsweep_value AS (SELECT {value} FROM (SELECT {others} OFFSET 0) {name}) \
         SELECT * FROM pgsweep_value",
        value,
        others = Sql::list(columns.into_iter().map(blank)),
        name = Sql::ident(&table.name)
    );
    tx.value(statement, &[]).await.map(|plans: serde_json::Value| plans[0]["Plan"].clone())
}

/// The top of a plan and every node below it.
pub fn nodes(plan: &Value) -> Vec<&Value> {
    [plan].into_iter().chain(plan["Plans"].as_array().into_iter().flatten().flat_map(nodes)).collect()
}

/// An expression that raises `failure` in place of NULL, by a cast that cannot succeed.
pub fn value_or_failure(value: &Sql, failure: &str) -> Sql {
    sql!(
        "(SELECT CASE WHEN pgsweep_value IS NOT NULL THEN pgsweep_value WHEN concat({failure}, pgsweep_value)::bool THEN NULL END \
         FROM (SELECT {value} AS pgsweep_value OFFSET 0) pgsweep_computed)",
        failure = Sql::literal(failure),
        value
    )
}

/// The value in the column's type. NULL if that makes another number or time of it, which other rows would match.
pub fn unless_rounded(column: &Column, value: &Sql) -> Sql {
    let base = column.base_type();
    let (exact, finer_types) = match column.type_name.as_str() {
        "int2" | "int4" | "int8" => ("numeric", "'numeric', 'float4', 'float8'"),
        "date" => ("timestamp", "'timestamp', 'timestamptz'"),
        _ => return sql!("{value}::{base}", value, base),
    };
    sql!(
        "(SELECT pgsweep_given::{base} FROM (SELECT {value} AS pgsweep_given OFFSET 0) pgsweep_unrounded \
         WHERE CASE WHEN pg_typeof(pgsweep_given) = ANY (ARRAY[{finer_types}]::regtype[]) \
         THEN pgsweep_given::text::{exact} = pgsweep_given::{base} ELSE true END)",
        base,
        value,
        finer_types = Sql::from(finer_types),
        exact = Sql::from(exact)
    )
}

/// Sorted values from the largest leaf. Its first rows are among them, since the sampled pages may all be empty.
pub async fn sample<T: FromSqlOwned>(tx: &Tx, table: &Table, value: Sql) -> Result<Vec<T>> {
    let leaves = catalog::leaves(tx, table).await?;
    let Some(leaf) = leaves.iter().max_by_key(|leaf| leaf.pages) else { return Ok(Vec::new()) };
    let percent = (100.0 * SAMPLED_PAGES / leaf.pages.max(1) as f64).min(100.0);
    let statement = sql!(
        "SELECT value FROM (SELECT {value} FROM ONLY {leaf} TABLESAMPLE SYSTEM ($1) \
         UNION ALL (SELECT {value} FROM ONLY {leaf} LIMIT 100)) sample (value) WHERE value IS NOT NULL ORDER BY 1",
        value,
        leaf = leaf.sql()
    );
    tx.column(statement, &[&percent]).await
}
