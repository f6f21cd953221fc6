//! The rules that this process runs, as of its last survey.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::Engine;
use super::quiet::QuietQueues;
use super::requests::Planned;
use super::survey::Survey;
use crate::error::{Error, Result};
use crate::pg::Database;
use crate::plan::{Queue, Rule};
use crate::store::requests::Request;

/// One database's links, by the source of their keys.
pub type Feeds = BTreeMap<String, Vec<Arc<Rule>>>;

/// Which work a process takes.
#[derive(Clone, Default)]
pub enum Scope {
    /// That of its config, and of the requests that no command is waiting for.
    #[default]
    All,
    /// That of one request, and of these links. The rest is for other processes.
    Request { name: String, links: Vec<String> },
}

#[derive(Default)]
pub struct Served {
    pub rules: Vec<Arc<Rule>>,
    pub requests: Vec<Planned>,
    /// By the parents' database.
    pub feeds: BTreeMap<String, Feeds>,
    pub queues: BTreeMap<String, Vec<Queue>>,
    /// The databases and sources of which the config leaves a link to GitLab, installed or not.
    pub left_to_gitlab: Vec<(String, String)>,
    pub quiet: QuietQueues,
    /// By database and purge: until when its next slot is known not to be due.
    pub not_due: Mutex<BTreeMap<(String, String), Instant>>,
    survey: Option<Arc<Survey>>,
    /// Why other rules are not served.
    complaints: Vec<String>,
    /// The rules whose tables have changed since the survey.
    outdated: Mutex<BTreeSet<String>>,
}

impl Scope {
    fn has_rule(&self, rule: &Rule) -> bool {
        match self {
            Self::All => true,
            Self::Request { name, links } => rule.name == *name || links.contains(&rule.name),
        }
    }
}

impl Served {
    fn new(survey: &Arc<Survey>, scope: &Scope, requests: Vec<Planned>) -> Self {
        let mut served = Self { queues: survey.plan.queues.clone(), requests, ..Self::default() };
        for rule in survey.runnable().filter(|rule| scope.has_rule(rule) && !rule.is_adhoc()) {
            served.rules.push(Arc::clone(rule));
            for parent in rule.parents() {
                let Some(source) = survey.source(rule, parent) else { continue };
                let feeds = served.feeds.entry(parent.database.clone()).or_default();
                feeds.entry(source.name.clone()).or_default().push(Arc::clone(rule));
            }
        }
        let own: Vec<_> = served.rules_of_requests().filter(|rule| rule.is_adhoc()).cloned().collect();
        served.rules.extend(own);
        for tracked in survey.plan.tracked.iter().filter(|tracked| tracked.keep_pending) {
            let sources = survey.sites.get(&tracked.database).into_iter().flat_map(|site| &site.sources);
            let own = sources.filter(|source| source.parent == tracked.table.oid);
            served.left_to_gitlab.extend(own.map(|source| (tracked.database.clone(), source.name.clone())));
        }
        served.complaints.extend(survey.unreachable.values().map(Error::to_string));
        served.complaints.extend(survey.complaints().into_iter().map(|complaint| complaint.1));
        Self { survey: Some(Arc::clone(survey)), ..served }
    }

    fn rules_of_requests(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.requests.iter().flat_map(|planned| planned.rules.iter().flatten())
    }

    /// Those under which this process can work.
    pub fn revisions(&self) -> Vec<&str> {
        self.rules_of_requests().filter_map(|rule| rule.revision.as_deref()).collect()
    }

    /// The tags of the requests whose keys wait for no `delay`.
    pub fn undelayed(&self) -> Vec<String> {
        let requests = self.requests.iter().map(|planned| &planned.request);
        requests.filter(|request| request.skips_delay).map(|request| request.tag.clone()).collect()
    }

    /// The rule as it runs for a job that is under this revision of a request, or under none.
    pub fn rule_for(&self, database: &Database, name: &str, revision: Option<&String>) -> Option<Arc<Rule>> {
        let mut all = self.rules.iter().chain(self.rules_of_requests());
        all.find(|rule| rule.name == name && rule.database == database.name() && rule.revision.as_ref() == revision)
            .cloned()
    }

    /// `None` unless this very revision has been planned.
    pub fn planned(&self, request: &Request) -> Option<&Planned> {
        self.requests.iter().find(|planned| planned.request.revision == request.revision)
    }

    /// Fails unless the rule can run in this database.
    pub fn rule(&self, database: &str, name: &str) -> Result<Arc<Rule>> {
        let found = self.rules.iter().find(|rule| rule.name == name && rule.database == database);
        found.cloned().ok_or_else(|| self.refusal(name))
    }

    pub fn survey(&self) -> Result<&Survey> {
        self.survey.as_deref().ok_or_else(|| self.refusal("the work"))
    }

    fn refusal(&self, subject: &str) -> Error {
        Error::failed(format!("{subject} cannot go on: {}", self.complaints.join("; ")))
    }

    pub fn is_outdated(&self, rule: &Rule) -> bool {
        self.outdated.lock().contains(&rule.name)
    }
}

impl Engine {
    pub async fn serve(&self, survey: &Arc<Survey>) {
        let (scope, before) = (self.scope.read().clone(), self.served());
        let is_wanted = |request: &&Request| match &scope {
            Scope::All => !request.paused && (!request.is_attended || before.planned(request).is_some()),
            Scope::Request { name, .. } => request.name == *name,
        };
        let mut requests = Vec::new();
        for request in survey.requests().filter(is_wanted) {
            requests.push(self.plan_request(survey, request).await);
        }
        *self.served.write() = Arc::new(Served::new(survey, &scope, requests));
    }

    pub async fn serve_afresh(&self) -> Result<Arc<Survey>> {
        // A database that was down at the start may still have an older schema.
        let survey = Arc::new(self.survey_upgraded().await?);
        self.serve(&survey).await;
        Ok(survey)
    }

    /// It holds from the next survey on.
    pub fn set_scope(&self, scope: Scope) {
        *self.scope.write() = scope;
    }

    pub fn served(&self) -> Arc<Served> {
        Arc::clone(&self.served.read())
    }

    /// The rule's database, in which SQL means what it did to the rule's author.
    pub fn database_of(&self, rule: &Rule) -> Result<Database> {
        Ok(self.databases.get(&rule.database)?.within(rule.needed_context()))
    }

    /// The rules that change rows in `database`.
    pub(super) fn rules_in(&self, database: &Database) -> Vec<Arc<Rule>> {
        self.served().rules.iter().filter(|rule| rule.database == database.name()).cloned().collect()
    }

    /// Holds the rule back until a new survey has planned it again.
    pub(super) fn plan_again(&self, rule: &Rule) {
        self.served().outdated.lock().insert(rule.name.clone());
        self.resurvey.at_once();
    }

    /// A survey has failed. Rules that were waiting for it must not wait for ever.
    pub(super) fn give_up_outdated(&self, error: &Error) {
        let mut served = self.served.write();
        if !served.outdated.lock().is_empty() {
            *served = Arc::new(Served { complaints: vec![error.to_string()], ..Served::default() });
        }
    }
}
