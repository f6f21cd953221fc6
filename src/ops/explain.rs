//! `explain`: the statements that the engine would run for a rule, with their plans.

mod planner;
mod report;
mod sample;

use std::collections::BTreeSet;
use std::time::Duration;

use planner::{Question, is_large};
pub use report::{Explained, ExplainedRule, Statement};
use sample::Sample;

use super::control::select_among;
use crate::config::units::thousands;
use crate::engine::scan::access::{self, Search};
use crate::engine::{Engine, Stage, keys, scan};
use crate::error::Result;
use crate::pg::catalog::Portion;
use crate::pg::{Bounds, Database, Tx, catalog, stats, with_keys};
use crate::plan::{Finding, Parent, Ranking, Rule};
use crate::sql::keep::{Chunk, Label};
use crate::sql::{change, crawl, probe};
use crate::store::jobs;

/// A request to explain.
#[derive(Clone, Debug, Default)]
pub struct Explain {
    rule: Option<String>,
    analyze: bool,
}

impl Explain {
    /// Only the rules that this name selects, instead of all.
    #[must_use]
    pub fn rule(self, name: impl Into<String>) -> Self {
        Self { rule: Some(name.into()), ..self }
    }

    /// Run each statement once, on a small sample of live rows, and roll it back.
    #[must_use]
    pub fn analyze(self, analyze: bool) -> Self {
        Self { analyze, ..self }
    }
}

pub async fn explain(engine: &Engine, request: &Explain) -> Result<Explained> {
    let (links, purges) = (engine.config.links.iter(), engine.config.purges.iter());
    let names: BTreeSet<&str> = links.map(|link| &*link.name).chain(purges.map(|purge| &*purge.name)).collect();
    let selected = select_among(&names, request.rule.as_deref())?;
    let survey = engine.survey_current().await?;
    survey.require_reachable()?;
    let is_selected = |finding: &&Finding| finding.rule.as_ref().is_some_and(|name| selected.contains(name));
    Finding::require_no_errors(survey.plan.findings.iter().filter(is_selected))?;
    let mut rules = Vec::new();
    for rule in survey.plan.rules.iter().filter(|rule| selected.contains(&rule.name)) {
        let explained = explain_rule(engine, rule, survey.is_installed(rule), request.analyze).await;
        rules.push(explained.map_err(|error| error.context(&rule.name))?);
    }
    Ok(Explained { rules })
}

async fn explain_rule(engine: &Engine, rule: &Rule, installed: bool, analyze: bool) -> Result<ExplainedRule> {
    let database = &engine.database_of(rule)?;
    let tx = begin(database, false).await?;
    let ranked = &*rule.as_of(stats::now(&tx).await?);
    // A batch ranks its rows first, and then changes them by the rest of the rule.
    let rule = &ranked.without_ranking();
    let leaves = catalog::leaves(&tx, &rule.table).await?;
    let sample = Sample::take(&tx, rule, &leaves).await?;
    tx.rollback();

    let (name, table) = (rule.name.clone(), rule.table.label());
    let mut report = ExplainedRule { name, database: rule.database.clone(), table, ..ExplainedRule::default() };
    let Some(sample) = sample else {
        report.notes.push(format!("{} has no partitions yet, so there is nothing to plan", report.table));
        return Ok(report);
    };
    report.notes = notes(ranked, &sample, installed);
    let pages: i64 = leaves.iter().map(|leaf| leaf.pages).sum();
    if !rule.indexed && ranked.ranking.is_none() && is_large(pages, rule.table.leaves().map(|leaf| leaf.rows).sum()) {
        report.warnings.push(format!(
            "no index finds this rule's rows, so each crawl amounts to a sequential scan on {} ({} pages)",
            report.table,
            thousands(pages)
        ));
    }

    let subject = Subject { database, rule, sample, installed, analyze };
    report.statements = match &ranked.ranking {
        Some(ranking) => vec![subject.rank(ranked, ranking).await?],
        None => subject.crawls(pages).await?,
    };
    for parent in rule.parents() {
        report.statements.push(subject.probe(engine.databases.get(&parent.database)?, parent).await?);
    }
    report.statements.push(subject.change().await?);
    Ok(report)
}

fn notes(rule: &Rule, sample: &Sample, installed: bool) -> Vec<String> {
    let mut notes = vec![match sample.addresses.len() as i64 {
        0 => "no matching rows were found for a sample, so the plans are for an empty batch".to_owned(),
        rows => format!(
            "the plans are for a sample of {} rows; a batch takes up to {}",
            thousands(rows),
            thousands(rule.batch_size)
        ),
    }];
    if !installed {
        notes.push("the rule is not installed, so the crawls' plans leave out the INSERT into pgsweep.batches".into());
    }
    if rule.ranking.is_some() {
        notes.push(
            "a batch first ranks its rows among the newest of their groups, which the crawl has staged with them"
                .into(),
        );
    }
    if rule.has_fixed_cost {
        notes.push("the condition is costly even for one row, so a batch tests it once, before it changes any".into());
    }
    if rule.purge().is_some_and(|purge| purge.config.drop_partitions) {
        notes.push("these statements take the rows that `drop_partitions` leaves".into());
    }
    notes
}

/// The time bound is short because an analyzed batch holds locks on live rows.
async fn begin(database: &Database, one_snapshot: bool) -> Result<Tx> {
    database.begin_with(Bounds { statement: Duration::from_secs(3), one_snapshot, ..Bounds::USUAL }).await
}

struct Subject<'a> {
    database: &'a Database,
    rule: &'a Rule,
    sample: Sample,
    installed: bool,
    analyze: bool,
}

impl Subject<'_> {
    async fn crawls(&self, pages: i64) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        for search in access::searches(self.rule, pages, &self.sample.leaf, &self.sample.pages) {
            statements.push(self.crawl(search).await?);
        }
        Ok(statements)
    }

    async fn rank(&self, rule: &Rule, ranking: &Ranking) -> Result<Statement> {
        let tx = begin(self.database, false).await?;
        let shown = scan::groups::first_statement(&tx, rule, ranking).await?;
        let purpose = "rank a share of the groups";
        let question = Question { stage: Stage::Crawl, purpose, planned: shown.clone(), shown, parameters: Vec::new() };
        question.ask(tx, &[], self.analyze).await
    }

    async fn crawl(&self, Search { purpose, found, prefers_index }: Search) -> Result<Statement> {
        let (tx, rule) = (begin(self.database, false).await?, self.rule);
        let job: i64 = match self.installed && self.analyze {
            // Staged batches must belong to a job. This one is never committed.
            true => {
                let new = jobs::New { run: "explain", ..jobs::New::default() };
                jobs::create(&tx, [rule], &new).await?.pop().unwrap_or_default()
            }
            false => 0,
        };
        if prefers_index {
            tx.run(scan::PREFER_INDEX).await?;
        }
        let (shown, keys) = (crawl::stage(rule, &found), self.sample.keys.literals());
        let planned = if self.installed { shown.clone() } else { found };
        let parameters = self.parameters(Some("the job's id"));
        let question = Question { stage: Stage::Crawl, purpose, shown, planned, parameters };
        question.ask(tx, &with_keys(&[&job], &keys), self.analyze).await
    }

    async fn probe(&self, database: &Database, parent: &Parent) -> Result<Statement> {
        let tx = begin(database, false).await?;
        let keys = keys::fitting(&tx, &parent.key, &self.sample.keys).await?.keys.literals();
        let (purpose, shown) = (
            "spare the children of parents that exist again",
            probe::count_present(parent).unwrap_or_else(|| probe::present(parent, &Portion::Whole)),
        );
        let parameters = self.parameters(None);
        let question = Question { stage: Stage::Delete, purpose, planned: shown.clone(), shown, parameters };
        question.ask(tx, &with_keys(&[], &keys), self.analyze).await
    }

    async fn change(&self) -> Result<Statement> {
        let tx = begin(self.database, true).await?;
        tx.queue("SET CONSTRAINTS ALL IMMEDIATE");
        for (name, value) in &self.rule.options.settings {
            tx.set(name, value).await?;
        }
        let purpose = if self.rule.change.deletes() { "delete one batch" } else { "update one batch" };
        let window = self.rule.safeguards.undo.value().filter(|_| self.installed);
        let label = window.map(|window| Label { run: String::new(), window, parents_went: None });
        let chunk = label.as_ref().map(|label| Chunk::of_own_rows(self.rule, self.sample.leaf.oid, label));
        let (shown, keys) =
            (change::at_addresses(self.rule, &self.sample.leaf, chunk.as_ref()), self.sample.keys.literals());
        let parameters = self.parameters(Some("the rows' addresses"));
        let question = Question { stage: Stage::Delete, purpose, planned: shown.clone(), shown, parameters };
        question.ask(tx, &with_keys(&[&self.sample.addresses], &keys), self.analyze).await
    }

    fn parameters(&self, first: Option<&str>) -> Vec<String> {
        let keys = self.rule.key.iter().map(|column| format!("deleted keys, for {}", column.name));
        first.map(str::to_owned).into_iter().chain(keys).collect()
    }
}
