//! Finds the legal holds that are in force, and checks that each rule can respect them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::cascade::Effect;
use super::change;
use super::finding::{Finding, Notes};
use super::homes::Schemas;
use super::protection::{Protection, Protections};
use super::rule::Rule;
use super::schemas::Schema;
use crate::config::Config;
use crate::error::Result;
use crate::pg::catalog::{Code, CodeStamp, ForeignKey, Kind, Sources, Table};
use crate::pg::trial::Trial;
use crate::pg::{Bounds, Databases, Sql, SqlContext, TableName, Tx, sql};

/// A hold as `install` stored it.
#[derive(Clone, Debug, Deserialize)]
pub struct StoredHold {
    pub id: i64,
    pub name: String,
    pub condition: String,
    /// The oids of the tables that it follows through renames.
    pub bound: Vec<i64>,
    /// The name that its table had, and the ones that those have now.
    pub tables: Vec<TableName>,
    /// The partitions and inheritance children that have left those.
    pub detached: Vec<TableName>,
    /// The name by which its condition knows its table.
    pub written_for: String,
    /// A column or an enum label that has taken the name of one that it reads, in words.
    pub replaced_name: Option<String>,
    /// The present names of the tables and views that its condition read under other names.
    pub renamed_sources: Vec<String>,
    /// It knows a table or a column that it reads by name alone.
    pub has_unbound_part: bool,
    /// Schema version 2 stored none.
    pub context: Option<SqlContext>,
}

const NO_CONTEXT: &str = "it was stored without its time zone and search path";

/// By database.
pub async fn plan(
    config: &Config,
    stored: &BTreeMap<String, Vec<StoredHold>>,
    schemas: &Schemas<'_>,
    connections: &Databases,
    findings: &mut Vec<Finding>,
) -> Result<BTreeMap<String, Protections>> {
    let mut all = BTreeMap::<String, Protections>::new();
    for (database, holds) in stored.iter().filter(|(_, holds)| !holds.is_empty()) {
        let Some(schema) = schemas.read.get(database) else { continue };
        // One snapshot, so that the stamp never vouches for code that was read before it changed.
        let tx = connections.get(database)?.begin_with(Bounds { one_snapshot: true, ..Bounds::USUAL }).await?;
        let here = all.entry(database.clone()).or_default();
        for hold in holds {
            here.installed.push(hold.id);
            let tables: Vec<_> = hold.tables.iter().filter_map(|name| schema.tables.get(name)).collect();
            let mut members = tables.iter().filter(|it| it.kind != Kind::View).flat_map(|it| &it.members);
            here.has_unbound_table |= hold.has_unbound_part || members.any(|it| !hold.bound.contains(&it.oid));
            let mut protections = on_own_tables(&tx, hold, &tables, schema).await?;
            protections.extend(on_possible_copies(&tx, hold, &tables, schema).await?);
            here.in_force.extend(protections.into_iter().map(Arc::new));
        }
        here.stamp_code(&tx).await?;
    }
    for hold in &config.holds {
        // It is about no one rule, so that a mistake in it stops them all.
        let mut notes = Notes { rule: None, place: Some(hold.place.to_string()), findings };
        for home in schemas.homes(&hold.table, &mut notes).unwrap_or_default() {
            let Some((_, table)) = home.found else { continue };
            let here = all.entry(home.database.to_owned()).or_default();
            let installed = here.in_force.iter().find(|it| {
                let is_in_zone = config.sql_timezone().is_none_or(|zone| it.context.is_in(zone));
                it.name == hold.name && it.table.oid == table.oid && it.text == hold.condition && is_in_zone
            });
            let protection = match installed {
                Some(installed) => Arc::clone(installed),
                None => {
                    let tx = connections.get(home.database)?.begin().await?;
                    let protection = evaluate(&tx, &hold.name, table, None, &hold.condition, None).await?;
                    Arc::new(Protection { named_zone: config.sql_timezone().map(str::to_owned), ..protection })
                }
            };
            let is_installed = protection.is_installed;
            match &protection.fault {
                // An error would stop the workers, and with them the rules on other tables.
                Some(fault) if is_installed => {
                    notes.warn(format!("{} holds all of {}: {fault}", hold.name, table.label()))
                }
                Some(fault) => drop(notes.error::<()>(fault)),
                None => {}
            }
            if !is_installed {
                here.in_force.push(protection);
                here.stamp_code(&connections.get(home.database)?.begin().await?).await?;
            }
        }
    }
    Ok(all)
}

/// An installed hold on each of its `tables`, and on what has been detached from them.
async fn on_own_tables(tx: &Tx, hold: &StoredHold, tables: &[&Arc<Table>], schema: &Schema) -> Result<Vec<Protection>> {
    let old_name = Some(hold.written_for.as_str());
    let detached = hold.detached.iter().filter_map(|name| schema.tables.get(name)).map(|table| (table, old_name));
    let mut protections = Vec::new();
    for (table, alias) in tables.iter().map(|&table| (table, None)).chain(detached) {
        let mut protection = evaluate(tx, &hold.name, table, alias, &hold.condition, hold.context.as_ref()).await?;
        if protection.fault.is_some() && alias.is_none() && table.name != hold.written_for {
            protection = evaluate(tx, &hold.name, table, old_name, &hold.condition, hold.context.as_ref()).await?;
        }
        if hold.context.is_none() {
            protection = protection.with_fault(NO_CONTEXT.into());
        }
        if !hold.renamed_sources.is_empty() {
            let text = format!("{} SELECT FROM {}", hold.condition, hold.renamed_sources.join(", "));
            let search_path = hold.context.as_ref().map_or(&[][..], |stored| &stored.search_path);
            protection.sources = guarded_sources(&Code::read(tx, &text, search_path).await?);
        }
        protections.push(Protection { is_installed: true, ..protection });
    }
    Ok(protections)
}

/// The other tables that may have its rows by now: any if its own is gone, and those below a view that has its name.
async fn on_possible_copies(
    tx: &Tx,
    hold: &StoredHold,
    tables: &[&Arc<Table>],
    schema: &Schema,
) -> Result<Vec<Protection>> {
    let (candidates, fault) = match tables.iter().find(|table| table.kind == Kind::View) {
        Some(view) => {
            let below = Code::read(tx, &format!("TABLE {}", view.sql()), &[]).await?.sources();
            (below, "its table's name has passed to a view that reads this one")
        }
        None if tables.is_empty() => (Sources::Unknown, "its own table is gone, and this may be a copy of it"),
        None => return Ok(Vec::new()),
    };
    let context = SqlContext::read(tx).await?;
    let is_own = |table: &Table| tables.iter().any(|own| own.has_member(table.oid));
    let copies = schema.tables.values().filter(|table| candidates.overlap(table) && !is_own(table));
    Ok(copies.map(|table| on_all_rows(hold, table, &context, fault)).collect())
}

fn on_all_rows(hold: &StoredHold, table: &Arc<Table>, context: &SqlContext, fault: &str) -> Protection {
    Protection {
        name: hold.name.clone(),
        table: Arc::clone(table),
        text: hold.condition.clone(),
        condition: sql!("true"),
        context: context.clone(),
        named_zone: None,
        sources: Sources::OwnRow,
        materialized_sources: Sources::OwnRow,
        timed_sources: Sources::OwnRow,
        reached: Vec::new(),
        fault: Some(fault.into()),
        is_installed: true,
    }
}

/// With an `alias`, the text knows the table by that name, as it does a partition by its parent's.
fn condition(table: &Table, alias: Option<&str>, text: &str, trials: &mut Vec<Trial>) -> Sql {
    let Some(alias) = alias.map(Sql::ident) else { return Trial::condition(table, text, trials) };
    let held = Trial::condition_on(&sql!("{table} AS {alias}", table = table.sql(), alias), text, trials);
    sql!("EXISTS (SELECT FROM (SELECT {own}.*) AS {alias} WHERE {held})", own = Sql::ident(&table.name), alias, held)
}

/// With no `stored` context, the hold gets the transaction's.
async fn evaluate(
    tx: &Tx,
    name: &str,
    table: &Arc<Table>,
    alias: Option<&str>,
    text: &str,
    stored: Option<&SqlContext>,
) -> Result<Protection> {
    let mut trials = Vec::new();
    let code = Code::read(tx, text, stored.map_or(&[], |stored| &stored.search_path)).await?;
    let mut hold = Protection {
        name: name.to_owned(),
        table: Arc::clone(table),
        text: text.to_owned(),
        condition: condition(table, alias, text, &mut trials),
        context: SqlContext::read(tx).await?,
        named_zone: None,
        sources: guarded_sources(&code),
        materialized_sources: code.materialized_sources(),
        timed_sources: code.timed_sources(),
        reached: code.names(),
        fault: None,
        is_installed: false,
    };
    if let Some(stored) = stored {
        if let Some(fault) = stored.fault(tx, text).await? {
            return Ok(hold.with_fault(fault));
        }
        hold.context = stored.clone();
    } else {
        hold.context = SqlContext::read_for(tx, table, text).await?;
    }
    if let Some(fault) = objection_to(&code, table) {
        return Ok(hold.with_fault(fault));
    }
    let mut findings = Vec::new();
    change::check_access(table, &["SELECT"], false, &mut Notes { rule: None, place: None, findings: &mut findings });
    if let Some(finding) = findings.first() {
        return Ok(hold.with_fault(finding.to_string()));
    }
    // One that is installed keeps the meaning that it has had.
    trials.extend(Trial::of_styles(table, text).into_iter().filter(|_| stored.is_none()));
    for trial in &trials {
        if let Some(fault) = hold.context.apply(tx, trial.complaint(tx)).await? {
            return Ok(hold.with_fault(fault));
        }
    }
    Ok(hold)
}

/// The tables whose changes may lift a hold with this code.
fn guarded_sources(code: &Code) -> Sources {
    // Any trigger may write to the catalog.
    if code.reads_catalog() { Sources::Unknown } else { code.sources() }
}

/// Why this code cannot be trusted to keep rows protected.
fn objection_to(code: &Code, table: &Table) -> Option<String> {
    const REMEDY: &str = "write the value itself, or keep it in a table";
    if let Some(word) = code.session_words().next() {
        return Some(format!("a hold that uses {word} would protect other rows for each role; {REMEDY}"));
    }
    if code.reads_sequence() {
        return Some(format!("a hold may not read a sequence, whose changes no rollback takes back; {REMEDY}"));
    }
    if let Some(name) = code.unlogged_table(table) {
        return Some(format!("a crash would empty the unlogged table {name}, and so lift the hold; make it LOGGED"));
    }
    code.hidden_failure()
}

impl Protections {
    async fn stamp_code(&mut self, tx: &Tx) -> Result<()> {
        self.code = CodeStamp::read(tx, self.in_force.iter().flat_map(|hold| hold.reached.clone()).collect()).await?;
        Ok(())
    }
}

impl Protection {
    fn with_fault(self, fault: String) -> Self {
        Self { condition: sql!("true"), fault: Some(fault), ..self }
    }
}

impl Rule {
    /// Whether a row of its cascade may come to meet a hold, as the rows below it go.
    pub fn may_bring_under_hold(&self) -> bool {
        let levels = self.cascade.iter().flat_map(|cascade| &cascade.levels);
        let mut holds = levels.filter(|level| !level.edges.is_empty()).flat_map(|level| self.holds.on(&level.table));
        holds.any(|hold| self.sets_off_code() || self.changed_tables().any(|table| hold.reads(table)))
    }
}

/// Gives the rule the holds that are on the tables that it changes, or may read them. Comes once it has its cascade.
pub fn apply(rule: &mut Rule, all: &Protections, keys: &[ForeignKey], notes: &mut Notes<'_>) -> Option<()> {
    let unseen = unseen_keys(rule, keys);
    let writes_elsewhere = rule.archives().next().is_some() || !unseen.is_empty();
    let concerns = |hold: &&Arc<Protection>| {
        // A trigger may write to any table.
        rule.sets_off_code()
            || rule.changed_tables().any(|table| hold.table.shares_rows_with(table) || hold.reads(table))
            || (writes_elsewhere && hold.sources != Sources::OwnRow)
    };
    let in_force = all.in_force.iter().filter(concerns).cloned().collect();
    for key in unseen {
        let Some(hold) =
            all.in_force.iter().find(|hold| key.child_leaves.iter().any(|&leaf| hold.table.has_member(leaf)))
        else {
            continue;
        };
        let fix = rule.blind_cascade.as_deref().unwrap_or("leave the columns that it refers to alone");
        return notes.error(format!("{}, and the real key {} could change them unseen; {fix}", hold.cause(), key.name));
    }
    rule.holds =
        Protections { in_force, installed: all.installed.clone(), code: all.code.clone(), ..Protections::default() };
    Some(())
}

/// The keys by which PostgreSQL would change rows that the rule does not list: `ON UPDATE` actions, and all of a
/// cascade that pgsweep cannot follow.
fn unseen_keys<'a>(rule: &Rule, keys: &'a [ForeignKey]) -> Vec<&'a ForeignKey> {
    /// A relation, and the columns that are set in it. None means that rows are deleted.
    type Changed = (i64, Vec<String>);
    let changes = |table: &Table, columns: Vec<String>| -> Vec<Changed> {
        table.members.iter().map(|member| (member.oid, columns.clone())).collect()
    };
    let mut unvisited = Vec::new();
    if !rule.change.deletes() || rule.blind_cascade.is_some() {
        unvisited = changes(&rule.table, rule.change.assignments.iter().map(|set| set.column.clone()).collect());
    }
    for (cascade, edge) in rule.cascade.iter().flat_map(|cascade| cascade.edges.iter().map(move |edge| (cascade, edge)))
    {
        if let Effect::Set(assignments) = &edge.effect {
            unvisited.extend(changes(
                &cascade.levels[edge.child].table,
                assignments.iter().map(|set| set.column.clone()).collect(),
            ));
        }
    }
    let (mut idle, mut unseen): (Vec<&ForeignKey>, _) = (keys.iter().collect(), Vec::new());
    while let Some((relation, columns)) = unvisited.pop() {
        let acts = |key: &ForeignKey| match columns.is_empty() {
            true => !key.on_delete.blocks(),
            false => !key.on_update.blocks() && key.references.iter().any(|name| columns.contains(name)),
        };
        for key in idle.extract_if(.., |key| key.parent_leaves.contains(&relation) && acts(key)) {
            let deleted = (columns.is_empty() && key.owns_rows()).then(Vec::new);
            for columns in deleted.into_iter().chain([key.columns.clone()]) {
                unvisited.extend(key.child_leaves.iter().map(|&leaf| (leaf, columns.clone())));
            }
            unseen.push(key);
        }
    }
    unseen
}
