//! Looks for one key in the inbox, the sweeps and the jobs. That is the way keys travel, so one
//! that moves on meanwhile is still found. Keys are compared as the parent's types, in its database.

use std::collections::BTreeMap;

use crate::engine::survey::Survey;
use crate::engine::{Engine, keys};
use crate::error::{Error, Result};
use crate::pg::Keys;
use crate::plan::{Parent, Rule};
use crate::store::pending::{self, Pending, Waiting};

/// Remembers what it has read, since the links of one parent share their keys.
#[derive(Default)]
pub struct Search {
    /// By database and source: the age of the key's record, if it has one.
    inboxes: BTreeMap<(String, String), Option<f64>>,
    /// By run: whether it has the key.
    runs: BTreeMap<String, bool>,
}

impl Search {
    pub async fn find(&mut self, engine: &Engine, survey: &Survey, rule: &Rule, key: &Keys) -> Result<Option<Pending>> {
        let delay = rule.delay().as_secs_f64();
        for parent in rule.parents() {
            let Some(source) = survey.source(rule, parent).filter(|_| survey.is_installed(rule)) else {
                let advice = "is not installed as the config defines it; run `pgsweep install`";
                return Err(Error::invalid(format!("{} {advice}", rule.name)));
            };
            let home = engine.databases.get(&parent.database)?;
            let inbox = (parent.database.clone(), source.name.clone());
            let age = match self.inboxes.get(&inbox) {
                Some(&age) => age,
                None => pending::age_in_inbox(home, &source.name, parent, key).await?,
            };
            self.inboxes.insert(inbox, age);
            if let Some(age) = age {
                let state = if age < delay { "delayed" } else { "queued" }.into();
                return Ok(Some(Pending { run: String::new(), state, cause: None }));
            }
            let sweeps = Waiting::InSweeps { source: &source.name };
            if let Some(found) = self.among(engine, sweeps, rule, parent, key).await? {
                return Ok(Some(found));
            }
        }
        let Some(parent) = rule.parents().first() else { return Ok(None) };
        self.among(engine, Waiting::InJobs, rule, parent, key).await
    }

    /// The first of the link's sets of keys there that holds `key`.
    async fn among(
        &mut self,
        engine: &Engine,
        place: Waiting<'_>,
        link: &Rule,
        parent: &Parent,
        key: &Keys,
    ) -> Result<Option<Pending>> {
        let home = engine.databases.get(&parent.database)?;
        let database = if matches!(place, Waiting::InJobs) { engine.databases.get(&link.database)? } else { home };
        let candidates = place.sets(&database.begin().await?, link).await?;
        for candidate in candidates {
            if !self.runs.contains_key(&candidate.run) {
                let Some(all) = place.keys(&database.begin().await?, &candidate.run).await? else { continue };
                let tx = home.begin().await?;
                let all = keys::fitting(&tx, &parent.key, &all).await?.keys;
                let holds = pending::is_among(&tx, parent, key, &all).await?;
                self.runs.insert(candidate.run.clone(), holds);
            }
            if self.runs.get(&candidate.run) == Some(&true) {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }
}
