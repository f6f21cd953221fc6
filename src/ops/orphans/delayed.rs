//! The parents that were deleted within `delay`, and so still have time to come back.

use std::collections::HashSet;

use crate::engine::Engine;
use crate::engine::survey::Survey;
use crate::error::Result;
use crate::pg::Keys;
use crate::pg::keys::unquote;
use crate::plan::{Rule, recorded_names};
use crate::store::pending::{self, Waiting};
use crate::store::sweeps;

pub struct Delayed(HashSet<Vec<String>>);

impl Delayed {
    /// `None` if there are too many to hold.
    pub async fn read(engine: &Engine, survey: &Survey, rule: &Rule) -> Result<Option<Self>> {
        let (delay, mut found) = (rule.delay(), Vec::<Keys>::new());
        if delay.is_zero() {
            return Ok(Some(Self(HashSet::new())));
        }
        // In the order in which keys travel, so that none slips between two readings.
        for parent in rule.parents() {
            let Some(source) = survey.source(rule, parent) else { continue };
            let tx = engine.databases.get(&parent.database)?.begin().await?;
            let names: Vec<String> = recorded_names(&parent.table).collect();
            for queue in survey.plan.queues.get(&parent.database).into_iter().flatten() {
                found.extend(pending::recent_in_gitlab_queue(&tx, queue, &names, delay).await?);
            }
            found.extend(pending::recent_in_inbox(&tx, &source.name, delay).await?);
            found.extend(Waiting::InSweeps { source: &source.name }.recent(&tx, rule).await?);
        }
        found.extend(Waiting::InJobs.recent(&engine.databases.get(&rule.database)?.begin().await?, rule).await?);
        if found.iter().map(Keys::count).sum::<usize>() >= sweeps::MOST_KEYS as usize {
            return Ok(None);
        }
        Ok(Some(Self(found.iter().flat_map(|keys| keys.rows().iter().map(plain).collect::<Vec<_>>()).collect())))
    }

    pub fn holds(&self, key: &[&str]) -> bool {
        !self.0.is_empty() && self.0.contains(&plain(key))
    }
}

fn plain(key: &[&str]) -> Vec<String> {
    key.iter().map(|cell| unquote(cell)).collect()
}
