//! The rules that `install` registered.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::jobs;
use crate::config::{NamedKeys, Safeguards, ShownKey};
use crate::error::Result;
use crate::pg::catalog::Table;
use crate::pg::{Bindings, Sql, SqlContext, Tx, sql};
use crate::plan::Rule;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Registered {
    pub name: String,
    pub kind: String,
    pub fingerprint: String,
    /// Set where the parent is.
    pub source: Option<String>,
    pub shards: Vec<String>,
    /// Set where the rule's own table is.
    pub target: Option<i64>,
    pub target_name: Option<String>,
    pub columns: Vec<String>,
    pub adhoc: bool,
    /// The stages that are paused.
    pub paused: Vec<String>,
    /// In words.
    pub definition: String,
    pub safeguards: Safeguards,
    pub context: Option<SqlContext>,
    pub named_keys: NamedKeys,
    pub bindings: Bindings,
}

impl Registered {
    /// Not if it was registered for a table, or froze its rows by columns, whose names have since passed to others.
    pub fn is_on_table_of(&self, rule: &Rule) -> bool {
        let has_same_key = self.columns.iter().eq(rule.key.iter().map(|column| &column.name));
        // A purge of the config is about whichever table has the name. A request is about the one that it was shown.
        let is_as_shown = !rule.is_adhoc() || (self.target == Some(rule.table.oid) && has_same_key);
        self.target_name.as_deref() == Some(rule.table.sql().as_str()) && is_as_shown
    }
}

/// The rules' names and fingerprints, as statements take them.
pub fn identify(rules: &[Arc<Rule>]) -> (Vec<&str>, Vec<&str>) {
    rules.iter().map(|rule| (rule.name.as_str(), rule.fingerprint.as_str())).unzip()
}

/// Tells jobs that real keys hold back that it may be worth trying again.
pub async fn note_change(tx: &Tx, rule: &Rule) -> Result<()> {
    tx.execute("UPDATE pgsweep.rules SET changed_at = now() WHERE name = $1", &[&rule.name]).await.map(drop)
}

/// As documents, since `install` has to read any version of the table to say what it would change.
pub async fn all(tx: &Tx) -> Result<Vec<Registered>> {
    let statement = "SELECT jsonb_strip_nulls(to_jsonb(r) || jsonb_build_object('target', target::oid::int8)) \
         FROM pgsweep.rules r ORDER BY name";
    tx.documents(statement, &[]).await
}

/// By rule: the keys that its `all` stands for.
pub async fn all_keys(tx: &Tx) -> Result<BTreeMap<String, Vec<ShownKey>>> {
    let statement = "SELECT jsonb_build_array(name, ARRAY( \
           SELECT (all_keys -> (position::int - 1)) || jsonb_build_object('table', child::oid::int8) \
           FROM unnest(all_tables) WITH ORDINALITY children (child, position))) \
         FROM pgsweep.rules WHERE all_keys IS NOT NULL";
    Ok(tx.documents::<(String, Vec<ShownKey>)>(statement, &[]).await?.into_iter().collect())
}

/// The values of `all_tables` and `all_keys`.
fn all_key_values(rule: &Rule) -> Sql {
    let (mut tables, mut keys) = (Vec::new(), Vec::new());
    for (table, key) in rule.cascade.iter().flat_map(|cascade| cascade.followed_keys()) {
        tables.push(table.sql().as_str().to_owned());
        keys.push(key);
    }
    let keys = Sql::literal(&serde_json::json!(keys).to_string());
    sql!("{tables}::regclass[], {keys}", tables = Sql::text_array(&tables), keys)
}

/// `holds_target` says whether the rule's own table is in this database.
pub fn register(rule: &Rule, holds_target: bool, source: Option<&str>) -> Sql {
    let target = rule.table.sql();
    let target = Sql::optional(holds_target.then_some(target.as_str()));
    let context = rule.context.as_ref().or(rule.trigger_context.as_ref()).filter(|_| holds_target);
    sql!(
        "{stale}\nINSERT INTO pgsweep.rules AS r (name, kind, fingerprint, source, shards, target, target_name, columns, adhoc,\n    \
         definition, safeguards, all_tables, all_keys, context, named_keys, bindings, paused)\n  \
         VALUES ({name}, {kind}, {fingerprint}, {source}, {shards}, {target}, {target}, {columns}, {adhoc},\n    \
         {definition}, {safeguards}, {all}, {context}, {named_keys}, {bindings},\n    \
         coalesce((SELECT paused FROM pgsweep.controls), '{{}}'))\n  \
         ON CONFLICT (name) DO UPDATE SET (kind, fingerprint, source, shards, target, target_name, columns, definition, safeguards,\n    \
         all_tables, all_keys, context, named_keys, bindings) =\n    \
         (excluded.kind, excluded.fingerprint, excluded.source, excluded.shards, excluded.target, excluded.target_name,\n    \
         excluded.columns, excluded.definition, excluded.safeguards, excluded.all_tables, excluded.all_keys,\n    \
         excluded.context, excluded.named_keys, excluded.bindings),\n    \
         applied_until = CASE r.fingerprint WHEN excluded.fingerprint THEN r.applied_until END;",
        stale = if holds_target { end_stale_work(rule) } else { Sql::default() },
        all = if holds_target && rule.follows_all() { all_key_values(rule) } else { sql!("NULL, NULL") },
        context = Sql::optional(context.map(|context| serde_json::json!(context).to_string()).as_deref()),
        named_keys = Sql::literal(&serde_json::json!(rule.named_keys).to_string()),
        bindings = Sql::literal(&serde_json::json!(rule.bindings).to_string()),
        adhoc = Sql::from(if rule.is_adhoc() { "true" } else { "false" }),
        definition = Sql::literal(&rule.definition),
        safeguards = Sql::literal(&serde_json::json!(rule.safeguards).to_string()),
        name = Sql::literal(&rule.name),
        kind = Sql::literal(rule.kind_name()),
        fingerprint = Sql::literal(&rule.fingerprint),
        source = Sql::optional(source),
        shards = Sql::text_array(&rule.shards),
        target,
        columns = Sql::text_array(rule.key.iter().map(|column| &column.name))
    )
}

/// Comes first, so that the history gets the definition under which the work was done.
fn end_stale_work(rule: &Rule) -> Sql {
    let name = Sql::literal(&rule.name);
    let recount = match rule.guard() {
        Some(_) => jobs::outdate(sql!(
            "rule = {name} AND NOT approved AND state <> 'settling'\n  \
             AND fingerprint = {fingerprint} AND (SELECT safeguards -> 'guard' FROM pgsweep.rules WHERE name = {name}) \
             IS DISTINCT FROM {guard}",
            name,
            fingerprint = Sql::literal(&rule.fingerprint),
            guard = Sql::literal(&serde_json::json!(rule.safeguards.guard).to_string())
        )),
        None => Sql::default(),
    };
    if rule.link().is_some() {
        return recount;
    }
    let stale = sql!(
        "FROM pgsweep.jobs j JOIN pgsweep.rules r ON r.name = j.rule WHERE r.name = {name} AND r.fingerprint <> {fingerprint}",
        name,
        fingerprint = Sql::literal(&rule.fingerprint)
    );
    // A run that never got past its guard gives its slot back.
    sql!(
        "UPDATE pgsweep.rules SET slot = NULL, followed = '{{}}' WHERE name IN (SELECT rule {stale} AND hold = 'guard');\n\
         IF EXISTS (SELECT {stale}) THEN\n{end};\nEND IF;\n{recount}",
        stale,
        end = jobs::end_statement(sql!("ARRAY(SELECT id {stale})", stale), "superseded"),
        recount
    )
}

/// Its jobs follow it.
pub fn rename(from: &str, to: &str) -> Sql {
    sql!(
        "UPDATE pgsweep.rules SET name = {to} WHERE name = {from};\nUPDATE pgsweep.allowances SET rule = {to} WHERE rule = {from};",
        from = Sql::literal(from),
        to = Sql::literal(to)
    )
}

/// Its jobs go with it. So would its note of a half dropped partition, which must be back by then.
pub fn retire(name: &str) -> Sql {
    let name = Sql::literal(name);
    let missing = Sql::from(include_str!("missing_partitions.sql"));
    let end = jobs::end_statement(sql!("ARRAY(SELECT id FROM pgsweep.jobs WHERE rule = {name})", name), "cancelled");
    sql!(
        "IF EXISTS (SELECT FROM ({missing}) missing WHERE rule = {name}) THEN\n  \
           RAISE 'a partition is half dropped by %; run `pgsweep install`, which attaches it again', {name};\n\
         END IF;\n{end};\nDELETE FROM pgsweep.rules WHERE name = {name};",
        missing,
        end,
        name
    )
}

/// For a request in a database where it has no rule of its own to plan. It starts out unpaused, since pausing everything
/// is the first thing to do after a mistake, and must not hold up its repair.
pub async fn register_request(
    tx: &Tx,
    name: &str,
    (kind, definition): (&str, &str),
    table: Option<&Table>,
) -> Result<()> {
    let statement = "INSERT INTO pgsweep.rules (name, kind, definition, target, fingerprint, adhoc) VALUES ($1, $2, $3, $4::oid, $2, true) \
         ON CONFLICT (name) DO UPDATE SET definition = $3";
    tx.execute(statement, &[&name, &kind, &definition, &table.map(|table| table.oid)]).await.map(drop)
}

/// Comes before [`retire`], for a rule that may be a link with its child here.
pub fn remember_retired(name: &str) -> Sql {
    sql!(
        "INSERT INTO pgsweep.retired_links SELECT name, target, columns FROM pgsweep.rules\n  \
         WHERE name = {name} AND kind = 'link' AND target IS NOT NULL\n  \
         ON CONFLICT (name) DO UPDATE SET (target, columns) = (excluded.target, excluded.columns);",
        name = Sql::literal(name)
    )
}

/// Comes after [`register`], for a link that is new here. If it was here before, it has missed the deletes in between.
pub fn note_return(link: &Rule) -> Sql {
    let name = Sql::literal(&link.name);
    let forget = sql!("DELETE FROM pgsweep.retired_links WHERE name = {name};", name);
    if link.link().is_some_and(|link| link.enforced) {
        return forget;
    }
    sql!(
        "INSERT INTO pgsweep.gaps (rule, reason) SELECT name, {reason} FROM pgsweep.rules r WHERE name = {name} AND EXISTS (\n  \
         SELECT FROM pgsweep.retired_links old WHERE old.name = r.name OR (old.target, old.columns) = (r.target, r.columns));\n{forget}",
        reason = Sql::literal(super::gaps::RETIRED),
        name,
        forget
    )
}

/// A PL/pgSQL fragment. It fails unless this very link is installed.
pub fn remember_real_keys(rule: &Rule, keys: &serde_json::Value) -> Sql {
    sql!(
        "UPDATE pgsweep.rules SET real_keys = {keys}\n  WHERE name = {name} AND fingerprint = {fingerprint};\n\
         IF NOT FOUND THEN RAISE '% is not installed; run `pgsweep install` first', {name}; END IF;",
        keys = Sql::literal(&keys.to_string()),
        name = Sql::literal(&rule.name),
        fingerprint = Sql::literal(&rule.fingerprint)
    )
}

pub async fn real_keys<T: serde::de::DeserializeOwned>(tx: &Tx, rule: &Rule) -> Result<Vec<T>> {
    tx.documents("SELECT jsonb_array_elements(real_keys) FROM pgsweep.rules WHERE name = $1", &[&rule.name]).await
}

/// Drops what was staged under a definition that is gone. A link's jobs keep their keys and counts, and start over.
pub fn drop_stale_work() -> Sql {
    sql!(
        "{outdate}\nUPDATE pgsweep.batches b SET state = 'done', addresses = NULL, keys = NULL FROM pgsweep.jobs j\n  \
         WHERE j.id = b.job AND j.fingerprint = '';\n\
         DELETE FROM pgsweep.keysets k WHERE owner IS NULL AND NOT EXISTS (SELECT FROM pgsweep.jobs WHERE keyset = k.run);",
        outdate = Sql::from(jobs::OUTDATE_REDEFINED)
    )
}

/// Locks the rule for one batch, if its `interval` has passed and no other worker has it. A wait that is
/// longer than the interval was set under another.
pub async fn take_turn(tx: &Tx, rule: &Rule, interval: std::time::Duration) -> Result<bool> {
    let statement = "SELECT FROM pgsweep.rules WHERE name = $1 \
         AND (next_batch_at > clock_timestamp() AND next_batch_at <= clock_timestamp() + $2 * interval '1 s') IS NOT TRUE \
         FOR NO KEY UPDATE SKIP LOCKED";
    Ok(tx.execute(statement, &[&rule.name, &interval.as_secs_f64()]).await? > 0)
}

pub async fn end_turn(tx: &Tx, rule: &Rule, interval: std::time::Duration) -> Result<()> {
    let statement = "UPDATE pgsweep.rules SET next_batch_at = now() + $2 * interval '1 s' WHERE name = $1";
    tx.execute(statement, &[&rule.name, &interval.as_secs_f64()]).await.map(drop)
}

/// The names that `selector` picks: a whole name, or a link's `child` or `child.column`.
pub fn select<'a>(selector: &str, names: impl Iterator<Item = &'a str> + Clone) -> Vec<&'a str> {
    let exact: Vec<&str> = names.clone().filter(|name| *name == selector).collect();
    let continues = |name: &&str| {
        name.contains(':') && name.strip_prefix(selector).is_some_and(|rest| rest.starts_with(['.', ':', '[']))
    };
    if exact.is_empty() { names.filter(continues).collect() } else { exact }
}
