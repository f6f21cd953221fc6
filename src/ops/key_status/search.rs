//! Looks for one key in the inbox, the sweeps and the jobs. That is the way keys travel, so one
//! that moves on meanwhile is still found. Keys are compared as the parent's types, in its database.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::engine::survey::Survey;
use crate::engine::{Engine, keys};
use crate::error::{Error, Result};
use crate::pg::{Database, Keys, record, with_keys};
use crate::plan::{Parent, Rule};
use crate::sql::capture::search;
use crate::store::sweeps;

record! {
    pub struct Pending {
        pub run: String,
        pub state: String,
        pub cause: Option<String>,
    }
}

record! {
    struct Page {
        last_at: Timestamp,
        last_id: i64,
        found_age: Option<f64>,
    }
}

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
                None => in_inbox(home, &source.name, parent, key).await?,
            };
            self.inboxes.insert(inbox, age);
            if let Some(age) = age {
                let state = if age < delay { "delayed" } else { "queued" }.into();
                return Ok(Some(Pending { run: String::new(), state, cause: None }));
            }
            let unhanded = unhanded(home, &source.name, rule).await?;
            let stored = "SELECT keys FROM pgsweep.sweeps WHERE run = $1";
            if let Some(found) = self.among(engine, unhanded, home, stored, parent, key).await? {
                return Ok(Some(found));
            }
        }
        let Some(parent) = rule.parents().first() else { return Ok(None) };
        let statement = "SELECT keyset AS run, cause, CASE WHEN hold = 'guard' THEN 'blocked' \
               WHEN hold IS NULL AND newest + $2 * interval '1 s' > now() THEN 'delayed' ELSE pgsweep.job_state(j) END AS state \
             FROM pgsweep.jobs j WHERE rule = $1 AND keyset IS NOT NULL ORDER BY cause IS NULL, j.state = 'settling', id";
        let child = engine.databases.get(&rule.database)?;
        let jobs = child.begin().await?.all(statement, &[&rule.name, &delay]).await?;
        self.among(engine, jobs, child, "SELECT keys FROM pgsweep.keysets WHERE run = $1", parent, key).await
    }

    /// The first candidate whose keys, which `stored` reads from `database`, hold `key`.
    async fn among(
        &mut self,
        engine: &Engine,
        candidates: Vec<Pending>,
        database: &Database,
        stored: &'static str,
        parent: &Parent,
        key: &Keys,
    ) -> Result<Option<Pending>> {
        for candidate in candidates {
            if !self.runs.contains_key(&candidate.run) {
                let all = database.begin().await?.column(stored, &[&candidate.run]).await?.pop().map(Keys);
                let Some(all) = all else { continue };
                let holds = holds(engine.databases.get(&parent.database)?, parent, &all, key).await?;
                self.runs.insert(candidate.run.clone(), holds);
            }
            if self.runs.get(&candidate.run) == Some(&true) {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }
}

async fn unhanded(home: &Database, source: &str, link: &Rule) -> Result<Vec<Pending>> {
    let statement = "SELECT run, NULL::text AS cause, CASE WHEN settling #> ARRAY[$4, 'links'] ? $5 THEN 'settling' \
           WHEN newest + $3 * interval '1 s' > now() THEN 'delayed' ELSE 'queued' END AS state \
         FROM pgsweep.sweeps WHERE source = $1 AND $2 <> ALL (handed) ORDER BY settling ? $4, oldest";
    let mark = sweeps::mark(&link.name, &link.database);
    home.begin().await?.all(statement, &[&source, &mark, &link.delay().as_secs_f64(), &link.database, &link.name]).await
}

async fn holds(home: &Database, parent: &Parent, all: &Keys, key: &Keys) -> Result<bool> {
    let tx = home.begin().await?;
    let literals = [key.literals(), keys::fitting(&tx, &parent.key, all).await?.keys.literals()].concat();
    let statement = search::among(parent);
    tx.value(statement, &with_keys(&[], &literals)).await
}

/// The age of the oldest record that holds `key`, read a page at a time.
async fn in_inbox(home: &Database, source: &str, parent: &Parent, key: &Keys) -> Result<Option<f64>> {
    let statement = search::inbox_page(parent);
    let (literals, mut at, mut id) = (key.literals(), Timestamp::UNIX_EPOCH, 0_i64);
    loop {
        let page = home.begin().await?.first(&statement, &with_keys(&[&source, &at, &id], &literals)).await?;
        match page {
            Some(Page { found_age: None, last_at, last_id }) => (at, id) = (last_at, last_id),
            last => return Ok(last.and_then(|page| page.found_age)),
        }
    }
}
