//! What a request has left to do, by what is stored in its databases.

use super::{Ending, Standing};
use crate::engine::Engine;
use crate::error::Result;
use crate::pg::Bounds;
use crate::store::requests::{self, Jobs, Request};

pub struct Look {
    /// As its home has it now.
    pub request: Request,
    /// The databases in which its first jobs have yet to be made.
    pub unstarted: Vec<String>,
    /// Each with its database.
    pub jobs: Vec<(String, Jobs)>,
    pub has_queued_keys: bool,
}

impl Look {
    /// `None` if it has ended.
    pub async fn take(engine: &Engine, request: &Request) -> Result<Option<Self>> {
        let first = Self::once(engine, request).await?;
        // Work moves from one queue or database to the next, and may have passed behind the first look.
        match first {
            Some(look) if !request.links.is_empty() && !look.is_working() => Self::once(engine, request).await,
            first => Ok(first),
        }
    }

    async fn once(engine: &Engine, request: &Request) -> Result<Option<Self>> {
        let mut look =
            Self { request: request.clone(), unstarted: Vec::new(), jobs: Vec::new(), has_queued_keys: false };
        for database in &request.databases {
            let tx = engine.databases.get(database)?.begin_with(Bounds { one_snapshot: true, ..Bounds::USUAL }).await?;
            let stored = requests::read(&tx, Some(&request.name)).await?.pop().filter(|stored| stored.id == request.id);
            look.unstarted.extend(stored.as_ref().filter(|stored| !stored.started).map(|_| database.clone()));
            if database == request.home() {
                let Some(stored) = stored else { return Ok(None) };
                look.request = stored;
            }
            look.has_queued_keys |= !request.links.is_empty() && requests::has_queued_keys(&tx, request).await?;
            look.jobs.extend(requests::jobs(&tx, request).await?.into_iter().map(|jobs| (database.clone(), jobs)));
        }
        Ok(Some(look))
    }

    pub fn is_working(&self) -> bool {
        self.has_queued_keys || self.jobs.iter().any(|(_, jobs)| !jobs.is_stuck)
    }

    /// For a request that is over once its jobs are.
    pub fn standing(&self) -> Standing {
        let ending = |(_, jobs): &(String, Jobs)| if jobs.is_protected { Ending::Protected } else { Ending::Blocked };
        let own: Vec<_> = self.jobs.iter().filter(|(_, jobs)| jobs.rule == self.request.name).collect();
        match self.jobs.iter().map(ending).max() {
            // Waiting out a link's `delay` would not help its own rows.
            _ if !own.is_empty() && own.iter().all(|(_, jobs)| jobs.is_stuck) => {
                Standing::Stuck(own.into_iter().map(ending).max().unwrap_or(Ending::Blocked))
            }
            _ if self.is_working() => Standing::Working,
            Some(ending) => Standing::Stuck(ending),
            None => Standing::Finished(Ending::Done, Vec::new()),
        }
    }

    /// Fails if this process cannot do the work that is left.
    pub fn require_served(&self, engine: &Engine) -> Result<()> {
        let served = engine.served();
        if let Some(Err(error)) = served.planned(&self.request).map(|planned| &planned.rules) {
            return Err(error.clone());
        }
        let mut working = self.jobs.iter().filter(|(_, jobs)| !jobs.is_stuck);
        working.try_for_each(|(database, jobs)| served.rule(database, &jobs.rule).map(drop))
    }

    /// Why rows resist.
    pub fn causes(&self) -> Vec<String> {
        let mut causes: Vec<String> = self.jobs.iter().filter_map(|(_, jobs)| jobs.cause.clone()).collect();
        causes.dedup();
        causes
    }
}
