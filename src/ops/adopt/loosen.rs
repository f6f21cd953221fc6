//! `loosen`: a real key becomes its link, with no moment when neither acts.

use serde::Serialize;

use super::below::KeysBelow;
use super::entry::{BareNames, Entry, action_fields, clause, equal_action};
use super::pair::{Pair, pairs};
use super::real_key::RealKey;
use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::{Error, Result};
use crate::ops::Script;
use crate::ops::install::{self, Install};
use crate::pg::catalog::{self, ForeignKey, Member, Trigger};
use crate::plan::Finding;
use crate::sql::capture;
use crate::sql::change::adopt::drop_key;
use crate::store::rules;

/// What replacing real keys with their links takes.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Loosening {
    /// The links' names.
    pub links: Vec<String>,
    /// The real keys that go, as `name on table`. None if the links are loose already.
    pub keys: Vec<String>,
    /// Whether the config has to be installed first.
    pub installs: bool,
    /// What is lost with the keys, and what `check` says of the links.
    pub warnings: Vec<String>,
    #[serde(skip)]
    drops: Vec<Script>,
}

pub async fn plan(engine: &Engine, selector: &str) -> Result<Loosening> {
    if rules::select(selector, engine.config.links.iter().map(|link| link.name.as_str())).is_empty() {
        refuse_unlinked(engine, selector).await?;
    }
    let survey = engine.survey().await?;
    let mut plan = Loosening::default();
    for pair in pairs(engine, &survey, selector).await? {
        for key in &pair.keys {
            require_same_action(&pair, key)?;
            plan.keys.push(format!("{} on {}", key.name, key.child_label()));
        }
        plan.installs |= !is_captured(&survey, &pair)?;
        plan.warnings.extend(warnings(&survey, &pair));
        if !pair.keys.is_empty() {
            plan.drops.push(drop_keys(&pair).await?);
        }
        plan.links.push(pair.link.name);
    }
    survey.require_paired()?;
    if plan.installs {
        refuse_to_retire(&survey)?;
    }
    Ok(plan)
}

pub async fn loosen(engine: &Engine, plan: &Loosening) -> Result<()> {
    if plan.installs {
        install::install(engine, &Install::default()).await?;
    }
    for script in &plan.drops {
        script.run(engine.databases.get(&script.database)?).await?;
    }
    Ok(())
}

/// With the install whether or not it is needed here, since a migration runs in other environments too.
pub async fn scripts(engine: &Engine, plan: &Loosening) -> Result<Vec<Script>> {
    refuse_to_retire(&engine.survey().await?)?;
    let mut scripts = install::scripts(engine, &Install::default()).await?;
    for script in &mut scripts {
        let drops = plan.drops.iter().filter(|drops| drops.database == script.database);
        script.statements.extend(drops.flat_map(|drops| drops.statements.clone()));
    }
    Ok(scripts)
}

/// Fails with the entries to add, if `selector` picks real keys.
async fn refuse_unlinked(engine: &Engine, selector: &str) -> Result<()> {
    let mut lines = Vec::new();
    for database in engine.databases.iter() {
        let tx = database.begin().await?;
        let names = BareNames::read(&tx).await?;
        let keys = catalog::foreign_keys(&tx).await?;
        for key in &keys {
            let name = Entry::of(key, None, &names).name();
            if key.name != selector && rules::select(selector, std::iter::once(name.as_str())).is_empty() {
                continue;
            }
            if key.period {
                lines.push(format!("{} is a PERIOD key, which matches by overlap; no link can replace it", key.name));
                continue;
            }
            if engine.config.links.iter().any(|link| link.name == name) {
                lines.push(format!("{} is a real key; name its link instead: {name}", key.name));
                continue;
            }
            let parent = catalog::tables(&tx, std::slice::from_ref(&key.parent_name)).await?.remove(&key.parent_name);
            lines.extend(how_to_add(&Entry::of(key, parent.as_deref(), &names), key, &keys));
        }
    }
    if lines.is_empty() { Ok(()) } else { Err(Error::invalid(lines.join("\n"))) }
}

fn how_to_add(entry: &Entry, key: &ForeignKey, keys: &[ForeignKey]) -> Vec<String> {
    let below = KeysBelow::of(entry, key.child_leaves.clone(), keys);
    let mut lines = vec![
        format!("{} is not in the config; add this under `loose_foreign_keys`:", entry.name()),
        format!("  {}", entry.on_one_line(&below.fields)),
    ];
    if !below.fields.is_empty() {
        lines.push(format!(
            "keys below {} would block the link, so the entry names them: `follow` deletes their rows, and `nullify` \
             sets them to NULL. PostgreSQL refuses such a delete today, so take out any key whose rows must stay",
            entry.child
        ));
    }
    lines.extend(below.warnings);
    lines.extend(entry.action.is_none().then(|| no_equal(key)));
    lines
}

fn no_equal(key: &ForeignKey) -> String {
    format!(
        "the action of the real key {} is {}, which differs from every link's. Make the key CASCADE or SET NULL \
         first, or run `pgsweep install` and then drop the key yourself",
        key.name,
        clause(key)
    )
}

fn require_same_action(pair: &Pair, key: &ForeignKey) -> Result<()> {
    let why = match equal_action(key) {
        Some(action) if action == pair.action() => return Ok(()),
        Some(action) => format!(
            "its action differs from that of the real key {}, {}. Write `{}`, or change the key first",
            key.name,
            clause(key),
            action_fields(Some(&action)).join(", ")
        ),
        None => no_equal(key),
    };
    Err(Error::invalid(format!("{}: {why}", pair.link.name)))
}

/// Whether the link is installed and its trigger fires. It fails if `install` could not make it so.
fn is_captured(survey: &Survey, pair: &Pair) -> Result<bool> {
    let (table, source) = (&pair.parent.table, survey.source(&pair.rule, &pair.parent));
    let has = |member: &Member, is_wanted: &dyn Fn(&Trigger) -> bool| {
        member.triggers.iter().any(|trigger| trigger.on_delete() && trigger.fires() && is_wanted(trigger))
    };
    if !pair.parent.gitlab {
        let is_own =
            |trigger: &Trigger| source.is_some_and(|source| trigger.function.as_ref() == Some(&source.function));
        return Ok(survey.is_installed(&pair.rule) && table.members.iter().all(|member| has(member, &is_own)));
    }
    let usual = capture::trigger_name(table, capture::delete_event(table));
    let is_gitlabs = |trigger: &Trigger| trigger.name == usual || trigger.has_gitlabs_name();
    match table.members.iter().take(1).all(|member| has(member, &is_gitlabs)) {
        true => Ok(survey.is_installed(&pair.rule)),
        false => Err(Error::invalid(format!(
            "{}: with `capture: gitlab`, nothing would record deletes from {}; add GitLab's trigger {usual} first",
            pair.link.name,
            table.label()
        ))),
    }
}

/// Removing rules is more than the user asked for.
fn refuse_to_retire(survey: &Survey) -> Result<()> {
    let is_configured = |name: &String| {
        survey.plan.rules.iter().any(|rule| rule.name == *name)
            || survey.plan.findings.iter().any(|finding| finding.is_about(name))
    };
    let mut registered = survey.sites.values().flat_map(|site| &site.rules);
    registered.find(|rule| !rule.adhoc && !is_configured(&rule.name)).map_or(Ok(()), |rule| {
        Err(Error::invalid(format!(
            "{} is installed but not in this config; put it back, or run `pgsweep install` first to retire it",
            rule.name
        )))
    })
}

fn warnings(survey: &Survey, pair: &Pair) -> Vec<String> {
    let lost = pair.keys.iter().filter(|key| !key.on_update.blocks()).map(|key| {
        format!(
            "{} is ON UPDATE {}, and that is lost: a link does nothing when a key of {} changes",
            key.name,
            key.on_update.words(),
            pair.parent.table.label()
        )
    });
    let is_settled_here =
        |finding: &Finding| pair.keys.iter().any(|key| finding.message.contains(&format!("real key {} is ", key.name)));
    let findings = survey.plan.findings.iter().filter(|finding| finding.is_about(&pair.link.name));
    let findings = findings.filter(|finding| !is_settled_here(finding)).map(|finding| finding.message.clone());
    lost.chain(findings).map(|message| format!("{}: {message}", pair.link.name)).collect()
}

/// One statement, so that a key is never gone without being remembered.
async fn drop_keys(pair: &Pair) -> Result<Script> {
    let tx = pair.database.begin().await?;
    let mut keys = Vec::new();
    for key in &pair.keys {
        keys.push(RealKey::read(&tx, key, pair.rule.table.oid).await?);
    }
    // An interrupted `tighten` leaves only a part of what it was to make, and the whole is worth remembering.
    let wanted = pair.wanted();
    if keys.iter().all(|key| wanted.iter().any(|old| old.name == key.name)) {
        let current = |old: &RealKey| keys.iter().find(|key| (&key.name, &key.member) == (&old.name, &old.member));
        keys = wanted.iter().map(|old| current(old).unwrap_or(old).clone()).collect();
    }
    let drops = pair.keys.iter().map(drop_key);
    let mut script = Script::new(&pair.database);
    script.push([rules::remember_real_keys(&pair.rule, &serde_json::json!(keys))].into_iter().chain(drops));
    Ok(script)
}
