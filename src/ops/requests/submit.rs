//! Stores a request, with its rule, in each database that it reaches.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::safeguards::exactly;
use crate::config::{Asked, Rows, Session, Setting, Task};
use crate::engine::Engine;
use crate::engine::survey::{Site, Survey};
use crate::error::{Error, Result};
use crate::pg::catalog::Table;
use crate::pg::{Identity, Sql, SqlContext, TableName, Tx};
use crate::plan::{Rule, fingerprint};
use crate::store::requests::{self, Request, Tag};
use crate::store::{jobs, rules, schema};
use crate::text::shell_word;

#[derive(Default)]
pub struct Submission<'a> {
    pub request: Request,
    /// Its own rule in each database that has its table, if it has one.
    pub shards: &'a [Arc<Rule>],
    /// What `status` and `history` call it in the other databases: its kind, and its definition in words.
    pub words: (&'a str, &'a str),
    /// By database: a table of its work, if it is to be listed there although it has no shard.
    pub tables: BTreeMap<&'a str, &'a Table>,
    /// Whether an earlier request of its name gives way to it, rather than being taken up.
    pub replaces: bool,
    pub findings: Option<serde_json::Value>,
}

/// The open request that has a submission's name.
pub enum Earlier<'a> {
    None,
    Replaced(&'a Request),
    TakenUp(&'a Request),
}

impl Submission<'_> {
    /// Fails if it would be refused. It changes nothing.
    pub async fn check<'a>(&self, survey: &'a Survey) -> Result<Earlier<'a>> {
        let sites = sites(survey, &self.request)?;
        survey.require_unpublished(sites.clone()).await?;
        let mut open = sites.into_iter().flat_map(|site| &site.requests);
        let Some(earlier) = open.find(|earlier| earlier.name == self.request.name) else { return Ok(Earlier::None) };
        survey.require_config_of(earlier).map_err(|error| error.context("nothing was changed"))?;
        if table_of(earlier).is_some_and(|table| Some(table) != table_of(&self.request)) {
            return Err(refusal(earlier, "on a table in another schema"));
        }
        if self.replaces || self.is_redefined(survey).await? || starts_afresh(survey, earlier, self.shards).await? {
            return Ok(Earlier::Replaced(earlier));
        }
        if !is_tree(self.shards) && has_replaced_name(survey, earlier).await? {
            return Err(outdated(earlier, "before one of its names passed to another column or label"));
        }
        if self.has_had_rows_restored(survey).await? {
            return Err(outdated(earlier, "before rows were restored into its table"));
        }
        require_same_meaning(earlier, &self.request).map(|()| Earlier::TakenUp(earlier))
    }

    /// Whether the earlier request ran a purge of the config under another definition.
    async fn is_redefined(&self, survey: &Survey) -> Result<bool> {
        for rule in self.shards.iter().filter(|rule| !rule.is_adhoc()) {
            let Some(site) = survey.sites.get(&rule.database) else { continue };
            let Some(old) = site.registered(&rule.name) else { continue };
            if old.fingerprint != rule.fingerprint
                || requests::was_superseded(&site.database.begin().await?, &rule.name).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// It would count those as gone, or take them again.
    async fn has_had_rows_restored(&self, survey: &Survey) -> Result<bool> {
        for rule in self.shards.iter().filter(|rule| rule.is_adhoc()) {
            let Some(site) = survey.sites.get(&rule.database) else { continue };
            if requests::precedes_restore(&site.database.begin().await?, &rule.name, &rule.table.label()).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Whether the `earlier` request chose its rows in another table, or a tree's roots by a column that may be gone.
pub async fn starts_afresh(survey: &Survey, earlier: &Request, shards: &[Arc<Rule>]) -> Result<bool> {
    let has_new_table = |rule: &Arc<Rule>| {
        let registered = survey.sites.get(&rule.database).and_then(|site| site.registered(&rule.name));
        registered.is_some_and(|old| rule.is_adhoc() && !old.is_on_table_of(rule))
    };
    Ok(shards.iter().any(has_new_table) || (is_tree(shards) && has_replaced_name(survey, earlier).await?))
}

fn is_tree(shards: &[Arc<Rule>]) -> bool {
    shards.iter().any(|rule| rule.tree().is_some())
}

async fn has_replaced_name(survey: &Survey, request: &Request) -> Result<bool> {
    for Session { database, context, .. } in request.asked.iter().flat_map(|asked| &asked.sessions) {
        let Some(site) = survey.sites.get(database) else { continue };
        if context.replaced_name(&site.database.begin().await?).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn sites<'a>(survey: &'a Survey, request: &Request) -> Result<Vec<&'a Site>> {
    let site = |name: &String| survey.sites.get(name).ok_or_else(|| Error::failed(format!("{name} cannot be reached")));
    request.databases.iter().map(site).collect()
}

fn table_of(request: &Request) -> Option<&TableName> {
    Some(&request.asked.as_ref()?.rows()?.table)
}

fn refusal(earlier: &Request, how: &str) -> Error {
    Error::invalid(format!(
        "nothing was changed: {} was begun {how}; repeat it as it was, or run `pgsweep cancel {}` first",
        earlier.name,
        shell_word(&earlier.name)
    ))
}

pub fn outdated(earlier: &Request, how: &str) -> Error {
    let (name, word) = (&earlier.name, shell_word(&earlier.name));
    Error::invalid(format!(
        "nothing was changed: {name} was begun {how}; to choose anew, run `pgsweep cancel {word}` first"
    ))
}

/// What a command asks for. `shards` are those of the last purge in the engine's config.
pub async fn asked_for(
    engine: &Engine,
    shards: &[Arc<Rule>],
    task: impl FnOnce(Option<Rows>) -> Option<Task>,
) -> Result<Asked> {
    let drafted = shards.first().zip(engine.config.purges.last()).filter(|(_, purge)| purge.adhoc);
    let rows = drafted.map(|(rule, purge)| {
        let is_one_name = shards.iter().all(|other| other.table.full_name() == rule.table.full_name());
        let table = if is_one_name { rule.table.full_name() } else { purge.table.clone() };
        Rows::new(purge, table, rule.batch_size, rule.safeguards)
    });
    let mut asked = Asked::new(task(rows).ok_or_else(|| Error::failed("the request has no table"))?);
    for rule in shards.iter().filter(|rule| rule.is_adhoc()) {
        let tx = engine.databases.get(&rule.database)?.begin().await?;
        let identity = Identity::read(&tx, asked.rows().map_or("", Rows::condition)).await?;
        // That of the preview, since a namesake may have come while the question was open.
        let context = match &rule.context {
            Some(context) => context.clone(),
            None => SqlContext::read(&tx).await?,
        };
        asked.sessions.push(Session { database: rule.database.clone(), context, identity });
        asked.needs.extend(rule.protections().filter(|(_, is_installed)| !is_installed).map(|(name, _)| name));
    }
    Ok(asked)
}

/// Returns the request as it is stored. Its first jobs are left to its first step.
pub async fn submit(survey: &Survey, mut submission: Submission<'_>) -> Result<Request> {
    let earlier = submission.check(survey).await?;
    let request = &mut submission.request;
    let mut replaced = None;
    match earlier {
        Earlier::None => {}
        Earlier::Replaced(earlier) => replaced = Some(earlier.id.as_str()),
        Earlier::TakenUp(earlier) => {
            (request.id, request.tag) = (earlier.id.clone(), earlier.tag.clone());
            // Their work was discarded, which its ending has to say.
            request.links.extend(earlier.links.iter().filter(|link| survey.is_retired(link)).cloned());
        }
    }
    let sites = sites(survey, request)?;
    request.revision = fingerprint(&(&request.name, &request.asked, &request.changed_links));
    for site in sites.into_iter().rev() {
        let given = &submission;
        let stored = site.database.retrying(|tx| async move {
            register(&tx, survey, site, given, replaced.is_some()).await?;
            let has_jobs_to_start = given.shards.iter().any(|rule| rule.database == site.database.name())
                || given.shards.is_empty() && given.request.home() == site.database.name();
            let tag = requests::store(&tx, &Request { started: !has_jobs_to_start, ..given.request.clone() }, replaced)
                .await?;
            if let Some(findings) = given.findings.as_ref().filter(|_| given.request.home() == site.database.name()) {
                requests::save_findings(&tx, &given.request, findings, None).await?;
            }
            Ok(tag)
        });
        // The same command may be storing it just now, in the same order.
        let tag = stored.await.map_err(|error| site.database.blame(error))?;
        (submission.request.tag, submission.request.id) = (tag.to_string(), tag.id);
    }
    Ok(submission.request)
}

/// The same words may stand for other rows in another session, and under another config for a delete with no way back.
fn require_same_meaning(earlier: &Request, request: &Request) -> Result<()> {
    let refuse = |how: &str| Err(refusal(earlier, how));
    let (undo_before, undo) = (Tag::parse(&earlier.tag).undo, Tag::parse(&request.tag).undo);
    if undo != undo_before && (undo != Setting::Unset || undo_before == Setting::Off) {
        return refuse("with another --undo");
    }
    let (Some(before), Some(now)) = (&earlier.asked, &request.asked) else { return Ok(()) };
    // Its command would do what its preview has not shown.
    if earlier.is_attended && before.rows().map(Rows::named_keys) != now.rows().map(Rows::named_keys) {
        return refuse("with another --follow, --nullify or --also, and is still running");
    }
    let differs = |old: &Session| now.sessions.iter().any(|new| new.database == old.database && !old.reads_like(new));
    match (before.rows().and_then(Rows::undo), now.rows().and_then(Rows::undo)) {
        (Some(_), None) => refuse("with undo, which this command lacks"),
        (None, Some(_)) => refuse("without undo, which this command has"),
        (Some(then), Some(window)) if then != window && undo_before == Setting::Unset => {
            refuse(&format!("with undo for {}, and this command has another time", exactly(then)))
        }
        _ if before.sessions.iter().any(differs) => {
            refuse("under another time zone, search path, role or setting, or before a migration of what it names")
        }
        _ => Ok(()),
    }
}

/// Sets up the schema if it is missing, and registers the request's rule.
async fn register(tx: &Tx, survey: &Survey, site: &Site, submission: &Submission<'_>, replaces: bool) -> Result<()> {
    let (name, database) = (&submission.request.name, site.database.name());
    if !site.is_installed() {
        tx.run(schema::atomically(&schema::migrate(survey.subscribers))).await?;
    }
    let Some(rule) = submission.shards.iter().find(|rule| rule.database == database) else {
        return rules::register_request(tx, name, submission.words, submission.tables.get(database).copied()).await;
    };
    // A blocked run gives way by itself, and hands its cause on.
    if replaces && !submission.replaces {
        jobs::end_all(tx, std::slice::from_ref(name), "superseded").await?;
    }
    if rule.is_adhoc() || !survey.is_installed(rule) {
        let statements = [rules::register(rule, true, None), rules::drop_stale_work()];
        tx.run(schema::atomically(&Sql::join(statements, "\n"))).await?;
    }
    Ok(())
}
