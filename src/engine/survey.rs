//! The config, the catalogs and what is installed, read together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};

use super::Engine;
use crate::config::{Config, ShownKey};
use crate::error::{Error, Result};
use crate::pg::{Bounds, Database, Sql, TableName, Tx, pipeline};
use crate::plan::{self, Finding, InstalledMeaning, KeysWanted, Parent, Plan, Retest, Rule, Schema, StoredHold};
use crate::sql::condition::sparing_changed_roots;
use crate::store::holds;
use crate::store::pairing::{self, Pairing, Standing};
use crate::store::requests::{self, Request};
use crate::store::rules::{self, Registered};
use crate::store::schema::{self, Subscribers, Version};
use crate::store::sources::{self, Source};

pub struct Survey {
    pub plan: Plan,
    pub sites: BTreeMap<String, Site>,
    pub unreachable: BTreeMap<String, Error>,
    pub subscribers: Subscribers,
}

/// What pgsweep has in one database.
pub struct Site {
    pub database: Database,
    pub identity: String,
    pub version: Version,
    pub may_create: bool,
    pub pairing: Option<Pairing>,
    pub rules: Vec<Registered>,
    /// By rule: what its `follow: all` stands for.
    all_keys: BTreeMap<String, Vec<ShownKey>>,
    pub sources: Vec<Source>,
    pub holds: Vec<StoredHold>,
    pub requests: Vec<Request>,
}

/// What it means that the config says nothing of a hold, or of a rule's `undo` or `guard`.
#[derive(PartialEq, Eq)]
enum Silence {
    Installed,
    Off,
}

impl Engine {
    /// Boxed, or the types of all the futures that await it would outgrow the compiler's limits.
    pub fn survey(&self) -> BoxFuture<'_, Result<Survey>> {
        Box::pin(self.take_survey(Silence::Installed))
    }

    /// For a report, which leaves the schema as it is.
    pub async fn survey_current(&self) -> Result<Survey> {
        let survey = self.survey().await?;
        match survey.sites.values().find(|site| site.version == Version::Older) {
            Some(site) => Err(site.database.blame(schema::too_old())),
            None => Ok(survey),
        }
    }

    /// For whatever makes or steers work. A copy that is listed with an original is not upgraded.
    pub async fn survey_upgraded(&self) -> Result<Survey> {
        let survey = self.survey().await?;
        survey.bind_holds().await;
        let older: Vec<&Site> = survey.sites.values().filter(|site| site.version == Version::Older).collect();
        if older.is_empty() {
            return Ok(survey);
        }
        survey.require_paired()?;
        survey.require_unpublished(older.clone()).await?;
        for site in older {
            site.upgrade(survey.subscribers).await?;
        }
        self.survey_current().await
    }

    /// For `install`, which makes the config the truth.
    pub fn survey_config(&self) -> BoxFuture<'_, Result<Survey>> {
        Box::pin(self.take_survey(Silence::Off))
    }

    async fn take_survey(&self, silence: Silence) -> Result<Survey> {
        let wanted = plan::wanted_tables(&self.config, &self.listed);
        let reach = plan::wanted_keys(&self.config);
        let visits = join_all(self.databases.iter().map(|database| visit(database, &wanted, reach))).await;
        let (mut sites, mut unreachable, mut schemas) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for (database, visit) in self.databases.iter().zip(visits) {
            let name = database.name().to_owned();
            match visit {
                Ok((site, schema)) => {
                    schemas.insert(name.clone(), schema);
                    sites.insert(name, site);
                }
                Err(error) => drop(unreachable.insert(name, error)),
            }
        }
        let mut names = BTreeMap::new();
        for (name, site) in &sites {
            if let Some(twin) = names.insert(&site.identity, name) {
                return Err(Error::invalid(format!("{twin} and {name} are the same database; list it once")));
            }
        }
        let meanings = installed_meanings(&sites);
        let mut installed = plan::Installed { meanings, is_replaced: silence == Silence::Off, ..Default::default() };
        for (name, site) in sites.iter().filter(|_| silence == Silence::Installed) {
            installed.holds.insert(name.clone(), site.holds.clone());
            installed
                .safeguards
                .extend(site.rules.iter().map(|rule| ((name.clone(), rule.name.clone()), rule.safeguards)));
        }
        let config = match silence {
            Silence::Installed => &with_installed_keys(&self.config, &sites),
            Silence::Off => &self.config,
        };
        let plan = Plan::build(config, &self.listed, &schemas, &installed, &self.databases).await?;
        let subscribers = if self.config.subscribers_ready { Subscribers::Ready } else { Subscribers::Unknown };
        Ok(Survey { plan, sites, unreachable, subscribers })
    }
}

fn installed_meanings(sites: &BTreeMap<String, Site>) -> BTreeMap<(String, String), InstalledMeaning> {
    let mut meanings = BTreeMap::new();
    for (database, site) in sites {
        for Registered { name, fingerprint, context, named_keys, bindings, .. } in site.rules.iter().cloned() {
            meanings.insert((database.clone(), name), InstalledMeaning { fingerprint, context, named_keys, bindings });
        }
    }
    meanings
}

/// The config, in which each `follow: all` stands for the keys that `install` found.
fn with_installed_keys(config: &Config, sites: &BTreeMap<String, Site>) -> Config {
    let installed = |name: &str| {
        let shards = sites.values().filter_map(|site| site.all_keys.get(name).cloned());
        shards.reduce(|all, more| [all, more].concat())
    };
    let mut config = config.clone();
    config.links.iter_mut().for_each(|link| link.options.all = installed(&link.name));
    config.purges.iter_mut().for_each(|purge| purge.options.all = installed(&purge.name));
    config
}

async fn visit(database: &Database, wanted: &[TableName], reach: KeysWanted) -> Result<(Site, Schema)> {
    // One snapshot, so that a table's stamp never vouches for keys that were read before it changed.
    let tx = database.begin_with(Bounds { one_snapshot: true, ..Bounds::USUAL }).await?;
    let read = async {
        let site = Site::read(&tx).await?;
        let held = site.holds.iter().flat_map(|hold| hold.tables.iter().chain(&hold.detached));
        let wanted: BTreeSet<TableName> = wanted.iter().chain(held).cloned().collect();
        Ok((site, Schema::read(&tx, &Vec::from_iter(wanted), reach).await?))
    };
    let read = read.await.map_err(|error| database.blame(error))?;
    tx.rollback();
    Ok(read)
}

impl Site {
    async fn read(tx: &Tx) -> Result<Self> {
        let (version, may_create) = pipeline(schema::version(tx), schema::may_create(tx)).await?;
        let has_holds = version == Version::Current || schema::has_table(tx, "holds").await?;
        let holds = async { if has_holds { holds::all(tx).await } else { Ok(Vec::new()) } };
        let all_keys =
            async { if version == Version::Current { rules::all_keys(tx).await } else { Ok(BTreeMap::new()) } };
        let registered = pipeline(rules::all(tx), all_keys);
        let ((pairing, holds), ((rules, all_keys), sources)) = match version {
            Version::Missing => Default::default(),
            _ => pipeline(pipeline(pairing::read(tx), holds), pipeline(registered, sources::all(tx))).await?,
        };
        let requests = if version == Version::Current { requests::read(tx, None).await? } else { Vec::new() };
        let database = tx.database().clone();
        let identity = database.identity().unwrap_or_default();
        Ok(Self { database, identity, version, may_create, pairing, rules, all_keys, sources, holds, requests })
    }

    pub fn is_installed(&self) -> bool {
        self.version != Version::Missing
    }

    async fn upgrade(&self, subscribers: Subscribers) -> Result<()> {
        let migrate = &schema::atomically(&schema::migrate(subscribers));
        let upgraded = self.database.retrying(|tx| async move { tx.run(migrate).await }).await;
        upgraded.map_err(|error| self.database.blame(error.context("cannot upgrade pgsweep's schema")))
    }

    pub fn link_names(&self) -> Vec<String> {
        self.rules.iter().filter(|rule| rule.kind == "link").map(|rule| rule.name.clone()).collect()
    }

    pub fn registered(&self, name: &str) -> Option<&Registered> {
        self.rules.iter().find(|registered| registered.name == name)
    }

    fn standing(&self) -> Standing<'_> {
        Standing { name: self.database.name(), identity: &self.identity, recorded: self.pairing.as_ref() }
    }
}

impl Survey {
    pub fn installed(&self) -> impl Iterator<Item = &Site> {
        self.sites.values().filter(|site| site.is_installed())
    }

    /// Fails if creating or upgrading the schema in one of `sites` could stop a logical subscriber.
    pub async fn require_unpublished(&self, sites: Vec<&Site>) -> Result<()> {
        for site in sites {
            if site.version == Version::Current || self.subscribers == Subscribers::Ready {
                continue;
            }
            let tx = site.database.begin().await?;
            schema::require_unpublished(&tx).await.map_err(|error| site.database.blame(error))?;
        }
        Ok(())
    }

    /// So that a hold follows a table which has taken one of its names, when that is renamed. Not every role may do this.
    async fn bind_holds(&self) {
        for (name, site) in self.sites.iter().filter(|(_, site)| site.version == Version::Current) {
            if self.plan.holds.get(name).is_some_and(|holds| holds.has_unbound_table) {
                let bind = &Sql::join([Sql::from(holds::BIND_SUCCESSORS), holds::bind_parts()], " ");
                let bound = site.database.retrying(|tx| async move { tx.run(bind).await }).await;
                if let Err(error) = bound {
                    tracing::warn!(database = name, %error, "a legal hold has a new table; run `pgsweep install`");
                }
            }
        }
    }

    pub fn require_reachable(&self) -> Result<()> {
        self.unreachable.values().next().cloned().map_or(Ok(()), Err)
    }

    pub fn require_paired(&self) -> Result<()> {
        let standings: Vec<_> = self.sites.values().map(Site::standing).collect();
        pairing::conflict(&standings).map_or(Ok(()), |conflict| Err(Error::invalid(conflict)))
    }

    /// Makes the databases remember each other. It takes all of them, or a copy could go unseen.
    pub async fn pair(&self) -> Result<()> {
        let all: Vec<_> = self.sites.values().map(Site::standing).collect();
        let knows_all = |pairing: &Pairing| {
            all.iter().all(|peer| pairing.peers.get(peer.name).is_some_and(|known| known == peer.identity))
        };
        for site in self.installed().filter(|_| self.unreachable.is_empty()) {
            let own = site.standing();
            if own.is_copy() || !own.recorded.is_some_and(knows_all) {
                let (own, all) = (&own, &all);
                site.database.retrying(|tx| async move { pairing::record(&tx, own, all).await }).await?;
            }
        }
        Ok(())
    }

    /// Whether `install` registered this very definition, on these very tables.
    pub fn is_installed(&self, rule: &Rule) -> bool {
        let Some((_, registered)) = self.registration(&rule.database, rule) else { return false };
        rule.shifts.is_empty()
            && registered.is_on_table_of(rule)
            && rule.parents().iter().all(|parent| self.source(rule, parent).is_some())
    }

    fn registration(&self, database: &str, rule: &Rule) -> Option<(&Site, &Registered)> {
        let site = self.sites.get(database).filter(|site| site.is_installed())?;
        Some((site, site.registered(&rule.name).filter(|registered| registered.fingerprint == rule.fingerprint)?))
    }

    pub fn source(&self, rule: &Rule, parent: &Parent) -> Option<&Source> {
        let (site, registered) = self.registration(&parent.database, rule)?;
        let source = site.sources.iter().find(|source| Some(&source.name) == registered.source.as_ref())?;
        Some(source).filter(|source| source.captures(&parent.table, &parent.columns(), parent.gitlab))
    }

    /// The shards of one rule, or why there are none.
    pub fn checked(&self, name: &str) -> Result<Vec<Arc<Rule>>> {
        let is_about_it = |finding: &&Finding| finding.rule.as_ref().is_none_or(|rule| rule == name);
        Finding::require_no_errors(self.plan.findings.iter().filter(is_about_it))?;
        let rules: Vec<_> = self.plan.rules.iter().filter(|rule| rule.name == name).cloned().collect();
        let mut shards = rules.iter().flat_map(|rule| &rule.shards);
        if rules.is_empty() || shards.any(|shard| self.unreachable.contains_key(shard)) {
            self.require_reachable()?;
        }
        self.require_paired().map(|()| rules)
    }

    /// The rule as its open request runs it, if it has one.
    pub fn as_begun(&self, rule: &Rule) -> Rule {
        let mut requests = self.sites.get(&rule.database).into_iter().flat_map(|site| &site.requests);
        let request = requests.find(|request| request.name == rule.name);
        let Some(request) = request.filter(|_| rule.tree().is_some() && rule.is_frozen()) else { return rule.clone() };
        match rule.retest {
            Retest::PossiblyNewer => sparing_changed_roots(rule, Some(request.oldest_xid), request.oldest_xid),
            Retest::SurelyNewer => sparing_changed_roots(rule, Some(request.next_xid), request.next_xid),
            Retest::Never => sparing_changed_roots(rule, None, request.next_xid),
        }
    }

    /// Each request once, as its home has it.
    pub fn stored_requests(&self) -> impl Iterator<Item = &Request> {
        self.sites.iter().flat_map(|(name, site)| site.requests.iter().filter(move |request| request.home() == name))
    }

    /// The requests of these names, as each database has them.
    pub fn requests_named<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = &'a Request> {
        self.sites.values().flat_map(|site| &site.requests).filter(|request| names.contains(&request.name))
    }

    /// Whether its command stored it in other databases, and not yet or never at home.
    pub fn is_stray(&self, id: &str) -> bool {
        let mut rows = self.sites.values().flat_map(|site| &site.requests).filter(|request| request.id == id);
        rows.any(|request| self.sites.contains_key(request.home())) && self.stored_requests().all(|it| it.id != id)
    }

    pub fn request(&self, name: &str) -> Option<&Request> {
        self.stored_requests().find(|request| request.name == name)
    }

    /// Those that this process could work on.
    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        let is_paired = self.require_paired().is_ok();
        self.stored_requests()
            .filter(move |request| is_paired && request.asked.is_some() && self.unknown_database(request).is_none())
    }

    /// One of the request's that the config does not have.
    pub fn unknown_database<'a>(&self, request: &'a Request) -> Option<&'a String> {
        request.databases.iter().find(|&name| !self.sites.contains_key(name) && !self.unreachable.contains_key(name))
    }

    /// Whether the rule is known to be installed nowhere.
    pub fn is_retired(&self, rule: &str) -> bool {
        self.unreachable.is_empty() && self.installed().all(|site| site.registered(rule).is_none())
    }

    /// Fails unless the config has the request's databases. What is done to it in only some would strand the others.
    pub fn require_databases_of(&self, request: &Request) -> Result<()> {
        let Some(database) = self.unknown_database(request) else { return Ok(()) };
        Err(Error::invalid(format!("{} reaches the database {database}, which this config lacks", request.name)))
    }

    /// Fails unless the config has the request's databases, and those of its links that are still installed.
    pub fn require_config_of(&self, request: &Request) -> Result<()> {
        self.require_databases_of(request)?;
        let is_missing = |link: &&String| !self.is_retired(link) && self.plan.rules.iter().all(|it| it.name != **link);
        let Some(link) = request.links.iter().find(is_missing).filter(|_| self.unreachable.is_empty()) else {
            return Ok(());
        };
        Err(Error::invalid(format!("{} needs the link {link}, which this config lacks", request.name)))
    }

    /// The rules that can run.
    pub fn runnable(&self) -> impl Iterator<Item = &Arc<Rule>> {
        let is_paired = self.require_paired().is_ok();
        self.plan.rules.iter().filter(move |rule| is_paired && self.is_installed(rule))
    }

    /// Why rules are not being served, each with its rule's name if it has one.
    pub fn complaints(&self) -> Vec<(Option<String>, String)> {
        let broken = self.plan.findings.iter().filter(|finding| finding.is_error());
        let mut complaints: Vec<_> = broken.map(|finding| (finding.rule.clone(), finding.to_string())).collect();
        for rule in self.plan.rules.iter().filter(|rule| !self.is_installed(rule)) {
            let message = format!("{} is not installed as the config defines it; run `pgsweep install`", rule.name);
            complaints.push((Some(rule.name.clone()), message));
        }
        complaints.dedup();
        complaints
    }
}
